"""Column generation for the anchors whose gradient rows bind.

Each anchor has an exchange, whose master weighs the shifts found so far. The exchanges advance together: one
batched ascent on the reduced costs of all of them finds more shifts, until none helps.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from optimal_smoothing import tolerances
from optimal_smoothing.checks import Array
from optimal_smoothing.fitting.ascent import Limits, ascend
from optimal_smoothing.fitting.problem import SCAN_POINTS, AnchorSolution, Problems, as_array
from optimal_smoothing.masses import MassProgram, Mixture
from optimal_smoothing.scheme.report import SubproblemStatus
from optimal_smoothing.scheme.shifts import Floats

# The gradients of the columns of the anchors that are in work together hold about this many numbers.
_COLUMN_BUDGET = 2**25


class _Pool:
    """The shifts (K, d) found so far for anchor j, G_y (K,) at each, and the program that weighs them."""

    def __init__(self, problems: Problems, j: int, shifts: Tensor) -> None:
        self._problems, self._j, settings = problems, j, problems.settings
        self.shifts, (self.values, gradients) = as_array(shifts), self.evaluate(shifts)
        unit = max(settings.gradient_bound, tolerances.LEAST_GRADIENT_UNIT / settings.sigma)
        worth = self._less_toll(self.values, self.shifts)
        bound, slack = settings.gradient_bound, tolerances.GRADIENT_ROW_SLACK
        self.program = MassProgram(worth, gradients, bound, unit, slack)

    def evaluate(self, shifts: Tensor) -> tuple[Array, Floats]:
        """G_y, and the gradients of all classes (K, n d)."""
        problems, anchor = self._problems, self._problems.labels.new_full((len(shifts),), self._j)
        values = problems.smoothed.log_value(anchor, shifts, problems.labels[anchor]).exp().clamp(max=1)
        gradients = problems.smoothed.jacobians(anchor, shifts, problems.settings.classes).flatten(1)
        return values.cpu().numpy(), as_array(gradients)

    def add(self, shifts: Floats, values: Array, gradients: Floats) -> None:
        self.shifts, self.values = np.vstack([self.shifts, shifts]), np.append(self.values, values)
        self.program.add(self._less_toll(values, shifts), gradients)

    def _less_toll(self, values: Array, shifts: Floats) -> Array:
        """A toll on movement, well inside the tolerance, breaks ties in favour of short shifts."""
        lengths = np.sqrt(np.square(shifts / self._problems.width).mean(axis=1))
        return values - tolerances.TIE_BREAK * self._problems.settings.tol * lengths

    def scan(self, mixture: Mixture, count: int) -> Array:
        """The reduced costs of the first shifts, which are a grid."""
        return mixture.gains(self.values[:count], self.program.gradients[:count])


def generate_columns(
    problems: Problems, anchors: list[int], best: Tensor
) -> Iterator[tuple[int, AnchorSolution]]:
    """Each of `anchors` with its solution. `best[j]` is anchor j's best single shift."""
    rounds, _ = _effort(problems)
    columns = SCAN_POINTS if problems.scanned else 2 + 2 * rounds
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
    tol = max(problems.settings.tol, tolerances.REDUCED_COST_EPSILONS * _epsilon(problems))
    limits = Limits(steps, negligible=tolerances.NEGLIGIBLE_STEP * tol)
    grid = problems.grid(problems.settings.sigma / 16) if problems.scanned else problems.no_shift
    pools = {j: _Pool(problems, j, torch.cat([grid, best[j, None]])) for j in anchors}
    for _ in range(rounds):
        mixtures = {j: pool.program.best() for j, pool in pools.items()}
        starts = {j: _starts(problems, pools[j], mixtures[j], len(grid)) for j in pools}
        for j, shifts, promised in _price(problems, starts, mixtures, limits):
            mixture, (values, gradients) = mixtures[j], pools[j].evaluate(shifts)
            gains = mixture.gains(values, gradients)
            enough = tol if mixture.feasible else mixture.violation / 2
            searched, useful = problems.thorough and max(promised, gains.max()) <= enough, gains > tol / 2
            if useful.any() and not searched:
                pools[j].add(as_array(shifts)[useful], values[useful], gradients[useful])
            else:
                searched = searched and problems.resolves(pools[j].scan(mixture, len(grid)))
                yield j, _solution(problems, pools.pop(j), mixture, settled=True, searched=searched)
        if not pools:
            return
    for j, pool in pools.items():
        yield j, _solution(problems, pool, pool.program.best(), settled=False, searched=False)


def _starts(problems: Problems, pool: _Pool, mixture: Mixture, scanned: int) -> Floats:
    """Where pricing begins: the heaviest atoms, and the scan's peaks of reduced cost."""
    atoms = np.argsort(-mixture.masses)[: np.count_nonzero(mixture.masses)]
    if not problems.scanned:
        return pool.shifts[atoms[:2]]
    return pool.shifts[np.union1d(atoms, problems.peaks(pool.scan(mixture, scanned)))]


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
    maxima = ascend(reduced_cost, points, problems.width, step, limits)
    counts = [len(own) for own in starts.values()]
    reached = zip(starts, torch.split(maxima.points, counts), torch.split(maxima.values, counts), strict=True)
    return [(j, shifts, float(values.max()) - mixtures[j].threshold) for j, shifts, values in reached]


def _terms(problems: Problems, j: int, mixture: Mixture) -> Sequence[tuple[int, float, Floats]]:
    """The reduced cost at u, as the sum of weight * G_class(u + offset) over (class, weight, offset).

    <multipliers_i, grad G_i> is a directional derivative, here a central difference. So ascent on it
    differentiates the network only once, and feels the jumps of a ReLU network's gradient.
    """
    spacing = 2 * problems.settings.sigma * _epsilon(problems) ** (1 / 3)
    terms = [(int(problems.labels[j]), float(mixture.feasible), np.zeros(problems.size))]
    for i, direction in enumerate(mixture.multipliers.reshape(-1, problems.size)):
        if length := float(np.linalg.norm(direction)):
            terms += [(i, -length / (2 * h), h / length * direction) for h in (spacing, -spacing)]
    return terms


def _solution(
    problems: Problems, pool: _Pool, mixture: Mixture, settled: bool, searched: bool
) -> AnchorSolution:
    if not mixture.feasible:
        status = SubproblemStatus.INFEASIBLE if searched else SubproblemStatus.UNRESOLVED
        return AnchorSolution(as_array(problems.no_shift), np.ones(1), None, status, binding=True)
    atoms, value = mixture.masses > 0, float(mixture.masses @ pool.values)
    status = problems.status(value, settled, searched)
    return AnchorSolution(pool.shifts[atoms], mixture.masses[atoms], value - 0.5, status, binding=True)


def _epsilon(problems: Problems) -> float:
    return torch.finfo(problems.settings.classifier.dtype or problems.no_shift.dtype).eps
