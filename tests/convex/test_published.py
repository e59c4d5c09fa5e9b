"""Convex semi-infinite problems from the literature, as they are printed there.

Each value was recomputed with SciPy, on a fine grid with the worst points refined, or is a closed form.
"""

import math

import pyomo.environ as pyo
import pytest
from pyomo.environ import cos, exp, sin, sqrt

import pyomo_sip as sip


def start(domain, bounds):
    m = pyo.ConcreteModel()
    m.t = sip.Index(domain)
    m.x = pyo.Var(range(len(bounds)), bounds=lambda m, i: bounds[i])
    return m, m.x, m.t


def finish(m, cost, row):
    m.cost, m.row = pyo.Objective(expr=cost), sip.ForAll(m.t, expr=row)
    return m


def watson_5():
    """Watson (1983), problem 5, as in Mitsos's test set."""
    m, x, t = start(sip.Interval(0, 1), [(-1000, 1000)] * 3)
    return finish(m, sum(exp(x[i]) for i in range(3)), x[0] + x[1] * t + x[2] * t**2 >= 1 / (1 + t**2))


def price_k():
    """Price and Coope (1996), problem K."""
    m, x, t = start(sip.Interval(0, math.pi), [(-10, 10)] * 2)
    return finish(m, x[1] ** 2 - 4 * x[1], x[0] * cos(t) + x[1] * sin(t) <= 1)


def mitsos_n():
    """Mitsos's test set, problem N."""
    m, x, t = start(sip.Interval(-1, 1), [(-1000, 1000)] * 2)
    return finish(m, x[1], 2 * x[0] ** 2 * t**2 - t**4 + x[0] ** 2 <= x[1])


def kortanek_no():
    """Kortanek and No (1993); KSIP in CUTEst."""
    m, x, t = start(sip.Interval(0, 1), [(-100, 100)] * 20)
    cost = sum((x[j] ** 2 / 2 + x[j]) / (j + 1) for j in range(20))
    return finish(m, cost, sum(x[j] * t**j for j in range(20)) >= sin(t))


def mehrotra_papp():
    """Mehrotra and Papp (2014), the minimax problem with n = 5."""
    m, x, t = start(sip.Interval(0, 1), [(-1, 1)] * 5 + [(0, 1000)])
    misfit = sum((i * x[i - 1] - i / 5 - sin(2 * math.pi * t + i)) ** 2 for i in range(1, 6))
    return finish(m, x[5], misfit <= x[5])


def leyffer():
    """Leyffer and others (2020), as in the tests of Pyomo's PyROS."""
    m, x, u = start(sip.Interval(0.25, 2), [(0, 100)] * 2)
    return finish(m, (x[0] - 4) ** 2 + (x[1] - 1) ** 2, x[0] * sqrt(u) - u * x[1] <= 2)


VALUES = {
    watson_5: 4.301183781244,
    price_k: -3.0,
    mitsos_n: 0.0,
    kortanek_no: 0.57579792793,
    mehrotra_papp: 3.069790457411,
    leyffer: 0.53157690523,
}


@pytest.mark.parametrize("build", VALUES, ids=lambda build: build.__name__)
def test_the_published_value_is_reached(build):
    result = sip.solve(build())
    assert (result.status, result.proved) == ("optimal", True), result
    assert result.lower - 1e-11 <= VALUES[build] <= result.upper + 1e-11
    # A value of 0 has no relative error, so it is judged against the rows' terms, which are about 1.
    assert result.objective == pytest.approx(VALUES[build], rel=1e-9, abs=1e-11 if VALUES[build] else 1e-10)
