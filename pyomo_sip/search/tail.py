"""What happens to a margin beyond the point where the scan of an unbounded piece stops."""

from typing import Literal

import numpy as np

from pyomo_sip.arrays import EPS
from pyomo_sip.domains.sampling import FAR
from pyomo_sip.functions.basis import span
from pyomo_sip.functions.enclosure import Enclosure
from pyomo_sip.functions.field import Field
from pyomo_sip.search.bounds import least_margin
from pyomo_sip.search.margin import Margin
from pyomo_sip.search.scan import Scan

_RUNGS = np.concatenate([[1 / 8, 1 / 4, 1 / 2, 1.0], 10.0 ** np.arange(1, 8), FAR])


def tail(margin: Margin, scan: Scan) -> Literal["proved", "settled", "unknown"]:
    """For a margin of one channel: whether it stays nonnegative out to infinity.

    "settled" means that along every ray tried it is nonnegative as far as floats reach, and that its
    ratio to the size of its terms has converged there, or is large and rising.
    """
    whole, piece, cone = scan.whole, scan.piece, margin.cone
    (first, *rest), proved = margin.field.terms, margin.field.enclosable
    forms = [
        {a: w for a, w in zip(first.basis.atoms, row, strict=True) if w}
        for row in first.weights[:, :, 0].tolist()
    ]
    field = Field([*Field.of(*span(forms, first.basis.inputs)).terms, *rest])  # An unused atom may overflow.
    outer = np.zeros(len(scan.points), bool)
    for k, side in zip(*np.isinf([whole.lower, whole.upper]).T.nonzero(), strict=True):
        lo, hi = whole.lower.copy(), whole.upper.copy()
        (lo if side else hi)[k] = edge = (piece.upper if side else piece.lower)[k]
        outer |= scan.points[:, k] == edge
        if proved:
            jets = margin.field.jets(Enclosure(lo[None], hi[None]), 0)
            proved = bool(least_margin(cone, jets.reshape(1, cone.size))[0] >= 0)
    if proved:
        return "proved"
    anchor = np.clip(0.0, whole.lower, whole.upper)
    ends = scan.points[outer & scan.inside]
    for end in ends[:: max(len(ends) // 200, 1)]:
        points = np.where(
            np.isfinite(whole.upper - whole.lower), end, anchor + _RUNGS[:, None] * (end - anchor)
        )
        values, sizes = field.measure(points)
        ratio = (cone.margin(values.T) / (sizes.sum(0) + 1e-300))[
            np.isfinite(sizes).all(0) & np.isfinite(points).all(1)
        ]
        steps, noise = np.diff(ratio[-3:]), 1e-11 if cone.kind == "zero" else 4 * EPS
        if len(ratio) < 3 or ratio[3:].min(initial=0.0) < -noise:
            return "unknown"
        if np.abs(steps).max() > 1e-12 and not (ratio[-3] >= 0.5 and steps.min() >= 0):
            return "unknown"
    return "settled" if len(ends) or whole.conditions else "unknown"
