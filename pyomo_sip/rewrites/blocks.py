"""Splits a program into parts that share no variable, and puts their outcomes together again."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import networkx as nx
import numpy as np

from pyomo_sip.arrays import Array, entries
from pyomo_sip.functions.weights import remainder
from pyomo_sip.program import Bound, Outcome, Point, Program, Sample, Samples, Task, editing


@dataclass(frozen=True)
class Block:
    """A part, and where its variables, finite rows and families stand in the whole."""

    program: Program
    variables: Array
    constraints: Array
    rows: list[int]
    columns: list[int]

    @property
    def dual(self) -> "Block":
        return Block(self.program.dual, self.constraints, self.variables, self.columns, self.rows)

    def part_of(self, task: Task) -> Task:
        integer, seeds = None if task.integer is None else task.integer[self.variables], task.seeds
        if seeds is not None:
            seeds = Samples([seeds.rows[i] for i in self.rows], [seeds.columns[j] for j in self.columns])
        return Task(self.program, integer, seeds=seeds)


@dataclass(frozen=True)
class Blocks:
    whole: Program
    parts: list[Block]

    @property
    def dual(self) -> "Blocks":
        return Blocks(self.whole.dual, [part.dual for part in self.parts])

    def map_back(self, outcomes: Sequence[Outcome], tol: float) -> Outcome:
        """The outcome of the whole, from that of each part."""
        primal = self._bound([outcome.primal for outcome in outcomes])
        dual = self.dual._bound([outcome.dual for outcome in outcomes])
        if refuted := [outcome for outcome in outcomes if outcome.refuted]:
            first = next((outcome for outcome in refuted if outcome.dual.ray), refuted[0])
            return Outcome(dual=Bound(ray=dual.ray, proved=first.proved), infeasible=True)
        feasible, unclosed = math.isfinite(primal.value), [o for o in outcomes if not o.closed]
        rows = self.dual._measures([o.samples.rows if o.samples else None for o in outcomes])
        columns = self._measures([o.samples.columns if o.samples else None for o in outcomes])
        allowed = min(sum(outcome.allowed for outcome in outcomes), tol * max(abs(primal.value), 1.0))
        return Outcome(
            primal if feasible else replace(primal, ray=None),
            dual,
            floor=self._total([outcome.lower for outcome in outcomes]),
            allowed=allowed if feasible else 0.0,
            limit=next((outcome.limit for outcome in unclosed if outcome.limit), None),
            trouble=unclosed[0].trouble if unclosed else "the values of independent blocks cancel; raise tol",
            samples=Samples(rows, columns),
        )

    def _total(self, values: Sequence[float]) -> float:
        """The parts' values and the objective's constant, which may cancel them."""
        return math.fsum([*values, self.whole.offset, remainder(self.whole.true_offset)])

    def _bound(self, bounds: Sequence[Bound]) -> Bound:
        points, first_ray = [bound.point for bound in bounds], next((b for b in bounds if b.ray), None)
        pairs = zip(self.parts, bounds, strict=True)
        minima = {i: m for part, bound in pairs for i, m in zip(part.rows, bound.minima or (), strict=False)}
        return Bound(
            self._total([bound.value for bound in bounds]),
            self._point(points) if all(points) else None,
            all(bound.proved for bound in bounds),
            self._point([b.ray if b is first_ray else None for b in bounds]) if first_ray else None,
            [minima[i] for i in range(len(minima))] if len(minima) == len(self.whole.rows) else None,
        )

    def _point(self, points: Sequence[Point | None]) -> Point:
        """A point of the whole from one of each part, or None for 0."""
        x = np.zeros(len(self.whole.cost))
        for part, point in zip(self.parts, points, strict=True):
            x[part.variables] = point.x if point else 0.0
        return Point(x, self._measures([point.measures if point else None for point in points]))

    def _measures(self, of_parts: Sequence[Sequence[Sample] | None]) -> tuple[Sample, ...]:
        measures = [family.empty for family in self.whole.columns]
        for part, own in zip(self.parts, of_parts, strict=True):
            for j, measure in zip(part.columns, own or (), strict=False):
                measures[j] = measure
        return tuple(measures)


def split(program: Program) -> Blocks | None:
    """The independent parts, or None if there is nothing to gain. All purely finite parts stay together."""
    sizes = [len(family.support) for family in program.rows]
    one_holds_all = not program.columns and len(program.cost) in sizes and all(sizes)
    if one_holds_all or len(program.rows) + len(program.columns) < 2:
        return None
    # The graph's vertices are the variables, the finite rows, the for-alls and the measures, in that order.
    starts = np.cumsum([0, len(program.cost), len(program.rhs), len(sizes), len(program.columns)]).tolist()
    graph = nx.empty_graph(starts[-1])
    at, where, _ = entries(program.matrix)
    graph.add_edges_from(zip((at + starts[1]).tolist(), where.tolist(), strict=True))
    for side, members in ((0, program.rows), (1, program.columns)):
        for k, family in enumerate(members):
            graph.add_edges_from((starts[2 + side] + k, j) for j in (family.support + starts[side]).tolist())
    graph.add_edges_from((starts[2] + i, starts[3] + j) for i, j in program.kernels)
    parts, finite = [], []
    for component in nx.connected_components(graph):
        if max(component) >= starts[2]:
            parts.append(sorted(component))
        else:
            finite.extend(component)
    if len(parts) < 2:
        return None
    blocks = []
    for part in parts + ([sorted(finite)] if finite else []):
        groups = np.split(np.array(part), np.searchsorted(part, starts[1:4]))
        variables, constraints, rows, columns = (g - s for g, s in zip(groups, starts, strict=False))
        own = editing.with_families(replace(program, offset=0.0), rows.tolist(), columns.tolist())
        own = editing.with_variables(editing.with_finite_rows(own, constraints), variables)
        blocks.append(Block(own, variables, constraints, rows.tolist(), columns.tolist()))
    return Blocks(program, blocks)
