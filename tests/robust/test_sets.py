"""Budgets, intersections, flat ellipsoids, convex regions and large polytopes. Values are closed forms."""

import math
import pickle

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import solved
from robust.robust_models import cube, highest, new
from scipy import optimize, special

import pyomo_sip as sip
from pyomo_sip.domains.vertices import Vertices

W = np.arange(1.0, 13)
BALL = sip.Ball(np.zeros(12), 1)
FLAT = np.outer(np.ones(12), [1, 0, 1]) + np.outer(W, [0, 1, 1])
AFFINE = {
    "fractional budget": (sip.Budget(np.ones(12), 2, 2.5), W.sum() + 2 * (12 + 11 + 5)),
    "budget below 1": (sip.Budget(np.zeros(12), 1, 0.25), 3),
    "budget of 0": (sip.Budget(np.ones(12), 1, 0), W.sum()),
    "idle budget": (sip.Budget(np.zeros(12), W < 3, 5), 3),
    "ball in a box": (sip.Intersection(sip.Ball(np.zeros(12), 10), cube(12)), W.sum()),
    "lens": (sip.Intersection(BALL, sip.Ball(-W / np.linalg.norm(W), 1.5)), np.linalg.norm(W) / 2),
    "three sets": (sip.Intersection(cube(12), sip.Simplex(12), sip.Budget(np.zeros(12), 0.5, 2)), 11.5),
    "points in a ball": (sip.Intersection(sip.Points([W, W / 100, -W]), BALL), W @ W / 100),
    "union": (sip.Union(sip.Budget(np.zeros(12), 1, 2), BALL, sip.Points([W / 1000])), np.linalg.norm(W)),
    "product": (sip.Product(sip.Simplex(6), sip.Region(cube(6), lambda u: [sum(u) == 0])), 6 + 9),
    "flat, of rank 2": (sip.Ellipsoid(np.zeros(12), FLAT), np.linalg.norm(W @ FLAT)),
    "region of a ball": (sip.Region(BALL, lambda u: [u[11] == 0]), np.linalg.norm(W[:11])),
    "maximum": (
        sip.Region(cube(12), lambda u: [sum(sip.maximum(c, 0) for c in u) <= 1, *(c >= 0 for c in u)]),
        12,
    ),
    "unbounded": (
        sip.Region(sip.Box([(None, None)] * 12), lambda u: [sip.sum_squares(u - 3) <= 4]),
        234 + 2 * 650**0.5,
    ),
    "tiny and off centre": (sip.Region(cube(12), lambda u: [sip.norm(u - 0.7, 1) <= 1e-3]), 0.7 * 78 + 0.012),
    "exponentials": (
        sip.Region(cube(12, 9), lambda u: [sum(pyo.exp(c) for c in u) <= 1]),
        special.xlogy(W, W / W.sum()).sum(),
    ),
}


@pytest.mark.parametrize("name", AFFINE)
def test_an_affine_row_is_proved_and_its_scenario_is_the_worst(name):
    domain, value = AFFINE[name]
    m = pickle.loads(pickle.dumps(highest(domain, lambda u: W @ u))).clone()
    atoms = solved(m, value).dual(m.above)
    assert abs(atoms.masses).sum() == pytest.approx(1)
    assert abs(atoms.masses) @ atoms.points @ W == pytest.approx(value)


@pytest.mark.parametrize("name", [name for name in AFFINE if name != "unbounded"])
def test_cutting_planes_and_verify_agree(name):
    domain, value = AFFINE[name]
    m = highest(domain, lambda u: W @ u)
    solved(m, value, 1e-7, method="cutting_plane", tol=1e-7)
    m.x[0].value = value - 1
    check = sip.verify(m)
    assert check.proved
    assert check.violation == pytest.approx(1)


@pytest.mark.parametrize(
    "domain, value",
    [
        (sip.Budget([1, 0], [1, 2], 1.5), 1.5**2 + 4),
        (sip.Intersection(sip.Ball([0, 0], 1.2), cube(2)), 1.44),
        (sip.Ellipsoid([0, 0, 0], [[1], [2], [2]]), 9),
        (sip.Ellipsoid([0, 0, 1], np.diag([1, 2, 0])), 5),
        (sip.Ellipsoid([0, 0], [[3, 0, 4], [0, 1, 0]]), 25),
        (sip.Intersection(sip.Union(sip.Interval(-3, -2), sip.Interval(1, 5)), sip.Interval(-2.5, 2)), 6.25),
    ],
)
def test_a_row_that_is_not_affine(domain, value):
    solved(highest(domain, lambda u: u**2 if domain.scalar else sip.sum_squares(u)), value, proved=False)


def test_a_budget_follows_its_params():
    m = pyo.ConcreteModel()
    m.budget, m.x = pyo.Param(initialize=1, mutable=True), pyo.Var()
    m.t = sip.Index(sip.Intersection(cube(12), sip.Budget(np.zeros(12), 2, m.budget)))
    m.cost, m.above = pyo.Objective(expr=m.x), sip.ForAll(m.t, expr=m.x >= W @ m.t)
    solved(m, 23)
    m.budget.value = 1.5
    solved(m, 33)


@pytest.mark.parametrize(
    "domain, function, value",
    [
        (sip.Region(cube(9), lambda u: [sip.sum_squares(u) >= 1]), lambda u: W[:9] @ u, 45),
        (sip.Budget(np.zeros(9), 1, 3), lambda u: W[:9] @ u + u[0] ** 2 / 100, 24),
    ],
)
def test_a_local_search_of_a_region_claims_no_optimum(domain, function, value):
    result = sip.solve(highest(domain, function))
    assert result.status == "unresolved"
    assert "only local" in result.message
    assert result.lower <= value + 1e-9
    assert result.upper == math.inf


def test_a_large_polytope_takes_no_linear_program_per_side(monkeypatch):
    calls, farthest = [], Vertices.farthest
    monkeypatch.setattr(Vertices, "farthest", lambda *args: calls.append(1) or farthest(*args))
    rng = np.random.default_rng(0)
    matrix, weights = rng.standard_normal((150, 40)), rng.standard_normal(40)
    bounds = 1 + matrix @ np.full(40, 50.0)
    best = optimize.linprog(-weights, matrix, bounds, bounds=(None, None))
    m = highest(sip.Polytope(matrix, bounds), lambda u: weights @ u)
    assert solved(m, -best.fun).dual(m.above).points[0] == pytest.approx(best.x)
    assert len(calls) < 10


def test_an_unbounded_polytope_in_many_dimensions():
    cone = sip.Polytope(np.vstack([np.eye(12)[:11], np.ones(12)]), np.ones(12))
    solved(highest(cone, lambda u: (13 - W) @ u), 1 + (12 - W[:11]).sum())
    assert sip.solve(highest(cone, lambda u: W @ u)).status == "infeasible"


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: sip.Budget([0, 0], 1, -1), "budget -1 is negative"),
        (lambda: sip.Budget([0, 0], [1, -2], 1), "deviation -2 is negative"),
        (lambda: sip.Budget([0, 0], [1, 1, 1], 1), "needs one deviation, or as many"),
        (lambda: sip.Budget([0, math.nan], 1, 1), "NaN"),
        (lambda: sip.Intersection(cube(2), cube(3)), "different dimensions"),
        (lambda: sip.Intersection(cube(2), sip.Ball([3, 3], 1)), "is empty"),
        (lambda: sip.Intersection(BALL, sip.Ball(np.full(12, 0.6), 1)), "is empty"),
        (lambda: sip.Ellipsoid([0, 0], np.eye(3)), "as many rows"),
        (lambda: sip.Polytope([W, -W], [1, -2]), "is empty"),
        (lambda: sip.solve(highest(sip.Region(cube(12), lambda u: [sum(u) >= 13]), sum)), "is empty"),
    ],
)
def test_bad_sets(make, message):
    with pytest.raises(sip.SipError, match=message):
        make()


def test_a_measure_on_a_budget_set():
    m = new(sip.Budget(np.zeros(12), 1, 2))
    m.mu = sip.Measure(m.t)
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 1)
    m.mean = pyo.Constraint(expr=sip.integral(m.t[11], m.mu) == 0.5)
    m.cost = pyo.Objective(expr=sip.integral(W @ m.t, m.mu), sense=pyo.maximize)
    solved(m, 6 + 11 + 5)
