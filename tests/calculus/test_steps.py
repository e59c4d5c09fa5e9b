"""Splines that jump in several dimensions: a for-all holds up to the one-sided limits on each cell."""

import itertools
import math

import numpy as np
import pyomo.environ as pyo
import pytest
from calculus.function_models import on
from layer.small_models import solved

import pyomo_sip as sip

SQUARE = sip.Box([(0, 1)] * 2)


def plane(u):
    return u[0] + 2 * u[1]


def steps_above(function, pieces, domain=SQUARE):
    """The least sum of nonnegative steps. That is the sum of the function's suprema on the cells."""
    m = on(domain)
    m.f = sip.Spline(m.t, pieces=pieces, degree=0)
    m.f.coefficients.setlb(0)
    m.above = sip.ForAll(m.t, expr=m.f(m.t) >= function(m.t))
    m.cost = pyo.Objective(expr=sum(m.f.coefficients.values()))
    return m


CASES = {
    "plane": (plane, 5, SQUARE, 45),
    "finer": (plane, 7, SQUARE, 84),
    "cube": (sum, 2, sip.Box([(0, 1)] * 3), 18),
    "far": (lambda u: plane(u) - 1e6, 2, sip.Box([(1e6, 1e6 + 1), (0, 1)]), 9),
    "curved": (lambda u: pyo.sin(u[0] * u[1]), 2, SQUARE, math.sin(0.25) + 2 * math.sin(0.5) + math.sin(1)),
    "cusp": (lambda u: 1 - abs(u[0] - 0.5) ** 0.1, 2, SQUARE, 4),
    "floor": (lambda u: pyo.floor(2 * u[0]) + u[1], 2, SQUARE, 7),
    "one point": (lambda u: pyo.Expr_if(u[0] == 0.5, pyo.Expr_if(u[1] == 0.5, 7, 1), 1), 2, SQUARE, 10),
    "disc": (lambda u: 3 + plane(u), 2, sip.Ball([0, 0], 1), 15 + math.sqrt(5)),
    "two lines": (plane, 2, sip.Product(sip.Points([0, 1]), sip.Interval(0, 1)), 8),
}
ONLY_SEARCHED = {
    "black box": (sip.Function(lambda u: u[:, 0] + 2 * u[:, 1]), 5, SQUARE, 45),
    "slanted jump": (lambda u: pyo.Expr_if(u[0] + u[1] >= 1, 1, 0), 2, SQUARE, 3),
    "no value on a side": (lambda u: pyo.Expr_if(u[0] > 0, u[0] * pyo.log(u[0]), 0) + u[1], 2, SQUARE, 3),
    "touching": (lambda u: 1, 4, sip.Polytope([[-1, -1], [1, 0], [0, 1]], [-1, 1, 1]), 10),
}


@pytest.mark.parametrize("name", CASES)
def test_steps_reach_the_supremum_of_each_cell(name):
    *model, value = CASES[name]
    solved(m := steps_above(*model), value, 1e-9)
    check = sip.verify(m)
    assert check.proved and check.violation < 1e-11


@pytest.mark.parametrize("name", ONLY_SEARCHED)
def test_a_cell_is_not_closed_where_that_could_change_the_answer(name):
    *model, value = ONLY_SEARCHED[name]
    solved(steps_above(*model), value, 1e-12, proved=False, prove=False)


def test_a_contact_lies_in_its_own_cell():
    m = steps_above(plane, 2)
    points = sip.solve(m).dual(m.above).points
    assert m.f.solution(points) == pytest.approx(plane(points.T)) and len(points) == 4


def test_the_dual_of_such_a_model():
    solved(sip.dualize(steps_above(plane, 5)), 45, 1e-12)


def test_the_highest_derivative_reaches_it_too():
    """The mixed derivative of a bilinear spline is a step function, whose integral is set by the corners."""
    m = on(SQUARE)
    m.f = sip.Spline(m.t, pieces=3, degree=1)
    twist = sip.derivative(sip.derivative(m.f(m.t), m.t[0]), m.t[1])
    m.above = sip.ForAll(m.t, expr=twist >= plane(m.t))
    m.sides = pyo.Constraint(range(16), rule=lambda m, k: (0, m.f.coefficients[k], 9 * (k > 3 and k % 4 > 0)))
    m.cost = pyo.Objective(expr=m.f(1, 1))
    solved(m, np.mean([plane(corner) for corner in itertools.product([1 / 3, 2 / 3, 1], repeat=2)]), 1e-12)
