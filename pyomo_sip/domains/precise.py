"""Sums of products in twice the working precision, for shapes whose numbers cancel."""

import numpy as np

from pyomo_sip.arrays import Array


def _halves(values: Array) -> tuple[Array, Array]:
    """Two parts of 26 bits each, whose products are therefore exact."""
    large = values * (2**27 + 1)
    high = large - (large - values)
    return high, values - high


def sums(start: Array, group: Array, a: Array, b: Array) -> Array:
    """For each k: start[k], plus the products a * b that have `group` k, as if rounded only once."""
    (a1, a2), (b1, b2), products, count = _halves(a), _halves(b), a * b, len(start)
    errors = a2 * b2 - (((products - a1 * b1) - a2 * b1) - a1 * b2)
    # Adding and removing a large power of two cuts the terms to one grid, on which their sum is exact.
    grid = np.ldexp(2.0, np.frexp(np.abs(start) + np.bincount(group, np.abs(products), count))[1])
    first, leading = (start + grid) - grid, (products + grid[group]) - grid[group]
    rest = (start - first) + np.bincount(group, (products - leading) + errors, count)
    return (first + np.bincount(group, leading, count)) + rest


def product(left: Array, right: Array, start: Array | float = 0.0) -> Array:
    """start + left @ right, for matrices."""
    group, found = np.indices(right.shape)[1].ravel(), start + np.zeros((len(left), right.shape[1]))
    for row, total in zip(left, found, strict=True):
        total[:] = sums(total, group, np.repeat(row, right.shape[1]), right.ravel())
    return found


def sum_above(a: Array, b: Array | float) -> Array:
    """The least floats that are at least a + b."""
    total = a + b
    part = total - a
    return np.where((a - (total - part)) + (b - part) > 0, np.nextafter(total, np.inf), total)
