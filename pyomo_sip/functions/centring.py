"""On a narrow domain far from 0, w t + b cancels. Written as w (t - c) + (b + w c) it keeps its digits."""

from collections.abc import Mapping

from pyomo_sip.functions.graph import ONE, Form, Graph, Node
from pyomo_sip.functions.weights import plus, product


def centred(graph: Graph, forms: list[Form], centres: Mapping[Node, float]) -> list[Form]:
    """The same functions exactly, with each of these inputs t replaced by the node of t - c."""
    nodes = {t: next(iter(graph.apply("centred", {t: 1.0, ONE: -c}))) for t, c in centres.items()}
    result = []
    for form in forms:
        new: Form = {}
        offset = form.get(ONE, 0.0)
        for node, weight in form.items():
            if node is not None and node in nodes:
                new[nodes[node]], offset = weight, plus(offset, product(weight, centres[node]))
            elif node is not None:
                new[node] = weight
        result.append(new | ({ONE: offset} if offset else {}))
    return result
