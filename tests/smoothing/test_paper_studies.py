"""The two studies of the paper's own method run, and show what the docs say that they show."""

import math
import runpy
from pathlib import Path

import pytest

import optimal_smoothing as osm
import pyomo_sip as sip

STUDIES = Path(__file__).parents[2] / "case_studies"


def load(name):
    return runpy.run_path(str(STUDIES / f"{name}.py"))


def test_the_papers_experiment(tmp_path):
    study = load("paper_experiment")
    numbers = study["main"](tmp_path, small=True)
    base, gaussian, plain, fading = numbers["figure 3"].values()
    assert [scheme["right"] for scheme in (base, gaussian, plain, fading)] == [0, 0, 2, 2]
    assert gaussian["changed"] < fading["changed"] < plain["changed"] / 2

    for row in numbers["figure 4"].values():
        assert (row["variables"], row["constraints"]) == (10, 30**2 + 8)
        assert 0 < row["grid"] <= row["exchange"] + 1e-9
        assert row["capped"] < row["exchange"]
    assert numbers["figure 4"]["paper"]["exchange"] == pytest.approx(0.5)
    net, narrow = study["network"](2), sip.Box([(-0.75, 0.75)] * 2)
    (reference,) = osm.grid_optima(net, [0, 0], 1, narrow, [1 / (4 * math.sqrt(math.pi))], points_per_axis=30)
    assert numbers["figure 4"]["binding"]["grid"] == pytest.approx(reference.value, abs=1e-7)

    fifth = numbers["figure 5"]
    assert fifth["gap"][0] < 0 < fifth["gap"][-1]
    assert fifth["overstated"][0] == 0 < fifth["overstated"][-1]
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"figure{k}.png" for k in (3, 4, 5)]


def test_the_ball_wide_study(tmp_path):
    numbers = load("ball_wide_smoothing")["main"](tmp_path, small=True)
    assert numbers.pop("value") == pytest.approx(numbers.pop("reference"), abs=0.02)
    point, paper, direct = numbers.values()
    assert point["verified"] <= point["on grid"] < point["claimed"]
    for form in (paper, direct):
        assert 0 < form["claimed"] <= form["verified"] <= form["on grid"]
    assert direct["verified"] == 0.8
    assert (tmp_path / "ball_wide_smoothing.png").exists()
