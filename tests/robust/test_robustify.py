"""`robustify`, against closed forms and against PyROS."""

import io
import logging
import pickle

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import solved
from pyomo.contrib import pyros
from pyomo.gdp import Disjunct

import pyomo_sip as sip

NOMINAL = np.array([2.0, 3.0, 4.0])
RANGES = np.column_stack([NOMINAL - 1, NOMINAL + 1])


def plan():
    """Buy stock now, and more at a higher price once the demands are known."""
    m = pyo.ConcreteModel()
    m.demand = pyo.Param(range(3), initialize=dict(enumerate(NOMINAL)), mutable=True)
    m.stock, m.late = pyo.Var(range(3), bounds=(0, 10)), pyo.Var(range(3), bounds=(0, 10))
    m.met = pyo.Constraint(range(3), rule=lambda m, k: m.stock[k] + m.late[k] >= m.demand[k])
    m.room = pyo.Constraint(expr=sum((1 + m.demand[k] / 10) * m.stock[k] for k in range(3)) <= 9)
    m.cost = pyo.Objective(expr=sum(m.stock[k] + (1.5 + k / 4) * m.late[k] for k in range(3)) + m.demand[0])
    return m


def printed(model):
    model.pprint(stream := io.StringIO())
    return stream.getvalue()


SETS = {
    "box": pyros.BoxSet(RANGES),
    "budget": pyros.BudgetSet([[1, 1, 0], [0, 1, 1]], [1, 1.5], NOMINAL),
    "cardinality": pyros.CardinalitySet(origin=NOMINAL, gamma=1.5, positive_deviation=[1, 0, 2]),
    "polyhedral": pyros.PolyhedralSet([*-np.eye(3), [1, 1, 1]], [-1, -2, -3, 10]),
    "discrete": pyros.DiscreteScenarioSet([NOMINAL, [3, 3, 3], [1, 4, 5]]),
    "intersection": pyros.IntersectionSet(
        a=pyros.BoxSet(RANGES), b=pyros.BudgetSet([[1, 1, 1]], [5], NOMINAL - 1)
    ),
}


@pytest.mark.parametrize("name", SETS)
def test_against_pyros(name):
    m = plan()
    robust, highs = sip.robustify(m, m.demand, SETS[name]), pyo.SolverFactory("highs")
    theirs = pyo.SolverFactory("pyros").solve(
        m,
        [m.stock, m.late],
        [],
        m.demand,
        SETS[name],
        highs,
        highs,
        objective_focus=pyros.ObjectiveType.worst_case,
        solve_master_globally=True,
        progress_logger=logging.getLogger("silent"),
    )
    assert theirs.pyros_termination_condition is pyros.pyrosTerminationCondition.robust_optimal
    solved(robust, theirs.final_objective_value, 1e-6)


def total(model=None):
    m = model or pyo.ConcreteModel()
    m.p, m.x = pyo.Param(range(3), initialize=dict(enumerate(NOMINAL)), mutable=True), pyo.Var()
    m.covered, m.cost = pyo.Constraint(expr=m.x >= m.p[0] + m.p[1] - m.p[2]), pyo.Objective(expr=m.x)
    return m


SHAPE = np.array([[2, 1, 0], [1, 2, 0], [0, 0, 3.0]])


@pytest.mark.parametrize(
    "domain, value",
    [
        (pyros.EllipsoidalSet(NOMINAL, SHAPE, 4), 1 + 2 * 3),
        (pyros.AxisAlignedEllipsoidalSet(NOMINAL, [3, 0, 4]), 1 + 5),
        (pyros.CardinalitySet(NOMINAL, 1.5, [1, 0, 9], [9, 0, 2]), 1 + 2.5),
        (pyros.CardinalitySet(NOMINAL, 1.5, [1, 1, 2], [1, 1, 2]), 1 + 2.5),
    ],
)
def test_the_sets_for_which_pyros_needs_a_nonlinear_solver(domain, value):
    m = total()
    solved(sip.robustify(m, m.p, domain), value)


def test_the_original_is_untouched_and_the_names_are_kept():
    m = plan()
    m.met[2].deactivate()
    before, robust = printed(m), sip.robustify(m, m.demand, sip.Box(RANGES), [m.late])
    assert printed(m) == before
    assert set(m.component_map()) < set(robust.component_map())
    assert [row.active for row in robust.met.values()] == [True, True, False]
    assert "demand[1]" in str(robust.met[1].expr)
    result = solved(
        pickle.loads(pickle.dumps(robust)).clone(), 3 + 7 + 1.5 * (3 - 3.4 / 1.3) - (3 - 3.4 / 1.3)
    )
    assert result.proved


def test_waiting_pays_on_a_budget_set():
    m = plan()
    m.room.deactivate()
    m.cost.expr = sum(m.stock[k] + 1.5 * m.late[k] for k in range(3))
    domain = sip.Budget(NOMINAL, 1, 1)
    solved(sip.robustify(m, m.demand, domain), 12)
    robust = sip.robustify(m, m.demand, domain, [(m.late[k], m.demand[k]) for k in range(3)])
    solved(robust, 9 + 1.5 * 2 - 0)


def test_an_uncertain_equality_needs_a_variable_that_waits():
    m = total()
    m.y = pyo.Var(domain=pyo.NonNegativeReals)
    m.covered.set_value(m.x - m.y == sum(m.p.values()))
    assert sip.solve(sip.robustify(m, m.p, sip.Box(RANGES))).status == "infeasible"
    assert sip.solve(sip.robustify(m, m.p, sip.Box(RANGES), (m.y, [m.p[0], m.p[1]]))).status == "infeasible"
    robust = sip.robustify(m, m.p, sip.Box(RANGES), m.y)
    solved(robust, 12)
    assert robust.y.value == pytest.approx(3)
    assert robust.y_rule.solution([1, 2, 4]) == pytest.approx(5)


def test_a_variable_is_made_adjustable_only_once():
    m = total()
    once = sip.robustify(m, m.p[0], sip.Interval(1, 3), m.x)
    with pytest.raises(sip.SipError, match="'x' is adjustable already"):
        sip.robustify(once, once.p[1], sip.Interval(2, 4), once.x)


def test_bounds_expressions_blocks_and_a_maximum():
    m = pyo.ConcreteModel()
    m.price, m.cap, m.size = (pyo.Param(initialize=v, mutable=True) for v in (3, 5, 1))
    m.shop = pyo.Block(["a"])
    shop = m.shop["a"]
    shop.sold = pyo.Var(bounds=(0, m.cap))
    shop.income = pyo.Expression(expr=m.price * shop.sold)
    shop.rows = pyo.ConstraintList()
    shop.rows.add(shop.income <= 100)
    shop.rows.add((1, shop.sold, 9))
    m.gain = pyo.Objective(expr=shop.income, sense=pyo.maximize)
    robust = sip.robustify(m, [m.price, m.cap], sip.Budget([m.price, m.cap], m.size, 2))
    m.size.value = 0.5
    assert solved(robust, 2 * 4).dual(robust.gain).points[0, 0] == pytest.approx(2)
    robust.size.value = 2
    solved(robust, 1 * 3)


def test_a_for_all_a_convex_term_and_one_param_on_an_interval():
    m = pyo.ConcreteModel()
    m.t, m.x, m.p = sip.Index(sip.Interval(0, 1)), pyo.Var(), pyo.Param(initialize=1, mutable=True)
    m.above, m.cost = sip.ForAll(m.t, expr=m.x >= m.p * m.t * (1 - m.t)), pyo.Objective(expr=(m.x + m.p) ** 2)
    solved(sip.robustify(m, m.p, sip.Region(sip.Interval(0, 9), lambda p: [p**2 <= 4])), 2.5**2)


def in_domain(m):
    m.t = sip.Index(sip.Interval(0, m.p[1]))


def in_worst_case(m):
    m.t = sip.Index(sip.Interval(0, 1))
    m.safe = pyo.Constraint(expr=sip.worst_case(m.p[1] * m.t * m.x, m.t) <= 9)


def in_disjunct(m):
    m.choice = Disjunct()
    m.choice.row = pyo.Constraint(expr=m.x <= m.p[1])


def in_param(m):
    m.twice = pyo.Param(mutable=True, within=pyo.Any)
    m.twice.set_value(2 * m.p[1])


def in_density(m):
    m.t = sip.Index(sip.Interval(0, 1))
    m.mu = sip.Measure(m.t, max_density=m.p[1])


@pytest.mark.parametrize("place", [in_domain, in_worst_case, in_disjunct, in_param, in_density])
def test_a_param_is_never_left_at_its_nominal_value(place):
    place(m := total())
    with pytest.raises(sip.SipError, match=r"'p\[1\]' stands in .* cannot be made uncertain"):
        sip.robustify(m, m.p, sip.Box(RANGES))


@pytest.mark.parametrize(
    "arguments, message",
    [
        (lambda m: (m.p, sip.Box(RANGES[:2])), "2 dimensions, but `params` has 3"),
        (lambda m: (m.plain, sip.Interval(0, 1)), "'plain' is not mutable"),
        (lambda m: (m.idle, sip.Interval(0, 1)), "'idle' stands in no constraint"),
        (lambda m: ([m.p[0], m.p[0]], sip.Box(RANGES[:2])), "twice"),
        (lambda m: (m.x, sip.Interval(0, 1)), "must be Params"),
        (lambda m: (total().p, sip.Box(RANGES)), "no part of the model"),
        (lambda m: (m.p, RANGES), "must be a domain"),
        (lambda m: (m.p, sip.Box(RANGES), [m.n]), "'n' is integer"),
        (lambda m: (m.p, sip.Box(RANGES), [m.p]), "takes variables"),
        (lambda m: (m.p, sip.Box(RANGES), [(m.x, m.idle)]), "not among `params`"),
    ],
)
def test_bad_input(arguments, message):
    m = total()
    m.plain, m.idle, m.n = (
        pyo.Param(initialize=1),
        pyo.Param(initialize=1, mutable=True),
        pyo.Var(domain=pyo.Binary),
    )
    with pytest.raises(sip.SipError, match=message):
        sip.robustify(m, *arguments(m))
