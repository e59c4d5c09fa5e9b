"""Model to program. Whatever the program cannot express is refused by name."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.gc_manager import PauseGC
from pyomo.core.base.block import BlockData
from pyomo.core.expr.numvalue import is_potentially_variable
from pyomo.core.expr.relational_expr import EqualityExpression, RangedExpression

from pyomo_sip.arrays import Array, Matrix, dense, matrix, scaled
from pyomo_sip.cones import NONNEGATIVE, ZERO, Cone
from pyomo_sip.domains.geometry import NOWHERE
from pyomo_sip.errors import SipError
from pyomo_sip.functions import ONE, Basis, Form, Node, ancestors, centred, number
from pyomo_sip.functions.weights import rounded_unevenly
from pyomo_sip.interface.compiled import Compiled, Source
from pyomo_sip.modeling.forall import ForAll
from pyomo_sip.modeling.index import Index
from pyomo_sip.modeling.measure import Measure
from pyomo_sip.modeling.resolve import ModelReader
from pyomo_sip.modeling.translate import ConeTerm, Linear, Translator, UnsupportedError, times, translating
from pyomo_sip.program import Family, Kernel, Program

_DATA = {pyo.Param, pyo.Set, pyo.RangeSet, pyo.SetOf, pyo.Suffix, pyo.BuildAction, pyo.BuildCheck, pyo.Block}
_READ_IN_EXPRESSIONS = {pyo.Var, pyo.BooleanVar, pyo.Expression, pyo.ExternalFunction, Index}
_COST = -1

Inputs = tuple[Node, ...]
_Cell = tuple[int, int, Form]  # a row of a table, an entry of the cone, and the function there


def compile_model(model: Any, deadline: float = math.inf) -> Compiled:
    """A domain that takes until after the `deadline` to read raises a TimeoutError."""
    if not isinstance(model, BlockData):
        raise SipError(f"Expected a Pyomo model or block, not {type(model).__name__}.")
    if not model.parent_component().is_constructed():
        raise SipError(f"The model '{model.name}' is abstract. Solve the result of its create_instance().")
    with PauseGC():  # Nothing made here is garbage, and a collection would walk the whole model.
        return _Compiler(model, deadline).compile()


def unread(model: Any) -> Compiled:
    """Stands for a model that there was no time to compile: it has nothing but the objective's sense."""
    objective = next(model.component_data_objects(pyo.Objective, active=True), None)
    nothing, marks = np.zeros(0), np.zeros(0, bool)
    program = Program(nothing, 0.0, np.zeros((0, 0)), nothing, marks, marks)
    return Compiled(model, program, _sense(objective), objective, [], marks, [], {}, [], [])


def _sense(objective: Any) -> float:
    return -1.0 if objective is not None and not objective.is_minimizing() else 1.0


class _Compiler:
    def __init__(self, model: Any, deadline: float) -> None:
        self.model, self.translator, self.reader = model, Translator(), ModelReader()
        self.reader.deadline = deadline
        self.entries: tuple[list[int], list[int], list[float]] = [], [], []
        self.rhs: list[float] = []
        self.equal: list[bool] = []
        self.finite: list[Source] = []
        self.rows: list[Family] = []
        self.families: list[Source] = []
        self.kernels: dict[tuple[int, int], Kernel] = {}
        self.integrands: dict[int, dict[int, dict[int, Form]]] = {}  # measure -> finite row -> entry -> form
        self.bases: dict[Any, Basis] = {}

    def compile(self) -> Compiled:
        found: dict[Any, list[Any]] = {pyo.Objective: [], pyo.Constraint: [], Measure: []}
        for block in self.model.block_data_objects(active=True):
            for component in block.component_map().values():
                if component.ctype not in _DATA and component.ctype not in _READ_IN_EXPRESSIONS:
                    self._collect(component, found)
        objectives = list({id(o): o for o in found[pyo.Objective]}.values())
        if len(objectives) > 1:
            raise SipError(
                f"The objectives '{objectives[0].name}' and '{objectives[1].name}' are both active. "
                "Deactivate one."
            )
        objective = self.objective = objectives[0] if objectives else None
        self.sense = _sense(objective)
        costs: dict[Any, float] = {}
        if objective is not None:
            with translating("objective", objective):
                costs = self._numbers(times(self.translator.linear(objective.expr), self.sense), _COST)
        for constraint in {id(c): c for c in found[pyo.Constraint]}.values():
            with translating("constraint", constraint):
                self._constraint(constraint)
        variables, measures = self.translator.variables, self.translator.measures
        for measure in found[Measure]:
            self.translator.position(measure, measures)
        free = [self._bounds(j, variable) for j, variable in enumerate(variables)]
        offset, cost = costs.pop(ONE, 0.0), np.zeros(len(variables))
        cost[list(costs)] = list(costs.values())
        finite = matrix(*self.entries, (len(self.rhs), len(variables))), np.array(self.rhs)
        flags = np.array(self.equal, bool), np.array(free, bool)
        columns = tuple(self._column(j, measure) for j, measure in enumerate(measures))
        program = Program(cost, offset, *finite, *flags, tuple(self.rows), columns, self.kernels)
        integer = np.array([not variable.is_continuous() for variable in variables], bool)
        unknowns = variables, integer, measures, self._caps()
        return Compiled(self.model, program, self.sense, objective, *unknowns, self.finite, self.families)

    @staticmethod
    def _collect(component: Any, found: dict[Any, list[Any]]) -> None:
        if component.ctype.__module__.startswith("pyomo.dae"):
            # Discretisation turns derivatives into variables and integrals into expressions.
            if "scheme" not in getattr(component, "get_discretization_info", dict)():
                raise SipError(
                    f"The {component.ctype.__name__} '{component.name}' is not discretised. Apply "
                    "TransformationFactory('dae.finite_difference') or 'dae.collocation' first."
                )
            return
        members = component.values() if hasattr(component, "values") else [component]
        active = [data for data in members if getattr(data, "active", True)]
        if component.ctype in found:
            found[component.ctype] += active
        elif active and component.ctype.__name__ != "Port":
            raise SipError(
                f"The {component.ctype.__name__} '{component.name}' is not supported. Transform it into "
                "linear constraints first, as TransformationFactory('gdp.bigm') does for disjunctions, or "
                "deactivate it."
            )

    def _sides(self, constraint: Any) -> Iterator[tuple[Linear, bool, Source]]:
        """Each slack that must be >= 0, or == 0. Signs follow Pyomo's choice of body."""
        linear, sense = self.translator.linear, self.sense

        def minus(a: Any, b: Any) -> Linear:
            return self.translator.add([linear(a), times(linear(b), -1.0)])

        def beyond(end: Any, infinity: float) -> bool:
            if end is None or is_potentially_variable(end):
                return end is None
            return number(self.translator.function(end)) == infinity

        relation = getattr(constraint, "expr", None)
        if relation is None:  # The rows of a MatrixConstraint have no expression.
            lower, body, upper = constraint.lower, constraint.body, constraint.upper
        elif isinstance(relation, RangedExpression):
            lower, body, upper = relation.args
        else:
            left, right = relation.args
            flipped = is_potentially_variable(right) and not is_potentially_variable(left)
            lower, body, upper = (left, right, None) if flipped else (None, left, right)
            if isinstance(relation, EqualityExpression):
                lower = upper = left if flipped else right
        ends = not beyond(lower, -math.inf), not beyond(upper, math.inf)
        if all(ends) and (lower is upper or linear(lower) == linear(upper)):
            yield times(minus(body, lower), sense), True, Source(constraint, "", 1.0)
            return
        if isinstance(relation, EqualityExpression):
            raise UnsupportedError("asks for equality with infinity.")
        if ends[0]:
            yield minus(body, lower), False, Source(constraint, "lower" if ends[1] else "", sense)
        if ends[1]:
            yield minus(upper, body), False, Source(constraint, "upper" if ends[0] else "", -sense)

    def _constraint(self, constraint: Any) -> None:
        parent = constraint.parent_component()
        indices = parent.indices if isinstance(parent, ForAll) else ()
        for slack, equal, source in self._sides(constraint):
            cone, entries = self._cone(slack, equal)
            rows = [(source, entries)]
            if any(key.__class__ is ConeTerm and key.absolute for key in slack):
                cone = NONNEGATIVE
                ends = [self.translator.add([entries[0], times(entries[1], sign)]) for sign in (1.0, -1.0)]
                rows = [(replace(source, side="lower"), ends[:1]), (replace(source, side="upper"), ends[1:])]
            for origin, parts in rows:
                if indices or not cone.linear:
                    self._family(origin, indices, cone, parts)
                else:
                    numbers = self._numbers(parts[0], len(self.rhs))
                    self._finite_row(numbers, -numbers.pop(ONE, 0.0), equal, origin)

    def _cone(self, slack: Linear, equal: bool) -> tuple[Cone, list[Linear]]:
        terms = [key for key in slack if key.__class__ is ConeTerm]
        if not terms:
            return ZERO if equal else NONNEGATIVE, [slack]
        term, factor = terms[0], number(slack[terms[0]])
        nested = any(key.__class__ is ConeTerm for entry in term.entries for key in entry)
        if len(terms) > 1 or factor is None or nested:
            raise UnsupportedError(
                "must hold one norm, absolute value or eigenvalue, times a number. Bound each by a "
                "variable of its own."
            )
        if equal or factor < 0:
            raise UnsupportedError(
                "is not convex. A norm or absolute value may only be bounded from above, and a least "
                "eigenvalue from below."
            )
        rest = {key: form for key, form in slack.items() if key is not term}
        # factor * margin(v) + rest is the margin of factor * v + rest * (the cone's centre).
        pairs = zip((times(entry, factor) for entry in term.entries), term.cone.center.tolist(), strict=True)
        return term.cone, [self.translator.add([e, times(rest, share)]) if share else e for e, share in pairs]

    def _numbers(self, linear: Linear, row: int) -> dict[Any, float]:
        """The coefficients of a finite row or of the objective. Its integrands are kept for the measures."""
        numbers = {}
        for key, form in linear.items():
            if key.__class__ is tuple:
                self._require_inputs(ancestors(form), self._measure_inputs(key[0]))
                _require_finite(form.values())
                self.integrands.setdefault(key[0], {}).setdefault(row, {})[key[1]] = form
            elif key.__class__ is ConeTerm:
                raise UnsupportedError(
                    "holds a norm, absolute value or eigenvalue. Bound it by a variable in a "
                    "Constraint, and use that."
                )
            elif (found := number(form)) is not None:
                numbers[key] = found
            else:  # a black box of Params alone, or else an index that nothing binds
                basis = self._basis(form, ())
                numbers[key] = float((basis.weights([form]) @ basis.values(np.zeros((1, 0))))[0, 0])
        _require_finite(numbers.values())
        return numbers

    def _finite_row(self, numbers: dict[Any, float], rhs: float, equal: bool, source: Source) -> None:
        self.entries[0].extend([len(self.rhs)] * len(numbers))
        self.entries[1].extend(numbers)
        self.entries[2].extend(numbers.values())
        self.rhs.append(rhs)
        self.equal.append(equal)
        self.finite.append(source)

    def _bounds(self, j: int, variable: Any) -> bool:
        """Adds the variable's bounds as rows, apart from x >= 0. Returns whether it is without that one."""
        if not variable.is_continuous() and not variable.is_integer():
            raise SipError(
                f"The domain of the variable '{variable.name}' is neither an interval nor a range of "
                "integers."
            )
        try:
            lower, upper = variable.bounds
        except (SipError, ValueError) as error:
            raise SipError(
                f"The bounds of the variable '{variable.name}' must be numbers. Use a ForAll for one "
                "that varies."
            ) from error
        if any(end is not None and not math.isfinite(end) for end in (lower, upper)):
            raise SipError(
                f"The variable '{variable.name}' has the bounds {lower} and {upper}. Use numbers or None."
            )
        if lower is not None and lower != 0:
            self._finite_row({j: 1.0}, lower, False, Source(variable, "lower", self.sense))
        if upper is not None:
            self._finite_row({j: -1.0}, -upper, False, Source(variable, "upper", -self.sense))
        return lower != 0

    def _measure_inputs(self, j: int) -> Inputs:
        indices = self.translator.measures[j].parent_component().indices
        return self.translator.inside(indices).inputs(indices)

    def _require_inputs(self, nodes: Sequence[Node], inputs: Inputs) -> None:
        known = set(inputs)
        for node in nodes:
            if node.op == "input" and node not in known:
                name = self.translator.owners[node].name
                raise UnsupportedError(
                    f"holds the index '{name}', but does not range over it. Use sip.ForAll({name}, "
                    "...) or an integral."
                )

    def _basis(self, functions: Iterable[Any], inputs: Inputs) -> Basis:
        key = frozenset(functions) - {ONE}, inputs
        if key not in self.bases:
            self.bases[key] = basis = Basis(key[0], inputs)
            self._require_inputs(basis.nodes, inputs)
        return self.bases[key]

    def _tabulate(
        self, cells: list[_Cell], height: int, size: int, inputs: Inputs, centre: Array
    ) -> tuple[Basis, Matrix, bool]:
        """A basis, a matrix with each form's weights at its (row, entry), and `Family.rounded`."""
        forms = [form for _, _, form in cells]
        if centre.any():
            far = {inputs[k]: float(centre[k]) for k in np.flatnonzero(centre)}
            forms = centred(self.translator.graph, forms, far)
        functions = list(chain.from_iterable(forms))
        basis, lengths = self._basis(functions, inputs), list(map(len, forms))
        rows = np.repeat([row for row, _, _ in cells], lengths)
        columns = np.fromiter(map(basis.position.__getitem__, functions), np.intp, len(functions))
        if size > 1:
            columns += len(basis) * np.repeat(np.array([entry for _, entry, _ in cells], np.intp), lengths)
        weights = list(chain.from_iterable(map(dict.values, forms)))
        values = np.fromiter(weights, float, len(weights))
        _require_finite([values.sum()])
        return (
            basis,
            matrix(rows, columns, values, (height, size * len(basis))),
            rounded_unevenly(functions, weights),
        )

    def _family(self, source: Source, indices: Sequence[Index], cone: Cone, entries: list[Linear]) -> None:
        geometry = self.reader.geometry(indices) if indices else NOWHERE
        inputs = self.translator.inputs(indices)
        support = sorted({j for entry in entries for j, form in entry.items() if j.__class__ is int and form})
        local: dict[Any, int] = {key: k for k, key in enumerate([*support, ONE])}
        cells, coupled = [], dict[int, list[_Cell]]()
        for k, entry in enumerate(entries):
            for key, form in entry.items():
                if key.__class__ is tuple:
                    coupled.setdefault(key[0], []).append((k, key[1], form))
                elif form:
                    cells.append((local[key], k, form))
        basis, table, rounded = self._tabulate(cells, len(local), cone.size, inputs, geometry.far_centre)
        for j, parts in coupled.items():
            measure = self.translator.measures[j].parent_component()
            size, centre = measure.cone.size, self.reader.geometry(measure.indices).far_centre
            centre = np.append(geometry.far_centre, centre)
            both, weights, _ = self._tabulate(
                parts, cone.size, size, inputs + self._measure_inputs(j), centre
            )
            weights = dense(weights).reshape(cone.size, size, -1)
            self.kernels[len(self.rows), j] = Kernel(both, weights, len(inputs))
        name = f"constraint '{source.component.name}'"
        columns = np.array(support, np.intp)
        self.rows.append(
            Family(name, _variable(indices), geometry, cone, basis, columns, table, None, rounded)
        )
        self.families.append(source)

    def _column(self, j: int, measure: Any) -> Family:
        if not measure.active:
            raise SipError(
                f"The measure '{measure.name}' is deactivated, but an active constraint or objective uses it."
            )
        parent, integrands = measure.parent_component(), self.integrands.get(j, {})
        support = sorted(integrands.keys() - {_COST})
        local = {row: k for k, row in enumerate([*support, _COST])}
        cells = [(local[row], k, form) for row, forms in integrands.items() for k, form in forms.items()]
        geometry, inputs = self.reader.geometry(parent.indices), self._measure_inputs(j)
        basis, table, rounded = self._tabulate(
            cells, len(local), parent.cone.size, inputs, geometry.far_centre
        )
        table = scaled(table, np.append(-np.ones(len(support)), 1.0))  # the reduced cost c - y . a
        users = [self.finite[row].component.name for row in support[:4]]
        where = f" (in {', '.join(map(repr, users))}{', ...' * (len(support) > 4)})" if users else ""
        name, rows = f"measure '{measure.name}'{where}", np.array(support, np.intp)
        variable, owners = _variable(parent.indices), self._owners(j, measure)
        return Family(name, variable, geometry, parent.cone, basis, rows, table, owners, rounded)

    def _owners(self, j: int, measure: Any) -> dict[Node | None, str]:
        """For each function in the measure's integrands, the first component that holds it."""
        owners: dict[Node | None, str] = {}
        for row, forms in self.integrands.get(j, {}).items():
            if new := {function for form in forms.values() for function in form} - owners.keys() - {ONE}:
                user: Any = self.objective if row == _COST else self.finite[row].component
                kind = "objective" if row == _COST else "constraint"
                owners |= dict.fromkeys(new, f"measure '{measure.name}' in {kind} '{user.name}'")
        if coupled := list(dict.fromkeys(self.rows[i].name for i, column in self.kernels if column == j)):
            names = coupled[:4] + ["..."] * (len(coupled) > 4)
            owners[ONE] = f"measure '{measure.name}' in {' or '.join(names)}"
        return owners

    def _caps(self) -> dict[int, float]:
        caps = {}
        for j, measure in enumerate(self.translator.measures):
            if (cap := measure.parent_component().max_density) is not None:
                with translating("the max_density of measure", measure):
                    found = number(self.translator.function(cap))
                    if found is None or not 0 < found < math.inf:
                        raise UnsupportedError(f"must be a positive number, not {cap}.")
                caps[j] = found
        return caps


def _variable(indices: Sequence[Index]) -> str:
    return indices[0].name if len(indices) == 1 else f"({', '.join(index.name for index in indices)})"


def _require_finite(numbers: Iterable[float]) -> None:
    if not math.isfinite(sum(numbers)):
        raise UnsupportedError(
            "has a coefficient that is NaN or infinite. Check its Params, and for a division by 0."
        )
