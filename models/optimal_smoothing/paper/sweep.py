"""(7) on Appendix C's grid, for many values of C_b at once: the work behind Figure 5."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import highspy
import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

import pyomo_sip as sip
from optimal_smoothing.checks import positive, whole
from optimal_smoothing.classifier import Outputs
from optimal_smoothing.errors import SmoothingError
from optimal_smoothing.paper.averaging import batch_rows, float64_classifier, one_input, one_label
from optimal_smoothing.paper.coefficients import Shifted
from optimal_smoothing.paper.supports import box_sides, require_dimension, tensor_grid

_TOLERANCE = 1e-9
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

    master, optima = _Master(losses, slopes), []
    least = master.least_bound(enough=min(bounds, default=math.inf))
    for bound in bounds:
        if bound < least - _TOLERANCE:
            optima.append(GridOptimum(-math.inf, None))
            continue
        columns, masses = master.best_measure(max(bound, least))
        optima.append(GridOptimum(1 / 2 - float(losses[columns] @ masses), sip.Atoms(grid[columns], masses)))
    return optima


class _Master:
    """Masses m on some grid points, and a bound t, with +-slopes' m + t >= 0 and sum m = 1."""

    def __init__(self, losses: NDArray[np.float64], slopes: NDArray[np.float64]) -> None:
        self.losses = losses
        self.matrix = np.hstack([slopes, -slopes, np.ones((len(losses), 1))])
        self.steepness = np.abs(slopes).max(axis=1)
        self.columns = np.zeros(0, dtype=np.intp)
        self.rows = np.arange(self.matrix.shape[1], dtype=np.int32)
        self.highs = highspy.Highs()  # type: ignore[no-untyped-call]
        self.highs.setOptionValue("output_flag", False)
        self.highs.setOptionValue("presolve", "off")
        self.highs.setOptionValue("small_matrix_value", 1e-12)
        for side in ("primal", "dual"):
            self.highs.setOptionValue(f"{side}_feasibility_tolerance", _TOLERANCE / 10)
        for lower, upper in [(0, math.inf)] * (len(self.rows) - 1) + [(1, 1)]:
            self.highs.addRow(lower, upper, 0, self.rows[:0], np.zeros(0))
        self.highs.addCol(1, 0, math.inf, len(self.rows) - 1, self.rows[:-1], np.ones(len(self.rows) - 1))
        self._add(np.unique([self.steepness.argmin(), losses.argmin()]), np.zeros(len(losses)))

    def least_bound(self, enough: float) -> float:
        """The least feasible t, or any feasible t that is at most `enough`."""
        if self.steepness.min() <= enough:
            return float(self.steepness.min())
        return float(self._minimise(np.zeros(len(self.losses)), enough)[0])

    def best_measure(self, bound: float) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """The grid points and masses of an optimal measure for t = `bound`, which must be feasible."""
        best = np.array([self.losses.argmin()])
        if self.steepness[best] <= bound:
            return best, np.ones(1)
        count = len(self.columns) + 1
        self.highs.changeColBounds(0, bound, bound)
        self.highs.changeColsCost(
            count, np.arange(count, dtype=np.int32), np.r_[0, self.losses[self.columns]]
        )
        masses = self._minimise(self.losses, -math.inf)[1:]
        return self.columns[masses > 0], masses[masses > 0]

    def _minimise(self, costs: NDArray[np.float64], enough: float) -> NDArray[np.float64]:
        """Add the grid points of most negative reduced cost until there are none, or t <= `enough`."""
        while True:
            self.highs.run()
            if (status := self.highs.getModelStatus()) != highspy.HighsModelStatus.kOptimal:
                raise SmoothingError(
                    f"HiGHS ended with {status.name} on the grid, so a gradient bound lies within rounding "
                    "of the least feasible one. Use sip.solve(primal_model(...)) for this input."
                )
            solution = self.highs.getSolution()
            reduced = costs - self.matrix @ np.array(solution.row_dual)
            reduced[self.columns] = 0
            candidates = np.flatnonzero(reduced < -_TOLERANCE)
            if not len(candidates) or solution.col_value[0] <= enough:
                return np.array(solution.col_value)
            if len(candidates) > _COLUMNS_PER_ROUND:
                order = np.argpartition(reduced[candidates], _COLUMNS_PER_ROUND)
                candidates = candidates[order[:_COLUMNS_PER_ROUND]]
            self._add(candidates, costs)

    def _add(self, points: NDArray[np.intp], costs: NDArray[np.float64]) -> None:
        for point in points:
            self.highs.addCol(costs[point], 0, math.inf, len(self.rows), self.rows, self.matrix[point])
        self.columns = np.r_[self.columns, points]
