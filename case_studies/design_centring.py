"""The largest disc, and the largest upright ellipse, inside a container with a curved wall.

The shape is the domain of an index, and moves with the variables. The container lies above a floor, below a
sloping roof and to the right of a parabola, so it is not convex. This is the design centring problem of Stein
and Still (2003). The disc's reference comes from geometry: it touches all three walls.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyomo.environ as pyo
from scipy import optimize

import pyomo_sip as sip


def walls(y):
    """Each is nonnegative inside the container."""
    return [y[0] + y[1] ** 2, 0.75 - y[0] / 4 - y[1], y[1] + 1]


def centring_model(round_shape):
    m = pyo.ConcreteModel()
    m.centre = pyo.Var([0, 1], bounds={0: (-1, 7), 1: (-1, 1)})
    m.width = pyo.Var(bounds=(0, 4))
    m.height = pyo.Expression(expr=m.width) if round_shape else pyo.Var(bounds=(0, 2))
    if round_shape:
        m.y = sip.Index(sip.Ball(m.centre, m.width))
    else:
        m.y = sip.Index(sip.Ellipsoid(m.centre, [[m.width, 0], [0, m.height]]))
    m.area = pyo.Objective(expr=np.pi * m.width * m.height, sense=pyo.maximize)
    m.inside = sip.ForAll(m.y, expr=[wall >= 0 for wall in walls(m.y)])
    return m


def disc_by_geometry():
    """The area of the disc that touches the floor and the roof, and is as far from the parabola as it is
    wide."""

    def clearance(radius):
        b = radius - 1
        a = 4 * (0.75 - b - radius * np.hypot(0.25, 1))
        heights = np.roots([2, 0, 2 * a + 1, -b])  # where the parabola's normal passes through the centre
        height = heights[np.abs(heights.imag).argmin()].real
        return np.hypot(a + height**2, b - height) - radius

    return np.pi * optimize.brentq(clearance, 0.5, 0.8, xtol=1e-15) ** 2


def main(out: Path = Path("out"), small: bool = False):
    found = {}
    for name in ("disc", "ellipse"):
        m = centring_model(name == "disc")
        local = sip.solve(m)
        print(f"The largest {name}\n{local}")
        found[name] = {"model": m, "local": local}
        if name == "disc" or not small:
            found[name]["global"] = sip.solve(m, backend="scip", tol=1e-6, time_limit=60)
            print(found[name]["global"])
    found["disc"]["value"] = disc_by_geometry()
    print(f"\nThe disc's area by geometry: {found['disc']['value']:.12f}")
    plot(found, out)
    return found


def plot(found, out):
    figure, ax = plt.subplots(figsize=(8, 3), layout="constrained")
    heights, angles = np.linspace(-1, 1, 200), np.linspace(0, 2 * np.pi, 400)
    ax.fill([*-(heights**2), 7], [*heights, -1], facecolor="0.93", edgecolor="0.4")
    for k, (name, own) in enumerate(found.items()):
        m, result = own["model"], own["local"]
        a, b, width, height = map(pyo.value, (m.centre[0], m.centre[1], m.width, m.height))
        label = f"{name}, area {result.objective:.4f}"
        ax.plot(a + width * np.cos(angles), b + height * np.sin(angles), color=f"C{k}", label=label)
        contacts = np.vstack([atoms.points for atoms in result.dual(m.inside).values()])
        ax.plot(*contacts.T, "o", color=f"C{k}")
    ax.set(aspect="equal", title="The largest shapes in a curved container, and where they touch it")
    ax.legend()
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "design_centring.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main()
