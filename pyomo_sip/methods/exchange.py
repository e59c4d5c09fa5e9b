"""The round that every loop here is made of: solve the master, search both sides, add what is violated."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyomo_sip.arrays import EPS, Array
from pyomo_sip.domains.sampling import grid
from pyomo_sip.methods.master import Master, Solution
from pyomo_sip.methods.run import Run
from pyomo_sip.methods.sampled import Samples
from pyomo_sip.methods.side import Side
from pyomo_sip.program.program import Point, Program, Sample
from pyomo_sip.search.searcher import Minima

EQUALITY_TOLERANCE = 1e-11
"""A for-all equality counts as met when its residual is this small beside its terms."""
ROUGH = 1e-3
_IDLE_ROUNDS = 4
_FIRST_ENTRIES = 2_000_000
_MAX_COUPLED = 600_000


@dataclass(frozen=True)
class Candidate:
    """A point and multipliers, with the local minima of the for-all rows and of the reduced costs."""

    point: Point
    multipliers: Point
    value: float
    rows: list[Minima]
    columns: list[Minima]
    exact: bool = False
    """Whether the searches ran to full precision."""

    @property
    def violation(self) -> float:
        return max([0.0, *(-float(minima.margins[0]) for minima in self.rows + self.columns)])

    @cached_property
    def relative_violation(self) -> float:
        return max([0.0, *(minima.relative_violation for minima in self.rows + self.columns)])


def first_samples(side: Side, seeds: Sequence[Sample] | None, fixed_grid: bool) -> list[Sample]:
    samples, program, settings = [], side.program, side.run.settings
    for i, (family, searcher) in enumerate(zip(program.rows, side.searchers, strict=True)):
        if fixed_grid:
            assert settings.points is not None
            points = grid(family.geometry, settings.points)
            if not family.geometry.bounded or not len(points):
                points = (
                    points[np.isfinite(family.basis.values(points)).all(0)]
                    if len(points)
                    else searcher.first_points(1)
                )
        else:
            rank = min(len(family.support), len(family.basis) * family.cone.size)
            d = family.geometry.dimension
            count = max(2 * rank + 2, {0: 1, 1: 17, 2: 81}.get(d, 125)) if d <= 4 else min(2 * rank + 16, 200)
            count = min(count, max(_FIRST_ENTRIES // (len(program.rows) * (len(family.support) + 1)), 3))
            points = searcher.first_points(count if family.cone.linear else min(count, 2 * rank + 3))
            # An equality takes one point a round, its worst, so that its rows stay independent.
            points = points[[len(points) // 2]] if family.cone.kind == "zero" else points
        cuts = family.cone.first_cuts()
        sample = Sample(np.repeat(points, len(cuts), 0), np.tile(cuts, (len(points), 1)))
        if seeds is not None and len(seeds[i]) and not fixed_grid:
            sample = seeds[i] if family.cone.kind == "zero" else sample + seeds[i]
        samples.append(sample)
    return samples


def as_cuts(measure: Sample) -> Sample:
    """A measure's atoms, with masses of one size."""
    return Sample(measure.points, measure.masses / np.abs(measure.masses).max(1, keepdims=True))


class Exchange:
    """A master, and the searches that feed it. A `main` loop follows the user's choice of method."""

    def __init__(
        self,
        program: Program,
        run: Run,
        seeds: Samples | None = None,
        main: bool = False,
        guide: Array | None = None,
    ) -> None:
        self.program, self.run = program, run
        self.method = run.settings.method if main else "exchange"
        self.primal, self.dual = Side(program, run), Side(program.dual, run)
        first = Samples(
            first_samples(self.primal, seeds.rows if seeds else None, self.method == "grid"),
            first_samples(self.dual, seeds.columns if seeds else None, self.method == "grid"),
        )
        self._guide = guide
        self._start(first)

    def _start(self, samples: Samples) -> None:
        self.master = Master(self.program, self.run.settings.backend, samples, guide=self._guide)
        self._age, self._first = np.zeros(0, int), len(self.master.rows.owner)
        self._dropped_at = -math.inf
        self._last: Solution | None = None
        self._record, self._value, self._waiting = math.inf, math.nan, 0
        self.stalled = False

    @property
    def crowded(self) -> bool:
        """Whether a master with both rows and columns has grown too large to go on."""
        return len(self.master.rows.owner) * len(self.master.columns.owner) > _MAX_COUPLED

    def solve(self) -> Solution:
        return self.master.solve(self.run.seconds)

    def examine(self, point: Point, multipliers: Point, rough: float = ROUGH) -> Candidate:
        rows = self.primal.search(point, multipliers.measures, rough)
        columns = self.dual.search(multipliers, point.measures, rough)
        return Candidate(point, multipliers, self.program.totals(point)[0], rows, columns, not rough)

    def _violated(self, side: Side, found: list[Minima]) -> list[Sample]:
        samples = []
        for family, minima in zip(side.program.rows, found, strict=True):
            zero = family.cone.kind == "zero"
            noise = (
                0.3 * EQUALITY_TOLERANCE * np.maximum(minima.sizes, minima.typical)
                if zero
                else 2 * EPS * minima.sizes
            )
            chosen = np.flatnonzero(minima.margins < -noise)
            sample = minima.cuts(chosen[:1] if zero or self.method == "cutting_plane" else chosen)
            samples.append(Sample(sample.points, np.abs(sample.masses)) if zero else sample)
        return samples

    def violates(self, candidate: Candidate) -> bool:
        """Whether the candidate's point violates a for-all row by more than rounding."""
        return any(map(len, self._violated(self.primal, candidate.rows)))

    def cuts(self, candidate: Candidate) -> Samples:
        """The candidate's violated rows and profitable columns."""
        return Samples(
            self._violated(self.primal, candidate.rows), self._violated(self.dual, candidate.columns)
        )

    def advance(self, solution: Solution, candidate: Candidate) -> None:
        """Prepare the next round, or find that the loop has `stalled`."""
        if self.method == "exchange" and not self.program.columns:
            self._drop_idle(solution)
        added, last, self._last = self.master.add(self.cuts(candidate)), self._last, solution
        violation, size = candidate.relative_violation, len(self.program.cost) + len(self.program.rhs)
        moved = not abs(solution.value - self._value) <= 1e-9 * abs(solution.value)
        if violation < 0.7 * self._record or (moved and violation > 1e-7):
            self._record, self._value, self._waiting = min(violation, self._record), solution.value, 0
        self._waiting += 1
        repeated = (
            last is not None
            and _same(last.point, solution.point)
            and _same(last.multipliers, solution.multipliers)
        )
        noise = 1e-8 if self.master.backend.conic else 1e-11
        patience = (5 if violation < noise else 25 + min(size, 200)) * (
            8 if self.method == "cutting_plane" else 1
        )
        self.stalled = not added or repeated or self._waiting > patience

    def restart(self, new: Samples) -> None:
        """Go on with samples that the first ones gave no hint of, in units that take them into account."""
        self._start(self.master.samples + new)

    def _drop_idle(self, solution: Solution) -> None:
        """Rows go once they have long had no multiplier, and only as the value rises, which rules out cycles.

        The first, even, sample stays: it keeps the master's steps short.
        """
        assert solution.idle is not None
        axis = self.master.rows
        age = np.zeros(len(axis.owner), int)
        age[: len(self._age)] = self._age
        age[: len(solution.idle)] = (age[: len(solution.idle)] + 1) * solution.idle
        age[: self._first], self._age = 0, age
        if age.max(initial=0) > _IDLE_ROUNDS and solution.value > self._dropped_at + 1e-7 * abs(
            solution.value
        ):
            cuts = np.array(
                [f.cone.kind != "zero" and axis.cone(i) is None for i, f in enumerate(self.program.rows)]
            )
            dropped, self._dropped_at = (age > _IDLE_ROUNDS) & cuts[axis.owner], solution.value
            self.master.drop(dropped)
            self._age = age[~dropped]


def _same(a: Point | None, b: Point | None) -> bool:
    if a is None or b is None or not np.array_equal(a.x, b.x):
        return False
    return all(np.array_equal(p.masses, q.masses) for p, q in zip(a.measures, b.measures, strict=True))
