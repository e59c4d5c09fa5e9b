"""Proofs that a point is feasible. A violation that they find instead is handed to the searches."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array
from pyomo_sip.certify import causes
from pyomo_sip.certify.margins import Searched
from pyomo_sip.certify.restoration import Restorer
from pyomo_sip.exchange import AUTO_WORK, Oracle
from pyomo_sip.functions import Enclosure, Term
from pyomo_sip.program import Minima, Point, Program, Sample
from pyomo_sip.search.cells import Cell
from pyomo_sip.search.doubts import Doubts, Violation, atom_cells, doubtful
from pyomo_sip.search.holes import require_defined, require_no_pole
from pyomo_sip.search.listed import holds_at
from pyomo_sip.search.proof import Budget, Prover, Verdict, provable, tightened
from pyomo_sip.search.scan import Scan
from pyomo_sip.search.slivers import holds_in_slivers
from pyomo_sip.search.tail import tail

_ATTEMPTS = 10
_RAISES = 3
_OVERTIME = 0.5  # Seconds past the time limit, so that even the last point has its atoms checked.


class _Unproved(NamedTuple):
    """Where a proof of some families failed: on a scan, or without one at their listed points."""

    members: list[int]
    scan: Scan | None = None
    suspects: Array | None = None
    boxes: Enclosure | None = None
    """Those that were too small to split."""


def cover(
    oracle: Oracle, point: Point, minima: Sequence[Minima], floors: Sequence[float], budget: Budget
) -> Verdict:
    """Show each family's margin to be at least its floor on its whole domain."""
    return _cover(oracle, point, minima, floors, budget, [])


def _cover(
    oracle: Oracle,
    point: Point,
    minima: Sequence[Minima],
    floors: Sequence[float],
    budget: Budget,
    unproved: list[_Unproved],
) -> Verdict:
    """The same. What was not shown is added to `unproved`."""
    proved, stuck, failures = True, False, []
    for group in oracle.groups:
        scans = [scan for scan in group.searcher.scans if scan]
        least = np.array([floors[i] for i in group.members])
        listed, basis = group.searcher.geometry.points, group.searcher.family.basis
        if not (scans or (len(listed) and not basis.affine)) or not np.isfinite(least).any():
            continue
        margin, family = oracle.margin(group.members, point), oracle.program.rows[group.members[0]]
        if not holds_at(margin, listed, least, budget):
            proved = False
            unproved.append(_Unproved(group.members))
        contacts = np.concatenate([_contacts(minima[i], floors[i]) for i in group.members])
        for scan in scans:
            if budget.spent or not provable(margin, scan.piece):
                proved = False
                unproved += [_Unproved(group.members, scan)] * provable(margin, scan.piece)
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
            if not (verdict.proved and holds_in_slivers(margin, scan.whole, least)):
                proved = False
                unproved.append(_Unproved(group.members, scan, verdict.suspects, prover.unsettled))
            proved = proved and not scan.limits.misleads(margin)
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
    restorer: Restorer,
    point: Point,
    minima: list[Minima],
    found: Searched,
    spare: float,
    final: bool,
    doubts: list[causes.Cause] | None = None,
) -> Proof:
    """Try to prove `found`, which was restored from `point`, for at most `spare` of the objective.

    After a refutation the caller should add cuts, so only a `final` call goes on to prove the costlier point.
    No cut helps where floats misjudge the point. The cause is then added to `doubts`, and the point is given
    up, unless a final call can pay for the error.
    """
    oracle, doubts = restorer.oracle, [] if doubts is None else doubts
    if not oracle.context.settings.prove:
        return Proof(replace(found, proved=oracle.exact))
    cost, cause = _atoms_cost(oracle, found.point)
    if cause is not None and cost > spare:
        doubts.append(cause)
        if math.isinf(cost) or not final:
            return Proof(None)
    hidden: dict[int, Violation] = {}
    proof = _prove_rows(restorer, point, minima, found, spare - cost * (cost <= spare), final, hidden)
    for attempt in range(_RAISES + 1):
        if not hidden or (start := proof.feasible) is None:
            break
        minima = list(start.minima)
        for i, (depth, place) in hidden.items():
            family, oracle.searchers[i].misjudged = oracle.program.rows[i], True
            doubts.append(causes.BETWEEN_FLOATS.about(name=family.name, place=family.place(place)))
            lowered = restorer.margins.floor(i, start) - 2**attempt * depth
            minima[i] = replace(minima[i], margins=np.minimum(minima[i].margins, lowered))
        if not final or attempt == _RAISES or (raised := restorer.restore(start.point, minima)) is None:
            return Proof(None)
        before, hidden, raised = hidden, {}, replace(raised, minima=oracle.search(raised.point, minima))
        proof = _prove_rows(restorer, raised.point, raised.minima, raised, spare, final, hidden)
        if any(hidden[i].depth > before[i].depth / 2 for i in hidden.keys() & before.keys()):
            return Proof(None)
    if (feasible := proof.feasible) is None:
        return proof
    unchecked = oracle.context.budget().spent and (oracle.exact or not feasible.proved)
    if unchecked and any(searcher.misjudged for searcher in oracle.context.searchers.values()):
        return Proof(None)  # No time was left to look again where an earlier point was misjudged.
    return Proof(replace(feasible, value=feasible.value + cost), proof.refuted)


def _prove_rows(
    restorer: Restorer,
    point: Point,
    minima: list[Minima],
    found: Searched,
    spare: float,
    final: bool,
    hidden: dict[int, Violation],
) -> Proof:
    """The first attempt keeps the margin at rounding level, and so keeps every digit. If it runs out of work,
    the next buys a margin that takes far fewer boxes. Violations that floats do not show go into `hidden`."""
    oracle = restorer.oracle
    whole = oracle.context.budget()
    if not oracle.program.rows or whole.spent:
        return Proof(replace(found, proved=oracle.exact))
    trial = restorer.restore(point, minima, for_proof=True) or found
    brief, first_value = Budget(min(whole.work, AUTO_WORK) / 4, whole.deadline), trial.value
    spend, too_dear = 0.4 * max(spare - (first_value - found.value), 0.0), first_value - found.value > spare
    refuted, widened, followed = False, False, False
    for attempt in range(_ATTEMPTS):
        budget = whole if widened else brief
        floors = [restorer.margins.floor(i, trial) for i in range(len(minima))]
        unproved: list[_Unproved] = []
        verdict = _cover(oracle, trial.point, trial.minima, floors, budget, unproved)
        if not verdict.violated:
            unseen = _hidden(oracle, trial, floors, unproved, follow_jumps=not followed)
            if unseen and not _search_sees(oracle, trial, floors, unseen):
                hidden.update(unseen)
                return Proof(trial, refuted)
            if unseen:
                verdict = Verdict(False, next(iter(unseen.values())).point[None], violated=True)
            followed = not unseen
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


def _hidden(
    oracle: Oracle, trial: Searched, floors: Sequence[float], unproved: list[_Unproved], follow_jumps: bool
) -> dict[int, Violation]:
    """The deepest violation of each family that has one, at the places where a proof has failed."""
    found: dict[int, list[Violation]] = {}
    budget = Budget(AUTO_WORK, oracle.context.control.deadline)
    for members, scan, suspects, boxes in unproved:
        for i in members:
            margin, own = oracle.margin([i], trial.point), found.setdefault(i, [])
            doubts = Doubts(margin, floors[i], float(trial.minima[i].scales[0]), budget)
            if scan is None:
                own += doubts.at_points(margin.families[0].geometry.points)
                continue
            own += doubts.beside_jumps(scan.piece, scan.whole) if follow_jumps else ()
            own += doubts.at_suspects(scan.piece, suspects) if suspects is not None and len(suspects) else ()
            own += doubts.between_floats(scan.piece, boxes) if boxes is not None and len(boxes.lo) else ()
    return {i: max(own, key=lambda violation: violation.depth) for i, own in found.items() if own}


def _search_sees(
    oracle: Oracle, trial: Searched, floors: Sequence[float], found: dict[int, Violation]
) -> bool:
    """Whether floats do show these violations, once the searches start from there."""
    for i, (_, place) in found.items():
        if oracle.program.rows[i].geometry.locate(place[None])[0] >= 0:
            oracle.searchers[i].learn(place[None], np.zeros((1, len(place))))
    minima = oracle.search(trial.point, trial.minima)
    return all(floors[i] - minima[i].least > depth / 2 for i, (depth, _) in found.items())


def _atoms_cost(oracle: Oracle, point: Point) -> tuple[float, causes.Cause | None]:
    """What the objective may gain if the measures' functions take their true values at the atoms, and the
    cause. It is infinite if that may break a row, since no price is known for so large a change."""
    program, cost, doubt = oracle.program, 0.0, None
    budget = Budget(AUTO_WORK, oracle.context.control.deadline + _OVERTIME)
    for j, (family, measure) in enumerate(zip(program.columns, point.measures, strict=True)):
        kernels = list(_kernel_terms(oracle, j))
        if not len(measure) or not (kernels or family.basis.may_jump or family.basis.may_cancel):
            continue
        terms = [family.term(np.zeros(len(program.rhs))), *kernels]
        for k in np.flatnonzero(doubtful(terms, family.geometry, measure.points)).tolist():
            if budget.spent:
                break
            scenarios = atom_cells(terms, family.geometry, measure.points[k], budget)
            costs = [min(_cell_cost(program, point, j, k, terms, cell) for cell in own) for own in scenarios]
            if (worst := max(costs, default=0.0)) > 0:
                doubt = causes.ROUNDED_ATOM.about(name=family.name, place=family.place(measure.points[k]))
                cost += worst
    return cost, doubt


def _kernel_terms(oracle: Oracle, j: int) -> Iterator[Term]:
    """The kernels of measure j as functions of its index, at a few points of their for-alls."""
    for (column, i), kernel in oracle.program.dual.kernels.items():
        if column == j and kernel.basis.may_jump:
            points = oracle.searchers[i].first_points(8)
            yield kernel.term(
                Sample.product(points[len(points) // 3 :][:3], oracle.program.rows[i].cone.center[None])
            )


def _cell_cost(program: Program, point: Point, j: int, k: int, terms: list[Term], cell: Cell) -> float:
    """The rise of the objective if atom k of measure j takes this cell's values; infinite if a row breaks."""
    family, measure = program.columns[j], point.measures[j]
    floats = [term.basis.values(term.arguments(measure.points[[k]])) for term in terms]
    changes = [np.nan_to_num(true - seen, nan=np.inf) for true, seen in zip(cell.values, floats, strict=True)]
    if not any(change.any() for change in changes):
        return 0.0
    for change, seen in zip(changes[1:], floats[1:], strict=True):
        if np.abs(change).max() * measure.sizes[k] > tols.VISIBLE * np.abs(seen).max() * measure.total:
            return math.inf
    parts = family.coefficients @ np.outer(measure.masses[k], changes[0]).ravel()
    slacks, sizes = (totals.rows[family.support] for totals in (program.totals(point), program.terms(point)))
    missed = np.where(program.equal[family.support], np.abs(parts[:-1]), parts[:-1] - slacks)
    return float(parts[-1]) if (missed <= tols.VISIBLE * sizes).all() and np.isfinite(parts[-1]) else math.inf
