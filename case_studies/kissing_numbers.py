"""How many unit spheres can touch another? Delsarte's bound gives 240 and 196,560 in dimensions 8 and 24.

Let f = 1 + sum(a[k] * G[k]) with a >= 0 and the Gegenbauer polynomials G[k]. If f <= 0 on [-1, 1/2], at
most f(1) spheres fit. The reference counts the shortest vectors of the E8 and Leech lattices, which are
arrangements that reach the bound. The dual says how many of them lie at each angle from any one.
"""

import itertools
import math
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyomo.environ as pyo

import pyomo_sip as sip


def gegenbauer(t, degree, dimension):
    """G[0] to G[degree], scaled to 1 at t = 1. `t` is an index or an array."""
    g = [1, t]
    for k in range(1, degree):
        g.append(((2 * k + dimension - 2) * t * g[k] - k * g[k - 1]) / (k + dimension - 2))
    return g


def delsarte_model(dimension, degree):
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(-1, 0.5))
    m.a = pyo.Var(range(1, degree + 1), within=pyo.NonNegativeReals)
    m.bound = pyo.Objective(expr=1 + sum(m.a.values()))
    g = gegenbauer(m.t, degree, dimension)
    m.negative = sip.ForAll(m.t, expr=1 + sum(a * g[k] for k, a in m.a.items()) <= 0)
    return m


def e8_vectors():
    """Vectors of squared length 2 with an even sum, whose entries are all whole or all half odd."""
    candidates = itertools.chain(
        *(itertools.product(entries, repeat=8) for entries in ((-1, 0, 1), (-0.5, 0.5)))
    )
    return sum(np.dot(v, v) == 2 and sum(v) % 2 == 0 for v in candidates)


def leech_vectors():
    """Of the shapes (2^8, 0^16) on the Golay code's octads, (3, 1^23) on its words, and (4^2, 0^22)."""
    generator = [1, 0, 1, 0, 1, 1, 1, 0, 0, 0, 1, 1]
    weights = [(np.convolve(word, generator) % 2).sum() for word in itertools.product((0, 1), repeat=12)]
    octads = sum(weight in (7, 8) for weight in weights)  # A parity bit brings 7 to 8.
    return 2**7 * octads + 24 * len(weights) + 4 * math.comb(24, 2)


def main(out: Path = Path("out"), small: bool = False):
    figure, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    found = {}
    for axis, (dimension, degree, lattice) in zip(
        axes, [(8, 6, e8_vectors()), (24, 10, leech_vectors())], strict=True
    ):
        m = delsarte_model(dimension, degree)
        result = sip.solve(m)
        print(f"\nDimension {dimension}, where a lattice has {lattice} shortest vectors\n{result}")
        dual = result.dual(m.negative)
        neighbours = sip.Atoms(dual.points, -dual.masses)
        for cosine, count in zip(neighbours.points, neighbours.masses, strict=True):
            print(f"  {count:12.4f} at the cosine {cosine:z9.6f}")
        plot(axis, m, dimension, neighbours)
        found[dimension] = {"result": result, "lattice": lattice, "neighbours": neighbours}
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "kissing_numbers.png", dpi=110)
    plt.close(figure)
    return found


def plot(axis, m, dimension, neighbours):
    t = np.linspace(-1, 0.6, 2000)
    g = gegenbauer(t, len(m.a), dimension)
    axis.plot(t, 1 + sum(a.value * g[k] for k, a in m.a.items()))
    axis.axhline(0, color="0.6", linewidth=0.8)
    axis.plot(neighbours.points, 0 * neighbours.points, "o", color="C3", label="spheres at this angle")
    for cosine, count in zip(neighbours.points, neighbours.masses, strict=True):
        axis.annotate(
            f"{count:,.0f}", (cosine, 0), (-2, 7), textcoords="offset points", ha="right", color="C3"
        )
    axis.set_xlim(-1.1, 0.65)
    axis.set_yscale("symlog", linthresh=0.1)
    axis.set(
        title=f"Dimension {dimension}: f(1) = {pyo.value(m.bound):,.0f}", xlabel="Cosine t", ylabel="f(t)"
    )
    axis.legend(loc="upper left")


if __name__ == "__main__":
    main()
