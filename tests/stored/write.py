"""Writes what a user may have stored, for `test_stored.py` to open under later releases.

Run it once for each release, with that release installed: `python tests/stored/write.py FOLDER`.
"""

import contextlib
import pickle
import sys
from pathlib import Path

import numpy as np
import pyomo.environ as pyo
import torch

import optimal_smoothing as osm
import pyomo_sip as sip
from optimal_smoothing.cli import main

CERTIFY = "certify stored_net.py:Net inputs.npz --scheme scheme.npz --N 500"
NET = """import torch


def Net():
    net = torch.nn.Linear(2, 2, bias=False)
    net.weight.data = torch.tensor([[-1.0, 0.0], [1.0, 0.0]])
    return net.requires_grad_(False)
"""


def every_component():
    """Independent parts, one for each kind of component. `test_stored.py` has the value of each."""
    m = pyo.ConcreteModel()
    m.end = pyo.Param(initialize=2.0, mutable=True)
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    unit = sip.Interval(0, 1)
    domains = {
        "interval": sip.Interval(0, m.end),
        "box": sip.Box([(0, 1), (0, 2)]),
        "ball": sip.Ball([0, 0], 1),
        "ellipsoid": sip.Ellipsoid([0, 0], [[3, 0], [0, 4]]),
        "simplex": sip.Simplex(3),
        "polytope": sip.Polytope([[-1, 0], [0, -1], [1, 2]], [0, 0, 4]),
        "points": sip.Points([1, 7]),
        "union": sip.Union(unit, sip.Interval(2, 3)),
        "product": sip.Product(unit, sip.Points([1, 5])),
        "region": sip.Region(sip.Box([(0, 2)] * 2), where=lambda u: [u[0] ** 2 + u[1] ** 2 <= m.end]),
    }
    m.x = pyo.Var([*domains, "chebyshev", "legendre", "function", "branch", "norm", "eigenvalue", "kernel"])
    for name, domain in domains.items():
        m.add_component(name, index := sip.Index(domain))
        m.add_component(f"above_{name}", sip.ForAll(index, expr=m.x[name] >= sum(index)))
    m.t, m.s = sip.Index(unit), sip.Index(unit)
    functions = {
        "chebyshev": sip.chebyshev(m.t, 3)[3],
        "legendre": -sip.legendre(m.t, 2)[2],
        "function": sip.Function(np.tanh, lipschitz=1)(m.t),
        "branch": pyo.Expr_if(m.t <= 0.5, m.t, 1 - m.t),
    }
    m.above = sip.ForAll(m.t, list(functions), rule={k: m.x[k] >= f for k, f in functions.items()})
    m.y = pyo.Var(bounds=(3, None))
    m.norm = sip.ForAll(m.t, expr=sip.norm([m.y, 4 * m.t]) <= m.x["norm"])
    m.eigenvalue = pyo.Constraint(expr=sip.min_eigenvalue([[m.x["eigenvalue"], 2], [2, 1]]) >= 0)

    m.plain, m.signed = sip.Measure(m.t, [0, 1]), sip.Measure(m.t, signed=True)
    m.vector = sip.Measure(m.t, cone="second_order", size=2)
    m.matrix = sip.Measure(m.t, cone="semidefinite", size=2)
    m.mass = pyo.Constraint([0, 1], rule={k: sip.integral(1, m.plain[k]) == 1 for k in (0, 1)})
    m.kernel = sip.ForAll(m.s, expr=m.x["kernel"] >= sip.integral(1 + m.s * m.t, m.plain[1]))
    m.mean = pyo.Constraint(expr=sip.integral(m.t, m.signed) == -3)
    m.second = pyo.Constraint(expr=sip.integral([0, 1], m.vector) == 2)
    m.corner = pyo.Constraint(expr=sip.integral([[0, 1], [1, 0]], m.matrix) == 6)
    m.cost = pyo.Objective(
        expr=sum(m.x.values())
        + sip.integral(1 + m.t, m.plain[0])
        + sip.integral(m.t, m.signed)
        + sip.integral([1 + m.t, 0], m.vector)
        + sip.integral([[1 + m.t, 0], [0, 1 + m.t]], m.matrix)
    )
    return m


def capped():
    m = pyo.ConcreteModel()
    m.t = sip.Index(sip.Interval(0, 1))
    m.mu = sip.Measure(m.t, max_density=2)
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 1)
    m.cost = pyo.Objective(expr=sip.integral(m.t, m.mu))
    return m


def write_models():
    models = {"components": every_component(), "capped": capped(), "dual": sip.dualize(every_component())}
    for model in models.values():
        model.result = sip.solve(model)
        assert model.result.status == "optimal", model.result
    Path("models.pickle").write_bytes(pickle.dumps(models))


def write_smoothing():
    """A scheme, as a file and as a pickle; the model of (7); and a log that stops in the middle of a row."""
    net = torch.nn.Linear(2, 2, bias=False)
    net.weight.data = torch.tensor([[-1.0, 0.0], [1.0, 0.0]])
    anchors, inputs = np.random.RandomState(0).randn(2, 12, 2)
    labels = (anchors[:, 0] > 0).astype(int)
    objects = {
        "fitted": osm.fit(net, anchors, labels, sigma=0.5, max_shift=0.5, gradient_bound=0.3),
        "validated": osm.fit(net, anchors, labels, sigma=0.5),
        "primal": osm.primal_model(net, [0.0, 0.0], 1, sip.Box([(-1, 1)] * 2), None),
    }
    objects["fitted"].save("scheme.npz")
    Path("smoothing.pickle").write_bytes(pickle.dumps(objects))
    Path("stored_net.py").write_text(NET)
    np.savez("inputs.npz", inputs=inputs[:6], labels=(inputs[:6, 0] > 0).astype(int))
    for log in ("whole.tsv", "half.tsv"):
        assert main([*CERTIFY.split(), "-o", log]) == 0
    lines = Path("half.tsv").read_text().splitlines(keepends=True)
    Path("half.tsv").write_text("".join(lines[:4]) + lines[4][:7])
    Path("whole.tsv.json").unlink()


if __name__ == "__main__":
    with contextlib.chdir(sys.argv[1]):
        write_models()
        write_smoothing()
