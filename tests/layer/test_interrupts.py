"""Ctrl-C and time limits in the back ends and on executors. Without them, these solves would not end."""

import gc
import logging
import math
import os
import signal
import sys
import threading
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import highspy
import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import TAN, assert_brackets, assert_optimal, minimax, needs_glpk, supremum, tan_model

import pyomo_sip as sip
from pyomo_sip.backends import clarabel, highs, waiting
from pyomo_sip.outer import density

posix = pytest.mark.skipif(os.name != "posix", reason="It sends itself a signal")


def market_split(block):
    """Points are easy to find, and the bound stays at 0 for hours."""
    rows = np.random.default_rng(0).integers(0, 100, (6, 50)).tolist()
    block.t, block.x = sip.Index(sip.Interval(-1, 1)), pyo.Var()
    block.z = pyo.Var(range(50), within=pyo.Binary)
    excess = [sum(a * block.z[j] for j, a in enumerate(row)) - sum(row) // 2 for row in rows]
    block.rows = sip.ForAll(block.t, range(6), rule=lambda b, i: b.x >= b.t * excess[i])


def hard_model(blocks=1):
    m = pyo.ConcreteModel()
    m.parts = pyo.Block(range(blocks), rule=market_split)
    m.cost = pyo.Objective(expr=sum(part.x for part in m.parts.values()))
    return m


@pytest.fixture
def ctrl_c():
    """Presses Ctrl-C, the first time that it is called."""
    before, first = signal.signal(signal.SIGINT, signal.default_int_handler), threading.Lock()
    yield lambda: first.acquire(blocking=False) and os.kill(os.getpid(), signal.SIGINT)
    signal.signal(signal.SIGINT, before)


def press_at_incumbents(monkeypatch, ctrl_c, masters):
    """Once so many integer masters, whoever made them, have each found a point."""
    run, found = highspy.Highs.run, set()

    def watched(model):
        def note(event):
            found.add(id(model))
            if len(found) == masters:
                ctrl_c()

        model.cbMipImprovingSolution.subscribe(note)
        return run(model)

    monkeypatch.setattr(highspy.Highs, "run", watched)


@posix
@pytest.mark.parametrize(("backend", "large"), [("highs", False), ("highs", True), ("appsi_highs", False)])
def test_ctrl_c_during_an_integer_master_returns_a_feasible_point(backend, large, ctrl_c, monkeypatch):
    if large:
        monkeypatch.setattr(highs, "_QUICK_WORK", 0)
    press_at_incumbents(monkeypatch, ctrl_c, 1)
    result = sip.solve(hard_model(), backend=backend, time_limit=60)
    assert result.status == "limit"
    assert "interrupted" in result.message
    assert result.lower < 1e-6 < result.upper < math.inf
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@posix
def test_ctrl_c_reaches_the_threads_of_an_executor(ctrl_c, monkeypatch):
    press_at_incumbents(monkeypatch, ctrl_c, 2)
    with ThreadPoolExecutor(2) as pool:
        result = sip.solve(hard_model(2), executor=pool, time_limit=60)
    assert "interrupted" in result.message
    assert result.upper < math.inf


@pytest.mark.parametrize("backend", ["highs", pytest.param("glpk", marks=needs_glpk)])
def test_an_integer_master_that_runs_out_of_time_leaves_a_point(backend):
    result = sip.solve(hard_model(), backend=backend, time_limit=1.5)
    assert "time limit" in result.message
    assert result.upper < math.inf


@posix
@pytest.mark.parametrize(("module", "solver"), [(highs, "highs"), (clarabel, "clarabel")])
def test_ctrl_c_stops_a_long_master(module, solver, ctrl_c, monkeypatch):
    answers = []

    def once_told_to_stop(work, stop, seconds):
        def late():
            ctrl_c()
            stop.wait(60)
            answers.append(work())
            done.set()

        return waiting.wait_for(late, stop, seconds)

    done = threading.Event()
    monkeypatch.setattr(module, "_QUICK_WORK", 0)
    monkeypatch.setattr(module, "wait_for", once_told_to_stop)
    result = sip.solve(minimax(sip.Interval(-1, 1), abs, 20), backend=solver)
    assert "interrupted" in result.message
    assert done.wait(60)
    assert [answer.status for answer in answers] == ["limit"]


def test_the_time_limit_holds_while_a_grid_is_tabulated():
    released = threading.Event()

    def stuck(t):
        if len(t) > 5000:
            released.wait(60)
        return t

    m = supremum(sip.Interval(0, 1), sip.Function(stuck))
    result = sip.solve(m, method="grid", points=9000, time_limit=0.1)
    released.set()
    assert (result.status, result.objective) == ("limit", None)


def test_the_time_limit_holds_on_an_executor_that_never_answers():
    class Busy(Executor):
        def submit(self, *arguments):
            return Future()

    result = sip.solve(hard_model(2), executor=Busy(), time_limit=0.1)
    assert "time limit" in result.message


def test_ctrl_c_between_refinements_of_a_density_keeps_the_last_bracket(monkeypatch):
    def interrupted(cells, chosen):
        raise KeyboardInterrupt

    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(0, 1))
    m.mu = sip.Measure(m.t, max_density=1)
    m.cost = pyo.Objective(expr=sip.integral(m.t - 0.3, m.mu))
    monkeypatch.setattr(density.Cells, "split", interrupted)
    result = sip.solve(m)
    assert "interrupted" in result.message
    assert_brackets(result, -0.045)
    assert result.upper - result.lower < 1e-4


def test_solving_from_several_threads_changes_no_global_state():
    def state():
        log = logging.getLogger("pyomo.opt")
        streams = sys.stdout, sys.stderr, os.fstat(1).st_ino
        return streams, list(log.handlers), log.level, gc.isenabled(), signal.getsignal(signal.SIGINT)

    before, backends = state(), ["highs", "clarabel", "appsi_highs", "appsi_highs"] * 2
    with ThreadPoolExecutor(4) as pool:
        results = list(
            pool.map(lambda m, name: sip.solve(m, backend=name), [tan_model() for _ in backends], backends)
        )
    for result in results:
        assert_optimal(result, TAN)
    assert state() == before
