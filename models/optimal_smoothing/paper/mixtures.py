"""Mixtures of truncated Gaussians (Section 5): measures with a real density, inside the same program."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import roots_legendre
from scipy.stats import truncnorm
from torch import Tensor

import pyomo_sip as sip
from optimal_smoothing import tolerances
from optimal_smoothing.checks import Array, positive, whole
from optimal_smoothing.errors import SmoothingError
from optimal_smoothing.paper.averaging import ShiftMeasure, batch_rows
from optimal_smoothing.paper.coefficients import Shifted
from optimal_smoothing.paper.supports import box_sides, tensor_grid

# The fewest quadrature nodes per axis, by dimension. They resolve g; a narrow component needs more.
_LEAST_NODES = {1: 2048, 2: 256, 3: 64}
_MOST_NODES = 2**22


@dataclass(frozen=True)
class TruncatedGaussians:
    """The mixture of N(c, width^2 I), each cut to the box `support`, over the atoms c of `centres`.

    `centres` is `model.mu.atoms` of a model that was built with the same `width` and `support`.
    """

    centres: sip.Atoms
    width: float
    support: sip.Box

    def __post_init__(self) -> None:
        positive(self.width, "width")
        self._components()

    def density(self, points: ArrayLike) -> Array:
        """The density at shifts, (k, d) -> (k,). It is 0 outside the support."""
        masses, normals = self._components()
        dimension = self.support.dimension
        shifts = np.asarray(points, dtype=float)
        if shifts.shape[1:] != (dimension,) and not (dimension == 1 and shifts.ndim <= 1):
            raise SmoothingError(f"points must have shape (k, {dimension}), not {shifts.shape}.")
        return truncnorm.pdf(shifts.reshape(-1, 1, dimension), **normals).prod(axis=2) @ masses

    def sample(self, count: int, seed: int | None = None) -> Array:
        """Independent shifts, shape (count, d)."""
        masses, normals = self._components()
        random = np.random.default_rng(seed)
        chosen = random.choice(len(masses), size=count, p=masses)
        quantiles = random.random((*chosen.shape, self.support.dimension))
        return truncnorm.ppf(quantiles, **{name: value[chosen] for name, value in normals.items()})

    def atoms(self, nodes: int = 8) -> sip.Atoms:
        """A quadrature rule for the mixture, with nodes^d atoms per component, for `ShepardScheme`."""
        masses, normals = self._components()
        dimension = self.support.dimension
        if (nodes := whole(nodes, "nodes")) ** dimension > _MOST_NODES:
            raise SmoothingError(f"nodes must be a whole number with 1 <= nodes^d <= 2^22, not {nodes!r}.")
        roots, weights = roots_legendre(nodes)
        quantiles = tensor_grid([(roots + 1) / 2] * dimension)
        points = truncnorm.ppf(quantiles[:, None], **normals).reshape(-1, dimension)
        node_masses = tensor_grid([weights / 2] * dimension).prod(axis=1)
        return sip.Atoms(points, np.outer(node_masses, masses).ravel())

    def _components(self) -> tuple[Array, dict[str, Array]]:
        """The masses (a,), and the arguments (a, d) of `truncnorm`, which takes standardised ends."""
        lower, upper = box_sides(self.support, "A mixture of truncated Gaussians")
        shifts = ShiftMeasure.of(self.centres, lower.shape)
        centres = shifts.points.numpy()
        a, b = (lower - centres) / self.width, (upper - centres) / self.width
        return shifts.masses.numpy(), {"a": a, "b": b, "loc": centres, "scale": np.full_like(a, self.width)}


class LocalAverages:
    """The averages of g(x + .) and of its gradient under the truncated Gaussian with centre c.

    g is tabulated once on a Gauss-Legendre grid of the box, and c only moves the weights. The gradient
    is integrated by parts, which needs values alone. So both are smooth in c, whatever the network.
    """

    def __init__(self, shifted: Shifted, support: sip.Domain, width: float) -> None:
        lower, upper = box_sides(support, "A mixture of truncated Gaussians")
        least = _LEAST_NODES.get(len(lower), 0)
        # With two nodes per standard deviation, the rule integrates a Gaussian to about twelve digits.
        counts = [max(least, 16 + math.ceil(2 * side / width)) for side in upper - lower]
        if math.prod(count + 2 for count in counts) > _MOST_NODES or max(counts) > 2**14:
            raise SmoothingError(
                f"Components of width {width:g} on this support, in {len(lower)} dimensions, need too fine a "
                "quadrature grid. Widen them, or use sigma=, which samples and works in any dimension."
            )
        self._width, self._axes = width, []
        for low, high, count in zip(lower, upper, counts, strict=True):
            roots, weights = roots_legendre(count)
            nodes = low + (high - low) * (np.r_[-1, roots, 1] + 1) / 2
            self._axes.append((torch.tensor(nodes), torch.tensor(np.r_[0, weights, 0] * (high - low) / 2)))
        grid = torch.from_numpy(tensor_grid([nodes.numpy() for nodes, _ in self._axes]))
        with torch.no_grad():
            self._table = torch.cat([shifted.values(p) for p in torch.split(grid, batch_rows(len(lower)))])

    def __call__(self, centres: Tensor, gradients: bool) -> tuple[Tensor, Tensor | None]:
        first_nodes, _ = self._axes[0]
        per_centre = self._table.numel() // len(first_nodes)
        parts = torch.cat([self._averages(part) for part in torch.split(centres, batch_rows(per_centre))])
        return parts[:, 0], parts[:, 1:].mT if gradients else None

    def _averages(self, centres: Tensor) -> Tensor:
        """(k, d) -> (k, 1 + d, n): the average, then that of each partial derivative. One axis at a time."""
        value, slope = self._weights(0, centres[:, 0])
        sums = torch.stack([value, slope], dim=1) @ self._table.reshape(value.shape[1], -1)
        for axis in range(1, len(self._axes)):
            value, slope = self._weights(axis, centres[:, axis])
            sums = sums.unflatten(2, (value.shape[1], -1))  # type: ignore[no-untyped-call]
            sums = torch.cat([(value[:, None, None] @ sums)[:, :, 0], slope[:, None] @ sums[:, 0]], dim=1)
        return sums

    def _weights(self, axis: int, centres: Tensor) -> tuple[Tensor, Tensor]:
        """The weights (k, nodes) of int h phi, and of int h' phi = [h phi] - int h phi'."""
        nodes, weights = self._axes[axis]
        offsets = (nodes - centres[:, None]) / self._width
        density = torch.exp((-(offsets**2) / 2).clamp_min(tolerances.LEAST_EXPONENT))
        density = density / (density @ weights)[:, None]
        ends = torch.zeros_like(nodes)
        ends[0], ends[-1] = -1, 1
        return density * weights, density * (weights * offsets / self._width + ends)
