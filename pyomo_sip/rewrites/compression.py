"""Tall least squares. With A = Q R, the length of A z is that of R z, which has no more entries than z."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import EPS, Array, dense, reciprocal
from pyomo_sip.program import Family, Outcome, Point, Program, Sample

_MAX_ENTRIES = 40_000_000


@dataclass(frozen=True)
class Compressed:
    """`axes` has the Q of each family that is shorter in `program`."""

    program: Program
    axes: dict[int, Array]

    def map_back(self, outcome: Outcome) -> Outcome:
        dual = replace(outcome.dual, point=self._long(outcome.dual.point), ray=self._long(outcome.dual.ray))
        return replace(outcome, primal=replace(outcome.primal, minima=None), dual=dual, samples=None)

    def _long(self, multipliers: Point | None) -> Point | None:
        if multipliers is None:
            return None
        measures = list(multipliers.measures)
        for i, axes in self.axes.items():
            heads, tails = np.hsplit(measures[i].masses, [-axes.shape[1]])
            measures[i] = Sample(measures[i].points, np.hstack([heads, tails @ axes.T]))
        return Point(multipliers.x, tuple(measures))


def compress(program: Program) -> Compressed | None:
    """The program with its tall finite cones shortened, or None if it has none."""
    rows, axes = list(program.rows), {}
    for i, family in enumerate(rows):
        tail, table = family.cone.tail, family.coefficients
        numeric = len(family.basis) == 1 and not family.geometry.dimension and i not in program.coupled
        if tail is not None and numeric and is_tall(tail, table.shape[0], (table != 0).sum()):
            rows[i], axes[i] = _shortened(family, family.cone.size - tail)
    return Compressed(replace(program, rows=tuple(rows)), axes) if axes else None


def is_tall(height: int, width: int, nonzeros: int) -> bool:
    """Whether R is much smaller than a matrix of this shape, which is not too large to factor."""
    return height >= 2 * width + 8 and width**2 < 2 * nonzeros and width * height <= _MAX_ENTRIES


def _shortened(family: Family, heads: int) -> tuple[Family, Array]:
    table = dense(family.coefficients)
    axes, triangle, error = factor(table[:, heads:].T)
    short, cone = np.hstack([table[:, :heads], triangle.T]), replace(family.cone, size=heads + len(triangle))
    return replace(family, cone=cone, coefficients=short, error=family.error + error), axes


def factor(tall: Array) -> tuple[Array, Array, float]:
    """Q and R, and the share of its terms by which the length of R z may differ from that of tall @ z."""
    lengths = np.linalg.norm(tall, axis=0)
    axes, triangle, order = linalg.qr(tall * reciprocal(lengths), mode="economic", pivoting=True)
    triangle = triangle[:, np.argsort(order)]
    # What is left of a column that others add up to is rounding, and would pass for a direction of its own.
    triangle[np.abs(triangle) < tols.NOISE] = 0.0
    triangle /= reciprocal(lengths)
    missed = np.linalg.norm(tall - axes @ triangle, axis=0) / (lengths + tols.TINY)
    return (
        axes,
        triangle,
        float(missed.max() + np.abs(linalg.svdvals(axes) - 1).max() + (len(lengths) + 2) * EPS),
    )
