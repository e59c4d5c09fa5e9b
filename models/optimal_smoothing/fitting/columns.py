"""Column generation for the anchors whose gradient rows bind.

Each anchor's master weighs the shifts found so far. Then one batched ascent on the reduced costs of
all of them finds more shifts, until none helps.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from optimal_smoothing.fitting.ascent import Limits, ascend
from optimal_smoothing.fitting.master import Mixture, best_mixture
from optimal_smoothing.fitting.problem import SCAN_POINTS, AnchorSolution, Problems, as_array
from optimal_smoothing.scheme.report import SubproblemStatus
from optimal_smoothing.scheme.shifts import Floats

# The gradients of the columns of the anchors that are in work together hold about this many numbers.
_COLUMN_BUDGET = 2**25


@dataclass(frozen=True)
class _Columns:
    """K shifts (K, d) of one anchor, with G_y (K,) and the gradients of all classes (K, n d) there."""

    shifts: Floats
    values: NDArray[np.float64]
    gradients: Floats

    @classmethod
    def at(cls, problems: Problems, j: int, shifts: Tensor) -> "_Columns":
        anchor = problems.labels.new_full((len(shifts),), j)
        values = problems.smoothed.log_value(anchor, shifts, problems.labels[anchor]).exp().clamp(max=1)
        gradients = problems.smoothed.jacobians(anchor, shifts, problems.settings.classes).flatten(1)
        return cls(as_array(shifts), values.cpu().numpy(), as_array(gradients))

    def joined(self, other: "_Columns", rows: NDArray[np.bool_]) -> "_Columns":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return _Columns(*(np.concatenate([own, new[rows]]) for own, new in pairs))


def generate_columns(
    problems: Problems, anchors: list[int], best: Tensor
) -> Iterator[tuple[int, AnchorSolution]]:
    """Each of `anchors` with its solution. `best[j]` is anchor j's best single shift."""
    columns = SCAN_POINTS if problems.scanned else 2 + 2 * _effort(problems)[0]
    together = max(1, _COLUMN_BUDGET // (columns * problems.settings.classes * problems.size))
    for k in range(0, len(anchors), together):
        yield from _generate(problems, anchors[k : k + together], best)


def _effort(problems: Problems) -> tuple[int, int]:
    """The rounds, and the steps of ascent in each. On images, more would dwarf the rest of a fit."""
    if problems.scanned:
        return 40, 40
    return (15, 10) if problems.size <= 100 else (4, 6)


def _generate(problems: Problems, anchors: list[int], best: Tensor) -> Iterator[tuple[int, AnchorSolution]]:
    rounds, steps = _effort(problems)
    # Reduced costs weigh gradients, and cannot be told more finely than the model computes those.
    tol = max(problems.settings.tol, 1000 * _epsilon(problems))
    grid = problems.grid(problems.settings.sigma / 16) if problems.scanned else problems.no_shift
    pools = {j: _Columns.at(problems, j, torch.cat([grid, best[j, None]])) for j in anchors}
    for _ in range(rounds):
        mixtures = {j: _master(problems, pool) for j, pool in pools.items()}
        starts = {j: _starts(problems, pools[j], mixtures[j], len(grid)) for j in pools}
        for j, shifts, promised in _price(problems, starts, mixtures, Limits(steps, negligible=tol / 100)):
            found, mixture = _Columns.at(problems, j, shifts), mixtures[j]
            gains = mixture.gains(found.values, found.gradients)
            searched = max(promised, gains.max()) <= (tol if mixture.feasible else mixture.violation / 2)
            if gains.max() > tol / 2 and not (searched and problems.thorough):
                pools[j] = pools[j].joined(found, gains > tol / 2)
            else:
                pool = pools.pop(j)
                scan = mixture.gains(pool.values, pool.gradients)[: len(grid)]
                searched = searched and problems.thorough and problems.resolves(scan)
                yield j, _solution(problems, pool, mixture, True, searched)
        if not pools:
            return
    for j, pool in pools.items():
        yield j, _solution(problems, pool, _master(problems, pool), False, searched=False)


def _master(problems: Problems, pool: _Columns) -> Mixture:
    # A toll on movement, well inside the tolerance, breaks ties in favour of short shifts.
    toll = problems.settings.tol / 4 * np.sqrt(np.square(pool.shifts / problems.width).mean(axis=1))
    bound = problems.settings.gradient_bound
    return best_mixture(pool.values - toll, pool.gradients, bound, max(bound, 1e-3 / problems.settings.sigma))


def _starts(problems: Problems, pool: _Columns, mixture: Mixture, scanned: int) -> Floats:
    """Where pricing begins: the heaviest atoms, and the scan's peaks of reduced cost."""
    atoms = np.argsort(-mixture.masses)[: np.count_nonzero(mixture.masses)]
    if not problems.scanned:
        return pool.shifts[atoms[:2]]
    peaks = problems.peaks(mixture.gains(pool.values[:scanned], pool.gradients[:scanned]))
    return pool.shifts[np.union1d(atoms, peaks)]


def _price(
    problems: Problems, starts: dict[int, Floats], mixtures: dict[int, Mixture], limits: Limits
) -> list[tuple[int, Tensor, float]]:
    """Ascend each anchor's reduced cost: the anchor, the shifts reached, and the largest gain promised."""
    device, dtype = problems.no_shift.device, problems.no_shift.dtype
    owners = [j for j in starts for _ in starts[j]]
    terms = {j: _terms(problems, j, mixtures[j]) for j in starts}
    classes, weights, offsets = zip(*(term for j in owners for term in terms[j]), strict=True)
    start = torch.tensor([k for k, j in enumerate(owners) for _ in terms[j]], device=device)
    anchor, term_class = torch.tensor(owners, device=device)[start], torch.tensor(classes, device=device)
    weight = torch.tensor(weights, dtype=torch.float64, device=device)
    offset = torch.tensor(np.array(offsets), dtype=dtype, device=device)

    def reduced_cost(running: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        live = torch.isin(start, running)
        row = torch.searchsorted(running, start[live])
        logs, slopes = problems.smoothed.log_slope(anchor[live], points[row] + offset[live], term_class[live])
        parts = weight[live] * logs.exp()
        values = parts.new_zeros(len(points)).index_add_(0, row, parts)
        return values, torch.zeros_like(points).index_add_(0, row, parts.to(dtype)[:, None] * slopes)

    points = torch.tensor(np.concatenate(list(starts.values())), device=device)
    step = problems.first_step / 8 if problems.scanned else problems.first_step
    summits = ascend(reduced_cost, points, problems.width, step, limits)
    counts = [len(own) for own in starts.values()]
    reached = zip(
        starts, torch.split(summits.points, counts), torch.split(summits.values, counts), strict=True
    )
    return [(j, shifts, float(values.max()) - mixtures[j].threshold) for j, shifts, values in reached]


def _terms(problems: Problems, j: int, mixture: Mixture) -> list[tuple[int, float, Floats]]:
    """The reduced cost at u, as the sum of weight * G_class(u + offset) over (class, weight, offset).

    <multipliers_i, grad G_i> is a directional derivative, here a central difference. So ascent on it
    differentiates the network only once, and feels the jumps of a ReLU network's gradient.
    """
    spacing = 2 * problems.settings.sigma * _epsilon(problems) ** (1 / 3)
    terms: list[tuple[int, float, Floats]] = [
        (int(problems.labels[j]), mixture.value_weight, np.zeros(problems.size))
    ]
    for i, direction in enumerate(mixture.multipliers.reshape(-1, problems.size)):
        if length := float(np.linalg.norm(direction)):
            terms += [(i, -length / (2 * h), h / length * direction) for h in (spacing, -spacing)]
    return terms


def _solution(
    problems: Problems, pool: _Columns, mixture: Mixture, settled: bool, searched: bool
) -> AnchorSolution:
    if not mixture.feasible:
        status = SubproblemStatus.INFEASIBLE if searched else SubproblemStatus.UNRESOLVED
        return AnchorSolution(as_array(problems.no_shift), np.ones(1), None, status, binding=True)
    atoms, value = mixture.masses > 0, float(mixture.masses @ pool.values)
    status = problems.status(value, settled, searched)
    return AnchorSolution(pool.shifts[atoms], mixture.masses[atoms], value - 0.5, status, binding=True)


def _epsilon(problems: Problems) -> float:
    return torch.finfo(problems.settings.classifier.dtype or problems.no_shift.dtype).eps
