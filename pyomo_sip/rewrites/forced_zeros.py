"""Takes out of the for-all rows the zeros that every feasible point must have.

A row that is forced to 0 everywhere becomes a for-all equality, and that becomes finite rows. One that is
forced to 0 at a point t0 of a line gets that as a finite row, and is divided by the power of t - t0 that
it holds. `certify.obstruction` finds and checks where the zeros are.
"""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import EPS, Array, dense, largest, reciprocal, widen
from pyomo_sip.cones import ZERO
from pyomo_sip.functions import series
from pyomo_sip.program import Family, Program, editing
from pyomo_sip.rewrites.reduction import Reduction

_MAX_ORDER = 28
_AHEAD = 4  # A root is estimated from the ratios of a Taylor coefficient to so many later ones.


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
    program: Program, tight: Array, everywhere: Collection[int], places: Mapping[int, Array], deadline: float
) -> Reduction | None:
    """The finite rows marked `tight` are forced to be equalities. Some families are forced to 0 `everywhere`,
    and others at `places` (k,) of a line. None if no family can be simplified."""
    rows, reduced = list(program.rows), replace(program, equal=program.equal | tight)
    for i in everywhere:
        rows[i] = replace(rows[i], cone=ZERO)
    for i, zeros in places.items():
        for place in zeros.tolist():
            if time.perf_counter() < deadline and (divided := divide(reduced, rows[i], place)) is not None:
                reduced, rows[i] = divided.program, divided.quotient
    changed = any(new is not old for new, old in zip(rows, program.rows, strict=True))
    return Reduction(replace(reduced, rows=tuple(rows))) if changed else None


@dataclass(frozen=True)
class Division:
    """The program with the finite rows that the zero at `place` forces, and what is left of the family."""

    program: Program
    quotient: Family
    place: float


def divide(program: Program, family: Family, place: float) -> Division | None:
    """For a family that must be 0 at about this place. None if that cannot be made exact."""
    geometry = family.geometry
    holding = [p for p in geometry.pieces if p.lower[0] <= place <= p.upper[0]]
    sides = {side for p in holding for side, end in ((1, p.upper[0]), (-1, p.lower[0])) if end != place}
    if not sides or any(piece.conditions for piece in geometry.pieces):
        return None
    ends = np.concatenate([geometry.points[:, 0], *(np.append(p.lower, p.upper) for p in geometry.pieces)])
    reach = np.abs(ends[ends != place] - place).min() / 2
    reach = reach if geometry.bounded else min(reach, max(abs(place), 1.0))
    step, start = len(sides), place  # Inside the domain, a zero of a nonnegative function is a double one.
    for _ in range(12):
        table, nearest = _taylor(family, place)
        # A row whose entries all vanish very close by is a sign that the place is not exact. Forcing it to
        # 0 would impose a condition that the true place does not, so the place is moved onto that root.
        orders = [*np.flatnonzero(table.any(0))[:1], *([1] if step == 2 and table[:, 1:2].any() else [])]
        small = [k for k in orders if nearest[k] <= (tols.CLUSTER if step == 2 else tols.SAME_PLACE) * reach]
        if not small:
            break
        k = small[0]
        while k + 2 < table.shape[1] and nearest[k + 1] <= tols.CLUSTER * reach:
            k += 1
        j = np.abs(table[:, k + 1]).argmax()
        place -= table[j, k] / ((k + 1) * table[j, k + 1])
        if step == 1 or not abs(place - start) < 0.1 * reach:
            return None
    else:
        return None
    if abs(place - start) > tols.ZERO_DRIFT * reach and table[:, :1].any():
        return None  # This is another point, and nothing says that the family must vanish there.
    order, forced = _forced(program, family, table, step, tols.SOLVE_NOISE * abs(place) * (step == 2))
    forms = series.quotients(family.basis, place, order, min(sides), 0.9 * reach) if order else None
    if forms is None:
        return None
    if len(forced):
        program = editing.with_constraints(program, forced[:, :-1], -forced[:, -1], equal=True)
    return Division(program, editing.rebased(family, forms), place)


def _taylor(family: Family, place: float) -> tuple[Array, Array]:
    """The Taylor coefficients (len(support) + 1, orders) of each variable's function and of the constant's,
    with 0 for what rounding explains. And for each order, about how far away its entries have a root."""
    centre, radius = series.coefficients(family.basis, place, _MAX_ORDER)
    centre = centre[:, : int(np.isfinite(radius).all(0).cumprod().sum())]
    table = family.coefficients @ centre
    table[np.abs(table) <= tols.ROUNDING * (abs(family.coefficients) @ np.abs(centre))] = 0.0
    ahead = np.pad(np.abs(table), ((0, 0), (0, _AHEAD)))
    ratios = [(np.abs(table) / ahead[:, m : m + table.shape[1]]) ** (1 / m) for m in range(1, _AHEAD + 1)]
    roots = np.where(table == 0, 0.0, np.fmin.reduce(ratios))
    table[roots <= 8 * EPS * abs(place)] = 0.0  # The place is the float nearest to that root.
    return table, roots.max(0)


def _forced(program: Program, family: Family, table: Array, step: int, drift: float) -> tuple[int, Array]:
    """The order of the zero, and the rows [a, -b] that it adds to the program's equalities.

    A place inside the domain was computed, and may be off by `drift`.
    """
    known = np.column_stack([dense(program.matrix), -program.rhs])[program.equal]
    rows = np.column_stack([dense(widen(table[:-1].T, family.support, len(program.cost))), table[-1]])
    errors = drift * np.arange(1, len(rows) + 1)[:, None] * np.abs(np.pad(rows[1:], ((0, 1), (0, 0))))
    order, given = 0, len(known)
    while order + step <= len(rows) and (not order or _in_span(rows[order], errors[order], known)):
        for k in reversed(range(order, order + step)):
            if not _in_span(rows[k], errors[k], known):
                known = np.vstack([known, rows[k]])
        order += step
    return order, known[given:]


def _in_span(row: Array, error: Array, known: Array) -> bool:
    if not row.any() or not len(known):
        return not row.any()
    known = known * reciprocal(largest(known, 1))[:, None]
    weights = np.linalg.lstsq(known.T, row, rcond=tols.NEGLIGIBLE)[0]
    weights[np.abs(weights) < tols.NEGLIGIBLE * np.abs(weights).max()] = 0.0
    terms = np.abs(weights) @ np.abs(known) + np.abs(row)
    error = error + np.abs(known.T @ np.linalg.pinv(known.T, tols.NEGLIGIBLE)) @ error
    return bool((np.abs(weights @ known - row) <= tols.NOISE * terms + error).all())
