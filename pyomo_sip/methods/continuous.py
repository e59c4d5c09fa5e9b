"""The exchange method, and its two simpler relatives, on a program without integers."""

import math
from collections.abc import Callable
from dataclasses import replace

from pyomo_sip.arrays import Array
from pyomo_sip.methods.bracket import Bracket
from pyomo_sip.methods.exchange import Candidate, Exchange, as_cuts
from pyomo_sip.methods.outcome import Bound, Outcome
from pyomo_sip.methods.polish import polish, polishable
from pyomo_sip.methods.rays import find_ray
from pyomo_sip.methods.reduction import MAX_REDUCTIONS, confine, reduce
from pyomo_sip.methods.run import Round, Run
from pyomo_sip.methods.sampled import Samples
from pyomo_sip.program import editing
from pyomo_sip.program.program import Program, Sample

_RECOVERIES = 30
_ROUNDS = 20_000


class _Loop:
    """`sign` turns the program's values into the caller's, for the log; 0 keeps the loop out of it."""

    def __init__(
        self, program: Program, run: Run, seeds: Samples | None, sign: float, guide: Array | None = None
    ) -> None:
        self.program, self.run, self.sign = program, run, sign
        self.exchange = Exchange(program, run, seeds, main=True, guide=guide)
        self.bracket = Bracket(self.exchange)
        self.grid = run.settings.method == "grid"
        self.last: Candidate | None = None
        self._target, self._polish_below = (
            0.5,
            math.inf if polishable(self.exchange.primal) and not self.grid else -1.0,
        )
        self._recoveries = 0

    def solve(self) -> Outcome:
        try:
            verdict = self._rounds()
        except KeyboardInterrupt:
            self.run.interrupt()
            verdict = None
        if verdict is not None:
            return verdict
        if not self.bracket.closed and self.last is not None:
            self.bracket.offer(self.last)
            self.bracket.secure(final=True)
        return self.bracket.outcome(self.last, None if self.bracket.closed else self._limit())

    def _rounds(self) -> Outcome | None:
        exchange = self.exchange
        for _ in range(_ROUNDS):
            solution = exchange.solve()
            if solution.point is None or solution.multipliers is None:
                if solution.status == "limit":
                    return None
                verdict = self._recover(solution.status)
                if verdict is not None:
                    return verdict if verdict.primal.ray or verdict.dual.ray or self.last is None else None
                continue
            self.last = candidate = exchange.examine(solution.point, solution.multipliers)
            nearly = self._record(candidate) <= self._target
            if self._closes_by_polish(candidate, nearly) or (nearly and self._closes(candidate, tidy=True)):
                return None
            if self._limit() or exchange.stalled:
                return None
            exchange.advance(solution, self.last)
        return None

    def _limit(self) -> str | None:
        if self.grid:
            return (
                self.run.limit
                or "a fixed grid leaves the bracket open; use method='exchange', or more points"
            )
        crowded = "the master grew too large, which suggests that an optimal measure has a density"
        return self.run.limit or (crowded if self.exchange.crowded else None)

    def _record(self, candidate: Candidate) -> float:
        """Log the round. Returns a guess at its gap, in units of the tolerance."""
        up, down, guess = self.bracket.estimate(candidate)
        self.run.rounds += 1
        if self.sign:
            value = candidate.value
            self.run.record(
                Round(self.run.rounds, value, candidate.violation, value - down, value + up).times(self.sign)
            )
        violation = candidate.relative_violation / self.run.settings.tol
        if violation > 1e3:
            return violation
        return max(guess / self.bracket.tolerance(candidate), 0.5 * violation)

    def _closes(self, candidate: Candidate, tidy: bool) -> bool:
        """Whether the bracket is closed after this candidate, and after an attempt at a proof."""
        bracket = self.bracket
        bracket.offer(candidate)
        if bracket.closed:
            if tidy:
                bracket.tidy()
            if bracket.secure(final=False) and not bracket.closed:
                assert self.last is not None
                self.last = self.exchange.examine(self.last.point, self.last.multipliers)
                self.exchange.cut(self.exchange.examine(candidate.point, candidate.multipliers))
                self.exchange.restart()
                self._polish_below = math.inf if self._polish_below >= 0 else -1.0
        elif tidy:
            self._target /= 20
        return bracket.closed

    def _closes_by_polish(self, candidate: Candidate, nearly: bool) -> bool:
        """Newton's method is tried at once, and again whenever the violation has fallen well."""
        violation, exchange = candidate.relative_violation, self.exchange
        if not (violation < self._polish_below or (self._polish_below >= 0 and (nearly or exchange.stalled))):
            return False
        self._polish_below = 0.5 * violation
        found = polish(exchange.primal, exchange.master.scaling, candidate)
        if found is None:
            return False
        polished = exchange.examine(*found, rough=0.0)
        if polished.relative_violation <= self.run.settings.tol and self._closes(polished, tidy=False):
            return True
        if exchange.method == "exchange" and polished.relative_violation < violation:
            exchange.cut(polished)
            kinds = zip(self.program.rows, polished.multipliers.measures, strict=True)
            exchange.master.add(
                Samples([Sample.empty(f) if f.cone.kind == "zero" else as_cuts(m) for f, m in kinds], [])
            )
        return False

    def _recover(self, status: str) -> Outcome | None:
        """The master has no solution. Returns a verdict, or None after adding what may give it one."""
        master = self.exchange.master
        self._recoveries += 1
        for flipped in (True, False) if status == "infeasible" else (False, True):
            before = master.samples
            ray, after = find_ray(
                self.program.dual if flipped else self.program, self.run, before.dual if flipped else before
            )
            if ray is not None and not (flipped and master.scaling.lost):
                return Outcome(Bound() if flipped else ray, ray if flipped else Bound(), samples=before)
            if (
                not self.grid
                and self._recoveries <= _RECOVERIES
                and master.add(_added(before, after.dual if flipped else after))
            ):
                self.exchange.restart()
                return None
        limit = self._limit()
        trouble = f"every finite master is {status}, yet no certificate holds on the whole domain. A duality gap is likely"
        if status == "failed":
            trouble = "the back end failed on a finite master. Rescale the model, or try another back end"
        return Outcome(
            limit=limit and f"the master is {status}, and {limit}", trouble=trouble, samples=master.samples
        )


def _added(before: Samples, after: Samples) -> Samples:
    def new(old: Sample, sample: Sample) -> Sample:
        known = {p.tobytes() + m.tobytes() for p, m in zip(old.points, old.masses, strict=True)}
        fresh = [
            k
            for k in range(len(sample))
            if sample.points[k].tobytes() + sample.masses[k].tobytes() not in known
        ]
        return sample[fresh]  # type: ignore[index]

    return Samples(list(map(new, before.rows, after.rows)), list(map(new, before.columns, after.columns)))


def _bracket(program: Program, run: Run, seeds: Samples | None, sign: float) -> Outcome:
    """The loop, once more in better units if rounding kept it from closing."""
    loop = _Loop(program, run, seeds, sign)
    outcome = loop.solve()
    if (
        outcome.closed
        or outcome.limit
        or loop.last is None
        or loop.bracket.certifiers[0].lacks_witness
        or outcome.refuted
    ):
        return outcome
    contacts = Samples(
        *([as_cuts(m) for m in point.measures] for point in (loop.last.multipliers, loop.last.point))
    )
    again = _Loop(program, run, contacts, sign, guide=loop.last.point.x).solve()
    return again if again.refuted or again.upper - again.lower < outcome.upper - outcome.lower else outcome


def _reduced(
    program: Program,
    first: Outcome,
    step: Callable[[Program], Program | None],
    solve: Callable[[Program], Outcome],
) -> Outcome:
    """The `first` outcome or, where that settles nothing, the outcome after exact reductions by `step`."""
    current, outcome = program, first
    for _ in range(MAX_REDUCTIONS):
        if outcome.closed or outcome.limit or outcome.refuted or outcome.primal.ray:
            break
        if (reduced := step(current)) is None:
            break
        current, outcome = reduced, solve(reduced)
    if current is program or (math.isinf(outcome.upper) and not outcome.refuted and not outcome.primal.ray):
        return first
    # A reduced program's multipliers are not the given one's, so only their bound is kept.
    dual, primal = replace(first.dual, proved=outcome.dual.proved), replace(outcome.primal, minima=None)
    return replace(
        outcome,
        primal=primal,
        dual=dual,
        floor=outcome.lower,
        infeasible=outcome.refuted,
        samples=first.samples,
    )


def _with_divisions(program: Program, run: Run, seeds: Samples | None, sign: float) -> Outcome:
    if program.columns and not program.rows:  # Newton's method and division work on for-all rows.
        return _with_divisions(program.dual, run, seeds and seeds.dual, -sign).of_dual()
    first = _bracket(program, run, seeds, sign)
    return _reduced(program, first, lambda p: reduce(p, run), lambda p: _bracket(p, run, None, sign))


def solve_continuous(program: Program, run: Run, seeds: Samples | None = None, sign: float = 0.0) -> Outcome:
    """With a ray, the outcome's upper bound is finite only if the program is feasible, and so unbounded."""
    first = _with_divisions(program, run, seeds, sign)
    outcome = _reduced(
        program, first, lambda p: confine(p, run), lambda p: _with_divisions(p, run, None, sign)
    )
    if outcome.primal.ray is None or outcome.refuted:
        return outcome
    anywhere = solve_continuous(editing.without_cost(program), run, outcome.samples)
    if anywhere.refuted or anywhere.primal.point is None or math.isinf(anywhere.upper):
        return replace(anywhere, dual=anywhere.dual if anywhere.refuted else Bound(), floor=-math.inf)
    proved = outcome.primal.proved and anywhere.primal.proved
    value = program.totals(anywhere.primal.point)[0]
    return Outcome(replace(anywhere.primal, value=value, ray=outcome.primal.ray, proved=proved))
