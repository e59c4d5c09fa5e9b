"""A lowpass filter with constraints that `remez` cannot express: little overshoot, and 8-bit coefficients.

A symmetric filter with taps h[n], ..., h[0], ..., h[n] has the gain h[0] + 2 * sum(h[k] * cos(k * w)).
We minimise its largest error over both bands. The references are `remez` for the plain filter, and
SciPy's mixed-integer solver on a dense grid of frequencies for the others.
"""

from itertools import accumulate
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyomo.environ as pyo
from scipy import optimize, signal

import pyomo_sip as sip

PASS, STOP = 0.3 * np.pi, 0.45 * np.pi
OVERSHOOT = 0.05
STEPS = 2**7  # A tap is a whole multiple of 1 / STEPS: eight bits with the sign.


def filter_model(n, overshoot=None, whole=False):
    m = pyo.ConcreteModel()
    m.passband, m.stopband = sip.Index(sip.Interval(0, PASS)), sip.Index(sip.Interval(STOP, np.pi))
    m.code = pyo.Var(range(n + 1), bounds=(-STEPS, STEPS - 1), within=pyo.Integers if whole else pyo.Reals)
    m.error = pyo.Var()
    m.cost = pyo.Objective(expr=m.error)
    m.taps = pyo.Expression(range(-n, n + 1), rule=lambda m, k: m.code[abs(k)] / STEPS)

    def gain(w):
        return sum(tap * pyo.cos(abs(k) * w) for k, tap in m.taps.items())

    m.passes = sip.ForAll(m.passband, expr=abs(gain(m.passband) - 1) <= m.error)
    m.stops = sip.ForAll(m.stopband, expr=abs(gain(m.stopband)) <= m.error)
    if overshoot is not None:
        step = list(accumulate(m.taps.values()))
        m.settles = pyo.Constraint(range(len(step)), rule=lambda m, k: (-overshoot, step[k], 1 + overshoot))
    return m


def bands(count):
    """Frequencies in both bands, and the gain that is wanted at each."""
    return np.r_[np.linspace(0, PASS, count), np.linspace(STOP, np.pi, count)], np.repeat([1, 0], count)


def measure(taps):
    """The largest error and the overshoot of a filter, by SciPy alone."""
    w, wanted = bands(20_000)
    step = np.cumsum(taps)
    return abs(abs(signal.freqz(taps, worN=w)[1]) - wanted).max(), max(step.max() - 1, -step.min())


def on_a_grid(n, whole):
    """The least error under the bound on the overshoot, with the bands sampled."""
    (w, wanted), lags = bands(400), np.arange(-n, n + 1)
    taps = np.eye(n + 2)[abs(lags)] / STEPS
    gain, error = np.cos(np.outer(w, lags)) @ taps, np.eye(n + 2)[-1]
    rows = [
        (gain - error, -np.inf, wanted),
        (gain + error, wanted, np.inf),
        (taps.cumsum(0), -OVERSHOOT, 1 + OVERSHOOT),
    ]
    bounds = (-STEPS, STEPS - 1)
    return optimize.milp(error, constraints=rows, bounds=bounds, integrality=whole * (1 - error)).fun


def main(out: Path = Path("out"), small: bool = False):
    n = 8 if small else 12
    remez = signal.remez(2 * n + 1, [0, PASS, STOP, np.pi], [1, 0], fs=2 * np.pi, grid_density=256)
    designs = {
        "plain": (filter_model(n), measure(remez)[0]),
        "little overshoot": (filter_model(n, OVERSHOOT), on_a_grid(n, whole=False)),
        "little overshoot, 8 bits": (filter_model(n, OVERSHOOT, whole=True), on_a_grid(n, whole=True)),
    }
    print(f"{f'{2 * n + 1} taps':26}{'error':12}{'reference':12}{'overshoot':11}status")
    found = {}
    for name, (m, reference) in designs.items():
        result = sip.solve(m)
        taps = np.array([pyo.value(tap) for tap in m.taps.values()])
        print(f"{name:26}{result.objective:<12.7f}{reference:<12.7f}{measure(taps)[1]:<11.4f}{result.status}")
        found[name] = {"result": result, "reference": reference, "taps": taps}
    error, overshoot = measure(np.round(found["little overshoot"]["taps"] * STEPS) / STEPS)
    print(f"{'the second, only rounded':26}{error:<24.7f}{overshoot:.4f}")
    plot({name: design["taps"] for name, design in found.items()}, out)
    return found


def plot(designs, out):
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    for name, taps in designs.items():
        w, response = signal.freqz(taps, worN=2000)
        left.plot(w / np.pi, 20 * np.log10(abs(response)), label=name)
        right.plot(np.cumsum(taps), ".-")
    left.axvspan(PASS / np.pi, STOP / np.pi, color="0.92")
    left.set(
        title="Frequency response", xlabel="Frequency / π", ylabel="Gain (dB)", xlim=(0, 1), ylim=(-55, 5)
    )
    left.legend(loc="upper right")
    right.axhline(-OVERSHOOT, color="0.3", linestyle="--", linewidth=1)
    right.axhline(1 + OVERSHOOT, color="0.3", linestyle="--", linewidth=1, label="bound on the overshoot")
    right.set(title="Step response", xlabel="Sample")
    right.legend(loc="center right")
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "fixed_point_filter.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main()
