"""A user's inputs and labels, from .npz, .npy or table files."""

import argparse
import hashlib
import math
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optimal_smoothing.checks import Integers, squeezed
from optimal_smoothing.cli.data_table import TableOptions, read_table
from optimal_smoothing.errors import SmoothingError, warn

# The arrays' names, in order of preference. A split may precede or follow, as in x_test and test_images.
_INPUT_NAMES = ("inputs", "input", "x", "images", "image", "imgs", "data", "features", "samples", "arr_0")
_LABEL_NAMES = ("labels", "label", "y", "targets", "target", "classes", "arr_1")
_NPY, _ZIP = b"\x93NUMPY", b"PK\x03\x04"


@dataclass(frozen=True)
class Dataset:
    """Finite inputs (k, *shape), and their classes (k,) unless the file has none."""

    inputs: NDArray[Any]
    labels: Integers | None

    def rows(self, part: slice) -> "Dataset":
        return Dataset(self.inputs[part], None if self.labels is None else self.labels[part])

    def reshaped(self, shape: tuple[int, ...]) -> "Dataset":
        """The same inputs in `shape`. Axes are split or joined but never swapped, which would scramble."""
        own = self.inputs.shape[1:]
        if math.prod(own) != math.prod(shape):
            raise SmoothingError(
                f"Each input has {math.prod(own)} values, but the shape {shape} takes {math.prod(shape)}. "
                "Check --shape, and look for an extra or a missing column."
            )
        old, new = squeezed(own), squeezed(shape)
        if old != new and sorted(old) == sorted(new):
            raise SmoothingError(
                f"The inputs have shape {own}, and reading them as {shape} would scramble them. "
                "Transpose their axes before saving the file."
            )
        return replace(self, inputs=self.inputs.reshape(-1, *shape))

    def digest(self) -> str:
        """A hash of the shape, the values and the labels, whatever file they came from."""
        state = hashlib.sha256(repr(self.inputs.shape).encode())
        for row in self.inputs:
            state.update((row.astype("<f8") + 0.0).tobytes())
        if self.labels is not None:
            state.update(self.labels.astype("<i8").tobytes())
        return state.hexdigest()


def read_data(args: argparse.Namespace, usual_split: str) -> Dataset:
    """DATA up to --max: one .npz file, one or two .npy files, or one table, told apart by their content.

    Inputs are divided by --scale. An archive of several splits gives --split, or else `usual_split`.
    """
    paths, split = args.data, args.split
    table = TableOptions(args.label_column, tuple(args.ignore_column), args.header, args.decimal)
    kinds = [_kind(path) for path in paths]
    if kinds != ["table"] and table != TableOptions():
        raise SmoothingError(f"{paths[0]} is not a table, so the options for tables do not apply to it.")
    if kinds != ["npz"] and split is not None:
        raise SmoothingError(f"{paths[0]} is not an .npz file, so --split does not apply to it.")
    labels: NDArray[Any] | None
    if kinds == ["table"]:
        inputs, labels = read_table(paths[0], table)
    elif kinds in (["npz"], ["npy"], ["npy", "npy"]):
        try:
            if kinds == ["npz"]:
                inputs, labels = _read_archive(paths[0], split, usual_split)
            else:
                inputs, labels = np.load(paths[0]), np.load(paths[1]) if paths[1:] else None
        except SmoothingError:
            raise
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise SmoothingError(
                f"{' or '.join(map(str, paths))} is damaged, or holds Python objects ({error}). "
                "Save plain numeric arrays."
            ) from error
    else:
        raise SmoothingError("DATA is one .npz file, one table, or two .npy files: inputs, then labels.")
    inputs = _checked_inputs(inputs, paths[0], args.scale)
    data = Dataset(inputs, None if labels is None else _checked_labels(labels, len(inputs), paths[-1]))
    if args.max != -1:
        data = data.rows(slice(args.max))
    return data.reshaped(args.shape) if args.shape else data


def for_model(data: Dataset, shape: tuple[int, ...] | None, sigma: float) -> Dataset:
    """`data` in the shape that an export or a scheme records, if one does."""
    first = data.inputs[:100]
    if sigma <= 2 and first.min() == 0 and 250 <= first.max() <= 255 and not (first % 1).any():
        warn(
            f"The inputs look like pixels from 0 to 255, beside which sigma = {sigma:g} is tiny. "
            "If the model takes values from 0 to 1, pass --scale 255."
        )
    return data.reshaped(shape) if shape else data


def _kind(path: Path) -> str:
    if path.exists() and not path.is_file():
        return "table"  # A pipe can be read only once.
    with path.open("rb") as file:
        start = file.read(len(_NPY))
    return "npy" if start == _NPY else "npz" if start.startswith(_ZIP) else "table"


def _read_archive(path: Path, split: str | None, usual: str) -> tuple[NDArray[Any], NDArray[Any] | None]:
    with np.load(path) as archive:
        if "[Content_Types].xml" in archive.files or "mimetype" in archive.files:
            raise SmoothingError(f"{path} is a workbook. Save the sheet as CSV.")
        keys = {key.casefold(): key for key in archive.files}

        def find(names: Sequence[str], part: str) -> str | None:
            forms = ("{0}_{1}", "{1}_{0}", "{0}{1}") if part else ("{0}",)
            spellings = (form.format(name, part.casefold()) for name in names for form in forms)
            return next((keys[spelling] for spelling in spellings if spelling in keys), None)

        parts = [split] if split else ["", usual, "test", "val", "valid", "train"]
        for part in parts:
            if inputs := find(_INPUT_NAMES, part):
                labels = find(_LABEL_NAMES, part)
                if part and not split and len(keys) > 2:
                    warn(f"{path}: using the {part} split ({inputs}). Pass --split for another.")
                if labels or len(keys) == 1:
                    return archive[inputs], archive[labels] if labels else None
        raise SmoothingError(
            f"{path} holds {', '.join(archive.files[:8]) or 'nothing'}, but no inputs with labels"
            f"{f' for the split {split!r}' if split else ''}. "
            "Save it with numpy.savez(file, inputs=..., labels=...)."
        )


def _checked_inputs(inputs: NDArray[Any], path: Path, scale: float) -> NDArray[Any]:
    if inputs.dtype.kind not in "biuf" or inputs.ndim < 2 or not inputs.size:
        raise SmoothingError(
            f"{path}: the inputs must be real numbers, one input a row, not {inputs.dtype} of shape "
            f"{inputs.shape}. With two .npy files, the inputs come first."
        )
    finite = np.isfinite(inputs).reshape(len(inputs), -1).all(axis=1)
    if not finite.all():
        raise SmoothingError(f"{path}: input {finite.argmin()} (counting from 0) holds NaN or infinity.")
    if scale < 1 and inputs.max() > 1:
        warn(
            f"--scale divides, so the inputs now reach {inputs.max() / scale:g}. "
            "For pixels from 0 to 255, pass --scale 255."
        )
    # Always in float64, so that a table and an array of the same values give the same inputs.
    return inputs if scale == 1 else np.divide(inputs, scale, dtype=np.float64)


def _checked_labels(labels: NDArray[Any], count: int, path: Path) -> Integers:
    if labels.dtype.kind not in "biuf":
        raise SmoothingError(f"{path}: the labels must be class numbers (0, 1, 2, ...), not {labels.dtype}.")
    if labels.shape in ((count, 1), (1, count)):
        labels = labels.reshape(count)
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.shape != (count,):
        raise SmoothingError(
            f"{path}: there are {count} inputs, but the labels have shape {labels.shape}. "
            "Give one class number, or one one-hot row, for each input."
        )
    values = labels.astype(np.float64)
    wrong = ~((values >= 0) & (values < 2**53) & (values == np.floor(values)))
    if wrong.any():
        raise SmoothingError(
            f"{path}: the label {values[wrong][0]:g} of input {wrong.argmax()} (counting from 0) is not "
            "a class number (0, 1, 2, ...)."
        )
    return values.astype(np.int64)
