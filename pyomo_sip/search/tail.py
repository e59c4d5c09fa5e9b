"""What happens to a margin beyond the point where the scan of an unbounded piece stops.

Plain intervals make t ** 2 - t the whole line there. As a `Growth` it is t ** 2 [1 - 1 / R, 1].
"""

from dataclasses import replace
from typing import Literal

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import EPS
from pyomo_sip.domains.sampling import FAR
from pyomo_sip.functions import ONE, UNARY, Basis, Enclosure, Field, Form, Node, Summand, blank, enclose
from pyomo_sip.functions.graph import ancestors
from pyomo_sip.search.margin import Margin
from pyomo_sip.search.scan import Scan

_RUNGS = np.concatenate([[1 / 8, 1 / 4, 1 / 2, 1.0], 10.0 ** np.arange(1, 8), FAR])
Growth = tuple[float, Enclosure]  # |t| ** p times an interval, for all |t| >= R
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


def tail(margin: Margin, scan: Scan, noise: float = 0.0) -> Literal["proved", "settled", "unknown"]:
    """For a margin of one channel: whether it stays nonnegative out to infinity.

    "settled" means that an enclosure shows it to be above -noise. Or that along every ray tried it is
    nonnegative as far as floats reach, and that its ratio to the size of its terms has converged there,
    or is large and rising.
    """
    whole, piece, cone = scan.whole, scan.piece, margin.cone
    (first, *rest), least = margin.field.terms, np.inf if margin.field.enclosable else -np.inf
    # A basis function that is not in use may overflow.
    used = np.flatnonzero(first.magnitudes.any((0, 2)) | (np.arange(len(first.basis)) == 0))
    basis = Basis([first.basis.functions[k] for k in used], first.basis.inputs)
    first = replace(first, basis=basis, weights=first.weights[:, used], magnitudes=first.magnitudes[:, used])
    outer = np.zeros(len(scan.points), bool)
    for k, side in zip(*np.isinf([whole.lower, whole.upper]).T.nonzero(), strict=True):
        lo, hi = whole.lower.copy(), whole.upper.copy()
        (lo if side else hi)[k] = edge = (piece.upper if side else piece.lower)[k]
        outer |= scan.points[:, k] == edge
        if least > -np.inf and not _grows_inside(margin, edge):
            jets = margin.field.jets(Enclosure(lo[None], hi[None]), 0)
            least = min(least, cone.least_margin(jets.reshape(1, cone.size))[0])
    if least >= -noise:
        return "proved" if least >= 0 else "settled"
    if any(node.op in ("sin", "cos", "tan") for node in basis.nodes):  # A few probes say nothing of a wave.
        return "unknown"
    anchor = np.clip(0.0, whole.lower, whole.upper)
    ends = scan.points[outer & scan.inside]
    for end in ends[:: max(len(ends) // 200, 1)]:
        outwards = anchor + _RUNGS[:, None] * (end - anchor)
        points = np.where(np.isfinite(whole.upper - whole.lower), end, outwards)
        values, sizes = Field([first, *rest]).with_sizes(points)
        finite = np.isfinite(sizes).all(0) & np.isfinite(points).all(1)
        ratio = (cone.margin(values.T) / (sizes.sum(0) + tols.TINY))[finite]
        steps, rounding = np.diff(ratio[-3:]), tols.EQUALITY_ROW if cone.equality else 4 * EPS
        if len(ratio) < 3 or ratio[3:].min(initial=0.0) < -rounding:
            return "unknown"
        if np.abs(steps).max() > tols.NEGLIGIBLE and not (ratio[-3] >= 0.5 and steps.min() >= 0):
            return "unknown"
    return "settled" if len(ends) or whole.conditions else "unknown"


def _grows_inside(margin: Margin, start: float) -> bool:
    """Whether the leading terms of a row on a line keep it in the cone from `start` on."""
    (term, *rest), inputs = margin.field.terms, margin.field.terms[0].basis.inputs
    if rest or len(inputs) > 1 or abs(start) < 1:
        return False
    forms = term.basis.forms(term.weights[:, :, 0])
    # A weight is a rounded sum, so one that is 0 by cancellation may still stand for a term.
    errors = term.basis.forms(term.roundoff * term.magnitudes[:, :, 0])
    far = Far(forms + errors, inputs[0], start)
    power, vector = far.power(forms + errors), blank((1, margin.cone.size), enclose(0.0))
    for k, (form, error) in enumerate(zip(forms, errors, strict=True)):
        radius = 1.01 * sum(far.share({node: w}, power).magnitude() for node, w in error.items())
        vector[0, k] = far.share(form, power) + Enclosure(-radius, radius)
    return bool(margin.cone.least_margin(vector)[0] >= 0)
