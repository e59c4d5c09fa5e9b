"""The first-order conditions of a sampled program: multipliers, and the test of a point."""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array, reciprocal
from pyomo_sip.nonlinear.sampled import Linearized, SampledProgram


class Multipliers(NamedTuple):
    """The objective's gradient is about y @ jacobian + reduced.

    `y` has a number for each entry of `sampled`, >= 0 on inequalities and 0 on the objective. A `reduced`
    cost is positive only at a lower bound, and negative only at an upper one.
    """

    sampled: SampledProgram
    y: Array
    reduced: Array


def estimated(sampled: SampledProgram, here: Linearized, share: float) -> Multipliers:
    """By least squares, for the rows and bounds that are tight to this share of their scales."""
    program, reach = sampled.program, share * here.units
    tight = np.flatnonzero(sampled.unequal & (here.values <= share * here.scales))
    equal, identity = np.flatnonzero(sampled.equal), np.eye(len(here.x))
    below, above = (np.flatnonzero(gap <= reach) for gap in (here.x - program.lower, program.upper - here.x))
    normals = np.vstack(
        [here.jacobian[np.r_[tight, equal]], -here.jacobian[equal], identity[below], -identity[above]]
    )
    factors = reciprocal(np.abs(normals * here.units).max(1, initial=0.0))
    weights = factors * nonnegative_fit((normals * here.units).T * factors, here.jacobian[0] * here.units)
    parts = np.split(weights, np.cumsum([len(tight), len(equal), len(equal), len(below)]))
    y, reduced = np.zeros(len(here.values)), np.zeros(len(here.x))
    y[tight], y[equal], reduced[below] = parts[0], parts[1] - parts[2], parts[3]
    reduced[above] -= parts[4]
    return Multipliers(sampled, y, reduced)


def nonnegative_fit(columns: Array, wanted: Array) -> Array:
    """The weights >= 0 with which the columns come nearest to `wanted`; zeros if none are found."""
    size = np.abs(wanted).max(initial=0.0)
    try:
        if columns.size and size:
            return size * optimize.nnls(columns, wanted / size, maxiter=30 * max(columns.shape))[0]
    except RuntimeError:  # It has cycled.
        pass
    return np.zeros(columns.shape[1])


def objective_scale(sampled: SampledProgram, here: Linearized) -> float:
    """The objective's terms without its constant, or its change per unit if that is more."""
    return float(max(here.terms[0] - abs(sampled.program.groups[0].weights[0, 0]), here.slopes[0]))


def stationary(sampled: SampledProgram, here: Linearized, tol: float) -> Multipliers | None:
    """Multipliers with which the point meets the first-order conditions to `tol`, if it does.

    Each slope of the Lagrangian must be that share of the slopes which cancel in it. And the slacks, at the
    price of their multipliers, must add up to that share of the objective.
    """
    found, program = estimated(sampled, here, tol), sampled.program
    mix = np.append(1.0, -found.y[1:])
    residuals = np.abs(mix @ here.jacobian - found.reduced) * here.units
    sizes = np.abs(mix) @ np.abs(here.jacobian) * here.units
    # Least squares leave a share of the largest slope in each variable that a tight row holds.
    noise = tols.NOISE * sizes.max(initial=0.0) * here.jacobian[found.y != 0].any(0)
    if (residuals > tol * sizes + noise).any():
        # Floats cannot place the point any better. Beside a pole, that would excuse any slope.
        noise += np.minimum(_across(sampled, here, mix, tols.ROUNDING), tols.SIGNIFICANT * sizes.max())
    for j in np.flatnonzero(residuals > tol * sizes + noise).tolist():
        if residuals[j] > tol * (sizes[j] + _bend(sampled, here, mix, j)) + noise[j]:
            return None
    gaps = np.where(found.reduced > 0, here.x - program.lower, program.upper - here.x)
    slack = np.abs(found.y * here.values).sum() + np.abs(found.reduced * gaps)[found.reduced != 0].sum()
    rounding = tols.SOLVE_NOISE * np.abs(found.y) @ here.terms
    if slack > tol * objective_scale(sampled, here) + rounding or _on_kink(sampled, here, mix, sizes):
        return None
    return found


def _across(sampled: SampledProgram, here: Linearized, mix: Array, share: float) -> Array:
    """How much the slopes in the Lagrangian change from one side of the point to the other, at this share of
    a unit. A variable on its bound stays there."""
    program, way = sampled.program, np.cos(np.arange(len(here.x)))  # No kink is likely to run this way.
    inside = np.minimum(here.x - program.lower, program.upper - here.x) > tols.GAP * here.units
    a, b = (
        sampled.at(here.x + step * way * here.units * inside, here.units) or here for step in (share, -share)
    )
    return np.abs(mix) @ np.abs(a.jacobian - b.jacobian) * here.units


def _on_kink(sampled: SampledProgram, here: Linearized, mix: Array, sizes: Array) -> bool:
    """Whether a slope of the Lagrangian jumps here. Its value on the kink then says nothing."""
    if not any(group.may_kink for group in sampled.program.groups):
        return False
    jump, change = (_across(sampled, here, mix, share) for share in (tols.GAP, tols.FIRST_DIFFERENCE))
    return bool((jump > 0.5 * change + tols.SIGNIFICANT * sizes.max()).any())


def _bend(sampled: SampledProgram, here: Linearized, mix: Array, j: int) -> float:
    """The Lagrangian's curvature in one variable, if its slope points to a minimum from both sides; else 0.

    At the bottom of a single term such as (x - 1) ** 4 nothing cancels, and this is the slope's only scale.
    """
    step, slopes = tols.FLAT_REACH * here.units[j] * (np.arange(len(here.x)) == j), []
    for way in (1.0, -1.0):
        if (beside := sampled.at(here.x + way * step, here.units)) is None:
            return 0.0
        slopes.append(way * mix @ beside.jacobian[:, j])
    return max(min(slopes), 0.0) * here.units[j] / tols.FLAT_REACH
