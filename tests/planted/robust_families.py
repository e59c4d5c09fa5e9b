"""Planted robust programs: rows that are affine on convex sets in up to 30 dimensions.

Each set comes with its farthest point in a direction, worked out here. A row is given a direction at the
planted point, and so a worst scenario. The objective is a positive combination of the rows there.
"""

import math
from functools import partial

import numpy as np
import pyomo.environ as pyo
from planted.problem import dot
from scipy.optimize import brentq
from scipy.special import softmax, xlogy

import pyomo_sip as sip


def plain(P, point):
    return [(u - P.shift) / P.stretch for u in point]


def cube(P, d, lo=-1, hi=1):
    return sip.Box([(P.moved(lo), P.moved(hi))] * d)


def farthest_on_budget(budget, g):
    shares = np.zeros(len(g))
    for rank, k in enumerate(np.argsort(-abs(g))):
        shares[k] = min(max(budget - rank, 0), 1)
    return shares * np.sign(g)


def box(P, rng, d):
    ends = np.array([[-rng.randint(0, 3), rng.randint(1, 3)] for _ in range(d)], float)
    return sip.Box(P.moved(ends)), lambda g: np.where(g == 0, ends.mean(1), np.where(g > 0, *ends.T[::-1]))


def budget(P, rng, d):
    size, deviation = (
        rng.choice([0.5, 1, 2, 2.5, d / 2]),
        np.array([rng.choice([0, 0.5, 1, 2]) for _ in range(d)]),
    )
    domain = sip.Budget([P.shift] * d, P.stretch * deviation, size)
    return domain, lambda g: deviation * farthest_on_budget(size, g * deviation)


def ellipsoid(P, rng, d):
    """Mostly flat, and with more columns than its rank."""
    rank = rng.randint(1, d)
    left, right = (
        np.array([[rng.randint(-3, 3) for _ in range(rank)] for _ in range(n)]) for n in (d, rank + 1)
    )
    matrix = left @ right.T / 4
    domain = sip.Ellipsoid([P.shift] * d, P.stretch * matrix)
    return domain, lambda g: matrix @ (g @ matrix) / (np.linalg.norm(g @ matrix) or 1)


def ball(P, rng, d):
    return sip.Ball([P.shift] * d, 2 * P.stretch), lambda g: 2 * g / np.linalg.norm(g)


def polytope(P, rng, d):
    """A simplex with its corner at 0, in skewed coordinates."""
    skew = np.eye(d) + np.eye(d, k=1)
    matrix, inverse = np.vstack([-skew, skew.sum(0)]), np.linalg.inv(skew)
    corners = np.vstack([np.zeros(d), inverse.T])
    bounds = P.stretch * np.eye(d + 1)[d] + P.shift * matrix.sum(1)
    return sip.Polytope(matrix, bounds), lambda g: corners[(corners @ g).argmax()]


def written_budget(P, rng, d):
    size = rng.choice([1.5, 2, 3])
    if rng.random() < 0.5:
        domain = sip.Intersection(cube(P, d), sip.Ball([P.shift] * d, size * P.stretch, norm=1))
    else:
        domain = sip.Region(cube(P, d), lambda u: [sum(map(abs, plain(P, u))) <= size])
    return domain, partial(farthest_on_budget, size)


def ball_in_box(P, rng, d):
    def farthest(g):
        if np.count_nonzero(g) <= 2:
            return np.sign(g)
        outside = 2 / np.sort(np.abs(g))[-3]  # Three clipped coordinates are too long for the ball.
        scale = brentq(lambda s: np.linalg.norm(np.clip(s * g, -1, 1)) - 1.5, 0, outside, xtol=1e-15)
        return np.clip(scale * g, -1, 1)

    if rng.random() < 0.5:
        return sip.Intersection(sip.Ball([P.shift] * d, 1.5 * P.stretch), cube(P, d)), farthest
    return sip.Region(cube(P, d), lambda u: [sip.sum_squares(plain(P, u)) <= 2.25]), farthest


def zero_sum(P, rng, d):
    domain = sip.Region(cube(P, d), lambda u: [sum(plain(P, u)) == 0])
    return domain, lambda g: np.sign(np.argsort(np.argsort(g)) - (d - 1) / 2)


def cubic_norm(P, rng, d):
    domain = sip.Region(cube(P, d, -2, 2), lambda u: [sip.norm(plain(P, u), 3) <= 1])
    return domain, lambda g: np.sign(g) * abs(g) ** 0.5 / (abs(g) ** 1.5).sum() ** (1 / 3)


def entropy(P, rng, d):
    """The distributions within a relative entropy of 0.05 of the uniform one."""

    def farthest(g):
        def excess(s):
            return xlogy(p := softmax(s * g), d * p).sum() - 0.05

        return softmax(g * brentq(excess, 0, 1e3, xtol=1e-15)) if excess(1e3) > 0 else softmax(1e3 * g)

    def conditions(u):
        return [sum(plain(P, u)) == 1, sum(p * pyo.log(p) for p in plain(P, u)) <= 0.05 - math.log(d)]

    return sip.Region(cube(P, d, 1e-4, 1), conditions), farthest


def product(P, rng, d):
    (first, of_first), (second, of_second) = budget(P, rng, d), ball_in_box(P, rng, 3)
    return sip.Product(first, second), lambda g: np.append(of_first(g[:d]), of_second(g[d:]))


def union(P, rng, d):
    (first, of_first), (second, of_second) = written_budget(P, rng, d), box(P, rng, d)
    spot = 4.0 * np.eye(d)[0]
    domain = sip.Union(first, second, sip.Points([P.moved(spot)]))
    return domain, lambda g: max([of_first(g), of_second(g), spot], key=g.dot)


def robust(shape, P, rng):
    domain, farthest = shape(P, rng, rng.choice([2, 3, 6, 10, 30]))
    d, n, numbers = domain.dimension, rng.randint(2, 8), np.random.default_rng(rng.getrandbits(32))
    best, bounded = numbers.integers(-8, 9, n) / 4 * (numbers.random(n) < 0.8), rng.random() < 0.7
    whole = bounded and rng.random() < 0.2
    best = best.round() if whole else best
    for j in range(n):
        P.variable(
            (0 if best[j] >= 0 and j % 2 else -10, 10) if bounded else (None, None), whole and j % 3 != 0
        )
    active = rng.randint(1, n) if bounded else n + 2
    directions = numbers.integers(-8, 9, (active + 2, d)) / 4 * (numbers.random((active + 2, d)) < 0.7)
    directions[:, 0] += 1 / 8
    worst, cost = np.array([farthest(g) for g in directions]), np.zeros(n)
    others = [farthest(g) for g in numbers.normal(size=(20, d))]
    space = P.index(domain, np.vstack([worst, others]).T)
    for i, (g, u) in enumerate(zip(directions, worst, strict=True)):
        a, B = (
            numbers.integers(-8, 9, n) / 4,
            numbers.integers(-4, 5, (n, d)) / 8 * (numbers.random((n, d)) < 0.3),
        )
        a[0], B[0] = -1, 0  # So x[0] can make every row strict.
        c, b = g - best @ B, a @ best + g @ u + (i >= active)
        cost -= (a + B @ u) * rng.choice([0.5, 1, 2]) * (i < active)
        P.forall(space, partial(_row, a.tolist(), B.tolist(), c.tolist(), float(b)))
    P.objective = partial(dot, cost.tolist())
    P.notes.append(f"d={d} n={n} bounded={bounded} whole={whole}")
    P.minimize(P.objective(P.x), cost @ best, abs(cost) @ np.maximum(abs(best), 1))


def _row(a, B, c, b, M, u, x):
    return [*(-(a[j] + dot(B[j], u)) * x[j] for j in range(len(x))), -dot(c, u), b]


SHAPES = (
    box,
    budget,
    ellipsoid,
    ball,
    polytope,
    written_budget,
    ball_in_box,
    zero_sum,
    cubic_norm,
    entropy,
    product,
    union,
)
ROBUST = {f"on_{shape.__name__}": partial(robust, shape) for shape in SHAPES}
