"""The arguments of a tape's nodes: weighted sums of the rows of its table."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pyomo_sip.arrays import EPS, Array
from pyomo_sip.functions.enclosure import Enclosure
from pyomo_sip.functions.graph import ONE, Form, Summand, root
from pyomo_sip.functions.weights import Rounded, enclosed, remainder


class Operands:
    """A list of forms, read off the table together.

    A form w t + b of one coordinate is read as w (t - c), so that an index far from 0 loses no digits.
    In floating point, a float within rounding of c stands for c: sqrt(3 t - 1) is 0 at t = 1 / 3.
    """

    def __init__(self, forms: Sequence[Form], slots: dict[Summand, int]) -> None:
        terms = [[(slots[n], w) for n, w in form.items() if n is not ONE] or [(0, 0.0)] for form in forms]
        self.width = max(map(len, terms))
        if self.width > 1:
            terms = [row + [(0, 0.0)] * (self.width - len(row)) for row in terms]
        self.slots = np.array([[slot for slot, _ in row] for row in terms])
        self._weights = [w for row in terms for _, w in row]
        self.weights = np.array(self._weights).reshape(self.slots.shape)
        self._scaled = self.width > 1 or any(w != 1 for w in self._weights)
        self._offsets = [form.get(ONE, 0.0) for form in forms]
        self.roots = self.rests = self.offsets = None
        if any(self._offsets):
            roots = [root(form) or 0.0 for form in forms]
            self._offsets = [0.0 if c else b for b, c in zip(self._offsets, roots, strict=True)]
            self._rests = [remainder(c) for c in roots]
            self.roots, self.rests, self.offsets = map(_column, (roots, self._rests, self._offsets))

    def read(self, table: Any) -> Any:
        if isinstance(table, Enclosure):
            return self._enclose(table)
        result = table[self.slots]
        if self.roots is not None:
            first = result[:, 0, 0]
            first -= self.roots
            if self.rests is not None:
                first -= self.rests
                first[np.abs(first) < 0.5 * EPS * np.abs(self.roots) * (self.rests != 0)] = 0.0
        if self.width > 1:
            terms = result.reshape(*self.slots.shape, -1)
            result = (self.weights[:, None] @ terms).reshape(len(terms), *table.shape[1:])
        else:
            result = result[:, 0] * self.weights[:, :, None] if self._scaled else result[:, 0]
        if self.offsets is not None:
            result[:, 0] += self.offsets
        return result

    @cached_property
    def _factors(self) -> Any:
        exact = not any(isinstance(w, Rounded) for w in self._weights)
        return (self.weights if exact else enclosed(self._weights)).reshape(*self.slots.shape, 1, 1)

    @cached_property
    def _constants(self) -> tuple[Enclosure, Enclosure]:
        return enclosed(self._rests)[:, None], enclosed(self._offsets)[:, None]

    def _enclose(self, table: Enclosure) -> Enclosure:
        terms = table[self.slots]
        if self.roots is not None:
            terms[:, 0, 0] = terms[:, 0, 0] - self.roots
        if self.rests is not None:
            terms[:, 0, 0] = terms[:, 0, 0] - self._constants[0]
        if self.width > 1:
            result = (terms * self._factors).sum(1)
        else:
            result = (_times(terms, self._factors) if self._scaled else terms)[:, 0]
        if self.offsets is not None:
            result[:, 0] = result[:, 0] + self._constants[1]
        return result

    def scatter(self, adjoints: Array, weights: Array) -> None:
        """The transpose of `read`, on values alone."""
        np.add.at(adjoints, self.slots, self.weights[:, :, None] * weights[:, None])


def _column(numbers: list[float]) -> Array | None:
    return np.array(numbers)[:, None] if any(numbers) else None


def _times(values: Enclosure, factors: Any) -> Enclosure:
    # Doubling or negating is exact, so 1 - t is 0 at 1. Overflow and underflow take the general rule.
    if not isinstance(factors, Enclosure) and (np.abs(np.frexp(factors)[0]) == 0.5).all():
        a, b = values.lo * factors, values.hi * factors
        if np.array_equal(a / factors, values.lo) and np.array_equal(b / factors, values.hi):
            return Enclosure(np.minimum(a, b), np.maximum(a, b))
    return values * factors
