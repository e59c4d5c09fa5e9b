"""Copies of a model, and solves after a change, are independent of what came before."""

import math
import pickle

import pyomo.environ as pyo
import pytest
from layer.small_models import (
    assert_atoms,
    assert_optimal,
    close,
    minimax,
    supremum,
    tangent_model,
    with_params_everywhere,
)

import pyomo_sip as sip

UNIT = sip.Interval(0, 1)


def expected(m):
    return pyo.value(m.hi * m.w + 7 * m.r / math.sqrt(2) + m.mean**2 + 5 * m.r)


@pytest.mark.parametrize(
    "duplicate",
    [lambda m: m.clone(), lambda m: pickle.loads(pickle.dumps(m))],
    ids=["clone", "pickle"],
)
def test_a_copy_has_its_own_params_and_answers(duplicate):
    m = duplicate(with_params_everywhere())
    sip.solve(m)
    twin = duplicate(m)
    twin.hi, twin.w, twin.r, twin.mean = 5, 0.5, 2, 3
    assert_optimal(sip.solve(twin), expected(twin))
    assert_optimal(sip.solve(m), expected(m))
    assert_atoms(twin.mu.atoms, [3], [1])
    assert_atoms(m.mu.atoms, [0.5], [1])


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_a_solve_leaves_only_values_on_the_model(protocol):
    m = minimax(sip.Interval(-1, 1), lambda t: t**4, 3)
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    before = set(vars(m))
    pyo.SolverFactory("sip").solve(m)
    assert set(vars(m)) == before
    data = pickle.dumps(m, protocol)
    assert b"highs" not in data.lower()
    twin = pickle.loads(data)
    assert twin.e.value == close(1 / 8)
    assert len(twin.dual[twin.over]) + len(twin.dual[twin.under]) == 5


def test_cloning_a_block_keeps_the_outer_index():
    m = supremum(UNIT, lambda t: t)
    m.part = pyo.Block()
    m.part.p = pyo.Param(initialize=2, mutable=True)
    m.part.above = sip.ForAll(m.t, expr=m.x >= m.part.p * m.t)
    m.twin = m.part.clone()
    m.twin.p = 5
    assert_optimal(sip.solve(m), 5)


def test_each_solve_after_a_change_equals_a_fresh_one():
    m = tangent_model(0.5)
    assert_optimal(sip.solve(m), math.exp(0.5))
    m.b.fix(2)
    assert_optimal(sip.solve(m), 2 - 2 * math.log(2) + 1)
    m.p = 1.5
    assert_optimal(sip.solve(m), 2 - 2 * math.log(2) + 3)
    m.b.unfix()
    assert_optimal(sip.solve(m), math.exp(1.5))
    m.b.setub(1)
    assert_optimal(sip.solve(m), 2.5)
    m.b.setub(None)
    m.p = 3
    assert sip.solve(m).status == "unbounded"
    m.p = 0.25
    assert_optimal(sip.solve(m), math.exp(0.25))


def test_old_contact_points_outside_a_shrunken_domain_are_forgotten():
    m = with_params_everywhere()
    for hi, r in [(2, 1), (0.75, 0.1), (4, 3)]:
        m.hi, m.r = hi, r
        assert_optimal(sip.solve(m), expected(m))


def test_a_replaced_constraint_does_not_inherit_contact_points():
    m = supremum(UNIT, lambda t: t)
    for d in (1, 2, 3, 1):
        sip.solve(m)
        m.del_component(m.above)
        m.del_component(m.t)
        m.t = sip.Index(sip.Box([(0, 0.5)] * d))
        m.above = sip.ForAll(m.t, expr=m.x >= sum(m.t))
        assert_optimal(sip.solve(m), d / 2)


def test_a_re_solve_starts_from_the_last_contact_points():
    def build():
        m = minimax(sip.Interval(-1, 1), lambda t: t, 8)
        m.p = pyo.Param(initialize=25, mutable=True)
        error = sum(m.c[k] * b for k, b in enumerate(sip.chebyshev(m.t, 8))) - 1 / (1 + m.p * m.t**2)
        m.over.set_value(error <= m.e)
        m.under.set_value(error >= -m.e)
        return m

    warm, cold = build(), build()
    sip.solve(warm, method="cutting_plane")
    warm.p = cold.p = 25.001
    again, fresh = sip.solve(warm, method="cutting_plane"), sip.solve(cold, method="cutting_plane")
    assert_optimal(again, fresh.objective)
    assert again.rounds <= fresh.rounds
    assert abs(again.history[0].value - fresh.objective) < 1e-2 * abs(
        fresh.history[0].value - fresh.objective
    )
