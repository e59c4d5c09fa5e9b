"""What comes back for a convex model is in the user's terms: duals, slacks, certificates and messages."""

import itertools
import math
import pickle

import numpy as np
import pyomo.environ as pyo
import pytest
from convex.problems import PROBLEMS, E, Problem
from layer.small_models import assert_atoms, assert_brackets, assert_optimal, close, values
from pyomo.contrib.solver.common.factory import SolverFactory
from pyomo.environ import exp, log, sin, sqrt

import pyomo_sip as sip


def model(build, count=2, **options):
    m = Problem(count, 0, build).model()
    for x in m.x.values():
        x.domain = options.get("within", pyo.Reals)
    return m


def test_the_nearest_point_of_a_disc_is_exact_and_has_no_gap():
    m = pyo.ConcreteModel()
    m.t, m.x = sip.Index(sip.Interval(0, 7)), pyo.Var(range(2))
    m.disc = sip.ForAll(m.t, expr=m.x[0] * pyo.cos(m.t) + m.x[1] * sin(m.t) <= 1)
    m.cost = pyo.Objective(expr=(m.x[0] - 3) ** 2 + (m.x[1] - 4) ** 2)
    assert_optimal(sip.solve(m), 16)
    np.testing.assert_allclose(values(m.x), [0.6, 0.8], atol=1e-9)
    assert_optimal(sip.solve(sip.dualize(m)), 16)
    assert sip.check_duality(m).strong


@pytest.mark.parametrize("sense", [1, -1])
def test_duals_and_reduced_costs_are_derivatives_of_the_value(sense):
    """The value is sense * (exp(lower) - sqrt(limit)), with y at its bound and x ** 2 at the limit."""
    m = pyo.ConcreteModel()
    m.x, m.y = pyo.Var(), pyo.Var(bounds=(1, None))
    m.dual, m.rc = (pyo.Suffix(direction=pyo.Suffix.IMPORT) for _ in range(2))
    m.cost = pyo.Objective(expr=sense * (exp(m.y) - m.x), sense=sense)
    m.limit = pyo.Constraint(expr=m.x**2 <= 4)
    assert_optimal(result := sip.solve(m), sense * (E - 2))
    assert result.dual(m.limit) == m.dual[m.limit] == close(-sense / 4)
    assert (m.rc[m.x], m.rc[m.y]) == (close(0), close(sense * E))
    assert result.worst(m.limit).slack == close(0)


@pytest.mark.parametrize(
    ("name", "mass", "digits"),
    [("exp of a multiple", -1 / 3, 1e-8), ("moving log", E, 1e-8), ("exps and a square", -1 / (E + 2), 1e-4)],
)
def test_the_dual_of_a_convex_for_all_is_one_number_at_its_contact(name, mass, digits):
    m = PROBLEMS[name].model()
    result = sip.solve(m)
    assert_atoms(result.dual(m.rows[0]), [math.pi / 6], [mass], digits)
    assert result.worst(m.rows[0]).point == close(math.pi / 6, 1e-6)


def test_the_branches_of_a_maximum_add_up_to_one_dual():
    m = PROBLEMS["moving maximum"].model()
    assert_atoms(sip.solve(m).dual(m.rows[0]), [0, 1], [-0.5, -0.5])


def test_verify_measures_the_terms_themselves():
    m = model(lambda x, t: (sip.norm(x, 3), exp(x[0] * sin(3 * t)) + (x[1] * sin(3 * t)) ** 2 <= 3))
    m.finite = pyo.Constraint(expr=sqrt(m.x[1]) >= 2)
    m.x.set_values({0: 1, 1: 2})
    check = sip.verify(m)
    assert check.proved
    assert check.objective == close(9 ** (1 / 3))
    assert (check.violation, check.worst(m.rows).point) == (close(E + 1), close(math.pi / 6, 1e-6))
    assert check.worst(m.finite).amount == close(2 - 2**0.5)


def test_outside_its_domain_a_term_is_violated_without_limit():
    m = model(lambda x, t: (-log(x[1]), sqrt(x[0] - t) >= 0.1, t * log(x[1]) >= -5))
    m.finite = pyo.Constraint(expr=sip.trace_inverse([[m.x[1]]]) <= 1)
    m.x.set_values({0: 0.5, 1: -1})
    check = sip.verify(m)
    assert check.objective == math.inf
    assert [check.worst(row).amount for row in (m.rows[0], m.rows[1], m.finite)] == [math.inf] * 3
    assert check.worst(m.rows[0]).point > 0.5


INFEASIBLE = {
    "a disc and a line": lambda x, t: (x[0] ** 2 + exp(x[1]), x[0] ** 2 + x[1] ** 2 <= 1, x[0] >= 2 * t),
    "two lines": lambda x, t: (exp(x[1]) - log(x[1]), x[0] <= 1, x[0] >= 2 * t),
    "a negative exponential": lambda x, t: (x[0], exp(x[0]) <= -t),
    "by 5e-5": lambda x, t: (x[0], exp(x[0] - sin(3 * t)) + exp(sin(3 * t) - x[0]) <= 2.2552),
}


@pytest.mark.parametrize("name", INFEASIBLE)
def test_a_certificate_of_infeasibility_weighs_the_users_own_rows(name):
    result = sip.solve(m := model(INFEASIBLE[name]))
    assert (result.status, result.proved) == ("infeasible", True)
    assert set(result.certificate) == set(m.rows.values())


def test_the_weights_of_a_certificate_add_the_rows_up_to_a_contradiction():
    m = model(INFEASIBLE["a disc and a line"])
    certificate = sip.solve(m).certificate
    disc, line = certificate[m.rows[0]], certificate[m.rows[1]]
    a, b = -disc.masses.sum(), line.masses.sum()
    # The greatest value of a (1 - x ** 2) + b x - sum of mass * 2 t.
    assert a > 0
    assert a + b * b / (4 * a) - 2 * line.masses @ line.points < 0


@pytest.mark.parametrize(
    ("build", "ray"),
    [
        (lambda x, t: (x[0] ** 2 - x[1], x[0] >= t), [0, 1]),
        (lambda x, t: ((x[0] - x[1]) ** 2 - x[1], x[0] >= t), [1, 1]),
        (lambda x, t: (x[0] + x[1] ** 2, exp(x[0]) <= 1 + t), [-1, 0]),
        (lambda x, t: (x[0] + x[1] ** 2, exp(x[0] * t) + exp(x[0] * t * t) <= 3), [-1, 0]),
        (lambda x, t: (log(exp(x[0]) + exp(2 * x[0])) + x[1] ** 2, x[1] >= t), [-1, 0]),
    ],
)
def test_an_unbounded_model_gives_its_ray(build, ray):
    result = sip.solve(m := model(build))
    assert (result.status, result.proved) == ("unbounded", True)
    found = np.array([result.certificate[x] for x in m.x.values()])
    assert (found / np.abs(found).max()).tolist() == close(ray)
    assert len(result.certificate) == 2
    assert sip.verify(m).violation <= 1e-13


@pytest.mark.parametrize(
    ("build", "value"),
    [
        (lambda x, t: (-log(x[0]), x[0] >= t), -math.inf),
        (lambda x, t: (-sqrt(x[0]), x[0] >= t), -math.inf),
        (lambda x, t: (-x[0], x[0] ** 2 <= x[1] + t), -math.inf),
        (lambda x, t: (x[0], exp(x[0]) <= t), math.inf),
        (lambda x, t: (x[0] + x[1], (x[0] - 1) ** 2 + x[1] ** 2 <= 1e-16 + 0 * t), 1 - 2e-16**0.5),
    ],
    ids=["log", "root", "parabola", "infeasible in a limit", "no room"],
)
def test_what_has_neither_a_ray_nor_an_interior_gets_no_false_claim(build, value):
    result = sip.solve(model(build))
    assert result.status == "unresolved"
    assert result.lower <= value <= result.upper


def test_squares_that_are_bounded_by_zero_are_zero():
    result = sip.solve(model(lambda x, t: (x[0] + x[1], (x[0] - 1) ** 2 + x[1] ** 2 <= 0 * t)))
    assert (result.status, result.proved, result.objective) == ("optimal", True, close(1))


@pytest.mark.parametrize(
    ("build", "value"),
    [
        (lambda x, t: (exp(x[0]), x[0] >= 200 * t), math.exp(200)),
        (lambda x, t: (x[1], log(x[1]) >= 60 * t), math.exp(60)),
        (lambda x, t: (x[1], x[0] ** 2 <= x[1], x[0] >= 1e10 * t), 1e20),
    ],
)
def test_a_huge_value_is_not_taken_for_infeasibility(build, value):
    assert_optimal(sip.solve(model(build)), value)


@pytest.mark.parametrize("size", [1e12, 1e40])
def test_nor_is_one_that_is_beyond_any_units(size):
    result = sip.solve(model(lambda x, t: (x[1], x[0] ** 2 <= x[1], x[0] >= size * t)))
    assert result.status in ("optimal", "unresolved")
    assert_brackets(result, size**2)


def test_the_checker_knows_that_a_curved_cone_can_have_a_gap():
    """x ** 2 <= 0 leaves no room, so its multiplier is not attained, though every row is finite."""
    report = sip.check_duality(model(lambda x, t: (x[0], x[0] ** 2 <= 0 * t), 1), time_limit=5)
    assert not report.primal_witness.holds
    assert report.attained not in ("dual", "both")


WHOLE = {
    "exponentials": lambda x, t: (exp(x[0]) + exp(x[1] - x[0]) + (x[1] - 2.6) ** 2, x[0] >= -t),
    "a circle that they touch": lambda x, t: (-x[0] - x[1], x[0] ** 2 + x[1] ** 2 <= 25 + t),
    "a norm": lambda x, t: (sip.norm([x[0] - 0.3 * x[1], x[1] - 2.2], 3), x[0] + x[1] >= 4 * t),
    "no cone": lambda x, t: (-x[0] - x[1], exp(x[0] * t / 3) + (x[1] - t) ** 2 / 2 + exp(x[1] * t / 5) <= 9),
}


@pytest.mark.parametrize("name", WHOLE)
def test_integers_agree_with_enumeration(name):
    def value(x):
        cost, *rows = zip(*(WHOLE[name](x, t) for t in np.linspace(0, 1, 21).tolist()), strict=True)
        return pyo.value(cost[0]) if np.all(rows) else math.inf

    best = min(map(value, itertools.product(range(-8, 9), repeat=2)))
    assert_optimal(sip.solve(m := model(WHOLE[name], within=pyo.Integers)), best)
    assert value(values(m.x).tolist()) == close(best)


def test_no_integer_in_a_small_disc_is_infeasible():
    m = model(lambda x, t: (x[0], (x[0] - 0.5) ** 2 + (x[1] - t / 10) ** 2 <= 0.2), within=pyo.Integers)
    assert sip.solve(m).status == "infeasible"


@pytest.mark.parametrize("name", ["norm 3", "log det", "trace inverse", "minimum", "moving norm 3"])
def test_a_clone_a_pickle_and_a_pickled_dual_solve_alike(name):
    m, value = PROBLEMS[name].model(), PROBLEMS[name].value
    m.x._rule_bounds = None  # A local function, which no pickle can hold.
    for copy in (m.clone(), pickle.loads(pickle.dumps(m))):
        assert_optimal(sip.solve(copy), value)
    if PROBLEMS[name].conic:
        assert_optimal(sip.solve(pickle.loads(pickle.dumps(sip.dualize(m))).clone()), value)


def test_both_factories_take_a_convex_model():
    m = PROBLEMS["two exps"].model()
    assert pyo.check_optimal_termination(pyo.SolverFactory("sip").solve(m))
    assert SolverFactory("sip").solve(m).incumbent_objective == close(2 * math.cosh(0.5))


def test_a_solve_adds_nothing_to_the_model_and_names_no_helper():
    m = PROBLEMS["log det"].model()
    before = [component.name for component in m.component_objects()]
    result, report = sip.solve(m), sip.check_duality(m)
    assert [component.name for component in m.component_objects()] == before
    assert len(result._readout.values(result._readout.point)) == 3
    assert report.strong
    assert report.primal_witness.reason.count(" = ") == 3


@pytest.mark.parametrize("name", ["exp", "two exps"])
@pytest.mark.parametrize(
    "options", [{"time_limit": 0}, {"max_rounds": 1}, {"method": "grid", "points": 4}], ids=str
)
def test_a_limit_leaves_a_true_bracket(name, options):
    result = sip.solve(PROBLEMS[name].model(), **options)
    assert result.status in ("limit", "optimal")
    assert_brackets(result, PROBLEMS[name].value)


def test_fixed_variables_and_indices_may_stand_in_any_term():
    m = model(
        lambda x, t: (
            x[0],
            x[0] >= sip.maximum(t, x[1]) + sip.norm([t, x[1]], 1) + sip.log_det([[1 + t, 0], [0, x[1]]]),
        )
    )
    m.x[1].fix(2)
    assert_optimal(sip.solve(m), 5 + math.log(4))
    assert (sip.maximum(1, 3.5, 2), sip.minimum([1, 3]), sip.norm([3, -4], math.inf)) == (3.5, 1, 4)


@pytest.mark.parametrize(
    ("slack", "value"),
    [
        (lambda x, t: sqrt(1 - (x - t) ** 2), -0.5),
        (lambda x, t: 1 - exp(-sqrt(x - t)), 0.5),
        (lambda x, t: 1 - (x - t) * log(x - t), 0.5),
        (lambda x, t: 5 + sip.log_det([[x - t, 0], [0, 1]]), 0.5 + math.exp(-5)),
        (lambda x, t: 11 - sip.trace_inverse([[x - t, 0], [0, 1]]), 0.6),
        (lambda x, t: 1 - sip.maximum(-log(x - t), 0), 0.5 + 1 / E),
        (lambda x, t: pyo.Expr_if(t >= 2, sqrt(x), x + 5), -5),
    ],
)
def test_a_branch_imposes_its_domain_only_where_it_is_chosen(slack, value):
    m = model(lambda x, t: (x[0], pyo.Expr_if(t <= 0.5, slack(x[0], t), 1) >= 0), 1)
    assert_optimal(sip.solve(m), value)


@pytest.mark.parametrize("centre", [3.0, 1e4, 1e6])
def test_products_of_shifted_variables_are_not_multiplied_out(centre):
    def build(x, t):
        a, b = x[0] - centre, x[1] - centre
        return a**2 + a * b + b**2, a >= t

    tol = max(1e-9, 1e-11 * centre)  # Multiplied out, the terms would lose 1e-16 * centre ** 2.
    assert_optimal(sip.solve(model(build), tol=tol), 0.75, tol=tol)
