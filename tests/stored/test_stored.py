"""What users stored under a release opens, whole, and works. `write.py` wrote each release's folder."""

import math
import pickle
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import assert_optimal, close
from stored.write import CERTIFY

import optimal_smoothing as osm
import pyomo_sip as sip
from optimal_smoothing.cli import main

SUPREMA = {
    "interval": 2,
    "box": 3,
    "ball": math.sqrt(2),
    "ellipsoid": 5,
    "simplex": 1,
    "polytope": 4,
    "points": 7,
    "union": 3,
    "product": 6,
    "region": 2,
    "chebyshev": 1,
    "legendre": 0.5,
    "function": math.tanh(1),
    "branch": 0.5,
    "norm": 5,
    "eigenvalue": 4,
    "kernel": 1,
}
# The plain, signed, vector and matrix measures cost 1, -3, 2 and 6.
TOTAL = sum(SUPREMA.values()) + 1 - 3 + 2 + 6
VALUES = {"components": TOTAL, "dual": TOTAL, "capped": 1 / 4}


@pytest.fixture(params=["fc56216"], autouse=True)
def release(request, tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name(request.param), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def unpickled(name):
    return pickle.loads(Path(f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", VALUES)
def test_a_pickled_model_holds_its_solution_and_solves_again(name):
    m = unpickled("models")[name]
    assert pyo.value(m.cost) == close(VALUES[name])
    assert_optimal(m.result, VALUES[name])
    assert sip.verify(m).violation < 1e-10
    del m.result
    for model in (m.clone(), pickle.loads(pickle.dumps(m)), m):
        assert_optimal(sip.solve(model), VALUES[name])


def test_every_component_of_a_pickled_model_keeps_its_meaning():
    m = unpickled("models")["components"]
    assert m.vector.atoms.masses.sum(0) == close([2, 2], 1e-6)
    assert m.dual[m.above_box].points.tolist() == [[1, 2]]
    assert [measure.shape for measure in (m.signed, m.vector, m.matrix)] == [(), (2,), (2, 2)]
    m.end = 8
    assert sip.solve(m).proved
    assert {name: x.value for name, x in m.x.items()} == close(SUPREMA | {"interval": 8, "region": 4})
    assert_optimal(sip.solve(sip.dualize(m)), TOTAL + 6 + 2)


def test_a_pickled_density_and_a_pickled_result_can_be_read():
    models = unpickled("models")
    assert models["capped"].mu.density([0.25, 0.75]).tolist() == [2, 0]
    m = models["components"]
    assert m.result.history[-1].upper == close(TOTAL)
    assert "(proved)" in str(m.result)


def test_a_pickle_opens_before_anything_is_imported():
    script = "import pickle; print(*pickle.load(open('models.pickle', 'rb')))"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert set(run.stdout.split()) == set(VALUES)


def test_a_scheme_as_a_file_and_as_a_pickle():
    objects = unpickled("smoothing")
    fitted, validated = objects["fitted"], objects["validated"]
    loaded = osm.load("scheme.npz", runpy.run_path("stored_net.py")["Net"]())
    assert (loaded.report, loaded.fingerprint) == (fitted.report, fitted.fingerprint)
    assert fitted.report.binding_count > 0
    assert loaded.certify([0.5, 0], n=500, seed=0) == fitted.certify([0.5, 0], n=500, seed=0)
    assert validated.report.validation[0].max_shift == 0
    assert validated.predict([2.0, 0], n=100, seed=0) == 1
    # The best shift is 1 in the first coordinate, where the logits differ by 2.
    assert sip.solve(objects["primal"]).objective == close(1 / (1 + math.exp(-2)) - 1 / 2)


def test_a_log_that_stops_in_the_middle_of_a_row_resumes():
    assert main([*CERTIFY.split(), "-o", "half.tsv"]) == 0
    resumed, whole = (np.loadtxt(name, skiprows=1)[:, :-1] for name in ("half.tsv", "whole.tsv"))
    assert resumed.tolist() == whole.tolist()
