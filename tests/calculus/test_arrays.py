"""Arrays of expressions: their values against NumPy's on numbers, and for-alls with a row per entry."""

import io
import pickle

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.core.expr import replace_expressions
from pyomo.core.expr.ndarray import NumericNDArray

import pyomo_sip as sip
from pyomo_sip.modeling.ndarrays import entrywise, expression_array

T, U, X, Y = 0.7, np.array([0.2, 0.4, 0.9]), np.array([1.5, -2.0, 3.0]), 1.25
K, A = np.arange(3), np.array([[1.0, 2, 3], [0, -1, 4]])


@pytest.fixture
def m():
    m = pyo.ConcreteModel()
    m.t, m.u = sip.Index(sip.Interval(0, 2)), sip.Index(sip.Box([(0, 1)] * 3))
    m.x, m.y = pyo.Var(range(3), initialize=dict(enumerate(X))), pyo.Var(initialize=Y)
    m.gain = pyo.Objective(expr=sum(m.x.values()), sense=pyo.maximize)
    return m


def evaluated(m, found):
    point = {id(m.t): T} | {id(coordinate): float(u) for coordinate, u in zip(m.u, U, strict=True)}

    def one(entry):
        if isinstance(entry, sip.Complex):
            return complex(one(entry.real), one(entry.imag))
        return pyo.value(replace_expressions(entry, point))

    if not isinstance(found, np.ndarray):
        return one(found)
    assert isinstance(found, NumericNDArray)
    return np.reshape([one(entry) for entry in found.flat], found.shape)


def assert_solves(model, value):
    result = sip.solve(model)
    assert result.status == "optimal", result
    assert result.objective == pytest.approx(value)
    return result


FORMULAS = """
    x * t; t * x; x - t; t - x; x / t; t ** x; x * u[0]; K * t; t ** K; [1, 2] * np.array(1) * t
    u * (1, 2, 3); np.array(2.0) * t; np.float64(2) * t; np.cos(t); np.exp(1j * t); np.cos(K * t)
    u @ x; x @ u; u @ u; A @ u; u @ A.T; 1j * u; [1, 2, 3] @ u; 1j * A @ u; x @ np.exp(1j * K * t)
    u + K; K - u; u * t; t * u; y * u; y - u; u / y; x * u; u - x; 2 ** u; u ** 2; -u; +u; abs(u - 0.5)
    A * u; np.outer(u, x); np.add.outer(u, K); np.dot(u, x); np.dot(1j * A, u); (x * t).dot(u); np.kron(u, K)
    np.sum(u); (A * u).sum(); (A * u).sum(axis=0); (A * u).mean(axis=1); (A * u).max(); np.prod(u)
    np.cumsum(u); np.diff(u * x); np.concatenate([u, x * t]); np.stack([u, u]).T
    np.maximum(x * t, 0); np.minimum(u, t)
    np.hypot(u, t); np.square(u); np.reciprocal(u); np.arccosh(1 + u); (x * t).real; (x * t).imag; np.conj(u)
    x * t <= K; u >= x; y <= u; y + 1 >= u; x <= t; A @ u <= [1, 9]; u == U; x * t == u; t < K; K * t > 1
"""
FUNCTIONS = "sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arctanh exp exp2 log log2 log10 sqrt"


@pytest.mark.parametrize(
    "formula",
    [part.strip() for line in FORMULAS.strip().splitlines() for part in line.split(";")]
    + [f"np.{name}(u * t)" for name in [*FUNCTIONS.split(), "floor", "ceil", "deg2rad", "degrees"]],
)
def test_a_formula_means_what_it_means_for_numbers(m, formula):
    known = eval(formula, globals(), {"t": T, "u": U, "x": X, "y": Y})
    found = evaluated(m, eval(formula, globals(), {"t": m.t, "u": m.u, "x": m.x, "y": m.y}))
    assert np.shape(found) == np.shape(known)
    np.testing.assert_allclose(found, known, rtol=1e-13)


def test_pyomos_functions_map_over_our_arrays(m):
    assert evaluated(m, pyo.cos(K * m.t)) == pytest.approx(np.cos(K * T))
    assert evaluated(m, pyo.asin(m.u)) == pytest.approx(np.arcsin(U))
    assert evaluated(m, pyo.quicksum([m.y, m.u, m.x * m.t])) == pytest.approx(Y + U + X * T)


def test_arithmetic_in_place(m):
    array = same = m.x * m.t
    array += m.u
    array *= 1j
    assert array is same
    assert evaluated(m, array) == pytest.approx(1j * (X * T + U))


def test_values_taken_from_an_array_are_ordinary_numbers(m):
    values = np.vectorize(pyo.value)(sip.Complex(m.x, 1).real)
    assert np.allclose(values, X)
    assert (values > 0).tolist() == [True, False, True]


def test_a_component_has_the_shape_of_its_keys(m):
    m.named = pyo.Param(["b", "a"], [1, 2, 3], initialize={("a", 2): 5}, default=1)
    m.shuffled = pyo.Param([2, 0, 1], initialize=lambda m, k: k)
    assert evaluated(m, m.named * m.t) == pytest.approx(T * np.array([[1, 1, 1], [1, 5, 1]]))
    assert evaluated(m, m.shuffled @ m.u) == pytest.approx(K @ U)


def test_lists_stay_lists(m):
    coordinates = [m.t]
    coordinates += m.u
    assert [entry.name for entry in coordinates] == ["t", "u[0]", "u[1]", "u[2]"]
    assert len(sip.chebyshev(m.t, 2) + sip.legendre(m.t, 1)) == 5
    s = T - 1
    assert evaluated(m, sip.chebyshev(m.t, 2) @ m.u) == pytest.approx([1, s, 2 * s**2 - 1] @ U)


def test_a_vector_index_stays_a_component(m):
    m.v = sip.Index(sip.Box([(0, 1)] * 3))
    assert [m.v, None, m.x, m.u].index(m.u) == 3
    assert {m.u: 1, m.v: 2}[m.v] == 2


def test_entrywise_reaches_every_real_part(m):
    def twice(entry):
        return 2 * entry

    assert evaluated(m, entrywise(twice, m.t)) == 2 * T
    assert evaluated(m, entrywise(twice, 1 + 2j)) == 2 + 4j
    assert evaluated(m, entrywise(twice, m.x)) == pytest.approx(2 * X)
    assert evaluated(m, entrywise(twice, [[m.t], [1j * m.t]])).tolist() == [[2 * T], [2j * T]]
    assert evaluated(m, expression_array([m.t, m.y], (1, 2))).tolist() == [[T, Y]]


ROWS = {
    "our array": lambda m: m.x * m.t <= [1, 2, 3],
    "numpy's array": lambda m: np.array(m.x) * m.t <= np.array([1, 2, 3]),
    "viewed": lambda m: np.array([m.x[k] * m.t for k in m.x]).view(NumericNDArray) <= K + 1,
    "list": lambda m: [m.x[k] * m.t <= k + 1 for k in m.x],
    "list of ranges": lambda m: [(None, m.x[k] * m.t, k + 1) for k in m.x],
    "range of arrays": lambda m: (None, m.x * m.t, K + 1),
}


@pytest.mark.parametrize("how", ["expr", "rule"])
@pytest.mark.parametrize("name", ROWS)
def test_a_row_per_entry(m, name, how):
    m.rows = rows = sip.ForAll(m.t, **{how: ROWS[name] if how == "rule" else ROWS[name](m)})
    assert m.rows is rows
    assert list(rows) == [0, 1, 2]
    assert rows[2].name == "rows[2]"
    dual = assert_solves(m, 3).dual(rows)[2]
    assert (dual.points, dual.masses) == (pytest.approx([2]), pytest.approx([0.5]))


def test_a_matrix_of_rows_is_indexed_by_both_positions(m):
    m.rows = sip.ForAll(m.t, expr=m.x * m.t <= np.array([[2, 4, 6], [1, 8, 8]]))
    assert list(m.rows) == list(np.ndindex(2, 3))
    assert_solves(m, 5.5)
    m.rows[1, 0].deactivate()
    assert_solves(m, 6)


def test_one_entry_and_none_are_arrays_too(m):
    m.one = sip.ForAll(m.u, expr=np.ones((1, 3)) @ (m.x + m.u) <= 4)
    m.none = sip.ForAll(m.t, expr=[])
    assert (list(m.one), list(m.none)) == ([0], [])
    assert_solves(m, 1)


def test_an_index_and_numpys_array_make_a_scalar_where_a_variable_does(m):
    assert not isinstance(np.array([2.0]) * m.y, np.ndarray)
    for found, known in ((np.array([2.0]) * m.t, 2 * T), (m.t - np.ones(1), T - 1), (A[:1] @ m.u, A[0] @ U)):
        assert not isinstance(found, np.ndarray)
        assert evaluated(m, found) == pytest.approx(known)
    m.row = sip.ForAll(m.u, expr=A[:1] @ m.u + total(m) <= 7)
    assert assert_solves(m, 1).dual(m.row).points == pytest.approx(np.ones((1, 3)))


def test_a_range_may_have_arrays_of_no_axis_for_sides(m):
    m.band = sip.ForAll(m.t, expr=(np.array(0.0), total(m) * m.t, np.array(1.0)))
    assert assert_solves(m, 0.5).dual(m.band[0]).points == pytest.approx([2])


def test_rows_with_sets_and_positions_survive_every_transformation(m):
    m.part = pyo.Block()
    m.part.rows = sip.ForAll(m.t, ["a", "b"], rule=scaled)
    assert list(m.part.rows)[-1] == ("b", 1, 2)
    grid = pyo.TransformationFactory("sip.discretize").create_using(m, points=3)
    for model in (m.clone(), pickle.loads(pickle.dumps(m)), sip.dualize(m), grid):
        assert_solves(model, 1.5)
    assert assert_solves(m, 1.5).dual(m.part.rows["b", 0, 1]).masses == pytest.approx([0.5])


def scaled(block, name):
    m = block.model()
    return m.x * m.t <= np.array([[1], [2]]) * {"a": 3, "b": 1}[name]


def test_a_tuple_stays_a_range_and_a_list_still_fills_a_set(m):
    m.band = sip.ForAll(m.t, expr=(-1, m.x[0] * m.t, 1))
    m.rows = sip.ForAll(m.t, range(2), expr=[m.x[1] <= m.t, m.x[2] <= 1 + m.t])
    assert not m.band.is_indexed()
    assert list(m.rows) == [0, 1]
    assert_solves(m, 1.5)


def test_positions_follow_the_members_of_the_sets(m):
    def rule(m, name):
        return {"one": m.x[0] <= m.t, "none": pyo.Constraint.Skip, "all": m.x * m.t <= 4}[name]

    m.rows = sip.ForAll(m.t, ["all", "none", "one"], rule=rule)
    assert list(m.rows) == [("all", 0), ("all", 1), ("all", 2), ("one", 0)]
    assert_solves(m, 4)


@pytest.mark.parametrize("limit, status", [(1, "optimal"), (0.5, "infeasible")])
def test_an_entry_that_compares_two_numbers_counts(m, limit, status):
    m.rows = sip.ForAll(m.t, expr=[m.x * m.t <= 1, [one <= limit for one in sip.chebyshev(m.t, 0)]])
    assert sip.solve(m).status == status


def test_a_region_takes_an_array_of_conditions(m):
    m.v = sip.Index(sip.Region(sip.Box([(0, 1)] * 2), lambda v: np.array([[1, 2], [2, 1]]) @ v <= 1))
    m.rows = sip.ForAll(m.v, expr=m.x + np.ones((3, 2)) @ m.v <= 1)
    assert_solves(m, 1)


def within_limits(m):
    return m.x * m.t <= m.limit


@pytest.fixture(params=["expr", "rule", "abstract"])
def limited(request):
    m = pyo.AbstractModel() if request.param == "abstract" else pyo.ConcreteModel()
    m.t, m.x = sip.Index(sip.Interval(0, 2)), pyo.Var([1, 2, 3])
    m.limit = pyo.Param([1, 2, 3], initialize={1: 1, 2: 2, 3: 3}, mutable=True)
    given = {"expr": within_limits(m)} if request.param == "expr" else {"rule": within_limits}
    m.rows = sip.ForAll(m.t, **given)
    m.gain = pyo.Objective(expr=total, sense=pyo.maximize)
    return m.create_instance() if request.param == "abstract" else m


def total(m):
    return sum(m.x.values())


def test_copies_have_rows_of_their_own(limited):
    for copy in (limited.clone(), pickle.loads(pickle.dumps(limited))):
        copy.limit[3] = 5
        assert copy.rows.index_set().parent_block() is copy
        assert assert_solves(copy, 4).dual(copy.rows[2]).points == pytest.approx([2])
    assert_solves(limited, 3)


def test_rows_are_printed_and_deactivated_together(limited):
    limited.pprint(ostream=(text := io.StringIO()))
    assert "rows : Size=3" in text.getvalue()
    assert "t*x[3]  <=  limit[3]" in text.getvalue()
    limited.rows.deactivate()
    assert [row.active for row in limited.rows.values()] == [False] * 3
    assert sip.solve(limited).status == "unbounded"


def test_rows_are_verified_discretised_and_dualised(limited):
    dual = sip.dualize(limited)
    assert_solves(dual, 3)
    assert sip.dual_component(dual, limited.rows[1]).atoms.points == pytest.approx([2])
    grid = pyo.TransformationFactory("sip.discretize").create_using(limited, points=3)
    assert pyo.SolverFactory("highs").solve(grid).solver.termination_condition == "optimal"
    assert pyo.value(grid.gain) == pytest.approx(3)
    limited.x.set_values({1: 0, 2: 3, 3: 0})
    assert sip.verify(limited).violation == pytest.approx(4)


def test_a_branch_that_is_an_array_is_refused_when_the_model_is_read(m):
    m.row = sip.ForAll(m.t, expr=pyo.Expr_if(m.t <= 1, m.x * m.t, 0) <= 1)
    with pytest.raises(sip.SipError, match="only one expression or relation fits"):
        sip.solve(m)


def add_in_place(array, other):
    array += other


REFUSED = {
    r"shapes \(3,\) and \(2,\) do not match": [
        lambda m: m.u + np.ones(2),
        lambda m: m.x * m.t <= [1, 2],
        lambda m: m.u @ np.ones(2),
        lambda m: m.x @ (m.t * np.ones(2)),
        lambda m: np.dot(m.u, [1, 2]),
        lambda m: sip.Complex(m.x, [1, 2]),
        lambda m: sip.ForAll(m.t, expr=(m.x, m.t * np.ones(2))),
    ],
    "For a scalar factor": [lambda m: m.t @ m.x],
    "must have one shape": [lambda m: m.t * [[1], [1, 2]]],
    "do not fill a grid": [lambda m: m.t * m.sparse],
    "a number or an expression is needed": [
        lambda m: m.t * ["a"],
        lambda m: m.t * np.ma.array([1, 2], mask=[0, 1]),
    ],
    "numpy.sign cannot take": [lambda m: np.sign(m.t), lambda m: np.sign(m.u)],
    "Use sip.norm": [lambda m: np.linalg.norm(m.u)],
    "cannot hold expressions": [lambda m: add_in_place(np.ones(3), m.u)],
    "does not fit": [lambda m: add_in_place(m.x * m.t, A)],
    r"Entry \[0\] of ForAll 'made'.*no relation": [
        lambda m: sip.ForAll(m.t, expr=[0, m.y, 1]),
        lambda m: sip.ForAll(m.t, expr=m.x * m.t),
    ],
    "not in its sets": [
        lambda m: sip.ForAll(m.t, [1, 2, 3], expr=m.x * m.t <= 1),
        lambda m: sip.ForAll(m.t, range(2), expr=m.x * m.t <= 1),
        lambda m: sip.ForAll(m.u, range(2), range(3), expr=A * m.u <= m.y),
    ],
    "neither true nor false.*write the tuple": [lambda m: sip.ForAll(m.t, expr=0 <= m.x * m.t <= 1)],
    "For several rows, use a list": [lambda m: sip.ForAll(m.t, expr=(m.y <= m.t, m.y >= 0))],
    "True or False": [lambda m: sip.ForAll(m.t, expr=K <= 5)],
    "range of arrays as a tuple": [lambda m: sip.ForAll(m.t, expr=pyo.inequality(0, m.x * m.t, 1))],
    "only one expression or relation fits": [
        lambda m: pyo.Constraint(rule=lambda m: m.x * m.t <= 1),
    ],
}


@pytest.mark.parametrize("words, make", [(words, make) for words in REFUSED for make in REFUSED[words]])
def test_what_is_refused_names_its_cause(m, words, make):
    m.sparse = pyo.Var([(0, 0), (1, 1)])
    with pytest.raises(sip.SipError, match=words):
        m.made = make(m)
