"""Plots draw the right data."""

import io
import math
import sys

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import TAN, close, moment_model, supremum, tan_model, tube, values
from matplotlib.figure import Figure

import pyomo_sip as sip

UNIT = sip.Interval(0, 1)


@pytest.fixture
def ax():
    axes = Figure(figsize=(3, 2), dpi=40).subplots()
    yield axes
    axes.figure.savefig(io.BytesIO(), format="png")


def labelled(ax, label):
    (line,) = (line for line in ax.lines if label in line.get_label())
    return line.get_xydata()


def test_the_slack_with_its_contact_points(ax):
    m = tan_model()
    assert sip.plot_slack(sip.solve(m), m.above, ax) is ax
    t, slack = ax.lines[0].get_data()
    assert (t[0], t[-1]) == (0, 1)
    assert slack == close(np.polyval(values(m.x)[::-1], t) - np.tan(t))
    assert sorted(labelled(ax, "contact")[:, 0]) == close([1 / 3, 1])


@pytest.mark.parametrize(
    ("domain", "contact"),
    [
        (sip.Union(UNIT, sip.Interval(3, 4)), 1),
        (sip.Interval(0, None), 1.5),
        (sip.Points([0, 1.25, 3]), 1.25),
        (sip.Region(sip.Interval(0, 4), lambda t: [t**2 >= 4]), 2),
    ],
)
def test_the_slack_on_other_lines(domain, contact, ax):
    m = supremum(domain, lambda t: -((t - 1.5) ** 2))
    sip.plot_slack(sip.solve(m), m.above, ax)
    assert labelled(ax, "contact") == close(np.array([[contact, 0]]))
    assert np.nanmin(ax.lines[0].get_ydata()) == close(0)


def test_the_slack_on_a_disc_is_blank_outside(ax):
    m = supremum(sip.Ball([0, 0], 1), lambda u: 3 * u[0] + 4 * u[1])
    sip.plot_slack(sip.solve(m), m.above, ax)
    image = ax.collections[0].get_array()
    assert image.count() / image.size == pytest.approx(math.pi / 4, abs=0.02)
    assert image[100, 150] == close(5 - 1.5)
    assert labelled(ax, "contact") == close(np.array([[0.6, 0.8]]))


def test_the_slack_of_an_integer_model(ax):
    m = supremum(UNIT, pyo.exp)
    m.x.domain = pyo.Integers
    t, slack = sip.plot_slack(sip.solve(m), m.above, ax).lines[0].get_data()
    assert slack == close(3 - np.exp(t))


def test_atoms_on_a_line(ax):
    m = moment_model(UNIT, lambda t: t**2, [1, 0.3])
    sip.solve(m)
    drawn = sip.plot_atoms(m.mu, ax).lines[0].get_xydata()
    assert drawn[drawn[:, 0].argsort()] == close(np.array([[0, 0.7], [1, 0.3]]))


def test_atoms_in_the_plane(ax):
    dots = sip.plot_atoms(sip.Atoms([[0, 1], [2, 3]], [0.25, 0.75]), ax).collections[0]
    assert dots.get_offsets().tolist() == [[0, 1], [2, 3]]
    assert dots.get_sizes()[0] < dots.get_sizes()[1]


def test_the_bracket_by_round(ax):
    result = sip.solve(tan_model(), method="cutting_plane")
    sip.plot_bracket(result, ax)
    lower, upper = labelled(ax, "lower")[:, 1], labelled(ax, "upper")[:, 1]
    assert len(lower) == len(result.history) + 1
    assert np.nanmax(lower) - 1e-9 <= TAN <= np.nanmin(upper) + 1e-9
    assert (lower[-1], upper[-1]) == (result.lower, result.upper)


def test_what_cannot_be_drawn_is_refused(ax):
    cube, infeasible = supremum(sip.Box([(0, 1)] * 3), sum), tube(0.1)
    with pytest.raises(sip.SipError, match="two dimensions"):
        sip.plot_slack(sip.solve(cube), cube.above, ax)
    with pytest.raises(sip.SipError, match="point"):
        sip.plot_slack(sip.solve(infeasible), infeasible.over, ax)
    with pytest.raises(sip.SipError, match="solved"):
        sip.plot_atoms(moment_model(UNIT, pyo.sin, [1]).mu, ax)


def test_a_missing_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(sip.SipError, match="`plot`"):
        sip.plot_bracket(sip.solve(tan_model()))
