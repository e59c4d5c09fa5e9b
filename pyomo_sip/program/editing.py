"""Programs derived from a program. Each edit of rows is, through the dual, an edit of columns too."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pyomo_sip.arrays import Array, Matrix, dense, entries, matrix, scaled, stack
from pyomo_sip.functions import Basis, Form
from pyomo_sip.program.program import Family, Program

Parts = Sequence[Array | None]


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
    program: Program, cost: float, column: Array | None = None, parts: Parts = (), free: bool = False
) -> Program:
    """One more variable, with this column in the finite rows and these coefficients in the families."""
    rows, column = list(program.rows), np.zeros(len(program.rhs)) if column is None else column
    for i, part in enumerate(parts):
        if part is not None:
            rows[i] = with_coefficients(rows[i], np.array([len(program.cost)]), part.reshape(1, -1))
    return with_columns(replace(program, rows=tuple(rows)), [cost], column[:, None], free)


def with_columns(program: Program, cost: ArrayLike, block: Matrix, free: bool = False) -> Program:
    """More variables, which stand in the objective and the finite rows alone."""
    costs, flags = np.append(program.cost, cost), np.append(program.free, np.full(block.shape[1], free))
    return replace(program, cost=costs, matrix=stack([program.matrix, block], axis=1), free=flags)


def with_coefficients(family: Family, variables: Array, block: Matrix) -> Family:
    """The family with a row of coefficients for each of these new variables."""
    coefficients = stack([family.coefficients[:-1], block, family.coefficients[-1:]])
    return replace(family, support=np.append(family.support, variables), coefficients=coefficients)


def with_constraints(program: Program, block: Matrix, rhs: ArrayLike, equal: bool | Array) -> Program:
    """More finite rows, on the finite variables alone."""
    rhs, flags = np.append(program.rhs, rhs), np.append(program.equal, np.full(block.shape[0], equal))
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
    return with_variable(program.dual, -rhs, -sign * program.cost, parts).dual


def with_families(program: Program, rows: Sequence[int], columns: Sequence[int]) -> Program:
    """The program with only these for-alls and measures, in increasing order."""
    pairs = product(enumerate(rows), enumerate(columns)) if program.kernels else ()
    kernels = {(a, b): program.kernels[i, j] for (a, i), (b, j) in pairs if (i, j) in program.kernels}
    program = replace(program, rows=tuple(program.rows[i] for i in rows), kernels=kernels)
    return replace(program, columns=tuple(program.columns[j] for j in columns))


def with_finite_rows(program: Program, kept: Array) -> Program:
    """The program with only these finite rows, in increasing order. The others must hold no integral."""
    columns = tuple(replace(f, support=np.searchsorted(kept, f.support)) for f in program.columns)
    rest = replace(program, matrix=program.matrix[kept], rhs=program.rhs[kept], equal=program.equal[kept])
    return replace(rest, columns=columns, true_values=program.true_values.with_rows(kept))


def with_variables(program: Program, kept: Array) -> Program:
    """The program with only these variables, in increasing order. The others must be in no for-all."""
    at, where, values = entries(program.matrix)
    local = np.searchsorted(kept, where)
    inside = np.append(kept, -1)[local] == where
    block = matrix(at[inside], local[inside], values[inside], (len(program.rhs), len(kept)))
    rows = tuple(replace(f, support=np.searchsorted(kept, f.support)) for f in program.rows)
    rest = replace(program, cost=program.cost[kept], matrix=block, free=program.free[kept], rows=rows)
    return replace(rest, true_values=program.true_values.with_columns(kept))


def rebased(family: Family, forms: Sequence[Form], extra: Sequence[Form] = ()) -> Family:
    """The family with each basis function replaced by a form, in a basis that also spans `extra`."""
    basis = Basis({node for form in (*forms, *extra) for node in form}, family.basis.inputs)
    change = np.kron(np.eye(family.cone.size), basis.weights(forms))
    return replace(family, basis=basis, coefficients=family.coefficients @ change)


def extended(family: Family, extra: Sequence[Form]) -> Family:
    """The same family, in a basis that also spans these forms."""
    return rebased(family, [{function: 1.0} for function in family.basis.functions], extra)


def maximizing_new_variable(program: Program, **placement: Any) -> Program:
    """The program with one more variable s <= 1, placed by `with_variable`, and the sole aim to raise it."""
    program = with_variable(without_cost(program), -1.0, **placement)
    return with_constraints(program, program.cost[None], [-1.0], equal=False)
