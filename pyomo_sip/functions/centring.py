"""On a narrow domain far from 0, w t + b cancels. Written as w (t - c) + (b + w c) it keeps its digits."""

from collections.abc import Mapping

from pyomo_sip import tolerances as tols
from pyomo_sip.functions.graph import ONE, Form, Graph, Node
from pyomo_sip.functions.weights import plus, product


def centred(graph: Graph, forms: list[Form], centres: Mapping[Node, float]) -> list[Form]:
    """The same functions exactly, with each input t as the node of t - c, if that cancels a constant."""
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
    linear = [(old, new) for old, new in zip(forms, result, strict=True) if not nodes.keys().isdisjoint(old)]
    cancels = any(abs(new.get(ONE, 0.0)) < tols.NARROW * abs(old.get(ONE, 0.0)) for old, new in linear)
    return result if cancels else forms
