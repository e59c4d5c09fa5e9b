"""Programs with integer variables, by outer approximation.

A mixed-integer master, a relaxation, proposes an assignment and gives the lower bound. The program with
that assignment fixed is solved in full, which gives the upper bound and new cuts. Where the master's
tolerances let it propose an assignment again in spite of its cuts, branching removes that one.

An integer whose single step is too fine for the master is continuous there. It takes its value from a full
solve with only the other integers fixed, and is then rounded, or branched on.
"""

import heapq
import itertools
import math
from collections.abc import Generator
from dataclasses import dataclass, field, replace

import numpy as np

from pyomo_sip import backends
from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array
from pyomo_sip.backends.relaxing import Relaxing
from pyomo_sip.exchange import Context, Discretization, Oracle
from pyomo_sip.outer import Method
from pyomo_sip.outer.wedges import has_wedge
from pyomo_sip.program import Bound, Outcome, Point, Program, Samples, Task, editing, unbounded

_MAX_BRANCHES = 300
_MISLED = "a checked point is better than the mixed-integer master's bound. Rescale, or tighten any big-M row"
_TOO_FINE = (
    "the mixed-integer master's bound cannot be relied on, since rows are nearly parallel or its relaxation "
    "is unresolved. Use variables that run along and across such rows, or give them tighter bounds"
)


@dataclass(frozen=True)
class Proposal:
    """The integer variables' `values`, if the master found any, their `value`, and its `bound` on all.

    `stepless` marks those that it took as continuous.
    """

    status: str
    values: Array | None = None
    value: float = math.nan
    bound: float = -math.inf
    stepless: Array | bool = False


class Relaxation:
    """The mixed-integer master: the part of a program without measures, and a variable for their cost.

    For-all rows enter at sampled points. Sampled measures would give no relaxation, so the rows that hold a
    measure are summed into Benders cuts, with multipliers that were checked to be dual feasible.
    A master that is not `reliable` still proposes assignments, but its bounds and its "infeasible" are void.
    """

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
        self.reliable = not _baffling(relaxed, integer) and not has_wedge(self._part, self._cuts)
        for k, i in enumerate(self._kept):
            if relaxed.samples is not None and program.rows[i].cone.linear:
                self._cuts[k] = relaxed.samples.rows[i]
        self.proved = relaxed.dual.proved
        self._relaxed = np.zeros(len(self._integer))
        if relaxed.primal.point is not None and math.isfinite(relaxed.upper):
            self._relaxed[: len(integer)] = relaxed.primal.point.x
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
            summed = dual.totals(Point(multipliers.x[: len(program.rhs)] * program.integral_rows, measures))
            row = np.append(-summed.rows, 0.0 if outcome.dual.ray else 1.0)
            self._part = editing.with_constraints(self._part, row[None], [-summed.objective], equal=False)
            self.proved &= outcome.dual.proved

    def propose(self, lower: Array, upper: Array) -> Proposal:
        """The best assignment between these ends."""
        part = editing.with_bounds(self._part, np.flatnonzero(self._integer), lower, upper)
        solver = backends.create(self._context.settings.simplex_backend)
        backend = Relaxing(solver)
        finite = Discretization(part, backend, Samples(self._cuts, []), integer=self._integer)
        if finite.scaling.lost:
            return Proposal("failed")
        sizes = np.abs(self._relaxed) / finite.scaling.units
        sizes[finite.scaling.mixed] = 0.0
        backend.sizes = np.append(0.0, sizes)  # A master's first column is idle.
        answer = finite.master.solve(0.8 * self._context.control.seconds)
        if solver.interrupted:
            self._context.control.interrupt()
        elif answer.status == "limit":
            self._context.control.expire()
        status, bound = answer.status, answer.bound + part.offset
        if answer.x is None and status == "limit":  # The relaxation, rounded, may be feasible.
            return Proposal(status, np.clip(self._relaxed[self._integer], lower, upper), bound=bound)
        if answer.x is None:
            return Proposal(status, bound=math.inf if status == "infeasible" else bound)
        point, stepless = finite.point(answer), backend.stepless[1:][self._integer]
        values = np.clip(point.x[self._integer], lower, upper)
        return Proposal(status, values, part.value(point), bound, stepless & (lower < upper))


def _baffling(relaxed: Outcome, integer: Array) -> bool:
    """Whether the checks accepted no point of the relaxation, and either no bound or one at huge integers.

    A mixed-integer solver has the same rows, coarser tolerances and no checks.
    """
    point = relaxed.primal.point
    huge = point is not None and np.abs(point.x[integer]).max(initial=0.0) > tols.STEPLESS
    return relaxed.upper == math.inf and (huge or (point is None and relaxed.lower == -math.inf))


def outer_approximation(task: Task, context: Context) -> Method:
    program, integer, control = task.program, task.integer, context.control
    assert integer is not None
    relaxed = yield Task(program, seeds=task.seeds)
    if relaxed.refuted:
        return relaxed
    if relaxed.primal.ray is not None:
        return (yield from _along_whole_ray(program, integer))
    tree = _Tree(program, integer, context, relaxed)
    with control.interruptible():
        while not tree.done:
            yield from tree.step()
            now = tree.outcome
            control.record(task.sign, now.lower, now.lower, now.upper)
            if control.limit:
                break
    return replace(tree.outcome, limit=control.limit or tree.outcome.limit)


def _along_whole_ray(program: Program, integer: Array) -> Method:
    """The relaxation is unbounded. So is the program, if it has a point and a ray with whole entries."""
    anywhere = yield Task(editing.without_cost(program), integer)
    feasible = unbounded(program, Bound(proved=True), anywhere)
    if feasible.refuted or math.isinf(feasible.upper):
        return feasible
    downhill = editing.with_objective_row(editing.without_rhs(program), -1.0, 1.0)
    ray = yield Task(editing.without_cost(downhill), integer)
    if math.isinf(ray.upper):
        trouble = "the relaxation is unbounded, but no ray with whole entries was found"
        return replace(feasible, limit=ray.limit, trouble=trouble)
    return unbounded(program, Bound(ray=ray.primal.point, proved=ray.primal.proved), anywhere)


@dataclass(order=True)
class _Branch:
    """The assignments from `lower` to `upper`, none of which is better than `bound`."""

    bound: float
    serial: int
    lower: Array = field(compare=False)
    upper: Array = field(compare=False)


class _Tree:
    """The open branches, least bound first, and the best assignment so far. Usually there is one branch."""

    def __init__(self, program: Program, integer: Array, context: Context, relaxed: Outcome) -> None:
        self._program, self._integer = program, integer
        self._relaxation, self._proved = Relaxation(program, integer, context, relaxed), True
        self._best = Outcome(allowed=relaxed.allowed, samples=relaxed.samples)
        self._serials, everywhere = itertools.count(), np.full(integer.sum(), np.inf)
        self._open = [_Branch(relaxed.lower, next(self._serials), -everywhere, everywhere)]
        self._closed_bound, self._checked_bound, self._tol = math.inf, relaxed.lower, context.settings.tol
        self._solved: dict[bytes, Outcome] = {}

    @property
    def outcome(self) -> Outcome:
        floor = min(self._closed_bound, self._best.upper, *(branch.bound for branch in self._open[:1]))
        dual = Bound(proved=self._proved and self._relaxation.proved)
        if not self._relaxation.reliable:
            checked = replace(self._best, floor=min(floor, self._checked_bound), dual=dual)
            return checked if checked.closed else replace(checked, trouble=_TOO_FINE)
        return replace(self._best, floor=floor, dual=dual, infeasible=floor == math.inf)

    @property
    def done(self) -> bool:
        return not self._open or self._best.upper - self._open[0].bound <= self._best.allowed

    def step(self) -> Generator[Task, Outcome, None]:
        """Raise the bound of the lowest branch, close it, or split it."""
        branch = self._open[0]
        lower, upper, single = branch.lower, branch.upper, (branch.lower == branch.upper).all()
        proposal = Proposal("optimal", lower) if single else self._relaxation.propose(lower, upper)
        status, stepless = proposal.status, proposal.stepless & (lower < upper)
        if proposal.values is None:
            trouble = f"the mixed-integer master is {status}; bound the integer variables, or rescale"
            cause = None if status == "infeasible" else Outcome(trouble=trouble)
            return self._distrust() if self._beats(branch, proposal) else self._close(proposal.bound, cause)
        exact, partly = proposal.values.copy(), None
        if stepless.any():
            partly = yield from self._fix_others(branch, stepless, exact)
        values = exact.round() + 0.0
        repeated = values.tobytes() in self._solved
        if not repeated:
            self._learn(values, (yield Task(editing.with_fixed(self._program, self._integer, values))))
        if self._beats(branch, proposal):
            return self._distrust()
        fixed = partly or self._solved[values.tobytes()]
        own = math.inf if fixed.refuted else fixed.lower
        # If the master, which has an assignment's cuts, still picks it at its true value, then no other is
        # better, and the lesser of their two bounds holds for the whole branch.
        agrees = abs(own - proposal.value) <= 10 * fixed.allowed and (repeated or own <= proposal.value)
        agrees &= status == "optimal" and proposal.bound >= min(own, fixed.upper - fixed.allowed)
        alone = ((lower == upper) | stepless).all()
        holds, least = alone or agrees, own if alone else min(own, proposal.bound)
        rounded = partly is None or least >= self._best.upper - self._best.allowed  # Rounding cost nothing.
        if holds and rounded:
            return self._close(least, fixed)
        rounding = tols.INTEGER_BOUND * max(abs(proposal.bound), self._best.allowed / self._tol)
        bound = max(branch.bound, least if holds else proposal.bound - rounding)
        if not repeated:
            heapq.heapreplace(self._open, replace(branch, bound=bound))
        elif self._relaxation.on_grid:
            self._close(bound, fixed)
        elif branch.serial > _MAX_BRANCHES:
            trouble = fixed.trouble or "the mixed-integer master's tolerances keep the bracket open"
            self._close(bound, Outcome(trouble=trouble))
        else:
            splittable = (lower < upper) & ~stepless if rounded else stepless
            k = int(np.where(splittable, np.abs(exact - values), -1.0).argmax())
            self._split(bound, k, values[k])

    def _fix_others(self, branch: _Branch, stepless: Array, values: Array) -> Method:
        """Solve with the stepless integers continuous and the others fixed. Theirs go into `values`."""
        places, others = np.flatnonzero(self._integer), self._integer.copy()
        others[places[stepless]] = False
        within = editing.with_bounds(self._program, places, branch.lower, branch.upper)
        outcome = yield Task(editing.with_fixed(within, others, values[~stepless].round()))
        self._take_cuts(outcome)
        if outcome.primal.point is not None and not outcome.refuted:
            values[stepless] = outcome.primal.point.x[self._integer[~others]]
            values.clip(branch.lower, branch.upper, out=values)
        return outcome

    def _beats(self, branch: _Branch, proposal: Proposal) -> bool:
        """Whether the best point lies in the branch, and plainly below what a master said of that."""
        best = self._best
        if best.primal.point is None:
            return False
        values, noise = best.primal.point.x[self._integer], tols.SIGNIFICANT * best.allowed / self._tol
        inside = ((values >= branch.lower) & (values <= branch.upper)).all()
        return bool(inside and max(branch.bound, proposal.bound) > best.upper + noise)

    def _distrust(self) -> None:
        """No bound of a master counts any longer, which leaves that of the relaxation."""
        self._open, self._closed_bound = [], self._checked_bound
        self._best = replace(self._best, trouble=_MISLED)

    def _take_cuts(self, fixed: Outcome) -> None:
        self._relaxation.learn(fixed)
        self._proved &= fixed.dual.proved or not (fixed.refuted or math.isfinite(fixed.lower))

    def _learn(self, values: Array, fixed: Outcome) -> None:
        self._solved[values.tobytes()] = fixed
        self._take_cuts(fixed)
        point, better = fixed.primal.point, fixed.upper < self._best.upper or self._best.primal.point is None
        if point is not None and not fixed.refuted and better:
            x = np.zeros(len(self._integer))
            x[self._integer], x[~self._integer] = values, point.x
            primal = replace(fixed.primal, point=Point(x, point.measures), ray=None)
            self._best = replace(self._best, primal=primal, allowed=fixed.allowed)

    def _close(self, bound: float, cause: Outcome | None = None) -> None:
        self._closed_bound = min(self._closed_bound, max(bound, heapq.heappop(self._open).bound))
        if cause is not None and not cause.closed and not cause.refuted:
            self._best = replace(self._best, limit=self._best.limit or cause.limit, trouble=cause.trouble)

    def _split(self, bound: float, k: int, value: float) -> None:
        """Replace the lowest branch by three: with variable k below this value, at it, and above it."""
        branch = heapq.heappop(self._open)
        for low, high in ((branch.lower[k], value - 1), (value, value), (value + 1, branch.upper[k])):
            lower, upper = branch.lower.copy(), branch.upper.copy()
            lower[k], upper[k] = low, high
            if low <= high:
                heapq.heappush(self._open, _Branch(bound, next(self._serials), lower, upper))
