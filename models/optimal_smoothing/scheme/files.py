"""The scheme file: a NumPy .npz archive of plain arrays and one JSON header, with no pickle.

It recognises its network again, whatever the layers are called and however that was saved.
"""

import dataclasses
import hashlib
import json
import math
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from optimal_smoothing import tolerances
from optimal_smoothing.checks import same_scores
from optimal_smoothing.classifier import Classifier
from optimal_smoothing.errors import SmoothingError
from optimal_smoothing.scheme.noise import Purpose, Stream
from optimal_smoothing.scheme.report import FitReport, SubproblemStatus, SupportScore
from optimal_smoothing.scheme.shifts import Floats, Measures, Sites
from optimal_smoothing.scheme.voting import Voter

FORMAT = "optimal-smoothing scheme"
VERSION = 1
_PROBES = 8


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


def _answers(classifier: Classifier, probes: Floats) -> Floats:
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


def arrays_of(voter: Voter) -> dict[str, NDArray[Any]]:
    """The arrays that define the shifts, under their names in the file. Gaussian smoothing has none."""
    if voter.sites is None or voter.measures is None:
        return {}
    return {name: np.asarray(value) for name, value in (vars(voter.sites) | vars(voter.measures)).items()}


def write(path: str | os.PathLike[str], voter: Voter, report: FitReport | None) -> None:
    """Write to a new file beside `path`, then rename it: `path` is never seen half written."""
    header = {
        "format": FORMAT,
        "version": VERSION,
        "sigma": voter.sigma,
        "outputs": voter.classifier.outputs,
        "weights": dataclasses.asdict(Weights.of(voter.classifier)),
        "report": dataclasses.asdict(report) if report else None,
    }
    arrays: dict[str, Any] = arrays_of(voter) | {"header": np.array(json.dumps(header))}
    if voter.sites is not None:
        anchors = voter.sites.anchors
        some = torch.from_numpy(anchors[np.linspace(0, len(anchors) - 1, _PROBES).astype(int)])
        arrays["probes"] = (some + Stream(some[0], voter.sigma, 0, Purpose.PROBE).normal(_PROBES)).numpy()
        arrays["answers"] = _answers(voter.classifier, arrays["probes"])
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            np.savez_compressed(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def read(
    path: str | os.PathLike[str], net: nn.Module, device: str | torch.device | None
) -> tuple[Voter, FitReport | None]:
    """The scheme in `path` on `net`, after checking the file and that `net` is the one it was made for."""
    with open(path, "rb") as file:
        try:
            if not zipfile.is_zipfile(file):
                raise ValueError("it is not a complete .npz archive")
            file.seek(0)
            with np.load(file, allow_pickle=False) as archive:
                arrays = {name: np.asarray(archive[name]) for name in archive.files}
            header = json.loads(arrays.pop("header").item())
            if header["format"] != FORMAT:
                raise ValueError("its header names another format")
            if header["version"] > VERSION:
                raise SmoothingError(
                    f"{path} has format version {header['version']}, and this release reads versions up to "
                    f"{VERSION}. Upgrade pyomo-sip."
                )
            sigma, outputs = float(header["sigma"]), header["outputs"]
            if not 0 < sigma < math.inf:
                raise ValueError(f"sigma is {sigma}")
            weights = Weights(**header["weights"])
            report = _report(header["report"]) if header["report"] else None
            sites, measures = _shifts(arrays) if report else (None, None)
            probes, answers = (arrays["probes"], arrays["answers"]) if report else (None, None)
        except SmoothingError:
            raise
        except _DAMAGE as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise SmoothingError(
                f"{path} is truncated, damaged or not a scheme file: {cause}. Copy it again, or fit again."
            ) from error

    classifier = Classifier(net, outputs, device=device)
    found = Weights.of(classifier)
    refusal = f"{path} was made for another network: {{}}. Load it with that network, or fit again."
    # Exporting or freezing can turn parameters into constants. Then the probes' outputs decide.
    other_parameters = found.parameters and weights.parameters and found.parameters != weights.parameters
    if other_parameters or (probes is None and found != weights):
        raise SmoothingError(refusal.format("the weights differ"))
    if probes is not None and answers is not None:
        try:
            same = same_scores(answers, _answers(classifier, probes))
        except SmoothingError as error:
            raise SmoothingError(refusal.format(f"this one fails on its inputs ({error})")) from error
        if not same:
            raise SmoothingError(refusal.format("the outputs differ"))
    return Voter(classifier, sigma, sites, measures), report


_DAMAGE = (
    *(ValueError, KeyError, TypeError, IndexError, EOFError, OSError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error),
)


def _report(fields: dict[str, Any]) -> FitReport:
    sequences: dict[str, Any] = {
        "statuses": tuple(map(SubproblemStatus, fields["statuses"])),
        "values": tuple(fields["values"]),
        "binding": tuple(fields["binding"]),
        "validation": tuple(SupportScore(**candidate) for candidate in fields["validation"]),
    }
    return FitReport(**(fields | sequences))


def _shifts(arrays: dict[str, NDArray[Any]]) -> tuple[Sites, Measures]:
    sites = Sites(arrays["anchors"], arrays["center"], arrays["basis"], float(arrays["reach"]))
    measures = Measures(arrays["shifts"], arrays["masses"], arrays["starts"])
    count, size, starts = len(sites.anchors), sites.anchors[0].size, measures.starts
    consistent = (
        all(np.isfinite(array).all() for name, array in arrays.items() if name != "answers")
        and sites.center.shape == sites.basis.shape[:-1] == (size,)
        and sites.reach > 0
        and starts.shape == (count + 1,)
        and starts[0] == 0
        and (np.diff(starts) > 0).all()
        and measures.shifts.shape == (starts[-1], size)
        and measures.masses.shape == (starts[-1],)
        and (measures.masses >= 0).all()
        and np.allclose(np.add.reduceat(measures.masses, starts[:-1]), 1, rtol=tolerances.STORED_MASS_SLACK)
    )
    if not consistent:
        raise ValueError("its arrays do not describe one probability measure per anchor")
    return sites, measures
