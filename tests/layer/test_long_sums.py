"""Long sums of waves and polynomials are enclosed as one function. mpmath judges the enclosures."""

import math

import mpmath
import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import assert_optimal, supremum

import pyomo_sip as sip
from pyomo_sip.functions import Enclosure, Field, Polynomials, Term, enclose, span
from pyomo_sip.functions.sums.grouping import with_long_sums
from pyomo_sip.functions.sums.taylor import LongSum, PolynomialSum, Waves, WaveSum
from pyomo_sip.modeling.reading.translate import Translator


@pytest.fixture(autouse=True)
def high_precision():
    with mpmath.workdps(60), np.errstate(all="ignore"):
        yield


def holds(enclosure, value):
    return float(enclosure.lo) <= value <= float(enclosure.hi)


def intervals(rng, lower, upper):
    """Of every width from a point to the whole range, and at both ends."""
    lo = np.append(rng.uniform(lower, upper, 6), [lower, upper, lower])
    widths = (upper - lower) * np.array([0, 1e-9, 1e-4, 1e-3, 1e-2, 0.1, 1e-3, 0, 1])
    return Enclosure(lo, np.minimum(lo + widths, upper))


def assert_encloses(function, x, derivative):
    found = function.derivatives(x)
    for k, (lo, hi) in enumerate(zip(x.lo, x.hi, strict=True)):
        for order, point in ((order, point) for order in range(3) for point in {lo, hi, lo / 2 + hi / 2}):
            assert holds(found[order][0, k], derivative(mpmath.mpf(point), order)), (k, order)


def displaced(rng, count, share):
    """Weights (1, count), their errors, and true weights at the edge of those."""
    weights = rng.normal(size=(1, count))
    errors = share * np.abs(weights)
    return weights, errors, [mpmath.mpf(w) + e for w, e in zip(weights[0], errors[0], strict=True)]


@pytest.mark.parametrize("seed", range(6))
def test_a_sum_of_waves_and_its_derivatives(seed):
    rng, reach = np.random.default_rng(seed), [3.0, 300.0, 1e9][seed % 3]
    rates = [mpmath.mpf(k) / 23 * (-1) ** k for k in range(1, 24)]  # No float equals these.
    phases = [mpmath.mpf(k) * reach / 7 * (seed % 2) for k in range(23)]
    sines, (weights, errors, true) = rng.random(23) < 0.5, displaced(rng, 23, 1e-7 * (seed > 3))
    waves = Waves(np.array(rates, float), np.array(phases, float), sines)

    def derivative(x, order):
        terms = zip(true, rates, phases, sines.tolist(), strict=True)
        return sum(w * r**order * mpmath.cos(r * x + b + (order - s) * mpmath.pi / 2) for w, r, b, s in terms)

    assert_encloses(WaveSum(waves, weights, errors), intervals(rng, -reach, reach), derivative)


@pytest.mark.parametrize("kind", ["chebyshev", "legendre"])
@pytest.mark.parametrize(("degree", "reach"), [(6, 1.0), (60, 1.0), (25, 1.01), (15, 40.0)])
def test_a_sum_of_polynomials_and_its_derivatives(kind, degree, reach):
    rng, polynomials = np.random.default_rng(degree), Polynomials(kind, degree)
    weights, errors, true = displaced(rng, degree + 1, 1e-7 * (degree == 6))
    to_powers = np.polynomial.chebyshev.cheb2poly if kind == "chebyshev" else np.polynomial.legendre.leg2poly
    powers = to_powers(np.array(true, object))

    def derivative(x, order):
        return sum(c * math.perm(k, order) * x ** (k - order) for k, c in enumerate(powers) if k >= order)

    x = intervals(rng, -reach, reach)
    assert_encloses(PolynomialSum(polynomials, weights, errors), x, derivative)
    for order, found in enumerate(polynomials.derivatives(x)):  # One by one, they are enclosed too.
        total = np.array(true, float)[None] @ found
        assert all(holds(total[0, k], derivative(mpmath.mpf(x.hi[k]), order)) for k in range(9))


def test_overflow_gives_no_bound():
    waves = WaveSum(Waves(np.array([1.0, 0.5]), np.zeros(2), np.zeros(2, bool)), *np.full((2, 1, 2), 1e308))
    polynomials = PolynomialSum(Polynomials("chebyshev", 9), np.ones((1, 10)), np.zeros((1, 10)))
    for function in (waves, polynomials):
        found = function.derivatives(Enclosure(np.array([1e200, -np.inf]), np.array([1e200, np.inf])))[0]
        assert (found.lo == -np.inf).all() and (found.hi == np.inf).all()


ROWS = {
    "harmonics": (0, 0.5, lambda f, t: [f.cos(2 * math.pi * k * t) for k in range(30)]),
    "harmonics, far out": (1e6, 1e6 + 9, lambda f, t: [f.cos(0.1 * k * t) for k in range(30)]),
    "shifted": (1e9, 1e9 + 6, lambda f, t: [g(k * (t - 1e9)) for k in range(1, 9) for g in (f.cos, f.sin)]),
    "phases": (0, 3, lambda f, t: [f.sin(k * t / 3 + k * k) for k in range(1, 12)]),
    "slow": (0, 1e30, lambda f, t: [f.cos(k * 1e-30 * t) for k in range(1, 12)]),
    "weighted": (1, 3, lambda f, t: [f.exp(t) * f.cos(k * t) / (1 + t) for k in range(9)] + [f.log(t)]),
    "modulated": (0, 3, lambda f, t: [f.cos(t) * f.cos(k * t) for k in range(9)]),
    "warped": (0, 2, lambda f, t: [f.sin(k * t**2) for k in range(1, 9)]),
}


@pytest.mark.parametrize("name", ROWS)
def test_a_row_is_the_same_function_with_its_long_sums(name):
    (lower, upper, functions), rng = ROWS[name], np.random.default_rng(0)
    m, translator = pyo.ConcreteModel(), Translator()
    m.t = sip.Index(sip.Interval(lower, upper))
    basis, table = span(list(map(translator.function, functions(pyo, m.t))), translator.inputs([m.t]))
    weights = rng.integers(-9, 10, (2, len(table))) * 1.0
    term = with_long_sums(Field.of(basis, weights @ table).terms[0])
    assert sum(isinstance(node.param, LongSum) for node in term.basis.nodes) == 1 and len(term.basis) <= 6
    points = rng.uniform(lower, upper, (5, 1))
    found = Field([term]).jets(enclose(points), 0)[:, 0]
    assert (found.hi - found.lo).max() <= (1e-6 if name == "harmonics, far out" else 1e-10)
    for k, point in enumerate(points[:, 0]):
        values = functions(mpmath, mpmath.mpf(point))
        assert all(holds(found[i, k], mpmath.fdot(weights[i].tolist(), values)) for i in range(2))


def test_a_long_sum_allows_for_the_rounding_of_its_weights():
    m, translator = pyo.ConcreteModel(), Translator()
    m.t = sip.Index(sip.Interval(0, 1))
    basis, _ = span([translator.function(pyo.cos(k * m.t)) for k in range(7)], translator.inputs([m.t]))
    cancelled = Term(basis, np.zeros((1, 7, 1)), np.zeros((1, 0)), np.ones((1, 7, 1)), roundoff=1e-3)
    found = Field([with_long_sums(cancelled)]).jets(enclose(np.zeros((1, 1))), 0)[0, 0, 0]
    assert holds(found, 7e-3) and holds(found, -7e-3)


def fejer(t, n):
    """Fejér's kernel, which is 0 at every multiple of 2 pi / n in between, and positive elsewhere."""
    return n + sum(2 * (n - k) * pyo.cos(k * t) for k in range(1, n))


def chebyshev_plus_one(t, n):
    return 1 + sip.chebyshev(t, n)[n] + sum(1e-30 * p for p in sip.chebyshev(t, n))


def deepest(row):
    """Solves for how far the row gets below 0."""
    return sip.solve(supremum(sip.Interval(0.5, 3), lambda t: -row(t)), prove=True)


@pytest.mark.parametrize("touching", [fejer, chebyshev_plus_one])
def test_a_row_that_touches_0_many_times_is_proved_to_rounding(touching):
    result = deepest(lambda t: touching(t, 64))
    assert result.proved and result.lower <= 1e-13 and -1e-25 <= result.upper <= 1e-9


@pytest.mark.parametrize("depth", [1e-8, 1.0])
def test_a_narrow_spike_on_a_long_sum_is_found(depth):
    place = 2 * math.pi * 13 / 32 + 0.01  # The kernel is above 0 here, and no scan has a point on the spike.
    height = float(mpmath.sin(16 * mpmath.mpf(place)) ** 2 / mpmath.sin(mpmath.mpf(place) / 2) ** 2)
    result = deepest(lambda t: fejer(t, 32) - (height + depth) * pyo.exp(-(((t - place) * 1e7) ** 2)))
    assert result.proved and result.upper >= depth * (1 - 1e-6)


def test_a_weighted_fit_of_high_degree_is_proved():
    """The best approximation of T_n by lower degrees is 0, and stays so if the weight is divided out."""
    m, n = pyo.ConcreteModel(), 80
    m.t, m.x, m.error = sip.Index(sip.Interval(2, 5)), pyo.Var(range(n)), pyo.Var()
    *lower, top = sip.chebyshev(m.t, n)
    misfit = m.t * (sum(m.x[k] * p for k, p in enumerate(lower)) - top)
    m.close = sip.ForAll(m.t, expr=abs(misfit) <= m.t * m.error)
    m.cost = pyo.Objective(expr=m.error)
    assert_optimal(result := sip.solve(m), 1.0)
    assert result.proved


def test_the_work_that_a_proof_may_take_grows_with_the_rows(monkeypatch):
    for module in ("exchange.context", "certify.proving"):
        monkeypatch.setattr(f"pyomo_sip.{module}.AUTO_WORK", 1000)  # less than one batch of one row
    m, n = pyo.ConcreteModel(), 40
    m.t, m.x = sip.Index(sip.Interval(0, 2)), pyo.Var(range(n))
    m.rows = sip.ForAll(m.t, range(n), rule=lambda m, k: m.x[k] >= pyo.sin((1 + k / n) * m.t))
    m.cost = pyo.Objective(expr=sum(m.x.values()))
    assert_optimal(result := sip.solve(m), n)
    assert result.proved
