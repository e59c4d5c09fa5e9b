"""Where a box's end was rounded inward, a sliver narrower than a float lies beyond the part that is proved.

A continuous row changes there only by rounding. But 3 u <= 1 reaches past the float 1 / 3, and so past a jump
that is placed there.
"""

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array, finite_or_zero
from pyomo_sip.domains.geometry import Piece
from pyomo_sip.functions import Enclosure
from pyomo_sip.search.margin import Margin


def holds_in_slivers(margin: Margin, piece: Piece, floor: Array) -> bool:
    """Whether, across each sliver, every channel is continuous or reaches its floor to rounding."""
    if piece.outer is None or not any(term.basis.may_jump for term in margin.field.terms):
        return True
    ends = np.array([piece.lower, piece.upper])
    for side, k in zip(*np.nonzero(piece.outer != ends), strict=True):
        box = piece.outer.copy()
        box[1 - side, k] = ends[side, k]
        jets = margin.field.jets(Enclosure(box[:1], box[1:]), 1)
        continuous = np.isfinite(jets[:, 1 + k].magnitude()).reshape(len(floor), -1).all(1)
        least = margin.cone.least_margin(jets[:, 0].reshape(len(floor), -1))
        sizes = finite_or_zero(margin.field.with_sizes(box).sizes).reshape(len(floor), -1).min(1)
        if not (continuous | (least >= floor - tols.ROUNDING * sizes)).all():
            return False
    return True
