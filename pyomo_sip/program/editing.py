"""Programs derived from a program. Each edit of rows is, through the dual, an edit of columns too."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pyomo_sip import tolerances as tols
from pyomo_sip.arrays import Array, Matrix, dense, entries, matrix, scaled, stack, transposed
from pyomo_sip.functions.basis import Basis
from pyomo_sip.functions.graph import Form
from pyomo_sip.program.program import Family, Program


def without_rhs(program: Program) -> Program:
    """The program whose feasible points are the given one's directions of recession."""
    rows = []
    for family in program.rows:
        no_constant = np.append(np.ones(len(family.support)), 0.0)
        rows.append(replace(family, coefficients=scaled(family.coefficients, no_constant)))
    return replace(program, rhs=np.zeros_like(program.rhs), rows=tuple(rows))


def without_cost(program: Program) -> Program:
    return replace(without_rhs(program.dual).dual, offset=0.0)


def with_variable(
    program: Program, cost: float, column: Array, parts: Sequence[Array | None], free: bool
) -> Program:
    """One more variable, with this column in the finite rows and these coefficients in the families."""
    rows, last = [], len(program.cost)
    for family, part in zip(program.rows, parts, strict=True):
        if part is not None:
            block = stack([family.coefficients[:-1], part.reshape(1, -1), family.coefficients[-1:]])
            family = replace(family, support=np.append(family.support, last), coefficients=block)
        rows.append(family)
    return replace(
        program,
        cost=np.append(program.cost, cost),
        matrix=stack([program.matrix, column[:, None]], axis=1),
        free=np.append(program.free, free),
        rows=tuple(rows),
    )


def with_constraints(program: Program, block: Matrix, rhs: Array, equal: bool) -> Program:
    """More finite rows, on the finite variables alone."""
    flags = np.append(program.equal, np.full(len(rhs), equal))
    rhs = np.append(program.rhs, rhs)
    return replace(program, matrix=stack([program.matrix, block]), rhs=rhs, equal=flags)


def with_bounds(program: Program, variables: Array, lower: Array, upper: Array) -> Program:
    """More finite rows: one for each finite end of lower <= x[variables] <= upper."""
    ends = np.append(lower, -upper)
    given = np.flatnonzero(np.isfinite(ends))
    signs, shape = np.where(given < len(lower), 1.0, -1.0), (len(given), len(program.cost))
    block = matrix(np.arange(len(given)), np.tile(variables, 2)[given], signs, shape)
    return with_constraints(program, block, ends[given], equal=False)


def with_objective_row(program: Program, sign: float, rhs: float) -> Program:
    """One more finite row: sign * (objective - offset) >= rhs."""
    parts = [-sign * dense(family.coefficients[-1:]) for family in program.columns]
    return with_variable(program.dual, -rhs, -sign * program.cost, parts, free=False).dual


def with_fixed(program: Program, chosen: Array, values: Array) -> Program:
    """The program without the variables marked in `chosen`, which take these values."""
    x, kept = np.zeros(len(chosen)), np.flatnonzero(~chosen)
    x[chosen] = values
    rows = []
    for family in program.rows:
        stay = np.flatnonzero(~chosen[family.support])
        last = np.append(x[family.support], 1.0) @ family.coefficients
        block = stack([family.coefficients[stay], last[None]])
        rows.append(replace(family, support=np.searchsorted(kept, family.support[stay]), coefficients=block))
    rhs = program.rhs - program.matrix @ x
    # What the fixed variables leave of a row may be nothing but rounding.
    rhs[np.abs(rhs) <= tols.ROUNDING * (abs(program.matrix) @ np.abs(x))] = 0.0
    return replace(
        program,
        cost=program.cost[kept],
        offset=program.offset + float(program.cost @ x),
        matrix=transposed(transposed(program.matrix)[kept]),
        rhs=rhs,
        free=program.free[kept],
        rows=tuple(rows),
    )


def restricted(
    program: Program, variables: Array, constraints: Array, rows: Sequence[int], columns: Sequence[int]
) -> Program:
    """The part with these (increasing) members. Its families must involve nothing outside it."""
    block = program.matrix[constraints]
    at, where, values = entries(block)
    local = np.searchsorted(variables, where)
    inside = np.append(variables, -1)[local] == where
    pairs = (
        [(a, i, b, j) for a, i in enumerate(rows) for b, j in enumerate(columns)] if program.kernels else []
    )

    def moved(family: Family, members: Array) -> Family:
        return replace(family, support=np.searchsorted(members, family.support))

    return Program(
        program.cost[variables],
        0.0,
        matrix(at[inside], local[inside], values[inside], (len(constraints), len(variables))),
        program.rhs[constraints],
        program.equal[constraints],
        program.free[variables],
        tuple(moved(program.rows[i], variables) for i in rows),
        tuple(moved(program.columns[j], constraints) for j in columns),
        {(a, b): program.kernels[i, j] for a, i, b, j in pairs if (i, j) in program.kernels},
    )


def rebased(family: Family, forms: Sequence[Form], extra: Sequence[Form] = ()) -> Family:
    """The family with each basis function replaced by a form, in a basis that also spans `extra`."""
    basis = Basis({node for form in (*forms, *extra) for node in form}, family.basis.inputs)
    change = np.kron(np.eye(family.cone.size), basis.weights(forms))
    return replace(family, basis=basis, coefficients=family.coefficients @ change)


def extended(family: Family, extra: Sequence[Form]) -> Family:
    """The same family, in a basis that also spans these forms."""
    return rebased(family, [{function: 1.0} for function in family.basis.functions], extra)


def maximizing_new_variable(
    program: Program, column: Array, parts: Sequence[Array | None], free: bool
) -> Program:
    """The program with one more variable s <= 1, as in `with_variable`, and the sole aim to raise it."""
    program = with_variable(without_cost(program), -1.0, column, parts, free)
    return with_constraints(program, program.cost[None], np.array([-1.0]), equal=False)
