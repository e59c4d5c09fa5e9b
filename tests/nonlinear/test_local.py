"""Local solves against closed forms, and what they must not claim."""

import math
import pickle

import numpy as np
import pyomo.environ as pyo
import pytest
from nonlinear.nonconvex_models import FREE, POSITIVE, hyperbola, local, model
from pyomo.contrib.solver.common.factory import SolverFactory
from pyomo.environ import cos, exp, log, sin, sqrt

import pyomo_sip as sip

BOX = (-5, 5)
KNOWN = {
    "no rows": (lambda: model([FREE] * 2, lambda x: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2), 0),
    "a flat minimum": (lambda: model([(-3, 3)] * 2, lambda x: (x[0] - 1) ** 4 + sin(x[1]) ** 6), 0),
    "a start on a saddle": (lambda: model([(-1, 1)] * 2, lambda x: x[0] * x[1], start=[0, 0]), -1),
    "an infinite slope at a bound": (
        lambda: model(
            [POSITIVE] * 2,
            lambda x: sqrt(x[0]) + 2 * x[1] ** 0.6,
            lambda x, t: x[0] + x[1] * (1 + t) >= 1 + t * (1 - t),
        ),
        1.25**0.5,
    ),
    "steps into the undefined": (
        lambda: model([(-50, 50)], lambda x: x[0] - log(x[0] - 7) + sin(x[0] - 8) ** 4),
        8,
    ),
    "complementarity": (
        lambda: model(
            [POSITIVE] * 2, lambda x: (x[0] - 1) ** 2 + (x[1] - 2) ** 2, rows=lambda x: [x[0] * x[1] == 0]
        ),
        1,
    ),
    "an equality of one term": (lambda: model([(1, 5)], sum, rows=lambda x: [sin(x[0]) == 0]), math.pi),
    "a repeated equality": (
        lambda: model(
            [BOX] * 2, sum, rows=lambda x: [k * x[0] ** 2 + k * x[1] ** 2 == 2 * k for k in (1, 3)]
        ),
        -2,
    ),
    "an equality as two inequalities": (
        lambda: model([BOX] * 2, math.prod, rows=lambda x: [x[0] - x[1] <= 0.3, x[0] - x[1] >= 0.3]),
        -0.0225,
    ),
    "a for-all equality": (
        lambda: model([BOX] * 2, sum, lambda x, t: x[0] * exp(x[1] * t) == 2 * exp(3 * t)),
        5,
    ),
    "sizes known from the bounds": (
        lambda: model(
            [(1e-13, 1e-11), (1e5, 1e7)],
            lambda x: 1e12 * x[0] + x[1] / 1e6,
            lambda x, t: 1e6 * x[0] * x[1] >= 1 + 4 * t * (1 - t),
        ),
        8**0.5,
    ),
    "sizes known from the start": (
        lambda: model(
            [FREE] * 2,
            lambda x: (1e12 * x[0]) ** 2 + (x[1] / 1e6) ** 2,
            lambda x, t: 1e6 * x[0] * x[1] >= 1 + 4 * t * (1 - t),
            start=[3e-12, 2e6],
        ),
        4,
    ),
    "a sum of magnitudes": (
        lambda: model(
            [BOX] * 2,
            lambda x: sum(abs(x[0] * exp(x[1] * k) - 2 * math.exp(k / 2) - (k == 3)) for k in range(7)),
        ),
        1,
    ),
    "a maximum": (lambda: model([BOX], lambda x: sip.maximum(sin(x[0]), cos(x[0]), -2)), -(0.5**0.5)),
    "a weighted magnitude": (
        lambda: model(
            [POSITIVE, FREE], lambda x: x[1], lambda x, t: abs(x[0] ** 2 - 1 - t) / (1 + t) <= x[1]
        ),
        1 / 3,
    ),
    "a branch on a variable": (
        lambda: model([BOX], lambda x: pyo.Expr_if(x[0] >= 0, (x[0] - 1) ** 2, 1 + x[0] ** 2)),
        0,
    ),
    "a spike between the samples": (
        lambda: model(
            [POSITIVE] * 2, sum, lambda x, t: x[0] * x[1] >= 1 + 3 * exp(-1e10 * (t - 0.3712) ** 2)
        ),
        4,
    ),
    "a contact that slides on a circle": (
        lambda: model(
            [POSITIVE] * 2,
            lambda x: -x[0] * x[1],
            lambda x, u: x[0] ** 2 * u[0] + x[1] * u[1] <= 1,
            domain=sip.Ball([0, 0], 1),
        ),
        -((1 / 3) ** 0.25) * (2 / 3) ** 0.5,
    ),
    "an affine row in 30 dimensions": (
        lambda: model(
            [POSITIVE],
            lambda x: -x[0],
            lambda x, u: sin(x[0] / 4) * sum(u) <= 3,
            domain=sip.Ball([0] * 30, 1),
        ),
        -4 * math.asin(3 / 30**0.5),
    ),
    "a half-line": (
        lambda: model(
            [POSITIVE] * 2, sum, lambda x, t: x[0] * x[1] >= 4 * t / (1 + t**2), domain=sip.Interval(0, None)
        ),
        8**0.5,
    ),
    "listed points": (
        lambda: model([POSITIVE] * 2, sum, lambda x, t: x[0] * x[1] >= exp(t), domain=sip.Points([0.1, 0.9])),
        2 * math.exp(0.45),
    ),
    "a derivative": (
        lambda: model([POSITIVE], lambda x: -x[0], lambda x, t: sip.derivative(exp(x[0] * t), t) <= math.e),
        -1,
    ),
}


@pytest.mark.parametrize("name", KNOWN)
def test_the_known_value_is_reached_and_proved(name):
    build, value = KNOWN[name]
    local(build(), value)


def test_the_point_and_the_duals_are_those_of_the_closed_form():
    m = hyperbola()
    m.x[0].setub(1)
    m.dual, m.rc = pyo.Suffix(direction=pyo.Suffix.IMPORT), pyo.Suffix(direction=pyo.Suffix.IMPORT)
    m.cost.sense, m.cost.expr = pyo.maximize, -m.x[0] - m.x[1]
    result = sip.solve(m)
    assert (result.status, result.upper) == ("local", math.inf)
    assert [m.x[0].value, m.x[1].value, result.lower] == pytest.approx([1, 2, -3], abs=1e-12)
    assert m.dual[m.all[0]].points == pytest.approx([0.5])
    assert m.dual[m.all[0]].masses == pytest.approx([-1])  # The value is -1 - b for the bound b = 2.
    assert [m.rc[m.x[0]], m.rc[m.x[1]]] == pytest.approx([1, 0], abs=1e-12)  # It is -u - 2 / u for x <= u.
    assert result.worst(m.all).point == pytest.approx(0.5)


def test_the_dual_of_an_equality_has_pyomos_sign():
    m = model([BOX] * 2, sum, rows=lambda x: [x[0] ** 2 + x[1] ** 2 == 2])
    assert local(m, -2).dual(m.rows[0]) == pytest.approx(-0.5)  # The value is -sqrt(2 b).


def test_a_point_without_multipliers_meets_fritz_johns_conditions():
    """Watson's first problem: at t = 0 the row reads x ** 2 <= 0."""
    m = model(
        [BOX] * 2,
        lambda x: x[0] ** 2 / 3 + x[0] / 2 + x[1] ** 2 - x[1],
        lambda x, t: x[0] ** 2 + 2 * x[0] * x[1] * t <= sin(t),
        domain=sip.Interval(0, 2),
    )
    result = sip.solve(m)
    assert (result.status, m.x[0].value, m.x[1].value) == ("local", 0, pytest.approx(0.5))
    with pytest.raises(sip.SipError, match="degenerate"):
        result.dual(m.all[0])


def test_the_given_start_finds_a_well_that_no_seeded_one_does():
    def well(start):
        return model([(-100, 100)], lambda x: 1 - exp(-1e4 * (x[0] - 37) ** 2), start=start)

    local(well([37.01]), 0)
    assert sip.solve(well([])).objective == 1


@pytest.mark.parametrize(
    "build",
    [
        lambda: model([(-3, 3)], sum, lambda x, t: sin(x[0] * t) >= 0.5),
        lambda: model([BOX], sum, rows=lambda x: [(x[0] - 1) ** 2 * (2 + sin(x[0])) <= -1e-20]),
        lambda: model([FREE] * 2, sum, rows=lambda x: [x[0] ** 2 - x[1] ** 2 == 1, x[0] == x[1]]),
    ],
)
def test_without_a_feasible_point_nothing_is_claimed(build):
    result = sip.solve(build())
    assert (result.status, result.lower, result.upper) == ("unresolved", -math.inf, math.inf)
    assert "does not show that there is none" in result.message


def test_a_point_that_runs_off_is_not_local():
    result = sip.solve(model([FREE], lambda x: -(x[0] ** 2)))
    assert (result.status, result.lower) == ("unresolved", -math.inf)
    assert "may be unbounded" in result.message


def test_a_slope_of_0_on_a_kink_is_not_taken_for_stationary():
    """The row asks for y >= x / 2, so x = 1 / 4 is best. At x = 1 / 2 the kink lies on a sample."""
    m = model([(-2, 2)] * 2, lambda x: x[1] + (x[0] - 0.5) ** 2, lambda x, t: x[1] >= t / 2 - abs(t - x[0]))
    result = sip.solve(m, max_rounds=12)
    assert result.upper >= 0.1875
    assert result.status != "local" or result.upper == pytest.approx(0.1875)


def test_a_pole_is_kept_out_of_the_domain():
    m = model([(0.5, 3)], sum, lambda x, t: 1e-6 / (t - x[0]) ** 2 <= 1)
    local(m, 1.001)


def test_a_numerator_of_0_does_not_hide_a_pole():
    m = model([(-0.7123, 2), (0, 1)], lambda x: x[0] + 5 * x[1], lambda x, t: x[1] / (x[0] + t) <= 1)
    result = sip.solve(m, max_rounds=10)
    assert result.upper == math.inf or m.x[0].value > 0


def test_a_variable_far_from_0_does_not_hide_the_slope_of_another():
    m = model(
        [FREE] * 2, lambda x: sin(x[0] - 1e9) + x[1] ** 2, lambda x, t: x[0] >= 1e9 + t, start=[1e9 + 1.3, 0]
    )
    assert sip.solve(m, max_rounds=10).status != "local" or abs(m.x[1].value) < 1e-5


def test_digits_that_a_function_of_the_variables_loses_prove_nothing():
    """In floats the row holds at x = 0. In truth exp(1e-20) exceeds 1."""
    m = model(
        [(0, 1)], lambda x: x[0] + sin(x[0]), lambda x, t: 1e20 * (1 - exp(1e-20 + x[0] ** 2)) >= -t / 2
    )
    assert not sip.solve(m).proved


def test_a_black_box_is_searched_and_not_proved():
    bump = sip.Function(np.sin)
    m = model([POSITIVE] * 2, sum, lambda x, t: x[0] * x[1] >= bump(t), domain=sip.Interval(0, 5))
    assert "`lipschitz`" in local(m, 2, proved=False).message


def test_an_integral_of_a_polynomial_in_the_variables_is_exact():
    m = model([POSITIVE], sum)
    m.cost.expr = sip.integral((m.x[0] * m.t) ** 3 - m.x[0] * m.t * 1.5, m.t)
    local(m, -0.5)


def test_a_recurrence_in_a_variable_is_read_once():
    def tower(x, t):
        y = t
        for _ in range(70):
            y = y - 0.01 * x[0] * y * cos(x[1])
        return y <= 0.5

    local(model([POSITIVE, (0, 0)], sum, tower), 100 * (1 - 0.5 ** (1 / 70)))


@pytest.mark.parametrize("options", [{"method": "cutting_plane"}, {"tol": 1e-4}, {"max_rounds": 1}])
def test_the_options_of_a_convex_solve_are_taken(options):
    local(hyperbola(), 8**0.5, **options)


def test_a_grid_gives_a_feasible_point_and_no_more():
    result = sip.solve(hyperbola(), method="grid", points=4)
    assert (result.status, result.lower) == ("limit", -math.inf)
    assert result.upper >= 8**0.5


def test_without_time_nothing_is_claimed():
    result = sip.solve(hyperbola(), time_limit=0)
    assert (result.status, result.lower) == ("limit", -math.inf)
    assert result.upper >= 8**0.5


def test_both_factories_report_a_local_optimum_as_optimal_without_a_bound():
    old = pyo.SolverFactory("sip").solve(hyperbola())
    assert pyo.check_optimal_termination(old)
    assert (old.status, old.problem.lower_bound) == ("local", -math.inf)
    new = SolverFactory("sip").solve(m := hyperbola())
    assert (new.solution_status.name, new.objective_bound) == ("optimal", -math.inf)
    assert m.x[0].value == pytest.approx(2**0.5)


def test_verify_measures_a_nonconvex_model():
    m = hyperbola()
    m.root = pyo.Constraint(expr=m.x[1] * log(m.x[0] - 2) <= 1)
    m.x.set_values({0: 3, 1: 0.5})
    check = sip.verify(m)
    assert (check.objective, check.proved, check.violation) == (3.5, True, pytest.approx(0.5))
    assert check.worst(m.all).point == pytest.approx(0.5)
    m.x.set_values({0: 1, 1: 0})
    assert sip.verify(m).worst(m.root).amount == math.inf


def test_a_discretised_model_holds_plain_rows_on_the_grid():
    finite = pyo.TransformationFactory("sip.discretize").create_using(hyperbola(), points=4)
    finite.x.set_values({0: 1, 1: 1})
    slacks = [row.slack() for row in finite.all_0_grid.values()]
    assert slacks == pytest.approx([0, -8 / 9, -8 / 9, 0])
    local(finite, 2 * (17 / 9) ** 0.5)


def test_a_robust_model_need_not_be_convex():
    m = pyo.ConcreteModel()
    m.x, m.u = pyo.Var(bounds=(0, 6)), pyo.Param(initialize=0, mutable=True)
    m.cost = pyo.Objective(expr=sin(m.x + m.u))
    robust = sip.robustify(m, m.u, sip.Interval(-0.3, 0.1))
    worst = local(robust, -math.cos(0.2)).dual(robust.cost)
    assert (worst.points, worst.masses) == (pytest.approx([-0.3, 0.1]), pytest.approx([0.5, 0.5]))
    assert sip.verify(robust).objective == pytest.approx(-math.cos(0.2))


def test_a_model_and_its_result_can_be_pickled():
    m = pyo.ConcreteModel()
    m.t, m.x = sip.Index(sip.Interval(0, 1)), pyo.Var(bounds=(1, 6))
    m.cost, m.row = pyo.Objective(expr=m.x), sip.ForAll(m.t, expr=sin(m.x) * (1 + m.t) <= -0.5)
    copy, result = pickle.loads(pickle.dumps((m, sip.solve(m))))
    assert result.status == "local"
    local(copy, 7 * math.pi / 6)


@pytest.mark.parametrize(
    "call", [sip.dualize, sip.check_duality, pyo.TransformationFactory("sip.counterpart").create_using]
)
def test_what_needs_a_cone_refuses_and_names_the_term(call):
    with pytest.raises(sip.SipError, match=r"'all\[0\]' is not convex.*'x\[0\]\*x\[1\]'"):
        call(hyperbola())


def with_integer(lower=0, upper=5):
    m = hyperbola()
    m.x[0].domain, m.x[0].bounds = pyo.Integers, (lower, upper)
    return m


def with_measure():
    m = hyperbola()
    m.mu = sip.Measure(m.t)
    return m


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (
            lambda: model([BOX], lambda x: sin(x[0]) + log(-1 - x[0] ** 2)),
            {},
            "objective 'cost' has no finite.*Give",
        ),
        (
            lambda: model([BOX], sum, lambda x, t: sin(x[0]) >= log(t)),
            {},
            r"'all\[0\]' at t = 0 has no finite",
        ),
        (lambda: model([BOX], lambda x: sin(math.nan * x[0])), {}, "'cost'.*NaN"),
        (with_integer, {}, r"'x\[0\]' is integer.*backend='scip'"),
        (lambda: with_integer(0.2, 0.8), {"backend": "scip"}, r"bounds of 'x\[0\]' admit none"),
        (with_measure, {}, "measure, such as 'mu', must be convex"),
        (hyperbola, {"backend": "highs"}, "not convex.*Leave `backend` out"),
        (lambda: model([BOX] * 1001, lambda x: sin(sum(x))), {}, "1000 variables.*has 1001"),
    ],
)
def test_bad_input_names_the_cause_and_the_remedy(build, options, message):
    with pytest.raises(sip.SipError, match=message):
        sip.solve(build(), **options)


def test_an_index_needs_a_for_all():
    m = hyperbola()
    m.cost.expr = sin(m.x[0] * m.t)
    with pytest.raises(sip.SipError, match="Objective 'cost' holds the index 't'"):
        sip.solve(m)
