"""A log that grows a row at a time, and that an interrupted run continues under the same settings."""

import contextlib
import decimal
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from optimal_smoothing.checks import same_scores
from optimal_smoothing.errors import SmoothingError

FORMAT, FORMAT_VERSION = "optimal-smoothing log", 1
_ROUND_DOWN = decimal.Context(prec=7, rounding=decimal.ROUND_FLOOR)
_REMEDY = "Choose another -o, or delete the log to start again."


def format_radius(radius: float) -> str:
    """Seven significant digits, rounded down, so that the text never claims more than was certified."""
    return f"{_ROUND_DOWN.create_decimal(radius):f}"


def settings_path(log: Path) -> Path:
    return log.with_name(log.name + ".json")


def read_settings(log: Path) -> dict[str, Any] | None:
    """The record beside a log that this program wrote; None beside any other log."""
    path = settings_path(log)
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        return None
    if record.get("version") != FORMAT_VERSION:
        raise SmoothingError(f"{path} has format version {record.get('version')}. Upgrade pyomo-sip.")
    return record


def write_row(file: BinaryIO, cells: Sequence[object]) -> None:
    file.write(_line(cells))
    file.flush()


@contextlib.contextmanager
def open_log(
    path: Path,
    columns: Sequence[str],
    positions: Sequence[int],
    settings: Mapping[str, Any],
    probe: Sequence[float],
    sources: Mapping[str, Any],
) -> Iterator[tuple[BinaryIO, int]]:
    """Start the log of `positions`, or continue it after its last whole row. Yields it and its row count.

    `settings` is everything that decides a row, and must be equal in a continued run. `probe` holds
    outputs of the model, which must agree up to rounding: they catch a change in its code. `sources`
    are the files' names, kept for readers only. A log that is refused is left as it was.
    """
    with path.open("a+b") as file:
        _lock(file, path)
        file.seek(0)
        content, header = file.read(), _line(columns)
        record = read_settings(path)
        if not content or (record is not None and header.startswith(content)):
            if record is None and settings_path(path).exists():
                raise SmoothingError(f"{settings_path(path)} is another program's file. Choose another -o.")
            record = {"format": FORMAT, "version": FORMAT_VERSION, "rows": len(positions)}
            _write_settings(path, record | {"settings": settings, "sources": sources, "probe": probe})
            file.truncate(0)
            write_row(file, columns)
            done = 0
        else:
            _require_same_run(path, record, settings, probe)
            whole = content[: content.rfind(b"\n") + 1]
            done = _count_rows(path, whole, columns, positions)
            if len(whole) < len(content):
                file.truncate(len(whole))
        yield file, done


def _line(cells: Sequence[object]) -> bytes:
    return ("\t".join(map(str, cells)) + "\n").encode()


def _lock(file: BinaryIO, path: Path) -> None:
    """Keep a second run out until this process ends, however it ends."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SmoothingError(
                f"Another run is writing {path}. Wait for it, or choose another -o."
            ) from None
        except OSError:
            pass  # Some cluster file systems have no locks.


def _write_settings(log: Path, record: Mapping[str, Any]) -> None:
    draft = settings_path(log).with_suffix(".json.partial")
    with draft.open("w", encoding="utf-8") as file:
        file.write(json.dumps(record, indent=2, default=str) + "\n")
        file.flush()
        os.fsync(file.fileno())
    draft.replace(settings_path(log))


def _require_same_run(
    path: Path, record: Mapping[str, Any] | None, settings: Mapping[str, Any], probe: Sequence[float]
) -> None:
    if record is None:
        raise SmoothingError(
            f"{path} exists, but its settings ({settings_path(path).name}) are missing or damaged, so it "
            "cannot be continued. Choose another -o."
        )
    old = record["settings"]
    changes = [
        f"the {name.removesuffix('_sha256').replace('_', ' ')} differs"
        if name.endswith("_sha256")
        else f"{name} was {old.get(name)}, now {value}"
        for name, value in settings.items()
        if old.get(name) != value
    ]
    if not changes and not same_scores(np.array(record["probe"]), np.array(probe)):
        changes.append("the model has the same weights but gives other outputs")
    if changes:
        raise SmoothingError(f"{path} was written with other settings: {'; '.join(changes)}. {_REMEDY}")


def _count_rows(path: Path, content: bytes, columns: Sequence[str], positions: Sequence[int]) -> int:
    """The number of rows, once each is seen to be the one that this run would write there."""
    lines = [line.split("\t") for line in content.decode(errors="replace").splitlines()]
    if lines[:1] != [list(columns)]:
        raise SmoothingError(f"{path} does not start with the header that this run writes. {_REMEDY}")
    for number, cells in enumerate(lines[1:]):
        if number >= len(positions) or len(cells) != len(columns) or cells[0] != str(positions[number]):
            raise SmoothingError(
                f"{path}, row {number + 2} is not the row that this run writes there. "
                "Delete it and all rows below it, and run the command again."
            )
    return len(lines) - 1
