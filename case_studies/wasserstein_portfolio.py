"""A portfolio from few observed returns, guarded against all distributions near them, and tested on new ones.

The loss is the mean plus ten times the conditional value at risk, on the market of Mohajerin Esfahani and
Kuhn (2018). A radius of 0 fits the samples alone, and promises more than it keeps. Returns are normal, so a
portfolio's true loss has a closed form. The check is a linear program, derived by hand and solved by SciPy.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyomo.environ as pyo
from scipy import optimize, stats

import pyomo_sip as sip

ASSETS, SAMPLES, AVERSION, TAIL = 10, 30, 10, 0.2
MEANS, OWN_RISKS, MARKET_RISK = 0.03 * np.arange(1, ASSETS + 1), 0.025 * np.arange(1, ASSETS + 1), 0.02
PIECES = (
    (-1, AVERSION),
    (-1 - AVERSION / TAIL, AVERSION - AVERSION / TAIL),
)  # Weights of the gain and the level.


def portfolio_model(seen, radius):
    m = pyo.ConcreteModel()
    m.returns = sip.Index(sip.Box([(None, None)] * ASSETS))
    m.share, m.level = pyo.Var(range(ASSETS), bounds=(0, None)), pyo.Var()
    m.all_in = pyo.Constraint(expr=sum(m.share.values()) == 1)
    loss = sip.maximum([a * (m.returns @ m.share) + b * m.level for a, b in PIECES])
    m.loss = pyo.Objective(expr=sip.worst_case(loss, sip.Wasserstein(m.returns, seen, radius, norm=1)))
    return m


def by_hand(seen, radius):
    """The unknowns are the shares, the level, the largest share, and each sample's loss."""
    ones, zeros = np.ones((SAMPLES, 1)), np.zeros((SAMPLES, 1))
    losses = [np.hstack([a * seen, b * ones, zeros, -np.eye(SAMPLES)]) for a, b in PIECES]
    largest = np.hstack([np.eye(ASSETS, ASSETS + 1), -np.ones((ASSETS, 1)), np.zeros((ASSETS, SAMPLES))])
    rows, cost = (
        np.vstack([*losses, largest]),
        np.r_[np.zeros(ASSETS + 1), -PIECES[1][0] * radius, ones[:, 0] / SAMPLES],
    )
    bounds = [(0, None)] * ASSETS + [(None, None)] * (SAMPLES + 2)
    return optimize.linprog(cost, rows, np.zeros(len(rows)), [np.arange(len(cost)) < ASSETS], [1], bounds).fun


def true_loss(shares):
    spread = np.hypot(MARKET_RISK, np.linalg.norm(OWN_RISKS * shares))
    return -(1 + AVERSION) * MEANS @ shares + AVERSION * spread * stats.norm.pdf(stats.norm.ppf(TAIL)) / TAIL


def main(out: Path = Path("out"), small: bool = False):
    rng, runs = np.random.default_rng(0), {}
    radii = (0, 0.01) if small else (0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
    for _ in range(4 if small else 40):
        seen = rng.normal(0, MARKET_RISK, (SAMPLES, 1)) + rng.normal(MEANS, OWN_RISKS, (SAMPLES, ASSETS))
        for radius in radii:
            result = sip.solve(m := portfolio_model(seen, radius))
            loss = true_loss(np.array([share.value for share in m.share.values()]))
            runs.setdefault(radius, []).append(
                {"result": result, "value": by_hand(seen, radius), "true": loss}
            )
    print(f"{'radius':>7}{'promised':>12}{'by hand':>12}{'true loss':>12}{'promise kept':>14}")
    table = np.array([[(r["result"].objective, r["value"], r["true"]) for r in own] for own in runs.values()])
    for radius, (promised, value, true) in zip(radii, table.transpose(0, 2, 1), strict=True):
        means = "".join(f"{column.mean():12.6f}" for column in (promised, value, true))
        print(f"{radius:7g}{means}{(true <= promised).mean():14.0%}")
    plot(radii, table[:, :, 0], table[:, :, 2], out)
    return runs


def plot(radii, promised, true, out):
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), sharex=True, layout="constrained")
    left.fill_between(
        radii, *np.quantile(true, [0.2, 0.8], axis=1), alpha=0.2, label="20% to 80% of the data sets"
    )
    left.plot(radii, true.mean(1), "o-", label="mean")
    left.set_xscale("symlog", linthresh=1e-3)
    left.set(title="Loss out of sample", xlabel="Radius")
    left.legend(loc="lower left")
    right.plot(radii, 100 * (true <= promised).mean(1), "o-", color="C2")
    right.set(title="The loss is no more than promised", xlabel="Radius", ylabel="Data sets, %")
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "wasserstein_portfolio.png", dpi=110)
    plt.close(figure)


if __name__ == "__main__":
    main()
