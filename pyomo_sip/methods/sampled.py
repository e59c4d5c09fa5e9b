"""The sampled rows, or columns, of a master, and their coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pyomo_sip.arrays import Array, Matrix, reciprocal, widen
from pyomo_sip.program.cones import Cone
from pyomo_sip.program.program import Program, Sample


@dataclass(frozen=True)
class Samples:
    """Cuts for each for-all row of a program, and candidate atoms for each measure."""

    rows: Sequence[Sample]
    columns: Sequence[Sample]

    def __add__(self, other: "Samples") -> "Samples":
        return Samples(
            list(map(Sample.__add__, self.rows, other.rows)),
            list(map(Sample.__add__, self.columns, other.columns)),
        )

    def __sub__(self, other: "Samples") -> "Samples":
        """The entries that the other does not have."""

        def keys(sample: Sample) -> list[bytes]:
            return [row.tobytes() for row in np.hstack([sample.points, sample.masses])]

        def without(mine: Sample, theirs: Sample) -> Sample:
            known = set(keys(theirs))
            return mine[np.array([key not in known for key in keys(mine)], bool)]

        return Samples(
            list(map(without, self.rows, other.rows)), list(map(without, self.columns, other.columns))
        )

    @property
    def count(self) -> int:
        return sum(map(len, (*self.rows, *self.columns)))

    @property
    def dual(self) -> "Samples":
        return Samples(self.columns, self.rows)


@dataclass(frozen=True)
class Cuts:
    """A sample of one family, as the rows `block @ x >= rhs` without the measures' part."""

    family: int
    sample: Sample
    block: Matrix
    rhs: Array


class Axis:
    """The sampled rows of a program: the family and the scale of each, in the back end's order."""

    def __init__(self, program: Program, conic: bool) -> None:
        self.program, self.conic = program, conic
        self.samples = [Sample.empty(family) for family in program.rows]
        self.owner, self.scale = np.zeros(0, int), np.zeros(0)
        self._floor: dict[int, float] = {}

    def cone(self, i: int) -> Cone | None:
        """The family's cone, if the back end takes it whole rather than as cuts."""
        cone = self.program.rows[i].cone
        return cone if self.conic and not cone.linear else None

    def scalars(self, i: int, sample: Sample) -> Sample:
        """One entry per row of the back end."""
        if (cone := self.cone(i)) is None:
            return sample
        known = {point.tobytes() for point in self.samples[i].points}
        new = {point.tobytes(): k for k, point in enumerate(sample.points) if point.tobytes() not in known}
        points = sample.points[list(new.values())]
        return Sample(np.repeat(points, cone.size, 0), np.tile(np.eye(cone.size), (len(points), 1)))

    def cuts(self, i: int, sample: Sample) -> Cuts:
        family = self.program.rows[i]
        table = family.at(sample.points, sample.masses)
        return Cuts(i, sample, widen(table[:-1].T, family.support, len(self.program.cost)), -table[-1])

    def kernel(self, cuts: Cuts, j: int, atoms: Sample) -> Array:
        """The cuts' coefficients on these atoms of measure j."""
        kernel = self.program.kernels.get((cuts.family, j))
        if kernel is None or not len(atoms):
            return np.zeros((len(cuts.rhs), len(atoms)))
        table = kernel.at(cuts.sample, atoms)
        self.program.rows[cuts.family].require_finite(table.T, cuts.sample.points)
        return table

    def coupling(self, cuts: Cuts, other: "Axis") -> Array:
        """The cuts' coefficients on the scaled atoms of all measures."""
        table = np.zeros((len(cuts.rhs), len(other.owner)))
        for j, atoms in enumerate(other.samples):
            table[:, other.owner == j] = self.kernel(cuts, j, atoms)
        return table * other.scale

    def append(self, batch: Sequence[Cuts], sizes: Array) -> Array:
        """Record cuts whose largest coefficients have these sizes, and return their scales."""
        counts, start, sizes = [len(cuts.rhs) for cuts in batch], 0, sizes.copy()
        for cuts, count in zip(batch, counts, strict=True):
            i, mine, start = cuts.family, sizes[start : start + count], start + count
            if (cone := self.cone(i)) is not None:
                mine[:] = np.repeat(mine.reshape(-1, cone.size).max(1), cone.size)
            if (
                i not in self._floor
            ):  # A row that is 0 but for rounding must not be scaled up into a real one.
                self._floor[i] = 1e-5 * (np.sort(mine)[count // 2] or mine.max() or np.abs(cuts.rhs).max())
            self.samples[i] += cuts.sample
        owner = np.repeat([cuts.family for cuts in batch], counts)
        scale = reciprocal(np.maximum(sizes, np.repeat([self._floor[cuts.family] for cuts in batch], counts)))
        self.owner, self.scale = np.concatenate([self.owner, owner]), np.concatenate([self.scale, scale])
        return scale

    def drop(self, dropped: Array) -> None:
        for i in set(self.owner[dropped].tolist()):
            self.samples[i] = self.samples[i][~dropped[self.owner == i]]
        self.owner, self.scale = self.owner[~dropped], self.scale[~dropped]

    def measures(self, amounts: Array) -> tuple[Sample, ...]:
        """Each family's measure, for the back end's multipliers."""
        amounts, order = amounts * self.scale, np.argsort(self.owner, kind="stable")
        found, start = [], 0
        for i, (family, sample) in enumerate(zip(self.program.rows, self.samples, strict=True)):
            mine, start = amounts[order[start : start + len(sample)]], start + len(sample)
            live = mine != 0 if family.cone.kind == "zero" or self.cone(i) else mine > 0
            measure = Sample(sample.points[live], sample.masses[live] * mine[live, None])
            # A basic solution uses no row twice, and in many dimensions no order is worth the sorting.
            plain = family.cone.linear and not self.conic and family.geometry.dimension > 3
            found.append(measure if plain else measure.pooled())
        return tuple(found)
