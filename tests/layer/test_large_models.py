"""Large models stay sparse, are polished like small ones, and are refused by size if they do not fit."""

import math

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import assert_optimal, values
from scipy import sparse

import pyomo_sip as sip
from pyomo_sip.arrays import DENSE_ENTRIES
from pyomo_sip.certify.witness import Witnesses
from pyomo_sip.exchange import discretization
from pyomo_sip.program.panels import Panel, stacked


@pytest.fixture
def drafts(monkeypatch):
    """The matrix of each first master."""
    choose, found = discretization.choose_scaling, []

    def watched(draft, magnitude):
        found.append(draft.matrix)
        return choose(draft, magnitude)

    monkeypatch.setattr(discretization, "choose_scaling", watched)
    return found


@pytest.mark.parametrize("width", [9, 100_000])
def test_panels_make_up_one_matrix(width):
    panels = [
        Panel(np.array([[1.0, 0.0], [2.0, 3.0]]), np.array([0, 8])),
        Panel(np.zeros((1, 0)), np.zeros(0, int)),
    ]
    whole = stacked([*panels, Panel(np.array([[4.0]]), np.array([5]))], width)
    assert whole.shape == (4, width) and sparse.issparse(whole) == (width > 9)
    assert dict(sparse.dok_array(whole).items()) == {(0, 0): 1, (1, 0): 2, (1, 8): 3, (3, 5): 4}


def test_a_long_chain_is_sparse_and_polished(drafts):
    """Each row says that two neighbours lie in the unit disc, and the objective adds up those pairs."""
    m, count = pyo.ConcreteModel(), 750
    m.t, m.x = sip.Index(sip.Interval(0, 1.5)), pyo.Var(range(count + 1))
    m.gain = pyo.Objective(expr=sum(m.x[k] + m.x[k + 1] for k in range(count)), sense=pyo.maximize)

    @m.ForAll(m.t, range(count))
    def rows(m, k):
        return m.x[k] * pyo.cos(m.t) + m.x[k + 1] * pyo.sin(m.t) <= 1

    assert_optimal(sip.solve(m, prove=False), count * math.sqrt(2))
    assert values(m.x) == pytest.approx(math.sqrt(0.5), abs=1e-10)
    assert all(map(sparse.issparse, drafts))


def test_many_measures_beside_a_for_all_are_sparse(drafts):
    """By Jensen's inequality each measure is an atom at its mean, which the for-all keeps at 1/2 or more."""
    m, count = pyo.ConcreteModel(), 120
    m.t, m.mean = sip.Index(sip.Interval(0, 1)), pyo.Var()
    m.mu = sip.Measure(m.t, range(count))
    m.cost = pyo.Objective(expr=sum(sip.integral(m.t**2, mu) for mu in m.mu.values()))
    m.masses = pyo.Constraint(range(count), rule=lambda m, k: sip.integral(1, m.mu[k]) == 1)
    m.means = pyo.Constraint(range(count), rule=lambda m, k: sip.integral(m.t, m.mu[k]) == m.mean)
    m.floor = sip.ForAll(m.t, expr=m.mean >= 2 * m.t * (1 - m.t))
    assert_optimal(sip.solve(m, prove=False), count / 4)
    assert all(sparse.issparse(matrix) for matrix in drafts if math.prod(matrix.shape) > DENSE_ENTRIES)
    assert math.prod(drafts[0].shape) > DENSE_ENTRIES


def under_one(domain, gains):
    m = pyo.ConcreteModel()
    m.u, m.x = sip.Index(domain), pyo.Var(range(len(gains)))
    m.gain = pyo.Objective(expr=gains @ m.x, sense=pyo.maximize)
    m.row = sip.ForAll(m.u, expr=sum(m.x[i] * m.u[i] for i in m.x) <= 1)
    return m


def unit_rows(directions):
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


@pytest.mark.parametrize("described", [True, False])
def test_free_variables_on_a_ball_of_many_dimensions(described):
    """The optimum is the unit vector of the gains. A ball not seen to be convex has no counterpart."""
    gains = np.linspace(0.1, 0.5, 250)
    domain = sip.Ball(0 * gains, 1)
    if not described:
        box = sip.Box([(-1, 1)] * len(gains))
        domain = sip.Region(box, lambda u: pyo.atan(sum(v**2 for v in u) - 1) <= 0, maximizer=unit_rows)
    assert_optimal(result := sip.solve(m := under_one(domain, gains)), np.linalg.norm(gains))
    assert values(m.x) == pytest.approx(unit_rows(gains[None])[0], abs=1e-9)
    assert result.proved and result.rounds <= 10


def test_a_cone_that_is_too_long_is_refused_by_its_size():
    with pytest.raises(sip.SipError, match=r"limit is 6e\+07.*'row' has 8001 entries"):
        sip.solve(under_one(sip.Ball(np.zeros(8000), 1), np.ones(8000)))


def test_running_out_of_memory_names_the_size(monkeypatch):
    def exhausted(*_):
        raise MemoryError("Unable to allocate 9 GiB")

    monkeypatch.setattr(discretization, "choose_scaling", exhausted)
    with pytest.raises(sip.SipError, match=r"does not fit in memory.*3 variables.*1 for-alls.*9 GiB"):
        sip.solve(under_one(sip.Ball([0, 0, 0], 1), np.ones(3)))


def test_no_attempt_repeats_a_failed_search_for_a_witness(monkeypatch):
    """The two rows hold at x = (1, 0, 0, 0, 0) alone, and there they are tight."""
    search, failures = Witnesses._search, []

    def watched(self, start, *kind):
        found, settings = search(self, start, *kind), self._oracle.context.settings
        failures.extend([(self._program, kind, settings.backend, settings.row_floor)] * (found is None))
        return found

    monkeypatch.setattr(Witnesses, "_search", watched)
    m = under_one(sip.Ball([0] * 5, 1), np.eye(5)[0])
    m.other = sip.ForAll(m.u, expr=sum(m.x[i] * m.u[i] for i in m.x) - 2 * m.u[0] <= 1)
    assert sip.solve(m).upper == pytest.approx(1)
    assert 0 < len(failures) == len(set(failures))
