"""Small convex problems with closed-form values. Each builder gets variables x and an index t on [0, 1].

It returns the objective, which is minimised, and then any relations, which hold for all t.
"""

import math
from typing import NamedTuple

import numpy as np
import pyomo.environ as pyo
from pyomo.environ import cos, exp, log, sin, sqrt

import pyomo_sip as sip

E, PI = math.e, math.pi


class Problem(NamedTuple):
    count: int
    value: float
    build: object
    bounds: tuple = (None, None)
    conic: bool = True
    """Whether it has a dual model."""

    def model(self, units=1.0, worth=1.0):
        """With variables in these units, and the objective times `worth`."""
        m = pyo.ConcreteModel()
        m.t = sip.Index(sip.Interval(0, 1))
        units = np.resize(units, self.count).tolist()
        m.x = pyo.Var(range(self.count), bounds=lambda m, k: [b and b / units[k] for b in self.bounds])
        cost, *rows = self.build(
            [x if u == 1 else u * x for u, x in zip(units, m.x.values(), strict=True)], m.t
        )
        m.cost = pyo.Objective(expr=worth * cost)
        m.rows = sip.ForAll(m.t, range(len(rows)), rule=dict(enumerate(rows)))
        return m


def above(x, t):
    """The sum of the variables is at least 2, as a for-all with its contact inside the interval."""
    return sum(x) >= 2 * sin(3 * t)


def matrix(x):
    return [[x[0], x[2]], [x[2], x[1]]]


POSITIVE = 0, None
FINITE_TERMS = {
    "squares": Problem(2, 2, lambda x, t: (x[0] ** 2 + x[1] ** 2, above(x, t))),
    "products": Problem(2, 3, lambda x, t: (x[0] * x[0] + x[0] * x[1] + x[1] * x[1], above(x, t))),
    "difference of squares": Problem(
        2, 1, lambda x, t: (x[0] ** 2 + x[1] ** 2 - (x[0] + x[1]) ** 2 / 4, above(x, t))
    ),
    "singular quadratic": Problem(
        2,
        0.04,
        lambda x, t: (0.01 * x[0] ** 2 + 0.06 * x[0] * x[1] + 0.09 * x[1] ** 2, x[0] + 3 * x[1] >= 2 * t),
    ),
    "product of sums": Problem(1, -0.25, lambda x, t: ((x[0] - 1) * (x[0] - 2), x[0] >= t)),
    "concave quadratic": Problem(1, -1.5, lambda x, t: (-x[0], x[0] * (2 - x[0]) >= 0.75 * t)),
    "fourth power": Problem(2, 2, lambda x, t: (x[0] ** 4 + x[1] ** 4, above(x, t))),
    "cube": Problem(2, 2, lambda x, t: (x[0] ** 3 + x[1] * x[1] * x[1], above(x, t)), POSITIVE),
    "cube of negatives": Problem(1, 8, lambda x, t: (-(x[0] ** 3), x[0] <= -2 * t), (None, 0)),
    "power 1.5": Problem(2, 2, lambda x, t: (x[0] ** 1.5 + x[1] * sqrt(x[1]), above(x, t))),
    "power 1.5 at 0": Problem(1, 1, lambda x, t: (x[0] ** 1.5 + x[0] + 1, x[0] >= -1 - t)),
    "power of abs": Problem(2, 2, lambda x, t: (abs(x[0]) ** 2.5 + abs(x[1]) ** 2.5, above(x, t))),
    "power 20": Problem(1, 3.0**20, lambda x, t: (x[0] ** 20, x[0] >= 3 * t)),
    "root": Problem(2, -2, lambda x, t: (-sqrt(x[0]) - sqrt(x[1]), (x[0] + x[1]) * t <= 2)),
    "cube root": Problem(2, -2, lambda x, t: (-(x[0] ** (1 / 3)) - x[1] ** (1 / 3), (x[0] + x[1]) * t <= 2)),
    "reciprocal": Problem(1, 4, lambda x, t: (x[0] + 4 / x[0], x[0] >= t), POSITIVE),
    "reciprocal of negatives": Problem(1, 4, lambda x, t: (-x[0] - 4 / x[0], x[0] <= -t), (None, 0)),
    "inverse square": Problem(1, 3, lambda x, t: (2 * x[0] + x[0] ** -2, x[0] >= t / 2), POSITIVE),
    "inverse root": Problem(1, 3, lambda x, t: (x[0] + 2 / sqrt(x[0]), x[0] >= t / 2)),
    "exp": Problem(2, 2 * E, lambda x, t: (exp(x[0]) + exp(x[1]), above(x, t))),
    "exp far up": Problem(1, math.exp(60), lambda x, t: (exp(x[0]), x[0] >= 60 * t)),
    "exp far down": Problem(1, math.exp(-60), lambda x, t: (exp(x[0]), x[0] >= t - 61)),
    "exp shifted": Problem(1, -999, lambda x, t: (exp(x[0] - 1000) - x[0], x[0] >= t)),
    "exp that is idle": Problem(
        2, 1 + math.exp(-50), lambda x, t: (x[0] + exp(x[1]), x[0] >= t, x[1] >= -50 - t)
    ),
    "power of 2": Problem(2, 4, lambda x, t: (2 ** x[0] + 2 ** x[1], above(x, t))),
    "cosh": Problem(2, 2 * math.cosh(1), lambda x, t: (pyo.cosh(x[0]) + pyo.cosh(x[1]), above(x, t))),
    "log": Problem(2, -2 * math.log(3), lambda x, t: (-log(x[0]) - log(x[1]), (x[0] + x[1]) * t <= 6)),
    "log10": Problem(1, -2, lambda x, t: (-pyo.log10(x[0]), x[0] * t <= 100)),
    "entropy": Problem(2, -math.log(2), lambda x, t: (sum(p * log(p) for p in x), x[0] + x[1] >= t)),
    "log sum exp": Problem(2, 1 + math.log(2), lambda x, t: (log(exp(x[0]) + exp(x[1])), above(x, t))),
    "softplus": Problem(1, math.log(2), lambda x, t: (log(1 + exp(x[0])) - x[0] / 2, x[0] >= -1 - t)),
    "square over linear": Problem(2, 4, lambda x, t: (x[0] ** 2 / x[1] + x[1], x[0] >= 2 * t), POSITIVE),
    "exp of a square": Problem(1, math.exp(4), lambda x, t: (exp(x[0] ** 2), x[0] >= 2 * t)),
    "log of a concave": Problem(1, -math.log(0.75), lambda x, t: (-log(1 - x[0] ** 2), 2 * x[0] >= t)),
    "square of a positive": Problem(1, 4, lambda x, t: ((1 + x[0] ** 2) ** 2, x[0] >= t)),
    "square by bounds": Problem(1, (E - 1) ** 2, lambda x, t: ((exp(x[0]) - 1) ** 2, x[0] >= t), POSITIVE),
    "reciprocal by bounds": Problem(1, 1 / 3.75, lambda x, t: (1 / (4 - x[0] ** 2), 2 * x[0] >= t), (-1, 1)),
    "hinge squared": Problem(1, 0.75, lambda x, t: (sip.maximum(1 - x[0], 0) ** 2 + x[0], x[0] >= -t)),
    "abs": Problem(2, 4, lambda x, t: (abs(x[0] + 1) + 2 * abs(x[1] + 1), above(x, t))),
    "maximum": Problem(2, 1, lambda x, t: (sip.maximum(x[0], x[1] ** 2, -3), above(x, t))),
    "minimum": Problem(2, -1, lambda x, t: (-sip.minimum(x[0], sqrt(x[1])), (x[0] + x[1]) * t <= 2)),
    "norm 1": Problem(2, 2, lambda x, t: (sip.norm(x, 1), above(x, t))),
    "norm 1.5": Problem(2, 2 ** (2 / 3), lambda x, t: (sip.norm(x, 1.5), above(x, t))),
    "norm 2": Problem(2, 2**0.5, lambda x, t: (sip.norm(x), above(x, t))),
    "norm 3": Problem(3, 2 ** (1 / 3), lambda x, t: (sip.norm(x, 3), above(x[:2], t))),
    "norm inf": Problem(2, 1, lambda x, t: (sip.norm(x, math.inf), above(x, t))),
    "norm squared": Problem(2, 2, lambda x, t: (sip.norm(x) ** 2, above(x, t))),
    "root of squares": Problem(2, 3**0.5, lambda x, t: (sqrt(x[0] ** 2 + x[1] ** 2 + 1), above(x, t))),
    "root of a quadratic": Problem(
        2, 3**0.5, lambda x, t: (sqrt(x[0] ** 2 + x[0] * x[1] + x[1] ** 2), above(x, t))
    ),
    "root of cubes": Problem(
        2, 2 ** (1 / 3), lambda x, t: (sum(abs(e) ** 3 for e in x) ** (1 / 3), above(x, t))
    ),
    "two norms": Problem(2, 5, lambda x, t: (sip.norm(x) + sip.norm([x[0] - 3, x[1] - 4]), x[0] >= t)),
    "eigenvalue": Problem(
        3, -1, lambda x, t: (-sip.min_eigenvalue(matrix(x)), (x[0] + x[1]) * t <= 4, x[2] >= t)
    ),
    "log det": Problem(
        3, -math.log(3), lambda x, t: (-sip.log_det(matrix(x)), (x[0] + x[1]) * t <= 4, x[2] >= t)
    ),
    "trace inverse": Problem(
        3, 4 / 3, lambda x, t: (sip.trace_inverse(matrix(x)), (x[0] + x[1]) * t <= 4, x[2] >= t)
    ),
    "value 0": Problem(2, 0, lambda x, t: ((x[0] - 3) ** 2 + (x[1] - 1) ** 2, above(x, t))),
}
FOR_ALLS = {
    "weighted square": Problem(1, -2, lambda x, t: (-x[0], sin(PI * t) * x[0] ** 2 <= 4)),
    "weight 0 by rounding": Problem(1, -2, lambda x, t: (-x[0], -sin(PI * (1 + t)) * x[0] ** 2 <= 4)),
    "weighted exps": Problem(2, -2, lambda x, t: (-x[0] - x[1], t * exp(x[0]) + (1 - t) * exp(x[1]) <= E)),
    "moving square": Problem(2, 0.25, lambda x, t: (x[1], (x[0] - t) ** 2 <= x[1])),
    "moving squares": Problem(3, 0.5, lambda x, t: (x[2], (x[0] - t) ** 2 + (x[1] + t) ** 2 <= x[2])),
    "exp of a multiple": Problem(1, -math.log(3), lambda x, t: (-x[0], exp(x[0] * sin(3 * t)) <= 3)),
    "moving log": Problem(1, E + 1, lambda x, t: (x[0], log(x[0] - sin(3 * t)) >= 1)),
    "moving reciprocal": Problem(1, 2.5, lambda x, t: (x[0], 1 / (x[0] - sin(3 * t)) <= 2 / 3), (1, None)),
    "moving power": Problem(2, 0.125, lambda x, t: (x[1], abs(x[0] - t) ** 3 <= x[1])),
    "moving maximum": Problem(2, 0.5, lambda x, t: (x[1], sip.maximum(x[0] - t, t - x[0], -1) <= x[1])),
    "two absolute values": Problem(3, 1, lambda x, t: (x[2], abs(x[0] - t) + abs(x[1] - t) <= x[2])),
    "relative error": Problem(2, math.tanh(0.5), lambda x, t: (x[1], abs(x[0] - exp(t)) / exp(t) <= x[1])),
    "weighted norm": Problem(1, -0.75, lambda x, t: (-x[0], (1 + t) * sip.norm([x[0], 1]) <= 2.5)),
    "weighted moving square": Problem(1, -2.0, lambda x, t: (-x[0], (1 + t) * (x[0] * t) ** 2 <= 8)),
    "unlike weights": Problem(1, -1, lambda x, t: (-x[0], t * (x[0] + t) ** 2 + (x[0] * t) ** 2 <= 5)),
    "branches": Problem(
        1, -1, lambda x, t: (-x[0], pyo.Expr_if(t <= 0.5, x[0] ** 2, 2 * exp(x[0] - 1)) <= 2)
    ),
    "two exps": Problem(
        2,
        2 * math.cosh(0.5),
        lambda x, t: (x[1], exp(x[0] - sin(3 * t)) + exp(sin(3 * t) - x[0]) <= x[1]),
        conic=False,
    ),
    "exps and a square": Problem(
        1, -1, lambda x, t: (-x[0], exp(x[0] * sin(3 * t)) + (x[0] * sin(3 * t)) ** 2 <= E + 1), conic=False
    ),
    "moving root": Problem(1, 5, lambda x, t: (x[0], sqrt(x[0] - sin(3 * t)) >= 2), conic=False),
    "moving logs": Problem(
        2, 2 + 2 * E, lambda x, t: (x[0] + x[1], sum(log(e - sin(3 * t)) for e in x) >= 2), conic=False
    ),
    "moving norm 3": Problem(
        3, 0.5 * 2 ** (1 / 3), lambda x, t: (x[2], sip.norm([x[0] - t, x[1] - t], 3) <= x[2]), conic=False
    ),
    "moving matrix": Problem(
        2, -2, lambda x, t: (-x[0] - x[1], x[0] ** 2 + sin(3 * t) * x[0] * x[1] + x[1] ** 2 <= 3), conic=False
    ),
    "moving log det": Problem(
        1,
        2,
        lambda x, t: (x[0], sip.log_det([[x[0], sin(3 * t)], [sin(3 * t), x[0]]]) >= math.log(3)),
        conic=False,
    ),
    "nested": Problem(
        2, math.exp(0.25), lambda x, t: (x[1], exp((x[0] - sin(3 * t)) ** 2) <= x[1]), conic=False
    ),
    "root of a concave": Problem(
        1, -0.6, lambda x, t: (-x[0], sqrt(1 - (x[0] * sin(3 * t)) ** 2) >= 0.8), conic=False
    ),
    "contact that moves": Problem(
        2,
        -1,
        lambda x, t: (
            -(x[0] * cos(0.7) + x[1] * sin(0.7)),
            exp(x[0] * cos(t) + x[1] * sin(t)) + exp(2 * (x[0] * cos(t) + x[1] * sin(t))) <= E + E * E,
        ),
        conic=False,
    ),
}
PROBLEMS = FINITE_TERMS | FOR_ALLS
