"""The published problems, locally and globally. Their sources are in `published_problems.py`."""

import math

import numpy as np
import pytest
from nonlinear.published_problems import PUBLISHED

import pyomo_sip as sip


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_local_solve_reaches_the_best_value_at_a_feasible_point(name):
    problem, m = PUBLISHED[name], PUBLISHED[name].model()
    result = sip.solve(m)
    assert (result.status, result.proved, result.lower) == ("local", True, -math.inf), result
    assert result.upper == pytest.approx(problem.value, rel=10.0 ** (1 - problem.digits) + 1e-12)
    x, line = np.array([v.value for v in m.x.values()]), np.linspace(*problem.interval or (0, 7), 200_001)
    t = line if problem.interval else x[:2, None] + x[2] * np.array([np.cos(line), np.sin(line)])
    assert np.max(problem.rows(np, x, t)) <= 0
    assert np.abs(problem.equalities(np, x, t)).max(initial=0) <= 1e-12


@pytest.mark.parametrize("name", sorted(PUBLISHED.keys() - {"mitsos_dp"}))
def test_a_global_solve_closes_the_bracket(name):
    problem = PUBLISHED[name]
    result = sip.solve(problem.model(), backend="scip", tol=1e-6)
    assert (result.status, result.proved) == ("optimal", True), result
    assert result.lower <= problem.value == pytest.approx(result.upper, rel=1e-8)
    assert result.upper - result.lower <= 1e-6 * max(abs(problem.value), 1)


def test_scip_is_not_believed_where_it_returns_10_for_8():
    result = sip.solve(PUBLISHED["mitsos_dp"].model(), backend="scip", tol=1e-6)
    assert (result.status, result.lower, result.objective) == ("local", -math.inf, pytest.approx(8))
    assert "'rows[0]' may reach" in result.message
