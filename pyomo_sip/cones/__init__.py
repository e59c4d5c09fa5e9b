"""A class per cone. No other folder knows which cones there are, beyond the two linear ones."""

from pyomo_sip.cones.base import Cone
from pyomo_sip.cones.linear import NONNEGATIVE, ZERO
from pyomo_sip.cones.second_order import SecondOrder
from pyomo_sip.cones.semidefinite import Semidefinite

BY_NAME: dict[str, type[Cone]] = {cone.name: cone for cone in (SecondOrder, Semidefinite)}
"""The cones that a Measure's `cone` can name."""
