"""Where to measure, and how often, to fit a polynomial on [-1, 1]: the D-, A- and E-optimal designs.

A design is a probability measure, and each criterion is a concave function of its information matrix. D
shrinks the volume of the coefficients' confidence ellipsoid, A the sum of their variances, and E its longest
axis. The references are closed forms, by the Legendre polynomial for D and the Chebyshev one for E.
For A, the shares on given points have a closed form, and SciPy moves the points.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyomo.environ as pyo
from numpy.polynomial import Legendre, chebyshev, polynomial
from scipy import optimize

import pyomo_sip as sip

CRITERIA = {
    "D": lambda information: sip.log_det(information),
    "A": lambda information: -sip.trace_inverse(information),
    "E": lambda information: sip.min_eigenvalue(information),
}


def design_model(degree, criterion):
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(-1, 1))
    m.design = sip.Measure(m.t)
    m.budget = pyo.Constraint(expr=sip.integral(1, m.design) == 1)
    powers = range(degree + 1)
    information = [[sip.integral(m.t ** (i + j), m.design) for j in powers] for i in powers]
    m.precision = pyo.Objective(expr=criterion(information), sense=pyo.maximize)
    return m


def known_d(degree):
    """Equal shares at the ends, and at the extreme points of the Legendre polynomial."""
    points = np.r_[-1, Legendre.basis(degree).deriv().roots(), 1]
    design = sip.Atoms(points, np.full(degree + 1, 1 / (degree + 1)))
    return np.linalg.slogdet(information_of(design, degree))[1], design


def known_a(degree):
    """Each share is in proportion to the length of the coefficients of its point's Lagrange polynomial."""

    def lengths(inner):
        return np.linalg.norm(np.linalg.inv(polynomial.polyvander(np.r_[-1, inner, 1], degree)), axis=0)

    start = chebyshev.chebpts2(degree + 1)[1:-1]
    best = optimize.minimize(lambda inner: lengths(inner).sum(), start, jac="3-point", tol=1e-9)
    return -(best.fun**2), sip.Atoms(np.r_[-1, best.x, 1], lengths(best.x) / best.fun)


def known_e(degree):
    """With c the coefficients of the Chebyshev polynomial, the value is 1 / |c|^2, on its extreme points."""
    c = chebyshev.cheb2poly(np.eye(degree + 1)[-1])
    points = chebyshev.chebpts2(degree + 1)
    weights = abs(np.linalg.solve(polynomial.polyvander(points, degree).T, c))
    return 1 / (c @ c), sip.Atoms(points, weights / (c @ c))


def information_of(design, degree):
    powers = polynomial.polyvander(design.points, degree)
    return powers.T @ (design.masses[:, None] * powers)


def worth(name, design, degree, t):
    """The criterion's gain from a run at t, over that from an average run. At most 1 means optimal."""
    information = information_of(design, degree)
    inverse, weakest = np.linalg.inv(information), np.linalg.eigh(information)[1][:, 0]
    gradient = {"D": inverse, "A": inverse @ inverse, "E": np.outer(weakest, weakest)}[name]
    powers = polynomial.polyvander(t, degree)
    return ((powers @ gradient) * powers).sum(1) / (gradient * information).sum()


def main(out: Path = Path("out"), small: bool = False):
    degree, found = 3 if small else 5, {}
    for name, reference in (("D", known_d), ("A", known_a), ("E", known_e)):
        m = design_model(degree, CRITERIA[name])
        result = sip.solve(m)
        design, (value, known) = m.design.atoms, reference(degree)
        print(f"{name}-optimal: {result}\nvalue {result.objective:.12g}, reference {value:.12g}")
        print(f"{'point':>13}{'reference':>13}{'share':>13}{'reference':>13}")
        for row in zip(design.points, known.points, design.masses, known.masses, strict=True):
            print("".join(f"{entry:13.8f}" for entry in row))
        print()
        found[name] = {"result": result, "design": design, "value": value, "known": known}
    plot(found, degree, out)
    return found


def plot(found, degree, out):
    figure, axes = plt.subplots(2, 3, figsize=(10, 5.5), sharex=True, sharey="row", layout="constrained")
    t = np.linspace(-1, 1, 1000)
    for (name, own), (top, bottom) in zip(found.items(), axes.T, strict=True):
        design, known = own["design"], own["known"]
        sip.plot_atoms(design, top)
        top.plot(known.points, known.masses, "ko", fillstyle="none", markersize=12, label="reference")
        top.set(title=f"{name}-optimal design for degree {degree}", xlabel="", ylabel="", ylim=(0, 0.45))
        bottom.plot(t, worth(name, design, degree, t))
        bottom.plot(design.points, np.ones(len(design)), "o", color="C3")
        bottom.set(title="No other point is worth more", xlabel="t")
    axes[0, 0].set(ylabel="Share of the runs")
    axes[0, 0].legend(loc="upper left")
    axes[1, 0].set(ylabel="Relative worth of a run")
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "optimal_design.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main()
