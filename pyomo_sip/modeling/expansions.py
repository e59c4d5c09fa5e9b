"""The bases of unknown functions: their values at points, as expressions, and as a solved callable.

Each basis function is a product of functions of one coordinate.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyomo.environ as pyo
from numpy import polynomial
from scipy.interpolate import BSpline, NdBSpline

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array
from pyomo_sip.errors import SipError, UnsupportedError
from pyomo_sip.functions import BSplines, Polynomials
from pyomo_sip.modeling.nodes import Output


class Expansion(ABC):
    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def at(self, points: Array) -> tuple[Array, Array]:
        """For points (N, d): the numbers (N, K) of the functions in use there, and their values."""

    @abstractmethod
    def expressions(self, point: Sequence[Any]) -> Iterator[Any]:
        """Each function, at a point that holds indices or Params."""

    @abstractmethod
    def callable(self, coefficients: Array, scalar: bool) -> Callable[..., Any]:
        """Their weighted sum. It takes any array if it is `scalar`, and else one of shape (..., d)."""


def _is_far(lower: float, upper: float) -> bool:
    return upper - lower < tols.NARROW * abs(lower)


class _CentredChebyshev(polynomial.Chebyshev):
    """NumPy maps x to a + b x, which cancels far from 0. This subtracts the middle first."""

    def __call__(self, x: Any) -> Any:
        lower, upper = self.domain / 2
        return polynomial.chebyshev.chebval(np.subtract(x, lower + upper) / (upper - lower), self.coef)


@dataclass(frozen=True, eq=False)
class PolynomialExpansion(Expansion):
    """Up to a total degree in the coordinates `uses`, by rising degree, on the box with the bounds `hull`.

    A bounded coordinate has Chebyshev's polynomials. Any other has powers of the distance from its end or 0.
    """

    hull: Array
    uses: tuple[int, ...]
    degree: int

    @property
    def size(self) -> int:
        return math.comb(len(self.uses) + self.degree, self.degree)

    def _powers(self) -> Iterator[Sequence[tuple[int, int]]]:
        """For each function, the coordinates that it holds, each with its degree."""
        for total in range(self.degree + 1):
            if len(self.uses) == 1:
                yield [(self.uses[0], total)]
            else:
                yield from (
                    list(Counter(c).items())
                    for c in itertools.combinations_with_replacement(self.uses, total)
                )

    def _is_bounded(self, k: int) -> bool:
        return bool(0 < self.hull[1, k] - self.hull[0, k] < math.inf)

    def _scaled(self, k: int, x: Any) -> Any:
        lower, upper = self.hull[:, k].tolist()
        if self._is_bounded(k):
            return (x - (lower / 2 + upper / 2)) / (upper / 2 - lower / 2)
        return x - next(filter(math.isfinite, (lower, upper)), 0.0)

    def _values(self, k: int, x: Array) -> Array:
        vander = polynomial.chebyshev.chebvander if self._is_bounded(k) else polynomial.polynomial.polyvander
        return vander(self._scaled(k, x), self.degree).T

    def _columns(self, points: Array) -> Iterator[Array]:
        tables = {k: self._values(k, points[:, k]) for k in self.uses}
        for powers in self._powers():
            yield math.prod((tables[k][power] for k, power in powers), start=np.ones(len(points)))

    def at(self, points: Array) -> tuple[Array, Array]:
        values = np.column_stack(list(self._columns(points)))
        return np.broadcast_to(np.arange(self.size), values.shape), values

    def expressions(self, point: Sequence[Any]) -> Iterator[Any]:
        tables, function = {}, Polynomials("chebyshev", self.degree)
        for k in self.uses:  # The first degree stays a plain expression, so that it is seen to be affine.
            args, higher = (self._scaled(k, point[k]),), range(2, self.degree + 1)
            tables[k] = [
                1,
                *args,
                *(Output(args, (function, p)) if self._is_bounded(k) else args[0] ** p for p in higher),
            ]
        return (math.prod(tables[k][power] for k, power in powers) for powers in self._powers())

    def callable(self, coefficients: Array, scalar: bool) -> Callable[..., Any]:
        if not scalar:
            return _PolynomialOfPoints(self, coefficients)
        if self._is_bounded(0):
            lower, upper = self.hull[:, 0]
            return (_CentredChebyshev if _is_far(lower, upper) else polynomial.Chebyshev)(
                coefficients, [lower, upper]
            )
        origin = -self._scaled(0, 0.0)
        return polynomial.Polynomial(coefficients, [origin - 1, origin + 1])


@dataclass(frozen=True, eq=False)
class _PolynomialOfPoints:
    """Takes points of shape (..., d)."""

    expansion: PolynomialExpansion
    coefficients: Array

    def __call__(self, points: Any) -> Any:
        points, dimension = np.asarray(points, float), self.expansion.hull.shape[1]
        if points.shape[-1:] != (dimension,):
            raise SipError(f"This function takes points of shape (..., {dimension}), not {points.shape}.")
        columns = self.expansion._columns(points.reshape(-1, dimension))
        return np.reshape(sum(map(np.multiply, self.coefficients, columns)), points.shape[:-1])[()]


@dataclass(frozen=True, eq=False)
class SplineExpansion(Expansion):
    """Products of B-splines, the last coordinate's running fastest. `breaks` include the sides' ends."""

    breaks: tuple[Array, ...]
    degree: int

    @cached_property
    def _sides(self) -> list[BSplines]:
        """Far from 0, a side is measured from its lower end, which changes no break."""
        origins = [float(own[0]) * _is_far(own[0], own[-1]) for own in self.breaks]
        return [
            BSplines(own - origin, self.degree, origin)
            for own, origin in zip(self.breaks, origins, strict=True)
        ]

    @property
    def size(self) -> int:
        return math.prod(side.size for side in self._sides)

    def at(self, points: Array) -> tuple[Array, Array]:
        numbers, values = np.zeros((len(points), 1), int), np.ones((len(points), 1))
        for side, x in zip(self._sides, points.T, strict=True):
            if (outside := side.outside(x := x - side.origin)).any():
                raise UnsupportedError(side.complaint(x[outside][0]))
            own, factors = side.local(x)
            shape = len(points), values.shape[1] * own.shape[1]
            numbers = (numbers[:, :, None] * side.size + own[:, None]).reshape(shape)
            values = (values[:, :, None] * factors[:, None]).reshape(shape)
        return numbers, values

    def expressions(self, point: Sequence[Any]) -> Iterator[Any]:
        tables = [_of_side(side, (x - side.origin,)) for side, x in zip(self._sides, point, strict=True)]
        return map(math.prod, itertools.product(*tables))

    def callable(self, coefficients: Array, scalar: bool) -> Callable[..., Any]:
        knots = tuple(side.knots + side.origin for side in self._sides)
        if scalar:
            return BSpline(knots[0], coefficients, self.degree, extrapolate=False)
        table = coefficients.reshape([side.size for side in self._sides])
        return NdBSpline(knots, table, self.degree, extrapolate=False)


def _of_side(side: BSplines, args: tuple[Any]) -> list[Any]:
    if side.degree:
        return [Output(args, (side, k)) for k in range(side.size)]
    # Steps are written as choices, where jumps are looked for. The 1 at each end is undefined beyond it.
    end, inner = Output(args, (BSplines(side.breaks[[0, -1]], 0, side.origin), 0)), side.breaks[1:-1].tolist()
    found = [end if k in (0, len(inner)) else 1 for k in range(side.size)]
    for k, place in enumerate(inner):
        below = pyo.inequality(None, args[0], place, strict=True)
        found[k], found[k + 1] = pyo.Expr_if(below, found[k], 0), pyo.Expr_if(below, 0, found[k + 1])
    return found
