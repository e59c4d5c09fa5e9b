"""Small networks with known answers, for the tests of the paper's models."""

from itertools import pairwise

import torch
from torch import nn


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def linear(weight):
    """Logits `weight @ x`."""
    weight = torch.tensor(weight, dtype=torch.float32)
    layer = nn.Linear(weight.shape[1], weight.shape[0])
    layer.load_state_dict({"weight": weight, "bias": torch.zeros(len(weight))})
    return layer


def bump():
    """One input, and g_1(z) = sigmoid(8 (1 - z^2)): class 1 exactly on (-1, 1)."""
    return Apply(lambda z: 8 * (1 - z**2))


def random_network(seed, activation=nn.Tanh, sizes=(2, 6, 2)):
    """Dense layers with N(0, 1) weights."""
    generator, layers = torch.Generator().manual_seed(seed), []
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), activation()]
    net = nn.Sequential(*layers[:-1])
    for parameter in net.parameters():
        nn.init.normal_(parameter, generator=generator)
    return net
