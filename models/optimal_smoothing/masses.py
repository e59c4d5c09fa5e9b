"""The paper's (7) on a growing list of shifts, as a `sip.Exchange`: the best masses, and their prices."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from optimal_smoothing.checks import Array
from optimal_smoothing.errors import SmoothingError
from optimal_smoothing.tolerances import NEGLIGIBLE_GRADIENT

Gradients = NDArray[np.floating]

_ROWS_AT_A_TIME = 20


@dataclass(frozen=True)
class Mixture:
    """Masses (K,), and the prices that tell whether another shift would help.

    If the shifts cannot meet the gradient rows, the masses are those of least `violation`. Then no measure
    meets them unless some shift gains at least that much.
    """

    masses: Array
    multipliers: Array
    threshold: float
    feasible: bool
    violation: float

    def gains(self, values: Array, gradients: Gradients) -> Array:
        """The reduced costs of shifts with `values` (K,) and flattened `gradients` (K, n d)."""
        rows = np.flatnonzero(self.multipliers)
        return self.feasible * values - gradients[:, rows] @ self.multipliers[rows] - self.threshold


class MassProgram:
    """Maximise values @ m over probability vectors m with |m @ gradients| <= t <= bound in every entry.

    Of those n d rows only a few ever bind, so they are added as they are violated by more than `slack`, in
    units of `unit`. While the shifts cannot meet the bound, t is minimised instead.
    """

    def __init__(self, values: Array, gradients: Gradients, bound: float, unit: float, slack: float) -> None:
        self._values, self.gradients, self._unit, self._slack = values, gradients, unit, slack
        self._bound, self._entries, self._signs = bound / unit, np.zeros(0, np.intp), np.zeros(0)
        self._start(feasible=np.abs(gradients).max(axis=1).min() <= bound)
        self._add_violated_rows(self._bound, np.eye(1, len(values), int(values.argmax()))[0])

    def add(self, values: Array, gradients: Gradients) -> None:
        self._values = np.append(self._values, values)
        self.gradients = np.vstack([self.gradients, gradients])
        self._add_columns(values, gradients)

    def tighten(self, bound: float) -> None:
        """Lower the bound, which is one more row."""
        self._bound = bound / self._unit
        if self._feasible:
            self._entries, self._signs = np.append(self._entries, 0), np.append(self._signs, 0.0)
            self._exchange.add_rows(-np.eye(1, 1 + len(self._values)), -1 - self._bound)

    def best(self) -> Mixture:
        """The best mixture of the shifts so far."""
        mixture = self._settle() or self._start(feasible=False)._settle()
        if mixture is None:
            raise SmoothingError(
                f"The linear program of the gradient rows ended as {self._exchange.status!r}. Check the "
                "scale of the model's gradients, or drop the rows."
            )
        if mixture.feasible or mixture.violation > self._slack:
            return mixture
        self._bound += mixture.violation
        return self._start(feasible=True)._settle() or mixture

    def _start(self, feasible: bool) -> Self:
        """The variables are 1 + t, which makes the rows' terms about 1, and the masses. Row 0 sums these."""
        import pyomo_sip as sip  # Loading Pyomo takes 75 MB, and most fits never get here.

        self._feasible = bool(feasible)
        self._entries, self._signs = self._entries[self._signs != 0], self._signs[self._signs != 0]
        self._exchange = sip.Exchange([not feasible], lower=1, upper=1 + self._bound if feasible else np.inf)
        self._exchange.add_rows([0], 1, equal=True)
        self._exchange.add_rows(np.ones((len(self._signs), 1)), 1)
        self._add_columns(self._values, self.gradients)
        return self

    def _rows(self, gradients: Gradients, which: slice) -> Array:
        """The coefficients (K, rows) of some shifts in some of the gradient rows, t - sign * mean >= 0."""
        rows = -self._signs[which] * gradients[:, self._entries[which]] / self._unit
        return rows * (np.abs(rows) > NEGLIGIBLE_GRADIENT)

    def _add_columns(self, values: Array, gradients: Gradients) -> None:
        # Costs of 2 - value lie in [1, 2], so that values far below 1 are not resolved for nothing.
        entries = np.column_stack([np.ones(len(values)), self._rows(gradients, slice(None))])
        self._exchange.add_columns(entries, 2 - self._feasible * values)

    def _add_violated_rows(self, t: float, masses: Array) -> None:
        used = np.flatnonzero(masses)
        means = masses[used] @ self.gradients[used] / self._unit
        excess = np.abs(means) - max(t, self._bound)
        excess[self._entries[means[self._entries] * self._signs > 0]] = 0
        if len(entries := np.flatnonzero(excess > self._slack)):
            entries = entries[np.argsort(-excess[entries])[:_ROWS_AT_A_TIME]]
            signs = np.sign(means[entries])
            self._entries, self._signs = np.append(self._entries, entries), np.append(self._signs, signs)
            rows = self._rows(self.gradients, slice(-len(entries), None)).T
            self._exchange.add_rows(np.column_stack([np.ones(len(rows)), rows]), 1)

    def _settle(self) -> Mixture | None:
        """Run the exchange until every gradient row holds. None if its master has no solution."""
        for iterate in self._exchange:
            self._last = iterate
            self._add_violated_rows(iterate.x[0] - 1, iterate.x[1:])
        if self._exchange.status not in ("converged", "stalled"):
            return None
        x, (price, *prices) = self._last.x, self._last.multipliers
        masses = np.append(x[1:], np.zeros(len(self._values) + 1 - len(x))) / x[1:].sum()
        signed = self._signs[: len(prices)] * prices / self._unit
        multipliers = np.bincount(self._entries[: len(prices)], signed, self.gradients.shape[1]).astype(float)
        violation = max(x[0] - 1 - self._bound, 0)
        return Mixture(masses, multipliers, 2 - price, self._feasible, violation)
