"""Functions that vanish on most of a box, as B-splines do, and parts of the box with few of them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pyomo_sip.arrays import Array
from pyomo_sip.functions import ONE, BSplines, Form, Node, Summand, ancestors
from pyomo_sip.functions.weights import enclosed, plus, quotient

_Support = dict[Node, tuple[float, float]]
"""For some inputs, an open interval. A function is 0 wherever one of them is outside its interval."""

_FEW = 48  # A part with so many functions is cheaper to treat densely than to cut again.
_MOST_SHARED = 0.3  # Of a part's functions: if more reach across a cut, it gains too little.


def line_of(form: Form) -> tuple[Node, float, float] | None:
    """The input, slope and offset of a form that is affine in one input."""
    if len(form) == 1 + (ONE in form):
        for node, slope in form.items():
            if node is not None and node.op == "input" and math.isfinite(slope):
                return node, slope, form.get(ONE, 0.0)
    return None


def _preimage(form: Form, low: float, high: float) -> _Support:
    """Where the form is strictly between two numbers."""
    if (line := line_of(form)) is None:
        return {}
    variable, slope, offset = line
    if slope == 1 and not offset:
        return {variable: (low, high)}
    ends = enclosed([quotient(plus(end, -offset), slope) for end in (low, high)])
    return {variable: (float(ends.lo.min()), float(ends.hi.max()))}


def _both(first: _Support, second: _Support) -> _Support:
    common = {
        t: (max(lo, second[t][0]), min(hi, second[t][1])) for t, (lo, hi) in first.items() if t in second
    }
    return first | second | common


def _hull(form: Form, known: dict[Summand, _Support]) -> _Support:
    first, *others = (known[node] for node in form or [ONE])
    for other in others:
        first = {
            t: (min(lo, other[t][0]), max(hi, other[t][1])) for t, (lo, hi) in first.items() if t in other
        }
    return first


def _support(node: Node, known: dict[Summand, _Support]) -> _Support:
    if node.op == "output":
        (call,) = node.args[0]
        assert call is not None
        return (
            _preimage(call.args[0], *call.param.support(node.param))
            if isinstance(call.param, BSplines)
            else {}
        )
    if node.op == "mul":
        return _both(*(_hull(form, known) for form in node.args))
    if node.op == "where":
        test, then, otherwise = node.args
        found = _hull(then | otherwise, known)
        if node.param != "==" and not (then and otherwise):
            side = _preimage(test, *((-math.inf, 0.0) if then else (0.0, math.inf)))
            # The place itself may count, and so may a float at which rounding picks the other branch.
            wider = {t: (lo - 4 * math.ulp(lo), hi + 4 * math.ulp(hi)) for t, (lo, hi) in side.items()}
            return _both(found, wider)
        return found
    keeps_zero = node.op in ("abs", "relu") or (node.op == "pow" and node.param > 0)
    return _hull(node.args[0], known) if keeps_zero else {}


def supports(forms: Sequence[Form], inputs: Sequence[Node]) -> Array:
    """(2, len(forms), D): the lower and upper corners of open boxes, outside of which the forms are 0."""
    known: dict[Summand, _Support] = {ONE: {}}
    for node in ancestors(node for form in forms for node in form):
        known[node] = _support(node, known)
    axes = {variable: k for k, variable in enumerate(inputs)}
    boxes = np.full((2, len(forms), len(inputs)), np.inf) * np.array([-1.0, 1.0])[:, None, None]
    for row, form in enumerate(forms):
        for variable, ends in _hull(form, known).items():
            if variable in axes:
                boxes[:, row, axes[variable]] = ends
    return boxes


class Patch(NamedTuple):
    """A closed box, and the positions of the functions that need not be 0 on it."""

    lower: Array
    upper: Array
    members: Array


def patches(boxes: Array, lower: Array, upper: Array) -> Iterator[Patch]:
    """Parts that cover the box from `lower` to `upper`, for functions with these `supports`."""

    def within(lower: Array, upper: Array, members: Array) -> Patch:
        meets = ((boxes[0, members] < upper) & (boxes[1, members] > lower)).all(1)
        return Patch(lower, upper, members[meets])

    pending = [within(lower, upper, np.arange(boxes.shape[1]))]
    while pending:
        patch, cuts = pending.pop(), []
        for axis in range(len(lower)) if len(patch.members) > _FEW else ():
            ends = np.unique(boxes[:, patch.members, axis])
            if len(ends := ends[(ends > patch.lower[axis]) & (ends < patch.upper[axis])]):
                below, above = patch.upper.copy(), patch.lower.copy()
                below[axis] = above[axis] = ends[len(ends) // 2]
                cuts.append(
                    [within(above, patch.upper, patch.members), within(patch.lower, below, patch.members)]
                )
        best = min(cuts, key=_size, default=None)
        if best is None or _size(best) > (1 + _MOST_SHARED) * len(patch.members):
            yield patch
        else:
            pending += best


def _size(parts: list[Patch]) -> int:
    return sum(len(part.members) for part in parts)
