"""The mixed-integer master of outer approximation.

For-all rows enter it at sampled points. A master with sampled measures would be no relaxation, so all rows
that hold a measure are summed into Benders cuts, with multipliers that were checked to be dual feasible.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from pyomo_sip.arrays import Array
from pyomo_sip.exchange import Context, Discretization, Oracle
from pyomo_sip.program import Outcome, Point, Program, Samples, editing


@dataclass(frozen=True)
class Proposal:
    """The integer variables' `values`, if the master found any, their `value`, and its `bound` on all."""

    status: str
    values: Array | None = None
    value: float = math.nan
    bound: float = -math.inf


class Relaxation:
    """The part of a program that holds no measure, with one more variable for the measures' cost."""

    def __init__(self, program: Program, integer: Array, context: Context, relaxed: Outcome) -> None:
        self._program, self._context, self._integer = program, context, integer
        self.on_grid = context.settings.method == "grid"
        self._kept = [i for i in range(len(program.rows)) if i not in program.coupled]
        part = editing.with_families(program, self._kept, [])
        self._part = editing.with_finite_rows(part, np.flatnonzero(~program.integral_rows))
        if program.columns:
            self._part = editing.with_variable(self._part, 1.0, free=True)
            self._integer = np.append(integer, False)
        self._cuts = Oracle(self._part, context).first_cuts(on_grid=self.on_grid)
        for k, i in enumerate(self._kept):
            if relaxed.samples is not None and program.rows[i].cone.linear:
                self._cuts[k] = relaxed.samples.rows[i]
        self.proved = relaxed.dual.proved
        self.learn(relaxed)

    def learn(self, outcome: Outcome) -> None:
        """Take cuts from a solve of the program, with the integers relaxed or fixed."""
        program, minima = self._program, outcome.primal.minima
        multipliers = outcome.dual.ray or outcome.dual.point
        if multipliers is None:
            return
        for k, i in enumerate(self._kept):
            self._cuts[k] += multipliers.measures[i].as_cuts()
            if minima is not None and not program.rows[i].cone.equality and not self.on_grid:
                self._cuts[k] += minima[i].cuts(slice(None))
        if program.columns and (outcome.dual.ray or math.isfinite(outcome.dual.value)):
            measures = tuple(m if i in program.coupled else m[:0] for i, m in enumerate(multipliers.measures))
            # Without costs, the dual's slacks are minus the weighted sum of the rows, and its objective is
            # minus their right side.
            dual = editing.without_rhs(replace(program.dual, offset=0.0))
            summed = dual.totals(Point(multipliers.x * program.integral_rows, measures))
            row = np.append(-summed.rows, 0.0 if outcome.dual.ray else 1.0)
            self._part = editing.with_constraints(self._part, row[None], [-summed.objective], equal=False)
            self.proved &= outcome.dual.proved

    def propose(self, lower: Array, upper: Array) -> Proposal:
        """The best assignment between these ends."""
        part = editing.with_bounds(self._part, np.flatnonzero(self._integer), lower, upper)
        backend = self._context.settings.simplex_backend
        finite = Discretization(part, backend, Samples(self._cuts, []), integer=self._integer)
        answer = finite.master.solve(0.8 * self._context.control.seconds)
        if finite.scaling.lost:
            return Proposal("failed")
        if answer.x is None:
            return Proposal(answer.status, bound=answer.bound + part.offset)
        point = finite.point(answer)
        return Proposal(answer.status, point.x[self._integer], part.value(point), answer.bound + part.offset)
