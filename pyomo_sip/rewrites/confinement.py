"""Shrinks the domain of a measure to the few points at which the finite rows let it have mass.

`certify.obstruction` finds those points, and proves that there are no others.
"""

from collections.abc import Mapping
from dataclasses import replace

from pyomo_sip.arrays import Array
from pyomo_sip.program import Program
from pyomo_sip.rewrites.reduction import Reduction


def confine(program: Program, supports: Mapping[int, Array], exact: bool) -> Reduction | None:
    """Each measure j on the points `supports[j]` alone. None if all of them had finite domains already."""
    columns = list(program.columns)
    if not any(columns[j].geometry.pieces for j in supports):
        return None
    for j, points in supports.items():
        columns[j] = replace(columns[j], geometry=replace(columns[j].geometry, pieces=(), points=points))
    return Reduction(replace(program, columns=tuple(columns)), exact)
