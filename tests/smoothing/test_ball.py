"""The ball-wide program, and the branch and bound that verifies it."""

import math

import numpy as np
import pytest
import torch
from scipy.special import expit
from smoothing.paper_networks import Apply, bump, linear, random_network
from torch import nn

import optimal_smoothing as osm
import pyomo_sip as sip

LINE = sip.Interval(-1, 1)
# The logit of `bump` has slope 16 |z|, and the sigmoid's slope times that stays below this.
BUMP_SLOPE = 4.1


@pytest.mark.parametrize(("norm", "slope"), [(1, 4), (2, 5), (math.inf, 7)])
@pytest.mark.parametrize("given", [False, True])
def test_the_distance_to_a_half_plane_is_bracketed(norm, slope, given):
    options = {"limit": 3, "norm": norm, "lipschitz": slope / 4 if given else None}
    shift = sip.Atoms(np.array([[1.0, 0.0]]), np.ones(1))
    distance = osm.boundary_distance(linear([[3, 4]]), [0, 0.5], 1, shift, **options)
    assert 0.998 * 5 / slope <= distance.lower <= 5 / slope <= distance.upper <= 1.002 * 5 / slope
    assert np.dot([3, 4], distance.point) + 3 <= 1e-12


def test_the_bracket_stays_true_at_a_limit_a_budget_and_a_wrong_label():
    net = linear([[3, 4]])
    near = osm.boundary_distance(net, [0, 1.25], 1, limit=0.5)
    assert (near.lower, near.upper, near.point) == (0.5, math.inf, None)
    cut = osm.boundary_distance(net, [0, 1.25], 1, limit=3, max_boxes=30)
    assert cut.lower < 0.9 and cut.upper >= 1
    wrong = osm.boundary_distance(net, [0, 1.25], 0, limit=3)
    assert (wrong.lower, wrong.upper) == (0, 0)


def test_a_speck_of_another_class_is_found():
    speck = Apply(lambda z: 1000 * ((z - torch.tensor([0.6, 0.8])).abs().sum(dim=1) - 1e-4))
    distance = osm.boundary_distance(speck, [0, 0], 1, limit=2)
    assert 0.998 <= distance.lower <= 1 - 0.8e-4 <= distance.upper <= 1 + 1e-4


@pytest.mark.parametrize("seed", range(4))
def test_no_point_of_a_fine_grid_is_nearer_than_the_lower_bound(seed):
    net, random = random_network(seed, nn.ReLU, (2, 8, 3)), np.random.default_rng(seed)
    measure = sip.Atoms(random.normal(size=(3, 2)), random.dirichlet(np.ones(3)))
    grid = np.array(np.meshgrid(*[np.linspace(-4, 4, 201)] * 2)).reshape(2, -1).T
    classes = osm.smoothed_probabilities(net, grid, measure).argmax(axis=1)
    y = classes[len(grid) // 2]
    nearest = np.linalg.norm(grid[classes != y], axis=1).min(initial=4)
    assert nearest - 0.06 <= osm.boundary_distance(net, [0, 0], y, measure, limit=4).lower <= nearest


@pytest.mark.parametrize(("norm", "slope"), [(1, 0.4), (2, 0.5), (math.inf, 0.7)])
def test_the_direct_form_of_a_logistic_model_shifts_and_attacks_along_the_normal(norm, slope):
    weights = np.array([0.3, 0.4], dtype=np.float32)
    solution = osm.solve_ball(
        linear([[0.3, 0.4]]), [0, 0], 1, sip.Box([(-1, 1)] * 2), 0.5, norm=norm, tol=1e-7
    )
    assert solution.result.status == "optimal"
    assert solution.result.objective == pytest.approx(expit(0.7 - 0.5 * slope), abs=1e-6)
    assert solution.atoms.masses @ solution.atoms.points == pytest.approx([1, 1], abs=1e-4)
    assert solution.attack.masses @ solution.attack.points @ weights == pytest.approx(-0.5 * slope, abs=1e-4)
    assert solution.claimed_radius == solution.verified_radius == 0.5


def test_no_shift_does_better_than_the_value_against_the_attack():
    solution = osm.solve_ball(bump(), [0], 1, LINE, 1.3, lipschitz=BUMP_SLOPE)
    value, inputs = solution.result.objective, np.linspace(-1, 1, 2001)
    assert solution.attack.masses.sum() == pytest.approx(1)
    assert osm.smoothed_probabilities(bump(), inputs, solution.attack)[:, 1].max() <= value + 1e-3
    assert osm.smoothed_probabilities(bump(), 1.3 * inputs, solution.atoms)[:, 1].min() >= value - 1e-3


def test_a_ball_that_no_measure_can_hold_is_not_claimed():
    solution = osm.solve_ball(linear([[1]]), [0], 1, LINE, 1.5)
    assert solution.result.objective == pytest.approx(expit(-0.5), abs=1e-4)
    assert solution.claimed_radius == 0
    assert 0.998 <= solution.verified_radius <= 1


def test_the_papers_form_repairs_the_nominal_radius():
    # At x alone, C = 1 would promise 0.4997 on any ball. On this one the rows bind, and the promise holds.
    solution = osm.solve_ball(bump(), [0], 1, LINE, 1.0, gradient_bound=1.0, lipschitz=BUMP_SLOPE)
    inputs = np.linspace(-1, 1, 2001)
    g = osm.smoothed_probabilities(bump(), inputs, solution.atoms)[:, 1]
    assert np.abs(np.gradient(g, inputs)).max() == pytest.approx(1, abs=5e-3)
    assert solution.claimed_radius == pytest.approx(g[1000] - 0.5)
    assert 0 < solution.claimed_radius <= solution.verified_radius
    assert (g[np.abs(inputs) < solution.verified_radius] > 0.5).all()
    assert solution.attack is None


def test_the_dual_of_the_ball_model_has_its_value():
    model = osm.ball_model(bump(), [0], 1, LINE, 0.9)
    assert sip.solve(sip.dualize(model), tol=1e-7).objective == pytest.approx(expit(8 * 0.19), abs=1e-6)


def test_verification_needs_a_true_bound():
    with pytest.raises(osm.SmoothingError, match=r"'pow'.*lipschitz="):
        osm.solve_ball(bump(), [0], 1, LINE, 0.5)
    in_l1 = osm.lipschitz_bounds(linear([[3, 4]]), 2, norm=1)
    with pytest.raises(osm.SmoothingError, match="in norm 1"):
        osm.boundary_distance(linear([[3, 4]]), [1, 1], 1, limit=1, lipschitz=in_l1)
