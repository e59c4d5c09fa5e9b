"""The exponential and power cones, against their definitions and against Moreau's decomposition."""

from decimal import Decimal, getcontext

import numpy as np
import pytest

from pyomo_sip.cones import Exponential, Power, Rotated

CONES = [Exponential(3), Exponential(3).dual, Rotated(3), Rotated(6)]
CONES += [Power(3, alpha) for alpha in (0.01, 0.3, 0.5, 0.9)]
pytestmark = [pytest.mark.parametrize("cone", CONES, ids=repr), pytest.mark.filterwarnings("ignore")]
getcontext().prec = 60


def vectors(cone, count=400):
    """Entries of like sizes, of very different sizes, and some that are 0."""
    rng = np.random.default_rng(0)
    found = rng.standard_normal((count, cone.size))
    found[::2] *= 10.0 ** rng.integers(-12, 3, found[::2].shape)
    return found * (rng.random(found.shape) > 0.1)


def contains(cone, vector, slack=0):
    """By the definition, in 60 digits. `slack` is a share of the bound."""
    x, y, *rest = map(Decimal, vector)
    if cone.name == "dual_exponential":
        x, y = x - y, -x
    if "exponential" in cone.name:
        (z,) = rest
        if y <= 0 or z <= 0:
            return y == 0 and x <= 0 <= z
        return x / y - (z / y).ln() <= Decimal(slack) * (1 + abs(x / y))
    a, length = Decimal(cone.alpha), sum(z * z for z in rest).sqrt()
    if x <= 0 or y <= 0:
        return min(x, y) == 0 == length
    return length <= (1 + Decimal(slack)) * (x / a.sqrt()) ** a * (y / (1 - a).sqrt()) ** (1 - a)


def test_the_margin_is_within_its_stated_error(cone):
    found = vectors(cone)
    found = found[found.any(1)]
    margins, errors = cone.margin(found), cone.margin_error(found, 0 * found)
    for vector, margin, error in zip(found, margins, errors, strict=True):
        for sign, inside in ((-1, True), (1, False)):
            step = Decimal(margin) + sign * Decimal(error)
            moved = [Decimal(v) - step * Decimal(e) for v, e in zip(vector, cone.center, strict=True)]
            assert contains(cone, moved) == inside, vector


def test_the_deepest_cut_attains_the_margin_and_is_no_steeper_than_stated(cone):
    found = vectors(cone)
    cuts, sizes = cone.deepest_cuts(found), np.linalg.norm(found, axis=1)
    assert (np.abs((cuts * found).sum(1) - cone.margin(found)) <= 1e-13 * sizes).all()
    cuts = np.vstack([cuts, cone.first_cuts()])
    assert np.allclose(cuts @ cone.center, 1)
    assert np.linalg.norm(cuts, axis=1).max() <= cone.lipschitz
    assert cone.dual.margin(cuts).min() >= -1e-14


def test_a_vector_splits_into_orthogonal_members_of_the_cone_and_its_dual(cone):
    found = vectors(cone)
    inner, outer, sizes = cone.project(found), cone.dual.project(-found), np.linalg.norm(found, axis=1)
    assert (np.linalg.norm(inner - outer - found, axis=1) <= 1e-12 * sizes).all()
    assert (np.abs((inner * outer).sum(1)) <= 1e-12 * sizes**2).all()
    assert all(contains(cone, member, 1e-13) for member in inner)


def test_a_step_along_the_tangents_stays_in_the_cone_to_second_order(cone):
    members = cone.project(np.random.default_rng(1).standard_normal((100, cone.size)))
    steps = 1e-6 * cone.tangents(members) @ np.random.default_rng(2).uniform(-1, 1, cone.size)
    assert cone.margin(members + steps).min() >= -1e-11
    assert np.linalg.matrix_rank(cone.tangents(cone.center[None])[0]) == cone.size
