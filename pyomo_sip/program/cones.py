"""The cones that a row can be asked to lie in.

Vectors have shape (N, size). A symmetric matrix is its upper triangle by columns, with the entries off
the diagonal times sqrt(2), so that inner products carry over. Every cone is its own dual, but for
the zero cone, whose multipliers are free.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from pyomo_sip.arrays import Array


@cache
def triangle(order: int) -> tuple[Array, Array, Array]:
    """Row, column and factor of each entry of a packed matrix."""
    columns, rows = np.tril_indices(order)
    return rows, columns, np.where(rows == columns, 1.0, math.sqrt(2))


@dataclass(frozen=True)
class Cone:
    kind: Literal["nonnegative", "zero", "second_order", "semidefinite"]
    size: int = 1

    @property
    def linear(self) -> bool:
        return self.kind in ("nonnegative", "zero")

    @property
    def order(self) -> int:
        """The number of rows of a semidefinite cone's matrices."""
        return math.isqrt(2 * self.size)

    def pack(self, matrices: Array) -> Array:
        rows, columns, factors = triangle(self.order)
        return matrices[..., rows, columns] * factors

    def unpack(self, vectors: Array) -> Array:
        rows, columns, factors = triangle(self.order)
        matrices = np.empty((*vectors.shape[:-1], self.order, self.order))
        matrices[..., rows, columns] = matrices[..., columns, rows] = vectors / factors
        return matrices

    @property
    def center(self) -> Array:
        """The vector e with margin(v + s e) = margin(v) + s; 0 for the zero cone, which has no interior."""
        if self.kind == "semidefinite":
            return self.pack(np.eye(self.order))
        return np.eye(self.size)[0] * (self.kind != "zero")

    def margin(self, vectors: Array) -> Array:
        """How far inside the cone each vector is: its least eigenvalue. Concave, and >= 0 just on the
        cone."""
        match self.kind:
            case "nonnegative":
                return vectors[..., 0]
            case "zero":
                return -np.abs(vectors[..., 0])
            case "second_order":
                return vectors[..., 0] - np.linalg.norm(vectors[..., 1:], axis=-1)
        finite = np.asarray(np.isfinite(vectors).all(-1))
        return np.where(
            finite, np.linalg.eigvalsh(self.unpack(np.where(finite[..., None], vectors, 0)))[..., 0], np.nan
        )

    def direction(self, vectors: Array) -> Array:
        """Multipliers z with z . vector = margin(vector): the deepest cuts."""
        match self.kind:
            case "nonnegative":
                return np.ones_like(vectors)
            case "zero":
                return np.where(vectors > 0, -1.0, 1.0)
            case "second_order":
                lengths = np.linalg.norm(vectors[:, 1:], axis=1, keepdims=True)
                return np.hstack(
                    [np.ones_like(lengths), -vectors[:, 1:] / np.where(lengths > 0, lengths, 1.0)]
                )
        lowest = np.linalg.eigh(self.unpack(np.nan_to_num(vectors)))[1][:, :, 0]
        return self.pack(lowest[:, :, None] * lowest[:, None])

    def first_cuts(self) -> Array:
        """A few multipliers that span the space, to start an outer approximation."""
        if self.linear:
            return np.ones((1, 1))
        if self.kind == "second_order":
            sides = np.eye(self.size)[1:]
            return self.center + np.vstack([sides, -sides])
        rows, columns, _ = triangle(self.order)
        unit = np.eye(self.order)
        vectors = np.vstack([unit[rows] + unit[columns], (unit[rows] - unit[columns])[rows != columns]])
        return self.pack(vectors[:, :, None] * vectors[:, None]) / (vectors**2).sum(1, keepdims=True)

    def admissible(self, multipliers: Array) -> Array:
        """The nearest multipliers that lie in the dual cone."""
        match self.kind:
            case "nonnegative":
                return np.maximum(multipliers, 0.0)
            case "zero":
                return multipliers
            case "second_order":
                rays = self.direction(multipliers) * np.r_[1.0, -np.ones(self.size - 1)]
                edge = np.maximum((multipliers * rays).sum(1, keepdims=True), 0.0) / 2 * rays
                return np.where(self.margin(multipliers)[:, None] >= 0, multipliers, edge)
        values, vectors = np.linalg.eigh(self.unpack(multipliers))
        return self.pack(vectors * np.maximum(values, 0.0)[:, None] @ vectors.transpose(0, 2, 1))

    def tangents(self, multipliers: Array) -> Array:
        """Matrices (N, size, size) of Jordan multiplication. Small steps in their range stay admissible
        up to second order."""
        if self.linear:
            return np.abs(multipliers)[:, :, None]
        unit = np.eye(self.size)
        if self.kind == "second_order":
            result = multipliers[:, :1, None] * unit
            result[:, 0], result[:, :, 0] = multipliers, multipliers
            return result
        products = self.unpack(multipliers)[:, None] @ self.unpack(unit)
        return self.pack(products + products.transpose(0, 1, 3, 2)) / 2


NONNEGATIVE = Cone("nonnegative")
ZERO = Cone("zero")
