"""The one form that every model compiles to. It is its own dual.

    minimise    cost . x + offset + (the measures' cost)
    subject to  matrix @ x + (the measures' part) >= rhs, with equality where `equal`
                F_i(t) in K_i for all t, for each family i in `rows`
                x >= 0, but where `free`

`columns` has one family per measure. It is written as the for-all row that the measure becomes in the
dual: the reduced cost c(s) - sum_r y_r a_r(s), where a_r is the measure's integrand in finite row r.
So dualising swaps `rows` and `columns`, and transposes the rest.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from pyomo_sip.arrays import Array, Matrix, transposed
from pyomo_sip.domains.geometry import Geometry
from pyomo_sip.errors import SipError
from pyomo_sip.functions.basis import Basis
from pyomo_sip.functions.enclosure import SUM_ERROR
from pyomo_sip.functions.field import Field, Term
from pyomo_sip.program.cones import Cone

_NO_POINT, _ONE = np.zeros((1, 0)), np.ones(1)


@dataclass(frozen=True, eq=False)
class Family:
    """The rows F(t) = [x[support], 1] @ coefficients @ basis(t), one for each t, that must lie in a cone.

    `coefficients` has shape (len(support) + 1, cone.size * len(basis)), with the atoms varying fastest.
    `name` and `variable` are for messages, such as "constraint 'above'" and "t".
    """

    name: str
    variable: str
    geometry: Geometry
    cone: Cone
    basis: Basis
    support: Array
    coefficients: Matrix

    @cached_property
    def _slop(self) -> float:
        return SUM_ERROR * float((self.coefficients != 0).sum(0).max())

    @cached_property
    def _magnitudes(self) -> Matrix:
        return abs(self.coefficients)

    def weights(self, x: Array) -> tuple[Array, Array]:
        """The atoms' weights (size, atoms, 1) at x, and the magnitudes that were added up for them."""
        values, shape = np.concatenate([x[self.support], _ONE]), (self.cone.size, len(self.basis), 1)
        return (values @ self.coefficients).reshape(shape), (np.abs(values) @ self._magnitudes).reshape(shape)

    def term(self, x: Array) -> Term:
        weights, bulk = self.weights(x)
        return Term(self.basis, weights, _NO_POINT, bulk, self._slop)

    def at(self, points: Array, multipliers: Array, magnitudes: bool = False) -> Array:
        """(len(support) + 1, N): the coefficients and the constant of multiplier . F(point)."""
        atoms = self.basis.values(points)
        self.require_finite(atoms, points)
        mixed = (multipliers.T[:, None] * atoms).reshape(self.coefficients.shape[1], len(points))
        return self._magnitudes @ np.abs(mixed) if magnitudes else self.coefficients @ mixed

    def place(self, point: Array) -> str:
        return f" at {self.variable} = {self.geometry.describe(point)}" if len(point) else ""

    def require_finite(self, values: Array, points: Array) -> None:
        """Values (..., N) at points (N, d)."""
        if not np.isfinite(values).all():
            bad = ~np.isfinite(values).reshape(-1, len(points)).all(0)
            raise self.not_finite(points[bad.argmax()])

    def not_finite(self, point: Array) -> SipError:
        return SipError(
            f"A coefficient of {self.name} is not finite{self.place(point)}: it overflows, has a pole or is "
            "undefined there. Shrink the domain, rescale, or give the limit with Expr_if."
        )


@dataclass(frozen=True, eq=False)
class Kernel:
    """A measure's part in a family: the integral of K(t, s) @ measure(ds).

    K = weights @ basis(t, s), with weights (row cone size, column cone size, atoms). The first `split`
    inputs of the basis are t.
    """

    basis: Basis
    weights: Array
    split: int

    def adjoint(self) -> "Kernel":
        inputs = self.basis.inputs[self.split :] + self.basis.inputs[: self.split]
        return Kernel(
            Basis(self.basis.atoms, inputs), -self.weights.transpose(1, 0, 2), len(inputs) - self.split
        )

    def term(self, measure: "Sample") -> Term:
        weights = np.einsum("ija,lj->ial", self.weights, measure.masses)
        bulk = np.einsum("ija,lj->ial", np.abs(self.weights), np.abs(measure.masses))
        return Term(self.basis, weights, measure.points, bulk, SUM_ERROR * self.weights.shape[1])

    def at(self, rows: "Sample", columns: "Sample") -> Array:
        """(rows, columns): multiplier . K(t, s) @ mass, for every pair."""
        term = self.term(columns)
        atoms = self.basis.values(term.arguments(rows.points)).reshape(
            len(self.basis), len(columns), len(rows)
        )
        return np.einsum("ni,iln->nl", rows.masses, np.einsum("ial,aln->iln", term.weights, atoms))


@dataclass(frozen=True)
class Sample:
    """Points (N, d) of a family's domain, each with a vector (N, cone size): a measure, or a list of cuts."""

    points: Array
    masses: Array

    @staticmethod
    def empty(family: Family) -> "Sample":
        return Sample(np.zeros((0, family.geometry.dimension)), np.zeros((0, family.cone.size)))

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, chosen: Any) -> "Sample":
        return Sample(self.points[chosen], self.masses[chosen])

    def __add__(self, other: "Sample") -> "Sample":
        return Sample(
            np.concatenate([self.points, other.points]), np.concatenate([self.masses, other.masses])
        )

    def times(self, factor: Array | float) -> "Sample":
        return Sample(self.points, self.masses * factor)

    def pooled(self) -> "Sample":
        """The same measure with one atom per point, in order, and none of mass 0."""
        live = self[self.masses.any(1)]
        if len(live) < 2:
            return live
        live = live[np.lexsort(live.points.T[::-1])] if live.points.shape[1] else live
        starts = np.flatnonzero(np.append(True, (live.points[1:] != live.points[:-1]).any(1)))
        return Sample(live.points[starts], np.add.reduceat(live.masses, starts))


@dataclass(frozen=True)
class Point:
    """Values for a program's variables and measures. The multipliers of a program are a point of its dual."""

    x: Array
    measures: tuple[Sample, ...] = ()

    def blend(self, other: "Point", share: float) -> "Point":
        pairs = zip(self.measures, other.measures, strict=True)
        measures = tuple((a.times(1 - share) + b.times(share)).pooled() for a, b in pairs)
        return Point(self.x + share * (other.x - self.x), measures)


@dataclass(frozen=True, eq=False)
class Program:
    """See the module's text. `kernels[i, j]` is the part of measure j in family i."""

    cost: Array
    offset: float
    matrix: Matrix
    rhs: Array
    equal: Array
    free: Array
    rows: tuple[Family, ...] = ()
    columns: tuple[Family, ...] = ()
    kernels: Mapping[tuple[int, int], Kernel] = field(default_factory=dict)

    @cached_property
    def dual(self) -> "Program":
        """The dual, as a minimisation: its value is minus that of the usual dual."""
        kernels = {(j, i): kernel.adjoint() for (i, j), kernel in self.kernels.items()}
        other = Program(
            -self.rhs,
            -self.offset,
            -transposed(self.matrix),
            -self.cost,
            self.free,
            self.equal,
            self.columns,
            self.rows,
            kernels,
        )
        other.__dict__["dual"] = self
        return other

    def field(self, number: int, point: Point) -> Field:
        """Family `number` as a function of its index."""
        terms = [self.rows[number].term(point.x)]
        for j, measure in enumerate(point.measures):
            if (number, j) in self.kernels and len(measure):
                terms.append(self.kernels[number, j].term(measure))
        return Field(terms)

    def totals(self, point: Point, magnitudes: bool = False) -> tuple[float, Array]:
        """The objective and the finite rows' slacks; or the magnitudes that each of them adds up."""
        if magnitudes:
            size = np.abs(point.x)
            value = np.abs(self.cost) @ size + abs(self.offset)
            slacks = abs(self.matrix) @ size + np.abs(self.rhs)
        else:
            value, slacks = self.cost @ point.x + self.offset, self.matrix @ point.x - self.rhs
        for family, measure in zip(self.columns, point.measures, strict=True):
            masses = measure.masses
            if magnitudes and not family.cone.linear:  # The entries of a mass in a cone are rounded together.
                masses = np.broadcast_to(np.abs(masses).max(1, keepdims=True), masses.shape)
            parts = family.at(measure.points, masses, magnitudes).sum(1)
            value += parts[-1]
            slacks[family.support] += parts[:-1] if magnitudes else -parts[:-1]
        return float(value), slacks

    def origin(self) -> Point:
        return Point(np.zeros(len(self.cost)), tuple(map(Sample.empty, self.columns)))
