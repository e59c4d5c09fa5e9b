"""Solves independent tasks one after another, or side by side on an executor."""

import pickle
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace

from pyomo_sip.errors import SipError
from pyomo_sip.exchange import Context, Control, Settings
from pyomo_sip.program import Outcome, Task

Solve = Callable[[Task, Context], Outcome]


def solve_each(
    solve: Solve, tasks: Sequence[Task], context: Context, executor: Executor | None
) -> list[Outcome]:
    """Each task may take all the rounds that are allowed, and the longest one counts."""
    control, solved = context.control, []
    options = context.settings, control.max_rounds, time.time() + control.seconds
    futures = [] if executor is None else [executor.submit(_elsewhere, solve, t, *options) for t in tasks]
    try:
        with control.interruptible():
            for k, task in enumerate(tasks):
                if futures:
                    solved.append(futures[k].result())
                elif not control.interrupted and control.seconds > 0:
                    control.rounds = 0  # Each task also gets its own scans, which are freed when it is done.
                    solved.append((solve(task, replace(context, searchers={})), control.rounds))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        if not futures or "pickle" not in str(error).lower():
            raise
        raise SipError(
            f"A block could not be sent to the executor: {error}. The callable of each Function must be "
            "picklable, as one defined at the top of a module is. Or use threads."
        ) from error
    finally:
        for future in futures:
            future.cancel()
    control.rounds = max((rounds for _, rounds in solved), default=0)
    return [outcome for outcome, _ in solved] + [Outcome(limit=control.limit)] * (len(tasks) - len(solved))


def _elsewhere(
    solve: Solve, task: Task, settings: Settings, max_rounds: int | None, deadline: float
) -> tuple[Outcome, int]:
    control = Control(deadline - time.time(), max_rounds)
    return solve(task, Context(settings, control)), control.rounds
