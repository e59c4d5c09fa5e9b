"""The closure of the vectors (x, y, z) with y > 0 and y exp(x / y) <= z, and its dual.

The boundary is made of the rays (r, 1, exp r), with the inward normals (-1, r - 1, exp -r), and of a flat
face at y = 0. A margin and a projection each take a search for one root.
"""

import math
from typing import Any

import clarabel
import numpy as np
from scipy.optimize import brentq

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import EPS, Array
from pyomo_sip.cones.base import Cone, RootSearched

_FAR = 50.0  # Beyond this r, a ray and its normal are at their limits to the last digit.
_SLOPES = np.array([-4.0, -2.0, -1.0, 0.0, 1.0, 2.0, 4.0])
_TO_PRIMAL = np.array([[1.0, -1.0, 0.0], [-1.0, 0.0, 0.0], [0.0, 0.0, 1.0]])
"""A symmetric matrix that maps the dual cone on to the cone."""
_TO_DUAL = np.linalg.inv(_TO_PRIMAL)


class Exponential(RootSearched):
    name, lipschitz = "exponential", 2.2  # The longest normal n with n . center = 1 has the length 2.15.

    @property
    def dual(self) -> Cone:
        return DualExponential(3)

    @property
    def center(self) -> Array:
        return np.array([-1.0, 1.0, 1.0])

    def _margin(self, vector: list[float]) -> float:
        x, y, z = vector

        def excess(s: float) -> float:
            return (y - s) * math.log((z - s) / (y - s)) - (x + s)

        highest = min(y, z) - EPS
        return min(y, z) if excess(highest) >= 0 else brentq(excess, -4.0, highest, xtol=EPS, disp=False)

    def deepest_cuts(self, vectors: Array) -> Array:
        x, y, z = (vectors - self.margin(vectors)[:, None] * self.center).T
        slopes = np.where(z < y, x / y, np.log(z / y))
        normals = np.where((y > 0)[:, None] & np.isfinite(slopes)[:, None], _normals(slopes), [0.0, 1.0, 0.0])
        return normals / (normals @ self.center)[:, None]

    def first_cuts(self) -> Array:
        normals = np.vstack([_normals(_SLOPES), np.eye(3)[1:]])
        return normals / (normals @ self.center)[:, None]

    def project(self, vectors: Array) -> Array:
        return np.reshape([_split(*vector)[0] for vector in vectors.tolist()], (-1, 3))

    def tangents(self, members: Array) -> Array:
        """Two maps of the cone on to itself, a scaling and a shift of x / y; and the room that z has."""
        x, y, z = members.T
        room, none = np.maximum(z - np.where(y > 0, y * np.exp(x / y), 0.0), 0.0), np.zeros(len(members))
        return np.array([[x, y, none], [y, none, none], [z, z, room]]).transpose(2, 0, 1)

    def for_clarabel(self) -> Any:
        return clarabel.ExponentialConeT()


class DualExponential(RootSearched):
    """The closure of the vectors (u, v, w) with u < 0 and -u exp(v / u - 1) <= w."""

    name, lipschitz = "dual_exponential", 3.6  # The map on to the cone stretches by at most 1.62.

    @property
    def clarabel_map(self) -> Array:
        return _TO_PRIMAL

    @property
    def dual(self) -> Exponential:
        return Exponential(3)

    @property
    def center(self) -> Array:
        return _TO_DUAL @ self.dual.center

    def _margin(self, vector: list[float]) -> float:
        return float(self.dual.margin(_TO_PRIMAL @ vector))

    def deepest_cuts(self, vectors: Array) -> Array:
        return self.dual.deepest_cuts(vectors @ _TO_PRIMAL) @ _TO_PRIMAL

    def first_cuts(self) -> Array:
        return self.dual.first_cuts() @ _TO_PRIMAL

    def project(self, vectors: Array) -> Array:
        return np.reshape([_split(*vector)[1] for vector in (-vectors).tolist()], (-1, 3))

    def tangents(self, members: Array) -> Array:
        return _TO_DUAL @ self.dual.tangents(members @ _TO_PRIMAL)

    def for_clarabel(self) -> Any:
        return clarabel.ExponentialConeT()


def _normals(slopes: Array) -> Array:
    """The normals at these r, each times a factor that keeps it from overflowing."""
    low = np.exp(np.minimum(slopes, 0.0))
    return np.column_stack([-low, (slopes - 1) * low, np.exp(-np.maximum(slopes, 0.0)) + tols.TINY])


def _least(x: float, y: float) -> float:
    """The least z with (x, y, z) in the cone, which is never lost to underflow."""
    if y > 0:
        return max(y * math.exp(x / y), tols.TINY) if x < 700 * y else math.inf
    return 0.0 if y == 0 and x <= 0 else math.inf


def _split(x: float, y: float, z: float) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Orthogonal members of the cone and of its dual, whose difference is (x, y, z).

    Each is a member to the rounding of its own entries, however small some are. A multiplier that misses the
    cone by 1e-30 of its length would "prove" that no number exceeds exp(70).
    """
    if z >= _least(x, y):
        return (x, y, z), (0.0, 0.0, 0.0)
    if -z >= _least(y - x, x):
        return (0.0, 0.0, 0.0), (-x, -y, -z)
    if (x <= 0 and y <= 0) or not math.isfinite(x + y + z):
        return (x, 0.0, max(z, 0.0)), (0.0, -y, max(-z, 0.0))
    # The vector is a * ray(r) - b * normal(r), and a and b are positive between these ends.
    low, high = 1 - y / x if x > 0 else -math.inf, x / y if y > 0 else math.inf
    if high < -_FAR:
        return (x, y, max(z, _least(x, y))), (0.0, 0.0, max(-z, 0.0))
    if low > _FAR:
        return (0.0, 0.0, max(z, 0.0)), (-x, -y, max(-z, _least(y - x, x)))

    def miss(r: float) -> float:
        return (((r - 1) * x + y) * math.exp(r) - (x - r * y) * math.exp(-r)) / (r * r - r + 1) - z

    low, high = max(low, -_FAR), min(high, _FAR)
    r = low if miss(low) >= 0 else high if miss(high) <= 0 else brentq(miss, low, high, xtol=EPS, disp=False)
    up, down = math.exp(r), math.exp(-r)
    a = max(r * x + y + up * z, 0.0) / (r * r + 1 + up * up)
    b = max(x - (r - 1) * y - down * z, 0.0) / (1 + (r - 1) ** 2 + down * down)
    return (a * r, a, a * up), (-b, b * (r - 1), b * down)
