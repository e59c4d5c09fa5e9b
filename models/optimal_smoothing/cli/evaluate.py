"""The `certify` and `predict` commands: one row of a log per input, written as soon as it is known."""

import argparse
import warnings
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

import optimal_smoothing as osm
from optimal_smoothing.classifier import Classifier, as_labels
from optimal_smoothing.cli import report
from optimal_smoothing.cli.arguments import DEFAULT_RADII, prepare_output
from optimal_smoothing.cli.data import Dataset, for_model, read_data
from optimal_smoothing.cli.executors import open_executor
from optimal_smoothing.cli.log_reader import COLUMNS, read_log
from optimal_smoothing.cli.log_writer import format_radius, open_log, write_row
from optimal_smoothing.cli.messages import say
from optimal_smoothing.cli.model import load_model, load_module
from optimal_smoothing.errors import SmoothingError, warn
from optimal_smoothing.exported import input_shape
from optimal_smoothing.scheme.options import warn_of_misplaced_labels

# Labels are compared with the model's own classes on this many inputs.
_SAMPLE = 200


def run(args: argparse.Namespace) -> None:
    certifying = args.command == "certify"
    if args.scheme and args.outputs:
        raise SmoothingError("A scheme records what its model returns, so --outputs goes with --sigma only.")
    if args.module and not args.scheme:
        raise SmoothingError("--module names the code of a learned scheme's map, so it goes with --scheme.")
    data = read_data(args, "test")
    positions = range(0, len(data.inputs), args.skip)
    if certifying and data.labels is None:
        raise SmoothingError(f"A certification log needs labels, and {args.data[0]} has none.")
    net = load_model(args.model, args.weights, args.device)
    if args.scheme:
        smoothed = osm.load(args.scheme, net, device=args.device, module=load_module(args.module, args.seed))
    else:
        smoothed = osm.gaussian(net, args.sigma, outputs=args.outputs or "logits", device=args.device)
    data = for_model(data, smoothed.input_shape or input_shape(net), smoothed.sigma)
    chosen = data.rows(slice(None, None, args.skip))
    probe = _try_model(net, chosen, args)
    if args.scheme and (anchors := int(smoothed.is_anchor(chosen.inputs).sum())):
        role = "are training inputs of" if smoothed.anchors is None else "are anchors of"
        warn(
            f"{anchors} of the {len(positions)} inputs {role} the scheme, which was fitted to their "
            "labels. Their accuracy is not an evaluation: use other inputs."
        )

    absent = (() if certifying else ("radius",)) + (("label", "correct") if data.labels is None else ())
    columns = [name for name in COLUMNS if name not in absent]
    sources = {name: getattr(args, name) for name in ("model", "weights", "scheme", "data")}
    prepare_output(args.output, [args.model, args.weights, args.scheme, *args.data])
    settings = _settings(args, smoothed, data)
    with open_log(args.output, columns, positions, settings, probe, sources) as (log, done):
        if done:
            say("note", f"{args.output} already has {done} of {len(positions)} rows.")
        if remaining := positions[done:]:
            each = smoothed.predict_each
            if certifying:
                each = partial(smoothed.certify_each, n0=args.N0, share_noise=args.share_noise)
            sampling = {"n": args.N, "alpha": args.alpha, "batch_size": args.batch, "seed": args.seed}
            with (
                open_executor(args.jobs, args.scheduler) as executor,
                closing(each(data.inputs, remaining, executor=executor, **sampling)) as predictions,
                tqdm(total=len(positions), initial=done, unit="input", disable=None, leave=False) as bar,
            ):
                for position, predicted, radius, seconds in predictions:
                    label = None if data.labels is None else data.labels[position]
                    row = (position, label, predicted, format_radius(radius), int(predicted == label))
                    cells = dict(zip(COLUMNS, (*row, f"{seconds:.4f}"), strict=True))
                    write_row(log, [cells[name] for name in columns])
                    bar.update()
    print(_summary(args, columns))


def _settings(args: argparse.Namespace, smoothed: osm.SmoothedClassifier, data: Dataset) -> dict[str, Any]:
    """All that decides the rows. Files count by their content, and the workers do not count."""
    names = ["command", "N0", "N", "alpha", "batch", "skip", "max", "seed", "share_noise", "scale"]
    names += ["module"] if args.module else []  # A scheme holds that module's weights, but not its code.
    return {name: getattr(args, name) for name in names if hasattr(args, name)} | {
        "sigma": smoothed.sigma,
        "outputs": None if args.scheme else args.outputs or "logits",
        "device": torch.device(args.device).type,
        "model_or_scheme_sha256": smoothed.fingerprint,
        "data_sha256": data.digest(),
    }


def _try_model(net: torch.nn.Module, data: Dataset, args: argparse.Namespace) -> list[float]:
    """Check the model against the data before a log is started. Returns some of its scores."""
    classifier = Classifier(net, args.outputs or "logits", device=args.device)
    sample = data.rows(slice(None, None, max(1, len(data.inputs) // _SAMPLE)))
    with torch.no_grad(), warnings.catch_warnings():
        if args.scheme:  # Whether these are logits was declared, and checked, when it was fitted.
            warnings.simplefilter("ignore", osm.SmoothingWarning)
        batches = torch.split(classifier.tensor(sample.inputs), args.batch)
        scores = torch.cat([classifier.scores(batch) for batch in batches]).cpu().double().numpy()
    classifier.warn_of_mixed_rows(batches[0])
    if data.labels is not None and sample.labels is not None:
        as_labels(data.labels, scores.shape[1])
        warn_of_misplaced_labels(scores.argmax(axis=1), sample.labels, scores.shape[1])
    return np.nan_to_num(scores[:4, :16], neginf=0).ravel().tolist()


def _summary(args: argparse.Namespace, columns: list[str]) -> str:
    if args.command == "certify":
        log = read_log(args.output)
        return report.describe(report.summarise(args.output, log, DEFAULT_RADII))
    rows = np.genfromtxt(args.output, names=True, ndmin=1)
    accuracy = f", accuracy {rows['correct'].mean():.4f}" if "correct" in columns else ""
    abstentions = int((rows["predict"] == osm.ABSTAIN).sum())
    return f"{args.output}: {len(rows)} inputs, {abstentions} abstentions{accuracy}"
