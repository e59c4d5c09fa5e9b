"""Whether a form jumps as one input moves. Each change of branch is located, and its sides are compared."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import EPS, Array, finite_or_zero
from pyomo_sip.domains.geometry import Geometry
from pyomo_sip.domains.sampling import axis, some_points
from pyomo_sip.functions import JUMPS, UNARY, Basis, Field, Form, Node, ancestors, enclose

_SAMPLES = 1025
_HALVINGS = 64
_LINES = 40


class Lines(NamedTuple):
    """Lines through `points` (K, D) along the first of the `inputs`, from `lower` to `upper`.

    `inside` marks those of some points (N, D) that belong to the domain.
    """

    inputs: Sequence[Node]
    points: Array
    lower: float
    upper: float
    inside: Callable[[Array], Array]

    @staticmethod
    def across(geometry: Geometry, inputs: Sequence[Node], variable: Node) -> "Lines":
        """Along one of the inputs of a domain, through points that cover it."""
        order = np.roll(np.arange(len(inputs)), -inputs.index(variable))
        points = np.vstack([geometry.points, *(some_points(piece, _LINES) for piece in geometry.pieces)])
        points = points[:: len(points) // (4 * _LINES) + 1] if len(inputs) > 1 else points
        lower, upper = geometry.hull[:, order[0]].tolist()
        back = np.argsort(order)
        return Lines(
            [inputs[k] for k in order.tolist()],
            points[:, order],
            lower,
            upper,
            lambda p: geometry.contains(p[:, back]),
        )


def may_jump(form: Form, variable: Node) -> bool:
    """Whether it holds a choice of branch that depends on the variable."""
    return any(node.op in JUMPS and variable in ancestors(node.args[0]) for node in ancestors(form))


def find_jump(form: Form, lines: Lines) -> float | None:
    """A value of the first input at which the form jumps on one of the lines, or None."""
    basis = Basis(form, lines.inputs)
    with np.errstate(all="ignore"):
        before, after = _changes(basis, lines)
        both, field = np.concatenate([before, after]), Field.of(basis, basis.weights([form]))
        (values,), (sizes,) = field.with_sizes(both)
        slopes = np.abs(field.curvature(both, np.array([lines.lower]), np.array([lines.upper]))[0, 1])
        allowed = tols.JUMP * (sizes + slopes * np.abs(both[:, 0])) + 2 * slopes * np.tile(
            (after - before)[:, 0], 2
        )
        if basis.enclosable and len(both):  # Terms may cancel within a branch, too.
            branches = dict(zip(basis.jumping, basis.tests.values(both)[1:], strict=True))
            found = field.jets(enclose(both), 0, branches)[0, 0]
            allowed += tols.JUMP / EPS * finite_or_zero(found.hi - found.lo)
        steps = np.abs(np.subtract(*values.reshape(2, -1))) > allowed.reshape(2, -1).sum(0)
    steps &= lines.inside(before) | lines.inside(after)
    return float(min(before[steps][0, 0], after[steps][0, 0], key=abs)) if steps.any() else None


def _branches(basis: Basis, points: Array) -> Array:
    """(len(basis.jumping), N) numbers that tell the branches apart."""
    pairs = zip(basis.jumping, finite_or_zero(basis.tests.values(points)[1:]), strict=True)
    return np.array(
        [np.sign(test) if node.op == "where" else UNARY[node.op].value(test) for node, test in pairs]
    )


def _changes(basis: Basis, lines: Lines) -> tuple[Array, Array]:
    """Pairs of points, each (N, D), that are next to each other and yet take different branches."""
    own = lines.points[:, 0]
    known = [
        basis.breaks(lines.lower, lines.upper).jumps,
        own,
        *(np.nextafter(own, way) for way in (-np.inf, np.inf)),
    ]
    line = np.concatenate([axis(lines.lower, lines.upper, _SAMPLES), *known], axis=None)
    line = np.unique(np.clip(line, lines.lower, lines.upper))
    others = np.unique(lines.points[:, 1:], axis=0) if len(lines.inputs) > 1 else np.zeros((1, 0))
    points = np.column_stack([np.tile(line, len(others)), np.repeat(others, len(line), 0)])
    differs = np.diff(_branches(basis, points)).any(0) & (np.diff(points[:, 0]) > 0)
    before, after = points[:-1][differs], points[1:][differs]
    # A step may hold several changes, so the first and the last of each are found.
    start, end = _branches(basis, before), _branches(basis, after)
    before, after, first = (
        np.tile(before, (2, 1)),
        np.tile(after, (2, 1)),
        np.arange(2 * len(before)) < len(before),
    )
    for _ in range(_HALVINGS):
        middle = before / 2 + after / 2
        if not ((middle > before) & (middle < after)).any():
            break
        onwards = (_branches(basis, middle) == np.hstack([start, end])).all(0) == first
        before[onwards], after[~onwards] = middle[onwards], middle[~onwards]
    return before, after
