"""Takes the finite rows with one entry out of a program, since a simplex method prefers them as bounds."""

import numpy as np

from pyomo_sip.arrays import Array, entries
from pyomo_sip.program import Program
from pyomo_sip.program.editing import with_finite_rows


class Bounded:
    """`program` on the box from `lower` to `upper` is the original. `unboxed` variables get no bounds."""

    def __init__(self, original: Program, unboxed: Array | None = None) -> None:
        self.program, self._count = original, len(original.rhs)
        self.lower, self.upper = np.where(original.free, -np.inf, 0.0), np.full(len(original.cost), np.inf)
        row, column, value = entries(original.matrix)
        single = (np.bincount(row, minlength=self._count) == 1) & ~original.integral_rows
        if not single.any():
            return
        row, column, value = (part[single[row]] for part in (row, column, value))
        ends, equal = original.rhs[row] / value, original.equal[row]
        below, above = (value > 0) | equal, (value < 0) | equal
        low, high = self.lower.copy(), self.upper.copy()
        np.maximum.at(low, column[below], ends[below])
        np.minimum.at(high, column[above], ends[above])
        boxed = low <= high  # Crossed bounds stay rows, for the back end to find infeasible.
        boxed[[] if unboxed is None else unboxed] = False
        self.lower[boxed], self.upper[boxed] = low[boxed], high[boxed]
        # For the lower and the upper bound of each variable: the row that it came from, and its entry.
        self._row, self._entry = np.full((2, len(low)), -1), np.ones((2, len(low)))
        for side, (chosen, best) in enumerate(((below, low), (above, high))):
            tightest = chosen & boxed[column] & (ends == best[column])
            self._row[side, column[tightest]] = row[tightest]
            self._entry[side, column[tightest]] = value[tightest]
        self._kept = np.delete(np.arange(self._count), row[boxed[column]])
        self.program = with_finite_rows(original, self._kept)

    @property
    def signs(self) -> Array:
        """1 for each variable that cannot be negative, -1 for any other that cannot be positive, else 0."""
        return np.where(self.lower >= 0, 1, -1 * (self.upper <= 0))

    def map_back(self, multipliers: Array, reduced_costs: Array) -> Array:
        """The multipliers of the original's finite rows. That of a bound is its variable's reduced cost."""
        if len(multipliers) == self._count:
            return multipliers
        y = np.zeros(self._count)
        pushing = np.stack([reduced_costs > 0, reduced_costs < 0]) & (self._row >= 0)
        y[self._row[pushing]], y[self._kept] = (reduced_costs / self._entry)[pushing], multipliers
        return y
