"""What happens between the floats: beside a jump, at a pole, and in a hole of a root."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import assert_optimal, supremum
from pyomo.environ import Expr_if

import pyomo_sip as sip

UNIT, SQUARE = sip.Interval(0, 1), sip.Box([(0, 1), (0, 1)])


@pytest.mark.parametrize(
    "function",
    [
        lambda t: Expr_if(t > 0.5, 1 - abs(t - 0.5) ** 0.1, 0),
        lambda t: Expr_if(t > 0, 1 - t**0.01, 0),
        lambda t: Expr_if(t < 1, 1 - (1 - t) ** 0.1, 0),
        lambda t: Expr_if(3 * t > 1, 1 - abs(3 * t - 1) ** 0.1, 0),
        lambda t: Expr_if(t == 0.5, 0, 1 - abs(t - 0.5) ** 0.1),
        lambda t: (pyo.ceil(2 * t) - 1) * (1 - abs(t - 0.5) ** 0.1),
        lambda t: Expr_if(t > 0.5, Expr_if(t < math.nextafter(0.5, 1), 1, 0), 0),
    ],
    ids=["inside", "at 0", "at an end", "between floats", "equality", "ceiling", "no float in the branch"],
)
def test_the_bracket_holds_a_supremum_that_no_float_comes_near(function):
    result = sip.solve(supremum(UNIT, function))
    assert result.proved and result.lower <= 1 <= result.upper <= 1 + 1e-8


@pytest.mark.parametrize(
    ("function", "domain", "value"),
    [
        (lambda t: Expr_if(t * t > 0.25, 1 - abs(t - 0.5) ** 0.1, 0), UNIT, 1),
        (lambda u: Expr_if(u[0] > 0.5, 1 - abs(u[0] - 0.5) ** 0.1, 0) - u[1], SQUARE, 1),
        (lambda t: Expr_if(3 * t >= 1, 5, 0), sip.Interval(0, 1 / 3), 0),
        (lambda t: Expr_if(3 * t >= 1, 1, 0) + Expr_if(t <= 1 / 3, 1, 0), UNIT, 1),
        (lambda t: pyo.floor(10 * t), sip.Interval(0, 0.3), 2),
    ],
    ids=["curved test", "plane", "just past the end", "two tests a rounding apart", "floor at the end"],
)
def test_the_bracket_holds_a_value_that_floats_get_wrong(function, domain, value):
    result = sip.solve(supremum(domain, function))
    assert result.lower <= value <= result.upper


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (lambda t: Expr_if(3 * t == 1, 5, t), 5),
        (lambda t: pyo.ceil(10 * t) / 10 - t, 0.1),
        (lambda t: pyo.floor(t / 0.1) - 30 * t * t, 0.8),
        (lambda t: Expr_if(t < 0.5, pyo.atan(1 / (t - 0.5)), -2), -math.atan(2)),
        (lambda t: Expr_if(t < 0.5, 1 - pyo.exp(1 / (t - 0.5)), 0), 1),
        (lambda t: Expr_if(3 * t > 1, (1 - 3 * t) * pyo.log(3 * t - 1), 0), 1 / math.e),
        (lambda t: Expr_if(t > 0, -(t**0.3) * pyo.log(t), 0), 1 / (0.3 * math.e)),
        (lambda t: Expr_if(t > 0.5, pyo.log(t - 0.5), -3), math.log(0.5)),
    ],
)
def test_branches_that_are_singular_at_their_jump_are_proved(function, value):
    result = sip.solve(supremum(UNIT, function))
    assert_optimal(result, value)
    assert result.proved


@pytest.mark.parametrize("seed", range(30))
def test_sums_of_ramps_with_jumps_against_exact_fractions(seed):
    """Few distinct constants make jumps coincide, or miss each other by a rounding."""
    rng = np.random.default_rng(seed)
    relations = [lambda a, b: a < b, lambda a, b: a <= b, lambda a, b: a > b, lambda a, b: a == b]
    steps = [
        (
            relations[rng.integers(4)],
            *map(float, (w, rng.choice([0.3, 1 / 3, 0.5, 1]) * w, *rng.normal(size=2))),
        )
        for w in rng.choice([1, 3, -3, 10], 4)
    ]
    exact = [(holds, *map(Fraction, numbers)) for holds, *numbers in steps]
    places = sorted({Fraction(0), Fraction(1), *(min(b / w, 1) for _, w, b, _, _ in exact)})
    ends = [(t, (a + b) / 2) for a, b in itertools.pairwise(places) for t in (a, b)] + [
        (t, t) for t in places
    ]
    value = max(sum(c + d * t for holds, w, b, c, d in exact if holds(w * inner, b)) for t, inner in ends)
    result = sip.solve(
        supremum(UNIT, lambda t: sum(Expr_if(holds(w * t, b), c + d * t, 0) for holds, w, b, c, d in steps))
    )
    assert value <= result.upper + 1e-14
    assert result.lower <= value <= result.upper
    assert result.proved or result.upper > value + 1e-9  # A float has picked branches that no real does.


@pytest.mark.parametrize(
    ("function", "domain"),
    [
        (lambda t: pyo.sqrt((t - 0.3) ** 2 - 1e-14), UNIT),
        (lambda u: pyo.sqrt((u[0] - 0.3) ** 2 + (u[1] - 0.4) ** 2 - 1e-14), SQUARE),
        (lambda t: -1 / (t - 0.3) ** 2, UNIT),
        (lambda t: -1 / (t - 0.3) ** 2, sip.Interval(0, None)),
        (lambda t: -1 / t**2, sip.Interval(-1, 1.3)),
        (lambda t: -1 / (t * t - 0.5) ** 2, UNIT),
        (lambda t: -(pyo.tan(2 * t) ** 2), UNIT),
        (lambda u: -1 / ((u[0] - 0.3) ** 2 + (u[1] - 0.4) ** 2), SQUARE),
        (lambda u: -1 / (u[0] + u[1] - 0.77) ** 2, SQUARE),
    ],
)
def test_a_hole_or_a_harmless_pole_is_refused(function, domain):
    with pytest.raises(sip.SipError, match="'above' is not finite at"):
        sip.solve(supremum(domain, function))


def test_a_pole_outside_a_region_is_accepted():
    ring = sip.Region(sip.Box([(-1, 1)] * 2), lambda u: [u[0] ** 2 + u[1] ** 2 >= 0.25])
    assert_optimal(sip.solve(supremum(ring, lambda u: -1 / (u[0] ** 2 + u[1] ** 2))), -0.5)


@pytest.mark.parametrize("distance", [lambda t: t - 5, lambda t: 6 - t])
def test_steps_beyond_the_ends_are_not_evaluated(distance):
    """The supremum 1 is a limit at one end, and past that end the root is undefined."""
    m = supremum(sip.Interval(5, 6), lambda t: pyo.ceil(distance(t)) * (1 - pyo.sqrt(distance(t))))
    result = sip.solve(m)
    assert 1 - 1e-7 <= result.lower <= 1 <= result.upper <= 1 + 1e-7
