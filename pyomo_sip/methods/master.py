"""The finite master: a program restricted to sampled rows and columns, scaled, in a back end."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pyomo_sip import backends
from pyomo_sip.arrays import (
    Array,
    Matrix,
    dense,
    entries,
    largest,
    reciprocal,
    scaled,
    stack,
    transposed,
    widen,
)
from pyomo_sip.errors import SipError
from pyomo_sip.methods.scaling import equilibrate, orthogonalize
from pyomo_sip.program.cones import Cone
from pyomo_sip.program.program import Family, Point, Program, Sample

MAX_ENTRIES = 60_000_000


@dataclass(frozen=True)
class Samples:
    """Cuts for each for-all row of a program, and candidate atoms for each measure."""

    rows: Sequence[Sample]
    columns: Sequence[Sample]

    @property
    def dual(self) -> "Samples":
        return Samples(self.columns, self.rows)


@dataclass(frozen=True)
class Solution:
    """A point and its multipliers, which are a point of the dual. A mixed-integer master has a `bound`."""

    status: str
    point: Point | None = None
    multipliers: Point | None = None
    value: float = np.nan
    bound: float = -np.inf


class _Axis:
    """The sampled rows, or columns, of a master: the family and the scale of each, in the back end's order."""

    def __init__(self, families: Sequence[Family], conic: bool) -> None:
        self.families, self.conic = families, conic
        self.samples = [Sample.empty(family) for family in families]
        self.owner, self.scale = np.zeros(0, int), np.zeros(0)
        self._floor: dict[int, float] = {}

    def cone(self, i: int) -> Cone | None:
        """The family's cone, if the back end takes it whole rather than as cuts."""
        return self.families[i].cone if self.conic and not self.families[i].cone.linear else None

    def scalars(self, i: int, sample: Sample) -> Sample:
        """One entry per row of the back end."""
        if (cone := self.cone(i)) is None:
            return sample
        known = {point.tobytes() for point in self.samples[i].points}
        points = np.array(list({p.tobytes(): p for p in sample.points if p.tobytes() not in known}.values()))
        points = points.reshape(len(points), sample.points.shape[1])
        return Sample(np.repeat(points, cone.size, 0), np.tile(np.eye(cone.size), (len(points), 1)))

    def append(self, i: int, sample: Sample, sizes: Array) -> Array:
        """Record entries whose largest coefficients have these sizes, and return their scales."""
        if (cone := self.cone(i)) is not None:
            sizes = np.repeat(sizes.reshape(-1, cone.size).max(1), cone.size)
        if i not in self._floor:  # A row that is 0 but for rounding must not be scaled up into a real one.
            self._floor[i] = 1e-5 * np.sort(sizes)[len(sizes) // 2] or 1e-5 * sizes.max()
        scale = reciprocal(np.maximum(sizes, self._floor[i]))
        self.samples[i] = self.samples[i] + sample
        self.owner, self.scale = np.append(self.owner, np.full(len(sample), i)), np.append(self.scale, scale)
        return scale

    def drop(self, dropped: Array) -> None:
        self.samples = [sample[~dropped[self.owner == i]] for i, sample in enumerate(self.samples)]
        self.owner, self.scale = self.owner[~dropped], self.scale[~dropped]

    def measures(self, amounts: Array) -> tuple[Sample, ...]:
        found = []
        for i, (family, sample) in enumerate(zip(self.families, self.samples, strict=True)):
            mine = (amounts * self.scale)[self.owner == i]
            if family.cone.kind != "zero" and self.cone(i) is None:
                mine = np.maximum(mine, 0.0)
            found.append(sample.times(mine[:, None]).pooled())
        return tuple(found)


class Master:
    """`guide`, an earlier solution, sets the units where the data's own sizes have proved a poor guide."""

    def __init__(
        self,
        program: Program,
        backend: str,
        first: Samples,
        integer: Array | None = None,
        guide: Solution | None = None,
    ) -> None:
        self.program, self.integer = program, integer
        self.backend = backends.create(backend)
        self.rows, self.columns = (_Axis(side.rows, self.backend.conic) for side in (program, program.dual))
        cuts = [self.rows.scalars(i, sample) for i, sample in enumerate(first.rows)]
        atoms = [self.columns.scalars(j, sample) for j, sample in enumerate(first.columns)]
        self._require_room(cuts, atoms)
        sampled = [_coefficients(program, i, sample) for i, sample in enumerate(cuts)]
        priced = [_coefficients(program.dual, j, sample) for j, sample in enumerate(atoms)]
        self._choose_units(cuts, atoms, sampled, priced, guide)
        lower, upper = self._bounds()
        cost = self.scaling.columns(program.cost[None])[0]
        general = self.scaling.columns(program.matrix[self._general])
        sizes = largest(general, 1)
        for (block, _), units in zip(priced, self._atom_units, strict=True):
            sizes = np.maximum(sizes, largest(scaled(block, units), 0)[self._general])
        rhs = program.rhs[self._general]
        self._row_scale = reciprocal(np.where(sizes > 0, sizes, np.abs(rhs)))
        costs = [
            np.abs(cost),
            *(np.abs(b * units) for (_, b), units in zip(priced, self._atom_units, strict=True)),
        ]
        self._cost_scale = self.backend.magnitude * float(reciprocal(np.concatenate(costs).max(initial=0.0)))
        if not len(cost) and not atoms:  # No back end takes a problem without columns.
            cost, lower, upper, general = np.zeros(1), np.zeros(1), np.zeros(1), np.zeros((len(rhs), 1))
        self._finite = len(cost)
        self.backend.add_columns(self._cost_scale * cost, np.zeros((len(cost), 0)), lower, upper)
        if len(rhs):
            self.backend.add_rows(
                scaled(general, self._row_scale), rhs * self._row_scale, program.equal[self._general]
            )
        for j, (sample, (block, b), units) in enumerate(zip(atoms, priced, self._atom_units, strict=True)):
            self._add_columns(j, sample, block, b, 0.5 / units)
        for i, (sample, (block, b)) in enumerate(zip(cuts, sampled, strict=True)):
            self._add_rows(i, sample, block, b)

    def _require_room(self, cuts: list[Sample], atoms: list[Sample]) -> None:
        program = self.program
        count = sum(
            len(s) * len(f.support) for s, f in zip(cuts + atoms, program.rows + program.columns, strict=True)
        )
        count += sum(len(cuts[i]) * len(atoms[j]) for i, j in program.kernels)
        if count > MAX_ENTRIES:
            raise SipError(
                f"The finite master would have {count:.2g} entries; the limit is {MAX_ENTRIES:.0g}. "
                "Use fewer grid points, or method='exchange'."
            )

    def _choose_units(
        self, cuts: list[Sample], atoms: list[Sample], sampled: list[tuple[Matrix, Array]],
        priced: list[tuple[Matrix, Array]], guide: Solution | None,
    ) -> None:  # fmt: skip
        program, n = self.program, len(self.program.cost)
        at, self._entry_columns, self._entry_values = self._entries = entries(program.matrix)
        single = np.bincount(at, minlength=len(program.rhs)) == 1
        for family in program.columns:
            single[family.support] = False
        self._single, linking = single, np.flatnonzero(~single)
        blocks = [program.matrix[linking], *(block for block, _ in sampled)]
        whole, rhs = stack(blocks), np.concatenate([program.rhs[linking], *(b for _, b in sampled)])
        if atoms:
            parts = [
                np.vstack(
                    [
                        -dense(block).T[linking],
                        *(_kernel(program, i, cut, j, atoms[j]) for i, cut in enumerate(cuts)),
                    ]
                )
                for j, (block, _) in enumerate(priced)
            ]
            whole = stack([whole, *parts], axis=1)
        frozen = np.zeros(whole.shape[1], bool)
        if self.integer is not None:
            frozen[:n] = self.integer
        rows = self._first_row_factors(whole, rhs, cuts, guide, len(linking))
        units = equilibrate(whole, frozen, rows)
        unused = np.flatnonzero((largest(whole, 0) == 0)[:n] & ~frozen[:n] & (program.cost != 0))
        if 0 < len(unused) < n:  # Only its cost tells the size of a variable that nothing but bounds holds.
            units[unused] = reciprocal(
                np.abs(program.cost[unused])
                / (np.abs(np.delete(program.cost * units[:n], unused)).max() or 1.0)
            )
        if self.integer is None:
            sizes = largest(scaled(whole, columns=units), 1)
            sizes[len(linking) :] = np.maximum(
                sizes[len(linking) :], 1e-5 * sizes[len(linking) :].max(initial=0.0) * (rows is None)
            )
            bounds = single[at]
            reach = np.append(
                rhs / np.where(sizes > 0, sizes, np.inf),
                program.rhs[at[bounds]] / np.abs(self._entry_values * units[self._entry_columns])[bounds],
            )
            tight = np.concatenate(
                [
                    program.equal[linking],
                    *(
                        np.full(len(s), f.cone.kind != "nonnegative")
                        for s, f in zip(cuts, program.rows, strict=True)
                    ),
                    program.equal[at[bounds]],
                ]
            )
            units = units / (
                self.backend.magnitude
                * float(reciprocal(_magnitude(reach, tight, slice(len(linking), len(rhs)))))
            )
        eligible = np.zeros(n, bool)
        for family in program.rows:
            eligible[family.support] = True
        self.scaling = orthogonalize(blocks, units[:n], eligible & program.free & ~frozen[:n] & (not atoms))
        self._atom_units = (
            np.split(units[n:], np.cumsum([len(sample) for sample in atoms])[:-1]) if atoms else []
        )

    def _first_row_factors(
        self, whole: Matrix, rhs: Array, cuts: list[Sample], guide: Solution | None, linking: int
    ) -> Array | None:
        program, n = self.program, len(self.program.cost)
        if guide is not None and guide.point is not None:
            x = np.append(np.abs(guide.point.x), np.zeros(whole.shape[1] - n))
            terms = abs(whole) @ x + np.abs(rhs)
            return reciprocal(np.maximum(terms, 1e-6 * np.median(terms[terms > 0]) if terms.any() else 0.0))
        if all(family.geometry.bounded for family in program.rows + program.columns):
            return None
        # Far samples dwarf the rest. The units come from the row that looks most like the objective.
        factors, priced = reciprocal(largest(whole, 1)), np.flatnonzero(program.cost)
        if len(priced) > 1 and len(rhs) > linking:
            logs = np.log(np.abs(dense(whole[linking:])[:, priced] / program.cost[priced]))
            logs[~np.isfinite(logs)] = np.nan
            spread = np.nan_to_num(np.fmax.reduce(logs, 1) - np.fmin.reduce(logs, 1), nan=np.inf)
            spread[np.isfinite(logs).sum(1) < np.isfinite(logs).sum(1).max()] = np.inf
            if np.isfinite(logs[spread.argmin()]).sum() > 1:
                factors[linking + spread.argmin()] *= 1e100
        return factors

    def _bounds(self) -> tuple[Array, Array]:
        """Rows with one entry become bounds, which suits a simplex method. The others are `_general`."""
        program, (at, column, value) = self.program, self._entries
        lower, upper = np.where(program.free, -np.inf, 0.0), np.full(len(program.cost), np.inf)
        plain = np.ones(len(lower), bool)
        plain[self.scaling.mixed] = False
        chosen = self._single[at] & plain[column]
        self._sources = np.full((2, len(lower)), -1)
        for retry in (False, True) if chosen.any() else ():
            ends, low, high = program.rhs[at] / value, lower.copy(), upper.copy()
            below, above = (
                chosen & ((value > 0) | program.equal[at]),
                chosen & ((value < 0) | program.equal[at]),
            )
            np.maximum.at(low, column[below], ends[below])
            np.minimum.at(high, column[above], ends[above])
            if retry or (low <= high).all():
                for sources, marked, best in zip(self._sources, (below, above), (low, high), strict=True):
                    marked &= ends == best[column]
                    sources[column[marked]] = np.flatnonzero(marked)
                lower, upper = low, high
                break
            chosen &= (low <= high)[column]  # Crossed bounds stay rows, for the back end to find infeasible.
        general = np.ones(len(program.rhs), bool)
        general[at[chosen]] = False
        self._general = np.flatnonzero(general)
        return lower / self.scaling.units, upper / self.scaling.units

    def _add_rows(self, i: int, sample: Sample, block: Matrix, rhs: Array) -> None:
        block = (
            self.scaling.columns(block)
            if len(self.program.cost) or self.program.columns
            else np.zeros((len(rhs), 1))
        )
        if self.program.columns:
            block = stack([block, _coupling(self.program, i, sample, self.columns)], axis=1)
        sizes = largest(block, 1)
        scale = self.rows.append(i, sample, sizes if sizes.any() else np.abs(rhs))
        equal = np.full(len(rhs), self.program.rows[i].cone.kind == "zero")
        self.backend.add_rows(scaled(block, scale), rhs * scale, equal, self.rows.cone(i))

    def _add_columns(
        self, j: int, sample: Sample, block: Matrix, minus_cost: Array, sizes: Array | None = None
    ) -> None:
        block = scaled(transposed(transposed(block)[self._general]), columns=self._row_scale)
        block = -stack([block, _coupling(self.program.dual, j, sample, self.rows)], axis=1)
        scale = self.columns.append(j, sample, largest(block, 1) if sizes is None else sizes)
        signed = self.program.columns[j].cone.kind == "zero" or self.columns.cone(j) is not None
        lower, upper = np.full(len(sample), -np.inf if signed else 0.0), np.full(len(sample), np.inf)
        self.backend.add_columns(
            -minus_cost * scale * self._cost_scale, scaled(block, scale), lower, upper, self.columns.cone(j)
        )

    def add(self, new: Samples) -> int:
        """Returns the number of rows and columns that the back end got."""
        before = len(self.rows.owner) + len(self.columns.owner)
        for j, sample in enumerate(new.columns):
            if len(sample := self.columns.scalars(j, sample)):
                self._add_columns(j, sample, *_coefficients(self.program.dual, j, sample))
        for i, sample in enumerate(new.rows):
            if len(sample := self.rows.scalars(i, sample)):
                self._add_rows(i, sample, *_coefficients(self.program, i, sample))
        return len(self.rows.owner) + len(self.columns.owner) - before

    def drop(self, dropped: Array) -> None:
        """Remove the marked sampled rows."""
        self.rows.drop(dropped)
        self.backend.drop_rows(np.append(np.zeros(len(self._general), bool), dropped))

    @property
    def samples(self) -> Samples:
        return Samples(list(self.rows.samples), list(self.columns.samples))

    def solve(self, seconds: float) -> Solution:
        program, n = self.program, len(self.program.cost)
        whole = (
            None if self.integer is None else np.append(self.integer, np.zeros(len(self.columns.owner), bool))
        )
        answer = self.backend.solve(seconds, whole)
        bound = answer.bound / self._cost_scale + program.offset
        if answer.x is None or not np.isfinite(answer.x).all():
            return Solution("failed" if answer.status == "optimal" else answer.status, bound=bound)
        x = self.scaling.values(answer.x[:n])
        point = Point(
            np.where(program.free, x, np.maximum(x, 0.0)), self.columns.measures(answer.x[self._finite :])
        )
        solution = Solution(answer.status, point, None, program.totals(point)[0], bound)
        if answer.y is None or answer.reduced is None:
            return solution
        y, general = np.zeros(len(program.rhs)), len(self._general)
        y[self._general] = answer.y[:general] * self._row_scale
        (at, _, value), reduced = self._entries, answer.reduced[:n] / self.scaling.units
        for sources, pushes in zip(self._sources, (reduced > 0, reduced < 0), strict=True):
            pushes &= sources >= 0
            y[at[sources[pushes]]] = reduced[pushes] / value[sources[pushes]]
        self.amounts = answer.y[general:]
        y = np.where(program.equal, y, np.maximum(y, 0.0)) / self._cost_scale
        return replace(solution, multipliers=Point(y, self.rows.measures(self.amounts / self._cost_scale)))


def _coefficients(program: Program, i: int, sample: Sample) -> tuple[Matrix, Array]:
    """The cuts of family i as rows `block @ x >= rhs`, leaving out the measures."""
    family = program.rows[i]
    table = family.at(sample.points, sample.masses)
    return widen(table[:-1].T, family.support, len(program.cost)), -table[-1]


def _kernel(program: Program, i: int, cuts: Sample, j: int, atoms: Sample) -> Array:
    if (i, j) not in program.kernels or not len(cuts) or not len(atoms):
        return np.zeros((len(cuts), len(atoms)))
    table = program.kernels[i, j].at(cuts, atoms)
    program.rows[i].require_finite(table.T, cuts.points)
    return table


def _coupling(program: Program, i: int, cuts: Sample, other: _Axis) -> Array:
    """The cuts' coefficients on the scaled atoms of all measures."""
    table = np.zeros((len(cuts), len(other.owner)))
    for j, atoms in enumerate(other.samples):
        table[:, other.owner == j] = _kernel(program, i, cuts, j, atoms)
    return table * other.scale


def _magnitude(reach: Array, tight: Array, sampled: slice) -> float:
    """A guess at the size of the solution from rows `unit vector . x >= reach`. Idle bounds have no say."""
    forced, offered = np.where(tight, np.abs(reach), reach).max(initial=0.0), np.abs(reach[sampled])
    offered = offered[offered > 0]
    typical = float(np.sort(offered)[len(offered) // 2]) if len(offered) else 0.0
    if forced > 1e-9 * typical:
        return float(forced)
    return typical or float(np.abs(reach[reach != 0]).min(initial=np.inf) if reach.any() else 1.0)
