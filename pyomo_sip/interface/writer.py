"""Forms back into Pyomo expressions."""

from collections.abc import Sequence
from typing import Any

import pyomo.environ as pyo
from pyomo.core.expr import relational_expr as relational

from pyomo_sip.arrays import Array
from pyomo_sip.cones import Cone
from pyomo_sip.functions import ONE, Basis, Form, Node, Summand
from pyomo_sip.modeling import cones as terms
from pyomo_sip.modeling.nodes import Output


def tidy(number: float) -> float:
    """Whole numbers print without a point."""
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def total(parts: Sequence[tuple[float, Any]]) -> Any:
    """The sum of weight * expression."""
    return sum(term if weight == 1 else tidy(weight) * term for weight, term in parts if weight)


class Writer:
    """Writes combinations of a basis' functions in terms of the given symbols, one per input."""

    def __init__(self, basis: Basis, symbols: Sequence[Any]) -> None:
        self._functions = basis.functions
        self._known: dict[Summand, Any] = {ONE: 1, **dict(zip(basis.inputs, symbols, strict=True))}
        for node in basis.nodes:
            if node.op != "input":
                self._known[node] = self._node(node)

    def combination(self, weights: Array) -> Any:
        return total([(float(weights[k]), self._known[self._functions[k]]) for k in weights.nonzero()[0]])

    def _form(self, form: Form) -> Any:
        return total([(weight, self._known[node]) for node, weight in form.items()])

    def _node(self, node: Node) -> Any:
        if node.op == "output":
            (call,) = node.args[0]
            assert call is not None
            return Output(self._known[call], (call.param, node.param))
        args = tuple(map(self._form, node.args))
        match node.op:
            case "call":
                return args
            case "centred":
                return args[0]
            case "mul":
                return args[0] * args[1]
            case "pow":
                return 1 / args[0] if node.param == -1 else args[0] ** tidy(node.param)
            case "abs":
                return abs(args[0])
            case "relu":
                return (args[0] + abs(args[0])) / 2
            case "where":
                below = relational.InequalityExpression((args[0], 0), node.param == "<")
                test = args[0] == 0 if node.param == "==" else below
                return pyo.Expr_if(test, args[1], args[2])
        return getattr(pyo, node.op)(args[0])


def unscaled(packed: Sequence[Any], cone: Cone) -> list[Any]:
    """The expressions of a packed vector, without the cone's factors."""
    return [e if factor == 1 else e / factor for e, factor in zip(packed, cone.factors.tolist(), strict=True)]


def relation(left: Any, sign: str, right: Any) -> Any:
    """A relation that stays one where both sides are numbers."""
    if sign == "==":
        return relational.EqualityExpression((left, right))
    return relational.InequalityExpression((left, right) if sign == "<=" else (right, left), False)


def in_cone(entries: Sequence[Any], cone: Cone) -> Any:
    """The relation that puts the entries, in packed order but `unscaled`, in the cone."""
    if cone.size == 1:
        return relation(entries[0], "==" if cone.equality else ">=", 0)
    left, right = cone.sides(entries, terms)
    return relation(left, "<=", right)
