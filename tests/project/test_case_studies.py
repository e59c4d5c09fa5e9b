"""The case studies of the semi-infinite layer, in their small forms, against values known beforehand."""

import runpy
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from scipy import signal

matplotlib.use("Agg")
STUDIES = Path(__file__).parents[2] / "case_studies"


@pytest.fixture
def study(tmp_path):
    def run(name):
        found = runpy.run_path(str(STUDIES / f"{name}.py"))["main"](tmp_path / "out", small=True)
        assert (tmp_path / "out" / f"{name}.png").stat().st_size > 10_000
        return found

    return run


def assert_brackets(result, value):
    assert result.status == "optimal", result
    assert result.objective == pytest.approx(value, rel=1e-8)
    assert result.lower <= value <= result.upper


def test_filters_match_scipy_and_meet_what_remez_cannot_express(study):
    plain, calm, whole = designs = study("fixed_point_filter").values()
    for design in designs:
        result = design["result"]
        assert result.status == "optimal"
        assert result.objective == pytest.approx(design["reference"], rel=2e-4)
        for band, wanted in (((0, 0.3), 1), ((0.45, 1), 0)):
            gain = abs(signal.freqz(design["taps"], worN=np.pi * np.linspace(*band, 5000))[1])
            assert abs(gain - wanted).max() <= result.objective + 1e-12
    assert plain["taps"].cumsum().max() > 1.06
    assert max(calm["taps"].cumsum().max(), whole["taps"].cumsum().max()) <= 1.05 + 1e-12
    assert (whole["taps"] * 128 % 1 == 0).all()


def test_filters_with_a_complex_response_match_a_linear_program_and_have_their_delays(study):
    designs = study("complex_filter")
    assert list(designs) == [5, 9.5]
    for delay, design in designs.items():
        result, (lower, upper) = design["result"], design["check"]
        assert result.status == "optimal"
        assert result.proved
        assert lower <= result.objective <= 1.01 * lower
        assert upper == pytest.approx(result.objective, rel=1e-5)
        delays = signal.group_delay((design["taps"], 1), w=np.linspace(0, 0.1 * np.pi, 50))[1]
        assert delays.mean() == pytest.approx(delay, abs=0.5)


def test_the_shaped_fit_is_that_of_the_exact_finite_problem_and_is_nearer_the_truth(study):
    free, shaped = fits = study("shape_regression").values()
    t = np.linspace(0, 1, 5001)
    for fit in fits:
        assert_brackets(fit["result"], fit["value"])
        assert fit["result"].proved
        assert fit["f"].solution(t) == pytest.approx(fit["known"](t), abs=1e-6)
    assert free["f"].solution(t, nu=1).min() < 0 <= shaped["f"].solution(t, nu=1).min()
    assert shaped["f"].solution(t, nu=2).max() <= 0 < free["f"].solution(t, nu=2).max()
    assert shaped["error"] < free["error"]


def test_the_occupation_measure_and_the_value_function_are_riccatis(study):
    found = study("optimal_control")
    p, x = (np.sqrt(5) - 1) / 2, np.linspace(-1, 1, 101)
    for name in ("measure", "polynomial"):
        assert_brackets(found["results"][name], p)
        assert found["results"][name].proved
        assert found["values"][name](x) == pytest.approx(p * x**2, abs=1e-6)
    (states, controls), powers = found["atoms"].points.T, np.arange(7)
    assert controls == pytest.approx(-p * states, abs=1e-5)
    moments = found["atoms"].masses @ states[:, None] ** powers
    assert moments == pytest.approx(1 / (1 + p * powers), abs=1e-5)  # Those of the path exp(-p t).


def test_the_robust_order_and_its_worst_distribution_are_scarfs(study):
    found = study("robust_order")
    assert_brackets(found["result"], 350 - 30 * np.sqrt(1.5 * 3.5))
    demands = 100 + 30 * np.array([-np.sqrt(3 / 7), np.sqrt(7 / 3)])
    assert found["order"] == pytest.approx(demands.mean())
    assert found["worst"].points == pytest.approx(demands)
    assert found["worst"].masses == pytest.approx([0.7, 0.3])


def test_the_cubic_designs_are_those_of_the_closed_forms(study):
    found = study("optimal_design")
    assert_brackets(found["D"]["result"], np.log(16 / 3125))
    assert found["D"]["design"].points == pytest.approx([-1, -(0.2**0.5), 0.2**0.5, 1], abs=1e-8)
    assert found["D"]["design"].masses == pytest.approx([0.25] * 4, abs=1e-8)
    assert found["A"]["value"] == pytest.approx(-37.5203, abs=1e-4)  # CVXPY's, on 2,001 points.
    assert_brackets(found["E"]["result"], 1 / (4**2 + 3**2))
    assert found["E"]["design"].points == pytest.approx([-1, -0.5, 0.5, 1], abs=1e-8)
    assert found["E"]["design"].masses == pytest.approx(np.array([19, 56, 56, 19]) / 150, abs=1e-8)
    for own in found.values():
        assert_brackets(own["result"], own["value"])
        assert own["result"].proved
        assert own["design"].points == pytest.approx(own["known"].points, abs=1e-6)
        assert own["design"].masses == pytest.approx(own["known"].masses, abs=1e-6)


def test_four_spikes_are_recovered_and_their_certificate_holds(study):
    found = study("sparse_spikes")
    result, (lower, upper) = found["result"], found["check"]
    assert result.status == "optimal"
    assert result.proved
    assert lower == pytest.approx(result.lower, rel=1e-8)
    assert upper == pytest.approx(result.upper, rel=1e-8)
    assert found["certificate"] == pytest.approx([1, -1, 1, 1], abs=1e-8)
    assert found["spikes"].points == pytest.approx([0.15, 0.4, 0.62, 0.85], abs=0.005)
    assert found["spikes"].masses == pytest.approx([1, -0.8, 1.2, 0.6], abs=0.15)  # The price shrinks them.


def test_delsartes_bound_gives_the_kissing_numbers_and_the_lattices_angles(study):
    found = study("kissing_numbers")
    known = {
        8: {-1: 1, -0.5: 56, 0: 126, 0.5: 56},
        24: {-1: 1, -0.5: 4600, -0.25: 47_104, 0: 93_150, 0.25: 47_104, 0.5: 4600},
    }
    for dimension, number in ((8, 240), (24, 196_560)):
        result, neighbours = found[dimension]["result"], found[dimension]["neighbours"]
        assert found[dimension]["lattice"] == number
        assert_brackets(result, number)
        assert result.proved
        assert neighbours.points == pytest.approx(list(known[dimension]), abs=1e-6)
        assert neighbours.masses == pytest.approx(list(known[dimension].values()), rel=1e-5)


def test_the_pollution_plan_costs_just_more_than_a_sample_that_breaks_the_limit(study):
    found = study("pollution_limits")
    result = found["result"]
    assert result.status == "optimal"
    assert result.proved
    assert found["sampled cost"] < result.lower <= result.upper < 1.001 * found["sampled cost"]
    assert result.violation == 0 < found["sampled excess"]


def test_grids_claim_the_wrong_side_of_a_duality_gap_and_we_do_not(study):
    found = study("duality_gap")
    for points, grid in found["grids"].items():
        assert (grid["claim"], grid["x"]) == ("optimal", pytest.approx(-1))
        assert grid["violation"] == pytest.approx(1 / (4 * (points - 1)))
    assert found["grid result"].status == "limit"
    assert found["grid result"].lower <= 0 <= found["grid result"].upper
    assert_brackets(found["result"], 0)
    assert found["report"].strong is False


def test_the_robust_plan_is_that_of_the_counterpart_by_hand_and_overloads_less(study):
    plans = study("robust_plan")
    for found in plans.values():
        assert found["result"].status == "optimal"
        assert found["result"].proved
        assert found["result"].objective == pytest.approx(found["value"], rel=1e-8)
    risks = [found["risk"] for found in plans.values()]
    assert risks == sorted(risks, reverse=True)
    assert (risks[0] > 0.5, risks[-1]) == (True, 0)


def test_the_wasserstein_portfolio_is_that_of_the_linear_program_and_does_better_out_of_sample(study):
    fitted, guarded = runs = study("wasserstein_portfolio").values()
    for run in (run for own in runs for run in own):
        assert run["result"].status == "optimal"
        assert run["result"].proved
        assert run["result"].objective == pytest.approx(run["value"], rel=1e-7)
    assert sum(run["true"] for run in guarded) < sum(run["true"] for run in fitted)


def test_the_best_rational_approximation_has_the_known_error_and_alternates(study):
    quotient, quartic = study("rational_approximation").values()
    result = quotient["result"]
    assert (result.status, result.proved, result.lower) == ("local", True, -np.inf)
    assert result.objective == pytest.approx(8.68999107506e-5, rel=1e-9)
    assert quotient["errors"] == pytest.approx(result.objective * (-1) ** np.arange(1, 7), rel=1e-8)
    assert quartic["result"].objective == pytest.approx(5.4667e-4, rel=1e-4)


def test_the_largest_disc_in_the_container_is_the_one_of_geometry(study):
    disc, ellipse = study("design_centring").values()
    assert (disc["local"].status, disc["local"].proved, disc["local"].upper) == ("local", True, np.inf)
    assert disc["local"].objective == pytest.approx(disc["value"], rel=1e-10)
    assert_brackets(disc["global"], disc["value"])
    assert ellipse["local"].objective == pytest.approx(3.484, abs=5e-4)  # As Stein and Still print it.
