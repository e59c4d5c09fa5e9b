"""For-alls that are affine in their index: which are met by cuts, and which by their counterparts.

Cuts keep the master small, and need few rounds if few scenarios matter. A counterpart needs one round, but
adds about as many variables as its row has uncertain coefficients. So most rows get some rounds of cuts
first, and only those that keep asking for more are replaced.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import EPS
from pyomo_sip.counterparts.rewrite import Counterpart, counterpart, has_counterpart
from pyomo_sip.domains.geometry import LOW_DIMENSION
from pyomo_sip.domains.sampling import MESH_DIMENSION
from pyomo_sip.exchange import Context, Oracle
from pyomo_sip.outer import Method
from pyomo_sip.program import Family, Outcome, Program, Task, editing

_PATIENCE = 25  # rounds of cuts
_ROUNDED = "the terms of a for-all cancel so far that rounding decides; centre the index and the variables"


def robust_rows(task: Task, context: Context) -> list[int]:
    """The families that this method is for."""
    if not task.may_use_counterparts or context.settings.method != "exchange":
        return []
    return [i for i in range(len(task.program.rows)) if has_counterpart(task.program, i)]


def cuts_or_counterparts(task: Task, context: Context) -> Method:
    rows, families = robust_rows(task, context), task.program.rows
    task = replace(task, tol_share=1.0, may_split=False)
    by_cuts, first = replace(task, may_use_counterparts=False), Outcome()
    if not (chosen := [i for i in rows if _suits_counterpart(families[i])]):
        few = task.rough or all(families[i].geometry.dimension <= MESH_DIMENSION for i in rows)
        first = yield replace(by_cuts, patience=None if few else _PATIENCE)
        if task.rough or not (first.unresolved or _lacks_proof(first, [families[i] for i in rows], context)):
            return first
        chosen = _busy(first, rows) or rows
    if rewrite := counterpart(task.program, chosen):
        seeds = rewrite.seeds(task.seeds)
        found = rewrite.map_back((yield replace(task, program=rewrite.program, seeds=seeds, guide=None)))
        if task.rough:
            return found
        if not (found := _checked(found, rewrite, context)).unresolved:
            return found if found.proved or not first.closed else first
        first = first.or_better(found)
    if not task.rough and first.samples is not None and not first.impatient:  # Cuts have had their turn.
        return first
    return (yield replace(by_cuts, seeds=first.samples or task.seeds)).or_better(first)


def linear_counterparts(program: Program, context: Context) -> Counterpart | None:
    """For an integer master, in which each round of cuts is dear."""
    rows = {i: program.rows[i].geometry for i in robust_rows(Task(program), context)}
    wide = [i for i, geometry in rows.items() if geometry.dimension > MESH_DIMENSION]
    linear = [
        i
        for i in wide
        if program.rows[i].cone.equality or all(p.description.polyhedral for p in rows[i].pieces)
    ]
    return counterpart(program, linear, loosened=True)


def _suits_counterpart(family: Family) -> bool:
    """Whether cuts are not worth a try: their search is not in closed form, or the counterpart is tiny."""
    pieces, dimension = family.geometry.pieces, family.geometry.dimension
    if any(piece.maximizer is None for piece in pieces):
        return dimension > MESH_DIMENSION
    small = family.cone.equality or not any(piece.conditions for piece in pieces)
    return dimension > LOW_DIMENSION and len(family.support) > 0 and (small or any(p.loose for p in pieces))


def _lacks_proof(outcome: Outcome, families: Sequence[Family], context: Context) -> bool:
    searched = any(piece.maximizer is None for family in families for piece in family.geometry.pieces)
    return searched and outcome.closed and not outcome.primal.proved and bool(context.settings.prove)


def _busy(outcome: Outcome, rows: list[int]) -> list[int]:
    """The rows that have got cuts, if the rounds were cut short."""
    samples = outcome.samples
    return [i for i in rows if len(samples.rows[i]) > 1] if samples and outcome.impatient else []


def _checked(outcome: Outcome, rewrite: Counterpart, context: Context) -> Outcome:
    """The outcome, as far as it stands for the for-alls that were replaced.

    A counterpart's coefficients are sums, whose terms may cancel. So their rounding is priced here.
    """
    primal, dual, program = outcome.primal, outcome.dual, rewrite.whole
    if (ray := dual.ray) is not None:
        gain = program.dual.offset - program.dual.value(ray)
        return outcome if gain > tols.NEGLIGIBLE * program.dual.cost_terms(ray) else Outcome(trouble=_ROUNDED)
    if primal.point is None:
        return outcome
    replaced = editing.with_families(program, rewrite.replaced, range(len(program.columns)))
    if dual.point is not None:
        pairs = zip(replaced.rows, (dual.point.measures[i] for i in rewrite.replaced), strict=True)
        sizes = np.abs(primal.point.x)
        error = EPS * sum(np.append(sizes[f.support], 1.0) @ f.at(m, magnitudes=True).sum(1) for f, m in pairs if len(m))
        primal, dual = (replace(side, value=side.value + error) for side in (primal, dual))
        outcome = replace(outcome, primal=primal, dual=dual, trouble=outcome.trouble or _ROUNDED)
    if math.isinf(primal.value) or primal.point is None:
        return outcome
    found = Oracle(replaced, context).search(primal.point)
    if any(minima.relative_violation > tols.COUNTERPART_MISS for minima in found):
        return replace(outcome, primal=replace(primal, value=math.inf, ray=None), trouble=_ROUNDED)
    return replace(outcome, primal=replace(primal, minima=found if len(found) == len(program.rows) else None))
