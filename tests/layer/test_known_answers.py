"""One suite of known answers, over every method and back end."""

import math

import pyomo.environ as pyo
import pytest
from layer.known_problems import LOW_DIMENSIONAL, NARROW, PROBLEMS, kissing_number, small_variance
from layer.small_models import assert_brackets, assert_optimal, close, needs_glpk

import pyomo_sip as sip

EACH = pytest.mark.parametrize("problem", PROBLEMS)
GLPK = pytest.param("glpk", marks=needs_glpk)


@EACH
def test_the_defaults_give_a_feasible_point_and_a_proof(problem):
    m, value = problem()
    result = sip.solve(m)
    assert_optimal(result, value)
    # For the kissing number, the rounding of an interval proof would cost more than `tol`.
    assert result.proved or problem not in LOW_DIMENSIONAL or problem is kissing_number
    assert pyo.value(m.cost) == close(result.objective, 1e-11)
    assert result.violation <= 1e-13 * max(1, abs(value))


@EACH
@pytest.mark.parametrize(("method", "backend"), [("cutting_plane", "highs"), ("exchange", "clarabel")])
def test_the_other_method_and_the_other_back_end(problem, method, backend):
    m, value = problem()
    assert_optimal(sip.solve(m, method=method, backend=backend, prove=problem in NARROW and "auto"), value)


@pytest.mark.parametrize("method", ["exchange", "cutting_plane", "grid"])
@pytest.mark.parametrize("backend", ["clarabel", "appsi_highs", GLPK])
@pytest.mark.parametrize("problem", PROBLEMS[::7])
def test_every_method_on_every_back_end(problem, method, backend):
    m, value = problem()
    points = 50 if method == "grid" else None
    result = sip.solve(m, method=method, backend=backend, points=points, prove=False)
    (assert_brackets if points else assert_optimal)(result, value)


@EACH
def test_a_grid_gives_a_valid_bracket(problem):
    m, value = problem()
    result = sip.solve(m, method="grid", points=150, prove=problem in NARROW and "auto")
    assert result.status in ("optimal", "limit"), result
    assert_brackets(result, value)
    # A variance far below the grid's spacing leaves its master without a solution.
    assert math.isfinite(result.lower) or math.isfinite(result.upper) or problem is small_variance, result


@EACH
def test_the_dual_and_its_dual_have_the_same_value(problem):
    m, value = problem()
    for _ in range(2):
        sense, m = m.cost.sense, sip.dualize(m)
        assert m.cost.sense == -sense
        assert_optimal(sip.solve(m, prove=problem in NARROW and "auto"), value)


@pytest.mark.parametrize("problem", [*LOW_DIMENSIONAL, *PROBLEMS[-2:]])
def test_strong_duality_is_shown(problem):
    report = sip.check_duality(problem()[0])
    assert (report.strong, report.closed_cone) == (True, True), report
