"""What a solve returns."""

import enum
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.collections import ComponentMap
from pyomo.core.staleflag import StaleFlagManager

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array
from pyomo_sip.errors import SipError, brief
from pyomo_sip.exchange import Context, Control, Round, Settings
from pyomo_sip.interface.compiled import Compiled, to_atoms
from pyomo_sip.interface.violations import Violation, Violations, solved_at
from pyomo_sip.interface.worst_cases import Supremum, WorstCaseNode
from pyomo_sip.modeling.measure import Atoms
from pyomo_sip.modeling.nodes import subexpressions
from pyomo_sip.program import Density, Point

_logger = logging.getLogger("pyomo_sip")


class Status(enum.StrEnum):
    OPTIMAL = "optimal"
    LOCAL = "local"
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"
    LIMIT = "limit"
    UNRESOLVED = "unresolved"


@dataclass(frozen=True)
class Readout:
    """A solution in the program's terms. `no_duals` says why there are no multipliers, if there are none."""

    compiled: Compiled
    point: Point | None
    multipliers: Point | None
    no_duals: str
    violations: Violations | None
    densities: Mapping[int, Density]
    reduced_costs: Array | None = None

    def by_variable(self, numbers: Array) -> ComponentMap:
        pairs = zip(self.compiled.variables, numbers.tolist(), strict=True)
        return ComponentMap(pair for pair in pairs if not self.compiled.is_helper(pair[0]))

    def values(self, point: Point) -> ComponentMap:
        compiled = self.compiled
        found = self.by_variable(point.x + 0.0)
        for j, measure in enumerate(compiled.measures):
            found[measure] = to_atoms(point.measures[j], compiled.program.columns[j])
        return found

    def multiplier(self, component: Any, multipliers: Point, sign: float = 1.0) -> Any:
        """In Pyomo's signs: the sum over the rows of a constraint, or over the bounds of a variable."""
        compiled, places = self.compiled, self.compiled.places[id(component)]
        if not places[0].is_family:
            return sum(sign * compiled.finite[k].sign * float(multipliers.x[k]) for _, k in places) + 0.0
        family = compiled.program.rows[places[0].position]
        signed = (multipliers.measures[k].times(sign * compiled.families[k].sign) for _, k in places)
        atoms = to_atoms(total := sum(signed, family.empty).pooled(), family)
        if (source := compiled.families[places[0].position]).placement and self.point is not None:
            atoms = Atoms(source.placed(total.points, family, self.point.x), atoms.masses)
        return atoms if family.geometry.dimension else atoms.masses.sum(0)


def _measuring() -> Context:
    return Context(Settings(), Control(math.inf))


@dataclass(frozen=True, eq=False)
class Result:
    """The answer, and how far it can be trusted. It prints as a short summary.

    status: "optimal" once the bracket has closed; "local" for a feasible point of a nonconvex model that
        meets the first-order conditions; "infeasible" or "unbounded" with a certificate;
        "limit" if time, rounds or a grid ran out; "unresolved" if the value cannot be vouched for.
    objective: the value at the returned point, or None.
    lower, upper: bounds on the true optimal value. A side that is not established is infinite.
    violation: the worst violation of a ForAll at the returned point, or None without one.
    proved: whether exact or interval reasoning stands behind each finite side. If not, a search does.
    message: why the status is what it is, and what to do about it.
    certificate: for "infeasible", the weights of the constraints and bounds whose sum is a contradiction,
        signed as duals of a minimisation; for "unbounded", the ray, by variable and measure.
    history: one `Round` per round.
    """

    status: Status
    objective: float | None
    lower: float
    upper: float
    violation: float | None
    proved: bool
    message: str
    rounds: int
    seconds: float
    certificate: ComponentMap | None
    history: tuple[Round, ...]
    _readout: Readout = field(repr=False)

    def dual(self, constraint: Any) -> Any:
        """`Atoms` for a ForAll, a number for a scalar constraint, an array for a cone; a dict if indexed.

        Signs are Pyomo's: the derivative of the optimal value with respect to the constraint's bound.

        For a `worst_case`, or an objective or expression that holds one, it is the worst points or
        distribution, with masses that add up to 1.
        """
        if getattr(constraint, "is_expression_type", bool)() and not constraint.is_indexed():
            return self._worst_atoms(constraint)
        if constraint.is_indexed():
            return {key: self.dual(data) for key, data in constraint.items() if data.active}
        readout = self._readout
        if constraint.ctype is not pyo.Constraint:
            raise SipError(
                f"'{constraint.name}' is no constraint, and has no dual. For a variable, use an `rc` Suffix."
            )
        if readout.multipliers is None:
            raise SipError(f"There is no dual for '{constraint.name}': {readout.no_duals}.")
        if id(constraint) in readout.compiled.places:
            return readout.multiplier(constraint, readout.multipliers)
        ours = constraint.active and constraint.model() is readout.compiled.model.model()
        if ours and not constraint.has_lb() and not constraint.has_ub():
            return 0.0
        raise SipError(f"'{constraint.name}' was not an active constraint of the model that was solved.")

    def _worst_atoms(self, expression: Any) -> Atoms:
        readout = self._readout
        found = [
            e.detail
            for e in subexpressions(expression, passing=[Supremum.name])
            if isinstance(e, WorstCaseNode)
        ]
        if len(found) != 1 or found[0] not in readout.compiled.worst_cases:
            raise SipError(
                f"'{brief(expression)}' is no constraint, and has no dual. Nor is it one worst_case of the "
                "model that was solved."
            )
        if readout.point is None:
            raise SipError(f"The status is '{self.status}', and there is no point to take a worst case at.")
        block, atoms = readout.compiled.worst_cases[found[0]], None
        if self.status in (Status.OPTIMAL, Status.LOCAL) and readout.multipliers is not None:
            # The multipliers also show the point to be optimal, but say nothing if their price is noise.
            level = readout.point.x[readout.compiled.position(block.level)]
            priced = found[0].atoms(block, self)
            atoms = priced if priced.masses.sum() * abs(level) > tols.SMALL_SHARE * abs(self.upper) else None
        atoms = atoms or solved_at(readout.compiled, found[0], readout.point, _measuring()).atoms
        return Atoms(atoms.points, atoms.masses / atoms.masses.sum())

    def worst(self, constraint: Any) -> Violation:
        """Where a constraint comes closest to failing, or fails most, at the returned point."""
        if self._readout.violations is None:
            raise SipError(f"The status is '{self.status}', and there is no point to measure.")
        violations, members = (
            self._readout.violations,
            constraint.values() if constraint.is_indexed() else [constraint],
        )
        expressions = (getattr(member, "expr", None) for member in members if violations.compiled.worst_cases)
        if any(
            isinstance(e, WorstCaseNode) for expression in expressions for e in subexpressions(expression)
        ):
            with np.errstate(all="ignore"):
                violations = Violations.with_worst_cases(violations.compiled, violations.point, _measuring())
        return violations.worst(constraint)

    def load(self) -> None:
        """Write the returned point into the model, and fill its `dual` and `rc` suffixes."""
        readout, compiled = self._readout, self._readout.compiled
        if readout.point is None:
            raise SipError(f"The status is '{self.status}', and there is no point to load.")
        StaleFlagManager.mark_all_as_stale()
        for unknown, value in readout.values(readout.point).items():
            unknown.set_value(value, skip_validation=True)
        StaleFlagManager.mark_all_as_stale(delayed=True)
        for j, density in readout.densities.items():
            compiled.measures[j].density = density
        self._load_suffixes()

    def _load_suffixes(self) -> None:
        readout = self._readout
        for name, read in (("dual", self._duals), ("rc", self._reduced_costs)):
            suffix = readout.compiled.model.component(name)
            if isinstance(suffix, pyo.Suffix) and suffix.active and suffix.import_enabled():
                suffix.clear()
                suffix.update(read())
                if readout.multipliers is None:
                    _logger.warning("The suffix '%s' stays empty: %s.", name, readout.no_duals)

    def _duals(self) -> dict[Any, Any]:
        compiled = self._readout.compiled
        sources = (
            s.component
            for s in compiled.finite + compiled.families
            if not (s.is_bound or compiled.is_helper(s.component) or compiled.is_guard(s.component))
        )
        return {} if self._readout.multipliers is None else {c: self.dual(c) for c in sources}

    def _reduced_costs(self) -> ComponentMap:
        readout, compiled = self._readout, self._readout.compiled
        if readout.multipliers is None:
            return ComponentMap()
        bounds = np.array([source.is_bound for source in compiled.finite], bool)
        y, reduced = readout.multipliers.x, readout.reduced_costs
        if reduced is None:
            with np.errstate(all="ignore"):
                reduced = compiled.program.dual.totals(Point(y * ~bounds, readout.multipliers.measures)).rows
        elif compiled.nonlinear is None:
            reduced = reduced + (y * bounds) @ compiled.program.matrix
        return readout.by_variable(compiled.sense * reduced)

    def __repr__(self) -> str:
        basis = "proved" if self.proved else "by search, not proved"
        lines = [f"{self.status}: {self.message}"]
        if self.objective is not None:
            lines.append(f"  objective  {self.objective:.15g}")
        if self.status in (Status.INFEASIBLE, Status.UNBOUNDED):
            lines.append(f"  checked    over every domain ({basis})")
        else:
            known = math.isfinite(self.lower) or math.isfinite(self.upper)
            lines.append(f"  bracket    [{self.lower:.15g}, {self.upper:.15g}]" + f" ({basis})" * known)
        if self._readout.violations is not None and self._readout.compiled.program.rows:
            lines.append(f"  violation  {self._readout.violations.of_families()}")
        lines.append(f"  effort     {self.rounds} round{'s' * (self.rounds != 1)}, {self.seconds:.3g} s")
        return "\n".join(lines)
