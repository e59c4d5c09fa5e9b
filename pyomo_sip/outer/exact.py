"""Exact arithmetic on whole values, whose terms can be far larger than their sum."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array, Matrix, dense, stack, transposed
from pyomo_sip.program import Program, editing


def with_whole_values(program: Program, chosen: Array, values: Array) -> Program:
    """The program with these variables fixed. The constants that they leave lose no digits by cancelling."""
    fixed, x, rows = editing.with_fixed(program, chosen, values), np.zeros(len(chosen)), []
    x[chosen] = values
    for old, new in zip(program.rows, fixed.rows, strict=True):
        block = transposed(old.coefficients)
        last = _resummed(dense(new.coefficients[-1:])[0], block, np.append(x[old.support], 1.0))
        rows.append(replace(new, coefficients=stack([new.coefficients[:-1], last[None]])))
    rhs = _resummed(fixed.rhs, stack([program.matrix, program.rhs[:, None]], axis=1), np.append(-x, 1.0))
    offset = _dot(np.append(program.cost, program.offset), np.append(x, 1.0))
    return replace(fixed, offset=offset, rhs=rhs, rows=tuple(rows))


def _resummed(sums: Array, block: Matrix, x: Array) -> Array:
    """The `sums` of block @ x, exact where digits cancelled. Mere rounding may stand for 0, and stays."""
    terms, sums = abs(block) @ np.abs(x), sums.copy()
    for i in np.flatnonzero(
        (np.abs(sums) > tols.ROUNDING * terms) & (np.abs(sums) < tols.SMALL_SHARE * terms)
    ):
        sums[i] = _dot(dense(block[i : i + 1])[0], x)
    return sums


def _dot(weights: Array, x: Array) -> float:
    used = (weights != 0) & (x != 0)
    return float(sum(Fraction(a) * int(value) for a, value in zip(weights[used], x[used], strict=True)))


def objective_step(program: Program, integer: Array) -> Fraction:
    """The objective moves in whole multiples of this. It is 0 if anything but integers has a cost."""
    if program.columns or program.cost[~integer].any():
        return Fraction(0)
    costs = [Fraction(cost) for cost in np.unique(program.cost)]
    return Fraction(math.gcd(*(c.numerator for c in costs)), math.lcm(*(c.denominator for c in costs)))


def next_value(bound: float, offset: float, step: Fraction) -> float:
    """The least value offset + k * step from this bound on. One that the bound barely passes still counts."""
    if not step or not math.isfinite(bound):
        return bound
    rounding = tols.SMALL_SHARE * float(step) + tols.ROUNDING * (abs(bound) + abs(offset))
    steps = math.ceil((Fraction(bound) - Fraction(rounding) - Fraction(offset)) / step)
    return max(bound, float(steps * step + Fraction(offset)))
