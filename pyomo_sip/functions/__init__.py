"""Functions of indices: batched values, derivatives and enclosures, and black boxes."""

from pyomo_sip.functions.basis import Basis, span
from pyomo_sip.functions.black_box import BlackBox
from pyomo_sip.functions.collapse import collapse, summed_splines
from pyomo_sip.functions.enclosure import SUM_ERROR, Enclosure, around, enclose
from pyomo_sip.functions.field import Field, Term
from pyomo_sip.functions.graph import ONE, Form, Graph, Node, Summand, ancestors, constant, number, scale
from pyomo_sip.functions.operations import JUMPS, RANGES, UNARY
from pyomo_sip.functions.polynomials import Polynomials
from pyomo_sip.functions.splines import BSplines, Piecewise
from pyomo_sip.functions.tape import blank, hessians, pairs
