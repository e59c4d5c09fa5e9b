"""Which branch a function takes at a single point, decided in fractions where rounding leaves it open."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from pyomo_sip.arrays import Array
from pyomo_sip.functions.graph import ONE, Form, Node, Summand, ancestors
from pyomo_sip.functions.jumps import Branches
from pyomo_sip.functions.operations import JUMPS, UNARY
from pyomo_sip.functions.weights import ratio

_MAX_BITS = 20_000
_RATIONAL: dict[str, Callable[..., Any]] = {
    "mul": lambda a, b: a * b,
    "abs": abs,
    "relu": lambda a: max(a, 0),
    "centred": lambda a: a,
    "floor": math.floor,
    "ceil": math.ceil,
}


def branches_at(nodes: Sequence[Node], inputs: Sequence[Node], point: Array) -> Branches:
    """The branches at one point, of those jumping nodes whose test is known to be a fraction there."""
    jumping = [node for node in nodes if node.op in JUMPS]
    known: dict[Summand, Fraction] = {ONE: Fraction(1)}
    known.update(zip(inputs, map(Fraction, point.tolist()), strict=True))
    for node in ancestors(summand for jump in jumping for summand in jump.args[0]):
        value = _value(node, [_total(form, known) for form in node.args]) if node.args else None
        if value is not None and value.numerator.bit_length() + value.denominator.bit_length() < _MAX_BITS:
            known[node] = value
    branches = {}
    for node in jumping:
        if (test := _total(node.args[0], known)) is not None:
            if node.op == "where":
                branches[node] = np.array([float((test > 0) - (test < 0))])
            elif abs(test) < 2**53:
                branches[node] = np.array([float(_RATIONAL[node.op](test))])
    return branches


def _total(form: Form, known: dict[Summand, Fraction]) -> Fraction | None:
    if all(node in known and math.isfinite(weight) for node, weight in form.items()):
        return sum((Fraction(*ratio(weight)) * known[node] for node, weight in form.items()), Fraction())
    return None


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
