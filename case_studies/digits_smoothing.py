"""Larger certified radii for a trained network, without retraining, on scikit-learn's digits.

A learned and a fitted scheme are compared with Gaussian smoothing at the same sigma and at its own best
sigma, with smoothing a nearest-anchor classifier that uses no network, and with the network fine-tuned
with noise. Two moons show where shifts do not help. Everything is trained and chosen on the anchors; the
evaluation inputs only score the result.
"""

import copy
import time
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


def fine_tuned(net, inputs, labels, sigma, steps):
    """A copy of `net`, trained on pairs of noisy inputs for the label and for agreement within each pair."""
    torch.manual_seed(0)
    net = copy.deepcopy(net)
    optimiser = torch.optim.AdamW(net.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, max_lr=0.003, total_steps=steps)
    for step in range(steps):
        rows = torch.randint(len(inputs), (64,)).repeat(2)
        log_g = net(inputs[rows] + sigma * torch.randn_like(inputs[rows])).log_softmax(dim=1)
        pairs = log_g.unflatten(0, (2, -1))
        log_mean = pairs.logsumexp(dim=0) - np.log(2)
        disagreement = (log_mean.exp() * (log_mean - pairs)).sum(dim=2).mean()
        optimiser.zero_grad()
        (nn.functional.nll_loss(log_g, labels[rows]) + 5 * min(1, 3 * step / steps) * disagreement).backward()
        optimiser.step()
        schedule.step()
    return net


def correct_radii(smoothed, inputs, labels, n):
    """Each input's certified radius, or 0 where the scheme is wrong or abstains."""
    found, radii = smoothed.certify_many(inputs, n=n, seed=0)
    return np.where(found == labels.numpy(), radii, 0)


def at_best_sigma(net, inputs, labels, sigma, n):
    """Gaussian smoothing at the sigma, of seven around the one given, with the largest radii on `inputs`."""
    schemes = [osm.gaussian(net, other) for other in sigma * 2 ** (np.arange(-3, 4) / 2)]
    return max(schemes, key=lambda smoothed: correct_radii(smoothed, inputs, labels, n).mean())


def compare(net, anchors, evaluation, sigma, n, learning_steps=None, tuning_steps=3000):
    """Each scheme's radii, and the CPU seconds that making it took. The data are (inputs, labels)."""
    some = [part[: len(evaluation[0]) // 2] for part in anchors]
    makers = {
        "Gaussian": lambda: osm.gaussian(net, sigma),
        "Gaussian, best sigma": lambda: at_best_sigma(net, *some, sigma, n),
        "Nearest anchor": lambda: osm.gaussian(NearestAnchor(*anchors), sigma, outputs="probabilities"),
        "Fitted": lambda: osm.fit(net, *anchors, sigma=sigma),
        "Learned": lambda: osm.learn(net, *anchors, sigma=sigma, steps=learning_steps),
        "Fine-tuned with noise": lambda: osm.gaussian(fine_tuned(net, *anchors, sigma, tuning_steps), sigma),
    }
    radii, seconds = {}, {}
    for name, make in makers.items():
        start = time.process_time()
        smoothed = make()
        seconds[name] = time.process_time() - start
        print(f"{name}: {smoothed}")
        radii[name] = correct_radii(smoothed, *evaluation, n)
    return radii, seconds


def tabulate(radii, seconds):
    """Print the figures with 95% intervals: a paired bootstrap, and Clopper-Pearson for accuracy."""
    count = len(radii["Gaussian"])
    resamples = np.random.default_rng(0).integers(count, size=(5000, count))
    print(f"{'':27}{'average radius':24}{'ratio to Gaussian':21}{'accuracy at radius 0':24}seconds")
    for name, own in radii.items():
        means, plain = own[resamples].mean(axis=1), radii["Gaussian"][resamples].mean(axis=1)
        (low, high), (least, most) = (np.quantile(v, [0.025, 0.975]) for v in (means, means / plain))
        accuracy = stats.binomtest(np.count_nonzero(own), count).proportion_ci()
        print(
            f"{name:27}{own.mean():.3f} [{low:.3f}, {high:.3f}]    "
            f"{own.mean() / radii['Gaussian'].mean():.2f} [{least:.2f}, {most:.2f}]    "
            f"{np.mean(own > 0):.3f} [{accuracy.low:.3f}, {accuracy.high:.3f}]    "
            f"{seconds[name]:.0f}"
        )


def plot(axis, title, radii):
    steps = np.linspace(0, 1.05 * max(own.max() for own in radii.values()), 400)
    for (name, own), style in zip(radii.items(), ["-", "--", ":", "-", "-", "-."], strict=True):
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
        effort = {"n": 500, "learning_steps": 300, "tuning_steps": 600} if small else {"n": 2000}
        radii, seconds = compare(train(*anchors, noise, width), anchors, evaluation, sigma, **effort)
        tabulate(radii, seconds)
        plot(axis, title, radii)
        results[title] = {name: (own.mean(), np.mean(own > 0)) for name, own in radii.items()}
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "digits_smoothing.png", dpi=110)
    plt.close(figure)
    return results


if __name__ == "__main__":
    main()
