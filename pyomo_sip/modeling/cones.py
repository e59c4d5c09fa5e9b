"""The two functions through which cones enter a constraint."""

from collections.abc import Iterable
from typing import Any

from pyomo.core.expr import sqrt
from pyomo.core.expr.numvalue import is_potentially_variable

from pyomo_sip.domains.base import held
from pyomo_sip.errors import SipError
from pyomo_sip.modeling.nodes import MinEigenvalue, Norm


def listed(entries: Any, what: str, dimensions: int) -> Any:
    """A vector or matrix of expressions, from lists, arrays, generators or indexed components."""
    if isinstance(entries, Iterable) and not hasattr(entries, "__len__"):
        entries = list(entries)
    return held(entries, what, dimensions)


def norm(entries: Any) -> Any:
    """The Euclidean norm of linear expressions, for `norm([...]) <= e0` in a Constraint or a ForAll."""
    entries = listed(entries, "The argument of sip.norm", 1)
    if any(map(is_potentially_variable, entries)):
        return Norm(entries)
    return sqrt(sum(entry**2 for entry in entries))


def min_eigenvalue(matrix: Any) -> Any:
    """Of a symmetric matrix of linear expressions, for `min_eigenvalue([[...]]) >= e0`."""
    entries = listed(matrix, "The argument of sip.min_eigenvalue", 2)
    if entries.shape[0] != entries.shape[1]:
        raise SipError(f"sip.min_eigenvalue needs a square matrix, not one of shape {entries.shape}.")
    return MinEigenvalue(entries.ravel(), len(entries))
