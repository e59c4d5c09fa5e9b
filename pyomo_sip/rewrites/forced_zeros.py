"""Takes out of the for-all rows the zeros that every feasible point must have.

A row that is forced to 0 everywhere becomes a for-all equality, and that becomes finite rows. One that is
forced to 0 at a point t0 of a line gets that as a finite row, and is divided by the power of t - t0 that
it holds. `certify.obstruction` finds and checks where the zeros are.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from pyomo_sip.arrays import Array, dense, widen
from pyomo_sip.cones import ZERO
from pyomo_sip.program import Program, editing
from pyomo_sip.rewrites.division import divide
from pyomo_sip.rewrites.reduction import Reduction


def match_coefficients(program: Program, identities: Collection[int]) -> Reduction:
    """These for-all equalities, whose basis functions are independent, as one finite row per function."""
    rows = list(program.rows)
    for i in identities:
        table = dense(rows[i].coefficients).T
        block = widen(table[:, :-1], rows[i].support, len(program.cost))
        program = editing.with_constraints(program, block, -table[:, -1], equal=True)
        rows[i] = replace(rows[i], coefficients=0 * rows[i].coefficients)
    return Reduction(replace(program, rows=tuple(rows)))


def divide_out(
    program: Program, tight: Array, everywhere: Collection[int], places: Mapping[int, Array]
) -> Reduction | None:
    """The finite rows marked `tight` are forced to be equalities. Some families are forced to 0 `everywhere`,
    and others at `places` (k,) of a line. None if no family can be simplified."""
    rows, reduced = list(program.rows), replace(program, equal=program.equal | tight)
    for i in everywhere:
        rows[i] = replace(rows[i], cone=ZERO)
    for i, zeros in places.items():
        for place in zeros.tolist():
            if (divided := divide(reduced, rows[i], place)) is not None:
                reduced, rows[i] = divided.program, divided.quotient
    changed = any(new is not old for new, old in zip(rows, program.rows, strict=True))
    return Reduction(replace(reduced, rows=tuple(rows))) if changed else None
