"""A model on which every grid is wrong, however fine, and what the solver reports for it.

Minimise x subject to x >= -1 and t*x + t**2*y >= 0 for all t in [0, 1]. The reference is by hand: for
t > 0 the row says x >= -t*y, and t -> 0 leaves x >= 0, so the optimum is 0. On a grid of spacing h the
point (-1, 1/h) is feasible, and it violates the row by only h/4. The dual's value is -1 too.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyomo.environ as pyo

import pyomo_sip as sip


def gap_model():
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(0, 1))
    m.x, m.y = pyo.Var(bounds=(-1, None)), pyo.Var()
    m.cost = pyo.Objective(expr=m.x)
    m.row = sip.ForAll(m.t, expr=m.t * m.x + m.t**2 * m.y >= 0)
    return m


def on_a_grid(points):
    """What an ordinary solver claims on a grid, and by how much its point violates the whole row."""
    m = gap_model()
    finite = pyo.TransformationFactory("sip.discretize").create_using(m, points=points)
    claim = pyo.SolverFactory("highs").solve(finite).solver.termination_condition
    m.x.value, m.y.value = finite.x.value, finite.y.value
    return {"claim": str(claim), "x": m.x.value, "y": m.y.value, "violation": sip.verify(m).violation}


def main(out: Path = Path("out"), small: bool = False):
    grids = {points: on_a_grid(points) for points in ([11, 101] if small else [11, 101, 1001, 10_001])}
    print(f"{'grid points':>11}{'HiGHS says':>12}{'value':>7}{'violation':>11}")
    for points, grid in grids.items():
        print(f"{points:11}{grid['claim']:>12}{grid['x']:7g}{grid['violation']:11.1e}")
    honest = sip.solve(gap_model(), method="grid", points=max(grids))
    print(f"\nThe last grid, by sip.solve:\n{honest}")
    result = sip.solve(gap_model())
    print(f"\nThe exchange method, where the true optimum is 0:\n{result}")
    report = sip.check_duality(gap_model())
    print(f"\n{report}")
    plot(grids, result, out)
    return {"grids": grids, "grid result": honest, "result": result, "report": report}


def plot(grids, result, out):
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    t = np.geomspace(1e-6, 1, 2000)
    for points, grid in grids.items():
        violation = -(t * grid["x"] + t**2 * grid["y"])
        left.loglog(t, np.maximum(violation, 1e-12), label=f"{points:,} points")
    left.set(
        title="A grid's violation hides before its first step", xlabel="t", ylabel="Violation", ylim=1e-6
    )
    left.legend(loc="upper left")
    right.semilogx(
        list(grids), [grid["x"] for grid in grids.values()], "o-", color="C3", label="a grid's claim"
    )
    right.axhline(result.objective, color="C0", linewidth=3, label="sip.solve")
    right.axhline(0, color="k", linestyle=":", label="the true optimum")
    right.set(title="Its value never moves", xlabel="Grid points", ylabel="Optimal value")
    right.legend(loc="center")
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "duality_gap.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main()
