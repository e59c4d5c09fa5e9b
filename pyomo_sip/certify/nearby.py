"""A blend with a witness takes on all of the witness' atoms, each with a mass near rounding.

A witness that has its atoms right beside the point's own avoids that. After the blend each cluster is
replaced by its centre of mass, which changes an integral only to second order.
"""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array
from pyomo_sip.domains.geometry import Geometry
from pyomo_sip.program import Family, Point, Program, Sample

_MAX_POINTS = 400


def confined_near(program: Program, point: Point) -> Program | None:
    """The program with its measures on the point's atoms and their neighbours, unless those are many."""
    if sum(len(measure) * (1 + 2 * measure.points.shape[1]) for measure in point.measures) > _MAX_POINTS:
        return None
    columns = []
    for family, measure in zip(program.columns, point.measures, strict=True):
        points, d = measure.points, family.geometry.dimension
        if d:
            steps = np.vstack([np.zeros(d), np.eye(d), -np.eye(d)]) * _reach(family, points)[:, None]
            around = _moved(family, np.repeat(points, 1 + 2 * d, 0), steps.reshape(-1, d))
            # A measure without atoms may need one, and so keeps its domain.
            geometry = Geometry((), np.unique(around, axis=0), family.geometry.scalar)
            family = replace(family, geometry=geometry) if len(points) else family
        columns.append(family)
    return replace(program, columns=tuple(columns))


def all_atoms(confined: Program, point: Point) -> list[Sample]:
    """For a master of the confined program: the point's atoms, and atoms on all their neighbours."""
    return [
        measure.as_cuts() + Sample.product(family.geometry.points, family.cone.first_cuts())
        if len(measure)
        else measure
        for family, measure in zip(confined.columns, point.measures, strict=True)
    ]


def centred(program: Program, blend: Point, point: Point) -> Point:
    """The blend, with one atom for each atom of the point."""
    measures = []
    for family, measure, own in zip(program.columns, blend.measures, point.measures, strict=True):
        if own.points.size and len(measure):
            unit = _reach(family, own.points).max(0)
            unit = np.where(unit > 0, unit, 1.0)
            nearest = cdist(measure.points / unit, own.points / unit).argmin(1)
            members, sizes = 1.0 * (np.arange(len(own))[:, None] == nearest), measure.sizes[:, None]
            steps = members @ (sizes * (measure.points - own.points[nearest])) / (members @ sizes + tols.TINY)
            measure = Sample(_moved(family, own.points, steps), members @ measure.masses).pooled()
        measures.append(measure)
    return Point(blend.x, tuple(measures))


def _reach(family: Family, points: Array) -> Array:
    """How far (N, d) each point's neighbours are."""
    reach, located = np.zeros(points.shape), family.geometry.locate(points)
    for number, piece in enumerate(family.geometry.pieces):
        reach[located == number] = tols.NEIGHBOUR * piece.units(points[located == number])
    return reach


def _moved(family: Family, points: Array, steps: Array) -> Array:
    """Each point moved by its step within its piece, or left where it is."""
    moved, located = points.copy(), family.geometry.locate(points)
    for number, piece in enumerate(family.geometry.pieces):
        mine = np.flatnonzero((located == number) & steps.any(1))
        if len(mine):
            trial, inside = piece.retract(points[mine] + steps[mine])
            usable = inside & family.basis.is_finite(trial)
            moved[mine[usable]] = trial[usable]
    return moved
