"""One suite of known answers, over every method and back end."""

import pyomo.environ as pyo
import pytest
from layer.known_problems import LOW_DIMENSIONAL, PROBLEMS
from layer.small_models import assert_brackets, assert_optimal, close, needs_glpk

import pyomo_sip as sip

EACH = pytest.mark.parametrize("problem", PROBLEMS)
GLPK = pytest.param("glpk", marks=needs_glpk)


@EACH
def test_the_defaults_give_a_feasible_point_and_a_proof(problem):
    m, value = problem()
    result = sip.solve(m, time_limit=20)
    assert_optimal(result, value)
    assert result.proved or problem not in LOW_DIMENSIONAL
    assert pyo.value(m.cost) == close(result.objective, 1e-11)
    assert result.violation <= 1e-13 * max(1, abs(value))


@EACH
@pytest.mark.parametrize(
    ("method", "backend"),
    [
        ("cutting_plane", "highs"),
        ("exchange", "clarabel"),
        ("cutting_plane", "clarabel"),
        pytest.param("exchange", "glpk", marks=needs_glpk),
    ],
)
def test_every_method_and_back_end(problem, method, backend):
    m, value = problem()
    prove = problem in LOW_DIMENSIONAL and "auto"
    assert_optimal(sip.solve(m, method=method, backend=backend, prove=prove, time_limit=20), value)


@pytest.mark.parametrize("problem", PROBLEMS[::5])
@pytest.mark.parametrize("method", ["exchange", "cutting_plane"])
def test_a_solver_with_a_persistent_pyomo_interface(problem, method):
    m, value = problem()
    assert_optimal(sip.solve(m, method=method, backend="appsi_highs", prove=False, time_limit=20), value)


@EACH
@pytest.mark.parametrize("backend", ["highs", "clarabel", GLPK])
def test_a_grid_gives_a_valid_bracket(problem, backend):
    m, value = problem()
    prove = problem in LOW_DIMENSIONAL and "auto"
    result = sip.solve(m, method="grid", points=150, backend=backend, prove=prove, time_limit=20)
    assert result.status in ("optimal", "limit"), result
    assert_brackets(result, value)


@EACH
def test_the_dual_and_its_dual_have_the_same_value(problem):
    m, value = problem()
    for _ in range(2):
        sense, m = m.cost.sense, sip.dualize(m)
        assert m.cost.sense == -sense
        assert_optimal(sip.solve(m, prove=problem in LOW_DIMENSIONAL and "auto", time_limit=20), value)


@EACH
def test_strong_duality_is_shown(problem):
    report = sip.check_duality(problem()[0], time_limit=20)
    assert (report.strong, report.closed_cone) == (True, True), report
