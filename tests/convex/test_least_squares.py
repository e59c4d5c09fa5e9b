"""Sums of squares: tall, wide, singular and written out, against NumPy's and SciPy's solvers."""

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import assert_optimal, values
from scipy.optimize import nnls

import pyomo_sip as sip


def fit(design, data, cost=sip.sum_squares, **options):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(design.shape[1]), **options)
    m.cost = pyo.Objective(expr=cost(design @ m.x - data))
    return m


def least_residual(design, data):
    return float(np.sum((design @ np.linalg.lstsq(design, data)[0] - data) ** 2))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_a_fit_within_a_band_holds_in_any_units(scale, rng):
    """The value is CVXPY's, on a fine grid."""
    t = rng.random(200)
    data = scale * (np.tanh(20 * (t - 0.5)) + 0.1 * rng.standard_normal(200))
    m = fit(np.polynomial.chebyshev.chebvander(2 * t - 1, 6), data)
    m.t = sip.Index(sip.Interval(0, 1))
    m.band = sip.ForAll(m.t, expr=abs(np.array(sip.chebyshev(m.t, 6)) @ m.x) <= scale)
    result = sip.solve(m)
    assert (result.status, result.proved) == ("optimal", True)
    assert result.objective == pytest.approx(11.526215 * scale**2, rel=1e-6)


DESIGNS = {
    "tall": lambda rng: rng.standard_normal((2000, 6)),
    "mixed units": lambda rng: rng.standard_normal((80, 5)) * [1e-6, 1e-3, 1, 1e3, 1e6],
    "dummy variables": lambda rng: np.column_stack([np.ones(100), np.eye(4)[rng.integers(4, size=100)]]),
    "powers": lambda rng: np.vander(rng.random(300), 7),
    "nearly square": lambda rng: rng.standard_normal((12, 10)),
}


@pytest.mark.parametrize("name", DESIGNS)
@pytest.mark.parametrize(("cost", "power"), [(sip.sum_squares, 1), (sip.norm, 0.5)], ids=["squares", "norm"])
def test_the_bracket_holds_the_least_residual(name, cost, power, rng):
    design = DESIGNS[name](rng)
    data = rng.standard_normal(len(design))
    assert_optimal(sip.solve(fit(design, data, cost)), least_residual(design, data) ** power)


@pytest.mark.parametrize("shape", [(100, 5), (5, 12)])
def test_an_exact_fit_has_the_value_zero(shape, rng):
    design = rng.standard_normal(shape)
    m = fit(design, data := design @ np.arange(shape[1]))
    assert_optimal(sip.solve(m), 0)
    assert np.abs(design @ values(m.x) - data).max() < 1e-8


def test_a_small_residual_of_large_data_keeps_its_leading_digits(rng):
    design = rng.standard_normal((100, 5))
    data = design @ np.arange(5.0) + 1e-5 * rng.standard_normal(100)
    result, least = sip.solve(fit(design, data)), least_residual(design, data)
    assert result.status == "optimal"
    assert result.lower <= least * (1 + 1e-9)
    assert least * (1 - 1e-9) <= result.upper <= least * (1 + 1e-4)


def test_nonnegative_least_squares(rng):
    design, data = rng.standard_normal((60, 30)), rng.standard_normal(60)
    best, residual = nnls(design, data)
    assert_optimal(sip.solve(m := fit(design, data, bounds=(0, None))), residual**2)
    np.testing.assert_allclose(values(m.x), best, atol=1e-8)


def test_a_tall_cone_keeps_a_dual_entry_for_each_residual(rng):
    design, data = rng.standard_normal((300, 4)), rng.standard_normal(300)
    m = pyo.ConcreteModel()
    m.x, m.s = pyo.Var(range(4)), pyo.Var()
    m.cost = pyo.Objective(expr=m.s)
    m.cone = pyo.Constraint(expr=sip.norm(design @ m.x - data) <= m.s)
    result, residual = sip.solve(m), design @ np.linalg.lstsq(design, data)[0] - data
    assert_optimal(result, np.linalg.norm(residual))
    np.testing.assert_allclose(
        result.dual(m.cone), np.append(-1, residual / np.linalg.norm(residual)), atol=1e-9
    )


@pytest.mark.parametrize("observations", [8, 60])
def test_a_covariance_that_is_written_out_is_its_sum_of_squares(observations, rng):
    returns, means = rng.standard_normal((observations, 25)), rng.random(25)
    covariance = returns.T @ returns

    def portfolio(risk):
        m = pyo.ConcreteModel()
        m.x = pyo.Var(range(25), bounds=(0, None))
        m.whole = pyo.Constraint(expr=sum(m.x.values()) == 1)
        m.cost = pyo.Objective(expr=risk(m.x) - means @ m.x)
        return sip.solve(m)

    factored = portfolio(lambda x: sip.sum_squares(returns @ x))
    assert_optimal(
        portfolio(lambda x: sum(covariance[i, j] * x[i] * x[j] for i in x for j in x)), factored.objective
    )
