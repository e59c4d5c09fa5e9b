"""The answer does not depend on units, shifts or the scale of a row; and an open bracket gives its cause."""

import math

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import TAN, assert_optimal, moment_model, supremum
from layer.test_lower_bounds import model

import pyomo_sip as sip


@pytest.mark.parametrize("scale", [1, 1e-6, 1e6])
def test_a_half_line_beside_a_free_direction_of_no_cost(scale):
    m = model(sip.Interval(0, None), 4)
    s = m.t / scale
    m.row = sip.ForAll(m.t, expr=m.x[0] + m.x[1] * s >= 2 * s - s**2)
    m.same = pyo.Constraint(expr=m.x[2] == m.x[3])
    m.cost = pyo.Objective(expr=m.x[0] + m.x[1] + m.x[2] - m.x[3])
    assert_optimal(sip.solve(m), 1)


@pytest.mark.parametrize(
    "weight", [lambda t: pyo.exp(-t), lambda t: pyo.exp(-(t**2) / 50), lambda t: (1 + t) ** -12, pyo.exp]
)
def test_a_row_under_a_weight(weight):
    m = model(sip.Interval(0, 100), 1)
    m.row = sip.ForAll(m.t, expr=m.x[0] * weight(m.t) >= m.t * weight(m.t))
    m.cost = pyo.Objective(expr=m.x[0])
    assert_optimal(sip.solve(m), 100)


def test_a_contact_deep_under_a_decaying_weight():
    """The tangent of the square root at 64."""
    m = model(sip.Interval(1, 100), 2)
    weight = pyo.exp(-m.t)
    m.row = sip.ForAll(m.t, expr=weight * (m.x[0] + m.x[1] * m.t) >= weight * pyo.sqrt(m.t))
    m.cost = pyo.Objective(expr=m.x[0] + 64 * m.x[1])
    assert_optimal(sip.solve(m), 8)


@pytest.mark.parametrize("mean", [1e-9, 1, 1e9, 3e12])
def test_a_measure_with_any_mean(mean):
    m = model(sip.Interval(0, None), 0)
    m.mu = sip.Measure(m.t)
    m.moments = pyo.Constraint([0, 1], rule=lambda m, k: sip.integral(m.t**k, m.mu) == mean**k)
    m.cost = pyo.Objective(expr=sip.integral((m.t / mean) ** 2, m.mu))
    assert_optimal(sip.solve(m), 1)


def test_a_differentiator_whose_best_error_is_below_rounding():
    m = model(sip.Interval(0, 0.01), 6)
    response = sum(m.x[k] * pyo.sin(2 * math.pi * (k + 0.5) * m.t) for k in range(5))
    m.close = sip.ForAll(m.t, expr=abs(response - m.t) <= m.x[5] * m.t)
    m.cost = pyo.Objective(expr=m.x[5])
    assert_optimal(sip.solve(m, prove=False), 0)


@pytest.mark.parametrize("least", [None, 0])
def test_a_low_pass_filter_whose_best_ripple_is_below_rounding(least):
    m = model(sip.Interval(0, 0.1), 60)
    m.f, m.ripple = sip.Index(sip.Interval(0.4, 0.5)), pyo.Var(bounds=(least, None))
    passed, stopped = (sum(m.x[k] * pyo.cos(2 * math.pi * k * f) for k in m.x) for f in (m.t, m.f))
    m.passes = sip.ForAll(m.t, expr=abs(passed - 1) <= m.ripple)
    m.stops = sip.ForAll(m.f, expr=abs(stopped) <= m.ripple)
    m.cost = pyo.Objective(expr=m.ripple)
    assert_optimal(sip.solve(m, prove=False), 0)


def test_a_constant_that_cancels_the_objective_changes_no_status():
    m = model(sip.Interval(0, 1), 1)
    m.row = sip.ForAll(m.t, expr=m.x[0] >= 1e8 * pyo.sin(3 * m.t))
    m.cost = pyo.Objective(expr=m.x[0] - 1e8)
    assert_optimal(sip.solve(m), 0, scale=1e8, tol=1e-14)


def test_a_message_about_measures_speaks_of_the_model_and_not_of_its_dual():
    """Only the point mass at 0.3 has these moments, if the float 0.09 allows any."""
    result = sip.solve(moment_model(sip.Interval(-1, 1), pyo.exp, [1, 0.3, 0.09]))
    if result.status == "optimal":
        assert result.objective == pytest.approx(math.exp(0.3), rel=1e-7)
    else:
        assert "measure" in result.message or "no feasible point" in result.message
        assert "unbounded" not in result.message


def test_a_model_without_measures_is_not_told_about_one():
    """The least x[0] is 0, and no point attains it."""
    m = model(sip.Box([(0, 1)] * 2), 2)
    s = m.t[0] + m.t[1]
    m.row = sip.ForAll(m.t, expr=s * m.x[0] + s**2 * m.x[1] >= 0)
    m.floor, m.cost = pyo.Constraint(expr=m.x[0] >= -1), pyo.Objective(expr=m.x[0])
    result = sip.solve(m)
    assert result.status == "unresolved"
    assert "no point was found that satisfies constraint 'row' strictly" in result.message
    assert "measure" not in result.message


@pytest.mark.parametrize(
    ("domain", "function", "reason"),
    [
        (sip.Interval(0, 1), sip.Function(np.sin), "Function 'sin' has no `lipschitz` bound"),
        (sip.Box([(0, 1)] * 9), lambda u: pyo.sin(sum(u)), "has more than 8 dimensions"),
    ],
)
def test_an_answer_that_is_not_proved_says_why(domain, function, reason):
    result = sip.solve(supremum(domain, function))
    assert (result.status, result.proved) == ("optimal", False)
    assert reason in result.message


@pytest.mark.parametrize("shift", [0, 1e5, -1.7e9])
def test_a_shifted_index_keeps_its_digits_and_its_dual(shift):
    m = model(sip.Interval(shift, shift + 1), 3)
    s = m.t - shift
    m.cost = pyo.Objective(expr=m.x[0] + m.x[1] / 2 + m.x[2] / 3)
    m.above = sip.ForAll(m.t, expr=m.x[0] + m.x[1] * s + m.x[2] * s**2 >= pyo.tan(s))
    for result in (sip.solve(m), sip.solve(sip.dualize(m))):
        assert_optimal(result, TAN)
        assert result.proved


def test_an_affine_row_on_a_ball_far_from_zero():
    center = [1e8, -3e7]
    result = sip.solve(
        supremum(sip.Ball(center, 1), lambda u: 3 * (u[0] - center[0]) + 4 * (u[1] - center[1]))
    )
    assert result.status in ("optimal", "unresolved")
    assert result.lower - 1e-9 <= 5 <= result.upper + 1e-9


@pytest.mark.parametrize("unit", [1e-6, 0.01, 1, 1e4])
def test_a_half_line_whose_row_has_no_terms_at_the_optimum(unit):
    m = model(sip.Interval(0, None), 2, bounds=(-10, 10))
    s = m.t / unit
    m.row = sip.ForAll(m.t, expr=m.x[0] + m.x[1] * s >= -((s - 1) ** 2) * (s - 3) ** 2)
    m.cost = pyo.Objective(expr=m.x[0] + m.x[1])
    assert_optimal(sip.solve(m), 0)
