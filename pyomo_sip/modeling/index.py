"""A symbol that ranges over a domain.

To Pyomo it is a parameter whose value raises. As a Var or a Param it would silently become a decision
variable or a constant in every other solver and writer.
"""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from pyomo.core.base.component import ComponentData, ModelComponentFactory
from pyomo.core.base.global_set import UnindexedComponent_index
from pyomo.core.base.indexed_component import IndexedComponent, IndexedComponent_NDArrayMixin
from pyomo.core.expr.numvalue import NumericValue
from pyomo.core.expr.relational_expr import EqualityExpression, InequalityExpression

from pyomo_sip.domains.base import Domain
from pyomo_sip.domains.shapes import Box, Interval
from pyomo_sip.errors import SipError

MAX_DIMENSION = 20_000
SYMBOLIC = (
    "An index stands for all its values at once. Use Pyomo's functions, such as pyo.sin, in place of "
    "those of math and NumPy, pyo.Expr_if in place of `if`, or wrap a vectorised callable in sip.Function."
)


class _Undecided:
    __slots__ = ()

    def __bool__(self) -> NoReturn:
        raise SipError(f"'{self}' is neither true nor false. {SYMBOLIC}")


class _Inequality(_Undecided, InequalityExpression):
    __slots__ = ()


class _Equality(_Undecided, EqualityExpression):
    __slots__ = ()


def _explained(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Pyomo's comparison, such that `if m.t < 1` gets an error that says what to write instead."""

    def explained(index: Any, other: Any) -> Any:
        relation = compare(index, other)
        if type(relation) is EqualityExpression and not relation.is_potentially_variable():
            return _Equality(relation.args)
        if type(relation) is InequalityExpression and not relation.is_potentially_variable():
            return _Inequality(relation.args, relation.strict)
        return relation

    return explained


class IndexData(ComponentData, NumericValue):
    """One coordinate of an index."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def is_potentially_variable(self) -> bool:
        return False

    def is_constant(self) -> bool:
        return False

    def is_fixed(self) -> bool:
        return True

    def is_parameter_type(self) -> bool:
        return True

    def _compute_polynomial_degree(self, values: Any) -> int:
        return 0

    def __call__(self, exception: Any = True) -> None:
        if exception is not False:
            raise SipError(
                f"The index '{self.name}' has no single value. Solve a model that holds it with sip.solve or "
                "SolverFactory('sip'), or first make it finite with TransformationFactory('sip.discretize')."
            )

    @property
    def value(self) -> None:
        return self()

    def __float__(self) -> NoReturn:
        raise SipError(f"The index '{self.name}' is not a number. {SYMBOLIC}")

    __int__ = __bool__ = __float__

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if len(inputs) == 1 and ufunc.__name__ not in ("negative", "positive", "absolute", "square"):
            raise SipError(f"numpy.{ufunc.__name__} cannot take the index '{self.name}'. {SYMBOLIC}")
        return NumericValue.__array_ufunc__(self, ufunc, method, *inputs, **options)

    __eq__ = _explained(NumericValue.__eq__)
    __lt__, __le__ = _explained(NumericValue.__lt__), _explained(NumericValue.__le__)
    __gt__, __ge__ = _explained(NumericValue.__gt__), _explained(NumericValue.__ge__)


@ModelComponentFactory.register("A symbol that ranges over a domain.")
class Index(IndexedComponent, IndexedComponent_NDArrayMixin):
    """A symbol that ranges over `domain`: one number `m.t` on an interval, else coordinates `m.u[k]`.

    Iterating over it yields its coordinates. In place of a domain it takes a `rule`, which gets the
    block and returns one; a vector's `dimension` must then be given.
    """

    def __new__(cls, domain: Any = None, *, dimension: int | None = None, **options: Any) -> "Index":
        if cls is Index:
            scalar = domain.scalar if isinstance(domain, Domain) else dimension is None
            cls = ScalarIndex if scalar else VectorIndex
        return super().__new__(cls)

    def __init__(
        self,
        domain: Domain | None = None,
        *,
        rule: Callable[[Any], Domain] | None = None,
        dimension: int | None = None,
        **options: Any,
    ) -> None:
        if (rule is None) != isinstance(domain, Domain):
            raise SipError(
                f"An Index takes either a domain, such as sip.Interval(0, 1), or a rule; not {domain!r}."
            )
        if domain is not None and domain.dimension > MAX_DIMENSION:
            raise SipError(f"{domain!r} has {domain.dimension} dimensions; the limit is {MAX_DIMENSION}.")
        self._rule, self.domain = rule, domain and domain._bind(_symbols)
        if domain is not None:
            dimension = None if domain.scalar else domain.dimension
        sets = [] if dimension is None else [range(dimension)]
        IndexedComponent.__init__(self, *sets, ctype=Index, **options)

    def construct(self, data: Any = None) -> None:
        if not starts_construction(self):
            return
        if self._rule is not None:
            domain, self._rule = self._rule(self.parent_block()), None
            expected = len(self.index_set()) if self.is_indexed() else None
            if not isinstance(domain, Domain) or (None if domain.scalar else domain.dimension) != expected:
                raise SipError(
                    f"The rule of Index '{self.name}' returned {domain!r}, not a domain with "
                    f"dimension={expected}."
                )
            self.domain = domain._bind(_symbols)
        for k in self.index_set():
            self._data[k] = IndexData(self) if self.is_indexed() else self
            self._data[k]._index = k

    def __iter__(self) -> Iterator[Any]:
        return iter(self._data.values())

    def _pprint(self) -> tuple[Any, ...]:
        return [("Size", len(self))], [(None, self)], ("Domain",), lambda key, index: [repr(index.domain)]


class ScalarIndex(IndexData, Index):
    def __init__(self, *args: Any, **options: Any) -> None:
        ComponentData.__init__(self, self)
        Index.__init__(self, *args, **options)
        self._index = UnindexedComponent_index


class VectorIndex(Index):
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) or (isinstance(key, int) and key < 0):
            return list(self)[key]
        return super().__getitem__(key)


def starts_construction(component: Any) -> bool:
    """Whether the component is yet to be constructed. If so, this does Pyomo's usual first steps."""
    due, component._constructed = not component._constructed, True
    for anonymous in component._anonymous_sets or ():
        anonymous.construct()
    return due


def _symbols(domain: Domain) -> Index:
    """Stand-ins for a point of the domain, on which a Region's conditions are written down."""
    index = Index(Interval(None, None) if domain.scalar else Box([(None, None)] * domain.dimension), name="u")
    index.construct()
    return index


def split_arguments(owner: str, arguments: tuple[Any, ...]) -> tuple[tuple[Index, ...], tuple[Any, ...]]:
    """The indices, given singly or in a list, and the Pyomo sets among a component's arguments."""
    indices, sets = list[Index](), []
    for argument in arguments:
        given = list(argument) if isinstance(argument, (tuple, list)) and argument else [argument]
        if all(isinstance(item, Index) for item in given):
            indices.extend(given)
        elif isinstance(argument, (Domain, IndexData)):
            raise SipError(
                f"A {owner} takes a whole Index, not {argument}. Write m.t = sip.Index(domain), and pass m.t."
            )
        else:
            sets.append(argument)
    if not indices or len(set(map(id, indices))) < len(indices):
        raise SipError(f"A {owner} needs one or more different indices, as in sip.{owner}(m.t, ...).")
    return tuple(indices), tuple(sets)
