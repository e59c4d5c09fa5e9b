"""Splitting a program into parts that share no variable, and putting their points together again."""

from dataclasses import dataclass

import networkx as nx
import numpy as np

from pyomo_sip.arrays import Array, entries
from pyomo_sip.program.editing import restricted
from pyomo_sip.program.program import Point, Program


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


def split(program: Program) -> list[Block]:
    """The independent parts, or none if there is nothing to gain. All purely finite parts stay together."""
    sizes = [len(family.support) for family in program.rows]
    tied = (
        not program.columns and len(program.cost) in sizes and all(sizes)
    )  # one family holds every variable
    if tied or len(program.rows) + len(program.columns) < 2:
        return []
    starts = np.cumsum(
        [0, len(program.cost), len(program.rhs), len(program.rows), len(program.columns)]
    ).tolist()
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
        return []
    blocks = []
    for part in parts + ([sorted(finite)] if finite else []):
        groups = np.split(np.array(part), np.searchsorted(part, starts[1:4]))
        variables, constraints, rows, columns = (g - s for g, s in zip(groups, starts, strict=False))
        members_of = variables, constraints, rows.tolist(), columns.tolist()
        blocks.append(Block(restricted(program, *members_of), *members_of))
    return blocks


def join(program: Program, parts: list[tuple[Block, Point]]) -> Point:
    """A point of the whole from points of blocks. Whatever no block covers is 0."""
    origin = program.origin()
    measures = list(origin.measures)
    for block, point in parts:
        origin.x[block.variables] = point.x
        for j, measure in zip(block.columns, point.measures, strict=True):
            measures[j] = measure
    return Point(origin.x, tuple(measures))
