"""Points of convex sets that go farthest in given directions (N, d). They solve affine rows exactly."""

from collections.abc import Callable, Sequence

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array
from pyomo_sip.errors import SipError


def of_box(lower: Array, upper: Array, directions: Array) -> Array:
    return np.where(directions > 0, upper, lower)


def of_ellipsoid(center: Array, matrix: Array | float, directions: Array) -> Array:
    """For center + matrix @ (the unit ball); `matrix` may be a radius."""
    inner = np.dot(directions, matrix)
    inner = inner / np.maximum(np.abs(inner).max(1, keepdims=True), tols.TINY)
    lengths = np.linalg.norm(inner, axis=1, keepdims=True)
    return center + np.dot(inner / np.where(lengths > 0, lengths, 1.0), np.transpose(matrix))


def of_cross(center: Array, radius: float, directions: Array) -> Array:
    """For the ball of the 1-norm."""
    corner = of_simplex(np.abs(directions))
    return center + radius * corner * np.sign(directions)


def of_simplex(directions: Array) -> Array:
    return (np.arange(directions.shape[1]) == directions.argmax(1)[:, None]).astype(float)


def of_polytope(matrix: Array, bounds: Array, directions: Array) -> Array:
    """For matrix @ u <= bounds. The result is infinite in a direction in which the set has no end."""
    from scipy.optimize import linprog

    tight = {f"{side}_feasibility_tolerance": tols.SIMPLEX_FEASIBILITY for side in ("primal", "dual")}
    points, options = [], tight | {"presolve": False}
    for direction in directions:
        cost = -direction / max(np.abs(direction).max(), tols.TINY)
        found = linprog(cost, matrix, bounds, bounds=(None, None), method="highs-ds", options=options)
        if found.status == 2:
            raise SipError("The Polytope is empty: no point satisfies all its rows. Check their signs.")
        if found.status not in (0, 3):
            raise SipError(f"The Polytope's rows are too badly scaled to work with: {found.message}")
        points.append(found.x if found.status == 0 else np.where(direction > 0, np.inf, -np.inf))
    return np.array(points).reshape(directions.shape)


def of_product(parts: Sequence[tuple[int, Callable[[Array], Array]]], directions: Array) -> Array:
    """For a product of sets, each given by its dimension and its own maximizer."""
    blocks = np.split(directions, np.cumsum([size for size, _ in parts])[:-1], axis=1)
    return np.hstack([maximizer(block) for (_, maximizer), block in zip(parts, blocks, strict=True)])


def of_user(maximizer: Callable[[Array], Array], directions: Array) -> Array:
    nonzero = np.where(directions.any(1, keepdims=True), directions, 1.0)
    found = np.asarray(maximizer(nonzero), dtype=np.float64)
    if found.shape != directions.shape or not np.isfinite(found).all():
        raise SipError(
            "A Region's maximizer must return finite points of the directions' shape "
            f"{directions.shape}, not {found.shape}."
        )
    return found
