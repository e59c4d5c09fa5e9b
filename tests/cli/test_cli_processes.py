"""The installed command in processes of its own: kills, local workers, a Dask cluster, and its manual."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

psutil = pytest.importorskip("psutil")
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and a shell")


def waiting_process(cli):
    """The id of the process that has reached the closed gate."""
    return int(cli.wait_for(lambda: list(Path().glob("waiting-*")))[0].name.removeprefix("waiting-"))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def anchors(cli):
    inputs = np.random.default_rng(0).normal(size=(40, 2))
    np.savez("anchors.npz", inputs=inputs, labels=inputs[:, 0] > 0)


def test_fit_certify_kill_resume_and_report(cli, five, anchors):
    cli.installed("fit @Gated anchors.npz --sigma 0.5 --max-shift 0.2 -o scheme.npz")
    command = "certify @Gated five.npz --scheme scheme.npz --N 2000 -o log.tsv"
    cli.ok(f"{command} -o unbroken.tsv")
    unbroken = cli.rows("unbroken.tsv")

    Path("gate").touch()
    process = cli.start(command)
    assert waiting_process(cli) == process.pid
    assert "Another run is writing" in cli.error(command)
    process.kill()
    process.wait()
    assert cli.rows("log.tsv") == unbroken[:4]

    Path("gate").unlink()
    with open("log.tsv", "a") as log:
        log.write("3\t1\t1\t0.")
    assert "3 of 5 rows" in cli.installed(command).err
    assert cli.rows("log.tsv") == unbroken

    (summary,) = json.loads(cli.installed("report log.tsv --radii 0,9 --json").out)
    rows = np.loadtxt("log.tsv", skiprows=1)
    assert summary["acr"] == pytest.approx(np.mean(rows[:, 3] * rows[:, 4]))
    assert summary["certified_accuracy"] == [rows[:, 4].mean(), 0]


@pytest.mark.parametrize(
    ("victim", "how", "status", "message"),
    [
        ("main", signal.SIGINT, 130, "optimal-smoothing: interrupted: run the same command to continue.\n"),
        ("main", signal.SIGTERM, -signal.SIGTERM, "(?s).*"),
        ("worker", signal.SIGTERM, 1, "optimal-smoothing: error: A worker process died.*\n"),
    ],
    ids=["Ctrl-C", "main process killed", "worker killed"],
)
def test_local_workers_end_with_their_run_and_leave_the_same_rows(cli, five, victim, how, status, message):
    command = "certify @Gated five.npz --sigma 0.5 --N 2000 -o log.tsv"
    cli.ok(f"{command} -o alone.tsv")
    Path("gate").touch()
    process = cli.start(f"{command} --jobs 2")
    assert waiting_process(cli) != process.pid
    cli.wait_for(lambda: len(cli.rows("log.tsv")) == 4)
    workers = psutil.Process(process.pid).children()
    os.kill(process.pid if victim == "main" else waiting_process(cli), how)
    cli.wait_for(lambda: all(map(has_ended, workers)))
    _, err = process.communicate(timeout=60)
    assert process.returncode == status
    assert re.fullmatch(message, err)
    Path("gate").unlink()
    cli.ok(command)
    assert cli.rows("log.tsv") == cli.rows("alone.tsv")


def test_a_dask_cluster_that_loses_a_worker_and_runs_the_manual(cli, anchors, cluster):
    """One test for both, as each worker takes seconds to load torch."""
    own = psutil.Process()
    sockets = [s for process in (own, *own.children(recursive=True)) for s in process.net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}

    inputs = np.random.default_rng(1).normal(size=(30, 2))
    inputs[12, 1] = 100
    np.savez("test.npz", inputs=inputs, labels=inputs[:, 0] > 0)
    # The workers cannot import this module.
    Path("private").mkdir()
    Path("private/only_here.py").write_text(cli.nets.read_text())
    command = "certify {} test.npz --scheme scheme.npz --N 2000 -o {}"
    cli.ok("fit @Gated anchors.npz --sigma 0.5 -o scheme.npz")
    cli.ok(command.format("@Gated", "alone.tsv"))
    address = f"--scheduler {cluster.scheduler_address}"

    Path("gate").touch()
    process = cli.start(command.format("private/only_here.py:Gated", f"log.tsv {address}"))
    worker = waiting_process(cli)
    assert worker in [nanny.pid for nanny in cluster.workers.values()]
    os.kill(worker, signal.SIGKILL)
    Path("gate").unlink()
    _, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    assert cli.rows("log.tsv") == cli.rows("alone.tsv")
    received = Path("received").read_text().split()
    assert len(received) == len(set(received)) >= 2

    cli.ok(f"fit @Gated anchors.npz --sigma 0.5 -o spread.npz {address}")
    with np.load("scheme.npz") as alone, np.load("spread.npz") as spread:
        assert np.array_equal(alone["shifts"], spread["shifts"])

    Path("manual").mkdir()
    os.chdir("manual")
    page = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text()
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, {})
    *local, spread = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines()
    # A new process takes seconds to load an export, so only the last command gets one.
    for line in local:
        assert cli.ok(line.removeprefix("optimal-smoothing ")).err == ""
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    *repeated, report = re.findall(r"^optimal-smoothing .*", readme, re.MULTILINE)
    assert set(repeated) <= set(local)
    assert cli.ok(report.removeprefix("optimal-smoothing ")).err == ""
    environment = os.environ | {"SCHEDULER": cluster.scheduler_address}
    result = subprocess.run(["sh", "-ec", spread], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert Path("curve.png").exists()
    assert len(cli.rows("fitted.tsv")) == len(cli.rows("gaussian.tsv")) == len(cli.rows("classes.tsv")) == 51


def test_a_scheduler_that_does_not_answer(cli, five):
    dask = pytest.importorskip("dask")
    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        message = cli.error(f"certify @Lin five.npz --sigma 1 -o log.tsv --scheduler {address}")
    assert f"No Dask scheduler answers at '{address}'" in message
    cli.ok("certify @Lin five.npz --sigma 0.5 --N 100 -o log.tsv")  # A log without rows binds nobody.


def run_without(modules, line):
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({modules})); "
        "from optimal_smoothing.cli import main; sys.exit(main())"
    )
    return subprocess.run([sys.executable, "-c", code, *line.split()], capture_output=True, text=True)


@pytest.mark.parametrize("command", ["", "fit", "certify", "predict", "report"])
def test_help_has_examples_and_needs_no_library(cli, command):
    result = run_without(["torch", "pyomo", "numpy", "scipy"], f"{command} --help")
    assert result.returncode == 0
    assert f"examples:\n  optimal-smoothing {command}" in result.stdout


def test_report_needs_neither_torch_nor_pyomo_and_the_others_name_their_extra(cli, five):
    Path("log.tsv").write_text("radius\tcorrect\n2\t1\n")
    assert "2.000000" in run_without(["torch", "pyomo"], "report log.tsv").stdout
    result = run_without(["torch"], "certify m.pt2 five.npz --sigma 1 -o new.tsv")
    assert result.returncode == 1
    assert re.fullmatch(r"optimal-smoothing: error: torch .*pyomo-sip\[smoothing\].*\n", result.stderr)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "--scheme --sigma is required"),
        ("--sigma 1 --scheme s", "not allowed with"),
        ("--sigma nan", "a positive number"),
        ("--sigma 1 --alpha 1", "between 0 and 1"),
        ("--sigma 1 --N 0.5", "a whole number"),
        ("--sigma 1 --max 0", "or -1"),
        ("--sigma 1 --shape a,b", "1,28,28"),
        ("--sigma 1 --jobs 2 --scheduler s", "not allowed with"),
    ],
)
def test_wrong_usage_is_one_line(cli, options, cause):
    assert cause in cli.error(f"certify m d -o log.tsv {options}")
