"""The local model of a minimum on a piece: which faces and conditions hold it, and its curvature."""

from dataclasses import dataclass

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array, finite_or_zero
from pyomo_sip.domains.geometry import Piece
from pyomo_sip.functions import hessians


def multipliers(
    gradient: Array, normals: Array, active: Array, equal: Array, faces: Array
) -> tuple[Array, Array]:
    """Least-squares multipliers (N, q) of the active conditions, and the faces (N, d) that push back.

    normals: (N, q, d). faces: -1 at a lower face, 1 at an upper one, else 0. Multipliers are >= 0
    except where `equal` (q,).
    """
    count, q, d = normals.shape
    lengths = np.linalg.norm(normals, axis=2)
    lengths = np.where(lengths > 0, lengths, np.inf)
    rows = np.concatenate([normals / lengths[:, :, None], faces[:, :, None] * np.eye(d)], 1)
    active, signed = np.hstack([active, faces != 0]), np.append(equal, np.zeros(d, bool))
    for _ in range(q + d + 1):
        used = rows * active[:, :, None]
        gram = used @ used.transpose(0, 2, 1) + tols.RIDGE * (q + d) * np.eye(q + d)
        found = -np.linalg.solve(gram, used @ gradient[:, :, None])[:, :, 0]
        wrong = np.where(signed, 0.0, found)
        release = wrong.min(1) < 0
        if not release.any():
            break
        active[np.arange(count)[release], wrong.argmin(1)[release]] = False
    return found[:, :q] / lengths, active[:, q:]


@dataclass(frozen=True)
class Tangent:
    """`inverse` (N, d, d) inverts the Lagrangian's Hessian on the directions left free, made positive.

    So -inverse @ gradient is a Newton step no longer than the domain. `hold` (N, q) marks the binding
    conditions, and `escape` (N, d) is a direction of negative curvature, or 0.
    """

    inverse: Array
    hold: Array | None
    escape: Array


def tangent(piece: Piece, points: Array, jets: Array) -> Tangent:
    """For jets (J, N) of the function that is minimised."""
    d, units = points.shape[1], piece.units(points)
    gradient, hessian = jets[1 : 1 + d].T * units, hessians(jets, d)
    faces = (points >= piece.upper) - 1.0 * (points <= piece.lower)
    hold = None
    if piece.conditions:
        conditions = finite_or_zero(piece.field.curvature(points, piece.lower, piece.upper))
        normals = conditions[:, 1 : 1 + d].transpose(2, 0, 1) * units[:, None]
        lengths, equal = np.linalg.norm(normals, axis=2), np.array(piece.equal)
        active = equal | (conditions[:, 0].T + tols.SAME_PLACE * lengths >= 0)
        weights, blocked = multipliers(gradient, normals, active, equal, faces)
        hessian += hessians(np.einsum("nq,qjn->jn", weights, conditions), d)
        hold, free = equal | (weights > 0), ~blocked & (units > 0)
        used = normals * (hold / np.where(lengths > 0, lengths, np.inf))[:, :, None] * free[:, None]
        projector = free[:, :, None] * np.eye(d) - np.linalg.pinv(used, rcond=tols.PARALLEL) @ used
    else:
        projector = ((faces * gradient >= 0) & (units > 0))[:, :, None] * np.eye(d)
    spans = units[:, :, None] * projector
    bends, axes = np.linalg.eigh(spans.transpose(0, 2, 1) @ hessian @ spans)
    pull = np.linalg.norm(projector @ gradient[:, :, None], axis=1)
    steepest = np.abs(bends).max(1, keepdims=True)
    axes = spans @ axes
    floor = np.maximum(pull, tols.VISIBLE * steepest) + tols.SAFE_DIVISOR
    inverse = axes / np.maximum(np.abs(bends), floor)[:, None]
    # Where nothing is left free, rounding in the projector must not be magnified into a step.
    movable = np.abs(projector).max((1, 2)) > tols.PARALLEL
    inverse *= movable[:, None, None] & (pull + steepest > 0)[:, :, None]
    saddle = bends[:, :1] < -tols.CURVED * steepest - tols.NEGLIGIBLE * np.abs(gradient).max(1, keepdims=True)
    return Tangent(inverse @ axes.transpose(0, 2, 1), hold, axes[:, :, 0] * saddle)
