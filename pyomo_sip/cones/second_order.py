"""The vectors (s, v) with |v| <= s."""

from collections.abc import Sequence
from typing import Any

import clarabel
import numpy as np

from pyomo_sip.arrays import Array
from pyomo_sip.cones.base import SelfDual, kept_share


class SecondOrder(SelfDual):
    name, lipschitz = "second_order", 1.5  # The slope of s - |v| is sqrt(2).

    @property
    def center(self) -> Array:
        return np.eye(1, self.size)[0]

    @property
    def tail(self) -> int:
        return self.size - 1

    def margin(self, vectors: Array) -> Array:
        return vectors[..., 0] - np.linalg.norm(vectors[..., 1:], axis=-1)

    def deepest_cuts(self, vectors: Array) -> Array:
        lengths = np.linalg.norm(vectors[:, 1:], axis=1, keepdims=True)
        return np.hstack([np.ones_like(lengths), -vectors[:, 1:] / np.where(lengths > 0, lengths, 1.0)])

    def first_cuts(self) -> Array:
        axes = np.eye(self.size)[1:]
        return self.center + np.vstack([axes, -axes])

    def project(self, vectors: Array) -> Array:
        rays = self.deepest_cuts(vectors) * np.r_[1.0, -np.ones(self.size - 1)]
        on_edge = np.maximum((vectors * rays).sum(1, keepdims=True), 0.0) / 2 * rays
        return np.where(self.margin(vectors)[:, None] >= 0, vectors, on_edge)

    def projection_slopes(self, vectors: Array) -> Array:
        """The projection keeps or drops each of the two rays that the vector lies between, and shrinks what
        is across them."""
        low, high = self.margin(vectors), -self.margin(-vectors)
        down = self.deepest_cuts(vectors)
        up = 2 * self.center - down
        across = kept_share(low, high)[:, None, None]
        slopes = across * np.eye(self.size)
        for ray, weight in ((down, low), (up, high)):
            slopes += ((weight > 0)[:, None, None] - across) * ray[:, :, None] * ray[:, None] / 2
        return slopes

    def tangents(self, members: Array) -> Array:
        """The arrow matrices, by which the cone's Jordan algebra multiplies."""
        arrows = members[:, :1, None] * np.eye(self.size)
        arrows[:, 0], arrows[:, :, 0] = members, members
        return arrows

    def for_clarabel(self) -> Any:
        return clarabel.SecondOrderConeT(self.size)

    def sides(self, entries: Sequence[Any], terms: Any) -> tuple[Any, Any]:
        return terms.norm(list(entries[1:])), entries[0]
