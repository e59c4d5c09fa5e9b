"""Any installed Pyomo solver as the master."""

import logging
import math
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.log import LoggingIntercept
from pyomo.core.expr import LinearExpression
from scipy import sparse

from pyomo_sip.arrays import Array
from pyomo_sip.backends.base import Answer, Stored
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
}


class PyomoSolver(Stored):
    magnitude = 4096.0  # Tolerances are usually 1e-7 here, and no option to change them is common to all.

    def __init__(self, name: str) -> None:
        super().__init__()
        with LoggingIntercept(None, "pyomo.opt", logging.WARNING):
            self._solver = pyo.SolverFactory(name)
        if name == "sip" or not self._solver.available(exception_flag=False):
            raise SipError(
                f"The back end {name!r} is not available. Use 'highs', 'clarabel', or the name of an "
                "installed Pyomo solver for linear programs."
            )

    def solve(self, seconds: float, integer: Array | None = None) -> Answer:
        whole = np.zeros(len(self.cost), bool) if integer is None else integer
        status, x, y = self._run(
            self.cost, self.lower, self.upper, whole, self.matrix, self.rhs, self.equal, seconds
        )
        if status != "optimal":
            return Answer(status)
        if integer is not None:  # Allow for the relative gap at which most solvers stop.
            value = float(self.cost @ x)
            return Answer(status, x, bound=value - 1e-4 * abs(value))
        if np.isnan(y).any():
            status, y = self._multipliers(seconds)
        return Answer(status, x, y, self.cost - y @ self.matrix) if status == "optimal" else Answer("failed")

    def _multipliers(self, seconds: float) -> tuple[Any, Array]:
        """For a solver that reports no duals: solve the dual."""
        bounds, ends = self.bound_rows()
        block, gain = sparse.csr_array(sparse.vstack([self.matrix, bounds]).T), np.append(self.rhs, ends)
        lower = np.append(np.where(self.equal, -np.inf, 0.0), np.zeros(len(ends)))
        rest = (
            np.full(len(gain), np.inf),
            np.zeros(len(gain), bool),
            block,
            self.cost,
            np.ones(len(self.cost), bool),
        )
        status, y, _ = self._run(-gain, lower, *rest, seconds)
        return status, y[: len(self.rhs)]

    def _run(
        self,
        cost: Array,
        lower: Array,
        upper: Array,
        integer: Array,
        block: Any,
        rhs: Array,
        equal: Array,
        seconds: float,
    ) -> tuple[Any, Array, Array]:
        model = pyo.ConcreteModel()
        model.x = pyo.Var(range(len(cost)), bounds=lambda _, j: (lower[j], upper[j]))
        model.one = pyo.Var(bounds=(1, 1))  # keeps empty rows and an empty objective in the file
        for j in np.flatnonzero(integer).tolist():
            model.x[j].domain = pyo.Integers

        def linear(columns: Array, values: Array) -> Any:
            terms = [
                a * model.x[j]
                for j, a in zip(columns.tolist(), values.tolist(), strict=True)
                if abs(a) > 1e-12
            ]
            return LinearExpression(terms) if terms else model.one - 1

        def row(_: Any, i: int) -> Any:
            part = slice(block.indptr[i], block.indptr[i + 1])
            return (
                float(rhs[i]),
                linear(block.indices[part], block.data[part]),
                float(rhs[i]) if equal[i] else None,
            )

        model.cost = pyo.Objective(expr=linear(np.arange(len(cost)), cost))
        model.rows = pyo.Constraint(range(len(rhs)), rule=row)
        model.anchor = pyo.Constraint(expr=model.one >= 0)
        if not integer.any():
            model.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
        limit = {"timelimit": math.ceil(max(seconds, 1.0))} if math.isfinite(seconds) else {}
        results = self._solver.solve(model, load_solutions=False, **limit)
        status = _STATUSES.get(results.solver.termination_condition, "failed")
        if status == "optimal":
            model.solutions.load_from(results)
        x = np.clip([variable.value or 0.0 for variable in model.x.values()], lower, upper)
        duals = getattr(model, "dual", {})
        return (
            status,
            x,
            np.array([duals.get(constraint, np.nan) for constraint in model.rows.values()], float),
        )
