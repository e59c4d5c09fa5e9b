"""Finite rows that are combinations of others on the whole domains, and not just at some points."""

import numpy as np
from scipy import linalg

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array, Matrix, dense, largest, reciprocal, widen
from pyomo_sip.domains.geometry import LOW_DIMENSION
from pyomo_sip.domains.sampling import some_points
from pyomo_sip.functions import pairs
from pyomo_sip.program import Family, Program
from pyomo_sip.search.searcher import Searcher


def spread_points(searcher: Searcher) -> Array:
    """Enough points of a family's domain to tell its basis functions apart."""
    family = searcher.family
    count = 2 * min(len(family.basis), len(family.support)) + 20
    pieces = zip(family.geometry.pieces, searcher.scans, strict=True)
    unscanned = [some_points(piece, count) for piece, scan in pieces if scan is None]
    return np.concatenate([searcher.first_points(count), *unscanned])


def redundant_rows(program: Program, finite: Matrix, rows: Array) -> Array:
    """Marks some of these rows that follow from the rest, to the rounding of each coefficient.

    `finite` has the columns of the variables that count. Integrands are compared by their first two
    derivatives too, which tell apart functions whose values agree on a narrow domain.
    """
    values, sizes = [dense(finite[rows])], [np.abs(dense(finite[rows]))]
    for family in program.columns:
        jets, table = _jets(family), family.coefficients[:-1]
        jets = np.kron(np.eye(family.cone.size), jets)
        for parts, own in ((values, table @ jets), (sizes, abs(table) @ np.abs(jets))):
            parts.append(dense(widen(own.T, family.support, len(program.rhs))[:, rows]).T)
    table, size = np.hstack(values), np.hstack(sizes)
    for _ in range(8):  # Even out the sizes of rows and of columns.
        factors = reciprocal(np.sqrt(largest(size, 1)))[:, None] * reciprocal(np.sqrt(largest(size, 0)))
        table, size = table * factors, size * factors
    marks = np.ones(len(rows), bool)
    if table.size:
        triangle, order = linalg.qr(table.T, mode="r", pivoting=True)
        lengths = np.linalg.norm(size, axis=1).max()
        marks[order[: np.count_nonzero(np.abs(triangle.diagonal()) > tols.SINGULAR * lengths)]] = False
    return marks


def _jets(family: Family) -> Array:
    """(len(basis), N): values at many points, and derivatives along the sides on which a point can move."""
    basis, geometry = family.basis, family.geometry
    found = [basis.values(geometry.points)]
    for piece in geometry.pieces:
        points, d = some_points(piece, 2 * min(len(basis), len(family.support)) + 20), geometry.dimension
        if any(piece.equal) or d > LOW_DIMENSION or basis.black_boxes:
            found.append(basis.values(points))
        else:
            wide, (i, j) = piece.upper > piece.lower, pairs(d)
            inner = points[((points > piece.lower) & (points < piece.upper) | ~wide).all(1)]
            jets = basis.jets(inner, d, 2)[:, np.concatenate([[True], wide, wide[i] & wide[j]])]
            found += [basis.values(points), jets.reshape(len(basis), -1)]
    table = np.hstack(found)
    return table[:, (np.abs(table) < tols.OVERFLOW).all(0)]
