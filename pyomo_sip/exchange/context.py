"""What all the steps of one solve share: its options, its control, and the scans of its domains."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pyomo_sip import tolerances as tols
from pyomo_sip.exchange.control import Control
from pyomo_sip.program import Family
from pyomo_sip.search.proof import Budget
from pyomo_sip.search.searcher import Searcher

AUTO_WORK = 20_000_000
"""The budget of prove="auto", in entries of interval jets: a few seconds."""


@dataclass(frozen=True)
class Settings:
    method: str = "exchange"
    backend: str = "highs"
    tol: float = tols.GAP
    prove: bool | Literal["auto"] = "auto"
    points: int | Sequence[int] = 1000

    @property
    def simplex_backend(self) -> str:
        """The back end for integer masters, and for digits that an interior-point method cannot give."""
        return "highs" if self.backend == "clarabel" else self.backend


@dataclass(frozen=True)
class Context:
    settings: Settings
    control: Control
    searchers: dict[Any, Searcher] = field(default_factory=dict)
    """A searcher keeps its scans, and the narrow violations that proofs have shown it."""

    def using(self, **settings: Any) -> "Context":
        return replace(self, settings=replace(self.settings, **settings))

    def apart(self, share: float = 1.0, max_rounds: int | None = None) -> "Context":
        """For a side calculation with this share of the time left, and its own rounds and scans."""
        control = Control(share * self.control.seconds, max_rounds or self.control.max_rounds)
        return Context(self.settings, control)

    def searcher(self, family: Family, affine: bool = False) -> Searcher:
        key = family.geometry, family.basis, family.cone, affine
        if key not in self.searchers:
            self.searchers[key] = Searcher(family, affine)
        return self.searchers[key]

    def budget(self) -> Budget:
        """What the proof of one point may spend."""
        if self.control.interrupted:
            return Budget(0.0, 0.0)
        endless = math.inf if math.isfinite(self.control.deadline) else 50 * AUTO_WORK
        return Budget(endless if self.settings.prove is True else AUTO_WORK, self.control.proof_deadline)
