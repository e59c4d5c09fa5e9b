"""The closed-cone test, on a program and on its dual.

With compact domains and continuous data, a witness on one side bounds the masses on the other. By the
Banach-Alaoglu theorem that side's cone is then closed, so a finite value has no gap and is attained
there. The condition is sufficient only. A gap is claimed only from proved bounds on both values.
"""

import math
from typing import Any

from pyomo_sip import tolerances as tols
from pyomo_sip.duality.interior import Namer, witness
from pyomo_sip.duality.regularity import compactness, continuity
from pyomo_sip.duality.report import DualityReport, Evidence, Finding
from pyomo_sip.exchange import Context
from pyomo_sip.program import Outcome, Program, Task
from pyomo_sip.solver.pipeline import solve


def check(program: Program, sense: float, context: Context, variable: Namer, row: Namer) -> DualityReport:
    """`sense` is -1 if the model maximises. The namers put a variable or a finite row in words."""
    compact, continuous = compactness(program), continuity(program)
    outcome = solve(Task(program), context.apart(share=0.5))
    feasible, finite = _feasibility(outcome), _finiteness(outcome, sense)
    points = [bound.point if math.isfinite(bound.value) else None for bound in (outcome.primal, outcome.dual)]
    primal = dual = Finding(None, None, "not looked for, as the domains are not known to be compact")
    if compact.holds:
        primal = witness(program, points[0], context, variable, row)
        dual = witness(program.dual, points[1], context, lambda i: f"the multiplier of {row(i)}", variable)
    regular = bool(compact.holds and continuous.holds)
    closed = [side for side, other in (("primal", dual), ("dual", primal)) if regular and other.holds]
    # A witness bounds the value on its own side, so the opposite bound is all that finiteness still needs.
    bounded = ("primal" in closed and feasible.holds) or ("dual" in closed and math.isfinite(outcome.lower))

    def report(
        strong: bool | None, closed_cone: bool | None, conclusion: str, attained: Any = None
    ) -> DualityReport:
        findings = compact, continuous, feasible, finite, primal, dual
        return DualityReport(strong, closed_cone, attained, *findings, conclusion)

    if bounded:
        attained, sides = ("both", "both sides") if len(closed) == 2 else (closed[0], f"the {closed[0]}")
        so = f"so there is no gap, and the optimum is attained for {sides}"
        return report(True, True, f"The cone is closed for {sides}, {so}.", attained)
    if closed:
        needs = "the theorem also needs a feasible model with a finite value"
        return report(None, True, f"The cone is closed for the {closed[0]}, but {needs}.")
    other = solve(Task(program.dual), context.apart())
    least, most = _lower(outcome), -_lower(other)
    size = max([tols.SMALL_SHARE, *(abs(end) for end in (least, most) if math.isfinite(end))])
    if least - most > tols.DUALITY_GAP * size + outcome.allowed + other.allowed:
        at_least, at_most = ("at least", "at most") if sense > 0 else ("at most", "at least")
        gap = (
            f"After exact reduction, the model's value is {at_least} {sense * least + 0.0:.9g} and its "
            f"dual's is {at_most} {sense * most + 0.0:.9g}."
        )
        return report(False, False if math.isfinite(min(abs(least), abs(most))) else None, gap)
    cause = "Continuity is not established" if compact.holds else "The domains are not known to be compact"
    cause = "Neither side has a witness" if regular else cause
    caveat = "It is only sufficient: this shows no gap either."
    return report(None, None, f"{cause}, so the closed-cone theorem does not apply as stated. {caveat}")


def _lower(outcome: Outcome) -> float:
    """The proved lower bound."""
    if not outcome.dual.proved:
        return -math.inf
    return math.inf if outcome.refuted else outcome.lower


def _feasibility(outcome: Outcome) -> Finding:
    if outcome.refuted:
        return Finding(False, "proved" if outcome.proved else "searched", "the model is infeasible")
    if math.isinf(outcome.upper):
        return Finding(None, None, f"no point was shown to be feasible ({outcome.limit or outcome.trouble})")
    return Finding(True, "proved" if outcome.primal.proved else "searched", "the model has a feasible point")


def _finiteness(outcome: Outcome, sense: float) -> Finding:
    basis: Evidence = "proved" if outcome.proved else "searched"
    if outcome.refuted or outcome.primal.ray:
        return Finding(False, basis, f"the model is {'infeasible' if outcome.refuted else 'unbounded'}")
    lower, upper = sorted((sense * outcome.lower + 0.0, sense * outcome.upper + 0.0))
    known = math.isfinite(upper - lower)
    return Finding(known or None, basis if known else None, f"the value lies in [{lower:.12g}, {upper:.12g}]")
