"""All the local worst points of families on one domain."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyomo_sip.arrays import EPS, Array
from pyomo_sip.domains.geometry import LOW_DIMENSION, Piece
from pyomo_sip.domains.sampling import some_points
from pyomo_sip.functions.enclosure import around
from pyomo_sip.program.program import Family, Sample
from pyomo_sip.search import line
from pyomo_sip.search.local import Descent
from pyomo_sip.search.margin import Margin
from pyomo_sip.search.scan import Scan

_POLE = 1e13  # An atom that a search drives beyond this, far above all that the scan saw, may have a pole.


@dataclass(frozen=True)
class Minima:
    """One family's local minima, lowest first.

    `sizes` add up the magnitudes of the row's terms at each, and `typical` is such a size somewhere
    ordinary. `directions` are the deepest cuts. `pieces` numbers the piece of each, or is -1 at a single
    point; `smooth` marks those that would move smoothly with the variables.
    """

    points: Array
    margins: Array
    sizes: Array
    directions: Array
    pieces: Array
    smooth: Array
    typical: float

    @property
    def relative_violation(self) -> float:
        """The worst violation as a share of the row's size; negative where all margins are positive."""
        return float((-self.margins / (np.maximum(self.sizes, self.typical) + 1e-300)).max())

    def cuts(self, chosen: Array | slice) -> Sample:
        return Sample(self.points[chosen], self.directions[chosen])


class Searcher:
    """Searches for families with the domain and the basis of this one. `affine` is False beside a kernel."""

    def __init__(self, family: Family, affine: bool) -> None:
        self.family, self.geometry = family, family.geometry
        solvable = affine and family.basis.affine and family.cone.linear
        self._constant = solvable and len(family.basis) == 1
        self.scans = [
            None if self._constant or (solvable and p.maximizer) else Scan(p, family)
            for p in self.geometry.pieces
        ]
        self._learned = self.geometry.points[:0]
        ordinary = [scan.ordinary() for scan in self.scans if scan]
        self._ordinary = np.concatenate([self._learned, *ordinary])

    @cached_property
    def finite(self) -> bool:
        """Whether the family amounts to finitely many linear rows, which rounding can tell apart."""
        if self._constant:
            return True
        for scan, piece in zip(self.scans, self.geometry.pieces, strict=True):
            width = piece.upper - piece.lower
            if scan or not piece.polyhedral or ((width > 0) & (width < 1e-7 * np.abs(piece.lower))).any():
                return False
        return self.family.cone.linear

    def piece(self, number: int) -> Piece:
        scan = self.scans[number]
        return scan.piece if scan else self.geometry.pieces[number]

    def first_points(self, count: int) -> Array:
        """About `count` points of each piece, well spread, to start a master on."""
        listed = self.geometry.points
        found = [listed[:: max(len(listed) // max(count, 50), 1)]]
        for piece, scan in zip(self.geometry.pieces, self.scans, strict=True):
            if scan is None:
                found.append(self._extremes(piece, np.ones((1, len(piece.lower)))))
            elif not piece.bounded:
                usable = np.flatnonzero(scan.inside)
                found.append(scan.points[usable[np.linspace(0, len(usable) - 1, max(count, 60)).astype(int)]])
            else:
                points = some_points(piece, count, 0.75 if scan.is_line else 0.5)
                if scan.is_line and 2 < len(scan.corners) < count:
                    points = np.unique(np.append(points, scan.points[scan.pinned]))[:, None]
                found.append(
                    points[np.isfinite(self.family.basis.values(points)).all(0)]
                    if piece.conditions
                    else points
                )
        return np.concatenate(found)

    def learn(self, points: Array, widths: Array) -> None:
        """Remember points that the scans missed, and the widths (N, d) of the features there."""
        self._learned = np.concatenate([self._learned, points])[-200:]
        for scan in self.scans:
            if scan and scan.is_line:
                scan.learn(np.concatenate([points, points - widths, points + widths]))

    @staticmethod
    def _extremes(piece: Piece, directions: Array) -> Array:
        if piece.maximizer is None:  # The row is constant, so any point will do.
            return np.repeat(some_points(piece, 1)[:1], len(directions), 0)
        return piece.maximizer(directions)

    def find(self, margin: Margin, hints: Sequence[Array], rough: float = 0.0) -> list[Minima]:
        """The minima of each channel. Searches also start from its `hints`, and may stop within the share
        `rough` of a violation."""
        parts = [self._on_points(margin)] if len(self.geometry.points) else []
        for number, (piece, scan) in enumerate(zip(self.geometry.pieces, self.scans, strict=True)):
            points, channel, smooth = (
                self._on_scan(margin, number, scan, hints, rough) if scan else self._exactly(margin, piece)
            )
            parts.append((points, channel, smooth, np.full(len(points), number)))
        points, channel, smooth, pieces = (
            parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        )
        values, sizes = margin.field.measure(np.concatenate([points, self._ordinary]))
        count, cone = len(points), margin.cone
        sizes = sizes.reshape(len(margin.families), cone.size, -1).sum(1)
        vectors = margin.pick(values[:, :count], channel)
        margins, directions = cone.margin(vectors), cone.direction(vectors)
        margins = margins - self._blur(margin, points, channel, smooth, pieces)
        order, result = np.argsort(margins, kind="stable"), []
        for k, family in enumerate(margin.families):
            mine = order[channel[order] == k]
            if self.geometry.dimension > 1 and len(mine) > 1:
                mine = mine[self._distinct(points[mine], pieces[mine])]
            family.require_finite(margins[mine], points[mine])
            typical = float((sizes[k, count:] if len(self._ordinary) else sizes[k, mine]).max())
            result.append(
                Minima(
                    points[mine],
                    margins[mine],
                    sizes[k, mine],
                    directions[mine],
                    pieces[mine],
                    smooth[mine],
                    typical,
                )
            )
        return result

    def _blur(self, margin: Margin, points: Array, channel: Array, smooth: Array, pieces: Array) -> Array:
        """How much lower the margin may be between the floats around a cusp, as of sqrt(|t^2 - 2|)."""
        blur, d = np.zeros(len(points)), points.shape[1]
        for number, scan in enumerate(self.scans if d <= LOW_DIMENSION and not smooth.all() else ()):
            rough = np.flatnonzero(~smooth & (pieces == number)) if scan else pieces[:0]
            if scan and scan.is_line:
                rough = rough[(points[rough] != scan.exact).all(1)]
            if scan and len(rough):
                spacing = np.maximum(np.spacing(np.abs(points[rough])), 1e-60)
                steps = np.array([0.0, 4.0, -4.0])[:, None, None, None] * np.eye(d)[:, None] * spacing
                trial = np.clip(points[rough] + steps, scan.piece.lower, scan.piece.upper).reshape(-1, d)
                values = margin.at(trial, np.tile(channel[rough], 3 * d), scan.piece).reshape(3, d, -1)
                rise = np.clip((values[1:] - values[0]).min(0), 0.0, None).max(
                    0
                )  # A jump rises on one side only.
                blur[rough] = np.where(np.isfinite(rise), rise, 0.0)
                steep = points[
                    rough[blur[rough] > 1e-6 * np.abs(margin.field.measure(points[rough])[1]).max(0)]
                ]
                self._require_bounded(scan, steep if self.family.basis.enclosable else steep[:0])
        return blur

    def _distinct(self, points: Array, pieces: Array) -> Array:
        """Marks the first of each group of points that are practically one."""
        units = np.full(points.shape, 1e-300)
        for number in np.unique(pieces[pieces >= 0]):
            units[pieces == number] += self.piece(number).units(points[pieces == number])
        close = (np.abs(points[:, None] - points) <= 2e-6 * units[:, None]).all(2) & (
            pieces[:, None] == pieces
        )
        return close.argmax(1) == np.arange(len(points))

    def _most(self) -> int:
        family = self.family
        return max(min(3 * len(family.basis), 3 * len(family.support), 2000), 48)

    def _on_points(self, margin: Margin) -> tuple[Array, Array, Array, Array]:
        outputs = margin.field.values(self.geometry.points)
        self.family.require_finite(outputs, self.geometry.points)
        worst = np.argsort(margin.everywhere(outputs), axis=1, kind="stable")[:, : self._most()]
        channel = np.repeat(np.arange(len(worst)), worst.shape[1])
        return (
            self.geometry.points[worst.ravel()],
            channel,
            np.zeros(worst.size, bool),
            np.full(worst.size, -1),
        )

    def _exactly(self, margin: Margin, piece: Piece) -> tuple[Array, Array, Array]:
        slopes = margin.field.terms[0].weights[:, :, 0] @ self.family.basis.slopes
        channel = np.arange(len(slopes))
        if margin.cone.kind == "zero":
            slopes, channel = np.vstack([slopes, -slopes]), np.tile(channel, 2)
        return self._extremes(piece, -slopes), channel, np.full(len(channel), not piece.polyhedral)

    def _on_scan(
        self, margin: Margin, number: int, scan: Scan, hints: Sequence[Array], rough: float
    ) -> tuple[Array, Array, Array]:
        margins = margin.everywhere(scan.outputs(margin.field))
        channel, position = scan.starts(
            margins, 16 if self.geometry.dimension > LOW_DIMENSION else self._most()
        )
        points = scan.points[position]
        if not scan.is_line:
            for k, given in enumerate(hints):
                extra = np.concatenate([given, self._learned])
                extra = extra[self.geometry.locate(extra) == number] if len(self.scans) > 1 else extra
                points, channel = np.concatenate([points, extra]), np.append(channel, np.full(len(extra), k))
        if scan.is_line and len(margin.field.terms) == 1:
            sizes = margin.field.terms[0].bulk[:, :, 0] @ np.abs(scan.values[:, position])
        else:
            sizes = margin.field.measure(points)[1]
        noise = EPS * margin.pick(sizes, channel).sum(1)
        if scan.is_line:
            points, smooth = line.refine(margin, scan, margins, channel, position, noise, rough)
        else:
            points, smooth = Descent(margin, scan.piece, points, channel, noise, rough).run(scan.cell)
        kinked = ~smooth & ~scan.pinned[position] if scan.is_line else ~smooth
        if kinked.any() and scan.whole.bounded:
            self._require_no_pole(scan, points[kinked])
        return points, channel, smooth

    def _require_no_pole(self, scan: Scan, points: Array) -> None:
        seen = np.abs(scan.values).max(1, keepdims=True)
        self._require_bounded(
            scan, points[(np.abs(self.family.basis.values(points)) > np.maximum(_POLE, 1e6 * seen)).any(0)]
        )

    def _require_bounded(self, scan: Scan, points: Array) -> None:
        """These points look like poles. Only an enclosure can clear them, as tall and narrow peaks."""
        basis = self.family.basis
        if len(points) and basis.enclosable:
            near = around(points, 1e-14 * (np.abs(points) + scan.piece.units(points)))
            points = points[np.isinf(basis.jets(near, 0, 0).magnitude()).any((0, 1))]
        if len(points):
            raise self.family.not_finite(points[0])
