"""Section 5 and Appendix C of Anderson, Pfrommer and Sojoudi (2022): Figures 3, 4 and 5.

The paper gives no weights, so this draws 2-10-10-2 ReLU networks with N(0, 1) weights from seeds 0, 1, ...
Its classes 1 and 2 are 0 and 1 here.
"""

import itertools
import math
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyomo.environ as pyo
import torch
from matplotlib.colors import ListedColormap
from scipy.stats import qmc
from torch import nn

import optimal_smoothing as osm
import pyomo_sip as sip

SUPPORT = sip.Box([(-5, 5)] * 2)
ANCHORS = np.array([[3.0, 0.0], [-3.0, 0.0]])  # Both belong to class 1.
SIGMAS = [0.1, 0.25, 0.5, 1, 2, 4, 10]
# Figure 3: the components' width, the distance over which the weights fade, and the value given up.
WIDTH, REACH, SLACK = 0.5, 3.0, 0.05
CLASS_COLOURS = ListedColormap(["#f3e3b5", "#8fb8de"])


def network(seed):
    net = nn.Sequential(nn.Linear(2, 10), nn.ReLU(), nn.Linear(10, 10), nn.ReLU(), nn.Linear(10, 2))
    generator = torch.Generator().manual_seed(seed)
    for parameter in net.parameters():
        nn.init.normal_(parameter, generator=generator)
    return net


def plane(points, half=5):
    side = np.linspace(-half, half, points)
    return np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)


def gaussian_noise(sigma, count):
    points = sigma * qmc.MultivariateNormalQMC(np.zeros(2), rng=0).random(count)
    return sip.Atoms(points, np.full(count, 1 / count))


def lipschitz(sigma):
    """Appendix C's C."""
    return math.sqrt(2 / (math.pi * sigma**2))


def is_like_the_papers(net):
    """Wrong at both anchors, with Gaussian smoothing too, and each class has a fifth of the plane."""
    share = osm.smoothed_probabilities(net, plane(40), None).argmax(axis=1).mean()
    scores = [osm.smoothed_probabilities(net, ANCHORS, noise) for noise in (None, gaussian_noise(0.5, 256))]
    return 0.2 <= share <= 0.8 and np.max(scores, axis=(0, 1))[1] < 0.5


def draw_regions(axes, classes, title, half=5):
    side = math.isqrt(len(classes))
    axes.imshow(
        classes.reshape(side, side), CLASS_COLOURS, vmin=0, vmax=1, origin="lower", extent=[-half, half] * 2
    )
    axes.set_title(title, fontsize=10)


def figure_3(net, out, pixels):
    bound = osm.gradient_bound(lipschitz(0.5), SUPPORT)
    models = [osm.primal_model(net, x, 1, SUPPORT, bound, width=WIDTH) for x in ANCHORS]
    centres = [osm.least_movement(model, SLACK, tol=1e-5).atoms for model in models]
    measures = [osm.TruncatedGaussians(atoms, WIDTH, SUPPORT).atoms() for atoms in centres]
    inputs = np.vstack([ANCHORS, plane(pixels)])
    schemes = {
        "base": osm.smoothed_probabilities(net, inputs, None),
        "Gaussian": osm.smoothed_probabilities(net, inputs, gaussian_noise(0.5, 128)),
        "optimal, plain Shepard": osm.ShepardScheme(net, ANCHORS, measures).probabilities(inputs),
        "optimal, fading": osm.ShepardScheme(net, ANCHORS, measures, reach=REACH).probabilities(inputs),
    }
    settings = f"sigma 0.5; C_b {bound:.3f}, components of width {WIDTH}, fading over {REACH}"
    print(f"\nFigure 3 ({settings})")
    figure, panels = plt.subplots(1, 4, figsize=(14, 4.2), layout="constrained")
    numbers = {}
    for axes, (name, g) in zip(panels, schemes.items(), strict=True):
        classes = g.argmax(axis=1)
        right, changed = int(classes[:2].sum()), (classes != schemes["base"].argmax(axis=1))[2:].mean()
        numbers[name] = {"right": right, "changed": changed}
        print(f"  {name:23} {right} of 2 points right, changes {changed:5.1%} of the plane")
        draw_regions(axes, classes[2:], f"{name}\n{right} of 2 right, {changed:.1%} of the plane changed")
        axes.plot(*ANCHORS.T, "o", color="crimson")
    figure.suptitle(f"Figure 3. Both red points belong to the blue class ({settings})")
    figure.savefig(out / "figure3.png", dpi=130)
    return numbers


def timed_solve(model, **options):
    start = time.process_time()
    return sip.solve(model, **options), time.process_time() - start


def three_measures(net, label, half, sigma, cap, points, panels):
    """One row of Figure 4: the optimal measure at x = (0, 0) on the support [-half, half]^2."""
    support = sip.Box([(-half, half)] * 2)
    bound = osm.gradient_bound(lipschitz(sigma), support)
    arguments = net, np.zeros(2), label, support, bound
    dual, primal = osm.dual_model(*arguments), osm.primal_model(*arguments)
    capped = osm.primal_model(*arguments, max_density=cap)
    solves = {
        f"(8) on the {points} x {points} grid": timed_solve(dual, method="grid", points=(points, points)),
        "(7) by the exchange method": timed_solve(primal),
        f"(7) with a density of at most {cap:.2g}": timed_solve(capped, tol=1e-2),
    }
    on_grid, exchange, spread = (result for result, _ in solves.values())
    variables = list(dual.component_data_objects(pyo.Var))
    constraints = points**2 + sum(variable.has_lb() for variable in variables)
    settings = f"class {label}, X = [-{half}, {half}]^2, C_b {bound:.3f}"
    print(f"  {settings}; the grid has {len(variables)} variables and {constraints:,} constraints")

    shifts = plane(200, half)
    classes = osm.smoothed_probabilities(net, shifts, None).argmax(axis=1)
    for axes, (name, (result, seconds)) in zip(panels, solves.items(), strict=True):
        # The lower end of each bracket is the value of the measure that is drawn.
        print(
            f"    {name:35} {result.lower:.8f} in {seconds:.2f} s; the optimum is at most {result.upper:.8f}"
        )
        draw_regions(axes, classes, f"{name}\nvalue {result.lower:.6f}", half)
    for axes, atoms in zip(panels, [on_grid.dual(dual.mu), primal.mu.atoms], strict=False):
        axes.scatter(*atoms.points.T, 250 * atoms.masses, "black", clip_on=False)
        axes.set_xlabel("masses " + ", ".join(f"{mass:.2f}" for mass in atoms.masses))
    opacity = 0.7 * (capped.mu.density(shifts) / cap).clip(0, 1).reshape(200, 200)
    panels[2].imshow(
        np.ones_like(opacity), "Greys", vmin=0, alpha=opacity, origin="lower", extent=[-half, half] * 2
    )
    panels[2].set_xlabel("dark: the density is at its cap")
    panels[0].set_ylabel(settings)
    values = {"grid": on_grid.lower, "exchange": exchange.lower, "capped": spread.lower}
    return values | {"variables": len(variables), "constraints": constraints}


def figure_4(net, out, points):
    print("\nFigure 4 (x = (0, 0))")
    figure, (top, bottom) = plt.subplots(2, 3, figsize=(12, 9), layout="constrained")
    numbers = {
        # In the paper's setting the softmax saturates, and almost any point of the class is optimal.
        "paper": three_measures(net, 0, 5, 1, 0.02, points, top),
        "binding": three_measures(net, 1, 0.75, 4, 5, points, bottom),
    }
    figure.suptitle(
        "Figure 4. Optimal shifts at x = (0, 0); class 1 is blue. Top: as in the paper. Bottom: rows bind"
    )
    figure.savefig(out / "figure4.png", dpi=130)
    return numbers


def radii(net, inputs):
    """The grid optima of each input, and the nominal and Gaussian radii, shape (inputs, sigmas)."""
    bounds = [osm.gradient_bound(lipschitz(sigma), SUPPORT) for sigma in SIGMAS]
    optima = [osm.grid_optima(net, x, 0, SUPPORT, bounds) for x in inputs]
    nominal, gaussian = np.zeros((2, len(inputs), len(SIGMAS)))
    for k, sigma in enumerate(SIGMAS):
        nominal[:, k] = osm.nominal_radius([row[k].value for row in optima], lipschitz(sigma))
        p = osm.smoothed_probabilities(net, inputs, gaussian_noise(sigma, 2048))[:, 0].clip(0, 1 - 1e-6)
        gaussian[:, k] = osm.gaussian_radius(np.c_[p, 1 - p], 0, sigma)
    return optima, nominal, gaussian


def figure_5(net, seed, inputs, sweeps, gaps, out):
    optima, nominal, gaussian = sweeps[seed]
    bounds, limit = osm.lipschitz_bounds(net, 2), 8.0
    lower, upper = np.zeros((2, *nominal.shape))
    for j, k in np.ndindex(nominal.shape):
        optimum = optima[j][k]
        if k and optimum.value == optima[j][k - 1].value:  # The last measure is still optimal.
            lower[j, k], upper[j, k] = lower[j, k - 1], upper[j, k - 1]
        elif optimum.atoms is not None:
            found = osm.boundary_distance(
                net, inputs[j], 0, optimum.atoms, limit=limit, lipschitz=bounds, tol=0.01
            )
            lower[j, k], upper[j, k] = found.lower, found.upper
    overstated = (nominal > upper).sum(axis=0)
    positive = (np.array(list(gaps.values())) > 0).sum(axis=0)
    trend = sum(gap[0] < 0 < gap[-1] for gap in gaps.values())

    print(f"\nFigure 5 (means over {len(inputs)} inputs of class 0; distances are measured up to {limit:g})")
    print("  sigma  nominal  Gaussian     gap  measured  inputs overstated  networks with gap > 0")
    columns = SIGMAS, nominal.mean(0), gaussian.mean(0), gaps[seed], lower.mean(0), overstated, positive
    for row in zip(*columns, strict=True):
        print("  {:5g} {:8.3f} {:9.3f} {:7.3f} {:9.3f} {:18} {:22}".format(*row))
    print(f"  {trend} of {len(gaps)} networks show the paper's trend: negative at sigma 0.1, positive at 10.")

    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4.6), layout="constrained")
    others = left.plot(
        SIGMAS, np.transpose([gaps[s] for s in gaps if s != seed]), color="0.75", linewidth=0.8
    )
    others[0].set_label("other seeds")
    left.plot(SIGMAS, gaps[seed], "o-", color="crimson", label=f"seed {seed}")
    left.axhline(0, color="black", linewidth=0.8)
    left.set(
        ylabel="mean nominal radius - Gaussian radius",
        title=f"{trend} of {len(gaps)} seeds show the paper's trend",
    )
    right.plot(
        SIGMAS, nominal.mean(0), "o-", color="crimson", label="nominal radius, value / C (no certificate)"
    )
    right.plot(
        SIGMAS, lower.mean(0), "s-", color="black", label="distance to that scheme's boundary, up to 8"
    )
    right.plot(SIGMAS, gaussian.mean(0), "^-", color="steelblue", label="Gaussian radius (Theorem 1)")
    for sigma, height, count in zip(SIGMAS, nominal.mean(0), overstated, strict=True):
        right.annotate(count, (sigma, height), xytext=(-8, 7), textcoords="offset points", color="crimson")
    right.set(
        ylim=(0, 1.25 * limit),
        ylabel="mean radius",
        title=f"Seed {seed}. Red counts: overstated inputs, of {len(inputs)}",
    )
    for axes in (left, right):
        axes.set(xscale="log", xlabel="sigma", xticks=SIGMAS, xticklabels=SIGMAS)
        axes.legend()
    figure.suptitle("Figure 5. The nominal radius against Gaussian smoothing")
    figure.savefig(out / "figure5.png", dpi=130)
    return {"gap": gaps[seed], "overstated": overstated, "trend": trend / len(gaps)}


def main(out: Path = Path("out"), small: bool = False):
    out.mkdir(parents=True, exist_ok=True)
    eligible = (seed for seed in itertools.count() if is_like_the_papers(network(seed)))
    seeds = list(itertools.islice(eligible, 3 if small else 30))
    inputs = np.random.default_rng(0).uniform(-5, 5, (4 if small else 20, 2))
    sweeps = {seed: radii(network(seed), inputs) for seed in seeds}
    gaps = {seed: (nominal - gaussian).mean(axis=0) for seed, (_, nominal, gaussian) in sweeps.items()}
    seed = next((seed for seed, gap in gaps.items() if gap[0] < 0 < gap[-1]), seeds[0])
    print(f"{len(seeds)} of the seeds 0 to {seeds[-1]} misclassify both points and show both classes.")
    print(f"The figures use seed {seed}: the first of them with the trend of Figure 5, if any has it.")

    net = network(seed)
    numbers = {
        "figure 3": figure_3(net, out, 60 if small else 160),
        "figure 4": figure_4(net, out, 30 if small else 100),
        "figure 5": figure_5(net, seed, inputs, sweeps, gaps, out),
    }
    plt.close("all")
    print(f"\nThe figures are in {out}/.")
    return numbers


if __name__ == "__main__":
    torch.set_num_threads(1)  # The network is too small to gain from more.
    main()
