"""Limits on time, rounds and size. Whatever stops a solve, its bracket stays valid."""

import itertools
import math
import time

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import (
    TAN,
    assert_brackets,
    assert_optimal,
    close,
    minimax,
    moment_model,
    supremum,
    tan_model,
    values,
)

import pyomo_sip as sip

UNIT = sip.Interval(0, 1)
RUNGE = 0.00903933109982349


def runge_model(target=lambda t: 1 / (1 + 25 * t**2)):
    return minimax(sip.Interval(-1, 1), target, 20)


def endless_model():
    """Its optimal measure has a density, so no finite set of points closes the bracket at 5/2."""
    m = pyo.ConcreteModel()
    m.s, m.t = sip.Index(sip.Interval(0, 3)), sip.Index(sip.Interval(0, 3))
    m.mu = sip.Measure(m.s)
    m.cost = pyo.Objective(expr=sip.integral(1, m.mu), sense=pyo.maximize)
    m.potential = sip.ForAll(m.t, expr=sip.integral(pyo.exp(-abs(m.s - m.t)), m.mu) <= 1)
    return m


@pytest.fixture
def clock(monkeypatch):
    """A clock that advances by a millisecond whenever it is read, so that limits are exact and repeatable."""
    ticks = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: next(ticks) / 1000)
    return time.perf_counter


@pytest.fixture
def slow_clock(monkeypatch):
    """A second per reading, so that a back end, which keeps real time, never runs out first."""
    ticks = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: float(next(ticks)))
    return time.perf_counter


def test_each_call_gets_its_own_time_limit_for_the_whole_loop(slow_clock):
    solver = pyo.SolverFactory("sip")
    for _ in range(2):
        start = slow_clock()
        results = solver.solve(endless_model(), timelimit=30, prove=False)
        assert results.solver.termination_condition == pyo.TerminationCondition.maxTimeLimit
        assert 20 <= slow_clock() - start <= 40
        assert results.rounds > 2
        assert_brackets(results, 2.5)
        assert results.objective is not None


def test_the_time_limit_covers_the_proof(slow_clock):
    def identity(u):
        return pyo.sin(sum(u)) ** 2 + pyo.cos(sum(u)) ** 2

    start = slow_clock()
    result = sip.solve(supremum(sip.Box([(0, 9)] * 4), identity), prove=True, time_limit=30)
    assert 25 <= slow_clock() - start <= 40
    assert not result.proved
    assert_brackets(result, 1)


@pytest.mark.parametrize("milliseconds", [0, 1, 2, 3, 5, 8, 13, 21, 34, 55])
@pytest.mark.parametrize(
    ("build", "value"),
    [(runge_model, RUNGE), (lambda: sip.dualize(tan_model()), TAN)],
    ids=["for-all", "measure"],
)
def test_the_bracket_is_valid_whenever_time_runs_out(build, value, milliseconds, clock):
    result = sip.solve(build(), time_limit=milliseconds / 1000)
    assert result.status in ("limit", "optimal"), result
    assert_brackets(result, value)


@pytest.mark.parametrize("method", ["exchange", "cutting_plane"])
@pytest.mark.parametrize("rounds", [1, 2])
def test_a_limit_on_rounds_returns_a_feasible_point_and_a_finite_bracket(rounds, method):
    m = runge_model()
    result = sip.solve(m, max_rounds=rounds, method=method, tol=1e-12)
    assert result.status in ("limit", "optimal")
    assert result.rounds <= rounds
    assert_brackets(result, RUNGE)
    assert math.isfinite(result.lower)
    t = np.linspace(-1, 1, 20_001)
    error = np.abs(np.polynomial.chebyshev.chebval(t, values(m.c)) - 1 / (1 + 25 * t**2)).max()
    assert error <= m.e.value == close(result.upper)


def test_an_open_bracket_is_finite_where_both_sides_have_a_witness():
    result = sip.solve(endless_model(), max_rounds=3)
    assert result.status == "limit"
    assert_brackets(result, 2.5)
    assert result.upper - result.lower < 0.1


@pytest.mark.parametrize("points", [2, 3, 11, 101])
def test_a_grid_is_measured_honestly(points):
    result = sip.solve(tan_model(), method="grid", points=points)
    assert result.status == "limit"
    assert_brackets(result, TAN)
    assert points < 3 or result.upper - result.lower < 4 / points**2


def test_a_grid_that_holds_the_contact_points_is_optimal():
    assert_optimal(sip.solve(minimax(UNIT, lambda t: t**2, 1), method="grid", points=5), 1 / 8)


def test_an_infeasible_grid_says_nothing_of_the_model():
    result = sip.solve(moment_model(UNIT, lambda t: t, [1, 0.3, 0.091]), method="grid", points=3)
    assert result.status == "limit"
    assert_brackets(result, 0.3)


@pytest.mark.parametrize("calls", [1, 2, 4, 8, 16, 24, 32, 48])
def test_ctrl_c_at_any_moment_keeps_a_valid_result(calls):
    count = itertools.count(1)

    def runge(t):
        if next(count) == calls:
            raise KeyboardInterrupt
        return 1 / (1 + 25 * t**2)

    try:
        result = sip.solve(runge_model(lambda t: sip.Function(runge, size=1, tensors=False)(t)[0]))
    except KeyboardInterrupt:
        pytest.fail("The interrupt was not caught.")
    assert result.status == "optimal" or "interrupted" in result.message
    assert_brackets(result, RUNGE)


def test_ctrl_c_keeps_the_best_point_so_far():
    class Impatient:
        def write(self, text):
            if text.split()[:1] == ["2"]:
                raise KeyboardInterrupt

        def flush(self):
            pass

    m = endless_model()
    result = sip.solve(m, tee=Impatient(), time_limit=20)
    assert result.status == "limit"
    assert "interrupted" in result.message
    assert_brackets(result, 2.5)
    assert m.mu.atoms.masses.sum() == close(result.objective)
    assert result.lower > 2.4


@pytest.mark.parametrize("points", [10**9, (10**5, 10**5)])
def test_a_huge_grid_is_refused(points):
    m = supremum(sip.Box([(0, 1)] * 2), lambda u: u[0] * u[1])
    with pytest.raises(sip.SipError, match="limit"):
        sip.solve(m, method="grid", points=points)
    with pytest.raises(sip.SipError, match="limit"):
        pyo.TransformationFactory("sip.discretize").create_using(m, points=points)


def test_a_huge_coupled_grid_is_refused():
    with pytest.raises(sip.SipError, match="points"):
        sip.solve(endless_model(), method="grid", points=100_000)
    with pytest.raises(sip.SipError, match="points"):
        pyo.TransformationFactory("sip.discretize").create_using(endless_model(), points=100_000)


def test_a_grid_in_many_dimensions_keeps_to_its_size():
    m = supremum(sip.Box([(0, 1)] * 40), lambda u: sum(c * (1 - c) for c in u))
    assert pyo.TransformationFactory("sip.discretize").create_using(m, points=100).nconstraints() <= 200


def test_a_huge_product_is_refused():
    domain = sip.Product(*[sip.Union(UNIT, sip.Interval(2, 3))] * 30)
    with pytest.raises(sip.SipError, match="limit"):
        sip.solve(supremum(domain, sum))


def nested(depth):
    def function(t):
        for _ in range(depth):
            t = pyo.sin(t)
        return t

    return function


def test_an_expression_deeper_than_pythons_stack_is_solved():
    value = 1.0
    for _ in range(1100):
        value = math.sin(value)
    assert_optimal(sip.solve(supremum(UNIT, nested(1100)), prove=False), value)


def test_a_very_deep_expression_is_refused():
    with pytest.raises(sip.SipError, match=r"'above'.*deep"):
        sip.solve(supremum(UNIT, nested(100_000)))
