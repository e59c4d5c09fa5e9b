"""Boxes that tile the domain of a measure with a capped density, and quadrature on them."""

import itertools
import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from pyomo_sip.arrays import Array
from pyomo_sip.domains.sampling import axis, mesh
from pyomo_sip.errors import SipError
from pyomo_sip.functions import Field
from pyomo_sip.program import Density, Family, Kernel, Sample

MAX_DIMENSION = 3
_BATCH = 2_000_000


@cache
def _rule(d: int, fine: bool) -> tuple[Array, Array]:
    """Lobatto's four-point rule on the unit cube, or on each half of each side. Its nodes reach the faces."""
    nodes = np.array([0.0, 0.5 - 0.1 * math.sqrt(5), 0.5 + 0.1 * math.sqrt(5), 1.0])
    weights = np.array([1, 5, 5, 1]) / 12
    if fine:
        nodes, weights = np.append(nodes, 1 + nodes[1:]) / 2, np.array([1, 5, 5, 2, 5, 5, 1]) / 24
    return mesh([nodes] * d), mesh([weights] * d).prod(1)


class CellErrors(NamedTuple):
    """By how much each cell may lower the bound of some multipliers, and the quadrature's part in that."""

    total: Array
    quadrature: Array


@dataclass(frozen=True)
class Cells:
    """The boxes from `lower` to `upper` (cells, d), for the measure of this family."""

    family: Family
    cap: float
    lower: Array
    upper: Array

    @staticmethod
    def tiling(family: Family, cap: float, count: int) -> "Cells":
        """About `count` cells a piece. Known kinks are edges, and a jump gets a sliver of its own."""
        pieces, d = family.geometry.pieces, family.geometry.dimension
        overlap = any(
            (np.minimum(a.upper, b.upper) > np.maximum(a.lower, b.lower)).all()
            for a, b in itertools.combinations(pieces, 2)
        )
        if overlap or d > MAX_DIMENSION or not pieces or any(p.conditions or not p.bounded for p in pieces):
            raise SipError(
                f"The {family.name} has a max_density, which needs a bounded Interval or Box of at most "
                f"{MAX_DIMENSION} dimensions, or a Union of such that do not overlap."
            )

        def edges(lower: float, upper: float, k: int) -> Array:
            kinks, jumps = family.basis.breaks(lower, upper, k)
            even = axis(lower, upper, round(count ** (1 / d)) + 1)
            found = np.unique(np.clip(np.concatenate([even, kinks, jumps[:, 0], jumps[:, -1]]), lower, upper))
            return found if len(found) > 1 else np.repeat(found, 2)

        grids = [[edges(piece.lower[k], piece.upper[k], k) for k in range(d)] for piece in pieces]
        lower = np.concatenate([mesh([side[:-1] for side in sides]) for sides in grids])
        upper = np.concatenate([mesh([side[1:] for side in sides]) for sides in grids])
        return Cells(family, cap, lower, upper)

    def __len__(self) -> int:
        return len(self.lower)

    @property
    def room(self) -> Array:
        """The mass that each cell can hold."""
        return self.cap * (self.upper - self.lower).prod(1)

    def _at(self, shares: Array) -> Array:
        """(cells, len(shares), d)."""
        lower, upper = self.lower[:, None], self.upper[:, None]
        return np.clip(lower + shares * (upper - lower), lower, upper)

    def _quadrature(self, fine: bool = True) -> tuple[Array, Array]:
        """The nodes of all cells in turn, and the weights of one cell's."""
        shares, weights = _rule(self.lower.shape[1], fine)
        return self._at(shares).reshape(-1, shares.shape[1]), weights

    def table(self) -> Array:
        """(len(support) + 1, cells): the family's coefficients for a unit of mass in each cell."""
        nodes, weights = self._quadrature()
        means, step = [], len(weights) * max(_BATCH // (len(weights) * len(self.family.basis)), 1)
        for part in (nodes[k : k + step] for k in range(0, len(nodes), step)):
            values = self.family.basis.values(part)
            self.family.require_finite(values, part)
            means.append(values.reshape(len(values), -1, len(weights)) @ weights)
        return self.family.coefficients @ np.hstack(means)

    def means(self, kernel: Kernel, points: Array) -> Array:
        """(N, cone size * cells): the kernel's mean over each cell, at points (N, d) of its row's domain."""
        nodes, weights = self._quadrature()
        term, found = kernel.term(Sample(nodes, np.ones((len(nodes), 1)))), []
        step = max(_BATCH // (len(nodes) * len(kernel.basis)), 1)
        for part in (points[k : k + step] for k in range(0, len(points), step)):
            values = kernel.basis.values(term.arguments(part))
            means = weights @ values.reshape(len(kernel.basis), len(self), len(weights), -1)
            found.append(np.einsum("ka,acn->nkc", kernel.weights[:, 0], means).reshape(len(part), -1))
        return np.concatenate(found)

    def errors(self, reduced_cost: Field, masses: Array | None) -> CellErrors:
        (nodes, weights), (coarse, coarse_weights) = self._quadrature(), self._quadrature(fine=False)
        values = reduced_cost.values(nodes).reshape(len(self), -1)
        error = np.abs(values @ weights - reduced_cost.values(coarse).reshape(len(self), -1) @ coarse_weights)
        low, high = values.min(1), values.max(1)
        # Between its nodes, the reduced cost may dip a little below them.
        error *= self.room * ((low < 0.05 * (high - low)) | (False if masses is None else masses > 0))
        return CellErrors(self.room * np.maximum(np.minimum(high, -low), 0.0) + error, error)

    def split(self, chosen: Array) -> "Cells":
        d = self.lower.shape[1]
        corners = mesh([np.array([0.0, 0.5])] * d)
        lower = np.concatenate([self.lower[~chosen], self._at(corners)[chosen].reshape(-1, d)])
        upper = np.concatenate([self.upper[~chosen], self._at(corners + 0.5)[chosen].reshape(-1, d)])
        return Cells(self.family, self.cap, lower, upper)

    def density(self, masses: Array) -> Density:
        values = self.cap * np.minimum(masses / np.where(self.room > 0, self.room, 1.0), 1.0)
        return Density(self.lower, self.upper, values)

    def atoms(self, masses: Array) -> Sample:
        """The measure that integrates as the quadrature of the density with these masses does."""
        nodes, weights = self._quadrature()
        return Sample(nodes, np.outer(masses, weights).reshape(-1, 1)).pooled()
