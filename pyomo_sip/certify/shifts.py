"""The commonest witness, which needs no search: one variable that raises a row everywhere.

An error bound, a constant term and the multiplier of a mass row are such variables.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyomo_sip.arrays import entries, largest
from pyomo_sip.program import Point, Program


@dataclass(frozen=True)
class Move:
    """Changing this variable by `sign` raises a family's margin everywhere by `gain`, at this `price`
    per unit of margin, and lowers no other family's."""

    variable: int
    sign: float
    gain: float
    price: float


class Shifts:
    def __init__(self, program: Program) -> None:
        self.program = program

    @cached_property
    def moves(self) -> list[list[Move]]:
        """For each family its moves, cheapest first."""
        program, gains = self.program, []
        # For raising and for lowering each variable: whether no equality and no family objects.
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
                room = float((program.totals(point).rows[column < 0] / -column[column < 0]).min())
        if move.sign < 0 and not program.free[move.variable]:
            room = min(room, point.x[move.variable])
        return room * move.gain
