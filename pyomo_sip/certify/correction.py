"""What it would cost to meet a point's finite rows exactly.

Pricing a residual at the computed multipliers is right only if a small step removes it. Where the rows are
nearly dependent none does: over ten minutes of Unix time, weights that match 1 and t match t ** 2 to 14
digits, and yet bound nothing. So the step is shown to exist, from the least singular value of all the ways
in which the point may change. Only rows that are combinations of others as functions are excused.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import (
    Array,
    Matrix,
    dense,
    entries,
    finite_or_zero,
    largest,
    matrix,
    scaled,
    stack,
)
from pyomo_sip.certify.finite_rows import linearized, on_finite_rows, vanishing_error
from pyomo_sip.certify.redundancy import redundant_rows, spread_points
from pyomo_sip.exchange import Context
from pyomo_sip.program import Point, Program, Sample

MAX_ROWS, _MAX_ENTRIES = 600, 3_000_000
"""Of more tight rows, only those with an integral are examined. If these are too many as well, none is."""
_BUDGETS = 4


class _Ways(NamedTuple):
    """Ways to change a point. Each has a column of `effect` on the finite rows, and a reduced `cost`."""

    effect: Matrix
    cost: Array

    def times(self, amounts: Array | float) -> "_Ways":
        amounts = amounts + np.zeros(self.cost.shape)
        return _Ways(scaled(self.effect, columns=amounts), self.cost * amounts)

    def within(self, weights: Array) -> "_Ways":
        """Each way cut down so that its effect on no row, times that row's weight, is above 1."""
        return self.times(1 / np.maximum(largest(scaled(self.effect, weights), 0), 1.0))


def _joined(parts: Sequence[_Ways]) -> _Ways:
    return _Ways(stack([part.effect for part in parts], axis=1), np.concatenate([p.cost for p in parts]))


def loses_constant(missed: Array, constants: Array, coefficients: Array) -> Array:
    """Marks the rows that are missed by more than their constant, at a point so large that this is rounding.

    `coefficients` has the largest of each row. A constant far below that may be the rounding of a 0.
    """
    return (missed > np.abs(constants)) & (np.abs(constants) > tols.VISIBLE * coefficients)


class Correction:
    """For a point that nearly meets the rows. `sampled` are points at which its measures may gain atoms."""

    def __init__(self, program: Program, point: Point, multipliers: Point, sampled: Sequence[Sample]) -> None:
        self.program, self.point, self.multipliers, self.sampled = program, point, multipliers, sampled
        self.slacks, self.terms = program.totals(point).rows, program.terms(point)
        self.missed = np.where(program.equal, -self.slacks, np.maximum(-self.slacks, 0.0))
        tight = program.equal | (self.slacks <= tols.NEARLY_TIGHT * self.terms.rows)
        self.rows = np.flatnonzero(tight if tight.sum() <= MAX_ROWS else tight & program.integral_rows)

    @cached_property
    def _reduced(self) -> Array:
        return self.program.dual.totals(self.multipliers).rows

    def cost(self, budget: float, context: Context) -> float:
        """What the step may add to the residuals' price, or infinity. `budget` is a negligible cost."""
        program, rows = self.program, self.rows
        if not self.terms.rows[rows].any() or len(rows) > MAX_ROWS:
            return 0.0
        finite, masses = self._own_ways()
        own = _joined([finite, *masses])
        if len(rows) * len(own.cost) > _MAX_ENTRIES:
            return 0.0
        if (cost := self._priced(own, rows)) <= budget:
            return cost

        # The point's own numbers do not reach every row. New atoms may, each up to the budget.
        atoms = self._new_atoms([sample.points for sample in self.sampled])
        excess = self._beyond_rounding(own, atoms, budget)
        if atoms and (cost := self._priced(_joined([own, _joined(atoms).times(budget)]), rows)) <= budget:
            return cost + excess

        # So may bounds.
        boxes = self._boxes()
        new = _joined([boxes, *atoms]).times(budget)
        if (cost := min(cost, self._priced(_joined([own, new]), rows))) <= budget:
            return cost + excess

        # Else some rows may be redundant, the samples too few, or the budget too small.
        shares = largest(scaled(finite.effect, 1 / (self.terms.rows + tols.TINY)), 0)
        substantial = finite.effect[:, np.flatnonzero(shares > tols.NEGLIGIBLE)]
        # Redundant rows may still conflict, in constants that the point is too large to show.
        lost = loses_constant(np.abs(self.missed), program.rhs, largest(program.matrix, 1))
        if not (lost & ~program.integral_rows).any():
            rows = rows[~redundant_rows(program, substantial, rows)]
        more = self._new_atoms([spread_points(f, context.searcher(f)) for f in program.columns])
        per_term = np.where(self.terms.rows > 0, 1 / self.terms.rows, 0.0)
        for _ in range(_BUDGETS):
            if context.control.seconds <= 0 and math.isfinite(cost):
                break
            new = _joined([boxes, *atoms, *more]).times(budget)
            # A way that is nearly free would drown the others, and can do with less.
            for ways in (new.within(per_term), new):
                if (cost := min(cost, self._priced(_joined([own, ways]), rows))) <= budget:
                    return cost + excess
            budget /= tols.SMALL_SHARE
        return cost + excess

    def absorbs(self, errors: Array) -> bool:
        """Whether the point's own numbers can make up for these errors in the rows, of either sign."""
        others = np.ones(len(errors), bool)
        others[self.rows] = False
        if (errors > np.maximum(self.slacks, 0.0) * ~self.program.equal)[others].any():
            return False
        finite, masses = self._own_ways()
        return math.isfinite(self._priced(_joined([finite, *masses]), self.rows, errors[self.rows]))

    def _priced(self, ways: _Ways, rows: Array, errors: Array | float = 0.0) -> float:
        """The cost of the longest step that any residual of these rows can need, if the ways allow it."""
        effect = dense(ways.effect[rows])
        sizes = self.terms.rows[rows] + np.linalg.norm(effect, axis=1)
        residuals = np.abs(self.missed[rows]) + errors + tols.ROW_ROUNDING * sizes
        table = effect[sizes > 0] / residuals[sizes > 0, None]
        if len(table) > table.shape[1] or not np.isfinite(table).all():
            return math.inf
        step = math.sqrt(len(table)) / np.linalg.svd(table, compute_uv=False).min(initial=math.inf)
        return float(step * np.linalg.norm(ways.cost)) if step <= 0.5 else math.inf

    def _own_ways(self) -> tuple[_Ways, list[_Ways]]:
        """Changes, in either direction, of the slacks and variables that the point has; and of its masses."""
        program, point, rows = self.program, self.point, self.rows
        # A long step could break a for-all, which is not looked at here.
        reach = tols.NEARLY_TIGHT if program.rows else 1.0
        spare = np.where(program.equal, 0.0, np.maximum(self.slacks, 0.0))
        loose, used = rows[spare[rows] > 0], np.flatnonzero(point.x)
        finite, samples = _Ways(program.matrix[:, :0], np.zeros(0)), []
        if len(loose) or len(used):
            variables = _Ways(program.matrix[:, used], self._reduced[used]).times(reach * point.x[used])
            slacks = _Ways(self._units(loose), self.multipliers.x[loose]).times(spare[loose])
            finite = _joined([slacks, variables])
        for family, measure in zip(program.columns, point.measures, strict=True):
            size, tangents = family.cone.size, family.cone.dual.tangents(measure.masses)
            changes = tangents.transpose(0, 2, 1).reshape(-1, size)
            changes = changes * (reach if family.cone.linear else tols.NEARLY_TIGHT)
            samples.append(Sample(np.repeat(measure.points, size, 0), changes))
        # Nor may all of them together use up the slack of a row that is not examined.
        others = np.where(
            self.slacks > tols.NEARLY_TIGHT * self.terms.rows, ~program.equal / self.slacks, 0.0
        )
        ways = [finite, self._atoms(samples)[0]] if samples else [finite]
        count = math.sqrt(sum(len(part.cost) for part in ways))
        finite, *parts = (part.within(count * others) for part in ways) if others.any() else ways
        return finite, parts

    def _units(self, rows: Array) -> Matrix:
        return matrix(rows, np.arange(len(rows)), np.ones(len(rows)), (len(self.slacks), len(rows)))

    def _atoms(self, samples: Sequence[Sample]) -> tuple[_Ways, list[Array]]:
        """These atoms of each measure, and for each measure the terms of their reduced costs."""
        program, effects, costs, terms = self.program, [], [], []
        for family, sample in zip(program.columns, samples, strict=True):
            table, prices = family.at(sample), np.append(self.multipliers.x[family.support], 1.0)
            effects.append(-table[:-1])
            costs.append(prices @ table)
            terms.append(np.abs(prices) @ np.abs(table))
        for i, j in program.kernels:
            coupling = program.coupling(i, self.multipliers.measures[i], j, samples[j])
            costs[j], terms[j] = costs[j] - coupling.sum(0), terms[j] + np.abs(coupling).sum(0)
        return _Ways(on_finite_rows(program, effects), np.concatenate(costs)), terms

    def _new_atoms(self, points: Sequence[Array]) -> list[_Ways]:
        """At these points of each measure's domain, as much mass as costs 1. Without measures, nothing."""
        samples = []
        for family, own in zip(self.program.columns, points, strict=True):
            cuts = family.cone.first_cuts()
            samples.append(Sample.product(own, np.vstack([cuts, -cuts]) if family.cone.equality else cuts))
        return [_per_unit_cost(*self._atoms(samples))] if samples else []

    @cached_property
    def _new_variables(self) -> _Ways:
        """As much of each variable as costs 1, in each direction that it may take; and likewise of slacks."""
        program, y = self.program, self.multipliers.x
        terms, free = program.dual.terms(self.multipliers).rows, np.flatnonzero(program.free)
        loose = self.rows[~program.equal[self.rows]]
        lowered = _Ways(-program.matrix[:, free], -self._reduced[free])
        ways = _joined([_Ways(program.matrix, self._reduced), lowered, _Ways(-self._units(loose), y[loose])])
        return _per_unit_cost(ways, [np.concatenate([terms, terms[free], y[loose]])])

    def _boxes(self) -> _Ways:
        """For each row that variables of its own can move both ways, the lesser of the two moves."""
        row, column, value = entries(self._new_variables.effect)
        alone = np.bincount(column)[column] == 1
        moves = np.zeros((2, len(self.slacks)))
        np.maximum.at(moves, (1 * (value[alone] > 0), row[alone]), np.abs(value[alone]))
        boxed = self.rows[moves[:, self.rows].all(0)]
        return _Ways(scaled(self._units(boxed), columns=moves[:, boxed].min(0)), np.ones(len(boxed)))

    def _beyond_rounding(self, own: _Ways, atoms: list[_Ways], budget: float) -> float:
        """The cost of removing what is missed by more than rounding. Here new numbers must be positive."""
        rounding = tols.ROW_ROUNDING * self.terms.rows
        if (np.abs(self.missed) <= rounding)[self.rows].all():
            return 0.0
        rounding += vanishing_error(self.program, self.point)
        # A row without terms is met exactly, and must stay so.
        new = _joined([self._new_variables, *atoms]).times(budget)
        rounding = np.where(rounding > 0, rounding, tols.ROW_ROUNDING * largest(new.effect, 1))
        rows = self.rows[rounding[self.rows] > 0]
        rounding = rounding[rows]
        # A slack as small as a residual may be used up, and then given back by a new one.
        slight = np.abs(self.slacks) <= tols.FINITE_ROW * self.terms.rows
        missed = np.where(slight, -self.slacks, self.missed)[rows] / rounding
        # Atoms may also move, by so little that their effect is linear.
        freedoms = linearized(self.program, self.point, move=True).freedoms
        travels = [tols.POSITION * freedom.effect[:, freedom.tangents[:, 0].size :] for freedom in freedoms]
        parts = [own.effect, on_finite_rows(self.program, travels)] if travels else [own.effect]
        table = finite_or_zero(dense(stack(parts, axis=1)[rows]) / rounding[:, None])
        axes, spectrum, _ = np.linalg.svd(table, full_matrices=table.shape[1] < len(rows))
        rank = np.count_nonzero(spectrum > 2 * np.linalg.norm(missed))
        strong, weak = axes[:, :rank].T, axes[:, rank:].T
        wanted, allowed = weak @ missed, np.abs(weak).sum(1)
        if (np.abs(wanted) <= allowed).all():
            return 0.0
        effect = finite_or_zero(dense(new.effect[rows]) / rounding[:, None])
        offered = weak @ effect
        # A last row asks for small amounts, so that what rounding explains is left alone.
        system = np.vstack([offered, np.full(offered.shape[1], tols.SMALL_SHARE)])
        amounts, _ = optimize.nnls(system, np.append(wanted, 0), maxiter=50 * len(new.cost))
        removed = (np.abs(offered @ amounts - wanted) <= allowed).all()
        # The point's own numbers must make up for all else that the new ones do, and keep their signs.
        step = np.linalg.norm(strong @ (missed - effect @ amounts) / spectrum[:rank])
        return budget * float(amounts.sum()) if removed and step < 0.9 else math.inf


def _per_unit_cost(ways: _Ways, terms: Sequence[Array]) -> _Ways:
    """A reduced cost near 0 may be rounding, so none is taken to be less than a small share of its terms.

    These come in groups, and terms of 0 count as the usual ones of their group.
    """
    filled = (
        own if own.all() else np.where(own > 0, own, np.median(own[own > 0]) if own.any() else 1.0)
        for own in terms
    )
    costs = np.abs(ways.cost) + tols.FREE_BLEND * np.concatenate([*filled])
    return _Ways(scaled(ways.effect, columns=1 / costs), np.ones(len(costs)))
