"""Models that are degenerate or large in their own way, against closed forms."""

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.dae import ContinuousSet

import pyomo_sip as sip


def assert_optimal(result, expected):
    assert result.status == "optimal"
    assert result.objective == pytest.approx(expected, rel=1e-7, abs=1e-9)


@pytest.mark.parametrize("mean", [1e4, 1e8])
def test_scarfs_newsvendor_with_a_large_demand(mean):
    m, spread = pyo.ConcreteModel(), mean / 5
    m.demand, m.order = sip.Index(sip.Interval(0, None)), pyo.Var(bounds=(0, None))
    known = sip.Moments(m.demand, [(m.demand, mean), (m.demand**2, mean**2 + spread**2)])
    m.cost = pyo.Objective(expr=sip.worst_case(m.order - 3 * sip.minimum(m.order, m.demand), known))
    assert_optimal(sip.solve(m, time_limit=20), spread * 2**0.5 - 2 * mean)


@pytest.mark.parametrize(("dimension", "order", "norm"), [(3, 1, 2), (3, 1, 1), (10, 2, 2), (3, 2, 3)])
def test_wasserstein_cvar_on_the_whole_space(dimension, order, norm):
    """Most samples lie on the flat piece of the loss. At order 1, the worst mass may escape to infinity."""
    samples, m = np.random.default_rng(1).normal(0.05, 0.1, (20, dimension)), pyo.ConcreteModel()
    m.u, m.threshold = sip.Index(sip.Box([(None, None)] * dimension)), pyo.Var()
    loss = m.threshold + 5 * sip.maximum(-sum(m.u[k] for k in range(dimension)) - m.threshold, 0)
    m.risk = pyo.Objective(expr=sip.worst_case(loss, sip.Wasserstein(m.u, samples, 0.02, order, norm)))
    expected = np.sort(-samples.sum(1))[-4:].mean() + 0.02 * 5 ** (1 / order) * dimension ** (1 - 1 / norm)
    assert_optimal(result := sip.solve(m, time_limit=20), expected)
    worst, threshold = result.dual(m.risk), m.threshold.value
    mean = worst.masses @ (threshold + 5 * np.maximum(-worst.points.sum(1) - threshold, 0))
    assert mean == pytest.approx(expected, abs=1e-5)


def test_a_slack_row_that_binds_at_infinity_has_a_dual():
    m = pyo.ConcreteModel()
    m.u, m.x = sip.Index(sip.Box([(0, None)] * 2)), pyo.Var()
    m.gain = pyo.Objective(expr=m.x, sense=pyo.maximize)
    m.row = sip.ForAll(m.u, expr=m.u[0] * (m.x - 1) <= 1)
    atoms = sip.solve(m).dual(m.row)
    assert atoms.masses @ atoms.points[:, 0] == pytest.approx(1)


def test_a_decision_rule_that_is_switched_off_on_an_ellipsoid():
    """The dear source alone must follow the total demand, whose greatest value is a norm."""
    usual, m = 100 + 30 * np.sin(np.arange(5)), pyo.ConcreteModel()
    m.demand = pyo.Param(range(5), initialize=dict(enumerate(usual)), mutable=True)
    m.cheap, m.dear = (pyo.Var(range(5), bounds=(0, None)) for _ in range(2))
    m.open = pyo.Var(domain=pyo.Binary)
    m.met = pyo.Constraint(range(5), rule=lambda m, k: m.cheap[k] + m.dear[k] >= m.demand[k])
    m.capacity = pyo.Constraint(expr=sum(m.cheap.values()) <= 900 * m.open)
    m.cost = pyo.Objective(expr=sum(m.cheap.values()) + 2 * sum(m.dear.values()))
    m.open.fix(0)
    robust = sip.robustify(m, m.demand, sip.Ellipsoid(usual, np.diag(usual / 5)), [m.cheap, m.dear])
    assert_optimal(sip.solve(robust, time_limit=20), 2 * (usual.sum() + np.linalg.norm(usual / 5)))


def with_a_param():
    m = pyo.ConcreteModel()
    m.p, m.y = pyo.Param(initialize=2, mutable=True), pyo.Var([1, 2], [1, 2], bounds=(1, None))
    return m


def test_an_objective_within_another_is_not_a_worst_case_of_its_own():
    m = with_a_param()
    m.part = pyo.Objective(expr=m.p * m.y[1, 1])
    m.part.deactivate()
    m.whole = pyo.Objective(expr=m.part + 4 - m.p)
    assert_optimal(sip.solve(sip.robustify(m, m.p, sip.Interval(1, 3))), 4)


@pytest.mark.parametrize(
    "adjustable", [lambda m: m.y[1, :], lambda m: (m.y[1, :], m.p), lambda m: [m.y[1, 1], iter([m.y[1, 2]])]]
)
def test_slices_and_generators_are_adjustable(adjustable):
    m = with_a_param()
    m.follows = pyo.Constraint([1, 2], rule=lambda m, k: m.y[1, k] == k * m.p)
    m.cost = pyo.Objective(expr=m.y[1, 1] + m.y[1, 2])
    assert_optimal(sip.solve(sip.robustify(m, m.p, sip.Interval(1, 3), adjustable(m))), 9)


def test_robustify_refuses_what_it_cannot_follow():
    m = with_a_param()
    with pytest.raises(sip.SipError, match="takes variables"):
        sip.robustify(m, m.p, sip.Interval(1, 3), adjustable=None)
    m.time = ContinuousSet(bounds=(0, 1))
    m.row = pyo.Constraint(m.time, rule=lambda m, t: m.y[1, 1] >= m.p * t * (1 - t))
    with pytest.raises(sip.SipError, match="Discretise the model first"):
        sip.robustify(m, m.p, sip.Interval(1, 3))


@pytest.mark.parametrize("order", [2, 3])
def test_the_worst_distribution_lies_within_the_radius(order):
    """Both samples move outward by the radius. Mass at the interval's ends has the same means."""
    m = pyo.ConcreteModel()
    m.u, m.x = sip.Index(sip.Interval(0, 4)), pyo.Var(bounds=(2, 2))
    m.cost = pyo.Objective(expr=sip.worst_case(abs(m.u - m.x), sip.Wasserstein(m.u, [1, 3], 0.5, order)))
    assert_optimal(result := sip.solve(m), 1.5)
    worst = result.dual(m.cost)
    assert worst.points[worst.masses > 1e-6] == pytest.approx([0.5, 3.5], abs=1e-3)


def test_lot_sizing_with_decision_rules_on_an_ellipsoid():
    """One setup serves all periods. It makes the greatest total demand, which is a norm."""
    usual, m = 100 + 30 * np.sin(np.arange(5)), pyo.ConcreteModel()
    m.demand = pyo.Param(range(5), initialize=dict(enumerate(usual)), mutable=True)
    m.make, m.setup = pyo.Var(range(5), bounds=(0, None)), pyo.Var(range(5), domain=pyo.Binary)
    m.met = pyo.Constraint(
        range(5), rule=lambda m, t: sum(m.make[k] - m.demand[k] for k in range(t + 1)) >= 0
    )
    m.capacity = pyo.Constraint(range(5), rule=lambda m, t: m.make[t] <= 700 * m.setup[t])
    m.cost = pyo.Objective(expr=sum(m.make.values()) + 150 * sum(m.setup.values()))
    seen = [(m.make[t], [m.demand[k] for k in range(t)]) for t in range(5)]
    robust = sip.robustify(m, m.demand, sip.Ellipsoid(usual, np.diag(usual / 5)), seen)
    assert_optimal(sip.solve(robust, time_limit=20), 150 + usual.sum() + np.linalg.norm(usual / 5))


def test_a_sum_of_squares_without_room_is_forced_to_its_one_point():
    m = pyo.ConcreteModel()
    m.t, m.x, m.y = sip.Index(sip.Interval(0, 1)), pyo.Var(), pyo.Var()
    m.cost = pyo.Objective(expr=m.x + m.y)
    m.row = sip.ForAll(m.t, expr=(m.x - 1) ** 2 + m.y**2 <= 0 * m.t)
    assert_optimal(sip.solve(m), 1)
