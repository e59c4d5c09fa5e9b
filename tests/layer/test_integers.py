"""Mixed-integer models, against enumeration."""

import functools
import itertools
import math

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import (
    assert_optimal,
    close,
    dot,
    minimax,
    moment_model,
    monomials,
    needs_glpk,
    supremum,
    tube,
    values,
)

import pyomo_sip as sip

UNIT = sip.Interval(0, 1)
BACKENDS = ["highs", "clarabel", "appsi_highs", pytest.param("glpk", marks=needs_glpk)]


def integer_fit(scale):
    m = minimax(UNIT, lambda t: scale * pyo.exp(t), 2, monomials)
    m.c.domain = pyo.Integers
    return m


@functools.cache
def best_integer_fit(scale):
    t = np.linspace(0, 1, 20_001)
    nearest = np.polynomial.polynomial.polyfit(t, scale * np.exp(t), 2).round()
    trials = nearest + np.array(list(itertools.product(range(-2, 3), repeat=3)))
    return np.abs(trials @ np.vander(t, 3, increasing=True).T - scale * np.exp(t)).max(1).min()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("method", ["exchange", "cutting_plane"])
def test_a_fit_with_integer_coefficients(method, backend):
    scale = 40 if backend == "highs" else 7
    m = integer_fit(scale)
    result = sip.solve(m, method=method, backend=backend)
    assert result.status == "optimal", result
    assert result.objective == close(best_integer_fit(scale), 1e-7)
    assert (values(m.c) == values(m.c).round()).all()


@pytest.mark.parametrize("options", [{"method": "grid", "points": 3}, {"max_rounds": 1}], ids=str)
def test_the_bracket_holds_at_a_limit(options):
    result, value = sip.solve(integer_fit(40), **options), best_integer_fit(40)
    assert result.lower - 1e-7 <= value <= result.upper + 1e-7


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("form", ["for-all", "cone", "cone by cuts"])
def test_a_robust_knapsack(seed, form):
    rng = np.random.default_rng(seed)
    gain, weight, spread = rng.uniform(1, 5, (3, 8))
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(8), within=pyo.Binary)
    m.cost = pyo.Objective(expr=dot(gain, m.x.values()), sense=pyo.maximize)
    if form == "for-all":
        m.u = sip.Index(sip.Ball(np.zeros(8), 1))
        m.fits = sip.ForAll(m.u, expr=sum((weight[k] + spread[k] * m.u[k]) * m.x[k] for k in m.x) <= 17)
    else:
        m.fits = pyo.Constraint(
            expr=dot(weight, m.x.values()) + sip.norm(spread[k] * m.x[k] for k in m.x) <= 17
        )
    choices = np.array(list(itertools.product((0, 1), repeat=8)))
    allowed = choices @ weight + np.linalg.norm(choices * spread, axis=1) <= 17
    result = sip.solve(m, backend="highs" if "cuts" in form else "auto")
    assert_optimal(result, (choices @ gain)[allowed].max())


def test_integers_in_a_conic_for_all():
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(-2, 2))
    m.k, m.r = pyo.Var([0, 1], within=pyo.Integers), pyo.Var()
    m.inside = sip.ForAll(m.t, expr=sip.norm([m.k[0] - m.t, m.k[1] - m.t**2]) <= m.r)
    m.cost = pyo.Objective(expr=m.r)
    assert_optimal(sip.solve(m), math.sqrt(8))


@pytest.mark.parametrize("target", [0.9, 2.3, 3.7])
def test_an_integer_mean_of_a_measure(target):
    m = moment_model(sip.Interval(0, 5), lambda t: (t - target) ** 2, [1], pyo.minimize)
    m.k = pyo.Var(within=pyo.Integers)
    m.mean = pyo.Constraint(expr=sip.integral(m.t, m.mu) == m.k)
    assert_optimal(sip.solve(m), (round(target) - target) ** 2)
    assert m.k.value == round(target)
    assert m.mu.atoms.points == close([round(target)])


def test_binaries_that_switch_measures_and_for_alls():
    m = pyo.ConcreteModel()
    m.t = sip.Index(UNIT)
    m.on, m.x = pyo.Var([1, 2, 3], within=pyo.Binary), pyo.Var()
    m.mu = sip.Measure(m.t, [1, 2, 3])
    m.mass = pyo.Constraint([1, 2, 3], rule=lambda m, k: sip.integral(1, m.mu[k]) <= m.on[k])
    m.fee = sip.ForAll(m.t, expr=m.x >= sum(m.on[k] * k**2 for k in m.on) * m.t * (1 - m.t))
    gains = sum(sip.integral(0.6 * k * pyo.sin(3 * m.t), m.mu[k]) for k in m.on)
    m.cost = pyo.Objective(expr=gains - m.x, sense=pyo.maximize)
    assert_optimal(sip.solve(m), 0.35 + 0.2)
    assert list(values(m.on)) == [1, 1, 0]


@pytest.mark.parametrize(("peak", "value"), [(2.5, 3), (3, 3), (3 + 1e-7, 4), (3 - 1e-7, 3), (-0.5, 0)])
def test_rounding_up_respects_a_tiny_excess(peak, value):
    m = supremum(UNIT, lambda t: peak - (t - 0.3) ** 2)
    m.x.domain = pyo.Integers
    assert_optimal(sip.solve(m), value)


def test_a_spike_decides_the_integer():
    m = supremum(UNIT, lambda t: 0.5 + pyo.exp(-(((t - 0.777123) / 1e-7) ** 2)))
    m.x.domain = pyo.Integers
    result = sip.solve(m)
    assert_optimal(result, 2)
    assert result.proved


def test_no_integer_point_in_a_feasible_relaxation():
    m = tube(0.2)
    m.a.domain = pyo.Integers
    m.b.domain = pyo.Integers
    assert sip.solve(m).status == "infeasible"
    m.a.domain = pyo.Reals
    assert_optimal(sip.solve(m), 0.8)


def test_an_unbounded_integer_model():
    m = supremum(UNIT, pyo.sin)
    m.x.domain, m.cost.sense = pyo.Integers, pyo.maximize
    result = sip.solve(m)
    assert result.status == "unbounded"
    assert m.x.value >= 1


def test_an_unbounded_relaxation_without_an_integer_point_is_not_unbounded():
    m = supremum(UNIT, pyo.sin)
    m.cost.sense = pyo.maximize
    m.k = pyo.Var(within=pyo.Integers)
    m.half = sip.ForAll(m.t, expr=(0.2, m.k + m.t / 10, 0.8))
    m.link = pyo.Constraint(expr=m.x >= m.k)
    assert sip.solve(m).status == "infeasible"


def test_an_integer_gap_example_is_not_misreported():
    m = pyo.ConcreteModel()
    m.t = sip.Index(UNIT)
    m.k, m.y = pyo.Var(within=pyo.Integers, bounds=(-1, 1)), pyo.Var()
    m.cost = pyo.Objective(expr=m.k)
    m.c = sip.ForAll(m.t, expr=m.t * m.k + m.t**2 * m.y >= 0)
    assert_optimal(sip.solve(m), 0)


def test_a_dual_suffix_stays_empty_and_says_why(caplog):
    m = integer_fit(7)
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    result = sip.solve(m)
    assert result.status == "optimal"
    assert not m.dual
    assert "integer" in caplog.text
    with pytest.raises(sip.SipError, match="integer"):
        result.dual(m.over)
    m.c.fix()
    sip.solve(m)
    assert m.dual[m.under].masses.sum() + m.dual[m.over].masses.sum() == close(-1)


def test_a_domain_with_holes_is_refused():
    m = supremum(UNIT, pyo.sin)
    m.odd = pyo.Set(initialize=[1, 3, 7])
    m.x.domain = m.odd
    with pytest.raises(sip.SipError, match="'x'"):
        sip.solve(m)
