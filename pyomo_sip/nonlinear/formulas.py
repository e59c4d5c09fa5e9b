"""Rows as functions of the variables and of an index: their values and exact derivatives at points."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array, finite_or_zero
from pyomo_sip.domains.geometry import LOW_DIMENSION
from pyomo_sip.functions import ONE, Basis, Enclosure, Form, Node, Summand, ancestors, enclose, span
from pyomo_sip.functions.graph import renamed
from pyomo_sip.functions.operations import KINKS
from pyomo_sip.program.statement import Row


class SmoothRow(NamedTuple):
    """The `form` is >= 0, or == 0, on the scope of the `row` whose name and cone it has.

    `origin` is the number of the statement's row that gets its multiplier. The objective and the rows of a
    helper variable have none.
    """

    row: Row
    form: Form
    origin: int | None


class Jets(NamedTuple):
    """For r rows at N points: `values` (r, N), the sums of their `terms` (r, N), and `slopes` (r, N, s)."""

    values: Array
    terms: Array
    slopes: Array


class Formulas:
    """Some rows on one scope, which share each evaluation. They hold the variables numbered in `support`.

    Each row is weights @ basis(x, data(t)). The `data` are the functions of the index alone, so they are
    evaluated once for each point, and a black box among them is never differentiated in x.
    """

    def __init__(self, rows: Sequence[SmoothRow], variables: Sequence[Node]) -> None:
        self.rows, self.scope = rows, rows[0].row.scope
        forms = [row.form for row in rows]
        nodes = ancestors(node for form in forms for node in form)
        moving = dependents(nodes, set(variables))
        self.support = np.array([j for j, node in enumerate(variables) if node in moving], np.intp)
        used = [*forms, *(form for node in nodes if node in moving for form in node.args)]
        self.data = Basis({node for form in used for node in form if node not in moving}, self.scope.inputs)
        own = [variables[j] for j in self.support]
        stand_ins = {node: Node("input") for node in self.data.functions if node is not None}
        forms = renamed(forms, stand_ins | dict(zip(own, own, strict=True)))
        self.basis, self.weights = span(forms, (*own, *stand_ins.values()))
        self._differenced = not all(box.differentiable for box in self.basis.black_boxes)
        self.equal = np.array([row.row.cone.equality for row in rows])

    @cached_property
    def constant(self) -> Array:
        """Marks the rows that hold no variable."""
        moving = dependents(self.basis.nodes, set(self.basis.inputs[: len(self.support)]))
        return np.asarray(~self.weights[:, [f in moving for f in self.basis.functions]].any(1))

    @cached_property
    def affine(self) -> Array:
        """Marks the rows that are sums of inputs."""
        curved = [f is not ONE and f.op != "input" for f in self.basis.functions]
        return np.asarray(~self.weights[:, curved].any(1))

    @cached_property
    def may_kink(self) -> bool:
        """Whether a slope in the variables may jump."""
        roots = any(node.op == "pow" and not node.param.is_integer() for node in self.basis.nodes)
        return roots or any(node.op in (*KINKS, "where", "output", "sqrt") for node in self.basis.nodes)

    @cached_property
    def nonlinear(self) -> Array:
        """The variables that stand in a row other than as a multiple of a function of the index."""
        inputs = self.basis.inputs[: len(self.support)]
        degrees: dict[Summand, int] = dict.fromkeys(inputs, 1)
        for node in self.basis.nodes:
            if node.args:
                own = [max((degrees.get(inner, 0) for inner in form), default=0) for form in node.args]
                degrees[node] = min(sum(own) if node.op == "mul" else 2 * max(own), 2)
        within = set(ancestors(node for node, degree in degrees.items() if degree > 1))
        return self.support[np.array([node in within for node in inputs], bool)]

    def data_at(self, points: Array) -> Array:
        """(N, k), without the constant 1."""
        return self.data.values(points)[1:].T

    def arguments(self, x: Array, data: Array) -> Array:
        """For one x of all the variables, or for one of the support at each point."""
        arguments = np.empty((len(data), len(self.basis.inputs)))
        arguments[:, : len(self.support)] = x[self.support] if x.ndim == 1 else x
        arguments[:, len(self.support) :] = data
        return arguments

    def values(self, x: Array, data: Array) -> Array:
        return self.weights @ self.basis.values(self.arguments(x, data))

    def jets(self, x: Array, data: Array, units: Array) -> Jets:
        """A slope that the chain rule leaves undefined, as for sqrt(x) at 0, is a difference quotient."""
        arguments, s = self.arguments(x, data), len(self.support)
        if s <= LOW_DIMENSION and not self.basis.black_boxes:
            table = self.basis.jets(arguments, s, 1)
            found = (self.weights @ table.reshape(len(table), -1)).reshape(len(self.rows), 1 + s, -1)
            functions, values, slopes = table[:, 0], found[:, 0], found[:, 1:].transpose(0, 2, 1)
        elif self._differenced:
            functions, changes = self._stencil(arguments, units[self.support])
            values, slopes = self.weights @ functions, np.einsum("rf,fns->rns", self.weights, changes)
        else:
            functions = self.basis.values(arguments)
            values, mixes = self.weights @ functions, np.repeat(self.weights.T, len(data), 1)
            slopes = self._gradients(np.tile(arguments, (len(self.rows), 1)), mixes, s)
            slopes = slopes.reshape(len(self.rows), len(data), s)
        if not np.isfinite(slopes).all() and np.isfinite(values).all():
            slopes = np.where(np.isfinite(slopes), slopes, self._differences(x, data, units, values))
        return Jets(values, np.abs(self.weights) @ np.abs(functions), slopes)

    def _gradients(self, arguments: Array, mixes: Array, count: int) -> Array:
        """(N, count): those of mix . basis in the first inputs, for mixes (len(basis), N)."""
        return self.basis.gradient(arguments, mixes, np.zeros(count), np.zeros(count))

    def _stencil(self, arguments: Array, units: Array) -> tuple[Array, Array]:
        """The basis' values (F, N), and its central differences (F, N, k) in the first k = len(units) inputs.

        All are one batch, since a call of a black box may be dear.
        """
        k, steps = len(units), tols.FIRST_DIFFERENCE * np.eye(len(units), len(arguments.T)) * units[:, None]
        trial = arguments[:, None] + np.vstack([np.zeros(len(arguments.T)), steps, -steps])
        table = self.basis.values(trial.reshape(-1, len(arguments.T))).reshape(-1, *trial.shape[:2])
        return table[:, :, 0], (table[:, :, 1 : 1 + k] - table[:, :, 1 + k :]) / (2 * steps.diagonal())

    def _differences(self, x: Array, data: Array, units: Array, values: Array) -> Array:
        """Central ones where the rows are defined on both sides, and else one-sided."""
        found = np.zeros((*values.shape, len(self.support)))
        for k, j in enumerate(self.support.tolist()):
            step = tols.POSITION * units[j] * (np.arange(len(x)) == j)
            up, down = ((self.values(x + way * step, data) - values) / (way * step[j]) for way in (1, -1))
            found[:, :, k] = np.where(np.isfinite(up + down), (up + down) / 2, np.fmax(up, down))
        return finite_or_zero(found)

    def joint_slopes(self, x: Array, points: Array, mixes: Array, units: Array, in_index: bool) -> Array:
        """(N, s + d): the gradients of mix . rows in the variables, and in the index unless that is 0.

        Each of the N points has its own x (N, s) and its own mix (N, r).
        """
        s, (lower, upper) = len(self.support), self.scope.geometry.hull
        arguments, found = self.arguments(x, self.data_at(points)), np.zeros((len(x), s + len(lower)))
        count, mixes = len(arguments.T) if in_index else s, (mixes @ self.weights).T
        if self._differenced:
            sizes = np.append(
                units[self.support], np.maximum(np.abs(arguments[:, s:]).max(0), tols.SIZE_FLOOR)
            )
            slopes = np.einsum("fn,fnk->nk", mixes, self._stencil(arguments, sizes[:count])[1])
        else:
            slopes = self._gradients(arguments, mixes, count)
        found[:, :s] = slopes[:, :s]
        if in_index:
            weights = np.vstack([np.zeros(len(x)), slopes[:, s:].T])
            found[:, s:] = self.data.gradient(points, weights, lower, upper)
        return found

    def rounding(self, x: Array, points: Array, values: Array) -> Array:
        """How far intervals reach from these values (r N,) of the rows; 0 where a black box allows none."""
        if not (self.data.enclosable and self.basis.enclosable):
            return np.zeros(len(values))
        data = self.data.jets(enclose(points), 0, 0)[1:, 0]
        arguments = Enclosure(self.arguments(x, data.lo.T), self.arguments(x, data.hi.T))
        found = self.weights @ self.basis.jets(arguments, 0, 0)[:, 0]
        return (found.reshape(-1) - values).magnitude()


def dependents(nodes: Sequence[Node], inputs: set[Node]) -> set[Node]:
    """Those of the nodes, given after their arguments, that depend on one of the inputs or are one."""
    found = set[Node]()
    for node in nodes:
        if node in inputs or any(not found.isdisjoint(form) for form in node.args):
            found.add(node)
    return found
