"""The best approximation of exp on [-1, 1] by a quotient of two quadratics.

The model is not convex, so the solve is local. But the error alternates at six points, and by Chebyshev's
theorem no such quotient does better than the least of those six. The best polynomial with as many
coefficients is a linear model, and stands beside it.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyomo.environ as pyo

import pyomo_sip as sip

KNOWN_ERROR = 8.68999107506e-5


def approximation_model(top, bottom):
    """With these degrees. The denominator is 1 at 0."""
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(-1, 1))
    m.p, m.q, m.error = pyo.Var(range(top + 1)), pyo.Var(range(1, bottom + 1)), pyo.Var()
    quotient = sum(m.p[k] * m.t**k for k in m.p) / (1 + sum(m.q[k] * m.t**k for k in m.q))
    m.cost = pyo.Objective(expr=m.error)
    m.close = sip.ForAll(m.t, expr=abs(pyo.exp(m.t) - quotient) <= m.error)
    return m


def errors(m, t):
    """By NumPy, from the coefficients alone."""
    top, bottom = ([variable.value for variable in own.values()] for own in (m.p, m.q))
    return np.exp(t) - np.polyval(top[::-1], t) / np.polyval([*bottom[::-1], 1], t)


def main(out: Path = Path("out"), small: bool = False):
    found = {}
    for degrees in ((2, 2), (4, 0)):
        m = approximation_model(*degrees)
        result = sip.solve(m)
        contacts = result.dual(m.close).points
        print(f"Degrees {degrees}\n{result}\n  errors at the contacts: {errors(m, contacts)}")
        found[degrees] = {"model": m, "result": result, "contacts": contacts, "errors": errors(m, contacts)}
    print(f"\nThe quotient's error is {found[2, 2]['result'].objective:.9e}; known: {KNOWN_ERROR:.9e}")
    plot(found, out)
    return found


def plot(found, out):
    figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
    t = np.linspace(-1, 1, 1000)
    for k, (own, name) in enumerate(zip(found.values(), ("quotient of quadratics", "quartic"), strict=True)):
        ax.plot(t, errors(own["model"], t), color=f"C{k}", label=f"{name}: {own['result'].objective:.3e}")
        ax.plot(own["contacts"], own["errors"], "o", color=f"C{k}")
    ax.axhline(0, color="0.6", linewidth=0.8)
    ax.set(title="The best approximations of exp with five coefficients", xlabel="t", ylabel="Error")
    figure.legend(loc="outside lower center", ncols=2)
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "rational_approximation.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main()
