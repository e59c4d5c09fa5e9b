"""The closed-cone test, on a program and on its dual.

With compact domains and continuous data, a witness on one side bounds the masses on the other. By the
Banach-Alaoglu theorem that side's cone is then closed, so a finite value has no gap and is attained
there. The condition is sufficient only. A gap is claimed only from proved bounds on both values.
"""

import math
from typing import Literal

from pyomo_sip.duality.interior import Namer, witness
from pyomo_sip.duality.regularity import compactness, continuity
from pyomo_sip.duality.report import DualityReport, Finding
from pyomo_sip.methods.continuous import solve_continuous
from pyomo_sip.methods.outcome import Outcome
from pyomo_sip.methods.run import Run
from pyomo_sip.program.program import Program


def check(program: Program, sense: float, run: Run, variable: Namer, row: Namer) -> DualityReport:
    """`sense` is -1 if the model maximises. The namers put a variable or a finite row in words."""
    compact, continuous = compactness(program), continuity(program)
    outcome = solve_continuous(program, Run(run.settings, run.seconds / 2))
    feasible, finite = _feasibility(outcome), _finiteness(outcome, sense)
    points = [bound.point if math.isfinite(bound.value) else None for bound in (outcome.primal, outcome.dual)]
    primal = dual = Finding(None, None, "not looked for, as the domains are not known to be compact")
    if compact.holds:
        primal = witness(program, points[0], run, variable, row)
        dual = witness(program.dual, points[1], run, lambda i: f"the multiplier of {row(i)}", variable)
    regular = bool(compact.holds and continuous.holds)
    closed = [side for side, other in (("primal", dual), ("dual", primal)) if regular and other.holds]
    # A witness bounds the value on its own side, so the opposite bound is all that finiteness still needs.
    bounded = ("primal" in closed and feasible.holds) or ("dual" in closed and math.isfinite(outcome.lower))
    findings = compact, continuous, feasible, finite, primal, dual
    if bounded:
        attained: Literal["primal", "dual", "both"] = (
            "both" if len(closed) == 2 else "primal" if "primal" in closed else "dual"
        )
        sides = "both sides" if len(closed) == 2 else f"the {closed[0]}"
        return DualityReport(
            True,
            True,
            attained,
            *findings,
            f"The cone is closed for {sides}, so there is no gap, and the optimum is attained for {sides}.",
        )
    if closed:
        return DualityReport(
            None,
            True,
            None,
            *findings,
            f"The cone is closed for the {closed[0]}, but the theorem also needs a feasible model with "
            "a finite value.",
        )
    other = solve_continuous(program.dual, Run(run.settings, run.seconds))
    least, most = _lower(outcome), -_lower(other)
    if (
        least - most
        > 1e-6 * max([1e-3, *(abs(end) for end in (least, most) if math.isfinite(end))])
        + outcome.allowed
        + other.allowed
    ):
        at_least, at_most = ("at least", "at most") if sense > 0 else ("at most", "at least")
        gap = (
            f"After exact reduction, the model's value is {at_least} {sense * least + 0.0:.9g} and its "
            f"dual's is {at_most} {sense * most + 0.0:.9g}."
        )
        return DualityReport(
            False, False if math.isfinite(min(abs(least), abs(most))) else None, None, *findings, gap
        )
    if regular:
        cause = "Neither side has a witness"
    else:
        cause = (
            "Continuity is not established" if compact.holds else "The domains are not known to be compact"
        )
    return DualityReport(
        None,
        None,
        None,
        *findings,
        f"{cause}, so the closed-cone theorem does not apply as stated. It is only sufficient: this "
        "shows no gap either.",
    )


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
    basis: Literal["proved", "searched"] = "proved" if outcome.proved else "searched"
    if outcome.refuted or outcome.primal.ray:
        return Finding(False, basis, f"the model is {'infeasible' if outcome.refuted else 'unbounded'}")
    lower, upper = sorted((sense * outcome.lower + 0.0, sense * outcome.upper + 0.0))
    known = math.isfinite(upper - lower)
    return Finding(known or None, basis if known else None, f"the value lies in [{lower:.12g}, {upper:.12g}]")
