"""Optimal control as a linear program over a measure, whose dual is the value function.

Steer x' = u from x(0) = 1, within [-1, 1]^2, to minimise the integral of exp(-t) (x^2 + u^2) over all t >= 0.
A trajectory's *occupation measure* gives each set of pairs (x, u) the discounted time spent in it, so the
cost is linear in that measure. So are the dynamics: differentiating exp(-t) v(x(t)) shows that v - v' u has
the integral v(1), for any smooth v. As in optimal smoothing, the unknown is a measure and its dual has a
for-all, here the Hamilton-Jacobi-Bellman inequality.

The reference is Riccati's equation, p^2 + p = 1. The value function is p x^2, and the best control is -p x.
We test with polynomials v, which pin down only some moments: the atoms are a quadrature rule for the path.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyomo.environ as pyo

import pyomo_sip as sip

START, RICCATI = 1.0, (np.sqrt(5) - 1) / 2


def plant():
    m = pyo.ConcreteModel()
    m.x, m.u = sip.Index(sip.Interval(-1, 1)), sip.Index(sip.Interval(-1, 1))
    return m


def decay(m, v):
    """How fast exp(-t) v(x) falls under the control u, over exp(-t)."""
    return v - sip.derivative(v, m.x) * m.u


def measure_model(degree):
    m = plant()
    m.time = sip.Measure(m.x, m.u)
    m.cost = pyo.Objective(expr=sip.integral(m.x**2 + m.u**2, m.time))
    v = sip.chebyshev(m.x, degree)
    balances = sip.integral(decay(m, v), m.time) == sip.at(v, m.x, START)
    m.dynamics = pyo.Constraint(range(degree + 1), rule=list(balances))
    return m


def value_model(degree):
    m = plant()
    m.v = sip.Polynomial(m.x, degree=degree)
    m.bound = pyo.Objective(expr=m.v(START), sense=pyo.maximize)
    m.bellman = sip.ForAll(m.x, m.u, expr=decay(m, m.v(m.x)) <= m.x**2 + m.u**2)
    return m


def main(out: Path = Path("out"), small: bool = False):
    degree = 6 if small else 8
    primal, dual = measure_model(degree), value_model(degree)
    results = {"measure": sip.solve(primal), "polynomial": sip.solve(dual)}
    prices = results["measure"].dual(primal.dynamics)
    values = {"measure": np.polynomial.Chebyshev(list(prices.values())), "polynomial": dual.v.solution}
    x, atoms = np.linspace(-1, 1, 1001), primal.time.atoms
    for name, result in results.items():
        error = abs(values[name](x) - RICCATI * x**2).max()
        print(
            f"With a {name} as the unknown: {result}\n  its value function is within {error:.1e} of p x^2\n"
        )
    print(f"Riccati's p is {RICCATI:.15f}\n\n{'x':>13}{'u':>13}{'-p x':>13}{'time':>13}")
    for (state, control), mass in zip(atoms.points, atoms.masses, strict=True):
        print("".join(f"{entry:z13.8f}" for entry in (state, control, -RICCATI * state, mass)))
    plot(atoms, values["measure"], dual.v, out)
    return {"results": results, "values": values, "atoms": atoms}


def plot(atoms, from_duals, v, out):
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
    x, known = np.linspace(0, START, 200), {"color": "k", "linestyle": "--", "linewidth": 1}
    sip.plot_atoms(atoms, left)
    left.plot(x, -RICCATI * x, **known, label="u = -p x")
    left.set(title="The occupation measure", xlabel="x", ylabel="u")
    left.legend()
    middle.ecdf(atoms.points[:, 0], atoms.masses, label="the atoms")
    middle.plot(x, (x / START) ** (1 / RICCATI), **known, label="the path exp(-p t)")
    middle.set(title="Discounted time spent below x", xlabel="x")
    middle.legend()
    x = np.linspace(-1, 1, 21)
    right.plot(x, from_duals(x), "o", color="C1", fillstyle="none", markersize=9, label="the measure's duals")
    right.plot(x, RICCATI * x**2, "k+", label="p x²")
    sip.plot_function(v, ax=right)
    right.set(title="The value function")
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "optimal_control.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main()
