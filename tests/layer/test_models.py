"""Models behave as Pyomo users expect."""

import io
import math

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import (
    TAN,
    assert_atoms,
    assert_optimal,
    close,
    minimax,
    moment_model,
    supremum,
    tan_model,
    tube,
    values,
    with_params_everywhere,
)
from pyomo.gdp import Disjunction

import pyomo_sip as sip

UNIT = sip.Interval(0, 1)


def printed(method):
    stream = io.StringIO()
    method(ostream=stream)
    return stream.getvalue()


def identity_model(right, domain=UNIT):
    m = pyo.ConcreteModel()
    m.t = sip.Index(domain)
    m.a, m.b = pyo.Var(), pyo.Var()
    m.cost = pyo.Objective(expr=m.a + m.b)
    m.same = sip.ForAll(m.t, expr=m.a + m.b * m.t == right(m.t))
    return m


@pytest.mark.parametrize(
    ("right", "domain", "a", "b"),
    [
        (lambda t: 1 + 2 * t, UNIT, 1, 2),
        (lambda t: 1 + 2 * t, sip.Interval(None, None), 1, 2),
        (lambda t: (t + 1) ** 2 - t**2, sip.Interval(-3, 4), 1, 2),
        (lambda t: t**2, sip.Points([1, 2]), -2, 3),
        (lambda t: abs(t), sip.Interval(-2, -1), 0, -1),
        (lambda t: pyo.sin(t) ** 2 + pyo.cos(t) ** 2, UNIT, 1, 0),
    ],
)
def test_a_for_all_equality(right, domain, a, b):
    m = identity_model(right, domain)
    assert_optimal(sip.solve(m), a + b)
    assert (m.a.value, m.b.value) == close((a, b))


def test_an_impossible_equality_has_two_points_as_witness():
    m = supremum(UNIT, lambda t: t)
    m.above.set_value(m.x == m.t)
    result = sip.solve(m)
    assert result.status == "infeasible"
    witness = result.certificate[m.above]
    assert len(witness) == 2
    assert witness.masses.sum() == close(0)
    assert witness.masses @ witness.points > 1e-3 * np.abs(witness.masses).max()


@pytest.mark.parametrize(
    "right", [lambda t: t + 1e-6 * t**2, pyo.exp, lambda t: pyo.exp(-(((t - 0.371) / 1e-6) ** 2))]
)
def test_an_equality_that_nearly_holds_is_infeasible(right):
    assert sip.solve(identity_model(right)).status == "infeasible"


def test_an_equality_leaves_the_other_variables_free():
    m = tan_model()
    m.y = pyo.Var(range(3))
    m.same = sip.ForAll(
        m.t, expr=sum(m.y[k] * (m.t - 1) ** k for k in m.y) == sum(m.x[k] * m.t**k for k in m.x)
    )
    assert_optimal(sip.solve(m), TAN)
    assert m.y[0].value == close(math.tan(1))


@pytest.mark.parametrize("form", ["tuple", "inequality", "varying ends"])
@pytest.mark.parametrize(("sense", "value"), [(pyo.minimize, -0.25), (pyo.maximize, 0.75)])
def test_a_for_all_range(form, sense, value):
    m = pyo.ConcreteModel()
    m.t = sip.Index(UNIT)
    m.x = pyo.Var()
    m.cost = pyo.Objective(expr=m.x, sense=sense)
    bump = m.t * (1 - m.t)
    relation = {
        "tuple": (-0.5, m.x - bump, 0.75),
        "inequality": pyo.inequality(-0.5, m.x - bump, 0.75),
        "varying ends": (bump - 0.5, m.x, bump + 0.75),
    }[form]
    m.band = sip.ForAll(m.t, expr=relation)
    result = sip.solve(m)
    assert_optimal(result, value)
    assert result.dual(m.band).masses.sum() == close(1)


def test_an_absolute_value_bounded_from_above():
    m = minimax(UNIT, lambda t: t**2, 1)
    m.over.set_value(abs(m.c[0] + m.c[1] * m.t - m.t**2) <= m.e)
    m.under.deactivate()
    assert_optimal(sip.solve(m), 1 / 8)
    assert_optimal(sip.solve(sip.dualize(m)), 1 / 8)


def test_indexed_for_alls_with_rules_decorators_and_skips():
    m = pyo.ConcreteModel()
    m.t = sip.Index(UNIT)
    m.K, m.L = pyo.RangeSet(1, 3), pyo.Set(initialize=["a", "b"])
    m.x = pyo.Var(m.K, m.L, bounds=(0, None))
    m.cost = pyo.Objective(expr=pyo.quicksum(m.x.values()))

    @m.ForAll(m.t, m.K, m.L)
    def above(m, k, letter):
        return pyo.Constraint.Skip if letter == "b" else m.x[k, letter] >= m.t * (k - 2 * m.t)

    result = sip.solve(m)
    assert_optimal(result, (1 + 4 + 9) / 8)
    assert set(result.dual(m.above)) == {(1, "a"), (2, "a"), (3, "a")}
    assert_atoms(result.dual(m.above[3, "a"]), [0.75], [1])
    m.above[3, "a"].deactivate()
    assert_optimal(sip.solve(m), (1 + 4) / 8)


def test_a_scalar_rule_and_decorator():
    m = supremum(UNIT, lambda t: t)
    m.higher = sip.ForAll(m.t, rule=lambda m: m.x >= 2 * m.t)
    assert_optimal(sip.solve(m), 2)

    @m.ForAll(m.t)
    def highest(m):
        return m.x >= 3 * m.t

    assert_optimal(sip.solve(m), 3)


def test_indexed_measures():
    m = pyo.ConcreteModel()
    m.t = sip.Index(UNIT)
    m.mean = pyo.Param(["a", "b"], initialize={"a": 0.2, "b": 0.7})
    m.mu = sip.Measure(m.t, ["a", "b"])
    m.mass = pyo.Constraint(["a", "b"], rule=lambda m, k: sip.integral(1, m.mu[k]) == 1)
    m.first = pyo.Constraint(["a", "b"], rule=lambda m, k: sip.integral(m.t - m.mean[k], m.mu[k]) == 0)
    m.cost = pyo.Objective(expr=sum(sip.integral(m.t**2, m.mu[k]) for k in m.mu))
    assert_optimal(sip.solve(m), 0.04 + 0.49)
    assert_atoms(m.mu["a"].atoms, [0.2], [1])
    assert_atoms(m.mu["b"].atoms, [0.7], [1])


@pytest.mark.parametrize("listed", [False, True])
def test_several_indices_in_one_for_all(listed):
    m = pyo.ConcreteModel()
    m.t, m.u = sip.Index(sip.Interval(0, 2)), sip.Index(sip.Ball([0, 0], 1))
    m.x = pyo.Var()
    m.cost = pyo.Objective(expr=m.x)
    indices = [[m.t, m.u]] if listed else [m.t, m.u]
    m.above = sip.ForAll(*indices, expr=m.x >= m.t * (2 - m.t) * (3 * m.u[0] + 4 * m.u[1]))
    result = sip.solve(m)
    assert_optimal(result, 5)
    assert_atoms(result.dual(m.above), [[1, 0.6, 0.8]], [1])


def test_named_expressions_are_read_at_each_solve():
    m = tan_model()
    m.fit = pyo.Expression(expr=sum(m.x[k] * m.t**k for k in m.x))
    m.target = pyo.Expression(expr=pyo.tan(m.t))
    m.above.set_value(m.fit >= m.target)
    assert_optimal(sip.solve(m), TAN)
    m.target.set_value(m.t**3)
    assert_optimal(sip.solve(m), 0.75 / 27 + 0.25)


def test_named_expressions_in_and_of_integrals():
    m = moment_model(UNIT, lambda t: t, [1, 0.3], pyo.minimize)
    m.square = pyo.Expression(expr=m.t**2)
    m.second = pyo.Expression(expr=sip.integral(m.square, m.mu))
    m.cost.expr = 2 * m.second
    assert_optimal(sip.solve(m), 0.18)
    assert pyo.value(m.second) == close(0.09)


def test_nested_indexed_and_deactivated_blocks():
    m = pyo.ConcreteModel()
    m.x = pyo.Var()
    m.cost = pyo.Objective(expr=m.x)

    @m.Block([1, 2, 3])
    def part(b, k):
        b.t = sip.Index(sip.Interval(0, k))
        b.inner = pyo.Block()
        b.inner.above = sip.ForAll(b.t, expr=m.x >= b.t**2)

    assert_optimal(sip.solve(m), 9)
    m.part[3].deactivate()
    assert_optimal(sip.solve(m), 4)
    m.part[2].inner.deactivate()
    assert_optimal(sip.solve(m), 1)
    m.part[3].activate()
    assert_optimal(sip.solve(m), 9)


def test_a_block_is_solved_alone():
    m = pyo.ConcreteModel()
    m.first, m.second = tan_model(), tube(0.01)
    assert_optimal(sip.solve(m.first), TAN)
    assert m.second.a.value == 7


def test_references_do_not_count_twice():
    m = pyo.ConcreteModel()
    m.part = pyo.Block([1, 2])
    for k, b in m.part.items():
        b.t, b.x = sip.Index(sip.Interval(0, k)), pyo.Var()
        b.above = sip.ForAll(b.t, expr=b.x >= b.t)
    m.xs, m.rows = pyo.Reference(m.part[:].x), pyo.Reference(m.part[:].above)
    m.cost = pyo.Objective(expr=sum(m.xs.values()))
    result = sip.solve(m)
    assert_optimal(result, 3)
    assert_atoms(result.dual(m.part[2].above), [2], [1])


@pytest.mark.parametrize("by_rule", [False, True])
def test_an_abstract_model_with_params_as_interval_ends(by_rule):
    a = pyo.AbstractModel()
    a.lo, a.hi = pyo.Param(), pyo.Param()
    a.K = pyo.Set()
    a.t = (
        sip.Index(rule=lambda m: sip.Interval(m.lo, m.hi)) if by_rule else sip.Index(sip.Interval(a.lo, a.hi))
    )
    a.x = pyo.Var(a.K)
    a.mu = sip.Measure(a.t, a.K)
    a.above = sip.ForAll(a.t, a.K, rule=lambda m, k: m.x[k] >= k * m.t)
    a.mass = pyo.Constraint(a.K, rule=lambda m, k: sip.integral(1, m.mu[k]) == 1)
    a.cost = pyo.Objective(rule=lambda m: sum(m.x[k] + sip.integral(m.t, m.mu[k]) for k in m.K))
    for lo, hi in [(1, 2), (-3, 5)]:
        m = a.create_instance({None: {"lo": {None: lo}, "hi": {None: hi}, "K": {None: [1, 2]}}})
        assert_optimal(sip.solve(m), 3 * hi + 2 * lo)
    with pytest.raises(sip.SipError, match="create_instance"):
        sip.solve(a)


def test_an_abstract_model_with_a_vector_index_and_a_region():
    a = pyo.AbstractModel()
    a.r = pyo.Param()
    a.u = sip.Index(sip.Region(sip.Box([(-9, 9)] * 2), where=lambda u: [u[0] ** 2 + u[1] ** 2 <= a.r**2]))
    a.x = pyo.Var()
    a.above = sip.ForAll(a.u, rule=lambda m: m.x >= 3 * m.u[0] + 4 * m.u[1])
    a.cost = pyo.Objective(rule=lambda m: m.x)
    assert_optimal(sip.solve(a.create_instance({None: {"r": {None: 2}}})), 10)


@pytest.mark.parametrize("load", [False, True])
def test_an_infeasible_model_gives_a_status_and_keeps_its_values(load):
    m = tube(0.1)
    result = sip.solve(m, load_solutions=load)
    assert result.status == "infeasible"
    assert result.objective is None
    assert (m.a.value, m.b.value) == (7, -3)


def test_a_solution_can_be_loaded_later():
    m = moment_model(UNIT, lambda t: t**2, [1, 0.3])
    result = sip.solve(m, load_solutions=False)
    assert m.mu.atoms is None
    result.load()
    assert_atoms(m.mu.atoms, [0, 1], [0.7, 0.3])


def test_the_value_of_an_integral():
    m = moment_model(UNIT, lambda t: t**2, [1, 0.3])
    assert pyo.value(m.cost, exception=False) is None
    with pytest.raises(sip.SipError, match="'mu' has no value"):
        pyo.value(m.cost)
    sip.solve(m)
    assert pyo.value(m.cost) == close(0.3)
    assert pyo.value(m.moment[1].body) == close(0.3)
    assert pyo.value(2 * sip.integral(pyo.exp(m.t), m.mu) + 1) == close(2 * (0.7 + 0.3 * math.e) + 1)
    m.mu.atoms = sip.Atoms([0.5, 1], [2, 1])
    assert pyo.value(m.cost) == close(1.5)


def test_pprint_and_display_before_and_after_a_solve():
    m = with_params_everywhere()
    for _ in range(2):
        text = printed(m.pprint)
        assert "Interval(0, hi)" in text
        assert "integral(t**2, mu)" in text
        assert "w*t" in text
        assert "line" in printed(m.display)
        assert "line" in printed(m.line.display)
        sip.solve(m)
    assert "0.5" in printed(m.mu.display)


@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
def test_suffixes_have_the_signs_of_pyomos_own_solver(sense):
    def build(infinite):
        m = pyo.ConcreteModel()
        m.x, m.y, m.z, m.w = pyo.Var(), pyo.Var(), pyo.Var(bounds=(1, 4)), pyo.Var(bounds=(0, None))
        m.v = pyo.Var()
        m.cost = pyo.Objective(expr=sense * (2 * m.x - 3 * m.y - m.z + 5 * m.w + 7 * m.v), sense=sense)
        m.t = sip.Index(UNIT) if infinite else pyo.Param(initialize=1)
        kind = (lambda **row: sip.ForAll(m.t, **row)) if infinite else pyo.Constraint
        m.floor, m.ceiling = kind(expr=m.x >= m.t), kind(expr=m.y + m.t <= 2)
        m.tie = pyo.Constraint(expr=m.v - m.w == 1)
        m.idle = pyo.Constraint(expr=(-50, m.x + m.y, 50))
        m.dual, m.rc = pyo.Suffix(direction=pyo.Suffix.IMPORT), pyo.Suffix(direction=pyo.Suffix.IMPORT)
        return m

    m, plain = build(True), build(False)
    sip.solve(m)
    pyo.SolverFactory("highs").solve(plain)
    for name in ("floor", "ceiling"):
        assert_atoms(m.dual[m.component(name)], [1], [plain.dual[plain.component(name)]])
    for name in ("tie", "idle"):
        assert m.dual[m.component(name)] == close(plain.dual[plain.component(name)])
    for name in "xyzwv":
        assert m.rc[m.component(name)] == close(plain.rc[plain.component(name)])


def test_the_duals_of_moment_rows_are_the_tangent():
    m = moment_model(UNIT, lambda t: t**2, [1, 0.3], pyo.minimize)
    assert sip.solve(m).dual(m.moment) == close({0: -0.09, 1: 0.6})


def test_a_model_without_for_alls_is_an_ordinary_lp():
    m = pyo.ConcreteModel()
    m.x = pyo.Var([0, 1], within=pyo.NonNegativeReals)
    m.rows = pyo.ConstraintList()
    m.rows.add(m.x[0] + 2 * m.x[1] <= 4)
    m.rows.add(3 * m.x[0] + m.x[1] <= 6)
    m.cost = pyo.Objective(expr=m.x[0] + m.x[1], sense=pyo.maximize)
    result = sip.solve(m)
    assert_optimal(result, 2.8)
    assert values(m.x) == close([1.6, 1.2])
    assert result.proved


def test_a_model_without_an_objective_gets_a_feasible_point():
    m = tube(0.13)
    m.cost.deactivate()
    assert_optimal(sip.solve(m), 0)
    t = np.linspace(0, 1, 1001)
    assert np.abs(m.a.value + m.b.value * t - t**2).max() <= 0.13


def test_an_empty_model_and_a_constant_objective():
    m = pyo.ConcreteModel()
    assert_optimal(sip.solve(m), 0)
    m.cost = pyo.Objective(expr=3)
    assert_optimal(sip.solve(m), 3)


@pytest.mark.parametrize(("x", "status"), [(0.26, "optimal"), (0.25, "optimal"), (0.24, "infeasible")])
def test_a_for_all_whose_variables_are_all_fixed_is_still_checked(x, status):
    m = supremum(UNIT, lambda t: t * (1 - t))
    m.x.fix(x)
    assert sip.solve(m).status == status


@pytest.mark.parametrize(("top", "status"), [(2, "optimal"), (0.5, "infeasible")])
def test_a_for_all_without_variables_is_still_checked(top, status):
    m = tan_model()
    m.data = sip.ForAll(m.t, expr=pyo.sin(m.t) <= top)
    assert sip.solve(m).status == status


def test_a_for_all_that_does_not_use_its_index():
    assert_optimal(sip.solve(supremum(UNIT, lambda t: 4)), 4)


def test_unused_variables_and_measures_do_no_harm():
    m = tan_model()
    m.spare, m.nu = pyo.Var(initialize=5), sip.Measure(m.t)
    assert_optimal(sip.solve(m), TAN)
    assert m.spare.value == 5
    assert m.nu.atoms.masses.sum() == 0


def test_crossed_bounds_are_infeasible():
    m = tan_model()
    m.x[0].bounds = (2, 1)
    assert sip.solve(m).status == "infeasible"


def test_numpy_numbers_and_matrix_products_in_rows():
    m = pyo.ConcreteModel()
    m.u = sip.Index(sip.Ball(np.zeros(2), np.float32(2)))
    m.x = pyo.Var()
    m.cost = pyo.Objective(expr=np.float64(1) * m.x)
    m.above = sip.ForAll(m.u, expr=m.x >= np.array([3.0, 4.0]) @ m.u + np.int64(1))
    assert_optimal(sip.solve(m), 11)


def test_a_fixed_variable_may_enter_nonlinearly():
    m = supremum(UNIT, lambda t: t)
    m.k = pyo.Var()
    m.k.fix(2)
    m.above.set_value(m.k * m.x >= pyo.exp(m.k * m.t))
    assert_optimal(sip.solve(m), math.exp(2) / 2)


def test_a_disjunction_solves_after_its_transformation():
    m = supremum(UNIT, lambda t: 3 * t)
    m.x.bounds = (0, 10)
    m.either = Disjunction(expr=[[m.x <= 2], [m.x >= 5]])
    pyo.TransformationFactory("gdp.bigm").apply_to(m)
    assert_optimal(sip.solve(m), 5)


def test_a_result_prints_as_a_short_summary():
    text = str(sip.solve(tan_model()))
    assert len(text.splitlines()) <= 8
    for part in ("optimal", "0.649042093", "bracket", "proved", "above"):
        assert part in text
    assert "infeasible" in str(sip.solve(tube(0.1)))


def test_a_solve_is_repeatable_and_leaves_the_random_state_alone():
    def build():
        return supremum(sip.Box([(0, 1)] * 5), lambda u: pyo.sin(5 * sum(u)) * u[0])

    state = np.random.get_state()[1].copy()
    first, second = sip.solve(build(), prove=False), sip.solve(build(), prove=False)
    assert first.objective == second.objective == close(1)
    assert (np.random.get_state()[1] == state).all()
