"""The for-all rows of a program, ready to be searched. A program's measures are the rows of its dual."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyomo_sip.arrays import Array
from pyomo_sip.functions.field import Field
from pyomo_sip.methods.run import Run
from pyomo_sip.program.program import Point, Program, Sample
from pyomo_sip.search.margin import Margin
from pyomo_sip.search.searcher import Minima, Searcher

_CHANNELS = 32


@dataclass(frozen=True)
class Group:
    """Families that one evaluation serves."""

    members: list[int]
    searcher: Searcher


class Side:
    def __init__(self, program: Program, run: Run) -> None:
        self.program, self.run = program, run
        self.coupled = {i for i, _ in program.kernels}
        self.searchers = [
            run.searcher(family, i not in self.coupled) for i, family in enumerate(program.rows)
        ]
        alike: dict[Any, list[int]] = {}
        for i, searcher in enumerate(self.searchers):
            alike.setdefault(i if i in self.coupled else searcher, []).append(i)
        self.groups = [
            Group(members[k : k + _CHANNELS], self.searchers[members[0]])
            for members in alike.values()
            for k in range(0, len(members), _CHANNELS)
        ]

    @property
    def exact(self) -> bool:
        """Whether every worst point is found in closed form, or among finitely many."""
        return not any(any(searcher.scans) for searcher in self.searchers)

    @property
    def curved(self) -> list[int]:
        """The inequalities that are more than finitely many linear rows. A witness is strict in these, and
        on the other side their measures can have full support."""
        pairs = enumerate(zip(self.program.rows, self.searchers, strict=True))
        return [i for i, (family, searcher) in pairs if family.cone.kind != "zero" and not searcher.finite]

    def margin(self, members: Sequence[int], point: Point) -> Margin:
        families = tuple(self.program.rows[i] for i in members)
        if len(members) == 1:
            return Margin(families, self.program.field(members[0], point))
        terms = [family.term(point.x) for family in families]
        weights, bulk = np.concatenate([t.weights for t in terms]), np.concatenate([t.bulk for t in terms])
        return Margin(
            families, Field([replace(terms[0], weights=weights, bulk=bulk, slop=max(t.slop for t in terms))])
        )

    def search(
        self, point: Point, hints: Sequence[Sample | Minima] | None = None, rough: float = 0.0
    ) -> list[Minima]:
        """Each family's local minima at a point, also from the points of its `hints`."""
        found: dict[int, Minima] = {}
        for group in self.groups:
            starts: list[Array] = [hints[i].points for i in group.members] if hints else []
            minima = group.searcher.find(self.margin(group.members, point), starts, rough)
            found.update(zip(group.members, minima, strict=True))
        return [found[i] for i in range(len(found))]
