"""On a narrow domain far from 0, w t + b cancels. Written as w (t - c) + (b + w c) it keeps its digits."""

from collections.abc import Mapping

from pyomo_sip import tolerances as tols
from pyomo_sip.functions.graph import ONE, Form, Graph, Node
from pyomo_sip.functions.weights import plus, product


def centred(graph: Graph, forms: list[Form], centres: Mapping[Node, float]) -> list[Form]:
    """The same functions exactly, with each input t as the node of t - c, if that spares a cancellation."""
    nodes = {t: next(iter(graph.apply("centred", {t: 1.0, ONE: -c}))) for t, c in centres.items()}
    result, cancels = [], False
    for form in forms:
        new: Form = {}
        offset, largest = form.get(ONE, 0.0), 0.0
        for node, weight in form.items():
            if node is not None and node in nodes:
                term = product(weight, centres[node])
                new[nodes[node]], offset, largest = weight, plus(offset, term), max(largest, abs(term))
            elif node is not None:
                new[node] = weight
        result.append(new | ({ONE: offset} if offset else {}))
        cancels |= abs(offset) < tols.NARROW * largest
    return result if cancels else forms
