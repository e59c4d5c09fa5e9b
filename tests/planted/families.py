"""The kinds of problem. Each takes a `Problem` to fill and a random generator; add new ones to FAMILIES."""

import itertools
import math

import numpy as np
from planted.pieces import box_space, cloud, in_shape, line_data, plant, space_data, with_contacts
from planted.problem import NUMPY, PYOMO, dot

import pyomo_sip as sip


def on_line(kind):
    def family(P, rng, cut=None):
        lo, hi, contacts, basis, slack = line_data(rng, kind)
        plant(P, rng, P.interval(lo, hi, np.ravel(contacts)), contacts, basis, slack, cut=cut)

    return family


def in_box(d):
    def family(P, rng):
        def place():
            return rng.choice([-1.0, 1.0]) if rng.random() < 0.25 else rng.uniform(-0.9, 0.9)

        contacts = [[place() for _ in range(d)] for _ in range(rng.randint(1, 3))]
        plant(P, rng, box_space(P, rng, d, contacts), contacts, *space_data(rng, d, contacts), bounded=True)

    return family


def ball(P, rng):
    d, norm, tilt = rng.choice([2, 2, 3]), rng.choice([2, 2, 1]), rng.random() < 0.5
    domain = sip.Ball([P.moved(0)] * d, P.stretch, norm=norm)
    space, contacts, basis, slack = in_shape(P, rng, d, domain, lambda u: np.linalg.norm(u, norm, axis=0))
    if tilt and norm == 2:  # Negative outside the ball, so the edge matters.
        contacts = [(np.array(p) / np.linalg.norm(p)).tolist() for p in contacts]

        def slack(M, u):
            return math.prod(1 - dot(p, u) for p in contacts)

    plant(P, rng, space, contacts, basis, slack, bounded=True)


def polytope(P, rng):
    d = rng.choice([2, 2, 3])
    A = np.vstack([np.eye(d), -np.eye(d), [[rng.uniform(-2, 2) for _ in range(d)] for _ in range(3)]])
    domain = sip.Polytope(A, P.stretch + P.shift * A.sum(1))
    plant(P, rng, *in_shape(P, rng, d, domain, lambda u: (A @ u).max(0)), bounded=True)


def region(P, rng):
    """A square with a round hole, touched on the hole's edge by a slack that is negative in the hole."""
    r, angles = rng.uniform(0.2, 0.8), [rng.uniform(0, 6.28) for _ in range(rng.randint(1, 2))]
    contacts = [[r * math.cos(a), r * math.sin(a)] for a in angles]
    basis, squares = space_data(rng, 2, contacts)

    def outside(u):
        return u * np.maximum(r / np.linalg.norm(u, axis=0), 1)

    def where(u):
        return [sum(((v - P.shift) / P.stretch) ** 2 for v in u) >= r**2]

    domain = sip.Region(sip.Box([(P.moved(-1), P.moved(1))] * 2), where)
    space = P.index(domain, with_contacts(cloud(rng, 2, outside), contacts, outside))
    plant(
        P,
        rng,
        space,
        contacts,
        basis,
        lambda M, u: squares(M, u) + u[0] ** 2 + u[1] ** 2 - r**2,
        bounded=True,
    )


def robust(P, rng):
    """(a + B u).x <= b on a ball: at x*, the worst u is known in closed form."""
    d, n, norm = rng.choice([2, 5, 12]), rng.randint(2, 6), rng.choice([1, 2, math.inf])
    g, dual_norm = np.random.default_rng(rng.getrandbits(32)), {1: math.inf, 2: 2, math.inf: 1}[norm]
    star, cost, sample = g.uniform(-2, 2, n), np.zeros(n), g.normal(size=(d, 2000))
    space = P.index(
        sip.Ball([P.moved(0)] * d, P.stretch, norm=norm), sample / np.linalg.norm(sample, norm, axis=0)
    )
    for _ in range(n):
        P.variable((-10, 10))
    for _ in range(rng.randint(1, n + 1)):
        a, B = g.normal(size=n), 0.3 * g.normal(size=(n, d))
        v = star @ B
        worst = {1: np.sign(v) * (abs(v) == abs(v).max()), 2: v / np.linalg.norm(v), math.inf: np.sign(v)}[
            norm
        ]
        b = float((a + B @ worst) @ star)
        cost -= g.uniform(0.2, 2) * (a + B @ worst)
        P.forall(
            space,
            lambda M, u, x, a=a, B=B, b=b: (
                [-(float(a[i]) + dot(B[i].tolist(), u)) * x[i] for i in range(n)] + [b]
            ),
        )
        P.checks.append(
            lambda x, a=a, B=B, b=b: (a @ x + np.linalg.norm(x @ B, dual_norm) - b) / (1 + abs(a) @ np.abs(x))
        )
    P.minimize(dot(cost.tolist(), P.x), float(cost @ star), float(abs(cost) @ abs(star)))


def half_line(P, rng):
    kind, whole = rng.choice(["poly", "decay", "rational"]), rng.random() < 0.3
    inner = [(k + rng.uniform(0.2, 0.8)) for k in rng.sample(range(4), rng.randint(1, 2))]
    n, lo = rng.randint(1, 2 * len(inner)), None if whole else 0.0

    def weight(M, t):
        return {
            "poly": 1,
            "decay": M.exp(-(t**2) / 4 if whole else -t),
            "rational": 1 / (1 + t**2) ** len(inner),
        }[kind]

    def basis(M, u):
        return [1] + [u[0] ** k * weight(M, u[0]) for k in range(1, n)]

    def slack(M, u):
        return (
            math.prod((u[0] - p) ** 2 for p in inner) * weight(M, u[0])
            if kind != "decay"
            else math.prod(1 - M.exp(-((u[0] - p) ** 2)) for p in inner)
        )

    P.notes.append(kind)
    plant(
        P,
        rng,
        P.interval(lo, None, inner),
        [[p] for p in inner],
        basis,
        slack,
        bounded=True if kind == "decay" else None,
    )


def pinned(P, rng):
    """Every entry of the row vanishes at one end, so that no point is strictly feasible."""
    lo, hi, contacts, basis, slack = line_data(rng, rng.choice(["poly", "exp"]))
    pin, power = rng.choice([lo, hi]), rng.choice([1, 2])
    contacts = [p for p in contacts if p[0] != pin]

    def factor(u):
        return (u[0] - lo if pin == lo else hi - u[0]) ** power

    def rows(M, u):
        return [factor(u) * a for a in basis(M, u)]

    P.shift, P.stretch = (
        (0.0, P.stretch) if P.stretch != 1 else (float(round(P.shift)), 1.0)
    )  # The pin stays exact.
    P.stretch = 2.0 ** round(math.log2(P.stretch))
    plant(
        P,
        rng,
        P.interval(lo, hi, np.ravel(contacts)),
        contacts,
        rows,
        lambda M, u: factor(u) * slack(M, u),
        bounded=True,
    )


def pinned_loose(P, rng):
    """Pinned at 1, with one contact for several bounded variables, and perhaps an idle second row."""
    n, p, height, waves = rng.randint(3, 6), rng.choice([0.0, 0.5]), rng.choice([1, 10]), rng.random() < 0.5
    P.shift, P.stretch = 0.0, 2.0 ** round(math.log2(P.stretch))  # The pin stays exact.

    def basis(M, u):
        return [(1 - u[0]) * (M.cos(k * u[0]) if waves else M.exp(-k * u[0])) for k in range(n)]

    space = P.interval(0, 1, [p])
    plant(P, rng, space, [[p]], basis, lambda M, u: height * (1 - u[0]) * (u[0] - p) ** 2, bounded=True)
    if rng.random() < 0.5:
        P.forall(
            space, lambda M, u, x: [-a * v for a, v in zip(basis(M, u), x, strict=False)] + [15 * (1 - u[0])]
        )


def spike(P, rng):
    d, width = rng.choice([1, 1, 1, 2]), 10.0 ** rng.randint(-8, -2)
    shape, depth = rng.choice(["gauss", "lorentz", "tent", "window"]), rng.choice([1, 1e-3, 1e-6])
    p, n = [rng.uniform(-0.9, 0.9) for _ in range(d)], rng.randint(1, 2)
    width = max(width, 1e-11 * abs(P.shift / P.stretch))

    def slack(M, u):
        q = sum(((v - c) / width) ** 2 for v, c in zip(u, p, strict=False))
        r = sum(abs(v - c) for v, c in zip(u, p, strict=False)) / width
        dip = {
            "gauss": M.exp(-q),
            "lorentz": 1 / (1 + q),
            "tent": (1 - r + abs(1 - r)) / 2,
            "window": M.where(r <= 1, 1, 0),
        }
        return depth * (1 - dip[shape]) * (1.5 + M.sin(5 * u[0]) if shape != "window" else 1)

    P.notes.append(f"{shape} d={d} width={width:g} depth={depth:g}")
    space = P.interval(-1, 1, p) if d == 1 else box_space(P, rng, 2, [p])
    plant(P, rng, space, [p], lambda M, u: [1, u[0]][: 1 if shape == "window" else n], slack, bounded=True)


def moments(P, rng):
    if rng.random() < 0.75:
        lo, hi, contacts, basis, slack = line_data(rng, rng.choice(["poly", "poly", "trig", "exp", "kink"]))
        space = P.interval(lo, hi)
    else:
        contacts = [[rng.uniform(-0.9, 0.9) for _ in range(2)] for _ in range(rng.randint(1, 3))]
        basis, slack, space = (
            lambda M, u: [1, *u],
            space_data(rng, 2, contacts)[1],
            box_space(P, rng, 2, contacts),
        )
    n, mass = len(basis(NUMPY, contacts[0])), P.factor("variables")
    y, weights = [round(rng.uniform(-2, 2), 2) for _ in range(n)], [rng.uniform(0.2, 2) for _ in contacts]
    targets = [
        float(sum(w * basis(NUMPY, p)[i] for w, p in zip(weights, contacts, strict=False))) for i in range(n)
    ]
    mu = P.add(sip.Measure(space.index))
    for i in range(n):
        P.moment(space, mu, lambda M, u, i=i: mass * basis(M, u)[i], targets[i])
    cost = mass * (dot(y, basis(PYOMO, space.u)) + slack(PYOMO, space.u))
    P.minimize(sip.integral(cost, mu), dot(y, targets), dot(map(abs, y), map(abs, targets)))


def game(P, rng):
    """A measure against a for-all: the planted strategies hold each other to the value."""
    sides = []
    for _ in range(2):
        lo, hi, contacts, _, slack = line_data(rng, rng.choice(["poly", "trig"]))
        mean = float(np.average(np.ravel(contacts), weights=[rng.uniform(0.2, 2) for _ in contacts]))
        sides.append((P.interval(lo, hi, np.ravel(contacts)), slack, mean))
    (s, p, s_mean), (t, q, t_mean) = sides
    value, coupling = rng.uniform(-2, 2), rng.uniform(-3, 3)

    def payoff(M, a, b):
        return value - p(M, a) + q(M, b) + coupling * (a[0] - s_mean) * (b[0] - t_mean)

    mu, v = P.add(sip.Measure(s.index)), P.variable()
    P.moment(s, mu, lambda M, u: 1, 1.0)
    for relation in P.relations([sip.integral(payoff(PYOMO, s.u, t.u), mu), -P.x[v]], "game"):
        P.add(sip.ForAll(t.index, expr=relation))

    def earned():
        return mu.atoms.masses @ payoff(NUMPY, P.points(mu)[:, :, None], t.sample)

    P.checks.append(lambda x: np.max(x[v] - earned()) / (1 + abs(value)))
    P.minimize(-P.x[v], -value, abs(value))


def capped(P, rng):
    """The density is at its cap where the reduced cost is negative: on [a, b], or on a disc."""
    cap, k = rng.uniform(0.5, 5), rng.uniform(0.5, 3)
    if rng.random() < 0.85:
        a = rng.uniform(0.05, 0.6)
        b = a + rng.choice([rng.uniform(0.05, 0.35), 1e-3])
        space, n = P.interval(0, 1), rng.randint(0, 3)
        basis, targets = (
            lambda M, u: [u[0] ** i for i in range(n)],
            [cap * (b ** (i + 1) - a ** (i + 1)) / (i + 1) for i in range(n)],
        )
        n = min(n, 2)  # A third moment would put the targets on the edge of what is attainable.
        targets, reduced, gain = (
            targets[:n],
            k * (space.u[0] - a) * (space.u[0] - b),
            -cap * k * (b - a) ** 3 / 6,
        )
    else:
        p, r = [rng.uniform(-0.4, 0.4) for _ in range(2)], rng.uniform(0.2, 0.5)
        space, basis, targets, n = box_space(P, rng, 2, [p]), lambda M, u: [1], [cap * math.pi * r**2], 1
        reduced, gain = (
            k * (sum((v - c) ** 2 for v, c in zip(space.u, p, strict=False)) - r**2),
            -cap * k * math.pi * r**4 / 2,
        )
        P.options["tol"] = 1e-3
    mu, y = (
        P.add(sip.Measure(space.index, max_density=cap / P.stretch ** len(space.u))),
        [rng.uniform(-2, 2) for _ in range(n)],
    )
    for i in range(n):
        P.moment(space, mu, lambda M, u, i=i: basis(M, u)[i], targets[i], checked=False)
    cost = sip.integral(dot(y, basis(PYOMO, space.u)) + reduced, mu)
    P.minimize(cost, dot(y, targets) + gain, dot(map(abs, y), targets) + abs(gain))


def conic(kind):
    def family(P, rng):
        lo, hi, contacts, _, slack = line_data(rng, rng.choice(["poly", "trig"]))
        space, n, turn = P.interval(lo, hi, np.ravel(contacts)), rng.randint(1, 4), rng.uniform(0.5, 3)
        star = [round(rng.uniform(-2, 2), 2) for _ in range(n)]
        A = [[(rng.uniform(-1, 1), rng.uniform(-1, 1)) for _ in range(3)] for _ in range(n)]

        def entries(M, u, x):
            """A point (e0, e1, e2) of the second-order cone. x[0] moves along its axis."""
            e = [1 + slack(M, u) + x[0] - star[0], M.cos(turn * u[0]), M.sin(turn * u[0])]
            return [
                e[k] + sum((A[i][k][0] + A[i][k][1] * u[0]) * (x[i] - star[i]) for i in range(1, n))
                for k in range(3)
            ]

        cost = np.zeros(n)
        for p in contacts:
            z = rng.uniform(0.2, 2) * np.array([1, -math.cos(turn * p[0]), -math.sin(turn * p[0])])
            cost += [
                z @ (np.array(entries(NUMPY, p, star + step)) - entries(NUMPY, p, star)) for step in np.eye(n)
            ]
        for _ in range(n):
            P.variable((-10, 10))
        third = rng.random() < 0.5
        for copy in range(2 if "duplicate" in P.transforms else 1):
            e0, e1, e2 = (P.factor("rows", copy) * e for e in entries(PYOMO, space.u, P.x))
            matrix = (
                [[e0 + e1, e2, 0], [e2, e0 - e1, 0], [0, 0, 2 * e0]]
                if third
                else [[e0 + e1, e2], [e2, e0 - e1]]
            )
            P.add(
                sip.ForAll(
                    space.index,
                    expr=sip.norm([e1, e2]) <= e0 if kind == "norm" else sip.min_eigenvalue(matrix) >= 0,
                )
            )

        def violation(x):
            e0, e1, e2 = entries(NUMPY, space.sample, x)
            return np.max(np.hypot(e1, e2) - e0) / (1 + sum(map(abs, x)))

        P.checks.append(violation)
        P.minimize(dot(cost.tolist(), P.x), float(cost @ star), float(abs(cost) @ np.abs(star)))

    return family


def integers(P, rng):
    """Lattice points of a disc, written as a for-all, move a planted problem. Enumeration gives the value."""
    lo, hi, contacts, basis, slack = line_data(rng, rng.choice(["poly", "exp"]))
    n = len(basis(NUMPY, contacts[0]))
    weights, gain = [rng.uniform(0.2, 2) for _ in contacts], [rng.uniform(-2, 2) for _ in range(2)]
    cost = [
        float(sum(w * basis(NUMPY, p)[i] for w, p in zip(weights, contacts, strict=False))) for i in range(n)
    ]
    W = [[rng.uniform(-1, 1) for _ in range(2)] for _ in range(n)]
    for i in range(n + 2):
        P.variable(integer=i >= n)
    radius = math.sqrt(rng.choice([2, 5, 13, 25, 50])) + rng.choice([-1, 1]) * 10.0 ** rng.randint(-7, -1)
    P.forall(P.interval(0, 6.3), lambda M, u, x: [-M.cos(u[0]) * x[n], -M.sin(u[0]) * x[n + 1], radius])

    def row(M, u, x):
        return [a * (x[i] - dot(W[i], x[n : n + 2])) for i, a in enumerate(basis(M, u))] + [slack(M, u)]

    P.forall(P.interval(lo, hi, np.ravel(contacts)), row)
    P.checks.append(lambda x: max(abs(z - round(z)) for z in x[n : n + 2]))
    net = np.array(cost) @ W + gain
    value = min(net @ z for z in itertools.product(range(-8, 9), repeat=2) if math.hypot(*z) <= radius)
    P.minimize(dot(cost + gain, P.x), float(value), radius * (sum(map(abs, cost)) + sum(map(abs, gain))))


def infeasible(P, rng):
    margin, kind = 10.0 ** rng.randint(-6, 0), rng.choice(["cut", "cut", "band", "variance"])
    P.notes.append(f"{kind} margin={margin:g}")
    if kind == "cut":
        on_line(rng.choice(["poly", "trig", "exp", "kink"]))(P, rng, cut=-margin)
    elif kind == "band":
        lo, hi, contacts, basis, slack = line_data(rng, rng.choice(["poly", "trig"]))
        space, n = P.interval(lo, hi), len(basis(NUMPY, contacts[0]))
        x = [P.variable() for _ in range(n)]
        P.forall(
            space, lambda M, u, x: [a * v for a, v in zip(basis(M, u), x, strict=False)] + [-M.exp(u[0])]
        )
        P.forall(
            space,
            lambda M, u, x: (
                [-a * v for a, v in zip(basis(M, u), x, strict=False)] + [M.exp(u[0]) + slack(M, u) - margin]
            ),
        )
        P.minimize(P.x[x[-1]], 0, 1)
    else:
        space, mean = P.interval(0, 1), rng.uniform(0.1, 0.9)
        mu = P.add(sip.Measure(space.index))
        for k, target in enumerate([1, mean, rng.choice([mean**2 - margin, mean + margin])]):
            P.moment(space, mu, lambda M, u, k=k: u[0] ** k, target)
        P.minimize(sip.integral(space.u[0] ** 3, mu), 0, 1)
    P.status = "infeasible"


def ray(sign):
    """Along (1, 1) the cost falls and the row changes by s(u) + margin: unbounded, or just not."""

    def family(P, rng):
        lo, hi, contacts, _, slack = line_data(rng, rng.choice(["poly", "trig", "exp", "kink"]))
        margin = 10.0 ** rng.randint(-5 if sign > 0 else -4, 0)
        P.notes.append(f"margin={margin:g}")
        space = P.interval(lo, hi, np.ravel(contacts))
        P.variable(), P.variable()
        P.forall(space, lambda M, u, x: [(1 + slack(M, u) + sign * margin) * x[0], -x[1], 1])
        P.row(lambda x: [x[1], -x[0], 0])
        P.minimize(-P.x[0], -1 / margin, 1 / margin)
        P.status, P.allowance = "unbounded" if sign > 0 else "optimal", P.allowance * max(1, 1e-3 / margin)

    return family


def thin(P, rng):
    """Feasible, though only just."""
    on_line(rng.choice(["poly", "trig", "exp", "kink"]))(P, rng, cut=10.0 ** rng.randint(-7, -2))


FAMILIES = {kind: on_line(kind) for kind in ("poly", "trig", "exp", "kink")} | {
    "box2": in_box(2),
    "box3": in_box(3),
    "ball": ball,
    "polytope": polytope,
    "region": region,
    "robust": robust,
    "half_line": half_line,
    "pinned": pinned,
    "spike": spike,
    "moments": moments,
    "game": game,
    "capped": capped,
    "norm": conic("norm"),
    "eigenvalue": conic("eigenvalue"),
    "integers": integers,
    "infeasible": infeasible,
    "thin": thin,
    "unbounded": ray(1),
    "long_ray": ray(-1),
    "pinned_loose": pinned_loose,
}
