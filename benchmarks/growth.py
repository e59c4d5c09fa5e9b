"""Time and memory of `sip.solve`, with default options, at one size and at ten times that size.

Each solve runs in a fresh process, so that its peak memory is its own. Time is CPU time, and memory is what
the solve adds to the peak. At ten times the size, the targets are 15 times the time (25 for a dense fit) and
12 times the memory. Name models as arguments to run only those.
"""

import math
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pyomo.environ as pyo

import pyomo_sip as sip

TIME_TARGET, DENSE_TIME_TARGET, MEMORY_TARGET = 15, 25, 12
FLOOR_SECONDS, FLOOR_MB = 0.1, 20  # Smaller figures are mostly overhead, and count as these in a ratio.


def chain(count):
    """For-alls in two variables each, which they share with their neighbours."""
    m = pyo.ConcreteModel()
    m.t, m.x = sip.Index(sip.Interval(0, 1.5)), pyo.Var(range(count + 1))
    m.gain = pyo.Objective(expr=sum(m.x.values()), sense=pyo.maximize)

    @m.ForAll(m.t, range(count))
    def rows(m, k):
        return m.x[k] * pyo.cos(m.t) + m.x[k + 1] * pyo.sin(m.t) <= 1 + k % 3

    return m


def measures(count):
    """Distributions with given means, and one row that ties their second moments together."""
    m, means = pyo.ConcreteModel(), np.random.default_rng(0).uniform(0.2, 0.8, count)
    m.t = sip.Index(sip.Interval(0, 1))
    m.mu = sip.Measure(m.t, range(count))
    m.cost = pyo.Objective(expr=sum(sip.integral(m.t**3, m.mu[k]) for k in range(count)))
    squares = sum(sip.integral(m.t**2, m.mu[k]) for k in range(count))
    m.tie = pyo.Constraint(expr=squares == sum(means**2 + means) / 2)

    @m.Constraint(range(count), [0, 1])
    def moments(m, k, power):
        return sip.integral(m.t**power, m.mu[k]) == means[k] ** power

    return m


def cones(count):
    """The point of the plane with the least sum of distances to this many sites."""
    m, sites = pyo.ConcreteModel(), np.random.default_rng(0).normal(size=(count, 2))
    m.x, m.distance = pyo.Var(range(2)), pyo.Var(range(count))
    m.cost = pyo.Objective(expr=sum(m.distance.values()))

    @m.Constraint(range(count))
    def rows(m, k):
        return sip.norm([m.x[i] - sites[k, i] for i in m.x]) <= m.distance[k]

    return m


def dimension(count):
    """One row that is affine in a point of a ball with this many dimensions."""
    m = pyo.ConcreteModel()
    m.u, m.x = sip.Index(sip.Ball([0] * count, 1)), pyo.Var(range(count))
    m.gain = pyo.Objective(expr=np.random.default_rng(0).uniform(0.1, 0.5, count) @ m.x, sense=pyo.maximize)
    m.row = sip.ForAll(m.u, expr=sum(m.x[i] * m.u[i] for i in m.x) <= 1)
    return m


def long_norm(count):
    """A polynomial within a band, fitted to this many noisy points."""
    m, rng = pyo.ConcreteModel(), np.random.default_rng(0)
    m.t, m.x, m.misfit = sip.Index(sip.Interval(-1, 1)), pyo.Var(range(11)), pyo.Var()
    t = rng.uniform(-1, 1, count)
    y = np.tanh(10 * t) + 0.1 * rng.standard_normal(count)
    m.cost = pyo.Objective(expr=m.misfit)
    m.fit = pyo.Constraint(expr=sip.norm(np.polynomial.chebyshev.chebvander(t, 10) @ m.x - y) <= m.misfit)
    m.band = sip.ForAll(m.t, expr=abs(np.array(sip.chebyshev(m.t, 10)) @ m.x) <= 1)
    return m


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


def degree(count):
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


JOBS = [(chain, 300), (measures, 150), (cones, 500), (dimension, 100), (long_norm, 500), (degree, 30)]
JOBS += [(blocks, 100), (sparse, 1000), (envelope, 200), (rising, 100), (rising, 200)]


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(build, count):
    model, start, before = build(count), time.process_time(), peak_mb()
    result = sip.solve(model)
    if result.status != "optimal" or not result.proved:
        raise RuntimeError(f"{build.__name__}({count}): {result}")
    return time.process_time() - start, peak_mb() - before


def main(names):
    print(f"{'model':10}" + f"{'size':>8}{'s':>8}{'MB':>6}" * 2 + f"{'x time':>9}{'x memory':>10}")
    short = []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for build, count in (job for job in JOBS if not names or job[0].__name__ in names):
            small, large = (pool.submit(measure, build, size).result() for size in (count, 10 * count))
            slower, larger = large[0] / max(small[0], FLOOR_SECONDS), large[1] / max(small[1], FLOOR_MB)
            cells = f"{count:8}{small[0]:8.2f}{small[1]:6.0f}{10 * count:8}{large[0]:8.2f}{large[1]:6.0f}"
            print(f"{build.__name__:10}{cells}{slower:9.1f}{larger:10.1f}", flush=True)
            if slower > (DENSE_TIME_TARGET if build is degree else TIME_TARGET) or larger > MEMORY_TARGET:
                short.append(f"{build.__name__}({count})")
    print("Short of the targets:", ", ".join(short) or "none")


if __name__ == "__main__":
    main(sys.argv[1:])
