"""Spikes from a blurred, noisy signal, with no grid for their places: the Beurling lasso.

The unknown is a signed measure. Its blur is fitted by least squares, and a price on its total variation keeps
it sparse. The check uses NumPy alone. Blur the residual and divide by the price: the measure is optimal if
that *certificate* stays within [-1, 1], and equals each spike's sign at its place. The residual also gives a
point of the dual, whose value is a lower bound.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyomo.environ as pyo

import pyomo_sip as sip

TRUTH = sip.Atoms(np.array([0.15, 0.4, 0.62, 0.85]), np.array([1, -0.8, 1.2, 0.6]))
WIDTH, NOISE, PRICE = 0.05, 0.03, 0.3


def blur(pixel, place):
    return np.exp(-((place - pixel) ** 2) / (2 * WIDTH**2))


def image(spikes, pixels):
    return blur(pixels[:, None], spikes.points) @ spikes.masses


def spike_model(pixels, signal):
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(0, 1))
    m.spikes = sip.Measure(m.t, signed=True)
    seen = sip.integral(blur(pixels, m.t), m.spikes)
    m.cost = pyo.Objective(expr=sip.sum_squares(seen - signal) / 2 + PRICE * sip.total_variation(m.spikes))
    return m


def certificate(spikes, pixels, signal, places):
    return blur(pixels, places[:, None]) @ (signal - image(spikes, pixels)) / PRICE


def check(spikes, pixels, signal):
    """The dual's value at the residual, shrunk to be feasible on a fine grid; and the spikes' own cost."""
    residual = signal - image(spikes, pixels)
    peak = abs(certificate(spikes, pixels, signal, np.linspace(0, 1, 100_001))).max()
    dual = residual / max(peak, 1)
    return dual @ signal - dual @ dual / 2, residual @ residual / 2 + PRICE * abs(spikes.masses).sum()


def main(out: Path = Path("out"), small: bool = False):
    pixels = np.linspace(0, 1, 40 if small else 80)
    signal = image(TRUTH, pixels) + NOISE * np.random.default_rng(0).standard_normal(len(pixels))
    m = spike_model(pixels, signal)
    result = sip.solve(m)
    print(result)
    spikes = m.spikes.atoms
    lower, upper = check(spikes, pixels, signal)
    signs = certificate(spikes, pixels, signal, spikes.points)
    print(f"\nby NumPy, the optimum lies in [{lower:.12f}, {upper:.12f}]")
    print(f"\n{'place':>13}{'true':>13}{'height':>13}{'true':>13}{'certificate':>13}")
    for row in zip(spikes.points, TRUTH.points, spikes.masses, TRUTH.masses, signs, strict=True):
        print("".join(f"{entry:13.8f}" for entry in row))
    plot(spikes, pixels, signal, out)
    return {"result": result, "spikes": spikes, "check": (lower, upper), "certificate": signs}


def plot(spikes, pixels, signal, out):
    figure, (top, middle, bottom) = plt.subplots(3, figsize=(7, 7.5), sharex=True, layout="constrained")
    t = np.linspace(0, 1, 1000)
    top.plot(pixels, signal, ".", color="0.4", label="measured")
    top.plot(t, image(spikes, t), label="recovered spikes, blurred")
    top.set(title=f"A blurred signal at {len(pixels)} pixels, with noise", ylabel="Signal")
    top.legend(loc="lower right")
    sip.plot_atoms(spikes, middle)
    middle.plot(TRUTH.points, TRUTH.masses, "ko", fillstyle="none", markersize=12, label="true spikes")
    middle.set(title="The recovered spikes", xlabel="", ylabel="Height")
    middle.margins(y=0.15)
    middle.legend(loc="lower right")
    bottom.hlines([-1, 1], 0, 1, "0.6", "--")
    bottom.plot(t, certificate(spikes, pixels, signal, t))
    bottom.plot(spikes.points, np.sign(spikes.masses), "o", color="C3")
    bottom.set(title="The dual certificate reaches ±1 only at the spikes", xlabel="t", ylabel="Certificate")
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "sparse_spikes.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main()
