"""The check of an output path, made before any long work."""

import os
from collections.abc import Iterable
from pathlib import Path

from optimal_smoothing.errors import SmoothingError


def prepare_output(path: Path, sources: Iterable[str | Path | None]) -> None:
    """Make the folder of `path`, and refuse a path that cannot be written or is one of the `sources`."""
    if path.exists():
        if not path.is_file():
            raise SmoothingError(f"The output {path} is not a regular file. Give a file name.")
        if any(source and os.path.exists(source) and path.samefile(source) for source in sources):
            raise SmoothingError(f"The output {path} is also an input of this command. Choose another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise SmoothingError(f"The folder {path.parent} cannot be written. Choose another.")
