"""Where the work runs: in this process, in local processes, or on a Dask cluster."""

import contextlib
import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

import torch

from optimal_smoothing.cli.messages import say
from optimal_smoothing.errors import SmoothingError


def open_executor(jobs: int, scheduler: str | None) -> contextlib.AbstractContextManager[Executor | None]:
    if scheduler is not None:
        return _cluster(scheduler)
    return _processes(jobs) if jobs > 1 else contextlib.nullcontext()


@contextlib.contextmanager
def _processes(jobs: int) -> Iterator[Executor]:
    # Neither OpenMP's threads nor CUDA survive a fork.
    context = multiprocessing.get_context("spawn")
    threads = max(1, torch.get_num_threads() // jobs)
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(jobs, context, _start_worker, (threads,))
    try:
        yield pool
    except BrokenProcessPool as error:
        raise SmoothingError(
            "A worker process died, perhaps for lack of memory. Run the command again, with fewer --jobs."
        ) from error
    except BaseException:
        # A shutdown would wait for the inputs in work, which may take minutes.
        for worker in set(multiprocessing.active_children()) - others:
            worker.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(threads: int) -> None:
    """Leave Ctrl-C and warnings to the main process, and end with it even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    torch.set_num_threads(threads)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


@contextlib.contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    """A client of a running scheduler. Nothing is started here, and nothing listens."""
    try:
        import distributed
    except ImportError as error:
        raise SmoothingError('--scheduler needs Dask: pip install "pyomo-sip[cluster]".') from error
    try:
        client: Any = distributed.Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise SmoothingError(f"No Dask scheduler answers at {address!r}: {error}") from error
    with client:
        if not client.nthreads():
            say("note", f"the cluster at {address} has no workers yet. Waiting for one.")
        try:
            yield client.get_executor(pure=False)
        except distributed.KilledWorker as error:
            raise SmoothingError(
                "Several workers died on the same task, perhaps for lack of memory. See their logs."
            ) from error
        except CancelledError as error:
            raise SmoothingError(f"The scheduler at {address} was lost. Run the command again.") from error
