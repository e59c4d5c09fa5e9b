"""On an unbounded domain, neither the answer nor its proof depends on the index's units or origin."""

import math

import pyomo.environ as pyo
import pytest
from layer.small_models import assert_optimal, supremum

import pyomo_sip as sip

FRAMES = [(0, 1e-9), (0, 0.01), (-1e3, 1), (100, 1e-3), (-7.3e6, 1e6)]


@pytest.mark.parametrize(("origin", "unit"), FRAMES)
@pytest.mark.parametrize("whole", [False, True])
def test_a_tangent_to_a_quartic(origin, unit, whole):
    m = supremum(sip.Interval(None if whole else origin, None), lambda t: t)
    m.y, s = pyo.Var(bounds=(-10, 10)), (m.t - origin) / unit
    m.above.set_value(m.x + m.y * s >= 2 + s - (s - 1) ** 2 * (s - 3) ** 2)
    m.cost.expr = m.x + 2 * m.y
    result = sip.solve(m)
    assert_optimal(result, 4)
    assert result.proved


@pytest.mark.parametrize(("origin", "unit"), FRAMES)
@pytest.mark.parametrize(
    ("function", "value"),
    [(lambda s: s**2 * pyo.exp(-s), 4 / math.e**2), (lambda s: 2 * s - pyo.exp(s), 2 * math.log(2) - 2)],
    ids=["decay", "overflow"],
)
def test_exponentials_towards_minus_infinity(origin, unit, function, value):
    result = sip.solve(supremum(sip.Interval(None, origin), lambda t: function((origin - t) / unit)))
    assert_optimal(result, value)
    assert result.proved


def test_a_search_alone_finds_a_bump_far_from_the_end():
    bump = supremum(sip.Interval(0, None), lambda t: pyo.exp(-((t - 1e5) ** 2)))
    assert_optimal(sip.solve(bump, prove=False), 1)


@pytest.mark.parametrize("end", [None, 2e18])
def test_a_far_side_in_many_dimensions_is_searched_inside_itself(end):
    domain = sip.Box([(1e18, end)] + [(0, 1)] * 4)
    assert_optimal(sip.solve(supremum(domain, lambda u: 1e18 / u[0] + u[1])), 2)
