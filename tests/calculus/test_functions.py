"""Functions as unknowns, calculus in the index, complex rows and arrays.

Values are closed forms, or CVXPY's on a fine grid, to the digits that the tolerance shows.
"""

import numpy as np
import pyomo.environ as pyo
import pytest
from calculus.function_models import on, sample
from layer.small_models import solved

import pyomo_sip as sip


def new(domain, count):
    m = on(domain)
    m.x = pyo.Var(range(count))
    return m


@pytest.mark.parametrize("count, residual", [(200, 2.699653), (5000, 12.86365)])
def test_a_monotone_polynomial(count, residual):
    (t, y), m = sample(count, lambda t: np.tanh(20 * (t - 0.5))), on(0, 1)
    m.f = sip.Polynomial(m.t, degree=10)
    m.rising = sip.ForAll(m.t, expr=sip.derivative(m.f(m.t), m.t) >= 0)
    m.cost = pyo.Objective(expr=sip.sum_squares(m.f(t) - y))
    result = solved(m, residual**2, 2e-6)
    assert np.sum((m.f.solution(t) - y) ** 2) == pytest.approx(result.objective)


def test_a_rising_convex_spline():
    (t, y), m = sample(200, lambda t: np.maximum(2 * t - 1, 0) ** 2), on(0, 1)
    m.f = sip.Spline(m.t, pieces=20, degree=3)
    m.shape = sip.ForAll(m.t, [1, 2], rule=lambda m, order: sip.derivative(m.f(m.t), m.t, order) >= 0)
    m.cost = pyo.Objective(expr=sip.sum_squares(m.f(t) - y))
    solved(m, 1.42456003**2, 1e-7)


def test_a_path_constraint():
    """Bryson and Denham's problem, whose solution is a cubic spline with knots at 1/3 and 2/3."""
    m = on(0, 1)
    m.x = sip.Spline(m.t, pieces=30)
    speed = sip.derivative(m.x(m.t), m.t)
    m.ends = pyo.Constraint([0, 1], rule=lambda m, t: m.x(t) == 0)
    m.speeds = pyo.Constraint([0, 1], rule=lambda m, t: sip.at(speed, m.t, t) == 1 - 2 * t)
    m.path = sip.ForAll(m.t, expr=m.x(m.t) <= 1 / 9)
    m.cost = pyo.Objective(expr=sip.integral(sip.derivative(speed, m.t) ** 2, m.t) / 2)
    solved(m, 4)


def test_a_least_squares_filter_under_a_mask():
    m = new(sip.Interval(0, np.pi), 31)
    m.keep, m.stop = sip.Index(sip.Interval(0, 0.25 * np.pi)), sip.Index(sip.Interval(0.35 * np.pi, np.pi))

    def gain(w):
        return sum(m.x[k] * pyo.cos(k * w) for k in m.x)

    m.flat = sip.ForAll(m.keep, expr=abs(gain(m.keep) - 1) <= 0.01)
    m.quiet = sip.ForAll(m.stop, expr=abs(gain(m.stop)) <= 0.01)
    m.cost = pyo.Objective(expr=sip.integral((gain(m.t) - pyo.Expr_if(m.t <= 0.3 * np.pi, 1, 0)) ** 2, m.t))
    solved(m, 0.0129852, 2e-4, proved=False)


def test_a_filter_with_a_complex_response():
    m = new(sip.Interval(0, 0.12 * np.pi), 32)
    m.stop, m.error = sip.Index(sip.Interval(0.24 * np.pi, np.pi)), pyo.Var()

    def response(w):
        return sum(m.x[k] * sip.cis(-k * w) for k in m.x)

    m.delay = sip.ForAll(m.t, expr=abs(response(m.t) - sip.cis(-8 * m.t)) <= m.error)
    m.quiet = sip.ForAll(m.stop, expr=10 * abs(response(m.stop)) <= m.error)
    m.cost = pyo.Objective(expr=m.error)
    solved(m, 0.067592, 2e-4)


def test_an_array_of_rows():
    m = new(sip.Interval(0, 2), 3)
    m.rows = sip.ForAll(m.t, expr=np.array(m.x) * m.t <= np.array([1, 2, 3]))
    m.gain = pyo.Objective(expr=sum(m.x.values()), sense=pyo.maximize)
    assert solved(m, 3).dual(m.rows[2]).points == pytest.approx([2])
