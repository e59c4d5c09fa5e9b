"""Complex expressions: their values against Python's own arithmetic, and the rows that they make."""

import cmath
import io
import operator
import pickle

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.core.expr import replace_expressions

import pyomo_sip as sip

T, X, P = 0.7, 1.3, -2.5
Z = X * cmath.exp(1j * T) + 0.5j


@pytest.fixture
def m():
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(0, np.pi))
    m.x, m.y, m.e = pyo.Var(initialize=X), pyo.Var(), pyo.Var()
    m.p = pyo.Param(initialize=P, mutable=True)
    m.named = pyo.Expression(expr=2 * m.x)
    m.z = m.x * sip.cis(m.t) + 0.5j
    return m


def at_t(m, expr):
    parts = (expr.real, expr.imag) if isinstance(expr, sip.Complex) else (expr, 0)
    return complex(*(pyo.value(replace_expressions(part, {id(m.t): T})) for part in parts))


def assert_solves(model, value):
    result = sip.solve(model)
    assert result.status == "optimal", result
    assert result.objective == pytest.approx(value, rel=1e-7, abs=1e-8)
    return result


OPERANDS = {
    "int": (lambda m: 3, 3),
    "float": (lambda m: -0.25, -0.25),
    "complex": (lambda m: 2 - 1j, 2 - 1j),
    "numpy float": (lambda m: np.float32(0.5), 0.5),
    "numpy int": (lambda m: np.int64(2), 2),
    "numpy complex": (lambda m: np.complex128(1 + 2j), 1 + 2j),
    "short numpy complex": (lambda m: np.complex64(1 + 2j), 1 + 2j),
    "variable": (lambda m: m.x, X),
    "param": (lambda m: m.p, P),
    "index": (lambda m: m.t, T),
    "named": (lambda m: m.named, 2 * X),
    "sum": (lambda m: m.x + m.t, X + T),
    "cis": (lambda m: sip.cis(2 * m.t), cmath.exp(2j * T)),
    "imaginary": (lambda m: 1j * m.t, 1j * T),
    "pair": (lambda m: sip.Complex(m.p, m.x), complex(P, X)),
}
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv]
IN_PLACE = [operator.iadd, operator.isub, operator.imul, operator.itruediv]


@pytest.mark.parametrize("name", OPERANDS)
def test_arithmetic_on_either_side_is_pythons(m, name):
    make, number = OPERANDS[name]
    for ours, known in ((m.z, Z), (sip.cis(m.t), cmath.exp(1j * T)), (m.t, T)):
        for apply in ARITHMETIC + IN_PLACE:
            assert at_t(m, apply(ours, make(m))) == pytest.approx(apply(known, number))
            assert at_t(m, apply(make(m), ours)) == pytest.approx(apply(number, known))


@pytest.mark.parametrize("power", [-3, -1, 0, 1, 2, 5, 6.0, np.int64(7)])
def test_whole_powers(m, power):
    assert at_t(m, m.z**power) == pytest.approx(Z**power)
    assert at_t(m, sip.cis(m.t) ** power) == pytest.approx(cmath.exp(1j * T * power))


@pytest.mark.parametrize(
    "function",
    [
        abs,
        np.abs,
        np.conj,
        np.real,
        np.imag,
        np.square,
        operator.neg,
        operator.pos,
        lambda z: z.conjugate(),
        lambda z: abs(z) ** 2,
        lambda z: abs(z) ** 3,
        lambda z: 2**z,
        lambda z: sum([z, 1, z * z]),
        lambda z: np.polyval([1, 2j, 3], z),
    ],
)
def test_functions_agree_with_those_of_a_number(m, function):
    assert at_t(m, function(m.z)) == pytest.approx(function(Z))
    assert at_t(m, function(sip.cis(m.t))) == pytest.approx(function(cmath.exp(1j * T)))
    assert at_t(m, function(sip.Complex(m.t, 2))) == pytest.approx(function(T + 2j))
    assert at_t(m, function(sip.Complex(3, 4))) == pytest.approx(function(3 + 4j))


@pytest.mark.parametrize("name", ["exp", "sin", "cos", "tan", "sinh", "cosh", "tanh"])
@pytest.mark.parametrize("library", [np, pyo])
def test_elementary_functions(m, library, name):
    assert at_t(m, getattr(library, name)(m.z)) == pytest.approx(getattr(cmath, name)(Z))


def test_quicksum_keeps_every_term(m):
    assert at_t(m, pyo.quicksum([m.z, m.x, m.z])) == pytest.approx(2 * Z + X)
    assert at_t(m, pyo.quicksum([m.x, m.x, 1j * m.t, m.x])) == pytest.approx(3 * X + 1j * T)


def test_complex_parts_are_kept(m):
    assert at_t(m, sip.Complex(m.z, 2 + 1j)) == pytest.approx(Z + 1j * (2 + 1j))
    assert pyo.value(sip.Complex(m.x, m.p)) == complex(X, P)
    assert pyo.value(sip.Complex(m.y, 1), exception=False) is None
    assert complex(sip.cis(0.3)) == pytest.approx(cmath.exp(0.3j))


def test_arrays_of_complex_expressions(m):
    k = np.arange(6).reshape(2, 3)
    known = np.exp(1j * k * T)
    for array in (sip.cis(k * m.t), np.exp(1j * k * m.t), sip.cis(m.t) ** k, pyo.exp(1j * m.t * k)):
        for function in (np.real, np.imag, np.conj, abs, lambda a: a * (1 + 2j), lambda a: a @ [1, 1j, 2]):
            found = [at_t(m, entry) for entry in function(array).flat]
            assert found == pytest.approx(list(function(known).flat))
        assert at_t(m, np.vdot(array, k)) == pytest.approx(np.vdot(known, k))


def test_an_indexed_variable_on_the_left_keeps_the_imaginary_parts(m):
    m.v = pyo.Var([1, 2], initialize={1: 2, 2: 3})
    for array in (m.v * sip.cis(m.t), m.v * sip.cis([m.t, m.t]), sip.Complex(0, m.v) * pyo.sin(m.t)):
        assert [at_t(m, entry) for entry in array.imag] == pytest.approx(np.sin(T) * np.array([2, 3]))
    assert pyo.value(sip.Complex(np.array([sip.Complex(1, m.x)])).imag[0]) == X


@pytest.mark.parametrize("apply", ARITHMETIC + IN_PLACE)
def test_any_array_on_the_left_keeps_the_imaginary_parts(m, apply):
    known = np.array([X, 2 * X])
    for array in (np.array([1, 2]) * m.x, np.array([m.x, 2 * m.x]), known.copy()):
        assert [at_t(m, entry) for entry in apply(array, m.z).imag] == pytest.approx(
            apply(known + 0j, Z).imag
        )


def test_numpys_functions_keep_the_imaginary_parts(m):
    assert [at_t(m, entry) for entry in np.multiply([1, 2], m.z).imag] == pytest.approx([Z.imag, 2 * Z.imag])
    assert at_t(m, np.exp(np.array([m.z]))[0]) == pytest.approx(cmath.exp(Z))


@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
def test_norms_take_magnitudes(m, p):
    entries, known = [m.z, m.x, 3 + 4j, np.complex64(1j)], np.array([Z, X, 3 + 4j, 1j])
    assert at_t(m, sip.norm(entries, p)) == pytest.approx(np.linalg.norm(known, p))
    assert at_t(m, sip.sum_squares(entries)) == pytest.approx(np.linalg.norm(known) ** 2)
    assert sip.norm(known, p) == pytest.approx(np.linalg.norm(known, p))


@pytest.mark.parametrize("p, value", [(1, 5), (2, 5 / 2**0.5), (np.inf, 2.5)])
def test_the_point_nearest_to_two_others(m, p, value):
    m.cost = pyo.Objective(expr=sip.norm(sip.Complex(m.x, m.y) - np.array([0, 3 + 4j]), p))
    assert_solves(m, value)


@pytest.mark.parametrize("power", [1, 2, 3])
def test_the_smallest_disc_around_an_arc(m, power):
    m.s = sip.Index(sip.Interval(0, np.pi / 2))
    m.inside = sip.ForAll(m.s, expr=abs(2 * sip.cis(m.s) - sip.Complex(m.x, m.y)) ** power <= m.e)
    m.cost = pyo.Objective(expr=m.e)
    assert assert_solves(m, 2 ** (power / 2)).proved
    assert (m.x.value, m.y.value) == pytest.approx((1, 1), abs=1e-3)


def test_an_array_of_antennas_agrees_with_cvxpy():
    places, sides = np.array([0, 0.45, 1.1, 1.5, 2.05]), np.linspace(0, 1.0, 2001)
    w = cp.Variable(5, complex=True)
    pattern = np.exp(2j * np.pi * np.outer(np.cos([1.4, *sides]), places)) @ w
    peer = cp.Problem(cp.Minimize(cp.max(cp.abs(pattern[1:]))), [pattern[0] == 1]).solve(cp.CLARABEL)
    m = pyo.ConcreteModel()
    m.angle, m.level = sip.Index(sip.Interval(0, 1.0)), pyo.Var()
    m.a, m.b = pyo.Var(range(5)), pyo.Var(range(5))

    def gain(angle):
        return sip.Complex(m.a, m.b) @ sip.cis(2 * np.pi * places * pyo.cos(angle))

    m.aim = pyo.Constraint([0, 1], rule=list(gain(1.4) == 1))
    m.quiet = sip.ForAll(m.angle, expr=abs(gain(m.angle)) <= m.level)
    m.cost = pyo.Objective(expr=m.level)
    result = sip.solve(m)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(peer, rel=1e-4)


def rotated(m):
    return sip.Complex(m.x, m.y) * sip.cis(m.t) == (2 - 3j) * sip.cis(m.t)


@pytest.mark.parametrize("how", ["expr", "rule", "pair"])
def test_an_equality_is_two_rows(m, how):
    pair = (sip.Complex(m.x, m.y) * sip.cis(m.t), (2 - 3j) * sip.cis(m.t))
    given = {"expr": {"expr": rotated(m)}, "rule": {"rule": rotated}, "pair": {"expr": pair}}[how]
    m.same = sip.ForAll(m.t, **given)
    m.cost = pyo.Objective(expr=m.x + 10 * m.y)
    assert list(m.same) == [0, 1]
    for model in (m, m.clone(), pickle.loads(pickle.dumps(m))):
        assert_solves(model, -28)
    m.pprint(ostream=(text := io.StringIO()))
    assert "same : Size=2" in text.getvalue()


def test_a_real_side_may_come_first_and_the_imaginary_row_still_holds(m):
    m.same = sip.ForAll(m.t, expr=m.e == sip.Complex(m.x, m.y - 4))
    m.cost = pyo.Objective(expr=m.y + abs(m.e - 1))
    assert_solves(m, 4)


def test_imaginary_parts_that_are_different_numbers_make_a_model_infeasible(m):
    m.same = sip.ForAll(m.t, expr=sip.Complex(m.x, 1) == 2)
    m.cost = pyo.Objective(expr=m.x)
    assert sip.solve(m).status == "infeasible"


def test_a_stored_expression_follows_a_copy_of_its_model(m):
    for copy in (m.clone(), pickle.loads(pickle.dumps(m))):
        copy.x.value = 2
        assert at_t(copy, copy.z) == pytest.approx(2 * cmath.exp(1j * T) + 0.5j)
    assert at_t(m, m.z) == pytest.approx(Z)


def test_a_complex_row_is_verified_discretised_and_dualised(m):
    m.s = sip.Index(sip.Interval(0, np.pi / 2))
    m.inside = sip.ForAll(m.s, expr=abs(sip.cis(m.s) - sip.Complex(m.x, m.y)) <= m.e)
    m.cost = pyo.Objective(expr=m.e)
    assert_solves(sip.dualize(m), 0.5**0.5)
    assert_solves(pyo.TransformationFactory("sip.discretize").create_using(m, points=5), 0.5**0.5)
    m.x.value, m.y.value, m.e.value = 0, 0, 0.75
    assert sip.verify(m).violation == pytest.approx(0.25)


def test_a_complex_branch_is_refused_when_the_model_is_read(m):
    m.row = sip.ForAll(m.t, expr=abs(pyo.Expr_if(m.t <= 1, m.z, 0)) <= m.e)
    m.cost = pyo.Objective(expr=m.e)
    with pytest.raises(sip.SipError, match="is complex, but"):
        sip.solve(m)


REFUSED = {
    "no order": [
        lambda m: m.z <= 1,
        lambda m: m.x <= m.z,
        lambda m: m.t >= 1j,
        lambda m: np.ones(2) > m.z,
        lambda m: sip.cis([m.t]) <= 1,
        lambda m: sip.ForAll(m.t, expr=(0, m.z, 1)),
    ],
    "is complex, but an objective": [
        lambda m: pyo.Objective(expr=m.z),
        lambda m: pyo.Objective(rule=lambda m: m.z),
        lambda m: pyo.Expression(expr=m.z),
        lambda m: float(m.z),
    ],
    r"two real rows.*pyo.Constraint\(\[0, 1\]": [
        lambda m: pyo.Constraint(expr=m.z == 1),
        lambda m: pyo.Constraint([1, 2], rule=lambda m, k: m.z == k),
        lambda m: pyo.ConstraintList(rule=[m.z == 1]),
    ],
    "whole number": [lambda m: m.z**0.5, lambda m: m.z**m.p, lambda m: m.z**1j],
    "must be real": [lambda m: sip.cis(1j * m.t), lambda m: sip.cis(np.array([1j]))],
    "cannot take the complex": [
        lambda m: np.sqrt(m.z),
        lambda m: m.x * pyo.log(m.z),
        lambda m: sip.maximum(m.z, 1),
        lambda m: sip.log_det([[1j]]),
    ],
    "neither true nor false": [lambda m: bool(m.z == 1)],
    "a number or an expression is needed": [lambda m: sip.Complex("1", 2), lambda m: sip.cis(None)],
}


@pytest.mark.parametrize("words, make", [(words, make) for words in REFUSED for make in REFUSED[words]])
def test_what_is_refused_names_its_cause(m, words, make):
    with pytest.raises(sip.SipError, match=words):
        m.made = make(m)


@pytest.mark.parametrize("mode", ["valid", "full"])
def test_numpy_correlates_with_the_conjugate(m, mode):
    a, b = np.array([1, 2j, 3]), np.array([1j, 2])
    z = sip.Complex(m.x, m.p)
    found = [pyo.value(entry) for entry in np.correlate(z * a, z * b, mode)]
    assert np.allclose(found, np.correlate(complex(X, P) * a, complex(X, P) * b, mode))
    assert np.iscomplexobj(z * a) and np.isrealobj((z * a).real)
