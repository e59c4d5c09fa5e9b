"""Measures with a capped density, as piecewise constant densities on cells that are refined as needed.

An optimal density is the cap where the reduced cost r is negative and 0 where it is positive. So the
finite program on cells is too high by at most cap * volume * min(max r, -min r), summed over the cells
in which r changes sign. That, and an estimate of the quadrature's error, widen the bracket, and the
cells that add most are split. The integrals are numerical, so such a bracket is never proved.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from pyomo_sip.arrays import Array, matrix, transposed, widen
from pyomo_sip.exchange import Context
from pyomo_sip.functions import ONE, BlackBox, Graph
from pyomo_sip.outer import Method
from pyomo_sip.outer.cells import Cells
from pyomo_sip.program import Bound, Family, Kernel, Outcome, Point, Program, Task, editing

MAX_CELLS = 40_000
MAX_COUPLED_CELLS = 400
"""For a measure in a for-all, where each cell adds a basis function to that row."""
_MAX_REFINEMENTS = 100


def _with_means(family: Family, kernel: Kernel, cells: Cells, first: int) -> Family:
    """The family with the kernel's mean over each cell as the coefficient of a variable, from `first` on."""
    size, count, inputs = family.cone.size, len(cells), family.basis.inputs
    rows, entries = np.tile(np.arange(count), size), np.repeat(np.arange(size), count)
    if inputs:
        graph, name = Graph(), f"the means of {cells.family.name}"
        box = BlackBox(name, partial(cells.means, kernel), (len(inputs),), size * count, tensors=False)
        call = graph.call(box, [{node: 1.0} for node in inputs])
        forms = [graph.output(call, k) for k in range(box.size)]
        family = editing.extended(family, forms)
        functions, values = [family.basis.position[next(iter(form))] for form in forms], np.ones(box.size)
    else:
        functions, values = [family.basis.position[ONE]], cells.means(kernel, np.zeros((1, 0)))[0]
    block = matrix(rows, entries * len(family.basis) + functions, values, (count, size * len(family.basis)))
    return editing.with_coefficients(family, first + np.arange(count), block)


def _on_cells(program: Program, cells: Mapping[int, Cells]) -> Program:
    """The program with a bounded variable per cell, after the others, in place of each capped measure."""
    kept = [j for j in range(len(program.columns)) if j not in cells]
    rest = editing.with_families(program, range(len(program.rows)), kept)
    for j, part in cells.items():
        first, table, rows = len(rest.cost), part.table(), list(rest.rows)
        for i in (i for i, column in program.kernels if column == j):
            rows[i] = _with_means(rows[i], program.kernels[i, j], part, first)
        block = transposed(widen(-table[:-1].T, part.family.support, len(program.rhs)))
        rest = editing.with_columns(replace(rest, rows=tuple(rows)), table[-1], block)
    room = np.concatenate([part.room for part in cells.values()])
    masses = np.arange(len(program.cost), len(rest.cost))
    return editing.with_bounds(rest, masses, np.full(len(room), -np.inf), room)


def refine_cells(task: Task, context: Context) -> Method:
    program, control = task.program, context.control
    coupled = any(j in task.caps and program.rows[i].geometry.dimension for i, j in program.kernels)
    count, most = (36, MAX_COUPLED_CELLS) if coupled else (256, MAX_CELLS)
    cells = {j: Cells.tiling(program.columns[j], cap, count) for j, cap in task.caps.items()}
    best: Outcome | None = None
    for _ in range(_MAX_REFINEMENTS + 1):
        on_cells = yield Task(_on_cells(program, cells), may_split=True)
        outcome, errors = _map_back(program, cells, on_cells)
        control.record(task.sign, outcome.upper, outcome.lower, outcome.upper)
        if outcome.closed or outcome.refuted or outcome.primal.ray:
            return outcome
        best = outcome if best is None or not outcome.gap > best.gap else best
        total = sum(error.sum() for error in errors)
        if not total > 0.1 * outcome.allowed and not control.limit:
            return best  # The cells are not what keeps the bracket open.
        least = 0.2 * total / max(sum(map(np.count_nonzero, errors)), 1)
        cells = {j: cells[j].split(error > least) for j, error in zip(cells, errors, strict=False)}
        if control.limit or sum(map(len, cells.values())) > most:
            break
    limit = control.limit or "a capped density needs too many cells; raise tol"
    return replace(best or Outcome(), limit=limit)


def _map_back(program: Program, cells: Mapping[int, Cells], found: Outcome) -> tuple[Outcome, list[Array]]:
    """The program's outcome from that on cells, and for each measure what each cell adds to the gap."""
    n, point, multipliers = len(program.cost), found.primal.point, found.dual.ray or found.dual.point
    ends = np.cumsum([n, *(len(part) for part in cells.values())])
    masses = dict(zip(cells, np.split(point.x, ends)[1:], strict=False)) if point else {}

    def with_measures(source: Point, capped: Mapping[int, Array]) -> Point:
        measures = list(source.measures)
        for j in sorted(cells):
            measures.insert(j, cells[j].atoms(capped[j]) if capped else program.columns[j].empty)
        return Point(source.x[:n], tuple(measures))

    ray = found.primal.ray and with_measures(found.primal.ray, {})
    primal = replace(found.primal, point=point and with_measures(point, masses), ray=ray, proved=False)
    densities = {j: cells[j].density(amounts) for j, amounts in masses.items()}
    found = replace(found, primal=primal, floor=-math.inf, infeasible=False, densities=densities)
    if multipliers is None:
        return found, []
    multipliers = Point(multipliers.x[: len(program.rhs)], multipliers.measures)
    dual = editing.without_rhs(program.dual) if found.dual.ray else program.dual
    errors = [part.errors(dual.field(j, multipliers), masses.get(j)) for j, part in cells.items()]
    totals, gap = [error.total for error in errors], sum(error.total.sum() for error in errors)
    if found.dual.ray is not None:  # The ray gains about 1, and stands if the cells cannot explain that.
        refuting = Bound(ray=multipliers if gap < 0.25 else None)
        return Outcome(dual=refuting, trouble="no density on cells is feasible"), totals
    primal = replace(primal, value=primal.value + sum(error.quadrature.sum() for error in errors))
    return replace(found, primal=primal, dual=Bound(found.dual.value + gap, multipliers)), totals
