"""Proofs that a point is feasible. What they find instead goes back to the searches."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pyomo_sip.methods.feasibility import Feasible, Lifter, Room
from pyomo_sip.methods.run import AUTO_WORK
from pyomo_sip.methods.side import Side
from pyomo_sip.program.program import Point
from pyomo_sip.search.proof import Budget, Prover, Verdict, provable, tightened, undefined
from pyomo_sip.search.searcher import Minima
from pyomo_sip.search.tail import tail

_ATTEMPTS = 10


def cover(
    side: Side, point: Point, minima: Sequence[Minima], floors: Sequence[float], budget: Budget
) -> Verdict:
    """Show each family's margin to be at least its floor on its whole domain. The searches learn the
    suspects."""
    proved, stuck, doubts = True, False, []
    for group in side.groups:
        scans = [scan for scan in group.searcher.scans if scan]
        least = np.array([floors[i] for i in group.members])
        if not scans or not np.isfinite(least).any():
            continue
        margin, mine = side.margin(group.members, point), [minima[i] for i in group.members]
        close = [
            m.margins - max(floor, m.margins[0] * (m.margins[0] < 0)) <= 1e-6 * m.sizes + 1e-9 * m.typical
            for m, floor in zip(mine, least, strict=True)
        ]
        contacts = np.concatenate([m.points[chosen] for m, chosen in zip(mine, close, strict=True)])
        for scan in scans:
            if not provable(margin, scan.piece):
                proved = False
                continue
            if not scan.defined:
                if len(holes := undefined(margin, scan, budget)):
                    margin.families[0].require_finite(margin.families[0].basis.values(holes), holes)
                scan.defined = True
            verdict = Prover(tightened(margin, scan.piece), scan, contacts, least).run(budget)
            if len(verdict.suspects):
                group.searcher.learn(verdict.suspects, verdict.widths)
                doubts.append(verdict)
            for place in verdict.singular:
                if (np.abs(contacts - place) <= 1e-9 * scan.piece.units(place[None])).all(1).any():
                    raise margin.families[0].not_finite(place)
            tails = () if scan.whole.bounded else (tail(side.margin([i], point), scan) for i in group.members)
            proved = proved and verdict.proved and all(kind == "proved" for kind in tails)
            stuck = stuck or verdict.stuck
    return max(doubts, key=lambda verdict: verdict.violated, default=Verdict(proved, stuck=stuck))


def worst_points(side: Side, point: Point, budget: Budget) -> tuple[list[Minima], bool, bool]:
    """Each family's minima at any point; whether it is proved that nothing is worse, by more than `tol` of
    the row's size; and whether the proof found what the search had missed."""
    minima, settings, learned = side.search(point), side.run.settings, False
    for _ in range(2 * _ATTEMPTS if settings.prove else 0):
        # Where a row's terms vanish on all that was sampled, its weights say what would matter.
        weights = (float(family.weights(point.x)[1].max()) for family in side.program.rows)
        sizes = [
            max(m.sizes[0], m.typical, 1e-12 * weight) for m, weight in zip(minima, weights, strict=True)
        ]
        floors = [
            min(m.margins[0], 0.0) - settings.tol * size - 1e-290
            for m, size in zip(minima, sizes, strict=True)
        ]
        verdict = cover(side, point, minima, floors, budget)
        if not verdict.violated:
            return minima, verdict.proved, learned
        minima, learned = side.search(point, minima), True
    return minima, side.exact, learned


def secure(
    lifter: Lifter, source: Feasible, found: Feasible, slack: float, final: bool
) -> tuple[Feasible | None, bool]:
    """Try to prove `found`, the lift of the searched point `source`, giving up at most `slack` of the
    objective.

    Returns it, or a proved point beside it, and True. If the proof finds a real violation it returns a
    costlier lift and False, and only a `final` call goes on to prove that one.

    The first attempt keeps the margin at rounding level, and so keeps every digit. If it runs out of
    work, a second spends part of the slack on a margin that takes far fewer boxes.
    """
    side = lifter.side
    if not side.program.rows or not side.run.settings.prove:
        return replace(found, proved=side.exact), True
    whole, trial = side.run.budget(), lifter.lift(source.point, source.minima, Room(proof=True)) or found
    brief, base = Budget(min(whole.work, AUTO_WORK) / 4, whole.deadline), trial.value
    spend, hopeless = 0.4 * max(slack - (base - found.value), 0.0), base - found.value > slack
    sound, wide = True, False
    for attempt in range(_ATTEMPTS):
        budget, floors = whole if wide else brief, [lifter.floor(i, trial) for i in range(len(trial.minima))]
        verdict = cover(side, trial.point, trial.minima, floors, budget)
        if verdict.proved:  # A proof that needs more than the slack is given up for the digits.
            return (found if hopeless and not final else replace(trial, proved=True)), sound
        if len(verdict.suspects):
            lifter.witnesses.clear()
        elif wide or whole.spent or (hopeless and sound) or not (budget.spent or verdict.stuck):
            return found, sound
        else:
            wide = True
        share = 1.0 if wide else min(1.0, 1e-4 * 30**attempt) * (attempt > 0)
        minima = side.search(source.point, trial.minima)
        retried = lifter.lift(source.point, minima, Room(True, share * spend))
        if verdict.violated:
            plain = lifter.lift(source.point, minima)
            if (
                retried is None
                or plain is None
                or (retried.value > base + 2 * spend + 1e-3 * slack and not final)
            ):
                return plain, False
            sound, found = sound and plain.value <= found.value + slack, plain
        if retried is None:
            return found, sound
        trial, hopeless = retried, hopeless or (retried.value - base > slack and not verdict.violated)
    lifter.trouble = "a proof kept finding violations"
    return (None, False) if verdict.violated else (found, sound)
