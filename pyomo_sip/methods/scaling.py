"""Changes of units and of basis that make a master well conditioned."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from pyomo_sip.arrays import Array, Matrix, dense, largest, reciprocal, scaled
from pyomo_sip.methods.simple_bounds import SimpleBounds
from pyomo_sip.program.program import Program

MAX_MIXED = 600
_SINGULAR = 3e-15


@dataclass(frozen=True)
class Scaling:
    """x = units * w, where w[mixed] = mixing @ z[mixed] and elsewhere w = z, for the master's variables z.

    `lost` says that the columns are dependent to working precision without being plainly redundant, as
    high powers of t are. A master may then miss directions, and its value is no bound.
    """

    units: Array
    mixed: Array
    mixing: Array
    lost: bool = False

    @property
    def amplification(self) -> float:
        """How much larger than its effect a combination of the variables can be."""
        return np.inf if self.lost else float(np.abs(self.mixing).max(initial=1.0))

    def columns(self, block: Matrix) -> Matrix:
        """Rows in x as rows in z."""
        block = scaled(block, columns=self.units)
        if len(self.mixed):
            block = dense(block)
            block[:, self.mixed] = block[:, self.mixed] @ self.mixing
        return block

    def values(self, z: Array) -> Array:
        z = z.copy()
        z[self.mixed] = self.mixing @ z[self.mixed]
        return z * self.units


@dataclass(frozen=True)
class Draft:
    """A first master, unscaled and without its simple bounds: `linking` finite rows and then sampled ones,
    over the variables and then sampled atoms. `tight` marks rows whose right side forces either sign."""

    matrix: Matrix
    rhs: Array
    tight: Array
    linking: int


def choose_units(
    program: Program, draft: Draft, bounds: SimpleBounds, frozen: Array | None, guide: Array | None
) -> Array:
    """Units for the draft's columns, in which the largest entry of each row and column is near 1, and so is
    the solution. Variables that are `frozen` keep the unit 1. A `guide` is an earlier solution."""
    n, block = len(program.cost), abs(draft.matrix)
    fixed = np.zeros(block.shape[1], bool)
    fixed[:n] = False if frozen is None else frozen
    rows = first = _row_factors(program, draft, guide)
    for _ in range(2):
        units = np.where(fixed, 1.0, reciprocal(largest(scaled(block, rows), 0)))
        sizes = largest(scaled(block, columns=units), 1)
        rows = reciprocal(sizes)
    unused = np.flatnonzero((largest(block, 0) == 0)[:n] & ~fixed[:n] & (program.cost != 0))
    if 0 < len(unused) < n:  # Only its cost tells the size of a variable that nothing but bounds holds.
        usual = np.abs(np.delete(program.cost * units[:n], unused)).max() or 1.0
        units[unused] = reciprocal(np.abs(program.cost[unused]) / usual)
    if frozen is not None:
        return units
    if guide is not None and guide.any():
        return units / reciprocal(np.abs(guide / units[:n]).max())
    sampled = slice(draft.linking, len(sizes))
    if first is None:
        sizes[sampled] = np.maximum(sizes[sampled], 1e-5 * sizes[sampled].max(initial=0.0))
    ends = program.rhs[bounds.row] / np.abs(bounds.value * units[bounds.column])
    reach = np.append(draft.rhs / np.where(sizes > 0, sizes, np.inf), ends)
    return units / reciprocal(
        np.array(_magnitude(reach, np.append(draft.tight, program.equal[bounds.row]), sampled))
    )


def choose_price(costs: Array, forced: Array) -> float:
    """The size of cost to scale to, among these scaled ones. A variable that is >= 0 and far too dear to
    be used must have no say, so the costs that the multipliers are `forced` to match come first."""
    sizes = np.abs(costs[costs != 0])
    if not len(sizes):
        return 1.0
    usual = np.where(forced, np.abs(costs), -costs).max()
    return float(min(sizes.max(), 1e4 * (usual if usual > 0 else np.sort(sizes)[(len(sizes) - 1) // 2])))


def _row_factors(program: Program, draft: Draft, guide: Array | None) -> Array | None:
    if guide is not None:
        terms = abs(draft.matrix) @ np.append(
            np.abs(guide), np.zeros(draft.matrix.shape[1] - len(guide))
        ) + np.abs(draft.rhs)
        return reciprocal(np.maximum(terms, 1e-6 * np.median(terms[terms > 0]) if terms.any() else 0.0))
    if all(family.geometry.bounded for family in program.rows + program.columns):
        return None
    # Far samples dwarf the rest. The units come from the row that looks most like the objective.
    factors, priced = reciprocal(largest(draft.matrix, 1)), np.flatnonzero(program.cost)
    if len(priced) > 1 and len(draft.rhs) > draft.linking:
        logs = np.log(np.abs(dense(draft.matrix[draft.linking :][:, priced]) / program.cost[priced]))
        logs[~np.isfinite(logs)] = np.nan
        known, spread = np.isfinite(logs).sum(1), np.fmax.reduce(logs, 1) - np.fmin.reduce(logs, 1)
        if known.max() > 1:
            factors[draft.linking + np.where(known == known.max(), spread, np.inf).argmin()] *= 1e100
    return factors


def _magnitude(reach: Array, tight: Array, sampled: slice) -> float:
    """A guess at the size of the solution from rows `unit vector . x >= reach`. Idle bounds have no say."""
    forced, offered = np.where(tight, np.abs(reach), reach).max(initial=0.0), np.abs(reach[sampled])
    offered = offered[offered > 0]
    typical = float(np.sort(offered)[len(offered) // 2]) if len(offered) else 0.0
    if forced > 1e-9 * typical:
        return float(forced)
    return typical or float(np.abs(reach[reach != 0]).min() if reach.any() else 1.0)


def orthogonalize(block: Matrix, units: Array, eligible: Array) -> Scaling:
    """Mix the eligible columns, if they are nearly dependent on these rows, so that they no longer are."""
    none = Scaling(units, np.zeros(0, int), np.zeros((0, 0)))
    mixed = np.flatnonzero(eligible)
    if not 1 < len(mixed) <= MAX_MIXED or block.shape[0] * len(units) > 2e7:
        return none
    block = dense(scaled(block, columns=units))
    block = (block * reciprocal(largest(block, 1))[:, None])[:, mixed]
    gram = block.T @ block
    # A Cholesky factor of the shifted Gram matrix is the cheapest sign that all is well.
    if linalg.lapack.dpotrf(gram - 1e-8 * gram.trace() * np.eye(len(gram)))[1] == 0:
        return none
    _, spectrum, axes = linalg.svd(block, full_matrices=len(block) < len(mixed), lapack_driver="gesvd")
    spectrum = np.append(spectrum, np.zeros(len(mixed) - len(spectrum))) / max(spectrum[0], 1e-300)
    weak = (spectrum < 1e-3) & (spectrum > _SINGULAR)
    if not weak.any():
        return none
    lost = bool(spectrum[-1] <= _SINGULAR and spectrum[weak].min() < 1e-11)
    return Scaling(units, mixed, axes.T / np.where(spectrum > _SINGULAR, spectrum, 1.0), lost)
