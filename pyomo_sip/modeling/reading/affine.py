"""Reads sums of numbers times coordinates in bulk. The uncertain coefficients of a robust model are such."""

from typing import Any

from pyomo.common.numeric_types import native_numeric_types
from pyomo.core.expr.numeric_expr import NPV_NegationExpression, NPV_ProductExpression, NPV_SumExpression

from pyomo_sip.functions import ONE, Form, Node


def affine_form(e: Any, coordinates: dict[int, Node]) -> Form | None:
    """The form of a + b u + c v + ..., for distinct `coordinates`, which are given by id; or else None.

    No two terms merge, so nothing is rounded. Pyomo nests such a sum to the left, two terms at a time, so one
    loop reads it from the right.
    """
    form: Form = {}
    count, find = 0, coordinates.get
    while e.__class__ is NPV_SumExpression:
        args = e.args
        if len(args) != 2:
            return None
        e, term = args
        count += 1
        if term.__class__ is NPV_ProductExpression:  # By far the commonest term is read on the spot.
            weight, leaf = term.args
            if weight.__class__ is float and (node := find(id(leaf))):
                form[node] = weight
                continue
        elif e.__class__ in native_numeric_types:  # A number may stand in front of a whole sum.
            e, term = term, e
        if not _enter(form, term, coordinates):
            return None
    if not _enter(form, e, coordinates) or len(form) <= count or not all(form.values()):
        return None
    return dict(reversed(form.items()))


def _enter(form: Form, term: Any, coordinates: dict[int, Node]) -> bool:
    """Whether the term is a number, or a multiple of a coordinate in any spelling. If so, it is entered."""
    sign = 1.0
    if term.__class__ is NPV_NegationExpression:
        sign, (term,) = -1.0, term.args
    if term.__class__ in native_numeric_types:
        form[ONE] = sign * float(term)
        return True
    weight, leaf = term.args if term.__class__ is NPV_ProductExpression else (1.0, term)
    if leaf.__class__ in native_numeric_types:
        weight, leaf = leaf, weight
    if weight.__class__ not in native_numeric_types or id(leaf) not in coordinates:
        return False
    form[coordinates[id(leaf)]] = sign * float(weight)
    return True
