"""Directions of recession that lower the objective. A ray of the dual shows that a program is infeasible."""

from dataclasses import replace

import numpy as np

from pyomo_sip.arrays import Array
from pyomo_sip.methods.exchange import Exchange
from pyomo_sip.methods.feasibility import Feasible, Lifter
from pyomo_sip.methods.finite_rows import repair
from pyomo_sip.methods.outcome import Bound
from pyomo_sip.methods.proving import secure, worst_points
from pyomo_sip.methods.reduction import MAX_REDUCTIONS, reduce
from pyomo_sip.methods.run import Run
from pyomo_sip.methods.sampled import Samples
from pyomo_sip.program import editing
from pyomo_sip.program.program import Point, Program

_ROUNDS = 400


def find_ray(program: Program, run: Run, seeds: Samples) -> tuple[Bound | None, Samples]:
    """A checked ray, or None; and samples, among them those that cut off every ray that failed the check.

    This minimises the objective over directions, down to -1, so each master has the value 0 or -1.
    """
    directions = editing.with_objective_row(replace(editing.without_rhs(program), offset=0.0), 1.0, -1.0)
    ray, samples, open_ended = _search(directions, run, seeds)
    for _ in range(MAX_REDUCTIONS):
        if not open_ended or (reduced := reduce(directions, run)) is None:
            break
        directions = reduced
        ray, _, open_ended = _search(directions, run, None)
    return ray, samples


def _search(directions: Program, run: Run, seeds: Samples | None) -> tuple[Bound | None, Samples, bool]:
    """The last entry says that directions remain which could be neither cut off nor checked."""
    exchange = Exchange(directions, run, seeds)
    lifter, threshold = Lifter(exchange.primal), 1e-3
    for _ in range(_ROUNDS):
        solution = exchange.solve()
        if solution.status not in ("optimal", "limit") and exchange.program is directions:
            # A ray that gains very little is too long for the back end. Short ones are found instead.
            exchange = Exchange(
                _shortened(directions, exchange.master.scaling.units), run, exchange.master.samples
            )
            solution = exchange.solve()
        least = (
            0.5
            if exchange.program is directions
            else 1e-12 * directions.totals(solution.point or directions.origin(), True)[0]
        )
        if solution.point is None or solution.multipliers is None or not solution.value < -least:
            return None, exchange.master.samples, False
        point = _pruned(directions, directions.origin().blend(solution.point, -1 / solution.value))
        candidate = exchange.examine(solution.point, solution.multipliers)
        if replace(candidate, columns=[]).relative_violation <= threshold or exchange.stalled:
            lifter.samples = exchange.master.samples
            lifter.units = exchange.master.scaling.units
            threshold = threshold / 1e3
            source = Feasible(point, -1.0, exchange.primal.search(point, candidate.rows))
            found, sound = lifter.lift(point, source.minima), True
            if found is not None and found.value < -1e-3:
                found, sound = secure(lifter, source, found, -0.5 * found.value, final=False)
                if found is not None and sound:
                    return Bound(ray=found.point, proved=found.proved), exchange.master.samples, False
            elif (
                exchange.stalled and run.settings.prove
            ):  # What stops this direction may be too narrow for a search.
                sound = not worst_points(exchange.primal, point, run.budget())[2]
            if not sound:
                exchange.restart(exchange.cuts(exchange.examine(point, solution.multipliers)))
                threshold = 1e-3
                continue
        if exchange.stalled or exchange.crowded or run.limit:
            break
        exchange.advance(solution, candidate)
    return None, exchange.master.samples, not run.limit


def _shortened(directions: Program, units: Array) -> Program:
    """The directions within a box of these units, and with a total mass of at most 1."""
    directions = editing.with_box(directions, units)
    masses = [np.outer(family.cone.center, np.eye(len(family.basis))[0]) for family in directions.columns]
    return editing.with_variable(directions.dual, 1.0, np.zeros(len(units)), masses, free=False).dual


def _pruned(program: Program, point: Point) -> Point:
    """The point without atoms of negligible mass, if it can do without them."""
    top = max((np.abs(measure.masses).max(initial=0.0) for measure in point.measures), default=0.0)
    kept = Point(point.x, tuple(m[np.abs(m.masses).max(1) > 1e-12 * top] for m in point.measures))
    return repair(program, kept, move_atoms=False) or point
