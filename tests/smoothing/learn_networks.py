"""Problems and modules for the tests of learned schemes."""

import functools

import numpy as np
import torch
from smoothing.scheme_networks import mlp
from torch import nn

import optimal_smoothing as osm

QUICK = {"sigma": 0.5, "steps": 20, "batch_size": 50, "learning_rate": 0.1, "held_back": 10}


def misplaced():
    """Class 1 where x1 > 0.8, though the classes of `two_clusters` lie about x1 = -3 and x1 = 1."""
    net = mlp(2, 2)
    net.load_state_dict({"0.weight": torch.tensor([[-2.0, 0], [2, 0]]), "0.bias": torch.tensor([1.6, -1.6])})
    return net


def two_clusters(count=60, seed=0):
    labels = np.arange(count) % 2
    inputs = np.outer(4 * labels - 3, [1, 0]) + 0.05 * np.random.RandomState(seed).randn(count, 2)
    return inputs, labels


def bars(count, *shape):
    """Images that are dark or bright, and a classifier that wants them far brighter than that."""
    labels, size = np.arange(count) % 2, int(np.prod(shape))
    inputs = (labels[:, None] + 0.05 * np.random.RandomState(0).randn(count, size)).reshape(count, *shape)
    net = nn.Sequential(nn.Flatten(), mlp(size, 2))
    net[1][0].weight.data = torch.tensor([[-4.0], [4.0]]).repeat(1, size) / size
    net[1][0].bias.data = torch.tensor([4.0, -4.0])
    return net, inputs, labels


class Shift(nn.Module):
    """An affine h, and then `extra(h, z)`."""

    def __init__(self, extra=lambda h, z: h):
        super().__init__()
        self.layer, self.extra = mlp(2, 2, scale=0.01)[0], extra

    def forward(self, z):
        return self.extra(self.layer(z), z)


def with_dropout():
    first, _, last = mlp(2, 8, 2, scale=0.1)
    return nn.Sequential(first, nn.BatchNorm1d(8), nn.Dropout(0.2), last)


@functools.cache
def learned_plane():
    return osm.learn(misplaced(), *two_clusters(), width=8, **QUICK)


@functools.cache
def learned_affine():
    return osm.learn(misplaced(), *two_clusters(), module=Shift(), **QUICK)
