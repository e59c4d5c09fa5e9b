"""The error of an integral counts wherever that stands, and by what it does to the answer."""

import math

import mpmath
import pyomo.environ as pyo
import pytest
from calculus.function_models import on
from layer.small_models import solved
from pyomo.environ import cos, exp, sin

import pyomo_sip as sip
from pyomo_sip import Interval
from pyomo_sip.interface.compiler import compile_model

ROOT_PI = math.sqrt(math.pi)


def in_a_bound(m, number):
    m.x = pyo.Var(bounds=(None, number))
    return m.x


def in_a_row(m, number):
    m.x = pyo.Var()
    m.row = pyo.Constraint(expr=m.x <= number)
    return m.x


def in_the_cost(m, number):
    m.x = pyo.Var(bounds=(0, 1))
    return number * m.x


def in_a_term(m, number):
    m.x = pyo.Var()
    m.row = pyo.Constraint(expr=(m.x - number + 1) ** 2 <= 1)
    return m.x


def below(m, domain, function):
    m.s, m.x = sip.Index(domain), pyo.Var()
    m.row = sip.ForAll(m.s, expr=m.x <= function(m.s))
    return m.x


def in_a_cap(m, number):
    m.s = sip.Index(Interval(0, 1))
    m.mu = sip.Measure(m.s, max_density=number)
    return sip.integral(1, m.mu)


def in_an_integrand(m, number):
    m.s = sip.Index(Interval(0, 1))
    m.mu = sip.Measure(m.s)
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 1)
    return sip.integral(number * m.s, m.mu)


PLACES = {
    "bound": in_a_bound,
    "row": in_a_row,
    "cost": in_the_cost,
    "term": in_a_term,
    "cap": in_a_cap,
    "integrand": in_an_integrand,
    "for-all": lambda m, c: below(m, Interval(0, 1), lambda s: c + s),
    "end": lambda m, c: below(m, Interval(c, 9), lambda s: s),
    "condition": lambda m, c: below(m, sip.Region(Interval(0, 9), lambda s: [s**3 >= c**3]), lambda s: s),
    "jump": lambda m, c: below(m, Interval(0, 9), lambda s: pyo.Expr_if(s >= c, s, 9)),
}


def greatest(m, place, number):
    """A model whose value is this positive number."""
    m.cost = pyo.Objective(expr=PLACES[place](m, number), sense=pyo.maximize)
    return m


def wave(m, frequency):
    """On the whole line, this is sqrt(pi) exp(-frequency ** 2 / 4)."""
    return sip.integral(cos(frequency * m.t) * exp(-(m.t**2)), m.t)


@pytest.mark.parametrize("place", PLACES)
def test_an_accurate_integral_is_optimal_and_not_proved_wherever_it_stands(place):
    m = on(None, None)
    result = solved(greatest(m, place, wave(m, 1)), ROOT_PI * math.exp(-0.25), 1e-9, proved=False)
    assert not result.proved and not sip.verify(m).proved


@pytest.mark.parametrize("place", ["bound", "end"])
def test_a_rough_integral_outside_the_rows_opens_the_bracket(place):
    m = on()
    result = sip.solve(greatest(m, place, sip.integral(sin(1 / m.t), m.t)))
    assert result.status == "unresolved" and "quadrature" in result.message
    assert result.lower <= mpmath.sin(1) - mpmath.ci(1) <= result.upper


@pytest.mark.parametrize("place", PLACES)
def test_a_large_multiple_of_an_integral_that_cancels_is_reported(place):
    m, true = on(None, None), 1e12 * ROOT_PI * math.exp(-30.25)
    result = sip.solve(greatest(m, place, 1e12 * wave(m, 11)))
    assert result.status == "unresolved" and "quadrature" in result.message
    assert result.lower <= true <= result.upper


@pytest.mark.parametrize("place", ["bound", "row", "cost"])
def test_so_is_one_of_an_integral_that_was_taken_for_zero(place):
    m = on(None, None)
    result = sip.solve(greatest(m, place, 1e18 * wave(m, 13)))
    assert result.status == "unresolved"
    assert result.lower <= 1e18 * ROOT_PI * math.exp(-42.25) <= result.upper


def test_so_is_a_difference_of_two_integrals_and_one_that_depends_on_an_index():
    m = on(None, None)
    assert sip.solve(greatest(m, "row", 1e12 * (wave(m, 0) - wave(m, 1e-6)))).status == "unresolved"
    m = on(None, None)
    m.cost = pyo.Objective(expr=-below(m, sip.Points([10, 11]), lambda s: 1e12 * wave(m, s)))
    assert sip.solve(m).status == "unresolved"


def test_an_error_within_tol_widens_the_bracket():
    m = on(None, None)
    result = sip.solve(greatest(m, "row", 1e9 * wave(m, 9.5)), tol=1e-3)
    assert result.status == "optimal"
    assert result.lower <= 1e9 * ROOT_PI * math.exp(-(9.5**2) / 4) <= result.upper


def test_infeasibility_that_rests_on_such_an_error_is_not_claimed():
    m = on(None, None)
    greatest(m, "row", 1e18 * wave(m, 13)).x.setlb(0.5)
    assert sip.solve(m).status == "unresolved"
    m.x.setlb(1e9)
    assert sip.solve(m).status == "infeasible"


def test_an_integral_that_cancels_beside_larger_numbers_is_harmless():
    m = on(0, 2 * math.pi)
    m.x, m.y, nothing = pyo.Var(), pyo.Var(), sip.integral(sin(m.t), m.t)
    m.cost = pyo.Objective(expr=m.x + nothing * m.y)
    m.row = pyo.Constraint(expr=m.x + nothing * m.y >= 1 + nothing)
    m.rows = sip.ForAll(m.t, expr=m.x + nothing * m.y >= m.t / 7)
    solved(m, 1, proved=False)
    m = on(0, 2 * math.pi)
    solved(greatest(m, "row", sip.integral(sin(m.t), m.t)), 0, 1e-13, proved=False)


def test_a_divisor_that_is_rounded_to_zero_is_no_pole():
    m = on(0, None)
    solved(greatest(m, "row", sip.integral(m.t**3 / (exp(m.t) - 1), m.t)), math.pi**4 / 15, 1e-13, False)
    with pytest.raises(sip.SipError, match="diverges"):
        pyo.value(sip.integral(1 / (exp(m.t) - 1), m.t))


@pytest.mark.parametrize(
    "ends, function, true",
    [
        ((0, 1), lambda t: (1 - t + 1e-13) ** -0.5, 2 * (math.sqrt(1 + 1e-13) - math.sqrt(1e-13))),
        ((0, 1), lambda t: (1 - t + 1e-15) ** -0.5, 2 * (math.sqrt(1 + 1e-15) - math.sqrt(1e-15))),
        ((0, 0.5), lambda t: 1 / (t * pyo.log(t) ** 2), 1 / math.log(2)),
        ((2, None), lambda t: 1 / (t * pyo.log(t) ** 4), 1 / (3 * math.log(2) ** 3)),
    ],
)
def test_the_error_at_an_end_that_quadrature_cannot_reach_is_not_understated(ends, function, true):
    m = on(*ends)
    (claimed,) = compile_model(greatest(m, "cost", sip.integral(function(m.t), m.t))).quadratures.values()
    m.x.value = 1
    assert abs(pyo.value(m.cost) / true - 1) <= claimed


def test_a_true_singularity_is_still_extrapolated():
    m = on()
    solved(greatest(m, "row", -sip.integral(pyo.log(1 - m.t) / pyo.sqrt(1 - m.t), m.t)), 4, 1e-11, False)
