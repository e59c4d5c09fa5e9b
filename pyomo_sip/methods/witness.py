"""Points that satisfy every for-all row strictly. Blending with one turns a small violation into none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pyomo_sip.arrays import Array, entries, largest
from pyomo_sip.functions.graph import ONE, Form, Graph
from pyomo_sip.methods.exchange import Exchange
from pyomo_sip.methods.finite_rows import repair
from pyomo_sip.methods.run import Run
from pyomo_sip.methods.sampled import Samples
from pyomo_sip.program import editing
from pyomo_sip.program.program import Family, Point, Program

SUBSTANTIAL = 1e-10
"""A margin, relative to a row's size, that the residuals of finite rows cannot have caused."""
_ROUNDS = 300


@dataclass(frozen=True)
class Move:
    """Changing this variable by `sign` raises a family's margin everywhere by `gain`, at this `price`
    per unit of margin, and lowers no other family's."""

    variable: int
    sign: float
    gain: float
    price: float


class Shifts:
    """The commonest witness, which needs no search: an error bound, a constant term, or the multiplier of
    a mass row, moved on its own."""

    def __init__(self, program: Program) -> None:
        self.program = program

    @cached_property
    def moves(self) -> list[list[Move]]:
        """For each family its moves, cheapest first."""
        program, gains = self.program, []
        allowed = np.tile(largest(program.matrix[np.flatnonzero(program.equal)], 0) == 0, (2, 1))
        for family in program.rows:
            at, where, value = entries(family.coefficients[:-1])
            vectors = np.zeros((len(family.support), family.cone.size))
            constant = where % len(family.basis) == 0
            vectors[at[constant], where[constant] // len(family.basis)] = value[constant]
            gain = family.cone.margin(np.stack([vectors, -vectors]))
            gain[:, at[~constant]] = -1.0
            allowed[:, family.support] &= gain >= 0
            gains.append(gain)
        found = []
        for family, gain in zip(program.rows, gains, strict=True):
            sides, local = ((gain > 0) & allowed[:, family.support]).nonzero()
            variables, signs, gain = family.support[local], 1.0 - 2 * sides, gain[sides, local]
            prices = np.maximum(signs * program.cost[variables] / gain, 0.0)
            found.append([Move(variables[k], signs[k], gain[k], prices[k]) for k in np.argsort(prices)[:8]])
        return found

    def room(self, point: Point, move: Move) -> float:
        """How much margin the move can give before a finite row or a sign stops it."""
        program, room = self.program, np.inf
        if len(program.rhs):
            column = program.matrix @ (move.sign * (np.arange(len(point.x)) == move.variable))
            if (column < 0).any():
                room = float((program.totals(point)[1][column < 0] / -column[column < 0]).min())
        if move.sign < 0 and not program.free[move.variable]:
            room = min(room, point.x[move.variable])
        return room * move.gain


def pointwise_size(family: Family, units: Array) -> Form:
    """A positive function that grows as the family's terms do, for variables of these sizes."""
    weights = (
        (np.append(units[family.support], 1.0) @ abs(family.coefficients))
        .reshape(family.cone.size, -1)
        .sum(0)
    )
    graph, top = Graph(), float(weights.max()) or 1.0
    squares = [
        graph.power({atom: w / top}, 2.0)
        for atom, w in zip(family.basis.atoms, weights.tolist(), strict=True)
        if w
    ]
    return {atom: top * w for atom, w in graph.apply("sqrt", graph.add(squares)).items()} or {ONE: 1.0}


def margin_program(program: Program, sizes: Sequence[Form | None]) -> Program:
    """Maximise a last variable s <= 1 such that each family's margin is at least s times its size."""
    rows, parts = [], list[Array | None]()
    for family, size in zip(program.rows, sizes, strict=True):
        if size is not None and not size.keys() <= family.basis.position.keys():
            family = editing.rebased(family, [{atom: 1.0} for atom in family.basis.atoms], [size])
        rows.append(family)
        parts.append(None if size is None else -np.outer(family.cone.center, family.basis.weights([size])))
    program = editing.without_cost(replace(program, rows=tuple(rows)))
    program = editing.with_variable(program, -1.0, np.zeros(len(program.rhs)), parts, free=True)
    return editing.with_constraints(program, program.cost[None], np.array([-1.0]), equal=False)


def find_witness(program: Program, run: Run, seeds: Samples | None) -> Point | None:
    """For a `margin_program`: a feasible point whose s is substantial, or None if none is found."""
    exchange = Exchange(program, run, seeds)
    for _ in range(_ROUNDS):
        solution = exchange.solve()
        if solution.point is None or solution.multipliers is None:
            return None
        point, margin = solution.point, solution.point.x[-1]
        if margin >= 2 * SUBSTANTIAL:  # Asking for a third of the master's margin takes few rounds.
            point = Point(np.append(point.x[:-1], margin / 3), point.measures)
        elif not program.columns:
            return None
        candidate = exchange.examine(point, solution.multipliers)
        if margin >= 2 * SUBSTANTIAL and not exchange.violates(candidate):
            mended = repair(program, point)
            if mended is not None:
                return mended
        exchange.advance(solution, candidate)
        if exchange.stalled or exchange.crowded or run.seconds <= 0:
            break
    return None
