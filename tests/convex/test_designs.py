"""Convex terms of integrals: optimal designs, sparse recovery and variances."""

import math

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import assert_atoms, assert_optimal

import pyomo_sip as sip

CUBIC_POINTS = np.array([-1, -(0.2**0.5), 0.2**0.5, 1])


def probability(domain, **options):
    m = pyo.ConcreteModel()
    m.t = sip.Index(domain)
    m.mu = sip.Measure(m.t, **options)
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 1)
    return m


def design(degree, criterion, sense, half_width=1.0):
    m, powers = probability(sip.Interval(-half_width, half_width)), range(degree + 1)
    information = [[sip.integral(m.t ** (i + j), m.mu) for j in powers] for i in powers]
    m.goal = pyo.Objective(expr=criterion(information), sense=sense)
    return m


@pytest.mark.parametrize("width", [1e-3, 1, 1e3])
def test_a_d_optimal_cubic_design_is_its_four_points(width):
    m = design(3, sip.log_det, pyo.maximize, width)
    assert_optimal(sip.solve(m), math.log(16 / 3125) + 12 * math.log(width))
    assert_atoms(sip.Atoms(m.mu.atoms.points / width, m.mu.atoms.masses), CUBIC_POINTS, [0.25] * 4, 1e-8)


def test_a_d_optimal_line_has_the_value_zero_and_two_points():
    m = design(1, sip.log_det, pyo.maximize)
    assert_optimal(sip.solve(m), 0)
    assert_atoms(m.mu.atoms, [-1, 1], [0.5, 0.5], 1e-8)


def test_an_a_optimal_parabola_puts_half_its_runs_in_the_middle():
    m = design(2, sip.trace_inverse, pyo.minimize)
    assert_optimal(sip.solve(m), 8)
    assert_atoms(m.mu.atoms, [-1, 0, 1], [0.25, 0.5, 0.25], 1e-8)
    assert pyo.value(m.goal) == pytest.approx(8)


def test_an_a_optimal_cubic_design():
    """The value is CVXPY's, on 2,001 points."""
    result = sip.solve(m := design(3, sip.trace_inverse, pyo.minimize))
    assert (result.status, len(m.mu.atoms)) == ("optimal", 4)
    assert result.objective == pytest.approx(37.5203, rel=1e-5)


def test_the_dual_of_the_mass_row_is_the_number_of_parameters():
    """Kiefer and Wolfowitz's equivalence theorem."""
    m = design(3, sip.log_det, pyo.maximize)
    assert sip.solve(m).dual(m.mass) == pytest.approx(4, rel=1e-8)
    assert_optimal(sip.solve(sip.dualize(m)), math.log(16 / 3125))
    assert sip.check_duality(m).strong


def spikes(scale):
    pixels = np.linspace(0, 1, 50)
    image = np.exp(-((pixels[:, None] - [0.15, 0.4, 0.62, 0.85]) ** 2) / 0.005) @ [1, -0.8, 1.2, 0.6]
    image += 0.01 * np.random.default_rng(0).standard_normal(50)
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(0, 1))
    m.mu = sip.Measure(m.t, signed=True)
    blurred = [sip.integral(pyo.exp(-((m.t - p) ** 2) / 0.005), m.mu) for p in pixels]
    m.cost = pyo.Objective(
        expr=sip.sum_squares(blurred - scale * image) / 2 + 0.3 * scale * sip.total_variation(m.mu)
    )
    return m


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_four_spikes_come_back_as_four_atoms(scale):
    """The value comes from sliding four spikes by BFGS, and was checked by its dual certificate."""
    result = sip.solve(m := spikes(scale))
    assert (result.status, result.proved) == ("optimal", True)
    assert result.objective == pytest.approx(1.040367645 * scale**2, rel=1e-8)
    assert pyo.value(m.cost) == pytest.approx(result.objective, rel=1e-9)
    np.testing.assert_allclose(m.mu.atoms.points, [0.15, 0.4, 0.62, 0.85], atol=3e-3)
    assert np.sign(m.mu.atoms.masses).tolist() == [1, -1, 1, 1]


def least_variation():
    """Two moments of a dipole. No measure on [0, 1] has them with less variation than the dipole itself."""
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(0, 1))
    m.mu = sip.Measure(m.t, signed=True)
    m.moments = pyo.Constraint([0, 1], rule=lambda m, k: sip.integral(m.t**k, m.mu) == 3 * k)
    m.cost = pyo.Objective(expr=sip.total_variation(m.mu))
    return m


def test_a_total_variation_keeps_up_with_the_dual_and_the_grid():
    m = least_variation()
    assert_optimal(sip.solve(m), 6)
    assert_atoms(m.mu.atoms, [0, 1], [-3, 3])
    assert sip.verify(m).objective == pytest.approx(6)
    assert_optimal(sip.solve(sip.dualize(m)), 6)
    assert_optimal(sip.solve(pyo.TransformationFactory("sip.discretize").create_using(m, points=5)), 6)


def test_a_grid_holds_the_terms_of_integrals():
    m = design(2, sip.trace_inverse, pyo.minimize)
    m.spread = pyo.Constraint(expr=pyo.exp(sip.integral(m.t**2, m.mu)) <= math.exp(0.4))
    finite = pyo.TransformationFactory("sip.discretize").create_using(m, points=5)
    assert_optimal(sip.solve(finite), 2 / (0.4 * 0.6))


def test_the_variance_is_concave_however_it_is_spelled():
    m = probability(sip.Interval(0, 1))
    mean = sip.integral(m.t, m.mu)
    m.goal = pyo.Objective(
        expr=sip.integral(m.t**2, m.mu) - mean * (2 * mean + 1) + mean**2 + mean, sense=pyo.maximize
    )
    assert_optimal(sip.solve(m), 0.25)


def test_a_capped_density_takes_a_convex_term():
    m = probability(sip.Interval(0, 1), max_density=2)
    m.cost = pyo.Objective(expr=pyo.exp(sip.integral(m.t, m.mu)))
    assert_optimal(sip.solve(m), math.exp(0.25))


def test_integrals_may_stand_in_a_for_all_that_is_no_cone():
    m = probability(sip.Interval(0, 1))
    m.s, m.x = sip.Index(sip.Interval(0, 1)), pyo.Var()
    spread = sip.integral((m.s - m.t) ** 2, m.mu)
    m.cost, m.row = (
        pyo.Objective(expr=m.x),
        sip.ForAll(m.s, expr=pyo.exp(spread) + pyo.exp(2 * spread) <= m.x),
    )
    assert_optimal(sip.solve(m), math.exp(0.25) + math.exp(0.5))


@pytest.mark.parametrize("end", [10, None])
def test_a_measure_that_stands_in_no_finite_row(end):
    """A unit mass at 0 leaves no cost."""
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(0, end))
    m.mu = sip.Measure(m.t)
    mass, first, second = (sip.integral(f, m.mu) for f in (1, m.t, m.t**2))
    m.cost = pyo.Objective(expr=(mass - 1) ** 2 + first**2 + second)
    result = sip.solve(m)
    assert result.lower <= 0 <= result.upper
    assert result.status == "optimal" or end is None


def test_products_of_sums_are_symmetric_in_either_order():
    """The determinant is 9 times the variance of t, which is at most 1/4."""
    m = probability(sip.Interval(0, 1))
    functions = [1 + m.t, 1 - 2 * m.t]
    information = [[sip.integral(a * b, m.mu) for b in functions] for a in functions]
    m.cost = pyo.Objective(expr=sip.log_det(information), sense=pyo.maximize)
    assert_optimal(sip.solve(m), math.log(9 / 4))


@pytest.mark.parametrize("start", [0, 1])
def test_a_candidate_that_runs_off_does_not_close_the_bracket(start):
    """All the mass belongs at the start. There it is 1 - start / 2."""
    m = pyo.ConcreteModel()
    m.t, m.v = sip.Index(sip.Interval(start, None)), pyo.Var(range(2))
    m.mu = sip.Measure(m.t)
    m.mass = pyo.Constraint(expr=m.v[0] == sip.integral(1, m.mu))
    m.second = pyo.Constraint(expr=m.v[1] == sip.integral(m.t**2, m.mu))
    m.cost = pyo.Objective(expr=(m.v[0] - 1) ** 2 + m.v[1])
    result = sip.solve(m)
    assert result.lower <= 0.75 * start <= result.upper
    assert result.status != "optimal" or result.upper - result.lower < 1e-8
