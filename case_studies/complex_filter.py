"""A low-pass FIR filter with less delay than any symmetric one of its length.

Symmetric taps delay every frequency by half the filter's length. Free taps can follow exp(-i delay w) in the
pass band for a shorter delay, at the price of a larger error. That error is a complex number, so each
frequency gives a second-order cone. The check uses SciPy alone. A linear program on a grid, with a polygon
around each disc, gives a lower bound, and the taps' own error on a fine grid gives their true value.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyomo.environ as pyo
from scipy import optimize, signal

import pyomo_sip as sip

PASS, STOP, WEIGHT = (0, 0.12 * np.pi), (0.24 * np.pi, np.pi), 10


def filter_model(length, delay):
    m = pyo.ConcreteModel()
    m.keep, m.stop = sip.Index(sip.Interval(*PASS)), sip.Index(sip.Interval(*STOP))
    m.taps, m.error = pyo.Var(range(length)), pyo.Var()

    def response(w):
        return m.taps @ np.exp(-1j * np.arange(length) * w)

    m.follows = sip.ForAll(m.keep, expr=abs(response(m.keep) - sip.cis(-delay * m.keep)) <= m.error)
    m.quiet = sip.ForAll(m.stop, expr=WEIGHT * abs(response(m.stop)) <= m.error)
    m.cost = pyo.Objective(expr=m.error)
    return m


def errors(length, delay, count):
    """The weighted errors on a grid are matrix @ taps - wanted."""
    keep, stop = np.linspace(*PASS, count // 4), np.linspace(*STOP, count)
    waves = [np.exp(-1j * np.outer(w, np.arange(length))) for w in (keep, stop)]
    return np.vstack([waves[0], WEIGHT * waves[1]]), np.concatenate([np.exp(-1j * delay * keep), 0 * stop])


def check(taps, delay):
    """A relaxation's value, which is a lower bound; and the taps' largest error on a fine grid."""
    matrix, wanted = errors(len(taps), delay, 12 * len(taps))
    turns = np.exp(2j * np.pi * np.arange(32) / 32)
    rows = np.kron(turns[:, None], matrix).real
    rows = np.hstack([rows, -np.ones((len(rows), 1))])
    relaxed = optimize.linprog([0] * len(taps) + [1], rows, np.kron(turns, wanted).real, bounds=(None, None))
    matrix, wanted = errors(len(taps), delay, 50_000)
    return relaxed.fun, abs(matrix @ taps - wanted).max()


def main(out: Path = Path("out"), small: bool = False):
    length, designs = 20 if small else 32, {}
    print(f"{'delay':>6}{'status':>9}{'error':>13}{'lower, by LP':>14}{'on a grid':>13}")
    for delay in (length / 4, (length - 1) / 2):
        m = filter_model(length, delay)
        result = sip.solve(m)
        taps = np.array([tap.value for tap in m.taps.values()])
        lower, upper = check(taps, delay)
        print(f"{delay:6}{result.status:>9}{result.objective:13.8f}{lower:14.8f}{upper:13.8f}")
        designs[delay] = {"result": result, "taps": taps, "check": (lower, upper)}
    plot(designs, out)
    return designs


def plot(designs, out):
    figure, axes = plt.subplots(2, 2, figsize=(9, 6.5), layout="constrained")
    (gain, impulse), (lag, plane) = axes
    w, keep = np.linspace(0, np.pi, 2000), np.linspace(*PASS, 400)
    for k, (delay, design) in enumerate(designs.items()):
        taps, color = design["taps"], f"C{k}"
        decibels = 20 * np.log10(np.maximum(abs(signal.freqz(taps, worN=w)[1]), 1e-6))
        gain.plot(w / np.pi, decibels, color=color, label=f"delay {delay:g}")
        impulse.plot(taps, "o-", color=color, markersize=4)
        lag.plot(keep / np.pi, signal.group_delay((taps, 1), w=keep)[1], color=color)
        lag.axhline(delay, color="0.6", linestyle="--", zorder=0)
        error = signal.freqz(taps, worN=keep)[1] - np.exp(-1j * delay * keep)
        plane.plot(error.real, error.imag, color=color)
        plane.add_patch(plt.Circle((0, 0), design["result"].objective, fill=False, color="0.6", ls="--"))
    gain.set(title="Gain", xlabel="Frequency / π", ylabel="dB", ylim=(-80, 5))
    gain.legend()
    impulse.set(title="Taps", xlabel="Sample")
    lag.set(title="Group delay in the pass band", xlabel="Frequency / π", ylabel="Samples")
    plane.set(title="The pass band's error, in its disc", xlabel="Real", ylabel="Imaginary", aspect="equal")
    plane.locator_params(nbins=4)
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "complex_filter.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main()
