"""Chebyshev and Legendre polynomials as one vector-valued function, with enclosures that do not blow up.

Interval arithmetic on a three-term recurrence widens by a factor of 2.4 a degree. The enclosures here
come from a floating-point evaluation, a bound on its error, and Markov's and Bernstein's inequalities.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, legendre

from pyomo_sip.arrays import EPS, Array
from pyomo_sip.functions.enclosure import Enclosure, around


@dataclass(frozen=True)
class Polynomials:
    """The polynomials of degree 0 to `degree` of one kind, "chebyshev" or "legendre"."""

    kind: str
    degree: int

    @property
    def name(self) -> str:
        return self.kind

    @property
    def size(self) -> int:
        return self.degree + 1

    @cached_property
    def slopes(self) -> Array:
        """The matrix D, of whole numbers, with p' = D p."""
        k, j = np.ogrid[: self.degree + 1, : self.degree + 1]
        weights = np.where(j == 0, k, 2 * k) if self.kind == "chebyshev" else 2 * j + 1
        return np.where((j < k) & ((k - j) % 2 == 1), weights, 0).astype(float)

    def values(self, arguments: Array) -> Array:
        """(degree + 1, N) values at arguments (1, N)."""
        vander = chebyshev.chebvander if self.kind == "chebyshev" else legendre.legvander
        return vander(arguments[0], self.degree).T

    def pullback(self, arguments: Array, weights: Array) -> Array:
        return (weights * (self.slopes @ self.values(arguments))).sum(0)[None]

    def derivatives(self, x: Any) -> list[Any]:
        """Values, first and second derivatives, each (degree + 1, N), at N numbers or over N intervals."""
        if not isinstance(x, Enclosure):
            values = self.values(x[None])
            first = self.slopes @ values
            return [values, first, self.slopes @ first]
        centre, radius = x.middle()
        k = np.arange(self.degree + 1.0)[:, None]
        reach = x.magnitude()
        beyond = np.maximum(reach, 1.0)
        size = 1.001 * (beyond + np.sqrt((beyond - 1) * (beyond + 1))) ** k  # bounds |p| on [-beyond, beyond]
        # The recurrence amplifies each step's rounding by at most a multiple of the steps still to come.
        at_centre = around(self.values(centre[None]), 4 * EPS * (k + 1) ** 2 * size)
        room = np.maximum((1 - reach) * (1 + reach), 0.0)
        markov, result = np.ones_like(k), []
        for order in (1, 2, 3):
            markov = markov * np.maximum(k**2 - (order - 1) ** 2, 0.0) / (2 * order - 1)
            bernstein = (k * np.sqrt(order / room)) ** order
            result.append(at_centre + around(0.0, radius * size * np.fmin(markov, bernstein)))
            at_centre = self.slopes @ at_centre
        result[0] = Enclosure(np.maximum(result[0].lo, -size), np.minimum(result[0].hi, size))
        return result

    def step(self, k: int) -> tuple[int, int, int]:
        """The a, b and c of the recurrence p[k + 1] = (a x p[k] + b p[k - 1]) / c."""
        return (2, -1, 1) if self.kind == "chebyshev" else (2 * k + 1, -k, k + 1)

    def recurrence(self, x: Any, one: Any) -> list[Any]:
        """The polynomials of x, in any algebra whose numbers are intervals, such as a Taylor series."""
        terms = [one, x]
        for k in range(1, self.degree):
            a, b, divisor = self.step(k)
            terms.append(x * terms[-1] * around(a / divisor, 0.0) + terms[-2] * around(b / divisor, 0.0))
        return terms
