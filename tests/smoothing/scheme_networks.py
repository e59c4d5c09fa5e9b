"""Networks and data for the tests of fitted and Gaussian schemes."""

import functools
import json
from pathlib import Path

import numpy as np
import torch
from smoothing.paper_networks import Apply, linear
from torch import nn

import optimal_smoothing as osm


def lin():
    """Logits (-x1, x1): the true radius is |x1| at every sigma."""
    return linear([[-1, 0], [1, 0]])


def constant():
    return Apply(lambda x: x.new_tensor([0.0, 3.0, -1.0]).expand(len(x), 3))


class Recorder(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net, self.batches = net, []

    def forward(self, x):
        self.batches.append(x.detach().clone())
        return self.net(x)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def rewritten(path, header=None, **changes):
    with np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    arrays["header"] = json.dumps(json.loads(arrays["header"].item()) | (header or {}))
    np.savez(path, **(arrays | changes))
    return path


def mlp(*sizes, seed=0, activation=nn.Tanh, scale=1.0):
    """Weights of N(0, scale^2), from NumPy's frozen legacy generator: the same in every release."""
    random, layers = np.random.RandomState(seed), []
    for before, after in zip(sizes, sizes[1:], strict=False):  # noqa: RUF007
        layer = nn.utils.skip_init(nn.Linear, before, after)
        for parameter in layer.parameters():
            parameter.data = torch.tensor(scale * random.randn(*parameter.shape), dtype=torch.float32)
        layers += [layer, activation()]
    return nn.Sequential(*layers[:-1])


def labelled(net, count, *shape, seed=0):
    """Gaussian inputs with the network's own classes."""
    inputs = np.random.RandomState(seed).randn(count, *shape)
    with torch.no_grad():
        return inputs, net(torch.tensor(inputs).to(next(net.parameters()).dtype)).argmax(1).numpy()


@functools.cache
def fitted_plane():
    """A three-class network of the plane, and a scheme with shifts and mixtures."""
    net = mlp(2, 8, 3, scale=2)
    inputs, labels = labelled(net, 12, 2)
    labels[::4] = (labels[::4] + 1) % 3
    return net, osm.fit(net, inputs, labels, sigma=0.4, max_shift=0.7, gradient_bound=0.2, samples=8)


@functools.cache
def fitted_digits():
    """A network trained without noise, its scheme at sigma = 0.25, and inputs that neither has seen."""
    from sklearn.datasets import load_digits

    inputs, labels = load_digits(return_X_y=True)
    order = np.random.RandomState(0).permutation(len(inputs))
    inputs, labels = torch.tensor(inputs[order] / 16, dtype=torch.float32), torch.tensor(labels[order])
    net = mlp(64, 48, 48, 10, activation=nn.ReLU, scale=0.1)
    optimiser = torch.optim.Adam(net.parameters(), 0.02)
    for _ in range(150):
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(inputs[:400]), labels[:400]).backward()
        optimiser.step()
    return net, osm.fit(net, inputs[:400], labels[:400], sigma=0.25), inputs[-100:], labels[-100:].numpy()
