"""A model on a fixed grid, with nothing infinite left in it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.modeling import unique_component_name
from pyomo.core.expr import LinearExpression

from pyomo_sip.arrays import Array, entries
from pyomo_sip.domains.sampling import grid
from pyomo_sip.errors import SipError
from pyomo_sip.interface.compiler import compile_model
from pyomo_sip.interface.writer import in_cone, relation
from pyomo_sip.program.program import Family, Sample

MAX_TERMS = 20_000_000


def _linear(weights: Array, unknowns: Sequence[Any]) -> Any:
    terms = [w * unknown for w, unknown in zip(weights.tolist(), unknowns, strict=True) if w]
    return LinearExpression(terms) if terms else 0


def _sample(family: Family, points: int | Sequence[int]) -> Sample:
    """Each grid point with each unit vector of the cone."""
    found, size = grid(family.geometry, points), family.cone.size
    return Sample(np.repeat(found, size, 0), np.tile(np.eye(size), (len(found), 1)))


def _beside(
    source: Any, suffix: str, component: Any, family: Family | None = None, sample: Sample | None = None
) -> Any:
    block, name = source.parent_block(), source.parent_component().local_name
    key = "" if source.index() is None else f"_{source.index()}"
    block.add_component(unique_component_name(block, f"{name}{key}_{suffix}"), component)
    if family is not None and sample is not None:
        points = sample.points[:: family.cone.size]
        component.points = points[:, 0] if family.geometry.scalar else points
    return component


def discretize(model: Any, points: int | Sequence[int] = 1000) -> None:
    """In place, at the present values of the Params. What is replaced is deactivated.

    A ForAll `c` gives the constraints `c_grid[k]`, and a Measure `mu` the masses `mu_grid[k]`. Both have
    the grid as `.points`. An objective or a constraint with an integral is rewritten as `name_grid`.
    """
    compiled = compile_model(model)
    program, sense = compiled.program, compiled.sense
    for j in compiled.caps:
        raise SipError(
            f"The measure '{compiled.measures[j].name}' has a max_density, which sip.discretize does "
            "not support."
        )
    cuts, atoms = ([_sample(family, points) for family in side] for side in (program.rows, program.columns))
    count = sum(
        len(s) * (1 + len(f.support))
        for s, f in zip(cuts + atoms, program.rows + program.columns, strict=True)
    )
    if count + sum(len(cuts[i]) * len(atoms[j]) for i, j in program.kernels) > MAX_TERMS:
        raise SipError(f"The discretised model would have more than {MAX_TERMS} terms. Use fewer points.")
    with np.errstate(all="ignore"):
        tables = [
            [f.at(s.points, s.masses) for f, s in zip(*side, strict=True)]
            for side in ((program.rows, cuts), (program.columns, atoms))
        ]
        kernels = {(i, j): kernel.at(cuts[i], atoms[j]) for (i, j), kernel in program.kernels.items()}
    for (i, _), table in kernels.items():
        program.rows[i].require_finite(table.T, cuts[i].points)
    masses = [_masses(*parts) for parts in zip(compiled.measures, program.columns, atoms, strict=True)]
    for i, (source, family) in enumerate(zip(compiled.families, program.rows, strict=True)):
        coupled = [j for row, j in kernels if row == i]
        if not family.geometry.dimension and not coupled:
            continue
        unknowns = [compiled.variables[j] for j in family.support] + [
            mass for j in coupled for mass in masses[j]
        ]
        block, ends, size = (
            np.hstack([tables[0][i][:-1].T, *(kernels[i, j] for j in coupled)]),
            tables[0][i][-1].tolist(),
            family.cone.size,
        )
        if family.cone.linear:  # Written as the source was, so that duals keep their signs.
            flip = source.sign * sense
            sign = "==" if family.cone.kind == "zero" else ">=" if flip > 0 else "<="
            rows = [
                relation(_linear(flip * a, unknowns), sign, -flip * b)
                for a, b in zip(block, ends, strict=True)
            ]
        else:
            parts = [_linear(a, unknowns) + b for a, b in zip(block, ends, strict=True)]
            rows = [in_cone(parts[k : k + size], family.cone) for k in range(0, len(parts), size)]
        component = pyo.Constraint(range(len(rows)), rule=dict(enumerate(rows)))
        _beside(source.component, f"{source.side}_grid".lstrip("_"), component, family, cuts[i])
        source.component.deactivate()
    bodies: dict[int, Any] = {}
    for family, table, unknowns in zip(program.columns, tables[1], masses, strict=True):
        for row, weights in zip([*family.support.tolist(), -1], table, strict=True):
            bodies[row] = bodies.get(row, 0) + _linear(weights if row < 0 else -weights, unknowns)
    for row, column, weight in zip(*(part.tolist() for part in entries(program.matrix)), strict=True):
        if row in bodies:
            bodies[row] += weight * compiled.variables[column]
    if compiled.objective is not None and -1 in bodies:
        goal = sense * (bodies[-1] + _linear(program.cost, compiled.variables) + program.offset)
        _beside(compiled.objective, "grid", pyo.Objective(expr=goal, sense=compiled.objective.sense))
        compiled.objective.deactivate()
    for row in sorted(bodies.keys() - {-1}):
        source = compiled.finite[row]
        flip = source.sign * sense
        sign = "==" if program.equal[row] else ">=" if flip > 0 else "<="
        _beside(
            source.component,
            f"{source.side}_grid".lstrip("_"),
            pyo.Constraint(expr=relation(flip * bodies[row], sign, flip * float(program.rhs[row]))),
        )
        source.component.deactivate()
    for measure in compiled.measures:
        measure.parent_component().deactivate()


def _masses(measure: Any, family: Family, sample: Sample) -> list[Any]:
    """A variable for each entry of each mass. A matrix's entries are packed, with sqrt(2) off the
    diagonal."""
    cone = family.cone
    variable = pyo.Var(
        range(len(sample)), within=pyo.NonNegativeReals if cone.kind == "nonnegative" else pyo.Reals
    )
    masses = list(_beside(measure, "grid", variable, family, sample).values())
    if not cone.linear:
        rows = {
            k: in_cone(masses[k * cone.size : (k + 1) * cone.size], cone)
            for k in range(len(masses) // cone.size)
        }
        _beside(measure, "cone", pyo.Constraint(range(len(rows)), rule=rows))
    return masses
