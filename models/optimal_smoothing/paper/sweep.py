"""(7) on Appendix C's grid, for many values of C_b at once: the work behind Figure 5."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

import pyomo_sip as sip
from optimal_smoothing import tolerances
from optimal_smoothing.checks import Array, positive, whole
from optimal_smoothing.classifier import Outputs
from optimal_smoothing.errors import SmoothingError
from optimal_smoothing.masses import MassProgram
from optimal_smoothing.paper.averaging import batch_rows, float64_classifier, one_input, one_label
from optimal_smoothing.paper.coefficients import Shifted
from optimal_smoothing.paper.supports import box_sides, require_dimension, tensor_grid

_MOST_POINTS = 2**22
_COLUMNS_PER_ROUND = 4


@dataclass(frozen=True)
class GridOptimum:
    """The value of (7) over measures on a grid, and one that attains it; -inf and None if there is none.

    It equals the value of (8) on that grid. It is a lower bound on (7) itself, which may be feasible
    where the grid is not.
    """

    value: float
    atoms: sip.Atoms | None


def grid_optima(
    net: nn.Module,
    x: Tensor | ArrayLike,
    y: int,
    support: sip.Box,
    gradient_bounds: Iterable[float],
    *,
    points_per_axis: int = 100,
    outputs: Outputs = "logits",
) -> list[GridOptimum]:
    """Solve (7) on a uniform grid of the box `support`, for each C_b of `gradient_bounds`, to 1e-9.

    The network runs on the grid once. One small warm program then takes in only the grid points that
    improve it, so each further C_b costs a few pivots.
    """
    shifted = Shifted(classifier := float64_classifier(net, outputs), x := one_input(classifier, x))
    y, d = one_label(y, classifier.count_classes(x)), require_dimension(support, x.numel())
    bounds = [positive(bound, "Each gradient bound", or_zero=True) for bound in gradient_bounds]
    points_per_axis = whole(points_per_axis, "points_per_axis")
    if points_per_axis < 2 or points_per_axis**d > _MOST_POINTS:
        raise SmoothingError(
            f"A grid needs 2 or more points per axis and at most 2^22 in all, not {points_per_axis!r} "
            f"on each of {d} axes. sip.solve(primal_model(...)) needs no grid."
        )
    sides = zip(*box_sides(support, "A grid"), strict=True)
    grid = tensor_grid([np.linspace(low, high, points_per_axis) for low, high in sides])
    parts = [shifted(part, True) for part in torch.split(torch.from_numpy(grid), batch_rows(d))]
    # 1 - g_y, as the sum of the other classes: that still ranks the points where g_y has rounded to 1.
    losses = np.delete(torch.cat([g for g, _ in parts]).numpy(), y, axis=1).sum(axis=1)
    slopes = torch.cat([jacobian.flatten(1) for _, jacobian in parts if jacobian is not None]).numpy()

    optima = dict(_descending(grid, losses, slopes, sorted(set(bounds), reverse=True)))
    return [optima.get(bound, GridOptimum(-math.inf, None)) for bound in bounds]


def _descending(
    grid: Array, losses: Array, slopes: Array, bounds: list[float]
) -> Iterator[tuple[float, GridOptimum]]:
    """Each of the falling bounds with its optimum, until one cannot be met. The whole grid is the oracle."""
    values, best, tol = 1 - losses, np.array([losses.argmin()]), tolerances.GRID_OPTIMUM
    pool, program = best, None
    for bound in bounds:
        used, masses = best, np.ones(1)
        if np.abs(slopes[best]).max() > bound:
            if program is None:  # The flattest point is the likeliest to make the first master feasible.
                pool = np.union1d(best, np.einsum("ij,ij->i", slopes, slopes).argmin())
                program = MassProgram(values[pool], slopes[pool], bound, unit=1.0, slack=tol)
            program.tighten(bound)
            while len(new := _most_gaining((mixture := program.best()).gains(values, slopes), pool)):
                program.add(values[new], slopes[new])
                pool = np.append(pool, new)
            if not mixture.feasible:
                return
            used, masses = pool[mixture.masses > 0], mixture.masses[mixture.masses > 0]
        yield bound, GridOptimum(1 / 2 - float(losses[used] @ masses), sip.Atoms(grid[used], masses))


def _most_gaining(gains: Array, known: NDArray[np.intp]) -> NDArray[np.intp]:
    gains[known] = 0
    new = np.flatnonzero(gains > tolerances.GRID_OPTIMUM)
    return new[np.argpartition(-gains[new], min(_COLUMNS_PER_ROUND, len(new) - 1))[:_COLUMNS_PER_ROUND]]
