"""Comparisons with independent tools."""

import math

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import assert_optimal, close, dot, minimax, needs_glpk, values
from scipy import signal
from scipy.optimize import linprog

import pyomo_sip as sip

TARGETS = {
    "exp": lambda f, t: f.exp(2 * t),
    "kink": lambda f, t: abs(t - 0.25),
    "chirp": lambda f, t: f.sin(6 * t**2),
    "log": lambda f, t: f.log(1.1 + t),
}


def grid_fit(table, target):
    ones = np.ones((len(table), 1))
    rows = np.block([[table, -ones], [-table, -ones]])
    return linprog(np.eye(rows.shape[1])[-1], rows, np.append(target, -target), bounds=(None, None))


@pytest.mark.parametrize("name", TARGETS)
def test_linprog_on_a_fine_grid_lies_inside_its_own_error(name):
    m = minimax(sip.Interval(-1, 1), lambda t: TARGETS[name](pyo, t), 5)
    result = sip.solve(m)
    t, fine = np.linspace(-1, 1, 801), np.linspace(-1, 1, 80_001)
    peer = grid_fit(np.polynomial.chebyshev.chebvander(t, 5), TARGETS[name](np, t))

    def error(coefficients):
        return np.abs(np.polynomial.chebyshev.chebval(fine, coefficients) - TARGETS[name](np, fine)).max()

    assert result.status == "optimal"
    assert peer.fun - 1e-9 <= result.objective <= error(peer.x[:-1]) + 1e-9
    assert result.objective - 1e-7 <= error(values(m.c)) <= result.objective


@pytest.mark.parametrize("name", TARGETS)
def test_the_grid_method_solves_linprogs_program(name):
    m, t = minimax(sip.Interval(-1, 1), lambda t: TARGETS[name](pyo, t), 5), np.linspace(-1, 1, 21)
    peer = grid_fit(np.polynomial.chebyshev.chebvander(t, 5), TARGETS[name](np, t))
    assert sip.solve(m, method="grid", points=21).lower == close(peer.fun)


@needs_glpk
@pytest.mark.parametrize("name", TARGETS)
def test_glpk_on_the_discretised_model_and_its_dual(name):
    m = minimax(sip.Interval(-1, 1), lambda t: TARGETS[name](pyo, t), 3)
    value = sip.solve(m).objective
    for model in (m, sip.dualize(m)):
        finite = pyo.TransformationFactory("sip.discretize").create_using(model, points=401)
        results = pyo.SolverFactory("glpk").solve(finite)
        pyo.assert_optimal_termination(results)
        assert (
            -1e-9
            <= value - pyo.value(next(finite.component_data_objects(pyo.Objective, active=True)))
            <= 3e-4
        )


@pytest.mark.parametrize(
    ("taps", "edges", "gains", "weights"),
    [
        (31, [0, 0.2, 0.26, 0.5], [1, 0], [1, 2]),
        (45, [0, 0.1, 0.15, 0.3, 0.35, 0.5], [0, 1, 0], [10, 1, 3]),
        (101, [0, 0.1, 0.13, 0.5], [1, 0], [1, 1]),
    ],
)
def test_filters_agree_with_remez(taps, edges, gains, weights):
    half, bands = taps // 2, np.reshape(edges, (-1, 2))
    m = pyo.ConcreteModel()
    m.a, m.e = pyo.Var(range(half + 1)), pyo.Var()
    m.cost = pyo.Objective(expr=m.e)

    @m.Block(range(len(bands)))
    def band(b, j):
        b.f = sip.Index(sip.Interval(*bands[j]))
        error = weights[j] * (sum(m.a[k] * pyo.cos(2 * math.pi * k * b.f) for k in m.a) - gains[j])
        b.ripple = sip.ForAll(b.f, [1, -1], rule=lambda b, sign: sign * error <= m.e)

    result = sip.solve(m)
    impulse = signal.remez(taps, edges, gains, weight=weights, grid_density=256)
    peer = np.append(impulse[half], 2 * impulse[half + 1 :])
    ripple = max(
        weight
        * np.abs(np.cos(2 * np.pi * np.outer(np.linspace(*band, 4001), range(half + 1))) @ peer - gain).max()
        for band, gain, weight in zip(bands, gains, weights, strict=True)
    )
    assert result.status == "optimal"
    assert result.proved
    assert 0.999 * ripple <= result.objective <= ripple
    assert values(m.a) == pytest.approx(peer, abs=1e-5)


def uncertainty(kind, d, rng):
    """A domain, and CVXPY's form of the largest u . v on it."""
    match kind:
        case "box":
            return sip.Box([(-1, 1)] * d), cp.norm1
        case "l1":
            return sip.Ball(np.zeros(d), 1, norm=1), cp.norm_inf
        case "l2":
            return sip.Ball(np.zeros(d), 1), cp.norm2
        case "ellipsoid":
            matrix = np.eye(d) + rng.normal(size=(d, d)) / d
            return sip.Ellipsoid(np.zeros(d), matrix), lambda v: cp.norm2(v @ matrix)
        case "simplex":
            return sip.Simplex(d), cp.max
        case "budget":
            rows = np.vstack([np.eye(d), -np.eye(d), np.ones(d)])
            return sip.Polytope(rows, [1] * d + [0] * d + [2]), lambda v: cp.sum_largest(cp.pos(v), 2)
    half = d // 2
    domain = sip.Product(sip.Ball(np.zeros(half), 1), sip.Box([(-1, 1)] * (d - half)))
    return domain, lambda v: cp.norm2(v[:half]) + cp.norm1(v[half:])


@pytest.mark.parametrize("d", [3, 12])
@pytest.mark.parametrize("kind", ["box", "l1", "l2", "ellipsoid", "simplex", "budget", "product"])
def test_robust_programs_agree_with_their_counterparts_in_cvxpy(kind, d):
    rng = np.random.default_rng(d)
    domain, support = uncertainty(kind, d, rng)
    c, a, spread = rng.normal(size=d), rng.normal(size=(3, d)), rng.uniform(0.1, 1, (3, d))
    m = pyo.ConcreteModel()
    m.u, m.x = sip.Index(domain), pyo.Var(range(d), bounds=(-1, 2))
    m.cost = pyo.Objective(expr=dot(c, m.x.values()))
    m.rows = sip.ForAll(
        m.u, range(3), rule=lambda m, i: sum((a[i, k] + spread[i, k] * m.u[k]) * m.x[k] for k in m.x) <= 1
    )
    x = cp.Variable(d, bounds=[-1, 2])
    rows = [a[i] @ x + support(cp.multiply(spread[i], x)) <= 1 for i in range(3)]
    peer = cp.Problem(cp.Minimize(c @ x), rows).solve(solver="CLARABEL")
    result = sip.solve(m)
    assert result.status == "optimal", result
    assert result.proved
    assert result.objective == close(peer, 1e-7)
    for i, row in enumerate(rows):
        assert -result.dual(m.rows[i]).masses.sum() == close(row.dual_value, 1e-3)
    assert_optimal(sip.solve(sip.dualize(m)), result.objective)
