"""Python's operators on forms and on linear expressions, so that the formulas of terms read as printed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyomo_sip.functions import ONE, UNARY, Form, Graph, Node, Summand, ancestors, constant, number, scale
from pyomo_sip.functions.weights import quotient
from pyomo_sip.program.statement import Linear, summed, times


@dataclass(frozen=True)
class Symbolic:
    """A function of indices."""

    graph: Graph
    form: Form

    __array_ufunc__ = None  # NumPy's scalars then leave mixed arithmetic to this class.

    def _other(self, other: Any) -> Form:
        return other.form if isinstance(other, Symbolic) else constant(float(other))

    def __add__(self, other: Any) -> "Symbolic":
        return Symbolic(self.graph, self.graph.add((self.form, self._other(other))))

    def __mul__(self, other: Any) -> "Symbolic":
        return Symbolic(self.graph, self.graph.multiply(self.form, self._other(other)))

    def __truediv__(self, other: Any) -> "Symbolic":
        return Symbolic(self.graph, self.graph.divide(self.form, self._other(other)))

    def __pow__(self, exponent: float) -> "Symbolic":
        return Symbolic(self.graph, self.graph.power(self.form, exponent))

    def __neg__(self) -> "Symbolic":
        return self * -1.0

    def __sub__(self, other: Any) -> "Symbolic":
        return self + -other

    def __rsub__(self, other: Any) -> "Symbolic":
        return -self + other

    def __abs__(self) -> "Symbolic":
        return apply("abs", self)

    __radd__, __rmul__ = __add__, __mul__


def apply(name: str, x: Any) -> Any:
    """An elementary function of a number or of a `Symbolic`."""
    return Symbolic(x.graph, x.graph.apply(name, x.form)) if isinstance(x, Symbolic) else UNARY[name].value(x)


def total(parts: list[Any]) -> Any:
    """The sum of numbers, or of `Symbolic`s."""
    if isinstance(first := parts[0], Symbolic):
        return Symbolic(first.graph, first.graph.add(part.form for part in parts))
    return np.sum(parts)


def greatest(parts: list[Any]) -> Any:
    """The maximum of numbers, or of `Symbolic`s."""
    if not isinstance(parts[0], Symbolic) or len(parts) == 1:
        return np.max(parts) if len(parts) > 1 else parts[0]
    left, right = greatest(parts[: len(parts) // 2]), greatest(parts[len(parts) // 2 :])
    return left + apply("relu", right - left)


@dataclass(frozen=True)
class Affine:
    """A linear expression. Its factors are numbers, and exact."""

    graph: Graph
    linear: Linear

    __array_ufunc__ = None

    def __add__(self, other: "Affine") -> "Affine":
        return Affine(self.graph, summed(self.graph, (self.linear, other.linear)))

    def __mul__(self, factor: float) -> "Affine":
        return Affine(self.graph, times(self.linear, factor if isinstance(factor, float) else float(factor)))

    def __truediv__(self, divisor: float) -> "Affine":
        return self * quotient(1.0, divisor)

    def __neg__(self) -> "Affine":
        return self * -1.0

    def __sub__(self, other: "Affine") -> "Affine":
        return self + -other

    __rmul__ = __mul__


def combination(weights: Any, parts: list[Affine]) -> Affine:
    """The sum of weight * part."""
    graph, pairs = parts[0].graph, zip(np.broadcast_to(weights, len(parts)).tolist(), parts, strict=True)
    return Affine(graph, summed(graph, (times(part.linear, w) for w, part in pairs if w)))


class Substitution:
    """Rewrites forms with other forms for some inputs. A black box of numbers alone becomes a number."""

    def __init__(self, graph: Graph, values: Mapping[Node, Form]) -> None:
        self._graph = graph
        self._known: dict[Summand, Any] = {ONE: {ONE: 1.0}}
        self._known.update(values.items())

    def __call__(self, form: Form) -> Form:
        if number(form) is not None:
            return form
        for node in ancestors(form.keys() - self._known.keys()):
            if node not in self._known:
                self._known[node] = self._node(node)
        return self._form(form)

    def _form(self, form: Form) -> Form:
        return self._graph.add([scale(self._known[node], weight) for node, weight in form.items()])

    def _node(self, node: Node) -> Any:
        graph = self._graph
        if not node.args:
            return {node: 1.0}
        if node.op == "output":
            call = self._known[next(iter(node.args[0]))]
            return graph.output(call, node.param) if isinstance(call, Node) else constant(call[node.param])
        args = [self._form(form) for form in node.args]
        numbers = list(map(number, args))
        match node.op:
            case "call" if None in numbers:
                return graph.call(node.param, args)
            case "call":
                return node.param.values(np.array(numbers)[:, None])[:, 0].tolist()
            case "mul":
                return graph.multiply(*args)
            case "pow":
                return graph.power(args[0], node.param)
            case "where":
                return graph.where(args[0], node.param, args[1], args[2])
        return graph.apply(node.op, args[0])
