"""The master of (7) at one anchor: the best masses for a finite set of shifts."""

from dataclasses import dataclass

import highspy
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from optimal_smoothing.errors import SmoothingError

Array = NDArray[np.float64]

# Rows are met to this, in units of the bound or of 1 / sigma, whichever is larger.
_SLACK = 1e-7
_ROWS_AT_A_TIME = 20


@dataclass(frozen=True)
class Mixture:
    """Masses (K,), and the prices that tell whether another shift would help.

    A shift with value v and gradients J helps by `value_weight * v - <multipliers, J> - threshold`.
    If the shifts cannot meet the rows, the masses are those of least `violation`, and `value_weight` is 0.
    Then no measure meets them unless some shift helps by at least the violation.
    """

    masses: Array
    multipliers: Array
    threshold: float
    feasible: bool
    violation: float

    @property
    def value_weight(self) -> float:
        return float(self.feasible)

    def gains(self, values: Array, gradients: NDArray[np.floating]) -> Array:
        """The reduced costs of shifts with `values` (K,) and flattened `gradients` (K, n d)."""
        rows = np.flatnonzero(self.multipliers)
        return self.value_weight * values - gradients[:, rows] @ self.multipliers[rows] - self.threshold


def best_mixture(values: Array, gradients: NDArray[np.floating], bound: float, unit: float) -> Mixture:
    """Maximise <values, m> over probability vectors m with |m @ gradients| <= bound in every entry.

    Of the n d rows only a few ever bind, so they are added as they are violated. `unit` is the size of
    a typical gradient, by which the rows are divided.
    """
    rows = np.empty(0, dtype=np.int64)
    feasible = True
    while True:
        solved = _solve(values, gradients[:, rows].T / unit, bound / unit, feasible)
        if solved is None:
            feasible = False
            continue
        masses, prices, threshold, violation = solved
        used = np.flatnonzero(masses)
        excess = (np.abs(masses[used] @ gradients[used]) - bound) / unit - violation
        excess[rows] = 0
        violated = np.flatnonzero(excess > _SLACK)
        if not len(violated):
            multipliers = np.zeros(gradients.shape[1])
            multipliers[rows] = prices / unit
            return Mixture(masses, multipliers, threshold, feasible, violation)
        rows = np.concatenate([rows, violated[np.argsort(-excess[violated])[:_ROWS_AT_A_TIME]]])


def _solve(
    values: Array, rows: NDArray[np.floating], bound: float, feasible: bool
) -> tuple[Array, Array, float, float] | None:
    """Masses, row prices, the mass row's price and the violation t. None if infeasible with t = 0.

    The rows read -bound - t <= rows @ m <= bound + t. If not `feasible`, t is minimised instead.
    """
    count, size = rows.shape
    if not count:
        return np.eye(1, size, int(values.argmax()))[0], np.empty(0), float(values.max()), 0.0
    matrix = np.zeros((2 * count + 1, size + 1))
    matrix[:-1, :-1], matrix[:-1, -1], matrix[-1, :-1] = np.vstack([rows, -rows]), -1, 1
    compressed = sparse.csr_array(matrix)
    highs = highspy.Highs()  # type: ignore[no-untyped-call]
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("presolve", "off")
    costs = np.append(-values, 0) if feasible else np.append(np.zeros(size), 1)
    upper = np.append(np.full(size, np.inf), 0 if feasible else np.inf)
    codes = [
        highs.addVars(size + 1, np.zeros(size + 1), upper),
        highs.changeColsCost(size + 1, np.arange(size + 1, dtype=np.int32), costs),
        highs.addRows(
            len(matrix),
            np.append(np.full(2 * count, -np.inf), 1),
            np.append(np.full(2 * count, bound), 1),
            compressed.nnz,
            compressed.indptr,
            compressed.indices,
            compressed.data,
        ),
        highs.run(),
    ]
    status = highs.getModelStatus()
    if highspy.HighsStatus.kError in codes or status != highspy.HighsModelStatus.kOptimal:
        if feasible:
            return None
        raise SmoothingError(
            f"HiGHS failed on the gradient rows of an anchor ({highs.modelStatusToString(status)}). "
            "Check the scale of the model's gradients, or drop the rows with gradient_bound=math.inf."
        )
    solution = highs.getSolution()
    *masses, violation = np.maximum(solution.col_value, 0)
    prices = -np.array(solution.row_dual)
    threshold = float(prices[-1])
    return np.array(masses) / sum(masses), prices[:count] - prices[count:-1], threshold, float(violation)
