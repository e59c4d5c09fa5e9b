"""Deeply nested polynomials of one variable, rewritten exactly as one Chebyshev series.

A basis that a user builds by a three-term recurrence is well conditioned, but interval arithmetic on
it is not. Floats are dyadic rationals, so the polynomial itself can be expanded with no rounding.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pyomo_sip.arrays import EPS, Array
from pyomo_sip.functions.basis import Basis, span
from pyomo_sip.functions.enclosure import Enclosure
from pyomo_sip.functions.graph import ONE, Form, Graph, Node, Summand, constant
from pyomo_sip.functions.polynomials import Polynomials

_SHALLOW = 6
_MAX_DEGREE = 400


@dataclass(frozen=True)
class _Exact:
    """The sum of terms[k] T_k(s) / 2 ** shift, with Python integers as terms."""

    terms: Array
    shift: int

    def times(self, factor: float) -> "_Exact":
        top, bottom = factor.as_integer_ratio()
        return _Exact(self.terms * top, self.shift + bottom.bit_length() - 1)

    def size(self) -> float:
        """A bound on its magnitude for |s| <= 1."""
        top = int(np.abs(self.terms).sum())
        return top / (1 << self.shift) if top.bit_length() - self.shift < 1000 else np.inf

    def __mul__(self, other: "_Exact") -> "_Exact":
        # With s = cos(x), T_k is (exp(ikx) + exp(-ikx)) / 2, and a product is a convolution.
        a, b = (np.concatenate([p.terms[:0:-1], 2 * p.terms[:1], p.terms[1:]]) for p in (self, other))
        half = np.convolve(a, b)[len(self.terms) + len(other.terms) - 2 :]
        half[1:] *= 2
        return _Exact(half, self.shift + other.shift + 2)


def _total(parts: list[_Exact]) -> _Exact:
    shift, terms = max(p.shift for p in parts), np.zeros(max(len(p.terms) for p in parts), dtype=object)
    for part in parts:
        terms[: len(part.terms)] += part.terms << (shift - part.shift)
    return _Exact(terms, shift)


def _expand(basis: Basis, centre: float, radius: float) -> dict[Summand, _Exact]:
    """The nodes that are polynomials in s = (t - centre) / radius."""
    one = _Exact(np.array([1], dtype=object), 0)
    variable = _total([one.times(centre), _Exact(np.array([0, 1], dtype=object), 0).times(radius)])
    known: dict[Summand, _Exact] = {ONE: one, basis.inputs[0]: variable}
    for node in basis.nodes:
        whole = node.op == "pow" and node.param.is_integer() and 0 < node.param <= _MAX_DEGREE
        if (whole or node.op == "mul") and all(n in known for form in node.args for n in form):
            factors = [_total([known[n].times(w) for n, w in form.items()]) for form in node.args]
            factors *= int(node.param) if whole else 1
            if sum(len(factor.terms) - 1 for factor in factors) <= _MAX_DEGREE:
                known[node] = factors[0]
                for factor in factors[1:]:
                    known[node] *= factor
    return known


def collapse(
    basis: Basis, weights: Array, errors: Array, lower: float, upper: float
) -> tuple[Basis, Array] | None:
    """Another basis and weights whose enclosures hold (weights +- errors) @ basis on the interval.

    None where the nesting is shallow, and there is nothing to gain.
    """
    if not any(node.op == "mul" and node.depth >= _SHALLOW for node in basis.nodes) or lower == upper:
        return None
    centre = float(lower + upper) / 2
    radius = float(upper - lower) / 2 * (1 + 4 * EPS) + 2 * EPS * abs(centre)
    known = _expand(basis, centre, radius)
    others = Basis([f for f in basis.functions if f not in known], basis.inputs)
    edges = np.linspace(lower, upper, 65)[:, None]
    reach = others.jets(Enclosure(edges[:-1], edges[1:]), 1, 0).magnitude().max((1, 2))
    sizes = np.array([known[a].size() if a in known else reach[others.position[a]] for a in basis.functions])
    if len(others) == len(basis) - 1 or not np.isfinite(sizes).all():
        return None
    series: list[Any] = []
    for row in weights.tolist():
        exact = _total([known[f].times(w) for f, w in zip(basis.functions, row, strict=True) if f in known])
        series.append([term / (1 << exact.shift) for term in exact.terms])
    graph = Graph()
    scaled = graph.multiply(graph.add(({basis.inputs[0]: 1.0}, constant(-centre))), constant(1 / radius))
    degree = max(len(series[0]) - 1, 1)
    call = graph.call(Polynomials("chebyshev", degree), [scaled])
    forms: list[Form] = []
    for row, terms, inherited in zip(weights.tolist(), series, (errors @ sizes).tolist(), strict=True):
        rest = {f: w for f, w in zip(basis.functions, row, strict=True) if f not in known}
        # Each term was rounded once, and so were the slope and the offset of s, which moves T_k by k^2.
        drift = 2 + 2 * abs(centre) / radius
        error = 1.001 * inherited + 2 * EPS * sum(abs(c) * (1 + drift * k * k) for k, c in enumerate(terms))
        parts = [{next(iter(graph.output(call, k))): c} for k, c in enumerate(terms)]
        forms.append(graph.add([rest, {Node("error"): error}, *parts]))
    return span(forms, basis.inputs)
