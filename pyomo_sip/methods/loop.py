"""The exchange method, and its two simpler relatives, on a program without integers."""

import math

from pyomo_sip.arrays import Array
from pyomo_sip.methods.bracket import BETTER_BASIS, Bracket
from pyomo_sip.methods.exchange import Candidate, Exchange, as_cuts
from pyomo_sip.methods.finite_rows import wobble
from pyomo_sip.methods.outcome import Bound, Outcome
from pyomo_sip.methods.polish import polish, polishable
from pyomo_sip.methods.proving import worst_points
from pyomo_sip.methods.rays import find_ray
from pyomo_sip.methods.run import Round, Run
from pyomo_sip.methods.sampled import Samples
from pyomo_sip.program.program import Program

_RECOVERIES = 30
_ROUNDS = 20_000


class Loop:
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
