"""Second-order and semidefinite cones, against closed forms and CVXPY."""

import math

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import (
    assert_atoms,
    assert_bounded,
    assert_brackets,
    assert_optimal,
    close,
    dot,
    supremum,
    values,
)

import pyomo_sip as sip

UNIT = sip.Interval(0, 1)


def base(count, domain=UNIT):
    m = pyo.ConcreteModel()
    m.t = sip.Index(domain)
    m.x = pyo.Var(range(count))
    return m


def disc():
    m = base(2)
    m.cost = pyo.Objective(expr=3 * m.x[0] + 4 * m.x[1], sense=pyo.maximize)
    m.cone = pyo.Constraint(expr=sip.norm(m.x) <= 2)
    return m, 10


def scaled_norm():
    m = base(2)
    m.cost = pyo.Objective(expr=3 * m.x[0] + 4 * m.x[1])
    m.cone = pyo.Constraint(expr=5 - 2 * sip.norm(m.x[k] - 1 for k in m.x) >= 1)
    return m, -3


def least_eigenvalue():
    m = base(1)
    m.cost = pyo.Objective(expr=m.x[0], sense=pyo.maximize)
    m.cone = pyo.Constraint(expr=sip.min_eigenvalue([[2, -1, 0], [-1, 2, -1], [0, -1, 2]]) >= m.x[0])
    return m, 2 - math.sqrt(2)


def hyperbola():
    m = base(2)
    m.cost = pyo.Objective(expr=m.x[0] + 4 * m.x[1])
    m.cone = pyo.Constraint(expr=sip.min_eigenvalue([[m.x[0], 1], [1, m.x[1]]]) >= 0)
    return m, 4


def enclosing_circle():
    m = base(3, sip.Interval(-2, 2))
    m.cost = pyo.Objective(expr=m.x[2])
    m.cone = sip.ForAll(m.t, expr=sip.norm([m.x[0] - m.t, m.x[1] - m.t**2]) <= m.x[2])
    return m, 2.5


def complex_fit():
    """The best fit to 1 / (z - 2) on the unit circle by a line errs by 1 / (2 * 3)."""
    m = base(3, sip.Interval(0, math.pi))
    cos, sin = pyo.cos(m.t), pyo.sin(m.t)
    error = [m.x[0] + m.x[1] * cos - (cos - 2) / (5 - 4 * cos), m.x[1] * sin + sin / (5 - 4 * cos)]
    m.cost = pyo.Objective(expr=m.x[2])
    m.cone = sip.ForAll(m.t, expr=sip.norm(error) <= m.x[2])
    return m, 1 / 6


def turning_matrix():
    m = base(1, sip.Interval(0, 3))
    m.cost = pyo.Objective(expr=m.x[0], sense=pyo.maximize)
    m.cone = sip.ForAll(m.t, expr=sip.min_eigenvalue([[3, pyo.sin(m.t)], [pyo.sin(m.t), 1]]) >= m.x[0])
    return m, 2 - math.sqrt(2)


def robust_norm():
    m = base(1, sip.Ball([0, 0, 0], 1))
    m.cost = pyo.Objective(expr=m.x[0], sense=pyo.maximize)
    m.cone = sip.ForAll(m.t, expr=sip.norm([m.x[0] * (k + 1) * m.t[k] for k in range(3)]) <= 1)
    return m, 1 / 3


def e_optimal_design():
    """Quadratic regression on [-1, 1]: the least eigenvalue is 1 / |T_2|^2."""
    m = base(1, sip.Interval(-1, 1))
    m.mu = sip.Measure(m.t)
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 1)
    information = [[sip.integral(m.t ** (i + j), m.mu) for j in range(3)] for i in range(3)]
    m.cone = pyo.Constraint(expr=sip.min_eigenvalue(information) >= m.x[0])
    m.cost = pyo.Objective(expr=m.x[0], sense=pyo.maximize)
    return m, 0.2


def moments_in_a_disc():
    m = base(1, sip.Interval(0, 2))
    m.mu = sip.Measure(m.t)
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 1)
    m.cone = pyo.Constraint(expr=sip.norm([sip.integral(m.t, m.mu), sip.integral(m.t**2, m.mu)]) <= 2**0.5)
    m.cost = pyo.Objective(expr=sip.integral(m.t, m.mu), sense=pyo.maximize)
    return m, 1


def measure_in_a_conic_for_all():
    m = base(1)
    m.s = sip.Index(UNIT)
    m.mu = sip.Measure(m.s)
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 1)
    m.cone = sip.ForAll(m.t, expr=sip.norm([sip.integral(m.s - m.t, m.mu), 1]) <= m.x[0])
    m.cost = pyo.Objective(expr=m.x[0])
    return m, math.sqrt(1.25)


def vector_measure():
    m = base(1, sip.Interval(0, 3))
    m.mu = sip.Measure(m.t, cone="second_order", size=3)
    m.mass = pyo.Constraint(expr=sip.integral([1, 0, 0], m.mu) == 1)
    m.cost = pyo.Objective(expr=sip.integral([0, 3 * pyo.sin(m.t), 4], m.mu), sense=pyo.maximize)
    return m, 5


def matrix_measure():
    m = base(1, sip.Interval(0, 3))
    m.mu = sip.Measure(m.t, cone="semidefinite", size=2)
    m.mass = pyo.Constraint(expr=sip.integral(np.eye(2), m.mu) == 1)
    m.cost = pyo.Objective(expr=sip.integral([[3, pyo.sin(m.t)], [pyo.sin(m.t), 1]], m.mu))
    return m, 2 - math.sqrt(2)


def apex():
    m = base(3)
    m.cost = pyo.Objective(expr=m.x[2])
    m.cone = sip.ForAll(m.t, expr=sip.norm([m.x[0] - 1, m.t * (m.x[1] - 2)]) <= m.x[2])
    return m, 0


CONIC = [
    disc,
    scaled_norm,
    least_eigenvalue,
    hyperbola,
    enclosing_circle,
    complex_fit,
    turning_matrix,
    robust_norm,
    e_optimal_design,
    moments_in_a_disc,
    measure_in_a_conic_for_all,
    vector_measure,
    matrix_measure,
    apex,
]


@pytest.mark.parametrize("build", CONIC)
@pytest.mark.parametrize("backend", ["auto", "highs"])
def test_closed_forms(build, backend):
    m, value = build()
    assert_optimal(sip.solve(m, backend=backend, prove=False), value)
    assert sip.verify(m, prove=False).violation <= 1e-9


@pytest.mark.parametrize("build", CONIC)
def test_closed_forms_by_cutting_planes_and_on_a_grid(build):
    m, value = build()
    assert_bounded(sip.solve(m, method="grid", points=50, prove=False), value)
    assert_optimal(sip.solve(build()[0], method="cutting_plane", prove=False), value)


@pytest.mark.parametrize("build", CONIC)
def test_closed_forms_through_the_dual_and_its_dual(build):
    m, value = build()
    for _ in range(2):
        m = sip.dualize(m)
        assert_optimal(sip.solve(m, prove=False), value)


@pytest.mark.parametrize("build", CONIC)
def test_strong_duality_is_shown(build):
    report = sip.check_duality(build()[0])
    assert report.strong is True, report


@pytest.mark.parametrize("build", [disc, hyperbola, enclosing_circle, turning_matrix, e_optimal_design])
def test_cones_are_proved(build):
    assert sip.solve(build()[0]).proved


def test_the_duals_of_finite_cones():
    m, _ = disc()
    multiplier = sip.solve(m).dual(m.cone)
    assert np.abs(multiplier) == close([5, 3, 4], 1e-7)
    assert multiplier[0] > 0  # A larger radius raises the maximum.
    m, _ = hyperbola()
    assert sip.solve(m).dual(m.cone) == close(np.array([[1, -2], [-2, 4]]), 1e-7)


def test_a_conic_for_all_has_a_matrix_per_point():
    m, value = turning_matrix()
    vector = np.linalg.eigh([[3, 1], [1, 1]])[1][:, 0]
    dual = sip.dualize(m)
    assert_atoms(sip.solve(m).dual(m.cone), [math.pi / 2], [np.outer(vector, vector)])
    sip.solve(dual)
    assert_atoms(dual.cone.atoms, [math.pi / 2], [np.outer(vector, vector)])
    assert pyo.value(dual.cost) == close(value)


def test_the_e_optimal_design():
    m, _ = e_optimal_design()
    sip.solve(m)
    assert_atoms(m.mu.atoms, [-1, 0, 1], [0.2, 0.6, 0.2])


@pytest.mark.parametrize("backend", ["auto", "highs"])
def test_infeasible_and_unbounded_cones(backend):
    m, value = enclosing_circle()
    m.x[2].setub(value - 0.01)
    assert sip.solve(m, backend=backend).status == "infeasible"
    m, _ = enclosing_circle()
    m.cost.expr = m.x[2] - 2 * m.x[0]
    result = sip.solve(m, backend=backend)
    assert result.status == "unbounded"
    ray = [result.certificate[x] for x in m.x.values()]
    assert math.hypot(ray[0], ray[1]) <= ray[2] < 2 * ray[0]


def test_a_spike_inside_a_cone_is_found():
    m = supremum(UNIT, lambda t: t)
    m.above.set_value(sip.norm([3, 4 * pyo.exp(-(((m.t - 0.4321) / 1e-7) ** 2))]) <= m.x)
    assert_optimal(sip.solve(m), 5)


def test_an_unattained_conic_value_is_not_misreported():
    m, _ = hyperbola()
    m.cost.expr = m.x[0]
    assert_bounded(sip.solve(m, time_limit=5), 0, "upper")


def test_a_semidefinite_duality_gap_is_not_misreported():
    m = base(2)
    m.cost = pyo.Objective(expr=m.x[0])
    matrix = [[0, m.x[0], 0], [m.x[0], m.x[1], 0], [0, 0, 1 + m.x[0]]]
    m.cone = pyo.Constraint(expr=sip.min_eigenvalue(matrix) >= 0)
    assert_brackets(sip.solve(m, time_limit=5), 0)
    assert_brackets(sip.solve(sip.dualize(m), time_limit=5), -1)
    assert sip.check_duality(m, time_limit=5).strong is not True


GRID = np.linspace(0, 1, 401)


@pytest.mark.parametrize("seed", range(2))
def test_a_random_norm_agrees_with_cvxpy_in_primal_and_dual_form(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(3, 2, 3)), rng.normal(size=(3, 2))
    m = base(4)
    waves = [1, pyo.sin(3 * m.t), m.t**2]
    entries = [
        sum(w * (dot(a[k, i], list(m.x.values())[:3]) - b[k, i]) for k, w in enumerate(waves)) for i in (0, 1)
    ]
    m.cone = sip.ForAll(m.t, expr=sip.norm(entries) <= m.x[3])
    m.cost = pyo.Objective(expr=m.x[3])
    table = np.column_stack([GRID**0, np.sin(3 * GRID), GRID**2])
    x = cp.Variable(3)
    rows = cp.vstack([table @ (a[:, i] @ x - b[:, i]) for i in (0, 1)])
    primal = cp.Problem(cp.Minimize(cp.max(cp.norm(rows, axis=0)))).solve(solver="CLARABEL")
    z = cp.Variable((2, len(GRID)))
    moments = [sum(z[i] @ table @ a[:, i] for i in (0, 1)) == 0, cp.sum(cp.norm(z, axis=0)) <= 1]
    dual = cp.Problem(cp.Maximize(sum(z[i] @ table @ b[:, i] for i in (0, 1))), moments).solve(
        solver="CLARABEL"
    )
    for model, peer in ((m, primal), (sip.dualize(m), dual)):
        result = sip.solve(model)
        assert result.status == "optimal", result
        assert -1e-7 <= result.objective - peer <= 5e-5


@pytest.mark.parametrize("seed", range(1))
def test_a_random_matrix_agrees_with_cvxpy_in_primal_and_dual_form(seed):
    rng = np.random.default_rng(seed)
    a = rng.normal(size=(4, 3, 3))
    a += a.transpose(0, 2, 1)
    a -= np.trace(a, axis1=1, axis2=2)[:, None, None] * np.eye(3) / 3
    m = base(3)
    weights = [m.x[0], m.x[1] * m.t, pyo.sin(3 * m.t), m.t**2]
    matrix = [[dot(a[:, i, j], weights) for j in range(3)] for i in range(3)]
    m.cone = sip.ForAll(m.t, expr=sip.min_eigenvalue(matrix) >= m.x[2])
    m.cost = pyo.Objective(expr=m.x[2], sense=pyo.maximize)
    t, x = GRID[::2], cp.Variable(3)
    rest = np.sin(3 * t)[:, None, None] * a[2] + t[:, None, None] ** 2 * a[3]
    rows = [x[0] * a[0] + x[1] * (s * a[1]) + r - x[2] * np.eye(3) >> 0 for s, r in zip(t, rest, strict=True)]
    primal = cp.Problem(cp.Maximize(x[2]), rows).solve(solver="CLARABEL")
    dual = sum((row.dual_value * r).sum() for row, r in zip(rows, rest, strict=True))
    for model, peer in ((m, primal), (sip.dualize(m), dual)):
        result = sip.solve(model)
        assert result.status == "optimal", result
        assert -1e-6 <= peer - result.objective <= 3e-4
    assert values(m.x) == pytest.approx(x.value, abs=0.05)
