"""Why a program has no witness.

If no point is strict, some weighted sum of rows reads 0 >= 0, and every row in that sum is forced to be an
equality. The weights are the multipliers of the search for a witness, once they are checked.
"""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array
from pyomo_sip.certify.finite_rows import repair, rounded
from pyomo_sip.certify.witness import curved_sizes, margin_program, typical_size
from pyomo_sip.exchange import Context, DomainExchange, Oracle
from pyomo_sip.program import Family, Point, Program, Sample, Task, editing
from pyomo_sip.rewrites.forced_zeros import divide_out, match_coefficients
from pyomo_sip.rewrites.reduction import Reduction
from pyomo_sip.search.independence import independent

_ROUNDS = 200
_MAX_VARIABLES = 2000


@dataclass(frozen=True)
class Obstruction:
    """These finite rows, and each family at the atoms of its measure, are forced to be equalities."""

    rows: Array
    measures: tuple[Sample, ...]


def forced_zeros(program: Program, context: Context) -> Reduction | None:
    """An equivalent program that is one step nearer to having a witness, or None."""
    oracle, rows = Oracle(program, context), program.rows
    equalities = [i for i, f in enumerate(rows) if f.cone.equality and i not in program.coupled]
    equalities = [i for i in equalities if abs(rows[i].coefficients).sum()]
    if identities := [i for i in equalities if independent(oracle.searchers[i])]:
        return match_coefficients(program, identities)
    if len(program.cost) > _MAX_VARIABLES or (found := obstruction(oracle)) is None:
        return None
    touched = [i for i, measure in enumerate(found.measures) if len(measure) and rows[i].cone.inequality]
    everywhere = [i for i in touched if _vanishes_everywhere(oracle, i)]
    on_lines = [i for i in touched if i not in everywhere and rows[i].geometry.dimension == 1]
    return divide_out(program, found.rows, everywhere, {i: found.measures[i].points[:, 0] for i in on_lines})


def obstruction(oracle: Oracle) -> Obstruction | None:
    """For a program without measures, the checked sum of rows that reads 0 >= 0, if one is found."""
    program, context = oracle.program, oracle.context
    if program.columns or not oracle.curved:
        return None
    first, margins = DomainExchange(Task(program), context), margin_program(program, curved_sizes(oracle))
    if first.scaling.amplification > tols.REDUCIBLE_CONDITION:
        return None
    # On a sample, a huge x has a margin wherever it misses the forced points. A box rules that out.
    start, usual = next(first, None), first.usual_sizes
    reach = 100 * usual * np.clip(np.abs(start.point.x / usual).max(initial=1.0) if start else 1.0, 1, 1000)
    boxed = editing.with_bounds(margins, np.arange(len(reach)), -reach, reach)
    for candidate in islice(DomainExchange(Task(boxed), context), _ROUNDS):
        if candidate.value > tols.STRICT_MARGIN:
            break
        if candidate.value > -tols.NEARLY_NO_MARGIN:
            weights = Point(candidate.multipliers.x[: len(margins.rhs)], candidate.multipliers.measures)
            if (exact := _with_value_zero(margins.dual, weights)) is not None:
                return Obstruction(exact.x[:-1] != 0, exact.measures)
        if context.control.limit:
            break
    return None


def _gathered(family: Family, measure: Sample) -> Sample:
    """On a line, each cluster of atoms as one at its centre of mass."""
    if family.geometry.dimension != 1 or not family.cone.inequality or len(measure) < 2:
        return measure
    line, masses, pieces = measure.points[:, 0], measure.masses[:, 0], family.geometry.locate(measure.points)
    width = min([tols.UNBOUNDED_WIDTH, *(p.upper[0] - p.lower[0] for p in family.geometry.pieces)])
    apart = (np.diff(line) > tols.CLUSTER * width) | (np.diff(pieces) != 0) | (pieces[1:] < 0)
    starts = np.flatnonzero(np.append(True, apart))
    totals, ends = np.add.reduceat(masses, starts), np.append(starts[1:], len(line)) - 1
    centres = np.clip(np.add.reduceat(masses * line, starts) / totals, line[starts], line[ends])
    return Sample(centres[:, None], totals[:, None])


def _with_value_zero(dual: Program, multipliers: Point) -> Point | None:
    """Nearby multipliers that are feasible and have the value 0, with atoms at the roundest points."""
    zero = replace(editing.with_objective_row(dual, 1.0, 0.0), equal=np.append(dual.equal, True))
    measures = tuple(map(_gathered, dual.columns, multipliers.measures))
    gathered = Point(np.append(multipliers.x[:-1], 0.0), measures)
    for digits in (1, 2, 3, 5, 8, 12, None):
        point = gathered if digits is None else rounded(dual, gathered, digits)
        if (found := repair(zero, point.pruned(tols.IDLE_MASS), move_atoms=digits is None)) is not None:
            # Atoms on both sides of a forced point meet the rows too, to second order, yet are not forced.
            count = sum(map(len, map(_gathered, dual.columns, found.measures)))
            return found if count == sum(map(len, found.measures)) else _with_value_zero(dual, found)
    return None


def _vanishes_everywhere(oracle: Oracle, i: int) -> bool:
    """Whether even a master cannot raise family i's mean above 0, on a sample that sees its whole basis."""
    program, family = oracle.program, oracle.program.rows[i]
    points = oracle.searchers[i].first_points(4 * len(family.basis) + 20)
    if len(points) < len(family.basis) or not np.abs(family.basis.values(points)).max(1).min() > tols.VISIBLE:
        return False
    mean = family.at(Sample.product(points, family.cone.first_cuts())).mean(1)
    cost = np.zeros(len(program.cost))
    cost[family.support] = -mean[:-1]
    probe, size = replace(program, cost=cost, offset=-float(mean[-1])), typical_size(family, points)
    probe = editing.with_objective_row(probe, 1.0, -size - probe.offset)
    best = next(DomainExchange(Task(probe), oracle.context), None)
    if best is None or best.value < -tols.STRICT_MARGIN * size:
        return False
    exact = repair(dual := probe.dual, best.multipliers)
    return exact is not None and dual.value(exact) <= tols.INTEGRAL_ROW * dual.terms(exact).objective
