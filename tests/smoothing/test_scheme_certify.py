"""certify, predict and their kin: what users' models and options do to them."""

import random

import numpy as np
import pytest
import torch
from scipy import stats
from smoothing.paper_networks import Apply
from smoothing.scheme_networks import Recorder, constant, fitted_plane, labelled, lin, mlp
from torch import nn

import optimal_smoothing as osm


def test_the_radius_approaches_the_distance_to_a_half_plane_from_below():
    for sigma in (0.25, 1.0):
        label, radius = osm.gaussian(lin(), sigma).certify([-0.4, 7.0], seed=0)
        assert (type(label), type(radius), label) == (int, float, 0)
        assert 0.4 - 0.04 * sigma < radius <= 0.4


def test_the_radius_is_the_clopper_pearson_bound_on_the_estimation_draws_alone():
    net = Recorder(lin())
    _, radius = osm.gaussian(net, 0.5).certify([0.3, 0], n0=100, n=1001, alpha=0.01, batch_size=100, seed=0)
    assert max(map(len, net.batches)) == 100
    draws = torch.cat(net.batches)
    assert len(draws) == len(draws.unique(dim=0)) == 1101
    hits = int((draws[100:, 0] > 0).sum())
    share = stats.binomtest(hits, 1001, alternative="greater").proportion_ci(0.99).low
    assert radius == pytest.approx(0.5 * stats.norm.ppf(share), rel=1e-9)


def test_radii_are_in_the_units_of_the_inputs():
    net = lin().double()
    _, radius = osm.gaussian(net, 0.5).certify([0.3, 0.1], n=5000, seed=0)
    _, scaled = osm.gaussian(Apply(lambda x: net(x / 255)), 127.5).certify([76.5, 25.5], n=5000, seed=0)
    assert scaled == pytest.approx(255 * radius, rel=1e-3)


def test_a_constant_model_has_a_finite_radius():
    assert osm.gaussian(constant(), 2.0).certify([0.0]) == (1, pytest.approx(2 * 3.811457, abs=2e-6))


def test_an_input_on_the_boundary_abstains():
    smoothed = osm.gaussian(lin(), 0.5)
    assert smoothed.certify([0, 0], n=2000, seed=0) == (osm.ABSTAIN, 0.0) == (-1, 0.0)
    assert smoothed.predict([0, 0], seed=0) == osm.ABSTAIN


def test_too_few_draws_abstain_and_say_how_many_are_needed():
    smoothed = osm.gaussian(constant(), 1.0)
    with pytest.warns(osm.SmoothingWarning, match="n = 10 is too small ever to answer.*n >= 11"):
        assert smoothed.predict([0.0], n=10) == osm.ABSTAIN
    with pytest.warns(osm.SmoothingWarning, match="n >= 10"):
        assert smoothed.certify([0.0], n=9) == (osm.ABSTAIN, 0.0)
    assert smoothed.predict([0.0], n=11) == smoothed.certify([0.0], n=10)[0] == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_noise_is_gaussian_independent_and_not_clipped(dtype):
    net = Recorder(constant())
    osm.gaussian(net, 0.5).predict(torch.zeros(1, 3, 3, dtype=dtype), n=40_000, seed=0)
    draws = torch.cat(net.batches).flatten(1).numpy() / 0.5
    assert draws.min() < -4
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.001
    assert stats.kstest(np.square(draws).sum(axis=1), stats.chi2(9).cdf).pvalue > 0.001
    for values in (draws, draws**2):
        pairs = np.hstack([values[1:], values[:-1]])
        assert np.abs(np.corrcoef(pairs.T) - np.eye(18)).max() < 4.5 / 200


def test_one_output_is_two_classes():
    smoothed = osm.gaussian(Apply(lambda x: x[:, :1]), 0.5)
    labels, radii = smoothed.certify_many([[0.4, 0], [-0.4, 0]], n=20_000, seed=0)
    assert labels.tolist() == [1, 0]
    assert radii == pytest.approx([0.385, 0.385], abs=0.015)


def test_nan_is_an_error_even_if_few_draws_meet_it():
    with pytest.raises(osm.SmoothingError, match="NaN"):
        osm.gaussian(Apply(torch.log), 1.0).certify([3.5, 3.5], seed=0)


def test_logits_and_probabilities_are_not_confused():
    with pytest.raises(osm.SmoothingError, match="probabilities"):
        osm.gaussian(lin(), 0.5, outputs="probabilities").predict([1, 0])
    softmax = nn.Sequential(lin(), nn.Softmax(1))
    with pytest.warns(osm.SmoothingWarning, match="look like probabilities"):
        osm.gaussian(softmax, 0.5).predict([1, 0])
    with pytest.warns(osm.SmoothingWarning, match="look like probabilities"):
        osm.fit(softmax, [[1, 0]], [1], max_shift=0.1)


def test_a_model_in_train_mode_gives_the_eval_result_and_is_left_as_it_was():
    net = nn.Sequential(mlp(4, 6), nn.BatchNorm1d(6), nn.Dropout(), mlp(6, 3)).eval()
    inputs, labels = labelled(net, 6, 4)

    def run():
        schemes = osm.gaussian(net, 0.3), osm.fit(net, inputs, labels, 0.3, max_shift=0.1, samples=8)
        return [scheme.certify_many(inputs, n=300, seed=0) for scheme in schemes]

    expected = run()
    net.train()
    net[0][0].weight.grad = torch.ones(6, 4)
    state = {name: value.clone() for name, value in net.state_dict().items()}
    np.testing.assert_array_equal(run(), expected)
    assert all(layer.training for layer in net.modules())
    assert all(torch.equal(value, state[name]) for name, value in net.state_dict().items())
    first, *others = net.parameters()
    assert torch.equal(first.grad, torch.ones(6, 4))
    assert all(p.grad is None and p.requires_grad for p in others)


@pytest.mark.parametrize("shape", [(2,), (784,), (1, 28, 28), (3, 32, 32)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_shapes_and_types(shape, dtype):
    size = int(np.prod(shape))
    net = nn.Sequential(nn.Flatten(), mlp(size, 2, scale=size**-0.5)).to(dtype)
    inputs, labels = labelled(net, 3, *shape)
    weight, bias = (np.diff(p.detach().numpy(), axis=0)[0] for p in net.parameters())
    distance = abs(inputs[0].ravel() @ weight + bias) / np.linalg.norm(weight)
    label, radius = osm.gaussian(net, distance).certify(inputs[0], n=1000, seed=0)
    assert label == labels[0]
    assert 0.7 * distance < radius <= distance
    fitted = osm.fit(net, torch.tensor(inputs), labels, distance, max_shift=distance, samples=4)
    assert fitted.measure(0)[0].shape[1:] == shape
    assert fitted.predict(torch.tensor(inputs[0], dtype=torch.float32), n=200, seed=0) == labels[0]


def test_half_precision_does_not_round_the_input_before_the_noise_is_added():
    # bfloat16 rounds 257.25 to 258 and turns to class 1 at 257.
    net = nn.Sequential(mlp(1, 1)).to(torch.bfloat16)
    net[0][0].weight.data.fill_(1), net[0][0].bias.data.fill_(-256)
    label, radius = osm.gaussian(net, 0.5).certify([257.25], n=5000, seed=0)
    assert label == 1
    assert 0.2 < radius <= 0.25


def test_a_seed_fixes_the_result_and_global_random_state_is_untouched():
    net, plain = mlp(70, 3, scale=0.2), osm.gaussian(lin(), 1)
    inputs, labels = labelled(net, 8, 70)
    states = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
    first, second = (osm.fit(net, inputs, labels, max_shift=0.1, samples=4, seed=5) for _ in range(2))
    assert first.fingerprint == second.fingerprint
    assert first.fingerprint != osm.fit(net, inputs, labels, max_shift=0.1, samples=4, seed=6).fingerprint
    assert first.certify(inputs[0], n=500, seed=1) == second.certify(inputs[0], n=500, seed=1)
    assert len({plain.certify([0.5, 0], n=5000) for _ in range(6)}) > 1
    assert torch.equal(torch.get_rng_state(), states[0])
    assert (np.random.get_state()[1] == states[1]).all()
    assert random.getstate() == states[2]


def test_no_two_stages_see_the_same_noise_under_one_seed():
    net, x, seen = Recorder(constant().double()), np.zeros(4), []

    def stage(run):
        net.batches.clear()
        result = run()
        seen.append({tuple(row) for row in torch.cat(net.batches).abs().tolist()} - {(0.0,) * 4})
        return result

    smoothed = stage(lambda: osm.fit(net, [x], [1], seed=0))
    stage(lambda: smoothed.certify_many([x, x], n=100, seed=0))
    stage(lambda: smoothed.certify_many([x, x], n=100, seed=0, share_noise=True))
    stage(lambda: smoothed.predict(x, n=100, seed=0))
    assert [len(draws) for draws in seen[1:]] == [400, 200, 100]
    assert len(seen[0]) >= 500 + 32
    assert len(set.union(*seen)) == sum(map(len, seen))


@pytest.mark.parametrize("share_noise", [False, True])
def test_a_subset_of_positions_gets_the_results_of_the_whole_run(share_noise):
    net, smoothed = fitted_plane()
    inputs, _ = labelled(net, 40, 2, seed=1)
    options = {"n": 300, "seed": 2, "share_noise": share_noise}
    labels, radii = smoothed.certify_many(inputs, **options)
    some = [37, 3, 20]
    outcomes = list(smoothed.certify_each(inputs, some, batch_size=77, **options))
    assert [outcome[:3] for outcome in outcomes] == [(p, labels[p], radii[p]) for p in some]
    predicted = [outcome.label for outcome in smoothed.predict_each(inputs, **options)]
    assert [o.label for o in smoothed.predict_each(inputs, some, **options)] == [predicted[p] for p in some]
    assert all(p == c or osm.ABSTAIN in (p, c) for p, c in zip(predicted, labels, strict=True))


def test_outcomes_arrive_as_they_finish():
    net = Recorder(lin())
    next(osm.gaussian(net, 1).certify_each(np.ones((50, 2)), n0=10, n=90))
    assert sum(map(len, net.batches)) == 100


def test_no_inputs_give_no_results():
    labels, radii = osm.gaussian(lin(), 1).certify_many(np.empty((0, 2)))
    assert labels.shape == radii.shape == (0,)


def test_progress_is_shown_on_request_only(capsys):
    smoothed = osm.fit(lin(), [[1, 0]], [1], max_shift=0.1)
    smoothed.certify_many([[1, 0]], n=100)
    assert capsys.readouterr() == ("", "")
    osm.fit(lin(), [[1, 0]], [1], progress=True).certify_many([[1, 0]], n=100, progress=True)
    shown = capsys.readouterr().err
    assert all(title in shown for title in ("Solving", "Validating", "Certifying"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: osm.gaussian(lin(), 0), "sigma must be"),
        (lambda s: osm.gaussian(lin(), float("nan")), "sigma must be"),
        (lambda s: osm.gaussian(lin(), 1, device="cuda:99"), "cannot be used"),
        (lambda s: s.certify([0, 0], n=0), "n must be a whole number"),
        (lambda s: s.certify([0, 0], n0=2.5), "n0 must be"),
        (lambda s: s.certify([0, 0], alpha=1), "alpha must be"),
        (lambda s: s.predict([0, 0], batch_size=-1), "batch_size must be"),
        (lambda s: s.predict([0, 0], seed=-1), "seed must be"),
        (lambda s: s.predict([0, np.nan]), "The input holds NaN"),
        (lambda s: s.predict([0, 0, 0]), r"fitted on inputs of shape \(2,\)"),
        (lambda s: s.certify(np.zeros((5, 2))), "certify_many takes one per row"),
        (lambda s: s.certify_many([0, 0]), "one input per row"),
        (lambda s: s.certify_many([[0, 0], [np.inf, 0]]), "Input 1 holds"),
        (lambda s: s.certify_many([[0, 0]], executor=4), "executor must be"),
        (lambda s: s.certify_each([[0, 0]], [1]), "Position 1 is past"),
        (lambda s: s.certify_at_least([0, 0], -1), "radius must be"),
        (lambda s: osm.gaussian(lin(), 1).measure(0), "has no anchors"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(osm.SmoothingError, match=message):
        call(fitted_plane()[1])


def test_an_easy_input_reaches_a_radius_on_a_hundredth_of_the_draws():
    net = Recorder(lin())
    label, draws = osm.gaussian(net, 0.5).certify_at_least([1.5, 0], 0.5, seed=0)
    assert label == 1
    assert draws == sum(map(len, net.batches)) - 100 <= 1000


def test_a_radius_out_of_reach_is_given_up_early():
    smoothed = osm.gaussian(lin(), 0.5)
    label, draws = smoothed.certify_at_least([0.2, 0], 0.5, seed=0)
    assert label == osm.ABSTAIN
    assert draws <= 1000
    with pytest.warns(osm.SmoothingWarning, match="too small ever to certify 4 sigma"):
        assert smoothed.certify_at_least([9, 0], 2.0) == (osm.ABSTAIN, 0)


def test_early_stopping_still_reaches_the_largest_radius_of_its_budget():
    assert osm.gaussian(constant(), 1).certify_at_least([0.0], 3.8114) == (1, 100_000)


@pytest.mark.parametrize("wrap", [torch.tensor, np.array, np.float32, lambda number: torch.tensor([number])])
def test_options_may_be_tensors_or_numpy_numbers(wrap):
    options = {"n0": 10, "n": 1e3, "alpha": 0.125, "batch_size": 300, "seed": 3}
    wrapped = {name: wrap(value) for name, value in options.items()}
    expected = osm.gaussian(lin(), 0.5).certify([0.5, 0], **options)
    assert osm.gaussian(lin(), wrap(0.5)).certify([0.5, 0], **wrapped) == expected
