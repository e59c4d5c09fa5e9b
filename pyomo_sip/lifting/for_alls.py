"""Convex for-alls whose terms vary with the index: as cones for all t, or else at one t."""

from dataclasses import replace

from pyomo_sip.convex.identities import UNIT
from pyomo_sip.convex.norms import Abs, Max, Squares
from pyomo_sip.convex.quadratics import Bilinear, Products, Quadratic
from pyomo_sip.convex.terms import CONCAVE, ConvexTerm, terms_of, without_terms
from pyomo_sip.functions import ONE, Graph, number
from pyomo_sip.program.statement import Linear, summed, times, weighted
from pyomo_sip.program.substitution import Substitution

_MAX_BRANCHES = 32


def varying_terms(slack: Linear) -> list[ConvexTerm]:
    return [term for term in terms_of(slack) if term.varies and slack[term]]


def branches(graph: Graph, slack: Linear, degenerate: bool = True) -> list[Linear] | None:
    """Slacks that are all nonnegative just if this one is, each with at most one cone that varies with t.

    None if there are none. A maximum or an absolute value gives a branch for each choice. A cone that takes
    in a weight of t may have no interior where that is 0, and is only offered if it may be `degenerate`.
    """
    pending, done = [slack], list[Linear]()
    most = max(_MAX_BRANCHES, 2 * sum(len(term.args) for term in terms_of(slack)))
    while pending and len(pending) + len(done) <= most:
        slack = pending.pop()
        varying = varying_terms(slack)
        if term := next((term for term in varying if isinstance(term.kind, (Max, Abs))), None):
            choices = [times(term.args[0], -1.0)] * isinstance(term.kind, Abs) + list(term.args)
            rest = {key: form for key, form in slack.items() if key is not term}
            pending += [summed(graph, (rest, weighted(graph, arg, slack[term]))) for arg in choices]
        elif degenerate and len(varying) > 1 and all(term.kind == Squares() for term in varying):
            roots = {term: graph.power(graph.apply("abs", slack[term]), 0.5) for term in varying}
            args = [weighted(graph, arg, root) for term, root in roots.items() for arg in term.args]
            rest = {key: form for key, form in slack.items() if key not in roots}
            pending.append(rest | {replace(varying[0], args=args): {ONE: -1.0}})
        elif len(varying) > 1 or not all(_is_one_cone(term, slack, degenerate) for term in varying):
            return None
        else:
            done.append(slack)
    return None if pending else done


def _is_one_cone(term: ConvexTerm, slack: Linear, degenerate: bool) -> bool:
    nested = any(map(varying_terms, term.args))
    takes_weight = degenerate or term.kind.homogeneous or number(slack[term]) is not None
    return term.kind.one_cone and takes_weight and not nested


def slack_at(graph: Graph, slack: Linear, place: Substitution) -> Linear:
    """A for-all's slack at one place, where none of its terms varies."""
    known: dict[ConvexTerm, ConvexTerm] = {}

    def at(linear: Linear, curvature: int) -> Linear:
        found = {key: place(form) for key, form in without_terms(linear).items()}
        for term in terms_of(linear):
            kind, weight = term.kind, place(linear[term])
            # Rounding may leave a weight that should be 0 with the wrong sign.
            if curvature * kind.curvature * (number(weight) or 0.0) <= 0:
                continue
            if term.varies and term not in known:
                args = [at(arg, kind.curvature * kind.slope_in(k)) for k, arg in enumerate(term.args)]
                known[term] = _factored(graph, replace(term, args=args, varies=False))
            found[known.get(term, term)] = weight
        return found

    return at(slack, CONCAVE)


def _factored(graph: Graph, term: ConvexTerm) -> ConvexTerm:
    """A quadratic of numbers as a sum of squares; any other term as it is."""
    if not isinstance(term.kind, Products):
        return term
    pairs = zip(term.args[::2], term.args[1::2], strict=True)
    quadratic = Quadratic.of(graph, [Bilinear(UNIT, a, b) for a, b in pairs])
    common = quadratic.common_weight()
    if common is None or (found := quadratic.factored(common[1])) is None:
        raise term.refusal("is part of a quadratic whose matrix is not semidefinite on the whole domain")
    return ConvexTerm(Squares(found.error), found.roots or [{}], term.origin)
