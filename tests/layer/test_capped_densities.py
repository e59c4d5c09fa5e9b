"""Capped densities in awkward units, on executors, and under `verify`."""

import math
from concurrent.futures import ThreadPoolExecutor

import pyomo.environ as pyo
import pytest
from layer.small_models import assert_optimal

import pyomo_sip as sip


def capped(lo, hi, cap):
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(lo, hi))
    m.mu = sip.Measure(m.t, max_density=cap)
    return m


@pytest.mark.parametrize(("width", "weight"), [(1, 1), (1e-6, 1e5), (1e6, 1e-9)])
def test_gaussian_tails(width, weight):
    m = capped(-10 * width, 10 * width, 1 / width)
    gain = weight * pyo.exp(-((m.t / width) ** 2))
    m.gain = pyo.Objective(expr=sip.integral(gain, m.mu), sense=pyo.maximize)
    assert_optimal(sip.solve(m), weight * math.sqrt(math.pi), scale=weight)


@pytest.mark.parametrize("factor", [1e-5, 0.1, 7e3])
def test_a_row_that_is_given_twice_far_from_0(factor):
    """The least variance is that of the cap on [0.25, 0.75]."""
    m = capped(1e5, 1e5 + 1, 2)
    u = m.t - 1e5
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 1)
    m.mean = pyo.Constraint([1 / 3, factor], rule=lambda m, k: sip.integral(k * u, m.mu) == k / 2)
    m.cost = pyo.Objective(expr=sip.integral((u - 0.5) ** 2, m.mu))
    assert_optimal(sip.solve(m), 1 / 48)


def test_an_executor_solves_independent_densities():
    class Counting(ThreadPoolExecutor):
        count = 0

        def submit(self, *arguments):
            self.count += 1
            return super().submit(*arguments)

    m = capped(0, 1, 2)
    m.x = pyo.Var([1, 2])
    m.above = sip.ForAll(m.t, [1, 2], rule=lambda m, k: m.x[k] >= k * m.t)
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 1)
    m.cost = pyo.Objective(expr=m.x[1] + m.x[2] + sip.integral(m.t, m.mu))
    with Counting(2) as pool:
        assert_optimal(sip.solve(m, executor=pool), 3.25)
    assert pool.count >= 3


@pytest.mark.parametrize("change", ["none", "replaced", "in place"])
def test_verify_sees_atoms_that_are_not_the_density(change):
    m = capped(0, 1, 2)
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 1)
    m.cost = pyo.Objective(expr=sip.integral(m.t, m.mu))
    assert_optimal(sip.solve(m), 0.25)
    if change == "replaced":
        m.mu.atoms = sip.Atoms([0.0], [1.0])
    elif change == "in place":
        m.mu.atoms.points[:] = 0.0
    assert (sip.verify(m).violation > 1e-9) == (change != "none")
