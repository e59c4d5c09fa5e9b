"""Checks of the seeds, inputs and labels that callers pass."""

import secrets
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optimal_smoothing import tolerances
from optimal_smoothing.checks import Integers, whole
from optimal_smoothing.classifier import Classifier, as_labels, as_tensor
from optimal_smoothing.errors import SmoothingError, warn


def entropy(seed: Any) -> int:
    """The seed itself, or for None 128 fresh bits from the operating system."""
    return secrets.randbits(128) if seed is None else whole(seed, "seed", 0)


def batch(classifier: Classifier, inputs: Any) -> Tensor:
    """`inputs`, (k, *shape), checked, on the CPU, in the type that noise is added in.

    That is float64 for a float64 model, else float32: half precision would round small noise away.
    """
    tensor = as_tensor(inputs, "The inputs")
    if tensor.ndim < 2 and tensor.shape != (0,):
        raise SmoothingError(
            f"The inputs have shape {tuple(tensor.shape)}, but need one input per row: (count, *shape). "
            "For a single input use inputs[None], and for inputs of one number each inputs[:, None]."
        )
    if len(tensor) and not tensor[0].numel():
        raise SmoothingError(f"An input of shape {tuple(tensor.shape[1:])} holds no numbers.")
    double = (classifier.dtype or tensor.dtype) == torch.float64
    tensor = tensor.to("cpu", torch.float64 if double else torch.float32)
    if len(tensor) and not (finite := tensor.isfinite().flatten(1).all(dim=1)).all():
        where = f"Input {int((~finite).nonzero()[0])}" if len(tensor) > 1 else "The input"
        raise SmoothingError(f"{where} holds NaN or a value that is infinite in {tensor.dtype}.")
    return tensor


def checked_labels(labels: Any, count: int, classes: int) -> Integers:
    """One class for each of `count` inputs."""
    checked = as_labels(labels, classes)
    if checked.shape not in ((count,), (count, 1)):
        raise SmoothingError(
            f"There are {count} inputs, but the labels have shape {checked.shape}. Give one class "
            "number per input; for one-hot rows pass labels.argmax(1)."
        )
    return checked.ravel()


def clean_classes(classifier: Classifier, inputs: Tensor, batch_size: int) -> Integers:
    """The classifier's own class for each input, without noise."""
    return (
        torch.cat([classifier.classes(part.clone()) for part in torch.split(inputs, batch_size)])
        .cpu()
        .numpy()
    )


def warn_of_coarse_rounding(inputs: Tensor, sigma: float) -> None:
    """Warn if rounding can move an input by a hundredth of sigma, which no radius allows for."""
    size = float(inputs.flatten(1).norm(dim=1).max()) if len(inputs) else 0.0
    if (rounding := size * torch.finfo(inputs.dtype).eps / 2) > tolerances.INPUT_ROUNDING * sigma:
        warn(
            f"Rounding to {inputs.dtype} can move these inputs by {rounding:.2g}, beside sigma = {sigma:g}, "
            "so a radius may be too large by that much. Centre the inputs, or use a float64 model.",
            stacklevel=4,
        )


def warn_of_misplaced_labels(
    predicted: Integers, labels: Integers, classes: int, stacklevel: int = 3
) -> None:
    """Warn if the network's own answers suggest that the labels are off by a class or a row, or shuffled."""
    agreement = float((predicted == labels).mean())
    repairs = {
        "lowered by one. Classes count from 0": (labels - 1) % classes,
        "raised by one. Classes count from 0": (labels + 1) % classes,
        "moved up by one row. Check for a header row": np.roll(labels, -1),
        "moved down by one row. Check for a header row": np.roll(labels, 1),
    }
    repair = max(repairs, key=lambda name: (predicted == repairs[name]).sum())
    repaired = float((predicted == repairs[repair]).mean())
    finding = f"The model agrees with only {agreement:.0%} of the labels"
    if len(labels) >= 5 and repaired >= 0.7 and 1 - repaired <= (1 - agreement) / 4 and agreement <= 0.7:
        finding += f", and with {repaired:.0%} once they are {repair}: the labels look shifted."
    elif len(labels) >= 20 and classes > 2 and agreement < 1.5 / classes:
        finding += ", about what chance gives. Check the order of the labels and the scale of the inputs."
    else:
        return
    warn(finding, stacklevel)
