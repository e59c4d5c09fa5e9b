"""Whether a point meets a program's finite rows, and small corrections that make it do so.

A row counts as met when its residual is small beside its own terms, whatever a back end accepted.
Rows with an integral are held tighter, because their residuals can buy far more than their size: a
second moment of 1e-12 lets mass move by 1e-6.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import lsqr

from pyomo_sip.arrays import Array, Matrix, largest, matrix, scaled, stack, transposed, widen
from pyomo_sip.domains.geometry import LOW_DIMENSION
from pyomo_sip.program.program import Family, Point, Program, Sample

PLAIN, INTEGRAL = 1e-12, 1e-13
_NUDGE = 1e-14


def residuals(program: Program, point: Point) -> tuple[Array, Array]:
    """By how much each row is missed, and the magnitude of its terms."""
    slacks = program.totals(point)[1]
    return np.where(program.equal, np.abs(slacks), np.maximum(-slacks, 0.0)), program.totals(point, True)[1]


def met(program: Program, point: Point) -> bool:
    missed, terms = residuals(program, point)
    allowed = PLAIN * terms
    for family in program.columns:
        allowed[family.support] = INTEGRAL * terms[family.support]
    return bool((missed <= allowed).all() or (missed <= allowed + wobble(program, point)[:-1]).all())


def wobble(program: Program, point: Point) -> Array:
    """How far the rounding of the atoms' places can move each row and, last, the objective.

    So cos(t) at the float nearest to pi / 2 is as good as 0.
    """
    total = np.zeros(len(program.rhs) + 1)
    for family, measure in zip(program.columns, point.measures, strict=True):
        here, (lower, upper) = family.at(measure.points, measure.masses), _walls(family, measure)
        step = _NUDGE * np.minimum(upper - lower, np.maximum(np.abs(measure.points), 1e3))
        size = abs(family.coefficients).sum(1)[:, None] * np.abs(measure.masses).max(1)
        for sign in (1.0, -1.0) if measure.points.shape[1] else ():
            moved = np.clip(measure.points + sign * step * np.cos(np.arange(step.shape[1])), lower, upper)
            if np.isfinite(family.basis.values(moved)).all():
                change = np.abs(family.at(moved, measure.masses) - here)
                # A jump is no rounding.
                total[np.append(family.support, -1)] += np.where(change <= 1e-9 * size, change, 0.0).sum(1)
    return total


def _walls(family: Family, measure: Sample) -> tuple[Array, Array]:
    """For each atom, a box of the domain in which it may move: just its own place, on a curved piece."""
    lower, upper = measure.points.copy(), measure.points.copy()
    located = family.geometry.locate(measure.points)
    for number, piece in enumerate(family.geometry.pieces):
        if not piece.conditions:
            lower[located == number], upper[located == number] = piece.lower, piece.upper
    return lower, upper


def repair(program: Program, point: Point, move_atoms: bool | None = None) -> Point | None:
    """The point itself if it meets the rows; else one very near it that does, or None.

    Atoms change places only if their masses alone will not do, or as `move_atoms` says.
    """
    if met(program, point):
        return point
    for move in (False, True) if move_atoms is None and program.columns else (bool(move_atoms),):
        trial, worst = point, residuals(program, point)[0]
        for count in range(40):  # Towards a double zero, Newton's steps only halve the distance.
            trial, before = _correct(program, trial, move), worst
            if met(program, trial):
                return trial
            worst = residuals(program, trial)[0]
            if count >= 3 and not (move_atoms and np.any((worst < 0.5 * before) & (worst > 0))):
                break
    # Contact at a round number, such as 0, is often forced, and then nothing but that number will do.
    for digits in (12, 7, 4) if program.columns and move_atoms is None else ():
        pairs = zip(program.columns, point.measures, strict=True)
        trial = Point(point.x, tuple(rounded(family, measure, digits) for family, measure in pairs))
        for _ in range(3):
            if met(program, trial := _correct(program, trial, False)):
                return trial
    return None


def rounded(family: Family, measure: Sample, digits: int) -> Sample:
    """The atoms at the nearest decimals with about so many digits of the domain's width, where those are
    in it."""
    widths = [np.minimum(piece.upper - piece.lower, 1e3).max() for piece in family.geometry.pieces]
    points = (
        measure.points.round(digits - int(np.log10(max([1e-200, *widths])))) + 0.0
        if widths
        else measure.points
    )
    usable = family.geometry.contains(points) & np.isfinite(family.basis.values(points)).all(0)
    return Sample(np.where(usable[:, None], points, measure.points), measure.masses).pooled()


@dataclass(frozen=True)
class Linearization:
    """matrix @ step = wanted would meet the `rows` that are tight or nearly so, each in units of its terms.

    A step changes the variables by `reach`, the measures by their `freedoms`, and each slack by itself.
    """

    rows: Array
    matrix: Matrix
    wanted: Array
    reach: Array
    freedoms: list[tuple[Array, Array, Array]]


def linearized(program: Program, point: Point, move: bool) -> Linearization:
    slacks, terms = program.totals(point)[1], program.totals(point, True)[1]
    close = np.flatnonzero((program.equal | (slacks <= 1e-4 * terms)) & (terms > 1e-280))
    missed = np.where(program.equal, slacks, np.minimum(slacks, 0.0))
    # A variable at 0 may move too, by as much as it would take to mend a row alone.
    mending = largest(scaled(program.matrix, np.where(missed != 0, 1 / np.abs(missed), 0.0)), 0)
    reach = np.where((point.x == 0) & (mending > 0) & program.free, 1e3 / mending, np.abs(point.x))
    blocks: list[Matrix] = [scaled(program.matrix, columns=reach)]
    freedoms = [_freedom(*pair, move) for pair in zip(program.columns, point.measures, strict=True)]
    for family, (effect, _, _) in zip(program.columns, freedoms, strict=True):
        blocks.append(transposed(widen(effect.T, family.support, len(slacks))))
    order, spare = np.arange(len(close)), np.where(program.equal, 0.0, np.maximum(slacks, 0.0))[close]
    whole = stack([stack(blocks, axis=1)[close], matrix(order, order, -spare, (len(close),) * 2)], axis=1)
    return Linearization(
        close, scaled(whole, 1 / terms[close]), -missed[close] / terms[close], reach, freedoms
    )


def _correct(program: Program, point: Point, move: bool) -> Point:
    """One Gauss-Newton step that changes every number as little as possible beside its own size."""
    system = linearized(program, point, move)
    whole, wanted, reach, freedoms = system.matrix, system.wanted, system.reach, system.freedoms
    if not np.isfinite(abs(whole).sum()):
        return point
    if isinstance(whole, np.ndarray):
        step = np.linalg.lstsq(whole, wanted, rcond=1e-13)[0]
    else:
        step = lsqr(whole, wanted, atol=1e-10, btol=1e-10, iter_lim=500)[0]
    step, *parts = np.split(step, np.cumsum([len(reach), *(effect.shape[1] for effect, _, _ in freedoms)]))
    x = point.x + reach * step
    x[(np.abs(x) < 1e-7 * np.abs(point.x)) | (~program.free & (x < 0))] = 0.0
    measures = []
    for family, measure, (_, tangents, lengths), part in zip(
        program.columns, point.measures, freedoms, parts, strict=False
    ):
        growth, travel = np.split(part, [measure.masses.size])
        masses = measure.masses + (tangents @ growth.reshape(*measure.masses.shape, 1))[:, :, 0]
        masses[np.abs(masses).max(1) < 1e-7 * np.abs(measure.masses).max(1)] = 0.0
        points = measure.points
        if len(travel):
            points = np.clip(points + lengths * travel.reshape(points.shape), *_walls(family, measure))
        measures.append(Sample(points, family.cone.admissible(masses)).pooled())
    return Point(x, tuple(measures))


def _freedom(family: Family, measure: Sample, move: bool) -> tuple[Array, Array, Array]:
    """The effect on the family's rows of each way to change a measure: its masses along `tangents`, and
    then its places by `lengths`."""
    (count, size), d = measure.masses.shape, measure.points.shape[1]
    tangents, lengths = family.cone.tangents(measure.masses), np.zeros((count, d))
    effect = -family.at(np.repeat(measure.points, size, 0), tangents.transpose(0, 2, 1).reshape(-1, size))[
        :-1
    ]
    if not move or not 0 < d <= LOW_DIMENSION or not count:
        return effect, tangents, lengths
    lower, upper = _walls(family, measure)
    lengths = 0.1 * np.minimum(
        np.minimum(measure.points - lower, upper - measure.points), np.abs(measure.points) + 1e3
    )
    pieces = family.geometry.pieces
    hull = (
        (np.min([p.lower for p in pieces], 0), np.max([p.upper for p in pieces], 0))
        if pieces
        else (lower[0], upper[0])
    )
    slopes = np.nan_to_num(
        family.basis.curvature(measure.points, *hull)[:, 1 : 1 + d], posinf=0.0, neginf=0.0
    )
    mixed = np.einsum("nk,ain,ni->kani", measure.masses, slopes, lengths).reshape(-1, count * d)
    return np.hstack([effect, -(family.coefficients @ mixed)[:-1]]), tangents, lengths
