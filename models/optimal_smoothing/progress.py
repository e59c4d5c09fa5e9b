"""The progress of a long run, on standard error: a bar on a terminal, and plain lines anywhere else."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

# In seconds: how long a run stays silent where it has no terminal, and then the time between its lines.
QUIET_START, LINE_INTERVAL = 3.0, 15.0


class Progress:
    """The stages of one run. `shown=None` shows them only if the run lasts, so that short runs are silent."""

    def __init__(self, shown: bool | None) -> None:
        self._shown = shown
        self._next_line = time.monotonic() + QUIET_START

    @contextlib.contextmanager
    def stage(self, title: str, total: int, unit: str, done: int = 0) -> Iterator[Any]:
        """A tqdm meter from `done` to `total`. Call its `update`, and `set_postfix_str` for a remark."""
        options = {"desc": title, "total": total, "unit": unit, "initial": done, "miniters": 0}
        if self._shown is False or sys.stderr is None:
            meter = tqdm(disable=True)
        elif sys.stderr.isatty():
            meter = tqdm(**options, delay=0 if self._shown else 1, leave=bool(self._shown))
        else:
            if self._shown:
                self._next_line = 0.0
            meter = _Lines(self, **options, ncols=0, mininterval=0, smoothing=0, leave=False)
        with meter:
            yield meter

    def line_is_due(self) -> bool:
        """Whether to print a line now. The stages share one clock, so a run of short ones shows too."""
        due = time.monotonic() >= self._next_line
        if due:
            self._next_line = time.monotonic() + LINE_INTERVAL
        return due


class _Lines(tqdm):
    """A meter that prints a whole line now and then, where a bar would redraw itself."""

    def __init__(self, progress: Progress, **options: Any) -> None:
        self._progress = progress
        super().__init__(**options)

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        # tqdm passes a message only to erase its bar.
        if msg is None and self._progress.line_is_due():
            print(self, file=sys.stderr, flush=True)
        return False
