"""Finite masters: HiGHS, a dense interior-point method, Clarabel, or any Pyomo solver."""

from pyomo_sip.backends.base import Backend
from pyomo_sip.backends.clarabel import Clarabel
from pyomo_sip.backends.dense import DenseFirst
from pyomo_sip.backends.highs import Highs
from pyomo_sip.backends.pyomo import PyomoSolver


def create(name: str | Backend, automatic: bool = False) -> Backend:
    """`automatic` says that the library chose the name, and so may put a faster method before it."""
    if isinstance(name, Backend):
        return name
    if name == "highs":
        return DenseFirst() if automatic else Highs()
    return Clarabel() if name == "clarabel" else PyomoSolver(name)
