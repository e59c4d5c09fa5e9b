"""Nonconvex semi-infinite problems from the literature, for the tests and for a benchmark.

Each is written once, over a namespace M, and so serves both Pyomo and NumPy. Each value was recomputed with
SciPy, from many starts on a fine grid with the worst points refined, or is a closed form.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import pyomo.environ as pyo

import pyomo_sip as sip


class Published(NamedTuple):
    """Minimise cost(M, x) subject to rows(M, x, t) <= 0 and equalities(M, x, t) == 0 for all t.

    t ranges over the `interval`, or without one over the disc with the centre x[:2] and the radius x[2].
    """

    source: str
    value: float
    digits: int
    bounds: list
    interval: tuple | None
    cost: Callable
    rows: Callable
    equalities: Callable = lambda M, x, t: []

    def model(self):
        m = pyo.ConcreteModel()
        m.x = pyo.Var(range(len(self.bounds)), bounds=lambda m, i: self.bounds[i])
        x = list(m.x.values())
        m.t = sip.Index(sip.Interval(*self.interval) if self.interval else sip.Ball(x[:2], x[2]))
        m.cost = pyo.Objective(expr=self.cost(pyo, x))
        rows = [row <= 0 for row in self.rows(pyo, x, m.t)]
        m.rows = sip.ForAll(m.t, expr=rows + [row == 0 for row in self.equalities(pyo, x, m.t)])
        return m


PUBLISHED = {
    "watson_2": Published(
        "Watson (1983), problem 2, as in Mitsos's test set",
        0.1944660112501051,
        13,
        [(-1000, 1000)] * 2,
        (0, 1),
        lambda M, x: x[0] ** 2 / 3 + x[1] ** 2 + x[0] / 2,
        lambda M, x, t: [(1 - x[0] ** 2 * t**2) ** 2 - x[0] * t**2 - x[1] ** 2 + x[1]],
    ),
    "watson_3": Published(
        "Watson (1983), and Coope and Watson (1985), problem 3",
        5.33468728,
        9,
        [(-10, 10)] * 3,
        (0, 1),
        lambda M, x: x[0] ** 2 + x[1] ** 2 + x[2] ** 2,
        lambda M, x, t: [x[0] + x[1] * M.exp(x[2] * t) + M.exp(2 * t) - 2 * M.sin(4 * t)],
    ),
    "watson_14": Published(
        "Watson (1983), and Coope and Watson (1985), problem 14",
        2.2,
        13,
        [(-10, 10)] * 2,
        (0, 1),
        lambda M, x: 1.1**2 * M.exp(x[0]) + M.exp(x[1]),
        lambda M, x, t: [t - M.exp(x[0] + x[1])],
    ),
    "mitsos_dp": Published(
        "Mitsos's test set, problem DP",
        8.0,
        13,
        [(0, 6)],
        (2, 6),
        lambda M, x: 10 - x[0],
        lambda M, x, t: [t**2 / (1 + M.exp(-40 * (x[0] - t))) + x[0] - t - 2],
    ),
    "oet4": Published(
        "Oettershagen (1982); OET4 in CUTEst. The bound on x[2] keeps the pole out of the interval",
        0.004295465296,
        9,
        [(-10, 10), (-10, 10), (-0.9, 10), (0, 10)],
        (0, 1),
        lambda M, x: x[3],
        lambda M, x, t: [abs(M.exp(t) - (x[0] + x[1] * t) / (1 + x[2] * t)) - x[3]],
    ),
    "pyros_matching": Published(
        "The tests of Pyomo's PyROS, after Leyffer and others (2020)",
        6.039431390015108,
        12,
        [(0, 100)] * 2,
        (0.25, 2),
        lambda M, x: (x[0] - 4) ** 2 + (x[1] - 1) ** 2,
        lambda M, x, u: [x[0] * M.sqrt(u) - u * x[1] - 2],
        lambda M, x, u: [u**2 * (x[1] - 1) + u * (x[0] ** 3 + 0.5) - 5 * u * x[0] * x[1] + u * (x[0] + 2)],
    ),
    "centering_disc": Published(
        "Stein and Still (2003), design centring with a disc",
        -1.8606473451,
        10,
        [(-1, 7), (-1, 1), (0, 2)],
        None,
        lambda M, x: -math.pi * x[2] ** 2,
        lambda M, x, y: [-y[0] - y[1] ** 2, y[0] / 4 + y[1] - 0.75, -1 - y[1]],
    ),
}
