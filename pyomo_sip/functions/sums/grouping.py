"""Finds the long sums among the functions of a basis, and rewrites a row with each sum as one function.

The terms of a sum are waves in one variable, or polynomials of one call. They may all be multiplied by the
same factors, as in a weighted fit. The rewriting is exact: it only takes those factors out of the sum.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from pyomo_sip.arrays import Array
from pyomo_sip.functions.basis import Basis
from pyomo_sip.functions.field import Term
from pyomo_sip.functions.graph import ONE, Form, Node, Summand
from pyomo_sip.functions.polynomials import Polynomials
from pyomo_sip.functions.sums.taylor import LongSum, PolynomialSum, Waves, WaveSum
from pyomo_sip.functions.weights import plus, product, quotient

_LONG = 5  # Fewer terms cancel little, and one by one they are enclosed faster.
_MAX_FACTORS = 3  # A product that is nested deeper is no weight, but a recurrence.


class _Reading(NamedTuple):
    """A function as a wave or a polynomial, its `member`, times `factors`. Like terms share a `key`."""

    key: Hashable
    member: Node
    factors: tuple[Form, ...]


class _LikeTerms(NamedTuple):
    """The functions `columns` of a basis: the `factors` times some of the `kind` of this `argument`."""

    columns: Array
    factors: tuple[Form, ...]
    argument: Form
    kind: Waves | Polynomials
    entries: Array
    """For each column, which wave or polynomial it holds."""

    def total(self, weights: Array, errors: Array) -> LongSum:
        """Their sum without the factors, for weights and errors (outputs, len(basis))."""
        size = len(self.entries) if isinstance(self.kind, Waves) else self.kind.size
        own = np.zeros((2, len(weights), size))
        own[:, :, self.entries] = weights[:, self.columns], errors[:, self.columns]
        return WaveSum(self.kind, *own) if isinstance(self.kind, Waves) else PolynomialSum(self.kind, *own)


_FOUND: WeakKeyDictionary[Basis, list[_LikeTerms]] = WeakKeyDictionary()


def with_long_sums(term: Term) -> Term:
    """The same term, for one without frozen points, with each long sum as one function for each output."""
    basis = term.basis
    if basis not in _FOUND:
        _FOUND[basis] = _like_terms(basis)
    if not _FOUND[basis]:
        return term
    weights, errors = term.weights[:, :, 0], term.roundoff * term.magnitudes[:, :, 0]
    rest, sums = np.ones(len(basis), bool), dict[Node, int]()
    for group in _FOUND[basis]:
        rest[group.columns] = False
        call = Node("call", (group.argument,), group.total(weights, errors))
        for output in range(len(weights)):
            node = Node("output", ({call: 1.0},), output)
            for factor in group.factors:
                node = Node("mul", (factor, {node: 1.0}))
            sums[node] = output
    kept = [basis.functions[k] for k in np.flatnonzero(rest)]
    short = Basis([*kept, *sums], basis.inputs)
    # A sum has the weight 1 and no magnitude, since it allows for the errors of its own weights.
    tables = np.zeros((2, len(weights), len(short), 1))
    tables[:, :, [short.position[node] for node in kept]] = term.weights[:, rest], term.magnitudes[:, rest]
    tables[0, list(sums.values()), [short.position[node] for node in sums]] = 1.0
    return Term(short, tables[0], term.frozen, tables[1], term.roundoff)


def _like_terms(basis: Basis) -> list[_LikeTerms]:
    """A function that can be read in several ways, such as cos(t) cos(9 t), joins the longest sum."""
    readings = [list(_readings(function, ())) for function in basis.functions]
    lengths = Counter(reading.key for own in readings for reading in own)
    groups: dict[Hashable, dict[Node | int, tuple[int, _Reading]]] = {}
    for column, own in enumerate(readings):
        if own:  # Should a sum have this degree already, the function is left as it is.
            best = max(own, key=lambda reading: lengths[reading.key])
            place = best.member.param if best.member.op == "output" else best.member
            groups.setdefault(best.key, {}).setdefault(place, (column, best))
    return [_joined(*zip(*group.values(), strict=True)) for group in groups.values() if len(group) >= _LONG]


def _readings(node: Summand, factors: tuple[Form, ...]) -> Iterator[_Reading]:
    if node is None:
        return
    if node.op == "mul" and len(factors) < _MAX_FACTORS:
        for inner, factor in (node.args, node.args[::-1]):
            if list(inner.values()) == [1.0]:
                yield from _readings(next(iter(inner)), (*factors, factor))
    elif (variable := _variable(node)) is not None:
        yield _Reading((variable, *(frozenset(factor.items()) for factor in factors)), node, factors)


def _variable(node: Node) -> Node | None:
    """The call of a polynomial, or the one node in which a wave's angle is affine; else None."""
    if node.op not in ("cos", "sin", "output") or len(inner := node.args[0].keys() - {ONE}) != 1:
        return None
    (found,) = inner
    assert found is not None
    if node.op == "output":
        return found if isinstance(found.param, Polynomials) else None
    return found if float(node.args[0][found]) else None  # A slope may have underflowed.


def _joined(columns: tuple[int, ...], readings: tuple[_Reading, ...]) -> _LikeTerms:
    members, factors = [reading.member for reading in readings], readings[0].factors
    variable = _variable(members[0])
    assert variable is not None
    if members[0].op == "output":
        degrees = np.array([member.param for member in members])
        return _LikeTerms(np.array(columns), factors, variable.args[0], variable.param, degrees)
    # Each angle is written exactly in terms of the fastest one. So no power of a rate overflows, and waves in
    # t - c keep their digits for a large c.
    angles = [member.args[0] for member in members]
    fastest = max(angles, key=lambda angle: abs(angle[variable]))
    rates = [quotient(angle[variable], fastest[variable]) for angle in angles]
    phases = [angle.get(ONE, 0.0) for angle in angles]
    if ONE in fastest:
        phases = [plus(own, -product(rate, fastest[ONE])) for own, rate in zip(phases, rates, strict=True)]
    waves = Waves(np.array(rates), np.array(phases), np.array([member.op == "sin" for member in members]))
    return _LikeTerms(np.array(columns), factors, fastest, waves, np.arange(len(members)))
