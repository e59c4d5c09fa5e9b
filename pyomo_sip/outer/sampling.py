"""Rounds for a model with convex for-alls that are no single cone.

With those rows at a few points, the program is a relaxation, and gives the lower bound. With a margin at each
point it gives a solution that may hold on the whole domains, and then the upper bound.
"""

import math
from collections.abc import Callable, Generator
from dataclasses import replace

from pyomo_sip import tolerances as tols
from pyomo_sip.lifting.lifter import Sampled
from pyomo_sip.outer.lifts import Lifts, Steps
from pyomo_sip.outer.sampled_rows import SampledRow
from pyomo_sip.program import Bound, Outcome, Point, Task

_ROUNDS, _PATIENCE = 200, 8
_TOL_SHARE = 0.25  # Of `tol`: what each of the two programs may use.
_ON_GRID = "a fixed grid leaves the bracket open; use method='exchange', or more points"
_STALLED = (
    "no point was found that satisfies {} strictly and is near enough to the lower bound. The row may leave "
    "no room, or its rounding may be near `tol`"
)


def by_samples(lifts: Lifts, numbers: list[int], seek_rays: Callable[[Lifts], Steps]) -> Steps:
    """For the rows with these numbers. `seek_rays` may show the model unbounded, if a relaxation is."""
    return _Rounds(lifts, numbers, seek_rays).run()


class _Rounds:
    def __init__(self, lifts: Lifts, numbers: list[int], seek_rays: Callable[[Lifts], Steps]) -> None:
        statement, rows = lifts.statement, lifts.statement.all_rows
        self._lifts, self._seek_rays = lifts, seek_rays
        self._rows = {k: SampledRow(statement, rows[k], lifts.context, lifts.guide.point) for k in numbers}
        families = [k for k, row in enumerate(statement.rows) if row.is_family]
        self._families = {k: i for i, k in enumerate(families) if k in self._rows}

    def _samples(self, margin: float = 0.0) -> dict[int, Sampled]:
        return {k: row.sampled(margin) for k, row in self._rows.items()}

    @property
    def _violation(self) -> float:
        return max(row.violation for row in self._rows.values())

    def run(self) -> Steps:
        lifts, settings = self._lifts, self._lifts.context.settings
        least, waited, trouble = math.inf, 0, ""
        yield from lifts.calibrated(self._samples())
        for _ in range(_ROUNDS):
            relaxed = yield from self._relax()
            if relaxed is None or lifts.done or settings.method == "grid":
                break
            violation, trouble = self._violation, relaxed.trouble
            refined = self._refine(relaxed.dual.point)
            least, waited = min(least, violation), 0 if violation < 0.5 * least else waited + 1
            stalled = waited > (_PATIENCE + len(lifts.integer) if refined else 2)
            if violation <= settings.tol or stalled or not refined:
                yield from self._restrict(violation)
            if lifts.done or stalled:
                break
        if settings.method == "grid" and not lifts.done:
            lifts.best = replace(lifts.best, limit=_ON_GRID)
        elif relaxed is not None:
            worst = max(self._rows.values(), key=lambda row: row.violation)
            lifts.best = replace(lifts.best, trouble=trouble or _STALLED.format(worst.row.name))

    def _relax(self) -> Generator[Task, Outcome, Outcome | None]:
        """Raise the lower bound, and examine the rows at a new point. None if there is no such point."""
        lifts, samples = self._lifts, self._samples()
        relaxed = yield from lifts.solve(lifted := lifts.lift(samples), _TOL_SHARE)
        if not lifts.follow(relaxed):
            lifts.keep(replace(relaxed, primal=Bound()))
            yield from self._seek_rays(lifts)
            if lifts.done or not (yield from lifts.boxed(lifted)):
                return None
            relaxed = Outcome(trouble=relaxed.trouble)
        self._examine(point := lifts.guide.point)
        if not lifted.errors or lifted.allows_for(lifts.lift(samples)):
            dual = replace(relaxed.dual, point=relaxed.dual.point and self._merged(relaxed.dual.point))
            lifts.keep(replace(relaxed, primal=Bound(point=point), dual=dual))
            yield from self._offer(relaxed)
        return relaxed

    def _restrict(self, violation: float) -> Steps:
        """Look for a feasible point, with margins at the samples that outweigh the violation between."""
        margin = max(3 * min(violation, tols.GOOD_MARGIN), tols.NEGLIGIBLE)
        outcome = yield from self._lifts.solve(
            self._lifts.lift(self._samples(margin)), _TOL_SHARE, logged=False
        )
        if outcome.primal.point is not None:
            self._examine(outcome.primal.point)
            yield from self._offer(outcome)
            self._refine(None)

    def _offer(self, outcome: Outcome) -> Steps:
        """Keep the examined point if it meets all other rows, and the sampled ones everywhere."""
        proved = outcome.primal.proved
        if math.isinf(outcome.upper) or outcome.primal.ray is not None or self._violation > tols.NOISE:
            return
        for row in self._rows.values():
            if (holds := (yield from row.holds(~self._lifts.integer))) is None:
                return
            proved = proved and holds
        self._lifts.keep(Outcome(replace(outcome.primal, proved=proved), densities=outcome.densities))

    def _examine(self, point: Point) -> None:
        for row in self._rows.values():
            row.examine(point)

    def _merged(self, multipliers: Point) -> Point:
        """With one atom for each contact of a sampled row."""
        measures = list(multipliers.measures)
        for k, i in self._families.items():
            measures[i] = self._rows[k].contacts(measures[i])
        return Point(multipliers.x, tuple(measures))

    def _refine(self, multipliers: Point | None) -> bool:
        """False if no row gets a new point. An implied row has no multipliers."""
        known = {k: multipliers.measures[i] for k, i in self._families.items() if multipliers}
        return sum(row.refine(known.get(k)) for k, row in self._rows.items()) > 0
