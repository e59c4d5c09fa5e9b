"""Turns a nearly feasible point of a program into one that a search finds feasible.

A small violation is not a bound, and neither is a tiny positive margin, which the residual of a finite
row can cause. A point that touches a for-all row is accepted only where a witness exists.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pyomo_sip.arrays import EPS, Array
from pyomo_sip.functions.graph import ONE, Form
from pyomo_sip.methods.exchange import EQUALITY_TOLERANCE
from pyomo_sip.methods.finite_rows import PLAIN, met, repair
from pyomo_sip.methods.sampled import Samples
from pyomo_sip.methods.side import Side
from pyomo_sip.methods.witness import SUBSTANTIAL, Shifts, find_witness, margin_program, pointwise_size
from pyomo_sip.program import editing
from pyomo_sip.program.program import Point
from pyomo_sip.search.independence import independent
from pyomo_sip.search.proof import rounding, tightened
from pyomo_sip.search.searcher import Minima
from pyomo_sip.search.tail import tail

_NO_UNKNOWNS = 1e-14


@dataclass(frozen=True)
class Feasible:
    """A feasible point, its objective, and the local minima of its rows."""

    point: Point
    value: float
    minima: list[Minima]
    proved: bool = False


@dataclass(frozen=True)
class Room:
    """The margin to leave: enough for a `proof`'s rounding, and as much more as `spend` of the objective
    buys."""

    proof: bool = False
    spend: float = 0.0


class Lifter:
    """`trouble` says why the last point could not be lifted. `samples` and `units`, the variables' usual
    sizes, help the search for a witness."""

    def __init__(self, side: Side) -> None:
        self.side, self.program, self.run = side, side.program, side.run
        self.shifts = Shifts(side.program)
        self.trouble = ""
        self.lacks_witness = False
        self.samples: Samples | None = None
        self.units = np.zeros(len(side.program.cost))
        self.witnesses: dict[tuple[bool, bool], Point | None] = {}

    def lift(
        self, point: Point, minima: list[Minima] | None = None, room: Room | None = None
    ) -> Feasible | None:
        """A feasible point near this one, whose exact `minima` may be given."""
        mended, rows, room = repair(self.program, point), self.program.rows, room or Room()
        if mended is None:
            self.trouble = "its finite rows are not met to the precision of their own terms"
            return None
        if mended is not point or minima is None:
            minima = self.side.search(mended, minima)
        start = Feasible(mended, self.program.totals(mended)[0], minima)
        wanted = self._wanted(start, room)
        for i in wanted:
            if rows[i].cone.kind == "zero":
                self.trouble = f"{rows[i].name} is not met with equality"
                return None
        best = self._beyond(self._shift(start, wanted, room) if wanted else start)
        # Where a row's terms span many orders of magnitude a shift can be dear, while a witness is cheap.
        dear = best is None or best.value - start.value > room.spend + 1e-12 * abs(start.value)
        if wanted and dear and (best is None or self._wide(start)):
            blended = self._beyond(self._blend(start, wanted, room))
            if blended is not None and (best is None or blended.value < best.value):
                return blended
        return best

    def _wide(self, start: Feasible) -> bool:
        pairs = zip(self.program.rows, start.minima, strict=True)
        return any(
            not family.geometry.bounded or m.sizes.max() > 1e5 * m.sizes[m.sizes > 0].min(initial=np.inf)
            for family, m in pairs
        )

    def tolerance(self, i: int) -> float:
        """The share of its terms by which a family may be missed: 0, unless it is as good as a finite row."""
        family = self.program.rows[i]
        if family.cone.kind == "zero":
            return EQUALITY_TOLERANCE
        if self.side.searchers[i].finite:
            return PLAIN
        return 0.0 if len(family.support) or i in self.side.coupled else _NO_UNKNOWNS

    def strict(self, found: Feasible) -> bool:
        """Whether a lifted point shows that a witness exists: none of its rows just reads 0 >= 0."""
        return all(self.tolerance(i) or minima.margins.any() for i, minima in enumerate(found.minima))

    def floor(self, i: int, found: Feasible) -> float:
        """The margin that a proof must show on the whole domain."""
        weight = max(float(np.abs(term.weights).max()) for term in self.program.field(i, found.point).terms)
        if not weight:
            return -np.inf  # The row reads 0 >= 0.
        # Where a row's terms vanish on all that was sampled, its weights say what would matter.
        return -self.tolerance(i) * max(float(self._sizes(i, found.minima[i])[0]), 1e-12 * weight)

    def _sizes(self, i: int, minima: Minima) -> Array:
        own = self.tolerance(i) and self.program.rows[i].cone.kind != "zero"
        return minima.sizes if own else np.maximum(minima.sizes, minima.typical)

    def _settled(self, i: int, found: Feasible) -> bool:
        """Whether the family needs no witness."""
        margins, sizes = found.minima[i].margins, self._sizes(i, found.minima[i])
        if self.program.rows[i].cone.kind == "zero" and i not in self.side.coupled:
            # Where the atoms are independent, the weights must vanish, however little they weigh here.
            weights, bulk = self.program.rows[i].weights(found.point.x)
            if (np.abs(weights) > PLAIN * bulk).any() and independent(self.side.searchers[i]):
                return False
        if tolerance := self.tolerance(i):
            return bool((margins >= -tolerance * sizes).all())
        return bool((margins > SUBSTANTIAL * sizes).all()) or (
            not margins.any() and self.floor(i, found) == -np.inf
        )

    def _wanted(self, found: Feasible, room: Room) -> dict[int, Array]:
        """For each family that is not settled, the margin to be had at each minimum: more than its
        rounding."""
        minima = found.minima
        wanted = {
            i: 2 * EPS * m.sizes
            + 1e-24 * np.where(m.sizes > 0, np.minimum(m.typical, 1e9 * m.sizes), m.typical)
            + 1e-290
            for i, m in enumerate(minima)
            if not self._settled(i, found)
        }
        for group in self.side.groups if room.proof else ():
            members, scans = [i for i in group.members if i in wanted], group.searcher.scans
            if members and (margin := self.side.margin(members, found.point)).field.enclosable:
                if len(scans) == 1 and scans[0] and not len(group.searcher.geometry.points):
                    margin = tightened(margin, scans[0].piece)
                counts = [len(minima[i].points) for i in members]
                points = np.concatenate([minima[i].points for i in members])
                noise = rounding(margin, points, np.repeat(np.arange(len(members)), counts))
                for i, part in zip(members, np.split(noise, np.cumsum(counts)[:-1]), strict=True):
                    wanted[i] = wanted[i] + 1.3 * part * (part < 1e-9 * self._sizes(i, minima[i]))
        return wanted

    def _shift(self, start: Feasible, wanted: dict[int, Array], room: Room) -> Feasible | None:
        point, minima = Point(start.point.x.copy(), start.point.measures), list(start.minima)
        chosen = {}
        for i, margins in wanted.items():
            need, size = max(float((margins - minima[i].margins).max()), 0.0), self._sizes(i, minima[i])[0]
            for move in self.shifts.moves[i]:
                extra = min(
                    room.spend / len(wanted) / (move.price or 1e-300), self.run.settings.tol * (size or 1.0)
                )
                done = move.sign * (point.x - start.point.x)[move.variable]
                step = max((need + extra) / move.gain - done, 0.0)
                if self.shifts.room(point, move) >= step * move.gain + SUBSTANTIAL * size:
                    point.x[move.variable] += move.sign * step
                    chosen[i] = move
                    break
            else:
                return None
        for i, move in chosen.items():
            raised = move.gain * move.sign * (point.x - start.point.x)[move.variable]
            minima[i] = replace(minima[i], margins=minima[i].margins + raised)
        return Feasible(point, self.program.totals(point)[0], minima)

    def _candidates(self, start: Feasible) -> Iterator[Point]:
        """Witnesses, from the most useful kind on. One whose cost is capped makes blending cheap."""
        program, units = self.program, np.maximum(np.abs(start.point.x), self.units)
        if self._origin_serves(start):
            yield program.origin()
        kinds = [(False, True), (False, False), (True, True), (True, False)]
        for kind in kinds[2:] + kinds[:2] if self._wide(start) else kinds[:3]:
            if kind not in self.witnesses:
                pointwise, capped = kind
                cap = program.totals(start.point, True)[0] - abs(program.offset) or float(
                    np.abs(program.cost) @ units
                )
                source = program
                if capped and cap:
                    source = editing.with_objective_row(program, -1.0, program.offset - start.value - cap)
                sizes = [self._yardstick(i, start, units, pointwise) for i in range(len(program.rows))]
                found = find_witness(margin_program(source, sizes), self.run, self.samples)
                self.witnesses[kind] = None if found is None else Point(found.x[:-1], found.measures)
            if (witness := self.witnesses[kind]) is not None:
                yield witness

    def _origin_serves(self, start: Feasible) -> bool:
        """Whether 0 is a witness with a good margin, as it often is where rows are limits on resources."""
        origin = self.program.origin()
        if not met(self.program, origin) or self._wide(start):
            return False
        found = Feasible(origin, self.program.offset, self.side.search(origin))
        pairs = zip(found.minima, start.minima, strict=True)
        return all(
            at_origin.margins[0] > 1e-2 * here.typical for at_origin, here in pairs
        ) and not self._wanted(found, Room())

    def _yardstick(self, i: int, start: Feasible, units: Array, pointwise: bool) -> Form | None:
        """The function that a witness' margin in this family is measured in; None if it needs no margin."""
        family = self.program.rows[i]
        if self.tolerance(i) and self._settled(i, start):
            return None
        if pointwise and i not in self.side.coupled and family.geometry.pieces:
            return pointwise_size(family, units)
        # A family whose terms happen to be 0 at this point is measured by the sizes that the others have.
        weights = self._weights
        usual = max(minima.typical / weight for minima, weight in zip(start.minima, weights, strict=True))
        return {
            ONE: max(start.minima[i].typical, 1e-4 * usual * weights[i])
            or float(family.weights(units)[1].max())
            or 1.0
        }

    @cached_property
    def _weights(self) -> list[float]:
        """Each family's largest coefficient."""
        found = [float(abs(family.coefficients).max()) for family in self.program.rows]
        for (i, _), kernel in self.program.kernels.items():
            found[i] = max(found[i], float(np.abs(kernel.weights).max()))
        return [weight or 1.0 for weight in found]

    def _blend(self, start: Feasible, wanted: dict[int, Array], room: Room) -> Feasible | None:
        for witness in self._candidates(start):
            if (found := self._towards(witness, start, wanted, room)) is not None:
                return found
        self.lacks_witness = self.run.seconds > 0
        worst = min(wanted, key=lambda i: start.minima[i].margins[0] / (start.minima[i].typical or 1.0))
        name = self.program.rows[worst].name
        self.trouble = f"no point satisfies {name} strictly, so a small violation proves nothing"
        return None

    def _towards(
        self, witness: Point, found: Feasible, wanted: dict[int, Array], room: Room
    ) -> Feasible | None:
        """The first point on the way to the witness at which a search finds the wanted margins."""
        program = self.program
        share = min(
            room.spend / max(program.totals(witness)[0] - found.value, 1e-300),
            max(self.run.settings.tol, 1e-6),
        )
        for attempt in range(8):
            for i, margins in wanted.items():
                minima = found.minima[i]
                gain = (
                    program.rows[i].cone.margin(program.field(i, witness).values(minima.points).T)
                    - minima.margins
                )
                shares = np.where(gain > 0, (margins - minima.margins) / gain, np.inf)[
                    margins > minima.margins
                ]
                share = max(share, 1.01 * 2**attempt * shares.max(initial=0.0))
            if share > 1e3:
                return None
            if share:
                point, share = found.point.blend(witness, min(share, 1.0)), 0.0
                found = Feasible(point, program.totals(point)[0], self.side.search(point, found.minima))
                wanted = self._wanted(found, room)
            if all((found.minima[i].margins >= 0.85 * margins).all() for i, margins in wanted.items()):
                return found if met(program, found.point) else None
        return None

    def _beyond(self, found: Feasible | None) -> Feasible | None:
        """The point, unless a row may fail beyond the scan of an unbounded domain."""
        for i, family in enumerate(self.program.rows):
            for scan in () if family.geometry.bounded else filter(None, self.side.searchers[i].scans):
                if (
                    found
                    and not scan.whole.bounded
                    and tail(self.side.margin([i], found.point), scan, 1e-14 * found.minima[i].typical)
                    == "unknown"
                ):
                    self.trouble = f"{family.name} does not settle as {family.variable} goes to infinity"
                    return None
        return found
