"""The paper's closed-form radii: Theorem 1, Propositions 1 and 2, and the quotient of Corollary 1."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from optimal_smoothing import tolerances
from optimal_smoothing.checks import Array, positive
from optimal_smoothing.classifier import as_labels, as_tensor
from optimal_smoothing.errors import SmoothingError

Norm = float | str


def gaussian_radius(probabilities: ArrayLike, label: ArrayLike, sigma: float) -> Array:
    """Theorem 1: sigma / 2 (inverse Phi(g_y) - inverse Phi(g_y')), or 0 where the label does not win.

    `probabilities`, shape (..., n), are those of the Gaussian-smoothed classifier, and the result has
    shape (...). It is a certified l2 radius only if they are exact; for sampled ones use `gaussian`.
    """
    top, runner_up = _label_and_runner_up(probabilities, label)
    wins = top > runner_up
    # If g_y has rounded to 1 or g_y' to 0, the radius would be infinite, so bound each by the other.
    rivals = as_tensor(probabilities).shape[-1] - 1
    runner_up = np.where(runner_up > 0, runner_up, (1 - top) / rivals)
    below = -ndtri(np.where(wins, runner_up, 0.5))
    gap = np.minimum(ndtri(np.where(wins, top, 0.5)), below) + below
    return positive(sigma, "sigma") / 2 * gap


def margin_radius(probabilities: ArrayLike, label: ArrayLike, lipschitz: float) -> Array:
    """Lemma 2 and Proposition 1: (g_y - g_y') / (2 C), or 0 where the label does not win.

    `probabilities` has shape (..., n). The class is constant at distances below the result, provided
    that C = `lipschitz` bounds the Lipschitz constant of every smoothed probability.
    """
    top, runner_up = _label_and_runner_up(probabilities, label)
    return _quotient((top - runner_up) / 2, lipschitz)


def confidence_radius(probabilities: ArrayLike, label: ArrayLike, lipschitz: float) -> Array:
    """Proposition 2: (2 g_y - 1) / (2 C), or 0 where that is negative. Never above `margin_radius`."""
    top, _ = _label_and_runner_up(probabilities, label)
    return _quotient(top - 0.5, lipschitz)


def nominal_radius(value: ArrayLike, lipschitz: float) -> Array:
    """Corollary 1's quotient: the value of (7) or (8) over C, or 0 where the value is negative.

    This is NOT a certificate. (7) bounds the gradient at one input, and the corollary needs the bound at
    all of them. It does certify the constant scheme when C is at least the base classifier's own
    Lipschitz constant. `boundary_distance` measures the radius that a measure really gives.
    """
    values = as_tensor(value, "The value").cpu().double().numpy()
    if np.isnan(values).any() or (values > 0.5 + tolerances.MASS_SLACK).any():
        raise SmoothingError("The value of (7) includes the -1/2, so it is a number of at most 1/2.")
    return _quotient(values, lipschitz)


def checked_norm(norm: Norm) -> float:
    """1, 2 or infinity, from those numbers or from "inf"."""
    if norm in ("inf", "linf", "max", math.inf):
        return math.inf
    if norm in (1, "l1", 2, "l2"):
        return 1.0 if norm in (1, "l1") else 2.0
    raise SmoothingError(f'norm must be 1, 2 or "inf", not {norm!r}.')


def equivalence_constant(norm: Norm, dimension: int) -> float:
    """Lemma 4's C_{*,inf}: 1, sqrt(d) and d for the l1, l2 and max norm."""
    return dimension ** (1 - 1 / checked_norm(norm))


def _quotient(margin: Array, lipschitz: float) -> Array:
    if positive(lipschitz, "lipschitz", or_zero=True) == 0:
        return np.where(margin > 0, np.inf, 0.0)[()]
    return np.maximum(margin, 0) / lipschitz


def _label_and_runner_up(probabilities: ArrayLike, label: ArrayLike) -> tuple[Array, Array]:
    g = np.atleast_1d(as_tensor(probabilities, "probabilities").cpu().double().numpy())
    sums_to_one = (np.abs(g.sum(axis=-1) - 1) <= tolerances.PROBABILITY_SLACK).all()
    if g.shape[-1] < 2 or not (sums_to_one and (g >= -tolerances.NEGATIVE_PROBABILITY).all()):
        raise SmoothingError("probabilities must hold two or more classes on its last axis, summing to 1.")
    labels = as_labels(label, g.shape[-1])
    if labels.ndim and labels.shape != g.shape[:-1]:
        raise SmoothingError(f"Labels of shape {labels.shape} do not match probabilities of shape {g.shape}.")
    is_label, g = labels[..., None] == np.arange(g.shape[-1]), g.clip(0, 1)
    return np.where(is_label, g, 0).max(axis=-1), np.where(is_label, 0, g).max(axis=-1)
