"""A class per cone. Outside this folder, only terms and sets name a cone that is not linear."""

from pyomo_sip.cones.base import Cone
from pyomo_sip.cones.exponential import Exponential
from pyomo_sip.cones.linear import NONNEGATIVE, ZERO
from pyomo_sip.cones.power import Power, Rotated
from pyomo_sip.cones.second_order import SecondOrder
from pyomo_sip.cones.semidefinite import Semidefinite

BY_NAME: dict[str, type[Cone]] = {cone.name: cone for cone in (SecondOrder, Semidefinite)}
"""The cones that a Measure's `cone` can name."""
