"""Problems with two basins and a planted global optimum. Each is solved locally, and globally.

A local solve may end in either basin, but must not claim the far side of the bracket. The better basin is
often narrow, or better only by a hair, so that a global solve must not stop at the first.
"""

import math

from planted.convex_families import finite_row, minimize, variable


def bump(rng):
    """A function on [0, 1] whose greatest value is 1, and the place of that."""
    place, bend = rng.choice([0.0, 1.0, rng.uniform(0.1, 0.9)]), rng.uniform(0.3, 1)
    return (lambda t: 1 - bend * (t - place) ** 2), place


def wells(P, rng):
    """A double well under a row whose contact moves with the variables."""
    a, b = rng.sample([rng.uniform(-3, -0.5), rng.uniform(0.5, 3)], 2)
    hair, level = 10.0 ** rng.randint(-5, -1), rng.uniform(-2, 2)
    variable(P, -4, 4)
    variable(P)

    def row(M, u, x):
        well = (x[0] - a) ** 2 * ((x[0] - b) ** 2 + hair)
        return [x[1], -well, (u[0] - 0.5 - 0.1 * x[0]) ** 2 / 4, -level]

    P.forall(P.interval(0, 1), row)
    minimize(P, lambda M, x: x[1], level, 1)


def islands(P, rng):
    """The row keeps x + y / 2 outside a band, and the target lies within it, off its middle."""
    middle, radius, (height, place) = rng.uniform(-2, 2), rng.uniform(0.5, 2), bump(rng)
    off = rng.choice([-1, 1]) * radius * 10.0 ** rng.uniform(-4, -0.5)
    variable(P, -6, 6)
    variable(P, -6, 6)
    P.forall(
        P.interval(0, 1, [place]),
        lambda M, u, x: [(x[0] + x[1] / 2 - middle) ** 2, -(radius**2) * height(u[0])],
    )
    minimize(P, lambda M, x: (x[0] - middle - off) ** 2 + x[1] ** 2, (radius - abs(off)) ** 2 / 1.25, 1)


def needle(P, rng):
    """A wide bowl, with a narrow and deeper well in its side."""
    a, b, sharpness = rng.uniform(-3, 3), rng.uniform(-3, 3), 10.0 ** rng.randint(1, 5)
    height, place = bump(rng)
    variable(P, -4, 4)
    variable(P, 0, 100)

    def row(M, u, x):
        return [x[1], -(1 - M.exp(-sharpness * (x[0] - a) ** 2)) * (1 + (x[0] - b) ** 2), -height(u[0])]

    P.forall(P.interval(0, 1, [place]), row)
    minimize(P, lambda M, x: x[1], 1, 1)


def cliff(P, rng):
    """Two steep sigmoids forbid a band. Their exponentials may leave the range in which SCIP can reason."""
    edge, steepness, (height, place) = rng.uniform(1, 2), rng.choice([3, 6, 20, 60]), bump(rng)
    P.out_of_reach = steepness > 6
    variable(P, -1, 3)

    def gate(M, z):
        return 1 / (1 + M.exp(steepness * (z - edge))) - 1 / (1 + M.exp(steepness * z))

    least = 1 / 2 - 1 / (1 + math.exp(steepness * edge))  # The gate is this at 0 and at the edge.
    P.forall(P.interval(0, 1, [place]), lambda M, u, x: [least, -gate(M, x[0]) * height(u[0])])
    minimize(P, lambda M, x: (x[0] - 0.6 * edge) ** 2, (0.4 * edge) ** 2, 1)


def circle(P, rng):
    """Two arcs of a circle are feasible, and each has a lowest end."""
    tilt, level, (height, place) = rng.uniform(-0.3, 0.3), rng.uniform(0.3, 0.8), bump(rng)
    variable(P, -2, 2)
    variable(P, -2, 2)
    finite_row(P, lambda M, x: [1, -(x[0] ** 2), -(x[1] ** 2)])
    P.forall(P.interval(0, 1, [place]), lambda M, u, x: [x[0] ** 2, -(level**2) * height(u[0])])
    minimize(P, lambda M, x: x[1] + tilt * x[0], -math.sqrt(1 - level**2) - abs(tilt) * level, 1)


def whole(P, rng):
    """The least sum of a whole and a real number with a given product."""
    product, (height, place) = rng.uniform(3, 200), bump(rng)
    P.variable((1, 30), integer=True)
    variable(P, 0, 300)
    P.forall(P.interval(0, 1, [place]), lambda M, u, x: [x[0] * x[1], -product * height(u[0])])
    minimize(P, lambda M, x: x[0] + x[1], min(n + product / n for n in range(1, 31)), 1)


def solved(family, local):
    def planted(P, rng):
        family(P, rng)
        P.local = local
        P.options |= {} if local else {"backend": "scip", "tol": 1e-6}

    return planted


NONCONVEX = {
    f"{'local' if local else 'global'}_{family.__name__}": solved(family, local)
    for family in (wells, islands, needle, cliff, circle, whole)
    for local in (True, False)
    if not (local and family is whole)
}
