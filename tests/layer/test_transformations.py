"""`sip.discretize` gives a plain model, and `sip.dualize` a readable one."""

import io
import math
import pickle

import highspy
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
    needs_glpk,
    supremum,
    tan_model,
    tangent_model,
    tube,
    values,
)
from scipy.optimize import linprog

import pyomo_sip as sip

UNIT = sip.Interval(0, 1)


def discretized(model, points):
    return pyo.TransformationFactory("sip.discretize").create_using(model, points=points)


def value_of(model, solver="highs"):
    pyo.assert_optimal_termination(pyo.SolverFactory(solver).solve(model))
    return pyo.value(next(model.component_data_objects(pyo.Objective, active=True)))


def printed(model):
    stream = io.StringIO()
    model.pprint(ostream=stream)
    return stream.getvalue()


def game():
    """Mix points s of [0, 1] so that E (s - t)^2 is large for every t. The value is 1/4."""
    m = pyo.ConcreteModel()
    m.s, m.t = sip.Index(UNIT), sip.Index(UNIT)
    m.mu, m.v = sip.Measure(m.s), pyo.Var()
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 1)
    m.gain = sip.ForAll(m.t, expr=sip.integral((m.s - m.t) ** 2, m.mu) >= m.v)
    m.cost = pyo.Objective(expr=m.v, sense=pyo.maximize)
    return m


def integer_model():
    m = supremum(UNIT, lambda t: 10 * t * (1 - t))
    m.x.domain, m.x.bounds = pyo.Integers, (-9, 9)
    return m


ON_A_GRID_OF_11 = {
    "for-all": (lambda: supremum(UNIT, lambda t: -((t - 0.33) ** 2)), -0.0009),
    "maximum": (tangent_model, (math.exp(0.4) + math.exp(0.6)) / 2),
    "measure": (lambda: moment_model(UNIT, lambda t: t**2, [1, 0.35], pyo.minimize), 0.125),
    "game": (game, 0.25),
    "integer": (integer_model, 3),
    "black box": (lambda: supremum(UNIT, sip.Function(lambda t: np.sin(3 * t))), math.sin(1.5)),
}


@pytest.mark.parametrize("name", ON_A_GRID_OF_11)
@pytest.mark.parametrize("solver", ["highs", "appsi_highs", pytest.param("glpk", marks=needs_glpk)])
def test_any_solver_takes_the_discretised_model(name, solver):
    build, value = ON_A_GRID_OF_11[name]
    m = build()
    before = printed(m)
    assert value_of(discretized(m, 11), solver) == close(value)
    assert printed(m) == before


@pytest.mark.parametrize("name", ON_A_GRID_OF_11)
@pytest.mark.parametrize("kind", ["lp", "mps"])
@pytest.mark.parametrize("labels", [False, True])
def test_the_discretised_model_is_written_to_a_file(name, kind, labels, tmp_path):
    build, value = ON_A_GRID_OF_11[name]
    path = str(tmp_path / f"model.{kind}")
    discretized(build(), 11).write(path, io_options={"symbolic_solver_labels": labels})
    reader = highspy.Highs()
    reader.silent()
    reader.readModel(path)
    reader.run()
    assert reader.getObjectiveValue() == close(value)


def test_discretising_in_place_agrees_with_linprog_in_value_and_duals():
    m = tan_model()
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    pyo.TransformationFactory("sip.discretize").apply_to(m, points=101)
    t = np.linspace(0, 1, 101)
    peer = linprog([1, 1 / 2, 1 / 3], -np.vander(t, 3, increasing=True), -np.tan(t), bounds=(None, None))
    assert value_of(m) == close(peer.fun)
    assert m.above_grid.points == close(t)
    assert [m.dual[row] for row in m.above_grid.values()] == close(-peer.ineqlin.marginals)
    assert_optimal(sip.solve(m), peer.fun)


@pytest.mark.parametrize(("points", "rows"), [(10_000, 10_000), ((3, 7), 21)])
def test_the_size_of_a_grid_on_a_box(points, rows):
    m = discretized(supremum(sip.Box([(0, 1), (0, 2)]), lambda u: u[0] * u[1]), points)
    assert m.nconstraints() == rows


def test_indexed_ranged_and_nested_for_alls_are_discretised():
    m = pyo.ConcreteModel()
    m.t = sip.Index(UNIT)
    m.part = pyo.Block([1, 2])
    for k, b in m.part.items():
        b.x = pyo.Var(["a", "b"])
        b.band = sip.ForAll(m.t, ["a", "b"], [1], rule=lambda b, j, _, k=k: (0, b.x[j] - k * m.t, 5))
    m.cost = pyo.Objective(expr=sum(b.x["a"] - b.x["b"] for b in m.part.values()) + 100)
    assert value_of(discretized(m, 5)) == close(100 + 3 - 10)


def test_the_masses_of_a_discretised_measure():
    m = discretized(moment_model(UNIT, lambda t: t**2, [1, 0.35], pyo.minimize), 11)
    value_of(m)
    assert m.mu_grid.points[values(m.mu_grid) > 1e-9] == close([0.3, 0.4])


def test_discretised_cones_stay_cones():
    m = supremum(UNIT, lambda t: t)
    m.above.set_value(sip.norm([m.t, 2 * m.t - m.x / 2]) <= m.x)
    finite = discretized(m, 3)
    assert_optimal(sip.solve(finite), (math.sqrt(19) - 2) / 1.5)


def test_the_dual_of_a_for_all_is_a_measure_of_the_same_name():
    m = tan_model()
    before = printed(m)
    dual = sip.dualize(m)
    assert_optimal(sip.solve(dual), TAN)
    assert printed(m) == before
    assert isinstance(dual.above, sip.Measure)
    assert dual.cost.sense == pyo.maximize
    assert_atoms(dual.above.atoms, [1 / 3, 1], [3 / 4, 1 / 4])
    assert str(dual.cost.expr) == "integral(tan(t), above)"
    assert str(dual.x[1].expr) == "integral(t, above)  ==  0.5"


def test_the_dual_of_a_measure_is_a_for_all_of_the_same_name():
    dual = sip.dualize(moment_model(UNIT, lambda t: t**2, [1, 0.3], pyo.minimize))
    result = sip.solve(dual)
    assert_optimal(result, 0.09)
    assert isinstance(dual.mu, sip.ForAll)
    assert values(dual.moment) == close([-0.09, 0.6])
    assert_atoms(result.dual(dual.mu), [0.3], [1])
    assert "moment[0] + t*moment[1]  <=  t**2" in printed(dual)


def test_the_duals_multipliers_are_the_primal_point():
    m = tan_model()
    dual = sip.dualize(m)
    sip.solve(m)
    assert list(sip.solve(dual).dual(dual.x).values()) == close(values(m.x))


def test_maps_lead_both_ways():
    m = pyo.ConcreteModel()
    m.part = pyo.Block([1, 2])
    for b in m.part.values():
        b.t, b.x = sip.Index(UNIT), pyo.Var(["a", "b"], bounds=(1, 4))
        b.mu = sip.Measure(b.t)
        b.above = sip.ForAll(b.t, ["a", "b"], rule=lambda b, j: b.x[j] >= 2 * b.t)
        b.band = pyo.Constraint(expr=(1, sip.integral(1, b.mu), 2))
    m.spare = pyo.Var()
    m.cost = pyo.Objective(expr=sum(b.x["a"] - sip.integral(b.t, b.mu) for b in m.part.values()))
    dual, b = sip.dualize(m), m.part[2]
    assert_optimal(sip.solve(dual), 0)
    pairs = [(b.above, None), (b.above["a"], None), (b.mu, None), (b.x, None), (b.x["b"], None)]
    for source, side in [*pairs, (b.band, "lower"), (b.band, "upper"), (b.x["a"], "upper")]:
        assert sip.primal_component(m, sip.dual_component(dual, source, side)) is source
    assert_atoms(sip.dual_component(dual, b.above["a"]).atoms, [1], [1])
    assert sip.dual_component(dual, b.band, "upper").value == close(1)
    with pytest.raises(sip.SipError, match="side"):
        sip.dual_component(dual, b.band)
    with pytest.raises(sip.SipError, match="spare"):
        sip.dual_component(dual, m.spare)
    with pytest.raises(sip.SipError, match="dualize"):
        sip.dual_component(m, b.mu)


def test_the_dual_as_a_transformation():
    m = tan_model()
    transformation = pyo.TransformationFactory("sip.dual")
    assert_optimal(sip.solve(transformation.create_using(m)), TAN)
    assert isinstance(m.above, sip.ForAll)
    for kind in (sip.Measure, sip.ForAll):
        transformation.apply_to(m)
        assert isinstance(m.above, kind)
        assert_optimal(sip.solve(m), TAN)


def awkward(sense):
    """The value is 3 - 3 * 4 + 1 + 2 * 2 + 7 = 3, times the sense."""
    m = pyo.ConcreteModel()
    m.t = sip.Index(UNIT)
    m.x, m.y, m.z = (pyo.Var(bounds=(1, 4)) for _ in range(3))
    m.w, m.negative = pyo.Var(), pyo.Var(within=pyo.NonPositiveReals)
    m.w.fix(2)
    m.above = sip.ForAll(m.t, expr=m.x >= 4 * m.w * m.t * (1 - m.t))
    m.band = pyo.Constraint(expr=(4, m.x + m.z, 9))
    m.cost = pyo.Objective(
        expr=sense * (1.5 * m.x - 3 * m.y + m.z / 2 - m.negative + 2 * m.w + 7), sense=sense
    )
    return m


@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
def test_bounds_ranges_constants_and_fixed_variables_survive_dualising(sense):
    m = awkward(sense)
    for step in range(4):
        assert m.cost.sense == sense * (-1) ** step
        assert_optimal(sip.solve(m), 3 * sense)
        m = sip.dualize(m)


def equality_model():
    m = tube(0)
    m.over.set_value(m.a + m.b * m.t == 1 + 2 * m.t)
    m.under.deactivate()
    return m


def same_index_game():
    m = game()
    m.gain.deactivate()
    m.again = sip.ForAll(
        m.s, expr=sip.integral(m.s**2, m.mu) - 2 * m.s * sip.integral(m.s, m.mu) + m.s**2 >= m.v
    )
    return m


def clashing_names():
    m = awkward(pyo.minimize)
    m.band_lower = pyo.Constraint(expr=m.y <= 3)
    m.x_upper = pyo.Var(bounds=(0, 1))
    m.cost.expr -= m.x_upper
    return m


@pytest.mark.parametrize(
    ("build", "value"),
    [
        (game, 0.25),
        (same_index_game, 0.25),
        (equality_model, 3),
        (clashing_names, 5),
        (lambda: minimax(sip.Interval(2, 4), lambda t: (t - 3) ** 4, 3, sip.legendre), 1 / 8),
        (lambda: supremum(UNIT, lambda t: pyo.Expr_if(t <= 0.4, abs(t), 0.5 - t)), 0.4),
        (lambda: supremum(UNIT, lambda t: t + abs(t - 0.5) - 0.5), 1),
        (lambda: supremum(UNIT, sip.Function(lambda t: np.sin(3 * t))), 1),
        (lambda: supremum(sip.Region(UNIT, lambda t: [t**2 <= 0.25]), lambda t: 2**t), math.sqrt(2)),
    ],
)
def test_the_dual_and_its_dual_have_the_models_value(build, value):
    dual = sip.dualize(build())
    assert_optimal(sip.solve(dual), value)
    assert_optimal(sip.solve(sip.dualize(dual.clone())), value)
    assert "0x" not in printed(dual)


def test_a_dual_is_pickled_with_its_maps():
    m = awkward(pyo.minimize)
    dual = pickle.loads(pickle.dumps(sip.dualize(m)))
    assert_optimal(sip.solve(dual), 3)
    assert sip.dual_component(dual, m.above) is dual.above


def test_infeasible_and_unbounded_change_places():
    assert sip.solve(sip.dualize(tube(0.1))).status == "unbounded"
    assert sip.solve(sip.dualize(tangent_model(3))).status == "infeasible"


def test_a_variable_in_no_row_makes_the_dual_infeasible():
    m = tan_model()
    m.free = pyo.Var()
    m.cost.expr += m.free
    assert sip.solve(sip.dualize(m)).status == "infeasible"


@pytest.mark.parametrize("action", [sip.dualize, sip.check_duality])
def test_integer_variables_have_no_dual_until_they_are_fixed(action):
    m = integer_model()
    with pytest.raises(sip.SipError, match=r"'x'.*integer"):
        action(m)
    m.x.fix(3)
    assert_optimal(sip.solve(sip.dualize(m)), 3)
