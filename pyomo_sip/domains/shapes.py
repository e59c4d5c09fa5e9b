"""The basic domains."""

import itertools
import sys
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import EPS, Array, reciprocal
from pyomo_sip.domains import precise, support
from pyomo_sip.domains.base import Domain, Reader, box_piece, coordinates, held
from pyomo_sip.domains.geometry import Piece
from pyomo_sip.domains.polytope import Polyhedron, box_of_rows
from pyomo_sip.errors import SipError
from pyomo_sip.functions import ONE, Form, Graph, Node, constant
from pyomo_sip.functions.weights import plus


def _affine(inputs: tuple[Node, ...], slopes: Array, offset: float) -> Form:
    terms = zip((*inputs, ONE), (*slopes.tolist(), float(offset)), strict=True)
    return {node: weight for node, weight in terms if weight}


def _checked_box(domain: Domain, lower: Array, upper: Array) -> Piece:
    if ((half := upper / 2 - lower / 2) < np.inf)[half > sys.float_info.max / 2].any():
        raise SipError(
            f"{domain!r} is too wide: the distance between its ends overflows. Use a Box or Interval with "
            "None for an end that does not exist."
        )
    return box_piece(lower, upper)


def _rounded_box(domain: Domain, nearest: Array, outer: Array, inner: Array) -> Piece:
    """A box from its ends (2, d) as rounded to the nearest floats, outward and inward.

    Where floats are sparse beside the width, a proof must cover the outer ends. Elsewhere the nearest are
    kept, since a row such as sqrt(1 - 3 u) is often undefined just beyond.
    """
    with np.errstate(all="ignore"):
        coarse = np.abs(outer - inner) > tols.COARSE_END * (nearest[1] - nearest[0])
    piece = _checked_box(domain, *np.where(coarse, outer, nearest))
    return replace(piece, outer=outer) if (outer != inner).any() else piece


def _box_around(domain: Domain, center: Array, reach: Array) -> tuple[Array, Array]:
    """The ends center - reach and center + reach, rounded outward, so that a proof covers the whole shape."""
    if not ((reach > 1 / tols.OVERFLOW) & (reach < tols.OVERFLOW)).all():
        raise SipError(
            f"{domain!r} is so large or so small that squares leave the range of floats. Rescale it."
        )
    return -precise.sum_above(-center, reach), precise.sum_above(center, reach)


class Box(Domain):
    """The points u with lo <= u[k] <= hi for the k-th pair (lo, hi). An end may be None or infinite."""

    _shown = ("sides",)

    def __init__(self, sides: Any) -> None:
        self.sides = held(sides, "The sides of a Box", 2)
        if self.sides.shape[1] != 2:
            raise SipError(f"The sides of a Box must be pairs (lo, hi), but have shape {self.sides.shape}.")
        for side in self.sides:
            side[0], side[1] = -np.inf if side[0] is None else side[0], np.inf if side[1] is None else side[1]
        self.dimension = len(self.sides)
        self._check()

    def _parts(self, reader: Reader) -> list[Piece | Array]:
        lower, upper = reader.array(self.sides, repr(self), finite=False).T
        for lo, hi in zip(lower, upper, strict=True):
            if lo > hi or lo == np.inf or hi == -np.inf:
                raise SipError(
                    f"{self!r} is empty: no number lies from {lo:g} to {hi:g}. Put the lower end first."
                )
        return [_checked_box(self, lower, upper)]


class Interval(Box):
    """The numbers from lo to hi, both included. With an end None or infinite, a half-line or the line."""

    scalar = True

    def __init__(self, lo: Any, hi: Any) -> None:
        super().__init__([[held(end, "An end of an Interval", 0).item() for end in (lo, hi)]])

    def __repr__(self) -> str:
        return self._show(*self.sides[0])


class Ball(Domain):
    """The points within `radius` of `center`, in the norm 1, 2 or infinity."""

    def __init__(self, center: Any, radius: Any, norm: float | str = 2) -> None:
        self.center, self.radius = held(center, "The center of a Ball", 1), held(radius, "A Ball's radius", 0)
        self.norm = np.inf if norm in ("inf", "max") else norm
        if self.norm not in (1, 2, np.inf):
            raise SipError(f"A Ball's norm must be 1, 2 or math.inf, not {norm!r}. Use a Region for others.")
        self.dimension = len(self.center)
        self._check()

    def __repr__(self) -> str:
        return self._show(self.center, self.radius, f"norm={self.norm}")

    def _parts(self, reader: Reader) -> list[Piece | Array]:
        center, radius = reader.array(self.center, repr(self)), float(reader.array(self.radius, repr(self)))
        if radius < 0:
            raise SipError(f"{self!r} is empty: its radius {radius:g} is negative.")
        if self.norm == np.inf or radius == 0 or self.dimension == 1:
            reach = np.array([[-radius], [radius]])
            with np.errstate(all="ignore"):
                below, above = -precise.sum_above(-center, -reach), precise.sum_above(center, reach)
            outer, inner = np.array([below[0], above[1]]), np.array([above[0], below[1]])
            box = _rounded_box(self, center + reach, outer, inner)
            sides = itertools.product(zip(box.inputs, center.tolist(), strict=True), (-1.0, 1.0))
            return [replace(box, ends=tuple({u: s, ONE: plus(-s * c, -radius)} for (u, c), s in sides))]
        lower, upper = _box_around(self, center, np.full(self.dimension, radius))
        graph, inputs = Graph(), coordinates(self.dimension)
        offsets = [graph.add(({u: 1.0}, constant(-c))) for u, c in zip(inputs, center.tolist(), strict=True)]
        if self.norm == 2:
            rim = graph.add([constant(-(radius**2)), *(graph.power(offset, 2.0) for offset in offsets)])
            maximizer = partial(support.of_ellipsoid, center, radius)
            return [Piece(lower, upper, inputs, (rim,), (False,), maximizer)]
        if self.dimension <= 4:  # Facets are smooth, which suits Newton steps and proofs.
            signs = np.array(list(itertools.product((1.0, -1.0), repeat=self.dimension)))
            faces = tuple(_affine(inputs, sign, -sign @ center - radius) for sign in signs)
        else:
            faces = (graph.add([constant(-radius), *(graph.apply("abs", offset) for offset in offsets)]),)
        maximizer = partial(support.of_cross, center, radius)
        return [Piece(lower, upper, inputs, faces, (False,) * len(faces), maximizer, polyhedral=True)]


class Ellipsoid(Domain):
    """The points center + matrix @ v with |v| <= 1, for an invertible square matrix.

    For (u - center)' inv(S) (u - center) <= 1, pass the Cholesky factor of S.
    """

    _shown = ("center", "matrix")

    def __init__(self, center: Any, matrix: Any) -> None:
        self.center = held(center, "The center of an Ellipsoid", 1)
        self.matrix = held(matrix, "The matrix of an Ellipsoid", 2)
        self.dimension = len(self.center)
        if self.matrix.shape != (self.dimension,) * 2:
            raise SipError(
                f"An Ellipsoid in {self.dimension} dimensions needs a square matrix of that order."
            )
        self._check()

    def _parts(self, reader: Reader) -> list[Piece | Array]:
        center, matrix = reader.array(self.center, repr(self)), reader.array(self.matrix, repr(self))
        factors = reciprocal(np.abs(matrix).max(1))  # These take out the units of the coordinates.
        balanced = matrix * factors[:, None]
        reach = np.linalg.norm(balanced, axis=1)
        if not reach.all() or (condition := np.linalg.cond(balanced / reach[:, None])) * tols.NEGLIGIBLE > 1:
            raise SipError(f"The matrix of {self!r} is singular. Use a Ball of lower dimension, and map it.")
        reach *= 1 + (self.dimension + 2) * EPS * (np.count_nonzero(matrix, axis=1) > 1)
        lower, upper = _box_around(self, center, reach / factors)
        inverse, thin = np.linalg.inv(balanced), condition > tols.THIN
        for _ in range(3 * thin):  # Each of Newton's steps squares the inverse's error.
            inverse += precise.product(-inverse, balanced, np.eye(self.dimension)) @ inverse
        inverse *= factors
        graph, inputs = Graph(), coordinates(self.dimension)
        rows = zip(inverse, precise.product(-center[None], inverse.T)[0], strict=True)
        rim = graph.add([constant(-1.0), *(graph.power(_affine(inputs, *row), 2.0) for row in rows)])
        maximizer = partial(support.of_thin_ellipsoid if thin else support.of_ellipsoid, center, matrix)
        return [Piece(lower, upper, inputs, (rim,), (False,), maximizer)]


class Simplex(Domain):
    """The vectors of `dimension` nonnegative numbers that add up to 1."""

    _shown = ("dimension",)

    def __init__(self, dimension: int) -> None:
        if not isinstance(dimension, (int, np.integer)) or dimension < 1:
            raise SipError(f"A Simplex takes its number of coordinates, at least 1, not {dimension!r}.")
        self.dimension = int(dimension)

    def _parts(self, reader: Reader) -> list[Piece | Array]:
        ones, inputs = np.ones(self.dimension), coordinates(self.dimension)
        total = _affine(inputs, ones, -1.0)
        return [Piece(0 * ones, ones, inputs, (total,), (True,), support.of_simplex, polyhedral=True)]


class Polytope(Domain):
    """The points u with matrix @ u <= bounds."""

    _shown = ("matrix", "bounds")
    _known: tuple[bytes, Polyhedron] | None = None
    """The numbers that were last read, and their set, whose box takes two linear programs a coordinate."""

    def __init__(self, matrix: Any, bounds: Any) -> None:
        self.matrix = held(matrix, "A Polytope's matrix", 2)
        self.bounds = held(bounds, "A Polytope's bounds", 1)
        if len(self.matrix) != len(self.bounds):
            raise SipError(
                f"A Polytope with {len(self.matrix)} rows needs as many bounds, not {len(self.bounds)}."
            )
        self.dimension = self.matrix.shape[1]
        self._check()

    def _parts(self, reader: Reader) -> list[Piece | Array]:
        matrix, bounds = reader.array(self.matrix, repr(self)), reader.array(self.bounds, repr(self))
        numbers = matrix.tobytes() + bounds.tobytes()
        if (known := self._known) is None or known[0] != numbers:
            known = self._known = numbers, Polyhedron.of(matrix, bounds, reader.deadline)
        (lower, upper), inputs = known[1].box, coordinates(self.dimension)
        slanted = np.count_nonzero(matrix, axis=1) > 1  # The box stands for the other rows.
        faces = tuple(_affine(inputs, a, -b) for a, b in zip(matrix[slanted], bounds[slanted], strict=True))
        if faces:
            exact = known[1].farthest if np.isfinite(upper - lower).all() else None
            piece = Piece(lower, upper, inputs, faces, (False,) * len(faces), exact, True)
        else:
            piece = _rounded_box(self, *box_of_rows(matrix, bounds))
        rows, columns = (matrix * ~slanted[:, None]).nonzero()
        sides = zip(columns.tolist(), matrix[rows, columns].tolist(), bounds[rows].tolist(), strict=True)
        return [replace(piece, ends=tuple({piece.inputs[k]: a, ONE: -b} for k, a, b in sides))]


class Points(Domain):
    """A finite set: a list of numbers, or of points with d coordinates each."""

    _shown = ("points",)

    def __init__(self, points: Any) -> None:
        self.points = held(points, "The list of Points", 1, 2)
        self.scalar = self.points.ndim == 1
        self.dimension = 1 if self.scalar else self.points.shape[1]
        self._check()

    def _parts(self, reader: Reader) -> list[Piece | Array]:
        return [reader.array(self.points, repr(self)).reshape(-1, self.dimension)]
