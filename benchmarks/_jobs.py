"""Ten problems, each as a Pyomo model and as an expert's NumPy and highspy exchange loop tuned for it."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import highspy
import numpy as np
import pyomo.environ as pyo
from numpy.polynomial.chebyshev import chebvander
from scipy import ndimage, optimize, signal

import pyomo_sip as sip

TOL = 1e-9


def mesh(box, k):
    return np.stack(np.meshgrid(*[np.linspace(*side, k) for side in box], indexing="ij"), -1).reshape(
        -1, len(box)
    )


def master(cost, lower, upper):
    highs = highspy.Highs()
    options = {"output_flag": False, "presolve": "off", "simplex_scale_strategy": 0}
    for name, value in (
        options | {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    ).items():
        highs.setOptionValue(name, value)
    n = len(cost)
    highs.addVars(n, np.full(n, lower), np.full(n, upper))
    highs.changeColsCost(n, np.arange(n, dtype=np.int32), cost)
    return highs


def add_rows(highs, A, b):
    m, n = A.shape
    starts, columns = np.arange(m, dtype=np.int32) * n, np.tile(np.arange(n, dtype=np.int32), m)
    highs.addRows(m, b, np.full(m, np.inf), m * n, starts, columns, A.ravel())


@dataclass
class Fit:
    """Least z with |basis y - target| <= z or, given a cost, least cost y with basis y >= target."""

    value: float
    boxes: list
    basis: Callable  # points -> matrix
    target: Callable  # points -> vector
    symbolic: Callable  # (index, number of the box) -> (basis, target) as Pyomo expressions
    cost: np.ndarray | None = None
    remez: Callable | None = None

    def __post_init__(self):
        self.boxes = [np.array(box, float).reshape(-1, 2) for box in self.boxes]
        self.d, self.n = len(self.boxes[0]), self.basis(self.boxes[0].T).shape[1]
        self.signs = [1, -1] if self.cost is None else [1]
        self.c = np.r_[np.zeros(self.n), 1.0] if self.cost is None else np.array(self.cost, float)

    def model(self):
        m = pyo.ConcreteModel()
        m.x = pyo.Var(range(len(self.c)))
        m.objective = pyo.Objective(expr=sum(c * m.x[i] for i, c in enumerate(self.c.tolist()) if c))
        for k, box in enumerate(self.boxes):
            sides = [tuple(side) for side in box.tolist()]
            m.add_component(
                f"t{k}", t := sip.Index(sip.Interval(*sides[0]) if self.d == 1 else sip.Box(sides))
            )
            basis, target = self.symbolic(t, k)
            error = sum(m.x[i] * b for i, b in enumerate(basis)) - target
            rows = [error <= m.x[self.n], -error <= m.x[self.n]] if self.cost is None else [error >= 0]
            for j, row in enumerate(rows):
                m.add_component(f"row{k}_{j}", sip.ForAll(t, expr=row))
        return m

    def points(self, count):
        if self.d > 1:
            return mesh(self.boxes[0], round(count ** (1 / self.d)))
        lengths = np.array([np.ptp(box) for box in self.boxes])
        return np.concatenate(
            [mesh(b, round(count * w)) for b, w in zip(self.boxes, lengths / lengths.sum(), strict=True)]
        )

    def rows(self, t, s):
        A = s[:, None] * self.basis(t)
        return (np.c_[A, np.ones(len(t))] if self.cost is None else A), s * self.target(t)

    def signed(self, t):
        return np.tile(t, (len(self.signs), 1)), np.repeat(self.signs, len(t))

    def grid(self):
        A, b = self.rows(*self.signed(self.points(10_000)))
        return optimize.linprog(self.c, -A, -b, bounds=(None, None)).fun

    def hand(self):
        highs = master(self.c, -np.inf, np.inf)
        kept_t, kept_s = self.signed(self.points({1: 2 * self.n + 2, 2: 100, 3: 125}[self.d]))
        add_rows(highs, *self.rows(kept_t, kept_s))
        k = {1: max(200, 10 * self.n), 2: 61, 3: 21}[self.d]
        scans = [(box, t, self.basis(t), self.target(t)) for box in self.boxes for t in [mesh(box, k)]]
        for _ in range(200):
            highs.run()
            solution = highs.getSolution()
            x = np.array(solution.col_value)
            y, z = x[: self.n], x[-1] if self.cost is None else 0.0
            starts = []
            for (box, t, B, f), sign in itertools.product(scans, self.signs):
                R = (sign * (f - B @ y)).reshape([k] * self.d)
                peaks = t[
                    ((ndimage.maximum_filter(R, 3, mode="nearest") == R) & (z - 0.2 * np.ptp(R) < R)).ravel()
                ]
                starts.append((peaks, np.full(len(peaks), sign), np.tile(box, (len(peaks), 1, 1))))
            if self.d > 1:
                active = np.array(solution.row_dual) != 0
                starts.append((kept_t[active], kept_s[active], np.tile(self.boxes[0], (active.sum(), 1, 1))))
            t, s, boxes = map(np.concatenate, zip(*starts, strict=True))

            def violation(trial, s=s, y=y, z=z):
                flat = trial.reshape(-1, self.d)
                return s[:, None] * (self.target(flat) - self.basis(flat) @ y).reshape(len(trial), -1) - z

            t, v = (zoom if self.d == 1 else newton)(violation, t, boxes[:, :, 0], boxes[:, :, 1], k)
            if v.max() <= TOL:
                return self.c @ x
            new = np.flatnonzero(v > TOL / 4)
            if self.d > 1:
                new = new[np.unique(np.c_[t[new].round(6), s[new]], axis=0, return_index=True)[1]]
            add_rows(highs, *self.rows(t[new], s[new]))
            kept_t, kept_s = np.r_[kept_t, t[new]], np.r_[kept_s, s[new]]
        raise RuntimeError("the hand loop did not converge")


def best_of(violation, trial):
    values = violation(trial)
    return trial[np.arange(len(trial)), values.argmax(1)], values.max(1)


def zoom(violation, t, lo, hi, k):
    steps, width = mesh([[-1, 1]], 17), (hi - lo)[:, None] / (k - 1)
    for _ in range(5):
        t, v = best_of(violation, np.clip(t[:, None] + width * steps, lo[:, None], hi[:, None]))
        width = width / 8
    return t, v


def newton(violation, t, lo, hi, k):
    d = t.shape[1]
    S = mesh([[-1, 1]] * d, 3)
    fit = np.linalg.pinv(np.c_[np.ones(len(S)), S, 0.5 * (S[:, :, None] * S[:, None]).reshape(len(S), -1)])
    for _ in range(5):
        q = violation(t[:, None] + 1e-4 * S) @ fit.T
        G, H = q[:, 1 : 1 + d] / 1e-4, q[:, 1 + d :].reshape(-1, d, d) / 1e-8
        free = ~(((t <= lo) & (G < 0)) | ((t >= hi) & (G > 0)))
        e, V = np.linalg.eigh(H * free[:, :, None] * free[:, None])
        step = free * np.einsum("nij,nj,nkj,nk->ni", V, 1 / np.maximum(abs(e), 1e-6), V, G * free)
        trial = t[:, None] + np.array([0, 0.01, 0.1, 0.5, 1, 4])[:, None] * step[:, None]
        t, v = best_of(violation, np.clip(trial, lo[:, None], hi[:, None]))
    return t, v


class Robust:
    """50 variables in [-1, 1] and 20 rows, each affine in a point of a 30-dimensional unit ball."""

    remez = grid = None

    def __init__(self, value, norm):
        r = np.random.default_rng(0)
        self.value, self.norm = value, norm
        self.c, self.A = r.standard_normal(50), r.standard_normal((20, 50))
        self.P, self.b = 0.05 * r.standard_normal((20, 50, 30)), r.uniform(1, 2, 20)
        self.Q = 0.02 * r.standard_normal((20, 30))

    def model(self):
        m = pyo.ConcreteModel()
        m.x = pyo.Var(range(50), bounds=(-1, 1))
        m.u = sip.Index(sip.Ball([0] * 30, 1) if self.norm == 2 else sip.Box([(-1, 1)] * 30))
        m.objective = pyo.Objective(expr=sum(c * m.x[j] for j, c in enumerate(self.c.tolist())))

        def affine(constant, slopes):
            return float(constant) + sum(a * m.u[k] for k, a in enumerate(slopes.tolist()))

        def row(m, i):
            return sum(affine(self.A[i, j], self.P[i, j]) * m.x[j] for j in range(50)) <= affine(
                self.b[i], self.Q[i]
            )

        m.rows = sip.ForAll(m.u, range(20), rule=row)
        return m

    def hand(self):
        highs = master(self.c, -1.0, 1.0)
        while True:
            highs.run()
            x = np.array(highs.getSolution().col_value)
            W = np.einsum("ijk,j->ik", self.P, x) - self.Q
            U = W / np.linalg.norm(W, axis=1, keepdims=True) if self.norm == 2 else np.sign(W)
            A, b = self.A + np.einsum("ijk,ik->ij", self.P, U), self.b + (self.Q * U).sum(1)
            violated = A @ x - b > TOL
            if not violated.any():
                return self.c @ x
            add_rows(highs, -A[violated], -b[violated])


def chebyshev(t, degree):
    terms = [1, t]
    while len(terms) <= degree:
        terms.append(2 * t * terms[-1] - terms[-2])
    return terms


def polynomial_fit(value, d, degree, target):
    powers = np.array([e for e in itertools.product(range(degree + 1), repeat=d) if sum(e) <= degree])

    def symbolic(t, _):
        u = [t] if d == 1 else [t[k] for k in range(d)]
        terms = [chebyshev(side, degree) for side in u]
        return [math.prod(terms[k][p] for k, p in enumerate(e)) for e in powers], target(pyo, *u)

    def basis(t):
        return math.prod(chebvander(t[:, k], degree)[:, powers[:, k]] for k in range(d))

    return Fit(value, [[[-1, 1]] * d], basis, lambda t: target(np, *t.T), symbolic)


def low_pass(value, taps, stop):
    n = taps // 2 + 1
    return Fit(
        value,
        [[0, 0.2], [stop, 0.5]],
        lambda t: chebvander(np.cos(2 * np.pi * t[:, 0]), n - 1),
        lambda t: 1.0 * (t[:, 0] <= 0.2),
        lambda t, band: ([1] + [pyo.cos(2 * math.pi * k * t) for k in range(1, n)], 1 - band),
        remez=lambda: signal.remez(taps, [0, 0.2, stop, 0.5], [1, 0], grid_density=1024),
    )


def majorant(value, end, moments, target):
    n = len(moments)
    return Fit(
        value,
        [[0, end]],
        lambda t: np.vander(t[:, 0], n, True),
        lambda t: target(np, t[:, 0]),
        lambda t, _: ([t**k for k in range(n)], target(pyo, t)),
        cost=moments,
    )


JOBS = {
    "tan-3": majorant(0.6490420932966572, 1, [1, 1 / 2, 1 / 3], lambda f, t: f.tan(t)),
    "call-price": majorant(
        0.2825177756858465,
        4,
        [1, 8 / 7, 12 / 7, 64 / 21, 128 / 21],
        lambda f, t: (t - 1.2 + abs(t - 1.2)) / 2,
    ),
    "runge-20": polynomial_fit(0.009039331100, 1, 20, lambda f, t: 1 / (1 + 25 * t**2)),
    "fir-101": low_pass(0.001530189633, 101, 0.23),
    "fir-401": low_pass(0.000291544044, 401, 0.21),
    "fir-1001": low_pass(0.00028588071, 1001, 0.204),
    "surface-2d": polynomial_fit(
        0.0600864593, 2, 6, lambda f, u, v: f.exp(-(u**2) - v**2) * f.cos(3 * u + v)
    ),
    "volume-3d": polynomial_fit(0.015889043452, 3, 3, lambda f, u, v, w: f.log(4 + u + v * w)),
    "robust-box": Robust(-15.25621738218325, np.inf),
    "robust-ball": Robust(-31.958044304, 2),
}
