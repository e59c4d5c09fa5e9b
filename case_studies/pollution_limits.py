"""The cheapest cuts in emissions that keep the air under a limit everywhere in a crescent-shaped town.

Each plant's plume is a bell, carried and stretched by a west wind. The town is a disc less another disc,
an industrial port where the limit does not apply. The reference is SciPy's linear program on a dense
sample of the town. A sample omits constraints, so it costs a little too little, and breaks the limit.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyomo.environ as pyo
from scipy import optimize

import pyomo_sip as sip

PLANTS = np.array(
    [(-3.2, 1.2), (-3.0, -1.4), (-1.4, 2.6), (-1.5, -0.1), (0.7, 0.5), (-0.4, -2.4), (1.0, -0.7)]
)
PEAKS = np.array([1.5, 1.2, 1.4, 0.9, 2.0, 1.6, 1.7])  # Concentrations without cuts, in units of the limit.
COSTS = np.array([3.0, 2.0, 2.5, 2.2, 4.0, 3.5, 2.8])  # Of closing each plant.
TOWN, PORT = (0.0, 0.0, 3.0), (2.0, 0.0, 2.0)  # Centres and radii, in km.
LABEL = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}


def plumes(x, y):
    """Each plant's concentration, along the last axis. `x` and `y` are indices or arrays."""
    return PEAKS * np.exp(-(((x - PLANTS[:, 0] - 0.8) / 1.6) ** 2) - ((y - PLANTS[:, 1]) / 1.1) ** 2)


def beyond(disc, x, y):
    """Positive outside the disc, and negative inside."""
    return (x - disc[0]) ** 2 + (y - disc[1]) ** 2 - disc[2] ** 2


def abatement_model():
    m = pyo.ConcreteModel()
    box = sip.Box([(-3, 3), (-3, 3)])
    m.u = sip.Index(sip.Region(box, where=lambda u: [beyond(TOWN, *u) <= 0, beyond(PORT, *u) >= 0]))
    m.cut = pyo.Var(range(len(PLANTS)), bounds=(0, 1))
    m.cost = pyo.Objective(expr=sum(COSTS[i] * m.cut[i] for i in m.cut))
    m.limit = sip.ForAll(m.u, expr=plumes(*m.u) @ (1 - np.array(m.cut)) <= 1)
    return m


def on_a_sample(side):
    """The cheapest cuts that meet the limit on a square grid, and at points along the edge."""
    x, y = np.mgrid[-3 : 3 : side * 1j, -3 : 3 : side * 1j].reshape(2, -1)
    angles = np.linspace(0, 2 * np.pi, 8 * side)
    for cx, cy, radius in (TOWN, PORT):
        x, y = np.r_[x, cx + radius * np.cos(angles)], np.r_[y, cy + radius * np.sin(angles)]
    inside = (beyond(TOWN, x, y) <= 1e-12) & (beyond(PORT, x, y) >= -1e-12)
    table = plumes(x[inside, None], y[inside, None])
    return optimize.linprog(COSTS, -table, 1 - table.sum(1), bounds=(0, 1)).x, len(table)


def main(out: Path = Path("out"), small: bool = False):
    m = abatement_model()
    sampled, count = on_a_sample(100 if small else 300)
    m.cut.set_values(dict(enumerate(sampled)))
    excess = sip.verify(m).worst(m.limit)
    result = sip.solve(m)
    cuts = np.array([cut.value for cut in m.cut.values()])
    print(result)
    print(f"\nexchange       cost {result.objective:.7f}, cuts {cuts.round(4)}")
    print(f"{count:<7} points cost {COSTS @ sampled:.7f}, cuts {sampled.round(4)}")
    print(f"The sample's plan exceeds the limit by {excess.amount:.1e} at {excess.point.round(3)}.")
    plot(cuts, result.dual(m.limit), out)
    return {"result": result, "cuts": cuts, "sampled cost": COSTS @ sampled, "sampled excess": excess.amount}


def plot(cuts, contacts, out):
    figure, axis = plt.subplots(figsize=(7.5, 6), layout="constrained")
    x, y = np.mgrid[-3.8:4:500j, -3.4:3.8:500j]
    air = plumes(x[..., None], y[..., None]) @ (1 - cuts)
    colours = plt.get_cmap("YlOrRd").with_extremes(over="#7b3294")
    image = axis.contourf(x, y, air, np.linspace(0, 1, 11), cmap=colours, extend="max")
    figure.colorbar(image, label="Concentration / limit")
    outside = np.maximum(beyond(TOWN, x, y), -beyond(PORT, x, y))
    axis.contourf(x, y, outside, [0, np.inf], colors="white", alpha=0.55)
    axis.contour(x, y, outside, [0], colors="k")
    axis.text(PORT[0], PORT[1], "port", style="italic")
    axis.plot(*PLANTS.T, "k^", markersize=9, label="plants, with their cuts")
    for place, cut in zip(PLANTS, cuts, strict=True):
        axis.annotate(f"{cut:.0%}", place, (0, 9), textcoords="offset points", ha="center", bbox=LABEL)
    axis.plot(*contacts.points.T, "o", color="C9", markeredgecolor="k", label="where the limit binds")
    axis.set(title="The air after the cheapest cuts", xlabel="km east", ylabel="km north", aspect=1)
    axis.legend(loc="upper right")
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "pollution_limits.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main()
