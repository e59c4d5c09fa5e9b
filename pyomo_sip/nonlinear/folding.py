"""A sum of variables and terms as one form, in which the variables are inputs."""

from pyomo_sip.convex.algebra import Symbolic
from pyomo_sip.convex.terms import ConvexTerm
from pyomo_sip.errors import UnsupportedError
from pyomo_sip.functions import ONE, Form, Graph, Node
from pyomo_sip.program.statement import Linear


class Folder:
    """`nodes` has the input of each variable that was met, by its position."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.nodes = graph, dict[int, Node]()
        self._terms: dict[ConvexTerm, Form] = {}

    def node(self, position: int) -> Node:
        if position not in self.nodes:
            self.nodes[position] = Node("input")
        return self.nodes[position]

    def form(self, linear: Linear) -> Form:
        parts = []
        for key, weight in linear.items():
            if key is ONE:
                parts.append(weight)
            elif isinstance(key, int):
                parts.append(self.graph.multiply(weight, {self.node(key): 1.0}))
            elif isinstance(key, ConvexTerm):
                parts.append(self.graph.multiply(weight, self._term(key)))
            else:
                raise UnsupportedError("is not convex, and holds a measure. That needs a convex model.")
        return self.graph.add(parts)

    def _term(self, term: ConvexTerm) -> Form:
        if term not in self._terms:
            args = [Symbolic(self.graph, self.form(arg)) for arg in term.args]
            self._terms[term] = term.kind.value(args).form
        return self._terms[term]
