"""Time and memory of `sip.solve`, with default options, at one size and at ten times that size.

Each solve runs in a fresh process, so that its peak memory is its own. Time is CPU time.
"""

import math
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pyomo.environ as pyo

import pyomo_sip as sip


def blocks(count):
    """Independent quadratics above multiples of tan."""
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(0, 1))
    m.x = pyo.Var(range(count), range(3))
    m.cost = pyo.Objective(expr=sum(m.x[j, i] / (i + 1) for j, i in m.x))

    @m.ForAll(m.t, range(count))
    def above(m, j):
        return sum(m.x[j, i] * m.t**i for i in range(3)) >= (1 + j / count) * pyo.tan(m.t)

    return m


def sparse(count):
    """A chain of finite rows, and three for-alls that each hold a third of the variables."""
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(0, 1))
    m.x = pyo.Var(range(count), bounds=(0, 10))
    m.cost = pyo.Objective(expr=sum((1.5 + math.sin(i * i) / 2) * m.x[i] for i in m.x))
    m.chain = pyo.Constraint(range(count - 1), rule=lambda m, i: m.x[i] + m.x[i + 1] >= 1 + i % 3 / 4)

    @m.ForAll(m.t, range(3))
    def above(m, k):
        supply = sum(m.x[i] * m.t ** (i % 5) for i in range(k, count, 3))
        return supply >= 0.8 * count * pyo.sin((1 + k) * m.t)

    return m


def dense(count):
    """The best polynomial fit to |t| with this many coefficients."""
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(-1, 1))
    m.c, m.error = pyo.Var(range(count)), pyo.Var()
    m.cost = pyo.Objective(expr=m.error)
    fit = sum(m.c[k] * term for k, term in enumerate(sip.chebyshev(m.t, count - 1)))
    m.close = sip.ForAll(m.t, expr=abs(fit - abs(m.t)) <= m.error)
    return m


def envelope(count):
    """The lowest spline above a wave, with this many pieces."""
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(0, count))
    m.f = sip.Spline(m.t, pieces=count)
    m.cost = pyo.Objective(expr=sip.integral(m.f(m.t), m.t))
    m.above = sip.ForAll(m.t, expr=m.f(m.t) >= pyo.sin(2 * m.t) + pyo.cos(1.3 * m.t))
    return m


def rising(count):
    """A rising spline with this many pieces, fitted to ten noisy points a piece."""
    rng = np.random.default_rng(0)
    t = rng.random(10 * count)
    y = np.maximum(2 * t - 1, 0) ** 2 + 0.1 * rng.standard_normal(len(t))
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(0, 1))
    m.f = sip.Spline(m.t, pieces=count)
    m.cost = pyo.Objective(expr=sip.sum_squares(m.f(t) - y))
    m.rising = sip.ForAll(m.t, expr=sip.derivative(m.f(m.t), m.t) >= 0)
    return m


JOBS = (blocks, 100), (sparse, 1000), (dense, 20), (envelope, 200), (rising, 100), (rising, 200)


def measure(build, count):
    model, start = build(count), time.process_time()
    result = sip.solve(model)
    if result.status != "optimal" or not result.proved:
        raise RuntimeError(f"{build.__name__}({count}): {result}")
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    print(f"{'model':8}{'size':>7}{'s':>8}{'MB':>6}{'size':>8}{'s':>8}{'MB':>6}{'time ratio':>12}")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for build, count in JOBS:
            small, large = (pool.submit(measure, build, size).result() for size in (count, 10 * count))
            cells = f"{count:7}{small[0]:8.2f}{small[1]:6.0f}{10 * count:8}{large[0]:8.2f}{large[1]:6.0f}"
            print(f"{build.__name__:8}{cells}{large[0] / small[0]:12.1f}", flush=True)


if __name__ == "__main__":
    main()
