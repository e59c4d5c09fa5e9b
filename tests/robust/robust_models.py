"""What the tests of uncertainty share."""

import numpy as np
import pyomo.environ as pyo

import pyomo_sip as sip


def new(domain, variables=1, **options):
    """A model with the index t and the variables x[0], x[1], ..."""
    m = pyo.ConcreteModel()
    m.t, m.x = sip.Index(domain), pyo.Var(range(variables), **options)
    return m


def highest(domain, function):
    """The least x that is at least function(t) on the whole domain."""
    m = new(domain)
    m.cost, m.above = pyo.Objective(expr=m.x[0]), sip.ForAll(m.t, expr=m.x[0] >= function(m.t))
    return m


def cube(n, half=1):
    return sip.Box([(-half, half)] * n)


def portfolio(domain, n=150):
    """Ben-Tal and Nemirovski (1999) on a ball; Bertsimas and Sim (2004) on a budget set."""
    m, i = new(domain, n, bounds=(0, 1)), np.arange(1, n + 1)
    mean, spread = 1.15 + 0.05 * i / n, 0.05 / (3 * n) * np.sqrt(2 * i * n * (n + 1))
    m.gain, m.all_in = pyo.Var(), pyo.Constraint(expr=sum(m.x.values()) == 1)
    m.worst = sip.ForAll(m.t, expr=sum((mean[k] + spread[k] * m.t[k]) * m.x[k] for k in m.x) >= m.gain)
    m.goal = pyo.Objective(expr=m.gain, sense=pyo.maximize)
    return m


def newsvendor(domain, ambiguity, loss):
    m = new(domain, bounds=(0, None))
    m.cost = pyo.Objective(expr=sip.worst_case(loss(m.x[0], m.t), ambiguity(m.t)))
    return m
