"""The true radius (1) of a constant scheme, bracketed by branch and bound in few dimensions."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

import pyomo_sip as sip
from optimal_smoothing import tolerances
from optimal_smoothing.checks import Array, positive
from optimal_smoothing.classifier import Classifier, Outputs
from optimal_smoothing.errors import SmoothingError
from optimal_smoothing.paper.averaging import ShiftMeasure, float64_classifier, one_input, one_label
from optimal_smoothing.paper.lipschitz import LipschitzBounds, checked_bounds
from optimal_smoothing.paper.radii import Norm, checked_norm

_BOXES_PER_ROUND = 1024


@dataclass(frozen=True)
class BoundaryDistance:
    """A bracket on the distance from x to the nearest input at which the label does not win.

    The label provably wins at every distance below `lower`, in exact arithmetic. It loses or ties at
    the input `point`, at distance `upper`; where no such input was found these are None and infinity.
    """

    lower: float
    upper: float
    point: Array | None


def boundary_distance(
    net: nn.Module,
    x: Tensor | ArrayLike,
    y: int,
    measure: sip.Atoms | None = None,
    *,
    limit: float,
    norm: Norm = 2,
    outputs: Outputs = "logits",
    lipschitz: float | LipschitzBounds | None = None,
    tol: float = 1e-3,
    max_boxes: int = 1_000_000,
) -> BoundaryDistance:
    """Measure r^mu(x, y) of (1) up to `limit`, for the scheme that uses `measure` at every input.

    Boxes around x are halved, nearest first, until Lipschitz bounds show that the label wins on each.
    The search ends when `lower` reaches `limit` or (1 - `tol`) `upper`, or after `max_boxes` boxes; the
    bracket is true in each case. The work grows exponentially with the input's size.

    `lipschitz` is a true bound on every g_i, or the result of `lipschitz_bounds` in the same norm;
    by default it is derived from the network. `measure=None` measures the base classifier.
    """
    classifier, norm = float64_classifier(net, outputs), checked_norm(norm)
    x = one_input(classifier, x)
    bounds = checked_bounds(net, tuple(x.shape), classifier.count_classes(x), norm, outputs, lipschitz)
    label, shifts = one_label(y, len(bounds.probabilities)), ShiftMeasure.of(measure, tuple(x.shape))
    limit = positive(limit, "limit", or_zero=True)
    if positive(tol, "tol") >= 1:
        raise SmoothingError(f"tol is the bracket's relative width, so it must be below 1, not {tol}.")

    # The undecided boxes: their centres relative to x, half widths, and least distances from x.
    centres, halves, nearest = np.zeros((1, x.numel())), np.full((1, x.numel()), limit), np.zeros(1)
    reach, upper, point, visited = limit, math.inf, None, 0
    while len(nearest) and visited < max_boxes:
        now = np.zeros(len(nearest), dtype=bool)
        count = min(len(nearest), max(_BOXES_PER_ROUND, len(nearest) // 2), max_boxes - visited)
        now[np.argpartition(nearest, count - 1)[:count]] = True
        centre, half = centres[now], halves[now]
        inputs, size = x + torch.from_numpy(centre).reshape(-1, *x.shape), np.linalg.norm(half, norm, axis=1)
        margin, least_margin = _margins(classifier, shifts, bounds, label, inputs, torch.from_numpy(size))
        visited += len(centre)

        lost = np.where(margin <= 0, np.linalg.norm(centre, norm, axis=1), math.inf)
        if lost.min() < upper:
            upper, point = float(lost.min()), inputs[lost.argmin()].numpy().copy()
        undecided = ~(least_margin > tolerances.LEAST_MARGIN)
        given_up = nearest[now][undecided & (size <= tolerances.SMALLEST_BOX * limit)]
        reach = min(reach, (1 - tol) * upper, float(given_up.min(initial=math.inf)))

        centre, half = _halved(centre[undecided], half[undecided])
        distance = np.linalg.norm(np.maximum(np.abs(centre) - half, 0), norm, axis=1)
        centres, halves = np.vstack([centres[~now], centre]), np.vstack([halves[~now], half])
        nearest = np.concatenate([nearest[~now], distance])
        centres, halves, nearest = centres[nearest < reach], halves[nearest < reach], nearest[nearest < reach]
    return BoundaryDistance(float(nearest.min(initial=reach)), upper, point)


def _halved(centres: Array, halves: Array) -> tuple[Array, Array]:
    """Both halves of each box, cut across its longest side."""
    step = np.where(np.arange(halves.shape[1]) == halves.argmax(axis=1)[:, None], halves / 2, 0)
    return np.vstack([centres - step, centres + step]), np.vstack([halves - step] * 2)


def _margins(
    classifier: Classifier,
    shifts: ShiftMeasure,
    bounds: LipschitzBounds,
    label: int,
    inputs: Tensor,
    sizes: Tensor,
) -> tuple[Array, Array]:
    """The margin g^mu_y - max g^mu_i at each input, and a lower bound on it within `sizes` of each."""
    classes = len(bounds.probabilities)
    slopes = torch.from_numpy(bounds.probabilities)
    odds_slopes = torch.from_numpy(bounds.log_odds.max(axis=1))
    # The label's probability is pushed down, and each rival's is pushed up.
    sign = torch.where(torch.arange(classes) == label, -1.0, 1.0)
    value, worst = torch.zeros(2, len(inputs), classes, dtype=torch.float64)
    with torch.no_grad():
        for part, shifted, masses in shifts.batches(inputs):
            log_g = classifier.log_probabilities(shifted).reshape(-1, len(masses), classes)
            g, size = log_g.exp(), sizes[part, None, None]
            pushed = (g + sign * slopes * size).clamp(0, 1)
            if classifier.outputs == "logits" and odds_slopes.isfinite().all():
                # The odds of class i against the rest change by a bounded factor, which keeps a
                # saturated softmax saturated over a box far wider than the slope alone allows.
                others = log_g[..., None, :].masked_fill(torch.eye(classes, dtype=torch.bool), -math.inf)
                by_odds = (log_g - others.logsumexp(dim=-1) + sign * odds_slopes * size).sigmoid()
                pushed = sign * torch.minimum(sign * pushed, sign * by_odds)
            value[part] += masses @ g
            worst[part] += masses @ pushed
    rivals = torch.arange(classes) != label
    margin, least_margin = ((g[:, label] - g[:, rivals].amax(dim=1)).numpy() for g in (value, worst))
    return margin, least_margin
