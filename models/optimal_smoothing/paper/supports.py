"""The set X of allowed shifts: its geometry, and the bound C_b that Proposition 3 derives from it."""

import math
from typing import Any

import numpy as np
import pyomo.environ as pyo
from numpy.typing import NDArray

import pyomo_sip as sip
from optimal_smoothing.checks import Array, positive
from optimal_smoothing.errors import SmoothingError
from optimal_smoothing.paper.radii import Norm, equivalence_constant


def gradient_bound(
    lipschitz: float, support: sip.Domain, norm: Norm = 2, *, density_slope: float = 0
) -> float:
    """Proposition 3's C_b = (C - C_0 m(X)) / C_{*,inf}, for C = `lipschitz` and X = `support`.

    C_0 = `density_slope` bounds how fast the density changes with the input; it is 0 for a constant
    scheme. C_{*,inf} is 1, sqrt(d) and d for the l1, l2 and max norm.
    """
    lipschitz, dimension = positive(lipschitz, "lipschitz", or_zero=True), _dimension(support)
    spent = positive(density_slope, "density_slope", or_zero=True)
    if spent:
        spent *= _volume(support)
    if spent > lipschitz:
        raise SmoothingError(
            f"density_slope must be at most C / m(X) = {lipschitz * density_slope / spent:.6g}, "
            f"not {density_slope:g}: the density alone would use up the Lipschitz constant."
        )
    return (lipschitz - spent) / equivalence_constant(norm, dimension)


def require_dimension(support: sip.Domain, entries: int) -> int:
    """d, checked to be both the support's dimension and the number of the input's entries."""
    if _dimension(support) != entries:
        raise SmoothingError(
            f"The support has dimension {_dimension(support)}, but needs one coordinate for each of the "
            f"input's {entries} entries, as in sip.Box([(-1, 1)] * {entries})."
        )
    return entries


def box_sides(support: sip.Domain, user: str) -> tuple[Array, Array]:
    """The lower and upper corner of a box, for a `user` that works on nothing else."""
    if isinstance(support, sip.Box):
        lower, upper = _numbers(support.sides).T
        if (lower < upper).all() and np.isfinite(upper - lower).all():
            return lower, upper
    raise SmoothingError(
        f"{user} needs a bounded sip.Box or sip.Interval with no flat side, not {support!r}."
    )


def tensor_grid(axes: list[Array]) -> Array:
    """Every combination of one value per axis, shape (k, d). The last axis runs fastest."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def _dimension(support: sip.Domain) -> int:
    if not isinstance(support, sip.Domain):
        raise SmoothingError(f"support must be a domain such as sip.Box([(-1, 1)] * d), not {support!r}.")
    return support.dimension


def _volume(support: sip.Domain) -> float:
    """m(X), the Lebesgue measure."""
    d = support.dimension
    if isinstance(support, sip.Box):
        return math.prod(np.diff(_numbers(support.sides)).ravel().tolist())
    if isinstance(support, sip.Ball):
        power, radius = 1 / float(support.norm), float(_numbers(support.radius))
        if radius == 0:
            return 0.0
        return float(np.exp(d * math.log(2 * radius * math.gamma(1 + power)) - math.lgamma(1 + d * power)))
    raise SmoothingError(
        f"The volume of {support!r} is not known, so density_slope cannot be used. "
        "Leave it out, and pass C - C_0 m(X) in place of C."
    )


def _numbers(held: NDArray[Any]) -> Array:
    """A domain's numbers, with each Pyomo Param at its present value."""
    return np.array([pyo.value(entry) for entry in held.flat], dtype=float).reshape(held.shape)
