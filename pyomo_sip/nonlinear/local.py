"""The local solve: from each of a few starts, the exchange method, Newton's method, and a check."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pyomo_sip.arrays import Array
from pyomo_sip.errors import SipError
from pyomo_sip.exchange import Context
from pyomo_sip.nonlinear import tolerances as tols
from pyomo_sip.nonlinear.exchange import Iterate, NonlinearExchange, RowSearch, first_points
from pyomo_sip.nonlinear.feasibility import Checked, check
from pyomo_sip.nonlinear.master import LocalMaster, same_end
from pyomo_sip.nonlinear.newton import polish
from pyomo_sip.nonlinear.problem import NonlinearProgram
from pyomo_sip.nonlinear.sampled import Linearized, SampledProgram
from pyomo_sip.nonlinear.starts import given_start, off_zero, seeded_starts
from pyomo_sip.nonlinear.stationarity import Multipliers, objective_scale, stationary

_MORE_SEEDED = 18  # More starts are tried while none has led to a feasible point.
_MOST_DRAWN = 400  # Of these, all but a few may be points at which a row has no value.
_ROUNDS = 60
_PATIENCE = 4
_SETBACKS = 6  # Rounds in which a row turns out to be undefined between the samples.


@dataclass(frozen=True)
class Solution:
    """A `checked` point. It may be `stationary` without `multipliers`, as the limit of points whose
    multipliers grow without bound. That is what Fritz John's conditions admit beyond the usual ones."""

    checked: Checked
    stationary: bool = False
    multipliers: Multipliers | None = None


class _Start(NamedTuple):
    """A master that has been solved once, on the first samples."""

    value: float
    master: LocalMaster


class LocalSolver:
    """`best` is the lowest stationary point so far, and `lowest` the lowest feasible one.

    `last` is the last point that was met, feasible or not. `trouble` is the last known cause of a failure.
    """

    def __init__(self, program: NonlinearProgram, context: Context, sign: float) -> None:
        self.program, self.context, self.sign = program, context, sign
        self.search, self.points = RowSearch(program, context), first_points(program, context)
        self.best: Solution | None = None
        self.lowest: Solution | None = None
        self.last: Array | None = None
        self.trouble, self.ran_off, self.starts = "", False, 0

    def solve(self, program: NonlinearProgram) -> None:
        """From the given start, and from seeded ones. The program may have tighter bounds than our own."""
        sampled, centre = SampledProgram(program, self.points), given_start(program)
        first = sampled.near(centre)
        units = first.units if first else np.maximum(np.abs(centre), 1.0)
        first = sampled.near(off_zero(program, centre, units)) or first
        drawn = itertools.islice(seeded_starts(program, centre, units), _MOST_DRAWN)
        starts = filter(None, itertools.chain([first], map(sampled.near, drawn)))
        self._from(sampled, itertools.islice(starts, 1 + program.seeded))
        if not self.starts:
            raise SipError(
                f"No start was found at which the model can be evaluated: at the variables' values, "
                f"{sampled.undefined(centre)} has no finite value. Give the variables values at which all "
                "functions are defined, or bounds that keep them so."
            )
        for start in itertools.islice(starts, _MORE_SEEDED):
            if self.lowest or self.ran_off or self.context.control.limit:
                break
            self._from(sampled, [start])

    def _from(self, sampled: SampledProgram, starts: Iterable[Linearized]) -> None:
        """The masters on the first samples are cheap, and tell which starts are worth following."""
        ends, control = list[_Start](), self.context.control
        kept = control.seconds / 2  # for following them
        for start in starts:
            if ends and (control.seconds < kept or control.limit):
                break
            self.starts += 1
            master = LocalMaster(sampled, start, control)
            answer, end = master.solve(control.seconds), master.here
            self.last = end.x if self.last is None else self.last
            if answer.x is not None and not any(same_end(end, other.master.here) for other in ends):
                ends.append(_Start(float(end.values[0]), master))
        for value, master in sorted(ends, key=lambda end: (end.master.cut_short, end.value)):
            if (self._may_improve(value, master) or master.cut_short) and not (
                master.cut_short and self.ran_off
            ):
                self.follow(master)

    def _may_improve(self, value: float, master: LocalMaster) -> bool:
        """More samples only raise the value of a master."""
        gain = tols.MASTER_MISS * objective_scale(master.sampled, master.here)
        return self.best is None or value < self.best.checked.value - gain

    def follow(self, master: LocalMaster) -> None:
        """Run the exchange method until it gives a stationary point, or shows that it will give no better."""
        control, setbacks, trial = self.context.control, 0, None
        far = tols.RUNAWAY * np.maximum(np.abs(given_start(self.program)), 1.0)
        master.changed, rounds = True, _ROUNDS + 2 * len(far)
        for count, trial in enumerate(itertools.islice(NonlinearExchange(master, self.search), rounds), 1):
            self.last, value = trial.worst.x, float(master.here.values[0])
            upper = self.lowest.checked.value if self.lowest else math.inf
            control.record(self.sign, value, -math.inf, upper, trial.violation)
            if trial.here is None:
                self.trouble, setbacks = str(trial.worst.error or self.trouble), setbacks + 1
            elif not master.cut_short and (
                not self._may_improve(value, master) or self._finish(trial, master, count % _PATIENCE == 0)
            ):
                return
            if runs_off := bool((np.abs(trial.worst.x) > far).any()):
                self.ran_off = self.ran_off or trial.violation <= tols.MASTER_MISS
            if runs_off or setbacks > _SETBACKS or control.limit or self.context.settings.method == "grid":
                break
            if trial.here is None or (master.cut_short and trial.violation > tols.PROMISING):
                master.retreat()
            master.changed |= master.cut_short
        if trial and trial.here and (self.lowest is None or trial.here.values[0] < self.lowest.checked.value):
            inspection = check(self.search, trial.sampled, trial.here, self._tol)
            self.trouble = inspection.trouble or self.trouble
            if inspection.checked:
                self._offer(Solution(inspection.checked))

    @property
    def _tol(self) -> float:
        """To which the first-order conditions must hold."""
        return max(self.context.settings.tol, tols.GAP)

    def _finish(self, trial: Iterate, master: LocalMaster, impatient: bool) -> bool:
        """Try to turn a master's point into a stationary one. If that fails, the master may get new cuts.

        Newton's method starts from the master's contacts. But a narrow violation that moves with the
        variables slips between all samples, so now and then it starts from the oracle's points as well.
        """
        attempts = []
        if self.context.settings.method != "grid" and (impatient or trial.violation <= tols.PROMISING):
            attempts.append((trial.sampled if impatient else master.sampled, True))
        if trial.violation <= tols.SIGNIFICANT:
            attempts.append((master.sampled, False))
        for rows, moving in attempts:
            if (polished := polish(trial, self.search, rows, moving)) is None:
                continue
            sampled = trial.sampled.plus(polished.sampled.points)
            here = sampled.near(polished.here.x)
            if (
                here is None
                or sampled.violation(here) > self._tol
                or not stationary(sampled, here, self._tol)
            ):
                continue
            inspection = check(self.search, sampled, here, self._tol)
            if (checked := inspection.checked) is None:
                self.trouble = inspection.trouble or self.trouble
                if inspection.cuts:
                    master.add(inspection.cuts)
                continue
            multipliers = self._multipliers(checked)
            near = (np.abs(checked.here.x - here.x) <= 10 * self._tol * here.units).all()
            self._offer(solution := Solution(checked, bool(multipliers or near), multipliers))
            if solution.stationary:
                return True
        return False

    def _multipliers(self, checked: Checked) -> Multipliers | None:
        """If they can, they rest on the rows' minima alone, so that each contact is one atom."""
        _, *minima = self.search.points(checked.worst)
        contacts = SampledProgram(checked.sampled.program, [self.points[0], *minima])
        here = contacts.at(checked.here.x, checked.here.units)
        found = here and stationary(contacts, here, self._tol)
        return found or stationary(checked.sampled, checked.here, self._tol)

    def _offer(self, solution: Solution) -> None:
        value = solution.checked.value
        if self.lowest is None or value < self.lowest.checked.value:
            self.lowest = solution
        if solution.stationary and (self.best is None or value < self.best.checked.value):
            self.best = solution
