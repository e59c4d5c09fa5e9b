"""The best checked point of a program and of its dual, and the bounds that they give."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pyomo_sip.arrays import EPS
from pyomo_sip.methods.contacts import merge
from pyomo_sip.methods.exchange import Candidate, Exchange
from pyomo_sip.methods.feasibility import Feasible, Lifter
from pyomo_sip.methods.finite_rows import repair, residuals
from pyomo_sip.methods.outcome import Bound, Outcome
from pyomo_sip.methods.proving import secure
from pyomo_sip.program.program import Point, Program
from pyomo_sip.search.searcher import Minima

BETTER_BASIS = "Use a better conditioned basis, such as sip.chebyshev, rescale the model, or raise tol"
_CONDITIONING = f"rounding errors exceed the tolerance: the model is ill-conditioned. {BETTER_BASIS}"


@dataclass(frozen=True)
class _Entry:
    """A candidate's searched point, its feasible lift, and what its finite rows' residuals may be worth."""

    source: Feasible
    lifted: Feasible
    doubt: float
    tried: bool = False

    @property
    def bound(self) -> float:
        return self.lifted.value + self.doubt


def _doubt(program: Program, found: Feasible, multipliers: Point) -> float:
    """Residuals and rounding, priced by the multipliers. The factor 4 covers a value that grows like a
    root."""
    doubt = EPS * program.totals(found.point, True)[0]
    for minima, measure in zip(found.minima, multipliers.measures, strict=True):
        if minima.margins[0] < 0:
            doubt -= 4 * float(minima.margins[0] * np.abs(measure.masses).sum())
    if len(program.rhs):
        missed, terms = residuals(program, found.point)
        doubt += float(np.abs(multipliers.x) @ (4 * missed + EPS * terms))
    return doubt


class Bracket:
    def __init__(self, exchange: Exchange) -> None:
        self.exchange, self.program = exchange, exchange.program
        self.lifters = Lifter(exchange.primal), Lifter(exchange.dual)
        self.lifters[0].units = exchange.master.scaling.units * (1e-3 * exchange.master.backend.magnitude)
        self._best: list[_Entry | None] = [None, None]
        self._last: Candidate | None = None
        self.allowed = 0.0

    def tolerance(self, candidate: Candidate) -> float:
        """`tol` times the value or, for a value near 0, times the size of the data that make it up, if that
        is below 1."""
        program = self.program
        data = program.dual.totals(candidate.multipliers, True)[0] - abs(program.offset)
        if program.columns or not program.rows:
            data = max(data, program.totals(candidate.point, True)[0] - abs(program.offset))
        measures = candidate.multipliers.measures + candidate.point.measures
        terms = sum(
            m.typical * np.abs(a.masses).sum()
            for m, a in zip(candidate.rows + candidate.columns, measures, strict=True)
        )
        scale = min((terms if data < 1e-10 * terms else max(data, 1e-4 * terms)) or 1.0, 1.0)
        return self.exchange.run.settings.tol * max(abs(candidate.value), scale)

    def estimate(self, candidate: Candidate) -> tuple[float, float, float]:
        """What lifting the point and the multipliers would cost, where a shift tells (else inf), and a
        first-order guess at the sum."""
        costs, guess = [], 0.0
        for lifter, found, other in zip(
            self.lifters,
            (candidate.rows, candidate.columns),
            (candidate.multipliers, candidate.point),
            strict=True,
        ):
            cost = 0.0
            for minima, moves, measure in zip(found, lifter.shifts.moves, other.measures, strict=True):
                if (violation := -float(minima.margins[0])) > 0:
                    cost += violation * moves[0].price if moves else math.inf
                    usual = minima.relative_violation * (minima.typical or math.inf)
                    guess += min(violation, usual) * float(np.abs(measure.masses).sum())
            costs.append(cost)
        return costs[0], costs[1], guess

    @property
    def gap(self) -> float:
        return sum(math.inf if entry is None else entry.bound for entry in self._best)

    @property
    def closed(self) -> bool:
        return self.gap <= self.allowed

    def offer(self, candidate: Candidate) -> None:
        """Lift both sides of a candidate, and keep each if it is no worse than the best so far."""
        self._last, self.allowed = candidate, self.tolerance(candidate)
        points, samples = (candidate.point, candidate.multipliers), self.exchange.master.samples
        self.lifters[0].samples, self.lifters[1].samples = samples, samples.dual
        entries: list[_Entry | None] = []
        for k, (lifter, minima) in enumerate(
            zip(self.lifters, (candidate.rows, candidate.columns), strict=True)
        ):
            source = Feasible(
                points[k], math.nan, minima if candidate.exact else lifter.side.search(points[k], minima)
            )
            lifted = lifter.lift(source.point, source.minima)
            entries.append(
                _Entry(source, lifted, _doubt(lifter.program, lifted, points[1 - k])) if lifted else None
            )
        if self.exchange.master.scaling.lost:
            entries[1], self.lifters[1].trouble = None, ""
        both = sum(math.inf if entry is None else entry.bound for entry in entries) <= self.allowed
        for k, (entry, best) in enumerate(zip(entries, self._best, strict=True)):
            if entry is not None and (both or best is None or entry.bound < best.bound):
                self._best[k] = entry

    def secure(self, final: bool) -> bool:
        """Try to prove both sides. Returns whether a proof found a violation, which widens the bracket."""
        refuted = False
        for k, (lifter, entry) in enumerate(zip(self.lifters, self._best, strict=True)):
            if entry is not None and not entry.tried:
                slack = 0.9 * (self.allowed - self.gap if self.closed else self.allowed)
                found, sound = secure(lifter, entry.source, entry.lifted, slack, final)
                self._best[k] = replace(entry, lifted=found, tried=sound) if found else None
                refuted |= not sound
        return refuted

    def tidy(self) -> None:
        """Merge the split atoms of an unpolished answer, as long as the bracket stays closed."""
        last = self._last
        for k, entry in enumerate(self._best):
            if entry is None or last is None or not entry.source.point.measures or not self.closed:
                continue
            lifter, searchers = self.lifters[k], self.lifters[1 - k].side.searchers
            minima: list[Minima] = last.rows if k else last.columns
            for least in (1e-7, 1e-10):
                parts = zip(searchers, entry.source.point.measures, minima, strict=True)
                merged = tuple(
                    merge(s, a, m, least * np.abs(a.masses).max(initial=0.0)).measure for s, a, m in parts
                )
                if sum(map(len, merged)) == sum(map(len, entry.source.point.measures)):
                    break
                point = repair(lifter.program, Point(entry.source.point.x, merged), move_atoms=True)
                lifted = lifter.lift(point) if point else None
                if point and lifted and self.gap - entry.lifted.value + lifted.value <= 0.9 * self.allowed:
                    self._best[k] = _Entry(
                        Feasible(point, math.nan, lifter.side.search(point)), lifted, entry.doubt
                    )
                    break

    def outcome(self, last: Candidate | None, limit: str | None) -> Outcome:
        bounds = []
        for k, entry in enumerate(self._best):
            if entry is not None:
                lifted = entry.lifted
                bounds.append(
                    Bound(
                        entry.bound,
                        lifted.point,
                        lifted.proved,
                        None,
                        lifted.minima,
                        self.lifters[k].strict(lifted),
                    )
                )
            else:
                bounds.append(Bound(point=(last.point, last.multipliers)[k] if last else None))
        trouble = "" if self.closed else self._trouble(last)
        if self.gap < -self.allowed - 1e-7 * abs(bounds[0].value):  # Bounds that cross are not to be trusted.
            bounds, trouble = [replace(bound, value=math.inf) for bound in bounds], _CONDITIONING
        samples = self.exchange.master.samples
        return Outcome(
            bounds[0], bounds[1], allowed=self.allowed, limit=limit, trouble=trouble, samples=samples
        )

    def _trouble(self, last: Candidate | None) -> str:
        if self.exchange.master.scaling.amplification > 1e9:
            return _CONDITIONING
        for k, (lifter, entry) in enumerate(zip(self.lifters, self._best, strict=True)):
            if entry is None and lifter.trouble:
                side = "the multipliers" if k else "the point"
                return f"{side} could not be made feasible: {lifter.trouble}. A duality gap is possible"
        if last is not None and last.relative_violation > 1e-9:
            return (
                "the rounds stopped making progress, which suggests that the optimum is not attained or "
                "the data are noisy"
            )
        return _CONDITIONING
