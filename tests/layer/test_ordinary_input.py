"""Slips that get an error with the culprit's name, and Pyomo's less common ways to write ordinary rows."""

import math
import re

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import assert_optimal, close, supremum
from pyomo import dae
from pyomo.core.base.matrix_constraint import MatrixConstraint

import pyomo_sip as sip

UNIT, SQUARE = sip.Interval(0, 1), sip.Box([(0, 1)] * 2)


@pytest.mark.parametrize("cap", [None, 3])
@pytest.mark.parametrize("culprit", ["cost", "second", "coupled"])
def test_an_integrand_that_is_not_finite_names_its_own_component(culprit, cap):
    m = pyo.ConcreteModel()
    m.t, m.s = sip.Index(UNIT), sip.Index(UNIT)
    m.mu = sip.Measure(m.t, max_density=cap)
    parts = {"cost": m.t, "second": m.t**2, "coupled": m.t**3} | {culprit: pyo.log(m.t)}
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 1)
    m.second = pyo.Constraint(expr=sip.integral(parts["second"], m.mu) <= 1)
    m.coupled = sip.ForAll(m.s, expr=sip.integral(m.s * parts["coupled"], m.mu) <= 1)
    m.cost = pyo.Objective(expr=sip.integral(parts["cost"], m.mu))
    with pytest.raises(sip.SipError, match="not finite") as error:
        sip.solve(m)
    assert set(re.findall("'(\\w+)'", str(error.value))) - {"mu"} == {culprit}


@pytest.mark.parametrize("interval", [(1, 1), (0, math.inf), (0, None), (1, 2, 3), 3, ("a", "b")], ids=str)
@pytest.mark.parametrize("polynomials", [sip.chebyshev, sip.legendre])
def test_a_bad_interval_of_polynomials(polynomials, interval):
    with pytest.raises(sip.SipError, match="`interval`"):
        supremum(UNIT, lambda t: polynomials(t, 2, interval=interval)[2])


@pytest.mark.parametrize("tee", ["log.txt", [3]], ids=str)
def test_tee_takes_streams(tee):
    with pytest.raises(sip.SipError, match="`tee`"):
        sip.solve(supremum(UNIT, pyo.sin), tee=tee)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: sip.Region(SQUARE, lambda u: u[0] + u[1]), r"`where`.*u\[0\] \+ u\[1\]"),
        (lambda: sip.Region(SQUARE, lambda u: None), "`where`"),
        (lambda: sip.Region(SQUARE, lambda u: u[5] <= 1), "`where`.*KeyError"),
        (lambda: sip.Region(SQUARE, lambda u: u[0] <= 1, maximizer=lambda d: 1 / 0), "maximizer.*Zero"),
        (lambda: sip.Box([(-1e308, 1e308), (0, 1)]), "Box.*too wide"),
        (lambda: sip.Interval(-1e308, 1e308), "Interval.*too wide"),
        (lambda: sip.Ball([0, 0], 1e308, math.inf), "Ball.*too wide"),
        (lambda: sip.Ball([0, 0], 1e200), "Ball.*range of floats"),
        (lambda: sip.Ellipsoid([0, 0], [[1, 0], [0, 1e-200]]), "Ellipsoid.*range of floats"),
    ],
)
def test_a_bad_domain(make, said):
    with pytest.raises(sip.SipError, match=said):
        sip.solve(supremum(make(), sum))


def test_a_function_that_raises_during_the_solve_is_named_with_the_point():
    def table(t):
        if (t > 0.99).any():
            raise ValueError("beyond the table")
        return t

    with pytest.raises(sip.SipError, match=r"'table'.*beyond the table") as error:
        sip.solve(supremum(UNIT, sip.Function(table)))
    assert float(re.search(r"at \((.*?)\)", str(error.value))[1]) > 0.99
    assert isinstance(error.value.__cause__, ValueError)


def test_a_function_that_fails_only_on_large_batches_is_named():
    def hungry(t):
        if len(t) > 100:
            raise MemoryError
        return t

    with pytest.raises(sip.SipError, match=r"'hungry'.*batch"):
        sip.solve(supremum(UNIT, sip.Function(hungry)))


def ramp():
    """y' = x >= 1 from y(0) = 0, so y(1) is at least 1."""
    m = supremum(UNIT, lambda t: t)
    m.time = dae.ContinuousSet(bounds=(0, 1))
    m.y = pyo.Var(m.time)
    m.slope = dae.DerivativeVar(m.y)
    m.ode = pyo.Constraint(m.time, rule=lambda m, s: m.slope[s] == m.x)
    m.y[0].fix(0)
    m.cost.expr = m.y[1]
    return m


@pytest.mark.parametrize("scheme", ["dae.finite_difference", "dae.collocation"])
def test_a_discretised_dae_model_is_an_ordinary_one(scheme):
    m = ramp()
    pyo.TransformationFactory(scheme).apply_to(m, nfe=4)
    assert_optimal(sip.solve(m), 1)
    assert m.y[0.5].value == close(0.5)


def test_a_dae_model_must_be_discretised_first():
    with pytest.raises(sip.SipError, match=r"'time' is not discretised.*dae\.finite_difference"):
        sip.solve(ramp())


def test_a_matrix_constraint_is_ordinary_rows():
    m = supremum(UNIT, lambda t: t)
    m.y = pyo.Var()
    m.cost.expr += m.y
    # y - x >= 0, x + y <= 10 and x == 2
    m.rows = MatrixConstraint(
        [1, -1, 1, 1, 1], [1, 0, 0, 1, 0], [0, 2, 4, 5], [0, None, 2], [None, 10, 2], [m.x, m.y]
    )
    result = sip.solve(m)
    assert_optimal(result, 4)
    assert np.array(list(result.dual(m.rows).values())) == close([1, 0, 2])
