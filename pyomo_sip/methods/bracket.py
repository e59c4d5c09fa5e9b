"""The best checked point of a program and of its dual, and the bounds that they give."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pyomo_sip.arrays import EPS
from pyomo_sip.methods.contacts import merge
from pyomo_sip.methods.exchange import Candidate, Exchange
from pyomo_sip.methods.feasibility import Certifier, Feasible
from pyomo_sip.methods.finite_rows import repair, residuals
from pyomo_sip.methods.outcome import Bound, Outcome
from pyomo_sip.program.program import Point, Program
from pyomo_sip.search.searcher import Minima

_CONDITIONING = (
    "rounding errors exceed the tolerance: the model is ill-conditioned. Use a better conditioned basis, "
    "such as sip.chebyshev, rescale it, or raise tol"
)


@dataclass(frozen=True)
class _Entry:
    """A candidate's point, its feasible lift, and what its finite rows' residuals may be worth."""

    source: Point
    lifted: Feasible
    doubt: float
    tried: bool = False

    @property
    def bound(self) -> float:
        return self.lifted.value + self.doubt


def _doubt(program: Program, found: Feasible, multipliers: Point) -> float:
    """Residuals and rounding, priced by the multipliers. The factor 4 covers a value that grows like a root."""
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
        self.certifiers = Certifier(exchange.primal), Certifier(exchange.dual)
        self.certifiers[0].units = exchange.master.scaling.units * (1e-3 * exchange.master.backend.magnitude)
        self._best: list[_Entry | None] = [None, None]
        self._last: Candidate | None = None
        self.allowed = 0.0

    def tolerance(self, candidate: Candidate) -> float:
        """`tol` times the value or, for a value near 0, times the size of the data that make it up, if that
        is below 1. Never less than the rounding of that sum."""
        data = rounding = terms = 0.0
        for program, point, minima in (
            (self.program.dual, candidate.multipliers, candidate.rows),
            (self.program, candidate.point, candidate.columns),
        ):
            if program.columns or not self.program.rows + self.program.columns or program is not self.program:
                size = program.totals(point, True)[0] - abs(program.offset)
                rounding, data = max(rounding, size), max(data, size)
            terms += sum(
                m.typical * np.abs(measure.masses).sum()
                for m, measure in zip(minima, point.measures, strict=True)
            )
        scale = min(max(data, 1e-4 * terms) or 1.0, 1.0)
        return max(self.exchange.run.settings.tol * max(abs(candidate.value), scale), 64 * EPS * rounding)

    def estimate(self, candidate: Candidate) -> tuple[float, float, float]:
        """What lifting the point and the multipliers would cost, where a shift tells (else inf), and a
        first-order guess at the sum."""
        costs, guess = [], 0.0
        for certifier, found, other in zip(
            self.certifiers,
            (candidate.rows, candidate.columns),
            (candidate.multipliers, candidate.point),
            strict=True,
        ):
            cost = 0.0
            for minima, moves, measure in zip(found, certifier.shifts.moves, other.measures, strict=True):
                if (violation := -float(minima.margins[0])) > 0:
                    cost += violation * moves[0].price if moves else math.inf
                    share = float(
                        (-minima.margins / (np.maximum(minima.sizes, minima.typical) + 1e-300)).max()
                    )
                    guess += min(violation, share * (minima.typical or math.inf)) * float(
                        np.abs(measure.masses).sum()
                    )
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
        self.certifiers[0].samples, self.certifiers[1].samples = samples, samples.dual
        entries: list[_Entry | None] = []
        for k, (certifier, minima) in enumerate(
            zip(self.certifiers, (candidate.rows, candidate.columns), strict=True)
        ):
            lifted = certifier.lift(
                points[k], minima if candidate.exact else certifier.side.search(points[k], minima)
            )
            entries.append(
                lifted and _Entry(points[k], lifted, _doubt(certifier.program, lifted, points[1 - k]))
            )
        if self.exchange.master.scaling.lost:
            entries[1], self.certifiers[1].trouble = None, ""
        both = sum(math.inf if entry is None else entry.bound for entry in entries) <= self.allowed
        for k, (entry, best) in enumerate(zip(entries, self._best, strict=True)):
            if entry is not None and (both or best is None or entry.bound < best.bound):
                self._best[k] = entry

    def secure(self, final: bool) -> bool:
        """Try to prove both sides. Returns whether a proof found a violation, which widens the bracket."""
        refuted = False
        for k, (certifier, entry) in enumerate(zip(self.certifiers, self._best, strict=True)):
            if entry is not None and not entry.tried:
                spend = 0.4 * (self.allowed - self.gap if self.closed else self.allowed)
                found, sound = certifier.secure(entry.source, entry.lifted, spend, final)
                self._best[k] = found and replace(entry, lifted=found, tried=sound)
                refuted |= not sound
        return refuted

    def tidy(self) -> None:
        """Merge the split atoms of an unpolished answer, as long as the bracket stays closed."""
        last = self._last
        for k, entry in enumerate(self._best):
            if entry is None or last is None or not entry.source.measures or not self.closed:
                continue
            certifier, searchers = self.certifiers[k], self.certifiers[1 - k].side.searchers
            minima: list[Minima] = last.rows if k else last.columns
            for least in (1e-7, 1e-10):
                parts = zip(searchers, entry.source.measures, minima, strict=True)
                merged = tuple(
                    merge(s, a, m, least * np.abs(a.masses).max(initial=0.0)).measure for s, a, m in parts
                )
                if sum(map(len, merged)) == sum(map(len, entry.source.measures)):
                    break
                point = repair(certifier.program, Point(entry.source.x, merged), move_atoms=True)
                lifted = point and certifier.lift(point, None)
                if point and lifted and self.gap - entry.lifted.value + lifted.value <= 0.9 * self.allowed:
                    self._best[k] = _Entry(point, lifted, entry.doubt)
                    break

    def outcome(self, last: Candidate | None, limit: str | None) -> Outcome:
        bounds = []
        for k, entry in enumerate(self._best):
            if entry is not None:
                bounds.append(
                    Bound(entry.bound, entry.lifted.point, entry.lifted.proved, minima=entry.lifted.minima)
                )
            else:
                bounds.append(Bound(point=last and (last.point, last.multipliers)[k]))
        trouble = "" if self.closed else self._trouble(last)
        if self.gap < -self.allowed - 1e-7 * abs(bounds[0].value):  # Bounds that cross are not to be trusted.
            bounds, trouble = [replace(bound, value=math.inf) for bound in bounds], _CONDITIONING
        return Outcome(
            *bounds, allowed=self.allowed, limit=limit, trouble=trouble, samples=self.exchange.master.samples
        )

    def _trouble(self, last: Candidate | None) -> str:
        for k, (certifier, entry) in enumerate(zip(self.certifiers, self._best, strict=True)):
            if entry is None and certifier.trouble:
                side = "the multipliers" if k else "the point"
                return f"{side} could not be made feasible: {certifier.trouble}. A duality gap is possible"
        if last is not None and last.relative_violation > 1e-9:
            return "the rounds stopped making progress, which suggests that the optimum is not attained or the data are noisy"
        return _CONDITIONING
