"""The exact reduction on the side of measures.

If a weighted sum of finite rows asks a nonnegative function to integrate to 0, the measures live on its
zeros.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pyomo_sip.arrays import EPS, Array
from pyomo_sip.methods.division import divide
from pyomo_sip.methods.finite_rows import rounded
from pyomo_sip.methods.proving import cover
from pyomo_sip.methods.reduction import MAX_REDUCTIONS
from pyomo_sip.methods.run import Run
from pyomo_sip.methods.side import Side
from pyomo_sip.methods.witness import SUBSTANTIAL
from pyomo_sip.program import editing
from pyomo_sip.program.program import Family, Point, Program


def single_rows(program: Program) -> Iterator[Array]:
    """Weights that pick one row with an integral and a right side of 0, in each sign that it allows."""
    used = {row for family in program.columns for row in family.support.tolist()}
    for row in sorted(used.intersection(np.flatnonzero(program.rhs == 0).tolist())):
        for sign in (1.0, -1.0)[: 1 + program.equal[row]]:
            yield sign * (np.arange(len(program.rhs)) == row)


def confine(program: Program, run: Run, y: Array) -> Program | None:
    """If the rows, weighted by y, confine a measure on a line: the equivalent program on those points."""
    effect, noise = y @ program.matrix, 4 * EPS * (np.abs(y) @ abs(program.matrix))
    if (np.where(program.free, np.abs(effect), effect) > noise).any():
        return None
    if abs(y @ program.rhs) > 4 * EPS * (np.abs(y) @ np.abs(program.rhs)):
        return None
    columns = list(program.columns)
    for j, family in enumerate(columns):
        if y[family.support].any():
            if (zeros := _zeros(family, y, run)) is None:
                return None
            # With no zero at all, any one point serves: the rows themselves then keep its mass at 0.
            points = zeros if len(zeros) else run.searcher(family, False).first_points(1)[:1]
            columns[j] = replace(family, geometry=replace(family.geometry, pieces=(), points=points))
    changed = any(
        old.geometry.pieces and not new.geometry.pieces
        for old, new in zip(program.columns, columns, strict=True)
    )
    return replace(program, columns=tuple(columns)) if changed else None


def _zeros(column: Family, y: Array, run: Run) -> Array | None:
    """All zeros of minus the measure's integrand in the sum of rows, if that is proved positive
    everywhere else."""
    if column.geometry.dimension != 1 or column.cone.kind != "nonnegative" or not column.geometry.bounded:
        return None
    weights = (np.append(y[column.support], 0.0) @ column.coefficients)[None]
    family = replace(column, support=column.support[:0], coefficients=weights)
    # The objective's atoms play no part, and may have a kink just there.
    family = editing.rebased(
        family, [{a: 1.0} if w else {} for a, w in zip(column.basis.atoms, weights[0], strict=True)]
    )
    none, point = np.zeros(0), Point(np.zeros(0))
    nothing = Program(none, 0.0, np.zeros((0, 0)), none, none > 0, none > 0)
    listed = column.geometry.points
    at_listed = family.at(listed, np.ones((len(listed), 1)))[0]
    zeros = listed[at_listed == 0, 0].tolist()
    family = replace(family, geometry=replace(column.geometry, points=listed[:0]))
    for _ in range(MAX_REDUCTIONS if (at_listed >= 0).all() and column.geometry.pieces else 0):
        side = Side(replace(nothing, rows=(family,)), run)
        (minima,) = side.search(point)
        if minima.margins[0] > SUBSTANTIAL * max(minima.sizes[0], minima.typical):
            proved = cover(side, point, [minima], [0.0], run.budget()).proved
            return np.array(zeros).reshape(-1, 1) if proved else None
        if minima.margins[0] < -1e-13 * max(minima.sizes[0], minima.typical) or run.limit:
            return None
        places = (rounded(family, minima.cuts(slice(1)), digits).points[0, 0] for digits in (5, 17))
        quotients = (divide(nothing, family, float(place)) for place in places)
        exact = next((found for found in quotients if found and not len(found.program.rhs)), None)
        if exact is None:
            return None
        zeros.append(exact.place)
        family = exact.quotient
    return np.array(zeros).reshape(-1, 1) if not column.geometry.pieces and (at_listed >= 0).all() else None
