from pyomo_sip.tolerances import *

# Nonconvex models. A variable's "unit" is the size of a change that matters.
ROUGH_MASTER = 1e-8  # Of the objective's change per unit: enough to tell the starts' ends apart.
FINE_MASTER = 1e-12  # The same for later masters, which must feel a cut that is violated by `GAP`.
MASTER_MISS = 1e-6  # Of a row's scale: a larger violation shows that SLSQP has failed.
SAME_END = 1e-3  # Of a unit: rough masters that end this close have found one point.
PROMISING = 3e-2  # Of a row's scale: below this violation, the contacts are near enough for Newton's method.
NEWTON_END = 1e-10  # Of a unit: where Newton's method converges only linearly, it stops at this step.
FLAT_REACH = 1e-3  # Of a unit: the distance at which a slope is compared with that of a flat minimum.
TRUST_REACH = 1e3  # In units: how far one master may move a variable that has no nearer bound.
RUNAWAY = 1e30  # Of a variable's first unit: beyond this, a point is taken to run off to infinity.
UNDEFINED_COST = 1e30  # Of the objective's change per unit: stands for no value, and so shortens a step.
LEAST_CONSTANT = 1e-9  # Of an equality's weights: a constant that is no residue of rounding.
GLOBAL_RANGE = 1e15  # Absolute: from here SCIP treats a value as huge, and from 1e20 as infinite.
GLOBAL_FEASIBILITY = 1e-9  # Absolute: what SCIP may miss a row by. It supports nothing smaller.
GLOBAL_FAINT = 1e-8  # Absolute: SCIP may take a number of a tenth of this for 0.
GLOBAL_CLEARANCE = 1e-6  # Absolute: so far from a pole, 1e-9 is a small change of an argument.
