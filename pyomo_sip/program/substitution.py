"""Forms with other forms in place of some of their nodes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pyomo_sip.functions import ONE, Form, Graph, Node, Summand, ancestors, constant, number, scale


class Substitution:
    """Rewrites forms with other forms for some inputs. A black box of numbers alone becomes a number."""

    def __init__(self, graph: Graph, values: Mapping[Node, Form]) -> None:
        self._graph = graph
        self._known: dict[Summand, Any] = {ONE: {ONE: 1.0}}
        self._known.update(values.items())

    def __call__(self, form: Form) -> Form:
        if number(form) is not None:
            return form
        for node in ancestors(form.keys() - self._known.keys()):
            if node not in self._known:
                self._known[node] = self._node(node)
        return self._form(form)

    def _form(self, form: Form) -> Form:
        return self._graph.add([scale(self._known[node], weight) for node, weight in form.items()])

    def _node(self, node: Node) -> Any:
        graph = self._graph
        if not node.args:
            return {node: 1.0}
        if node.op == "output":
            call = self._known[next(iter(node.args[0]))]
            return graph.output(call, node.param) if isinstance(call, Node) else constant(call[node.param])
        args = [self._form(form) for form in node.args]
        numbers = list(map(number, args))
        match node.op:
            case "call" if None in numbers:
                return graph.call(node.param, args)
            case "call":
                return node.param.values(np.array(numbers)[:, None])[:, 0].tolist()
            case "mul":
                return graph.multiply(*args)
            case "pow":
                return graph.power(args[0], node.param)
            case "where":
                return graph.where(args[0], node.param, args[1], args[2])
        return graph.apply(node.op, args[0])
