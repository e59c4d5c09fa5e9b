"""Checks of numbers, shapes and scores. A tensor or an array of one entry stands for that number."""

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optimal_smoothing import tolerances
from optimal_smoothing.errors import SmoothingError

Array = NDArray[np.float64]
Integers = NDArray[np.int64]


def whole(value: Any, name: str, least: int = 1) -> int:
    """`value` as an int of at least `least`. A float such as 1e5 is taken if it is whole."""
    number = _number(value)
    if not (least <= number < math.inf and number == int(number)):
        raise SmoothingError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(number)


def positive(value: Any, name: str, *, or_zero: bool = False, below: float = math.inf) -> float:
    """`value` as a float above 0 (or at 0, if `or_zero`) and below `below`."""
    number = _number(value)
    if not (0 < number < below or (or_zero and number == 0)):
        least = "0 or more" if or_zero else "above 0"
        most = f" and below {below:g}" if below < math.inf else ""
        raise SmoothingError(f"{name} must be a finite number, {least}{most}, not {value!r}.")
    return float(number)


def squeezed(shape: tuple[int, ...]) -> list[int]:
    """`shape` without its axes of size 1."""
    return [size for size in shape if size != 1]


def same_scores(stored: NDArray[Any], found: NDArray[Any]) -> bool:
    """Whether the scores that a network gave at the same inputs, then and now, differ by rounding alone."""
    if stored.shape != found.shape:
        return False
    share = tolerances.SAME_SCORES
    unmasked = stored[np.isfinite(stored) & (stored > -tolerances.MASKED_SCORE)]
    near = np.isclose(found, stored, rtol=0, atol=share * np.abs(unmasked).max(initial=0))
    return bool((near | np.isclose(found, stored, rtol=share, atol=0)).all())


def _number(value: Any) -> Any:
    """The real number in `value`, or NaN, which fails every comparison."""
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
        value = value.item()
    return value if isinstance(value, numbers.Real) and not isinstance(value, bool) else math.nan
