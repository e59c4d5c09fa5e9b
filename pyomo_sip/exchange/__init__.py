"""The finite master, the one loop around it, and Newton's polish. What they yield is only a candidate."""

from pyomo_sip.exchange.contacts import merge
from pyomo_sip.exchange.context import AUTO_WORK, Context, Control, Log, Round, Settings
from pyomo_sip.exchange.discretization import Discretization
from pyomo_sip.exchange.domain_exchange import Candidate, DomainExchange
from pyomo_sip.exchange.oracle import Oracle
from pyomo_sip.exchange.polish import Polisher
