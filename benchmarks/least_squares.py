"""Times a tall least-squares fit under a band for all t: `sip.solve` beside CVXPY with the band on a grid.

A Chebyshev series of degree 10 is fitted to 5,000 noisy points, and must stay within [-1, 1] on [0, 1]. Each
time runs from the arrays of data to the answer, so it includes building the model. Ours includes a proof.
CVXPY is given Clarabel, since its default, OSQP, stops at its iteration limit. The finer grid is that of
`race.py`. Each figure is the least CPU time of five rounds, in which the contestants take turns.
"""

import math
from functools import partial

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
from numpy.polynomial.chebyshev import Chebyshev, chebvander
from race import timed

import pyomo_sip as sip

DEGREE, SAMPLES, GRIDS = 10, 5000, (1000, 10_000)


def data():
    rng = np.random.default_rng(0)
    t = rng.random(SAMPLES)
    return chebvander(2 * t - 1, DEGREE), np.tanh(20 * (t - 0.5)) + 0.1 * rng.standard_normal(SAMPLES)


def ours(arrays):
    basis, y = arrays
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(0, 1))
    m.x = pyo.Var(range(DEGREE + 1))
    m.cost = pyo.Objective(expr=sip.sum_squares(basis @ m.x - y))
    m.band = sip.ForAll(m.t, expr=abs(np.array(sip.chebyshev(m.t, DEGREE)) @ m.x) <= 1)
    result = sip.solve(m)
    if result.status != "optimal" or not result.proved:
        raise RuntimeError(f"sip.solve: {result}")
    return result.objective, [x.value for x in m.x.values()]


def on_a_grid(points, arrays):
    basis, y = arrays
    x, fit = cp.Variable(DEGREE + 1), chebvander(np.linspace(-1, 1, points), DEGREE)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(basis @ x - y)), [fit @ x <= 1, fit @ x >= -1])
    problem.solve(solver=cp.CLARABEL)
    if problem.status != cp.OPTIMAL:
        raise RuntimeError(f"CVXPY: {problem.status}")
    return problem.value, x.value


def violation(coefficients):
    """By how much the series leaves the band, from its ends and the roots of its derivative."""
    series = Chebyshev(coefficients)
    return max(abs(series(np.r_[-1, series.deriv().roots().real.clip(-1, 1), 1])).max() - 1, 0)


def main():
    runs = {"sip.solve": ours, **{f"CVXPY, {n:,} points": partial(on_a_grid, n) for n in GRIDS}}
    seconds, answers = dict.fromkeys(runs, math.inf), {}
    for _ in range(5):
        for who, run in runs.items():
            spent, answers[who] = timed(run, data)
            seconds[who] = min(seconds[who], spent)
    print(f"{'':22}{'s':>8}{'value':>16}{'violation':>12}{'our time / this':>18}")
    for who, (value, coefficients) in answers.items():
        ratio = seconds["sip.solve"] / seconds[who]
        print(f"{who:22}{seconds[who]:8.3f}{value:16.9f}{violation(coefficients):12.1e}{ratio:18.2f}")


if __name__ == "__main__":
    main()
