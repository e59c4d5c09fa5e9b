"""Proofs that a point is feasible. A violation that they find instead is handed to the searches."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array
from pyomo_sip.certify import causes
from pyomo_sip.certify.margins import Searched
from pyomo_sip.certify.restoration import Restorer
from pyomo_sip.exchange import AUTO_WORK, Oracle
from pyomo_sip.program import Minima, Point
from pyomo_sip.search.holes import require_defined, require_no_pole
from pyomo_sip.search.listed import holds_at
from pyomo_sip.search.proof import Budget, Prover, Verdict, provable, tightened
from pyomo_sip.search.slivers import holds_in_slivers
from pyomo_sip.search.tail import tail

_ATTEMPTS = 10


def cover(
    oracle: Oracle, point: Point, minima: Sequence[Minima], floors: Sequence[float], budget: Budget
) -> Verdict:
    """Show each family's margin to be at least its floor on its whole domain."""
    proved, stuck, failures = True, False, []
    for group in oracle.groups:
        scans = [scan for scan in group.searcher.scans if scan]
        least = np.array([floors[i] for i in group.members])
        listed, basis = group.searcher.geometry.points, group.searcher.family.basis
        if not (scans or (len(listed) and not basis.affine)) or not np.isfinite(least).any():
            continue
        margin, family = oracle.margin(group.members, point), oracle.program.rows[group.members[0]]
        proved = proved and holds_at(margin, listed, least, budget)
        contacts = np.concatenate([_contacts(minima[i], floors[i]) for i in group.members])
        for scan in scans:
            if budget.spent or not provable(margin, scan.piece):
                proved = False
                continue
            if not scan.defined:
                require_defined(family, scan, budget)
                scan.defined = not budget.spent
            prover = Prover(tightened(margin, scan.piece, budget.deadline), scan, contacts, least)
            verdict = prover.run(budget)
            if prover.met_infinity:
                require_no_pole(family, scan, budget.deadline)
            if len(verdict.suspects):
                group.searcher.learn(verdict.suspects, verdict.widths)
                failures.append(verdict)
            for place in verdict.singular:
                if (np.abs(contacts - place) <= tols.SAME_PLACE * scan.piece.units(place[None])).all(1).any():
                    raise family.not_finite(place)
            proved = proved and verdict.proved and not scan.limits.misleads(margin)
            proved = proved and holds_in_slivers(margin, scan.whole, least)
            if proved and not scan.whole.bounded:  # A tail is only shown to be nonnegative.
                tails = (tail(oracle.margin([i], point), scan) for i in group.members)
                proved = bool(least.max() <= 0) and all(found == "proved" for found in tails)
            stuck = stuck or verdict.stuck
    return max(failures, key=lambda verdict: verdict.violated, default=Verdict(proved, stuck=stuck))


def _contacts(minima: Minima, floor: float) -> Array:
    """The minima at which the margin is about as low as it gets, or as it may."""
    excess = minima.margins - max(floor, min(minima.least, 0.0))
    return minima.points[excess <= tols.NEAR_CONTACT * minima.sizes + tols.VISIBLE * minima.typical]


class WorstPoints(NamedTuple):
    minima: list[Minima]
    proved: bool
    """That nothing is worse than these, by more than `tol` of the row's size."""
    missed: bool
    """Whether branch and bound found what the search had missed."""


def worst_points(oracle: Oracle, point: Point) -> WorstPoints:
    """Each family's minima at any point, feasible or not."""
    minima, missed = oracle.search(point), False
    settings, budget = oracle.context.settings, oracle.context.budget()
    for _ in range(2 * _ATTEMPTS if settings.prove else 0):
        floors = []
        for family, found in zip(oracle.program.rows, minima, strict=True):
            # Where a row's terms vanish on all that was sampled, its weights say what would matter.
            size = max(found.scales[0], tols.NEGLIGIBLE * float(family.term(point.x).magnitudes.max()))
            floors.append(min(found.least, 0.0) - settings.tol * size - tols.UNDERFLOW)
        verdict = cover(oracle, point, minima, floors, budget)
        if not verdict.violated:
            return WorstPoints(minima, verdict.proved, missed)
        minima, missed = oracle.search(point, minima), True
    return WorstPoints(minima, oracle.exact, missed)


def misses_violation(oracle: Oracle, point: Point) -> bool:
    """Without a witness nothing is proved, but branch and bound can still find what the scan has missed."""
    return bool(oracle.context.settings.prove) and worst_points(oracle, point).missed


class Proof(NamedTuple):
    feasible: Searched | None
    """The best point that stands, which may or may not be `proved`."""
    refuted: bool = False
    """Whether a real violation was found. The point is then a costlier one, if there is any."""


def prove(
    restorer: Restorer, point: Point, minima: list[Minima], found: Searched, spare: float, final: bool
) -> Proof:
    """Try to prove `found`, which was restored from `point`, for at most `spare` of the objective.

    The first attempt keeps the margin at rounding level, and so keeps every digit. If it runs out of work,
    the next buys a margin that takes far fewer boxes. After a refutation the caller should add cuts, so only
    a `final` call goes on to prove the costlier point.
    """
    oracle = restorer.oracle
    whole = oracle.context.budget()
    if not oracle.program.rows or not oracle.context.settings.prove or whole.spent:
        return Proof(replace(found, proved=oracle.exact))
    trial = restorer.restore(point, minima, for_proof=True) or found
    brief, first_value = Budget(min(whole.work, AUTO_WORK) / 4, whole.deadline), trial.value
    spend, too_dear = 0.4 * max(spare - (first_value - found.value), 0.0), first_value - found.value > spare
    refuted, widened = False, False
    for attempt in range(_ATTEMPTS):
        budget = whole if widened else brief
        floors = [restorer.margins.floor(i, trial) for i in range(len(minima))]
        verdict = cover(oracle, trial.point, trial.minima, floors, budget)
        if verdict.proved:  # A closed bracket without a proof is preferred to an open one with a proof.
            proved = all(restorer.margins.is_identity(i, trial) for i in range(len(minima)))
            return Proof(found if too_dear and not final else replace(trial, proved=proved), refuted)
        if len(verdict.suspects):
            restorer.witnesses.forget()
        elif widened or whole.spent or (too_dear and not refuted) or not (budget.spent or verdict.stuck):
            return Proof(found, refuted)
        else:
            widened = True
        share = 1.0 if widened else min(1.0, tols.FIRST_MARGIN * 30**attempt) * (attempt > 0)
        minima = oracle.search(point, trial.minima)
        retried = restorer.restore(point, minima, for_proof=True, spend=share * spend)
        if verdict.violated:
            plain = restorer.restore(point, minima)
            most = first_value + 2 * spend + tols.SMALL_SHARE * spare
            if retried is None or plain is None or (retried.value > most and not final):
                return Proof(plain, refuted=True)
            refuted, found = refuted or not plain.value <= found.value + spare, plain
        if retried is None:
            return Proof(found, refuted)
        trial, too_dear = retried, too_dear or (retried.value - first_value > spare and not verdict.violated)
    restorer.trouble = causes.MORE_VIOLATIONS
    return Proof(None, refuted=True) if verdict.violated else Proof(found, refuted)
