"""A for-all with many B-splines, as one for-all on each patch of its domain, where only a few are not 0."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pyomo_sip.arrays import Array, entries, matrix
from pyomo_sip.domains.base import box_piece
from pyomo_sip.domains.geometry import Geometry
from pyomo_sip.functions import Basis
from pyomo_sip.program import Bound, Family, Minima, Outcome, Point, Program, Sample, Samples
from pyomo_sip.program.locality import patches, supports
from pyomo_sip.program.true_values import TrueValues


class _Part(NamedTuple):
    """A part of a domain, and the functions of a basis that matter there, with their positions in that."""

    geometry: Geometry
    basis: Basis
    members: Array


@dataclass(frozen=True)
class Patched:
    """The families of `program` at the positions `rows[i]` make up family i of `whole`."""

    whole: Program
    program: Program
    rows: list[range]

    def seeds(self, samples: Samples | None) -> Samples | None:
        if samples is None:
            return None
        pairs = (
            (sample, self.program.rows[k])
            for sample, own in zip(samples.rows, self.rows, strict=True)
            for k in own
        )
        return Samples(
            [sample[family.geometry.contains(sample.points)] for sample, family in pairs], samples.columns
        )

    def minima(self, found: Sequence[Minima]) -> list[Minima]:
        return [
            _lowest(found[own.start : own.stop], f) for own, f in zip(self.rows, self.whole.rows, strict=True)
        ]

    def map_back(self, outcome: Outcome) -> Outcome:
        primal, dual, samples = outcome.primal, outcome.dual, outcome.samples
        return replace(
            outcome,
            primal=replace(primal, minima=primal.minima and self.minima(primal.minima)),
            dual=self._multipliers(dual),
            samples=samples and Samples(self._joined(samples.rows), samples.columns),
        )

    def _joined(self, samples: Sequence[Sample]) -> list[Sample]:
        groups = (samples[own.start : own.stop] for own in self.rows)
        return [
            Sample(np.vstack([s.points for s in own]), np.vstack([s.masses for s in own])) for own in groups
        ]

    def _multipliers(self, dual: Bound) -> Bound:
        point, ray = (
            own and Point(own.x, tuple(measure.pooled() for measure in self._joined(own.measures)))
            for own in (dual.point, dual.ray)
        )
        return replace(dual, point=point, ray=ray)


def patched(program: Program) -> Patched | None:
    """The program with its for-alls cut up, or None if there is nothing to gain."""
    families, rows = list[Family](), []
    known: dict[Any, list[_Part]] = {}  # Families that share a basis and a domain go on doing so.
    for i, family in enumerate(program.rows):
        if (key := (family.basis, family.geometry)) not in known:
            known[key] = _parts(*key)
        own = _restricted(family, known[key]) if known[key] and i not in program.coupled else [family]
        rows.append(range(len(families), len(families) + len(own)))
        families += own
    if len(families) == len(rows):
        return None
    kernels = {(rows[i].start, j): kernel for (i, j), kernel in program.kernels.items()}
    return Patched(program, replace(program, rows=tuple(families), kernels=kernels), rows)


def _parts(basis: Basis, geometry: Geometry) -> list[_Part]:
    """None unless the domain is made of boxes, of which some are worth cutting."""
    if not basis.splines or any(
        p.conditions or p.outer is not None or not p.bounded for p in geometry.pieces
    ):
        return []
    boxes, parts = supports([{function: 1.0} for function in basis.functions], basis.inputs), []
    for piece in geometry.pieces:
        for lower, upper, members in patches(boxes, piece.lower, piece.upper):
            own = replace(geometry, pieces=(box_piece(lower, upper),), points=geometry.points[:0])
            parts.append(_Part(own, Basis([basis.functions[k] for k in members], basis.inputs), members))
    if len(parts) == len(geometry.pieces):
        return []
    listed = _Part(replace(geometry, pieces=()), basis, np.arange(len(basis)))
    return parts + [listed] * bool(len(geometry.points))


def _restricted(family: Family, parts: list[_Part]) -> list[Family]:
    by_function, found = sparse.csr_array(family.coefficients.T), []
    for geometry, basis, members in parts:
        chosen = (len(family.basis) * np.arange(family.cone.size)[:, None] + members).ravel()
        columns, rows, values = entries(by_function[chosen])
        used = np.union1d(rows, [len(family.support)])
        table = matrix(np.searchsorted(used, rows), columns, values, (len(used), len(chosen)))
        own = family.support[used[:-1]]
        part = replace(family, geometry=geometry, basis=basis, support=own, coefficients=table)
        found.append(replace(part, true_values=TrueValues()))  # Those serve integers, which are fixed by now.
    return found


def _lowest(parts: Sequence[Minima], family: Family) -> Minima:
    """The minima of all patches of a family."""
    if len(parts) == 1:
        return parts[0]
    order = np.argsort(np.concatenate([part.margins for part in parts]), kind="stable")
    points, margins, sizes, directions, smooth = (
        np.concatenate([getattr(part, name) for part in parts])[order]
        for name in ("points", "margins", "sizes", "directions", "smooth")
    )
    typical, placement = max(part.typical for part in parts), max(part.placement for part in parts)
    return Minima(
        points, margins, sizes, directions, family.geometry.locate(points), smooth, typical, placement
    )
