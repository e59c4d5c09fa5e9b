"""Solving the subproblems (7) of many anchors at once.

Without the gradient rows the optimum is a point mass, found by ascent. Only where that point breaks a
row does column generation run.
"""

import math

import numpy as np
import torch
from torch import Tensor

from optimal_smoothing import tolerances
from optimal_smoothing.fitting.ascent import Limits, Maxima, ascend
from optimal_smoothing.fitting.columns import generate_columns
from optimal_smoothing.fitting.problem import AnchorSolution, Chunk, FitSettings, Problems, as_array

_BISECTIONS = 3


def solve(settings: FitSettings, chunk: Chunk) -> list[AnchorSolution]:
    """The solution of (7) at each anchor of the chunk."""
    with torch.inference_mode(False), torch.enable_grad():
        problems = Problems(settings, chunk)
        anchors = torch.arange(len(chunk.positions), device=problems.labels.device)
        best, resolved = _best_shifts(problems, anchors)
        shifts, values = _shortened(problems, anchors, best)
        solutions = []
        for j, (shift, value) in enumerate(zip(as_array(shifts), values.tolist(), strict=True)):
            settled = bool(best.settled[j])
            status = problems.status(value, settled, searched=settled and j in resolved)
            solutions.append(AnchorSolution(shift[None], np.ones(1), value - 0.5, status, binding=False))
        if settings.gradient_bound < math.inf:
            binding = anchors[problems.smoothed.steepest(anchors, shifts) > settings.gradient_bound]
            for j, solution in generate_columns(problems, binding.tolist(), shifts):
                solutions[j] = solution
        return solutions


def _best_shifts(problems: Problems, anchors: Tensor) -> tuple[Maxima, set[int]]:
    """Maximise log G_y from no shift, and where that falls short, also from the peaks of a scan.

    Also returns the anchors whose scan was fine enough to stand for the whole support.
    """
    resolved: set[int] = set()
    tol = problems.settings.tol
    best = _ascend_from(problems, anchors, problems.no_shift.repeat(len(anchors), 1))
    short = anchors[best.values < math.log1p(-tol)]
    if problems.scanned and len(short):
        grid = problems.grid(problems.settings.sigma / 6)
        owners = short.repeat_interleave(len(grid))
        scans = problems.smoothed.log_value(owners, grid.repeat(len(short), 1), problems.labels[owners])
        scan_of = dict(zip(short.tolist(), as_array(scans.view(len(short), -1)), strict=True))
        resolved = {j for j, scan in scan_of.items() if problems.resolves(np.exp(scan))}
        peaks = [problems.peaks(scan) for scan in scan_of.values()]
        owners = short.repeat_interleave(short.new_tensor([len(own) for own in peaks]))
        other = _ascend_from(problems, owners, grid[np.concatenate(peaks)])
        for k, j in enumerate(owners.tolist()):
            if other.values[k] > best.values[j] + tolerances.TIE_BREAK * tol:
                best.points[j], best.values[j] = other.points[k], other.values[k]
                best.settled[j] = other.settled[k]
    return best, resolved


def _ascend_from(problems: Problems, anchors: Tensor, starts: Tensor) -> Maxima:
    def objective(running: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        return problems.smoothed.log_slope(anchors[running], points, problems.labels[anchors[running]])

    tol = problems.settings.tol
    steps, share = (60, 0.0) if problems.scanned else (25, tolerances.NEGLIGIBLE_PROGRESS)
    enough = math.log1p(-tolerances.LOSS_PER_STAGE * tol)
    limits = Limits(steps, negligible=tolerances.NEGLIGIBLE_STEP * tol, share=share, enough=enough)
    return ascend(objective, starts, problems.width, problems.first_step, limits)


def _shortened(problems: Problems, anchors: Tensor, best: Maxima) -> tuple[Tensor, Tensor]:
    """Optima are far from unique: shrink each shift towards 0 while it loses less than tol / 2 more."""
    kept_share = 1 - tolerances.LOSS_PER_STAGE * problems.settings.tol
    values = best.values.exp().clamp(max=1)
    floor = values.clamp(max=kept_share) * kept_share
    low, high = best.points.new_zeros(len(anchors)), best.points.new_ones(len(anchors))
    # Bisect on each shift's scale. Try 7/8 first: a shift short of the bound is usually needed in full.
    for attempt in range(_BISECTIONS + 1):
        scale = (low + high) / 2 if attempt else high * 7 / 8
        rows = anchors[(high - low > 1 / 8) & best.points.any(dim=1)]
        if not len(rows):
            break
        shifts = scale[rows, None] * best.points[rows]
        found = problems.smoothed.log_value(rows, shifts, problems.labels[rows]).exp().clamp(max=1)
        kept = found >= floor[rows]
        high[rows[kept]], values[rows[kept]] = scale[rows[kept]], found[kept]
        low[rows[~kept]] = scale[rows[~kept]]
    return high[:, None] * best.points, values
