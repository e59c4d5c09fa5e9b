"""(7) and (8): their values, their shape, and each place where the paper needs care."""

import math
import pickle

import numpy as np
import pyomo.environ as pyo
import pytest
import torch
from scipy.integrate import quad
from scipy.optimize import linprog
from scipy.special import expit
from scipy.stats import norm as normal
from scipy.stats import truncnorm
from smoothing.paper_networks import Apply, bump, linear, random_network
from torch import nn

import optimal_smoothing as osm
import pyomo_sip as sip

SQUARE = sip.Box([(-1, 1)] * 2)
LINE = sip.Interval(-1, 1)


def data(net, inputs):
    """g (k, n) and its Jacobian (k, n, d), without the package."""
    net, points = pickle.loads(pickle.dumps(net)).double(), torch.tensor(np.asarray(inputs, dtype=float))
    jacobian = torch.func.vmap(torch.func.jacrev(lambda z: net(z).softmax(0)))(points)
    return net(points).softmax(1).detach().numpy(), jacobian.detach().numpy()


def grid_value(net, x, y, bound, points):
    """(7) on a grid of the square, by SciPy."""
    side = np.linspace(-1, 1, points)
    g, jacobian = data(net, np.array(np.meshgrid(side, side)).reshape(2, -1).T + x)
    slopes = jacobian.reshape(len(g), -1).T
    rows = np.vstack([slopes, -slopes])
    solution = linprog(-g[:, y], rows, np.full(len(rows), bound), np.ones((1, len(g))), [1])
    return -solution.fun - 0.5 if solution.success else -math.inf


def logistic_value(weights, x, bound):
    """With g = sigmoid(w.z) the row is E g (1 - g) <= C_b / max |w|: concave in g, so the two ends mix."""
    low, high = expit(np.dot(weights, x) + np.abs(weights).sum() * np.array([-1, 1]))
    allowed = bound / np.abs(weights).max()
    share = min(1, (allowed - low * (1 - low)) / (high * (1 - high) - low * (1 - low)))
    return low + share * (high - low) - 0.5


@pytest.mark.parametrize("build", [osm.primal_model, osm.dual_model])
@pytest.mark.parametrize(
    ("weights", "x", "support", "bound"),
    [([2, -1], [-1, 0], SQUARE, 1.0), ([2, -1], [-1, 0], SQUARE, 0.2), ([3], [-0.5], LINE, 0.1)],
)
def test_a_logistic_model_matches_its_closed_form(build, weights, x, support, bound):
    result = sip.solve(build(linear([weights]), x, 1, support=support, gradient_bound=bound))
    assert result.status == "optimal"
    assert result.objective == pytest.approx(logistic_value(weights, x, bound), abs=1e-8)


@pytest.mark.parametrize(
    ("seed", "activation", "classes", "bound"),
    [(0, nn.Tanh, 2, 0.01), (1, nn.Softplus, 3, 0.05), (2, nn.Sigmoid, 2, 0.06), (3, nn.GELU, 4, 0.05)],
)
def test_7_and_8_agree_where_gradient_rows_bind(seed, activation, classes, bound):
    net, x = random_network(seed, activation, (2, 6, classes)), np.array([0.2, -0.1])
    y = int(data(net, [x])[0].argmin())
    primal = osm.primal_model(net, x, y, support=SQUARE, gradient_bound=bound)
    dual = osm.dual_model(net, x, y, support=SQUARE, gradient_bound=bound)
    first, second = sip.solve(primal), sip.solve(dual)
    assert first.status == second.status == "optimal"
    assert first.objective == pytest.approx(second.objective, abs=1e-7)
    assert -1e-9 <= first.objective - grid_value(net, x, y, bound, 61) <= 2e-3
    for atoms in (primal.mu.atoms, second.dual(dual.mu)):
        g, jacobian = data(net, x + atoms.points)
        assert atoms.masses @ g[:, y] - 0.5 == pytest.approx(first.objective, abs=1e-7)
        assert np.abs(np.tensordot(atoms.masses, jacobian, 1)).max() == pytest.approx(bound, abs=1e-7)
    assert len(primal.mu.atoms.masses) <= (classes - 1) * 2 + 1


@pytest.mark.parametrize("build", [osm.primal_model, osm.dual_model])
@pytest.mark.parametrize(("y", "value"), [(0, -0.5), (1, 0.5)])
def test_a_softmax_that_is_saturated_on_the_whole_support(build, y, value):
    result = sip.solve(build(linear([[1, 0], [2, 0]]), [80, 0], y, SQUARE, 0.003))
    assert (result.status, result.objective) == ("optimal", pytest.approx(value))


def test_an_infeasible_subproblem_says_so():
    # Everywhere on this support the slope is above 0.1.
    arguments = linear([[1]]), [0], 1, LINE, 0.1
    assert sip.solve(osm.primal_model(*arguments)).status == "infeasible"
    assert sip.solve(osm.dual_model(*arguments)).status == "unbounded"
    (on_grid,) = osm.grid_optima(*arguments[:4], [0.1])
    assert (on_grid.value, on_grid.atoms) == (-math.inf, None)
    with pytest.raises(osm.SmoothingError, match=r"infeasible.*Widen the support"):
        osm.least_movement(osm.primal_model(*arguments))


def test_the_nominal_radius_is_not_a_certificate():
    primal = osm.primal_model(bump(), [0], 1, support=LINE, gradient_bound=0.1)
    value = sip.solve(primal).objective
    assert value == pytest.approx(expit(8) - 0.5, abs=1e-9)
    assert osm.nominal_radius(value, 0.1) == pytest.approx(4.997, abs=1e-3)
    g = osm.smoothed_probabilities(bump(), [0.99, 1.01], primal.mu.atoms)
    assert g.argmax(axis=1).tolist() == [1, 0]


def test_the_nominal_radius_is_one_at_the_networks_own_constant():
    net = random_network(0, nn.ReLU)
    slope = osm.lipschitz_bounds(net, 2).probabilities.max()
    for y in (0, 1):
        (best,) = osm.grid_optima(net, [0, 0], y, sip.Box([(-3, 3)] * 2), [slope / math.sqrt(2)])
        measured = osm.boundary_distance(net, [0, 0], y, best.atoms, limit=5).lower
        assert 0 < osm.nominal_radius(best.value, slope) <= measured


def test_the_models_show_the_papers_redundant_rows():
    arguments = random_network(0, sizes=(2, 4, 3)), [0, 0], 0, SQUARE, 0.3
    assert len(list(osm.primal_model(*arguments).component_data_objects(pyo.Constraint))) == 3 * (2 * 2 + 1)
    assert len(list(osm.dual_model(*arguments).component_data_objects(pyo.Var))) == 3 * (2 * 2 + 1)


def test_7_gives_whichever_label_it_is_told():
    for y in (0, 1):
        primal = osm.primal_model(linear([[5, 0]]), [0.3, 0], y, SQUARE, 1.0)
        sip.solve(primal)
        assert osm.smoothed_probabilities(linear([[5, 0]]), [[0.3, 0]], primal.mu.atoms).argmax() == y


def test_appendix_cs_constant_is_twice_the_tight_one():
    # Of all classifiers a step is steepest after Gaussian smoothing, and its slope is greatest at the step.
    sigma, step = 0.5, Apply(lambda z: (z > 0).double())
    noise = sip.Atoms(normal.ppf((np.arange(200_000) + 0.5) / 200_000, scale=sigma), np.full(200_000, 5e-6))
    left, right = osm.smoothed_probabilities(step, [-0.01, 0.01], noise, outputs="probabilities")[:, 1]
    assert 2 * (right - left) / 0.02 == pytest.approx(math.sqrt(2 / (math.pi * sigma**2)), rel=1e-3)


def test_least_movement_stops_where_the_softmax_is_nearly_saturated():
    primal = osm.primal_model(linear([[10, 0]]), [0, 0], 1, sip.Box([(-5, 5)] * 2), 1.0)
    choice = osm.least_movement(primal, slack=0.1)
    # sigmoid(10 t) is concave in t^2, so one atom at confidence 0.9 moves least.
    assert choice.optimum.objective == pytest.approx(0.5)
    assert choice.value == pytest.approx(0.4)
    assert choice.movement == pytest.approx((math.log(9) / 10) ** 2, rel=1e-6)
    assert choice.atoms.masses @ choice.atoms.points == pytest.approx([math.log(9) / 10, 0], abs=1e-4)
    assert primal.margin.active and not hasattr(primal, "movement")


def test_a_mixture_of_truncated_gaussians_has_the_value_and_gradient_that_the_model_claims():
    primal = osm.primal_model(linear([[3]]), [-0.5], 1, LINE, 0.2, width=0.3)
    result = sip.solve(primal)
    mixture = osm.TruncatedGaussians(primal.mu.atoms, 0.3, LINE)

    def mean(function):
        return quad(lambda t: function(expit(3 * (t - 0.5))) * mixture.density([t])[0], -1, 1)[0]

    assert result.status == "optimal"
    assert mean(lambda g: 1) == pytest.approx(1)
    assert mean(lambda g: g) - 0.5 == pytest.approx(result.objective, abs=1e-9)
    assert mean(lambda g: 3 * g * (1 - g)) == pytest.approx(0.2, abs=1e-9)
    assert result.objective < logistic_value([3], [-0.5], 0.2)


def test_a_mixture_in_the_plane_is_feasible_for_7():
    net, support = random_network(0), sip.Box([(-1, 1), (-2, 1)])
    primal = osm.primal_model(net, [0, 0], int(data(net, [[0, 0]])[0].argmin()), support, 0.02, width=0.25)
    value = sip.solve(primal, tol=1e-7).objective
    atoms = osm.TruncatedGaussians(primal.mu.atoms, 0.25, support).atoms(nodes=60)
    g, jacobian = data(net, atoms.points)
    assert (atoms.masses @ g)[data(net, [[0, 0]])[0].argmin()] - 0.5 == pytest.approx(value, abs=1e-4)
    assert np.abs(np.tensordot(atoms.masses, jacobian, 1)).max() == pytest.approx(0.02, abs=1e-4)


def test_samples_of_a_mixture_have_its_mean():
    mixture = osm.TruncatedGaussians(sip.Atoms(np.array([-1.0, 0.5]), np.array([0.25, 0.75])), 0.5, LINE)
    samples = mixture.sample(20_000, seed=0)
    expected = 0.25 * truncnorm.mean(0, 4, -1, 0.5) + 0.75 * truncnorm.mean(-3, 1, 0.5, 0.5)
    assert samples.shape == (20_000, 1) and np.abs(samples).max() <= 1
    assert samples.mean() == pytest.approx(expected, abs=0.015)


def test_a_capped_density_fills_the_best_part_of_the_support():
    primal = osm.primal_model(linear([[1]]), [0], 1, LINE, 1.0, max_density=2)
    assert sip.solve(primal, tol=1e-6).objective == pytest.approx(2 * quad(expit, 0.5, 1)[0] - 0.5, abs=1e-5)
    assert primal.mu.density(np.array([0.0, 0.75])) == pytest.approx([0, 2], abs=1e-6)


def test_pre_smoothing_a_step_gives_the_normal_distribution():
    step = Apply(lambda z: 1000 * z)
    primal = osm.primal_model(step, [-0.5], 1, LINE, 0.1, sigma=0.5, samples=4000)
    (low, high), (flat, steep) = normal.cdf([-3, 1]), normal.pdf([-3, 1]) / 0.5
    expected = low + (0.1 - flat) / (steep - flat) * (high - low) - 0.5
    assert sip.solve(primal, tol=1e-5).objective == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("net", "options"),
    [
        (random_network(0), {}),
        (random_network(0, nn.ELU), {}),
        (random_network(0, nn.ReLU), {"width": 0.5}),
        (random_network(0, nn.ReLU), {"sigma": 0.5, "samples": 16}),
    ],
)
def test_theorem_2_applies_to_continuous_data_through_the_mass_row(net, options):
    report = sip.check_duality(osm.primal_model(net, [0, 0], 0, SQUARE, 5.0, **options))
    assert report.strong is True and report.closed_cone is True
    assert "mass" in str(report)


@pytest.mark.parametrize(
    ("net", "options"),
    [
        (random_network(0, nn.ReLU), {}),
        (nn.Sequential(Apply(torch.abs), random_network(0)), {}),
        (nn.Sequential(Apply(torch.round), random_network(0)), {"sigma": 0.5, "samples": 16}),
    ],
)
def test_theorem_2_is_not_claimed_where_the_data_can_jump(net, options):
    report = sip.check_duality(osm.primal_model(net, [0, 0], 0, SQUARE, 5.0, **options))
    assert report.strong is None
    assert "not established" in str(report)


def test_an_image_shaped_input_and_a_float32_network_in_train_mode():
    net = nn.Sequential(nn.Flatten(), nn.Dropout(0.5), linear([[0.5, -0.25] * 8]))
    primal = osm.primal_model(net, np.full((1, 4, 4), -0.5), 1, sip.Box([(-1, 1)] * 16), 0.002)
    expected = logistic_value([0.5, -0.25] * 8, [-0.5] * 16, 0.002)
    assert sip.solve(pickle.loads(pickle.dumps(primal))).objective == pytest.approx(expected, abs=1e-8)
    assert net.training and net[2].weight.dtype == torch.float32 and net[2].weight.grad is None


def test_the_gradient_bound_is_a_mutable_parameter_and_may_be_left_out():
    arguments = linear([[3]]), [-0.5], 1, LINE
    primal = osm.primal_model(*arguments, 0.1)
    primal.C_b = 0.3
    assert sip.solve(primal).objective == pytest.approx(logistic_value([3], [-0.5], 0.3))
    assert sip.solve(osm.primal_model(*arguments, None)).objective == pytest.approx(expit(1.5) - 0.5)


@pytest.mark.parametrize(("seed", "activation", "classes"), [(0, nn.ReLU, 2), (1, nn.Tanh, 3)])
def test_the_sweep_has_the_values_of_the_whole_grid(seed, activation, classes):
    net, bounds = random_network(seed, activation, (2, 6, classes)), [0.03, 9, 0, 0.003, 0.3, 0.1]
    for y in range(classes):
        optima = osm.grid_optima(net, [0.2, -0.1], y, SQUARE, bounds, points_per_axis=30)
        expected = [grid_value(net, [0.2, -0.1], y, bound, 30) for bound in bounds]
        assert [optimum.value for optimum in optima] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("norm", "constant"), [(1, 1), (2, math.sqrt(3)), (math.inf, 3)])
def test_proposition_3s_bound(norm, constant):
    box = sip.Box([(-1, 1), (-1, 1), (-0.5, 1)])
    assert osm.gradient_bound(2.0, box, norm) == pytest.approx(2 / constant)
    assert osm.gradient_bound(2.0, box, norm, density_slope=0.25) == pytest.approx(0.5 / constant)
    with pytest.raises(osm.SmoothingError, match="at most C / m"):
        osm.gradient_bound(2.0, box, norm, density_slope=0.5)


@pytest.mark.parametrize(("norm", "volume"), [(1, 8 * 4 / 3), (2, 8 * 4 * math.pi / 3), (math.inf, 64)])
def test_proposition_3s_bound_on_a_ball(norm, volume):
    ball = sip.Ball([0, 0, 0], 2, norm=norm)
    assert osm.gradient_bound(100, ball, norm=1, density_slope=1) == pytest.approx(100 - volume)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": 2}, "Label 2"),
        ({"y": [0, 1]}, "one class"),
        ({"x": [0, math.nan]}, "NaN"),
        ({"x": [0, 0, 0]}, "shape"),
        ({"support": LINE}, "one coordinate for each"),
        ({"support": [(-1, 1)] * 2}, "sip.Box"),
        ({"gradient_bound": -1}, "gradient_bound"),
        ({"width": 0.5, "sigma": 0.5}, "one of them"),
        ({"width": 1e-4}, "too fine"),
        ({"width": 0.5, "support": sip.Ball([0, 0], 1)}, "needs a bounded sip.Box"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    arguments = {"net": linear([[1, 0]]), "x": [0, 0], "y": 1, "support": SQUARE, "gradient_bound": 1.0}
    with pytest.raises(osm.SmoothingError, match=message):
        osm.primal_model(**arguments | change)
