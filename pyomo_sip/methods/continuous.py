"""The exchange method, and its two simpler relatives, on a program without integers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from pyomo_sip.arrays import Array
from pyomo_sip.functions.operations import JUMPS
from pyomo_sip.methods.bracket import BETTER_BASIS, Bracket
from pyomo_sip.methods.exchange import Candidate, Exchange, as_cuts
from pyomo_sip.methods.finite_rows import wobble
from pyomo_sip.methods.interior import regular, uniform_program
from pyomo_sip.methods.outcome import Bound, Outcome
from pyomo_sip.methods.polish import polish, polishable
from pyomo_sip.methods.proving import worst_points
from pyomo_sip.methods.rays import find_ray
from pyomo_sip.methods.reduction import MAX_REDUCTIONS, confine, reduce
from pyomo_sip.methods.run import Round, Run
from pyomo_sip.methods.sampled import Samples
from pyomo_sip.methods.side import Side
from pyomo_sip.program import editing
from pyomo_sip.program.program import Family, Program

_RECOVERIES = 30
_ROUNDS = 20_000
_AT_THE_EDGE = (
    "the finite rows are at the very edge of what a measure can attain, where rounding can change the value. "
    "A duality gap is possible; shrink the measure's domain to where it can have mass"
)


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
        self._polishes = polishable(self.exchange.primal) and not self.grid
        self._target, self._polish_below = 0.5, math.inf
        self._recoveries = 0
        self._refuted: Candidate | None = None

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
                    self.run.expire()
                    return None
                verdict = self._recover(solution.status)
                if verdict is not None:
                    return verdict if verdict.primal.ray or verdict.dual.ray or self.last is None else None
                continue
            self.last = candidate = exchange.examine(solution.point, solution.multipliers)
            nearly = self._record(candidate) <= self._target
            self._refuted = None
            if self._closes_by_polish(candidate, nearly) or (
                nearly and self._closes(candidate, polished=False)
            ):
                return None
            if self._limit():
                return None
            if self._refuted is None and exchange.stalled and self._finds_narrow_rows(candidate):
                self._refuted = candidate
            if self._refuted is not None:
                self.last = exchange.examine(self._refuted.point, self._refuted.multipliers)
                exchange.restart(exchange.cuts(self.last))
                self._polish_below = math.inf
            elif exchange.stalled:
                return None
            else:
                exchange.advance(solution, candidate)
        return None

    def _finds_narrow_rows(self, candidate: Candidate) -> bool:
        """A point that cannot be lifted gets no proof, yet a proof may show what the search has missed."""
        sides = zip(self.bracket.lifters, (candidate.point, candidate.multipliers), strict=True)
        return bool(self.run.settings.prove) and any(
            lifter.lacks_witness and worst_points(lifter.side, point, self.run.budget())[2]
            for lifter, point in sides
        )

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

    def _closes(self, candidate: Candidate, polished: bool) -> bool:
        """Whether the bracket is closed after this candidate, and after an attempt at a proof."""
        bracket = self.bracket
        if self._refuted is not None:
            return False
        bracket.offer(candidate)
        if bracket.closed:
            if not polished:
                bracket.tidy()
            if bracket.secure(final=False) and not bracket.closed:
                self._refuted = candidate
        elif not polished:
            self._target /= 20
        return bracket.closed

    def _closes_by_polish(self, candidate: Candidate, nearly: bool) -> bool:
        """Newton's method is tried at once, and again whenever the violation has fallen well."""
        violation, exchange = candidate.relative_violation, self.exchange
        if not self._polishes or not (violation < self._polish_below or nearly or exchange.stalled):
            return False
        self._polish_below = 0.3 * violation
        found = polish(exchange.primal, exchange.master.scaling, candidate)
        if found is None:
            return False
        polished = exchange.examine(*found, rough=0.0)
        if polished.relative_violation <= self.run.settings.tol and self._closes(polished, polished=True):
            return True
        if exchange.method == "exchange" and polished.relative_violation < violation:
            kinds = zip(self.program.rows, polished.multipliers.measures, strict=True)
            contacts = [
                measure[:0] if family.cone.kind == "zero" else as_cuts(measure) for family, measure in kinds
            ]
            exchange.master.add(exchange.cuts(polished) + Samples(contacts, []))
        return False

    def _recover(self, status: str) -> Outcome | None:
        """The master has no solution. Returns a verdict, or None after adding what may give it one."""
        master, before = self.exchange.master, self.exchange.master.samples
        trouble = (
            f"every finite master is {status}, yet no certificate holds on the whole domain. A duality gap "
            "is likely"
        )
        self._recoveries += 1
        for flipped in (True, False) if status == "infeasible" else (False, True):
            side = self.program.dual if flipped else self.program
            found, after = find_ray(side, self.run, before.dual if flipped else before)
            if found is not None and found.ray is not None:
                # A gain that is the difference of far larger terms is rounding, the more so in a bad basis.
                terms = side.totals(found.ray, True)[0] - abs(side.offset)
                if (
                    terms * (master.scaling.amplification if flipped else 1.0) < 1e12
                    and wobble(side, found.ray)[-1] < 1e-4
                ):
                    return Outcome(
                        Bound() if flipped else found, found if flipped else Bound(), samples=before
                    )
                trouble = f"the master is {status}, but only by as much as rounding. {BETTER_BASIS}"
                break
            new = (after.dual if flipped else after) - before
            if not self.grid and self._recoveries <= _RECOVERIES and new.count:
                self.exchange.restart(new)
                return None
        if status == "failed":
            trouble = "the back end failed on a finite master. Rescale the model, or try another back end"
        limit = self._limit()
        return Outcome(
            limit=limit and f"the master is {status}, and {limit}", trouble=trouble, samples=before
        )


def _bracket(program: Program, run: Run, seeds: Samples | None, sign: float) -> Outcome:
    """The loop, once more in better units if rounding kept it from closing."""
    loop = _Loop(program, run, seeds, sign)
    outcome = loop.solve()
    if (
        outcome.closed
        or outcome.limit
        or loop.last is None
        or loop.bracket.lifters[0].lacks_witness
        or outcome.refuted
    ):
        return outcome
    contacts = Samples(
        *([as_cuts(m) for m in point.measures] for point in (loop.last.multipliers, loop.last.point))
    )
    settings = run.settings
    try:  # An interior-point method stalls near 1e-9. A simplex method can finish from its cuts.
        run.settings = replace(settings, backend="highs") if settings.backend == "clarabel" else settings
        again = _Loop(program, run, contacts, sign, guide=loop.last.point.x).solve()
    finally:
        run.settings = settings
    return again if again.refuted or again.upper - again.lower < outcome.upper - outcome.lower else outcome


def _tame(families: Sequence[Family]) -> bool:
    return all(f.geometry.bounded and not any(node.op in JUMPS for node in f.basis.nodes) for f in families)


def _vouched(program: Program, run: Run, bound: Bound, priced: bool) -> Bound:
    """The bound, unless its point may owe it to the rounding of rows that hold integrals.

    That rounding is `priced` if the bracket closed and the other side has a witness, as long as the
    domains are compact and the data continuous: the value then depends continuously on the rows.
    """
    if math.isinf(bound.value) or bound.point is None or priced:
        return bound
    searchers = Side(program.dual, run).searchers
    spread = [
        j
        for j, family in enumerate(program.columns)
        if family.cone.kind != "zero" and not searchers[j].finite
    ]
    if not spread or regular(program, bound.point):
        return bound
    uniform = uniform_program(program, run, [], spread)
    if uniform is not None and run.seconds > 0:
        quick = Run(
            replace(run.settings, method="exchange", tol=1e-2, prove=False, max_rounds=30), run.seconds
        )
        if uniform.shown_by(_Loop(uniform.program.dual, quick, None, 0.0).solve().dual):
            return bound
    return replace(bound, value=math.inf)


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

    def solve(current: Program, seeds: Samples | None = None) -> Outcome:
        found = _bracket(current, run, seeds, sign)
        primal = _vouched(
            current, run, found.primal, found.closed and found.dual.strict and _tame(program.columns)
        )
        dual = _vouched(
            current.dual, run, found.dual, found.closed and found.primal.strict and _tame(program.rows)
        )
        lost = found.closed and math.isinf(primal.value + dual.value)
        return replace(found, primal=primal, dual=dual, trouble=_AT_THE_EDGE if lost else found.trouble)

    return _reduced(program, solve(program, seeds), lambda current: reduce(current, run), solve)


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
