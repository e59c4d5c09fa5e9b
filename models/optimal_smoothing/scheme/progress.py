"""Progress bars, on standard error."""

from typing import Any

from tqdm import tqdm


def progress_bar(progress: bool | None, title: str, total: int, unit: str) -> Any:
    """Shown if `progress` is True; for None, on a terminal once the work has taken a second."""
    if progress is None:
        return tqdm(desc=title, total=total, unit=unit, disable=None, delay=1, leave=False)
    return tqdm(desc=title, total=total, unit=unit, disable=not progress)
