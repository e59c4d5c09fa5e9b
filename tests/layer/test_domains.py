"""Every domain, against its support function or another closed form."""

import math

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import (
    assert_atoms,
    assert_bounded,
    assert_optimal,
    close,
    dot,
    moment_model,
    positive,
    supremum,
)
from scipy.optimize import linprog

import pyomo_sip as sip

UNIT = sip.Interval(0, 1)
SQUARE = sip.Box([(-1, 1), (-1, 1)])
KINDS = ["box", "l1", "l2", "max", "ellipsoid", "simplex", "polytope", "points", "union", "product"]


def with_support(kind, d, a, rng):
    """A random domain, and the largest a . u on it."""
    centre, radius = rng.normal(size=d), rng.uniform(0.5, 2)
    match kind:
        case "box":
            half = rng.uniform(0.1, 2, d)
            return sip.Box(np.column_stack([centre - half, centre + half])), a @ centre + np.abs(a) @ half
        case "l1" | "l2" | "max":
            norm, dual = {"l1": (1, math.inf), "l2": (2, 2), "max": (math.inf, 1)}[kind]
            return sip.Ball(centre, radius, norm), a @ centre + radius * np.linalg.norm(a, dual)
        case "ellipsoid":
            matrix = np.eye(d) + 0.3 * rng.normal(size=(d, d)) / math.sqrt(d)
            return sip.Ellipsoid(centre, matrix), a @ centre + np.linalg.norm(a @ matrix)
        case "simplex":
            return sip.Simplex(d), a.max()
        case "polytope":
            matrix = np.vstack([np.eye(d), -np.eye(d), rng.normal(size=(5, d))])
            bounds = matrix @ centre + rng.uniform(0.5, 1, len(matrix))
            return sip.Polytope(matrix, bounds), -linprog(-a, matrix, bounds, bounds=(None, None)).fun
        case "points":
            points = rng.normal(size=(50, d))
            return sip.Points(points), (points @ a).max()
        case "union":
            parts = [with_support(other, d, a, rng) for other in ("box", "l2", "simplex", "points")]
            return sip.Union(*(domain for domain, _ in parts)), max(value for _, value in parts)
    first, second = with_support("l2", d - 1, a[1:], rng), (sip.Interval(-1, 3), max(-a[0], 3 * a[0]))
    return sip.Product(second[0], first[0]), first[1] + second[1]


@pytest.mark.parametrize("d", [3, 30])
@pytest.mark.parametrize("kind", KINDS)
def test_affine_rows_are_exact_in_any_dimension(kind, d):
    rng = np.random.default_rng(d)
    a = rng.normal(size=d)
    domain, value = with_support(kind, d, a, rng)
    result = sip.solve(supremum(domain, lambda u: dot(a, u)))
    assert_optimal(result, value)
    assert result.proved


@pytest.mark.parametrize("d", [2, 4])
@pytest.mark.parametrize("kind", KINDS)
def test_a_curved_row_is_searched_on_every_domain(kind, d):
    rng = np.random.default_rng(10 + d)
    a = rng.normal(size=d)
    domain, value = with_support(kind, d, a, rng)
    result = sip.solve(supremum(domain, lambda u: pyo.exp(dot(a, u) - value)), prove=d == 2 and "auto")
    assert_optimal(result, 1.0)
    assert result.proved or d > 2


@pytest.mark.parametrize("kind", KINDS)
def test_a_measure_lives_on_every_domain(kind):
    rng = np.random.default_rng(3)
    a = rng.normal(size=3)
    domain, value = with_support(kind, 3, a, rng)
    m = moment_model(domain, lambda u: dot(a, u), [])
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 2)
    assert_optimal(sip.solve(m), 2 * value)
    assert m.mu.atoms.points @ a == close(value)


@pytest.mark.parametrize("kind", KINDS)
def test_a_grid_stays_inside_every_domain(kind):
    rng = np.random.default_rng(4)
    a = rng.normal(size=2)
    domain, value = with_support(kind, 2, a, rng)
    m = supremum(domain, lambda u: dot(a, u))
    assert_bounded(sip.solve(m, method="grid", points=400), value)
    finite = pyo.TransformationFactory("sip.discretize").create_using(m, points=400)
    assert value - 0.5 <= (finite.above_grid.points @ a).max() <= value + 1e-9


@pytest.mark.parametrize(
    ("domain", "function", "value"),
    [
        (sip.Interval(0.5, 0.5), pyo.exp, math.exp(0.5)),
        (sip.Box([(0, 1), (2, 2)]), lambda u: u[0] * (u[1] - 2 * u[0]), 0.5),
        (sip.Box([(1, 1), (2, 2)]), lambda u: u[0] * u[1], 2),
        (sip.Box([(0, 3)]), lambda u: pyo.sin(u[0]), 1),
        (sip.Ball([1, 2], 0), lambda u: u[0] * u[1], 2),
        (sip.Ball([1], 2), lambda u: u[0] ** 2, 9),
        (sip.Simplex(1), lambda u: 3 * u[0] ** 2, 3),
        (sip.Points([0.25]), lambda t: 1 / t, 4),
        (sip.Points([-1, 1, 1, 3]), lambda t: 1 / t, 1),
        (sip.Points(range(1, 5000)), lambda t: pyo.sin(t), np.sin(np.arange(1, 5000)).max()),
        (sip.Polytope([[1, 1], [-1, -1], [-1, 0], [0, -1]], [1, -1, 0, 0]), lambda u: u[0] * u[1], 0.25),
        (sip.Product(sip.Points([1, 2]), UNIT), lambda u: u[1] * (u[0] - 2 * u[1]), 0.5),
        (sip.Product(sip.Union(UNIT, sip.Interval(2, 3)), UNIT), lambda u: u[1] - (u[0] - 1.6) ** 2, 0.84),
        (sip.Union(sip.Interval(-2, -1), sip.Interval(1, 2)), lambda t: 1 / t, 1),
        (sip.Union(sip.Interval(0, 2), sip.Interval(1, 3), sip.Points([7])), lambda t: t, 7),
        (sip.Simplex(3), lambda u: u[0] * u[1] * u[2], 1 / 27),
        (sip.Simplex(3), lambda u: sum(pyo.sqrt(c) for c in u), math.sqrt(3)),
        (sip.Ball([0, 0], 1), lambda u: u[0] + pyo.sqrt(1 - u[0] ** 2 - u[1] ** 2), math.sqrt(2)),
        (sip.Ball([0, 0], 1), lambda u: -sip.norm([u[0] - 0.3, u[1] - 0.1]), 0),
        (sip.Ball([1e3, -1e3], 1e-3), lambda u: 1e3 * (u[0] + u[1]), math.sqrt(2)),
        (sip.Ellipsoid([0, 0], [[1e3, 0], [0, 1e-3]]), lambda u: u[0] * u[1], 0.5),
    ],
    ids=lambda part: repr(part)[:40] if hasattr(part, "dimension") else "",
)
def test_flat_thin_and_composed_domains(domain, function, value):
    assert_optimal(sip.solve(supremum(domain, function)), value)


def radius2(u):
    return sum(c**2 for c in u)


REGIONS = {
    "annulus": (
        SQUARE,
        lambda u: [radius2(u) <= 1, radius2(u) >= 0.25],
        lambda u: -radius2(u) + u[0] / 5,
        -0.15,
    ),
    "range": (SQUARE, lambda u: [pyo.inequality(0.25, radius2(u), 1)], lambda u: u[0] + u[1], math.sqrt(2)),
    "circle": (
        SQUARE,
        lambda u: [radius2(u) == 1],
        lambda u: -((u[0] - 0.3) ** 2 + (u[1] - 0.4) ** 2),
        -0.25,
    ),
    "sphere": (sip.Box([(-1, 1)] * 3), lambda u: [radius2(u) == 1], lambda u: u[0] * u[1] * u[2], 3**-1.5),
    "two corners": (SQUARE, lambda u: [u[0] * u[1] >= 0.25], lambda u: -radius2(u), -0.5),
    "one relation": (SQUARE, lambda u: u[0] + u[1] <= 0.5, lambda u: u[0] + 2 * u[1], 1.5),
    "speck": (SQUARE, lambda u: [radius2([u[0] - 0.37, u[1]]) <= 1e-8], lambda u: u[0], 0.3701),
    "far speck": (
        SQUARE,
        lambda u: [(radius2([u[0] - 0.87, u[1] - 0.1]) - 1e-8) * (radius2(u) - 0.25) <= 0],
        lambda u: u[0],
        0.8701,
    ),
    "on a line": (sip.Interval(0, 10), lambda t: [pyo.sin(t) >= 0.5], lambda t: t, 17 * math.pi / 6),
    "of a ball": (sip.Ball([0, 0], 1), lambda u: [u[0] <= 0.6], lambda u: u[0] + u[1], 1.4),
    "of points": (sip.Points([1, 2, 3, 4]), lambda t: [t**2 <= 10], lambda t: t, 3),
    "kinked": (SQUARE, lambda u: [abs(u[0]) + 2 * abs(u[1]) <= 1], lambda u: u[0] + 3 * u[1], 1.5),
    "triangle": (
        sip.Box([(0, 1)] * 2),
        lambda u: [u[1] <= u[0]],
        lambda u: pyo.sqrt(u[0] - u[1]) + u[1],
        1.25,
    ),
    "without a box": (sip.Box([(None, None)] * 2), lambda u: [radius2(u) <= 4], lambda u: u[0] * u[1], 2),
}


@pytest.mark.parametrize("name", REGIONS)
def test_regions(name):
    box, where, function, value = REGIONS[name]
    assert_optimal(sip.solve(supremum(sip.Region(box, where), function)), value)


class QuarticBall(sip.Region):
    """The unit ball of the 4-norm, as a user would add it."""

    def __init__(self, dimension):
        box = sip.Box([(-1, 1)] * dimension)
        super().__init__(box, lambda u: [sum(c**4 for c in u) <= 1], maximizer=self.farthest)

    @staticmethod
    def farthest(directions):
        points = np.cbrt(directions)
        return points / np.maximum(np.linalg.norm(points, 4, axis=1, keepdims=True), 1e-300)


@pytest.mark.parametrize("d", [2, 8])
def test_a_domain_of_the_users_own(d):
    c = np.random.default_rng(d).normal(size=d)
    m = pyo.ConcreteModel()
    m.u = sip.Index(QuarticBall(d))
    m.x = pyo.Var(range(d))
    m.cost = pyo.Objective(expr=dot(c, m.x.values()), sense=pyo.maximize)
    m.polar = sip.ForAll(m.u, expr=sum(m.x[k] * m.u[k] for k in m.x) <= 1)
    for model in (m, m.clone(), sip.dualize(m)):
        result = sip.solve(model)
        assert_optimal(result, np.linalg.norm(c, 4))
        assert result.proved


@pytest.mark.parametrize(
    "maximizer",
    [lambda directions: directions[0], lambda directions: 5 + 0 * directions],
    ids=["shape", "outside"],
)
def test_a_faulty_maximizer_is_reported(maximizer):
    disc = sip.Region(SQUARE, lambda u: [radius2(u) <= 1], maximizer=maximizer)
    with pytest.raises(sip.SipError, match="maximizer"):
        sip.solve(supremum(disc, lambda u: u[0] + u[1]))


@pytest.mark.parametrize(
    ("domain", "function", "value"),
    [
        (sip.Interval(2, math.inf), lambda t: t * pyo.exp(-t), 2 / math.e**2),
        (sip.Interval(2, math.inf), lambda t: t / (1 + t), 1),
        (sip.Interval(0, None), lambda t: t**3 * pyo.exp(-t), 27 / math.e**3),
        (sip.Interval(0, None), lambda t: t * pyo.exp(-t / 1e6) / 1e6, 1 / math.e),
        (sip.Interval(None, -1), lambda t: 1 / t, 0),
        (sip.Interval(1, None), lambda t: pyo.log(t) / t, 1 / math.e),
        (sip.Interval(0, None), pyo.atan, math.pi / 2),
        (sip.Interval(0, None), pyo.sin, 1),
        (sip.Interval(0, None), lambda t: 1 - pyo.exp(-t), 1),
        (sip.Interval(None, None), lambda t: 6 * t - t**2, 9),
        (sip.Interval(None, None), lambda t: t / (1 + t**2), 0.5),
        (sip.Interval(None, None), lambda t: t**2 / (1 + t**2), 1),
        (sip.Interval(None, None), lambda t: pyo.exp(-((t - 12345.678) ** 2)), 1),
        (sip.Union(sip.Interval(None, -1), sip.Interval(2, None)), lambda t: -(t**2), -1),
        (sip.Box([(0, None), (0, 1)]), lambda u: u[0] * pyo.exp(-u[0]) + u[1], 1 + 1 / math.e),
        (sip.Box([(None, None)] * 2), lambda u: u[0] + u[1] - radius2(u), 0.5),
        (sip.Polytope([[-1, 0], [0, -1], [-1, -1]], [0, 0, -1]), lambda u: -u[0] - 2 * u[1], -1),
    ],
    ids=lambda part: repr(part)[:30] if hasattr(part, "dimension") else "",
)
def test_unbounded_domains(domain, function, value):
    assert_optimal(sip.solve(supremum(domain, function)), value)


@pytest.mark.parametrize(
    "function",
    [lambda t: t, pyo.sqrt, pyo.log, lambda t: 1e-20 * t, lambda t: pyo.log(1 + pyo.log(t))],
    ids=["t", "sqrt", "log", "faint", "loglog"],
)
def test_no_number_lies_above_a_function_that_grows(function):
    result = sip.solve(supremum(sip.Interval(1, None), function))
    assert result.status != "optimal"
    assert result.upper == math.inf


@pytest.mark.parametrize("dual", [False, True])
@pytest.mark.parametrize(("mean", "deviation", "level"), [(100, 30, 120), (1, 0.5, 1.5)])
def test_scarfs_bound_on_the_half_line(mean, deviation, level, dual):
    m = moment_model(sip.Interval(0, None), lambda t: positive(t - level), [1, mean, mean**2 + deviation**2])
    value = (math.hypot(deviation, level - mean) - (level - mean)) / 2
    assert_optimal(sip.solve(sip.dualize(m) if dual else m), value)


@pytest.mark.parametrize("k", [1, 2, 3.5])
def test_cantellis_bound_on_the_line(k):
    m = moment_model(sip.Interval(None, None), lambda t: pyo.Expr_if(t >= k, 1, 0), [1, 0, 1])
    assert_optimal(sip.solve(m), 1 / (1 + k**2))
    assert_atoms(m.mu.atoms, [-1 / k, k], [k**2 / (1 + k**2), 1 / (1 + k**2)], 1e-6)


def test_markovs_bound_on_the_half_line():
    m = moment_model(sip.Interval(0, None), lambda t: pyo.Expr_if(t >= 4, 1, 0), [1, 1])
    assert_optimal(sip.solve(m), 0.25)


def test_mass_that_escapes_to_infinity():
    result = sip.solve(moment_model(sip.Interval(0, None), lambda t: pyo.exp(-t), [1, 1]))
    assert_optimal(result, 1.0)
    result = sip.solve(moment_model(sip.Interval(0, None), lambda t: t**2, [1, 1]))
    assert result.status in ("unbounded", "unresolved")
    assert result.upper == math.inf


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: sip.Interval(1, 0), "empty"),
        (lambda: sip.Interval(math.inf, math.inf), "empty"),
        (lambda: sip.Interval(0, math.nan), "NaN"),
        (lambda: sip.Interval("0", "one"), "number|numeric"),
        (lambda: sip.Box([(0, 1), (3, 2)]), "empty"),
        (lambda: sip.Box([]), "empty"),
        (lambda: sip.Box([0, 1]), "list"),
        (lambda: sip.Box([(0, 1, 2)]), "pairs"),
        (lambda: sip.Ball([0, 0], -1), "negative"),
        (lambda: sip.Ball([0, math.nan], 1), "NaN"),
        (lambda: sip.Ball([0, 0], math.inf), "infinity"),
        (lambda: sip.Ball([0, 0], 1, norm=3), "norm"),
        (lambda: sip.Ellipsoid([0, 0], [[1, 1]]), "as many rows"),
        (lambda: sip.Simplex(0), "at least 1"),
        (lambda: sip.Polytope([[1], [-1]], [0, -1]), "empty"),
        (lambda: sip.Polytope([[1, 1], [-1, -1]], [1, -1.001]), "empty"),
        (lambda: sip.Polytope([[0, 0], [1, 1]], [-1, 1]), "empty"),
        (lambda: sip.Polytope([[1, 1]], [1, 2]), "bounds"),
        (lambda: sip.Points([]), "empty"),
        (lambda: sip.Points([[0, 1], [2]]), "lengths"),
        (lambda: sip.Points([0, math.nan]), "NaN"),
        (lambda: sip.Union(), "domains"),
        (lambda: sip.Union(UNIT, SQUARE), "dimensions"),
        (lambda: sip.Product(UNIT, (0, 1)), "domains"),
        (lambda: sip.Region(SQUARE, lambda u: [radius2(u) >= 3]), "empty"),
        (lambda: sip.Region(SQUARE, lambda u: [u[0] >= 0.5, u[0] <= 0.4999]), "empty"),
        (lambda: sip.Region(SQUARE, lambda u: [u[0] < 0]), "strict"),
        (lambda: sip.Region(SQUARE, lambda u: [u[0]]), "<="),
        (lambda: sip.Region(SQUARE, [1]), "function"),
    ],
)
def test_a_bad_domain_says_what_is_wrong(make, said):
    with pytest.raises(sip.SipError, match=said):
        sip.solve(supremum(make(), sum))


def test_a_param_that_empties_a_domain_names_the_index():
    m = pyo.ConcreteModel()
    m.hi = pyo.Param(initialize=1, mutable=True)
    m.part = supremum(sip.Interval(0, m.hi), lambda t: t)
    m.hi = -1
    with pytest.raises(sip.SipError, match=r"'part\.t'.*empty"):
        sip.solve(m)


def test_a_variable_in_a_domain_that_cannot_move_is_refused():
    m = pyo.ConcreteModel()
    m.r = pyo.Var(initialize=1)
    for domain in (sip.Points([0, m.r]), sip.Region(UNIT, lambda t: [t <= m.r])):
        m.del_component("part")
        m.part = supremum(domain, lambda t: t)
        with pytest.raises(sip.SipError, match="'r'"):
            sip.solve(m)


@pytest.mark.parametrize(
    ("make", "at_one", "at_two"),
    [
        (lambda p: sip.Box([(0, p), (-p, 2 * p + 1)]), 4, 7),
        (lambda p: sip.Ball([p, 0], p, norm=1), 2, 4),
        (lambda p: sip.Ellipsoid([0, 0], [[3 * p, 0], [0, 4 * p]]), 5, 10),
        (lambda p: sip.Polytope([[p, p], [-1, 0], [0, -1]], [6, 0, 0]), 6, 3),
        (lambda p: sip.Points([[p, p], [0, 3]]), 3, 4),
        (lambda p: sip.Product(sip.Interval(0, p), sip.Union(UNIT, sip.Points([p**2]))), 2, 6),
    ],
)
def test_mutable_params_in_domains(make, at_one, at_two):
    m = pyo.ConcreteModel()
    m.p = pyo.Param(initialize=1, mutable=True)
    m.part = supremum(make(m.p), sum)
    assert_optimal(sip.solve(m), at_one)
    dual, twin = sip.dualize(m), m.clone()
    m.p = 2
    assert_optimal(sip.solve(m), at_two)
    assert_optimal(sip.solve(twin), at_one)
    assert_optimal(sip.solve(dual), at_one)


def test_contact_along_a_whole_circle_is_proved():
    # |u|^4 runs from 0 at the centre to 1 on the rim, so no plane comes nearer than 1/2.
    m = pyo.ConcreteModel()
    m.u = sip.Index(sip.Ball([0, 0], 1))
    m.x, m.error = pyo.Var(range(3)), pyo.Var()
    m.cost = pyo.Objective(expr=m.error)
    plane = m.x[0] + m.x[1] * m.u[0] + m.x[2] * m.u[1]
    m.near = sip.ForAll(m.u, expr=abs(plane - (m.u[0] ** 2 + m.u[1] ** 2) ** 2) <= m.error)
    result = sip.solve(m, tol=1e-5)
    assert_optimal(result, 0.5, tol=1e-5)
    assert result.proved


@pytest.mark.parametrize("angle", [0.3, 2.0, 4.4])
def test_a_spike_on_a_curved_edge_is_found(angle):
    def raised(u):
        distance = (u[0] - math.cos(angle)) ** 2 + (u[1] - math.sin(angle)) ** 2
        return u[0] ** 2 + u[1] ** 2 + 1e-3 * pyo.exp(-distance / 1e-10)

    assert_optimal(sip.solve(supremum(sip.Ball([0, 0], 1), raised), tol=1e-5), 1.001, tol=1e-5)
