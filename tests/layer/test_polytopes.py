"""A shape's box and farthest points do not depend on its place, its units or the scales of its rows."""

import itertools
import math
import pickle
import time
from fractions import Fraction

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import assert_optimal, dot, supremum
from scipy.optimize import linprog

import pyomo_sip as sip
from pyomo_sip.domains import support
from pyomo_sip.domains.base import Reader
from pyomo_sip.domains.polytope import Polyhedron

SIDES = [[1, 0], [-1, 0], [0, 1], [0, -1]]


def exactly(values):
    return np.vectorize(Fraction, otypes=[object])(np.asarray(values, float))


def exact_vertices(matrix, bounds):
    """Of a polygon, by Cramer's rule in rational numbers."""
    matrix, bounds, found = exactly(matrix), exactly(bounds), []
    for ((a, b), p), ((c, d), q) in itertools.combinations(zip(matrix, bounds, strict=True), 2):
        if determinant := a * d - b * c:
            vertex = np.array([p * d - b * q, a * q - p * c]) / determinant
            found += [vertex] if (matrix @ vertex <= bounds).all() else []
    return np.array(found)


def polygon(kind, rng):
    matrix = np.vstack([np.eye(2), -np.ones(2), rng.normal(size=(3, 2))])
    bounds = rng.uniform(0.5, 2, 6)
    if kind == "thin":
        turn = np.linalg.qr(rng.normal(size=(2, 2)))[0]
        matrix = matrix * [10.0 ** rng.integers(6, 13), 1] @ turn
    elif kind == "shifted":
        bounds += matrix @ (rng.normal(size=2) * 1e8)
    elif kind == "noisy":
        matrix += (matrix == 0) * 10.0 ** rng.integers(-18, -8, matrix.shape)
    elif kind == "lazy bounds":
        matrix, bounds = np.vstack([matrix, SIDES]), np.append(bounds, [10.0 ** rng.integers(9, 31)] * 4)
    rows, units = 10.0 ** rng.integers(-12, 13, len(bounds)), 10.0 ** rng.integers(-12, 13, 2)
    return matrix * rows[:, None] / units, bounds * rows


@pytest.mark.parametrize("kind", ["plain", "thin", "shifted", "noisy", "lazy bounds"])
def test_box_and_farthest_points_agree_with_rational_arithmetic(kind):
    rng = np.random.default_rng(0)
    for _ in range(8):
        matrix, bounds = polygon(kind, rng)
        vertices, shape = exact_vertices(matrix, bounds), Polyhedron.of(matrix, bounds)
        lower, upper = exactly(shape.box)
        assert (lower <= vertices).all()
        assert (vertices <= upper).all()
        assert (upper - lower <= 1.001 * np.ptp(vertices, axis=0)).all()
        # Beside a row's own normal, two vertices tie to within a solver's tolerances.
        directions = np.vstack([matrix, matrix * (1 + 1e-12 * rng.normal(size=matrix.shape))])
        for direction, point in zip(directions, shape.farthest(directions), strict=True):
            missed = (vertices @ exactly(direction)).max() - exactly(point) @ exactly(direction)
            assert abs(missed) <= 1e-15 * np.abs(direction) @ np.abs(point)


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("unit", [1e9, 1e15, 1e-15])
def test_coordinates_with_different_units(unit, power):
    domain = sip.Polytope([*SIDES, [1, -1 / unit]], [2, 0, unit, 0, 1])
    result = sip.solve(supremum(domain, lambda u: u[0] ** power))
    assert_optimal(result, 2**power)
    assert result.proved


def test_an_unbounded_polytope_is_accepted():
    matrix = [(-7, -2, 5), (-9, 4, -3), (-7, 3, 9), (-8, -8, -5), (5, -8, -6)]
    bounds = [-52, -6, -39, -56, -1]
    least = linprog([1, 0, 0], matrix, bounds, bounds=(None, None)).fun
    assert_optimal(sip.solve(supremum(sip.Polytope(matrix, bounds), lambda u: -u[0])), -least)


def test_an_equation_written_as_two_rows_may_be_empty_by_rounding():
    domain = sip.Polytope([[1, 1], [-1, -1], [-1, 0], [0, -1]], [0.3, -(0.1 + 0.2), 0, 0])
    assert_optimal(sip.solve(supremum(domain, lambda u: u[0] + 2 * u[1])), 0.6)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_a_polytope_that_is_barely_empty_is_refused(unit):
    with pytest.raises(sip.SipError, match="empty"):
        sip.Polytope([[1, 1 / unit], [-1, 0], [0, -1]], [1, -0.5, -(0.5 + 1e-11) * unit])


def test_a_solve_does_not_find_the_box_again_unless_a_param_changed(monkeypatch):
    m = pyo.ConcreteModel()
    m.p = pyo.Param(initialize=1.0, mutable=True)
    model = supremum(sip.Polytope([[1, 1], [-1, 0], [0, -1]], [m.p, 0, 0]), lambda u: u[0])
    calls, original = [], Polyhedron.of
    monkeypatch.setattr(Polyhedron, "of", lambda *given: calls.append(1) or original(*given))
    for value, count in ((1, 1), (1, 1), (3, 2)):
        m.p = value
        assert_optimal(sip.solve(model), value)
        assert len(calls) == count


def test_the_time_limit_covers_reading_a_polytope(monkeypatch):
    m, n = pyo.ConcreteModel(), 30
    m.p = pyo.Param(initialize=5.0, mutable=True)
    domain = sip.Polytope(np.vstack([-np.eye(n), np.ones(n)]), [0] * n + [m.p])
    ticks = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: float(next(ticks)))
    result = sip.solve(supremum(domain, sip.sum_squares), time_limit=5)
    assert (result.status, result.lower, result.upper) == ("limit", -math.inf, math.inf)
    assert "being read" in result.message


def test_a_polytope_in_many_dimensions():
    n = 100
    domain = sip.Polytope(np.vstack([np.eye(n), -np.eye(n), np.ones(n)]), np.r_[np.ones(n), np.zeros(n), 5])
    assert_optimal(sip.solve(supremum(pickle.loads(pickle.dumps(domain)), lambda u: dot(range(n), u))), 485)


def test_the_maximizer_that_old_pickles_name():
    found = support.of_polytope(np.array([[-1.0, 0], [0, -1], [1, 2]]), np.array([0.0, 0, 4]), np.eye(2))
    assert found.tolist() == [[4, 0], [0, 2]]


@pytest.mark.parametrize("norm", [1, 2])
def test_the_box_of_a_ball_far_from_0_holds_it(norm):
    (piece,) = sip.Ball([1e9, -1e9], 1e-7 / 3, norm)._parts(Reader())
    assert (exactly(piece.upper) - exactly([1e9, -1e9]) >= Fraction(1e-7 / 3)).all()
    assert (exactly([1e9, -1e9]) - exactly(piece.lower) >= Fraction(1e-7 / 3)).all()


@pytest.mark.parametrize("thickness", [1e-5, 1e-10])
def test_a_thin_tilted_ellipsoid_is_measured_across(thickness):
    turn = np.array([[0.6, -0.8], [0.8, 0.6]])
    matrix, direction = turn * [1, thickness] @ turn, turn[:, 1]
    (piece,) = sip.Ellipsoid([0, 0], matrix)._parts(Reader())
    reach = math.sqrt(((exactly(direction) @ exactly(matrix)) ** 2).sum())
    (point,) = piece.maximizer(direction[None])
    assert abs(exactly(point) @ exactly(direction) - reach) <= 1e-15 * np.abs(point) @ np.abs(direction)
