"""The witness of one side: strict in every for-all and curved cone, with measures of full support.

The two demands are met apart. One point is strict. Another meets the polyhedral rows with some uniform
mass in every measure. The data are bounded, so a small enough share of the second keeps the first strict.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pyomo_sip.duality.report import Basis, Finding
from pyomo_sip.functions.graph import ONE, Form
from pyomo_sip.methods.continuous import solve_continuous
from pyomo_sip.methods.interior import uniform_program
from pyomo_sip.methods.proving import cover
from pyomo_sip.methods.reduction import obstruction, typical_size
from pyomo_sip.methods.run import Run
from pyomo_sip.methods.side import Side
from pyomo_sip.methods.witness import Shifts, find_witness, margin_program
from pyomo_sip.program.program import Point, Program

Namer = Callable[[int], str]


def witness(program: Program, feasible: Point | None, run: Run, variable: Namer, row: Namer) -> Finding:
    """`feasible` is a feasible point, if one is known. The namers put a variable or a finite row in words."""
    side = Side(program, run)
    for i in side.coupled:
        if program.rows[i].cone.kind == "zero":
            return Finding(
                None,
                None,
                f"{program.rows[i].name} is an equality with a measure in it, and cannot be strict",
            )
    curved = side.curved
    parts = [_strict(side, curved, feasible, variable)] if curved else []
    if all(part.holds for part in parts):
        parts += filter(None, [_full_support(side, curved, row)])
    if not parts:
        found = feasible is not None
        return Finding(
            found or None,
            "proved" if found else None,
            f"this side is polyhedral, and {'' if found else 'not known to be '}feasible",
        )
    if not parts[-1].holds:
        return parts[-1]
    basis: Basis = "proved" if all(part.basis == "proved" for part in parts) else "searched"
    return Finding(True, basis, "; and ".join(part.reason for part in parts))


def _strict(side: Side, curved: list[int], feasible: Point | None, variable: Namer) -> Finding:
    program, run, shifts = side.program, side.run, Shifts(side.program)
    if feasible is not None:
        moves = [
            next((m for m in shifts.moves[i] if shifts.room(feasible, m) == np.inf), None) for i in curved
        ]
        if all(moves):
            steps = sorted(
                {f"{'raising' if m.sign > 0 else 'lowering'} {variable(m.variable)}" for m in moves if m}
            )
            return Finding(
                True,
                "proved",
                f"{' and '.join(steps[:3])}{' and so on' * (len(steps) > 3)} makes every for-all strict",
            )
    sizes: list[Form | None] = [
        {ONE: typical_size(family, side.searchers[i].first_points(9))} if i in curved else None
        for i, family in enumerate(program.rows)
    ]
    margins = margin_program(program, sizes)
    for _ in range(8):
        point = find_witness(margins, run, None)
        if point is None:
            break
        point = Point(np.append(point.x[:-1], point.x[-1] / 2), point.measures)
        lifted = Side(margins, run)
        floors = [0.0 if i in curved else -np.inf for i in range(len(program.rows))]
        verdict = cover(lifted, point, lifted.search(point), floors, run.budget())
        if not verdict.violated:
            least = point.x[-1] * min(size[ONE] for size in sizes if size)
            shown = ", ".join(f"{variable(j)} = {value:.6g}" for j, value in enumerate(point.x[:-1][:4]))
            where = f", at {shown}{', ...' * (len(point.x) > 5)}" if shown else ""
            return Finding(
                True,
                "proved" if verdict.proved else "searched",
                f"every for-all and cone holds with a margin of {least:.2g}{where}",
            )
    found = obstruction(program, run)
    for family, atoms in zip(program.rows, found.atoms, strict=True) if found else ():
        for place in atoms.points[:1] if family.cone.kind != "zero" else ():
            table = family.at(np.tile(place, (family.cone.size, 1)), np.eye(family.cone.size))
            empty = np.abs(table).max() <= 1e-14 * typical_size(
                family, run.searcher(family, False).first_points(9)
            )
            reads = "reads 0 >= 0" if empty else "is forced onto its boundary"
            return Finding(
                False,
                "searched",
                f"{family.place(place).strip() or 'everywhere'} the row of {family.name} {reads}",
            )
    return Finding(None, None, "no feasible point was found that is strict in every for-all and cone")


def _full_support(side: Side, curved: list[int], row: Namer) -> Finding | None:
    """None if the side has no measure that needs it."""
    program, run = side.program, side.run
    spread = Side(program.dual, run).curved
    if not spread:
        return None
    rest = uniform_program(program, run, [i for i in range(len(program.rows)) if i not in curved], spread)
    if rest is None:
        return Finding(None, None, "an integrand is too narrow for a uniform sample to see")
    found = solve_continuous(rest.program, Run(replace(run.settings, prove=False), run.seconds))
    if rest.shown_by(found.primal):
        return Finding(True, "searched", "the finite rows can be met by atoms plus some uniform mass")
    weights = (
        np.zeros(0)
        if found.dual.point is None
        else np.abs(found.dual.point.x * np.append(rest.effect, 0.0))[:-1]
    )
    names = [row(i) for i in np.argsort(-weights)[:3] if weights[i] > 1e-3 * weights.max()]
    cause = f"{' with '.join(names)} keeps" if names else "the finite rows keep"
    return Finding(
        None, None, f"{cause} a measure off part of its domain, so none with full support was found"
    )
