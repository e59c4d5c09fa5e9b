"""Where the finite rows let a measure have mass.

If a weighted sum of them asks a nonnegative function to integrate to 0, the measure lives on its zeros.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import EPS, Array
from pyomo_sip.certify.finite_rows import rounded
from pyomo_sip.certify.proving import cover
from pyomo_sip.exchange import Context, Oracle
from pyomo_sip.program import Family, Point, Program, Sample, editing
from pyomo_sip.rewrites.confinement import confine
from pyomo_sip.rewrites.division import divide
from pyomo_sip.rewrites.reduction import MAX_REDUCTIONS, Reduction


def single_rows(program: Program) -> Iterator[Array]:
    """Weights that pick one row with an integral and a right side of 0, in each sign that it allows."""
    for row in np.flatnonzero(program.integral_rows & (program.rhs == 0)):
        for sign in (1.0, -1.0) if program.equal[row] else (1.0,):
            yield sign * (np.arange(len(program.rhs)) == row)


def confined_by(program: Program, context: Context, y: Array, exact: bool) -> Reduction | None:
    """If the rows, weighted by y, confine measures on lines: the program on those points."""
    effect, noise = y @ program.matrix, 4 * EPS * (np.abs(y) @ abs(program.matrix))
    if (np.where(program.free, np.abs(effect), effect) > noise).any():
        return None
    if abs(y @ program.rhs) > 4 * EPS * (np.abs(y) @ np.abs(program.rhs)):
        return None
    supports = {}
    for j, family in enumerate(program.columns):
        if y[family.support].any():
            if (zeros := _zeros(family, y, context)) is None:
                return None
            # With no zero at all, any one point serves: the rows themselves then keep its mass at 0.
            supports[j] = np.array(zeros)[:, None] if zeros else context.searcher(family).first_points(1)[:1]
    return confine(program, supports, exact)


def _zeros(column: Family, y: Array, context: Context) -> list[float] | None:
    """All zeros of minus the measure's integrand in the sum of rows, if that is proved positive elsewhere.

    The zeros are divided out one by one, until what is left has a margin that intervals can show.
    """
    geometry = column.geometry
    if geometry.dimension != 1 or not column.cone.inequality or not geometry.bounded:
        return None
    weights = np.append(y[column.support], 0.0) @ column.coefficients
    pieces = replace(geometry, points=geometry.points[:0])
    family = replace(column, geometry=pieces, support=column.support[:0], coefficients=weights[None])
    # The objective's basis functions play no part, and may have a kink just at a zero.
    pairs = zip(column.basis.functions, weights, strict=True)
    family = editing.rebased(family, [{function: 1.0} if w else {} for function, w in pairs])
    at_points = family.at(Sample.product(geometry.points, family.cone.first_cuts()))[0]
    if (at_points < 0).any():
        return None
    zeros, none = geometry.points[at_points == 0, 0].tolist(), np.zeros(0)
    nothing, point = Program(none, 0.0, np.zeros((0, 0)), none, none > 0, none > 0), Point(none)
    for _ in range(MAX_REDUCTIONS if geometry.pieces else 0):
        oracle = Oracle(replace(nothing, rows=(family,)), context)
        (minima,) = oracle.search(point)
        if minima.least > tols.STRICT_MARGIN * minima.scales[0]:
            return zeros if cover(oracle, point, [minima], [0.0], context.budget()).proved else None
        if minima.least < -tols.SOLVE_NOISE * minima.scales[0] or context.control.limit:
            return None
        lowest = Point(none, (minima.cuts(slice(1)),))
        places = (rounded(oracle.program.dual, lowest, digits).measures[0].points for digits in (5, 17))
        quotients = (divide(nothing, family, place.item()) for place in places)
        # A division that adds a finite row has found a place where the function is not 0.
        exact = next((found for found in quotients if found and not len(found.program.rhs)), None)
        if exact is None:
            return None
        zeros.append(exact.place)
        family = exact.quotient
    return None if geometry.pieces else zeros
