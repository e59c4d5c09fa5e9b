"""Rows that each hold a few of many variables, and the matrix that they make up, in no more memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pyomo_sip.arrays import DENSE_ENTRIES, Array, Matrix

FILLED = 0.2
"""The share of nonzero entries from which a large matrix is best treated as dense."""


class Table(NamedTuple):
    """Dense rows in some of the variables, whose numbers `columns` increase."""

    block: Array
    columns: Array


def stacked(tables: Sequence[Table], width: int) -> Matrix:
    """The tables on top of each other, in all the variables. The result is dense if it is small or filled."""
    if len(tables) == 1 and len(tables[0].columns) == width:
        return tables[0].block
    heights = [len(table.block) for table in tables]
    shape, stored = (sum(heights), width), sum(table.block.size for table in tables)
    if shape[0] * width <= max(DENSE_ENTRIES, stored / FILLED):
        whole, start = np.zeros(shape), 0
        for (block, columns), height in zip(tables, heights, strict=True):
            whole[start : start + height, columns if len(columns) < width else slice(None)] = block
            start += height
        return whole
    values = np.concatenate([table.block.ravel() for table in tables])
    where = np.concatenate([np.broadcast_to(columns, block.shape).ravel() for block, columns in tables])
    ends = np.cumsum(np.repeat([len(table.columns) for table in tables], heights))
    compressed = sparse.csr_array((values, where, np.append(0, ends)), shape=shape)
    compressed.eliminate_zeros()
    return compressed
