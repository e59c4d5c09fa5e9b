"""Array types shared by all folders, and matrices that are dense when small and sparse when large."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # an ndarray or a csr_array; both have `@`, `.T`, `abs` and row selection

EPS = float(np.finfo(float).eps)
DENSE_ENTRIES = 250_000
_SPARSE_SHARE, _WIDE = 0.05, 1000


def matrix(rows: ArrayLike, columns: ArrayLike, values: ArrayLike, shape: tuple[int, int]) -> Matrix:
    """The matrix with these entries, of which none repeats."""
    where = np.asarray(rows, dtype=np.intp), np.asarray(columns, dtype=np.intp)
    if shape[0] * shape[1] > DENSE_ENTRIES:
        return sparse.csr_array((np.asarray(values, dtype=float), where), shape=shape)
    result = np.zeros(shape)
    result[where] = values
    return result


def dense(block: Matrix) -> Array:
    return block if isinstance(block, np.ndarray) else block.toarray()


def entries(block: Matrix) -> tuple[Array, Array, Array]:
    """Rows, columns and values of the nonzero entries, row by row."""
    if isinstance(block, np.ndarray):
        rows, columns = block.nonzero()
        return rows, columns, block[rows, columns]
    found = sparse.csr_array(block).tocoo()
    kept = found.data != 0
    return found.row[kept], found.col[kept], found.data[kept]


def transposed(block: Matrix) -> Matrix:
    return block.T if isinstance(block, np.ndarray) else sparse.csr_array(block.T)


def stack(blocks: Sequence[Matrix], axis: int = 0) -> Matrix:
    """Blocks on top of each other (axis 0) or side by side (axis 1)."""
    if len(blocks) == 1:
        return blocks[0]
    if all(isinstance(block, np.ndarray) for block in blocks):
        return np.concatenate(blocks, axis)
    join = sparse.hstack if axis else sparse.vstack
    return sparse.csr_array(join([sparse.csr_array(block) for block in blocks]))


def widen(block: Array, columns: Array, width: int) -> Matrix:
    """A matrix of this width that holds the dense `block` in the given, increasing, columns."""
    if len(columns) == width:
        return block
    # Many blocks that are each small, but nearly empty, would still add up to a large one.
    if len(block) * width <= DENSE_ENTRIES and width <= max(_WIDE, 4 * len(columns)):
        result = np.zeros((len(block), width))
        result[:, columns] = block
        return result
    rows, local, values = entries(block)
    return matrix(rows, columns[local], values, (len(block), width))


def scaled(block: Matrix, rows: Array | None = None, columns: Array | None = None) -> Matrix:
    """diag(rows) @ block @ diag(columns)."""
    if rows is not None:
        block = block * rows[:, None]
    if columns is not None:
        block = block * columns[None, :]
    return block if isinstance(block, np.ndarray) else sparse.csr_array(block)


def largest(block: Matrix, axis: int) -> Array:
    """The largest magnitude along an axis; 0 where the axis is empty."""
    if isinstance(block, np.ndarray) or 0 in block.shape:
        return np.abs(dense(block)).max(axis, initial=0.0)
    return abs(block).max(axis).toarray().ravel()


def solved(system: Matrix, wanted: Array) -> Array | None:
    """The solution of a square system, which is factored as a sparse one if it is; or None if singular."""
    if sparse.issparse(system) or (
        system.size > DENSE_ENTRIES / 4 and np.count_nonzero(system) < _SPARSE_SHARE * system.size
    ):
        try:
            found = splu(sparse.csc_array(system)).solve(wanted)
        except RuntimeError:
            return None
    else:
        *_, found, failed = lapack.dgesv(system, wanted)
        found = np.full(len(wanted), np.nan) if failed else found
    return found if np.isfinite(found).all() else None


def finite_or_zero(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0.0)


def reciprocal(sizes: Array) -> Array:
    """Powers of two near 1 / sizes, and 1 for a size of 0. Scaling by these rounds nothing."""
    return np.ldexp(1.0, np.minimum(-np.frexp(sizes)[1], 1000))
