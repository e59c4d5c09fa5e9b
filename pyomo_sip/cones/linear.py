"""The three cones of the line: an inequality, an equality, and the free multiplier of an equality."""

from collections.abc import Sequence
from typing import Any

import clarabel
import numpy as np

from pyomo_sip.arrays import Array
from pyomo_sip.cones.base import Cone
from pyomo_sip.functions.enclosure import Enclosure


class _OfTheLine(Cone):
    linear = True

    @property
    def center(self) -> Array:
        return np.array([float(not self.equality)])

    @property
    def layout(self) -> Array:
        return np.array(0)

    def first_cuts(self) -> Array:
        return np.ones((1, 1))

    def tangents(self, members: Array) -> Array:
        return np.abs(members)[:, :, None]

    def for_clarabel(self) -> Any:
        return (clarabel.ZeroConeT if self.equality else clarabel.NonnegativeConeT)(self.size)

    def sides(self, entries: Sequence[Any], terms: Any) -> tuple[Any, Any]:
        return 0, entries[0]


class Nonnegative(_OfTheLine):
    name, inequality, signs = "nonnegative", True, (1.0,)

    @property
    def dual(self) -> Cone:
        return self

    def margin(self, vectors: Array) -> Array:
        return vectors[..., 0]

    def least_margin(self, vectors: Enclosure) -> Array:
        return vectors.lo[:, 0]

    def deepest_cuts(self, vectors: Array) -> Array:
        return np.ones_like(vectors)

    def project(self, vectors: Array) -> Array:
        return np.maximum(vectors, 0.0)


class Zero(_OfTheLine):
    name, equality, signs = "zero", True, (1.0, -1.0)

    @property
    def dual(self) -> Cone:
        return _FREE

    def margin(self, vectors: Array) -> Array:
        return -np.abs(vectors[..., 0])

    def least_margin(self, vectors: Enclosure) -> Array:
        return -vectors.magnitude()[:, 0]

    def deepest_cuts(self, vectors: Array) -> Array:
        return np.where(vectors > 0, -1.0, 1.0)

    def project(self, vectors: Array) -> Array:
        return np.zeros_like(vectors)


class Free(_OfTheLine):
    """The masses of a signed measure. No row is asked to lie in it."""

    name = "signed"

    @property
    def dual(self) -> Cone:
        return ZERO

    def margin(self, vectors: Array) -> Array:
        return np.full(vectors.shape[:-1], np.inf)

    def deepest_cuts(self, vectors: Array) -> Array:
        return np.zeros_like(vectors)

    def project(self, vectors: Array) -> Array:
        return vectors


NONNEGATIVE, ZERO, _FREE = Nonnegative(), Zero(), Free()
