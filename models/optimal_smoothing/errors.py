"""The errors and warnings of `optimal_smoothing`. Importing them loads neither torch nor Pyomo."""

import warnings


class SmoothingError(ValueError):
    """A classifier, an input or an option cannot be used. The message names the cause and the remedy."""


class SmoothingWarning(UserWarning):
    """The work goes on, but its result is probably not what the caller meant."""


def warn(message: str, stacklevel: int = 2) -> None:
    """`stacklevel` counts from the caller, as if it had called `warnings.warn` itself."""
    warnings.warn(message, SmoothingWarning, stacklevel=stacklevel + 1)


def first_line(error: Exception) -> str:
    """The gist of another library's error, to quote in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]
