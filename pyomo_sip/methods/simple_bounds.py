"""Finite rows with one entry, which a simplex method would rather have as bounds."""

import numpy as np

from pyomo_sip.arrays import Array, entries
from pyomo_sip.program.program import Program


class SimpleBounds:
    """`single` marks such rows. `row`, `column` and `value` list their entries."""

    def __init__(self, program: Program) -> None:
        self.program = program
        row, column, value = entries(program.matrix)
        self.single = np.bincount(row, minlength=len(program.rhs)) == 1
        for family in program.columns:
            self.single[family.support] = False
        mine = self.single[row]
        self.row, self.column, self.value = row[mine], column[mine], value[mine]
        self._sources = np.full((2, len(program.cost)), -1)

    def choose(self, mixed: Array) -> tuple[Array, Array, Array]:
        """Lower and upper bounds, and the rows that remain. The `mixed` variables can take no bounds."""
        program, column = self.program, self.column
        lower, upper = np.where(program.free, -np.inf, 0.0), np.full(len(program.cost), np.inf)
        if not len(column):
            return lower, upper, np.arange(len(program.rhs))
        ends, equal = program.rhs[self.row] / self.value, program.equal[self.row]
        below, above = (self.value > 0) | equal, (self.value < 0) | equal
        low, high = lower.copy(), upper.copy()
        np.maximum.at(low, column[below], ends[below])
        np.minimum.at(high, column[above], ends[above])
        usable = low <= high  # Crossed bounds stay rows, for the back end to find infeasible.
        usable[mixed] = False
        for sources, side, best in zip(self._sources, (below, above), (low, high), strict=True):
            tightest = np.flatnonzero(side & usable[column] & (ends == best[column]))
            sources[column[tightest]] = tightest
        remain = np.ones(len(program.rhs), bool)
        remain[self.row[usable[column]]] = False
        return np.where(usable, low, lower), np.where(usable, high, upper), np.flatnonzero(remain)

    def multipliers(self, reduced: Array) -> Array:
        """The multipliers of the rows that became bounds, from the reduced costs; 0 for the others."""
        y = np.zeros(len(self.program.rhs))
        for sources, pushes in (
            zip(self._sources, (reduced > 0, reduced < 0), strict=True) if len(self.row) else ()
        ):
            pushes &= sources >= 0
            y[self.row[sources[pushes]]] = reduced[pushes] / self.value[sources[pushes]]
        return y
