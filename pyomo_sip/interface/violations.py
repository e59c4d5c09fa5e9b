"""How far a point is from violating each constraint, and where."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pyomo_sip.errors import SipError
from pyomo_sip.interface.compiled import Compiled
from pyomo_sip.program import Minima, Point


@dataclass(frozen=True, eq=False)
class Violation:
    """The least `slack` of a component, negative where it is violated, and the `point` of the domain where
    that is: a number on an interval, an array elsewhere, None for a finite constraint."""

    component: Any
    slack: float
    point: Any = None

    @property
    def amount(self) -> float:
        """The violation: 0 where the constraint holds."""
        return max(0.0, -self.slack)

    def __repr__(self) -> str:
        if self.component is None:
            return "none"
        shown = np.array2string(np.asarray(self.point), precision=10, threshold=8)
        place = "" if self.point is None else f" at {shown}"
        if self.amount:
            return f"{self.amount:.3g}, of '{self.component.name}'{place}"
        return f"none; the least slack is {self.slack + 0.0:.3g}, of '{self.component.name}'{place}"


@dataclass(frozen=True)
class Violations:
    compiled: Compiled
    point: Point
    minima: list[Minima]

    def _finite(self) -> list[Violation]:
        program = self.compiled.program
        with np.errstate(all="ignore"):
            slacks = program.totals(self.point).rows
        slacks = np.where(program.equal, -np.abs(slacks), slacks).tolist()
        return list(map(Violation, (source.component for source in self.compiled.finite), slacks))

    def _family(self, k: int) -> Violation:
        geometry, minima = self.compiled.program.rows[k].geometry, self.minima[k]
        worst = minima.points[0]
        point = float(worst[0]) if geometry.scalar else worst if geometry.dimension else None
        return Violation(self.compiled.families[k].component, minima.least, point)

    def each(self) -> list[Violation]:
        """One for each row: of the constraints, and of the variables' bounds other than 0."""
        return [*map(self._family, range(len(self.minima))), *self._finite()]

    def worst(self, constraint: Any) -> Violation:
        members = constraint.values() if constraint.is_indexed() else [constraint]
        places = [place for member in members for place in self.compiled.places.get(id(member), ())]
        if not places:
            raise SipError(f"'{constraint.name}' was not an active constraint of the model.")
        finite = [] if all(is_family for is_family, _ in places) else self._finite()
        found = (self._family(k) if is_family else finite[k] for is_family, k in places)
        return min(found, key=lambda violation: violation.slack)

    def of_families(self) -> Violation:
        """The worst among the ForAlls and cones."""
        found = map(self._family, range(len(self.minima)))
        return min(found, key=lambda violation: violation.slack, default=Violation(None, np.inf))
