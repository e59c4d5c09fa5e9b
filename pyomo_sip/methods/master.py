"""The finite master: a program restricted to sampled rows and columns, scaled, in a back end."""

import itertools
from dataclasses import dataclass

import numpy as np

from pyomo_sip import backends
from pyomo_sip.arrays import Array, dense, largest, reciprocal, scaled, stack, transposed
from pyomo_sip.errors import SipError
from pyomo_sip.methods.sampled import Axis, Cuts, Samples
from pyomo_sip.methods.scaling import Draft, choose_price, choose_units, orthogonalize
from pyomo_sip.methods.simple_bounds import SimpleBounds
from pyomo_sip.program.program import Point, Program, Sample

MAX_ENTRIES = 60_000_000


@dataclass(frozen=True)
class Solution:
    """A point and its multipliers, which are a point of the dual. `idle` marks the sampled rows without
    a multiplier. A mixed-integer master has a `bound` instead."""

    status: str
    point: Point | None = None
    multipliers: Point | None = None
    value: float = np.nan
    bound: float = -np.inf
    idle: Array | None = None


class Master:
    """`guide`, an earlier solution, sets the units where the data's own sizes have proved a poor guide."""

    def __init__(
        self,
        program: Program,
        backend: str,
        first: Samples,
        integer: Array | None = None,
        guide: Array | None = None,
    ) -> None:
        self.program, self.integer, self.backend = program, integer, backends.create(backend)
        self.rows, self.columns = Axis(program, self.backend.conic), Axis(program.dual, self.backend.conic)
        self._bounds = SimpleBounds(program)
        cuts, atoms = self._expand(first)
        n, draft = len(program.cost), self._draft(cuts, atoms)
        units = choose_units(program, draft, self._bounds, integer, guide)
        units /= self.backend.magnitude if integer is None else 1.0
        costs = np.concatenate([program.cost, *(-part.rhs for part in atoms)])
        signed = [np.full(len(p.rhs), program.columns[p.family].cone.kind != "nonnegative") for p in atoms]
        price = choose_price(costs * units, np.concatenate([program.free, *signed]))
        if integer is None:
            units = np.where(
                np.abs(costs) * units > 1e9 * price, reciprocal(np.abs(costs) / (1e9 * price)), units
            )
        eligible = np.zeros(n, bool)
        for family in () if atoms else program.rows:
            eligible[family.support] = True
        self.scaling = orthogonalize(
            draft.matrix, units[:n], eligible & program.free & (integer is None or ~integer)
        )
        lower, upper, self._general = self._bounds.choose(self.scaling.mixed)

        # A variable fixed at 0 comes first, as no back end takes a problem without columns.
        cost = np.append(0.0, self.scaling.columns(program.cost[None]))
        if len(self.scaling.mixed):
            price = max(price, np.abs(cost[1 + self.scaling.mixed]).max())
        self._cost_scale = self.backend.magnitude * float(reciprocal(np.array(price)))
        self._ends = lower / units[:n], upper / units[:n]
        lower, upper = (np.append(0.0, end) for end in self._ends)
        self.backend.add_columns(self._cost_scale * cost, np.zeros((1 + n, 0)), lower, upper)
        general, rhs = self.scaling.columns(program.matrix[self._general]), program.rhs[self._general]
        sizes = largest(general, 1)
        if atoms:
            sizes = np.maximum(
                sizes, largest(scaled(stack([part.block for part in atoms]), units[n:]), 0)[self._general]
            )
        self._row_scale = reciprocal(np.where(sizes > 0, sizes, np.abs(rhs)))
        if len(rhs):
            general = stack([np.zeros((len(rhs), 1)), scaled(general, self._row_scale)], axis=1)
            self.backend.add_rows(general, rhs * self._row_scale, program.equal[self._general])
        self._add_columns(atoms, 0.5 / units[n:])
        self._add_rows(cuts)

    def _expand(self, new: Samples) -> tuple[list[Cuts], list[Cuts]]:
        program = self.program
        rows = [self.rows.scalars(i, sample) for i, sample in enumerate(new.rows)]
        columns = [self.columns.scalars(j, sample) for j, sample in enumerate(new.columns)]
        count = sum(
            len(s) * len(f.support)
            for s, f in zip(rows + columns, program.rows + program.columns, strict=True)
        )
        count += sum(len(rows[i]) * len(columns[j]) for i, j in program.kernels)
        if count > MAX_ENTRIES:
            raise SipError(
                f"The finite master would have {count:.2g} entries; the limit is {MAX_ENTRIES:.0g}. "
                "Use fewer grid points, or method='exchange'."
            )
        cuts = [self.rows.cuts(i, sample) for i, sample in enumerate(rows) if len(sample)]
        return cuts, [self.columns.cuts(j, sample) for j, sample in enumerate(columns) if len(sample)]

    def _draft(self, cuts: list[Cuts], atoms: list[Cuts]) -> Draft:
        program, linking = self.program, np.flatnonzero(~self._bounds.single)
        blocks = [stack([program.matrix[linking], *(part.block for part in cuts)])]
        for part in atoms:
            kernels = [self.rows.kernel(rows, part.family, part.sample) for rows in cuts]
            blocks.append(np.vstack([-dense(part.block).T[linking], *kernels]))
        tight = [
            np.full(len(part.rhs), program.rows[part.family].cone.kind != "nonnegative") for part in cuts
        ]
        rhs = np.concatenate([program.rhs[linking], *(part.rhs for part in cuts)])
        return Draft(
            stack(blocks, axis=1), rhs, np.concatenate([program.equal[linking], *tight]), len(linking)
        )

    def _add_rows(self, cuts: list[Cuts]) -> None:
        for cone, group in itertools.groupby(cuts, lambda part: self.rows.cone(part.family)):
            batch = list(group)
            rhs = np.concatenate([part.rhs for part in batch])
            blocks = [np.zeros((len(rhs), 1)), self.scaling.columns(stack([part.block for part in batch]))]
            if self.program.columns:
                blocks.append(np.concatenate([self.rows.coupling(part, self.columns) for part in batch]))
            block = stack(blocks, axis=1)
            scale = self.rows.append(batch, largest(block, 1))
            equal = np.repeat(
                [self.program.rows[p.family].cone.kind == "zero" for p in batch], [len(p.rhs) for p in batch]
            )
            self.backend.add_rows(scaled(block, scale), rhs * scale, equal, cone)

    def _add_columns(self, atoms: list[Cuts], sizes: Array | None = None) -> None:
        for part in atoms:
            finite = scaled(transposed(transposed(part.block)[self._general]), columns=self._row_scale)
            block, count = -stack([finite, self.columns.coupling(part, self.rows)], axis=1), len(part.rhs)
            done, cone = len(self.columns.owner), self.columns.cone(part.family)
            scale = self.columns.append(
                [part], largest(block, 1) if sizes is None else sizes[done : done + count]
            )
            signed = cone is not None or self.program.columns[part.family].cone.kind == "zero"
            lower, upper = np.full(count, -np.inf if signed else 0.0), np.full(count, np.inf)
            self.backend.add_columns(
                -part.rhs * scale * self._cost_scale, scaled(block, scale), lower, upper, cone
            )

    def add(self, new: Samples) -> int:
        """Returns the number of rows and columns that the back end got."""
        cuts, atoms = self._expand(new)
        self._add_columns(atoms)
        self._add_rows(cuts)
        return sum(len(part.rhs) for part in cuts + atoms)

    def drop(self, dropped: Array) -> None:
        """Remove the marked sampled rows."""
        self.rows.drop(dropped)
        self.backend.drop_rows(np.append(np.zeros(len(self._general), bool), dropped))

    @property
    def samples(self) -> Samples:
        return Samples(list(self.rows.samples), list(self.columns.samples))

    def solve(self, seconds: float) -> Solution:
        program, variables = self.program, slice(1, 1 + len(self.program.cost))
        answer = self.backend.solve(seconds, None if self.integer is None else np.append(False, self.integer))
        bound = answer.bound / self._cost_scale + program.offset
        if answer.x is None or not np.isfinite(answer.x).all():
            return Solution("failed" if answer.status == "optimal" else answer.status, bound=bound)
        x = self.scaling.values(answer.x[variables])
        atoms: tuple[Sample, ...] = (
            self.columns.measures(answer.x[variables.stop :]) if program.columns else ()
        )
        point = Point(np.where(program.free, x, np.maximum(x, 0.0)), atoms)
        value = program.totals(point)[0]
        if answer.y is None or answer.reduced is None:
            return Solution(answer.status, point, None, value, bound)
        finite, sampled = answer.y[: len(self._general)], answer.y[len(self._general) :]
        z, reduced = answer.x[variables], answer.reduced[variables]
        # Beside an idle bound, a reduced cost is the back end's error, which that bound would magnify.
        near = np.abs(z - np.where(reduced > 0, *self._ends)) <= 1 + np.abs(z)
        y = self._bounds.multipliers(reduced * near / self.scaling.units)
        y[self._general] = finite * self._row_scale
        y = np.where(program.equal, y, np.maximum(y, 0.0)) / self._cost_scale
        return Solution(
            answer.status,
            point,
            Point(y, self.rows.measures(sampled / self._cost_scale)),
            value,
            bound,
            sampled == 0,
        )
