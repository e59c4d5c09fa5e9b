"""Inputs on which a solver is tempted to give a wrong answer."""

import math

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import (
    TAN,
    assert_atoms,
    assert_bounded,
    assert_brackets,
    assert_optimal,
    close,
    minimax,
    moment_model,
    monomials,
    positive,
    supremum,
    tan_model,
    values,
)

import pyomo_sip as sip

UNIT = sip.Interval(0, 1)


def runge(t):
    return 1 / (1 + 25 * t**2)


def runge_error(degree):
    """Chebyshev's formula for the best fit to 1 / (y + a), after y = 2 t^2 - 1."""
    a = 27 / 25
    return (a - math.sqrt(a**2 - 1)) ** (degree // 2) / (12.5 * (a**2 - 1))


@pytest.mark.parametrize("basis", [monomials, sip.chebyshev, sip.legendre])
@pytest.mark.parametrize("n", [1, 3, 6, 11])
def test_best_fit_to_a_power_alternates_at_the_chebyshev_extrema(n, basis):
    m = minimax(sip.Interval(-1, 1), lambda t: t**n, n - 1, basis)
    result = sip.solve(m)
    assert_optimal(result, 2.0 ** (1 - n), scale=2.0 ** (1 - n))
    contacts = np.sort(np.concatenate([result.dual(m.over).points, result.dual(m.under).points]))
    assert contacts == close(-np.cos(np.pi * np.arange(n + 1) / n), 1e-7)
    assert result.proved


@pytest.mark.parametrize(("lo", "hi", "mean"), [(0, 1, 0.3), (-2, 5, 1 / 7), (10, 11, 10.9)])
def test_least_second_moment_has_exactly_one_atom(lo, hi, mean):
    m = moment_model(sip.Interval(lo, hi), lambda t: t**2, [1, mean], pyo.minimize)
    assert_optimal(sip.solve(m), mean**2)
    assert_atoms(m.mu.atoms, [mean], [1.0])


@pytest.mark.parametrize(("lo", "hi", "mean"), [(0, 1, 0.3), (-2, 5, 1 / 7), (10, 11, 10.9)])
def test_greatest_second_moment_sits_on_the_ends(lo, hi, mean):
    m = moment_model(sip.Interval(lo, hi), lambda t: t**2, [1, mean])
    assert_optimal(sip.solve(m), mean * (lo + hi) - lo * hi)
    assert_atoms(m.mu.atoms, [lo, hi], [(hi - mean) / (hi - lo), (mean - lo) / (hi - lo)])


NOT_FINITE = {
    "overflow": lambda t: pyo.exp(1000 * t),
    "log": pyo.log,
    "pole at an end": lambda t: 1 / t,
    "pole in the middle": lambda t: 1 / (t - 0.5),
    "root of a negative": lambda t: pyo.sqrt(t - 0.25),
    "zero over zero": lambda t: pyo.sin(t) / t,
}


@pytest.mark.parametrize("method", ["exchange", "cutting_plane", "grid"])
@pytest.mark.parametrize("name", NOT_FINITE)
def test_a_coefficient_that_is_not_finite_names_the_constraint_and_the_point(name, method):
    m = tan_model()
    m.faulty = sip.ForAll(m.t, expr=m.x[0] * NOT_FINITE[name](m.t) <= 5)
    with pytest.raises(sip.SipError, match=r"'faulty'.*t = \d"):
        sip.solve(m, method=method)


@pytest.mark.parametrize("name", NOT_FINITE)
def test_an_integrand_that_is_not_finite_names_the_point(name):
    with pytest.raises(sip.SipError, match=r"'(mu|cost)'.*t = \d"):
        sip.solve(moment_model(UNIT, NOT_FINITE[name], [1]))


@pytest.mark.parametrize(
    "function",
    [
        lambda t: 1 / (t - 0.3141592653),
        lambda t: 1e-12 / (t - 0.3141592653) ** 2,
        lambda t: pyo.tan(2 * t),
        lambda t: -1e-3 * pyo.log(abs(t - 0.3141592653)),
        lambda t: pyo.sqrt((t - 0.3141592653) ** 2 - 1e-12),
    ],
    ids=["simple pole", "faint pole", "tan", "log", "narrow hole"],
)
def test_a_singularity_between_the_samples_is_never_optimal(function):
    try:
        result = sip.solve(supremum(UNIT, function), time_limit=2)
    except sip.SipError as error:
        assert "'above'" in str(error)
    else:
        assert result.status != "optimal", result


@pytest.mark.parametrize("backend", ["highs", "clarabel"])
@pytest.mark.parametrize("bound", [1e2, 1e9, 1e15, 1e30, None])
def test_idle_bounds_change_nothing(bound, backend):
    m = tan_model()
    m.x.setlb(bound and -bound)
    m.x.setub(bound)
    assert_optimal(sip.solve(m, backend=backend), TAN)


@pytest.mark.parametrize(("big", "small"), [(1e6, 1), (1e3, 1e-3), (1, 1e-9), (1e12, 1e-6)])
@pytest.mark.parametrize("coupled", [False, True])
def test_constraints_of_different_scales_each_hold_to_their_own(big, small, coupled):
    m = pyo.ConcreteModel()
    m.t, m.s = sip.Index(UNIT), sip.Index(sip.Interval(2, 9))
    m.x, m.y = pyo.Var(), pyo.Var()
    m.cost = pyo.Objective(expr=m.x + m.y)
    m.big = sip.ForAll(m.t, expr=big * m.x >= big * m.t * (1 - m.t**2))
    m.small = sip.ForAll(m.s, expr=small * m.y >= small * pyo.log(m.s) / m.s)
    if coupled:
        m.both = pyo.Constraint(expr=m.x + m.y <= 10)
    result = sip.solve(m)
    assert_optimal(result, 2 / 3**1.5 + 1 / math.e)
    assert (m.x.value, m.y.value) == close((2 / 3**1.5, 1 / math.e))
    assert (result.worst(m.big).point, result.worst(m.small).point) == close((3**-0.5, math.e), 1e-6)
    assert result.worst(m.big).amount == result.worst(m.small).amount == 0


@pytest.mark.parametrize("factor", [1e-12, 1e-6, 1e9, 1e15])
def test_runge_at_any_scale_to_seven_digits(factor):
    result = sip.solve(minimax(sip.Interval(-1, 1), lambda t: factor * runge(t), 20))
    assert_optimal(result, 0.00903933109982349 * factor, 1e-7, scale=0.009 * factor)


@pytest.mark.parametrize("factor", [1e-12, 1e-6, 1e9])
def test_the_objective_at_any_scale(factor):
    m = tan_model()
    m.cost.expr = factor * m.cost.expr
    result = sip.solve(m)
    assert_optimal(result, factor * TAN, scale=factor)
    assert_atoms(result.dual(m.above), [1 / 3, 1], [0.75 * factor, 0.25 * factor])


@pytest.mark.parametrize(("lo", "width"), [(0, 1e-6), (0, 1e6), (1e6, 1), (-1e-3, 2e-3)])
def test_the_domain_at_any_scale(lo, width):
    m = minimax(sip.Interval(lo, lo + width), lambda t: ((t - lo) / width) ** 4, 3)
    assert_optimal(sip.solve(m), 2.0**-7)


@pytest.mark.parametrize("degree", [20, 30])
def test_monomials_give_the_chebyshev_value_or_advice(degree):
    result = sip.solve(minimax(sip.Interval(-1, 1), runge, degree, monomials))
    assert_bounded(result, runge_error(degree))
    assert result.status == "optimal" or degree > 20
    if result.status == "optimal":
        assert result.objective == pytest.approx(runge_error(degree), rel=1e-6)
    else:
        assert result.status == "unresolved"
        assert "chebyshev" in result.message.lower()


def test_a_high_degree_in_the_chebyshev_basis():
    result = sip.solve(minimax(sip.Interval(-1, 1), runge, 60))
    assert_optimal(result, runge_error(60), 1e-6, scale=runge_error(60))


@pytest.mark.parametrize("prove", [False, "auto"])
@pytest.mark.parametrize("width", [1e-6, 1e-12, 0])
def test_a_narrow_piece_of_a_union_is_enforced(width, prove):
    domain = sip.Union(UNIT, sip.Interval(1.5, 1.5 + width), sip.Interval(2, 30))
    result = sip.solve(supremum(domain, lambda t: -((t - 1.6) ** 2)), prove=prove)
    assert_optimal(result, -((0.1 - width) ** 2))


def pinned_fit(target, at, domain=UNIT, degree=1):
    m = pyo.ConcreteModel()
    m.t = sip.Index(domain)
    m.c = pyo.Var(range(degree + 1))
    m.cost = pyo.Objective(expr=sum(m.c[k] / (k + 1) for k in m.c))
    m.above = sip.ForAll(m.t, expr=sum(m.c[k] * m.t**k for k in m.c) >= target(m.t))
    m.pin = pyo.Constraint(expr=sum(m.c[k] * at**k for k in m.c) == target(at))
    return m


@pytest.mark.parametrize(
    ("at", "value"),
    [(0, 0.5), (1, math.sin(1) - math.cos(1) / 2), (0.25, math.sin(0.25) + math.cos(0.25) / 4)],
)
def test_a_line_above_sine_pinned_at_a_point_is_its_tangent(at, value):
    assert_optimal(sip.solve(pinned_fit(pyo.sin, at)), value)


@pytest.mark.parametrize(
    ("target", "slope"), [(pyo.atan, 0.9), (lambda t: pyo.log(1 + t), 0.75)], ids=["atan", "log"]
)
def test_a_pin_whose_value_is_rounded_is_still_the_tangent(target, slope):
    assert_optimal(sip.solve(pinned_fit(target, 1 / 3)), target(1 / 3) + slope / 6)


def test_a_parabola_above_sine_pinned_at_zero():
    # With weight t, the one-point Gauss rule has the node 2/3, and sin(t) / t is concave.
    assert_optimal(sip.solve(pinned_fit(pyo.sin, 0, degree=2)), 0.75 * math.sin(2 / 3))


@pytest.mark.parametrize("form", ["fixed", "bounds", "absent", "two rows"])
def test_a_forced_zero_however_it_is_written(form):
    m = pinned_fit(pyo.sin, 0, degree=2)
    m.pin.deactivate()
    if form == "fixed":
        m.c[0].fix(0)
    elif form == "bounds":
        m.c[0].bounds = (0, 0)
    elif form == "absent":
        m.above.set_value(m.c[1] * m.t + m.c[2] * m.t**2 >= pyo.sin(m.t))
        m.c[0].setlb(0)
    else:
        m.cap = pyo.Constraint(expr=m.c[0] <= 0)
    assert_optimal(sip.solve(m), 0.75 * math.sin(2 / 3))


@pytest.mark.parametrize(
    ("target", "value"),
    [
        (lambda t: pyo.sin(math.pi * t), 4),
        (lambda t: t - t**3, 2),
        (lambda t: t * (1 - t) * pyo.exp(t), math.e),
    ],
)
def test_a_fit_pinned_at_both_ends(target, value):
    m = supremum(UNIT, lambda t: t)
    m.above.set_value(m.x * m.t * (1 - m.t) >= target(m.t))
    assert_optimal(sip.solve(m), value)


@pytest.mark.parametrize("method", ["exchange", "grid"])
@pytest.mark.parametrize(
    ("flat", "smooth"),
    [
        (lambda t: t**20, True),
        (lambda t: t**3, True),
        (lambda t: t**40, True),
        (lambda t: pyo.sin(t) ** 8, True),
        (lambda t: t**10.5, False),
    ],
    ids=["t^20", "t^3", "t^40", "sin^8", "t^10.5"],
)
def test_a_tiny_violation_is_no_bound(flat, smooth, method):
    m = pyo.ConcreteModel()
    m.t = sip.Index(UNIT)
    m.x, m.y = pyo.Var(bounds=(-0.1, None)), pyo.Var(bounds=(None, 0))
    m.cost = pyo.Objective(expr=m.x)
    m.c = sip.ForAll(m.t, expr=m.y + flat(m.t) * (m.x + m.t) >= 0)
    result = sip.solve(m, method=method)
    assert_bounded(result, 0.0, "lower")
    assert result.status != "limit" or method == "grid"
    if result.status == "optimal" or (smooth and method == "exchange"):
        assert_optimal(result, 0.0)


SPIKES = {
    "gaussian": lambda s: pyo.exp(-(s**2)),
    "tent": lambda s: positive(1 - abs(s)),
    "lorentzian": lambda s: 1 / (1 + s**2),
    "step": lambda s: pyo.Expr_if(abs(s) <= 1, 1, 0),
    "sech": lambda s: 1 - pyo.tanh(s) ** 2,
}


@pytest.mark.parametrize("centre", [0.1234567891, 0.9876543219])
@pytest.mark.parametrize("shape", SPIKES)
def test_a_spike_of_width_1e_minus_7_is_found(shape, centre):
    def function(t):
        return pyo.sin(3 * t) + (2 - pyo.sin(3 * t)) * SPIKES[shape]((t - centre) / 1e-7)

    m = supremum(UNIT, function)
    result = sip.solve(m)
    assert_optimal(result, 2.0)
    assert result.proved
    assert result.dual(m.above).points == pytest.approx(centre, abs=1.1e-7)


def test_a_spike_is_found_for_a_measure_and_in_a_coefficient():
    def spike(t):
        return 1 + pyo.exp(-(((t - 0.6180339887) / 1e-7) ** 2))

    assert_optimal(sip.solve(moment_model(UNIT, spike, [1])), 2.0)
    m = supremum(UNIT, lambda t: t)
    m.cost.sense = pyo.maximize
    m.above.set_value(m.x * spike(m.t) <= 1)
    assert_optimal(sip.solve(m), 0.5)


def test_a_spike_in_the_plane_is_found():
    def function(u):
        bump = pyo.exp(-((u[0] - 0.3141592653) ** 2 + (u[1] + 0.2718281828) ** 2) / 1e-14)
        return u[0] * u[1] + (3 - u[0] * u[1]) * bump

    for domain in (sip.Box([(-1, 1), (-1, 1)]), sip.Ball([0, 0], 1)):
        result = sip.solve(supremum(domain, function))
        assert_optimal(result, 3.0)
        assert result.proved


def test_a_search_alone_never_claims_a_proof():
    assert not sip.solve(tan_model(), prove=False).proved


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (lambda t: pyo.sqrt(t) - t, 0.25),
        (lambda t: pyo.sqrt(t * (1 - t)), 0.5),
        (lambda t: pyo.acos(t) + 2 * t, math.pi / 6 + math.sqrt(3)),
        (lambda t: pyo.asin(t), math.pi / 2),
        (lambda t: -pyo.sqrt(t), 0),
        (lambda t: t ** (1 / 3) - t, 2 / 3**1.5),
        (lambda t: -abs(t - 0.3), 0),
        (lambda t: -pyo.sqrt(abs(t - 0.3)), 0),
        (lambda t: pyo.Expr_if(t <= 0.4, t, 0.8 - t), 0.4),
        (lambda t: pyo.Expr_if(t <= 0.4, t, 0), 0.4),
        (lambda t: pyo.Expr_if(t < 0.4, t, 0), 0.4),
        (lambda t: pyo.Expr_if(t >= 0.4, 1 - t, 0), 0.6),
        (lambda t: pyo.Expr_if(pyo.inequality(0.2, t, 0.3), t, -1), 0.3),
        (lambda t: pyo.Expr_if(t == 0.3, 5, t), 5),
        (lambda t: pyo.Expr_if(t > 0, -t * pyo.log(t), 0), 1 / math.e),
        (lambda t: pyo.floor(3.5 * t) - t, 3 - 6 / 7),
        (lambda t: t - 2**t, math.log2(1 / math.log(2)) - 1 / math.log(2)),
        (lambda t: pyo.log10(1 + 9 * t), 1),
        (lambda t: pyo.sin(400 * t) * pyo.cos(400 * t), 0.5),
    ],
)
def test_kinks_jumps_and_singular_ends_are_proved(function, value):
    result = sip.solve(supremum(UNIT, function))
    assert_optimal(result, value)
    assert result.proved


@pytest.mark.parametrize(
    ("function", "domain"),
    [
        (lambda t: pyo.Expr_if(t > 0, pyo.sin(t) / t, 1), UNIT),
        (lambda t: pyo.Expr_if(t == 0, 1, pyo.sin(t) / t), sip.Interval(-3, 3)),
    ],
)
def test_a_limit_given_with_expr_if(function, domain):
    assert_optimal(sip.solve(supremum(domain, function)), 1)


def test_polish_reaches_twelve_digits():
    m = tan_model()
    result = sip.solve(m)
    hermite = np.linalg.solve(
        [[1, 1 / 3, 1 / 9], [0, 1, 2 / 3], [1, 1, 1]], [math.tan(1 / 3), math.cos(1 / 3) ** -2, math.tan(1)]
    )
    assert result.objective == close(TAN, 1e-12)
    assert values(m.x) == close(hermite, 1e-12)
    assert_atoms(result.dual(m.above), [1 / 3, 1], [3 / 4, 1 / 4], 1e-12)


@pytest.mark.parametrize("backend", ["highs", "clarabel"])
@pytest.mark.parametrize("n", [1, 2, 3])
def test_polish_finds_the_gauss_rule(n, backend):
    nodes, weights = np.polynomial.legendre.leggauss(n)
    moments = [2 / (k + 1) * (k % 2 == 0) for k in range(2 * n)]
    m = moment_model(sip.Interval(-1, 1), lambda t: pyo.exp(2 * t), moments, pyo.minimize)
    assert_optimal(sip.solve(m, backend=backend), weights @ np.exp(2 * nodes), 1e-12)
    assert_atoms(m.mu.atoms, nodes, weights, 1e-11)


def test_polish_in_the_plane():
    m = pyo.ConcreteModel()
    m.u = sip.Index(sip.Box([(0, 1), (0, 1)]))
    m.c = pyo.Var(range(3))
    m.cost = pyo.Objective(expr=m.c[0] + 0.3 * m.c[1] + 0.6 * m.c[2], sense=pyo.maximize)
    plane = m.c[0] + m.c[1] * m.u[0] + m.c[2] * m.u[1]
    m.below = sip.ForAll(m.u, expr=plane <= pyo.exp(m.u[0]) + (m.u[0] + m.u[1]) ** 2)
    result = sip.solve(m)
    assert_optimal(result, math.exp(0.3) + 0.81, 1e-12)
    assert values(m.c)[1:] == close([math.exp(0.3) + 1.8, 1.8], 1e-11)
    assert_atoms(result.dual(m.below), [[0.3, 0.6]], [1], 1e-11)


@pytest.mark.parametrize("degree", [2, 5])
def test_an_exact_fit_has_the_value_zero(degree):
    assert_optimal(sip.solve(minimax(UNIT, lambda t: 1 - 3 * t + t**2, degree)), 0.0)


def test_a_repeated_basis_function_does_no_harm():
    m = minimax(UNIT, lambda t: t**2, 1, lambda t, _: [1, t, 2 * t, 1 - t, pyo.sin(t) ** 2 + pyo.cos(t) ** 2])
    assert_optimal(sip.solve(m), 1 / 8)


@pytest.mark.parametrize("tol", [1e-2, 1e-5, 1e-12])
def test_tol_is_the_width_of_the_bracket(tol):
    result = sip.solve(tan_model(), tol=tol)
    assert result.status == "optimal"
    assert result.upper - result.lower <= tol
    assert_brackets(result, TAN)


def test_a_large_objective_constant_does_not_loosen_the_point():
    m = tan_model()
    m.cost.expr += 1e6
    assert_optimal(sip.solve(m), TAN + 1e6)
    t = np.linspace(0, 1, 100_001)
    assert (np.polyval(values(m.x)[::-1], t) >= np.tan(t)).all()
