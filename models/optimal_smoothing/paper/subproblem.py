"""The subproblem (7) at one labelled input, its dual (8), and the choice among its optima."""

import math
from dataclasses import dataclass
from typing import Any

import pyomo.environ as pyo
from numpy.typing import ArrayLike
from torch import Tensor, nn

import pyomo_sip as sip
from optimal_smoothing.checks import positive
from optimal_smoothing.classifier import Outputs
from optimal_smoothing.errors import SmoothingError
from optimal_smoothing.paper.averaging import float64_classifier, one_input, one_label
from optimal_smoothing.paper.coefficients import Coefficients, GaussianAverages, Shifted, expressions
from optimal_smoothing.paper.mixtures import LocalAverages
from optimal_smoothing.paper.supports import require_dimension
from optimal_smoothing.paper.tracing import has_continuous_data


def primal_model(
    net: nn.Module,
    x: Tensor | ArrayLike,
    y: int,
    support: sip.Domain,
    gradient_bound: float | None,
    *,
    outputs: Outputs = "logits",
    width: float | None = None,
    max_density: float | None = None,
    sigma: float | None = None,
    samples: int = 256,
    seed: int = 0,
    continuous: bool | None = None,
) -> pyo.ConcreteModel:
    """(7): the measure `mu` on X = `support` that makes the smoothed classifier surest of class y at x.

        maximise    <g_y(x + .), mu> - 1/2
        subject to  <+-d_j g_i(x + .), mu> + C_b >= 0   and   <1, mu> - 1 = 0,   for each class i

    `x` is one input of any shape, and X has one coordinate per entry of it. `gradient_bound` is C_b,
    kept as the mutable Param `C_b`; None leaves the gradient rows out. A float64 copy of `net` is used.

    Optimal measures are atomic. For a density, cap it with `max_density`, or give a `width`: `mu` then
    mixes the centres of `TruncatedGaussians`. With `sigma`, g is first smoothed by Gaussian noise, on
    `samples` fixed draws from `seed`. The data are declared continuous to `sip.check_duality` only where
    the network's operations show it, unless `continuous` says otherwise.
    """
    shifted = Shifted(classifier := float64_classifier(net, outputs), x := one_input(classifier, x))
    n, d = classifier.count_classes(x), require_dimension(support, x.numel())
    y = one_label(y, n)
    rows = has_gradient_rows(gradient_bound)
    data = _averaged(shifted, support, width, sigma, samples, seed)
    if continuous is None:
        by_autograd = rows and data is shifted
        continuous = width is not None or has_continuous_data(net, x.shape, gradients=by_autograd)

    m = pyo.ConcreteModel(name="optimal smoothing")
    m.classes, m.coordinates = pyo.RangeSet(0, n - 1), pyo.RangeSet(0, d - 1)
    m.eps = sip.Index(support)
    m.mu = sip.Measure(m.eps, max_density=max_density)
    g, grad = expressions(data, [m.eps], (n, d), gradients=rows, continuous=continuous)

    m.margin = pyo.Objective(expr=sip.integral(g[y], m.mu) - 1 / 2, sense=pyo.maximize)
    if rows:
        add_gradient_rows(m, grad, gradient_bound, pyo.Constraint)
    m.mass = pyo.Constraint(m.classes, rule={i: sip.integral(1, m.mu) - 1 == 0 for i in m.classes})
    return m


def dual_model(
    net: nn.Module,
    x: Tensor | ArrayLike,
    y: int,
    support: sip.Domain,
    gradient_bound: float | None,
    **options: Any,
) -> pyo.ConcreteModel:
    """(8): the dual of `primal_model` with the same arguments.

    Its n (2d + 1) variables are named after the rows of (7), and its one for-all is `mu`. After a
    solve, `result.dual(model.mu)` is the optimal measure of (7): Appendix C's double dual.
    """
    return sip.dualize(primal_model(net, x, y, support, gradient_bound, **options))


def has_gradient_rows(gradient_bound: float | None) -> bool:
    """None and infinity both leave the rows out."""
    return gradient_bound is not None and bool(gradient_bound != math.inf)


def add_gradient_rows(m: pyo.Block, grad: dict[Any, Any], bound: float | None, component: Any) -> None:
    """Add <+-grad[i, j], mu> + C_b >= 0 for each class i and coordinate j, as two `component`s."""
    m.C_b = pyo.Param(initialize=positive(bound, "gradient_bound", or_zero=True), mutable=True)
    above = {ij: sip.integral(grad[ij], m.mu) + m.C_b >= 0 for ij in m.classes * m.coordinates}
    below = {ij: sip.integral(-grad[ij], m.mu) + m.C_b >= 0 for ij in m.classes * m.coordinates}
    m.gradient_above = component(m.classes, m.coordinates, rule=above)
    m.gradient_below = component(m.classes, m.coordinates, rule=below)


def _averaged(
    shifted: Shifted, support: sip.Domain, width: float | None, sigma: float | None, samples: int, seed: int
) -> Coefficients:
    if width is not None and sigma is not None:
        raise SmoothingError("width and sigma both average g locally. Give one of them.")
    if width is not None:
        return LocalAverages(shifted, support, positive(width, "width"))
    if sigma is not None:
        return GaussianAverages.sampled(shifted, positive(sigma, "sigma"), samples, seed)
    return shifted


@dataclass(frozen=True)
class LeastMovement:
    """A near-optimal measure of (7): its `atoms`, its `value` in (7), and its `movement` E |eps|^2.

    `optimum` is the result of solving (7) itself, and `result` that of minimising the movement.
    """

    atoms: sip.Atoms
    value: float
    movement: float
    optimum: sip.Result
    result: sip.Result


def least_movement(primal: pyo.ConcreteModel, slack: float = 0.01, **options: Any) -> LeastMovement:
    """Of the measures within `slack` of the optimum of `primal`, the one that moves the input least.

    A saturated softmax is flat, so (7) has many optima, and most rewrite the classifier far from x.
    `primal` comes from `primal_model` and is left as it was. `options` go to both calls of `sip.solve`.
    """
    slack = positive(slack, "slack")
    if not isinstance(getattr(primal, "mu", None), sip.Measure) or not hasattr(primal, "margin"):
        raise SmoothingError("least_movement takes a model from primal_model.")
    m = primal.clone()
    optimum = _feasible(m, options)
    m.margin.deactivate()
    m.near_optimal = pyo.Constraint(expr=m.margin.expr >= optimum.lower - slack)
    m.movement = pyo.Objective(expr=sip.integral(sum(coordinate**2 for coordinate in m.eps), m.mu))
    result = _feasible(m, options)
    return LeastMovement(m.mu.atoms, pyo.value(m.margin.expr), pyo.value(m.movement), optimum, result)


def solved(model: pyo.ConcreteModel, options: dict[str, Any]) -> sip.Result:
    """The result of a solve that loaded a measure, which need not be optimal."""
    result = sip.solve(model, **{**options, "load_solutions": True})
    if result.status == "infeasible":
        raise SmoothingError(
            "The program is infeasible: no measure on this support keeps the smoothed gradient within "
            "gradient_bound. Widen the support or raise the bound."
        )
    if result.objective is None:
        raise SmoothingError(f"The solve found no measure (status {result.status}): {result.message}")
    return result


def _feasible(model: pyo.ConcreteModel, options: dict[str, Any]) -> sip.Result:
    """As `solved`, for a measure that was checked to meet the rows: its side of the bracket is finite."""
    result = solved(model, options)
    if not math.isfinite(result.lower if model.margin.active else result.upper):
        raise SmoothingError(
            f"No measure was shown to be feasible (status {result.status}): {result.message}"
        )
    return result
