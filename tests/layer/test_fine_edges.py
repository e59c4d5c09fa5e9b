"""Brackets stay true where rows are nearly parallel, and where a box ends between floats."""

import math
from fractions import Fraction

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import assert_optimal, supremum
from scipy import sparse

import pyomo_sip as sip
from pyomo_sip.domains.base import Reader
from pyomo_sip.outer.wedges import _nearly_opposite


def wedge(size, bounds):
    """Whole numbers with x > y meet the row only from y = size on."""
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(0, 1))
    m.x, m.y = (pyo.Var(within=pyo.Integers, bounds=bounds) for _ in range(2))
    m.row = pyo.Constraint(expr=size * m.x <= (size + 1) * m.y)
    return m


@pytest.mark.parametrize("size", [1e5, 1e8, 3e8, 1e10, 1e12])
def test_the_tip_of_a_thin_wedge(size):
    m = wedge(size, (0, 4 * size))
    m.cost, m.gap = pyo.Objective(expr=m.y), sip.ForAll(m.t, expr=m.x - m.y >= m.t * (1 - m.t))
    result = sip.solve(m)
    assert result.lower <= size <= result.upper
    assert result.status == "optimal" if size == 1e5 else "nearly parallel" in result.message


@pytest.mark.parametrize("bounds", [(0, 1e12), (0, None), (None, None)])
def test_a_thin_wedge_that_spares_a_binary(bounds):
    m = wedge(1e12, bounds)
    m.z = pyo.Var(within=pyo.Binary)
    m.cost, m.gap = pyo.Objective(expr=m.z), sip.ForAll(m.t, expr=m.x - m.y + m.z >= m.t * (1 - m.t))
    result = sip.solve(m)
    assert result.lower <= 0 <= result.upper


def test_a_wedge_that_another_row_cuts_short_is_harmless():
    m = wedge(1e10, (0, None))
    m.z, m.cap = pyo.Var(within=pyo.Binary), pyo.Constraint(expr=m.x + 2 * m.y <= 50)
    m.cost, m.gap = pyo.Objective(expr=m.z), sip.ForAll(m.t, expr=m.x - m.y + m.z >= m.t * (1 - m.t))
    assert_optimal(sip.solve(m), 1)


def test_a_row_of_whole_numbers_is_not_met_by_rounding():
    m = wedge(1, (0, 10))
    m.hair = pyo.Constraint(expr=1e15 * m.x >= 1e15 + 1)
    m.cost, m.gap = pyo.Objective(expr=m.x), sip.ForAll(m.t, expr=m.x >= m.t * (1 - m.t))
    assert_optimal(sip.solve(m), 2)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("factor", "tilt", "found"),
    [(-7, 1e-9, True), (-7, 1e-13, True), (-7, 0, False), (-7, 1e-4, False), (7, 1e-9, False)],
)
def test_only_rows_that_are_almost_opposite_are_marked(form, factor, tilt, found):
    row = np.array([0.1, 0, -3e5, 2e-4])
    block = form(np.array([row, [1, 1, 0, 0], factor * row * [1, 1, 1 + tilt, 1]]))
    assert _nearly_opposite(block).tolist() == [found, False, found, found]


def highest(domain, height):
    m = pyo.ConcreteModel()
    m.u, m.x = sip.Index(domain), pyo.Var()
    m.cost, m.above = pyo.Objective(expr=m.x), sip.ForAll(m.u, expr=m.x >= height(m.u[0]))
    return sip.solve(m)


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("radius", [1e-3, 3e-4])
@pytest.mark.parametrize(
    "shape",
    [
        lambda r: sip.Ball([1e9], r),
        lambda r: sip.Ball([1e9, 1e9], r, math.inf),
        lambda r: sip.Product(sip.Ball([1e9], r), sip.Interval(0, 1)),
    ],
)
def test_a_ball_that_is_a_box_far_from_0(shape, radius, power):
    result = highest(shape(radius), lambda u: ((u - 1e9) / radius) ** power)
    assert 0.99 < result.lower <= 1 <= result.upper < 1.01


@pytest.mark.parametrize("norm", [1, 2])
def test_a_square_on_a_ball_far_from_0(norm):
    result = highest(sip.Ball([1e9, 1e9], 1e-3, norm), lambda u: ((u - 1e9) / 1e-3) ** 2)
    assert 0.99 < result.lower <= 1 <= result.upper < 1.01


@pytest.mark.parametrize("thirds", [1, 2])
def test_a_polytope_that_is_a_box_far_from_0(thirds):
    domain = sip.Polytope([[3], [-1]], [3e12 + thirds, -1e12])
    (piece,) = domain._resolve(Reader()).pieces
    assert Fraction(piece.upper[0]) > 10**12 + Fraction(thirds, 3)
    result = highest(domain, lambda u: u - 1e12)
    assert result.lower <= thirds / 3 <= result.upper < result.lower + 1e-3


def test_an_ordinary_box_is_not_widened_to_where_its_row_is_undefined():
    result = highest(sip.Polytope([[3], [-1]], [1, 0]), lambda u: 3 * u + pyo.sqrt(1 - 3 * u))
    assert_optimal(result, 1.25)


THIRD = sip.Polytope([[3], [-1]], [1, 0])


@pytest.mark.parametrize(
    ("domain", "function", "value"),
    [
        (sip.Polytope([[0.3], [-1]], [3, 0]), lambda u: pyo.ceil(u[0]), 11),
        (sip.Ball([0.1], 0.9), lambda u: pyo.ceil(u[0]), 2),
        (sip.Ball([-0.1, 0], 0.9, math.inf), lambda u: -pyo.floor(u[0]), 2),
        (THIRD, lambda u: pyo.Expr_if(u[0] > 1 / 3, 1, 0), 1),
        (sip.Product(sip.Interval(0, 1), THIRD), lambda u: pyo.Expr_if(u[1] > 1 / 3, 1, 0), 1),
    ],
)
def test_a_jump_just_past_a_rounded_end_widens_the_bracket(domain, function, value):
    result = sip.solve(supremum(domain, function))
    assert result.lower <= value <= result.upper <= value + 1e-9


@pytest.mark.parametrize(
    ("function", "value"),
    [(lambda u: u[0] + pyo.floor(10 * u[0]), 10 / 3), (lambda u: pyo.Expr_if(u[0] > 1 / 3, -1, u[0]), 1 / 3)],
)
def test_other_jumps_on_a_rounded_box_leave_the_proof(function, value):
    result = sip.solve(supremum(THIRD, function))
    assert_optimal(result, value)
    assert result.proved


def test_the_rounding_of_an_affine_row_widens_the_bracket():
    slope = 1 - 1e-12
    result = sip.solve(supremum(sip.Interval(0, 1e12), lambda t: slope * t - 1e12 + 2))
    assert result.lower <= Fraction(slope) * 10**12 - 10**12 + 2 <= result.upper


@pytest.mark.parametrize("centre", [1e6, 1.7e9, -1.7e9])
def test_a_smooth_minimum_between_two_floats(centre):
    m = pyo.ConcreteModel()
    m.t, m.x = sip.Index(sip.Interval(centre - 1, centre + 1)), pyo.Var(bounds=(-10, 10))
    s = m.t - centre
    m.cost, m.row = pyo.Objective(expr=m.x), sip.ForAll(m.t, expr=m.x * s + s * s + 1e-18 >= 0)
    result = sip.solve(m)
    assert -1e-6 < result.lower <= -2e-9 <= result.upper <= 0
