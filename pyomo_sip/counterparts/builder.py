"""Sparse affine forms in a program's variables, and the new variables and rows that a counterpart adds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array, Matrix, entries, matrix, stack
from pyomo_sip.cones import Cone
from pyomo_sip.domains.geometry import NOWHERE
from pyomo_sip.functions import Basis
from pyomo_sip.program import Family, Program
from pyomo_sip.rewrites.bounds import Bounded

CONSTANT = 0
"""The column of a form's constant. That of variable j is j + 1."""


class Entries(NamedTuple):
    """Some affine forms: the `values` that are added to these `columns` of these `rows`."""

    rows: Array
    columns: Array
    values: Array

    @staticmethod
    def of(forms: Matrix) -> "Entries":
        return Entries(*entries(forms))


class Builder:
    """Collects what is added to a `program`. Forms are the rows of sparse matrices."""

    def __init__(self, program: Program) -> None:
        self._program, self._basis = program, Basis([], ())
        self._free = [program.free]
        self._signs = np.append(1, Bounded(program).signs)
        self._rows: list[Entries] = []
        self._equal = [program.equal]
        self._cones: list[Family] = []

    def forms(self, count: int, *parts: Entries) -> Matrix:
        """The sums of these entries. One that is nothing but the rounding of its terms is 0."""
        rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
        # The imaginary parts add up the magnitudes.
        both = sparse.csr_array(
            (values + 1j * np.abs(values), (rows, columns)), shape=(count, len(self._signs))
        )
        found = both.real.copy()
        found.data[np.abs(found.data) <= tols.ROUNDING * both.data.imag] = 0.0
        found.eliminate_zeros()
        return found

    def signs(self, forms: Matrix) -> Array:
        """1 for each form that the variables' bounds keep >= 0, -1 for one that they keep <= 0, else 0."""
        rows, columns, values = entries(forms)
        own, count = np.sign(values) * self._signs[columns], forms.shape[0]
        never_negative, never_positive = (np.bincount(rows, own != sign, count) == 0 for sign in (1, -1))
        return np.where(never_negative, 1, -1 * never_positive)

    def variables(self, free: Array) -> Array:
        """The columns of new variables, which are >= 0 unless `free`."""
        self._free.append(free)
        self._signs = np.append(self._signs, ~free)
        return np.arange(len(self._signs) - len(free), len(self._signs))

    def rows(self, forms: Matrix, equal: Array | bool = False) -> Array:
        """Ask for forms >= 0, or == 0. Returns the rows' positions in the new program."""
        start, (rows, columns, values) = sum(map(len, self._equal)), entries(forms)
        self._rows.append(Entries(rows + start - len(self._program.rhs), columns, values))
        self._equal.append(np.broadcast_to(equal, forms.shape[0]))
        return start + np.arange(forms.shape[0])

    def cone(self, cone: Cone, vector: Entries, name: str) -> int:
        """Ask for a vector of distinct entries in the cone. Returns its position among the new families."""
        columns = np.union1d(vector.columns, [CONSTANT])
        local = (np.searchsorted(columns, vector.columns) - 1) % len(columns)  # The constant comes last.
        table = matrix(local, vector.rows, vector.values, (len(columns), cone.size))
        self._cones.append(Family(name, "()", NOWHERE, cone, self._basis, columns[1:] - 1, table))
        return len(self._cones) - 1

    def program(self, kept: Sequence[Family]) -> Program:
        """With all that was added, and with the `kept` families before the new ones."""
        old, free, equal = self._program, np.concatenate(self._free), np.concatenate(self._equal)
        new = self.forms(len(equal) - len(old.rhs), *self._rows)
        own, added = entries(old.matrix), entries(new[:, 1:])
        block = stack([matrix(*own, (len(old.rhs), len(free))), matrix(*added, (new.shape[0], len(free)))])
        rhs, cost = (
            np.append(old.rhs, -new[:, :1].toarray()),
            np.pad(old.cost, (0, len(free) - len(old.cost))),
        )
        return replace(
            old, cost=cost, matrix=block, rhs=rhs, equal=equal, free=free, rows=(*kept, *self._cones)
        )
