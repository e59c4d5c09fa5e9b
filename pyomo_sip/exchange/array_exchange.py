"""`sip.Exchange`: the loop on plain arrays, for a caller who has an oracle of their own."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from pyomo_sip import backends
from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array
from pyomo_sip.backends.base import Answer
from pyomo_sip.cones import NONNEGATIVE
from pyomo_sip.errors import SipError
from pyomo_sip.exchange.loop import Loop
from pyomo_sip.exchange.master import Master, require_size
from pyomo_sip.exchange.scaling import Draft, choose_scaling


@dataclass(frozen=True, eq=False)
class Iterate:
    """A master's solution. `x` has an entry per variable and `multipliers` per row, in the order added."""

    x: Array
    multipliers: Array
    value: float


class Exchange(Loop[Iterate]):
    """Minimise cost @ x for lower <= x <= upper, subject to rows and with columns that the caller generates.

    Each step solves the linear program that has been built so far, and yields an `Iterate`. The caller's
    oracle then adds rows that `x` violates, or columns that `multipliers` price below 0. When a step adds
    nothing, iteration ends with the `status` "converged". Any other status says that it ended early.
    Nothing is proved: what the result is worth depends on the oracle.
    """

    def __init__(self, cost: ArrayLike, *, lower: ArrayLike = -math.inf, upper: ArrayLike = math.inf) -> None:
        self._cost = _checked(cost, "cost", None)
        self._lower = _checked(lower, "lower", len(self._cost), -math.inf)
        self._upper = _checked(upper, "upper", len(self._cost), math.inf)
        if (crossed := self._lower > self._upper).any():
            raise SipError(f"The lower bound of variable {crossed.argmax()} is above its upper bound.")
        self._matrix, self._rhs, self._equal = np.zeros((0, len(self._cost))), np.zeros(0), np.zeros(0, bool)
        self.status, self._started = "running", False

    def add_rows(self, rows: ArrayLike, rhs: ArrayLike, *, equal: bool = False) -> None:
        """rows @ x >= rhs, or == rhs if `equal`, for rows (k, variables). A single row may be a vector."""
        block = _matrix(rows, "rows", len(self._cost), "variable")
        rhs, marks = _checked(rhs, "rhs", len(block)), np.full(len(block), bool(equal))
        require_size(self._matrix.size + block.size, "Add fewer rows a round.")
        self._matrix = np.vstack([self._matrix, block])
        self._rhs, self._equal = np.append(self._rhs, rhs), np.append(self._equal, marks)
        if self._started and len(block):
            self._master.add_rows(block, rhs, marks)

    def add_columns(self, columns: ArrayLike, cost: ArrayLike) -> None:
        """New variables >= 0. `columns` (k, rows) has a line for each, with its entry in every row so far."""
        block = _matrix(columns, "columns", len(self._rhs), "row")
        cost = _checked(cost, "cost", len(block))
        require_size(self._matrix.size + block.size, "Add fewer columns a round.")
        self._matrix, self._cost = np.hstack([self._matrix, block.T]), np.append(self._cost, cost)
        self._lower = np.append(self._lower, np.zeros(len(cost)))
        self._upper = np.append(self._upper, np.full(len(cost), math.inf))
        if self._started and len(block):
            self._master.add_columns(cost, block, None, NONNEGATIVE)

    def __next__(self) -> Iterate:
        with np.errstate(all="ignore"):
            if not self._started:
                self._begin(self._scaled_master(None))
                self._started = True
            return super().__next__()

    def _scaled_master(self, guide: Array | None) -> Master:
        backend, box = backends.create("highs"), (self._lower, self._upper)
        free, unboxed = self._lower != 0, np.isinf(self._lower) & np.isinf(self._upper)
        draft = Draft(self._cost, self._matrix, self._rhs, *box, self._equal, free, unboxed, len(self._rhs))
        master = Master(backend, draft, choose_scaling(replace(draft, guide=guide), backend.magnitude))
        master.add_rows(self._matrix, self._rhs, self._equal)
        return master

    def _solve(self) -> Answer:
        """The first rows chose the units. If later ones have made them unfit, choose them again."""
        fresh, answer = self._answer is None, self._master.solve(math.inf)
        if not self._is_optimal(answer) and not (fresh and answer.x is None):
            self._master = self._scaled_master(answer.x)
            answer = self._master.solve(math.inf)
        return Answer("failed") if self._master.scaling.lost else answer

    def _is_optimal(self, answer: Answer) -> bool:
        """Whether each row and each reduced cost has the right sign, up to a tiny share of its own terms."""
        x, y, sizes = answer.x, answer.y, np.abs(self._matrix)
        if x is None or y is None:
            return False
        slacks, reduced = self._matrix @ x - self._rhs, self._cost - y @ self._matrix
        missed = np.where(self._equal | (y != 0), np.abs(slacks), -slacks)
        gain = np.maximum(reduced * (x > self._lower), -reduced * (x < self._upper))
        feasible = (missed <= tols.SIMPLEX_FEASIBILITY * (sizes @ np.abs(x) + np.abs(self._rhs))).all()
        optimal = (gain <= tols.SIMPLEX_FEASIBILITY * (np.abs(y) @ sizes + np.abs(self._cost))).all()
        return feasible and optimal

    def _examine(self, answer: Answer) -> Iterate:
        assert answer.x is not None and answer.y is not None
        if self.status == "stalled":
            raise StopIteration
        x = np.clip(answer.x, self._lower, self._upper)
        return Iterate(x, np.where(self._equal, answer.y, np.maximum(answer.y, 0.0)), float(self._cost @ x))


def _numbers(values: ArrayLike, name: str, infinity: float = math.nan) -> Array:
    """The values as floats, all of them finite or else the given infinity."""
    try:
        array = np.asarray(values).astype(float, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise SipError(f"`{name}` must be a dense array of real numbers: {error}") from None
    if (bad := ~np.isfinite(array) & (array != infinity)).any():
        raise SipError(f"`{name}` holds {array[bad][0]}. Give finite numbers.")
    return array


def _checked(values: ArrayLike, name: str, length: int | None, infinity: float = math.nan) -> Array:
    """A vector, of any length for None. For a given length, one number stands for all entries."""
    array = _numbers(values, name, infinity)
    if array.shape not in ([(array.size,)] if length is None else [(), (length,)]):
        wanted = "a vector" if length is None else f"one number or {length}"
        raise SipError(f"`{name}` must be {wanted}, but has shape {array.shape}.")
    return np.full(array.size if length is None else length, array)


def _matrix(values: ArrayLike, name: str, width: int, per: str) -> Array:
    array = _numbers(values, name)
    array = array.reshape(0, width) if array.shape == (0,) else np.atleast_2d(array)
    if array.shape[1:] != (width,):
        raise SipError(f"`{name}` has shape {array.shape}, but needs (k, {width}): an entry for each {per}.")
    return array
