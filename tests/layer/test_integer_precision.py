"""A mixed-integer solver's bound counts only to its precision, and only on a master that it can resolve."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import assert_optimal, dot

import pyomo_sip as sip
from pyomo_sip.backends.highs import Highs
from pyomo_sip.backends.relaxing import Relaxing


def integers(count, within=pyo.Integers, **options):
    m = pyo.ConcreteModel()
    m.t, m.x = sip.Index(sip.Interval(0, 1)), pyo.Var(range(count), within=within, **options)
    return m, m.x, m.t


def assert_proved(m, value):
    result = sip.solve(m)
    assert result.status == "optimal", result
    assert value - 1e-8 <= result.lower <= value + 1e-15
    assert value - 1e-15 <= result.upper <= value + 1e-8
    assert result.lower <= result.objective <= result.upper
    assert result.proved


@pytest.mark.parametrize("size", [1e6, 1e9, 1e12, 1e14])
@pytest.mark.parametrize("form", ["objective", "row"])
def test_a_constant_that_cancels_large_integers(form, size):
    """Every whole number from 8 on is a sum of threes and fives."""
    m, x, t = integers(2, pyo.NonNegativeIntegers)
    m.cover, excess = sip.ForAll(t, expr=3 * x[0] + 5 * x[1] >= (size + 1) * t), 3 * x[0] + 5 * x[1] - size
    if form == "row":
        m.e = pyo.Var()
        m.above = pyo.Constraint(expr=m.e >= excess)
    m.cost = pyo.Objective(expr=m.e if form == "row" else excess)
    assert_proved(m, 1)


@pytest.mark.parametrize("size", [10**9, 10**12])
def test_costs_without_a_common_step_are_summed_exactly(size):
    """Eleven x0 are cheaper than seven x1, so x1 is below 7."""
    least = min(Fraction(7.1) * -((11 * k - size) // 7) + Fraction(11.3) * k for k in range(7))
    m, x, t = integers(2, pyo.NonNegativeIntegers)
    m.cover = sip.ForAll(t, expr=7 * x[0] + 11 * x[1] >= size * t)
    m.cost = pyo.Objective(expr=7.1 * x[0] + 11.3 * x[1] - (int(least) - 1))
    assert_proved(m, float(least % 1 + 1))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", ["objective", "row", "for-all"])
def test_costs_that_tie_in_their_first_ten_digits(form, seed):
    rng = np.random.default_rng(seed)
    weights = rng.integers(1, 30, 3).tolist()
    costs, need = (1e10 * np.array(weights) + rng.uniform(0, 5, 3)).tolist(), 1.5 * sum(weights) + 0.25
    choices = (k for k in itertools.product(range(4), repeat=3) if dot(weights, k) >= need)
    least = min(dot(map(Fraction, costs), k) for k in choices)
    m, x, t = integers(3, bounds=(0, 3))
    m.cover = sip.ForAll(t, expr=dot(weights, x.values()) >= 4 * need * t * (1 - t))
    excess, m.e = dot(costs, x.values()) - (int(least) - 1), pyo.Var()
    if form != "objective":
        m.above = (
            pyo.Constraint(expr=m.e >= excess) if form == "row" else sip.ForAll(t, expr=m.e >= excess - t**2)
        )
    m.cost = pyo.Objective(expr=excess if form == "objective" else m.e)
    assert_proved(m, float(least % 1 + 1))


@pytest.mark.parametrize("steps", [1e8, 1e12, 1e15])
@pytest.mark.parametrize("bounded", [False, True])
def test_a_faint_entry_on_a_variable_that_goes_far(bounded, steps):
    m, x, t = integers(2)
    m.cost, m.cap = pyo.Objective(expr=x[0]), sip.ForAll(t, expr=x[1] <= t)
    m.row = sip.ForAll(t, expr=x[0] >= x[1] / steps + t / 2)
    if bounded:
        x[1].setlb(-5 * steps)
        assert_optimal(sip.solve(m), -4)
    else:
        result = sip.solve(m)
        assert result.status in ("unbounded", "unresolved")
        assert result.lower == -math.inf


@pytest.mark.parametrize("steps", [1e10, 1e15])
def test_a_faint_entry_behind_a_binary(steps):
    """The cheap binary lets x0 fall far enough to spare the dear one."""
    m, x, t = integers(2, pyo.Reals)
    m.dear, m.cheap = pyo.Var(within=pyo.Binary), pyo.Var(within=pyo.Binary)
    m.cost, m.row = (
        pyo.Objective(expr=m.dear + m.cheap / 10),
        sip.ForAll(t, expr=m.dear >= x[0] / steps + t / 200),
    )
    m.link, m.cap = sip.ForAll(t, expr=x[0] <= x[1] + t), sip.ForAll(t, expr=x[1] <= t)
    m.gate = sip.ForAll(t, expr=x[0] >= -steps * m.cheap - t)
    result = sip.solve(m)
    assert result.lower <= 0.1 <= result.upper


@pytest.mark.parametrize("size", [1e4, 1e10, 1e13])
def test_three_nearly_dependent_rows(size):
    """x = (size + 1, size, size) needs no z."""
    m, x, t = integers(3, pyo.NonNegativeIntegers)
    m.z, m.row = pyo.Var(within=pyo.Binary), pyo.Constraint(expr=size * x[0] <= (size + 1) * x[2])
    m.cost, m.order = pyo.Objective(expr=m.z), sip.ForAll(t, expr=x[1] - x[2] >= -t)
    m.gap = sip.ForAll(t, expr=x[0] - x[1] + m.z >= t * (1 - t))
    result = sip.solve(m)
    assert result.lower <= 0 <= result.upper
    assert result.status == "optimal" or (size > 1e4 and "nearly parallel" in result.message)


@pytest.mark.parametrize(("big", "most"), [(2e6, 10**6), (1e7, 10**5), (1e8, 10**6)])
def test_a_big_m_leaves_an_integer_its_last_step(big, most):
    m, x, t = integers(2, pyo.NonNegativeIntegers)
    x[0].setub(most)
    x[1].setub(4)
    m.switch = sip.ForAll(t, expr=x[0] <= big * x[1] + t)
    m.cost = pyo.Objective(expr=10 * x[1] - x[0])
    assert_optimal(sip.solve(m), 10 - most)


def switched_on():
    """A free x, and a binary that must be 1."""
    m, b, t = integers(1, pyo.Binary)
    m.y, m.on = pyo.Var(), sip.ForAll(t, expr=b[0] >= t / 2)
    m.cost = pyo.Objective(expr=m.y)
    return m, m.y, b[0], t


def assert_holds(result, value):
    assert result.lower <= value <= result.upper, result


BIG_M = {
    "constant": lambda x, b, t, c, big: pyo.Constraint(expr=c <= x + big * (1 - b)),
    "equation": lambda x, b, t, c, big: pyo.Constraint(expr=c == x + big * (1 - b)),
    "coefficient": lambda x, b, t, c, big: pyo.Constraint(expr=c * b <= x + big * (1 - b)),
    "quotient": lambda x, b, t, c, big: pyo.Constraint(expr=c <= x + big * (1 - b) / 3),
    "for-all": lambda x, b, t, c, big: sip.ForAll(t, expr=c * t <= x + big * t * (1 - b)),
    "cone": lambda x, b, t, c, big: pyo.Constraint(expr=sip.norm([x - 2 * c, 0]) <= c + big * (1 - b)),
}


@pytest.mark.parametrize(("big", "c"), [(1e3, 0.2), (1e9, 0.2), (1e9, 0.3), (1e12, 2e-5), (1e15, 0.25)])
@pytest.mark.parametrize("form", [*BIG_M, "objective", "cost", "block", "measure"])
def test_a_big_m_leaves_all_of_a_small_number(form, big, c):
    m, x, b, t = switched_on()
    if form in ("objective", "cost"):
        x.setlb(0)
        m.cost.expr = x + (c if form == "objective" else c * b) + big * (1 - b)
    elif form == "measure":
        m.mu = sip.Measure(t)
        m.row = BIG_M["constant"](sip.integral(t, m.mu), b, t, c, big)
        m.cost.expr = sip.integral(1, m.mu)
    else:
        m.row = BIG_M.get(form, BIG_M["constant"])(x, b, t, c, big)
    if form == "block":
        m.z = pyo.Var()
        m.apart, m.cost.expr = sip.ForAll(t, expr=m.z >= -t), m.z + x
    result = sip.solve(m)
    assert_holds(result, c)
    assert result.status == "optimal" and result.upper - result.lower <= 1e-8 * c


@pytest.mark.parametrize("c", [0.2, 0.3])
def test_a_constant_that_cancels_another_block(c):
    m, x, b, t = switched_on()
    m.apart, m.cost.expr = sip.ForAll(t, expr=x >= -t), x + c + 1e9 * (1 - b)
    assert_holds(sip.solve(m), c)


@pytest.mark.parametrize(("big", "c"), [(1e9, 0.2), (1e9, 0.3), (1e12, 0.3), (1e15, 0.3)])
@pytest.mark.parametrize(("share", "status"), [(1 + 1e-8, "optimal"), (1 - 1e-8, "infeasible")])
def test_a_big_m_decides_no_feasibility(share, status, big, c):
    m, x, b, t = switched_on()
    m.row, m.cap = BIG_M["constant"](x, b, t, c, big), pyo.Constraint(expr=x <= share * c)
    assert sip.solve(m).status == status


@pytest.mark.parametrize(
    "row",
    [
        lambda n, p: 0.1 * n == 0.3,
        lambda n, p: n == 0.1 * p,
        lambda n, p: n / 10 + p / 300 == 0.4,
        lambda n, p: 1234567.89 * n + p / 3000 == 3703703.68,
    ],
)
def test_decimals_that_only_rounding_keeps_apart_still_meet(row):
    m, n, t = integers(1)
    m.p, m.above = pyo.Param(initialize=30, mutable=True), sip.ForAll(t, expr=n[0] >= t)
    m.cost, m.row = pyo.Objective(expr=n[0]), pyo.Constraint(expr=row(n[0], m.p))
    assert_optimal(sip.solve(m), 3)


def test_the_master_allows_for_a_constant_that_is_rounded_to_a_whole_number():
    """The binary's 0 gives -c, and its 1 gives -c / 2."""
    size, c = 1e10, 5e-7
    m, n, t = integers(1, bounds=(size, size + 3))
    m.y, m.b = pyo.Var(), pyo.Var(within=pyo.Binary)
    m.link, m.row = pyo.Constraint(expr=n[0] <= size + m.b), pyo.Constraint(expr=m.y + n[0] + c >= size)
    m.cost, m.other = pyo.Objective(expr=m.y), sip.ForAll(t, expr=m.y + t >= m.b * (1 - c / 2) - 1)
    assert_proved(m, -c)


@pytest.mark.parametrize("big", [1e3, 1e6, 1e9])
@pytest.mark.parametrize("squared", [False, True])
def test_a_big_m_in_tall_least_squares(squared, big):
    """The rounding of the factorisation is a share of M, though no M is left once the binary is fixed."""
    m, x, b, _ = switched_on()
    data = np.random.default_rng(0).uniform(0, 1, 30)
    residuals = [x - c + (1 + k % 3) * big * (1 - b) for k, c in enumerate(data.tolist())]
    m.cost.expr = sum(r**2 for r in residuals) if squared else sip.norm(residuals)
    result = sip.solve(m)
    assert_holds(result, (len(data) * data.var()) ** (1 if squared else 0.5))
    assert result.status == "optimal" or big > 1e3


def test_a_far_row_with_a_faint_continuous_entry_does_not_crash_the_solver():
    """No whole point is nearer than the root of 1/2 to the disc's centre."""
    m, x, t = integers(2)
    distance = sum((n - 1e9 - 0.5) ** 2 for n in x.values())
    m.cost, m.disc = pyo.Objective(expr=x[0]), sip.ForAll(t, expr=1e6 * distance <= 1e6 * (0.499999 + t))
    result = sip.solve(m)
    assert result.status in ("infeasible", "unresolved")
    assert result.upper == math.inf


@pytest.mark.parametrize(
    ("entry", "rhs", "equal"), [(1e-9, 2e11, False), (1e-9, -2e11, True), (1e-11, 1e10, False)]
)
def test_a_master_beyond_the_range_of_highs_is_solved_about_a_known_point(entry, rhs, equal):
    """Minimise n subject to n + entry * y >= rhs, or == rhs. Other rows hold y at 0."""
    backend = Relaxing(Highs)
    backend.add_columns(np.array([1.0, 0.0]), np.zeros((2, 0)), np.outer([-np.inf, np.inf], [1, 1]))
    block = np.array([[1.0, entry], [0.0, 1.0], [0.0, -1.0]])
    backend.add_rows(block, np.array([rhs, 0.0, 0.0]), np.array([equal, False, False]))
    backend.known, backend.centre, backend.expected = np.array([[rhs, 0.0], [0.0, 0.0], [0.0, 0.0]])
    with np.errstate(all="ignore"):
        answer = backend.solve(10.0, np.array([True, False]))
    assert answer.bound <= rhs and answer.x[0] == pytest.approx(rhs, rel=1e-9)
