import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from optimal_smoothing.cli import main


@dataclass(frozen=True)
class Result:
    status: int
    out: str
    err: str


class Command:
    """The command, run in this process or as the installed program, in a folder of its own."""

    nets = Path(__file__).with_name("cli_nets.py")
    program = Path(sys.executable).with_name("optimal-smoothing")

    def __init__(self, capsys):
        self._capsys = capsys
        self.started = []

    def arguments(self, line):
        """`@Lin` stands for that factory."""
        return [f"{self.nets}:{word[1:]}" if word[0] == "@" else word for word in line.split()]

    def __call__(self, line):
        try:
            status = main(self.arguments(line))
        except SystemExit as stop:
            status = stop.code
        return Result(status, *self._capsys.readouterr())

    def ok(self, line):
        result = self(line)
        assert result.status == 0, result.err
        return result

    def error(self, line):
        """The message of a run that must fail with a single line."""
        result = self(line)
        lines = [line for line in result.err.splitlines() if ": warning: " not in line]
        assert result.status != 0
        assert len(lines) == 1, result.err
        assert lines[0].startswith("optimal-smoothing: error: ")
        assert "--traceback" not in lines[0]  # Only errors that nobody foresaw point to it.
        return lines[0]

    def start(self, line):
        pipe = subprocess.PIPE
        command = [self.program, *self.arguments(line)]
        self.started.append(subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True))
        return self.started[-1]

    def installed(self, line):
        process = self.start(line)
        out, err = process.communicate(timeout=300)
        assert process.returncode == 0, err
        return Result(0, out, err)

    @staticmethod
    def rows(log):
        """The lines of a log, times aside."""
        return [line.split("\t")[:-1] for line in Path(log).read_text().splitlines()]

    @staticmethod
    def wait_for(condition):
        deadline = time.monotonic() + 180
        while not (value := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return value


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("GATE_FOLDER", str(tmp_path))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("PATH", f"{Command.program.parent}{os.pathsep}{os.environ['PATH']}")
    # Whether a run lasts long enough to print its progress depends on the machine.
    monkeypatch.setattr("optimal_smoothing.progress.QUIET_START", float("inf"))
    command = Command(capsys)
    yield command
    for process in command.started:
        process.kill()
        process.wait()


@pytest.fixture
def five(cli):
    """five.npz: the fourth input stops `Gated`, the third abstains, and the last has the wrong label."""
    inputs = np.array([[0.6, 0], [-0.4, 1], [0, 0], [0.3, 100], [-0.8, 0]])
    np.savez("five.npz", inputs=inputs, labels=[1, 0, 1, 1, 1])
    return inputs


@pytest.fixture
def cluster():
    """Two Dask workers in processes of their own, on loopback, without a dashboard."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as started:
        yield started
