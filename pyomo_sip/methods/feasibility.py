"""Turns a nearly feasible point of a program into one that is checked to be feasible.

A small violation is not a bound, and neither is a tiny positive margin, which the residual of a finite
row can cause. A point that touches a for-all row is accepted only where a witness exists.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pyomo_sip.arrays import EPS, Array
from pyomo_sip.functions.graph import ONE, Form
from pyomo_sip.methods.exchange import EQUALITY_TOLERANCE
from pyomo_sip.methods.finite_rows import PLAIN, repair
from pyomo_sip.methods.run import AUTO_WORK
from pyomo_sip.methods.sampled import Samples
from pyomo_sip.methods.side import Side
from pyomo_sip.methods.witness import SUBSTANTIAL, Shifts, find_witness, margin_program, pointwise_size
from pyomo_sip.program import editing
from pyomo_sip.program.program import Point
from pyomo_sip.search.proof import Budget, Prover, Verdict, provable, rounding, tightened
from pyomo_sip.search.searcher import Minima
from pyomo_sip.search.tail import tail

_ATTEMPTS = 10


@dataclass(frozen=True)
class Feasible:
    """A feasible point, its objective, and the local minima of its rows."""

    point: Point
    value: float
    minima: list[Minima]
    proved: bool = False


class Certifier:
    """`trouble` says why the last point could not be made feasible."""

    def __init__(self, side: Side) -> None:
        self.side, self.program, self.run = side, side.program, side.run
        self.shifts = Shifts(side.program)
        self.trouble = ""
        self.lacks_witness = False
        self.samples: Samples | None = None
        self.units = np.zeros(len(side.program.cost))
        self._witnesses: dict[tuple[bool, bool], Point | None] = {}

    def lift(self, point: Point, minima: list[Minima] | None, spend: float = 0.0) -> Feasible | None:
        """A feasible point near this one. `spend` is objective that may be given up for a wider margin."""
        mended = repair(self.program, point)
        if mended is None:
            self.trouble = "its finite rows are not met to the precision of their own terms"
            return None
        if mended is not point or minima is None:
            point, minima = mended, self.side.search(mended, minima)
        self.trouble = "a for-all equality is not met"
        if not all(
            self._settled(i, point, m)
            for i, m in enumerate(minima)
            if self.program.rows[i].cone.kind == "zero"
        ):
            return None
        touching = [i for i, m in enumerate(minima) if not self._settled(i, point, m)]
        found = Feasible(point, self.program.totals(point)[0], minima)
        if not touching:
            return self._beyond(found)
        wanted = self._wanted(point, minima, touching)
        shifted = self._shift(found, wanted, spend)
        if shifted is not None and all(self.program.rows[i].geometry.bounded for i in touching):
            return shifted
        options = [shifted and self._beyond(shifted)]
        if not options[0] or options[0].value - found.value > spend + 1e-12 * abs(found.value):
            blended = self._blend(found, wanted, spend)
            options.append(blended and self._beyond(blended))
        return min((option for option in options if option), key=lambda option: option.value, default=None)

    def _floor(self, i: int, point: Point, minima: Minima) -> float:
        """The least margin at which the family counts as met without being strict."""
        if not any(term.weights.any() for term in self.program.field(i, point).terms):
            return -np.inf  # The row reads 0 >= 0.
        size = max(float(minima.sizes[0]), minima.typical)
        if self.program.rows[i].cone.kind == "zero":
            return -EQUALITY_TOLERANCE * size
        return -PLAIN * float(minima.sizes[0]) if self.side.searchers[i].finite else 0.0

    def _settled(self, i: int, point: Point, minima: Minima) -> bool:
        """Whether the family needs no witness."""
        sizes = np.maximum(minima.sizes, minima.typical)
        if self.program.rows[i].cone.kind == "zero":
            return bool((minima.margins >= -EQUALITY_TOLERANCE * sizes).all())
        if self.side.searchers[i].finite:
            return bool((minima.margins >= -PLAIN * minima.sizes).all())
        if (minima.margins > SUBSTANTIAL * sizes).all():
            return True
        return not minima.margins.any() and self._floor(i, point, minima) == -np.inf

    def _wanted(self, point: Point, minima: list[Minima], touching: list[int]) -> dict[int, Array]:
        """The margin to be had at each minimum: more than its rounding."""
        wanted = {i: 4 * EPS * minima[i].sizes + 1e-24 * minima[i].typical + 1e-290 for i in touching}
        for group in self.side.groups if self.run.settings.prove else ():
            members, scans = [i for i in group.members if i in wanted], [s for s in group.searcher.scans if s]
            if members and (margin := self.side.margin(members, point)).field.enclosable:
                counts = [len(minima[i].points) for i in members]
                if (
                    len(scans) == 1
                    and len(group.searcher.scans) == 1
                    and not len(group.searcher.geometry.points)
                ):
                    margin = tightened(margin, scans[0].piece)
                points = np.concatenate([minima[i].points for i in members])
                noise = rounding(margin, points, np.repeat(np.arange(len(members)), counts))
                for i, part in zip(members, np.split(noise, np.cumsum(counts)[:-1]), strict=True):
                    wanted[i] = wanted[i] + 2 * np.minimum(
                        part, 1e-9 * np.maximum(minima[i].sizes, minima[i].typical)
                    )
        return wanted

    def _shift(self, start: Feasible, wanted: dict[int, Array], spend: float) -> Feasible | None:
        point, minima = Point(start.point.x.copy(), start.point.measures), list(start.minima)
        raised: dict[tuple[int, float], float] = {}
        chosen = {}
        for i, margins in wanted.items():
            need, size = (
                max(float((margins - minima[i].margins).max()), 0.0),
                max(minima[i].sizes[0], minima[i].typical),
            )
            for move in self.shifts.moves[i]:
                extra = (
                    min(spend / len(wanted) / move.price if move.price else np.inf, 1e-9 * (size or 1.0))
                    if spend
                    else 0.0
                )
                done = raised.get((move.variable, move.sign), 0.0)
                step = max((need + extra) / move.gain - done, 0.0)
                if self.shifts.room(point, move) >= step * move.gain + SUBSTANTIAL * size:
                    point.x[move.variable] += move.sign * step
                    raised[move.variable, move.sign], chosen[i] = done + step, move
                    break
            else:
                return None
        for i, move in chosen.items():
            minima[i] = replace(
                minima[i], margins=minima[i].margins + move.gain * raised[move.variable, move.sign]
            )
        return Feasible(point, self.program.totals(point)[0], minima)

    def _candidates(self, start: Feasible) -> Iterator[Point]:
        """Witnesses, from the most useful kind on. One that costs little makes blending cheap."""
        program, rows = self.program, self.program.rows
        bounded = all(family.geometry.bounded for family in rows)
        for pointwise, capped in (
            ((False, True), (False, False), (True, True)) if bounded else ((True, True), (True, False))
        ):
            if (pointwise, capped) not in self._witnesses:
                units = np.maximum(np.abs(start.point.x), self.units)
                sizes: list[Form | None] = []
                for i, (family, minima) in enumerate(zip(rows, start.minima, strict=True)):
                    exempt = family.cone.kind == "zero" or (
                        self.side.searchers[i].finite and self._settled(i, start.point, minima)
                    )
                    size = (
                        minima.typical
                        or float(program.field(i, Point(units, start.point.measures)).terms[0].bulk.max())
                        or 1.0
                    )
                    varies = pointwise and i not in self.side.coupled and self.side.searchers[i].scans
                    sizes.append(None if exempt else pointwise_size(family, units) if varies else {ONE: size})
                source = program
                room = program.totals(start.point, True)[0] - abs(program.offset) or float(
                    np.abs(program.cost) @ units
                )
                if capped and room:
                    source = editing.with_objective_row(program, -1.0, program.offset - start.value - room)
                found = find_witness(margin_program(source, sizes), self.run, self.samples)
                self._witnesses[pointwise, capped] = found and Point(found.x[:-1], found.measures)
            if (witness := self._witnesses[pointwise, capped]) is not None:
                yield witness

    def _blend(self, start: Feasible, wanted: dict[int, Array], spend: float) -> Feasible | None:
        program = self.program
        for witness in self._candidates(start):
            price, found, needs = program.totals(witness)[0] - start.value, start, wanted
            share = min(spend / price if price > 0 else 1.0, 1e-6) if spend else 0.0
            for attempt in range(8):
                for i, margins in needs.items():
                    minima = found.minima[i]
                    gain = (
                        program.rows[i].cone.margin(program.field(i, witness).values(minima.points).T)
                        - minima.margins
                    )
                    short = margins > minima.margins
                    shares = np.where(gain > 0, (margins - minima.margins) / gain, np.inf)[short]
                    share = max(share, 1.01 * 2**attempt * shares.max(initial=0.0))
                if share > 1e3:
                    break
                point = found.point.blend(witness, min(share, 1.0)) if share else found.point
                minima_now = self.side.search(point, found.minima) if share else found.minima
                found, share = Feasible(point, program.totals(point)[0], minima_now), 0.0
                needs = self._wanted(
                    point, minima_now, [i for i, m in enumerate(minima_now) if not self._settled(i, point, m)]
                )
                if all((minima_now[i].margins >= 0.7 * margins).all() for i, margins in needs.items()):
                    if (
                        all(f.cone.kind != "zero" or i not in needs for i, f in enumerate(program.rows))
                        and repair(program, point) is point
                    ):
                        return found
                    break
        self.lacks_witness = self.run.seconds > 0
        worst = min(wanted, key=lambda i: start.minima[i].margins[0] / (start.minima[i].typical or 1.0))
        self.trouble = (
            f"no point satisfies {program.rows[worst].name} strictly, so a small violation proves nothing"
        )
        return None

    def _beyond(self, found: Feasible) -> Feasible | None:
        """The point, unless a row may fail beyond the scan of an unbounded domain."""
        for i, (family, searcher) in enumerate(zip(self.program.rows, self.side.searchers, strict=True)):
            for scan in searcher.scans if not family.geometry.bounded else ():
                if (
                    scan
                    and not scan.whole.bounded
                    and tail(self.side.margin([i], found.point), scan) == "unknown"
                ):
                    self.trouble = f"{family.name} does not settle as {family.variable} goes to infinity"
                    return None
        return found

    def prove(self, found: Feasible, budget: Budget) -> Verdict:
        """Cover every domain. Suspects are passed to the searches, which then start from them too."""
        proved, stuck, suspects = True, False, []
        for group in self.side.groups:
            margin = self.side.margin(group.members, found.point)
            floors = np.array([self._floor(i, found.point, found.minima[i]) for i in group.members])
            contacts = np.concatenate([found.minima[i].points for i in group.members])
            close = np.concatenate(
                [
                    m.margins <= 1e-6 * m.sizes + 1e-9 * m.typical
                    for m in (found.minima[i] for i in group.members)
                ]
            )
            for scan in filter(None, group.searcher.scans) if np.isfinite(floors).any() else ():
                if not provable(margin, scan.piece):
                    proved = False
                    continue
                verdict = Prover(tightened(margin, scan.piece), scan, contacts[close], floors).run(budget)
                if len(verdict.suspects):
                    group.searcher.learn(verdict.suspects, verdict.widths)
                    suspects.append(verdict)
                stuck |= verdict.stuck
                for point in verdict.singular:
                    if (np.abs(contacts[close] - point) <= 1e-9 * scan.piece.units(point[None])).all(1).any():
                        raise margin.families[0].not_finite(point)
                tails = (tail(self.side.margin([i], found.point), scan) for i in group.members)
                proved = (
                    proved
                    and verdict.proved
                    and (scan.whole.bounded or all(kind == "proved" for kind in tails))
                )
        if suspects:
            self._witnesses.clear()
        return (
            max(suspects, key=lambda verdict: verdict.violated) if suspects else Verdict(proved, stuck=stuck)
        )

    def secure(
        self, point: Point, found: Feasible, spend: float, final: bool
    ) -> tuple[Feasible | None, bool]:
        """Try to prove `found`, the lift of `point`. Returns it and True, unless the proof finds a real
        violation: then a costlier lift and False. Only a `final` call goes on to prove that one.

        The first attempt keeps the margin at rounding level, and so keeps every digit. If it runs out of
        work, a second gives up `spend` of the objective for a margin that takes far fewer boxes.
        """
        if not self.run.settings.prove:
            return replace(
                found, proved=not any(any(searcher.scans) for searcher in self.side.searchers)
            ), True
        whole, trial = self.run.budget(), found
        sound, wide, doubted = True, False, False
        brief = Budget(min(whole.work, AUTO_WORK) / 4, whole.deadline)
        for attempt in range(_ATTEMPTS):
            budget = whole if wide else brief
            verdict = self.prove(trial, budget)
            if verdict.proved:
                return replace(trial, proved=True), sound
            doubted |= verdict.violated
            if not len(verdict.suspects):
                if wide or whole.spent or not (budget.spent or verdict.stuck):
                    break
                wide = True
            share = 1.0 if wide else min(1.0, 1e-4 * 30**attempt) * (attempt > 0)
            retried = self.lift(point, self.side.search(point, trial.minima), share * spend)
            if len(verdict.suspects) and (retried is None or retried.value > found.value + 1.2 * spend):
                if retried is None or not final:
                    return retried, False
                found, sound = retried, False
            if retried is None:
                break
            trial = retried
        else:
            if verdict.violated:
                self.trouble = "a proof kept finding violations"
                return None, False
        return (trial if doubted else found), sound
