"""What the program says beside its results: one line at a time, on standard error."""

import re
import sys
import warnings

from optimal_smoothing.errors import SmoothingWarning

PROGRAM = "optimal-smoothing"


def say(kind: str, message: object) -> None:
    """Print one line. Advice on a Python argument is given for the option of the same name."""
    line = re.sub(r'\b(outputs|device)="(\w+)"', r"--\1 \2", " ".join(str(message).split()))
    line = line.replace("the shape that the model takes", "the shape that the model takes (--shape)")
    print(f"{PROGRAM}: {kind}: {line}", file=sys.stderr)


def warn(message: str) -> None:
    warnings.warn(message, SmoothingWarning, stacklevel=2)
