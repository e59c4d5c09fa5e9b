"""The library's nodes in Pyomo's expression trees."""

from typing import Any

import numpy as np
from pyomo.core.expr.numeric_expr import NumericExpression

from pyomo_sip.functions import Polynomials


class _Expression(NumericExpression):
    # Pyomo 6.11 changed where nodes keep their arguments; a slot of our own works on either side of that.
    __slots__ = ("_args_", "detail")
    PRECEDENCE = None
    _NAME: str

    def __init__(self, args: Any, detail: Any = None) -> None:
        self._args_, self.detail = tuple(args), detail

    @property
    def args(self) -> tuple[Any, ...]:
        return self._args_

    def nargs(self) -> int:
        return len(self._args_)

    def create_node_with_local_data(self, args: Any, classtype: Any = None) -> Any:
        return type(self)(args, self.detail)

    def getname(self, *args: Any, **options: Any) -> str:
        return self._NAME


class Output(_Expression):
    """One entry of a vector-valued function of indices. `detail` is the function and the entry's number."""

    __slots__ = ()

    def is_potentially_variable(self) -> bool:
        return False

    def getname(self, *args: Any, **options: Any) -> str:
        function = self.detail[0]
        return function.kind if isinstance(function, Polynomials) else function.name

    def _to_string(self, values: list[str], verbose: bool, smap: Any) -> str:
        shown = ", ".join(values if len(values) <= 4 else [values[0], "...", values[-1]])
        return f"{self.getname()}({shown})" + (f"[{self.detail[1]}]" if self.detail[0].size > 1 else "")

    def _apply_operation(self, values: Any) -> float:
        function, entry = self.detail
        return float(function.values(np.array([[float(value)] for value in values]))[entry, 0])


class Norm(_Expression):
    __slots__ = ()
    _NAME = "norm"

    def _to_string(self, values: list[str], verbose: bool, smap: Any) -> str:
        return f"norm([{', '.join(values)}])"

    def _apply_operation(self, values: Any) -> float:
        return float(np.linalg.norm([float(value) for value in values]))


class MinEigenvalue(_Expression):
    """The arguments are the matrix's entries, row by row, and `detail` is its order."""

    __slots__ = ()
    _NAME = "min_eigenvalue"

    def _to_string(self, values: list[str], verbose: bool, smap: Any) -> str:
        return f"min_eigenvalue({_nested(np.reshape(values, (self.detail, -1)))})"

    def _apply_operation(self, values: Any) -> float:
        return float(np.linalg.eigvalsh(np.reshape([float(value) for value in values], (self.detail, -1)))[0])


class IntegralNode(_Expression):
    """The arguments are the measure, and the Params and other indices of the integrand, which is `detail`.

    Were the integrand an argument, Pyomo would try to evaluate its index. Were the measure none, Pyomo
    would replace the integral by a number as soon as everything else in it is one.
    """

    __slots__ = ()
    _NAME = "integral"

    def _is_fixed(self, values: Any) -> bool:
        return False

    def _compute_polynomial_degree(self, values: Any) -> int:
        return 1

    def _to_string(self, values: list[str], verbose: bool, smap: Any) -> str:
        entries, shape = [str(entry) for entry in self.detail], self.args[0].parent_component().shape
        return f"integral({_nested(np.reshape(entries, shape))}, {self.args[0].name})"


def _nested(texts: Any) -> str:
    return f"[{', '.join(map(_nested, texts))}]" if np.ndim(texts) else str(texts)


def leaves(expressions: Any) -> list[Any]:
    """The Params, indices, variables and measures in these expressions. Shared subtrees are read once."""
    found, seen, pending = [], set(), list(expressions)
    while pending:
        item = pending.pop()
        if id(item) in seen or not hasattr(item, "is_expression_type"):
            continue
        seen.add(id(item))
        if item.is_expression_type():
            pending.extend(item.args)
        elif not item.is_constant():
            found.append(item)
    return found
