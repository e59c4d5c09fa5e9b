"""The deterministic scheme of Section 4.2 and the closed-form radii."""

import math

import numpy as np
import pytest
import torch
from scipy.special import expit
from scipy.stats import norm as normal
from smoothing.paper_networks import linear, random_network
from torch import nn

import optimal_smoothing as osm
import pyomo_sip as sip

NORMS = [1, 2, math.inf]
STAY = sip.Atoms(np.zeros((1, 2)), np.ones(1))


def point_mass(*shift):
    return sip.Atoms(np.array([shift], dtype=float), np.ones(1))


def test_theorem_1_gives_the_distance_to_a_half_plane():
    distances, sigma = np.array([0.3, 1.2, -0.5]), 0.7
    p = normal.cdf(distances / sigma)
    assert osm.gaussian_radius(np.c_[1 - p, p], 1, sigma) == pytest.approx([0.3, 1.2, 0])


def test_propositions_1_and_2_and_the_nominal_radius():
    g = [[0.6, 0.3, 0.1], [0.4, 0.35, 0.25], [0.6, 0.3, 0.1]]
    assert osm.margin_radius(g, [0, 0, 1], 0.5) == pytest.approx([0.3, 0.05, 0])
    assert osm.confidence_radius(g, [0, 0, 1], 0.5) == pytest.approx([0.2, 0, 0])
    assert osm.nominal_radius([0.25, -0.1, -math.inf], 0.5) == pytest.approx([0.5, 0, 0])
    assert osm.margin_radius(g[0], 0, 0) == math.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: osm.margin_radius([2.0, -3.0], 0, 1), "summing to 1"),
        (lambda: osm.margin_radius([0.5, 0.5], 2, 1), "Label 2"),
        (lambda: osm.gaussian_radius([0.5, 0.5], 0, -1), "sigma"),
        (lambda: osm.nominal_radius(0.9, 1), "at most 1/2"),
        (lambda: osm.ShepardScheme(linear([[1, 0]]), [[0, 0], [0, 0]], [STAY] * 2), "0 and 1 coincide"),
        (lambda: osm.ShepardScheme(linear([[1, 0]]), [[0, 0], [1, 0]], [STAY]), "as many measures"),
        (lambda: osm.ShepardScheme(linear([[1, 0]]), [[0, 0]], [point_mass(1)]), "not finite shifts"),
        (lambda: osm.ShepardScheme(linear([[1, 0]]), [[0, 0]], [STAY], norm=3), "norm must be"),
        (lambda: osm.ShepardScheme(linear([[1, 0]]), [[0, 0]], [STAY]).certify([1, 2, 3]), "anchors' shape"),
        (
            lambda: osm.smoothed_probabilities(linear([[1]]), [0], sip.Atoms(np.ones(2), np.ones(2))),
            "sum is 2",
        ),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(osm.SmoothingError, match=message):
        call()


def test_plain_weights_are_inverse_squared_distances_and_interpolate():
    scheme = osm.ShepardScheme(linear([[1, 0]]), [[3, 0], [-3, 0]], [point_mass(-5, 0), point_mass(4, 0)])
    inputs = [[3, 0], [-3, 0], [1, 0]]
    assert scheme.weights(inputs) == pytest.approx(np.array([[1, 0], [0, 1], [0.8, 0.2]]))
    expected = [expit(-2), expit(1), 0.8 * expit(-4) + 0.2 * expit(5)]
    assert scheme.probabilities(inputs)[:, 1] == pytest.approx(expected)
    assert [scheme.predict(x) for x in inputs] == [0, 1, 0]


def test_fading_weights_leave_the_base_classifier_beyond_their_reach():
    scheme = osm.ShepardScheme(linear([[1, 0]]), [[3, 0]], [point_mass(-5, 0)], reach=2)
    inputs = [[3, 0], [3, 1], [3, 2], [-40, 0]]
    assert scheme.weights(inputs)[:, 0] == pytest.approx([1, 0.5, 0, 0])
    assert scheme.probabilities(inputs)[[0, 2, 3], 1] == pytest.approx(expit([-2, 3, -40]))


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("reach", [None, 0.2, 1.0, 5.0])
def test_the_weights_never_change_faster_than_k(norm, reach):
    random, net = np.random.default_rng(0), linear([[1, 0]])
    for count in (2, 3, 12):
        scheme = osm.ShepardScheme(
            net,
            anchors := random.normal(size=(count, 2)),
            [STAY] * count,
            reach=reach,
            norm=norm,
            lipschitz=1,
        )
        points = random.choice(anchors, 20_000) + random.normal(size=(20_000, 2)) * random.random((20_000, 1))
        steps = random.normal(size=points.shape) * 1e-6
        change = scheme.weights(points + steps) - scheme.weights(points)
        variation = np.abs(change).sum(axis=1) + np.abs(change.sum(axis=1))
        seen = (variation / np.linalg.norm(steps, norm, axis=1)).max()
        assert seen <= scheme.weight_lipschitz <= 6 * seen


@pytest.mark.parametrize(("norm", "slope"), [(1, 4), (2, 5), (math.inf, 7)])
def test_one_anchor_gives_proposition_1_with_the_networks_own_constant(norm, slope):
    scheme = osm.ShepardScheme(linear([[3, 4]]), [[0, 0]], [point_mass(1, 0)], norm=norm)
    assert scheme.lipschitz == pytest.approx(slope / 4)
    label, radius = scheme.certify([-1, 0.001])
    # Near its middle the sigmoid is as steep as the bound, so the radius is nearly the true distance.
    assert label == 1
    assert 0.9999 * 0.004 / slope < radius <= 0.004 / slope


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("reach", [None, 1.5])
def test_no_input_inside_a_certified_ball_gets_another_class(norm, reach):
    random = np.random.default_rng(1)
    # The network is nearly flat and the shifts are long, so the weights make the boundary, and K counts.
    net = linear([[0.01, 0], [-0.01, 0], [0, 0.01]])
    measures = [sip.Atoms(500 * random.normal(size=(2, 2)), np.array([0.9, 0.1])) for _ in range(4)]
    scheme = osm.ShepardScheme(net, [[1, 1], [1, -1], [-1, 1], [-1, -1]], measures, reach=reach, norm=norm)
    inputs, directions = random.uniform(-2, 2, (300, 2)), random.normal(size=(40, 1, 2))
    labels, radii = scheme.certify_many(inputs)
    directions /= np.linalg.norm(directions, norm, axis=2, keepdims=True)

    def changed(radii):
        edges = (inputs + radii[:, None] * directions).reshape(-1, 2)
        return (scheme.certify_many(edges)[0].reshape(40, -1) != labels).any()

    assert not changed(radii)
    assert changed(radii * scheme.lipschitz / scheme.base_lipschitz)


def test_a_layer_without_a_bound_needs_the_users_constant():
    net = nn.Sequential(nn.LayerNorm(3), random_network(0, sizes=(3, 2)))
    stay = sip.Atoms(np.zeros((1, 3)), np.ones(1))
    with pytest.raises(osm.SmoothingError, match="LayerNorm"):
        osm.ShepardScheme(net, [[0, 0, 0]], [stay])
    x = torch.tensor([1.0, 2.0, 4.0])
    g = net(x).softmax(0).tolist()
    scheme = osm.ShepardScheme(net, [[0, 0, 0]], [stay], lipschitz=500)
    assert scheme.certify(x) == (np.argmax(g), pytest.approx(abs(g[0] - g[1]) / 1000, rel=1e-5))


def test_a_probability_that_rounded_to_one_gives_a_finite_gaussian_radius():
    g = torch.tensor([0.0, 20.0]).softmax(0)
    assert g[1] == 1
    assert osm.gaussian_radius(g, 1, sigma=1) == pytest.approx(normal.isf(np.exp(-20)))
