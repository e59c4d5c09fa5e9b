"""The `report` command: certified accuracy and average certified radius of logs, with intervals."""

import argparse
import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import special

from optimal_smoothing.cli.arguments import prepare_output
from optimal_smoothing.cli.log_reader import Log, read_log
from optimal_smoothing.cli.log_writer import read_settings
from optimal_smoothing.errors import SmoothingError, warn
from optimal_smoothing.scheme.confidence import lower_bound

Interval = tuple[float, float]
_TAIL = 0.025


@dataclass(frozen=True)
class Summary:
    """The figures of one log. Its fields are the keys of `report --json`.

    The 95% intervals are for the choice of inputs, taken as independent draws: Clopper-Pearson for
    an accuracy and Student's t for the average radius. Under shared noise the rows are not
    independent, and there are none.
    """

    log: str
    inputs: int
    acr: float
    acr_interval: Interval | None
    radii: list[float]
    certified_accuracy: list[float]
    certified_accuracy_intervals: list[Interval] | None
    abstentions: int | None
    seconds_per_input: float | None


def run(args: argparse.Namespace) -> None:
    logs = [read_log(path, args.decimal) for path in args.logs]
    summaries = [summarise(path, log, args.radii) for path, log in zip(args.logs, logs, strict=True)]
    if args.plot:
        prepare_output(args.plot, args.logs)
        _plot(args.plot, logs, summaries)
    if args.json:
        print(json.dumps([dataclasses.asdict(summary) for summary in summaries], indent=2))
    else:
        print("\n\n".join(map(describe, summaries)))


def summarise(path: Path, log: Log, radii: Sequence[float]) -> Summary:
    """Accuracy at r is the share of rows that are correct with radius >= r. Wrong rows have radius 0."""
    count = len(log.radius)
    record = read_settings(path)
    independent = not (record and record["settings"].get("share_noise"))
    if record and count < record["rows"]:
        warn(f"{path} is unfinished: it has {count} of {record['rows']} rows.")
    credited = np.where(log.correct, log.radius, 0.0)
    acr, acr_interval = float(credited.mean()), None
    if independent and count > 1:
        margin = float(special.stdtrit(count - 1, 1 - _TAIL) * credited.std(ddof=1) / np.sqrt(count))
        acr_interval = (max(0.0, acr - margin), acr + margin)
    hits = [int((log.correct & (log.radius >= radius)).sum()) for radius in radii]
    return Summary(
        log=str(path),
        inputs=count,
        acr=acr,
        acr_interval=acr_interval,
        radii=list(radii),
        certified_accuracy=[hit / count for hit in hits],
        certified_accuracy_intervals=[_clopper_pearson(hit, count) for hit in hits] if independent else None,
        abstentions=None if log.abstained is None else int(log.abstained.sum()),
        seconds_per_input=None if log.seconds is None else float(log.seconds.mean()),
    )


def _clopper_pearson(hits: int, count: int) -> Interval:
    return float(lower_bound(hits, count, _TAIL)), 1 - float(lower_bound(count - hits, count, _TAIL))


def describe(summary: Summary) -> str:
    def line(name: str, value: float, interval: Interval | None, digits: int) -> str:
        bounds = f"[{interval[0]:.{digits}f}, {interval[1]:.{digits}f}]" if interval else ""
        return f"  {name:<32}{value:<10.{digits}f}{bounds}".rstrip()

    facts = [f"{summary.inputs} inputs"]
    if summary.abstentions is not None:
        facts.append(f"{summary.abstentions} abstentions")
    if summary.seconds_per_input is not None:
        facts.append(f"{summary.seconds_per_input:.3g} s per input")
    intervals = summary.certified_accuracy_intervals
    facts.append("95% intervals" if intervals else "no intervals, as the inputs shared their noise")
    lines = [
        f"{summary.log}: {', '.join(facts)}",
        line("average certified radius", summary.acr, summary.acr_interval, 6),
    ]
    for i, (radius, accuracy) in enumerate(zip(summary.radii, summary.certified_accuracy, strict=True)):
        interval = intervals[i] if intervals else None
        lines.append(line(f"certified accuracy at {radius:g}", accuracy, interval, 4))
    return "\n".join(lines)


def _plot(path: Path, logs: Sequence[Log], summaries: Sequence[Summary]) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise SmoothingError('--plot needs matplotlib: pip install "pyomo-sip[plot]".') from error
    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise SmoothingError(f"--plot takes a name that ends in .png, .pdf or .svg, not {path}.")
    axes = figure.subplots()
    curves = []
    for log in logs:
        # The exact curve: it holds its level up to each certified radius, and drops just after it.
        radii = np.sort(log.radius[log.correct])
        levels = np.arange(len(radii), -1, -1) / len(log.radius)
        curves += axes.step(np.r_[0, radii], levels, where="post")
    labels = [
        f"{summary.log} (average radius {summary.acr:.3f})".replace("$", r"\$") for summary in summaries
    ]
    figure.legend(curves, labels, loc="outside lower center", fontsize="small", frameon=False)
    axes.set(xlabel="radius", ylabel="certified accuracy", xlim=(0, None), ylim=(0, 1.02))
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=150)
