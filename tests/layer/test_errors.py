"""What is not supported is refused by name, and nothing is dropped silently."""

import math

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import TAN, assert_optimal, moment_model, needs_glpk, supremum, tan_model, tube
from pyomo.contrib.solver.common.factory import SolverFactory
from pyomo.dae import ContinuousSet, DerivativeVar
from pyomo.gdp import Disjunct, Disjunction
from pyomo.mpec import Complementarity, complements
from pyomo.network import Arc, Port

import pyomo_sip as sip

UNIT = sip.Interval(0, 1)


def rich_model():
    m = tan_model()
    m.s = sip.Index(UNIT)
    m.mu = sip.Measure(m.t)
    m.unset = pyo.Param(mutable=True)
    m.nan = pyo.Param(initialize=math.nan, mutable=True)
    m.flag = pyo.BooleanVar()
    return m


def disjunct(m):
    part = Disjunct()
    part.row = pyo.Constraint(expr=m.x[0] >= 3)
    return part


def arc(m):
    m.inlet, m.outlet = Port(initialize={"f": m.x[0]}), Port(initialize={"f": m.x[1]})
    return Arc(source=m.inlet, destination=m.outlet)


REFUSED = {
    "product in a for-all": lambda m: sip.ForAll(m.t, expr=m.x[0] * m.x[1] >= m.t),
    "product in a row": lambda m: pyo.Constraint(expr=m.x[0] * m.x[1] >= 1),
    "square from below": lambda m: sip.ForAll(m.t, expr=(m.x[0] - m.t) ** 2 >= 1),
    "sine of a variable": lambda m: sip.ForAll(m.t, expr=pyo.sin(m.x[0] * m.t) <= 1),
    "abs from below": lambda m: sip.ForAll(m.t, expr=abs(m.x[0] - m.t) >= 1),
    "division by a variable": lambda m: sip.ForAll(m.t, expr=m.t / m.x[0] <= 1),
    "test of a variable": lambda m: sip.ForAll(m.t, expr=pyo.Expr_if(m.x[0] >= m.t, 1, 0) <= m.x[1]),
    "index in a row": lambda m: pyo.Constraint(expr=m.x[0] >= m.t),
    "index in a row's coefficient": lambda m: pyo.Constraint(expr=m.t * m.x[0] >= 0),
    "another index in a for-all": lambda m: sip.ForAll(m.t, expr=m.x[0] >= m.t * m.s),
    "another index in an integral": lambda m: pyo.Constraint(expr=sip.integral(m.s, m.mu) == 1),
    "variable times integral": lambda m: pyo.Constraint(expr=m.x[0] * sip.integral(1, m.mu) == 1),
    "square of an integral": lambda m: pyo.Constraint(expr=sip.integral(1, m.mu) ** 2 == 1),
    "param without a value": lambda m: sip.ForAll(m.t, expr=m.x[0] >= m.unset * m.t),
    "NaN coefficient": lambda m: sip.ForAll(m.t, expr=m.nan * m.x[0] >= m.t),
    "NaN bound": lambda m: pyo.Constraint(expr=m.x[0] >= m.nan),
    "infinite coefficient": lambda m: pyo.Constraint(expr=math.inf * m.x[0] >= 1),
    "second objective": lambda m: pyo.Objective(expr=m.x[0]),
    "SOS": lambda m: pyo.SOSConstraint(var=m.x, sos=1),
    "disjunct": disjunct,
    "disjunction": lambda m: Disjunction(expr=[[m.x[0] <= 0], [m.x[0] >= 1]]),
    "logic": lambda m: pyo.LogicalConstraint(expr=~m.flag),
    "complementarity": lambda m: Complementarity(expr=complements(m.x[0] >= 0, m.x[1] >= 0)),
    "arc": arc,
    "norm from below": lambda m: pyo.Constraint(expr=sip.norm([m.x[0], m.x[1]]) >= 1),
    "norm equality": lambda m: sip.ForAll(m.t, expr=sip.norm([m.x[0], m.t]) == 1),
    "negated norm": lambda m: pyo.Constraint(expr=-sip.norm([m.x[0], m.x[1]]) <= -1),
    "norm in a range": lambda m: pyo.Constraint(expr=(1, sip.norm([m.x[0], m.x[1]]), 2)),
    "norm of a parabola": lambda m: pyo.Constraint(expr=sip.norm([m.x[0] ** 2 - 1]) <= 1),
    "eigenvalue from above": lambda m: pyo.Constraint(expr=sip.min_eigenvalue([[m.x[0], 0], [0, 1]]) <= 1),
    "asymmetric matrix": lambda m: pyo.Constraint(expr=sip.min_eigenvalue([[1, m.x[0]], [0, 1]]) >= 0),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_unsupported_component_is_named(name):
    m = rich_model()
    m.culprit = REFUSED[name](m)
    for action in (sip.solve, sip.dualize):
        with pytest.raises(sip.SipError, match="culprit"):
            action(m)
    m.culprit.deactivate()
    if name == "disjunction":
        m.culprit_disjuncts.deactivate()
    assert_optimal(sip.solve(m), TAN)


def test_a_derivative_is_not_taken_for_a_free_variable():
    m = tan_model()
    m.time = ContinuousSet(bounds=(0, 1))
    m.y = pyo.Var(m.time)
    m.speed = DerivativeVar(m.y)
    with pytest.raises(sip.SipError, match=r"time|speed"):
        sip.solve(m)


@pytest.mark.parametrize(
    "goal", [lambda m: m.x[0] ** 3, lambda m: m.t * m.x[0], lambda m: sip.integral(m.s, m.mu)]
)
def test_an_unsupported_objective_is_named(goal):
    m = rich_model()
    m.cost.expr = goal(m)
    with pytest.raises(sip.SipError, match="'cost'"):
        sip.solve(m)


def test_a_variable_in_an_integrand():
    m = rich_model()
    with pytest.raises(sip.SipError, match=r"x\[0\]"):
        sip.integral(m.x[0] * m.t, m.mu)


def test_an_index_as_the_bound_of_a_variable():
    m = tan_model()
    with pytest.raises(sip.SipError, match=r"'x\[0\]'|'t'"):
        m.x[0].setlb(m.t)
        sip.solve(m)


def test_a_variable_fixed_without_a_value():
    m = tan_model()
    m.x[0].fix()
    with pytest.raises(sip.SipError, match=r"x\[0\]"):
        sip.solve(m)


def test_a_measure_in_a_deactivated_state_is_not_silently_optimised():
    m = moment_model(UNIT, lambda t: t, [1])
    m.mu.deactivate()
    with pytest.raises(sip.SipError, match="'mu'"):
        sip.solve(m)


NEEDS_A_NUMBER = {
    "math.sin": lambda t: math.sin(t),
    "math.exp of an expression": lambda t: math.exp(2 * t),
    "float": float,
    "if": lambda t: 1 if t < 0.5 else 0,
    "if on an expression": lambda t: 1 if 2 * t + 1 < 0.5 else 0,
    "if equal": lambda t: 1 if t == 0 else t,
    "max": lambda t: max(t, 0.5),
    "max of an expression": lambda t: max(t - 0.5, 0),
}


@pytest.mark.parametrize("name", NEEDS_A_NUMBER)
def test_using_an_index_as_a_number_in_a_rule_points_to_the_remedies(name):
    m = tan_model()
    with pytest.raises(sip.SipError, match=r"pyo\.sin.*Expr_if.*Function"):
        m.row = sip.ForAll(m.t, rule=lambda m: m.x[0] >= NEEDS_A_NUMBER[name](m.t))


# Outside a rule, an expression of the index is Pyomo's own object, and raises Pyomo's own error.
@pytest.mark.parametrize("name", [name for name in NEEDS_A_NUMBER if "expression" not in name])
def test_using_an_index_as_a_number_points_to_the_remedies(name):
    with pytest.raises(sip.SipError, match=r"pyo\.sin.*Expr_if.*Function"):
        NEEDS_A_NUMBER[name](tan_model().t)


OTHERS = {
    "highs": lambda m, _: pyo.SolverFactory("highs").solve(m),
    "appsi_highs": lambda m, _: pyo.SolverFactory("appsi_highs").solve(m),
    "new highs": lambda m, _: SolverFactory("highs").solve(m),
    "glpk": lambda m, _: pyo.SolverFactory("glpk").solve(m),
    **{
        kind: lambda m, folder, kind=kind: m.write(str(folder / f"model.{kind}"))
        for kind in ("lp", "mps", "nl", "gms")
    },
}
INFINITE = {
    "for-all": tan_model,
    "index in the bound": lambda: supremum(UNIT, lambda t: t),
    "black box": lambda: supremum(UNIT, sip.Function(np.sin)),
    "measure": lambda: moment_model(UNIT, lambda t: t**2, [1, 0.3]),
}


@pytest.mark.parametrize("solved", [False, True])
@pytest.mark.parametrize("kind", INFINITE)
@pytest.mark.parametrize("other", [pytest.param(o, marks=[needs_glpk] * (o == "glpk")) for o in OTHERS])
def test_other_solvers_and_writers_point_to_the_sip_solver(other, kind, solved, tmp_path):
    m = INFINITE[kind]()
    if solved:
        sip.solve(m)
    pointer = r"sip\.solve|SolverFactory\('sip'\)|pyomo_sip"
    if kind == "measure" and other in ("mps", "gms"):  # These two stop before they call on the layer.
        pointer = "Integral|Measure"
    with pytest.raises(Exception, match=pointer):
        OTHERS[other](m, tmp_path)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"method": "simplex"}, "simplex.*exchange"),
        ({"backend": "no_such_solver"}, "no_such_solver"),
        ({"backend": "sip"}, "sip"),
        ({"backend": None}, "back ?end"),
        ({"tol": 0}, "tol"),
        ({"tol": math.nan}, "tol"),
        ({"tol": "1e-6"}, "tol"),
        ({"prove": "yes"}, "prove"),
        ({"time_limit": -1}, "time_limit"),
        ({"max_rounds": 0}, "max_rounds"),
        ({"points": 10}, "grid"),
        ({"method": "grid", "points": 0}, "points"),
        ({"method": "grid", "points": 2.5}, "points"),
        ({"method": "grid", "points": (5, 5)}, "points"),
        ({"executor": 4}, "executor"),
    ],
    ids=str,
)
def test_a_bad_option_is_named(options, named):
    with pytest.raises(sip.SipError, match=named):
        sip.solve(tan_model(), **options)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda m: sip.solve("model"), "model"),
        (lambda m: sip.Index((0, 1)), "Interval"),
        (lambda m: sip.Index(), "domain"),
        (lambda m: sip.ForAll(UNIT, expr=m.x[0] >= 0), "Index"),
        (lambda m: sip.ForAll(expr=m.x[0] >= 0), "indices"),
        (lambda m: sip.ForAll(m.t, m.t, expr=m.x[0] >= 0), "different"),
        (lambda m: sip.Measure(UNIT), "Index"),
        (lambda m: sip.Measure(m.t, signed=True, max_density=1), "signed"),
        (lambda m: sip.integral(m.mu, m.t), "Measure"),
        (lambda m: sip.integral([1, m.x[0]], m.mu), "mu"),
        (lambda m: sip.norm([]), "norm"),
        (lambda m: sip.min_eigenvalue([[1, 2]]), "square"),
        (lambda m: sip.Atoms([0, 1], [1]), "one mass per point"),
        (lambda m: sip.chebyshev(m.t, -1), "degree"),
        (lambda m: sip.chebyshev(m.x[0], 2), r"x\[0\]"),
        (lambda m: m.mu >= 0, "integral"),
        (lambda m: 2 * m.mu, "integral"),
    ],
)
def test_a_bad_call_says_what_is_wanted(call, named):
    with pytest.raises(sip.SipError, match=named):
        call(rich_model())


def test_a_result_says_why_it_has_no_answer():
    m, other = tube(0.1), tan_model()
    result = sip.solve(m)
    for call in (result.load, lambda: result.worst(m.over), lambda: result.dual(m.over)):
        with pytest.raises(sip.SipError, match="infeasible"):
            call()
    result = sip.solve(other)
    for call in (result.dual, result.worst):
        with pytest.raises(sip.SipError, match="'over'"):
            call(m.over)
