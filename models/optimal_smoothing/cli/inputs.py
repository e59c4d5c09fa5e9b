"""DATA as the options of fit, certify and predict select it, and as the model takes it."""

import argparse

from optimal_smoothing.cli.data import Dataset, read_data
from optimal_smoothing.cli.data_table import TableOptions
from optimal_smoothing.cli.messages import warn


def read_inputs(args: argparse.Namespace, usual_split: str) -> tuple[Dataset, range]:
    """DATA up to --max, and the positions in it that --skip selects."""
    table = TableOptions(args.label_column, tuple(args.ignore_column), args.header, args.decimal)
    data = read_data(args.data, table, split=args.split, usual_split=usual_split, scale=args.scale)
    if args.max != -1:
        data = data.rows(slice(args.max))
    return data.reshaped(args.shape) if args.shape else data, range(0, len(data.inputs), args.skip)


def for_model(data: Dataset, shape: tuple[int, ...] | None, sigma: float) -> Dataset:
    """`data` in the shape that an export or a scheme records, if one does."""
    first = data.inputs[:100]
    if sigma <= 2 and first.min() == 0 and 250 <= first.max() <= 255 and not (first % 1).any():
        warn(
            f"The inputs look like pixels from 0 to 255, beside which sigma = {sigma:g} is tiny. "
            "If the model takes values from 0 to 1, pass --scale 255."
        )
    return data.reshaped(shape) if shape else data
