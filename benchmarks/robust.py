"""Times robust linear programs: `sip.solve` beside CVXPY on a counterpart that was derived by hand.

Each maximises c x over -1 <= x <= 1, with rows (a + d u) x <= b for every u of a box, a ball or a budget set.
Both times run from the arrays of data to the answer, so they include building the model, and ours a proof.
Each figure is the least CPU time of three rounds, in which the contestants take turns.
"""

import math
import statistics
import time
import warnings

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo

import pyomo_sip as sip

RADIUS, BUDGET, ROUNDS = 2, 5, 3
SHAPES = (3, 2000), (100, 100), (300, 100)


def data(rows, n):
    rng = np.random.default_rng(0)
    gain, nominal = rng.standard_normal(n), rng.standard_normal((rows, n))
    return gain, nominal, abs(nominal) / 10, rng.uniform(5, 10, rows)


def ours(kind, gain, nominal, spread, limits):
    m, centre, a, d = pyo.ConcreteModel(), np.zeros(len(gain)), nominal.tolist(), spread.tolist()
    if kind == "box":
        m.u = sip.Index(sip.Box([(-1, 1)] * len(gain)))
    else:
        m.u = sip.Index(sip.Ball(centre, RADIUS) if kind == "ball" else sip.Budget(centre, 1, BUDGET))
    m.x = pyo.Var(range(len(gain)), bounds=(-1, 1))
    m.gain = pyo.Objective(expr=gain @ m.x, sense=pyo.maximize)

    @m.ForAll(m.u, range(len(limits)))
    def rows(m, i):
        return sum((a[i][j] + d[i][j] * m.u[j]) * m.x[j] for j in m.x) <= limits[i]

    result = sip.solve(m)
    if result.status != "optimal" or not result.proved:
        raise RuntimeError(f"{kind}: {result}")
    return result.objective


def by_hand(kind, gain, nominal, spread, limits):
    x, more = cp.Variable(len(gain), bounds=[-1, 1]), []
    if kind == "box":
        protection = spread @ cp.abs(x)
    elif kind == "ball":
        protection = RADIUS * cp.norm(cp.multiply(spread, x[None]), axis=1)
    else:
        level, excess = cp.Variable(len(limits), nonneg=True), cp.Variable(spread.shape, nonneg=True)
        protection = BUDGET * level + cp.sum(excess, axis=1)
        more = [cp.multiply(spread, cp.abs(x)[None]) <= level[:, None] + excess]
    problem = cp.Problem(cp.Maximize(gain @ x), [nominal @ x + protection <= limits, *more])
    with warnings.catch_warnings(action="ignore"):  # Of reduced accuracy; the values are compared.
        return problem.solve(canon_backend=cp.SCIPY_CANON_BACKEND)


def main():
    print(f"{'set':8}{'rows':>6}{'n':>6}{'CVXPY, s':>10}{'ours, s':>10}{'ratio':>8}")
    ratios = []
    for kind, (rows, n) in ((kind, shape) for kind in ("box", "ball", "budget") for shape in SHAPES):
        arrays, seconds, values = data(rows, n), {by_hand: math.inf, ours: math.inf}, []
        for run in [*seconds] * ROUNDS:
            start = time.process_time()
            values.append(run(kind, *arrays))
            seconds[run] = min(seconds[run], time.process_time() - start)
        if np.ptp(values) > 1e-6 * abs(values[0]):
            raise RuntimeError(f"The values of {kind} {rows} x {n} differ: {values}")
        ratios.append(seconds[ours] / seconds[by_hand])
        print(
            f"{kind:8}{rows:6}{n:6}{seconds[by_hand]:10.2f}{seconds[ours]:10.2f}{ratios[-1]:8.1f}", flush=True
        )
    print(f"Geometric mean {statistics.geometric_mean(ratios):.1f}, worst {max(ratios):.1f}")


if __name__ == "__main__":
    main()
