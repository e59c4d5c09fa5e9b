"""A curve through noisy data that rises and is concave everywhere, and not just at the data.

A cubic spline with many pieces follows the noise, unless its derivatives have the right signs at every t.
The check uses SciPy alone, on a finite problem that happens to be exact. The second derivative is piecewise
linear, so its signs at the breakpoints suffice. The slope then falls, so its sign at the right end suffices.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyomo.environ as pyo
from scipy import interpolate, optimize

import pyomo_sip as sip

NOISE = 0.08


def truth(t):
    return 1 - np.exp(-6 * t)


def regression_model(t, y, pieces, shaped):
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(0, 1))
    m.f = sip.Spline(m.t, pieces=pieces)
    m.misfit = pyo.Objective(expr=sip.sum_squares(m.f(t) - y))
    if shaped:
        m.rising = sip.ForAll(m.t, expr=sip.derivative(m.f(m.t), m.t) >= 0)
        m.concave = sip.ForAll(m.t, expr=sip.derivative(m.f(m.t), m.t, 2) <= 0)
    return m


def by_scipy(t, y, pieces, shaped):
    """The least misfit and its spline. With f(1), f'(1) and each -f'' as unknowns, rows are bounds."""
    breaks = np.linspace(0, 1, pieces + 1)
    knots = np.pad(breaks, 3, mode="edge")
    basis = interpolate.BSpline(knots, np.eye(pieces + 3), 3)
    change = np.linalg.inv(np.vstack([basis(1), basis(1, nu=1), -basis(breaks, nu=2)]))
    lower = np.r_[-np.inf, np.zeros(pieces + 2)] if shaped else -np.inf
    best = optimize.lsq_linear(basis(t) @ change, y, (lower, np.inf), method="bvls", tol=1e-14)
    return 2 * best.cost, interpolate.BSpline(knots, change @ best.x, 3)


def main(out: Path = Path("out"), small: bool = False):
    count, pieces = (50, 10) if small else (100, 20)
    t, fine, fits = np.linspace(0, 1, count), np.linspace(0, 1, 2001), {}
    y = truth(t) + NOISE * np.random.default_rng(0).standard_normal(count)
    print(f"{'':20}{'status':>8}{'misfit':>15}{'by SciPy':>15}{'RMS from the truth':>20}")
    for name, shaped in (("unconstrained", False), ("rising and concave", True)):
        m = regression_model(t, y, pieces, shaped)
        result = sip.solve(m)
        value, known = by_scipy(t, y, pieces, shaped)
        error = np.sqrt(np.mean((m.f.solution(fine) - truth(fine)) ** 2))
        print(f"{name:20}{result.status:>8}{result.objective:15.10f}{value:15.10f}{error:20.4f}")
        fits[name] = {"f": m.f, "result": result, "value": value, "known": known, "error": error}
    plot(fits, t, y, out)
    return fits


def plot(fits, t, y, out):
    figure, axes = plt.subplots(
        2, 2, figsize=(10, 6), sharex=True, sharey="row", height_ratios=(5, 3), layout="constrained"
    )
    fine = np.linspace(0, 1, 1000)
    for (name, fit), (top, bottom) in zip(fits.items(), axes.T, strict=True):
        top.plot(fine, truth(fine), "k--", linewidth=1, label="truth")
        sip.plot_function(fit["f"], fit["result"], data=(t, y), ax=top)
        top.set(title=f"{name.capitalize()}: {fit['error']:.3f} from the truth (RMS)", xlabel="")
        bottom.axhline(0, color="0.6", linewidth=0.8)
        bottom.plot(fine, fit["f"].solution(fine, nu=1))
        bottom.set(title="Its slope", xlabel="t")
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "shape_regression.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main()
