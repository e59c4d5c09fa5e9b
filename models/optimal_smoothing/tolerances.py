"""The package's tolerances, each with its unit and its reason. Importing them loads nothing."""

# Absolute, on a probability or their sum: a float32 softmax over many classes rounds by less.
PROBABILITY_SLACK = 1e-4
# In epsilons of the scores' type: the same slack for half precision, which rounds by more.
PROBABILITY_EPSILONS = 4
# Absolute: a probability handed to a radius may be this far below 0, as 1 - p can be in float64.
NEGATIVE_PROBABILITY = 1e-9
# Absolute, on a measure's masses and so on the value of (7): a solver meets its rows this well.
MASS_SLACK = 1e-6
# Absolute, on the total mass of a measure in a scheme file: more is damage, not rounding.
STORED_MASS_SLACK = 1e-5

# Share of the largest score: rounding differs between devices, types and compilers by less.
SAME_SCORES = 2e-3
# Share of the largest score, or of 1: kernels for different batch sizes differ by less.
BATCH_ROUNDING = 1e-2
# In epsilons of the scores' type: the same allowance for half precision.
BATCH_ROUNDING_EPSILONS = 8
# Relative and absolute, on float64 scores: a traced graph only reorders the network's sums.
TRACE_RELATIVE, TRACE_ABSOLUTE = 1e-8, 1e-10
# Share of sigma: if rounding can move an input by more, its radius is visibly affected.
INPUT_ROUNDING = 0.01

# In probability: a margin this small is within rounding of a tie, so it proves nothing.
LEAST_MARGIN = 1e-12
# Share of the search's limit: a box this small is not split again, or a tie would be split for ever.
SMALLEST_BOX = 1e-10

# Share of fit's `tol` that ascent may leave below the bound, and that shortening a shift may lose.
LOSS_PER_STAGE = 0.5
# Share of fit's `tol` by which another start, or a longer shift, must do better to win a near tie.
TIE_BREAK = 0.25
# Share of fit's `tol`: ascent stops when its next step promises less, as many such add up to little.
NEGLIGIBLE_STEP = 0.01
# Share of the gain so far: where the support is too large to scan, smaller steps are not worth their time.
NEGLIGIBLE_PROGRESS = 0.02
# In epsilons of the model's type: reduced costs weigh gradients, and are no more precise than those.
REDUCED_COST_EPSILONS = 1000
# Of the gradient bound, or of LEAST_GRADIENT_UNIT / sigma if larger: fit's rows are met to float32 rounding.
GRADIENT_ROW_SLACK, LEAST_GRADIENT_UNIT = 1e-7, 1e-3
# Absolute, on the value and the rows of (7) on a grid: ten times what the simplex method resolves.
GRID_OPTIMUM = 1e-9
# Share of a scan's largest value: differences this small are rounding, and say nothing about its grid.
SCAN_ROUNDING = 1e-4

# Absolute: smaller gradients become 0, since subnormal numbers are very slow on many processors.
LEAST_GRADIENT = 1e-25
# A floor on a Gaussian's exponent, which keeps its far tail out of the subnormal numbers too.
LEAST_EXPONENT = -100
# Floors on a probability and on its log: at 0, as for a masked class, the gradient would be NaN.
LEAST_PROBABILITY, LEAST_LOG_PROBABILITY = 1e-37, -1e30
# In probability: with a smaller Gaussian tail, the draws that a radius needs would overflow a float.
LEAST_TAIL = 1e-300
