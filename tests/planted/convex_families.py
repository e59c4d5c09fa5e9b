"""Problems with convex terms, and near misses that are not convex and must not be taken for it.

Data are written in d = x - x*. For convex f and g, a slack s >= 0 that vanishes at the contacts u_j, and
w_j > 0, let c = -f'(0) - sum w_j g'(0, u_j). Then d = 0 minimises f(d) + c.d subject to
g(d, u) <= g(0, u) + s(u). Derivatives are taken by a complex step, which is exact to rounding.

Rounding must not make a planted problem unbounded, so variables are free only if the Lagrangian is strictly
convex in them. It then moves the value by a few units in the last place of the data, which `P.allowance`
covers: 1e-10 of the objective's size, plus 1e-14 for each unit by which an index or a variable is shifted.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyomo.environ as pyo
from planted.pieces import box_space, line_data, space_data
from planted.problem import NUMPY, PYOMO, dot

import pyomo_sip as sip

STEP = 1e-40


class Term(NamedTuple):
    """A convex function f(M, z), and the arguments z at which it is planted."""

    name: str
    f: Callable
    levels: list
    strict: bool = True  # Whether it is strictly convex in as many variables as it was made for.
    positive: bool = False  # Whether it is convex only if bounds keep its arguments positive.
    steady: bool = False  # Whether the levels may not move with the index.


def uniform(rng, count, lo=-1.0, hi=1.0):
    return [rng.uniform(lo, hi) for _ in range(count)]


def squares(rng, n, count=None):
    count, exact = count or n + rng.randint(0, 3), rng.random() < 0.2
    levels = [0.0] * count if exact else uniform(rng, count)
    return Term(f"{count} squares", lambda M, z: M.sum_squares(z), levels)


def products(rng, n):
    """The factor has whole entries, so that a singular matrix is exactly singular."""
    rank = rng.randint(1, n)
    B = np.array([[rng.choice([-3, -2, -1, 1, 2, 3]) for _ in range(n)] for _ in range(rank)])
    Q, strict = (B.T @ B / 8).tolist(), np.linalg.matrix_rank(B) == n

    def f(M, z):
        return sum(Q[i][j] * z[i] * z[j] for i in range(n) for j in range(n) if Q[i][j])

    return Term("products" if strict else "singular products", f, uniform(rng, n), strict)


def separable(rng, n, name, f, lo, hi, **traits):
    weights = uniform(rng, n, 0.3, 2)
    return Term(name, lambda M, z: dot(weights, [f(M, v) for v in z]), uniform(rng, n, lo, hi), **traits)


def exponential(rng, n):
    if rng.random() < 0.25:
        return Term("log sum exp", lambda M, z: M.log(sum(map(M.exp, z))), uniform(rng, n + 1), strict=False)
    return separable(rng, n, "exp", lambda M, v: M.exp(v), -3, 3)


def logarithm(rng, n):
    if rng.random() < 0.3:
        return separable(rng, n, "entropy", lambda M, v: v * M.log(v), 1.5, 4)
    return separable(rng, n, "log", lambda M, v: -M.log(v), 1.5, 4)


def power(rng, n):
    p = rng.choice([0.3, 0.5, 1.1, 1.5, 2.5, 3, 4, 6])
    if p > 1 and rng.random() < 0.4:
        return separable(rng, n, f"abs^{p}", lambda M, v: M.abs(v) ** p, -1.5, 1.5, strict=p < 3)
    return separable(rng, n, f"^{p}", lambda M, v: v**p if p > 1 else -(v**p), 1.5, 2, positive=p == 3)


def reciprocal(rng, n):
    p = rng.choice([1, 1, 2, 0.5])
    return separable(rng, n, f"^-{p}", lambda M, v: 1 / v if p == 1 else v**-p, 1.5, 3, positive=True)


def norm(rng, n):
    p, levels = rng.choice([1, 1.2, 1.5, 2, 2, 3, 7, math.inf]), uniform(rng, n + 1, -2, 2)
    if kink := p in (1, math.inf) and rng.random() < 0.6:
        levels[:2] = [0.0, levels[1]] if p == 1 else [2.0, -2.0]
    return Term(f"norm {p}", lambda M, z: M.norm(z, p), levels, strict=1 < p <= 3, steady=kink)


def extreme(rng, n):
    name, f = rng.choice(
        [
            ("maximum", lambda M, z: M.maximum(z)),
            ("minimum", lambda M, z: -M.minimum([-v for v in z])),
            ("maximum of curves", lambda M, z: M.maximum([z[0] ** 2, M.exp(z[1] - 1), *z[2:]])),
            ("minimum of curves", lambda M, z: -M.minimum([M.sqrt(z[0] + 3) - 3, *(-v for v in z[1:])])),
        ]
    )
    return Term(name, f, [rng.choice([1.0, 1.0, 0.5]) for _ in range(n + 1)], strict=False, steady=True)


def of_matrix(rng, n):
    order, name = 2 if n <= 3 and rng.random() < 0.6 else 3, rng.choice(["log_det", "trace_inverse"])
    places = list(itertools.combinations_with_replacement(range(order), 2))

    def f(M, z):
        matrix = [[z[places.index((min(i, j), max(i, j)))] for j in range(order)] for i in range(order)]
        return -M.log_det(matrix) if name == "log_det" else M.trace_inverse(matrix)

    levels = [rng.uniform(4, 6) if i == j else rng.uniform(-0.4, 0.4) for i, j in places]
    return Term(f"{name} {order}", f, levels, steady=True)


TERMS = [squares, products, exponential, logarithm, power, reciprocal, norm, extreme, of_matrix]


def drawn_term(rng, n, accept=lambda term: True):
    return next(filter(accept, (rng.choice(TERMS)(rng, n) for _ in itertools.count())))


def needs_no_bounds(term):
    return term.strict and not term.positive


def gradient(f, at):
    """At a kink, the functions of NUMPY make this a subgradient."""
    return np.array([np.imag(f(at + 1j * STEP * e)) / STEP for e in np.eye(len(at))])


def composed(rng, term, n, moving=False, reach=1.0):
    """g(M, u, d): the term, of affine arguments that stay within 1.3 of their levels while |d| <= reach."""
    size = 1 / (n * reach)
    A = [[size * rng.choice([-1, 1]) * rng.uniform(0.2, 0.7) for _ in range(n)] for _ in term.levels]
    B = [uniform(rng, n, -0.3 * size, 0.3 * size) for _ in term.levels]
    waves, drifts = uniform(rng, len(A), 0.5, 3), moving and not term.steady and rng.random() < 0.6

    def g(M, u, d=None):
        """Without d, its value at d = 0."""
        if d is None and not drifts:
            return float(term.f(NUMPY, term.levels))
        z = []
        for k, level in enumerate(term.levels):
            wave = M.sin(waves[k] * u[k % len(u)] + k) if moving else 0
            row = [a + b * wave for a, b in zip(A[k], B[k], strict=True)] if moving else A[k]
            z.append(level + (0.3 * wave if drifts else 0) + (0 if d is None else dot(row, d[:n])))
        return term.f(M, z)

    return g


def weighted(rng, g):
    """Under a weight that is nonnegative on [-1, 3], and in some cases 0 at a point."""
    weight = rng.choice(
        [
            lambda M, t: 1.5 + M.sin(3 * t),
            lambda M, t: M.exp(-t),
            lambda M, t: 1 / (2 + t),
            lambda M, t: (t - 0.4) ** 2,
            lambda M, t: 1 + M.cos(4 * t),
        ]
    )
    return lambda M, u, d=None: weight(M, u[0]) * g(M, u, d)


def variable(P, lo=None, hi=None):
    """A continuous variable, whose origin the transform "shift" moves."""
    offset = P.draw("offset", len(P.x)).choice([0, 7.3, -100, 1000]) if "shift" in P.transforms else 0
    i = P.variable([None if end is None else end + offset for end in (lo, hi)])
    P.x[i], P.allowance = P.x[i] - offset, P.allowance + 1e-14 * abs(offset)
    P.offset = max(P.offset, abs(offset))
    if lo is not None:
        P.checks.append(lambda x: max(lo - x[i], x[i] - hi))


def finite_row(P, row):
    """row(M, x) lists terms whose sum is nonnegative."""
    for relation in P.relations(row(PYOMO, P.x), len(P.checks)):
        P.add(pyo.Constraint(expr=relation))
    P.checks.append(lambda x: -sum(row(NUMPY, x)) / max(sum(map(abs, row(NUMPY, x))), 1))


def minimize(P, objective, value, size):
    P.minimize(objective(PYOMO, P.x), float(value), float(size))
    P.objective = lambda x: objective(NUMPY, x)


def on_line(P, rng):
    lo, hi, contacts, _, slack = line_data(rng, rng.choice(["poly", "poly", "trig"]))
    steps = np.geomspace(1e-8, 1e-3, 50)
    near = np.ravel(np.array(contacts) + np.r_[0, steps, -steps]).clip(lo, hi)
    return P.interval(lo, hi, near), contacts, slack


def on_box(P, rng):
    contacts = [
        [rng.choice([-1.0, 1.0]) if rng.random() < 0.2 else rng.uniform(-0.9, 0.9) for _ in range(2)]
        for _ in range(rng.randint(1, 2))
    ]
    return box_space(P, rng, 2, contacts), contacts, space_data(rng, 2, contacts)[1]


class Planting:
    """Adds rows that are tight at d = 0, and keeps the cost that makes that point optimal.

    The last entry of d loosens every row, so that some point is strictly feasible.
    """

    def __init__(self, P, rng, n, terms, moved=lambda x, i: 0):
        self.P, self.rng, self.n, self.first, self.moved = P, rng, n, len(P.x), moved
        self.star = [round(v, 2) for v in uniform(rng, n + 1, -2, 2)]
        self.cost, self.origin = np.zeros(n + 1), np.zeros(n + 1)
        free = all(map(needs_no_bounds, terms)) and (self.first or rng.random() < 0.6)
        for v in self.star:
            variable(P, *(() if free else (v - 1, v + 1)))
        P.notes += [", ".join(term.name for term in terms), "(free)" if free else "(bounded)"]

    def d(self, x):
        return [x[self.first + i] - v - self.moved(x, i) for i, v in enumerate(self.star)]

    def _row(self, parts, slack, contacts):
        tilt = [*uniform(self.rng, self.n), -1.0]

        def row(M, u, d):
            linear = [-a * v for a, v in zip(tilt, d, strict=True)]
            return [*(-g(M, u, d) for g in parts), *linear, sum(g(M, u) for g in parts) + slack(M, u)]

        for p in contacts:
            self.cost += self.rng.uniform(0.2, 2) * gradient(
                lambda d, p=p: sum(row(NUMPY, p, d)), self.origin
            )
        return row

    def forall(self, parts, domain=on_line):
        space, contacts, slack = domain(self.P, self.rng)
        row = self._row(parts, slack, contacts)
        self.P.forall(space, lambda M, u, x: row(M, u, self.d(x)))

    def linear_forall(self):
        line = Term("linear", lambda M, z: z[0], [0.0])
        self.forall([composed(self.rng, line, self.n, moving=True)])

    def row(self, g):
        row = self._row([g], lambda M, u: 0, [None])
        finite_row(self.P, lambda M, x: row(M, None, self.d(x)))

    def objective(self, g=lambda M, u, d=None: 0):
        """The objective, its least value, and its size."""
        cost = (self.cost - gradient(lambda d: g(NUMPY, None, d), self.origin)).tolist()
        size = abs(g(NUMPY, None)) + dot(map(abs, cost), map(abs, self.star))
        return lambda M, x: g(M, None, self.d(x)) + dot(cost, self.d(x)), g(NUMPY, None), size


def finite(make):
    """One kind of term in the objective, in a row or in both, beside a linear for-all."""

    def family(P, rng):
        n, places = rng.randint(1, 4), rng.choice([["objective"], ["row"], ["objective", "row"]])
        terms = {place: make(rng, n) for place in places}
        planting = Planting(P, rng, n, list(terms.values()))
        P.notes.append("in " + " and ".join(places))
        planting.linear_forall()
        if "row" in terms:
            planting.row(composed(rng, terms["row"], n))
        curved = [composed(rng, terms["objective"], n)] if "objective" in terms else []
        minimize(P, *planting.objective(*curved))

    return family


def tall(rng, n):
    return squares(rng, n, rng.choice([60, 200, 500]))


def for_all(counts, moving, domain=on_line):
    """A sum of terms in a for-all. Those that do not depend on the index have weights that do."""

    def family(P, rng):
        n = rng.randint(1, 3)
        terms = [drawn_term(rng, n) for _ in range(rng.choice(counts))]
        cost = [drawn_term(rng, n)] if rng.random() < 0.3 else []
        planting, parts = Planting(P, rng, n, terms + cost), [composed(rng, t, n, moving) for t in terms]
        P.notes += ["the last in the objective"] * len(cost)
        planting.forall([weighted(rng, g) if not moving or rng.random() < 0.3 else g for g in parts], domain)
        minimize(P, *planting.objective(*(composed(rng, term, n) for term in cost)))

    return family


def of_measure(signed):
    """A term of integrals. The reduced cost is least where the planted measure has its atoms.

    For a signed measure that is -cos(pi * k * u), which the total variation offsets at its extremes only.
    """

    def family(P, rng):
        if signed:
            k = rng.randint(1, 2)
            space, contacts = P.interval(-0.3, 1.2), [[j / k] for j in range(k + 1)]

            def reduced(M, u):
                return -M.cos(math.pi * k * u[0])
        else:
            space, contacts, reduced = on_line(P, rng)
        term = drawn_term(rng, 3 if signed else rng.randint(1, 3), needs_no_bounds)
        masses = [rng.uniform(0.2, 2) * ((-1) ** j if signed else 1) for j in range(len(contacts))]
        total, unit, in_row = sum(map(abs, masses)), P.factor("variables"), rng.random() < 0.4
        mu, slope = P.add(sip.Measure(space.index, signed=signed)), gradient_at_levels(term)
        P.notes += [term.name, "total variation in a row" * (signed and in_row)]

        def basis(M, u):
            return [M.cos((j + 1) * (u[0] + 1) / 1.5) for j in range(len(term.levels))]

        def integral(M, f):
            if M is PYOMO:
                return sip.integral(unit * f(M, space.u), mu)
            return unit * np.sum(f(M, P.points(mu)) * mu.atoms.masses)

        def variation(M):
            return unit * (sip.total_variation(mu) if M is PYOMO else np.abs(mu.atoms.masses).sum())

        targets = (np.array(masses) @ [basis(NUMPY, p) for p in contacts]).tolist()

        def objective(M, x):
            z = [integral(M, lambda M, u, j=j: basis(M, u)[j]) - b for j, b in enumerate(targets)]
            linear = integral(M, lambda M, u: reduced(M, u) - dot(slope, basis(M, u)))
            penalty = variation(M) if signed and not in_row else 0
            return term.f(M, [v + level for v, level in zip(z, term.levels, strict=True)]) + linear + penalty

        if not signed:
            P.moment(space, mu, lambda M, u: unit, total)
            P.checks.append(lambda x: -unit * mu.atoms.masses.min(initial=0))
        elif in_row:
            finite_row(P, lambda M, x: [-variation(M), total])
        least = term.f(NUMPY, term.levels)
        value = least - dot(slope, targets) - total * (signed and in_row)
        minimize(P, objective, value, abs(least) + total * (1 + sum(map(abs, slope))))

    return family


def gradient_at_levels(term):
    return gradient(lambda z: term.f(NUMPY, list(z)), np.array(term.levels)).tolist()


def integers(P, rng):
    """Two integers, with terms of their own, move a planted problem. Enumeration gives the value."""
    for _ in range(2):
        P.variable((-3, 3), integer=True)
    n, own = rng.randint(1, 2), [drawn_term(rng, 2) for _ in range(2)]
    P.notes.append(f"integers in {own[0].name}, {own[1].name};")
    (f, g), gain = (composed(rng, term, 2, reach=3) for term in own), uniform(rng, 2, -0.2, 0.2)
    lattice = list(itertools.product(range(-3, 4), repeat=2))
    cap = g(NUMPY, None, rng.choice(lattice)) + 10.0 ** rng.randint(-6, -1)
    finite_row(P, lambda M, x: [-g(M, None, x), float(cap)])
    P.checks.append(lambda x: max(max(abs(z - round(z)), abs(z) - 3) for z in x[:2]))
    term, W = drawn_term(rng, n, needs_no_bounds), [uniform(rng, 2, -0.3, 0.3) for _ in range(n + 1)]
    planting = Planting(P, rng, n, [term], lambda x, i: dot(W[i], x[:2]))
    moving = rng.random() < 0.5
    part = composed(rng, term, n, moving)
    planting.forall([part if moving else weighted(rng, part)])
    rest, value, size = planting.objective()
    best = min(f(NUMPY, None, z) + dot(gain, z) for z in lattice if g(NUMPY, None, z) <= cap)
    minimize(P, lambda M, x: rest(M, x) + f(M, None, x) + dot(gain, x[:2]), value + best, size + abs(best))


def infeasible(P, rng):
    """A row asks for less than the least value."""
    n, margin, moving = rng.randint(1, 3), 10.0 ** rng.randint(-5, 0), rng.random() < 0.5
    terms = [drawn_term(rng, n) for _ in range(2)]
    planting, part = Planting(P, rng, n, terms), composed(rng, terms[0], n, moving)
    planting.forall([part if moving else weighted(rng, part)])
    objective, value, size = planting.objective(composed(rng, terms[1], n))
    finite_row(P, lambda M, x: [-objective(M, x), value - margin * (1 + size)])
    minimize(P, lambda M, x: x[0], 0, 1)
    P.status = "infeasible"
    P.notes.append(f"margin={margin:g}")


def unbounded(P, rng):
    """The cost falls without end as y grows. For "parabola" and "log" it does so along no ray."""
    margin, (space, _, slack) = 10.0 ** rng.randint(-4, 0), on_line(P, rng)
    kind = rng.choice(["norm", "norm", "exp", "exp", "root", "maximum", "parabola", "log"])
    p = rng.choice([1, 1.5, 2, 3])
    variable(P), variable(P)

    def row(M, u, x):
        v, y, s = *x, slack(M, u)
        return {
            "norm": lambda: [-M.norm([y, v - u[0]], p), (1 + margin + s) * y, 1],
            "exp": lambda: [-M.exp(u[0] - margin * y), -((v - u[0]) ** 2), 10 + s],
            "root": lambda: [M.sqrt(y), -(1 + s) * v**2, -1],
            "maximum": lambda: [-M.maximum([y, M.exp(v + u[0])]), (1 + margin + s) * y, 1],
            "parabola": lambda: [-((y - u[0]) ** 2), v, s],
            "log": lambda: [-((v - u[0]) ** 2), y, s],
        }[kind]()

    P.forall(space, row)
    minimize(P, lambda M, x: -M.log(x[1]) if kind == "log" else -x[1], 0, 1)
    P.status = "unbounded"
    P.notes.append(f"{kind} p={p} margin={margin:g}")


def near_miss(make, in_forall=False):
    """`make` adds variables, and returns a name and g(M, u, x), which stands where a convex term must."""

    def family(P, rng):
        margin, space = 10.0 ** rng.randint(-11, -3), P.interval(0, 1)
        name, g = make(P, rng, margin)
        place = "for-all" if in_forall else rng.choice(["objective", "row", "for-all"])
        variable(P, -100, 100)
        before = set(P.m.component_map())
        if place == "row":
            finite_row(P, lambda M, x: [-g(M, None, x), x[-1], 1])
        elif place == "for-all":
            P.forall(space, lambda M, u, x: [-g(M, u, x), x[-1], 1 + u[0]])
        P.status, P.culprits = "refused", set(P.m.component_map()) - before or {"cost"}
        P.forall(space, lambda M, u, x: [x[-1], u[0] * x[0], 5])
        minimize(P, lambda M, x: x[-1] + (g(M, None, x) if place == "objective" else 0), 0, 1)
        P.notes.append(f"{name} in {place} margin={margin:g}")

    return family


def one_of(rng, cases):
    name = rng.choice(list(cases))
    return name, cases[name]


def indefinite(P, rng, margin):
    n, as_squares = rng.randint(2, 5), rng.random() < 0.3
    V = np.linalg.qr(np.random.default_rng(rng.getrandbits(32)).normal(size=(n, n)))[0]
    eigenvalues = [*uniform(rng, n - 1, 0.5, 2), -margin]
    Q, bounds = ((V * eigenvalues) @ V.T).tolist(), rng.choice([(), (-2, 2)])
    for _ in range(n):
        variable(P, *bounds)
    if as_squares:
        return "squares", lambda M, u, x: dot(eigenvalues, [dot(v, x[:n]) ** 2 for v in V.T.tolist()])
    return "products", lambda M, u, x: sum(Q[i][j] * x[i] * x[j] for i in range(n) for j in range(n))


def dip(rng, margin):
    """A function on [0, 1] that is at most 1, and negative only on a small part."""
    p, width = rng.uniform(0.1, 0.9), 10.0 ** rng.randint(-6, -2)
    return one_of(
        rng,
        {
            "parabola": lambda M, t: (t - p) ** 2 - margin,
            "end": lambda M, t: t - max(margin, 1e-9),  # A shifted index has steps of 1e-11.
            "wave": lambda M, t: (1 - M.cos(5 * (t - p))) / 2 - margin,
            f"spike of width {width:g}": lambda M, t: 1 - 1.5 * M.exp(-(((t - p) / width) ** 2)),
            f"window of width {width:g}": lambda M, t: M.where(abs(t - p) <= width, -margin, 1),
        },
    )


def negative_weight(P, rng, margin):
    term, (name, weight) = drawn_term(rng, 2), dip(rng, margin)
    variable(P, -1, 1), variable(P, -1, 1)
    g = composed(rng, term, 2, moving=rng.random() < 0.3)
    return f"{name} times {term.name}", lambda M, u, x: weight(M, u[0]) * g(M, u, x)


def sometimes_indefinite(P, rng, margin):
    name, low = dip(rng, margin)
    variable(P, -1, 1), variable(P, -1, 1)
    form, g = one_of(
        rng,
        {
            "cross term": lambda M, u, x: x[0] ** 2 + 2 * (1 - low(M, u[0])) * x[0] * x[1] + x[1] ** 2,
            "diagonal": lambda M, u, x: x[0] ** 2 + 2 * x[0] * x[1] + (1 + low(M, u[0])) * x[1] ** 2,
            "turning": lambda M, u, x: (x[0] + u[0] * x[1]) ** 2 + low(M, u[0]) * x[1] * x[1],
        },
    )
    return f"{name} in {form}", g


def crossing(P, rng, margin):
    variable(P, -margin, 2), variable(P, 1, 2)
    return one_of(
        rng,
        {
            "cube": lambda M, u, x: x[0] ** 3,
            "cube as a product": lambda M, u, x: x[0] * x[0] * x[0],
            "fifth power": lambda M, u, x: x[0] ** 5,
            "cube of a sum": lambda M, u, x: (x[0] + x[1] - 1) ** 3,
            "reciprocal": lambda M, u, x: 1 / x[0],
            "inverse square": lambda M, u, x: x[0] ** -2,
            "square over linear": lambda M, u, x: x[1] ** 2 / x[0],
            "x times abs": lambda M, u, x: x[0] * M.abs(x[0]),
        },
    )


def crossing_somewhere(P, rng, margin):
    (name, low), p = dip(rng, margin), rng.choice([3, -1, -2])
    variable(P, 0, 2)
    return f"(x + {name})^{p}", lambda M, u, x: (x[0] + low(M, u[0])) ** p


def wrong_side(P, rng, margin):
    """Alone, or small and beside a convex term in another variable."""
    term, beside = drawn_term(rng, 2), rng.random() < 0.5
    for _ in range(3):
        variable(P, -1, 1)
    g = composed(rng, term, 2)
    if beside:
        return f"small {term.name}", lambda M, u, x: x[2] ** 2 - margin * g(M, u, x)
    return term.name, lambda M, u, x: -g(M, u, x)


def changing_sign(P, rng, margin):
    """An even function of a convex term whose least value is -margin."""
    variable(P, -1, 1), variable(P, -1, 1)
    inner, h = one_of(
        rng,
        {
            "square": lambda M, x: x[0] ** 2 - margin,
            "abs": lambda M, x: M.abs(x[0]) - margin,
            "norm": lambda M, x: M.norm(x[:2], 2) - margin,
            "cosh": lambda M, x: M.exp(x[0]) + M.exp(-x[0]) - 2 - margin,
            "maximum": lambda M, x: M.maximum([x[0], -x[0], x[1]]) - margin,
        },
    )
    outer, f = one_of(
        rng,
        {
            "square": lambda M, v: v**2,
            "fourth power": lambda M, v: v**4,
            "abs": lambda M, v: M.abs(v),
            "norm 2": lambda M, v: M.norm([v, 1], 2),
            "norm 3": lambda M, v: M.norm([v, 1], 3),
        },
    )
    return f"{outer} of {inner}", lambda M, u, x: f(M, h(M, x))


def wrong_power(P, rng, margin):
    variable(P, 0.5, 2), variable(P, 0.5, 2)
    return one_of(
        rng,
        {
            "below 1": lambda M, u, x: x[0] ** (1 - margin),
            "above 1, negated": lambda M, u, x: -(x[0] ** (1 + margin)),
            "above 0": lambda M, u, x: x[0] ** margin,
            "below 0, negated": lambda M, u, x: -(x[0] ** -margin),
            "of a norm": lambda M, u, x: M.norm(x[:2], 2) ** (1 - margin),
            "root of squares": lambda M, u, x: (x[0] ** 2 + x[1] ** 2) ** (0.5 - margin),
            "root of cubes": lambda M, u, x: (x[0] ** 3 + x[1] ** 3) ** (1 / 3 - margin),
            "over linear": lambda M, u, x: x[0] ** (2 - margin) / x[1],
        },
    )


def wrong_nesting(P, rng, margin):
    """Each has a direction of negative curvature somewhere in the box."""
    variable(P, -1, 1), variable(P, -1, 1)
    return one_of(
        rng,
        {
            "exp of concave": lambda M, u, x: M.exp(x[0] - margin * x[1] ** 2),
            "maximum of concave": lambda M, u, x: M.maximum([x[0], -margin * x[1] ** 2]),
            "minimum": lambda M, u, x: M.minimum([x[0], 1 - margin]),
            "log of convex": lambda M, u, x: -M.log(2 + x[0] + margin * x[1] ** 2),
            "reciprocal of convex": lambda M, u, x: 1 / (2 + x[0] + margin * x[1] ** 2),
            "square of concave": lambda M, u, x: (2 + x[0] - margin * x[1] ** 2) ** 2,
            "root of shifted squares": lambda M, u, x: M.sqrt((x[0] + 2) ** 2 - margin),
            "log of a difference": lambda M, u, x: M.log(M.exp(x[0]) - margin * M.exp(x[1])),
            "log_det of convex": lambda M, u, x: -M.log_det([[2 + margin * x[1] ** 2, x[0]], [x[0], 2]]),
            "entropy of another": lambda M, u, x: (2 + x[0] + margin * x[1]) * M.log(2 + x[0]),
            "product with exp": lambda M, u, x: (1 + margin * x[1]) * M.exp(x[0]),
        },
    )


CONVEX = {
    "squares": finite(squares),
    "tall": finite(tall),
    "products": finite(products),
    "exponential": finite(exponential),
    "logarithm": finite(logarithm),
    "power": finite(power),
    "reciprocal": finite(reciprocal),
    "p_norm": finite(norm),
    "extreme": finite(extreme),
    "matrix": finite(of_matrix),
    "weighted": for_all([1, 2, 3], moving=False),
    "moving": for_all([1], moving=True),
    "moving_sum": for_all([2, 3], moving=True),
    "moving_box": for_all([1, 2], moving=True, domain=on_box),
    "integrals": of_measure(signed=False),
    "variation": of_measure(signed=True),
    "lattice": integers,
    "no_point": infeasible,
    "no_bound": unbounded,
}
NEAR_MISSES = {
    "indefinite": near_miss(indefinite),
    "bad_weight": near_miss(negative_weight, in_forall=True),
    "bad_matrix": near_miss(sometimes_indefinite, in_forall=True),
    "crossing": near_miss(crossing),
    "crossing_t": near_miss(crossing_somewhere, in_forall=True),
    "wrong_side": near_miss(wrong_side),
    "sign_change": near_miss(changing_sign),
    "bad_power": near_miss(wrong_power),
    "bad_nesting": near_miss(wrong_nesting),
}
