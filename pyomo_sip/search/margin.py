"""The function that a search minimises."""

from dataclasses import dataclass

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array, finite_or_zero
from pyomo_sip.cones import Cone
from pyomo_sip.domains.geometry import Piece
from pyomo_sip.functions import Field, pairs
from pyomo_sip.program import Family


def least_gain(values: Array, noise: Array, rough: float) -> Array:
    """A descent ends when it can gain no more than this: its noise, or the share `rough` of a violation."""
    return np.maximum(noise, np.where(values > 0, tols.ROUGH * values, -rough * values))


@dataclass(frozen=True)
class Margin:
    """How far inside their cone some families are, as a function of the index.

    The families share a domain, a cone and a basis, so one evaluation serves all, such as the two sides
    of an error bound. The field lists their vectors in turn. Each point comes with a `channel`, the
    position of the family that is meant.
    """

    families: tuple[Family, ...]
    field: Field

    @property
    def cone(self) -> Cone:
        return self.families[0].cone

    def pick(self, outputs: Array, channel: Array) -> Array:
        """(N, size, ...) from (outputs, ..., N)."""
        shaped = outputs.reshape(len(self.families), self.cone.size, *outputs.shape[1:])
        return shaped[channel, ..., np.arange(len(channel))]

    def everywhere(self, outputs: Array) -> Array:
        """Margins (channels, N) from values (outputs, N)."""
        return self.cone.margin(outputs.reshape(len(self.families), self.cone.size, -1).transpose(0, 2, 1))

    def at(self, points: Array, channel: Array, piece: Piece) -> Array:
        """Margins (N,). Rounding can take a point just past a curved edge; if it is undefined there, inf."""
        found = self.cone.margin(self.pick(self.field.values(points), channel))
        finite = np.isfinite(found)
        if finite.all() or piece.conditions:
            return np.where(finite, found, np.inf)
        raise self.families[channel[finite.argmin()]].not_finite(points[finite.argmin()])

    def jets(self, points: Array, channel: Array, piece: Piece) -> Array:
        """Second-order jets (J, N) of the margin."""
        jets = self.pick(self.field.curvature(points, piece.lower, piece.upper), channel)
        if self.cone.inequality:
            return jets[:, 0].T
        d, direction = points.shape[1], self.cone.deepest_cuts(jets[:, :, 0])
        result = np.einsum("nk,nkj->jn", direction, jets)
        if not self.cone.linear:  # The direction turns as the point moves, which adds curvature.
            slopes = finite_or_zero(jets[:, :, 1 : 1 + d])
            sizes = np.abs(jets[:, :, 0]).max(1, keepdims=True)
            h = tols.FIRST_DIFFERENCE * sizes / (np.abs(slopes).max(1) + tols.SAFE_DIVISOR) + tols.TINY
            turned = [self.cone.deepest_cuts(jets[:, :, 0] + h[:, [i]] * slopes[:, :, i]) for i in range(d)]
            for k, (i, j) in enumerate(zip(*pairs(d), strict=True)):
                result[1 + d + k] += ((turned[i] - direction) * slopes[:, :, j]).sum(1) / h[:, i]
        return result

    def slopes(self, points: Array, channel: Array, piece: Piece) -> Array:
        """Gradients (N, d), at the cost of a few values whatever d is. Undefined entries are 0."""
        mix = np.zeros((len(self.families), self.cone.size, len(points)))
        values = None if self.cone.inequality else self.pick(self.field.values(points), channel)
        mix[channel, :, np.arange(len(points))] = 1.0 if values is None else self.cone.deepest_cuts(values)
        found = self.field.gradient(points, mix.reshape(len(self.field), -1), piece.lower, piece.upper)
        return finite_or_zero(found)
