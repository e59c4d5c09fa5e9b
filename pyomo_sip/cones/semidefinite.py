"""The symmetric matrices with no negative eigenvalue.

A matrix is packed as its upper triangle by columns, with the entries off the diagonal times sqrt(2).
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import clarabel
import numpy as np

from pyomo_sip.arrays import Array
from pyomo_sip.cones.base import SelfDual, kept_share


class Semidefinite(SelfDual):
    name, lipschitz = "semidefinite", 1.5  # The slope is 1; the rest covers the rounding of the factors.

    @classmethod
    def of_length(cls, length: int) -> Self:
        return cls(length * (length + 1) // 2)

    @cached_property
    def layout(self) -> Array:
        rows, columns = np.indices((math.isqrt(2 * self.size),) * 2)
        high = np.maximum(rows, columns)
        return high * (high + 1) // 2 + np.minimum(rows, columns)

    @cached_property
    def factors(self) -> Array:
        return np.sqrt(np.bincount(self.layout.ravel()))

    @property
    def center(self) -> Array:
        return 1.0 * (self.factors == 1)

    def margin(self, vectors: Array) -> Array:
        finite = np.asarray(np.isfinite(vectors).all(-1))
        eigenvalues = np.linalg.eigvalsh(self.unpack(np.where(finite[..., None], vectors, 0)))
        return np.where(finite, eigenvalues[..., 0], np.nan)

    def deepest_cuts(self, vectors: Array) -> Array:
        lowest = np.linalg.eigh(self.unpack(np.nan_to_num(vectors))).eigenvectors[:, :, 0]
        return self.pack(lowest[:, :, None] * lowest[:, None])

    def first_cuts(self) -> Array:
        unit, (columns, rows) = np.eye(len(self.layout)), np.tril_indices(len(self.layout))
        vectors = np.vstack([unit[rows] + unit[columns], (unit[rows] - unit[columns])[rows != columns]])
        return self.pack(vectors[:, :, None] * vectors[:, None]) / (vectors**2).sum(1, keepdims=True)

    def project(self, vectors: Array) -> Array:
        values, axes = np.linalg.eigh(self.unpack(vectors))
        return self.pack(axes * np.maximum(values, 0.0)[:, None] @ axes.transpose(0, 2, 1))

    def projection_slopes(self, vectors: Array) -> Array:
        """In the axes of the matrix, the projection keeps a share of a change in each entry."""
        values, axes = np.linalg.eigh(self.unpack(vectors))
        rows, columns = self.places.T
        turned = axes.transpose(0, 2, 1)[:, None] @ self.unpack(np.eye(self.size)) @ axes[:, None]
        rotation = self.pack(turned).reshape(-1, self.size, self.size)
        return (
            rotation * kept_share(values[:, rows], values[:, columns])[:, None] @ rotation.transpose(0, 2, 1)
        )

    def units(self, sizes: Array) -> Array:
        """A row and its column may have a unit of their own."""
        roots = np.sqrt(sizes[:, self.layout.diagonal()])
        return roots[:, self.places].prod(2)

    def tangents(self, members: Array) -> Array:
        """The maps X -> (M X + X M) / 2, by which the cone's Jordan algebra multiplies."""
        products = self.unpack(members)[:, None] @ self.unpack(np.eye(self.size))
        return self.pack(products + products.transpose(0, 1, 3, 2)).reshape(-1, self.size, self.size) / 2

    def for_clarabel(self) -> Any:
        return clarabel.PSDTriangleConeT(len(self.layout))

    def sides(self, entries: Sequence[Any], terms: Any) -> tuple[Any, Any]:
        return 0, terms.min_eigenvalue(self.arrange(entries))
