"""Certificates and `sip.verify`, checked with NumPy alone."""

import math

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import (
    assert_optimal,
    close,
    dot,
    moment_model,
    supremum,
    tan_model,
    tube,
    values,
)

import pyomo_sip as sip

UNIT = sip.Interval(0, 1)
FINE = np.linspace(0, 1, 100_001)
EVERY_WAY = pytest.mark.parametrize(
    "options", [{}, {"method": "cutting_plane"}, {"method": "grid"}, {"backend": "clarabel"}], ids=str
)


@EVERY_WAY
@pytest.mark.parametrize("width", [0, 0.12, 0.125 - 1e-6])
@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
def test_points_and_weights_add_up_to_a_contradiction(width, sense, options):
    m = tube(width)
    m.cost.sense = sense
    result = sip.solve(m, **options)
    assert result.status == "infeasible"
    assert result.proved
    assert result.lower == result.upper == sense * math.inf
    over, under = result.certificate[m.over], result.certificate[m.under]
    assert (over.masses <= 0).all() and (under.masses >= 0).all()
    t, w = np.append(over.points, under.points), np.append(over.masses, under.masses)
    w /= np.abs(w).sum()
    assert ((t >= 0) & (t <= 1)).all()
    assert (w.sum(), w @ t) == close((0, 0), 1e-12)
    assert w @ t**2 - width > 1e-9


@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
def test_a_contradiction_with_bounds_and_finite_rows(sense):
    m = supremum(UNIT, lambda t: pyo.sin(3 * t))
    m.cost.sense = sense
    m.y = pyo.Var(bounds=(None, 0.4))
    m.link = pyo.Constraint(expr=m.x - 2 * m.y <= 0.1)
    certificate = sip.solve(m).certificate
    atoms, link, bound = certificate[m.above], certificate[m.link], certificate[m.y]
    assert (atoms.masses.sum() + link, bound - 2 * link) == close((0, 0), 1e-12)
    assert atoms.masses @ np.sin(3 * atoms.points) + 0.1 * link + 0.4 * bound > 0


@pytest.mark.parametrize("width", [0.125, 0.125 + 1e-8])
def test_a_model_that_is_only_just_feasible_is_never_infeasible(width):
    result = sip.solve(tube(width))
    assert result.status == "optimal" or (width == 0.125 and result.status == "unresolved")
    assert result.objective == close(1 - width, 1e-7)


@EVERY_WAY
@pytest.mark.parametrize(("mean", "second"), [(2, 5), (0.5, 0.2), (0.3183, 0.3183**2 - 1e-5)])
def test_a_point_and_a_ray_hold_over_the_whole_domain(mean, second, options):
    m = tan_model()
    m.cost.expr = dot([1, mean, second], m.x.values())
    result = sip.solve(m, **options)
    assert result.status == "unbounded"
    assert result.proved
    assert result.lower == result.upper == -math.inf
    ray = np.array([result.certificate[x] for x in m.x.values()])
    assert (np.polyval(values(m.x)[::-1], FINE) - np.tan(FINE)).min() >= 0
    assert np.polyval(ray[::-1], FINE).min() >= -1e-15 * np.abs(ray).max()
    assert ray @ [1, mean, second] < 0


def test_a_ray_along_which_a_row_stays_tight():
    m = tan_model()
    m.cost.expr = -m.x[1]
    m.x[0].fix(1)
    assert sip.solve(m).status == "unbounded"
    m.free = pyo.Var()
    m.cost.expr = m.free
    result = sip.solve(m)
    assert result.status == "unbounded"
    assert result.certificate[m.free] < 0


def test_a_ray_that_only_a_spike_blocks_is_no_ray():
    m = supremum(UNIT, lambda t: t)
    m.cost.sense = pyo.maximize
    m.above.set_value(m.x * (2 * pyo.exp(-(((m.t - 0.5678) / 1e-7) ** 2)) - 1) <= 3)
    assert_optimal(sip.solve(m), 3)


def test_a_ray_without_a_feasible_point_is_not_unbounded():
    m = tube(0.1)
    m.free = pyo.Var()
    m.link = pyo.Constraint(expr=m.free <= m.a)
    m.cost.expr = m.free
    assert sip.solve(m).status == "infeasible"


def test_moments_that_only_a_spike_makes_possible_are_feasible():
    m = moment_model(UNIT, lambda t: t, [1])
    m.peak = pyo.Constraint(expr=sip.integral(pyo.exp(-(((m.t - 0.5) / 1e-7 + 1234567) ** 2)), m.mu) >= 0.5)
    result = sip.solve(m)
    assert result.status == "optimal", result
    assert result.objective == close((1 + 0.3765433) / 2, 1e-7)


@pytest.mark.parametrize("size", [1e6, 1e12])
def test_a_large_optimum_is_not_unbounded(size):
    m = supremum(UNIT, lambda t: t)
    m.cost.sense = pyo.maximize
    m.above.set_value(m.x * (1 / size - (m.t - 0.3) ** 2) <= 1)
    assert_optimal(sip.solve(m), size)


def test_a_finite_row_is_met_to_its_own_scale():
    m = supremum(UNIT, lambda t: t)
    m.tiny = pyo.Constraint(expr=1e-12 * m.x >= 2e-12)
    assert_optimal(sip.solve(m), 2)
    m.x.setub(2 - 1e-8)
    assert sip.solve(m).status == "infeasible"


def test_verify_finds_the_worst_point_of_an_answer_from_elsewhere():
    m = tube(0.1)
    m.a.value, m.b.value = -0.05, 0.8
    report = sip.verify(m)
    assert report.proved
    assert (report.objective, report.violation) == close((0.75, 0.15))
    assert [(v.component.name, v.amount, v.point) for v in report.violations] == [
        ("under", close(0.15), close(1)),
        ("over", close(0.01), close(0.4)),
    ]
    assert "under" in str(report)
    assert (m.a.value, m.b.value) == (-0.05, 0.8)


def test_verify_accepts_a_solution():
    m = tan_model()
    sip.solve(m)
    report = sip.verify(m)
    assert (report.violation, report.violations, report.proved) == (0, (), True)
    assert not sip.verify(m, prove=False).proved


@pytest.mark.parametrize("form", ["inequality", "equality", "cone"])
@pytest.mark.parametrize("background", [0, 0.1])
def test_verify_finds_a_spike(form, background):
    m = supremum(UNIT, lambda t: t)
    height = background + pyo.exp(-(((m.t - 0.246813579) / 1e-7) ** 2))
    m.above.set_value(
        {"inequality": m.x >= height, "equality": m.x == height, "cone": sip.norm([height]) <= m.x}[form]
    )
    m.x.value = 0
    worst = sip.verify(m).worst(m.above)
    assert (worst.amount, worst.point) == close((1 + background, 0.246813579))


def test_verify_checks_bounds_rows_and_integrality():
    m = pyo.ConcreteModel()
    m.k = pyo.Var(within=pyo.Integers, initialize=0.25)
    m.x, m.y = pyo.Var(bounds=(0, 1)), pyo.Var(bounds=(0, 1))
    m.x.set_value(-2, skip_validation=True)
    m.y.set_value(4, skip_validation=True)
    m.row = pyo.Constraint(expr=m.k + m.x + m.y == 1)
    found = {v.component.name: v.amount for v in sip.verify(m).violations}
    assert found == close({"y": 3, "x": 2, "row": 1.25, "k": 0.25})


@pytest.mark.parametrize(
    ("points", "masses", "violation"),
    [
        ([0, 1], [0.7, 0.3], 0),
        ([0.5], [1], 0.2),
        ([-0.7, 0.8], [1 / 3, 2 / 3], 1 / 3),
        ([0.6, 0.9], [2, -1], 1),
    ],
)
def test_verify_checks_a_measure(points, masses, violation):
    m = moment_model(UNIT, lambda t: t**2, [1, 0.3])
    m.mu.atoms = sip.Atoms(points, masses)
    assert sip.verify(m).violation == close(violation)


def test_verify_names_what_has_no_usable_value():
    m = supremum(UNIT, pyo.sin)
    for value in (None, math.nan):
        m.x.set_value(value, skip_validation=True)
        with pytest.raises(sip.SipError, match="'x'"):
            sip.verify(m)
    with pytest.raises(sip.SipError, match="'mu'"):
        sip.verify(moment_model(UNIT, pyo.sin, [1]))
