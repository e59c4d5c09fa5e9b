"""Larger certified radii for a trained network, without retraining, on scikit-learn's digits.

A fitted scheme is compared with Gaussian smoothing at the same sigma and at its own best sigma, and with
smoothing a nearest-anchor classifier that uses no network. Two moons show where shifts do not help.
Everything is chosen on the anchors; the evaluation inputs only score the result.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from scipy import stats
from sklearn.datasets import load_digits, make_moons
from torch import nn

import optimal_smoothing as osm


class NearestAnchor(nn.Module):
    """Gives the label of the nearest anchor."""

    def __init__(self, anchors, labels):
        super().__init__()
        self.register_buffer("anchors", anchors)
        self.register_buffer("votes", nn.functional.one_hot(labels).float())

    def forward(self, x):
        return self.votes[torch.cdist(x, self.anchors).argmin(dim=1)]


def train(inputs, labels, noise, width):
    torch.manual_seed(0)
    size, classes = inputs.shape[1], int(labels.max()) + 1
    net = nn.Sequential(
        nn.Linear(size, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, classes)
    )
    optimiser = torch.optim.Adam(net.parameters(), lr=0.01)
    for _ in range(300):
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(inputs + noise * torch.randn_like(inputs)), labels).backward()
        optimiser.step()
    return net


def correct_radii(smoothed, inputs, labels, n):
    """Each input's certified radius, or 0 where the scheme is wrong or abstains."""
    found, radii = smoothed.certify_many(inputs, n=n, seed=0)
    return np.where(found == labels.numpy(), radii, 0)


def compare(net, anchors, evaluation, sigma, n):
    """The radii of the four schemes. `anchors` and `evaluation` are pairs of inputs and labels."""
    fitted = osm.fit(net, *anchors, sigma=sigma)
    print(fitted)
    some = [part[: len(evaluation[0]) // 2] for part in anchors]
    sigmas = sigma * 2 ** (np.arange(-3, 4) / 2)
    best = max(sigmas, key=lambda other: correct_radii(osm.gaussian(net, other), *some, n).mean())
    schemes = {
        "Gaussian": osm.gaussian(net, sigma),
        "Fitted": fitted,
        f"Gaussian, best sigma {best:.2f}": osm.gaussian(net, best),
        "Nearest anchor": osm.gaussian(NearestAnchor(*anchors), sigma, outputs="probabilities"),
    }
    return {name: correct_radii(smoothed, *evaluation, n) for name, smoothed in schemes.items()}


def tabulate(radii):
    """Print the figures with 95% intervals: a paired bootstrap, and Clopper-Pearson for accuracy."""
    count = len(radii["Gaussian"])
    resamples = np.random.default_rng(0).integers(count, size=(5000, count))
    print(f"{'':27}{'average radius':24}{'ratio to Gaussian':21}accuracy at radius 0")
    for name, own in radii.items():
        means, plain = own[resamples].mean(axis=1), radii["Gaussian"][resamples].mean(axis=1)
        (low, high), (least, most) = (np.quantile(v, [0.025, 0.975]) for v in (means, means / plain))
        accuracy = stats.binomtest(np.count_nonzero(own), count).proportion_ci()
        print(
            f"{name:27}{own.mean():.3f} [{low:.3f}, {high:.3f}]    "
            f"{own.mean() / radii['Gaussian'].mean():.2f} [{least:.2f}, {most:.2f}]    "
            f"{np.mean(own > 0):.3f} [{accuracy.low:.3f}, {accuracy.high:.3f}]"
        )


def plot(axis, title, radii):
    steps = np.linspace(0, 1.05 * max(own.max() for own in radii.values()), 400)
    for (name, own), style in zip(radii.items(), ["-", "-", "--", ":"], strict=True):
        width = 3.5 if name == "Gaussian" else 1.8  # Wide, so that it shows under a scheme without shifts.
        axis.plot(steps, (own > steps[:, None]).mean(axis=1), style, linewidth=width, label=name)
    axis.set(title=title, xlabel="Euclidean radius", ylabel="Certified accuracy", xlim=0, ylim=(0, 1.02))
    axis.legend(loc="lower left", fontsize=8, framealpha=0.5)


def split(inputs, labels, anchors, held_out):
    order = np.random.default_rng(0).permutation(len(inputs))
    inputs, labels = torch.tensor(inputs[order], dtype=torch.float32), torch.tensor(labels[order])
    return (inputs[:anchors], labels[:anchors]), (inputs[-held_out:], labels[-held_out:])


def main(out: Path = Path("out"), small: bool = False):
    images, labels = load_digits(return_X_y=True)
    digits = split(images / 16, labels, *((700, 60) if small else (1297, 500)))
    moons = split(*make_moons(1000, noise=0.1, random_state=0), 500, 500)
    studies = {  # The data, the training noise, the hidden layers' width, and sigma.
        "Digits, trained without noise": (digits, 0, 48 if small else 128, 0.25),
        "Digits, trained with noise": (digits, 0.25, 128, 0.25),
        "Two moons, sigma 0.25": (moons, 0.25, 32, 0.25),
        "Two moons, sigma 0.5": (moons, 0.5, 32, 0.5),
    }
    titles = list(studies)[: 1 if small else None]
    side = 1 if small else 2
    figure, axes = plt.subplots(side, side, figsize=(5.5 * side, 4 * side), squeeze=False, layout="tight")
    results = {}
    for title, axis in zip(titles, axes.flat, strict=True):
        (anchors, evaluation), noise, width, sigma = studies[title]
        print(f"\n{title}")
        radii = compare(train(*anchors, noise, width), anchors, evaluation, sigma, n=500 if small else 2000)
        tabulate(radii)
        plot(axis, title, radii)
        results[title] = {name: (own.mean(), np.mean(own > 0)) for name, own in radii.items()}
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "digits_smoothing.png", dpi=110)
    plt.close(figure)
    return results


if __name__ == "__main__":
    main()
