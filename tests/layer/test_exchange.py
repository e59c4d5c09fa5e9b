"""`sip.Exchange`, against closed forms and against `linprog` on all rows and columns at once."""

import itertools
import math

import numpy as np
import pytest
from layer.small_models import TAN, close
from scipy.optimize import linprog

import pyomo_sip as sip


def run(exchange, oracle=lambda step: None):
    """The last step, or None."""
    step = None
    for step in itertools.islice(exchange, 500):
        oracle(step)
    return step


def parabola_above(function, points, scale=1.0, box=10.0):
    """The exchange for the parabola of least area above a function, and its oracle on these points."""
    exchange = sip.Exchange([1, 1 / 2, 1 / 3], lower=-box * scale, upper=box * scale)
    rows, rhs = np.vander(points, 3, increasing=True), scale * function(points)

    def oracle(step):
        slacks = rows @ step.x - rhs
        if slacks.min() < -1e-10 * scale:
            exchange.add_rows(rows[slacks.argmin()], rhs[slacks.argmin()])

    return exchange, oracle


@pytest.mark.parametrize(("scale", "box"), [(1, 10), (1e-9, 10), (1e9, 10), (1, 1e9), (1e-6, 1e12)])
def test_rows_reach_the_closed_form_in_any_units_and_in_any_box(scale, box):
    exchange, oracle = parabola_above(np.tan, np.linspace(0, 1, 3001), scale, box)
    step = run(exchange, oracle)
    assert exchange.status == "converged"
    assert step.value / scale == close(TAN)
    assert step.multipliers.min() >= 0
    assert step.multipliers.sum() == close(1)


def test_columns_reach_the_greatest_fourth_moment():
    """On [0, 1] with mean 0.3, it is that of the masses 0.7 at 0 and 0.3 at 1."""
    points = np.linspace(0, 1, 1001)
    columns, costs = np.vander(points, 2, increasing=True), -(points**4)
    exchange = sip.Exchange([])
    exchange.add_rows(np.zeros((2, 0)), [1, 0.3], equal=True)
    used = [200, 400]
    exchange.add_columns(columns[used], costs[used])

    def oracle(step):
        reduced = costs - columns @ step.multipliers
        if reduced.min() < -1e-12:
            used.append(reduced.argmin())
            exchange.add_columns(columns[used[-1]], costs[used[-1]])

    step = run(exchange, oracle)
    assert (exchange.status, step.value) == ("converged", close(-0.3))
    masses = {points[k]: mass for k, mass in zip(used, step.x, strict=True) if mass}
    assert masses == {0: close(0.7), 1: close(0.3)}


@pytest.mark.parametrize("seed", range(5))
def test_rows_and_columns_together_give_the_value_of_a_matrix_game(seed):
    game = np.random.default_rng(seed).normal(size=(60, 80))
    exchange, rows, columns = sip.Exchange([-1]), [0], [0]
    exchange.add_rows([0], 1, equal=True)
    exchange.add_rows([-1], 0)
    exchange.add_columns([1, game[0, 0]], 0)

    def oracle(step):
        payoffs, gains = game[:, columns] @ step.x[1:], step.multipliers[1:] @ game[rows]
        if gains.max() + step.multipliers[0] > 1e-10:
            columns.append(gains.argmax())
            exchange.add_columns([1, *game[rows, columns[-1]]], 0)
        if payoffs.min() < step.x[0] - 1e-10:
            rows.append(payoffs.argmin())
            exchange.add_rows([-1, *game[rows[-1], columns]], 0)

    step = run(exchange, oracle)
    limits, total = np.column_stack([np.ones(60), -game]), [[0] + [1] * 80]
    whole = linprog(-np.eye(81)[0], limits, np.zeros(60), total, [1], [(None, None)] + [(0, None)] * 80)
    assert (exchange.status, step.value) == ("converged", close(whole.fun))
    assert len(rows) < 60


def test_exchanges_that_advance_together_take_the_steps_that_they_take_alone():
    points, functions = np.linspace(0, 1, 301), [np.tan, np.exp, np.sinh, np.square]
    alone = [run(*parabola_above(function, points)).x for function in functions]
    pairs, together = [parabola_above(function, points) for function in functions], {}
    while steps := {k: step for k, (exchange, _) in enumerate(pairs) if (step := next(exchange, None))}:
        for k, step in steps.items():
            together[k] = step.x
            pairs[k][1](step)
    np.testing.assert_array_equal([together[k] for k in range(4)], alone)
    np.testing.assert_allclose(together[3], [0, 0, 1], atol=1e-9)


def test_an_oracle_that_repeats_itself_stalls():
    exchange = sip.Exchange([1], lower=0)
    step = run(exchange, lambda step: exchange.add_rows([1], 2))
    assert (exchange.status, step.value) == ("stalled", 2)


def test_a_master_without_a_solution_says_why_and_goes_on_once_it_has_one():
    exchange = sip.Exchange([1], upper=1)
    assert (run(exchange), exchange.status) == (None, "unbounded")
    exchange.add_rows([1], 3)
    assert (run(exchange), exchange.status) == (None, "infeasible")
    exchange.add_columns([1], 5)
    step = run(exchange)
    assert (exchange.status, step.x.tolist(), step.value) == ("converged", [1, 2], 11)
    assert step.multipliers.tolist() == [5]


@pytest.mark.parametrize(
    ("cost", "upper", "row", "rhs", "value"),
    [
        ([-1, -1], 10, [-math.cos(math.pi / 2), -1], -1, -11),
        ([-1, -1], 1000, [1, -1], math.sin(math.pi), -2000),
        ([-3, 3, -4], 10, [-3, 3, -1e-12], -2, -42),
    ],
)
def test_an_entry_of_noise_does_not_choose_the_units(cost, upper, row, rhs, value):
    exchange = sip.Exchange(cost, lower=0, upper=upper)
    exchange.add_rows(row, rhs)
    assert (run(exchange).value, exchange.status) == (close(value), "converged")


def test_a_master_that_the_back_end_takes_for_unbounded_is_not_called_so():
    """The box is finite, but 25 powers of t cannot be told apart."""
    t, exchange = np.linspace(0, 1, 200), sip.Exchange(1 / np.arange(1, 26), lower=-1e9, upper=1e9)
    exchange.add_rows(np.vander(t, 25, increasing=True), np.tan(t))
    run(exchange)
    assert exchange.status in ("converged", "failed")


def test_a_cheap_column_beside_dear_ones_makes_the_master_unbounded():
    exchange = sip.Exchange([1e10, 2e10], lower=0)
    run(exchange)
    exchange.add_columns(np.zeros((1, 0)), -0.02)
    assert (run(exchange), exchange.status) == (None, "unbounded")


def test_the_callers_arrays_are_copied():
    cost, rows = np.ones(2), np.array([[1.0, 2.0]])
    exchange = sip.Exchange(cost, lower=0)
    exchange.add_rows(rows, 4)
    cost[:], rows[:] = -1, 0
    assert run(exchange).value == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: sip.Exchange([[1, 2]]), "`cost` must be a vector"),
        (lambda e: sip.Exchange([1, math.nan]), "`cost` holds nan"),
        (lambda e: sip.Exchange([1, 2], lower=[0, 0, 0]), "`lower` must be one number or 2"),
        (lambda e: sip.Exchange([1, 2], lower=math.inf), "`lower` holds inf"),
        (lambda e: sip.Exchange([1, 2], lower=[0, 2], upper=1), "variable 1 is above its upper bound"),
        (lambda e: e.add_rows([1, 2, 3], 0), r"needs \(k, 2\): an entry for each variable"),
        (lambda e: e.add_rows([1, 2], [0, 0]), "`rhs` must be one number or 1"),
        (lambda e: e.add_rows([1, 2j], 0), "`rows` must be a dense array of real numbers"),
        (lambda e: e.add_rows([1, 2], math.inf), "`rhs` holds inf"),
        (lambda e: e.add_columns([1, 2], 0), r"needs \(k, 1\): an entry for each row"),
        (lambda e: e.add_columns([1], "cheap"), "`cost` must be a dense array of real numbers"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, message):
    exchange = sip.Exchange([1, 1], lower=0)
    exchange.add_rows([1, 2], 4)
    with pytest.raises(sip.SipError, match=message):
        call(exchange)
    assert run(exchange).x.tolist() == [0, 2]


def test_too_large_a_master_is_refused():
    with pytest.raises(sip.SipError, match=r"7e\+07 entries; the limit is 6e\+07"):
        sip.Exchange(np.ones(10_000)).add_rows(np.broadcast_to(1.0, (7000, 10_000)), 0)
