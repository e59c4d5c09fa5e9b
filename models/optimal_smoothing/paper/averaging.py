"""g^mu, the soft classifier smoothed by one measure of shifts (Section 2.2)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

import pyomo_sip as sip
from optimal_smoothing import tolerances
from optimal_smoothing.checks import Array
from optimal_smoothing.classifier import Classifier, Outputs, as_labels, as_tensor
from optimal_smoothing.errors import SmoothingError

# How many input entries, and at most how many inputs, go through the network at once.
_BATCH_ENTRIES = 2**20
_BATCH_ROWS = 2**13


@dataclass(frozen=True)
class ShiftMeasure:
    """A checked probability measure: `points` (a, *shape) and `masses` (a,), which sum to 1."""

    points: Tensor
    masses: Tensor

    @classmethod
    def of(cls, measure: sip.Atoms | None, shape: tuple[int, ...]) -> "ShiftMeasure":
        """The atoms of `measure`, in the inputs' shape. None is the measure that does not shift."""
        if measure is None:
            return cls(torch.zeros(1, *shape, dtype=torch.float64), torch.ones(1, dtype=torch.float64))
        if not isinstance(measure, sip.Atoms):
            raise SmoothingError(
                f"A measure must be given as sip.Atoms, not {type(measure).__name__}. "
                "Pass model.mu.atoms after a solve, or mixture.atoms() for truncated Gaussians."
            )
        points = as_tensor(measure.points, "The atoms").cpu().double()
        masses = as_tensor(measure.masses, "The masses").cpu().double()
        if masses.ndim != 1 or points.numel() != len(masses) * np.prod(shape) or not points.isfinite().all():
            raise SmoothingError(
                f"Atoms of shape {tuple(points.shape)} with masses of shape {tuple(masses.shape)} are not "
                f"finite shifts of an input of shape {shape}."
            )
        if not (abs(masses.sum() - 1) <= tolerances.MASS_SLACK and masses.min() >= -tolerances.MASS_SLACK):
            raise SmoothingError(
                f"The masses must be nonnegative and sum to 1; their sum is {float(masses.sum()):.9g}."
            )
        kept = masses > 0
        return cls(points.reshape(-1, *shape)[kept], masses[kept] / masses[kept].sum())

    def batches(self, inputs: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Some of the inputs at a time, each of those plus each of some atoms, and these atoms' masses."""
        rows = batch_rows(self.points[0].numel())
        for first in range(0, len(self.masses), rows):
            points, masses = self.points[first : first + rows], self.masses[first : first + rows]
            for start in range(0, len(inputs), step := rows // len(masses)):
                part = slice(start, start + step)
                yield part, (inputs[part, None] + points).flatten(0, 1), masses


def batch_rows(entries: int) -> int:
    """How many inputs of this size make one batch."""
    return max(1, min(_BATCH_ROWS, _BATCH_ENTRIES // entries))


def float64_classifier(net: nn.Module, outputs: Outputs) -> Classifier:
    """The copy of the network that the paper's models and schemes evaluate."""
    return Classifier(net, outputs, device="cpu", float64=True)


def one_input(classifier: Classifier, x: Tensor | ArrayLike) -> Tensor:
    """A private copy of one input. A bare number is an input of shape (1,)."""
    tensor = torch.atleast_1d(classifier.tensor(x, "x")).clone()  # type: ignore[no-untyped-call]
    if tensor.numel() == 0:
        raise SmoothingError("x is empty.")
    return tensor


def one_label(y: Tensor | ArrayLike, classes: int) -> int:
    """`y` as a class of the model."""
    labels = as_labels(y, classes)
    if labels.size != 1:
        raise SmoothingError(f"y must be one class, counted from 0, not an array of shape {labels.shape}.")
    return int(labels.item())


def many_inputs(classifier: Classifier, inputs: Tensor | ArrayLike, name: str = "inputs") -> Tensor:
    """A private copy of a batch of inputs. A flat array is a batch of inputs of shape (1,)."""
    tensor = classifier.tensor(inputs, name).clone()
    if tensor.ndim == 0 or tensor.numel() == 0:
        raise SmoothingError(f"{name} must hold one or more inputs along its first axis.")
    return tensor[:, None] if tensor.ndim == 1 else tensor


def average(classifier: Classifier, inputs: Tensor, shifts: ShiftMeasure, classes: int) -> Tensor:
    """g^mu at each input, (k, *shape) -> (k, n)."""
    total = torch.zeros(len(inputs), classes, dtype=torch.float64)
    with torch.no_grad():
        for part, shifted, masses in shifts.batches(inputs):
            total[part] += masses @ classifier.probabilities(shifted).reshape(-1, len(masses), classes)
    return total


def smoothed_probabilities(
    net: nn.Module, inputs: Tensor | ArrayLike, measure: sip.Atoms | None, *, outputs: Outputs = "logits"
) -> Array:
    """g^mu(x) = E g(x + eps) with eps ~ `measure`, the same at every input: (k, *shape) -> (k, n).

    The expectation is a finite sum in float64, so nothing is sampled. `measure=None` gives g itself.
    """
    classifier = float64_classifier(net, outputs)
    batch = many_inputs(classifier, inputs)
    shifts = ShiftMeasure.of(measure, tuple(batch.shape[1:]))
    return average(classifier, batch, shifts, classifier.count_classes(batch[0])).numpy()


Shifts = ShiftMeasure  # Older pickles use this name.
