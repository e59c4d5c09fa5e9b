"""The ball-wide program: the requirement of (7) at every input of a ball, with a verified radius."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import pyomo.environ as pyo
from numpy.typing import ArrayLike
from torch import Tensor, nn

import pyomo_sip as sip
from optimal_smoothing.checks import positive
from optimal_smoothing.classifier import Outputs
from optimal_smoothing.paper.averaging import float64_classifier, one_input, one_label
from optimal_smoothing.paper.boundary import boundary_distance
from optimal_smoothing.paper.coefficients import Shifted, expressions
from optimal_smoothing.paper.lipschitz import LipschitzBounds, checked_bounds
from optimal_smoothing.paper.radii import Norm, checked_norm, equivalence_constant, nominal_radius
from optimal_smoothing.paper.subproblem import add_gradient_rows, has_gradient_rows, solved
from optimal_smoothing.paper.supports import require_dimension
from optimal_smoothing.paper.tracing import has_continuous_data


def ball_model(
    net: nn.Module,
    x: Tensor | ArrayLike,
    y: int,
    support: sip.Domain,
    radius: float,
    *,
    gradient_bound: float | None = None,
    norm: Norm = 2,
    outputs: Outputs = "logits",
    continuous: bool | None = None,
) -> pyo.ConcreteModel:
    """One probability measure `mu` on `support`, and rows that hold for all delta with |delta| <= radius.

    Without `gradient_bound`, the direct form. The dual measure of `confident` is the best randomised attack:

        maximise v   subject to   <g_y(x + delta + .), mu> >= v

    With `gradient_bound` = C_b, the paper's p-hat, restricted to the ball:

        maximise <g_y(x + .), mu> - 1/2   subject to   <+-d_j g_i(x + delta + .), mu> + C_b >= 0
    """
    shifted = Shifted(classifier := float64_classifier(net, outputs), x := one_input(classifier, x))
    n, d = classifier.count_classes(x), require_dimension(support, x.numel())
    y, rows = one_label(y, n), has_gradient_rows(gradient_bound)
    if continuous is None:
        continuous = has_continuous_data(net, x.shape, gradients=rows)

    m = pyo.ConcreteModel(name="optimal smoothing on a ball")
    m.eps = sip.Index(support)
    m.delta = sip.Index(sip.Ball([0.0] * d, positive(radius, "radius"), norm=checked_norm(norm)))
    m.mu = sip.Measure(m.eps)
    m.mass = pyo.Constraint(expr=sip.integral(1, m.mu) == 1)
    g, grad = expressions(shifted, [m.eps, m.delta], (n, d), gradients=rows, continuous=continuous)

    if not rows:
        m.v = pyo.Var()
        m.confidence = pyo.Objective(expr=m.v, sense=pyo.maximize)
        m.confident = sip.ForAll(m.delta, expr=sip.integral(g[y], m.mu) >= m.v)
        return m

    at_x, _ = expressions(shifted, [m.eps], (n, d), gradients=False, continuous=continuous)
    # With two classes the rows of the second mirror those of the first, and would double the search.
    m.classes, m.coordinates = pyo.RangeSet(0, 0 if n == 2 else n - 1), pyo.RangeSet(0, d - 1)
    m.margin = pyo.Objective(expr=sip.integral(at_x[y], m.mu) - 1 / 2, sense=pyo.maximize)
    add_gradient_rows(m, grad, gradient_bound, partial(sip.ForAll, m.delta))
    return m


@dataclass(frozen=True)
class BallSolution:
    """A solved ball-wide program.

    The constant scheme with `atoms` provably gives class y at every distance from x below
    `verified_radius`. `claimed_radius` is what the program's value promises, which rests on the solver's
    search: the ball's radius if v > 1/2 in the direct form, min(radius, value / C) in the paper's. The
    verified radius can be above it, and is never above the ball's. Both used the label, so neither is
    certified accuracy. `attack` is the distribution of delta against which no measure does better than
    `result.upper`; the paper's form has none.
    """

    atoms: sip.Atoms
    attack: sip.Atoms | None
    claimed_radius: float
    verified_radius: float
    result: sip.Result


def solve_ball(
    net: nn.Module,
    x: Tensor | ArrayLike,
    y: int,
    support: sip.Domain,
    radius: float,
    *,
    gradient_bound: float | None = None,
    norm: Norm = 2,
    outputs: Outputs = "logits",
    lipschitz: float | LipschitzBounds | None = None,
    max_boxes: int = 1_000_000,
    tol: float = 1e-4,
    **options: Any,
) -> BallSolution:
    """Solve `ball_model`, then verify its measure by `boundary_distance`, which trusts nothing of the solve.

    `lipschitz` and `max_boxes` go to that verification; `tol` and `options` go to `sip.solve`.
    """
    classifier, norm = float64_classifier(net, outputs), checked_norm(norm)
    x = one_input(classifier, x)
    bounds = checked_bounds(net, tuple(x.shape), classifier.count_classes(x), norm, outputs, lipschitz)
    m = ball_model(net, x, y, support, radius, gradient_bound=gradient_bound, norm=norm, outputs=outputs)
    result = solved(m, {"tol": tol, **options})
    if not has_gradient_rows(gradient_bound):
        dual = result.dual(m.confident)
        attack, claimed = sip.Atoms(dual.points, abs(dual.masses)), radius if result.lower > 1 / 2 else 0.0
    else:
        slope = pyo.value(m.C_b) * equivalence_constant(norm, x.numel())
        attack, claimed = None, min(radius, float(nominal_radius(result.lower, slope)))
    distance = boundary_distance(
        net, x, y, m.mu.atoms, limit=radius, norm=norm, outputs=outputs, lipschitz=bounds, max_boxes=max_boxes
    )
    return BallSolution(m.mu.atoms, attack, float(claimed), distance.lower, result)
