"""What the loop asks of a finite solver."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array, Matrix
from pyomo_sip.cones import Cone


@dataclass(frozen=True)
class Answer:
    """A back end's claim, which is never taken on trust. "unbounded" may also stand for "infeasible".

    `y` are the rows' multipliers, >= 0 on inequalities, and `reduced` is cost - matrix.T @ y. A
    mixed-integer answer has neither, but a `bound` on its value. "limit" may come with the best `x`.
    """

    status: Literal["optimal", "infeasible", "unbounded", "limit", "failed"]
    x: Array | None = None
    y: Array | None = None
    reduced: Array | None = None
    bound: float = -np.inf


class Backend(ABC):
    """Minimise cost . x subject to matrix @ x >= rhs (or == rhs) and bounds, as rows and columns come and go.

    All data are finite, but for infinite bounds. A `cone` groups the new rows' slacks, or the new
    columns, into consecutive vectors in that cone; only a `conic` back end is given one.
    """

    conic = False
    magnitude = 1.0
    """The size of x and y at which the solver's absolute tolerances serve best."""
    noise = tols.SIMPLEX_NOISE
    smallest = tols.FAINT
    """The solver may take an entry up to this size for 0."""
    pruning = tols.FOREIGN_PRUNING
    """A mixed-integer solve may overlook a gain of this size, and a tenth of it per unit of a variable."""
    feasibility = tols.FOREIGN_FEASIBILITY
    """It may take a row that is slack or missed by this much for tight."""
    faint_columns = False
    """Set if some combination of the variables does little more than round. A vertex is then the safer
    answer, since an interior point drifts along it."""
    interrupted = False
    """Set when Ctrl-C ends a mixed-integer solve, which answers "limit" so as to keep its best point."""

    @abstractmethod
    def add_columns(self, cost: Array, block: Matrix, box: Array, cone: Cone | None = None) -> None:
        """`block` has one row per new column, and `box` (2, columns) their lower and upper bounds."""

    @abstractmethod
    def add_rows(self, block: Matrix, rhs: Array, equal: Array, cone: Cone | None = None) -> None: ...

    @abstractmethod
    def drop_rows(self, dropped: Array) -> None:
        """Remove the rows marked in a Boolean vector."""

    @abstractmethod
    def solve(self, seconds: float, integer: Array | None = None) -> Answer: ...


class Stored(Backend):
    """A back end with no memory of its own: the problem is kept here, and handed over whole each time."""

    def __init__(self) -> None:
        self.matrix = sparse.csr_array((0, 0))
        self.cost, self.lower, self.upper, self.rhs = (np.zeros(0) for _ in range(4))
        self.equal = np.zeros(0, bool)
        self.row_cones = np.zeros(0, object)
        self.column_cones = np.zeros(0, object)

    def add_columns(self, cost: Array, block: Matrix, box: Array, cone: Cone | None = None) -> None:
        self.matrix = sparse.hstack([self.matrix, sparse.csr_array(block).T], format="csr")
        self.cost = np.append(self.cost, cost)
        self.lower, self.upper = np.hstack([[self.lower, self.upper], box])
        self.column_cones = np.append(self.column_cones, np.full(len(cost), cone))

    def add_rows(self, block: Matrix, rhs: Array, equal: Array, cone: Cone | None = None) -> None:
        self.matrix = sparse.vstack([self.matrix, sparse.csr_array(block)], format="csr")
        self.rhs, self.equal = np.append(self.rhs, rhs), np.append(self.equal, equal)
        self.row_cones = np.append(self.row_cones, np.full(len(rhs), cone))

    def bound_rows(self) -> tuple[Matrix, Array]:
        """The finite bounds as rows `block @ x >= rhs`."""
        unit = sparse.eye_array(len(self.cost), format="csr")
        below, above = np.flatnonzero(self.lower > -np.inf), np.flatnonzero(self.upper < np.inf)
        return sparse.vstack([unit[below], -unit[above]]), np.append(self.lower[below], -self.upper[above])

    def drop_rows(self, dropped: Array) -> None:
        kept = np.flatnonzero(~dropped)
        self.matrix, self.rhs = self.matrix[kept], self.rhs[kept]
        self.equal, self.row_cones = self.equal[kept], self.row_cones[kept]
