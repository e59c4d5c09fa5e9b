"""Sums that are read in bulk, and recurrences that are folded, are the functions that were written."""

import math
from fractions import Fraction

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import assert_optimal

import pyomo_sip as sip
from pyomo_sip.functions import ONE, Field, Polynomials, ancestors, collapse, enclose, span
from pyomo_sip.functions.weights import quotient, ratio
from pyomo_sip.modeling.reading.translate import Translator


def exact(form, values):
    """A polynomial form in fractions, for these values of its inputs."""
    known = {ONE: Fraction(1), **values}

    def total(own):
        return sum(Fraction(*ratio(weight)) * known[node] for node, weight in own.items())

    for node in (node for node in ancestors(form) if node.args):
        if node.op == "call":
            recurrence = chebyshev if node.param.kind == "chebyshev" else legendre
            known[node] = recurrence(total(node.args[0]), node.param.degree)
        elif node.op == "output":
            known[node] = known[next(iter(node.args[0]))][node.param]
        else:
            known[node] = math.prod(map(total, node.args)) ** int(node.param or 1)
    return total(form)


def recurrence(step, start=lambda x: [1, x]):
    def terms(x, degree):
        found = start(x)
        for k in range(1, degree):
            found.append(step(x, found[-1], found[-2], k))
        return found

    return terms


def number(like, value):
    """A float, or its exact value beside a fraction."""
    return Fraction(value) if isinstance(like, Fraction) else value


chebyshev = recurrence(lambda x, p, q, k: 2 * x * p - q)
legendre = recurrence(lambda x, p, q, k: ((2 * k + 1) * x * p - k * q) / (k + 1))
FOLDED = {
    "chebyshev": chebyshev,
    "reordered": recurrence(lambda x, p, q, k: -q + 2 * (p * x)),
    "legendre": legendre,
    "divided first": recurrence(lambda x, p, q, k: (2 * k + 1) * x * p / (k + 1) - k * q / number(x, k + 1)),
}
NOT_FOLDED = {
    "second kind": recurrence(lambda x, p, q, k: 2 * x * p - q, lambda x: [1, 2 * x]),
    "hermite": recurrence(lambda x, p, q, k: x * p - k * q),
    "plus": recurrence(lambda x, p, q, k: 2 * x * p + q),
    "rounded": recurrence(
        lambda x, p, q, k: number(x, (2 * k + 1) / (k + 1)) * x * p - number(x, k / (k + 1)) * q
    ),
}
OFF_AT_ONE_STEP = {
    "by a hair": recurrence(lambda x, p, q, k: 2 * x * p - number(x, 1 + 2.0**-52 * (k == 5)) * q),
    "by a constant": recurrence(lambda x, p, q, k: 2 * x * p - q + int(k == 3)),
    "by its variable": recurrence(lambda x, p, q, k: 2 * (x + int(k == 4)) * p - q),
    "by its memory": recurrence(lambda x, p, q, k: 2 * x * p - (p if k == 6 else q)),
}
ARGUMENTS = {(-1, 1): lambda t: t, (0, 5): lambda t: t / 5, (2, 5): lambda t: (2 * t - 7) / 3}


def read(terms, interval, argument, degree=9):
    m, translator = pyo.ConcreteModel(), Translator()
    m.t = sip.Index(sip.Interval(*interval))
    return list(map(translator.function, terms(argument(m.t), degree))), translator.inputs([m.t])


@pytest.mark.parametrize("interval", ARGUMENTS)
@pytest.mark.parametrize("name", [*FOLDED, *NOT_FOLDED, *OFF_AT_ONE_STEP])
def test_a_recurrence_is_folded_exactly_or_not_at_all(name, interval):
    terms, argument, t = (FOLDED | NOT_FOLDED | OFF_AT_ONE_STEP)[name], ARGUMENTS[interval], Fraction(17, 19)
    forms, inputs = read(terms, interval, argument)
    assert [exact(form, {inputs[0]: t}) for form in forms] == terms(argument(t), 9)
    basis, weights = span(forms, inputs)
    values = weights @ basis.values(np.array([[float(t)]]))
    assert values[:, 0] == pytest.approx(np.array(terms(argument(t), 9), float), rel=1e-11)
    calls = [node.param.degree for node in basis.nodes if node.op == "call"]
    assert calls == [9] if name in FOLDED else calls < [9] if name in OFF_AT_ONE_STEP else not calls


@pytest.mark.parametrize("name", OFF_AT_ONE_STEP)
def test_a_recurrence_that_is_folded_in_part_is_still_expanded_for_a_proof(name):
    forms, inputs = read(OFF_AT_ONE_STEP[name], (2, 5), ARGUMENTS[2, 5], degree=30)
    basis, row = span(forms[-1:], inputs)
    with np.errstate(all="ignore"):
        field = Field.of(*collapse(basis, row, np.finfo(float).eps * np.abs(row), 2, 5))
        found = field.jets(enclose(np.array([[4.875]])), 0)[0, 0, 0]
    assert found.lo <= OFF_AT_ONE_STEP[name](Fraction(11, 12), 30)[-1] <= found.hi <= found.lo + 1e-8


@pytest.mark.parametrize("interval", [(0, 3), (0, None), (-math.inf, math.inf)])
def test_a_recurrence_stays_as_written_where_its_polynomials_grow(interval):
    forms, _ = read(chebyshev, interval, lambda t: t)
    assert all(node.op != "call" for node in ancestors(forms[-1]))


@pytest.mark.parametrize(("kind", "terms"), [("chebyshev", chebyshev), ("legendre", legendre)])
def test_polynomials_at_a_number_are_exact(kind, terms):
    found = Polynomials(kind, 12).at(quotient(2.0, 7.0))
    assert [Fraction(*ratio(weight)) for weight in found] == terms(Fraction(2, 7), 12)


def test_derivatives_of_a_folded_product_basis():
    m, translator = pyo.ConcreteModel(), Translator()
    m.u = sip.Index(sip.Box([(-1, 1), (0, 2)]))
    form = translator.function(chebyshev(m.u[0], 5)[5] * chebyshev(m.u[1] - 1, 5)[4])
    basis, weights = span([form], translator.inputs([m.u]))
    points = np.array([[0.3, 0.4], [-1.0, 1.9]])
    p, q = np.polynomial.Chebyshev.basis(5), np.polynomial.Chebyshev.basis(4, [0, 2])
    orders = (0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)
    expected = np.array([p.deriv(i)(points[:, 0]) * q.deriv(j)(points[:, 1]) for i, j in orders])
    assert np.tensordot(weights[0], basis.jets(points, 2, 2), 1) == pytest.approx(expected)
    slopes = basis.gradient(points, np.repeat(weights.T, 2, 1), np.array([-1.0, 0]), np.array([1.0, 2]))
    assert slopes == pytest.approx(expected[1:3].T)


def test_markovs_inequality_on_a_written_out_recurrence():
    m, n = pyo.ConcreteModel(), 12
    m.t, m.x = sip.Index(sip.Interval(-1, 1)), pyo.Var(range(n + 1))
    p = sum(m.x[k] * term for k, term in enumerate(legendre(m.t, n)))
    m.bounded = sip.ForAll(m.t, expr=abs(p) <= 1)
    m.slope = pyo.Objective(expr=sip.at(sip.derivative(p, m.t), m.t, 1), sense=pyo.maximize)
    assert_optimal(result := sip.solve(m), n**2)
    assert result.proved


AFFINE = [
    lambda u, c: c(0.5) + sum(c(0.1 * (k + 1)) * u[k] for k in range(3)),
    lambda u, c: sum(u[k] * c(0.1 * k) for k in range(3)) - 2,
    lambda u, c: 3 - u[2] - 2 * u[0] + u[1],
    lambda u, c: c(0.1) * u[0] + c(0.2) * u[1] + c(0.2) * u[0],
    lambda u, c: c(0.1) + c(0.3) * u[0] + c(0.2),
    lambda u, c: c(0.1) * u[0] + u[1] - c(0.1) * u[0],
    lambda u, c: 1 - (u[0] + c(0.3) * u[1]) + c(0.1) * (c(0.3) * u[2]),
    lambda u, c: c(0.7) * u[0] + u[1] * u[2] + u[0] / 3,
]


@pytest.mark.parametrize("expression", AFFINE)
def test_a_sum_of_coordinates_is_read_exactly_in_any_spelling(expression):
    m, translator = pyo.ConcreteModel(), Translator()
    m.u, point = sip.Index(sip.Box([(0, 1)] * 3)), [Fraction(1, 3), Fraction(2, 7), Fraction(5, 11)]
    for _ in range(2):  # The second time, the coordinates are known.
        form = translator.function(expression(m.u, float))
        assert all(form.values())
        assert exact(form, dict(zip(translator.inputs([m.u]), point, strict=True))) == expression(
            point, Fraction
        )
