"""The sweep behind Figure 5, beside the paper's own method: (8) on the 100 x 100 grid, through Pyomo.

Every method solves the same subproblems, one per input and sigma, and is timed in CPU seconds with the
network's evaluation included. On the paper's support the gradient rows seldom bind, so a narrow one follows.
"""

import copy
import math
import time

import numpy as np
import pyomo.environ as pyo
import torch
from torch import nn

import optimal_smoothing as osm
import pyomo_sip as sip

SIGMAS = [0.1, 0.25, 0.5, 1, 2, 4, 10]
BOUNDS = [math.sqrt(2 / (math.pi * sigma**2)) / math.sqrt(2) for sigma in SIGMAS]


def network(seed):
    net = nn.Sequential(nn.Linear(2, 10), nn.ReLU(), nn.Linear(10, 10), nn.ReLU(), nn.Linear(10, 2))
    generator = torch.Generator().manual_seed(seed)
    for parameter in net.parameters():
        nn.init.normal_(parameter, generator=generator)
    return net


def grid_dual(net, x, half):
    """(8) for class 0 in plain Pyomo: 10 variables, 8 of them signed, and 10,000 rows."""
    side = torch.linspace(-half, half, 100, dtype=torch.float64)
    points = (torch.cartesian_prod(side, side) + torch.from_numpy(x)).requires_grad_()
    g = copy.deepcopy(net).double()(points).softmax(dim=1)
    jacobian = torch.cat([torch.autograd.grad(g_i.sum(), points, retain_graph=True)[0] for g_i in g.T], dim=1)
    slopes, gains = torch.cat([jacobian, -jacobian], dim=1).tolist(), g[:, 0].tolist()

    m = pyo.ConcreteModel()
    m.C_b = pyo.Param(initialize=1.0, mutable=True)
    m.gradient, m.mass = pyo.Var(range(8), within=pyo.NonNegativeReals), pyo.Var(range(2))
    m.value = pyo.Objective(expr=m.C_b * sum(m.gradient.values()) + sum(m.mass.values()) - 0.5)

    @m.Constraint(range(len(gains)))
    def above(m, k):
        return sum(m.mass.values()) - sum(a * m.gradient[j] for j, a in enumerate(slopes[k])) >= gains[k]

    return m


def grid_value(m, solver, bound):
    m.C_b = bound
    results = solver.solve(m, load_solutions=False)
    if not pyo.check_optimal_termination(results):
        return -math.inf
    m.solutions.load_from(results)
    return pyo.value(m.value)


def papers_method(net, x, half):
    return [grid_value(grid_dual(net, x, half), pyo.SolverFactory("highs"), bound) for bound in BOUNDS]


def papers_method_warm(net, x, half):
    m, solver = grid_dual(net, x, half), pyo.SolverFactory("highs")
    return [grid_value(m, solver, bound) for bound in BOUNDS]


def sweep(net, x, half):
    return [optimum.value for optimum in osm.grid_optima(net, x, 0, sip.Box([(-half, half)] * 2), BOUNDS)]


def exchange(net, x, half):
    m, values = osm.primal_model(net, x, 0, sip.Box([(-half, half)] * 2), BOUNDS[0]), []
    for bound in BOUNDS:
        m.C_b = bound
        values.append(sip.solve(m, tol=1e-6).lower)
    return values


def timed(method, net, inputs, half):
    start = time.process_time()
    values = np.array([method(net, x, half) for x in inputs])
    return values, (time.process_time() - start) / values.size


def main():
    torch.set_num_threads(1)
    net, inputs = network(2), np.random.default_rng(0).uniform(-0.5, 0.5, (3, 2))
    papers_method_warm(net, inputs[0], 1), exchange(net, inputs[0], 1)  # Imports are not timed.
    for half in (5, 0.25):
        values, seconds = timed(sweep, net, inputs, half)
        binding = (values < values[:, :1] - 1e-9).sum()
        print(f"X = [-{half}, {half}]^2: {values.size} subproblems, {binding} held down by gradient rows")
        print(f"  {'osm.grid_optima':38} {1e3 * seconds:8.2f} ms each")
        exact, general = timed(exchange, net, inputs, half)
        assert (exact >= values - 1e-6).all()
        print(f"  {'sip.solve on all of X, with no grid':38} {1e3 * general:8.2f} ms each")
        for name, method in [
            ("Pyomo, one model per subproblem", papers_method),
            ("Pyomo, one model per input, kept warm", papers_method_warm),
        ]:
            expected, theirs = timed(method, net, inputs, half)
            np.testing.assert_allclose(values, expected, atol=1e-6, rtol=0)
            ratios = f"{theirs / seconds:.0f} times grid_optima, {theirs / general:.1f} times sip.solve"
            print(f"  {name:38} {1e3 * theirs:8.2f} ms each: {ratios}")


if __name__ == "__main__":
    main()
