"""Solves a program block by block, here or on an executor, and joins the outcomes."""

import math
import pickle
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from pyomo_sip.arrays import Array
from pyomo_sip.errors import SipError
from pyomo_sip.methods.continuous import solve_continuous
from pyomo_sip.methods.integer import solve_integer
from pyomo_sip.methods.outcome import Bound, Outcome
from pyomo_sip.methods.run import Round, Run, Settings
from pyomo_sip.methods.sampled import Samples
from pyomo_sip.program.blocks import Block, join, split
from pyomo_sip.program.program import Program, Sample


def solve_program(
    program: Program,
    integer: Array,
    run: Run,
    seeds: Samples | None = None,
    sign: float = 0.0,
    executor: Executor | None = None,
) -> Outcome:
    """`sign` turns the program's values into the caller's, for the log; 0 logs nothing."""
    blocks = split(program)
    if not blocks:
        return _solve_whole(program, integer, run, seeds, sign)
    jobs = [
        (
            b.program,
            integer[b.variables],
            seeds and Samples([seeds.rows[i] for i in b.rows], [seeds.columns[j] for j in b.columns]),
        )
        for b in blocks
    ]
    outcomes = _solve_each(jobs, run, executor)
    whole = _join(program, blocks, outcomes, run.settings.tol)
    if all(outcome.closed for outcome in outcomes) and not whole.closed:
        # The blocks' values cancel, so each needs more digits than the sum does.
        tol = max(run.settings.tol * whole.allowed / sum(o.allowed for o in outcomes), 1e-15)
        with run.using(tol=tol):
            again = _solve_each(
                [(*job[:2], o.samples) for job, o in zip(jobs, outcomes, strict=True)], run, executor
            )
        best = [min(pair, key=lambda o: o.upper - o.lower) for pair in zip(outcomes, again, strict=True)]
        whole = _join(program, blocks, best, run.settings.tol)
    if sign:
        run.record(Round(run.rounds, whole.upper, 0.0, whole.lower, whole.upper).times(sign))
    return whole


def _solve_whole(program: Program, integer: Array, run: Run, seeds: Samples | None, sign: float) -> Outcome:
    try:
        with np.errstate(all="ignore"):
            if integer.any():
                return solve_integer(program, integer, run, seeds, sign)
            return solve_continuous(program, run, seeds, sign)
    except KeyboardInterrupt:
        run.interrupt()
        return Outcome(limit=run.limit)


def _solve_apart(
    program: Program, integer: Array, seeds: Samples | None, settings: Settings, deadline: float
) -> tuple[Outcome, int]:
    run = Run(settings, deadline - time.time())
    return _solve_whole(program, integer, run, seeds, 0.0), run.rounds


def _solve_each(
    jobs: Sequence[tuple[Program, Array, Samples | None]], run: Run, executor: Executor | None
) -> list[Outcome]:
    outcomes, rounds = [], []
    if executor is None:
        for program, integer, seeds in jobs:
            run.rounds, late = 0, run.interrupted or run.seconds <= 0
            outcomes.append(
                Outcome(limit=run.limit) if late else _solve_whole(program, integer, run, seeds, 0.0)
            )
            rounds.append(run.rounds)
            run.forget()
    else:
        futures = [
            executor.submit(_solve_apart, *job, run.settings, time.time() + run.seconds) for job in jobs
        ]
        try:
            for future in futures:
                outcome, count = future.result()
                outcomes.append(outcome)
                rounds.append(count)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            if "pickle" not in str(error).lower():
                raise
            raise SipError(
                f"A block could not be sent to the executor: {error}. The callable of each Function must be "
                "picklable, as one defined at the top of a module is. Or use threads."
            ) from error
        except KeyboardInterrupt:
            run.interrupt()
            outcomes += [Outcome(limit=run.limit)] * (len(jobs) - len(outcomes))
        finally:
            for future in futures:
                future.cancel()
    run.rounds = max(rounds, default=0)
    return outcomes


def _join_side(program: Program, blocks: Sequence[Block], bounds: Sequence[Bound]) -> Bound:
    pairs = list(zip(blocks, bounds, strict=True))
    points = [(block, bound.point) for block, bound in pairs if bound.point is not None]
    rays = [(block, bound.ray) for block, bound in pairs if bound.ray is not None]
    minima = {
        i: m
        for block, bound in pairs
        if bound.minima is not None
        for i, m in zip(block.rows, bound.minima, strict=True)
    }
    return Bound(
        math.fsum(bound.value for bound in bounds) + program.offset,
        join(program, points) if len(points) == len(pairs) else None,
        all(bound.proved for bound in bounds),
        join(program, rays[:1]) if rays else None,
        [minima[i] for i in range(len(minima))] if len(minima) == len(program.rows) else None,
    )


def _join(program: Program, blocks: Sequence[Block], outcomes: Sequence[Outcome], tol: float) -> Outcome:
    primal = _join_side(program, blocks, [outcome.primal for outcome in outcomes])
    dual = _join_side(program.dual, [block.dual for block in blocks], [outcome.dual for outcome in outcomes])
    refuted = [outcome for outcome in outcomes if outcome.refuted]
    if refuted:
        first = next((outcome for outcome in refuted if outcome.dual.ray), refuted[0])
        return Outcome(dual=Bound(ray=dual.ray, proved=first.proved), infeasible=True)
    if math.isinf(primal.value):
        primal = replace(primal, ray=None)
    rows, columns = list(map(Sample.empty, program.rows)), list(map(Sample.empty, program.columns))
    for block, outcome in zip(blocks, outcomes, strict=True):
        if outcome.samples is not None:
            for i, sample in zip(block.rows, outcome.samples.rows, strict=True):
                rows[i] = sample
            for j, sample in zip(block.columns, outcome.samples.columns, strict=True):
                columns[j] = sample
    allowed = sum(outcome.allowed for outcome in outcomes)
    open_ones = [outcome for outcome in outcomes if not outcome.closed]
    return Outcome(
        primal,
        dual,
        floor=math.fsum(outcome.lower for outcome in outcomes) + program.offset,
        allowed=min(allowed, tol * max(abs(primal.value), 1.0)) if math.isfinite(primal.value) else 0.0,
        limit=next((outcome.limit for outcome in open_ones if outcome.limit), None),
        trouble=next(
            (outcome.trouble for outcome in open_ones), "the values of independent blocks cancel; raise tol"
        ),
        samples=Samples(rows, columns),
    )
