"""Lower bounds of a margin over boxes, from interval jets.

All arrays here have one row per box. `over` (P, size, J) holds the second-order jets over the box,
`at` the jets at a point of it, and `offsets` (P, d) the box relative to that point. The bound is the
best of three: the plain enclosure, which survives singularities; the mean-value form, which survives
kinks; and Taylor's second-order form, whose error is cubic in the box's width.
"""

import itertools

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import EPS, Array
from pyomo_sip.cones import Cone
from pyomo_sip.functions import Enclosure, hessians


def lower_bound(cone: Cone, over: Enclosure, at: Enclosure, offsets: Enclosure) -> Array:
    if not cone.linear:
        return _conic(cone, over, at, offsets)
    over, at = over[:, 0], at[:, 0]
    sides = [(over, at) if sign > 0 else (-over, -at) for sign in cone.signs]
    return np.min([_scalar(*side, offsets) for side in sides], 0)


def _scalar(over: Enclosure, at: Enclosure, offsets: Enclosure) -> Array:
    d = offsets.shape[1]
    change = (over[:, 1 : 1 + d] * offsets).sum(1).lo
    slope, slope_error = at[:, 1 : 1 + d].middle()
    bend, bend_error = over.middle()
    usable = np.flatnonzero(np.isfinite(bend_error[:, 1 + d :].sum(1) + slope_error.sum(1)))
    if len(usable):
        a, b = offsets.lo[usable], offsets.hi[usable]
        reach = np.maximum(-a, b)
        unit = np.where(reach > 0, reach, 1.0)
        scale = reach[:, :, None] * reach[:, None]
        form, form_error = hessians(bend[usable].T, d) * scale, hessians(bend_error[usable].T, d) * scale
        gradient = slope[usable] * reach
        terms = np.abs(gradient).sum(1) + (np.abs(form) + form_error).sum((1, 2))
        # In the scaled offsets s, |s_i s_j| <= (s_i^2 + s_j^2) / 2 moves all of that error onto the diagonal.
        form -= form_error.sum(2)[:, :, None] * np.eye(d)
        second = _least_quadratic(gradient, form, a / unit, b / unit)
        error = 4 * (d + 4) ** 2 * EPS * terms + 1.001 * (slope_error[usable] * reach).sum(1)
        change[usable] = np.fmax(change[usable], second - error)
    return np.maximum(over.lo[:, 0], (at[:, 0] + change).lo)


def _least_quadratic(g: Array, form: Array, a: Array, b: Array) -> Array:
    """A lower bound on g . s + s' form s / 2 for a <= s <= b, within [-1, 1]; tight where it is convex."""
    d = g.shape[1]
    if d == 1:
        g, q, a, b = g[:, 0], form[:, 0, 0], a[:, 0], b[:, 0]
        s = np.where(q > 0, np.clip(-g / q, a, b), a)
        return np.minimum(s * (g + q * s / 2), b * (g + q * b / 2))
    # A coordinate in which it is monotone is fixed at its better end.
    swing = np.abs(form).sum(2)
    a, b = np.where(g < -swing, b, a), np.where(g > swing, a, b)
    free = b > a
    # Subtracting shift (s - a)(b - s) / 2 makes it convex, and then any tangent plane bounds it.
    inner = np.nan_to_num(form * free[:, :, None] * free[:, None], posinf=0.0, neginf=0.0)
    concavity = np.maximum(-np.linalg.eigvalsh(inner)[:, :1], 0.0)
    shift = free * (concavity + 4 * d * EPS * swing.max(1, keepdims=True))
    convex, g = form + shift[:, :, None] * np.eye(d), g - shift * (a + b) / 2
    s = np.clip(0.0, a, b)
    for _, k in itertools.product(range(6), range(d)):
        slope = g[:, k] + (convex[:, k] * s).sum(1)
        s[:, k] = np.clip(s[:, k] - slope / np.maximum(convex[:, k, k], tols.TINY), a[:, k], b[:, k])
    slope = g + (convex @ s[:, :, None])[:, :, 0]
    return (s * (g + slope) / 2 + shift * a * b / 2 + np.minimum(slope * (a - s), slope * (b - s))).sum(1)


def _conic(cone: Cone, over: Enclosure, at: Enclosure, offsets: Enclosure) -> Array:
    """The margin is concave, so that of an affine function is least at a corner."""
    d, reach = offsets.shape[1], offsets.magnitude()
    corners = np.array(list(itertools.product((False, True), repeat=d)))[:, None]
    corners = np.where(corners, offsets.hi, offsets.lo)
    bends = over.magnitude().reshape(-1, over.shape[2])
    bends = hessians(bends.T, d).reshape(*over.shape[:2], d, d)
    remainder = np.einsum("pi,pkij,pj->pk", reach, bends, reach) / 2
    best, (value, value_error) = cone.least_margin(over[:, :, 0]), at[:, :, 0].middle()
    for source, rest in ((over, 0.0), (at, remainder)):
        slope, slope_error = source[:, :, 1 : 1 + d].middle()
        spread = ((slope_error + (d + 2) * EPS * np.abs(slope)) @ reach[:, :, None])[:, :, 0]
        vectors = value + np.einsum("pki,cpi->cpk", slope, corners)
        margins = cone.margin(vectors) - cone.margin_error(vectors, value_error + spread + rest)
        best = np.fmax(best, margins.min(0))
    return best
