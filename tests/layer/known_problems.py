"""Problems with known values. Each function returns a new model and its value, and names its source."""

import itertools
import math

import numpy as np
import pyomo.environ as pyo
from layer.small_models import TAN, dot, minimax, moment_model, monomials, positive, supremum, tan_model
from scipy import special

import pyomo_sip as sip

UNIT, BOTH = sip.Interval(0, 1), sip.Interval(-1, 1)


def _model(domain, count, **options):
    m = pyo.ConcreteModel()
    m.t = sip.Index(domain)
    m.x = pyo.Var(range(count), **options)
    return m


def _total_degree(u, degree):
    powers = itertools.product(range(degree + 1), repeat=len(u))
    return [math.prod(c**k for c, k in zip(u, p, strict=True)) for p in powers if sum(p) <= degree]


def above_tan():
    return tan_model(), TAN


def below_reciprocal():
    """Even derivatives are positive, so the best polynomial from below has the Gauss rule's value."""
    m = _model(UNIT, 8)
    m.cost = pyo.Objective(expr=sum(m.x[k] / (k + 1) for k in m.x), sense=pyo.maximize)
    m.below = sip.ForAll(m.t, expr=sum(m.x[k] * m.t**k for k in m.x) <= 1 / (0.25 + m.t))
    nodes, weights = special.roots_sh_legendre(4)
    return m, weights @ (1 / (0.25 + nodes))


def power_in_monomials():
    """The shifted Chebyshev polynomial."""
    return minimax(UNIT, lambda t: t**9, 8, monomials), 2.0**-17


def pole_nearby():
    """Chebyshev's formula for 1 / (a - t)."""
    a = 1.05
    return minimax(BOTH, lambda t: 1 / (a - t), 14), (a - math.sqrt(a**2 - 1)) ** 14 / (a**2 - 1)


def kink():
    """t^2 + 1/8 alternates five times."""
    return minimax(BOTH, abs, 3, sip.legendre), 1 / 8


def square_root():
    """t + 1/8 alternates three times."""
    return minimax(UNIT, pyo.sqrt, 1, monomials), 1 / 8


def notch():
    """The line alternates at 0, c and 1."""
    c = 0.2718281828
    return minimax(UNIT, lambda t: t**2 - positive(1 - abs(t - c) / 1e-6), 1, monomials), (c - c**2 + 1) / 2


def two_bands():
    """The best odd fit to the sign on [-1, -a] and [a, 1] by a line."""
    bands = sip.Union(sip.Interval(-1, -0.2), sip.Interval(0.2, 1))
    return minimax(bands, lambda t: t / abs(t), 2, monomials), 0.8 / 1.2


def dolph_window():
    """Chebyshev polynomials grow fastest outside their interval."""
    m = _model(sip.Interval(0.08, 0.5), 13)
    response = sum(m.x[k] * pyo.cos(2 * math.pi * k * m.t) for k in range(12))
    m.gain = pyo.Constraint(expr=sum(m.x[k] for k in range(12)) == 1)
    m.over, m.under = sip.ForAll(m.t, expr=response <= m.x[12]), sip.ForAll(m.t, expr=-response <= m.x[12])
    m.cost = pyo.Objective(expr=m.x[12])
    y = math.cos(0.16 * math.pi)
    return m, 1 / math.cosh(11 * math.acosh((3 - y) / (1 + y)))


def fejer():
    """Fejer's bound on the first coefficient of a nonnegative cosine polynomial."""
    m = _model(sip.Interval(0, math.pi), 9)
    m.positive = sip.ForAll(m.t, expr=1 + sum(m.x[k] * pyo.cos((k + 1) * m.t) for k in m.x) >= 0)
    m.cost = pyo.Objective(expr=m.x[0], sense=pyo.maximize)
    return m, 2 * math.cos(math.pi / 11)


def markov_brothers():
    """The slope of a polynomial bounded by 1 is at most n^2."""
    m = _model(BOTH, 8)
    m.bounded = sip.ForAll(m.t, expr=(-1, sum(m.x[k] * m.t**k for k in m.x), 1))
    m.cost = pyo.Objective(expr=sum(k * m.x[k] for k in m.x), sense=pyo.maximize)
    return m, 49


def kissing_number():
    """Delsarte's bound in 24 dimensions, which the Leech lattice meets."""
    m = _model(sip.Interval(-1, 0.5), 11, within=pyo.NonNegativeReals)
    terms = [special.gegenbauer(k + 1, 11) for k in m.x]
    rows = [dot(p.coeffs[::-1] / p(1), monomials(m.t, p.order)) for p in terms]
    m.negative = sip.ForAll(m.t, expr=1 + sum(m.x[k] * rows[k] for k in m.x) <= 0)
    m.cost = pyo.Objective(expr=1 + sum(m.x.values()))
    return m, 196_560


def ellipse():
    """The tangents of an ellipse."""
    m = _model(sip.Interval(0, 2 * math.pi), 2)
    m.inside = sip.ForAll(m.t, expr=m.x[0] * pyo.cos(m.t) / 3 + m.x[1] * pyo.sin(m.t) / 2 <= 1)
    m.cost = pyo.Objective(expr=m.x[0] + 2 * m.x[1], sense=pyo.maximize)
    return m, 5


def scaled_columns():
    m = _model(UNIT, 3)
    x = [1e-7 * m.x[0], m.x[1], 1e8 * m.x[2]]
    m.cost = pyo.Objective(expr=x[0] + x[1] / 2 + x[2] / 3)
    m.above = sip.ForAll(m.t, expr=x[0] + x[1] * m.t + x[2] * m.t**2 >= pyo.tan(m.t))
    return m, TAN


def small_variance():
    """The largest third moment has one atom at 1. Coarse grids are unbounded."""
    m, mean, variance = _model(UNIT, 3), 0.6107, 1e-7
    m.cost = pyo.Objective(expr=dot([1, mean, mean**2 + variance], m.x.values()))
    m.above = sip.ForAll(m.t, expr=m.x[0] + m.x[1] * m.t + m.x[2] * m.t**2 >= m.t**3)
    point, mass = mean - variance / (1 - mean), variance / (variance + (1 - mean) ** 2)
    return m, mass + (1 - mass) * point**3


def gauss_rule():
    nodes, weights = special.roots_sh_legendre(3)
    m = moment_model(UNIT, lambda t: pyo.exp(3 * t), [1 / (k + 1) for k in range(6)], pyo.minimize)
    return m, weights @ np.exp(3 * nodes)


def scarf():
    """Scarf's bound on the expected shortage, in large units."""
    m = moment_model(sip.Interval(0, 1e5), lambda t: positive(t - 3e4), [1, 2e4, 4e8 + 2.5e7])
    return m, (math.hypot(5e3, 1e4) - 1e4) / 2


def cantelli():
    m = moment_model(sip.Interval(-5, 3), lambda t: 0 * t, [])
    m.s = sip.Index(sip.Interval(3, 9))
    m.tail = sip.Measure(m.s)
    m.rows = pyo.Constraint(
        range(3), rule=lambda m, k: sip.integral(m.t**k, m.mu) + sip.integral(m.s**k, m.tail) == (1, 0, 1)[k]
    )
    m.cost.expr = sip.integral(1, m.tail)
    return m, 0.1


def extrapolation_design():
    """Elfving's theorem gives T_4(3/2)."""
    m = _model(BOTH, 0)
    m.mu = sip.Measure(m.t, [1, -1])
    m.rows = pyo.Constraint(
        range(5), rule=lambda m, k: sum(s * sip.integral(m.t**k, m.mu[s]) for s in m.mu) == 1.5**k
    )
    m.cost = pyo.Objective(expr=sum(sip.integral(1, mu) for mu in m.mu.values()))
    return m, 23.5


def cross_moment():
    """On the disc, 2 u v <= 1 - (u - v)^2, and then Jensen's inequality."""
    m = moment_model(sip.Ball([0, 0], 1), lambda u: u[0] * u[1], [])
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 1)
    m.mean = pyo.Constraint([0, 1], rule=lambda m, k: sip.integral(m.t[k], m.mu) == (0.1, 0.4)[k])
    return m, (1 - 0.3**2) / 2


def distance_game():
    """Half at each end gains 1 against every t, and t = 1 concedes no more."""
    m = _model(sip.Interval(0, 2), 1)
    m.s = sip.Index(sip.Interval(0, 2))
    m.mu = sip.Measure(m.s)
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 1)
    m.gain = sip.ForAll(m.t, expr=sip.integral(abs(m.s - m.t) ** 3, m.mu) >= m.x[0])
    m.cost = pyo.Objective(expr=m.x[0], sense=pyo.maximize)
    return m, 1


def surface():
    """The residual is a product of Chebyshev polynomials."""
    return minimax(sip.Box([(-1, 1)] * 2), lambda u: u[0] ** 3 * u[1], 3, _total_degree), 1 / 4


def disc_surface():
    """On the circle the target is sin(2 angle) / 2, which no plane can lessen."""
    return minimax(sip.Ball([0, 0], 1), lambda u: u[0] * u[1], 1, _total_degree), 1 / 2


def spike_in_the_plane():
    def height(u):
        hill = u[0] * (1 - u[0]) + u[1] / 2
        return hill + (3 - hill) * pyo.exp(-((u[0] - 0.8123) ** 2 + (u[1] - 0.1357) ** 2) / 1e-9)

    return supremum(sip.Box([(0, 1)] * 2), height), 3


def eigenvalue_on_a_shell():
    shell = sip.Region(sip.Box([(-1, 1)] * 3), lambda u: [pyo.inequality(0.25, sum(c**2 for c in u), 1)])
    m = _model(shell, 1)
    u = m.t
    m.below = sip.ForAll(u, expr=(2 - m.x[0]) * sum(c**2 for c in u) >= 2 * (u[0] * u[1] + u[1] * u[2]))
    m.cost = pyo.Objective(expr=m.x[0], sense=pyo.maximize)
    return m, 2 - math.sqrt(2)


def stable_set():
    """Motzkin and Straus: the stability number of a path of five vertices."""
    m = _model(sip.Simplex(5), 1)
    form = sum(c**2 for c in m.t) + 2 * sum(m.t[k] * m.t[k + 1] for k in range(4))
    m.copositive = sip.ForAll(m.t, expr=m.x[0] * form >= 1)
    m.cost = pyo.Objective(expr=m.x[0])
    return m, 3


def robust_box():
    """A fractional knapsack with the weights 3, 4, ..., 10, filled greedily."""
    m = _model(sip.Box([(-1, 1)] * 8), 8, bounds=(0, 1))
    m.fits = sip.ForAll(m.t, expr=sum((2 + k + (-1) ** k * m.t[k]) * m.x[k] for k in m.x) <= 15)
    m.cost = pyo.Objective(expr=sum(m.x.values()), sense=pyo.maximize)
    return m, 3.5


def robust_ball():
    """The value v solves |c - v a| = 2 v, for a = (1, 0, 0, 0)."""
    m = _model(sip.Ball([1, 0, 0, 0], 2), 4)
    m.fits = sip.ForAll(m.t, expr=sum(m.t[k] * m.x[k] for k in m.x) <= 1)
    m.cost = pyo.Objective(expr=dot([3, 2, -2, 2 * math.sqrt(2)], m.x.values()), sense=pyo.maximize)
    return m, (math.sqrt(84) - 3) / 3


LOW_DIMENSIONAL = [
    above_tan,
    below_reciprocal,
    power_in_monomials,
    pole_nearby,
    kink,
    square_root,
    notch,
    two_bands,
    dolph_window,
    fejer,
    markov_brothers,
    kissing_number,
    ellipse,
    scaled_columns,
    small_variance,
    gauss_rule,
    scarf,
    cantelli,
    extrapolation_design,
    cross_moment,
    distance_game,
    surface,
    disc_surface,
    spike_in_the_plane,
]
NARROW = [notch, spike_in_the_plane]
"""Those that a search without intervals gets wrong."""
PROBLEMS = [*LOW_DIMENSIONAL, eigenvalue_on_a_shell, stable_set, robust_box, robust_ball]
