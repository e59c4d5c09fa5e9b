"""Points of convex sets that go farthest in given directions (N, d). They solve affine rows exactly."""

from collections.abc import Callable, Sequence

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array
from pyomo_sip.domains import precise
from pyomo_sip.domains.polytope import Polyhedron
from pyomo_sip.errors import SipError


def of_box(lower: Array, upper: Array, directions: Array) -> Array:
    return np.where(directions > 0, upper, lower)


def of_ellipsoid(center: Array, matrix: Array | float, directions: Array) -> Array:
    """For center + matrix @ (the unit ball); `matrix` may be a radius."""
    return center + np.dot(_unit_rows(np.dot(directions, matrix)), np.transpose(matrix))


def of_thin_ellipsoid(center: Array, matrix: Array, directions: Array) -> Array:
    """The same for a matrix that is so nearly singular that the terms of its products cancel."""
    return precise.product(_unit_rows(precise.product(directions, matrix)), matrix.T, center)


def _unit_rows(rows: Array) -> Array:
    rows = rows / np.maximum(np.abs(rows).max(1, keepdims=True), tols.TINY)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1.0)


def of_cross(center: Array, radius: float, directions: Array) -> Array:
    """For the ball of the 1-norm."""
    corner = of_simplex(np.abs(directions))
    return center + radius * corner * np.sign(directions)


def of_budget(center: Array, deviation: Array, budget: float, directions: Array) -> Array:
    """The coordinates that gain most use their whole deviation, and the next one what is left."""
    order, shares = np.argsort(-np.abs(directions) * deviation, axis=1), np.empty(directions.shape)
    np.put_along_axis(shares, order, np.clip(budget - np.arange(len(center)), 0.0, 1.0), axis=1)
    return center + deviation * shares * np.sign(directions)


def of_simplex(directions: Array) -> Array:
    return (np.arange(directions.shape[1]) == directions.argmax(1)[:, None]).astype(float)


def of_polytope(matrix: Array, bounds: Array, directions: Array) -> Array:
    """For a bounded set matrix @ u <= bounds. Pickles of earlier releases name this function."""
    return Polyhedron.of(matrix, bounds).farthest(directions)


def of_product(parts: Sequence[tuple[int, Callable[[Array], Array]]], directions: Array) -> Array:
    """For a product of sets, each given by its dimension and its own maximizer."""
    blocks = np.split(directions, np.cumsum([size for size, _ in parts])[:-1], axis=1)
    return np.hstack([maximizer(block) for (_, maximizer), block in zip(parts, blocks, strict=True)])


def of_user(maximizer: Callable[[Array], Array], directions: Array) -> Array:
    nonzero = np.where(directions.any(1, keepdims=True), directions, 1.0)
    try:
        found = np.asarray(maximizer(nonzero), dtype=np.float64)
    except Exception as error:
        raise SipError(
            f"A Region's maximizer raised {error!r} on directions of shape {directions.shape}. It must "
            "return a point for each."
        ) from error
    if found.shape != directions.shape or not np.isfinite(found).all():
        raise SipError(
            "A Region's maximizer must return finite points of the directions' shape "
            f"{directions.shape}, not {found.shape}."
        )
    return found
