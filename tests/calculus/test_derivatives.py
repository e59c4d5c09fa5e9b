"""`derivative` and `at`: kinks, jumps, black boxes, Params, and bad input."""

import math

import numpy as np
import pyomo.environ as pyo
import pytest
from calculus.function_models import least_bound, on
from layer.small_models import solved
from pyomo.core.expr.visitor import replace_expressions

import pyomo_sip as sip


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "domain", [sip.Interval(-1, 1), sip.Points([0]), sip.Points([0, 1]), sip.Points([-1, 0])], ids=repr
)
def test_a_for_all_holds_for_both_derivatives_at_a_kink(domain, sign):
    solved(least_bound(domain, lambda t: sip.derivative(sign * abs(t), t)), 1)


@pytest.mark.parametrize("sign", [1, -1])
def test_both_sides_count_where_the_rest_of_the_row_peaks_at_the_kink_alone(sign):
    def row(t):
        return sip.derivative(sign * abs(t), t) + pyo.Expr_if(t == 0, 5, 0)

    solved(least_bound(sip.Interval(-1, 1), row), 6, proved=False)


def test_at_an_end_only_the_inner_side_counts():
    solved(least_bound(sip.Interval(0, 1), lambda t: sip.derivative(-abs(t), t)), -1)
    m = on(-1, 0)
    assert pyo.value(sip.at(sip.derivative(abs(m.t), m.t), m.t, 0)) == -1


def test_the_parts_of_an_expression_take_the_same_side():
    """max(t, 0) - max(-t, 0) is t, though each of its parts has a kink."""
    m = on(-1, 1)
    slope = sip.derivative(sip.maximum(m.t, 0) - sip.maximum(-m.t, 0), m.t)
    assert pyo.value(sip.at(slope, m.t, 0)) == 1


def test_a_continuous_choice_of_branch_has_a_derivative():
    def huber(t):
        return sip.derivative(pyo.Expr_if(t <= 0.3, t**2 / 2, 0.3 * t - 0.045), t)

    solved(least_bound(sip.Interval(0, 1), huber), 0.3)


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda t: sip.derivative(pyo.Expr_if(t <= 0.5, 0, 1), t), "across a jump.*t = 0.5"),
        (lambda t: sip.derivative(pyo.Expr_if(t * t <= 0.5, t, t + 1e-6), t), "across a jump.*t = 0.7071"),
        (lambda t: sip.derivative(pyo.floor(3 * t), t), "across a jump"),
        (lambda t: sip.derivative(abs(t - 0.25), t, 2), "derivative of order 1 of its operand jumps"),
        (
            lambda t: sip.derivative(sip.Function(np.sin, name="wave")(t), t),
            "Function 'wave', which has none",
        ),
        (lambda t: sip.at(sip.derivative(abs(t - 0.5), t), t, 0.5), "at a kink"),
        (lambda t: sip.at(pyo.sin(t) / t, t, 0), "undefined"),
        (lambda t: sip.derivative(pyo.sqrt(t), t), "not finite at t = 0"),
    ],
)
def test_what_has_no_derivative_is_refused_by_name(build, message):
    with pytest.raises(sip.SipError, match=f"onstraint 'above'.*{message}"):
        sip.solve(least_bound(sip.Interval(0, 1), build))


def test_a_jump_outside_the_domain_or_across_another_coordinate_does_no_harm():
    solved(least_bound(sip.Interval(1, 2), lambda t: sip.derivative(pyo.Expr_if(t <= 0, 7, t**2), t)), 4)
    square = sip.Box([(0, 1)] * 2)
    stepped = least_bound(square, lambda u: sip.derivative(pyo.Expr_if(u[1] <= 0.5, 1, 3) * u[0] ** 2, u[0]))
    solved(stepped, 6, proved=False)


def test_a_black_box_with_a_jacobian_has_a_first_derivative():
    wave = sip.Function(np.sin, jacobian=np.cos)
    solved(least_bound(sip.Interval(-1, 1), lambda t: sip.derivative(wave(2 * t), t)), 2, proved=False)


def test_a_derivative_of_a_term_in_the_unknowns_has_no_dual():
    m = least_bound(sip.Interval(0, 1), lambda t: t)
    m.slope = sip.ForAll(m.t, expr=sip.derivative(pyo.exp(m.x * m.t), m.t) <= 1)
    with pytest.raises(sip.SipError, match=r"'slope'.*chain rule"):
        sip.dualize(m)


def test_operators_follow_params_and_named_expressions():
    m = on()
    m.p, m.x = pyo.Param(initialize=2, mutable=True), pyo.Var()
    m.curve = pyo.Expression(expr=m.t**m.p)
    m.cost = pyo.Objective(expr=m.x)
    m.row = pyo.Constraint(expr=m.x >= sip.at(sip.derivative(m.curve, m.t), m.t, m.p / 4))
    solved(m, 1)
    m.p = 3
    solved(m, 3 * 0.75**2)
    m.curve.set_value(pyo.sin(m.t))
    solved(m, math.cos(0.75))


def test_at_takes_expressions_arrays_and_single_coordinates():
    m = on(sip.Box([(0, 1)] * 2))
    e = m.t[0] + 10 * m.t[1]
    assert pyo.value(sip.at(sip.at(e, m.t, [m.t[1], m.t[0]]), m.t, [1, 2])) == 12
    assert pyo.value(sip.at(sip.at(e, m.t[0], 3), m.t[1], 4)) == 43
    table = sip.at([e, -e], m.t, np.array([[1, 2], [3, 4], [5, 6]]))
    assert np.vectorize(pyo.value)(table).tolist() == [[21, -21], [43, -43], [65, -65]]


def test_derivatives_map_over_arrays_and_complex_expressions():
    m = on()
    slopes = sip.at(sip.derivative(sip.cis(np.arange(3) * m.t), m.t), m.t, 0)
    assert [complex(pyo.value(z.real), pyo.value(z.imag)) for z in slopes] == [0, 1j, 2j]


def test_pyomo_can_replace_the_leaves_of_an_operation():
    m = on()
    m.x, m.y = pyo.Var(initialize=2), pyo.Var(initialize=5)
    slope = sip.derivative(m.x * m.t**3, m.t)
    assert pyo.value(replace_expressions(slope, {id(m.x): m.y, id(m.t): 2})) == 60
    assert pyo.value(replace_expressions(sip.integral(slope, m.t), {id(m.x): m.y, id(m.t): 2})) == 5


def test_a_derivative_of_an_integral_over_a_measure():
    m = on()
    m.s = sip.Index(sip.Interval(1, 2))
    m.mu = sip.Measure(m.s)
    m.steep = sip.ForAll(m.t, expr=sip.derivative(sip.integral(pyo.exp(m.s * m.t), m.mu), m.t) >= 1)
    m.cost = pyo.Objective(expr=sip.integral(1, m.mu))
    solved(m, 0.5)
    assert pyo.value(sip.at(m.steep.body, m.t, 1)) == pytest.approx(math.e**2)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda m: sip.derivative(m.t[0], m.t), "scalar Index or in one coordinate"),
        (lambda m: sip.derivative(m.t[0], m.x), "scalar Index or in one coordinate"),
        (lambda m: sip.derivative(m.t[0], m.t[0], -1), "`order`"),
        (lambda m: sip.derivative(m.t[0], m.t[0], 1.5), "`order`"),
        (lambda m: sip.derivative("t", m.t[0]), "number or an expression"),
        (lambda m: sip.at(m.t[0], m.x, 1), "'x' is no Index"),
        (lambda m: sip.at(m.t[0], m.t, [1, 2, 3]), "2 coordinates.*shape \\(3,\\)"),
        (lambda m: sip.at(m.t[0], m.t, [math.nan, 1]), "NaN"),
        (lambda m: sip.at(m.t[0], m.t, [1j, 1]), "real points"),
    ],
)
def test_bad_arguments(call, message):
    m = on(sip.Box([(0, 1)] * 2))
    m.x = pyo.Var()
    with pytest.raises(sip.SipError, match=message):
        call(m)


def arches(t):
    """Continuous, with the slope -1 before each whole number and 1 after it."""
    return (t - pyo.floor(t)) * (1 - t + pyo.floor(t))


SIDES = {
    "floor at an end": (sip.Interval(0.1, 1), arches, 0.8),
    "floor at a point": (sip.Points([0.5, 1]), lambda t: -arches(t), 1),
    "ceil at an end": (sip.Interval(0.5, 0.9), lambda t: abs(t - pyo.ceil(t - 0.5)), -1),
    "a factor that jumps": (sip.Interval(-1, 0), lambda t: t * pyo.Expr_if(t < 0, 1, 2), 1),
    "an end before a gap": (
        sip.Union(sip.Interval(0, 0.5), sip.Interval(0.7, 1)),
        lambda t: abs(t - 0.5) - 10 * sip.maximum(t - 0.6, 0),
        -1,
    ),
    "members that touch": (sip.Union(sip.Interval(0, 0.5), sip.Interval(0.5, 1)), lambda t: abs(t - 0.5), 1),
}


@pytest.mark.parametrize(("domain", "function", "true"), SIDES.values(), ids=SIDES)
def test_all_parts_of_a_derivative_take_the_sides_that_count(domain, function, true):
    solved(least_bound(domain, lambda t: sip.derivative(function(t), t)), true)


@pytest.mark.parametrize(
    ("function", "place"),
    [(arches, 1), (lambda t: t * pyo.Expr_if(t < 0, 1, 2), 0), (lambda t: sip.maximum(10 * t - 1, 0), 0.1)],
)
def test_at_refuses_a_kink_of_jumping_parts_or_between_two_floats(function, place):
    m = on(-2, 2)
    with pytest.raises(sip.SipError, match="at a kink"):
        pyo.value(sip.at(sip.derivative(function(m.t), m.t), m.t, place))


def test_at_takes_the_nearest_float_for_a_root():
    m = on()
    assert pyo.value(sip.at(pyo.Expr_if(3 * m.t >= 1, 1, 0), m.t, 1 / 3)) == 1
    assert pyo.value(sip.at(pyo.sqrt(1 - 10 * m.t), m.t, 0.1)) == 0


def test_at_sees_a_kink_whose_slopes_hold_another_index():
    m = on(1, 2)
    m.s, m.x = sip.Index(sip.Interval(-1, 1)), pyo.Var()
    with pytest.raises(sip.SipError, match="at a kink"):
        pyo.value(sip.integral(sip.at(sip.derivative(m.t * abs(m.s), m.s), m.s, 0), m.t))
    m.above = sip.ForAll(m.t, expr=m.x >= sip.at(sip.derivative(-abs(m.s - m.t / 4), m.s), m.s, m.t / 4))
    m.cost = pyo.Objective(expr=m.x)
    solved(m, 1)


def test_partial_derivatives_are_not_mixed_across_a_slanted_kink():
    def steepness(function):
        square = sip.Box([(0, 1)] * 2)
        return least_bound(square, lambda u: sum(sip.derivative(function(u), x) for x in u))

    with pytest.raises(sip.SipError, match="slanted kink"):  # It is 1 on both sides, but would be 2 between.
        sip.solve(steepness(lambda u: sip.maximum(u[0], u[1])))
    solved(steepness(lambda u: abs(u[0] - 0.5) * abs(u[1] - 0.5)), 1, proved=False)
    solved(steepness(lambda u: sip.maximum(u[0] + u[1] - 1, 0) ** 2), 4, proved=False)
