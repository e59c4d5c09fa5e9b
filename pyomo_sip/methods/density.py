"""Measures with a capped density, as piecewise constant densities on cells that are refined as needed.

An optimal density is the cap where the reduced cost r is negative and 0 where it is positive. So the
finite program on cells is too high by at most cap * volume * min(max r, -min r), summed over the cells
in which r changes sign. That, and an estimate of the quadrature's error, widen the bracket, and the
cells that add most are split. The integrals are numerical, so such a bracket is never proved.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from pyomo_sip.arrays import Array, matrix, stack, transposed, widen
from pyomo_sip.functions.black_box import BlackBox
from pyomo_sip.functions.graph import ONE, Graph
from pyomo_sip.methods.cells import Cells, Density
from pyomo_sip.methods.outcome import Bound, Outcome
from pyomo_sip.methods.run import Round, Run
from pyomo_sip.program import editing
from pyomo_sip.program.program import Family, Kernel, Point, Program, Sample

MAX_CELLS = 40_000
MAX_COUPLED_CELLS = 400
"""For a measure in a for-all, where each cell is an atom of that row."""


def _with_means(family: Family, kernel: Kernel, cells: Cells, first: int) -> Family:
    """The family with the kernel's mean over each cell as the coefficient of a variable, from `first` on."""
    size, count, inputs = family.cone.size, len(cells), family.basis.inputs
    rows, entries = np.tile(np.arange(count), size), np.repeat(np.arange(size), count)
    if inputs:
        graph, name = Graph(), f"the means of {cells.family.name}"
        box = BlackBox(name, partial(cells.means, kernel), (len(inputs),), size * count, tensors=False)
        call = graph.call(box, [{node: 1.0} for node in inputs])
        forms = [graph.output(call, k) for k in range(box.size)]
        family = editing.rebased(family, [{atom: 1.0} for atom in family.basis.atoms], forms)
        atoms, values = [family.basis.position[next(iter(form))] for form in forms], np.ones(box.size)
    else:
        atoms, values = [family.basis.position[ONE]], cells.means(kernel, np.zeros((1, 0)))[0]
    block = matrix(rows, entries * len(family.basis) + atoms, values, (count, size * len(family.basis)))
    coefficients = stack([family.coefficients[:-1], block, family.coefficients[-1:]])
    return replace(
        family, support=np.append(family.support, first + np.arange(count)), coefficients=coefficients
    )


def _on_cells(program: Program, cells: Mapping[int, Cells]) -> Program:
    """The program with a bounded variable per cell, after the others, in place of each capped measure."""
    n, m = len(program.cost), len(program.rhs)
    kept = [j for j in range(len(program.columns)) if j not in cells]
    rest = editing.restricted(program, np.arange(n), np.arange(m), range(len(program.rows)), kept)
    rows, costs, blocks, first = list(rest.rows), [rest.cost], [rest.matrix], n
    for j, part in cells.items():
        table = part.table()
        costs.append(table[-1])
        blocks.append(transposed(widen(-table[:-1].T, part.family.support, m)))
        for i in (i for i, column in program.kernels if column == j):
            rows[i] = _with_means(rows[i], program.kernels[i, j], part, first)
        first += len(part)
    extended = replace(
        rest,
        cost=np.concatenate(costs),
        offset=program.offset,
        matrix=stack(blocks, axis=1),
        free=np.append(rest.free, np.zeros(first - n, bool)),
        rows=tuple(rows),
    )
    order, room = np.arange(first - n), np.concatenate([part.room for part in cells.values()])
    caps = matrix(order, n + order, -np.ones(len(room)), (len(room), first))
    return editing.with_constraints(extended, caps, -room, equal=False)


def solve_capped(
    program: Program, caps: Mapping[int, float], run: Run, solve: Callable[[Program], Outcome], sign: float
) -> tuple[Outcome, dict[int, Density]]:
    """`solve` solves a program that has no capped measure."""
    coupled = any(j in caps and program.rows[i].geometry.dimension for i, j in program.kernels)
    count, most = (36, MAX_COUPLED_CELLS) if coupled else (256, MAX_CELLS)
    with np.errstate(all="ignore"):
        cells = {j: Cells.tiling(program.columns[j], cap, count) for j, cap in caps.items()}
        best: tuple[Outcome, dict[int, Density]] | None = None
        while True:
            outcome, densities, doubts = _round(program, cells, solve)
            run.record(Round(run.rounds, outcome.upper, 0.0, outcome.lower, outcome.upper).times(sign))
            total = sum(doubt.sum() for doubt in doubts)
            if outcome.closed or outcome.refuted or outcome.primal.ray:
                return outcome, densities
            if best is None or not outcome.upper - outcome.lower > best[0].upper - best[0].lower:
                best = outcome, densities
            if not total > 0.1 * outcome.allowed and not run.limit:
                return best
            least = 0.2 * total / max(sum(map(np.count_nonzero, doubts)), 1)
            cells = {
                j: part.split(doubt > least) for (j, part), doubt in zip(cells.items(), doubts, strict=False)
            }
            if run.limit or sum(map(len, cells.values())) > most or len(run.history) > 100:
                return replace(
                    best[0], limit=run.limit or "a capped density needs too many cells; raise tol"
                ), best[1]


def _round(
    program: Program, cells: Mapping[int, Cells], solve: Callable[[Program], Outcome]
) -> tuple[Outcome, dict[int, Density], list[Array]]:
    found, n, m = solve(_on_cells(program, cells)), len(program.cost), len(program.rhs)
    ends = np.cumsum([n, *(len(part) for part in cells.values())])
    point, multipliers = found.primal.point, found.dual.ray or found.dual.point
    masses = dict(zip(cells, np.split(point.x, ends)[1:], strict=False)) if point else {}
    read = {j: cells[j].read(amounts) for j, amounts in masses.items()}

    def widened(source: Point | None, filled: bool) -> Point | None:
        if source is None:
            return None
        others = iter(source.measures)
        measures = (
            next(others) if j not in cells else read[j][1] if filled else Sample.empty(f)
            for j, f in enumerate(program.columns)
        )
        return Point(source.x[:n], tuple(measures))

    primal = replace(
        found.primal, point=widened(point, True), ray=widened(found.primal.ray, False), proved=False
    )
    densities = {j: density for j, (density, _) in read.items()}
    if multipliers is None:
        return replace(found, primal=primal, floor=-math.inf, infeasible=False, samples=None), densities, []
    short = Point(multipliers.x[:m], multipliers.measures)
    dual = editing.without_rhs(program.dual) if found.dual.ray else program.dual
    pairs = [part.doubt(dual.field(j, short), masses.get(j)) for j, part in cells.items()]
    doubts, error = [doubt for doubt, _ in pairs], sum(error.sum() for _, error in pairs)
    total = sum(doubt.sum() for doubt in doubts)
    if found.dual.ray is not None:  # The ray is scaled to gain 1.
        return (
            Outcome(
                dual=Bound(ray=short if total < 0.25 else None), trouble="no density on cells is feasible"
            ),
            {},
            doubts,
        )
    outcome = replace(
        found,
        primal=replace(primal, value=primal.value + error),
        dual=Bound(found.dual.value + total, short),
        floor=-math.inf,
        samples=None,
    )
    return outcome, densities, doubts
