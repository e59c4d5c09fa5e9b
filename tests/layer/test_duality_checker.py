"""The closed-cone test: what it shows, and what it must leave undecided."""

import math

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import (
    assert_bounded,
    assert_optimal,
    moment_model,
    supremum,
    tan_model,
    tangent_model,
    tube,
)

import pyomo_sip as sip

UNIT = sip.Interval(0, 1)


def words(report):
    return " ".join(str(report).split())


def karney(at=0.0, domain=UNIT, floor=-1, shape=lambda s: (s, s**2)):
    """The value is 0, and the dual's is `floor`."""
    m = pyo.ConcreteModel()
    m.t = sip.Index(domain)
    m.x, m.y = pyo.Var(bounds=(floor, None)), pyo.Var()
    m.cost = pyo.Objective(expr=m.x)
    first, second = shape(m.t if m.t.is_indexed() else m.t - at)
    m.row = sip.ForAll(m.t, expr=first * m.x + second * m.y >= 0)
    return m


def hidden_mass():
    """The value is 1, and the dual's is 0."""
    m = pyo.ConcreteModel()
    m.t = sip.Index(UNIT)
    m.y, m.mu = pyo.Var(bounds=(0, None)), sip.Measure(m.t)
    m.cost = pyo.Objective(expr=m.y)
    m.first = pyo.Constraint(expr=sip.integral(m.t, m.mu) + m.y == 1)
    m.second = pyo.Constraint(expr=sip.integral(m.t**2, m.mu) == 0)
    return m


def beside_a_mass_row(m):
    m.s = sip.Index(UNIT)
    m.nu = sip.Measure(m.s)
    m.mass = pyo.Constraint(expr=sip.integral(1, m.nu) == 1)
    m.cost.expr += sip.integral(m.s, m.nu)
    return m


def beside_a_slater_point(m):
    m.z = pyo.Var()
    m.slack = sip.ForAll(m.t, expr=m.z >= -m.t)
    m.cost.expr += m.z
    return m


def maximised(m):
    m.cost.expr, m.cost.sense = -m.cost.expr, pyo.maximize
    return m


GAPS = {
    "a small gap": (lambda: karney(floor=-1e-4), 0, -1e-4),
    "an infinite gap": (lambda: karney(floor=None), 0, -math.inf),
    "shifted": (lambda: karney(2.5, sip.Interval(2.5, 4)), 0, -1),
    "inside": (lambda: karney(0.3, shape=lambda s: (s**2, s**4)), 0, -1),
    "trigonometric": (lambda: karney(shape=lambda s: (pyo.sin(s), 1 - pyo.cos(s))), 0, -1),
    "maximised": (lambda: maximised(karney()), 0, 1),
    "hidden mass": (hidden_mass, 1, 0),
    "beside a mass row": (lambda: beside_a_mass_row(hidden_mass()), 1, 0),
    "beside a Slater point": (lambda: beside_a_slater_point(karney()), 0, -1),
}
CAUSES = {
    "a small gap": "at t = 0 the row of constraint 'row' reads 0 >= 0",
    "shifted": "at t = 2.5",
    "inside": "at t = 0.3",
    "hidden mass": "'second'",
}
BEYOND_REDUCTION = {
    "fractional powers": (lambda: karney(shape=lambda s: (pyo.sqrt(s), s)), 0, -1),
    "in the plane": (lambda: karney(0, sip.Box([(0, 1)] * 2), shape=lambda s: (sum(s), sum(s) ** 2)), 0, -1),
    "at infinity": (lambda: karney(0, sip.Interval(1, None), shape=lambda s: (1 / s, 1 / s**2)), 0, -1),
}


@pytest.mark.parametrize("name", GAPS)
def test_a_gap_is_proved_after_exact_reduction(name):
    report = sip.check_duality(GAPS[name][0]())
    assert report.strong is False, report
    assert report.closed_cone is not True
    assert report.attained is None
    assert CAUSES.get(name, "at t = 0") in words(report)


@pytest.mark.parametrize("name", BEYOND_REDUCTION)
def test_a_gap_is_never_denied(name):
    assert sip.check_duality(BEYOND_REDUCTION[name][0](), time_limit=3).strong is not True


@pytest.mark.parametrize("name", ["an infinite gap", "shifted", "inside", "hidden mass", *BEYOND_REDUCTION])
def test_each_side_of_a_gap_keeps_its_own_value(name):
    build, value, dual_value = (GAPS | BEYOND_REDUCTION)[name]
    primal, dual = sip.solve(build(), time_limit=3), sip.solve(sip.dualize(build()), time_limit=3)
    assert dual.lower - 1e-9 <= dual_value <= dual.upper + 1e-9, dual
    if name in GAPS:
        assert_optimal(primal, value)
        assert dual.status == ("optimal" if math.isfinite(dual_value) else "infeasible"), dual
    else:
        assert_bounded(primal, value, "lower" if name == "fractional powers" else "upper")
        assert_bounded(dual, dual_value, "upper")


def test_a_slater_point_makes_the_dual_attained():
    m = tan_model()
    report = sip.check_duality(m)
    assert (report.strong, report.closed_cone, report.attained) == (True, True, "both")
    for finding in (report.compact, report.continuous, report.feasible, report.finite, report.primal_witness):
        assert (finding.holds, finding.basis) == (True, "proved")
    assert m.x[0].value is None


def test_the_mass_row_is_the_witness_for_a_moment_problem():
    report = sip.check_duality(moment_model(sip.Interval(-1, 1), lambda t: t, [1, 0, 0]))
    assert (report.strong, report.attained) == (True, "primal")
    assert "mass row 'moment[0]'" in words(report)
    assert not report.primal_witness.holds


def test_an_unattained_primal_is_not_called_attained():
    m = sip.dualize(moment_model(sip.Interval(-1, 1), lambda t: t, [1, 0, 0]))
    m.moment[1].fix(0)
    report = sip.check_duality(m)
    assert (report.strong, report.attained) == (True, "dual")


def test_an_unattained_dual_is_no_gap():
    m = supremum(UNIT, lambda t: t)
    m.above.set_value(m.t * m.x >= -(m.t**2))
    report = sip.check_duality(m)
    assert (report.strong, report.attained) == (True, "primal")


def test_a_finite_linear_program_has_no_gap():
    m = pyo.ConcreteModel()
    m.x = pyo.Var(bounds=(1, 1))
    m.cost = pyo.Objective(expr=m.x)
    assert sip.check_duality(m).strong is True
    assert sip.check_duality(karney(domain=sip.Points([0, 0.5, 1]))).strong is True


@pytest.mark.parametrize(
    ("function", "basis"),
    [
        (sip.Function(np.sin, continuous=True), "declared"),
        (sip.Function(np.sin, lipschitz=1), "declared"),
        (lambda t: pyo.sqrt(abs(t - 0.5)), "proved"),
        (lambda t: 1 / (t**2 - t + 0.26), "proved"),
        (lambda t: pyo.Expr_if(t <= 0.5, t, 1 - t), "searched"),
    ],
)
def test_the_basis_of_continuity_is_stated(function, basis):
    report = sip.check_duality(supremum(UNIT, function))
    assert (report.strong, report.continuous.basis) == (True, basis)


@pytest.mark.parametrize(
    "function",
    [
        sip.Function(np.sin),
        lambda t: pyo.Expr_if(t < 0.5, t, 0),
        lambda t: pyo.Expr_if(t == 0.5, 2, t),
        lambda t: pyo.Expr_if(t**2 < 0.5, t, 0),
        lambda t: 2.5 * t - pyo.floor(2.5 * t),
    ],
)
def test_without_continuity_the_theorem_does_not_apply(function):
    report = sip.check_duality(supremum(UNIT, function))
    assert (report.strong, report.closed_cone) == (None, None)
    assert not report.continuous.holds
    assert "Continuity is not established" in words(report)


def test_without_compactness_the_theorem_does_not_apply():
    report = sip.check_duality(supremum(sip.Interval(0, None), lambda t: t / (1 + t)))
    assert (report.compact.holds, report.closed_cone) == (False, None)
    assert report.strong is not False


def test_an_infeasible_or_unbounded_model_is_described():
    infeasible, unbounded = sip.check_duality(tube(0.1)), sip.check_duality(tangent_model(3))
    assert infeasible.feasible.holds is False
    assert (unbounded.feasible.holds, unbounded.finite.holds) == (True, False)
    assert infeasible.strong is not False and unbounded.strong is not False


def test_a_slater_point_that_a_spike_rules_out_is_no_witness():
    m = karney(
        0.4321, shape=lambda s: (1 - pyo.exp(-((s / 1e-6) ** 2)), (1 - pyo.exp(-((s / 1e-6) ** 2))) ** 2)
    )
    assert sip.check_duality(m, time_limit=5).strong is not True
    assert_bounded(sip.solve(m, time_limit=5), 0)
