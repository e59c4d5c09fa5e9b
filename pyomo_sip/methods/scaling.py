"""Changes of units and of basis that make a master well conditioned."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from pyomo_sip.arrays import Array, Matrix, dense, largest, reciprocal, scaled, stack

MAX_MIXED = 600
_SINGULAR = 3e-15


@dataclass(frozen=True)
class Scaling:
    """x = units * w, where w[mixed] = mixing @ z[mixed] and elsewhere w = z, for the master's variables z.

    `lost` says that the columns are dependent to working precision without being plainly redundant, as
    high powers of t are. A master may then miss directions, and its value is no bound.
    """

    units: Array
    mixed: Array
    mixing: Array
    lost: bool = False

    def columns(self, block: Matrix) -> Matrix:
        """Rows in x as rows in z."""
        block = scaled(block, columns=self.units)
        if len(self.mixed):
            block = dense(block)
            block[:, self.mixed] = block[:, self.mixed] @ self.mixing
        return block

    def values(self, z: Array) -> Array:
        z = z.copy()
        z[self.mixed] = self.mixing @ z[self.mixed]
        return z * self.units


def equilibrate(block: Matrix, frozen: Array, rows: Array | None = None) -> Array:
    """Units for the columns that bring the largest entry of each row and each column near 1.

    Columns that are `frozen` keep the unit 1. `rows` are first guesses at the rows' factors.
    """
    block = abs(block)
    for _ in range(2):
        units = np.where(frozen, 1.0, reciprocal(largest(scaled(block, rows), 0)))
        rows = reciprocal(largest(scaled(block, columns=units), 1))
    return units


def orthogonalize(blocks: list[Matrix], units: Array, eligible: Array) -> Scaling:
    """Mix the eligible columns, if they are nearly dependent on these rows, so that they no longer are."""
    none = Scaling(units, np.zeros(0, int), np.zeros((0, 0)))
    mixed = np.flatnonzero(eligible)
    if not 1 < len(mixed) <= MAX_MIXED or sum(block.shape[0] for block in blocks) * len(units) > 2e7:
        return none
    block = dense(scaled(stack(blocks), columns=units))
    block = (block * reciprocal(largest(block, 1))[:, None])[:, mixed]
    gram = block.T @ block
    # A Cholesky factor of the shifted Gram matrix is the cheapest sign that all is well.
    if linalg.lapack.dpotrf(gram - 1e-8 * gram.trace() * np.eye(len(gram)))[1] == 0:
        return none
    _, spectrum, axes = linalg.svd(block, full_matrices=len(block) < len(mixed), lapack_driver="gesvd")
    spectrum = np.append(spectrum, np.zeros(len(mixed) - len(spectrum))) / max(spectrum[0], 1e-300)
    weak = (spectrum < 1e-3) & (spectrum > _SINGULAR)
    if not weak.any():
        return none
    lost = bool(spectrum[-1] <= _SINGULAR and spectrum[weak].min() < 1e-11)
    return Scaling(units, mixed, axes.T / np.where(spectrum > _SINGULAR, spectrum, 1.0), lost)
