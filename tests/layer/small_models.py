"""Small models with closed-form answers, and the assertions that the layer's tests share."""

import math
import shutil

import numpy as np
import pyomo.environ as pyo
import pytest

import pyomo_sip as sip

TAN = (3 * math.tan(1 / 3) + math.tan(1)) / 4
"""The value of `tan_model`: the Radau rule with nodes 1/3 and 1, applied to tan."""

needs_glpk = pytest.mark.skipif(shutil.which("glpsol") is None, reason="GLPK is not installed")


def close(expected, tol=1e-8):
    return pytest.approx(expected, rel=tol, abs=tol)


def assert_brackets(result, value, scale=None):
    """The bracket holds the value, to the rounding of the value itself and of a search."""
    slack = (1e-11 if result.proved else 1e-8) * (scale or max(1.0, abs(value)))
    assert result.lower - slack <= value <= result.upper + slack, result


def assert_bounded(result, value, *sides):
    """For a bracket that may stay open: it holds the value, and the named sides, or else both, are finite."""
    assert result.status in ("optimal", "unresolved", "limit"), result
    assert_brackets(result, value)
    assert all(math.isfinite(getattr(result, side)) for side in sides or ("lower", "upper")), result


def assert_optimal(result, value, tol=1e-8, scale=None):
    assert result.status == "optimal", result
    scale = scale or max(1.0, abs(value))
    assert abs(result.objective - value) <= tol * scale, f"expected {value}, got {result}"
    assert result.upper - result.lower <= 100 * tol * scale, result
    assert_brackets(result, value, scale)


def solved(model, value, error=1e-8, proved=True, **options):
    """Optimal, with the value in the bracket up to a relative error."""
    result, slack = sip.solve(model, **options), error * (abs(value) or 1)
    assert result.status == "optimal" and (result.proved or not proved), result
    assert result.lower - slack <= value <= result.upper + slack, result
    assert abs(result.objective - value) <= slack, result
    return result


def assert_atoms(atoms, points, masses, tol=1e-7):
    assert atoms.points.shape == np.shape(points), atoms
    order = np.lexsort(atoms.points.reshape(len(atoms), -1).round(4).T[::-1])
    np.testing.assert_allclose(atoms.points[order], points, rtol=tol, atol=tol)
    np.testing.assert_allclose(atoms.masses[order], masses, rtol=tol, atol=tol)


def values(variable):
    return np.array([member.value for member in variable.values()])


def dot(numbers, symbols):
    return sum(a * b for a, b in zip(np.asarray(numbers).tolist(), symbols, strict=True))


def tan_model():
    """The parabola of least area above tan on [0, 1]."""
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(0, 1))
    m.x = pyo.Var(range(3))
    m.cost = pyo.Objective(expr=m.x[0] + m.x[1] / 2 + m.x[2] / 3)
    m.above = sip.ForAll(m.t, expr=sum(m.x[i] * m.t**i for i in range(3)) >= pyo.tan(m.t))
    return m


def supremum(domain, function):
    """The least x above a function on a domain."""
    m = pyo.ConcreteModel()
    m.t = sip.Index(domain)
    m.x = pyo.Var()
    m.cost = pyo.Objective(expr=m.x)
    m.above = sip.ForAll(m.t, expr=m.x >= function(m.t))
    return m


def monomials(t, degree):
    return [t**k for k in range(degree + 1)]


def minimax(domain, target, degree, basis=sip.chebyshev):
    """The best uniform fit."""
    m = pyo.ConcreteModel()
    m.t = sip.Index(domain)
    terms = basis(m.t, degree)
    m.c = pyo.Var(range(len(terms)))
    m.e = pyo.Var()
    m.cost = pyo.Objective(expr=m.e)
    error = sum(m.c[k] * term for k, term in enumerate(terms)) - target(m.t)
    m.over = sip.ForAll(m.t, expr=error <= m.e)
    m.under = sip.ForAll(m.t, expr=error >= -m.e)
    return m


def moment_model(domain, goal, moments, sense=pyo.maximize, **options):
    """The extreme of E[goal] over measures whose moments of order 0, 1, ... are given."""
    m = pyo.ConcreteModel()
    m.t = sip.Index(domain)
    m.mu = sip.Measure(m.t, **options)
    m.cost = pyo.Objective(expr=sip.integral(goal(m.t), m.mu), sense=sense)
    rows = {k: sip.integral(m.t**k, m.mu) == moment for k, moment in enumerate(moments)}
    m.moment = pyo.Constraint(list(rows), rule=rows)
    return m


def tangent_model(point=0.5):
    """The line that is highest at m.p and lies below exp on [0, 2]. Its value is exp(p)."""
    m = pyo.ConcreteModel()
    m.p = pyo.Param(initialize=point, mutable=True)
    m.t = sip.Index(sip.Interval(0, 2))
    m.a = pyo.Var()
    m.b = pyo.Var()
    m.cost = pyo.Objective(expr=m.a + m.b * m.p, sense=pyo.maximize)
    m.below = sip.ForAll(m.t, expr=m.a + m.b * m.t <= pyo.exp(m.t))
    return m


def tube(width):
    """A line within `width` of t**2 on [0, 1]. There is one from a width of 1/8."""
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(0, 1))
    m.a = pyo.Var(initialize=7.0)
    m.b = pyo.Var(initialize=-3.0)
    m.cost = pyo.Objective(expr=m.a + m.b)
    m.over = sip.ForAll(m.t, expr=m.a + m.b * m.t <= m.t**2 + width)
    m.under = sip.ForAll(m.t, expr=m.a + m.b * m.t >= m.t**2 - width)
    return m


def positive(expression):
    return (expression + abs(expression)) / 2


def with_params_everywhere():
    """Its value is hi * w + (3 + 4) * r / sqrt(2) + mean**2 + 5 * r."""
    m = pyo.ConcreteModel()
    for name, value in {"hi": 2.0, "w": 3.0, "r": 1.0, "mean": 0.5}.items():
        m.add_component(name, pyo.Param(initialize=value, mutable=True))
    m.t = sip.Index(sip.Interval(0, m.hi))
    m.u = sip.Index(sip.Ball([0, 0], m.r))
    m.v = sip.Index(
        sip.Region(sip.Box([(0, 9)] * 2), where=lambda v: [2 * v[k] ** 2 <= m.r**2 for k in (0, 1)])
    )
    m.x = pyo.Var(range(3))
    m.mu = sip.Measure(m.t)
    m.line = sip.ForAll(m.t, expr=m.x[0] >= m.w * m.t)
    m.disc = sip.ForAll(m.u, expr=m.x[1] >= 3 * m.u[0] + 4 * m.u[1])
    m.square = sip.ForAll(m.v, expr=m.x[2] >= 3 * m.v[0] + 4 * m.v[1])
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 1)
    m.first = pyo.Constraint(expr=sip.integral(m.t - m.mean, m.mu) == 0)
    m.cost = pyo.Objective(expr=sum(m.x.values()) + sip.integral(m.t**2, m.mu))
    return m
