"""Certificates against the truth: closed forms, the edge of a ball, and an attack."""

import warnings

import numpy as np
import pytest
import torch
from scipy import stats
from smoothing.paper_networks import Apply, linear
from smoothing.scheme_networks import fitted_digits, fitted_plane, labelled, lin

import optimal_smoothing as osm


def not_above(failures, trials, rate):
    return stats.binomtest(int(failures), trials, rate, alternative="greater").pvalue > 0.001


@pytest.fixture(scope="module")
def moved_boundary():
    """A scheme that moves the boundary of LIN from x1 = 0 to x1 = -1.2, midway between its two anchors."""
    smoothed = osm.fit(linear([[-9, 0], [9, 0]]), [[-2, 0], [-0.4, 0]], [0, 1], sigma=0.5, max_shift=3)
    assert smoothed.measure(1)[0][0, 0] > 1.2
    return smoothed


def test_radii_on_a_half_plane_overstate_no_more_often_than_alpha(moved_boundary):
    # Were the shift chosen at x and not at x + noise, the second scheme would claim far more than 0.3.
    for smoothed, x in (osm.gaussian(lin(), 0.5), [0.3, 0]), (moved_boundary, [-0.9, 0]):
        labels, radii = smoothed.certify_many([x] * 1000, n0=20, n=400, alpha=0.1, seed=0)
        failures = ((labels == 0) | (radii > 0.3)).sum()
        assert not_above(failures, 1000, 0.1)
        assert failures > 50, "a bound that never fails wastes its alpha"


def test_early_stopping_overstates_no_more_often_than_alpha():
    smoothed = osm.gaussian(lin(), 1.0)
    options = {"n": 2000, "alpha": 0.1, "batch_size": 2000}
    runs = [smoothed.certify_at_least([0.5, 0], 0.5001, seed=seed, **options) for seed in range(400)]
    assert not_above(sum(label != osm.ABSTAIN for label, _ in runs), 400, 0.1)
    assert all(
        smoothed.certify_at_least([0.5, 0], 0.3, seed=seed, **options).label == 1 for seed in range(20)
    )


def test_predict_gives_the_minority_class_no_more_often_than_alpha():
    outcomes = osm.gaussian(lin(), 1.0).predict_each([[1e-4, 0]] * 1000, n=50, alpha=0.1, seed=0)
    assert not_above(sum(outcome.label == 0 for outcome in outcomes), 1000, 0.05)


def test_the_edge_of_a_certified_ball_keeps_its_class():
    net, smoothed = fitted_plane()
    inputs, _ = labelled(net, 40, 2, seed=7)
    labels, radii = smoothed.certify_many(inputs, n=2000, alpha=0.01, seed=0)
    inputs, labels, radii = inputs[radii > 0], labels[radii > 0], radii[radii > 0]
    circle = np.exp(2j * np.pi * np.arange(12) / 12).view(float).reshape(12, 2)

    def other_classes(scale):
        edge = (inputs[:, None] + scale * radii[:, None, None] * circle).reshape(-1, 2)
        found = np.array([o.label for o in smoothed.predict_each(edge, n=500, alpha=0.01, seed=1)])
        return ((found != labels.repeat(12)) & (found != osm.ABSTAIN)).mean()

    assert len(inputs) > 30
    assert other_classes(1) <= 0.02 < other_classes(2)


def test_shifts_are_drawn_with_their_masses():
    # The slope near the boundary breaks the bound, so it is diluted with the flat side of class 0.
    smoothed = osm.fit(Apply(lambda z: 8 * z), [[-1.0]], [1], sigma=0.25, max_shift=1.4, gradient_bound=0.4)
    shifts, masses = smoothed.measure(0)
    assert len(masses) == 2
    assert masses.min() > 0.1
    share = masses @ stats.norm.cdf((-0.9 + shifts[:, 0]) / 0.25)
    _, radius = smoothed.certify([-0.9], n=400_000, alpha=0.5, batch_size=50_000, seed=0)
    assert stats.norm.cdf(radius / 0.25) == pytest.approx(share, abs=0.003)


def test_shifts_fade_with_the_distance_from_the_anchors(moved_boundary):
    baseline = osm.gaussian(lin(), 0.5)
    assert moved_boundary.certify([-0.4, 50], n=2000, seed=0) == baseline.certify([-0.4, 50], n=2000, seed=0)
    # Class 1 needs the shift here, and gets it less and less often.
    labels, radii = moved_boundary.certify_many([[-0.5, y] for y in (0, 3, 3.6, 5, 9)], n=5000, seed=0)
    assert labels.tolist() == [1, 1, 1, 0, 0]
    assert (np.diff(np.where(labels == 1, radii, -radii)) < 0).all()


def test_a_gradient_attack_on_digits_finds_nothing_inside_a_certified_ball():
    net, smoothed, inputs, _ = fitted_digits()
    labels, radii = smoothed.certify_many(inputs[:30], n=2000, seed=0)
    kept = radii > 0
    inputs, labels, radii = inputs[:30][kept], torch.tensor(labels[kept]), torch.tensor(radii[kept]).float()
    anchors = torch.tensor(smoothed.anchors)
    measures = map(smoothed.measure, range(len(anchors)))
    shifts = torch.tensor(np.array([masses @ shifts for shifts, masses in measures])).float()
    generator = torch.Generator().manual_seed(0)

    def flipped(budget):
        """Projected descent on the smoothed confidence, through a softened choice of the nearest anchor."""
        delta = torch.zeros_like(inputs)
        for step in range(25):
            delta.requires_grad_()
            z = (inputs + delta)[:, None] + 0.25 * torch.randn(len(inputs), 64, 64, generator=generator)
            weights = (4 * (z @ anchors.T - anchors.square().sum(1) / 2)).softmax(dim=2)
            confidence = net(z + weights @ shifts).softmax(dim=2).mean(dim=1)[range(len(inputs)), labels]
            (slope,) = torch.autograd.grad(confidence.log().sum(), delta)
            delta = delta.detach() - budget * 0.9**step / 2 * torch.nn.functional.normalize(slope, eps=1e-30)
            delta *= (budget / delta.norm(dim=1, keepdim=True)).clamp(max=1)
        found = torch.tensor([o.label for o in smoothed.predict_each(inputs + delta, n=2000, seed=1)])
        return int(((found != labels) & (found != osm.ABSTAIN)).sum())

    assert len(inputs) >= 25
    assert flipped(radii[:, None]) == 0
    assert flipped(2 * radii[:, None]) > len(inputs) / 2, "the attack must work outside the balls"


def test_the_shift_is_read_at_the_noisy_input_far_from_the_anchors_centre_too():
    # Beside an unscaled feature, float32 keeps no digit of a squared distance that is formed by expansion.
    anchors = [[x1, x2] for x2 in (2e4, -2e4) for x1 in (-2, -0.4)]
    smoothed = osm.fit(linear([[-9, 0], [9, 0]]), anchors, [0, 1, 0, 1], sigma=0.5, max_shift=3)
    offsets = np.array([-0.6, -0.3, 0.3, 0.6])
    labels, radii = smoothed.certify_many([[offset - 1.2, 2e4] for offset in offsets], n=5000, seed=0)
    assert labels.tolist() == [0, 0, 1, 1]
    assert (radii <= abs(offsets)).all()
    assert (radii > abs(offsets) - 0.1).all()


def test_inputs_that_float32_cannot_resolve_beside_sigma_draw_a_warning():
    x = [2**24 + 0.6, 0]
    with pytest.warns(osm.SmoothingWarning, match="radius may be too large"):
        osm.gaussian(lin(), 0.1).certify(x, n=100)
    with warnings.catch_warnings(action="error"):
        assert osm.gaussian(lin().double(), 0.1).certify(x, n=100)[0] == 1
