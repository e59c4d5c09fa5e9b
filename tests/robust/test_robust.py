"""Robust and distributionally robust models, as their users would type them.

Values are closed forms, or those of counterparts derived by hand and solved in CVXPY.
"""

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import solved
from robust.robust_models import cube, highest, new, newsvendor, portfolio

import pyomo_sip as sip


def test_a_portfolio_on_a_ball():
    m = portfolio(sip.Ball(np.zeros(150), 1.5))
    scenario = solved(m, 1.15).dual(m.worst).points
    assert np.allclose(np.linalg.norm(scenario, axis=1), 1.5)


@pytest.mark.parametrize(
    "budget",
    [
        lambda: sip.Budget(np.zeros(150), 1, 5),
        lambda: sip.Intersection(cube(150), sip.Ball(np.zeros(150), 5, norm=1)),
        lambda: sip.Region(cube(150), lambda z: [sum(abs(c) for c in z) <= 5]),
    ],
)
def test_a_portfolio_on_a_budget_set(budget):
    solved(portfolio(budget()), 1.170889649275271)


@pytest.mark.parametrize(
    "weights, half, where, value",
    [
        (np.arange(1.0, 41), 1, lambda u: [sum(abs(c) for c in u) <= 3], 117),
        (np.arange(1.0, 21), 0.2, lambda u: [sum(u) == 0], 20),
        (np.r_[10, np.ones(19)], 1, lambda u: [sum(c**2 for c in u) <= 4], 10 + 57**0.5),
    ],
)
def test_an_affine_row_on_a_convex_region(weights, half, where, value):
    solved(highest(sip.Region(cube(len(weights), half), where), lambda u: weights @ u), value)


def test_a_flat_ellipsoid():
    solved(highest(sip.Ellipsoid([0, 0, 0], np.diag([1, 2, 0])), sum), 5**0.5)


def test_inventory_with_affine_decision_rules():
    """Ben-Tal, Goryashko, Guslitzer and Nemirovski (2004)."""
    season = 1 + 0.5 * np.sin(np.pi * np.arange(24) / 12)
    factories, periods = range(3), range(24)
    m = pyo.ConcreteModel()
    m.d = sip.Index(sip.Box([(800 * s, 1200 * s) for s in season]))
    m.rule = sip.Polynomial(m.d, factories, periods, degree=1, uses=lambda m, f, t: range(t))
    made = {(f, t): m.rule[f, t](m.d) for f in factories for t in periods}
    stock = [500 + sum(sum(made[f, s] for f in factories) - m.d[s] for s in range(t + 1)) for t in periods]
    m.rate = sip.ForAll(m.d, factories, periods, rule=lambda m, f, t: (0, made[f, t], 567))
    m.total = sip.ForAll(m.d, factories, rule=lambda m, f: sum(made[f, t] for t in periods) <= 13600)
    m.stock = sip.ForAll(m.d, periods, rule=lambda m, t: (500, stock[t], 2000))
    m.cost = pyo.Objective(
        expr=sip.worst_case(sum((1 + f / 2) * season[t] * made[f, t] for f, t in made), m.d)
    )
    solved(m, 44272.827493119)


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_site_that_stays_shut(by_hand):
    """With y = 0 the site's row has no strictly feasible point, and that is harmless."""
    m, load, customers = new(sip.Ball([0] * 3, 1), 6, bounds=(0, None)), [1, 2, 3], range(3)
    m.y = pyo.Var([0, 1], domain=pyo.Binary)
    sent = [[load[j] * m.x[3 * f + j] for j in customers] for f in m.y]
    m.cost = pyo.Objective(expr=m.y[0] + 100 * m.y[1] - sum(map(sum, sent)))
    m.serve = pyo.Constraint(customers, rule=lambda m, j: m.x[j] + m.x[3 + j] <= 1)
    if by_hand:
        m.cap = pyo.Constraint([0, 1], rule=lambda m, f: 0.3 * sip.norm(sent[f]) <= 3 * m.y[f] - sum(sent[f]))
    else:
        m.cap = sip.ForAll(
            m.t,
            [0, 1],
            rule=lambda m, f: sum((1 + 0.3 * m.t[j]) * sent[f][j] for j in customers) <= 3 * m.y[f],
        )
    solved(m, 1 - 9 / (3 + 0.3 * 3**0.5))


def test_robustifying_a_knapsack():
    rng = np.random.default_rng(0)
    weight, profit = rng.integers(20, 30, 200).astype(float), rng.integers(16, 78, 200).astype(float)
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(200), domain=pyo.Binary)
    m.weight = pyo.Param(range(200), initialize=dict(enumerate(weight.tolist())), mutable=True)
    m.gain = pyo.Objective(expr=sum(profit[j] * m.x[j] for j in m.x), sense=pyo.maximize)
    m.fits = pyo.Constraint(expr=sum(m.weight[j] * m.x[j] for j in m.x) <= 2400)
    robust = sip.robustify(m, m.weight, sip.Budget(weight, 0.1 * weight, 5))
    solved(robust, 6130)
    assert profit @ [robust.x[j].value for j in range(200)] == pytest.approx(6130)
    assert sip.solve(m).objective > 6130


def test_scarfs_newsvendor():
    def moments(d):
        return sip.Moments(d, [(d, 100), (d**2, 100**2 + 30**2)])

    m = newsvendor(sip.Interval(0, None), moments, lambda q, d: q - 3 * sip.minimum(q, d))
    solved(m, 30 * 2**0.5 - 200)


def test_a_wasserstein_newsvendor():
    seen = np.random.default_rng(0).uniform(50, 150, 50)
    m = newsvendor(
        sip.Interval(0, 200),
        lambda d: sip.Wasserstein(d, seen, 5),
        lambda q, d: sip.maximum(q - d, 2 * (d - q)),
    )
    solved(m, 41.60531, 1e-6)


def test_a_wasserstein_portfolio():
    """Mean and CVaR, as in Mohajerin Esfahani and Kuhn (2018), section 7."""
    rng, j = np.random.default_rng(0), np.arange(1, 11)
    rng.uniform(size=50)
    seen = np.clip(rng.normal(0, 0.02, (50, 1)) + rng.normal(0.03 * j, 0.025 * j, (50, 10)), -1, 1)
    m = new(cube(10), 10, bounds=(0, None))
    m.level, m.all_in = pyo.Var(), pyo.Constraint(expr=sum(m.x.values()) == 1)
    gain = sum(m.x[k] * m.t[k] for k in m.x)
    loss = sip.maximum(10 * m.level - gain, -40 * m.level - 51 * gain)
    m.cost = pyo.Objective(expr=sip.worst_case(loss, sip.Wasserstein(m.t, seen, 0.01, norm=1)))
    solved(m, -1.1536025, 1e-6)
