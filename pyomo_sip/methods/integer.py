"""Programs with integer variables, by outer approximation.

A mixed-integer master, a relaxation, proposes an assignment and gives the lower bound. The program with
that assignment fixed is solved in full, which gives the upper bound and new cuts. For-all rows enter
the master at sampled points. A master with sampled measures would be no relaxation, so all rows that
hold a measure are summed into Benders cuts, with multipliers that are checked to be dual feasible.
Where the master's tolerances let it propose an assignment in spite of its cuts, branching removes it.
"""

import heapq
import itertools
import math
from dataclasses import dataclass, field, replace

import numpy as np

from pyomo_sip.arrays import Array, matrix
from pyomo_sip.methods.continuous import solve_continuous
from pyomo_sip.methods.exchange import as_cuts, first_samples
from pyomo_sip.methods.master import Master, Solution
from pyomo_sip.methods.outcome import Bound, Outcome
from pyomo_sip.methods.run import Round, Run
from pyomo_sip.methods.sampled import Samples
from pyomo_sip.methods.side import Side
from pyomo_sip.program import editing
from pyomo_sip.program.program import Point, Program

_MAX_BRANCHES = 300


@dataclass(order=True)
class _Node:
    """The assignments from `lower` to `upper`, none of which is better than `bound`."""

    bound: float
    serial: int
    lower: Array = field(compare=False)
    upper: Array = field(compare=False)


class _Relaxation:
    """The part of a program that holds no measure, with one more variable for the measures' cost."""

    def __init__(self, program: Program, run: Run, integer: Array, relaxed: Outcome) -> None:
        self.program, self.run, self.integer = program, run, integer
        self.grid = run.settings.method == "grid"
        self.summed = np.zeros(len(program.rhs), bool)
        for family in program.columns:
            self.summed[family.support] = True
        coupled = {i for i, _ in program.kernels}
        self.kept = [i for i in range(len(program.rows)) if i not in coupled]
        part = editing.restricted(
            program, np.arange(len(program.cost)), np.flatnonzero(~self.summed), self.kept, []
        )
        self.part = replace(part, offset=program.offset)
        if program.columns:
            self.part = editing.with_variable(
                self.part, 1.0, np.zeros(len(part.rhs)), [None] * len(self.kept), free=True
            )
            self.integer = np.append(integer, False)
        self.cuts = first_samples(Side(self.part, run), None, self.grid)
        for k, i in enumerate(self.kept):
            if relaxed.samples is not None and program.rows[i].cone.linear:
                self.cuts[k] = relaxed.samples.rows[i]
        self.proved = True
        self.learn(relaxed)

    def learn(self, outcome: Outcome) -> None:
        """Cuts from a solve of the program, with the integers relaxed or fixed."""
        multipliers = outcome.dual.ray or outcome.dual.point
        if multipliers is None:
            return
        for k, i in enumerate(self.kept):
            self.cuts[k] += as_cuts(multipliers.measures[i])
            if (
                outcome.primal.minima is not None
                and self.program.rows[i].cone.kind != "zero"
                and not self.grid
            ):
                self.cuts[k] += outcome.primal.minima[i].cuts(slice(None))
        if self.program.columns and (outcome.dual.ray or math.isfinite(outcome.dual.value)):
            measures = tuple(m[:0] if i in self.kept else m for i, m in enumerate(multipliers.measures))
            # The dual's slacks are cost - (the weighted sum of the rows), and its objective is
            # their constant.
            dual = editing.without_rhs(replace(self.program.dual, offset=0.0))
            constant, minus_row = dual.totals(Point(multipliers.x * self.summed, measures))
            row = np.append(-minus_row, 0.0 if outcome.dual.ray else 1.0)
            self.part = editing.with_constraints(self.part, row[None], np.array([-constant]), equal=False)
            self.proved &= outcome.dual.proved

    def solve(self, node: _Node) -> Solution:
        ends = np.append(node.lower, -node.upper)
        given = np.flatnonzero(np.isfinite(ends))
        columns = np.tile(np.flatnonzero(self.integer), 2)[given]
        signs = np.where(given < len(node.lower), 1.0, -1.0)
        block = matrix(np.arange(len(given)), columns, signs, (len(given), len(self.integer)))
        part = editing.with_constraints(self.part, block, ends[given], equal=False)
        backend = self.run.settings.backend
        master = Master(
            part, "highs" if backend == "clarabel" else backend, Samples(self.cuts, []), self.integer
        )
        solution = master.solve(0.8 * self.run.seconds)
        return Solution("failed") if master.scaling.lost else solution


class _Search:
    def __init__(self, program: Program, integer: Array, run: Run, relaxed: Outcome) -> None:
        self.program, self.integer, self.run = program, integer, run
        self.relaxation = _Relaxation(program, run, integer, relaxed)
        self.best = Outcome(allowed=relaxed.allowed, samples=relaxed.samples)
        self.proved = relaxed.dual.proved
        self._serials, everywhere = itertools.count(), np.full(integer.sum(), np.inf)
        self.open = [_Node(relaxed.lower, next(self._serials), -everywhere, everywhere)]
        self.settled = math.inf  # the least bound of the nodes that are done
        self.seen: dict[bytes, Outcome] = {}

    @property
    def outcome(self) -> Outcome:
        floor = min(self.settled, self.best.upper, *(node.bound for node in self.open[:1]), math.inf)
        dual = Bound(proved=self.proved and self.relaxation.proved)
        return replace(self.best, floor=floor, dual=dual, infeasible=floor == math.inf)

    @property
    def done(self) -> bool:
        return not self.open or self.best.upper - self.open[0].bound <= self.best.allowed

    def _finish(self, bound: float, cause: Outcome | None = None) -> None:
        self.settled = min(self.settled, max(bound, heapq.heappop(self.open).bound))
        if cause is not None and not cause.closed and not cause.refuted:
            self.best = replace(self.best, limit=self.best.limit or cause.limit, trouble=cause.trouble)

    def _fixed(self, values: Array) -> Outcome:
        fixed = self.seen[values.tobytes()] = solve_continuous(
            editing.with_fixed(self.program, self.integer, values), self.run
        )
        self.relaxation.learn(fixed)
        self.proved &= fixed.dual.proved or not (fixed.refuted or math.isfinite(fixed.lower))
        if (
            fixed.primal.point is not None
            and not fixed.refuted
            and (fixed.upper < self.best.upper or self.best.primal.point is None)
        ):
            x = np.zeros(len(self.integer))
            x[self.integer], x[~self.integer] = values, fixed.primal.point.x
            primal = replace(fixed.primal, point=Point(x, fixed.primal.point.measures), ray=None)
            self.best = replace(self.best, primal=primal, allowed=fixed.allowed)
        return fixed

    def step(self) -> None:
        node = self.open[0]
        solution = Solution("optimal") if (node.lower == node.upper).all() else self.relaxation.solve(node)
        if solution.status == "infeasible":
            return self._finish(math.inf)
        if solution.point is None and solution.status != "optimal":
            trouble = (
                f"the mixed-integer master is {solution.status}; bound the integer variables, or rescale"
            )
            limit = "the time limit was reached" if solution.status == "limit" else None
            return self._finish(solution.bound, Outcome(limit=limit, trouble=trouble))
        proposed = (
            node.lower if solution.point is None else solution.point.x[: len(self.integer)][self.integer]
        )
        values = proposed.round() + 0.0
        repeated = values.tobytes() in self.seen
        fixed = self.seen[values.tobytes()] if repeated else self._fixed(values)
        own = math.inf if fixed.refuted else fixed.lower
        # If the master, which has an assignment's cuts, still picks it at about its true value, then no
        # other is better, and that assignment's own bound, which is checked, holds for the whole node.
        exact = (
            solution.status == "optimal"
            and abs(own - solution.value) <= 10 * fixed.allowed
            and solution.bound >= own - 10 * fixed.allowed
        )
        if solution.point is None or (exact and (repeated or own <= solution.value)):
            return self._finish(own, fixed)
        bound = max(node.bound, solution.bound - 1e-9 * abs(solution.bound))
        if repeated and self.relaxation.grid:
            return self._finish(bound, fixed)
        if not repeated:
            heapq.heapreplace(self.open, replace(node, bound=bound))
            return None
        if node.serial > _MAX_BRANCHES:
            return self._finish(
                bound,
                Outcome(
                    trouble=fixed.trouble or "the mixed-integer master's tolerances keep the bracket open"
                ),
            )
        heapq.heappop(self.open)
        k = int(np.where(node.lower < node.upper, np.abs(proposed - values), -1.0).argmax())
        for low, high in (
            (node.lower[k], values[k] - 1),
            (values[k], values[k]),
            (values[k] + 1, node.upper[k]),
        ):
            lower, upper = node.lower.copy(), node.upper.copy()
            lower[k], upper[k] = low, high
            if low <= high:
                heapq.heappush(self.open, _Node(bound, next(self._serials), lower, upper))
        return None


def solve_integer(program: Program, integer: Array, run: Run, seeds: Samples | None, sign: float) -> Outcome:
    relaxed = solve_continuous(program, run, seeds)
    if relaxed.refuted:
        return relaxed
    if relaxed.primal.ray is not None:
        return _unbounded(program, integer, run)
    search = _Search(program, integer, run, relaxed)
    try:
        while not search.done:
            search.step()
            if sign:
                now = search.outcome
                run.record(Round(run.rounds, now.lower, 0.0, now.lower, now.upper).times(sign))
            if run.limit:
                break
    except KeyboardInterrupt:
        run.interrupt()
    outcome = search.outcome
    return replace(outcome, limit=outcome.limit or run.limit)


def _unbounded(program: Program, integer: Array, run: Run) -> Outcome:
    """The relaxation is unbounded. So is the program, if it has a point and a ray with whole entries."""
    anywhere = solve_integer(editing.without_cost(program), integer, run, None, 0.0)
    if anywhere.refuted or anywhere.primal.point is None or math.isinf(anywhere.upper):
        return replace(anywhere, floor=-math.inf)
    downhill = editing.without_cost(editing.with_objective_row(editing.without_rhs(program), -1.0, 1.0))
    ray = solve_integer(downhill, integer, run, None, 0.0)
    primal = replace(anywhere.primal, value=program.totals(anywhere.primal.point)[0])
    if math.isinf(ray.upper):
        trouble = "the relaxation is unbounded, but no ray with whole entries was found"
        return Outcome(primal, limit=ray.limit, trouble=trouble)
    return Outcome(replace(primal, ray=ray.primal.point, proved=primal.proved and ray.primal.proved))
