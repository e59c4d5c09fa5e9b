"""Python sees Ctrl-C only between calls into a solver. So a call that may be long gets its own thread."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")
_STOPPING_SECONDS = 0.5
_POLLING_SECONDS = 0.1  # On Windows a wait without a timeout cannot be interrupted.

interrupted_elsewhere = contextvars.ContextVar[Callable[[], bool]](
    "interrupted_elsewhere", default=lambda: False
)
"""Ctrl-C reaches only the main thread. Another thread that solves puts here how it hears of it."""


class Waited(NamedTuple, Generic[T]):
    result: T | None
    """None if the solver did not stop in time. It then ends in the background, and must not be used again."""
    interrupted: bool


def wait_for(work: Callable[[], T], stop: threading.Event, seconds: float) -> Waited[T]:
    """Run `work`, which watches `stop`. That is set by Ctrl-C, or when the seconds are up."""
    future, interrupted, waited = Future[T](), False, 0.0

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    try:  # NumPy keeps its error settings in the context.
        threading.Thread(target=contextvars.copy_context().run, args=[run]).start()
        while waited < seconds and not wait([future], min(_POLLING_SECONDS, seconds - waited)).done:
            waited += _POLLING_SECONDS
            if interrupted := interrupted_elsewhere.get()():
                break
    except KeyboardInterrupt:
        interrupted = True
    finally:
        if not future.done():
            stop.set()
    return Waited(future.result() if wait([future], _STOPPING_SECONDS).done else None, interrupted)
