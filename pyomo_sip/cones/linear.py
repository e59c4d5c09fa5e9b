"""The three cones of the line: an inequality, an equality, and the free multiplier of an equality."""

import numpy as np

from pyomo_sip.arrays import Array
from pyomo_sip.cones.base import Cone, SelfDual
from pyomo_sip.functions import Enclosure


class _OfTheLine(Cone):
    """The numbers v with s * v >= 0 for each s of `signs`."""

    linear = True

    @property
    def center(self) -> Array:
        return np.array([float(not self.equality)])

    @property
    def layout(self) -> Array:
        return np.array(0)

    def first_cuts(self) -> Array:
        return np.ones((1, 1))

    def deepest_cuts(self, vectors: Array) -> Array:
        return np.where(self.equality & (vectors > 0), -1.0, 1.0)

    def project(self, vectors: Array) -> Array:
        return vectors.clip(0.0 if self.signs else -np.inf, 0.0 if self.equality else np.inf)

    def projection_slopes(self, vectors: Array) -> Array:
        return 1.0 * (self.margin(vectors) > 0)[:, None, None]

    def tangents(self, members: Array) -> Array:
        return np.abs(members)[:, :, None]


class Nonnegative(_OfTheLine, SelfDual):
    name, inequality, signs = "nonnegative", True, (1.0,)

    def margin(self, vectors: Array) -> Array:
        return vectors[..., 0]

    def least_margin(self, vectors: Enclosure) -> Array:
        return vectors.lo[:, 0]


class Zero(_OfTheLine):
    name, equality, signs = "zero", True, (1.0, -1.0)

    @property
    def dual(self) -> Cone:
        return Free()

    def margin(self, vectors: Array) -> Array:
        return -np.abs(vectors[..., 0])

    def least_margin(self, vectors: Enclosure) -> Array:
        return -vectors.magnitude()[:, 0]


class Free(_OfTheLine):
    """The masses of a signed measure. No row is asked to lie in it."""

    name = "signed"

    @property
    def dual(self) -> Cone:
        return ZERO

    def margin(self, vectors: Array) -> Array:
        return np.full(vectors.shape[:-1], np.inf)


NONNEGATIVE, ZERO = Nonnegative(), Zero()
