"""Times the local solve of seven published nonconvex problems beside SciPy's SLSQP on a grid.

SLSQP gets 2,001 points, NumPy functions, its own differences, and one start, which is the first of ours. A
for-all equality becomes two inequalities for it, and a disc its rim. Our time runs from a built model to the
result, and includes seven starts and the proof. Each violation is measured on 2,000,001 points. Each figure
is the least CPU time of five rounds, in which the contestants take turns.
"""

import math
import runpy
from pathlib import Path

import numpy as np
from race import timed
from scipy import optimize

import pyomo_sip as sip

PUBLISHED = runpy.run_path(str(Path(__file__).parents[1] / "tests/nonlinear/published_problems.py"))[
    "PUBLISHED"
]
GRID, CHECK = 2001, 2_000_001


def slacks(problem, count):
    """The function from x to the slacks of all rows on a grid."""
    line = np.linspace(*problem.interval or (0, 2 * np.pi), count)
    rim = np.array([np.cos(line), np.sin(line)])

    def at(x):
        t = line if problem.interval else x[:2, None] + x[2] * rim
        equalities = problem.equalities(np, x, t)
        return -np.concatenate([*problem.rows(np, x, t), *equalities, *(-row for row in equalities)])

    return at


def ours(model):
    result = sip.solve(model)
    assert result.status == "local" and result.proved, result
    return np.array([variable.value for variable in model.x.values()])


def on_grid(problem):
    start = [0.0 if lo < 0 else lo + min(1, (hi - lo) / 2) for lo, hi in problem.bounds]
    rows = {"type": "ineq", "fun": slacks(problem, GRID)}
    options = {"method": "SLSQP", "bounds": problem.bounds, "constraints": rows, "tol": 1e-9}
    return optimize.minimize(lambda x: problem.cost(np, x), start, **options).x


def main():
    print(f"{'':16}{'best value':>15}" + f"{'ms':>8}{'excess':>10}{'violation':>11}" * 2 + f"{'ratio':>8}")
    print(f"{'':31}{'(sip.solve)':>29}{'(SLSQP)':>29}")
    ratios = []
    for name, problem in PUBLISHED.items():
        runs = [(ours, problem.model), (on_grid, lambda problem=problem: problem)]
        rounds = [[timed(*run) for run in runs] for _ in range(5)]
        line, seconds = f"{name:16}{problem.value:15.10f}", []
        for results in zip(*rounds, strict=True):
            seconds.append(min(spent for spent, _ in results))
            x = results[0][1]
            excess, violation = (
                problem.cost(np, x) - problem.value,
                max(0.0, -slacks(problem, CHECK)(x).min()),
            )
            line += f"{1000 * seconds[-1]:8.1f}{excess:10.0e}{violation:11.0e}"
        ratios.append(seconds[0] / seconds[1])
        print(f"{line}{ratios[-1]:8.1f}", flush=True)
    print(f"Geometric mean of our time / SLSQP's: {math.prod(ratios) ** (1 / len(ratios)):.1f}")


if __name__ == "__main__":
    main()
