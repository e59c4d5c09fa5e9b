"""Exact reductions of a program that has no witness, to one with the same feasible set that may have one.

If no point is strict, some weighted sum of rows reads 0 >= 0, and every row in that sum is forced to be
an equality. A family that is forced to 0 everywhere becomes a for-all equality, and that becomes finite
rows. One that is forced to 0 at a point t0 of a line gets that as a finite row, and is divided by the
power of t - t0 that it holds.
"""

from dataclasses import dataclass, replace

import numpy as np

from pyomo_sip.arrays import Array, dense, widen
from pyomo_sip.functions.graph import ONE, Form
from pyomo_sip.methods.division import divide
from pyomo_sip.methods.exchange import Exchange
from pyomo_sip.methods.finite_rows import INTEGRAL, repair, rounded
from pyomo_sip.methods.run import Run
from pyomo_sip.methods.side import Side
from pyomo_sip.methods.witness import SUBSTANTIAL, margin_program
from pyomo_sip.program import editing
from pyomo_sip.program.cones import ZERO
from pyomo_sip.program.program import Family, Point, Program, Sample
from pyomo_sip.search.independence import independent

MAX_REDUCTIONS = 8
_MAX_VARIABLES = 2000


@dataclass(frozen=True)
class Obstruction:
    """Why no point is strict: these finite rows, and each family at its atoms, are forced to be
    equalities."""

    rows: Array
    atoms: tuple[Sample, ...]


def obstruction(program: Program, run: Run) -> Obstruction | None:
    """For a program without measures, the checked sum of rows that reads 0 >= 0, if one is found."""
    side = Side(program, run)
    sizes: list[Form | None] = [
        None
        if family.cone.kind == "zero" or searcher.finite
        else {ONE: typical_size(family, searcher.first_points(9))}
        for family, searcher in zip(program.rows, side.searchers, strict=True)
    ]
    if program.columns or not any(sizes):
        return None
    margins = margin_program(program, sizes)
    first = Exchange(program, run)
    start, scaling = first.solve().point, first.master.scaling
    if scaling.amplification > 1e6:  # In such a basis, a real margin can pass for rounding.
        return None
    # On a sample, a huge x has a margin wherever it misses the forced points. In a box, the margin
    # falls to 0.
    usual = scaling.units * first.master.backend.magnitude
    reach = 100 * usual * np.clip(np.abs(start.x / usual).max(initial=1.0) if start else 1.0, 1.0, 1e3)
    exchange = Exchange(editing.with_box(margins, reach), run)
    for _ in range(200):
        solution = exchange.solve()
        if solution.point is None or solution.multipliers is None or solution.value > SUBSTANTIAL:
            return None
        candidate = exchange.examine(solution.point, solution.multipliers)
        if solution.value > -1e-5:
            exact = _vanishing(
                margins.dual, Point(solution.multipliers.x[: len(margins.rhs)], solution.multipliers.measures)
            )
            if exact is not None:
                return Obstruction(exact.x[:-1] != 0, exact.measures)
        if exchange.stalled or run.limit:
            break
        exchange.advance(solution, candidate)
    return None


def typical_size(family: Family, points: Array) -> float:
    table = family.at(points, np.ones((len(points), family.cone.size)), magnitudes=True)
    return float(np.median(table.max(0))) or float(table.max()) or 1.0


def _gathered(family: Family, measure: Sample) -> Sample:
    """On a line, each cluster of atoms as one at its centre of mass."""
    if family.geometry.dimension != 1 or family.cone.kind != "nonnegative" or len(measure) < 2:
        return measure
    line, masses, pieces = measure.points[:, 0], measure.masses[:, 0], family.geometry.locate(measure.points)
    width = min([1e3, *(piece.upper[0] - piece.lower[0] for piece in family.geometry.pieces)])
    starts = np.flatnonzero(
        np.append(True, (np.diff(line) > 1e-2 * width) | (np.diff(pieces) != 0) | (pieces[1:] < 0))
    )
    totals, ends = np.add.reduceat(masses, starts), np.append(starts[1:], len(line)) - 1
    centres = np.clip(np.add.reduceat(masses * line, starts) / totals, line[starts], line[ends])
    return Sample(centres[:, None], totals[:, None])


def _vanishing(dual: Program, multipliers: Point) -> Point | None:
    """Nearby multipliers that are feasible and whose value is 0 beside its own terms, at the roundest
    points."""
    zero = editing.with_objective_row(dual, 1.0, 0.0)
    zero = replace(zero, equal=np.append(dual.equal, True))
    x = np.append(multipliers.x[:-1], 0.0)
    multipliers = Point(multipliers.x, tuple(map(_gathered, dual.columns, multipliers.measures)))
    for digits in (1, 2, 3, 5, 8, 12, None):
        measures = tuple(
            measure if digits is None else rounded(family, measure, digits)
            for family, measure in zip(dual.columns, multipliers.measures, strict=True)
        )
        top = max(np.abs(measure.masses).max(initial=0.0) for measure in measures)
        point = Point(x, tuple(m[np.abs(m.masses).max(1) > 1e-9 * top] for m in measures))
        found = repair(zero, point, move_atoms=digits is None)
        # Two atoms on either side of a forced point meet the rows too, to second order, yet neither
        # is forced.
        if found is not None:
            gathered = map(_gathered, dual.columns, found.measures)
            apart = sum(map(len, gathered)) == sum(map(len, found.measures))
            return found if apart else _vanishing(dual, found)
    return None


def _vanishes(program: Program, run: Run, i: int) -> bool:
    """Whether even a master cannot make family i positive anywhere on a sample that sees all its atoms."""
    family, searcher = program.rows[i], Side(program, run).searchers[i]
    points = searcher.first_points(4 * len(family.basis) + 20)
    if len(points) < len(family.basis) or not np.abs(family.basis.values(points)).max(1).min() > 1e-9:
        return False
    total = family.at(points, np.ones((len(points), 1))).mean(1)
    cost = np.zeros(len(program.cost))
    cost[family.support] = -total[:-1]
    probe = replace(program, cost=cost, offset=-float(total[-1]))
    probe = editing.with_objective_row(probe, 1.0, -typical_size(family, points) - probe.offset)
    solution = Exchange(probe, run).solve()
    if solution.multipliers is None or solution.value < -SUBSTANTIAL * typical_size(family, points):
        return False
    exact = repair(probe.dual, solution.multipliers)
    return exact is not None and probe.dual.totals(exact)[0] <= INTEGRAL * probe.dual.totals(exact, True)[0]


def _match_coefficients(program: Program, run: Run) -> Program | None:
    """Each for-all equality with independent atoms as one finite row per atom, or None if there is none."""
    side, rows = Side(program, run), list(program.rows)
    for i, family in enumerate(rows):
        equality = family.cone.kind == "zero" and i not in side.coupled and abs(family.coefficients).sum()
        if equality and independent(side.searchers[i]):
            table = dense(family.coefficients).T
            program = editing.with_constraints(
                program, widen(table[:, :-1], family.support, len(program.cost)), -table[:, -1], True
            )
            rows[i] = replace(family, coefficients=0 * family.coefficients)
    return None if program is side.program else replace(program, rows=tuple(rows))


def reduce(program: Program, run: Run) -> Program | None:
    """An equivalent program that is one step nearer to having a witness, or None. Its first finite rows
    are the given ones."""
    if (matched := _match_coefficients(program, run)) is not None:
        return matched
    if program.columns or len(program.cost) > _MAX_VARIABLES or (found := obstruction(program, run)) is None:
        return None
    touched = [
        i for i, atoms in enumerate(found.atoms) if len(atoms) and program.rows[i].cone.kind == "nonnegative"
    ]
    rows, reduced = list(program.rows), replace(program, equal=program.equal | found.rows)
    for i in touched:
        if _vanishes(program, run, i):
            rows[i] = replace(rows[i], cone=ZERO)
            continue
        for point in found.atoms[i].points if rows[i].geometry.dimension == 1 else ():
            if (divided := divide(reduced, rows[i], float(point[0]))) is not None:
                reduced, rows[i] = divided.program, divided.quotient
    changed = any(new is not old for new, old in zip(rows, program.rows, strict=True))
    return replace(reduced, rows=tuple(rows)) if changed else None
