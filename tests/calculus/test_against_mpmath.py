"""Derivatives and integrals of seeded random expressions, beside mpmath's at 30 digits and SciPy's."""

import random
from types import SimpleNamespace

import mpmath
import numpy as np
import pyomo.environ as pyo
import pytest
from calculus.function_models import on
from scipy import integrate

import pyomo_sip as sip

NAMES = [
    "sin",
    "cos",
    "tan",
    "exp",
    "log",
    "sqrt",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "tanh",
    "asinh",
    "acosh",
    "atanh",
    "log10",
]
OURS = SimpleNamespace(
    **{name: getattr(pyo, name) for name in NAMES},
    chebyshev=lambda k, x: sip.chebyshev(x, k, (-1, 1))[k],
    legendre=lambda k, x: sip.legendre(x, k, (-1, 1))[k],
)
MPMATH = SimpleNamespace(
    **{name: getattr(mpmath, name) for name in NAMES}, chebyshev=mpmath.chebyt, legendre=mpmath.legendre
)
# Each keeps its argument where the function is smooth.
UNARY = [
    lambda f, x: f.sin(2 * x),
    lambda f, x: f.cos(x),
    lambda f, x: f.tan(f.sin(x)),
    lambda f, x: f.exp(f.cos(x)),
    lambda f, x: f.log(2 + x**2),
    lambda f, x: f.log10(2 + f.sin(x)),
    lambda f, x: f.sqrt(1 + x**2),
    lambda f, x: f.asin(f.sin(x) / 2),
    lambda f, x: f.acos(f.cos(x) / 2),
    lambda f, x: f.atan(x),
    lambda f, x: f.sinh(f.atan(x)),
    lambda f, x: f.cosh(f.sin(x)),
    lambda f, x: f.tanh(x),
    lambda f, x: f.asinh(x),
    lambda f, x: f.acosh(2 + x**2),
    lambda f, x: f.atanh(f.cos(x) / 2),
    lambda f, x: (1.5 + f.sin(x)) ** -1.3,
    lambda f, x: 2 ** f.sin(x),
    lambda f, x: f.chebyshev(4, f.sin(x) / 2),
    lambda f, x: f.legendre(3, f.tanh(x)),
]
BINARY = [
    lambda f, a, b: a + 0.7 * b,
    lambda f, a, b: a * b,
    lambda f, a, b: a / (2 + f.cos(b)),
    lambda f, a, b: (2 + f.sin(a)) ** f.cos(b),
]


def drawn(rng, depth, dimension=1):
    """A function of a library and a point."""
    if not depth:
        k, slope, offset = rng.randrange(dimension), rng.uniform(-1.5, 1.5), rng.uniform(-1, 1)
        return lambda f, point: slope * point[k] + offset
    rule = rng.choice(rng.choice([UNARY, BINARY]))
    parts = [drawn(rng, depth - 1, dimension) for _ in range(1 + (rule in BINARY))]
    return lambda f, point: rule(f, *(part(f, point) for part in parts))


@pytest.fixture(autouse=True)
def thirty_digits():
    with mpmath.workdps(30):
        yield


@pytest.mark.parametrize("seed", range(60))
def test_derivatives_up_to_the_third(seed):
    rng, m = random.Random(seed), on(-2, 2)
    function, order, place = drawn(rng, 3), 1 + seed % 3, rng.uniform(-2, 2)
    found = pyo.value(sip.at(sip.derivative(function(OURS, [m.t]), m.t, order), m.t, place))
    expected = mpmath.diff(lambda t: function(MPMATH, [t]), place, order)
    assert found == pytest.approx(float(expected), rel=1e-11, abs=1e-12)


@pytest.mark.parametrize("seed", range(15))
def test_mixed_partial_derivatives(seed):
    rng, m = random.Random(seed), on(sip.Ball([0, 0], 2))
    function, place = drawn(rng, 3, 2), [rng.uniform(-1, 1), rng.uniform(-1, 1)]
    both = sip.derivative(sip.derivative(function(OURS, m.t), m.t[0]), m.t[1])
    expected = mpmath.diff(lambda *point: function(MPMATH, point), place, (1, 1))
    assert pyo.value(sip.at(both, m.t, place)) == pytest.approx(float(expected), rel=1e-11, abs=1e-12)


@pytest.mark.parametrize("seed", range(25))
def test_integrals_over_an_interval_with_a_kink(seed):
    rng = random.Random(seed)
    function, ends = drawn(rng, 3), sorted(rng.uniform(-2, 2) for _ in range(3))
    m = on(ends[0], ends[2])
    found = pyo.value(sip.integral(abs(m.t - ends[1]) * function(OURS, [m.t]), m.t))
    expected = mpmath.quad(lambda t: abs(t - ends[1]) * function(MPMATH, [t]), ends)
    assert found == pytest.approx(float(expected), rel=1e-12, abs=1e-14)


NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in NAMES},
    chebyshev=lambda k, x: np.polynomial.Chebyshev.basis(k)(x),
    legendre=lambda k, x: np.polynomial.Legendre.basis(k)(x),
)
REGIONS = {
    "box": (sip.Box([(-1, 1), (0, 2)]), lambda x: (0, 2)),
    "ball": (sip.Ball([0, 0.5], 1), lambda x: (0.5 - (1 - x * x) ** 0.5, 0.5 + (1 - x * x) ** 0.5)),
    "diamond": (sip.Ball([0, 0], 1, norm=1), lambda x: (abs(x) - 1, 1 - abs(x))),
    "ellipse": (
        sip.Ellipsoid([0, 0], [[1, 0], [1, 1]]),
        lambda x: (x - (1 - x * x) ** 0.5, x + (1 - x * x) ** 0.5),
    ),
    "triangle": (sip.Polytope([[-1, 0], [0, -1], [1, 2]], [1, 0, 1]), lambda x: (0, (1 - x) / 2)),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("region", REGIONS)
def test_integrals_over_an_area(region, seed):
    (domain, ends), function = REGIONS[region], drawn(random.Random(f"{region} {seed}"), 2, 2)
    m = on(domain)

    def across(x):
        return integrate.fixed_quad(lambda y: function(NUMPY, [x + 0 * y, y]), *ends(x), n=60)[0]

    expected = integrate.quad(across, -1, 1, points=[0], epsabs=1e-13, epsrel=1e-12)[0]
    assert pyo.value(sip.integral(function(OURS, m.t), m.t)) == pytest.approx(expected, rel=1e-10, abs=1e-12)


@pytest.mark.parametrize("degree", [0, 1, 2, 3, 5])
def test_a_spline_has_the_derivatives_and_integrals_of_scipy(degree):
    rng, m = np.random.default_rng(degree), on(-1, 2)
    m.f = sip.Spline(m.t, breakpoints=np.sort(rng.uniform(-1, 2, 6)), degree=degree)
    m.f.coefficients.set_values(dict(enumerate(rng.standard_normal(7 + degree))))
    scipys, places = m.f.solution, np.append(rng.uniform(-1, 2, 8), [-1, 2])
    for order in range(degree + 1):
        found = [pyo.value(e) for e in sip.at(sip.derivative(m.f(m.t), m.t, order), m.t, places)]
        assert found == pytest.approx(scipys(places, order), rel=1e-9)
    assert pyo.value(sip.integral(m.f(m.t), m.t)) == pytest.approx(scipys.integrate(-1, 2), rel=1e-13)
    weighted = integrate.quad(lambda t: np.exp(t) * scipys(t) ** 2, -1, 2, points=scipys.t, epsrel=1e-13)[0]
    assert pyo.value(sip.integral(pyo.exp(m.t) * m.f(m.t) ** 2, m.t)) == pytest.approx(weighted, rel=1e-11)
