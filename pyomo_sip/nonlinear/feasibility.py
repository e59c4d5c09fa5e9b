"""From a nearly feasible point of a nonlinear program to one that is checked, and if possible proved.

An inequality must hold on its whole domain, with no allowance. There are two exceptions, as in a linear
program: a finite row that is linear may be missed by `FINITE_ROW` of its terms, and a row without variables
by its rounding. An equality may be missed by `EQUALITY_ROW` of its terms.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pyomo_sip.arrays import EPS, Array, finite_or_zero, reciprocal
from pyomo_sip.certify import causes
from pyomo_sip.certify.covering import cover
from pyomo_sip.convex.signs import NO_POINT
from pyomo_sip.errors import SipError
from pyomo_sip.exchange import AUTO_WORK
from pyomo_sip.functions import ONE, Form
from pyomo_sip.nonlinear import tolerances as tols
from pyomo_sip.nonlinear.exchange import RowSearch, Worst
from pyomo_sip.nonlinear.formulas import Jets
from pyomo_sip.nonlinear.freezing import error_bound, has_errors, without_errors
from pyomo_sip.nonlinear.sampled import Linearized, Points, Sampled
from pyomo_sip.nonlinear.stationarity import estimated, nonnegative_fit
from pyomo_sip.search.proof import Verdict, WorkBudget
from pyomo_sip.search.tail import tail

_STEPS, _SEARCHES = 6, 4
_MARGINS = (1.5, 30.0, 1e3)  # In roundings of each row: the margins with which a proof is tried in turn.


@dataclass(frozen=True)
class Checked:
    """A feasible point, and the program sampled at the worst points of its rows.

    `value` bounds the objective there, with the price of what its equalities miss.
    """

    sampled: Sampled
    here: Linearized
    worst: Worst
    value: float
    proved: bool = False


class Finding(NamedTuple):
    """A `checked` point if there is one. If not, `cuts` that may help, and the `trouble` if it is known."""

    checked: Checked | None
    cuts: Points = ()
    trouble: str = ""


def check(search: RowSearch, sampled: Sampled, here: Linearized, tol: float) -> Finding:
    """Move a point into its rows and prove it there, at a cost of about `tol` of a unit or what it misses."""
    checker, best = _Checker(search, sampled), None
    whole = search.context.budget()
    reach = max(tol, 10 * sampled.violation(here))
    for roundings in (*_MARGINS, tol / EPS / 100):
        found = checker.restored(here.x, here.units, roundings)
        if found is not None and best is not None and _distance(found.here, here) > reach:
            break
        found = found or (checker.without_margins(here) if best is None else None)
        if found is None or not search.context.settings.prove:
            best = best or (found and replace(found, proved=checker.is_exact(found)))
            break
        brief = WorkBudget(min(whole.work, AUTO_WORK) / 8, whole.deadline)
        try:
            verdict = checker.proof(found, brief if roundings in _MARGINS else whole)
        except SipError as error:
            return Finding(None, search.points(Worst(here.x, [], error=error)), str(error))
        if verdict.violated:
            search.learn(verdict.suspects, verdict.widths)
            return Finding(None, search.cuts(search.search(found.here.x)))
        best = replace(found, proved=True) if verdict.proved else best or found
        if (
            verdict.proved
            or not (len(verdict.suspects) or verdict.stuck or brief.spent)
            or not checker.has_room
        ):
            break
    if best is None:
        return Finding(None, checker.sampled.points, checker.trouble)
    doubt = _doubt(best)
    return Finding(None, trouble=doubt) if doubt else Finding(best)


def _distance(a: Linearized, b: Linearized) -> float:
    return float((np.abs(a.x - b.x) / b.units).max(initial=0.0))


def _doubt(found: Checked) -> str:
    """Why a search that no proof has followed is no evidence, if it is none."""
    assert found.worst.oracle is not None
    oracle = found.worst.oracle
    for i, searcher in enumerate([] if found.proved else oracle.searchers):
        family = oracle.program.rows[i]
        if searcher.blind:
            return causes.BLIND_SEARCH.about(name=family.name, dimension=family.geometry.dimension).of_point
        for scan in (scan for scan in searcher.scans if scan and not scan.whole.bounded):
            if (
                tail(oracle.margin([i], NO_POINT), scan, tols.NOISE * found.worst.minima[i].typical)
                == "unknown"
            ):
                return causes.UNSETTLED_TAIL.about(name=family.name, variable=family.variable).of_point
    return ""


class _Checker:
    """`sampled` grows by the minima that it finds. `has_room` is False once a point got no margins."""

    def __init__(self, search: RowSearch, sampled: Sampled) -> None:
        self._search, self.sampled, self._program = search, sampled, sampled.program
        self.trouble, self.has_room = "", True

    def restored(self, x: Array, units: Array, roundings: float) -> Checked | None:
        """A point near x whose margins are so many times their rounding, if one is found."""
        for _ in range(_SEARCHES):
            if (here := self.sampled.at(x, units)) is None or (
                here := self._stepped(here, roundings)
            ) is None:
                return None
            if found := self._searched(x := here.x, units):
                return found
        return None

    def without_margins(self, here: Linearized) -> Checked | None:
        """Where the rows leave no room, as in x ** 2 <= 0, only round numbers can meet them in floats."""
        self.has_room, digits = False, -np.floor(np.log10(tols.FIRST_DIFFERENCE * here.units)).astype(int)
        rounded = np.array(
            [round(value, count) for value, count in zip(here.x.tolist(), digits.tolist(), strict=True)]
        )
        near = np.abs(rounded - here.x) <= tols.VISIBLE * here.units
        x = np.clip(np.where(near, rounded + 0.0, here.x), self._program.lower, self._program.upper)
        return self._searched(x, here.units) or self.restored(x, here.units, 0.0)

    def _rounding(self, here: Linearized) -> Array:
        parts = []
        for group, points, part in zip(
            self._program.groups, self.sampled.points, self.sampled.parts, strict=True
        ):
            values, terms = (own[part].reshape(len(group.rows), -1) for own in (here.values, here.terms))
            parts.append(group.rounding(here.x, points, Jets(values, terms, terms)).ravel())
        return np.concatenate(parts)

    def _allowances(self, here: Linearized) -> Array:
        """By how much each entry may be missed."""
        sampled, groups = self.sampled, self._program.groups
        weights = sampled.marked([np.abs(group.weights).sum(1) for group in groups])
        constants = sampled.marked([np.abs(group.weights[:, 0]) for group in groups])
        # A single term such as sin(x) is never small beside itself, so a change of x counts as a term too.
        sizes = np.maximum(here.terms, np.minimum(np.abs(here.jacobian) @ np.abs(here.x), weights))
        sizes = np.maximum(sizes, sampled.usual(sizes))
        linear = sampled.marked([group.affine & (g == 0) for g, group in enumerate(groups)])
        shares = np.where(linear, tols.FINITE_ROW, tols.NOISE * sampled.marked([g.constant for g in groups]))
        allowed = np.where(sampled.equal, tols.EQUALITY_ROW, shares) * sizes
        # Variables that run off must not make the row's constant vanish beside their terms.
        return np.minimum(
            allowed, np.where(constants > tols.LEAST_CONSTANT * weights, tols.SMALL_SHARE * constants, np.inf)
        )

    def _stepped(self, here: Linearized, roundings: float) -> Linearized | None:
        """Gauss-Newton steps on the sampled rows, each the shortest that gives the margins."""
        sampled = self.sampled
        noise = finite_or_zero(self._rounding(here)) + EPS * np.abs(here.jacobian) @ np.abs(here.x)
        strict = sampled.unequal & (self._allowances(here) == 0) & (here.slopes > 0)
        wanted = roundings * np.maximum(noise, tols.LEAST_MARGIN * sampled.usual(here.scales)) * strict
        for _ in range(_STEPS):
            spare = np.where(strict, wanted / 3, tols.SMALL_SHARE * self._allowances(here))
            lacking = np.where(sampled.equal, np.abs(here.values), wanted - here.values)
            if not ((lacking > spare) & (here.slopes > 0))[1:].any():
                break
            # A variable stays on its bound if it can, since the objective may be steep there.
            lower, upper = self._program.lower, self._program.upper
            choices = (lower < here.x) & (here.x < upper), lower < upper
            steps = (_shortest_step(sampled, here, wanted - here.values, free) for free in choices)
            if (step := next((step for step in steps if step is not None), None)) is None:
                return None
            x = np.clip(here.x + step, lower, upper)
            if (moved := sampled.at(x, here.units)) is None:
                return None
            here = moved
        return here

    def _searched(self, x: Array, units: Array) -> Checked | None:
        """The point, if a search finds all its rows met."""
        worst = self._search.search(x, self.sampled.points if len(self.sampled.group) < 200 else ())
        self.sampled = self.sampled.plus(self._search.points(worst))
        if worst.error or (here := self.sampled.at(x, units)) is None:
            self.trouble = str(worst.error or f"{self.sampled.undefined(x)} has no finite value")
            return None
        allowed, rounding = self._allowances(here), self._rounding(here)
        least = self._least(here, worst)
        # Fractions decide a tie that floats leave open, but not a value that floats have lost altogether.
        lost = self.sampled.misses(here._replace(values=here.values - rounding * self.sampled.unequal))
        lost = (lost + rounding * self.sampled.equal) > allowed + tols.FINITE_ROW * self.sampled.row_scales(
            here
        )
        missed = (least < -allowed) | (lost & np.isfinite(rounding))
        for k in np.flatnonzero(missed[1:])[:1] + 1:
            name = self._program.groups[self.sampled.group[k]].rows[self.sampled.row[k]].row.name
            self.trouble = f"{name} could be met only to {max(-least[k], rounding[k]):.1g}"
            return None
        price = 0.0
        if allowed.any():
            prices = np.abs(estimated(self.sampled, here, tols.SIGNIFICANT).y) * (allowed > 0)
            price = 2 * prices @ (self.sampled.misses(here) + finite_or_zero(rounding))
        value = (
            here.values[0] + price + (rounding[0] if np.isfinite(rounding[0]) else tols.NOISE * here.terms[0])
        )
        return Checked(self.sampled, here, worst, math.nextafter(value, math.inf))

    def _least(self, here: Linearized, worst: Worst) -> Array:
        """For each entry, the least margin of its row. Constants are exact in these, unlike in `here`."""
        frozen, groups = self._search.freezer.plain(here.x), self._program.groups
        finite = np.array([float(frozen(row.form).get(ONE, 0.0)) for row in groups[0].rows])
        least = [
            np.where(groups[0].equal, -np.abs(finite), finite),
            *(np.zeros(len(g.rows)) for g in groups[1:]),
        ]
        for (g, r), minima in zip(self._search.places, worst.minima, strict=True):
            least[g][r] = minima.least
        found = self.sampled.marked(least)
        sampled = np.where(self.sampled.equal, -np.abs(here.values), here.values) + tols.NOISE * here.scales
        return np.where(np.isnan(found), -np.inf, np.minimum(found, sampled))

    def is_exact(self, found: Checked) -> bool:
        """Whether the search was as good as a proof."""
        assert found.worst.oracle is not None
        return found.worst.oracle.exact and self.proof(found, WorkBudget(0.0, 0.0)).proved

    def proof(self, found: Checked, budget: WorkBudget) -> Verdict:
        """Raises a SipError if it finds a row undefined somewhere."""
        search, sampled, oracle, minima = self._search, found.sampled, found.worst.oracle, found.worst.minima
        assert oracle is not None
        allowed = self._allowances(found.here)
        floors = [-allowed[(sampled.group == g) & (sampled.row == r)].min() for g, r in search.places]
        frozen, finite = search.freezer.rigorous(found.here.x), self._program.groups[0].rows
        forms = [frozen(row.form) for row in search.rows]
        if not all(math.isfinite(sum(form.values())) for form in forms):
            return Verdict(False)
        sure = all(
            _holds(frozen(row.form), allowed[k], finite[k].row.cone.equality)
            for k, row in enumerate(finite)
            if k
        )
        if any(map(has_errors, forms)):
            # Errors would hide that a row is affine, so their effect on such a row is bounded beforehand.
            for i, form in enumerate(forms):
                if not any(oracle.searchers[i].scans) and oracle.program.rows[i].basis.affine:
                    floors[i] += error_bound(form, search.rows[i]) if has_errors(form) else 0.0
                    (forms[i],) = without_errors([form])
            oracle = search.oracle(forms)
            minima = oracle.search(NO_POINT, minima)
        floors = [floor if form else -np.inf for floor, form in zip(floors, forms, strict=True)]
        sure = sure and all(own.least >= floor for own, floor in zip(minima, floors, strict=True))
        verdict = (
            cover(oracle, NO_POINT, minima, floors, budget) if np.isfinite(floors).any() else Verdict(True)
        )
        if verdict.violated:  # A row may have fallen short of its floor, and yet hold.
            return verdict
        return verdict if sure else replace(verdict, proved=False, stuck=True)


def _holds(form: Form, allowed: float, equal: bool) -> bool:
    """For a finite row that is a number plus unknown errors."""
    value, radius = float(form.get(ONE, 0.0)), sum(abs(w) for node, w in form.items() if node is not ONE)
    return (-abs(value) if equal else value) - radius * (1 + len(form) * EPS) >= -allowed


def _shortest_step(sampled: Sampled, here: Linearized, lacking: Array, free: Array) -> Array | None:
    """The shortest step of the `free` variables, in units, that raises each row by what it lacks and stays
    within the bounds.

    It is Lawson and Hanson's least-distance programming, within the null space of the equalities.
    """
    program, free = sampled.program, np.flatnonzero(free)
    units, identity = here.units[free], np.eye(len(free))
    normals = here.jacobian[:, free] * units
    factors = reciprocal(np.abs(normals).max(1, initial=0.0))
    normals, lacking, live = normals * factors[:, None], lacking * factors, here.slopes > 0
    equal, unequal = sampled.equal & live, sampled.unequal & live
    inverse = np.linalg.pinv(normals[equal], tols.NEGLIGIBLE)
    base, along = inverse @ lacking[equal], identity - inverse @ normals[equal]
    if (~normals.any(1) & equal & (np.abs(lacking) > tols.NEGLIGIBLE * here.scales)).any():
        return None
    rows = np.vstack([normals[unequal], identity, -identity])
    ends = (program.lower - here.x)[free] / units, (here.x - program.upper)[free] / units
    short = np.concatenate([lacking[unequal], *ends]) - rows @ base
    step = np.zeros(len(here.x))
    if (size := short.max(initial=0.0)) > 0:
        near = short > -size / tols.VISIBLE
        columns = np.vstack([(rows[near] @ along).T, short[near] / size])
        last = np.append(np.zeros(len(free)), 1.0)
        residual = columns @ nonnegative_fit(columns, last) - last
        if not residual[-1] < -tols.NOISE:
            return None
        base = base - size * along @ residual[:-1] / residual[-1]
    step[free] = base * units
    return step
