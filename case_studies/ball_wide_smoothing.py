"""How far can one labelled point be protected? (7) at the point, against both programs on a whole ball.

The classifier gives class 1 to most of the plane, but is riddled with pockets of class 0, and x lies in
one. A single shift only moves x between the pockets. A mixture of shifts outvotes them.
"""

import math
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from scipy.optimize import linprog
from torch import nn

import optimal_smoothing as osm
import pyomo_sip as sip

X, LABEL = np.zeros(2), 1
SHIFT = 1.0  # The largest shift in each coordinate.
SUPPORT = sip.Box([(-SHIFT, SHIFT)] * 2)
C = 0.4  # The Lipschitz constant that the gradient rows ask for.


class Pockets(nn.Module):
    """The logit of class 1: a constant less three plane waves, which all crest at the origin."""

    def __init__(self):
        super().__init__()
        self.register_buffer("waves", torch.tensor([[3.0, 0.3], [-1.2, 2.6], [-1.5, -2.2]]))

    def forward(self, z):
        return 1.5 - 1.5 * torch.cos(z @ self.waves.T).sum(dim=1)


def square(half, points):
    side = np.linspace(-half, half, points)
    return np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)


def game_value(net, radius):
    """The direct form as a finite game between a grid of shifts and a polar grid of attacks, by SciPy."""
    shifts = square(SHIFT, 21)
    rings = np.outer(np.linspace(0, radius, 11)[1:], np.exp(2j * np.pi * np.arange(48) / 48))
    attacks = np.r_[0, rings.ravel()].view(float).reshape(-1, 2)
    inputs = torch.from_numpy(X + attacks[:, None] + shifts).float()
    payoff = net(inputs.flatten(0, 1)).sigmoid().reshape(len(attacks), -1).double().numpy()
    # With w = masses / v, maximising v is minimising sum w subject to payoff @ w >= 1.
    return 1 / linprog(np.ones(len(shifts)), -payoff, -np.ones(len(attacks)), method="highs-ipm").fun


def main(out: Path = Path("out"), small: bool = False):
    out.mkdir(parents=True, exist_ok=True)
    net, radius, tol = Pockets(), 0.8 if small else 1.2, 1e-2 if small else 1e-3
    bound = osm.gradient_bound(C, SUPPORT)

    point = osm.primal_model(net, X, LABEL, SUPPORT, bound)
    nominal = osm.nominal_radius(sip.solve(point).objective, C)
    measured = osm.boundary_distance(net, X, LABEL, point.mu.atoms, limit=radius).lower
    paper = osm.solve_ball(net, X, LABEL, SUPPORT, radius, gradient_bound=bound, tol=tol)
    direct = osm.solve_ball(net, X, LABEL, SUPPORT, radius, tol=tol)
    schemes = {
        "(7) at x alone": (point.mu.atoms, min(nominal, radius), measured),
        "the paper's form on the ball": (paper.atoms, paper.claimed_radius, paper.verified_radius),
        "the direct form on the ball": (direct.atoms, direct.claimed_radius, direct.verified_radius),
    }

    plane, numbers = square(2, 201), {}
    figure, panels = plt.subplots(1, 4, figsize=(16, 4.5), layout="constrained")
    style = {"cmap": "RdBu", "vmin": 0, "vmax": 1, "origin": "lower", "extent": (-2, 2, -2, 2)}
    panels[0].imshow(osm.smoothed_probabilities(net, plane, None)[:, LABEL].reshape(201, 201), **style)
    panels[0].scatter(*direct.atoms.points.T, 500 * direct.atoms.masses, "gold", edgecolors="black")
    panels[0].set(title="the base classifier", xlabel="gold: the direct form's shifts, by mass")
    print(f"A ball of radius {radius}, C = {C}, shifts up to {SHIFT}. Radii are capped at the ball's.")
    print(f"  {'':30} atoms  claimed  verified  nearest wrong point of a 0.02 grid")
    for axes, (name, (atoms, claimed, verified)) in zip(panels[1:], schemes.items(), strict=True):
        g = osm.smoothed_probabilities(net, X + plane, atoms)[:, LABEL]
        on_grid = np.linalg.norm(plane[g <= 0.5], axis=1).min(initial=math.inf)
        numbers[name] = {"claimed": claimed, "verified": verified, "on grid": on_grid}
        print(f"  {name:30} {len(atoms.masses):5} {claimed:8.3f} {verified:9.3f} {on_grid:9.3f}")
        image = axes.imshow(g.reshape(201, 201), **style)
        axes.contour(*plane.T.reshape(2, 201, 201), g.reshape(201, 201), [0.5], colors="0.3", linewidths=0.7)
        axes.add_patch(plt.Circle(X, verified, fill=False, color="limegreen", linewidth=3))
        axes.add_patch(plt.Circle(X, claimed, fill=False, color="black", linestyle="--"))
        axes.set_title(f"{name}\nclaimed {claimed:.2f}, verified {verified:.2f}")
    panels[3].scatter(
        *direct.attack.points.T, 500 * direct.attack.masses, "red", edgecolors="black", zorder=3
    )
    panels[1].set_xlabel("dashed: claimed; green: verified")
    panels[3].set_xlabel("red: the best randomised attack, by mass")
    for axes in panels:
        axes.plot(*X, "k+")
    figure.colorbar(image, ax=panels, label="confidence in the label", shrink=0.8)
    figure.savefig(out / "ball_wide_smoothing.png", dpi=120)
    plt.close(figure)

    result, reference = direct.result, game_value(net, radius)
    print(f"The direct form's v lies in [{result.lower:.4f}, {result.upper:.4f}] ({result.status}).")
    print(f"The same game on grids, by SciPy, has the value {reference:.4f}.")
    return numbers | {"value": result.objective, "reference": reference}


if __name__ == "__main__":
    main()
