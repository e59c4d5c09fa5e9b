"""A short way to write a small nonconvex model, and what every local result must meet."""

import math

import pyomo.environ as pyo
import pytest

import pyomo_sip as sip

UNIT = sip.Interval(0, 1)
FREE, POSITIVE = (None, None), (0, 5)


def model(bounds, cost, *for_alls, rows=lambda x: [], domain=UNIT, start=()):
    """`cost(x)` is minimised. `for_alls` take (x, t), and `domain` may be a function of x."""
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(len(bounds)), bounds=lambda m, i: bounds[i])
    x = list(m.x.values())
    for variable, value in zip(x, start, strict=False):
        variable.value = value
    m.t = sip.Index(domain(x) if callable(domain) else domain)
    m.cost = pyo.Objective(expr=cost(x))
    m.all = sip.ForAll(m.t, range(len(for_alls)), rule=lambda m, k: for_alls[k](x, m.t))
    m.rows = pyo.Constraint(range(len(finite := rows(x))), rule=dict(enumerate(finite)))
    return m


def hyperbola():
    """x y >= 2 at t = 1 / 2, so the least x + y is 2 sqrt(2)."""
    return model([POSITIVE] * 2, sum, lambda x, t: x[0] * x[1] >= 1 + 4 * t * (1 - t))


def local(m, value, proved=True, **options):
    result = sip.solve(m, **options)
    assert (result.status, result.proved, result.lower) == ("local", proved, -math.inf), result
    size = max(abs(value), 1)
    assert result.objective == pytest.approx(value, abs=1e-9 * size)
    assert value - 1e-14 * size <= result.upper <= value + 1e-9 * size
    return result
