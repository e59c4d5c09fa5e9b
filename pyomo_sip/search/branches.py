"""Which branch a function takes at a single point, decided in fractions where rounding leaves it open."""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from pyomo_sip.arrays import Array
from pyomo_sip.functions import Basis
from pyomo_sip.functions.graph import ONE, Form, Node, Summand, ancestors
from pyomo_sip.functions.jumps import Branches
from pyomo_sip.functions.operations import UNARY
from pyomo_sip.functions.weights import ratio
from pyomo_sip.search.proof import WorkBudget

_MAX_BITS = 20_000
_WHOLE_FLOATS = 2**53  # Below this, every whole number is a float.
_RATIONAL: dict[str, Callable[..., Any]] = {
    "mul": lambda a, b: a * b,
    "abs": abs,
    "relu": lambda a: max(a, 0),
    "centred": lambda a: a,
    "floor": math.floor,
    "ceil": math.ceil,
}


def exact_branches(basis: Basis, points: Array, budget: WorkBudget) -> Iterator[tuple[list[int], Branches]]:
    """Groups of points, each with the branches of those jumping nodes whose test is a fraction there."""
    jumping = basis.jumping
    needed = [node for node in ancestors(n for jump in jumping for n in jump.args[0]) if node.args]
    groups: dict[tuple[Node, ...], dict[int, list[float]]] = {}
    for k, point in enumerate(points.tolist()):
        if budget.spent:
            break
        budget.work -= 20 * (len(needed) + len(jumping))
        known: dict[Summand, Fraction] = {ONE: Fraction(1)}
        known.update(zip(basis.inputs, map(Fraction, point), strict=True))
        for node in needed:
            if (value := exact_value(node, [_total(form, known) for form in node.args])) is not None:
                known[node] = value
        tests = {node: _total(node.args[0], known) for node in jumping}
        found = {node: _stand_in(node, test) for node, test in tests.items() if test is not None}
        groups.setdefault(tuple(found), {})[k] = list(found.values())
    for nodes, members in groups.items():
        yield list(members), dict(zip(nodes, np.array(list(members.values())).T, strict=True))


def _stand_in(node: Node, test: Fraction) -> float:
    """A float at which the node takes the same branch as at this argument; NaN if there may be none."""
    if node.op == "where":
        return float((test > 0) - (test < 0))
    return float(_RATIONAL[node.op](test)) if abs(test) < _WHOLE_FLOATS else math.nan


def _total(form: Form, known: dict[Summand, Fraction]) -> Fraction | None:
    if all(node in known and math.isfinite(weight) for node, weight in form.items()):
        return sum((Fraction(*ratio(weight)) * known[node] for node, weight in form.items()), Fraction())
    return None


def exact_value(node: Node, args: list[Fraction | None]) -> Fraction | None:
    """The node's value, if that is a fraction of moderate length. An unknown argument is None."""
    value = _value(node, args)
    return None if value is None or max(map(int.bit_length, value.as_integer_ratio())) >= _MAX_BITS else value


def _value(node: Node, args: list[Fraction | None]) -> Fraction | None:
    if (x := args[0]) is None:
        return None
    if node.op == "where":
        return args[1] if {"<=": x <= 0, "<": x < 0, "==": x == 0}[node.param] else args[2]
    if node.op in _RATIONAL:
        return None if None in args else Fraction(_RATIONAL[node.op](*args))
    if node.op == "pow":
        usable = node.param.is_integer() and abs(node.param) <= 64 and (x or node.param > 0)
        return x ** int(node.param) if usable else None
    if node.op == "sqrt" and x >= 0:
        root = Fraction(math.isqrt(x.numerator), math.isqrt(x.denominator))
        return root if root * root == x else None
    if node.op in UNARY and x in (0, 1):  # Here a whole number is no accident of rounding: cos(0), log(1).
        value = float(UNARY[node.op].value(float(x)))
        return Fraction(value) if value.is_integer() else None
    return None
