"""An existing production plan, made robust in one line, and what each unit of protection costs.

The plan uses three machines, and the hours that each product needs may be off by a fifth. A budget of k
protects each machine against any k overruns at once (Bertsimas and Sim, 2004). The check is the linear
counterpart, derived by hand and solved by SciPy. A simulation shows how often each plan overloads a machine.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyomo.environ as pyo
from scipy import optimize

import pyomo_sip as sip

MACHINES, SPREAD, DEMAND = 3, 0.2, 10


def data(products):
    rng = np.random.default_rng(0)
    hours = rng.uniform(1, 3, (MACHINES, products))
    return hours, hours.sum(0) * rng.uniform(0.8, 1.2, products), 0.6 * DEMAND * hours.sum(1)


def plan(hours, profit, capacity):
    """The model as it was before anyone thought of uncertainty."""
    m, (machines, products) = pyo.ConcreteModel(), map(range, hours.shape)
    m.hours = pyo.Param(machines, products, initialize=lambda m, i, j: hours[i, j], mutable=True)
    m.make = pyo.Var(products, bounds=(0, DEMAND))
    m.profit = pyo.Objective(expr=profit @ m.make, sense=pyo.maximize)
    m.machines = pyo.Constraint(
        machines, rule=lambda m, i: sum(m.hours[i, j] * m.make[j] for j in products) <= capacity[i]
    )
    return m


def by_hand(hours, profit, capacity, budget):
    """The unknowns are the plan, a level for each machine, and each overrun's excess over its level."""
    each = np.kron(np.eye(MACHINES), np.ones(len(profit)))
    loads = np.hstack([hours, budget * np.eye(MACHINES), each])
    overruns = np.hstack([np.vstack([np.diag(SPREAD * row) for row in hours]), -each.T, -np.eye(hours.size)])
    extra = MACHINES + hours.size
    rows, limits = np.vstack([loads, overruns]), np.append(capacity, np.zeros(hours.size))
    bounds = [(0, DEMAND)] * len(profit) + [(0, None)] * extra
    return -optimize.linprog(np.append(-profit, np.zeros(extra)), rows, limits, bounds=bounds).fun


def main(out: Path = Path("out"), small: bool = False):
    hours, _, capacity = numbers = data(10 if small else 30)
    m, plans = plan(*numbers), {}
    actual = hours * np.random.default_rng(1).uniform(1 - SPREAD, 1 + SPREAD, (20_000, *hours.shape))
    print(f"{'budget':>6}{'status':>9}{'profit':>16}{'by hand':>16}{'overloads':>11}")
    for budget in (0, 1.5, 3, 10) if small else (0, 0.5, 1, 2, 3, 4, 5, 6, 8, 12, 16, 20):
        robust = sip.robustify(
            m, m.hours, sip.Product(*(sip.Budget(row, SPREAD * row, budget) for row in hours))
        )
        result, value = sip.solve(robust), by_hand(*numbers, budget)
        risk = (actual @ [made.value for made in robust.make.values()] > capacity).any(1).mean()
        print(f"{budget:6g}{result.status:>9}{result.objective:16.8f}{value:16.8f}{risk:11.2%}")
        plans[budget] = {"result": result, "value": value, "risk": risk}
    plot(plans, out)
    return plans


def plot(plans, out):
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), sharex=True, layout="constrained")
    profits = np.array([found["result"].objective for found in plans.values()])
    left.plot(list(plans), 100 * (1 - profits / profits[0]), "o-")
    left.set(title="The price of robustness", xlabel="Budget", ylabel="Profit given up, %")
    right.plot(list(plans), [100 * found["risk"] for found in plans.values()], "o-", color="C3")
    right.set(title="What it buys", xlabel="Budget", ylabel="Simulated overloads, %")
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "robust_plan.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main()
