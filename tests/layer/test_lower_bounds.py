"""Multipliers bound the value only if they can be made exact, and rewrites act only on what was checked."""

import math

import pyomo.environ as pyo
import pytest
from layer.small_models import assert_brackets, assert_optimal, dot

import pyomo_sip as sip

UNIT = sip.Interval(0, 1)
RUNGE = (3 - 5**0.5) / 5
"""The error of the best parabola for 1 / (1 + 4 s^2) on [-1, 1]."""


def model(domain, count, **options):
    m = pyo.ConcreteModel()
    m.t, m.x = sip.Index(domain), pyo.Var(range(count), **options)
    return m


def assert_no_false_claim(result, value):
    assert result.status in ("optimal", "unresolved"), result
    assert_brackets(result, value)


def fit_over_time(start, width, coefficients=lambda m: [m.x[k] for k in range(3)], domain=None, **options):
    m = model(domain or sip.Interval(start, start + width), 6, **options)
    m.error, s = pyo.Var(), (m.t - start - width / 2) / (width / 2)
    parabola = sum(c * m.t**k for k, c in enumerate(coefficients(m)))
    m.close = sip.ForAll(m.t, expr=abs(1 / (1 + 4 * s**2) - parabola) <= m.error)
    m.cost = pyo.Objective(expr=m.error)
    return m


@pytest.mark.parametrize("width", [1, 60, 600, 86_400])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bounds": (-1e30, 1e30)},
        {"bounds": (0, None), "coefficients": lambda m: [m.x[k] - m.x[k + 3] for k in range(3)]},
        {"bounds": (-1, None), "coefficients": lambda m: [-m.x[0], m.x[1], -m.x[2]]},
    ],
    ids=["free", "huge box", "split", "one-sided"],
)
def test_a_fit_over_unix_time_gets_no_bound_from_what_floats_cannot_see(width, options):
    result = sip.solve(fit_over_time(1.7e9, width, **options))
    assert_no_false_claim(result, RUNGE)
    assert result.status == "optimal" or "sip.chebyshev" in result.message


@pytest.mark.parametrize("step", [1, 15, 60, 150, 3600])
def test_nor_does_a_fit_at_five_timestamps(step):
    times = sip.Points([1.7e9 + step * k for k in range(5)])
    assert_no_false_claim(sip.solve(fit_over_time(1.7e9, 4 * step, domain=times)), 0.15)


@pytest.mark.parametrize("gap", [1e-9, 1e-13])
def test_a_row_without_terms_does_not_hide_nearly_equal_columns(gap):
    m = model(UNIT, 3)
    m.copy = pyo.Constraint(expr=m.x[2] == m.x[1])
    m.above = sip.ForAll(m.t, expr=m.x[0] + (1 + gap) * m.x[1] >= 8 * m.t * (1 - m.t))
    m.cost = pyo.Objective(expr=m.x[0] + m.x[1])
    assert sip.solve(m).lower == -math.inf


def test_the_same_fit_near_zero_is_proved():
    result = sip.solve(fit_over_time(3, 2))
    assert_optimal(result, RUNGE)
    assert result.proved


def test_a_fit_over_unix_time_is_not_called_infeasible():
    m = fit_over_time(1.7e9, 600)
    m.error.setub(0.2)
    assert_no_false_claim(sip.solve(m), RUNGE)


def test_moments_over_unix_time_do_not_admit_any_measure():
    """Mean and variance are those of the middle point, so no mass may lie at the ends."""
    start = 2.0**30
    m = model(sip.Interval(start - 8, start + 8), 0)
    m.mu = sip.Measure(m.t)
    m.moments = pyo.Constraint(range(3), rule=lambda m, k: sip.integral(m.t**k, m.mu) == start**k)
    m.spread = pyo.Objective(expr=sip.integral(abs(m.t - start), m.mu), sense=pyo.maximize)
    assert_no_false_claim(sip.solve(m), 0)


@pytest.mark.parametrize("excess", [1e-10, 1e-12, 1e-13, 1e-14])
@pytest.mark.parametrize("lower", [0, -3, None])
def test_nearly_equal_columns_leave_a_model_unbounded(excess, lower):
    m = model(UNIT, 2)
    m.x[1].setlb(lower)
    m.cost = pyo.Objective(expr=m.x[0] + m.x[1])
    m.row = sip.ForAll(m.t, expr=m.x[0] + (1 + excess) * m.x[1] >= 8 * m.t * (1 - m.t))
    assert sip.solve(m).lower == -math.inf


@pytest.mark.parametrize(
    "functions",
    [
        lambda t: [1, 1, t],
        lambda t: [1, pyo.sin(t) ** 2, pyo.cos(t) ** 2],
        lambda t: [1, t * (1 - t), t, t**2],
        lambda t: [1, 0.1 * t, 0.3 * t],
    ],
)
def test_functions_that_are_truly_dependent_keep_their_proof(functions):
    """The least value at 1/2 of a function above 1 - (t - 1/2)^2."""
    m = model(UNIT, 4)
    m.cost = pyo.Objective(expr=dot(functions(0.5), list(m.x.values())[: len(functions(0.5))]))
    above = sum(f * m.x[k] for k, f in enumerate(functions(m.t)))
    m.row = sip.ForAll(m.t, expr=above >= 1 - (m.t - 0.5) ** 2)
    result = sip.solve(m)
    assert_optimal(result, 1)
    assert result.proved


def test_nearly_parallel_equalities_are_not_met_by_a_far_point():
    """They give x[1] = 4, though x[1] = 0 misses them by only 2e-13."""
    m = model(UNIT, 2)
    m.first = pyo.Constraint(expr=m.x[0] + m.x[1] == 1)
    m.second = pyo.Constraint(expr=m.x[0] + (1 + 2.0**-44) * m.x[1] == 1 + 2.0**-42)
    m.row, m.cost = sip.ForAll(m.t, expr=m.x[1] >= m.t**2 - 1), pyo.Objective(expr=m.x[1])
    assert_no_false_claim(sip.solve(m), 4)


@pytest.mark.parametrize("best", [[1, 1, 1, 0], [2, -1, 0.5, 1, -2]])
@pytest.mark.parametrize("wave", [pyo.cos, lambda s: pyo.exp(-s)])
def test_a_pinned_row_does_not_turn_idle_bounds_into_equalities(best, wave):
    """`best` is feasible, and t = 0 shows that nothing is cheaper."""
    m = model(UNIT, len(best), bounds=(-10, 10))
    excess = sum(wave(k * m.t) * (m.x[k] - value) for k, value in enumerate(best))
    m.row = sip.ForAll(m.t, expr=(1 - m.t) * (excess + m.t**2) >= 0)
    m.cost = pyo.Objective(expr=sum(m.x.values()))
    assert_optimal(sip.solve(m), sum(best))


@pytest.mark.parametrize("unit", [1, 1e-6])
def test_a_thin_margin_beside_a_jump_is_not_taken_for_a_forced_zero(unit):
    m = model(sip.Interval(0, unit), 2)
    s = m.t / unit
    slack = pyo.Expr_if(s >= 0.25, s - 0.25, 0.5 - s)
    m.row = sip.ForAll(m.t, expr=m.x[0] + m.x[1] * s**3 + slack >= 1)
    m.cost = pyo.Objective(expr=m.x[0] + m.x[1] / 64)
    m.thin = pyo.Constraint(expr=m.cost.expr <= 1 + 1e-6)
    assert_optimal(sip.solve(m), 1)


@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
@pytest.mark.parametrize("cap", ["bound", "shared row", "for-all"])
@pytest.mark.parametrize("top", [1e-6, 10])
@pytest.mark.parametrize("size", [1e9, 1e12, 1e15])
@pytest.mark.parametrize("pinned", [False, True])
def test_a_huge_constant_forces_no_other_row_to_be_tight(pinned, size, top, cap, sense):
    m = model(UNIT, 2, bounds=(0, top if cap == "bound" else None))
    x = m.x[0]
    m.row = sip.ForAll(m.t, expr=x * m.t >= -size * m.t**2 if pinned else x >= -size * pyo.sin(m.t))
    if cap == "shared row":
        m.cap = pyo.Constraint(expr=x + m.x[1] <= top)
    elif cap == "for-all":
        m.cap = sip.ForAll(m.t, expr=x <= top * (1 + m.t**2))
    m.cost = pyo.Objective(expr=x, sense=sense)
    assert_no_false_claim(sip.solve(m), 0 if sense == pyo.minimize else top)


@pytest.mark.parametrize("slack", [1e-13, 1e-14])
def test_a_little_slack_is_not_forced_to_zero(slack):
    m = model(UNIT, 1)
    m.row = sip.ForAll(m.t, expr=m.x[0] * m.t**2 + pyo.cos(m.t) + slack >= 1)
    m.cost = pyo.Objective(expr=m.x[0])
    assert_no_false_claim(sip.solve(m), 0.5 - 2 * math.sqrt((1 + slack - 1) / 24))
