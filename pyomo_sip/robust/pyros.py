"""The uncertainty sets of PyROS, as domains."""

from functools import partial
from typing import Any

import numpy as np

from pyomo_sip.arrays import Array
from pyomo_sip.domains.base import Domain
from pyomo_sip.domains.composite import Intersection, Region
from pyomo_sip.domains.shapes import Box, Budget, Ellipsoid, Points, Polytope
from pyomo_sip.errors import SipError
from pyomo_sip.modeling.terms import maximum


def as_domain(given: Any) -> Domain:
    if isinstance(given, Domain):
        return given
    from pyomo.contrib import pyros  # It is slow to import.

    match given:
        case pyros.BoxSet():
            return Box(given.bounds)
        case pyros.PolyhedralSet() | pyros.BudgetSet():
            return Polytope(given.coefficients_mat, given.rhs_vec)
        case pyros.CardinalitySet():
            origin, up = np.asarray(given.origin, float), np.asarray(given.positive_deviation, float)
            return _cardinality(
                origin, up, np.asarray(getattr(given, "negative_deviation", 0 * up), float), given.gamma
            )
        case pyros.AxisAlignedEllipsoidalSet():
            return Ellipsoid(given.center, np.diag(given.half_lengths))
        case pyros.EllipsoidalSet():
            return Ellipsoid(given.center, _root(given.shape_matrix) * np.sqrt(given.scale))
        case pyros.DiscreteScenarioSet():
            return Points(given.scenarios)
        case pyros.IntersectionSet():
            return Intersection(*map(as_domain, given.all_sets))
    raise SipError(
        "The `domain` must be a domain, such as sip.Box(...), or one of PyROS's box, budget, cardinality, "
        f"ellipsoidal, polyhedral, discrete and intersection sets; not a {type(given).__name__}."
    )


def _root(shape: Array) -> Array:
    if np.allclose(shape, shape.T, atol=0.0) and np.linalg.eigvalsh(shape).min() > 0:
        return np.linalg.cholesky(shape)
    raise SipError("The `shape_matrix` of the EllipsoidalSet is not symmetric and positive definite.")


def _cardinality(origin: Array, up: Array, down: Array, budget: float) -> Domain:
    """A Budget whose deviations may differ between up and down."""
    if min(up.min(), down.min(), budget) < 0:
        raise SipError("The CardinalitySet is empty: its gamma or a deviation is negative.")
    if (up == down).all():
        return Budget(origin, up, budget)
    return Region(
        Box(np.column_stack([origin - down, origin + up])), partial(_shares, origin, up, down, budget)
    )


def _shares(origin: Array, up: Array, down: Array, budget: float, point: Any) -> list[Any]:
    sides = zip(point, origin.tolist(), up.tolist(), (-down).tolist(), strict=True)
    shares = [
        maximum([(u - middle) / step for step in steps if step]) for u, middle, *steps in sides if any(steps)
    ]
    return [sum(shares) <= budget]
