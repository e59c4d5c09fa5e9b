"""Whether a family's basis functions are linearly independent on its domain."""

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array, finite_or_zero, largest, reciprocal
from pyomo_sip.domains.sampling import some_points
from pyomo_sip.functions import series
from pyomo_sip.search.searcher import Searcher


def independent(searcher: Searcher) -> bool:
    """True if their values on a sample show it, or on a line their Taylor series, which see far more."""
    basis, geometry = searcher.family.basis, searcher.geometry
    samples = [some_points(piece, 4 * len(basis) + 40) for piece in geometry.pieces]
    values = basis.values(np.concatenate([geometry.points, *samples]))
    if len(basis) > 2000 or _full_rank(finite_or_zero(values), 1):
        return len(basis) <= 2000
    for piece, points in zip(geometry.pieces, samples, strict=True):
        if geometry.dimension == 1 and not piece.conditions and len(basis) <= 40:
            centre, radius = series.coefficients(basis, float(points[len(points) // 3, 0]), len(basis) + 4)
            if np.isfinite(radius).all() and _full_rank(centre, 20):
                return True
    return False


def _full_rank(table: Array, sweeps: int) -> bool:
    """Whether the rows are independent, after so many sweeps that even out the sizes of rows and columns."""
    for sweep in range(sweeps):
        table = table * reciprocal(largest(table, 1) ** (0.5 if sweep + 1 < sweeps else 1.0))[:, None]
        table = table * reciprocal(largest(table, 0) ** 0.5) if sweep + 1 < sweeps else table
    spectrum = np.linalg.svd(table, compute_uv=False)
    return len(spectrum) == len(table) and bool(spectrum[-1] > tols.VISIBLE * spectrum[0])
