"""The entries that version 2 of the scheme file adds: a learned map as plain arrays, and never its code.

A default network is built again from its name and width. A user's module must be handed to `load`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from optimal_smoothing import archives
from optimal_smoothing.archives import Arrays, FilePath
from optimal_smoothing.checks import same_scores
from optimal_smoothing.errors import SmoothingError
from optimal_smoothing.scheme.learned import LearnedMap, TrainingInputs, own_copy
from optimal_smoothing.scheme.networks import Architecture, DefaultShift
from optimal_smoothing.scheme.report import LearnReport, TrainingScore
from optimal_smoothing.scheme.shifts import Floats
from optimal_smoothing.scheme.voting import Voter


@dataclass(frozen=True, eq=False)
class StoredMap:
    """A map as a file holds it, with its `shifts` at the `probes`. `default` is None for a user's module."""

    architecture: Architecture
    width: int | None
    weights: dict[str, Tensor]
    default: nn.Module | None
    probes: Floats
    shifts: Floats


def description(learned: LearnedMap | None) -> dict[str, Any] | None:
    """The header's entry `map`."""
    return None if learned is None else {"architecture": learned.architecture, "width": learned.width}


def weights_of(learned: LearnedMap) -> Arrays:
    return archives.packed("map", learned.network.state_dict())


def evidence(voter: Voter, seen: TrainingInputs) -> Arrays:
    """The arrays by which the training inputs and the map are recognised."""
    arrays: Arrays = {
        "probes": seen.probes,
        "input_keys": np.array([list(k) for k in sorted(seen.keys)], "u1"),
    }
    if voter.learned is not None:
        arrays["probe_shifts"] = _shifts_at(voter.learned, seen.probes, voter.classifier.device)
    return arrays


def contents(
    header: dict[str, Any], arrays: Arrays, sigma: float
) -> tuple[LearnReport, TrainingInputs, StoredMap | None]:
    """The checked parts of a file. Call it inside `archives.reporting_damage`."""
    fields, probes, keys = header["report"], arrays["probes"], arrays["input_keys"]
    scores = tuple(TrainingScore(**score) for score in fields["validation"])
    report = LearnReport(**(fields | {"augment": tuple(fields["augment"]), "validation": scores}))
    if probes.ndim < 2 or len(probes) < 2 or probes.dtype not in (np.float32, np.float64) or keys.ndim != 2:
        raise ValueError("its probes or its keys have the wrong shape or type")
    seen = TrainingInputs(frozenset(key.tobytes() for key in keys), probes)
    if (header["map"] is None) != (report.kept_step == 0):
        raise ValueError("its report and its map disagree")
    if header["map"] is None:
        return report, seen, None

    architecture, width = Architecture(header["map"]["architecture"]), header["map"]["width"]
    weights, default = archives.unpacked("map", arrays), None
    if architecture != Architecture.OWN:
        if architecture != Architecture.default_for(probes.shape[1:]) or not width > 0:
            raise ValueError(f"no {architecture} of width {width} takes inputs of shape {probes.shape[1:]}")
        if not all(weight.isfinite().all() for weight in weights.values()):
            raise ValueError("the weights of its map are not finite")
        default = DefaultShift(probes.shape[1:], width, sigma)
        default.load_state_dict(weights, assign=True)
    shifts = arrays["probe_shifts"].astype(float)
    return report, seen, StoredMap(architecture, width, weights, default, probes, shifts)


def restored(
    path: FilePath, stored: StoredMap | None, module: nn.Module | None, device: torch.device
) -> LearnedMap | None:
    """The file's map on `device`, once it is seen to give the shifts that it gave when it was saved."""
    if module is not None and (stored is None or stored.default is not None):
        raise SmoothingError(f"{path} holds no weights of a module of your own, so load it without one.")
    if stored is None:
        return None
    probes = torch.tensor(stored.probes, device=device)
    network = _own_network(path, stored, module, probes) if stored.default is None else stored.default
    learned = LearnedMap.frozen(network, stored.architecture, stored.width, probes)
    if not same_scores(stored.shifts, _shifts_at(learned, stored.probes, device)):
        cause = "is damaged" if module is None else "was learned with another module"
        raise SmoothingError(f"{path} {cause}: its map no longer gives the shifts that it gave when saved.")
    return learned


def _own_network(path: FilePath, stored: StoredMap, module: nn.Module | None, like: Tensor) -> nn.Module:
    if module is None:
        raise SmoothingError(
            f"{path} holds the weights of a module of your own, but never its code. Pass a module of the "
            "same kind: load(path, net, module=...), or --module on the command line."
        )
    network = own_copy(module, like)
    try:
        network.load_state_dict(stored.weights)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()
        raise SmoothingError(f"{path} was learned with another module. {cause}") from error
    return network


def _shifts_at(learned: LearnedMap, probes: Floats, device: torch.device) -> Floats:
    return learned.shifts(torch.tensor(probes, device=device)).cpu().numpy()
