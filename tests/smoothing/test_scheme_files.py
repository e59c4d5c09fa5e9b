"""Scheme files: what they keep, and what `load` refuses."""

import copy
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from smoothing.scheme_networks import Touch, fitted_plane, labelled, lin, mlp, rewritten
from torch import nn

import optimal_smoothing as osm


@pytest.fixture
def saved(tmp_path):
    fitted_plane()[1].save(path := tmp_path / "scheme.npz")
    return path


def test_a_loaded_scheme_is_the_saved_one(saved):
    net, smoothed = fitted_plane()
    loaded = osm.load(saved, net)
    inputs, _ = labelled(net, 10, 2, seed=4)
    np.testing.assert_array_equal(*(s.certify_many(inputs, n=500, seed=0) for s in (loaded, smoothed)))
    assert (loaded.report, loaded.fingerprint) == (smoothed.report, smoothed.fingerprint)


def test_gaussian_smoothing_is_saved_under_exactly_the_name_given(tmp_path):
    net = nn.Sequential(lin(), nn.Softmax(1))
    smoothed = osm.gaussian(net, 0.3, outputs="probabilities")
    smoothed.save(str(tmp_path / "plain"))
    assert os.listdir(tmp_path) == ["plain"]
    assert osm.load(tmp_path / "plain", net).certify([0.2, 0], seed=0) == smoothed.certify([0.2, 0], seed=0)
    with pytest.raises(osm.SmoothingError, match="another network"):
        osm.load(tmp_path / "plain", nn.Sequential(mlp(2, 2), nn.Softmax(1)))


def test_a_file_of_version_1_opens_and_certifies_as_it_did():
    loaded = osm.load(Path(__file__).with_name("scheme_version_1.npz"), mlp(2, 8, 3, scale=2))
    assert (loaded.sigma, loaded.report.max_shift, loaded.anchors.shape) == (0.4, 0.7, (12, 2))
    assert loaded.certify([0.5, -0.5], n=2000, seed=0) == (0, pytest.approx(0.7610, abs=0.003))


def test_every_truncation_and_a_flipped_byte_are_refused(saved):
    whole = saved.read_bytes()
    flipped = bytearray(whole)
    flipped[100] ^= 0xFF
    for damaged in [whole[:size] for size in range(0, len(whole), 97)] + [whole[:-1], flipped, b"text"]:
        saved.write_bytes(damaged)
        with pytest.raises(osm.SmoothingError, match="truncated, damaged or not a scheme file"):
            osm.load(saved, fitted_plane()[0])


def test_a_pickle_in_the_file_is_not_run(saved, tmp_path):
    rewritten(saved, masses=np.array([Touch(tmp_path / "ran")]))
    with pytest.raises(osm.SmoothingError, match="not a scheme file"):
        osm.load(saved, fitted_plane()[0])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": {"version": 3}}, "format version 3.*Upgrade"),
        ({"header": {"sigma": -1}}, "sigma is -1"),
        ({"header": {"format": "other"}}, "another format"),
        ({"masses": np.ones(3)}, "one probability measure per anchor"),
        ({"center": np.full(2, np.nan)}, "one probability measure per anchor"),
    ],
)
def test_contents_are_checked(saved, changes, message):
    with pytest.raises(osm.SmoothingError, match=message):
        osm.load(rewritten(saved, **changes), fitted_plane()[0])


def test_another_network_is_refused(saved):
    nudged = mlp(2, 8, 3, scale=2)
    nudged[0].weight.data[0, 0] += 1e-5
    for other in nudged, mlp(2, 8, 3, scale=2, activation=nn.ReLU), mlp(5, 3), nn.Identity():
        with pytest.raises(osm.SmoothingError, match="another network"):
            osm.load(saved, other)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_the_same_network_in_another_form_is_accepted(saved):
    net, smoothed = fitted_plane()
    expected = smoothed.certify([0.5, -0.5], n=500, seed=0)
    frozen = torch.jit.freeze(torch.jit.script(copy.deepcopy(net).eval()))
    for form in nn.Sequential(net), copy.deepcopy(net).double(), torch.jit.script(net), frozen:
        found = osm.load(saved, form).certify(torch.tensor([0.5, -0.5]), n=500, seed=0)
        assert found == pytest.approx(expected, abs=0.02)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(saved, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*scheme\.npz"):
        osm.gaussian(lin(), 1).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
