"""What a solve established about a program."""

import math
from dataclasses import dataclass

from pyomo_sip.methods.sampled import Samples
from pyomo_sip.program.program import Point
from pyomo_sip.search.searcher import Minima


@dataclass(frozen=True)
class Bound:
    """One side of the bracket, seen as a minimisation: that side's value is at most `value`.

    `point` is feasible if the value is finite, and otherwise just the last one met. A `ray` is a checked
    direction of recession that lowers the objective, and so shows the other side infeasible.
    """

    value: float = math.inf
    point: Point | None = None
    proved: bool = False
    ray: Point | None = None
    minima: list[Minima] | None = None
    strict: bool = False
    """Whether this side is known to have a point that is strict in its for-all rows."""


@dataclass(frozen=True)
class Outcome:
    """`primal` is about the program, and `dual` about its dual.

    `floor` is a lower bound that no point of the dual attains: it comes from an exact reduction or from
    branching. `allowed` is the gap that counts as closed. `limit` says what cut the solve short, and
    `trouble` why a bracket stayed open otherwise.
    """

    primal: Bound = Bound()
    dual: Bound = Bound()
    floor: float = -math.inf
    allowed: float = 0.0
    infeasible: bool = False
    """Set where infeasibility was shown without a ray, by branching or after a reduction."""
    limit: str | None = None
    trouble: str = ""
    samples: Samples | None = None

    @property
    def lower(self) -> float:
        return max(self.floor, -self.dual.value)

    @property
    def upper(self) -> float:
        return self.primal.value

    @property
    def closed(self) -> bool:
        return self.upper - self.lower <= self.allowed

    @property
    def refuted(self) -> bool:
        """Whether the program is infeasible."""
        return self.infeasible or self.dual.ray is not None

    @property
    def proved(self) -> bool:
        if self.refuted:
            return self.dual.proved
        if self.primal.ray is not None:
            return self.primal.proved
        return math.isfinite(self.upper - self.lower) and self.primal.proved and self.dual.proved

    def of_dual(self) -> "Outcome":
        """The same facts about the dual program. A `floor` says nothing about it."""
        trouble = self.trouble
        if self.floor > -self.dual.value + self.allowed or self.infeasible:
            trouble = "the model and its dual seem to have different values, a duality gap"
        samples = self.samples and self.samples.dual
        return Outcome(
            self.dual, self.primal, allowed=self.allowed, limit=self.limit, trouble=trouble, samples=samples
        )
