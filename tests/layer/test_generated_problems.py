"""Seeded random problems: brackets hold planted optima, and dualising keeps the value."""

import math

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import assert_bounded, assert_optimal, dot

import pyomo_sip as sip


def waves(f, u, rates, phases):
    return [1, *(f.cos(dot(rate, u) + phase) for rate, phase in zip(rates, phases, strict=True))]


def planted(seed):
    """x0 is optimal for a(u) . (x - x0) + s(u) >= 0, as s >= 0 is zero where the a add up to the cost."""
    rng = np.random.default_rng(seed)
    d, n = 1 + (seed % 3 == 2), int(rng.integers(2, 7))
    lo, width = rng.normal(size=d), 10 ** rng.uniform(-1, 1)
    rates, phases = rng.uniform(1, 9, (n - 1, d)) / width, rng.uniform(0, 6, n - 1)
    contacts = lo + width * rng.uniform(0, 1, (int(rng.integers(1, n // 2 + 2)), d))
    x0, columns = rng.normal(size=n), 10 ** rng.uniform(-3, 3, n)
    cost = sum(rng.uniform(0.1, 1) * np.array(waves(np, point, rates, phases)) for point in contacts)
    m = pyo.ConcreteModel()
    m.u, m.x = sip.Index(sip.Box(np.column_stack([lo, lo + width]))), pyo.Var(range(n))
    if len(contacts) < n:  # The cost may be on the edge of those with a finite value, so bound x.
        for x, best, column in zip(m.x.values(), x0, columns, strict=True):
            x.bounds = (best - 10) / column, (best + 10) / column
    distances = [sum(((m.u[k] - point[k]) / width) ** 2 for k in range(d)) for point in contacts.tolist()]
    shape = [lambda r: r, lambda r: 1 - pyo.exp(-30 * r), pyo.sqrt, lambda r: r**2][seed % 4]
    slack = math.prod(shape(distance) for distance in distances)
    terms = zip(waves(pyo, m.u, rates, phases), columns.tolist(), m.x.values(), x0.tolist(), strict=True)
    m.row = sip.ForAll(
        m.u, expr=10 ** rng.uniform(-4, 4) * (sum(a * (s * x - best) for a, s, x, best in terms) + slack) >= 0
    )
    sense = pyo.minimize if seed % 2 else pyo.maximize
    m.cost = pyo.Objective(expr=sense * dot(cost * columns, m.x.values()), sense=sense)
    return m, sense * cost @ x0


@pytest.mark.parametrize("seed", range(12))
def test_a_planted_optimum_is_found(seed):
    m, value = planted(seed)
    assert_optimal(sip.solve(m), value)
    assert_optimal(sip.solve(sip.dualize(m), prove=False), value)


@pytest.mark.parametrize("seed", range(12, 22))
def test_a_bracket_holds_a_planted_optimum_at_any_limit(seed):
    for options in ({"max_rounds": 1}, {"method": "grid", "points": 3 + 5 * seed}, {"tol": 1e-3}):
        m, value = planted(seed)
        assert_bounded(sip.solve(m, **options), value)


def random_model(seed):
    """Strictly feasible at x = 1 with mass 1 in the measure, and bounded by the last two rows."""
    rng = np.random.default_rng(seed)
    m = pyo.ConcreteModel()
    m.t, m.s = sip.Index(sip.Interval(0, 1)), sip.Index(sip.Union(sip.Interval(-1, 0), sip.Points([0.5])))
    bounds = [(None, None), (0, None), (None, 3), (-2, 4), (1, 1), (0.5, None), (0, 2)]
    m.x = pyo.Var(range(4), bounds=lambda m, k: bounds[rng.integers(len(bounds))])
    m.mu = sip.Measure(m.s)
    if rng.random() < 0.3:
        m.x[3].fix(1)
    shifts = [x - 1 for x in m.x.values()]

    def wave(t):
        return rng.normal() * pyo.sin(rng.uniform(1, 5) * t + rng.normal())

    def curve():
        return sum(wave(m.t) * shift for shift in shifts)

    m.above = sip.ForAll(m.t, range(2), rule=lambda m, _: curve() >= wave(m.t) ** 2 / 20 - 1)
    m.band = sip.ForAll(m.t, expr=(-2, curve(), 1))
    m.rows = pyo.ConstraintList()
    m.rows.add((-1, dot(rng.normal(size=4), shifts) + sip.integral(wave(m.s) / 5, m.mu), 2))
    if seed % 2:
        m.rows.add(dot(rng.normal(size=4), shifts) + sip.integral(1, m.mu) == 1)
    if seed % 3 == 1:
        m.rows.add(sip.norm([*shifts[:2], sip.integral(m.s, m.mu)]) <= 1.5 + shifts[2])
    if seed % 4 == 2:
        m.cone = sip.ForAll(m.t, expr=sip.norm([curve(), wave(m.t) / 5]) <= 1)
    if seed % 5 == 3:
        corner = curve()
        m.matrix = sip.ForAll(m.t, expr=sip.min_eigenvalue([[2 + curve(), corner], [corner, 1]]) >= 0.1)
    if seed % 6 == 5:
        m.coupled = sip.ForAll(m.t, expr=curve() + sip.integral(pyo.cos(2 * m.s * m.t), m.mu) <= 1.5)
    m.box = pyo.Constraint(range(3), rule=lambda m, k: (-5, m.x[k] + m.x[3], 9))
    m.total = pyo.Constraint(expr=(-7, m.x[3], 7))
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) <= 3)
    goal = dot(rng.normal(size=4), m.x.values()) + sip.integral(wave(m.s), m.mu) + rng.normal()
    m.cost = pyo.Objective(expr=goal, sense=pyo.maximize if rng.random() < 0.5 else pyo.minimize)
    return m


@pytest.mark.parametrize("seed", range(3, 10))
def test_a_model_its_dual_and_its_double_dual_have_one_value(seed):
    m = random_model(seed)
    first = sip.solve(m)
    assert first.status == "optimal", first
    for _ in range(2):
        m = sip.dualize(m)
        assert_optimal(sip.solve(m, prove=False), first.objective)


@pytest.mark.parametrize("seed", [1, 5])
def test_the_checker_finds_a_planted_witness(seed):
    report = sip.check_duality(random_model(seed))
    assert report.strong is True, report
