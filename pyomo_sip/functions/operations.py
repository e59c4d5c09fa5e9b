"""The elementary functions and their first two derivatives.

The rules are plain NumPy, and serve floats, enclosures and Taylor series alike: the latter two
answer NumPy's functions through `__array_ufunc__`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Rule:
    """f(x), f'(x), and f'' from x, f(x) and f'(x)."""

    value: Callable[[Any], Any]
    first: Callable[[Any], Any]
    second: Callable[[Any, Any, Any], Any]


def _impulse(changes: Any) -> Any:
    """The derivative of a step function with these values: 0, but unbounded on a box where it steps."""
    return np.zeros_like(changes) if isinstance(changes, np.ndarray) else changes.impulse()


UNARY = {
    "sin": Rule(np.sin, np.cos, lambda x, f, d: -f),
    "cos": Rule(np.cos, lambda x: -np.sin(x), lambda x, f, d: -f),
    "tan": Rule(np.tan, lambda x: np.cos(x) ** -2.0, lambda x, f, d: 2.0 * f * d),
    "exp": Rule(np.exp, np.exp, lambda x, f, d: f),
    "log": Rule(np.log, lambda x: x**-1.0, lambda x, f, d: -(d**2.0)),
    "sqrt": Rule(np.sqrt, lambda x: 0.5 * x**-0.5, lambda x, f, d: -2.0 * d**3.0),
    "asin": Rule(np.arcsin, lambda x: ((1.0 - x) * (1.0 + x)) ** -0.5, lambda x, f, d: x * d**3.0),
    "acos": Rule(np.arccos, lambda x: -(((1.0 - x) * (1.0 + x)) ** -0.5), lambda x, f, d: x * d**3.0),
    "atan": Rule(np.arctan, lambda x: (1.0 + x**2.0) ** -1.0, lambda x, f, d: -2.0 * x * d**2.0),
    "sinh": Rule(np.sinh, np.cosh, lambda x, f, d: f),
    "cosh": Rule(np.cosh, np.sinh, lambda x, f, d: f),
    "tanh": Rule(np.tanh, lambda x: np.cosh(x) ** -2.0, lambda x, f, d: -2.0 * f * d),
    "asinh": Rule(np.arcsinh, lambda x: (1.0 + x**2.0) ** -0.5, lambda x, f, d: -x * d**3.0),
    "acosh": Rule(np.arccosh, lambda x: ((x - 1.0) * (x + 1.0)) ** -0.5, lambda x, f, d: -x * d**3.0),
    "atanh": Rule(np.arctanh, lambda x: ((1.0 - x) * (1.0 + x)) ** -1.0, lambda x, f, d: 2.0 * x * d**2.0),
    "abs": Rule(np.abs, np.sign, lambda x, f, d: _impulse(d)),
    "relu": Rule(lambda x: np.maximum(x, 0.0), lambda x: np.heaviside(x, 0.0), lambda x, f, d: _impulse(d)),
    "centred": Rule(lambda x: x, lambda x: 0.0 * x + 1.0, lambda x, f, d: 0.0 * x),
    "floor": Rule(np.floor, lambda x: _impulse(np.floor(x)), lambda x, f, d: d),
    "ceil": Rule(np.ceil, lambda x: _impulse(np.ceil(x)), lambda x, f, d: d),
}

LOG_OF_ONE_PLUS = Rule(np.log1p, lambda x: (1.0 + x) ** -1.0, UNARY["log"].second)

RANGES: dict[str, tuple[float | None, ...]] = {
    "sqrt": (0.0, None),
    "log": (0.0, None),
    "asin": (-1.0, 1.0),
    "acos": (-1.0, 1.0),
    "acosh": (1.0, None),
    "atanh": (-1.0, 1.0),
}
"""The least and the greatest argument of the functions that do not take all."""
KINKS = ("abs", "relu")
JUMPS = ("where", "floor", "ceil")


def power_rule(p: Any) -> Rule:
    """The rule of x ** p, for a column of exponents none of which is 0 or 1."""
    return Rule(lambda x: x**p, lambda x: p * x ** (p - 1), lambda x, f, d: (p - 1) * (p * x ** (p - 2)))
