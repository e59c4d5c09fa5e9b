"""The rays of a convex statement: directions in which one can go on for ever, and gain at a steady rate."""

from dataclasses import replace

from pyomo_sip.cones import NONNEGATIVE
from pyomo_sip.convex.algebra import Affine
from pyomo_sip.convex.terms import ConvexTerm, packed, terms_of, without_terms
from pyomo_sip.functions import ONE
from pyomo_sip.program.statement import FINITE, Linear, Row, Statement, summed, times


def rays(statement: Statement) -> Statement:
    """A statement without an objective, whose feasible points are rays that lower this one's by at least 1.

    Along a ray a norm or a maximum grows as it does from 0. Any other term must get no worse, and then counts
    as constant. A cone would say the same, but without an interior, and so with no ray that can be checked.
    """
    graph, rows, known = statement.graph, list[Row](), dict[ConvexTerm, ConvexTerm | None]()

    def far(linear: Linear, row: Row) -> Linear:
        found = {key: form for key, form in without_terms(linear).items() if key is not ONE}
        for term in terms_of(linear):
            if term not in known:
                args, kind = [far(arg, row) for arg in term.args], term.kind.asymptote
                known[term] = replace(term, kind=kind, args=args) if kind else None
                for cone, entries in () if kind else term.kind.level([Affine(graph, arg) for arg in args]):
                    rows.append(
                        row._replace(
                            scope=row.scope if term.varies else FINITE,
                            cone=cone,
                            entries=packed(cone, entries),
                        )
                    )
            if (same := known[term]) is not None:
                found[same] = linear[term]
        return found

    for row in statement.all_rows:
        rows.append(row._replace(entries=[far(entry, row) for entry in row.entries]))
    objective = statement.objective
    gain = summed(graph, (times(far(objective.entries[0], objective), -1.0), {ONE: {ONE: -1.0}}))
    rows.append(objective._replace(cone=NONNEGATIVE, entries=[gain]))
    return replace(statement, objective=objective._replace(entries=[{}]), rows=rows, implied=())
