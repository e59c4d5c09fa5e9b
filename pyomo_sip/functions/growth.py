"""Enclosures out to infinity: each node of one variable as |t| ** p times an interval, for all |t| >= R.

Plain intervals make t ** 2 - t the whole line there. This way it is |t| ** 2 [1 - 1 / R, 1].
"""

import numpy as np

from pyomo_sip.functions.enclosure import Enclosure, enclose
from pyomo_sip.functions.graph import ONE, Form, Node, Summand, ancestors
from pyomo_sip.functions.operations import UNARY

Growth = tuple[float, Enclosure]
_DECAY = 16.0


class Far:
    """The nodes under some forms, for all t beyond `start`, where |start| >= 1."""

    def __init__(self, forms: list[Form], variable: Node, start: float) -> None:
        self._start = enclose(np.float64(abs(start)))
        self._known: dict[Summand, Growth] = {
            ONE: (0.0, enclose(np.float64(1.0))),
            variable: (1.0, enclose(np.sign(start))),
        }
        for node in ancestors(node for form in forms for node in form):
            if node is not variable:
                self._known[node] = self._apply(node)

    def power(self, forms: list[Form]) -> float:
        return max((self._known[node][0] for form in forms for node in form), default=0.0)

    def share(self, form: Form, power: float) -> Enclosure:
        """The form over |t| ** power."""
        total = enclose(np.float64(0.0))
        for node, weight in form.items():
            total = total + self._over(self._known[node], power) * weight
        return total

    def _over(self, growth: Growth, power: float) -> Enclosure:
        own, factor = growth
        if own == power:
            return factor
        at_start = self._start ** (own - power)
        return factor * (Enclosure(0.0, at_start.hi) if own < power else Enclosure(at_start.lo, np.inf))

    def _apply(self, node: Node) -> Growth:
        unknown = 0.0, Enclosure(np.float64(-np.inf), np.float64(np.inf))
        if node.op in ("call", "output", "error"):
            return (0.0, Enclosure(np.float64(-1.0), np.float64(1.0))) if node.op == "error" else unknown
        args = [(self.power([form]), self.share(form, self.power([form]))) for form in node.args]
        power, factor = args[0]
        if node.op == "mul":
            return power + args[1][0], factor * args[1][1]
        if node.op == "where":
            below = 2 if node.param == "==" else 1
            return args[2] if factor.lo > 0 else args[below] if factor.hi < 0 else unknown
        if node.op in ("abs", "relu"):
            return power, UNARY[node.op].value(factor)
        exponent = {"pow": node.param, "sqrt": 0.5}.get(node.op)
        if exponent is not None and (8 * power * exponent).is_integer():  # Such powers add without rounding.
            return power * exponent, factor**exponent
        if node.op == "exp" and power > 0 and -factor.hi * power * (self._start**power).lo > 1.01 * _DECAY:
            # From R on, exp(-c |t| ** p) |t| ** K falls.
            peak = np.exp(self._start**power * factor.hi) * self._start**_DECAY
            return -_DECAY, Enclosure(np.float64(0.0), peak.hi)
        plain = self._over(args[0], 0.0)
        return 0.0, plain**exponent if exponent is not None else UNARY[node.op].value(plain)
