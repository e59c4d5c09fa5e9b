"""Signed and capped measures, and measures beside for-alls."""

import math
import pickle

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import assert_atoms, assert_brackets, assert_optimal, close, moment_model, tan_model

import pyomo_sip as sip

UNIT = sip.Interval(0, 1)


def test_a_signed_measure_reproduces_what_its_moments_determine():
    m = moment_model(UNIT, lambda t: 1 - 3 * t**2, [1, 2, 4], signed=True)
    assert_optimal(sip.solve(m), -11)
    atoms = m.mu.atoms
    assert [atoms.masses @ atoms.points**k for k in range(3)] == close([1, 2, 4])
    assert atoms.masses.min() < 0
    dual = sip.dualize(m)
    assert_optimal(sip.solve(dual), -11)
    assert dual.mu.equality


def test_a_signed_measure_is_otherwise_unbounded():
    m = moment_model(UNIT, lambda t: t**3, [1, 2, 4], signed=True)
    result = sip.solve(m)
    assert result.status == "unbounded"
    ray = result.certificate[m.mu]
    assert [ray.masses @ ray.points**k for k in range(3)] == close([0, 0, 0])
    assert ray.masses @ ray.points**3 > 1e-6


def test_total_variation_finds_separated_spikes():
    points, masses = np.array([0.2, 0.5, 0.85]), np.array([1.0, -2.0, 0.5])
    m = pyo.ConcreteModel()
    m.t = sip.Index(UNIT)
    m.mu = sip.Measure(m.t, [1, -1])

    @m.Constraint(range(16))
    def data(m, k):
        seen = sum(sign * sip.integral(pyo.cos(math.pi * k * m.t), m.mu[sign]) for sign in m.mu)
        return seen == masses @ np.cos(math.pi * k * points)

    m.cost = pyo.Objective(expr=sum(sip.integral(1, mu) for mu in m.mu.values()))
    assert_optimal(sip.solve(m), 3.5)
    assert_atoms(m.mu[1].atoms, [0.2, 0.85], [1, 0.5], 1e-6)
    assert_atoms(m.mu[-1].atoms, [0.5], [2], 1e-6)


@pytest.mark.parametrize("cap", [1, 1.5, 4, 1000])
def test_a_capped_density_fills_the_top_of_the_interval(cap):
    m = moment_model(UNIT, lambda t: t, [1], max_density=cap)
    result = sip.solve(m)
    assert_optimal(result, 1 - 0.5 / cap)
    assert m.mu.density([1 - 0.5 / cap]) == close([cap])
    assert m.mu.density(np.array([1 - 1.1 / cap, 1.5])) == close([0, 0])
    assert pyo.value(m.cost) == close(result.objective)
    assert sip.verify(m).violation <= 1e-9
    assert pickle.loads(pickle.dumps(m)).mu.density(1 - 0.5 / cap) == close(cap)


def test_the_least_variance_under_a_cap_is_that_of_a_uniform_density():
    m = moment_model(UNIT, lambda t: t**2, [1, 0.4], pyo.minimize, max_density=3)
    result = sip.solve(m)
    assert_optimal(result, 0.16 + 1 / 108)
    assert result.dual(m.moment[1]) == close(0.8, 1e-4)
    assert m.mu.density([0.23, 0.24, 0.56, 0.57]) == close([0, 3, 3, 0])


@pytest.mark.parametrize(
    ("domain", "goal", "cap", "value"),
    [
        (sip.Union(UNIT, sip.Interval(2, 2.25)), lambda t: t, 2, (2.125 + 0.875) / 2),
        (UNIT, lambda t: -abs(t - 0.3), 5, -0.05),
        (UNIT, lambda t: -pyo.sqrt(t), 4, -1 / 3),
        (UNIT, lambda t: pyo.Expr_if(t >= 0.9, 1, 0), 3, 0.3),
        (UNIT, lambda t: pyo.exp(-(((t - 0.3141) / 1e-5) ** 2)), 1e4, 0.1 * math.sqrt(math.pi)),
    ],
    ids=["union", "kink", "root", "jump", "spike"],
)
def test_capped_densities_with_rough_data(domain, goal, cap, value):
    m = moment_model(domain, goal, [1], max_density=cap)
    assert_optimal(sip.solve(m, tol=1e-7), value, 1e-6)


def test_a_capped_density_in_the_plane_fills_a_disc():
    m = moment_model(sip.Box([(-1, 1)] * 2), lambda u: u[0] ** 2 + u[1] ** 2, [], pyo.minimize, max_density=2)
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 1)
    assert_optimal(sip.solve(m, tol=1e-3), 1 / (4 * math.pi), 1e-3)
    assert m.mu.density([[0.1, 0.2], [0.4, 0.4]]) == close([2, 0])


def test_a_cap_follows_its_param_and_can_be_too_low():
    m = pyo.ConcreteModel()
    m.cap = pyo.Param(initialize=2, mutable=True)
    m.part = moment_model(UNIT, lambda t: t, [1], max_density=m.cap)
    assert_optimal(sip.solve(m), 0.75)
    twin = m.clone()
    twin.cap = 0.9
    assert sip.solve(twin).status == "infeasible"
    assert_optimal(sip.solve(m), 0.75)


def test_a_narrow_but_feasible_capped_density_is_not_infeasible():
    m = moment_model(UNIT, lambda t: t, [1, 0.3, 0.09 + 1e-7], max_density=1e4)
    assert_optimal(sip.solve(m), 0.3)


def test_a_capped_measure_beside_a_for_all():
    m = tan_model()
    m.mu = sip.Measure(m.t, max_density=2)
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 1)
    m.cost.expr += sip.integral(m.t, m.mu)
    assert_optimal(sip.solve(m), sip.solve(tan_model()).objective + 0.25)


@pytest.mark.parametrize("cap", [-1, math.nan])
def test_a_bad_cap_is_named(cap):
    with pytest.raises(sip.SipError, match="max_density"):
        sip.solve(moment_model(UNIT, lambda t: t, [1], max_density=cap))


def test_a_cap_is_never_dropped():
    m = moment_model(UNIT, lambda t: t, [1], max_density=2)
    for action in (sip.dualize, pyo.TransformationFactory("sip.discretize").create_using):
        with pytest.raises(sip.SipError, match=r"'mu'.*max_density"):
            action(m)


def test_a_measure_on_two_indices_is_a_transport_plan():
    m = pyo.ConcreteModel()
    m.s, m.t = sip.Index(UNIT), sip.Index(sip.Interval(0, 3))
    m.plan = sip.Measure(m.s, m.t)
    m.rows = pyo.ConstraintList()
    for integrand, moment in ((1, 1), (m.s, 0.25), (m.t, 2)):
        m.rows.add(sip.integral(integrand, m.plan) == moment)
    m.cost = pyo.Objective(expr=sip.integral((m.s - m.t) ** 2 + m.s**2, m.plan))
    assert_optimal(sip.solve(m), 1.75**2 + 0.25**2)
    assert_atoms(m.plan.atoms, [[0.25, 2]], [1])


def test_a_wasserstein_ball_around_data():
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(-5, 5))
    data = [-1.0, 0.5, 2.0]
    m.mu = sip.Measure(m.t, data)
    m.mass = pyo.Constraint(data, rule=lambda m, d: sip.integral(1, m.mu[d]) == 1 / 3)
    m.budget = pyo.Constraint(expr=sum(sip.integral((m.t - d) ** 2, m.mu[d]) for d in data) <= 0.09)
    m.cost = pyo.Objective(expr=sum(sip.integral(m.t, m.mu[d]) for d in data), sense=pyo.maximize)
    assert_optimal(sip.solve(m), 0.5 + 0.3)
    assert_atoms(m.mu[2.0].atoms, [2.3], [1 / 3])


@pytest.mark.parametrize("moments", [[1, 1.5], [1, 0.5, 0.2], [-1], [1, 0.5, 0.25 - 1e-7]], ids=str)
def test_impossible_moments_have_a_separating_polynomial(moments):
    m = moment_model(UNIT, lambda t: t**3, moments)
    result = sip.solve(m)
    assert result.status == "infeasible"
    weights = np.array([result.certificate.get(row, 0.0) for row in m.moment.values()])
    assert np.polyval(weights[::-1], np.linspace(0, 1, 100_001)).max() <= 1e-14 * np.abs(weights).max()
    assert weights @ moments > 0


@pytest.mark.parametrize(
    ("moments", "value"),
    [([1, 0.5, 0.25], 0.125), ([1, 0.3, 0.3], 0.3), ([1, 0], 0), ([1, 1], 1), ([0], 0)],
    ids=str,
)
def test_moments_on_the_boundary_leave_one_measure(moments, value):
    assert_optimal(sip.solve(moment_model(UNIT, lambda t: t**3, moments)), value)


def test_a_measure_without_a_mass_row_is_unbounded():
    m = moment_model(UNIT, lambda t: 0.01 - (t - 0.3) ** 2, [])
    result = sip.solve(m)
    assert result.status == "unbounded"
    ray = result.certificate[m.mu]
    assert (ray.masses >= 0).all()
    assert ray.masses @ (0.01 - (ray.points - 0.3) ** 2) > 0


@pytest.mark.parametrize("options", [{}, {"max_rounds": 1}, {"method": "grid", "points": 4}], ids=str)
def test_with_a_measure_in_a_for_all_the_master_bounds_neither_side(options):
    m = pyo.ConcreteModel()
    m.s, m.t = sip.Index(UNIT), sip.Index(UNIT)
    m.mu, m.v = sip.Measure(m.s), pyo.Var()
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 1)
    payoff = 2 + (m.t - 0.31) ** 2 - 3 * (m.s - 0.57) ** 2 + (m.t - 0.31) * (m.s - 0.57)
    m.gain = sip.ForAll(m.t, expr=sip.integral(payoff, m.mu) >= m.v)
    m.cost = pyo.Objective(expr=m.v, sense=pyo.maximize)
    result = sip.solve(m, **options)
    assert_brackets(result, 2)
    assert math.isfinite(result.upper - result.lower)
    if not options:
        assert_optimal(result, 2)
        assert_atoms(m.mu.atoms, [0.57], [1], 1e-8)
        assert_atoms(result.dual(m.gain), [0.31], [1], 1e-8)


def capped_probability(cap):
    m = pyo.ConcreteModel()
    m.s, m.t = sip.Index(UNIT), sip.Index(UNIT)
    m.mu, m.v = sip.Measure(m.s, max_density=cap), pyo.Var()
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 1)
    m.goal = pyo.Objective(expr=m.v, sense=pyo.maximize)
    return m


@pytest.mark.parametrize("cone", [False, True])
def test_a_capped_density_in_a_for_all_or_a_cone_has_the_greatest_variance(cone):
    # Both rows say that v is at most the variance, which is greatest with the mass packed at both ends.
    m, width = capped_probability(2.5), 0.2
    first, second = sip.integral(m.s, m.mu), sip.integral(m.s**2, m.mu)
    if cone:
        m.row = pyo.Constraint(expr=sip.min_eigenvalue([[1, first], [first, second - m.v]]) >= 0)
    else:
        m.row = sip.ForAll(m.t, expr=sip.integral((m.s - m.t) ** 2, m.mu) >= m.v)
    result = sip.solve(m, tol=1e-6)
    assert_optimal(result, (0.5 - width / 2) ** 2 + width**2 / 12, tol=1e-6)
    assert not result.proved
    assert m.mu.density([0.1, 0.5, 0.9]) == pytest.approx([2.5, 0, 2.5], abs=1e-6)


def test_a_cap_can_make_a_for_all_infeasible():
    m = capped_probability(1)
    m.v.fix(0.1)  # The uniform density, the only one, has variance 1/12.
    m.row = sip.ForAll(m.t, expr=sip.integral((m.s - m.t) ** 2, m.mu) >= m.v)
    assert sip.solve(m).status == "infeasible"
