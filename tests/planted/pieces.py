"""What the families share.

A problem is planted from its optimality conditions: a point x*, contacts u_j, multipliers w_j > 0 and a slack
s(u) >= 0 that vanishes at the u_j. With c = sum w_j a(u_j), the least c.x subject to
a(u).(x - x*) + s(u) >= 0 is then c.x*.
"""

import math

import numpy as np
from planted.problem import NUMPY, dot

import pyomo_sip as sip


def contacts_on_line(rng, lo, hi):
    """Interior contacts, contacts at the ends, and the number of moments that they span."""
    inner = [
        lo + (hi - lo) * (k + rng.uniform(0.2, 0.8)) / 5 for k in rng.sample(range(5), rng.randint(1, 3))
    ]
    ends = [end for end in (lo, hi) if rng.random() < 0.35]
    return inner, ends, 2 * len(inner) + len(ends)


def line_data(rng, kind):
    """A Chebyshev system and a slack on an interval. For free x, c stays inside the cone of moments."""
    lo, hi = {"trig": (0.0, 3.0), "exp": (0.0, 2.0)}.get(kind) or rng.choice([(0.0, 1.0), (-1.0, 1.0)])
    inner, ends, most = contacts_on_line(rng, lo, hi)
    n, height, wave = rng.randint(1, most), rng.choice([0.1, 1, 10]), rng.uniform(1, 20)
    order = rng.choice([2, 2, 2, 4])
    kinks = [rng.choice(["abs", "abs", "root", "hinge", "jump"]) for _ in inner]

    def basis(M, u):
        if kind == "trig":
            return [1] + [M.cos(k * u[0]) for k in range(1, n)]
        return [1] + [M.exp(-k * u[0]) if kind == "exp" else u[0] ** k for k in range(1, n)]

    def zero(M, d, kink):
        if kind == "kink":
            if kink in ("hinge", "jump"):
                return M.where(d >= 0, d, d**2 if kink == "hinge" else 0.25 - d)
            return abs(d) if kink == "abs" else abs(d) ** 1.5
        return {"poly": d, "trig": M.sin(d / 2), "exp": M.exp(d) - 1}[kind] ** order

    def slack(M, u):
        value = height * (1 if kind == "poly" else 1.5 + M.sin(wave * u[0]))
        for point, kink in zip(inner, kinks, strict=False):
            value = value * zero(M, u[0] - point, kink)
        for end in ends:
            value = value * (u[0] - lo if end == lo else hi - u[0])
        return value

    return lo, hi, [[p] for p in inner + ends], basis, slack


def plant(P, rng, space, contacts, basis, slack, bounded=None, cut=None):
    n = len(basis(NUMPY, contacts[0]))
    star = [round(rng.uniform(-2, 2), 2) for _ in range(n)]
    weights = [rng.uniform(0.2, 2) for _ in contacts]
    cost = [
        float(sum(w * basis(NUMPY, p)[i] for w, p in zip(weights, contacts, strict=False))) for i in range(n)
    ]
    bounded = rng.random() < 0.3 if bounded is None else bounded
    for _ in range(n):
        P.variable((-10, 10) if bounded else (None, None))

    def row(M, u, x):
        a = basis(M, u)
        return [a[i] * x[i] for i in range(n)] + [slack(M, u) - dot(a, star)]

    P.forall(space, row)
    value = dot(cost, star)
    if cut is not None:  # Infeasible if negative, and otherwise idle.
        P.row(lambda x: [-cost[i] * x[i] for i in range(n)] + [value + cut])
    P.minimize(dot(cost, P.x[:n]), value, dot(map(abs, cost), map(abs, star)))


def cloud(rng, d, inside=lambda u: u):
    sample = np.random.default_rng(rng.getrandbits(32)).uniform(-1.2, 1.2, (d, 40000)).clip(-1, 1)
    return inside(sample)


def with_contacts(sample, contacts, inside=lambda u: u):
    noise = np.random.default_rng(0).normal(size=(len(sample), 600)) * np.geomspace(1e-9, 1e-1, 600)
    near = [inside((np.array(p)[:, None] + noise).clip(-1, 1)) for p in contacts]
    return np.hstack([sample, np.array(contacts).T, *near])


def space_data(rng, d, contacts):
    extra, wavy = rng.choice(["none", "product", "waves"]), rng.random() < 0.5

    def basis(M, u):
        more = {"none": [], "product": [u[0] * u[1]], "waves": [M.sin(u[0] + u[1]), M.exp(u[d - 1])]}[extra]
        return [1, *u, *more]

    def slack(M, u):
        squares = math.prod(sum((v - c) ** 2 for v, c in zip(u, p, strict=False)) for p in contacts)
        return squares * (1.5 + M.cos(3 * u[0] - u[1])) if wavy else squares

    return basis, slack


def box_space(P, rng, d, contacts):
    return P.index(sip.Box([(P.moved(-1), P.moved(1))] * d), with_contacts(cloud(rng, d), contacts))


def in_shape(P, rng, d, domain, gauge):
    """A domain {gauge <= 1} inside the cube, with contacts within it and on its edge."""

    def inside(u):
        return u / np.maximum(gauge(u), 1)

    contacts = [
        inside(np.array([[rng.uniform(-1, 1)] for _ in range(d)]))[:, 0].tolist()
        for _ in range(rng.randint(1, 3))
    ]
    space = P.index(domain, with_contacts(cloud(rng, d, inside), contacts, inside))
    return space, contacts, *space_data(rng, d, contacts)
