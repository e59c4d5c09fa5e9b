"""When to try Newton's method on the optimality conditions. Its result is searched like any other point."""

import math

from pyomo_sip import tolerances as tols
from pyomo_sip.domains.geometry import LOW_DIMENSION
from pyomo_sip.exchange import semismooth
from pyomo_sip.exchange.contacts import merge
from pyomo_sip.exchange.domain_exchange import Candidate, DomainExchange
from pyomo_sip.exchange.linear_newton import MAX_SIZE, LinearNewton, is_banded
from pyomo_sip.program import Samples

_AFFINE_DIMENSION, _SEMISMOOTH_AFFINE_DIMENSION = 200, 40  # the most coordinates of an affine row's index


class Polisher:
    """Tries Newton's method on the first candidate, and again whenever the violation has fallen well."""

    def __init__(self, exchange: DomainExchange) -> None:
        self._exchange, self._below = exchange, math.inf
        program, self._searchers = exchange.program, exchange.primal.searchers + exchange.dual.searchers
        self._linear = not program.columns and all(family.cone.linear for family in program.rows)
        affine = _AFFINE_DIMENSION if self._linear else _SEMISMOOTH_AFFINE_DIMENSION
        if any(s.geometry.dimension > _SEMISMOOTH_AFFINE_DIMENSION for s in self._searchers):
            self._below = tols.DEAR_NEWTON  # A step then costs many rounds, and early ones mostly fail.
        self._applies = (
            exchange.method != "grid"
            and not all(searcher.finite for searcher in self._searchers)  # Else the master is exact already.
            and (not self._linear or 0 < len(program.cost) <= MAX_SIZE // 2 or is_banded(program))
            and all(
                s.geometry.dimension <= (LOW_DIMENSION if any(s.scans) else affine) for s in self._searchers
            )
        )

    def attempt(self, candidate: Candidate, insist: bool) -> Candidate | None:
        """A candidate that meets the optimality conditions at this one's contact points, or None."""
        if not self._applies or not (insist or candidate.relative_violation < self._below):
            return None
        self._below = 0.3 * candidate.relative_violation
        if self._linear:
            newton = LinearNewton(self._exchange.primal, self._exchange.scaling, candidate)
            return self._exchange.examine(*newton.result(), rough=0.0) if newton.converges() else None
        polished = self._polish(candidate)
        # Two contacts that run into each other converge slowly, and must go on as one.
        if polished and self._is_split(polished) and (again := self._polish(polished)):
            return again if again.relative_violation <= polished.relative_violation + tols.NOISE else polished
        return polished

    def _polish(self, candidate: Candidate) -> Candidate | None:
        found = semismooth.solve(self._exchange, candidate)
        return self._exchange.examine(*found, rough=0.0) if found else None

    def _is_split(self, polished: Candidate) -> bool:
        """Whether two atoms share a local minimum."""
        families = zip(self._searchers, polished.contacts, strict=True)
        return any(len(merge(s, atoms, minima, 0.0).measure) < len(atoms) for s, (minima, atoms) in families)

    def feed(self, polished: Candidate) -> None:
        """Give the master the contact points and the cuts of a polished candidate that was not the end."""
        exchange, program = self._exchange, self._exchange.program
        if exchange.method == "exchange":
            pairs = zip(program.rows + program.columns, polished.contacts, strict=True)
            cuts = [family.empty if family.cone.equality else atoms.as_cuts() for family, (_, atoms) in pairs]
            count = len(program.rows)
            exchange.add(exchange.cuts(polished) + Samples(cuts[:count], cuts[count:]))
