"""The paper's deterministic scheme (Section 4.2), certified by Lemma 1 and Proposition 1."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

import pyomo_sip as sip
from optimal_smoothing.checks import Array, Integers, positive
from optimal_smoothing.classifier import Outputs
from optimal_smoothing.errors import SmoothingError
from optimal_smoothing.paper import averaging
from optimal_smoothing.paper.averaging import ShiftMeasure, float64_classifier, many_inputs, one_input
from optimal_smoothing.paper.interpolation import ShepardWeights
from optimal_smoothing.paper.lipschitz import LipschitzBounds, checked_bounds
from optimal_smoothing.paper.radii import Norm, checked_norm, margin_radius

_WEIGHTS_AT_ONCE = 2**22


class ShepardScheme:
    """The classifier g^mu with mu(x) = sum_j w_j(x) mu_j, for Shepard weights w read at x.

    `anchors` has shape (N, *shape), and `measures` holds the atoms of one probability measure for each,
    usually from `least_movement`. With a `reach`, the weights fade to "no shift", and the scheme is the
    base classifier at that distance from every anchor. Without one they are Shepard's own.

    Every expectation is a finite sum, so predictions and radii are deterministic and need no label.
    Radii are in the given `norm`. They rest on `base_lipschitz` (L, derived from the network unless
    `lipschitz` gives a true bound on every g_i), `weight_lipschitz` (K), and exact arithmetic.
    """

    def __init__(
        self,
        net: nn.Module,
        anchors: Tensor | ArrayLike,
        measures: Sequence[sip.Atoms],
        *,
        reach: float | None = None,
        norm: Norm = 2,
        outputs: Outputs = "logits",
        lipschitz: float | LipschitzBounds | None = None,
    ) -> None:
        self._classifier, self.norm = float64_classifier(net, outputs), checked_norm(norm)
        points = many_inputs(self._classifier, anchors, "anchors")
        if len(measures) != len(points):
            raise SmoothingError(f"{len(points)} anchors need as many measures, not {len(measures)}.")
        self._shape, self._classes = tuple(points.shape[1:]), self._classifier.count_classes(points[0])
        self._shifts = [ShiftMeasure.of(measure, self._shape) for measure in [*measures, None]]
        reach = math.inf if reach in (None, math.inf) else positive(reach, "reach")
        self._weights = ShepardWeights(points.flatten(1).numpy(), self.norm, reach)
        self.weight_lipschitz = self._weights.lipschitz()
        bounds = checked_bounds(net, self._shape, self._classes, self.norm, outputs, lipschitz)
        self.base_lipschitz = float(bounds.probabilities.max())

    @property
    def lipschitz(self) -> float:
        """Lemma 1's C = L + K, a Lipschitz constant of every g^mu_i."""
        return self.base_lipschitz + self.weight_lipschitz

    def weights(self, inputs: Tensor | ArrayLike) -> Array:
        """The weight of each anchor's measure, (k, *shape) -> (k, N). The rest of 1 goes to "no shift"."""
        return self._weights(self._batch(inputs).flatten(1).numpy())[:, :-1]

    def probabilities(self, inputs: Tensor | ArrayLike) -> Array:
        """g^mu, (k, *shape) -> (k, n)."""
        parts = torch.split(self._batch(inputs), max(1, _WEIGHTS_AT_ONCE // len(self._shifts)))
        return np.vstack([self._mixed(part) for part in parts])

    def predict(self, x: Tensor | ArrayLike) -> int:
        """f^mu(x). A tie goes to the lowest class."""
        return self.certify(x)[0]

    def certify(self, x: Tensor | ArrayLike) -> tuple[int, float]:
        """The class of x and Proposition 1's radius: `predict` gives that class at any smaller distance."""
        labels, radii = self.certify_many(one_input(self._classifier, x)[None])
        return int(labels[0]), float(radii[0])

    def certify_many(self, inputs: Tensor | ArrayLike) -> tuple[Integers, Array]:
        """`certify` for a batch: (k, *shape) -> classes (k,) and radii (k,)."""
        g = self.probabilities(inputs)
        labels = g.argmax(axis=1)
        return labels, margin_radius(g, labels, self.lipschitz)

    def _batch(self, inputs: Tensor | ArrayLike) -> Tensor:
        batch = many_inputs(self._classifier, inputs)
        if batch.shape[1:] != self._shape:
            raise SmoothingError(
                f"Each input must have the anchors' shape {self._shape}, not {tuple(batch.shape[1:])}."
            )
        return batch

    def _mixed(self, batch: Tensor) -> Array:
        g = np.zeros((len(batch), self._classes))
        for weight, shifts in zip(self._weights(batch.flatten(1).numpy()).T, self._shifts, strict=True):
            if (in_reach := weight > 0).any():
                near = batch[torch.from_numpy(in_reach)]
                smoothed = averaging.average(self._classifier, near, shifts, self._classes)
                g[in_reach] += weight[in_reach, None] * smoothed.numpy()
        return g
