"""A proof is about the function as written: no constant is rounded before the intervals see it."""

import math
import operator
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import mpmath
import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import assert_optimal, supremum

import pyomo_sip as sip
from pyomo_sip.cones import NONNEGATIVE
from pyomo_sip.functions import Enclosure, Field, collapse, span, weights
from pyomo_sip.functions.growth import Asymptote
from pyomo_sip.modeling.reading.translate import Translator
from pyomo_sip.search.bounds import lower_bound

UNIT = sip.Interval(0, 1)
THIRD_LOST = float(Fraction(1, 3) - Fraction(1 / 3))


@pytest.fixture(autouse=True)
def high_precision():
    with mpmath.workdps(120), np.errstate(all="ignore"):
        yield


def translated(function):
    """The form of a function of one index, and that index's node."""
    m, translator = supremum(UNIT, lambda t: t), Translator()
    return translator.function(function(m.t)), translator.inputs([m.t])


@pytest.mark.parametrize("seed", range(5))
def test_weights_are_the_nearest_floats_of_exact_fractions(seed):
    rng = np.random.default_rng(seed)
    steps = [
        (weights.plus, operator.add),
        (weights.product, operator.mul),
        (weights.quotient, operator.truediv),
    ]
    pool = [(x, Fraction(x)) for x in (0.1, -3.0, 1e16, -1e16, 1.0, 1 / 3, -7e-9)]
    for _ in range(60):
        (x, p), (y, q) = (pool[k] for k in rng.integers(len(pool), size=2))
        ours, exact = steps[rng.integers(3)]
        found, truth = pickle.loads(pickle.dumps(-ours(x, y))), -exact(p, q)
        assert float(found) == float(truth) and Fraction(*weights.ratio(found)) == truth
        around = weights.enclosed([found])
        assert Fraction(around.lo[0]) <= truth <= Fraction(around.hi[0])
        if truth and truth.denominator.bit_length() + truth.numerator.bit_length() < 400:
            pool.append((found, truth))


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (lambda t, p: (pyo.exp(t) + 1) / 3 - (1 / 3) * pyo.exp(t), 1 / 3 + THIRD_LOST * math.exp(40)),
        (lambda t, p: pyo.exp(t) / p - (1 / 3) * pyo.exp(t), THIRD_LOST * math.exp(40)),
        (lambda t, p: 1e16 * (t + 1) + p * (t + 1) - 1e16 * (t + 1), 3 * 41),
        (lambda t, p: (p + 1e17 - 1e17) * pyo.sin(t), 3),
        (
            lambda t, p: 1e17 * (0.1 * (10 * pyo.sin(t) + 10) - pyo.sin(t) - 1),
            2e17 * (Fraction(0.1) * 10 - 1),
        ),
        (lambda t, p: pyo.sin(1e18 * ((t + 1) / 3 - (1 / 3) * (t + 1))), 1),
    ],
    ids=["quotient", "parameter", "sum", "sum of parameters", "product", "argument"],
)
def test_constants_that_cancel_leave_their_true_difference(function, value):
    m = supremum(sip.Interval(0, 40), lambda t: t)
    m.p = pyo.Param(initialize=3.0, mutable=True)
    m.above.set_value(m.x >= function(m.t, m.p))
    result = sip.solve(m)
    assert_optimal(result, float(value))
    assert result.proved


@pytest.mark.parametrize(
    ("function", "domain"),
    [
        (lambda t: pyo.exp(t / 3) - pyo.exp((1 / 3) * t), sip.Interval(0, 90)),
        (lambda t: 2**t - pyo.exp(math.log(2) * t), sip.Interval(0, 55)),
        (lambda t: -1e18 * pyo.log(pyo.cos(1e-9 * t)), sip.Points([0, 1])),
    ],
    ids=["thirds", "powers of two", "single points"],
)
def test_a_difference_that_floats_cannot_see_is_not_proved_away(function, domain):
    """Each is 0 in floating point, and at least 0.017 at the upper end."""
    result = sip.solve(supremum(domain, function))
    assert not result.proved or result.upper >= 0.017


def test_a_shifted_index_loses_no_digits():
    start = 1.7e9
    result = sip.solve(supremum(sip.Interval(start, start + 600), lambda t: pyo.exp((t - start - 300) / 300)))
    assert_optimal(result, math.e, 1e-13)
    assert result.proved


def test_a_root_is_defined_at_the_float_nearest_to_its_foot():
    result = sip.solve(supremum(sip.Interval(1 / 3, 1), lambda t: 1 - pyo.sqrt(3 * t - 1)))
    assert_optimal(result, 1)
    assert result.proved


def test_a_logarithm_near_one_keeps_its_digits():
    m = supremum(UNIT, lambda t: t)
    m.above.set_value(m.x * m.t >= pyo.log(1 + m.t))
    result = sip.solve(m)
    assert result.status == "optimal" and result.proved and result.lower <= 1 <= result.upper


def random_function(rng, depth, shift):
    """A function of a library, which is Pyomo or mpmath, and of t. Its constants round at every step."""
    a, b, c = (float(rng.choice([0.1, -0.7, 1 / 3, 3.0, 7.0, -1.0, 300.0])) for _ in range(3))
    if not depth:
        return lambda lib, t: ((t - shift) / a - b) * c
    f, g = (random_function(rng, depth - 1, shift) for _ in range(2))
    return [
        lambda lib, t: f(lib, t) / a - g(lib, t) * b + c,
        lambda lib, t: (f(lib, t) + b) / a - (1 / a) * (f(lib, t) + b),
        lambda lib, t: (f(lib, t) / a) * (g(lib, t) / b),
        lambda lib, t: lib.sin(f(lib, t) / a + b),
        lambda lib, t: lib.atan(f(lib, t)) / a,
        lambda lib, t: (f(lib, t) + abs(f(lib, t))) / a,
        lambda lib, t: lib.log(1 + f(lib, t) ** 2 / abs(a)),
        lambda lib, t: lib.log10(2 + lib.cos(f(lib, t))),
        lambda lib, t: abs(a) ** lib.cos(f(lib, t)),
        lambda lib, t: lib.sqrt(abs(f(lib, t) - b)),
    ][rng.integers(10)]


@pytest.mark.parametrize("seed", range(10))
def test_enclosures_hold_the_expression_as_written(seed):
    rng = np.random.default_rng(seed)
    for shift in (0.0, 7.3, -1e5, 1.7e9) * 4:
        function = random_function(rng, int(rng.integers(1, 4)), shift)
        form, inputs = translated(lambda t, f=function: f(pyo, t))
        lo = shift + np.append(rng.normal(size=5), [0.0, 0.1 * 3, 0.7])[:, None]
        hi = lo + rng.choice([0, 0, 1e-6, 0.5], size=lo.shape)
        found = Field.of(*span([form], inputs)).jets(Enclosure(lo, hi), 0)[0, 0]
        start = shift + 1 + abs(rng.normal())
        tails = [(Asymptote([form], inputs[0], shift, start, way), way) for way in (1, -1)]
        slack = mpmath.mpf(10) ** -45  # A logarithm of a constant has 60 digits.
        for k, ends in enumerate(zip(lo[:, 0].tolist(), hi[:, 0].tolist(), strict=True)):
            for t in ends:
                assert found.lo[k] - slack <= function(mpmath, mpmath.mpf(t)) <= found.hi[k] + slack
        for tail, way in tails:
            power = tail.power([form])
            share = tail.share(form, power)
            for s in map(mpmath.mpf, (1, 3, 1e9)):
                truth = function(mpmath, shift + (mpmath.mpf(start) - shift) * s**way) / s**power
                assert float(share.lo) - slack <= truth <= float(share.hi) + slack


@pytest.mark.parametrize("root", [lambda x: x ** (1 / 3), pyo.sqrt])
def test_a_lower_bound_expanded_where_a_root_is_undefined(root):
    """The function is 0 at t = 0, and the point of expansion is 0.01."""
    form, inputs = translated(lambda t: t + root(-t))
    field, box = Field.of(*span([form], inputs)), Enclosure(np.array([[-0.01]]), np.array([[0.01]]))
    over, at = (field.jets(region, 2) for region in (box, Enclosure(box.hi, box.hi)))
    over, at = (Enclosure(jets.lo.transpose(2, 0, 1), jets.hi.transpose(2, 0, 1)) for jets in (over, at))
    assert lower_bound(NONNEGATIVE, over, at, box - box.hi)[0] <= 0


def test_a_matrix_product_whose_partial_sums_overflow():
    column = np.array([[8e307], [8e307], [-8e307], [-8e307]])
    for order in ([0, 1, 2, 3], [0, 2, 1, 3]):
        found = np.full((1, 4), 2.0) @ Enclosure(column[order], column[order])
        assert found.lo[0, 0] <= 0 <= found.hi[0, 0]


@pytest.mark.parametrize(
    ("step", "value"),
    [
        (lambda e, t: -(t - e), -1),
        (lambda e, t: pyo.Expr_if(t <= 2, e, 0), 0),
        (lambda e, t: (e + 1) / 2, 1),
    ],
    ids=["sums", "branches", "quotients"],
)
def test_a_deep_linear_expression_needs_no_deep_stack(step, value, monkeypatch):
    m = supremum(UNIT, lambda t: t)
    m.y = pyo.Var(bounds=(0, 0))
    nested = m.y
    for _ in range(1500):
        nested = step(nested, m.t)
    m.above.set_value(m.x >= nested + value * (m.t - 1) ** 2 / 2)
    monkeypatch.delattr(sys, "setrecursionlimit")
    result = sip.solve(m, prove=False)
    assert_optimal(result, {-1: -0.5, 0: 0, 1: 1.5}[value])


def test_threads_leave_the_recursion_limit_alone():
    def solve(_):
        m = supremum(UNIT, lambda t: t)
        nested, value = m.t, 1.0
        for _ in range(1200):
            nested, value = pyo.sin(nested), math.sin(value)
        m.above.set_value(m.x >= nested)
        assert_optimal(sip.solve(m, prove=False), value)

    before = sys.getrecursionlimit()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(solve, range(3)))
    assert sys.getrecursionlimit() == before


def test_a_recurrence_with_divisions_is_expanded_exactly_unless_time_is_up():
    def legendre(t):
        s, terms = (t - 1) / 3, [2, 2 * (t - 1) / 3]  # Doubled, it is not folded when it is read.
        for k in range(1, 30):
            terms.append(((2 * k + 1) * s * terms[-1] - k * terms[-2]) / (k + 1))
        return terms[-1] / 2

    form, inputs = translated(legendre)
    basis, row = span([form], inputs)
    errors, points = np.finfo(float).eps * np.abs(row), np.linspace(-2, 4, 12)[:, None]
    found = Field.of(*collapse(basis, row, errors, -2, 4)).jets(Enclosure(points, points), 0)[0, 0]
    for t, lo, hi in zip(points[:, 0].tolist(), found.lo, found.hi, strict=True):
        assert lo <= mpmath.legendre(30, (mpmath.mpf(t) - 1) / 3) <= hi <= lo + 1e-10
    assert collapse(basis, row, errors, -2, 4, deadline=-math.inf) is None
