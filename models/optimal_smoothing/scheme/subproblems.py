"""The subproblems (7) of the pre-smoothed classifier, for many anchors at once.

At anchor (x, y): maximise <G_y(x + .), mu> - 1/2 over probability measures mu on [-s, s]^d, subject to
|<dG_i/du_k (x + .), mu>| <= C_b for every class i and coordinate k. Without those gradient rows the
optimum is a point mass, found by ascent. Only where that point breaks a row does column generation
run: a master weighs the shifts found so far, and ascent on its reduced cost finds more.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from optimal_smoothing.classifier import Classifier
from optimal_smoothing.scheme.ascent import Summits, ascend
from optimal_smoothing.scheme.master import Mixture, best_mixture
from optimal_smoothing.scheme.presmoothing import AtAnchors, fitting_noise
from optimal_smoothing.scheme.report import Status
from optimal_smoothing.scheme.shifts import Floats

# Up to this dimension the whole support is scanned, on a grid of at most so many points.
_SCANNED_DIMENSIONS, _SCAN_POINTS = 3, 1400
_PEAKS = 4
_BISECTIONS = 4
# The columns' gradients of the anchors in work together hold about this many numbers.
_COLUMN_BUDGET = 2**25


@dataclass(frozen=True)
class Settings:
    """What the subproblems of one fit have in common, whatever the support."""

    classifier: Classifier
    classes: int
    sigma: float
    gradient_bound: float
    samples: int
    seed: int
    tol: float
    batch_size: int


@dataclass(frozen=True)
class Chunk:
    """Consecutive anchors, (k, *shape), from the one at `first`, and the support's half-width."""

    first: int
    inputs: Floats
    labels: NDArray[np.int64]
    max_shift: float


@dataclass(frozen=True)
class Solution:
    """One anchor's measure: shifts (atoms, d) and masses (atoms,). `value` is None if none was feasible."""

    shifts: Floats
    masses: NDArray[np.float64]
    value: float | None
    status: Status
    binding: bool


@dataclass(frozen=True)
class _Columns:
    """K shifts (K, d) of one anchor, with G_y (K,) and the gradients of all classes (K, n d) there."""

    shifts: Floats
    values: NDArray[np.float64]
    gradients: Floats

    def __getitem__(self, rows: NDArray[np.bool_]) -> "_Columns":
        return _Columns(self.shifts[rows], self.values[rows], self.gradients[rows])

    def __add__(self, other: "_Columns") -> "_Columns":
        return _Columns(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))


def solve(settings: Settings, chunk: Chunk) -> list[Solution]:
    """The solution of (7) at each anchor of the chunk."""
    with torch.inference_mode(False), torch.enable_grad():  # type: ignore[no-untyped-call]
        return _Solver(settings, chunk).solve()


class _Solver:
    def __init__(self, settings: Settings, chunk: Chunk) -> None:
        self.settings, self.width, self.tol = settings, chunk.max_shift, settings.tol
        inputs = torch.tensor(chunk.inputs, device=settings.classifier.device)
        self.labels = torch.tensor(chunk.labels, device=inputs.device)
        noisy = [
            x + fitting_noise(x, settings.sigma, settings.samples, settings.seed, chunk.first + j)
            for j, x in enumerate(inputs)
        ]
        self.smoothed = AtAnchors(settings.classifier, torch.stack(noisy), settings.batch_size)
        self.origin = inputs.new_zeros(1, inputs[0].numel())
        self.size = self.origin.shape[1]
        self.scanned = self.size <= _SCANNED_DIMENSIONS
        self.first_step = min(self.width / 4, settings.sigma / math.sqrt(self.size) / 2)
        self.steps, self.pricing_steps, self.rounds = (60, 40, 40) if self.scanned else (20, 6, 4)
        # A grid stands for the support only if it resolves the scale on which G varies.
        self.thorough = self.scanned and 2 * self.width / (self._per_axis(math.inf) - 1) <= settings.sigma / 2

    def solve(self) -> list[Solution]:
        everyone = torch.arange(len(self.labels), device=self.labels.device)
        best = self._best_shifts(everyone)
        shifts, values = self._shortened(everyone, best)
        solutions = [
            Solution(shift[None], np.ones(1), value - 0.5, self._status(value, settled), binding=False)
            for shift, value, settled in zip(
                _numpy(shifts), values.tolist(), best.settled.tolist(), strict=True
            )
        ]
        if self.settings.gradient_bound < math.inf:
            binding = everyone[
                self.smoothed.steepest(everyone, shifts) > self.settings.gradient_bound
            ].tolist()
            columns = _SCAN_POINTS if self.scanned else 4 * self.rounds
            together = max(1, _COLUMN_BUDGET // (columns * self.settings.classes * self.size))
            for k in range(0, len(binding), together):
                for j, solution in self._generate_columns(binding[k : k + together], shifts).items():
                    solutions[j] = solution
        return solutions

    def _status(self, value: float, settled: bool) -> Status:
        if value >= 1 - self.tol or (settled and self.thorough):
            return Status.OPTIMAL
        return Status.LOCAL if settled else Status.LIMIT

    def _best_shifts(self, anchors: Tensor) -> Summits:
        """Maximise log G_y from no shift, and where that falls short, also from the peaks of a scan."""
        best = self._climb(anchors, self.origin.repeat(len(anchors), 1))
        short = anchors[best.values < math.log1p(-self.tol)]
        if self.scanned and len(short):
            grid = self._grid(self.settings.sigma / 4)
            owners = short.repeat_interleave(len(grid))
            scans = self.smoothed.log_value(owners, grid.repeat(len(short), 1), self.labels[owners])
            peaks = [self._peaks(scan) for scan in _numpy(scans.view(len(short), -1))]
            owners = short.repeat_interleave(short.new_tensor([len(p) for p in peaks]))
            other = self._climb(owners, grid[np.concatenate(peaks)])
            for k, j in enumerate(owners.tolist()):
                if other.values[k] > best.values[j] + self.tol / 4:
                    best.points[j], best.values[j] = other.points[k], other.values[k]
                    best.settled[j] = other.settled[k]
        return best

    def _climb(self, anchors: Tensor, starts: Tensor) -> Summits:
        def objective(running: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
            return self.smoothed.log_slope(anchors[running], points, self.labels[anchors[running]])

        enough = math.log1p(-self.tol / 2)
        return ascend(objective, starts, self.width, self.first_step, self.steps, self.tol / 100, enough)

    def _shortened(self, anchors: Tensor, best: Summits) -> tuple[Tensor, Tensor]:
        """Optima are far from unique: shrink each shift towards 0 while it stays within tol / 2."""
        values = best.values.exp()
        floor = values.clamp(max=1 - self.tol / 2) * (1 - self.tol / 2)
        low, high = best.points.new_zeros(len(anchors)), best.points.new_ones(len(anchors))
        for attempt in range(_BISECTIONS + 1):
            scale = (low + high) / 2 if attempt else low
            found = self.smoothed.log_value(anchors, scale[:, None] * best.points, self.labels).exp()
            kept = found >= floor
            low, high = torch.where(kept, low, scale), torch.where(kept, scale, high)
            values = torch.where(kept, found, values)
        return high[:, None] * best.points, values

    def _generate_columns(self, anchors: list[int], best_shifts: Tensor) -> dict[int, Solution]:
        """Alternate each anchor's master with one batched pricing of all of them."""
        grid = self._grid(self.settings.sigma / 16) if self.scanned else self.origin
        pools = {j: self._columns(j, torch.cat([grid, best_shifts[j, None]])) for j in anchors}
        solutions = {}
        for rounds_left in range(self.rounds, -1, -1):
            mixtures = {j: self._master(pool) for j, pool in pools.items()}
            starts = {j: self._starts(pools[j], mixtures[j], len(grid)) for j in pools}
            proposals = self._price(starts, mixtures) if rounds_left else {}
            for j, mixture in mixtures.items():
                settled = searched = False
                if j in proposals:
                    shifts, promised = proposals[j]
                    found = self._columns(j, shifts)
                    helpful = mixture.gains(found.values, found.gradients) > self.tol / 2
                    if helpful.any():
                        pools[j] += found[helpful]
                        continue
                    settled, searched = True, self.thorough and promised <= self.tol
                solutions[j] = self._solution(pools.pop(j), mixture, settled, searched)
            if not pools:
                break
        return solutions

    def _master(self, pool: _Columns) -> Mixture:
        # A toll on movement, well inside the tolerance, breaks ties in favour of short shifts.
        toll = self.tol / 4 * np.sqrt(np.square(pool.shifts / self.width).mean(axis=1))
        bound = self.settings.gradient_bound
        return best_mixture(pool.values - toll, pool.gradients, bound, max(bound, 1e-3 / self.settings.sigma))

    def _starts(self, pool: _Columns, mixture: Mixture, scanned: int) -> Floats:
        """Where pricing begins: the heaviest atoms, and the scan's peaks of reduced cost."""
        atoms = np.argsort(-mixture.masses)[: np.count_nonzero(mixture.masses)]
        if not self.scanned:
            return pool.shifts[atoms[:2]]
        peaks = self._peaks(mixture.gains(pool.values[:scanned], pool.gradients[:scanned]))
        return pool.shifts[np.union1d(atoms, peaks)]

    def _price(
        self, starts: dict[int, Floats], mixtures: dict[int, Mixture]
    ) -> dict[int, tuple[Tensor, float]]:
        """Ascend each anchor's reduced cost. Returns the shifts reached and the largest gain promised.

        The term <multipliers_i, grad G_i> is a directional derivative, taken as a central difference. So
        the reduced cost is a weighted sum of values of G, and the network is differentiated only once.
        """
        device, dtype = self.origin.device, self.origin.dtype
        spacing = (
            self.settings.sigma * 2 * torch.finfo(self.settings.classifier.dtype or dtype).eps ** (1 / 3)
        )
        problems = [j for j in starts for _ in starts[j]]
        terms = {j: self._terms(j, mixtures[j], spacing) for j in starts}
        of = torch.tensor([p for p, j in enumerate(problems) for _ in terms[j]], device=device)
        classes, weights, offsets = zip(*(term for j in problems for term in terms[j]), strict=True)
        anchor, term_class = torch.tensor(problems, device=device)[of], torch.tensor(classes, device=device)
        weight = torch.tensor(weights, dtype=torch.float64, device=device)
        offset = torch.tensor(np.array(offsets), dtype=dtype, device=device)

        def objective(running: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
            live = torch.isin(of, running)
            row = torch.searchsorted(running, of[live])
            logs, slopes = self.smoothed.log_slope(anchor[live], points[row] + offset[live], term_class[live])
            parts = weight[live] * logs.exp()
            values = parts.new_zeros(len(points)).index_add_(0, row, parts)
            return values, torch.zeros_like(points).index_add_(0, row, parts.to(dtype)[:, None] * slopes)

        points = torch.tensor(np.concatenate(list(starts.values())), device=device)
        step = self.first_step / 8 if self.scanned else self.first_step
        summits = ascend(objective, points, self.width, step, self.pricing_steps, self.tol / 100)
        counts = [len(own) for own in starts.values()]
        return {
            j: (shifts, float(values.max()) - mixtures[j].threshold)
            for j, shifts, values in zip(
                starts, summits.points.split(counts), summits.values.split(counts), strict=True
            )
        }

    def _terms(self, j: int, mixture: Mixture, spacing: float) -> list[tuple[int, float, Floats]]:
        """The reduced cost at u, as the sum of weight * G_class(u + offset) over (class, weight, offset)."""
        terms: list[tuple[int, float, Floats]] = [
            (int(self.labels[j]), mixture.value_weight, np.zeros(self.size))
        ]
        for i, direction in enumerate(mixture.multipliers.reshape(-1, self.size)):
            if length := float(np.linalg.norm(direction)):
                terms += [
                    (i, -sign * length / (2 * spacing), sign * spacing / length * direction)
                    for sign in (1, -1)
                ]
        return terms

    def _columns(self, j: int, shifts: Tensor) -> _Columns:
        anchor = self.labels.new_full((len(shifts),), j)
        values = self.smoothed.log_value(anchor, shifts, self.labels[anchor]).exp()
        gradients = self.smoothed.jacobians(anchor, shifts, self.settings.classes).flatten(1)
        return _Columns(_numpy(shifts), _numpy(values), _numpy(gradients))

    def _solution(self, pool: _Columns, mixture: Mixture, settled: bool, searched: bool) -> Solution:
        if not mixture.feasible:
            status = Status.INFEASIBLE if searched else Status.UNRESOLVED
            return Solution(_numpy(self.origin), np.ones(1), None, status, binding=True)
        atoms = mixture.masses > 0
        value = float(mixture.masses @ pool.values)
        status = Status.LOCAL if settled else Status.LIMIT
        if searched or value >= 1 - self.tol:
            status = Status.OPTIMAL
        return Solution(pool.shifts[atoms], mixture.masses[atoms], value - 0.5, status, binding=True)

    def _per_axis(self, wanted: float) -> int:
        """An odd number of grid points, so that no shift is one of them."""
        most = int(_SCAN_POINTS ** (1 / self.size))
        return 2 * int(min(max(wanted, 5), most - 1) // 2) + 1

    def _grid(self, spacing: float) -> Tensor:
        count = self._per_axis(2 * self.width / spacing + 2)
        axis = (self.width * (np.arange(count) / (count // 2) - 1)).tolist()
        return self.origin.new_tensor(list(itertools.product(axis, repeat=self.size)))

    def _peaks(self, scan: Floats) -> NDArray[np.int64]:
        """The places of the highest local maxima among values on a grid."""
        cube = scan.reshape([round(len(scan) ** (1 / self.size))] * self.size)
        peaks = np.flatnonzero(cube == ndimage.maximum_filter(cube, size=3, mode="nearest"))
        return peaks[np.argsort(-scan[peaks], kind="stable")[:_PEAKS]]


def _numpy(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().numpy()
