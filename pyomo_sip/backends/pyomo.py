"""Any installed Pyomo solver as the master."""

import copy
import logging
import math
import subprocess
import threading
import time
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.log import LoggingIntercept
from pyomo.core.expr import LinearExpression
from scipy import sparse

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array
from pyomo_sip.backends.base import Answer, Stored
from pyomo_sip.backends.waiting import noting_ctrl_c
from pyomo_sip.errors import SipError

_Condition = pyo.TerminationCondition
_STATUSES: dict[Any, Any] = {
    _Condition.optimal: "optimal",
    _Condition.globallyOptimal: "optimal",
    _Condition.locallyOptimal: "optimal",
    _Condition.infeasible: "infeasible",
    _Condition.unbounded: "unbounded",
    _Condition.infeasibleOrUnbounded: "unbounded",
    _Condition.maxTimeLimit: "limit",
    _Condition.feasible: "limit",
}
_HANDOVER = 2.0
"""Building a model and handing it over, which nothing can stop, take this many times as long as building."""
_ONE_AT_A_TIME = threading.RLock()
"""Pyomo's solvers redirect the process's logs and standard output, and restore what they found there."""


class PyomoSolver(Stored):
    magnitude = 4096.0  # Tolerances are usually 1e-7 here, and no option to change them is common to all.

    def __init__(self, name: str) -> None:
        super().__init__()
        with _ONE_AT_A_TIME, LoggingIntercept(None, "pyomo.opt", logging.WARNING):
            self._solver = pyo.SolverFactory(name)
        if name == "sip" or not self._solver.available(exception_flag=False):
            raise SipError(
                f"The back end {name!r} is not available. Use 'highs', 'clarabel', or the name of an "
                "installed Pyomo solver for linear programs."
            )

    def solve(self, seconds: float, integer: Array | None = None) -> Answer:
        deadline = time.monotonic() + seconds
        try:
            answer = self._run(self, deadline, integer)
        except KeyboardInterrupt:
            if integer is None:
                raise
            self.interrupted = True
            return Answer("limit")
        if answer.x is None or answer.y is None:
            return answer
        if integer is not None:
            value = float(self.cost @ answer.x)
            return Answer("optimal", answer.x, bound=value - tols.FOREIGN_INTEGER_GAP * abs(value))
        y = self._multipliers(deadline) if np.isnan(answer.y).any() else answer.y
        return Answer("failed") if y is None else Answer("optimal", answer.x, y, self.cost - y @ self.matrix)

    def _multipliers(self, deadline: float) -> Array | None:
        """For a solver that reports no duals: solve the dual."""
        (bounds, ends), dual = self.bound_rows(), copy.copy(self)
        dual.matrix = sparse.csr_array(sparse.vstack([self.matrix, bounds]).T)
        dual.cost = -np.append(self.rhs, ends)
        dual.rhs, dual.equal = self.cost, np.ones(len(self.cost), bool)
        dual.lower = np.append(np.where(self.equal, -np.inf, 0.0), np.zeros(len(ends)))
        dual.upper = np.full(len(dual.cost), np.inf)
        y = self._run(dual, deadline).x
        return None if y is None else y[: len(self.rhs)]

    def _run(self, lp: Stored, deadline: float, integer: Array | None = None) -> Answer:
        """The multipliers that the solver does not report are NaN."""
        model, start = pyo.ConcreteModel(), time.monotonic()
        model.x = pyo.Var(range(len(lp.cost)), bounds=lambda _, j: (lp.lower[j], lp.upper[j]))
        model.one = pyo.Var(bounds=(1, 1))  # keeps empty rows and an empty objective in the file
        for j in () if integer is None else np.flatnonzero(integer).tolist():
            model.x[j].domain = pyo.Integers

        def linear(columns: Array, values: Array) -> Any:
            pairs = zip(columns.tolist(), values.tolist(), strict=True)
            terms = [a * model.x[j] for j, a in pairs if abs(a) > tols.NEGLIGIBLE]
            return LinearExpression(terms) if terms else model.one - 1

        model.cost = pyo.Objective(expr=linear(np.arange(len(lp.cost)), lp.cost))
        model.rows = pyo.ConstraintList()
        for i, rhs in enumerate(lp.rhs.tolist()):
            part = slice(lp.matrix.indptr[i], lp.matrix.indptr[i + 1])
            body = linear(lp.matrix.indices[part], lp.matrix.data[part])
            model.rows.add((rhs, body, rhs if lp.equal[i] else None))
            if _HANDOVER * (time.monotonic() - start) > max(deadline - start, 1.0):
                return Answer("limit")
        model.anchor = pyo.Constraint(expr=model.one >= 0)
        if integer is None:
            model.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
        if (results := self._results(model, deadline)) is None:
            return Answer("limit")
        status = _STATUSES.get(results.solver.termination_condition, "failed")
        incumbent = status == "limit" and integer is not None and len(results.solution)
        if status != "optimal" and not incumbent:
            return Answer(status)
        results.solver.status = pyo.SolverStatus.ok  # Pyomo warns as it loads the point of a solve cut short.
        model.solutions.load_from(results)
        x = np.clip([variable.value or 0.0 for variable in model.x.values()], lp.lower, lp.upper)
        if incumbent:
            return Answer(status, x)
        duals = getattr(model, "dual", {})
        return Answer(status, x, np.array([duals.get(row, np.nan) for row in model.rows.values()], float))

    def _results(self, model: Any, deadline: float) -> Any:
        """None if the time ran out before the solver could answer."""
        wait, pressed = min(max(deadline - time.monotonic(), 1.0), threading.TIMEOUT_MAX), threading.Event()
        if not _ONE_AT_A_TIME.acquire(timeout=wait):
            return None
        try:
            seconds = max(deadline - time.monotonic(), 1.0)
            limit = {"timelimit": math.ceil(seconds)} if math.isfinite(seconds) else {}
            with noting_ctrl_c(pressed, quietly=False):
                return self._solver.solve(model, load_solutions=False, **limit)
        except subprocess.TimeoutExpired:
            return None
        finally:
            _ONE_AT_A_TIME.release()
            if pressed.is_set():  # Some solvers catch Ctrl-C, and report a failure.
                raise KeyboardInterrupt
