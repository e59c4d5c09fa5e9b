"""Measures with a capped density, as piecewise constant densities on cells that are refined as needed.

An optimal density is the cap where the reduced cost r is negative and 0 where it is positive. So the
finite program on cells is too high by at most cap * volume * min(max r, -min r), summed over the cells
in which r changes sign. That, and an estimate of the quadrature's error, widen the bracket, and the
cells that add most are split. The integrals are numerical, so such a bracket is never proved.
"""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from pyomo_sip.arrays import Array, matrix, stack, transposed, widen
from pyomo_sip.domains.sampling import axis, mesh
from pyomo_sip.errors import SipError
from pyomo_sip.methods.outcome import Bound, Outcome
from pyomo_sip.methods.run import Round, Run
from pyomo_sip.program import editing
from pyomo_sip.program.program import Family, Point, Program, Sample

MAX_CELLS = 40_000
MAX_DIMENSION = 3
_LOBATTO = (
    np.array([0.0, 0.5 - 0.1 * math.sqrt(5), 0.5 + 0.1 * math.sqrt(5), 1.0]),
    np.array([1, 5, 5, 1]) / 12,
)


@dataclass(frozen=True)
class Density:
    """A density that is `values[k]` on the box from `lower[k]` to `upper[k]`, and 0 elsewhere."""

    lower: Array
    upper: Array
    values: Array

    def __call__(self, points: Array) -> Array:
        """The density at points of shape (N, d), or (N,) on an interval."""
        points = np.asarray(points, dtype=float)
        flat = points.reshape(-1, self.lower.shape[1])
        found, live = np.zeros(len(flat)), np.flatnonzero(self.values)
        for part in np.array_split(live, len(live) * len(flat) // 2_000_000 + 1):
            inside = ((flat[:, None] >= self.lower[part]) & (flat[:, None] <= self.upper[part])).all(2)
            found = np.maximum(found, (inside * self.values[part]).max(1, initial=0.0))
        return found.reshape(
            points.shape if self.lower.shape[1] == 1 and points.ndim < 2 else points.shape[:-1]
        )


class _Cells:
    """Cells of one measure's domain, with the family's coefficients at each cell's quadrature nodes."""

    def __init__(self, family: Family, cap: float) -> None:
        self.family, self.cap = family, cap
        pieces, d = family.geometry.pieces, family.geometry.dimension
        overlap = any(
            (np.minimum(a.upper, b.upper) > np.maximum(a.lower, b.lower)).all()
            for a, b in itertools.combinations(pieces, 2)
        )
        if overlap or d > MAX_DIMENSION or not pieces or any(p.conditions or not p.bounded for p in pieces):
            raise SipError(
                f"The {family.name} has a max_density, which needs a bounded Interval or Box of at most "
                f"{MAX_DIMENSION} dimensions, or a Union of such that do not overlap."
            )
        nodes, weights = _LOBATTO
        halves = (
            np.append(nodes / 2, (1 + nodes[1:]) / 2),
            np.append(weights, np.zeros(3)) / 2 + np.append(np.zeros(3), weights) / 2,
        )
        self._rules = [(mesh([x] * d), mesh([w] * d).prod(1)) for x, w in (halves, _LOBATTO)]
        edges = [[self._edges(piece.lower[k], piece.upper[k], k) for k in range(d)] for piece in pieces]
        self.lower = np.concatenate([mesh([side[:-1] for side in sides]) for sides in edges])
        self.upper = np.concatenate([mesh([side[1:] for side in sides]) for sides in edges])
        self.atoms, self.errors = self._sample(self.lower, self.upper)

    def _edges(self, lower: float, upper: float, k: int) -> Array:
        """Even steps, and the known kinks. A jump gets a sliver of its own, so that no node of a real
        cell is on it."""
        kinks, jumps = self.family.basis.breaks(lower, upper, k)
        even = axis(lower, upper, (257, 25, 7)[self.family.geometry.dimension - 1])
        found = np.unique(np.clip(np.concatenate([even, kinks, jumps[:, 0], jumps[:, -1]]), lower, upper))
        return found if len(found) > 1 else np.repeat(found, 2)

    def _nodes(self, lower: Array, upper: Array, shares: Array) -> Array:
        return np.clip(
            lower[:, None] + shares * (upper - lower)[:, None], lower[:, None], upper[:, None]
        ).reshape(-1, lower.shape[1])

    def _sample(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """The atoms (atoms, cells, nodes), and how far a coarser rule puts their means (atoms, cells)."""
        tables = []
        for shares, _ in self._rules:
            points = self._nodes(lower, upper, shares)
            tables.append(self.family.basis.values(points))
            self.family.require_finite(tables[-1], points)
        fine, coarse = (table.reshape(len(table), len(lower), -1) for table in tables)
        return fine, fine @ self._rules[0][1] - coarse @ self._rules[1][1]

    @property
    def room(self) -> Array:
        """The mass that each cell can hold."""
        return self.cap * (self.upper - self.lower).prod(1)

    def table(self) -> Array:
        """(len(support) + 1, cells): the coefficients of a unit of mass in each cell."""
        return self.family.coefficients @ (self.atoms @ self._rules[0][1])

    def doubt(self, y: Array, with_cost: bool, masses: Array | None) -> tuple[Array, Array]:
        """By how much each cell may lower the bound of these multipliers, and the quadrature's part in
        that."""
        weights = np.append(y[self.family.support], float(with_cost)) @ self.family.coefficients
        reduced = np.tensordot(weights, self.atoms, 1)
        low, high = reduced.min(1), reduced.max(1)
        # Between its nodes, r may dip a little below them.
        used = (low < 0.05 * (high - low)) | (False if masses is None else masses > 0)
        error = self.room * used * (np.abs(weights) @ np.abs(self.errors))
        return self.room * np.maximum(np.minimum(high, -low), 0.0) + error, error

    def split(self, chosen: Array) -> None:
        corners = mesh([np.array([0.0, 0.5])] * self.lower.shape[1])
        lower, upper = (
            self._nodes(self.lower[chosen], self.upper[chosen], corners + step) for step in (0.0, 0.5)
        )
        atoms, errors = self._sample(lower, upper)
        self.lower, self.upper = (
            np.concatenate([self.lower[~chosen], lower]),
            np.concatenate([self.upper[~chosen], upper]),
        )
        self.atoms, self.errors = (
            np.concatenate([self.atoms[:, ~chosen], atoms], 1),
            np.hstack([self.errors[:, ~chosen], errors]),
        )

    def read(self, masses: Array) -> tuple[Density, Sample]:
        """The density, and the atoms of its quadrature."""
        live, (shares, weights) = masses > 0, self._rules[0]
        values = self.cap * np.minimum(masses / np.where(self.room > 0, self.room, 1.0), 1.0)
        atoms = Sample(
            self._nodes(self.lower[live], self.upper[live], shares),
            np.outer(masses[live], weights).reshape(-1, 1),
        )
        return Density(self.lower, self.upper, values), atoms.pooled()


def _on_cells(program: Program, cells: Mapping[int, _Cells]) -> Program:
    """The program with a bounded variable per cell, after the others, in place of each capped measure."""
    n, m = len(program.cost), len(program.rhs)
    kept = [j for j in range(len(program.columns)) if j not in cells]
    rest = editing.restricted(program, np.arange(n), np.arange(m), range(len(program.rows)), kept)
    tables = [(part.family.support, part.table()) for part in cells.values()]
    room = np.concatenate([part.room for part in cells.values()])
    extended = replace(
        rest,
        cost=np.concatenate([rest.cost, *(table[-1] for _, table in tables)]),
        offset=program.offset,
        matrix=stack(
            [rest.matrix, *(transposed(widen(-table[:-1].T, support, m)) for support, table in tables)],
            axis=1,
        ),
        free=np.append(rest.free, np.zeros(len(room), bool)),
    )
    order = np.arange(len(room))
    return editing.with_constraints(
        extended,
        matrix(order, n + order, -np.ones(len(room)), (len(room), n + len(room))),
        -room,
        equal=False,
    )


def solve_capped(
    program: Program, caps: Mapping[int, float], run: Run, solve: Callable[[Program], Outcome], sign: float
) -> tuple[Outcome, dict[int, Density]]:
    """`solve` solves a program that has no capped measure."""
    for i, j in program.kernels:
        if j in caps:
            raise SipError(
                f"The {program.columns[j].name} has a max_density, and appears in {program.rows[i].name}. A "
                "capped measure is supported in the objective and in finite linear constraints only."
            )
    with np.errstate(all="ignore"):
        cells = {j: _Cells(program.columns[j], cap) for j, cap in caps.items()}
        while True:
            outcome, densities, doubts = _round(program, cells, solve)
            run.record(Round(run.rounds, outcome.upper, 0.0, outcome.lower, outcome.upper).times(sign))
            total = sum(doubt.sum() for doubt in doubts)
            if outcome.closed or outcome.refuted or outcome.primal.ray or not total > 0.1 * outcome.allowed:
                return outcome, densities
            chosen = [doubt > 0.2 * total / sum(map(np.count_nonzero, doubts)) for doubt in doubts]
            count = sum(
                len(c) + c.sum() * (2 ** part.lower.shape[1] - 1)
                for c, part in zip(chosen, cells.values(), strict=True)
            )
            entries = count * max(part.atoms[:, 0].size for part in cells.values())
            if run.limit or count > MAX_CELLS or entries > 6e7 or len(run.history) > 100:
                return replace(
                    outcome, limit=run.limit or "a capped density needs too many cells; raise tol"
                ), densities
            for part, marked in zip(cells.values(), chosen, strict=True):
                if marked.any():
                    part.split(marked)


def _round(
    program: Program, cells: Mapping[int, _Cells], solve: Callable[[Program], Outcome]
) -> tuple[Outcome, dict[int, Density], list[Array]]:
    found, n, m = solve(_on_cells(program, cells)), len(program.cost), len(program.rhs)
    ends = np.cumsum([n, *(len(part.lower) for part in cells.values())])
    point, multipliers = found.primal.point, found.dual.ray or found.dual.point
    masses = dict(zip(cells, np.split(point.x, ends)[1:], strict=False)) if point else {}
    read = {j: cells[j].read(amounts) for j, amounts in masses.items()}

    def widened(source: Point | None, filled: bool) -> Point | None:
        if source is None:
            return None
        others = iter(source.measures)
        measures = (
            next(others) if j not in cells else read[j][1] if filled else Sample.empty(f)
            for j, f in enumerate(program.columns)
        )
        return Point(source.x[:n], tuple(measures))

    primal = replace(
        found.primal, point=widened(point, True), ray=widened(found.primal.ray, False), proved=False
    )
    densities = {j: density for j, (density, _) in read.items()}
    if multipliers is None:
        return replace(found, primal=primal, floor=-math.inf, infeasible=False, samples=None), densities, []
    pairs = [part.doubt(multipliers.x, found.dual.ray is None, masses.get(j)) for j, part in cells.items()]
    doubts, error = [doubt for doubt, _ in pairs], sum(error.sum() for _, error in pairs)
    total, short = sum(doubt.sum() for doubt in doubts), Point(multipliers.x[:m], multipliers.measures)
    if found.dual.ray is not None:  # The ray is scaled to gain 1.
        return (
            Outcome(
                dual=Bound(ray=short if total < 0.25 else None), trouble="no density on cells is feasible"
            ),
            {},
            doubts,
        )
    outcome = replace(
        found,
        primal=replace(primal, value=primal.value + error),
        dual=Bound(found.dual.value + total, short),
        floor=-math.inf,
        samples=None,
    )
    return outcome, densities, doubts
