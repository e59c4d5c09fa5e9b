"""A master splits each contact point into a cluster of atoms. This merges them again."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array
from pyomo_sip.program import Minima, Sample
from pyomo_sip.search.searcher import Searcher


@dataclass(frozen=True)
class Contacts:
    """Merged atoms, with the piece of each and whether it can move smoothly."""

    measure: Sample
    pieces: Array
    smooth: Array


def merge(searcher: Searcher, measure: Sample, minima: Minima, least: float) -> Contacts:
    """One atom for each local minimum that has atoms around it, leaving out masses below `least`."""
    measure, geometry = measure[measure.sizes > least], searcher.geometry
    if not geometry.pieces or searcher.finite or searcher.family.cone.equality or not len(measure):
        return Contacts(measure, np.full(len(measure), -1), np.zeros(len(measure), bool))
    if len(minima.points) == 1:
        distances = np.zeros((len(measure), 1))
    elif geometry.dimension == 1 and len(geometry.pieces) == 1 and not len(geometry.points):
        distances = np.abs(measure.points - minima.points.T)
    else:
        located, unit = geometry.locate(measure.points), searcher.piece(0).units(measure.points[:1])[0]
        unit = np.where(unit > 0, unit, 1.0)
        distances = cdist(measure.points / unit, minima.points / unit)
        distances += (1 + distances.max()) * (located[:, None] != minima.pieces)
    nearest = distances.argmin(1)
    used = np.flatnonzero(np.bincount(nearest))
    members = 1.0 * (used[:, None] == nearest)
    points, smooth, pieces = minima.points[used], minima.smooth[used], minima.pieces[used]
    # Where a cluster surrounds a smooth minimum, its centre of mass is right to second order.
    sizes = measure.sizes
    mean = (members @ (sizes[:, None] * measure.points)) / (members @ sizes)[:, None]
    centred = smooth & (members.sum(1) > 1)
    for number in {number for number in pieces[centred].tolist() if searcher.scans[number]}:
        mine = np.flatnonzero(centred & (pieces == number))
        piece = searcher.piece(number)
        hold = None
        if piece.conditions:
            values, _, noise = piece.linearize(points[mine])
            hold = values >= -tols.ON_EDGE * noise
        on_face = (points[mine] <= piece.lower) | (points[mine] >= piece.upper)
        moved, inside = piece.retract(np.where(on_face, points[mine], mean[mine]), hold)
        points[mine[inside]] = moved[inside]
    return Contacts(Sample(points, members @ measure.masses), pieces, smooth)
