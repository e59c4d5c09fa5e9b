"""The worst points of a program's for-all rows at a given point, wherever it came from."""

import numpy as np

from pyomo_sip.methods.run import Run
from pyomo_sip.methods.side import Side
from pyomo_sip.program.program import Point, Program
from pyomo_sip.search.proof import Prover, provable, tightened
from pyomo_sip.search.searcher import Minima
from pyomo_sip.search.tail import tail

_ATTEMPTS = 20


def worst_points(program: Program, point: Point, run: Run) -> tuple[list[Minima], bool]:
    """Each family's minima, and whether it is proved that nothing is worse by more than tol of the row's size."""
    side, budget = Side(program, run), run.budget()
    minima, proved = side.search(point), True
    for group in side.groups:
        margin = side.margin(group.members, point)
        for scan in filter(None, group.searcher.scans):
            done = False
            for _ in range(_ATTEMPTS if run.settings.prove and provable(margin, scan.piece) else 0):
                mine = [minima[i] for i in group.members]
                floors = np.array(
                    [min(m.margins[0], 0.0) - run.settings.tol * max(m.sizes[0], m.typical) for m in mine]
                )
                contacts = np.concatenate([m.points[:200] for m in mine])
                verdict = Prover(tightened(margin, scan.piece), scan, contacts, floors).run(budget)
                done = verdict.proved
                if not verdict.violated:
                    break
                group.searcher.learn(verdict.suspects, verdict.widths)
                minima = side.search(point, minima)
            tails = (tail(side.margin([i], point), scan) for i in group.members)
            proved = proved and done and (scan.whole.bounded or all(kind == "proved" for kind in tails))
    return minima, proved
