"""A sum with unknowns at a point: other forms are put for some inputs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.calculus.integrands import forms_of, mapped
from pyomo_sip.convex.algebra import Substitution
from pyomo_sip.errors import UnsupportedError
from pyomo_sip.functions import ONE, BSplines, Form, Graph, Node, ancestors, number
from pyomo_sip.program.locality import supports
from pyomo_sip.program.statement import Linear


def _is_finite(form: Form) -> bool:
    return all(map(math.isfinite, form.values()))


class _Strict(Substitution):
    """What has no value stays without one, even times 0: sin(t) / t is not 0 at t = 0."""

    def _node(self, node: Node) -> Any:
        if node.op == "mul" and not all(_is_finite(self._form(form)) for form in node.args):
            return {ONE: math.nan}
        return super()._node(node)


class Restriction:
    """Of one sum, to any number of points. Each costs only as much as the part that is not 0 there."""

    def __init__(self, graph: Graph, linear: Linear, inputs: Sequence[Node]) -> None:
        self._graph, self._items, self._inputs = graph, list(linear.items()), inputs
        self._supports = supports(list(linear.values()), inputs)

    def to(self, point: Sequence[Form]) -> Linear:
        place, (lower, upper) = np.array(list(map(number, point)), float), self._supports  # NaN if unknown
        own = dict(self._items[k] for k in np.flatnonzero(~((place < lower) | (place > upper)).any(1)))
        substitute = _Strict(self._graph, dict(zip(self._inputs, point, strict=True)))
        with np.errstate(all="ignore"):
            found = mapped(own, substitute)
            if not all(map(_is_finite, forms_of(found))):
                raise UnsupportedError(_cause(own, substitute))
        return {key: form for key, form in found.items() if form} or {ONE: {}}


def _cause(linear: Linear, substitute: Substitution) -> str:
    for node in ancestors(node for form in forms_of(linear) for node in form):
        if isinstance(node.param, BSplines):
            argument = number(substitute(node.args[0]))
            if argument is not None and node.param.outside(argument):
                return node.param.complaint(argument)
    return "takes an expression at a point where that overflows, has a pole or is undefined."


def same_sums(first: Linear, second: Linear) -> bool:
    """Whether all their numbers agree to rounding. Forms that still hold inputs are passed over."""
    a, b = ([number(form) or 0.0 for form in forms_of(linear)] for linear in (first, second))
    if len(a) != len(b) or [k for k in first if isinstance(k, int)] != [
        k for k in second if isinstance(k, int)
    ]:
        return False
    return bool(np.allclose(a, b, rtol=tols.JUMP, atol=0.0))
