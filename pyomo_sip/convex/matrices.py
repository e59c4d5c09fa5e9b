"""The terms of a symmetric matrix, whose arguments are its upper triangle by columns; and a cone's margin."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array
from pyomo_sip.cones import NONNEGATIVE, Cone, Exponential, Semidefinite
from pyomo_sip.convex.algebra import Affine, Symbolic, apply, combination, total
from pyomo_sip.convex.terms import CONCAVE, Cones, Kind, Parts, Seen, snapped
from pyomo_sip.functions import BlackBox, constant, number
from pyomo_sip.functions.weights import logarithm


@dataclass(frozen=True)
class ConeMargin(Kind):
    """The margin of a vector in a cone, such as the least eigenvalue of a matrix."""

    cone: Cone

    name, curvature, homogeneous = "margin", CONCAVE, True

    def _of_rows(self, vectors: Array) -> Array:
        return self.cone.margin(vectors * self.cone.factors)

    def value(self, args: list[Any]) -> Any:
        if not isinstance(args[0], Symbolic):
            return self._of_rows(np.array(args))[()]
        graph, forms = args[0].graph, [arg.form for arg in args]
        if None not in (numbers := list(map(number, forms))):
            return Symbolic(graph, constant(float(self._of_rows(np.array(numbers)))))
        # It has no formula, so it can be searched but not proved.
        box = BlackBox("min_eigenvalue", self._of_rows, (len(args),), 1, False, continuous=True)
        return Symbolic(graph, graph.output(graph.call(box, forms), 0))

    def written(self, args: list[Any], language: Any) -> Any:
        left, right = self.cone.sides(args, language)
        return right - left

    def cone_for(self, args: list[Affine], bound: Affine) -> tuple[Cone, list[Affine]]:
        shares = (self.cone.center / self.cone.factors).tolist()
        return self.cone, [arg - bound * s if s else arg for arg, s in zip(args, shares, strict=True)]

    def cones(self, parts: Parts) -> Cones:
        yield self.cone_for(parts.args, parts.bound)


@dataclass(frozen=True)
class _OfDefinite(Kind):
    """A function of positive definite matrices of this order."""

    order: int

    one_cone = False

    @property
    def _cone(self) -> Semidefinite:
        return Semidefinite.of_length(self.order)

    @property
    def inside(self) -> list[float]:
        return list(map(float, self._cone.center))

    def written(self, args: list[Any], language: Any) -> Any:
        return getattr(language, self.name)(self._cone.arrange(args))

    def ordinary(self, values: Array, sizes: Array) -> Array:
        return values if np.isfinite(self.value(list(values))) else sizes * self._cone.center

    def domain(self, args: list[Affine]) -> Cones:
        yield self._cone, args

    def level(self, args: list[Affine]) -> Cones:
        return self.domain(args)

    def _eliminated(self, args: list[Any]) -> tuple[list[Any], list[list[Any]]]:
        """For M = L D L' with a unit triangle L: the diagonal of D, and L's inverse left of its diagonal."""
        rest, inverse = self._cone.arrange(args), [list[Any]() for _ in range(self.order)]
        for k in range(self.order):
            for i in range(k + 1, self.order):
                share = rest[i][k] / rest[k][k]
                rest[i][k + 1 : i + 1] = [rest[i][j] - share * rest[j][k] for j in range(k + 1, i + 1)]
                inverse[i] = [a - share * b for a, b in zip(inverse[i], inverse[k], strict=True)] + [-share]
        return [rest[k][k] for k in range(self.order)], inverse

    def _whitening(self, seen: Seen) -> Array:
        """A lower triangle T for which T M T' is near the identity. It is diagonal if that will do."""
        layout = self._cone.layout
        roots = [snapped(seen.positive(k) ** 0.5) for k in layout.diagonal()]
        evened, plain = seen.values[layout] / np.outer(roots, roots), np.diag(np.reciprocal(roots))
        least = np.linalg.eigvalsh(evened)[0] if np.isfinite(evened).all() else 0.0
        if not tols.NEGLIGIBLE < least < tols.GOOD_MARGIN:
            return plain
        return linalg.solve_triangular(np.linalg.cholesky(evened), plain, lower=True)

    def _bordered(self, parts: Parts, whitening: Array, side: Any, corner: Any) -> list[Affine]:
        """The packed entries of [[T M T', side], [side', corner]], whose blocks are functions of (i, j)."""
        n, matrix = self.order, self._cone.arrange(parts.args)
        half = [[combination(row, column) for column in matrix] for row in whitening]

        def entry(i: int, j: int) -> Affine:
            if j < n:
                return combination(whitening[j], half[i])
            return side(i, j - n) if i < n else corner(i - n, j - n)

        return [entry(i, j) for j in range(2 * n) for i in range(j + 1)]


class LogDet(_OfDefinite):
    name, curvature, degree = "log_det", CONCAVE, 0.0

    def value(self, args: list[Any]) -> Any:
        return total([apply("log", pivot) for pivot in self._eliminated(args)[0]])

    def scales(self, seen: Seen) -> tuple[float, ...]:
        return 1.0, *(self._whitening(seen).diagonal() ** -2.0)

    def cones(self, parts: Parts) -> Cones:
        """If [[M, Z], [Z', diag Z]] is semidefinite for a triangle Z, then det M is at least det Z."""
        n, whitening, zero = self.order, self._whitening(parts.seen), 0.0 * parts.one
        triangle = {(i, j): parts.helper(1.0) for i in range(n) for j in range(i + 1)}
        logs = [parts.helper(1.0) for _ in range(n)]
        blocks = lambda i, j: triangle.get((i, j), zero), lambda i, j: triangle[i, i] if i == j else zero
        yield Semidefinite.of_length(2 * n), self._bordered(parts, whitening, *blocks)
        for i, bound in enumerate(logs):
            yield Exponential(3), [bound, parts.one, triangle[i, i]]
            logs[i] = bound - 2.0 * (logarithm(whitening[i, i]) * parts.one)
        yield NONNEGATIVE, [combination(1.0, logs) - parts.bound]


class TraceInverse(_OfDefinite):
    name, nonnegative, degree = "trace_inverse", True, -1.0

    def value(self, args: list[Any]) -> Any:
        """The root leaves it undefined for a matrix that is not positive definite."""
        pairs = zip(*self._eliminated(args), strict=True)
        return total([sum((a**2.0 for a in row), 1.0) * apply("sqrt", d) ** -2.0 for d, row in pairs])

    def scales(self, seen: Seen) -> tuple[float, ...]:
        squares = (self._whitening(seen) ** 2).sum(0)
        return snapped(squares.sum()), *squares

    def cones(self, parts: Parts) -> Cones:
        """If [[M, I], [I, Y]] is semidefinite, then Y is at least the inverse of M."""
        n, whitening = self.order, self._whitening(parts.seen)
        units = [snapped(math.sqrt(size)) for size in parts.scales[1:]]
        inverse = {(i, j): parts.helper(1.0) for j in range(n) for i in range(j + 1)}
        blocks = lambda i, j: parts.one * float(whitening[i, j] / units[j]), lambda i, j: inverse[i, j]
        yield Semidefinite.of_length(2 * n), self._bordered(parts, whitening, *blocks)
        trace = combination(np.square(units), [inverse[i, i] for i in range(n)])
        yield NONNEGATIVE, [(parts.bound - trace) / parts.scales[0]]
