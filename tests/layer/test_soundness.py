"""Models on which rounding can pass for feasibility. No bracket may be false, open or closed."""

import math

import pyomo.environ as pyo
import pytest
from layer.small_models import (
    assert_bounded,
    assert_brackets,
    assert_optimal,
    minimax,
    moment_model,
    monomials,
    supremum,
)

import pyomo_sip as sip

UNIT = sip.Interval(0, 1)


@pytest.mark.parametrize("factor", [lambda t: 1 + pyo.cos(t), lambda t: (t**2 - 2) ** 2])
def test_a_common_factor_with_an_inexact_zero_forces_nothing(factor):
    m = supremum(sip.Interval(0, 4), lambda t: t)
    m.x.setlb(-5)
    m.above.set_value(factor(m.t) * m.x <= factor(m.t))
    assert_optimal(sip.solve(m), -5)


@pytest.mark.parametrize(("lo", "degree"), [(1e5, 3), (100, 7)])
def test_an_ill_conditioned_feasible_model_is_not_infeasible(lo, degree):
    m = minimax(sip.Interval(lo, lo + 1), lambda t: (t - lo) ** degree, degree, monomials)
    m.e.setub(1e-3)
    result = sip.solve(m)
    assert result.status == "unresolved", result
    assert_brackets(result, 0)


@pytest.mark.parametrize(
    ("domain", "goal", "row", "value"),
    [
        (sip.Interval(-1, 1), lambda t: t, lambda t: pyo.cos(t) - 1, 0),
        (UNIT, lambda t: t, lambda t: t**4 - 2 * t**3 + 1.5 * t**2 - 0.5 * t + 0.0625, 0.5),
        (UNIT, lambda t: pyo.Expr_if(t > 0, 1, 0), lambda t: t, 0),
        (UNIT, lambda t: pyo.Expr_if(t >= 1, -1, 0), lambda t: t - 1, -1),
    ],
    ids=["cosine", "quartic", "open tail", "closed tail"],
)
def test_a_row_that_confines_a_measure_to_one_point(domain, goal, row, value):
    m = moment_model(domain, goal, [1])
    m.row = pyo.Constraint(expr=sip.integral(row(m.t), m.mu) == 0)
    assert_optimal(sip.solve(m), value)


@pytest.mark.parametrize("lo", [-2.2, 0.7])
def test_a_huge_mass_does_not_hide_a_residual(lo):
    m = moment_model(sip.Interval(lo, lo + 1.39), lambda t: t, [], pyo.minimize)
    m.y = pyo.Var(bounds=(0, None))
    m.cost.expr = m.y
    m.first = pyo.Constraint(expr=sip.integral(m.t - lo, m.mu) + m.y == 2.4)
    m.second = pyo.Constraint(expr=sip.integral((m.t - lo) ** 2, m.mu) == 0)
    assert_optimal(sip.solve(m), 2.4)


@pytest.mark.parametrize(("domain", "level"), [(sip.Interval(0, 1e-3), 1e6), (sip.Interval(1e6, 1e6 + 1), 0)])
def test_an_equality_pins_a_coefficient_whose_term_is_tiny(domain, level):
    m = supremum(domain, lambda t: t)
    m.y, m.z = pyo.Var(bounds=(None, 1)), pyo.Var()
    m.above.set_value(m.x + m.z * m.t + m.y * m.t**2 == level)
    m.cost.expr = -m.y
    assert_optimal(sip.solve(m), 0)


def test_an_unattained_value_on_a_second_order_cone():
    m = pyo.ConcreteModel()
    m.x, m.y = pyo.Var(), pyo.Var()
    m.cone = pyo.Constraint(expr=sip.norm([m.y, 1]) <= m.x)
    m.cost = pyo.Objective(expr=m.x - m.y)
    result = sip.solve(m)
    assert_bounded(result, 0, "upper")
    assert result.upper < 1e-4


def test_a_slope_that_oscillates_to_infinity():
    m = supremum(sip.Interval(0, None), lambda t: t)
    m.above.set_value(m.x * m.t + 1 >= m.t * pyo.sin(m.t))
    result = sip.solve(m)
    assert_bounded(result, 1, "lower")
    assert result.lower > 0.999


@pytest.mark.parametrize(
    "function",
    [lambda t: pyo.Expr_if(t <= 0, 0, -pyo.log(t)), lambda t: -pyo.log(abs(t**2 - 0.5))],
    ids=["beside a jump", "at an irrational point"],
)
def test_a_slow_divergence_is_never_optimal(function):
    try:
        result = sip.solve(supremum(UNIT, function), time_limit=5)
    except sip.SipError as error:
        assert "'above'" in str(error)
    else:
        assert result.status != "optimal", result


def test_a_tall_spike_is_no_pole():
    assert_optimal(sip.solve(supremum(UNIT, lambda t: 1 / (1e-14 + (t - 0.3137) ** 2))), 1e14)


def test_a_spike_is_found_where_the_row_is_zero_on_every_sample():
    m = supremum(UNIT, lambda t: t)
    m.cost.sense = pyo.maximize
    m.above.set_value(m.x * pyo.exp(-(((m.t - 0.37123) / 1e-6) ** 2)) <= 1)
    assert_optimal(sip.solve(m), 1)


def test_a_capped_density_sees_a_narrow_window():
    m = moment_model(UNIT, lambda t: pyo.Expr_if(pyo.inequality(0.3137, t, 0.3138), 1, 0), [1], max_density=2)
    assert_optimal(sip.solve(m), 2e-4)


@pytest.mark.parametrize("tiny", [1e-20, 1e-200])
def test_a_row_with_tiny_coefficients_does_not_lose_the_measure(tiny):
    m = moment_model(UNIT, lambda t: t, [1])
    m.idle = pyo.Constraint(expr=(-0.003, sip.integral(tiny * (1 + m.t), m.mu), 0.003))
    assert_optimal(sip.solve(m), 1)


def test_a_semicircle_is_fitted_up_to_its_ends():
    """With s = t^2 this is the square root on [0, 1] by a line."""
    assert_optimal(sip.solve(minimax(sip.Interval(-1, 1), lambda t: pyo.sqrt(1 - t**2), 2)), 1 / 8)


def test_integers_whose_best_assignment_touches():
    m = supremum(sip.Interval(0, 2 * math.pi), lambda t: t)
    m.k = pyo.Var([0, 1], within=pyo.Integers)
    m.above.set_value(m.k[0] * pyo.cos(m.t) + m.k[1] * pyo.sin(m.t) <= 5)
    m.cost.expr = -3 * m.k[0] - 4 * m.k[1]
    assert_optimal(sip.solve(m), -25)


@pytest.mark.parametrize("mean", [0.3, 0.625])
def test_a_variance_of_zero_confines_the_measure_to_its_mean(mean):
    m = moment_model(UNIT, lambda t: -abs(t - mean), [1, mean, mean**2])
    assert_optimal(sip.solve(m), 0)
    assert m.mu.atoms.points == pytest.approx([mean], abs=1e-12)
    assert sip.check_duality(m).strong is True


@pytest.mark.parametrize("backend", ["highs", "clarabel"])
def test_the_rounding_of_pi_is_no_certificate_of_infeasibility(backend):
    # At t = 1 the row reads 0 >= sin(float(pi)). The quotient sin(pi t) / (t (1 - t)) peaks at 1/2.
    m = supremum(UNIT, lambda t: t)
    m.above.set_value(m.x * m.t * (1 - m.t) >= pyo.sin(math.pi * m.t))
    assert_optimal(sip.solve(m, backend=backend), 4)


@pytest.mark.parametrize("backend", ["highs", "clarabel"])
def test_a_huge_mass_at_a_zero_does_not_close_a_gap(backend):
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(-0.07, 1.93))
    m.mu, m.y = sip.Measure(m.t), pyo.Var(within=pyo.NonNegativeReals)
    m.cost = pyo.Objective(expr=m.y)
    m.first = pyo.Constraint(expr=sip.integral(m.t + 0.07, m.mu) + m.y == 2.24)
    m.second = pyo.Constraint(expr=sip.integral(m.t**2 + 0.14 * m.t + 0.07**2, m.mu) == 0)
    assert_optimal(sip.solve(m, backend=backend), 2.24)


def test_an_affine_row_in_thousands_of_dimensions_is_exact():
    result = sip.solve(supremum(sip.Ball([0] * 4900, 1), sum))
    assert_optimal(result, 70)
    assert result.proved
    with pytest.raises(sip.SipError, match="20001 dimensions"):
        sip.Index(sip.Ball([0] * 20_001, 1))


@pytest.mark.parametrize("offset", [1e8, 1e12, 1e14])
def test_an_affine_row_far_from_zero_is_not_met_by_its_own_size(offset):
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(offset, offset + 1))
    m.x, m.y = pyo.Var(), pyo.Var(bounds=(None, 1))
    m.cost = pyo.Objective(expr=m.y, sense=pyo.maximize)
    m.over = sip.ForAll(m.t, expr=m.x + m.y * m.t >= 0)
    m.under = sip.ForAll(m.t, expr=m.x + m.y * m.t <= 0)
    assert_optimal(sip.solve(m), 0)
