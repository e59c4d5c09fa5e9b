"""Shepard's inverse-distance weights (Section 4.2), with a true bound on how fast they change."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from optimal_smoothing.checks import Array
from optimal_smoothing.errors import SmoothingError

_METRICS = {1.0: "cityblock", 2.0: "euclidean", math.inf: "chebyshev"}
_ANCHORS_AT_ONCE = 512


@dataclass(frozen=True)
class ShepardWeights:
    """Weights w_j = s_j^2 / sum_k s_k^2 of N anchors, shape (N, d), and last of "no shift".

    With d_j the distance to anchor j and rho = 1 / `reach`, s_j = max(0, 1 / d_j - rho), and "no shift"
    has s = rho. So w_j is 1 at anchor j and 0 beyond the reach. An infinite reach is Shepard's own rule.
    """

    anchors: Array
    norm: float
    reach: float

    def __call__(self, points: Array) -> Array:
        """(k, d) -> (k, N + 1). Each row sums to 1."""
        distances = cdist(points, self.anchors, _METRICS[self.norm])
        # Every s is multiplied by the least distance, which cancels and keeps them finite at an anchor.
        least = np.minimum(distances.min(axis=1, keepdims=True), self.reach)
        inverse = np.divide(least, distances, out=np.ones_like(distances), where=distances > 0)
        squares = np.hstack([np.maximum(inverse - least / self.reach, 0), least / self.reach]) ** 2
        return squares / squares.sum(axis=1, keepdims=True)

    def lipschitz(self) -> float:
        """K of (3): sum_j |w_j(x) - w_j(x')| <= K |x - x'| everywhere, which bounds the total variation.

        Each d_j has slope at most 1, so log s_j has slope at most (s_j + rho)^2 / s_j, and the weights
        together have slope at most 4 sum_j w_j (1 - w_j) (s_j + 2 rho + rho^2 / s_j). In that sum:

        - An anchor k other than the nearest, j, is at least half their separation away, so
          s_k <= t_jk = max(0, 2 / d_jk - rho). These terms, and those in 2 rho, carry sum w (1 - w) < 1.
        - The nearest has w (1 - w) s <= 3 sqrt(3) / 16 * sqrt(rho^2 + sum_k t_jk^2).
        - With m anchors in reach, sum_j w_j rho^2 / s_j <= rho sqrt(m) / 2.
        """
        rho, count = 1 / self.reach, len(self.anchors)
        spread = 1 - 1 / (count + (rho > 0))
        bound = 0.0
        for start in range(0, count, _ANCHORS_AT_ONCE):
            apart = cdist(self.anchors[start : start + _ANCHORS_AT_ONCE], self.anchors, _METRICS[self.norm])
            np.fill_diagonal(apart[:, start:], np.inf)
            if not apart.all():
                first, second = np.argwhere(apart == 0)[0]
                raise SmoothingError(
                    f"Anchors {start + first} and {second} coincide, so no weights can interpolate both. "
                    "Keep one of them."
                )
            t = np.maximum(2 / apart - rho, 0)
            others = spread * (t.max(axis=1) + 2 * rho)
            nearest = 3 * math.sqrt(3) / 16 * np.sqrt(rho**2 + (t**2).sum(axis=1))
            fading = rho * np.sqrt(1 + (t > 0).sum(axis=1)) / 2
            bound = max(bound, 4 * float((others + nearest + fading).max()))
        return bound
