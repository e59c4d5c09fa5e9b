"""Finite masters: HiGHS, Clarabel, or any Pyomo solver."""

from pyomo_sip.backends.base import Backend
from pyomo_sip.backends.clarabel import Clarabel
from pyomo_sip.backends.highs import Highs
from pyomo_sip.backends.pyomo import PyomoSolver


def create(name: str | Backend) -> Backend:
    if isinstance(name, Backend):
        return name
    if name == "highs":
        return Highs()
    return Clarabel() if name == "clarabel" else PyomoSolver(name)
