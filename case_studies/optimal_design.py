"""Where to measure, and how often, to fit a polynomial on [-1, 1]: an E-optimal design.

A design is a probability measure. We maximise the least eigenvalue of its information matrix, so that
the worst determined combination of coefficients is as precise as it can be. The reference is the closed
form of Pukelsheim and Studden, in terms of the Chebyshev polynomial.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyomo.environ as pyo
from numpy.polynomial import chebyshev, polynomial

import pyomo_sip as sip


def design_model(degree):
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(-1, 1))
    m.design = sip.Measure(m.t)
    m.least = pyo.Var()
    m.precision = pyo.Objective(expr=m.least, sense=pyo.maximize)
    m.budget = pyo.Constraint(expr=sip.integral(1, m.design) == 1)
    powers = range(degree + 1)
    information = [[sip.integral(m.t ** (i + j), m.design) for j in powers] for i in powers]
    m.spectrum = pyo.Constraint(expr=sip.min_eigenvalue(information) >= m.least)
    return m


def closed_form(degree):
    """With c the coefficients of the Chebyshev polynomial, the value is 1 / |c|^2, on its extreme points."""
    c = chebyshev.cheb2poly(np.eye(degree + 1)[-1])
    points = chebyshev.chebpts2(degree + 1)
    weights = abs(np.linalg.solve(polynomial.polyvander(points, degree).T, c))
    return 1 / (c @ c), sip.Atoms(points, weights / (c @ c))


def main(out: Path = Path("out"), small: bool = False):
    degree = 3 if small else 5
    m = design_model(degree)
    result = sip.solve(m)
    print(result)
    design, (value, known) = m.design.atoms, closed_form(degree)
    even = polynomial.polyvander(np.linspace(-1, 1, degree + 1), degree)
    print(f"\nleast eigenvalue {result.objective:.12f}, closed form {value:.12f}")
    print(f"equal shares at equal distances give {np.linalg.eigvalsh(even.T @ even / len(even))[0]:.12f}")
    print(f"\n{'point':>13}{'closed form':>13}{'share':>13}{'closed form':>13}")
    for row in zip(design.points, known.points, design.masses, known.masses, strict=True):
        print("".join(f"{entry:13.8f}" for entry in row))
    plot(design, known, result.dual(m.spectrum), result.objective, out)
    return {"result": result, "design": design}


def plot(design, known, multiplier, value, out):
    figure, (top, bottom) = plt.subplots(2, figsize=(7, 5.5), sharex=True, layout="constrained")
    sip.plot_atoms(design, top)
    top.plot(known.points, known.masses, "o", color="k", fillstyle="none", markersize=12, label="closed form")
    top.set(title=f"E-optimal design for degree {len(multiplier) - 1}", xlabel="", ylabel="Share of the runs")
    top.margins(y=0.15)
    top.legend(loc="upper right")
    t = np.linspace(-1, 1, 1000)
    powers = polynomial.polyvander(t, len(multiplier) - 1)
    bottom.plot(t, abs(((powers @ multiplier) * powers).sum(1)) / value)
    bottom.plot(design.points, np.ones(len(design)), "o", color="C3")
    bottom.set(
        title="From the dual: no other point is worth more", xlabel="t", ylabel="Relative worth of a run"
    )
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "optimal_design.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main()
