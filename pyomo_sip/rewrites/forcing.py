"""Forcing rows: a row without a constant, none of whose terms can be positive, holds only if all are 0.

That is what `... <= capacity * y` becomes at y = 0. A for-all or a cone that is forced has no strictly
feasible point, so none that is only nearly feasible can be mended. Here its variables are taken out.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array, Matrix, dense, entries, scaled, stack, widen
from pyomo_sip.domains.geometry import Geometry
from pyomo_sip.domains.sampling import some_points
from pyomo_sip.functions import enclose
from pyomo_sip.program import Family, Outcome, Point, Program, Sample, editing
from pyomo_sip.program.true_values import TrueValues
from pyomo_sip.rewrites.bounds import Bounded

_PASSES, _POINTS = 20, 8


class _Rows(NamedTuple):
    """Rows `block @ x >= 0` that a program implies: its finite rows `finite` times `signs`, and then `cuts`
    of its families."""

    block: Matrix
    finite: Array
    signs: Array
    cuts: dict[int, Sample]


@dataclass(frozen=True)
class Forced:
    """`program` lacks the variables that are `zero`, and has only the families `kept`. Its last finite rows
    say that the vectors of the `collapsed` cones are 0. `passes` has the rows that forced, in turn."""

    whole: Program
    program: Program
    zero: Array
    kept: list[int]
    collapsed: list[int]
    implied: _Rows
    passes: list[Array]

    def map_back(self, outcome: Outcome) -> Outcome:
        primal, dual = outcome.primal, outcome.dual
        primal = replace(primal, point=self._point(primal.point), ray=self._point(primal.ray), minima=None)
        multipliers = dual.point and self._multipliers(dual.point, self.whole)
        ray = dual.ray and self._multipliers(dual.ray, editing.without_cost(self.whole))
        return replace(outcome, primal=primal, dual=replace(dual, point=multipliers, ray=ray), samples=None)

    def _point(self, point: Point | None) -> Point | None:
        x = np.zeros(len(self.zero))
        x[~self.zero] = point.x if point else 0.0
        return point and Point(x, point.measures)

    def _multipliers(self, found: Point, whole: Program) -> Point:
        """Each forcing row gets the least weight at which none of its variables would gain. That is free."""
        measures, start = [family.empty for family in whole.rows], len(whole.rhs)
        for i, measure in zip(self.kept, found.measures, strict=True):
            measures[i] = measure
        for i in self.collapsed:
            cone = whole.rows[i].cone.dual
            mass, start = found.x[None, start : start + cone.size], start + cone.size
            measures[i] = Sample(np.zeros((1, 0)), mass - min(cone.margin(mass)[0], 0.0) * cone.center)
        y, implied, box = found.x[: len(whole.rhs)].copy(), self.implied, Bounded(whole)
        reduced, weights = whole.dual.totals(Point(y, tuple(measures))).rows, np.zeros(implied.block.shape[0])
        for rows in reversed(self.passes):
            at, column, value = entries(implied.block[rows])
            open_ended = (box.lower < box.upper)[column] & (value * box.signs[column] < 0)
            amounts = np.zeros(len(rows))
            np.maximum.at(amounts, at[open_ended], (reduced[column] / value)[open_ended])
            weights[rows], reduced = amounts, reduced - amounts @ implied.block[rows]
        np.add.at(y, implied.finite, implied.signs * weights[: (start := len(implied.finite))])
        for i, cuts in implied.cuts.items():
            own, start = weights[start : start + len(cuts), None], start + len(cuts)
            measures[i] = (measures[i] + cuts.times(own)).pooled()
        return Point(y + box.map_back(np.zeros(len(box.program.rhs)), reduced * self.zero), tuple(measures))


def forced(program: Program) -> Forced | None:
    """The program without what is forced, or None if that would rid it of no family."""
    candidates = [
        i for i, family in enumerate(program.rows) if i not in program.coupled and _may_be_forced(family)
    ]
    if not candidates:
        return None
    box = Bounded(program)
    signs, zero = box.signs, (box.lower == 0) & (box.upper == 0)
    candidates = [
        i
        for i in candidates
        if not program.rows[i].geometry.dimension or signs[program.rows[i].support].all()
    ]
    if not candidates:
        return None
    implied, passes = _implied(program, candidates), []
    row, column, value = entries(implied.block)
    done = np.zeros(implied.block.shape[0], bool)
    for _ in range(_PASSES):
        may_rise = ~zero[column] & (value * signs[column] >= 0)
        if not (new := ~done & (np.bincount(row, may_rise, len(done)) == 0)).any():
            break
        passes.append(np.flatnonzero(new))
        done, zero[column[new[row]]] = done | new, True
    starts = len(implied.finite) + np.cumsum([0, *map(len, implied.cuts.values())])
    tight = [
        i for i, start, end in zip(implied.cuts, starts, starts[1:], strict=False) if done[start:end].any()
    ]
    collapsed = [i for i in tight if not program.rows[i].geometry.dimension]
    gone = {
        i for i in candidates if program.rows[i].geometry.dimension and zero[program.rows[i].support].all()
    }
    if not collapsed and not any(len(program.rows[i].support) for i in gone):
        return None
    kept = [i for i in range(len(program.rows)) if i not in gone and i not in collapsed]
    return Forced(program, _without(program, zero, kept, collapsed), zero, kept, collapsed, implied, passes)


def _may_be_forced(family: Family) -> bool:
    """Whether it has no constant. For a finite cone, that is in the direction of its dual's centre."""
    if family.error or family.drift is not None or family.cone.equality:
        return False
    constants = dense(family.coefficients[-1:]).reshape(family.cone.size, -1)
    return not (constants if family.geometry.dimension else constants[family.cone.dual.center != 0]).any()


def _implied(program: Program, families: list[int]) -> _Rows:
    plain = np.flatnonzero((program.rhs == 0) & ~program.integral_rows)
    twice = plain[program.equal[plain]]
    finite, signs = np.append(plain, twice), np.repeat([1.0, -1.0], [len(plain), len(twice)])
    blocks, cuts, known = [scaled(program.matrix[finite], signs)], {}, dict[Geometry, Array]()
    for i in families:
        family = program.rows[i]
        if (geometry := family.geometry) not in known:
            inner = (some_points(piece, count) for piece in geometry.pieces for count in (1, _POINTS))
            known[geometry] = np.concatenate([geometry.points[:_POINTS], *inner])
        cuts[i] = _with_sure_signs(family, known[geometry])
        blocks.append(widen(family.at(cuts[i])[:-1].T, family.support, len(program.cost)))
    return _Rows(sparse.csr_array(stack(blocks)), finite, signs, cuts)


def _with_sure_signs(family: Family, points: Array) -> Sample:
    """Cuts at those of the points where rounding leaves the sign of each coefficient plain."""
    basis = family.basis
    cuts = Sample.product(points[basis.is_finite(points)], family.cone.dual.center[None])
    doubt = tols.VISIBLE * family.at(cuts, magnitudes=True)
    if not basis.affine and basis.enclosable:
        found = basis.jets(enclose(cuts.points), 0, 0)[:, 0]
        doubt += abs(family.coefficients) @ np.tile(found.hi - found.lo, (family.cone.size, 1))
    return cuts[((np.abs(family.at(cuts)) > doubt) | (doubt == 0)).all(0)]


def _without(program: Program, zero: Array, kept: list[int], collapsed: list[int]) -> Program:
    for family in (program.rows[i] for i in collapsed):
        table = family.at(Sample.product(np.zeros((1, 0)), np.eye(family.cone.size)))
        block = widen(table[:-1].T, family.support, len(program.cost))
        program = editing.with_constraints(program, block, -table[-1], equal=True)
    program, families = editing.with_families(program, kept, range(len(program.columns))), []
    for family in program.rows:
        stay = np.flatnonzero(~zero[family.support])
        table = family.coefficients[np.append(stay, len(family.support))]
        families.append(
            replace(family, support=family.support[stay], coefficients=table, true_values=TrueValues())
        )
    return editing.with_variables(replace(program, rows=tuple(families)), np.flatnonzero(~zero))
