"""The `learn` command, and the resuming of `learn` and `fit`."""

import os
import sys

import numpy as np
import pytest
import torch
from smoothing.learn_networks import bars, two_clusters

QUICK = "--sigma 0.5 --steps 20 --batch 50 --learning-rate 0.1"


@pytest.fixture(autouse=True)
def data(cli):
    inputs, labels = two_clusters()
    np.savez("train.npz", inputs=inputs, labels=labels)
    np.savez("test.npz", inputs=[[0.7, 0], [-2.7, 0]], labels=[1, 0])


def test_certify_takes_what_learn_wrote(cli):
    assert (
        "Learned smoothing, sigma=0.5, MLP"
        in cli.ok(f"learn @Misplaced train.npz {QUICK} --width 8 -o s.npz").out
    )
    assert cli.ok("certify @Misplaced test.npz --scheme s.npz --N 300 -o log.tsv").err == ""
    assert [row[4] for row in cli.rows("log.tsv")] == ["correct", "1", "1"]
    seen = cli.ok("predict @Misplaced train.npz --scheme s.npz --N 50 --max 3 -o seen.tsv")
    assert "3 of the 3 inputs are training inputs" in seen.err
    assert "another network" in cli.error("certify @Lin test.npz --scheme s.npz -o other.tsv")
    cli.ok(f"learn @Misplaced train.npz {QUICK} --width 8 --seed 1 -o s.npz")
    assert "scheme differs" in cli.error("certify @Misplaced test.npz --scheme s.npz --N 300 -o log.tsv")


def test_a_module_of_your_own_starts_from_the_seed_and_is_named_again_to_certify(cli):
    for name in "ab":
        torch.rand(1)
        cli.ok(f"learn @Misplaced train.npz {QUICK} --module @affine_map -o {name}.npz")
    with np.load("a.npz") as a, np.load("b.npz") as b:
        assert np.array_equal(a["map/weight"], b["map/weight"])
    command = "certify @Misplaced test.npz --N 300 -o log.tsv"
    assert "--module on the command line" in cli.error(f"{command} --scheme a.npz")
    assert "goes with --scheme" in cli.error(f"{command} --sigma 1 --module @affine_map")
    assert "--module takes" in cli.error(f"{command} --scheme a.npz --module a.npz")
    cli.ok(f"{command} --scheme a.npz --module @affine_map")
    assert cli.rows("log.tsv")[1][2] == "1"
    assert "module was" in cli.error(f"{command} --scheme a.npz --module @clipped_map")


def test_unlabelled_flat_rows_are_learned_as_images_under_shape(cli):
    np.save("rows.npy", 2 * bars(40, 16)[1] - 1)
    out = cli.ok(
        f"learn @Misplaced rows.npy {QUICK} --steps 2 --shape 1,4,4 --augment flip --width 2 -o s.npz"
    ).out
    assert all(words in out for words in ("Map: U-Net", "classes that the model gives", "augmented (flip)"))


@pytest.mark.parametrize(
    "command",
    [f"learn @Misplaced train.npz {QUICK} --width 8", "fit @Misplaced train.npz --sigma 0.5 --max 8"],
)
def test_after_ctrl_c_the_same_command_continues(cli, command, monkeypatch):
    cli.ok("predict @Misplaced test.npz --sigma 1 --N 20 -o log.tsv")
    model = sys.modules["cli_nets"].Misplaced
    monkeypatch.setattr(model, "calls", 0)
    cli.ok(f"{command} -o unbroken.npz")
    calls = model.calls
    monkeypatch.setattr(model, "interrupted_at", 2 * calls)
    result = cli(f"{command} -o resumed.npz")
    assert (result.status, os.path.exists("resumed.npz")) == (130, False)
    assert "run the same command to continue" in result.err
    assert "seed was 0, now 1" in cli(f"{command} --seed 1 -o resumed.npz").err
    assert "continuing from resumed.npz.checkpoint" in cli.ok(f"{command} -o resumed.npz").err
    assert model.calls < 2.4 * calls
    with np.load("unbroken.npz") as unbroken, np.load("resumed.npz") as resumed:
        np.testing.assert_equal(dict(resumed), dict(unbroken))
    assert not os.path.exists("resumed.npz.checkpoint")
