"""Clarabel, an interior-point solver for cones. It has no warm start, so each solve is from scratch."""

import threading
from typing import Any

import clarabel
import numpy as np
from scipy import sparse

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array, Matrix, entries
from pyomo_sip.backends.base import Answer, Stored
from pyomo_sip.backends.waiting import wait_for

_STATUSES: dict[str, Any] = {
    "Solved": "optimal",
    "AlmostSolved": "optimal",  # The loop measures every answer itself.
    "PrimalInfeasible": "infeasible",
    "AlmostPrimalInfeasible": "infeasible",
    "DualInfeasible": "unbounded",
    "AlmostDualInfeasible": "unbounded",
    "CallbackTerminated": "limit",
}
_STEP, _SHORTER = 0.99, 0.75  # Of the way to the boundary; the first is Clarabel's default.
_QUICK_WORK = 1_000_000
"""Up to this estimate of the operations in one step, a solve takes well under a second."""


class Clarabel(Stored):
    conic, noise = True, tols.INTERIOR_POINT_NOISE

    def solve(self, seconds: float, integer: Array | None = None) -> Answer:
        stop, (rows, columns) = threading.Event(), self.matrix.shape
        widest = max((cone.size for cone in {*self.row_cones, *self.column_cones} if cone), default=0)
        if seconds > 0 and (rows + columns) * (columns + widest) ** 2 < _QUICK_WORK:
            return self._solve(None)
        answer, interrupted = wait_for(lambda: self._solve(stop), stop, seconds)
        if interrupted:
            raise KeyboardInterrupt
        return answer or Answer("limit")

    def _solve(self, stop: threading.Event | None) -> Answer:
        # Bounds and conic columns become rows.
        unit = sparse.eye_array(len(self.cost), format="csr")
        coned = np.flatnonzero(self.column_cones)
        bounds, ends = self.bound_rows()
        block = sparse.vstack([self.matrix, unit[coned], bounds], format="csr")
        rhs = np.concatenate([self.rhs, np.zeros(len(coned)), ends])
        cones = np.concatenate([self.row_cones, self.column_cones[coned], np.full(len(ends), None)])
        equal = np.append(self.equal, np.zeros(len(rhs) - len(self.rhs), bool))
        # Idle rows with huge bounds ruin an interior-point method, so try without them first.
        far = ~cones.astype(bool) & ~equal & (rhs < -tols.IDLE_BOUND)
        status, x, y = self._run(block, rhs, equal, cones, ~far, stop)
        settled = status in ("infeasible", "limit") or (status == "optimal" and (block @ x >= rhs)[far].all())
        if far.any() and not settled:
            status, x, y = self._run(block, rhs, equal, cones, np.ones_like(far), stop)
        if status != "optimal":
            return Answer(status)
        y = y[: len(self.rhs)]
        return Answer(status, x, y, self.cost - y @ self.matrix)

    def _run(
        self, block: Any, rhs: Array, equal: Array, cones: Array, used: Array, stop: threading.Event | None
    ) -> tuple[Any, Array, Array]:
        coned = cones.astype(bool)
        groups = [np.flatnonzero(mask & used) for mask in (equal, ~equal & ~coned, coned)]
        kinds = [clarabel.ZeroConeT(len(groups[0])), clarabel.NonnegativeConeT(len(groups[1]))]
        done, turns = 0, {}
        while done < len(groups[2]):
            cone = cones[groups[2][done]]
            kinds.append(cone.for_clarabel())
            if cone.clarabel_map is not None:
                turns[len(groups[0]) + len(groups[1]) + done] = cone.clarabel_map
            done += cone.size
        order, n = np.concatenate(groups), len(self.cost)
        block, ends, turn = -block[order], -rhs[order], _identity_with(turns, len(order)) if turns else None
        if turn is not None:
            block, ends = turn @ block, turn @ ends
        data = sparse.csc_matrix((n, n)), self.cost, sparse.csc_matrix(block), ends, kinds
        step = _STEP
        for tolerance, regularization in tols.INTERIOR_POINT_ATTEMPTS:
            settings = clarabel.DefaultSettings()
            settings.verbose, settings.max_threads = False, 1
            settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = tolerance
            settings.chordal_decomposition_enable = False
            settings.iterative_refinement_reltol = settings.iterative_refinement_abstol = tols.ROUNDING
            settings.static_regularization_constant = regularization
            settings.max_step_fraction = step
            solver = clarabel.DefaultSolver(*data, settings)
            if stop is not None:
                solver.set_termination_callback(lambda _: stop.is_set())
            found = solver.solve()
            status = _STATUSES.get(str(found.status), "failed")
            if status != "failed" and (status != "optimal" or max(found.r_prim, found.r_dual) < self.noise):
                break
            if status == "failed":  # With exponential and power cones, long steps can end in a corner.
                step *= _SHORTER
        y = np.zeros(len(rhs))
        y[order] = found.z if turn is None else np.array(found.z) @ turn
        return status, np.array(found.x), y


def _identity_with(blocks: dict[int, Matrix], size: int) -> Matrix:
    """The identity of this size, but with these blocks on its diagonal, each from that position on."""
    diagonal, parts = np.ones(size), []
    for start, block in blocks.items():
        rows, columns, values = entries(block)
        diagonal[start : start + block.shape[0]] = 0.0
        parts.append((start + rows, start + columns, values))
    rows, columns, values = map(np.concatenate, zip((*np.diag_indices(size), diagonal), *parts, strict=True))
    return sparse.csr_array((values, (rows, columns)), shape=(size, size))
