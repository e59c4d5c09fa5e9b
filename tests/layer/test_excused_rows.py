"""A row that may be missed by rounding hides no conflict that is larger, whatever kind of row it is."""

import math
from fractions import Fraction

import pyomo.environ as pyo
import pytest
from layer.small_models import assert_optimal

import pyomo_sip as sip

UNIT = sip.Interval(0, 1)
SHAPES = {
    "curved": (UNIT, pyo.exp, lambda t: t * t),
    "affine": (UNIT, lambda t: 1 + t, lambda t: t),
    "listed": (sip.Points([0, 0.5, 1]), pyo.exp, lambda t: t * t),
}
"""Each has a domain, a function that rises from 1, and one that rises from 0."""
each_shape = pytest.mark.parametrize("shape", SHAPES)
each_angle = pytest.mark.parametrize("angle", [1e-10, 2e-12, 3e-13, 1e-13])


def solved(domain, cost, rows, **options):
    m = pyo.ConcreteModel()
    m.t, m.x = sip.Index(domain), pyo.Var(range(2), **options)
    m.cost = pyo.Objective(expr=cost(m.x))
    relations = rows(m.x, m.t)
    m.rows = sip.ForAll(m.t, range(len(relations)), rule=dict(enumerate(relations)))
    return sip.solve(m)


def assert_holds(result, value):
    """The model has this value, which is infinite if it is infeasible."""
    slack = 1e-9 * abs(value) if math.isfinite(value) else 0.0
    assert result.status in ("unresolved", "optimal" if math.isfinite(value) else "infeasible"), result
    assert result.lower - slack <= value <= result.upper + slack, result


@each_shape
@each_angle
def test_rows_that_meet_far_away_leave_no_ray(shape, angle):
    domain, from_one, from_zero = SHAPES[shape]

    def rows(x, t):
        return x[0] - x[1] <= from_one(t), (1 + angle) * x[1] <= x[0] + from_zero(t)

    result = solved(domain, lambda x: -x[0], rows, bounds=(0, None))
    assert_holds(result, float(-1 - 1 / (Fraction(1 + angle) - 1)))


@each_shape
@each_angle
def test_rows_that_part_far_away_are_no_contradiction(shape, angle):
    domain, from_one, from_zero = SHAPES[shape]

    def rows(x, t):
        return x[0] - x[1] <= from_zero(t), (1 + angle) * x[0] >= x[1] + from_one(t)

    result = solved(domain, lambda x: x[0], rows, bounds=(0, None))
    assert_holds(result, float(Fraction(from_one(1.0)) / (Fraction(1 + angle) - 1)))


@each_angle
def test_a_sum_of_rows_that_nearly_cancels_forces_no_zero(angle):
    def rows(x, t):
        return x[1] - x[0] + t * t * pyo.exp(t) >= 0, (1 + angle) * x[0] - x[1] >= 1 - t

    assert_holds(solved(UNIT, lambda x: x[0], rows, bounds=(0, None)), float(1 / (Fraction(1 + angle) - 1)))


@each_angle
@pytest.mark.parametrize("rate", [2, 100])
def test_the_rounding_of_an_atoms_place_is_no_contradiction(angle, rate):
    def rows(x, t):
        steep = pyo.exp(rate * t)
        return (x[1] - x[0]) * steep == 0, ((1 + angle) * x[0] - x[1] - 1) * steep >= 0

    assert_holds(solved(UNIT, lambda x: x[0], rows, bounds=(0, None)), float(1 / (Fraction(1 + angle) - 1)))


@each_angle
def test_a_row_whose_weights_vanish_is_not_met_by_breaking_a_bound(angle):
    def rows(x, t):
        return [(x[0] - (1 + angle)) * pyo.exp(t) >= 0]

    assert_holds(solved(UNIT, lambda x: x[0], rows, bounds=(0, 1)), math.inf)


@each_shape
def test_rows_that_are_parallel_still_give_their_certificates(shape):
    domain, from_one, from_zero = SHAPES[shape]

    def band(sign):
        return lambda x, t: (x[0] - x[1] <= from_zero(t), x[0] >= x[1] + sign * from_one(t))

    assert solved(domain, lambda x: -x[0], band(-1), bounds=(0, None)).status == "unbounded"
    assert solved(domain, lambda x: x[0], band(1), bounds=(0, None)).status == "infeasible"


@each_shape
@pytest.mark.parametrize("lower", [0, 1.7e12])
def test_a_bound_is_not_given_up_for_a_for_all(shape, lower):
    domain, _, from_zero = SHAPES[shape]
    result = solved(
        domain, lambda x: x[0], lambda x, t: [x[0] >= 1.7e12 + from_zero(t)], bounds=(lower, 1.7e12)
    )
    assert_holds(result, math.inf)


@pytest.mark.parametrize(("peak", "excess"), [(lambda t: t, 1e-12), (lambda t: pyo.sin(3 * t), 1e-14)])
def test_an_integer_may_touch_a_row_but_not_cross_it(peak, excess):
    def least(excess):
        return solved(UNIT, lambda x: x[0], lambda x, t: [x[0] >= peak(t) + excess], within=pyo.Integers)

    assert_optimal(least(0), 1)
    assert_holds(least(excess), 2)


def test_an_equality_of_two_nearly_equal_functions_forces_both_weights_to_zero():
    def rows(x, t):
        return [x[0] * pyo.exp(t) == x[1] * pyo.exp((1 + 1e-11) * t)]

    assert_holds(solved(UNIT, lambda x: -x[0], rows, bounds=(0, 1)), 0)


@pytest.mark.parametrize(
    ("start", "row", "value"),
    [
        (0, lambda x, t: x * t <= -pyo.sin(t) - 1e-17, math.inf),
        (0, lambda x, t: x * (pyo.sin(t) + 1e-17) <= t, 0),
        (1e-17, lambda x, t: x * pyo.sin(t) <= t - 1e-17, 0),
        (0, lambda x, t: x * t * t <= -(pyo.sin(t) ** 2) - 1e-17 * t, math.inf),
    ],
)
def test_a_tiny_coefficient_beside_a_forced_zero_counts(start, row, value):
    result = solved(sip.Interval(start, 1), lambda x: -x[0], lambda x, t: [row(x[0], t)], bounds=(-10, 10))
    assert result.status in ("optimal", "unresolved", "infeasible")
    assert result.lower - 1e-12 <= value <= result.upper + 1e-12, result


def test_a_point_so_large_that_a_conflict_of_constants_is_rounding():
    """The for-all asks that x0 + x1 be at most -1/3 and at least 2."""
    m = pyo.ConcreteModel()
    m.t, m.x = sip.Index(UNIT), pyo.Var(range(2))
    total = m.x[0] + m.x[1]
    m.cost = pyo.Objective(expr=m.x[0] + 1.00000001 * m.x[1])
    m.finite = pyo.Constraint(expr=-m.x[0] - 1.00000002 * m.x[1] <= -2)
    m.row = sip.ForAll(m.t, expr=m.t * (3 * m.x[0] + 3 * m.x[1] + 1) + (1 - m.t) * (2 - total) <= 0)
    assert sip.solve(m).upper == math.inf
