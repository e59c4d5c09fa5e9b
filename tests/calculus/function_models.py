"""What the tests of unknown functions share."""

import numpy as np
import pyomo.environ as pyo

import pyomo_sip as sip


def on(*domain):
    """A model with the index t: on a domain, between two ends, or on [0, 1]."""
    m = pyo.ConcreteModel()
    m.t = sip.Index(domain[0] if len(domain) == 1 else sip.Interval(*domain or (0, 1)))
    return m


def sample(count, truth):
    rng = np.random.default_rng(0)
    t = rng.random(count)
    return t, truth(t) + 0.1 * rng.standard_normal(count)


def least_bound(domain, function):
    """The least x that is at least function(t) on the whole domain."""
    m = on(domain)
    m.x = pyo.Var()
    m.cost, m.above = pyo.Objective(expr=m.x), sip.ForAll(m.t, expr=m.x >= function(m.t))
    return m
