"""NumPy .npz archives of plain arrays and one JSON header. They hold no pickle, so reading runs no code."""

import contextlib
import json
import os
import tokenize
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from optimal_smoothing.errors import SmoothingError

Arrays = dict[str, NDArray[Any]]
FilePath = str | os.PathLike[str]

# NumPy compresses by deflating, which cannot shrink data more than this.
_LARGEST_COMPRESSION = 1032
# What NumPy, zipfile, json and torch raise on content that is not what they expect.
_DAMAGE = (
    *(ValueError, KeyError, TypeError, IndexError, AttributeError, EOFError, OSError, RuntimeError),
    *(OverflowError, MemoryError, tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)


def write(path: FilePath, header: Mapping[str, Any], arrays: Arrays, *, compress: bool) -> None:
    """Write to a new file beside `path`, then rename it: `path` is never seen half written."""
    entries: dict[str, Any] = arrays | {"header": np.array(json.dumps(header))}
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            (np.savez_compressed if compress else np.savez)(file, **entries)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def read(path: FilePath) -> tuple[dict[str, Any], Arrays]:
    """The header and the arrays. Call it inside `reporting_damage`."""
    with open(path, "rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError("it is not a complete .npz archive")
        file.seek(0)
        with np.load(file, allow_pickle=False) as archive:
            total = sum(entry.file_size for entry in archive.zip.infolist())
            if total > _LARGEST_COMPRESSION * os.fstat(file.fileno()).st_size:
                raise ValueError(f"it would unpack to {total:,} bytes, far more than its size allows")
            arrays = {name: np.asarray(archive[name]) for name in archive.files}
    return json.loads(arrays.pop("header").item()), arrays


@contextlib.contextmanager
def reporting_damage(path: FilePath, kind: str, remedy: str) -> Iterator[None]:
    """Turn an error in reading or using the content of `path` into a SmoothingError."""
    try:
        yield
    except _DAMAGE as error:
        # An OSError that names a file says that it could not be opened, which is not damage.
        if isinstance(error, SmoothingError) or getattr(error, "filename", None):
            raise
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:300]
        raise SmoothingError(f"{path} is truncated, damaged or not a {kind}: {cause}. {remedy}") from error


def packed(prefix: str, tensors: Mapping[str, Tensor]) -> Arrays:
    """Copies of `tensors` as arrays, under the names `prefix/name`."""
    return {f"{prefix}/{name}": tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def unpacked(prefix: str, arrays: Arrays) -> dict[str, Tensor]:
    """The tensors that `packed` put under `prefix`."""
    start = f"{prefix}/"
    return {name.removeprefix(start): torch.tensor(a) for name, a in arrays.items() if name.startswith(start)}
