"""Domains that hold variables or other indices."""

import math
import pickle

import matplotlib
import numpy as np
import pyomo.environ as pyo
import pytest
from nonlinear.nonconvex_models import FREE, local, model
from pyomo.environ import exp, sin

import pyomo_sip as sip

matplotlib.use("Agg")


def optimal(m, value):
    result = sip.solve(m)
    assert (result.status, result.proved) == ("optimal", True), result
    assert result.lower <= value <= result.upper
    return result


def incircle():
    """Of the triangle with the sides 3, 4 and 5, whose radius is 1."""
    walls = lambda x, y: y[0] >= 0, lambda x, y: y[1] >= 0, lambda x, y: 3 * y[0] + 4 * y[1] <= 12
    return model([FREE] * 3, lambda x: -x[2], *walls, domain=lambda x: sip.Ball(x[:2], x[2]))


def triangle():
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(0, 1))
    m.s = sip.Index(sip.Interval(0, 1 - m.t))
    m.x = pyo.Var()
    m.cost = pyo.Objective(expr=m.x)
    m.above = sip.ForAll(m.s, m.t, expr=m.x >= m.s * m.t * (1 + m.t))
    return m


def test_a_model_that_stays_linear_gets_a_bracket_and_duals_in_its_own_coordinates():
    m = incircle()
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    result = optimal(m, -1)
    assert result.dual(m.all[2]).points == pytest.approx(np.array([[1.6, 1.8]]))
    assert result.worst(m.all[0]).point == pytest.approx([0, 1], abs=1e-9)
    assert [row.name for row in m.dual] == ["all[0]", "all[1]", "all[2]"]


@pytest.mark.parametrize(("build", "value"), [(incircle, -1), (triangle, 2 / 27**0.5)])
def test_such_a_model_has_a_dual(build, value):
    assert sip.solve(sip.dualize(build())).objective == pytest.approx(value)
    assert sip.check_duality(build()).strong


def test_its_counterpart_and_its_grid_keep_the_domain_nonempty():
    m = model([(0, 9)], lambda x: -x[0], lambda x, t: t <= 5, domain=lambda x: sip.Interval(x[0], 1))
    optimal(m, -1)
    for name in ("sip.counterpart", "sip.discretize"):
        finite = pyo.TransformationFactory(name).create_using(m)
        pyo.SolverFactory("highs").solve(finite)
        assert pyo.value(finite.cost) == pytest.approx(-1)


def test_verify_names_an_empty_domain():
    m = incircle()
    m.x.set_values({0: 1, 1: 1, 2: -0.5})
    (violation,) = sip.verify(m).violations
    assert (violation.component.name, violation.amount) == ("t.nonempty", 0.5)


def test_a_domain_that_is_empty_at_some_other_index_is_infeasible():
    m = triangle()
    m.r = sip.Index(sip.Interval(m.t, 0.5))
    m.more = sip.ForAll(m.t, m.r, expr=m.x >= m.r)
    result = sip.solve(m)
    assert result.status == "infeasible"
    assert [row.name for row in result.certificate] == ["r.nonempty"]


def test_a_triangle_is_searched_plotted_and_gridded_in_its_own_coordinates():
    m, t = triangle(), 3**-0.5
    result = optimal(m, 2 / 27**0.5)
    assert result.dual(m.above).points == pytest.approx(np.array([[1 - t, t]]))
    assert np.ravel(sip.plot_slack(result, m.above).lines[0].get_data()) == pytest.approx([1 - t, t])
    points = pyo.TransformationFactory("sip.discretize").create_using(m, points=25).above_grid.points
    assert points.sum(1).max() == 1


def test_a_chain_of_indices_makes_a_simplex_whose_end_moves():
    m = pyo.ConcreteModel()
    m.x = pyo.Var(bounds=(0, 9))
    m.t = sip.Index(sip.Interval(0, m.x))
    m.s = sip.Index(sip.Interval(0, m.x - m.t))
    m.r = sip.Index(sip.Interval(0, m.x - m.t - m.s))
    m.cost = pyo.Objective(expr=-m.x)
    m.low = sip.ForAll(m.r, m.s, m.t, expr=m.r * m.s * m.t <= 1)
    local(m, -3)


def test_integrals_range_over_the_moving_domain():
    m = triangle()
    assert pyo.value(sip.integral(m.s * m.t, [m.t, m.s])) == pytest.approx(1 / 24)
    m.above.deactivate()
    m.inner = sip.ForAll(m.t, expr=m.x >= sip.integral(m.s * m.t, m.s))
    optimal(m, 2 / 27)


@pytest.mark.parametrize(
    ("bounds", "cost", "row", "domain", "value"),
    [
        (
            [(0, 9)],
            lambda x: -x[0],
            lambda x, t: sin(t) >= -0.5,
            lambda x: sip.Interval(0, x[0]),
            -7 * math.pi / 6,
        ),
        ([(1, 9)], sum, lambda x, t: t / (1 + t**2) <= 0.3, lambda x: sip.Interval(x[0], None), 3),
        (
            [(-2, 2)] * 4,
            lambda x: (x[0] - x[1]) * (x[3] - x[2]),
            lambda x, u: u[0] ** 2 + u[1] ** 2 <= 1,
            lambda x: sip.Box([x[:2], x[2:]]),
            -2,
        ),
        (
            [(0, 2)] * 2,
            lambda x: -x[0] * x[1],
            lambda x, u: u[0] + 2 * u[1] <= 1,
            lambda x: sip.Ellipsoid([0, 0], [[x[0], 0], [0, x[1]]]),
            -0.25,
        ),
        (
            [(0, 9)],
            lambda x: -x[0],
            lambda x, u: sin(u[0] + u[1]) >= 0,
            lambda x: sip.Product(sip.Points([0.5, 1]), sip.Interval(0, x[0])),
            1 - math.pi,
        ),
    ],
)
def test_each_kind_of_domain_moves(bounds, cost, row, domain, value):
    local(model(bounds, cost, row, domain=domain), value)


def free_time():
    """The cubic from rest at 0 to rest at 1 in the time T has the acceleration 6 / T ** 2 at both ends."""
    m = pyo.ConcreteModel()
    m.end, m.a, m.b = pyo.Var(bounds=(0.1, 10)), pyo.Var(), pyo.Var()
    m.t = sip.Index(sip.Interval(0, m.end))
    path = m.a * m.t**2 + m.b * m.t**3
    m.gentle = sip.ForAll(m.t, expr=abs(sip.derivative(path, m.t, 2)) <= 1)
    m.arrives = pyo.Constraint(expr=sip.at(path, m.t, m.end) == 1)
    m.rests = pyo.Constraint(expr=sip.at(sip.derivative(path, m.t), m.t, m.end) == 0)
    m.effort = pyo.Expression(expr=sip.integral(sip.derivative(path, m.t, 2) ** 2, m.t))  # 12 / T ** 3
    m.cost = pyo.Objective(expr=m.end)
    return m


def test_a_final_time_is_free_also_in_a_clone_and_a_pickle():
    m = free_time()
    local(m, 6**0.5)
    m.cost.expr = m.end + 16 * m.effort
    for copy in (m.clone(), pickle.loads(pickle.dumps(m))):
        local(copy, 4 / 3 * 576**0.25)
    assert m.end.value == pytest.approx(6**0.5)


def test_a_spline_spans_the_bounds_of_its_moving_end():
    m = pyo.ConcreteModel()
    m.end = pyo.Var(bounds=(0.1, 3))
    m.t = sip.Index(sip.Interval(0, m.end))
    m.f = sip.Spline(m.t, pieces=3, degree=2)
    m.slow = sip.ForAll(m.t, expr=abs(sip.derivative(m.f(m.t), m.t)) <= 1 + m.t)
    m.ends = pyo.Constraint([0, 1], rule={0: m.f(0) == 0, 1: m.f(m.end) == 2})
    m.cost = pyo.Objective(expr=m.end)
    local(m, 5**0.5 - 1)
    assert m.f.solution(1.0) == pytest.approx(1.5)


def test_a_black_box_that_raises_beyond_some_end_shortens_the_step():
    def root(t):
        if (t > 4).any():
            raise ValueError("past the table")
        return np.sin(t)

    table = sip.Function(root, size=1, tensors=False)
    m = model(
        [(0, 9)], lambda x: -x[0], lambda x, t: table(t)[0] >= -0.5, domain=lambda x: sip.Interval(0, x[0])
    )
    local(m, -7 * math.pi / 6, proved=False)


def test_a_fixed_variable_is_a_number_and_a_free_one_is_refused_where_nothing_can_move():
    m = model([(0, 9)], lambda x: 0, domain=lambda x: sip.Interval(0, x[0]))
    m.mu = sip.Measure(m.t)
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 1)
    m.cost.expr = sip.integral(exp(-m.t), m.mu)
    with pytest.raises(sip.SipError, match=r"measure 'mu' needs a fixed domain.*'x\[0\]'"):
        sip.solve(m)
    with pytest.raises(sip.SipError, match="needs a fixed domain"):
        sip.worst_case(m.t, m.t)
    m.x[0].fix(2)
    optimal(m, math.exp(-2))


@pytest.mark.parametrize(
    ("domain", "message"),
    [
        (
            lambda x: sip.Region(sip.Interval(0, 9), lambda t: [t <= x[0]]),
            r"Region whose conditions hold.*'x\[0\]'",
        ),
        (lambda x: sip.Union(sip.Interval(0, x[0]), sip.Interval(7, 8)), r"Union that holds.*'x\[0\]'"),
    ],
)
def test_a_domain_that_no_change_of_coordinates_fixes_is_refused(domain, message):
    with pytest.raises(sip.SipError, match=message):
        sip.solve(model([(0, 9)], sum, lambda x, t: t <= 9, domain=domain))


def test_a_for_all_must_list_the_index_that_its_domain_moves_with():
    m = triangle()
    m.alone = sip.ForAll(m.s, expr=m.x >= m.s)
    with pytest.raises(sip.SipError, match=r"'alone'.*moves with the index 't'"):
        sip.solve(m)


@pytest.mark.parametrize(
    ("operation", "greatest"),
    [
        (lambda m: sip.derivative(m.s * m.t**2, m.t), 0.5),
        (lambda m: sip.derivative(m.s, m.t), 0),
        (lambda m: sip.at(m.s * m.t, m.t, 0.5), 0.5),
        (lambda m: sip.integral(m.s * m.t, m.t), 0.5),
    ],
)
def test_an_operation_on_the_outer_index_leaves_the_inner_one_where_it_is(operation, greatest):
    m = triangle()
    m.above.set_value(m.x >= operation(m))
    optimal(m, greatest)


def test_so_does_an_integral_over_a_measure_on_it():
    m = triangle()
    m.mu = sip.Measure(m.t)
    m.moments = pyo.Constraint([0, 1], rule=lambda m, k: sip.integral(m.t**k, m.mu) == 0.5**k)
    m.above.set_value(m.x >= sip.integral(m.s, m.mu))
    optimal(m, 1)
    assert pyo.value(sip.integral(sip.derivative(m.s * m.t**2, m.t), [m.t, m.s])) == pytest.approx(1 / 12)


def test_an_integral_over_a_moving_domain_follows_a_named_expression():
    m = triangle()
    m.height = pyo.Expression(expr=m.s)
    volume = sip.integral(m.height, [m.t, m.s])
    m.height.set_value(3 * m.s)
    assert pyo.value(volume) == pytest.approx(1 / 2)
