"""`Function` on NumPy and torch callables, and the ready polynomial bases."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pyomo.environ as pyo
import pytest
import torch
from layer.small_models import (
    TAN,
    assert_atoms,
    assert_optimal,
    close,
    minimax,
    moment_model,
    supremum,
    tan_model,
    values,
)
from scipy import special

import pyomo_sip as sip

UNIT = sip.Interval(0, 1)


def tan_with(function):
    m = tan_model()
    m.above.set_value(sum(m.x[i] * m.t**i for i in m.x) >= function(m.t))
    return m


@pytest.mark.parametrize(
    "function",
    [
        sip.Function(np.tan),
        sip.Function(np.vectorize(math.tan)),
        sip.Function(lambda t: np.tan(t)[:, None]),
        sip.Function(lambda t: list(np.tan(t))),
        sip.Function(torch.tan),
        sip.Function(torch.tan, tensors=True),
    ],
    ids=["numpy", "vectorize", "column", "list", "torch found", "torch declared"],
)
def test_a_black_box_is_searched_but_not_proved(function):
    m = tan_with(function)
    result = sip.solve(m)
    assert_optimal(result, TAN)
    assert not result.proved
    assert_atoms(result.dual(m.above), [1 / 3, 1], [3 / 4, 1 / 4], 1e-6)


def test_asking_for_a_proof_of_a_black_box_does_not_get_one():
    assert not sip.solve(tan_with(sip.Function(np.tan)), prove=True, time_limit=5).proved


def test_a_lipschitz_bound_finds_a_spike_and_proves_the_answer():
    tent = sip.Function(lambda t: np.maximum(1 - np.abs(t - 0.7654321) / 2e-6, 0), lipschitz=5e5)
    result = sip.solve(supremum(UNIT, tent), prove=True, tol=1e-6, time_limit=60)
    assert_optimal(result, 1, 1e-6)
    assert result.proved


def test_a_lipschitz_bound_proves_a_loose_bracket_in_the_plane():
    f = sip.Function(lambda u: np.sin(3 * u[:, 0]) * np.sin(2 * u[:, 1]), lipschitz=3)
    result = sip.solve(supremum(sip.Box([(0, 1)] * 2), f), tol=1e-3, prove=True, time_limit=60)
    assert_optimal(result, 1, 1e-3)
    assert result.proved


def test_a_lipschitz_bound_applies_to_the_arguments_not_the_index():
    tent = sip.Function(lambda s: np.maximum(1 - np.abs(s), 0), lipschitz=1)
    result = sip.solve(
        supremum(UNIT, lambda t: tent(3e5 * (t - 0.7654321))), tol=1e-6, prove=True, time_limit=60
    )
    assert_optimal(result, 1, 1e-6)


def test_a_peak_that_is_narrower_than_a_difference_is_searched_to_its_top():
    """The middle of the interval is scanned, and lies on the flank. A stencil there sees no slope."""
    tent = sip.Function(lambda s: np.maximum(1 - np.abs(s), 0))
    assert_optimal(sip.solve(supremum(UNIT, lambda t: tent(3e5 * (t - 0.500002)))), 1)


def test_a_vector_valued_function_is_evaluated_in_shared_batches():
    sizes = []

    def powers(t):
        sizes.append(len(t))
        return np.vander(t, 8, increasing=True)

    m = minimax(sip.Interval(-1, 1), lambda t: t**8, 7, lambda t, _: sip.Function(powers)(t))
    assert_optimal(sip.solve(m), 2.0**-7)
    assert sum(sizes) / len(sizes) > 20


@pytest.mark.parametrize("library", [np, torch])
def test_several_arguments_lists_and_params(library):
    m = pyo.ConcreteModel()
    m.t, m.u = sip.Index(UNIT), sip.Index(sip.Ball([0, 0], 1))
    m.p = pyo.Param(initialize=3, mutable=True)
    f = sip.Function(lambda t, u, w: library.sin(3 * t) * (u * w).sum(1), tensors=library is torch)
    m.x = pyo.Var()
    m.cost = pyo.Objective(expr=m.x)
    m.above = sip.ForAll(m.t, m.u, expr=m.x >= 1 + 2 * f(m.t, m.u, [m.p, 4]))
    assert_optimal(sip.solve(m), 11)
    twin = m.clone()
    twin.p = 0
    assert_optimal(sip.solve(twin), 9)


def test_a_function_of_a_function():
    inner, outer = sip.Function(np.sin), sip.Function(torch.exp, tensors=True)
    assert_optimal(sip.solve(supremum(UNIT, lambda t: pyo.sqrt(outer(2 * inner(3 * t))))), math.e)


def test_a_function_in_an_integral_and_in_a_kernel():
    m = moment_model(UNIT, sip.Function(special.erf), [1, 0.4])
    assert_optimal(sip.solve(m), math.erf(0.4))
    assert pyo.value(m.cost) == close(math.erf(0.4))
    m = moment_model(UNIT, lambda t: t, [1])
    m.s, m.v = sip.Index(UNIT), pyo.Var()
    m.gain = sip.ForAll(
        m.s, expr=sip.integral(sip.Function(lambda s, t: (s - t) ** 2)(m.s, m.t), m.mu) >= m.v
    )
    m.cost.expr = m.v
    assert_optimal(sip.solve(m), 0.25)


def test_a_function_in_a_region():
    radius = sip.Function(lambda u: np.hypot(u[:, 0], u[:, 1]))
    disc = sip.Region(sip.Box([(-2, 2)] * 2), lambda u: [radius(u) <= 1])
    result = sip.solve(supremum(disc, lambda u: 3 * u[0] + 4 * u[1]))
    assert_optimal(result, 5)
    assert not result.proved


@pytest.mark.parametrize(
    ("domain", "inside", "value"),
    [
        (UNIT, lambda t: (t >= 0) & (t <= 1), 0.25),
        (sip.Union(UNIT, sip.Interval(2, 3)), lambda t: (abs(t - 0.5) <= 0.5) | (abs(t - 2.5) <= 0.5), 0.25),
        (sip.Interval(0.7, 0.7), lambda t: t == 0.7, 0.21),
    ],
)
def test_a_function_is_only_called_inside_its_domain(domain, inside, value):
    def careful(t):
        assert inside(t).all()
        return t * (1 - t)

    assert_optimal(sip.solve(supremum(domain, sip.Function(careful))), value)


def test_a_function_that_changes_its_argument_does_no_harm():
    def careless(t):
        t *= 3
        return np.sin(t)

    m = supremum(UNIT, lambda t: sip.Function(careless)(t) - (t - math.pi / 6) ** 2)
    assert_optimal(sip.solve(m), 1)


@pytest.mark.parametrize("kind", ["box", "ball"])
@pytest.mark.parametrize("how", ["torch", "jacobian"])
def test_hundreds_of_dimensions(kind, how):
    d = 300
    centre = np.random.default_rng(0).normal(size=d)
    if kind == "box":
        domain, nearest = sip.Box([(-1, 1)] * d), centre.clip(-1, 1)
    else:
        domain, nearest = sip.Ball(np.zeros(d), 2), 2 * centre / np.linalg.norm(centre)
    if how == "torch":
        f = sip.Function(lambda u: -((u - torch.from_numpy(centre)) ** 2).sum(1) / d, tensors=True)
    else:
        f = sip.Function(
            lambda u: -((u - centre) ** 2).sum(1) / d, jacobian=lambda u: 2 / d * (centre - u)[:, None]
        )
    m = supremum(domain, f)
    result = sip.solve(m)
    assert_optimal(result, -((nearest - centre) ** 2).mean())
    assert result.worst(m.above).point == pytest.approx(nearest, abs=1e-3)


def test_a_measure_in_hundreds_of_dimensions():
    w = torch.full((200,), 200**-0.5, dtype=torch.float64)
    f = sip.Function(lambda u: torch.stack([u @ w, (u**2).sum(1)], 1), tensors=True, size=2)
    m = pyo.ConcreteModel()
    m.u = sip.Index(sip.Box([(-1, 1)] * 200))
    m.mu = sip.Measure(m.u)
    along, square = f(m.u)
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 1)
    m.mean = pyo.Constraint(expr=sip.integral(along, m.mu) == 1.5)
    m.cost = pyo.Objective(expr=sip.integral(square, m.mu))
    assert_optimal(sip.solve(m, tol=1e-7), 2.25, 1e-6)


def test_a_float32_module_is_used_in_double_precision_and_left_alone():
    module = torch.nn.Sequential(torch.nn.Linear(2, 1), torch.nn.Dropout(0.5), torch.nn.Tanh())
    module[0].weight.data, module[0].bias.data = torch.tensor([[0.75, 1.0]]), torch.tensor([-0.5])
    assert_optimal(sip.solve(supremum(sip.Ball([0, 0], 1), sip.Function(module))), math.tanh(0.75))
    assert module.training
    assert module[0].weight.dtype == torch.float32
    assert module[0].weight.grad is None


def test_torch_gradients_work_under_no_grad():
    f = sip.Function(lambda u: -((u - 0.3) ** 2).sum(1), tensors=True)
    with torch.no_grad():
        assert_optimal(sip.solve(supremum(sip.Box([(-1, 1)] * 20), f)), 0)


def test_a_model_with_a_function_is_pickled():
    m = tan_with(sip.Function(np.tan))
    sip.solve(m)
    assert_optimal(sip.solve(pickle.loads(pickle.dumps(m))), TAN)


def test_a_noisy_function_does_not_give_a_false_bracket():
    single = sip.Function(lambda t: np.tan(t.astype(np.float32)))
    result = sip.solve(tan_with(single), time_limit=3)
    assert result.status == "optimal"
    assert result.lower - 1e-6 <= TAN <= result.upper + 1e-6


def test_a_black_box_with_jumps():
    stairs = sip.Function(lambda t: np.where(t <= 0.4321, t, 0))
    assert_optimal(sip.solve(supremum(UNIT, stairs)), 0.4321)


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (sip.Function(math.sin), "'sin'.*vectorised"),
        (sip.Function(np.sum), "'sum'.*shape"),
        (sip.Function(lambda t: np.array([t, t]), name="rows"), "'rows'.*shape"),
        (sip.Function(lambda t: t * 1j, name="wave"), "'wave'.*(complex|real)"),
        (sip.Function(lambda t: np.where(t > 0.9, np.nan, t)), r"'above'.*t = (0\.9|1)"),
        (sip.Function(np.sin, lipschitz=[1, 2]), "Lipschitz"),
        (lambda t: sip.Function(np.sin, size=2, tensors=False)(t)[0], "'sin'.*shape"),
        (lambda t: sip.Function(np.sin, lipschitz=-1)(t), "Lipschitz"),
        (lambda t: sip.Function(3)(t), "callable"),
        (lambda t: sip.Function(np.sin)(t.model().x), "'x'"),
    ],
)
def test_a_bad_function_is_named(function, said):
    with pytest.raises(sip.SipError, match=said):
        sip.solve(supremum(UNIT, function))


def test_a_false_lipschitz_bound_that_the_samples_refute_proves_nothing():
    try:
        result = sip.solve(supremum(UNIT, sip.Function(lambda t: np.sin(50 * t), lipschitz=0.1)))
    except sip.SipError as error:
        assert "Lipschitz" in str(error)
    else:
        assert not result.proved


def test_the_layer_imports_neither_torch_nor_matplotlib():
    code = "import sys, pyomo_sip; sys.exit('torch' in sys.modules or 'matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


BASES = pytest.mark.parametrize(
    ("basis", "peer"), [(sip.chebyshev, np.polynomial.Chebyshev), (sip.legendre, np.polynomial.Legendre)]
)


@BASES
@pytest.mark.parametrize(("ends", "interval"), [((-1, 1), None), ((2, 5), None), ((2, 3), (0, 4))])
def test_a_polynomial_has_numpys_coefficients(basis, peer, ends, interval):
    m = minimax(sip.Interval(*ends), lambda t: t**4 - 3 * t, 4, lambda t, n: basis(t, n, interval))
    assert sip.solve(m, prove=False).objective == close(0)
    expected = np.polynomial.Polynomial([0, -3, 0, 0, 1]).convert(domain=interval or ends, kind=peer)
    assert values(m.c) == close(expected.coef, 1e-7)


@BASES
def test_a_basis_of_a_number_or_of_an_expression(basis, peer):
    assert [pyo.value(term) for term in basis(0.3, 5)] == close([peer.basis(k)(0.3) for k in range(6)])
    assert len(basis(0.3, 0)) == 1
    assert_optimal(sip.solve(supremum(UNIT, lambda t: basis(t + 1, 5)[5])), peer.basis(5)(2))


def test_a_basis_follows_a_mutable_end():
    m = pyo.ConcreteModel()
    m.hi = pyo.Param(initialize=1, mutable=True)
    m.part = minimax(sip.Interval(0, m.hi), lambda t: t, 1)
    m.hi = 6
    sip.solve(m)
    assert values(m.part.c) == close([3, 3])


def test_a_tensor_basis_on_a_box():
    def tensor(u, degree):
        first, second = sip.chebyshev(u[0], degree), sip.legendre(u[1], degree)
        return [first[i] * second[j] for i in range(degree + 1) for j in range(degree + 1 - i)]

    m = minimax(sip.Box([(0, 2), (-1, 1)]), lambda u: (u[0] - 1) ** 2 * u[1] ** 2, 3, tensor)
    assert_optimal(sip.solve(m), 0.25)


def test_a_basis_on_a_half_line_asks_for_an_interval():
    with pytest.raises(sip.SipError, match="interval"):
        minimax(sip.Interval(0, None), pyo.tanh, 3)


def test_a_basis_built_by_its_recurrence_is_proved():
    def recurrence(t, degree):
        terms = [1, t]
        while len(terms) <= degree:
            terms.append(2 * t * terms[-1] - terms[-2])
        return terms

    result = sip.solve(minimax(sip.Interval(-1, 1), lambda t: 1 / (1 + 25 * t**2), 20, recurrence))
    assert_optimal(result, 0.00903933109982349)
    assert result.proved
