"""Programs with integer variables, by outer approximation.

A mixed-integer master, a relaxation, proposes an assignment and gives the lower bound. The program with
that assignment fixed is solved in full, which gives the upper bound and new cuts. For-all rows enter
the master at sampled points. A master with sampled measures would be no relaxation, so all rows that
hold a measure are summed into Benders cuts, with multipliers that are checked to be dual feasible.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pyomo_sip.arrays import Array
from pyomo_sip.methods.continuous import solve_continuous
from pyomo_sip.methods.exchange import as_cuts, first_samples
from pyomo_sip.methods.master import Master
from pyomo_sip.methods.outcome import Bound, Outcome
from pyomo_sip.methods.run import Round, Run
from pyomo_sip.methods.sampled import Samples
from pyomo_sip.methods.side import Side
from pyomo_sip.program import editing
from pyomo_sip.program.program import Point, Program, Sample


class _Relaxation:
    """The part of a program that holds no measure, with one more variable for the measures' cost."""

    def __init__(self, program: Program, run: Run, integer: Array) -> None:
        self.program, self.run, self.integer = program, run, integer
        self.summed = np.zeros(len(program.rhs), bool)
        for family in program.columns:
            self.summed[family.support] = True
        coupled = {i for i, _ in program.kernels}
        self.kept = [i for i in range(len(program.rows)) if i not in coupled]
        self.part = editing.restricted(
            program, np.arange(len(program.cost)), np.flatnonzero(~self.summed), self.kept, []
        )
        self.part = replace(self.part, offset=program.offset)
        if program.columns:
            self.part = editing.with_variable(
                self.part, 1.0, np.zeros(len(self.part.rhs)), [None] * len(self.kept), free=True
            )
            self.integer = np.append(integer, False)
        self.cuts = first_samples(Side(self.part, run), None, run.settings.method == "grid")
        self.proved = True

    def learn(self, outcome: Outcome) -> None:
        """Cuts from a solve of the program, with the integers relaxed or fixed."""
        multipliers = outcome.dual.ray or outcome.dual.point
        if multipliers is None or self.run.settings.method == "grid" and not self.program.columns:
            return
        for k, i in enumerate(self.kept):
            self.cuts[k] += as_cuts(multipliers.measures[i])
            if outcome.primal.minima is not None and self.program.rows[i].cone.kind != "zero":
                self.cuts[k] += outcome.primal.minima[i].cuts(slice(None))
        if self.program.columns and (outcome.dual.ray or math.isfinite(outcome.dual.value)):
            measures = tuple(m[:0] if i in self.kept else m for i, m in enumerate(multipliers.measures))
            # The dual's slacks are cost - (the weighted sum of the rows), and its objective is their constant.
            dual = editing.without_rhs(replace(self.program.dual, offset=0.0))
            constant, minus_row = dual.totals(Point(multipliers.x * self.summed, measures))
            row = np.append(-minus_row, 0.0 if outcome.dual.ray else 1.0)
            self.part = editing.with_constraints(self.part, row[None], np.array([-constant]), equal=False)
            self.proved &= outcome.dual.proved

    def master(self) -> Master:
        backend = self.run.settings.backend
        return Master(
            self.part, "highs" if backend == "clarabel" else backend, Samples(self.cuts, []), self.integer
        )


def solve_integer(program: Program, integer: Array, run: Run, seeds: Samples | None, sign: float) -> Outcome:
    relaxed = solve_continuous(program, run, seeds)
    if relaxed.refuted:
        return relaxed
    if relaxed.primal.ray is not None:
        return _unbounded(program, integer, run)
    relaxation = _Relaxation(program, run, integer)
    relaxation.learn(relaxed)
    if relaxed.samples is not None and run.settings.method != "grid":
        for k, i in enumerate(relaxation.kept):
            relaxation.cuts[k] += (
                relaxed.samples.rows[i] if program.rows[i].cone.linear else Sample.empty(program.rows[i])
            )
    state = Outcome(
        dual=Bound(proved=relaxed.dual.proved),
        floor=relaxed.lower,
        allowed=relaxed.allowed,
        samples=relaxed.samples,
    )
    states = _assignments(program, integer, relaxation, state)
    try:
        for state in states:
            if sign:
                run.record(Round(run.rounds, state.lower, 0.0, state.lower, state.upper).times(sign))
    except KeyboardInterrupt:
        run.interrupt()
    if state.closed or state.refuted:
        return state
    return replace(state, limit=state.limit or run.limit)


def _assignments(
    program: Program, integer: Array, relaxation: _Relaxation, state: Outcome
) -> Iterator[Outcome]:
    """The state of the search after each assignment."""
    run, seen = relaxation.run, dict[bytes, Outcome]()
    while not state.closed:
        master = relaxation.master()
        solution = master.solve(0.8 * run.seconds)
        dual = Bound(proved=relaxation.proved)
        if solution.status == "infeasible" and math.isinf(state.upper):
            yield replace(state, infeasible=True, dual=dual, samples=None)
            return
        if solution.point is None:
            limit = "the time limit was reached" if solution.status == "limit" else None
            yield replace(
                state,
                limit=limit,
                trouble=f"the mixed-integer master is {solution.status}; bound the integer variables",
            )
            return
        values = solution.point.x[: len(integer)][integer].round() + 0.0
        repeated = values.tobytes() in seen
        if not repeated:
            seen[values.tobytes()] = solve_continuous(editing.with_fixed(program, integer, values), run)
            relaxation.learn(seen[values.tobytes()])
        fixed = seen[values.tobytes()]
        if fixed.primal.point is not None and (fixed.upper < state.upper or state.primal.point is None):
            x = np.zeros(len(integer))
            x[integer], x[~integer] = values, fixed.primal.point.x
            primal = replace(fixed.primal, point=Point(x, fixed.primal.point.measures), ray=None)
            state = replace(state, primal=primal, allowed=fixed.allowed)
        # The master's bound is as good as its tolerances. If it picks an assignment whose cuts it has,
        # no other is better, and that assignment's own bound, which is checked, holds for all.
        exact = solution.status == "optimal" and fixed.lower - solution.value <= 1e3 * fixed.allowed
        floor = (
            fixed.lower
            if exact and (repeated or fixed.lower <= solution.value)
            else solution.bound - 1e-8 * abs(solution.bound)
        )
        if not master.scaling.lost and min(floor, state.upper) > state.floor:
            state = replace(state, floor=min(floor, state.upper), dual=dual)
        if repeated:
            state = replace(
                state,
                limit=fixed.limit,
                trouble=fixed.trouble or "the mixed-integer master's tolerances keep the bracket open",
            )
        yield state
        if repeated or run.limit:
            return


def _unbounded(program: Program, integer: Array, run: Run) -> Outcome:
    """The relaxation is unbounded. So is the program, if it has a point and a ray with whole entries."""
    anywhere = solve_integer(editing.without_cost(program), integer, run, None, 0.0)
    if anywhere.refuted or anywhere.primal.point is None or math.isinf(anywhere.upper):
        return replace(anywhere, floor=-math.inf)
    downhill = editing.without_cost(editing.with_objective_row(editing.without_rhs(program), -1.0, 1.0))
    ray = solve_integer(downhill, integer, run, None, 0.0)
    primal = replace(anywhere.primal, value=program.totals(anywhere.primal.point)[0])
    if math.isinf(ray.upper):
        return Outcome(
            primal,
            limit=ray.limit,
            trouble="the relaxation is unbounded, but no ray with whole entries was found",
        )
    return Outcome(replace(primal, ray=ray.primal.point, proved=primal.proved and ray.primal.proved))
