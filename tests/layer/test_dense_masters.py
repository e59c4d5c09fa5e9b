"""The interior-point method for dense masters, its hand-over to HiGHS, and the fits that they serve."""

import math

import highspy
import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import assert_optimal
from scipy import optimize, signal

import pyomo_sip as sip
from pyomo_sip.backends.dense import DenseFirst
from pyomo_sip.domains.sampling import axis

ROWS, COLUMNS = 240, 40


@pytest.fixture
def pivots(monkeypatch):
    """The pivots of each run of HiGHS."""
    run, counts = highspy.Highs.run, []

    def counted(model):
        status = run(model)
        counts.append(model.getInfo().simplex_iteration_count)
        return status

    monkeypatch.setattr(highspy.Highs, "run", counted)
    return counts


def program(kind, seed=0):
    """A cost, a box, and rows that 0 meets."""
    rng = np.random.default_rng(seed)
    matrix, rhs = rng.uniform(-1, 1, (ROWS, COLUMNS)), -rng.uniform(30, 60, ROWS)
    cost, equal = rng.uniform(-60, 60, COLUMNS), np.zeros(ROWS, bool)
    box = np.repeat([[-np.inf], [np.inf]], COLUMNS, axis=1)
    if kind == "equalities":
        equal[5::50], rhs[5::50] = True, 0.0
    elif kind == "bounds":
        box[0, :20], box[1, 10:30], box[:, 35] = -2.0, 3.0, 1.5
    elif kind == "repeated rows":
        matrix[ROWS // 2 :], rhs[ROWS // 2 :] = matrix[: ROWS // 2], rhs[: ROWS // 2]
    elif kind == "many optima":
        cost = 20 * matrix[:3].sum(0)
    elif kind == "infeasible":
        matrix[1], rhs[:2] = -matrix[0], 1.0
    elif kind == "unbounded":
        matrix[:, 0], cost[0] = abs(matrix[:, 0]), -1.0
    return cost, box, matrix, rhs, equal


def loaded(cost, box, matrix, rhs, equal):
    backend = DenseFirst()
    backend.add_columns(cost, np.zeros((len(cost), 0)), box)
    backend.add_rows(matrix, rhs, equal)
    return backend


def assert_solves(answer, cost, box, matrix, rhs, equal):
    """The value is SciPy's, and the optimality conditions hold, with no multiplier on an idle row."""
    peer = optimize.linprog(cost, -matrix[~equal], -rhs[~equal], matrix[equal], rhs[equal], box.T)
    assert answer.status == "optimal" and cost @ answer.x == pytest.approx(peer.fun, rel=1e-9)
    slacks = matrix @ answer.x - rhs
    assert slacks.min() > -1e-9 and abs(slacks[equal | (answer.y != 0)]).max() < 1e-9
    assert answer.y[~equal].min() > -1e-9
    assert answer.reduced == pytest.approx(cost - answer.y @ matrix, abs=1e-9)
    assert (answer.x == box[0])[answer.reduced > 0].all() and (answer.x == box[1])[answer.reduced < 0].all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["plain", "equalities", "bounds", "repeated rows", "many optima"])
def test_a_dense_master_is_solved_without_a_pivot(kind, seed, pivots):
    data = program(kind, seed)
    assert_solves(loaded(*data).solve(math.inf), *data)
    assert pivots == []


@pytest.mark.parametrize("kind", ["infeasible", "unbounded"])
def test_highs_judges_a_master_without_an_optimum(kind):
    with np.errstate(all="ignore"):
        assert loaded(*program(kind)).solve(math.inf).status == kind


def test_the_steps_watch_the_clock(pivots):
    assert loaded(*program("plain")).solve(0.0).status == "limit" and pivots == []


@pytest.mark.parametrize("kind", ["plain", "bounds", "equalities"])
def test_after_one_new_row_highs_goes_on_from_the_face(kind, pivots):
    cost, box, matrix, rhs, equal = data = program(kind)
    first = (backend := loaded(*data)).solve(math.inf)
    kept = (first.y != 0) | equal | (np.arange(ROWS) % 3 > 0)
    row = matrix[first.y.argmax()] + 0.01 * np.cos(np.arange(COLUMNS))
    cut = row[None], np.array([row @ first.x + 0.01]), np.zeros(1, bool)
    backend.drop_rows(~kept)
    backend.add_rows(*cut)
    rows = (np.concatenate([old[kept], new]) for old, new in zip((matrix, rhs, equal), cut, strict=True))
    assert_solves(backend.solve(math.inf), cost, box, *rows)
    assert 0 < sum(pivots) < COLUMNS / 4


def near_a_pole(degree, pole):
    """The best polynomial for 1 / (pole - t), and its error by Chebyshev's formula."""
    m = pyo.ConcreteModel()
    m.t, m.c, m.error = sip.Index(sip.Interval(-1, 1)), pyo.Var(range(degree + 1)), pyo.Var()
    m.cost = pyo.Objective(expr=m.error)
    fit = np.array(sip.chebyshev(m.t, degree)) @ m.c
    m.close = sip.ForAll(m.t, expr=abs(fit - 1 / (pole - m.t)) <= m.error)
    return m, (pole - math.sqrt(pole**2 - 1)) ** degree / (pole**2 - 1)


def test_a_fit_of_high_degree_takes_one_round_and_no_pivot(pivots):
    m, error = near_a_pole(150, 1.0005)
    assert_optimal(result := sip.solve(m), error)
    assert result.proved and result.rounds == 1 and pivots == []


def test_highs_alone_is_used_when_it_is_asked_for(pivots):
    m, error = near_a_pole(40, 1.01)
    assert_optimal(sip.solve(m, backend="highs"), error)
    assert sum(pivots) > 40


def test_a_weighted_filter_with_three_bands_is_that_of_remez(pivots):
    bands, gains, weights, half = [(0, 0.1), (0.13, 0.3), (0.33, 0.5)], [0, 1, 0], [10, 1, 3], 40
    m = pyo.ConcreteModel()
    m.h, m.error = pyo.Var(range(half + 1)), pyo.Var()
    m.cost = pyo.Objective(expr=m.error)
    for k, (band, gain, weight) in enumerate(zip(bands, gains, weights, strict=True)):
        m.add_component(f"f{k}", f := sip.Index(sip.Interval(*band)))
        response = m.h[0] + sum(2 * m.h[j] * pyo.cos(2 * math.pi * j * f) for j in range(1, half + 1))
        m.add_component(f"band{k}", sip.ForAll(f, expr=abs(weight * (response - gain)) <= m.error))
    assert sip.solve(m).status == "optimal" and pivots == []
    taps = signal.remez(2 * half + 1, np.ravel(bands), gains, weight=weights, grid_density=512)
    assert [h.value for h in m.h.values()] == pytest.approx(taps[half:], abs=1e-6)


@pytest.mark.parametrize("degree", [10, 1000])
def test_crowded_samples_resolve_every_ripple_of_a_polynomial(degree):
    points, peaks = axis(-1.0, 1.0, 4 * degree + 1, 0.5), np.cos(np.pi * np.arange(degree, -1, -1) / degree)
    assert points[[0, 2 * degree, -1]].tolist() == [-1, 0, 1]
    assert np.histogram(points, peaks)[0].min() >= 2
