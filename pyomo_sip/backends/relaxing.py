"""Hands a mixed-integer master to a solver in a form whose bound still holds.

Nothing checks that bound afterwards, so the solver must be given no number that it would overlook. Entries
far below their row's largest are dropped by it, or vanish in its tolerances, and so do tiny costs. Either
matters if the variable can be large. Each step here only loosens the master.
"""

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array, Matrix, entries, largest, matrix, reciprocal, scaled, stack
from pyomo_sip.backends.base import Answer, Backend
from pyomo_sip.cones import Cone


class Relaxing(Backend):
    """For one solve by `solver`, which is empty, of a master that gets its columns once and then its rows.

    `sizes` are magnitudes that the variables are known to take.

    Afterwards, `stepless` marks the integers whose values the solver could not tell from the next ones.
    Those that were known beforehand were taken as continuous.
    """

    def __init__(self, solver: Backend) -> None:
        self._solver, self.magnitude = solver, solver.magnitude
        self.sizes: Array | float = 0.0
        self.stepless, self.equal, self.rhs = np.zeros(0, bool), np.zeros(0, bool), np.zeros(0)

    def add_columns(self, cost: Array, block: Matrix, box: Array, cone: Cone | None = None) -> None:
        self.cost, self.matrix, (self.lower, self.upper) = cost, block.T, box

    def add_rows(self, block: Matrix, rhs: Array, equal: Array, cone: Cone | None = None) -> None:
        self.matrix = stack([self.matrix, block])
        self.rhs, self.equal = np.append(self.rhs, rhs), np.append(self.equal, equal)

    def drop_rows(self, dropped: Array) -> None:
        self.matrix, self.rhs, self.equal = self.matrix[~dropped], self.rhs[~dropped], self.equal[~dropped]

    def solve(self, seconds: float, integer: Array | None = None) -> Answer:
        assert integer is not None
        units, block, rhs, cost, factor = self._units(), self.matrix, self.rhs, self.cost, 1.0
        self.stepless, box = integer & (units > 1), np.array([self.lower, self.upper]) / units
        if (units > 1).any():
            block = scaled(block, columns=units)
            factor = self.magnitude * float(reciprocal(abs(cost * units).max()))
            rows = reciprocal(largest(block, 1))
            block, rhs, cost = scaled(block, rows), rhs * rows, cost * units * factor
        # An equation with a faint entry is loosened as two inequalities, and the cost as a row that caps it.
        row, _, values = entries(block)
        twice = np.intersect1d(np.flatnonzero(self.equal), row[np.abs(values) < tols.FAINT])
        order = np.append(np.arange(len(rhs)), twice)
        signs = np.repeat([1.0, -1.0], [len(rhs), len(twice)])
        block, rhs = _loosened(scaled(block[order], signs), rhs[order] * signs, box)
        gains, constant = _loosened(-cost[None] / self.magnitude, np.zeros(1), box)
        cost, constant = -self.magnitude * gains[0], self.magnitude * constant[0]
        rows = _lifts(block, self._solver.smallest)
        self._solver.add_columns(cost, np.zeros((len(cost), 0)), box)
        self._solver.add_rows(scaled(block, rows), rhs * rows, self.equal[order] & ~np.isin(order, twice))
        stepping = integer & ~self.stepless
        answer = self._solver.solve(seconds, stepping if stepping.any() else None)
        bound = cost @ answer.x if answer.x is not None and answer.y is not None else answer.bound
        if (x := answer.x) is not None:
            self.stepless |= integer & (np.abs(x := x * units) > tols.LARGEST_INTEGER)
        return Answer(answer.status, x, bound=float((bound + constant) / factor))

    def _units(self) -> Array:
        """1, but for a variable that may take huge values to some purpose: it takes that much to move any
        row, or else it takes that much to move one row, and costs next to nothing."""
        share, block, costs = tols.STEPLESS / tols.LARGEST_INTEGER, abs(self.matrix), np.abs(self.cost)
        sizes = np.full(len(costs), share) * self.sizes
        forced = share * np.where(self.equal, np.abs(self.rhs), self.rhs)
        row, column, values = entries(block)
        steps = np.max([largest(block, 1), block @ sizes, forced], axis=0)[row] / values
        fewest, most = np.full(len(sizes), np.inf), np.zeros(len(sizes))
        np.minimum.at(fewest, column, steps)
        np.maximum.at(most, column, steps)
        affordable = np.where(costs > 0, max(costs.max(), costs @ sizes) / costs, 0.0)
        reach = np.maximum(np.where(most > 0, fewest, sizes), np.minimum(most, affordable))
        reach = np.minimum(reach, np.maximum(-self.lower, self.upper))
        return np.where(reach > tols.STEPLESS, 1 / reciprocal(reach), 1.0)


def _loosened(block: Matrix, rhs: Array, box: Array) -> tuple[Matrix, Array]:
    """Rows without faint entries that hold wherever block @ x >= rhs does in the box.

    For a > 0 the term a x is at most a * upper, and at most FAINT x - (FAINT - a) * lower. The one that gives
    away less is taken. If the variable has no bound near enough for either, the entry stays.
    """
    row, column, values = entries(block)
    sizes, signs = np.abs(values), np.sign(values)
    low, high = np.sort(box[:, column] * signs, axis=0)
    by_dropping, by_raising = sizes * np.maximum(-low, high), tols.FAINT * (1 + np.abs(low))
    changed = (sizes < tols.FAINT) & (np.minimum(by_dropping, by_raising) < tols.LOOSENING)
    dropped = by_dropping <= by_raising
    given = np.where(changed, np.where(dropped, sizes * high, (sizes - tols.FAINT) * low), 0.0)
    values = np.where(changed, np.where(dropped, 0.0, signs * tols.FAINT), values)
    loosened = matrix(row, column, values, block.shape)
    return loosened, rhs - np.bincount(row, given, len(rhs))


def _lifts(block: Matrix, smallest: float) -> Array:
    """Factors for the rows, after which the solver drops no entry that is more than its row's rounding."""
    (row, _, values), factors = entries(block), np.ones(block.shape[0])
    real = np.abs(values) > tols.NOISE
    np.maximum.at(factors, row[real], 2 * reciprocal(np.abs(values[real]) / smallest))
    return factors
