"""fit: the values of its subproblems, the support that it chooses, and what it refuses."""

import math

import numpy as np
import pytest
import torch
from scipy import optimize
from smoothing.paper_networks import Apply, bump, linear
from smoothing.scheme_networks import Recorder, constant, fitted_digits, labelled, lin, mlp

import optimal_smoothing as osm
import pyomo_sip as sip

WIDTH, BOUND = 0.7, 0.1


def columns(smoothed, j, label, shifts):
    """G_y and all gradients of anchor j's pre-smoothed classifier at some shifts."""
    points = torch.tensor(smoothed.anchors[j] + np.asarray(shifts, float), requires_grad=True)
    scores = smoothed.presmoothed(j)(points)
    gradients = [torch.autograd.grad(own.sum(), points, retain_graph=True)[0] for own in scores.T]
    return scores[:, label].detach().numpy(), torch.cat(gradients, dim=1).numpy()


@pytest.fixture(scope="module")
def plane():
    net = mlp(2, 8, 3, scale=2).double()
    inputs, labels = labelled(net, 8, 2, seed=1)
    labels[::2] = (labels[::2] + 1) % 3
    return osm.fit(net, inputs, labels, 0.3, max_shift=WIDTH, gradient_bound=BOUND, samples=8), labels


def test_values_equal_those_of_the_primal_model_on_common_noise(plane):
    smoothed, labels = plane
    assert 3 <= smoothed.report.binding_count < len(labels)
    for j, (x, y) in enumerate(zip(smoothed.anchors, labels, strict=True)):
        support = sip.Box([(-WIDTH, WIDTH)] * 2)
        model = osm.primal_model(smoothed.presmoothed(j), x, y, support, BOUND, outputs="probabilities")
        result = sip.solve(model, tol=1e-7)
        if result.status == "infeasible":
            assert smoothed.report.statuses[j] == "infeasible"
        else:
            assert smoothed.report.values[j] == pytest.approx(result.objective, abs=5e-6)


def test_values_match_a_dense_linear_program(plane):
    smoothed, labels = plane
    side = np.linspace(-WIDTH, WIDTH, 81)
    grid = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
    for j, label in enumerate(labels):
        values, gradients = columns(smoothed, j, label, grid)
        rows = np.hstack([gradients, -gradients]).T
        dense = optimize.linprog(
            -values, rows, [BOUND] * 12, np.ones((1, len(grid))), [1], options={"presolve": False}
        )
        if dense.status == 2:
            assert (smoothed.report.statuses[j], smoothed.report.values[j]) == ("infeasible", None)
        else:
            assert smoothed.report.statuses[j] in ("optimal", "local")
            assert (
                -2e-6 < smoothed.report.values[j] - (-dense.fun - 0.5) < 3e-3
            )  # The grid is the poorer of the two.


def test_measures_in_many_dimensions_are_feasible_and_have_the_reported_values():
    net = mlp(12, 16, 3, seed=1)
    inputs, labels = labelled(net, 20, 12)
    labels[::2] = (labels[::2] + 1) % 3
    smoothed = osm.fit(net, inputs, labels, 0.3, max_shift=0.5, gradient_bound=0.05, samples=16)
    report = smoothed.report
    assert any(len(smoothed.measure(j)[1]) > 1 for j in range(20))
    for j, (label, value, status) in enumerate(zip(labels, report.values, report.statuses, strict=True)):
        shifts, masses = smoothed.measure(j)
        if value is None:
            assert status == "unresolved"
            assert not shifts.any()
            continue
        values, gradients = columns(smoothed, j, label, shifts)
        assert abs(shifts).max() <= 0.5
        assert masses.sum() == pytest.approx(1)
        assert masses @ values - 0.5 == pytest.approx(value, abs=1e-5)
        assert abs(masses @ gradients).max() <= 0.05 + 1e-5
        assert status != "optimal" or value >= 0.5 - 1e-6, "here only the bound 1/2 shows optimality"


def test_a_linear_model_is_shifted_to_the_corner_of_the_support():
    weight = np.array([0.5, -1, 0.25, 2, -0.125])
    smoothed = osm.fit(linear(np.array([0 * weight, weight])), np.zeros((2, 5)), [1, 0], 0.5, 0.2, math.inf)
    assert smoothed.measure(0)[0][0] == pytest.approx(0.2 * np.sign(weight))
    assert smoothed.measure(1)[0][0] == pytest.approx(-0.2 * np.sign(weight))


def test_the_presmoothed_classifier_is_the_gaussian_average():
    smoothed = osm.fit(Apply(lambda z: z**2), [[0.0]], [1], sigma=0.5, max_shift=0, samples=40_000)
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    expected = weights @ (1 / (1 + np.exp(-((0.7 + 0.5 * nodes) ** 2)))) / weights.sum()
    assert float(smoothed.presmoothed(0)(torch.tensor([[0.7]]))[0, 1]) == pytest.approx(expected, abs=0.002)


def test_the_scan_finds_a_class_that_no_slope_leads_to():
    island = Apply(lambda z: 9 * torch.relu(1 - (z - 2).abs()) - 3)
    smoothed = osm.fit(island, [[0.0]], [1], sigma=0.1, max_shift=3, gradient_bound=math.inf)
    assert smoothed.measure(0)[0][0, 0] == pytest.approx(2, abs=0.1)


def test_a_scan_of_binding_rows_is_not_called_optimal_where_gradients_jump():
    def claims(activation):
        net = mlp(1, 8, 2, seed=2, activation=activation)
        report = osm.fit(net, np.linspace(-1, 1, 6)[:, None], [0, 1] * 3, 0.3, 1.0, 0.05, samples=8).report
        return {status for status, binding in zip(report.statuses, report.binding, strict=True) if binding}

    assert claims(torch.nn.Tanh) <= {"optimal", "infeasible"}
    assert {"local"} <= claims(torch.nn.ReLU) <= {"local", "unresolved", "limit"}


def test_among_optimal_shifts_a_short_one_is_taken():
    smoothed = osm.fit(linear([[0], [100]]), [[-1.0], [5.0]], [1, 1], sigma=0.01, max_shift=1000)
    # The confidence is within 1e-6 of 1 from about 0.145 on.
    assert 1.14 < smoothed.measure(0)[0][0, 0] < 1.35
    assert smoothed.measure(1)[0][0, 0] == 0
    assert smoothed.report.statuses == ("optimal", "optimal")


def test_rows_that_cannot_be_met_are_reported_and_give_no_shift():
    with pytest.warns(osm.SmoothingWarning, match="Raise gradient_bound"):
        smoothed = osm.fit(lin(), [[0.1, 0]], [1], sigma=0.5, max_shift=0.1, gradient_bound=0.01)
    assert (smoothed.report.statuses, smoothed.report.values) == (("infeasible",), (None,))
    assert not smoothed.measure(0)[0].any()


def test_a_bound_of_zero_balances_the_gradient():
    smoothed = osm.fit(bump(), [[0.5]], [1], sigma=0.3, max_shift=1, gradient_bound=0)
    shifts, masses = smoothed.measure(0)
    assert masses @ shifts[:, 0] == pytest.approx(-0.5, abs=0.02)  # Paired draws keep the peak at 0.


def test_the_default_bound_is_that_of_appendix_c_over_root_d():
    report = osm.fit(constant(), np.zeros((1, 3, 3)), [1], sigma=0.25, max_shift=0.1).report
    assert report.gradient_bound == pytest.approx(math.sqrt(2 / (math.pi * 0.25**2)) / 3)


def test_digits_gain_radius_without_losing_accuracy():
    net, smoothed, inputs, truth = fitted_digits()
    (labels, radii), (plain_labels, plain_radii) = (
        scheme.certify_many(inputs, n=2000, seed=0) for scheme in (smoothed, osm.gaussian(net, 0.25))
    )
    assert (radii * (labels == truth)).mean() >= 1.8 * (plain_radii * (plain_labels == truth)).mean()
    assert (labels == truth).sum() >= (plain_labels == truth).sum()
    assert not smoothed.is_anchor(inputs).any()
    assert smoothed.is_anchor(smoothed.anchors[::-1].astype(float)).all()

    report = smoothed.report
    no_shift, *others = report.validation
    acceptable = [candidate for candidate in others if candidate.accuracy >= no_shift.accuracy - 0.01]
    assert report.accuracy_allowance == 0.01, "the network was trained on these anchors"
    assert no_shift.max_shift == 0
    assert report.max_shift == max(acceptable, key=lambda candidate: candidate.average_radius).max_shift
    assert len(report.statuses) == 400
    assert "chosen by validation" in str(smoothed)


def test_no_shift_is_chosen_where_shifts_only_memorise_wrong_labels():
    # An anchor that were scored with its own shift, or its duplicate's, would make shifts look good.
    net = linear([[0] * 20, [4] + [0] * 19])
    inputs, labels = labelled(net, 60, 20)
    labels[::4] ^= 1
    smoothed = osm.fit(net, np.tile(inputs, (2, 1)), np.tile(labels, 2), sigma=0.5, samples=8)
    assert (smoothed.report.max_shift, smoothed.report.validation_inputs) == (0, 60)
    assert smoothed.report.accuracy_allowance == 0
    results = [s.certify_many(inputs[:5], n=200, seed=0) for s in (smoothed, osm.gaussian(net, 0.5))]
    np.testing.assert_array_equal(*results)


def test_a_larger_radius_is_not_bought_with_accuracy():
    # The network tells the classes apart by x1, by a narrow margin. Nearness is decided by x2, where each
    # far-apart cluster holds mostly one class: following it gives large radii, and loses the minority.
    random = np.random.RandomState(0)
    cluster = np.arange(200) % 2
    labels = np.where(random.rand(200) < 0.85, cluster, 1 - cluster)
    inputs = np.column_stack([0.3 * labels - 0.15, 30.0 * cluster, 3 * random.randn(200, 6)])
    smoothed = osm.fit(linear([[0] * 8, [20] + [0] * 7]), inputs, labels, sigma=0.25, samples=16)
    by_shift = {candidate.max_shift: candidate for candidate in smoothed.report.validation}
    chosen, widest = by_shift[smoothed.report.max_shift], by_shift[0.5]
    assert widest.average_radius > chosen.average_radius
    assert widest.accuracy < 0.9 < 0.99 <= chosen.accuracy


def test_the_network_never_sees_more_than_a_batch():
    net = Recorder(mlp(5, 8, 4))
    osm.fit(net, *labelled(net.net, 40, 5), samples=8, batch_size=30, max_shift=0.3, gradient_bound=0.2)
    assert max(map(len, net.batches)) == 30


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_fit_works_where_the_caller_has_turned_gradients_off(mode):
    net = mlp(4, 3)
    inputs, labels = labelled(net, 5, 4)
    expected = osm.fit(net, inputs, labels, max_shift=0.5)
    with mode():
        assert osm.fit(net, torch.tensor(inputs), labels, max_shift=0.5).fingerprint == expected.fingerprint


def test_probabilities_give_the_scheme_of_their_logits():
    net = mlp(4, 3).double()
    inputs, labels = labelled(net, 5, 4)
    softmax = torch.nn.Sequential(net, torch.nn.Softmax(1))
    expected = osm.fit(net, inputs, labels, max_shift=0.5).report.values
    found = osm.fit(softmax, inputs, labels, max_shift=0.5, outputs="probabilities").report.values
    assert found == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    "misplace", [lambda y: (y + 1) % 10, lambda y: (y - 1) % 10, lambda y: np.roll(y, 1)]
)
def test_shifted_labels_draw_a_warning(misplace):
    net = mlp(10, 10)
    inputs, labels = labelled(net, 30, 10)
    with pytest.warns(osm.SmoothingWarning, match="labels look shifted"):
        osm.fit(net, inputs, misplace(labels), max_shift=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": [10, 0]}, "Label 10 is not a class"),
        ({"labels": [0.5, 0]}, "Label 0.5"),
        ({"labels": [1]}, "2 inputs, but the labels have shape"),
        ({"labels": np.eye(10)[:2]}, "one-hot"),
        ({"inputs": np.empty((0, 3)), "labels": []}, "at least one anchor"),
        ({"inputs": [[0, 0, 0], [0, np.nan, 0]]}, "Input 1 holds NaN"),
        ({"inputs": np.ones((2, 4))}, "failed on a batch"),
        ({"max_shift": -1}, "max_shift must be"),
        ({"gradient_bound": -1}, "gradient_bound must be"),
        ({"samples": 0}, "samples must be"),
        ({"net": Apply(lambda x: 2 * x.detach())}, "detached"),
        ({"net": Apply(lambda x: torch.where(x > 0, 2 * x.sqrt(), x)), "max_shift": 1}, "gradient .* is NaN"),
    ],
)
def test_bad_input_is_named(changes, message):
    arguments = {"net": mlp(3, 10), "inputs": np.eye(3)[:2], "labels": [0, 1]}
    with pytest.raises(osm.SmoothingError, match=message):
        osm.fit(**(arguments | changes))
