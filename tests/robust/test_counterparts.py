"""Rows that are solved by their counterparts, and the transformation that writes those out."""

import math

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import solved
from robust.robust_models import cube, highest, new, portfolio

import pyomo_sip as sip
from pyomo_sip.counterparts.rewrite import counterpart
from pyomo_sip.interface.compiler import compile_model

D = 10
W, ZERO = np.arange(1.0, D + 1), np.zeros(D)
SETS = {
    "box": (cube(D), cp.norm1),
    "ball": (sip.Ball(ZERO, 2), lambda a: 2 * cp.norm(a)),
    "cross": (sip.Ball(ZERO, 2, norm=1), lambda a: 2 * cp.norm_inf(a)),
    "simplex": (sip.Simplex(D), cp.max),
    "budget": (sip.Budget(ZERO, 1, 3), lambda a: cp.sum_largest(cp.abs(a), 3)),
    "zero sum": (
        sip.Region(cube(D), lambda u: [sum(u) == 0]),
        lambda a: 2 * cp.sum_largest(a, D // 2) - cp.sum(a),
    ),
    "points": (sip.Points([W, -W / 2]), lambda a: cp.maximum(W @ a, -W @ a / 2)),
    "union": (sip.Union(cube(D, 0.5), sip.Simplex(D)), lambda a: cp.maximum(cp.norm1(a) / 2, cp.max(a))),
}


def random_model(name, integer=False):
    """The model, and the value of the counterpart that an expert would give CVXPY."""
    (domain, support), rng = SETS[name], np.random.default_rng(1)
    A, B, c = rng.standard_normal((4, 6)), rng.standard_normal((4, D, 6)) / 10, rng.standard_normal(6)
    m, x = new(domain, 6, bounds=(-5, 5)), cp.Variable(6, integer=integer)
    for variable in m.x.values() if integer else ():
        variable.domain = pyo.Integers
    m.cost = pyo.Objective(expr=c @ m.x)
    m.rows = sip.ForAll(m.t, range(4), rule=lambda m, i: A[i] @ m.x + (m.t @ B[i]) @ m.x <= 3)
    rows = [a @ x + support(b @ x) <= 3 for a, b in zip(A, B, strict=True)]
    return m, cp.Problem(cp.Minimize(c @ x), [*rows, x >= -5, x <= 5]).solve(
        "HIGHS" if integer else "CLARABEL"
    )


def finite(model):
    return pyo.TransformationFactory("sip.counterpart").create_using(model)


@pytest.mark.parametrize("name", SETS)
def test_counterparts_agree_with_cutting_planes_and_their_scenarios_give_the_value(name):
    m, value = random_model(name)
    solved(m, value, 1e-6, method="cutting_plane", tol=1e-7)
    result = solved(m, value, 1e-6)
    m.scenarios = pyo.ConstraintList()
    for i, atoms in result.dual(m.rows).items():
        for point in atoms.points:
            m.scenarios.add(sip.at(m.rows[i].body, m.t, point) <= 3)
    m.rows.deactivate()
    solved(m, value, 1e-6)


@pytest.mark.parametrize("name", [name for name in SETS if name != "ball"])
@pytest.mark.parametrize("integer", [False, True])
def test_highs_solves_a_written_counterpart(name, integer, tmp_path):
    m, value = random_model(name, integer)
    written = finite(m)
    written.write(str(tmp_path / "model.lp"))
    pyo.SolverFactory("highs").solve(written)
    assert pyo.value(written.cost) == pytest.approx(value, rel=1e-6)
    assert m.rows.active
    assert not written.rows.active
    solved(m, value, 1e-6)


@pytest.mark.parametrize("suffix", ["lp", "nl", "mps", "gms"])
def test_a_ball_is_written_as_a_quadratic_row(suffix, tmp_path):
    m, value = random_model("ball")
    written = finite(m)
    written.write(str(tmp_path / f"model.{suffix}"))
    assert {row.body.polynomial_degree() for row in written.counterpart.rows.values()} == {1, 2}
    solved(written, value, 1e-6)


def test_terms_and_worst_cases_are_written_out_and_plain_rows_stay(tmp_path):
    m = new(cube(2), 2)
    m.plain = pyo.Constraint(expr=m.x[1] ** 2 <= 1)
    m.close = sip.ForAll(m.t, expr=abs(m.x[0] - m.t[0]) + abs(m.x[1]) <= 4)
    m.gain = pyo.Objective(
        expr=-sip.worst_case(sip.maximum(m.t[1] - m.x[0], -10 - m.x[1]), m.t), sense="maximize"
    )
    written = finite(m)
    written.write(str(tmp_path / "model.lp"))
    assert written.plain.active
    solved(written, 2)


@pytest.mark.parametrize(
    "domain, row, cause",
    [
        (cube(2), lambda m: m.x[0] >= m.t[0] ** 2, "not affine in t"),
        (
            sip.Region(cube(2), lambda u: [u[0] * u[1] <= 0]),
            lambda m: m.x[0] >= m.t[0],
            "not recognised as convex",
        ),
        (cube(2), lambda m: sip.norm(m.t - m.x[0]) <= 3, "a cone that changes with t"),
        (
            cube(2),
            lambda m: pyo.exp(m.x[0] + m.t[0]) + pyo.exp(m.t[1] - m.x[0]) <= 9,
            "convex terms change with t",
        ),
    ],
)
def test_a_row_without_a_counterpart_is_named_and_the_model_is_left_alone(domain, row, cause):
    m = new(domain)
    m.fine, m.odd = sip.ForAll(m.t, expr=m.x[0] <= 9), sip.ForAll(m.t, rule=row)
    with pytest.raises(sip.SipError, match=f"'odd' has no exact finite counterpart: .*{cause}"):
        pyo.TransformationFactory("sip.counterpart").apply_to(m)
    assert m.fine.active
    assert m.component("counterpart") is None


@pytest.mark.parametrize("domain", [cube(300), sip.Budget(np.zeros(300), 1, 5), sip.Ball(np.zeros(300), 1)])
def test_a_counterpart_grows_with_the_uncertain_coefficients(domain):
    m = new(domain, 300)
    m.rows = sip.ForAll(
        m.t, range(300), rule=lambda m, i: (1 + m.t[i]) * m.x[i] + m.t[i // 2] * m.x[i // 2] <= 1
    )
    program = counterpart(compile_model(m).program, range(300)).program
    assert (
        sum((table != 0).sum() for table in (program.matrix, *(f.coefficients for f in program.rows)))
        < 30 * 300
    )


@pytest.mark.parametrize(
    "domain, value",
    [
        (cube(D), W.sum()),
        (sip.Ball(np.ones(D), 1), W.sum()),
        (sip.Budget(ZERO, W > 2, 2), W[2:].sum()),
        (sip.Simplex(D), 25),
        (sip.Region(cube(D), lambda u: [sum(u) == 0, sip.norm(u) <= 1]), 25),
    ],
)
def test_an_equality_asks_no_more_than_the_domain_does(domain, value):
    m = new(domain, D)
    m.level, m.cost = pyo.Var(), pyo.Objective(expr=sip.norm(m.x, 1))
    m.same = sip.ForAll(m.t, expr=m.t @ m.x + m.level == W @ m.t)
    solved(m, value)
    solved(finite(m), value)


def test_the_dual_of_an_equality_prices_its_right_side():
    m = new(sip.Budget(ZERO, 1, 2), D)
    m.level = pyo.Var()
    m.cost = pyo.Objective(expr=W @ m.x + 3 * m.level)
    m.same = sip.ForAll(m.t, expr=m.t @ m.x + m.level - W @ m.t == 2)
    atoms = solved(m, W @ W + 6).dual(m.same)
    assert atoms.masses.sum() == pytest.approx(3)
    assert atoms.masses @ atoms.points == pytest.approx(W)
    assert abs(atoms.points).sum(1).max() <= 2


@pytest.mark.parametrize("name", ["box", "ball", "budget", "zero sum"])
def test_infeasible_and_unbounded_models_have_certificates(name):
    m = highest(SETS[name][0], lambda u: W @ u)
    m.x[0].setub(1)
    result = sip.solve(m)
    assert (result.status, result.proved) == ("infeasible", True)
    atoms = result.certificate[m.above]
    assert abs(atoms.masses) @ (atoms.points @ W - 1) > 0
    m.x[0].setub(None)
    m.cost.sense = pyo.maximize
    result = sip.solve(m)
    assert (result.status, result.proved) == ("unbounded", True)
    assert list(result.certificate.keys()) == [m.x[0]]


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_portfolio_in_other_units(unit):
    m = portfolio(sip.Intersection(cube(150), sip.Ball(np.zeros(150), 1.5)))
    m.all_in.set_value(sum(m.x.values()) == unit)
    for share in m.x.values():
        share.setub(unit)
    solved(m, 1.15 * unit)


SHUT = {
    "ball": (sip.Ball(ZERO, 1), lambda u, x: (1 + 0.3 * u) @ x, 3 / (1 + 0.3 / D**0.5)),
    "curve": (sip.Interval(0, 1), lambda t, x: sum((1 + pyo.sin(3 * t)) * c for c in x.values()), 1.5),
    "norm": (sip.Interval(0, 1), lambda t, x: sip.norm(x), 3 * D**0.5),
    "slopes alone": (sip.Ball(ZERO, 1), lambda u, x: u @ x, 3 * D**0.5),
    "squares": (sip.Interval(0, 1), lambda t, x: sip.sum_squares(x), (3 * D) ** 0.5),
}


@pytest.mark.parametrize("name", SHUT)
@pytest.mark.parametrize("lower", [0, -1])
def test_a_capacity_of_zero(name, lower):
    """One of two sites is worth opening, and the other's row then has no interior."""
    domain, load, output = SHUT[name]
    m = pyo.ConcreteModel()
    m.t, m.open = sip.Index(domain), pyo.Var([0, 1], domain=pyo.Binary)
    m.sites = pyo.Block([0, 1], rule=lambda b, k: b.add_component("x", pyo.Var(range(D), bounds=(lower, 2))))
    m.capacity = sip.ForAll(m.t, [0, 1], rule=lambda m, k: load(m.t, m.sites[k].x) <= 3 * m.open[k])
    m.cost = pyo.Objective(
        expr=m.open[0] + 100 * m.open[1] - sum(sum(b.x.values()) for b in m.sites.values())
    )
    solved(m, 1 - output)


def test_a_shut_site_has_duals_once_it_is_fixed():
    m = new(sip.Ball([0, 0], 1), 2, bounds=(0, None))
    m.open, m.other = pyo.Var(domain=pyo.Binary), pyo.Var(bounds=(0, 4))
    m.open.fix(0)
    m.capacity = sip.ForAll(m.t, expr=(2 + m.t) @ m.x <= 3 * m.open)
    m.cost = pyo.Objective(expr=-m.x[0] - 3 * m.x[1] - m.other)
    atoms = solved(m, -4).dual(m.capacity)
    assert (-atoms.masses @ (2 + atoms.points) >= np.array([1, 3]) - 1e-9).all()
    assert np.linalg.norm(atoms.points, axis=1).max() <= 1 + 1e-12


def test_a_square_bounds_squares_only_if_its_base_has_a_sign():
    m = new(cube(1), 3)
    m.cone = pyo.Constraint(expr=(m.x[1] - 3) ** 2 + 4 * m.x[2] ** 2 <= m.x[0] ** 2)
    m.cost, m.far = pyo.Objective(expr=m.x[0]), pyo.Constraint(expr=m.x[1] + m.x[2] == 0)
    with pytest.raises(sip.SipError, match="'cone' is not convex"):
        sip.dualize(m)
    m.x[0].setlb(0)
    solved(m, 6 / math.sqrt(5))
