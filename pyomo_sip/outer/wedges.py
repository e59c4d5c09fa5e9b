"""Finds rows that are too nearly parallel for a mixed-integer solver to tell apart.

x <= (1 + 1e-12) y and x >= y + 1 leave a thin wedge that begins at y = 1e12. The solver takes them for
parallel and finds nothing between them, or puts the tip of the wedge in the wrong place.
"""

import numpy as np
from scipy.optimize import linprog

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array, Matrix, entries, largest, reciprocal, scaled, stack, widen
from pyomo_sip.program import Program, Sample
from pyomo_sip.rewrites.bounds import Bounded


def has_wedge(program: Program, cuts: list[Sample]) -> bool:
    """Whether two of the finite rows and the `cuts` form such a wedge, along which x can go far."""
    bounded = Bounded(program)
    wide = np.flatnonzero(bounded.upper - bounded.lower > tols.STEPLESS)
    if len(wide) < 2:
        return False
    rest = bounded.program
    blocks, equal = [rest.matrix], [rest.equal]
    for family, sample in zip(rest.rows, cuts, strict=True):
        blocks.append(widen(family.at(sample)[:-1].T, family.support, len(rest.cost)))
        equal.append(np.full(len(sample), family.cone.equality))
    block = stack(blocks)[:, wide]
    block = stack([block, -block[np.flatnonzero(np.concatenate(equal))]])
    between = _nearly_opposite(block)
    return bool(between.any()) and _goes_far(block, between, bounded.lower[wide], bounded.upper[wide])


def _nearly_opposite(block: Matrix) -> Array:
    """Marks the columns of rows whose entries are almost, but not quite, in one negative ratio."""
    row, column, values = entries(block)
    order = np.lexsort((column, row))
    column, values = column[order], values[order]
    _, first, row, counts = np.unique(row, return_index=True, return_inverse=True, return_counts=True)
    ratios = values / values[first][row]
    # Rows with like ratios have like sums of them, so sorting by the sum brings them together.
    terms = (2 + np.cos(column)) * np.sign(ratios) * (1 + np.abs(np.log(np.abs(ratios))))
    keys, sizes, rising = np.bincount(row, terms), np.bincount(row, np.abs(terms)), values[first] > 0
    ups, downs = (np.flatnonzero((counts > 1) & side) for side in (rising, ~rising))
    downs, marked = downs[np.argsort(keys[downs])], np.zeros(block.shape[1], bool)
    ends = keys[ups] + np.outer([-tols.WEDGE, -tols.ROUNDING, tols.ROUNDING, tols.WEDGE], sizes[ups])
    places = np.searchsorted(keys[downs], ends).T
    close = (places[:, 0] < places[:, 1]) | (places[:, 2] < places[:, 3])
    for up, (a, b, c, d) in zip(ups[close], places[close], strict=True):
        own = first[up] + np.arange(counts[up])
        rivals = np.append(downs[a:b], downs[c:d])
        theirs = first[rivals[counts[rivals] == len(own)], None] + np.arange(len(own))
        alike = (column[theirs] == column[own]) & (np.abs(ratios[theirs] / ratios[own] - 1) < tols.WEDGE)
        marked[column[own]] |= alike.all(1).any()
    return marked


def _goes_far(block: Matrix, marked: Array, lower: Array, upper: Array) -> bool:
    """Whether a direction that almost keeps block @ x from falling moves the marked variables."""
    block = scaled(block, columns=reciprocal(largest(block, 0)))
    block, slack = scaled(block, reciprocal(largest(block, 1))), np.full(block.shape[0], tols.WEDGE)
    box = np.column_stack([-1.0 * (lower < -tols.STEPLESS), 1.0 * (upper > tols.STEPLESS)])
    aim = marked * (2 + np.cos(np.arange(len(marked))))
    found = (linprog(sign * aim, -block, slack, bounds=box) for sign in (-1, 1))
    return any(not answer.success or answer.fun < -tols.SMALL_SHARE for answer in found)
