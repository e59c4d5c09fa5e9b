"""The options of one solve, and what all its loops share: the clock, the searchers and the log."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from pyomo_sip.program.program import Family
from pyomo_sip.search.proof import Budget
from pyomo_sip.search.searcher import Searcher

AUTO_WORK = 2e7
"""The budget of prove="auto", in entries of interval jets: a few seconds."""
_LOOP_SHARE, _PROOF_SHARE = 0.8, 0.95  # of the time limit; the rest is kept for the bracket and the result


@dataclass(frozen=True)
class Settings:
    method: str = "exchange"
    backend: str = "highs"
    tol: float = 1e-9
    prove: bool | Literal["auto"] = "auto"
    points: int | Sequence[int] | None = None
    max_rounds: int | None = None


@dataclass(frozen=True)
class Round:
    """One round: its master's value, the worst violation found, and the bracket that these suggest."""

    number: int
    value: float
    violation: float
    lower: float
    upper: float

    def times(self, sign: float) -> "Round":
        if sign > 0:
            return self
        return Round(self.number, -self.value, self.violation, -self.upper, -self.lower)


class Run:
    def __init__(
        self, settings: Settings, seconds: float = math.inf, log: Callable[[Round], None] | None = None
    ) -> None:
        self.settings, self.log = settings, log
        start = time.perf_counter()
        self._deadline = start + seconds
        self._loop_deadline = start + _LOOP_SHARE * seconds
        self._proof_deadline = start + _PROOF_SHARE * seconds
        self.history: list[Round] = []
        self.rounds = 0
        self.interrupted = False
        self._searchers: dict[Any, Searcher] = {}

    @property
    def seconds(self) -> float:
        """The time that is left."""
        return self._deadline - time.perf_counter()

    @property
    def limit(self) -> str | None:
        """Why the main loop must stop now, if it must."""
        if self.interrupted:
            return "the solve was interrupted"
        if time.perf_counter() >= self._loop_deadline:
            return "the time limit was reached"
        most = self.settings.max_rounds
        return f"the limit of {most} rounds was reached" if most is not None and self.rounds >= most else None

    @contextlib.contextmanager
    def using(self, **changes: Any) -> Iterator[None]:
        """Other settings for a while, on the same clock and log."""
        settings, self.settings = self.settings, replace(self.settings, **changes)
        try:
            yield
        finally:
            self.settings = settings

    def expire(self) -> None:
        """A back end says that the time is up."""
        self._loop_deadline = -math.inf

    def interrupt(self) -> None:
        """Stop the loops, and leave a moment to measure the last point."""
        self.interrupted = True
        self._deadline = min(self._deadline, time.perf_counter() + 2.0)

    def budget(self) -> Budget:
        """What the proof of one point may spend."""
        if self.interrupted:
            return Budget(0.0, 0.0)
        endless = math.inf if math.isfinite(self._deadline) else 50 * AUTO_WORK
        return Budget(endless if self.settings.prove is True else AUTO_WORK, self._proof_deadline)

    def record(self, entry: Round) -> None:
        self.history.append(entry)
        if self.log is not None:
            self.log(entry)

    def searcher(self, family: Family, affine: bool) -> Searcher:
        key = family.geometry, family.basis, family.cone, affine
        if key not in self._searchers:
            self._searchers[key] = Searcher(family, affine)
        return self._searchers[key]

    def forget(self) -> None:
        """Free the scans of a block that is done."""
        self._searchers.clear()
