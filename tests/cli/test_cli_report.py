"""The figures of a small log, worked out by hand, in each form that tools and spreadsheets give it."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

LOG = """\
idx	label	predict	radius	correct	time
0	3	3	0.5	1	1.5
20	1	1	0.25	1	60
40	4	2	0.9	0	0.5
60	1	-1	0.0	0	3600
80	5	5	1.25	1	3
"""
CLOCK = {
    "1.5": "0:00:01.500000",
    "60": "01:00.0",
    "0.5": "0:00:00.5",
    "3600": "1:00:00",
    "3": "0 days 00:00:03",
}


def columns(*order):
    return "".join("\t".join(line.split("\t")[i] for i in order) + "\n" for line in LOG.splitlines())


def with_cells(column, new):
    rows = [line.split("\t") for line in LOG.splitlines()]
    return "".join(
        "\t".join(new.get(c, c) if i == column else c for i, c in enumerate(r)) + "\n" for r in rows
    )


def report(cli, content, options=""):
    Path("log.tsv").write_bytes(content.encode() if isinstance(content, str) else content)
    result = cli.ok(f"report log.tsv --json --radii 0.5,0,0.25,2 {options}")
    return json.loads(result.out)[0], result.err


@pytest.mark.parametrize(
    "content",
    [
        LOG,
        LOG.strip(),
        LOG.upper(),
        LOG.replace("\t", ","),
        LOG.replace("\t", "  "),
        ("Run 7\n\n" + LOG.replace("\t", ";").replace(".", ",")).replace("\n", "\r\n").encode("utf-16"),
        with_cells(5, CLOCK),
        with_cells(5, CLOCK).replace("\t", ";").replace(".", ","),
        with_cells(4, {"1": "True", "0": "False"}),
        with_cells(3, {"0.0": "-1"}),
        columns(5, 4, 3, 2, 1, 0),
        columns(1, 2, 3, 5),
        LOG.replace("\n", "\tnote\n"),
    ],
)
def test_the_figures(cli, content):
    summary, err = report(cli, content)
    assert summary["certified_accuracy"] == [0.4, 0.6, 0.6, 0]
    assert (summary["acr"], summary["inputs"], summary["abstentions"]) == (0.4, 5, 1)
    assert summary["seconds_per_input"] == 733
    assert err == ""


def test_the_intervals_are_those_of_scipy(cli):
    summary, _ = report(cli, LOG + "".join(f"{i}\t1\t1\t0.5\t1\t1\n" for i in range(100, 115)))
    exact = [stats.binomtest(hits, 20).proportion_ci() for hits in (17, 18, 18, 0)]
    np.testing.assert_allclose(summary["certified_accuracy_intervals"], exact, atol=1e-9)
    student = stats.ttest_1samp([0.25, 0, 0, 1.25] + [0.5] * 16, 0).confidence_interval()
    np.testing.assert_allclose(summary["acr_interval"], student)


def test_several_logs_in_text_json_and_a_plot(cli):
    Path("a.tsv").write_text(LOG)
    Path("b.tsv").write_text("radius\tcorrect\n2\t1\n")
    assert [s["acr"] for s in json.loads(cli.ok("report a.tsv b.tsv --json").out)] == [0.4, 2]
    lines = cli.ok("report a.tsv b.tsv --radii 0.5 --plot figures/curve.png").out.splitlines()
    assert lines[0].startswith("a.tsv: 5 inputs, 1 abstentions")
    assert lines[2].split()[:5] == ["certified", "accuracy", "at", "0.5", "0.4000"]
    assert Path("figures/curve.png").read_bytes().startswith(b"\x89PNG")
    assert "--plot" in cli.error("report a.tsv --plot curve.unknown")


@pytest.mark.parametrize(
    ("content", "inputs", "warning"),
    [
        (LOG + "100\t2\t2\t0.7", 5, "row 7 was cut off"),
        (LOG + LOG.split("\n", 1)[1], 10, "5 rows repeat an idx"),
        (with_cells(5, {"60": "a minute"}), 5, "Times are left out"),
        (with_cells(1, {"4": "2"}), 5, "correct disagrees"),
    ],
)
def test_a_doubtful_log_is_reported_with_a_warning(cli, content, inputs, warning):
    summary, err = report(cli, content)
    assert (summary["inputs"], summary["acr"]) == (inputs, 0.4)
    assert warning in err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no header"),
        (LOG.split("\n", 1)[1], "no header"),
        (LOG.split("\n", 1)[0], "no rows"),
        (columns(0, 1, 2, 4, 5), "needs the column radius"),
        (LOG + LOG, "row 7"),
        (with_cells(3, {"0.25": ""}), "row 3, column 4 (radius)"),
        (with_cells(3, {"0.25": "inf"}), "row 3, column 4 (radius)"),
        (with_cells(3, {"0.25": "-0.25"}), "negative"),
        (with_cells(4, {"0": "2"}), "neither 0 nor 1"),
        (with_cells(4, {"0": "1"}), "abstention as correct"),
    ],
)
def test_a_log_that_cannot_be_read_gives_its_cause(cli, content, cause):
    Path("log.tsv").write_text(content)
    assert cause in cli.error("report log.tsv")
