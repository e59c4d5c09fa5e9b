"""Recognising a network again, whatever its layers are called and however it was saved."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from optimal_smoothing.classifier import Classifier
from optimal_smoothing.scheme.shifts import Floats


@dataclass(frozen=True)
class Weights:
    """Digests of the values of a network's parameters and of its buffers; empty where it has none."""

    parameters: str
    buffers: str

    @classmethod
    def of(cls, classifier: Classifier) -> "Weights":
        net = classifier.net
        parameters = dict(net.named_parameters(remove_duplicate=False))
        others = [value for name, value in net.state_dict().items() if name not in parameters]
        return cls(_digest(parameters.values()), _digest(others))


def answers(classifier: Classifier, probes: Floats) -> Floats:
    """The network's scores at `probes`, (k, *shape) -> (k, n)."""
    with torch.no_grad():
        return classifier.scores(classifier.tensor(probes)).cpu().double().numpy()


def _digest(values: Iterable[object]) -> str:
    """A digest that ignores names, order and repetition, and a conversion from float32 to float64."""
    digests = set()
    for value in values:
        if isinstance(value, Tensor) and (value.is_floating_point() or value.is_quantized):
            dense = value.dequantize() if value.is_quantized else value.detach().to_dense()
            array = np.ascontiguousarray(dense.to("cpu", torch.float32).numpy(), dtype="<f4")
            digests.add(hashlib.sha256(array.data).digest())
        elif isinstance(value, tuple):  # A quantised layer packs its weight and bias together.
            digests.add(_digest(value).encode())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest() if digests else ""
