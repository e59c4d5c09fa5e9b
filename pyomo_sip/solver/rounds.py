"""The main search: rounds of the exchange method, until the bracket closes or nothing more can be gained."""

from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

from pyomo_sip import tolerances as tols
from pyomo_sip.certify.bracket import BETTER_BASIS, Bracket
from pyomo_sip.certify.finite_rows import placement_error
from pyomo_sip.certify.rays import find_ray
from pyomo_sip.exchange import Context, DomainExchange, Polisher
from pyomo_sip.program import Bound, Outcome, Samples, Task
from pyomo_sip.solver.workers import within_limits

_ROUNDS = 20_000
_RECOVERIES = 30
_LIKELY_GAP = "A duality gap is likely"


class Attempt(NamedTuple):
    outcome: Outcome
    rescaled: Task | None = None
    """The same task in the units of the point found, if better units might close the bracket."""


def narrow_bracket(task: Task, context: Context) -> Attempt:
    start = partial(DomainExchange, task, context, context.settings.method)
    exchange = within_limits(start, context.control) if context.settings.method == "grid" else start()
    if exchange is None:
        return Attempt(Outcome(limit=context.control.limit))
    bracket = Bracket(exchange)
    with context.control.interruptible():
        for recoveries in range(_RECOVERIES + 1):
            _run_rounds(exchange, bracket, task.sign)
            if not exchange.unsolved:
                break
            found = _recover(exchange, may_add=recoveries < _RECOVERIES and exchange.method != "grid")
            if isinstance(found, Samples):
                exchange.restart(found)
            elif found.refuted or found.primal.ray or exchange.candidate is None:
                return Attempt(found)
            else:
                break
    if exchange.status == "limit":
        context.control.expire()
    outcome, last = bracket.finish(), exchange.candidate
    outcome = outcome if bracket.closed else replace(outcome, limit=_limit(exchange))
    if not outcome.unresolved or last is None or bracket.primal.restorer.lacks_witness:
        return Attempt(outcome)
    rows, columns = ([m.as_cuts() for m in side.measures] for side in (last.multipliers, last.point))
    return Attempt(outcome, replace(task, seeds=Samples(rows, columns), guide=last.point.x))


def _run_rounds(exchange: DomainExchange, bracket: Bracket, sign: float) -> None:
    control, tol = exchange.context.control, exchange.context.settings.tol
    polisher, worth_certifying = Polisher(exchange), 0.5
    for candidate in islice(exchange, _ROUNDS):
        control.rounds += 1
        if sign:
            lower, upper = bracket.suggested_by(candidate)
            control.record(sign, candidate.value, lower, upper, candidate.violation)
        promising, last = bracket.estimated_gap(candidate) <= worth_certifying, exchange.status != "running"
        missed = None  # Cuts that a proof has found, and the searches had not.
        if polished := polisher.attempt(candidate, insist=promising or last):
            if polished.relative_violation <= tol:
                missed = bracket.certify(polished)
            if not bracket.closed and polished.relative_violation < candidate.relative_violation:
                polisher.feed(polished)
        if promising and not bracket.closed and not missed:
            missed = bracket.certify(candidate)
            worth_certifying /= 1 if missed else 20
        if bracket.closed or _limit(exchange):
            return
        if missed := missed or (bracket.missed_cuts(candidate) if last else None):
            exchange.restart(missed)
            polisher = Polisher(exchange)


def _limit(exchange: DomainExchange) -> str | None:
    if limit := exchange.context.control.limit:
        return limit
    if exchange.method == "grid":
        return "a fixed grid leaves the bracket open; use method='exchange', or more points"
    crowded = "the master grew too large, which suggests that an optimal measure has a density"
    return crowded if exchange.crowded else None


def _recover(exchange: DomainExchange, may_add: bool) -> Samples | Outcome:
    """The master has no solution. Either a ray says that the program has none, or the search for one finds
    samples that may give the master a solution. Else the outcome says what is known of the cause."""
    status, samples = exchange.status, exchange.samples
    trouble = f"every finite master is {status}, yet no certificate holds on the whole domain. {_LIKELY_GAP}"
    for of_dual in (True, False) if status == "infeasible" else (False, True):
        program, seeds = (exchange.program.dual, samples.dual) if of_dual else (exchange.program, samples)
        rays = find_ray(program, exchange.context, seeds)
        if rays.found is not None and (ray := rays.found.ray) is not None:
            # The ray gains about 1. If that is the difference of far larger terms, it is rounding.
            terms = program.cost_terms(ray) * (exchange.scaling.amplification if of_dual else 1.0)
            if tols.NEGLIGIBLE * terms < 1 and placement_error(program, ray).objective < tols.RAY_PLACEMENT:
                primal, dual = (Bound(), rays.found) if of_dual else (rays.found, Bound())
                return Outcome(primal, dual, samples=samples)
            trouble = f"the master is {status}, but only by as much as rounding. {BETTER_BASIS}"
            break
        if may_add and (new := rays.samples - seeds).count:
            return new.dual if of_dual else new
    if status == "failed":
        trouble = "the back end failed on a finite master. Rescale the model, or try another back end"
    limit = _limit(exchange)
    return Outcome(limit=limit and f"the master is {status}, and {limit}", trouble=trouble, samples=samples)
