"""A model with a planted answer, and the transforms that change how it is written but keep the answer known.

Data are written once, over a namespace M, and so serve both Pyomo and the independent check in NumPy.
"""

import itertools
import math
import random
from types import SimpleNamespace

import numpy as np
import pyomo.environ as pyo

import pyomo_sip as sip


def magnitude(z):
    """Like the three functions below, it carries a small imaginary part along as a derivative."""
    return z * np.sign(np.real(z))


def greatest(entries):
    entries = np.array(np.broadcast_arrays(*entries))
    tied = entries.real == entries.real.max(0)
    return (entries * tied).sum(0) / tied.sum(0)


def p_norm(entries, p):
    sizes = [magnitude(z) for z in entries]
    return greatest(sizes) if p == math.inf else sum(z**p for z in sizes) ** (1 / p)


def if_definite(f):
    def of_rows(rows):
        entries = np.stack(np.broadcast_arrays(*itertools.chain(*rows)), -1)
        matrix = entries.reshape(*entries.shape[:-1], len(rows), len(rows))
        return np.where(np.linalg.eigvalsh(matrix.real)[..., 0] > 0, f(matrix), np.nan)[()]

    return of_rows


PYOMO = SimpleNamespace(
    sin=pyo.sin,
    cos=pyo.cos,
    exp=pyo.exp,
    sqrt=pyo.sqrt,
    where=pyo.Expr_if,
    log=pyo.log,
    abs=abs,
    sum_squares=sip.sum_squares,
    norm=sip.norm,
    maximum=sip.maximum,
    minimum=sip.minimum,
    log_det=sip.log_det,
    trace_inverse=sip.trace_inverse,
)
NUMPY = SimpleNamespace(
    sin=np.sin,
    cos=np.cos,
    exp=np.exp,
    sqrt=np.sqrt,
    where=np.where,
    log=np.log,
    abs=magnitude,
    sum_squares=lambda entries: sum(z * z for z in entries),
    norm=p_norm,
    maximum=greatest,
    minimum=lambda entries: -greatest([-z for z in entries]),
    log_det=if_definite(lambda matrix: np.log(np.linalg.det(matrix))),
    trace_inverse=if_definite(lambda matrix: np.einsum("...ii", np.linalg.inv(matrix))),
)
TRANSFORMS = [
    "rows",
    "variables",
    "objective",
    "shift",
    "stretch",
    "duplicate",
    "redundant",
    "flip",
    "constant",
    "sides",
    "cutting_plane",
]
VALUE_ALLOWANCE = 1e-10  # Of the size of the objective's terms: the planted data are rounded to floats.
ROW_ALLOWANCE = 1e-9  # Of the size of a row's terms.


def dot(a, b):
    return sum(p * q for p, q in zip(a, b, strict=True))


class Problem:
    """Families speak of plain coordinates and variables. The transforms happen here."""

    def __init__(self, key, transforms):
        self.key, self.transforms = key, transforms
        self.m, self.names = pyo.ConcreteModel(), itertools.count()
        self.x, self.checks, self.options, self.notes = [], [], {}, []
        self.status, self.value, self.size = "optimal", None, 0.0
        self.objective, self.padding = None, 0  # The plain objective in NumPy, and what "redundant" adds.
        self.offset = (
            0  # The largest shift of a variable. The objective's terms grow with it, and so does tol.
        )
        self.local = False  # Whether it is not convex, and is solved locally.
        self.out_of_reach = False  # Whether SCIP's bound may be turned down.
        self.culprits = set()  # If the status is "refused", the error must name one of these components.
        self.shift = self.draw("shift").choice([1000.0, -1000.0, 7.3, 1e5]) if "shift" in transforms else 0.0
        self.stretch = self.draw("stretch").choice([1e-6, 1e-3, 1e3, 1e6]) if "stretch" in transforms else 1.0
        self.shift *= self.stretch  # So that the domain keeps enough floats.
        self.allowance = VALUE_ALLOWANCE + 1e-14 * abs(self.shift / self.stretch)
        if "cutting_plane" in transforms:
            self.options["method"] = "cutting_plane"

    def draw(self, *what):
        return random.Random(f"{self.key}/{what}")

    def factor(self, transform, *what):
        return 10.0 ** self.draw(transform, *what).randint(-6, 6) if transform in self.transforms else 1

    def add(self, component):
        self.m.add_component(f"{type(component).__name__.lower()}{next(self.names)}", component)
        return component

    def variable(self, bounds=(None, None), integer=False):
        scale = 1 if integer else self.factor("variables", len(self.x))
        bounds = tuple(None if end is None else end / scale for end in bounds)
        self.x.append(scale * self.add(pyo.Var(bounds=bounds, within=pyo.Integers if integer else pyo.Reals)))
        return len(self.x) - 1

    def moved(self, coordinate):
        return None if coordinate is None else self.shift + self.stretch * coordinate

    def index(self, domain, sample):
        """The index, its plain coordinates, and plain points (d, N) for the independent check."""
        index = self.add(sip.Index(domain))
        symbols = [index] if isinstance(domain, sip.Interval) else list(index)
        return SimpleNamespace(
            index=index, u=[(v - self.shift) / self.stretch for v in symbols], sample=sample
        )

    def interval(self, lo, hi, near=()):
        far = np.geomspace(1, 1e6, 500)
        line = np.linspace(-30 if lo is None else lo, 30 if hi is None else hi, 20001)
        sample = np.concatenate(
            [line, near, far[far > 30] if hi is None else [], -far[far > 30] if lo is None else []]
        )
        return self.index(sip.Interval(self.moved(lo), self.moved(hi)), sample[None])

    def relations(self, terms, what):
        """The row sum(terms) >= 0, written in one or more ways."""
        for copy in range(3 if "duplicate" in self.transforms else 1):
            k = self.factor("rows", what, copy)
            side = self.draw("sides", what, copy).randrange(3) if "sides" in self.transforms else 0
            if side == 0:
                yield sum(k * term for term in terms[:-1]) >= -k * terms[-1]
            else:
                yield -k * sum(terms) <= 0 if side == 1 else (0, k * sum(terms), None)

    def forall(self, space, row):
        """row(M, u, x) lists terms whose sum is nonnegative."""
        for relation in self.relations(row(PYOMO, space.u, self.x), len(self.checks)):
            self.add(sip.ForAll(space.index, expr=relation))

        def violation(x):
            terms = np.array(np.broadcast_arrays(*row(NUMPY, space.sample, x), space.sample[0]))[:-1]
            return np.max(-terms.sum(0)) / max(np.abs(terms).sum(0)[np.argmin(terms.sum(0))], 1)

        self.checks.append(violation)

    def row(self, row):
        for relation in self.relations(row(self.x), len(self.checks)):
            self.add(pyo.Constraint(expr=relation))
        self.checks.append(lambda x: -sum(row(x)) / max(sum(map(abs, row(x))), 1))

    def moment(self, space, measure, integrand, target, checked=True):
        for copy in range(2 if "duplicate" in self.transforms else 1):
            k = self.factor("rows", len(self.checks), copy)
            self.add(pyo.Constraint(expr=sip.integral(k * integrand(PYOMO, space.u), measure) == k * target))

        def violation(x):
            terms = integrand(NUMPY, self.points(measure)) * measure.atoms.masses
            return abs(terms.sum() - target) / max(np.abs(terms).sum(), 1)

        self.checks.append(violation if checked else lambda x: 0)

    def points(self, measure):
        return np.atleast_2d((np.asarray(measure.atoms.points).T - self.shift) / self.stretch)

    def minimize(self, expression, value, size):
        if "redundant" in self.transforms:  # An idle variable, a copy of another, and a pair that cancels.
            self.add(pyo.Var())
            y, z = self.add(pyo.Var()), self.add(pyo.Var(bounds=(0, None)))
            self.add(pyo.Constraint(expr=y == (self.x[0] if self.x else 1) + z))
            p, q = self.add(pyo.Var()), self.add(pyo.Var())
            self.add(pyo.Constraint(expr=p == q))
            expression, self.padding = expression + z + p - q, z + p - q
        k = self.factor("objective") * (-1 if "flip" in self.transforms else 1)
        constant = (
            self.draw("constant").choice([-value, 1e6, -3.7, 1e3]) * k if "constant" in self.transforms else 0
        )
        self.m.cost = pyo.Objective(
            expr=k * expression + constant, sense=pyo.minimize if k > 0 else pyo.maximize
        )
        self.value, self.size, self.constant = k * value + constant, abs(k) * max(size, 1), constant
        self.worth = k
