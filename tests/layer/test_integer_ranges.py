"""The integer master stays a relaxation, however fine a step or faint an entry."""

import itertools
from dataclasses import replace

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import assert_brackets, assert_optimal, dot, minimax, monomials, needs_glpk, values
from scipy.optimize import linprog

import pyomo_sip as sip
from pyomo_sip.backends.relaxing import Relaxing


def switch_or_count(steps, price=10, **options):
    """Either the binary is on, at its price, or n is half of the steps, at a cost of 1/2."""
    m = pyo.ConcreteModel()
    m.t, m.z, m.n = sip.Index(sip.Interval(0, 1)), pyo.Var(within=pyo.Binary), pyo.Var(**options)
    m.cost = pyo.Objective(expr=price * m.z + m.n / steps)
    m.row = sip.ForAll(m.t, expr=2 * m.z + m.n / steps >= 2 * m.t * (1 - m.t))
    return m


@pytest.mark.parametrize("backend", ["highs", "clarabel", pytest.param("glpk", marks=needs_glpk)])
@pytest.mark.parametrize("steps", [1e12, 1e15])
def test_an_integer_with_a_huge_range(steps, backend):
    m = switch_or_count(steps, within=pyo.Integers, bounds=(0, steps))
    assert_optimal(sip.solve(m, backend=backend), 0.5)
    assert m.n.value == round(m.n.value) >= steps / 2


@pytest.mark.parametrize("steps", [1e6, 1e9, 1e13])
@pytest.mark.parametrize("kind", ["unbounded", "free", "linked", "continuous"])
def test_a_fine_variable_that_the_relaxation_leaves_at_0(kind, steps):
    within = {"free": pyo.Integers, "continuous": pyo.NonNegativeReals}.get(kind, pyo.NonNegativeIntegers)
    m = switch_or_count(steps, price=0.6, within=within)
    if kind == "free":
        m.sign = sip.ForAll(m.t, expr=m.n / steps >= -m.t * (1 - m.t))
    if kind in ("linked", "continuous"):
        m.k = pyo.Var(within=pyo.NonNegativeIntegers)
        m.link = pyo.Constraint(expr=m.n >= m.k + m.z - 1)
    result = sip.solve(m)
    assert_optimal(result, 0.5, tol=1e-8 + 1 / steps)
    assert m.z.value == 0


def test_a_tiny_gain_on_a_huge_range_behind_a_big_m():
    m = switch_or_count(1, price=0.9, within=pyo.NonNegativeReals)
    m.k = pyo.Var(within=pyo.Integers, bounds=(0, 1e14))
    m.gate = pyo.Constraint(expr=m.k <= 1e14 * m.z)
    m.cost.expr -= 0.7e-14 * m.k
    assert_optimal(sip.solve(m), 0.2)


def test_a_model_that_only_a_huge_integer_makes_feasible():
    m = switch_or_count(1e13, within=pyo.NonNegativeIntegers)
    m.off = sip.ForAll(m.t, expr=m.z <= 0.5 + m.t)
    assert_optimal(sip.solve(m), 0.5)


@pytest.mark.parametrize("seed", range(6))
def test_covering_with_binaries_and_fine_integers(seed):
    rng = np.random.default_rng(seed)
    steps, needs = 10.0 ** rng.integers(10, 16), rng.uniform(0.3, 4, 2)
    coarse, fine = rng.uniform(1, 3, (2, 3)), rng.uniform(0.5, 1, (2, 2))
    prices, rates = rng.uniform(0.3, 2, 3), rng.uniform(0.5, 1.5, 2)
    m = pyo.ConcreteModel()
    m.t, m.z = sip.Index(sip.Interval(0, 1)), pyo.Var(range(3), within=pyo.Binary)
    m.n = pyo.Var(range(2), within=pyo.NonNegativeIntegers)
    m.cost = pyo.Objective(expr=dot(prices, m.z.values()) + dot(rates / steps, m.n.values()))
    supply = [dot(coarse[i], m.z.values()) + dot(fine[i] / steps, m.n.values()) for i in range(2)]
    m.rows = sip.ForAll(m.t, [0, 1], rule=lambda m, i: supply[i] >= 4 * needs[i] * m.t * (1 - m.t))
    choices = np.array(list(itertools.product((0, 1), repeat=3)))
    best = min(prices @ z + linprog(rates, -fine, coarse @ z - needs).fun for z in choices)
    result = sip.solve(m)
    assert result.status == "optimal"
    assert result.lower - 3 / steps - 1e-12 <= best <= result.upper + 1e-12


def integer_fit(bound):
    m = minimax(sip.Interval(0, 1), lambda t: 7 * pyo.exp(t), 2, monomials)
    m.c.domain = pyo.Integers
    m.c.setlb(-bound)
    m.c.setub(bound)
    return m


def test_a_lazy_bound_changes_nothing():
    tight, lazy = integer_fit(100), integer_fit(1e15)
    assert sip.solve(tight).rounds == sip.solve(lazy).rounds
    assert values(tight.c).tolist() == values(lazy.c).tolist()


def test_a_bound_that_a_checked_point_beats_is_not_believed(monkeypatch):
    value, solve = sip.solve(integer_fit(100)).objective, Relaxing.solve

    def too_high(self, seconds, integer):
        answer = solve(self, seconds, integer)
        return replace(answer, bound=2 * answer.bound)

    monkeypatch.setattr(Relaxing, "solve", too_high)
    result = sip.solve(integer_fit(100))
    assert result.status == "unresolved"
    assert "master's bound" in result.message
    assert_brackets(result, value)


def big_m(size, price, within, row):
    """The switch y costs as much as the `size` units of x that it allows, so the row's offset decides."""
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(0, 1))
    m.x, m.y = pyo.Var(within=within, bounds=(0, size)), pyo.Var(within=pyo.Integers, bounds=(0, size))
    m.cost = pyo.Objective(expr=price * m.y - price / size * m.x)
    m.row = sip.ForAll(m.t, expr=m.x <= row(size * m.y * (2 - m.t)))
    return m


@pytest.mark.parametrize("within", [pyo.Integers, pyo.Reals])
@pytest.mark.parametrize(("size", "price"), [(1e9, 1), (1e12, 1), (1e9, 1e9), (1e12, 1e12), (1e14, 1e14)])
def test_a_small_offset_beside_a_big_m(size, price, within):
    m, gain = big_m(size, price, within, lambda allowance: allowance + 3), 3 * price / size
    result = sip.solve(m)
    assert_optimal(result, -gain, scale=gain)
    assert result.proved and m.y.value == 0


@pytest.mark.parametrize("size", [1e10, 1e12])
def test_a_small_shortfall_beside_a_big_m_takes_no_integer_below_0(size):
    m = big_m(size, 1, pyo.Integers, lambda allowance: allowance - 2)
    m.cost.expr += m.y
    assert_optimal(sip.solve(m), 1 + 2 / size)
    assert m.x.value >= 0 and m.y.value == 1


@pytest.mark.parametrize("within", [pyo.Integers, pyo.Reals])
def test_a_small_offset_beside_a_multiple_of_a_big_m(within):
    m = big_m(1e10, 1e10, within, lambda allowance: allowance - 2e10 + 30)
    assert_brackets(sip.solve(m), 2e10 - 30)
