"""A constraint that holds at every point of a domain.

Its ctype stays `Constraint`, so that other solvers and writers see the row and stop at its index. A
ctype of its own would be dropped silently by some of them.
"""

from typing import Any

from pyomo.common.errors import PyomoException
from pyomo.core.base.component import ModelComponentFactory
from pyomo.core.base.constraint import Constraint, IndexedConstraint, ScalarConstraint

from pyomo_sip.errors import SipError
from pyomo_sip.modeling.index import SYMBOLIC, split_arguments


@ModelComponentFactory.register("A constraint that holds at every point of a domain.")
class ForAll(Constraint):
    """`ForAll(index, *sets, expr= or rule=)`: a Pyomo constraint for all values of one or more indices.

    A rule gets the block and the members of the sets, as a Constraint's does, and uses the index as a symbol.
    """

    def __new__(cls, *args: Any, **options: Any) -> "ForAll":
        if cls is ForAll:
            cls = IndexedForAll if split_arguments("ForAll", args)[1] else ScalarForAll
        return object.__new__(cls)

    def _split(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        self.indices, sets = split_arguments("ForAll", args)
        return sets

    def construct(self, data: Any = None) -> None:
        try:
            super().construct(data)
        except (TypeError, PyomoException) as error:
            if "Implicit conversion" not in str(error) and "to bool" not in str(error):
                raise
            raise SipError(
                f"The rule of ForAll '{self.name}' needs the value of an expression. {SYMBOLIC}"
            ) from error

    def _pprint(self) -> tuple[Any, ...]:
        header, items, *_ = super()._pprint()
        over = ", ".join(index.name for index in self.indices)
        header = [*header, ("For all", over)]
        return header, items, ("Holds", "Active"), lambda key, row: [row.expr, row.active]


class ScalarForAll(ScalarConstraint, ForAll):
    def __init__(self, *args: Any, **options: Any) -> None:
        ScalarConstraint.__init__(self, *self._split(args), **options)


class IndexedForAll(ForAll, IndexedConstraint):
    def __init__(self, *args: Any, **options: Any) -> None:
        IndexedConstraint.__init__(self, *self._split(args), **options)
