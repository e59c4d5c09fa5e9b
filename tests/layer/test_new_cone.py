"""The solver needs nothing of a cone but its class, and takes none for its own dual.

The cones of the 1-norm and of the max norm, which are each other's duals, are defined here and nowhere else.
"""

import math
from dataclasses import replace

import numpy as np
import pyomo.environ as pyo
import pytest
from layer.small_models import close

import pyomo_sip as sip
from pyomo_sip.cones import Cone
from pyomo_sip.exchange import Context, Control, Settings
from pyomo_sip.interface.compiler import compile_model
from pyomo_sip.program import Task
from pyomo_sip.solver.pipeline import solve


class PlaneNorm(Cone):
    """The vectors (s, v, w) with |(v, w)| <= s. `facets` has a row z for each side z . vector >= 0."""

    lipschitz = 2.0

    @property
    def center(self):
        return np.array([1.0, 0, 0])

    def margin(self, vectors):
        return (vectors @ self.facets.T).min(-1)

    def deepest_cuts(self, vectors):
        return self.facets[(vectors @ self.facets.T).argmin(1)]

    def first_cuts(self):
        return self.facets

    def project(self, vectors):
        return vectors - np.minimum(self.margin(vectors), 0)[:, None] * self.center

    def tangents(self, members):
        return members[:, :, None] * self.center


class OneNorm(PlaneNorm):
    name, facets = "one_norm", np.array([[1.0, 1, 1], [1, 1, -1], [1, -1, 1], [1, -1, -1]])
    dual = property(lambda self: MaxNorm(3))


class MaxNorm(PlaneNorm):
    name, facets = "max_norm", np.array([[1.0, 1, 0], [1, -1, 0], [1, 0, 1], [1, 0, -1]])
    dual = property(lambda self: OneNorm(3))


def widest_point(cone):
    """The least x with (x, cos t, 2 sin t) in the cone for all t of [0, 1.5]."""
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(0, 1.5))
    m.x, m.one = pyo.Var(), pyo.Var(bounds=(1, 1))
    m.cost = pyo.Objective(expr=m.x)
    m.inside = sip.ForAll(m.t, expr=sip.norm([m.one * pyo.cos(m.t), 2 * pyo.sin(m.t)]) <= m.x)
    program = compile_model(m).program
    return replace(program, rows=(replace(program.rows[0], cone=cone),))


@pytest.mark.parametrize("as_measure", [False, True])
@pytest.mark.parametrize(
    ("cone", "value", "mass"),
    [(OneNorm(3), math.sqrt(5), [1, -1, -1]), (MaxNorm(3), 2 * math.sin(1.5), [1, 0, -1])],
)
def test_rows_lie_in_the_cone_and_masses_in_its_dual(cone, value, mass, as_measure):
    program = widest_point(cone)
    outcome = solve(Task(program.dual if as_measure else program), Context(Settings(), Control(math.inf)))
    outcome = outcome.of_dual() if as_measure else outcome
    assert outcome.closed
    assert outcome.proved
    assert (outcome.lower, outcome.upper) == (close(value), close(value))
    (measure,) = outcome.dual.point.measures
    assert measure.masses.sum(0).tolist() == close(mass)
