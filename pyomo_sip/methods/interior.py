"""Whether a point's finite rows can be met exactly by a measure near its own.

At the edge of the set of attainable moments they cannot: a fourth central moment of 1e-13 passes for 0,
and lets mass stray by 1e-3. Beside a jump, or with masses that have no bound, it can buy any amount.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pyomo_sip.arrays import EPS, Array, dense
from pyomo_sip.methods.finite_rows import linearized, residuals
from pyomo_sip.methods.outcome import Bound
from pyomo_sip.methods.run import Run
from pyomo_sip.methods.witness import SUBSTANTIAL
from pyomo_sip.program import editing
from pyomo_sip.program.program import Point, Program

_MAX_ENTRIES = 4_000_000


def regular(program: Program, point: Point) -> bool:
    """Whether a change in the point that is tiny beside each of its numbers removes any rounding in the
    rows."""
    missed, terms = residuals(program, point)
    curved = not all(family.cone.linear for family in program.columns)
    for move in (False, True):
        system = linearized(program, point, move)
        used = np.zeros(len(terms), bool)
        for family in program.columns:
            used[family.support] = True
        rows = system.rows
        if not used[rows].any():
            return True
        if len(rows) > system.matrix.shape[1] or len(rows) * system.matrix.shape[1] > _MAX_ENTRIES:
            continue
        least = np.linalg.svd(np.nan_to_num(dense(system.matrix), posinf=0.0, neginf=0.0), compute_uv=False)[
            -1
        ]
        # The rows are linear in masses. In places, and along a cone's edge, they bend, and
        # Kantorovich's theorem needs the square.
        if np.linalg.norm(missed[rows] / terms[rows] + EPS) < 1e-2 * least ** (2 if move or curved else 1):
            return True
    return False


@dataclass(frozen=True)
class Uniform:
    """`program` maximises a last variable s <= 1, the share of some uniform mass that the measures hold
    besides their atoms. `effect` is the size of that mass' terms in each finite row."""

    program: Program
    effect: Array

    def shown_by(self, bound: Bound) -> bool:
        """Whether a solution holds so much of it that no rounding of its rows can account for that."""
        if bound.point is None or not bound.value < -10 * SUBSTANTIAL:
            return False
        missed, terms = residuals(self.program, bound.point)
        enough = bound.point.x[-1] * self.effect >= 1e5 * (missed + EPS * terms)[:-1]
        return bool((enough | (self.effect == 0)).all())


def uniform_program(
    program: Program, run: Run, kept: Sequence[int], measures: Sequence[int]
) -> Uniform | None:
    """The search for full support in these measures, subject to the finite rows and the `kept` families.

    None if a sample cannot see every integrand.
    """
    column, effect = np.zeros((2, len(program.rhs)))
    for family in (program.columns[j] for j in measures):
        points = run.searcher(family, False).first_points(max(500, 8 * len(family.basis)))
        if len(family.support) and not np.abs(family.basis.values(points)).max(1).min() > 1e-12:
            return None
        table = family.at(points, np.tile(family.cone.center, (len(points), 1)))[:-1]
        # Any positive weights give full support. These let each point use up about one right-hand side.
        rhs = np.abs(program.rhs[family.support])
        use = (np.abs(table[rhs > 0]) / rhs[rhs > 0, None] if rhs.any() else np.abs(table)).max(
            0, initial=0.0
        )
        table /= np.maximum(use, 1e-3 * np.median(use) or use.max() or 1.0)
        column[family.support] -= table.mean(1)
        effect[family.support] += np.abs(table).mean(1)
    everything = np.arange(len(program.cost)), np.arange(len(program.rhs))
    rest = editing.without_cost(editing.restricted(program, *everything, kept, range(len(program.columns))))
    rest = editing.with_variable(rest, -1.0, column, [None] * len(kept), free=False)
    return Uniform(editing.with_constraints(rest, rest.cost[None], np.array([-1.0]), equal=False), effect)
