"""How much to order when only the mean and the standard deviation of demand are known.

A parabola that lies below the revenue price * min(order, demand) has the same expectation under every
distribution with those moments, and so guarantees that much revenue. The best order and parabola solve
a semi-infinite program, whose dual is the worst distribution. The reference is Scarf's closed form.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyomo.environ as pyo

import pyomo_sip as sip

PRICE, COST = 5.0, 1.5
MEAN, DEVIATION = 100.0, 30.0


def order_model():
    m = pyo.ConcreteModel()
    m.demand = sip.Index(sip.Interval(0, None))
    m.order = pyo.Var(within=pyo.NonNegativeReals)
    m.parabola = sip.Polynomial(m.demand, degree=2)
    expected = m.parabola([MEAN - DEVIATION, MEAN + DEVIATION]).mean()  # These two have the right moments.
    m.profit = pyo.Objective(expr=expected - COST * m.order, sense=pyo.maximize)
    m.left_over = sip.ForAll(m.demand, expr=m.parabola(m.demand) <= PRICE * m.demand)
    m.sold_out = sip.ForAll(m.demand, expr=m.parabola(m.demand) <= PRICE * m.order)
    return m


def scarf():
    """The order, its profit, and the worst demands with their probabilities."""
    odds = np.sqrt((PRICE - COST) / COST)
    demands = MEAN + DEVIATION * np.array([-1 / odds, odds])
    profit = (PRICE - COST) * MEAN - DEVIATION * COST * odds
    return demands.mean(), profit, *demands, 1 - COST / PRICE, COST / PRICE


def main(out: Path = Path("out"), small: bool = False):
    m = order_model()
    result = sip.solve(m)
    print(result)
    duals = result.dual(m.left_over), result.dual(m.sold_out)
    worst = sip.Atoms(np.concatenate([d.points for d in duals]), np.concatenate([d.masses for d in duals]))
    names = "order", "guaranteed profit", "low demand", "high demand", "P(low)", "P(high)"
    values = m.order.value, result.objective, *worst.points, *worst.masses
    print(f"\n{'':18}{'found':>16}{'Scarf':>16}")
    for name, value, reference in zip(names, values, scarf(), strict=True):
        print(f"{name:18}{value:16.9f}{reference:16.9f}")
    plot(m, worst, out)
    return {"result": result, "order": m.order.value, "worst": worst}


def plot(m, worst, out):
    figure, (top, bottom) = plt.subplots(
        2, figsize=(7, 5.5), sharex=True, height_ratios=(5, 2), layout="constrained"
    )
    demand, order, parabola = np.linspace(0, 2 * MEAN, 1000), m.order.value, m.parabola.solution
    top.plot(demand, PRICE * np.minimum(order, demand), label=f"revenue from an order of {order:.1f}")
    top.plot(demand, parabola(demand), "--", label="the best parabola below it")
    top.plot(worst.points, parabola(worst.points), "o", color="C3", label="contact points")
    top.set(title=f"Demand with mean {MEAN:g} and standard deviation {DEVIATION:g}", ylabel="Revenue", ylim=0)
    top.legend(loc="lower right")
    sip.plot_atoms(worst, bottom)
    bottom.set(
        title="The worst distribution, from the dual", xlabel="Demand", ylabel="Probability", ylim=(0, 1)
    )
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "robust_order.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main()
