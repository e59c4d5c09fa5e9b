"""Programs that fall into independent blocks, and large sparse ones."""

import math
import multiprocessing
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import (
    TAN,
    assert_atoms,
    assert_bounded,
    assert_brackets,
    assert_optimal,
    close,
    moment_model,
    supremum,
    tan_model,
    tangent_model,
    tube,
)

import pyomo_sip as sip

UNIT = sip.Interval(0, 1)


def joined(*models):
    """One model that minimises the sum of the objectives, those of maximisations negated."""
    m = pyo.ConcreteModel()
    for k, part in enumerate(models):
        m.add_component(f"part{k}", part)
        part.cost.deactivate()
    m.cost = pyo.Objective(expr=10 + sum(part.cost.sense * part.cost.expr for part in models))
    return m


def mixed():
    cone = supremum(sip.Region(UNIT, lambda t: [t**2 <= 0.25]), lambda t: t)
    cone.above.set_value(sip.norm([6 * cone.t, 4]) <= cone.x)
    parts = (
        tan_model(),
        moment_model(UNIT, lambda t: t**2, [1, 0.3]),
        supremum(UNIT, sip.Function(np.exp)),
        cone,
    )
    return joined(*parts), 10 + TAN - 0.3 + math.e + 5


class Counting(ThreadPoolExecutor):
    jobs = 0

    def submit(self, *args, **options):
        self.jobs += 1
        return super().submit(*args, **options)


def check_mixed(executor):
    m, value = mixed()
    result = sip.solve(m, executor=executor)
    assert_optimal(result, value)
    assert not result.proved  # One block holds a black box.
    assert pyo.value(m.cost) == close(value)
    assert_atoms(result.dual(m.part0.above), [1 / 3, 1], [3 / 4, 1 / 4])
    assert_atoms(m.part1.mu.atoms, [0, 1], [0.7, 0.3])
    assert result.dual(m.part1.moment[1]) == close(-1)
    assert result.worst(m.part3.above).point == close(0.5)


def test_blocks_one_after_another():
    check_mixed(None)


def test_blocks_on_threads():
    with Counting(2) as executor:
        check_mixed(executor)
    assert executor.jobs == 4


def test_blocks_on_processes():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        check_mixed(executor)
        m = joined(tan_model(), supremum(UNIT, pyo.log))
        with pytest.raises(sip.SipError, match=r"part1\.above"):
            sip.solve(m, executor=executor)
        m = joined(tan_model(), supremum(UNIT, sip.Function(lambda t: t, name="local")))
        with pytest.raises(sip.SipError, match="pickle"):
            sip.solve(m, executor=executor)


def test_one_indexed_for_all_falls_into_blocks():
    points = np.linspace(0.1, 1.9, 20)
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(0, 2))
    m.a, m.b = pyo.Var(range(20)), pyo.Var(range(20))
    m.below = sip.ForAll(m.t, range(20), rule=lambda m, k: m.a[k] + m.b[k] * m.t <= pyo.exp(m.t))
    m.cost = pyo.Objective(expr=sum(m.a[k] + p * m.b[k] for k, p in enumerate(points)), sense=pyo.maximize)
    with Counting(2) as executor:
        result = sip.solve(m, executor=executor)
    assert executor.jobs == 20
    assert_optimal(result, np.exp(points).sum())
    assert result.proved
    assert [atoms.points[0] for atoms in result.dual(m.below).values()] == close(points)


@pytest.mark.parametrize("method", ["exchange", "grid"])
def test_one_infeasible_block_decides_even_beside_an_unbounded_one(method):
    m = joined(tangent_model(3), tan_model(), tube(0.1))
    result = sip.solve(m, method=method)
    assert result.status == "infeasible"
    assert {row.name for row in result.certificate} == {"part2.over", "part2.under"}


def test_one_unbounded_block_gives_a_ray_of_the_whole():
    m = joined(tan_model(), tangent_model(3))
    result = sip.solve(m)
    assert result.status == "unbounded"
    a, b = result.certificate[m.part1.a], result.certificate[m.part1.b]
    assert max(a, a + 2 * b) <= 0 < a + 3 * b
    assert sip.verify(m).violation == 0


def test_blocks_whose_values_cancel():
    m = joined(
        supremum(UNIT, lambda t: 1e4 * pyo.sin(3 * t)), supremum(UNIT, lambda t: -1e4 * pyo.cosh(t - 0.3))
    )
    assert_optimal(sip.solve(m), 10)


def test_an_integer_block_beside_a_continuous_one():
    m = joined(tan_model(), supremum(UNIT, pyo.exp))
    m.part1.x.domain = pyo.Integers
    assert_optimal(sip.solve(m), 13 + TAN)


@pytest.mark.parametrize(
    "options", [{"max_rounds": 1}, {"time_limit": 0}, {"method": "grid", "points": 7}], ids=str
)
def test_limits_keep_the_bracket_of_the_sum(options):
    m, value = mixed()
    (assert_brackets if "time_limit" in options else assert_bounded)(sip.solve(m, **options), value)


def test_ten_thousand_finite_variables_stay_sparse():
    n = 10_000
    m = tan_model()
    m.y = pyo.Var(range(n), bounds=(0, None))
    m.rows = pyo.Constraint(range(n), rule=lambda m, k: m.y[k] >= (m.y[k - 1] if k else 1))
    m.link = pyo.Constraint(expr=m.y[n - 1] >= m.x[0])
    m.cost.expr += pyo.quicksum(m.y.values()) / n
    tracemalloc.start()
    try:
        result = sip.solve(m)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_optimal(result, TAN + 1)
    assert peak < 4 * n * n  # half of one dense matrix
