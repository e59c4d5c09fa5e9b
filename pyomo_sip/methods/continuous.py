"""A program without integers: the loop, and what is tried when that leaves the bracket open."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pyomo_sip.functions.operations import JUMPS
from pyomo_sip.methods.confinement import confine, single_rows
from pyomo_sip.methods.exchange import as_cuts
from pyomo_sip.methods.interior import Uniform, regular, uniform_program
from pyomo_sip.methods.loop import Loop
from pyomo_sip.methods.outcome import Bound, Outcome
from pyomo_sip.methods.reduction import MAX_REDUCTIONS, reduce
from pyomo_sip.methods.run import Run
from pyomo_sip.methods.sampled import Samples
from pyomo_sip.methods.side import Side
from pyomo_sip.program import editing
from pyomo_sip.program.program import Family, Program

_AT_THE_EDGE = (
    "the finite rows are at the very edge of what a measure can attain, where rounding can change the value. "
    "A duality gap is possible; shrink the measure's domain to where it can have mass"
)


def _bracket(program: Program, run: Run, seeds: Samples | None, sign: float) -> Outcome:
    """The loop, once more in better units if rounding kept it from closing."""
    loop = Loop(program, run, seeds, sign)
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
    # An interior-point method stalls near 1e-9. A simplex method can finish from its cuts.
    with run.using(backend="highs" if run.settings.backend == "clarabel" else run.settings.backend):
        again = Loop(program, run, contacts, sign, guide=loop.last.point.x).solve()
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
    if not Side(program.dual, run).curved or regular(program, bound.point):
        return bound
    found = _uniform(program, run)
    return (
        bound if found is not None and found[0].shown_by(found[1].primal) else replace(bound, value=math.inf)
    )


def _uniform(program: Program, run: Run) -> tuple[Uniform, Outcome] | None:
    """The search for a measure of full support that meets the finite rows, and how it ended."""
    spread = Side(program.dual, run).curved
    uniform = uniform_program(program, run, [], spread) if spread and run.seconds > 0 else None
    if uniform is None:
        return None
    quick = Run(replace(run.settings, method="exchange", tol=1e-9, prove=False, max_rounds=30), run.seconds)
    return uniform, Loop(uniform.program.dual, quick, None, 0.0).solve().of_dual()


def _confined(program: Program, run: Run) -> Program | None:
    for y in single_rows(program):
        if (confined := confine(program, run, y)) is not None:
            return confined
    # Where no measure has full support, the multipliers of that search are the weights that keep it off.
    found = _uniform(program, run)
    if found is None or found[1].dual.point is None or found[0].shown_by(found[1].primal):
        return None
    y = found[1].dual.point.x[:-1]
    shares = np.abs(y) * found[0].effect
    confined = confine(program, run, y * (shares > 1e-13 * shares.max(initial=0.0)))
    if confined is None:
        return None
    # These weights are rounded, and so are their zeros. They are trusted only if the rows can be met there.
    anywhere = _with_divisions(editing.without_cost(confined), run, None, 0.0)
    return confined if math.isfinite(anywhere.upper) else None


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
        program, first, lambda p: _confined(p, run), lambda p: _with_divisions(p, run, None, sign)
    )
    if outcome.primal.ray is None or outcome.refuted:
        return outcome
    anywhere = solve_continuous(editing.without_cost(program), run, outcome.samples)
    if anywhere.refuted or anywhere.primal.point is None or math.isinf(anywhere.upper):
        return replace(anywhere, dual=anywhere.dual if anywhere.refuted else Bound(), floor=-math.inf)
    proved = outcome.primal.proved and anywhere.primal.proved
    value = program.totals(anywhere.primal.point)[0]
    return Outcome(replace(anywhere.primal, value=value, ray=outcome.primal.ray, proved=proved))
