"""Many small maximisations over one box, advanced together."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

_GROW, _SHRINK = 1.4, 0.5

# Maps the numbers (P,) of the problems still running and their points (P, d) to values and gradients.
Objective = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Maxima:
    """Each problem's best point (P, d) and value (P,), and whether it stopped before the steps ran out."""

    points: Tensor
    values: Tensor
    settled: Tensor


@dataclass(frozen=True)
class Limits:
    """When a problem stops: after `steps`, at the value `enough`, or when its next move promises little.

    Little is `negligible`, plus `share` of the gain so far or of the gap to `enough`, whichever is less.
    """

    steps: int
    negligible: float
    share: float = 0.0
    enough: float = torch.inf


def ascend(
    objective: Objective, starts: Tensor, half_width: float, first_step: float, limits: Limits
) -> Maxima:
    """Maximise over [-half_width, half_width]^d by resilient propagation (Rprop), with projection.

    Each coordinate moves by its own step in the direction of its derivative. The step grows while that
    direction holds and is halved when it turns. Only signs are used, so a saturated softmax does not
    slow it, and corners of the box are reached in a few steps.
    """
    running = torch.arange(len(starts), device=starts.device)
    best_points = starts.clone()
    best_values = torch.full((len(starts),), -torch.inf, dtype=torch.float64, device=starts.device)
    points, lengths, before = starts, torch.full_like(starts, first_step), torch.zeros_like(starts)
    for step in range(limits.steps):
        values, gradients = objective(running, points)
        if step == 0:
            first_values = values
        better = values > best_values[running]
        best_points[running[better]], best_values[running[better]] = points[better], values[better]

        direction = gradients.sign()
        agreement = direction * before
        lengths = lengths * torch.where(agreement > 0, _GROW, torch.where(agreement < 0, _SHRINK, 1.0))
        lengths = lengths.clamp_(max=half_width)
        moved = (points + lengths * direction).clamp_(-half_width, half_width)
        scale = torch.minimum(best_values[running] - first_values[running], limits.enough - values)
        promised = ((moved - points) * gradients).sum(dim=1)
        going = (values < limits.enough) & (promised > limits.negligible + limits.share * scale)
        before = direction.masked_fill_(agreement < 0, 0)  # A step just halved must not grow at once.
        running, points, lengths, before = running[going], moved[going], lengths[going], before[going]
        if not len(running):
            break
    settled = torch.ones_like(best_values, dtype=torch.bool).index_fill_(0, running, False)
    return Maxima(best_points, best_values, settled)
