"""Interval enclosures hold mpmath's values. Proofs rest on them, so they are tested directly."""

import itertools

import mpmath
import numpy as np
import pytest

from pyomo_sip.cones import NONNEGATIVE, ZERO, SecondOrder, Semidefinite
from pyomo_sip.functions.basis import Basis, span
from pyomo_sip.functions.collapse import collapse
from pyomo_sip.functions.enclosure import Enclosure
from pyomo_sip.functions.field import Field
from pyomo_sip.functions.graph import ONE, Graph, Node, constant, scale
from pyomo_sip.functions.operations import UNARY
from pyomo_sip.functions.polynomials import Polynomials
from pyomo_sip.functions.series import quotients, taylor
from pyomo_sip.search.bounds import lower_bound

EXACT = {name: getattr(mpmath, name, None) for name in UNARY} | {"abs": abs, "relu": lambda x: max(x, 0)}
EXACT["centred"] = lambda x: x
ROUGH = ("abs", "relu", "floor", "ceil")


@pytest.fixture(autouse=True)
def high_precision():
    with mpmath.workdps(50), np.errstate(all="ignore"):
        yield


def exact(form, inputs, point):
    """The form's value in mpmath, or None where it is undefined."""
    known = {ONE: mpmath.mpf(1)} | dict(zip(inputs, map(mpmath.mpf, point), strict=True))

    def total(form):
        return mpmath.fsum(weight * value(node) for node, weight in form.items())

    def value(node):
        if node not in known:
            known[node] = mpmath.mpf(apply(node))
        return known[node]

    def apply(node):
        if node.op == "output":
            (call,) = node.args[0]
            return (mpmath.chebyt if call.param.kind == "chebyshev" else mpmath.legendre)(
                node.param, total(call.args[0])
            )
        first = total(node.args[0])
        if node.op == "where":
            return total(
                node.args[1 if {"<=": first <= 0, "<": first < 0, "==": first == 0}[node.param] else 2]
            )
        if node.op == "mul":
            return first * total(node.args[1])
        return first**node.param if node.op == "pow" else EXACT[node.op](first)

    try:
        found = total(form)
    except (TypeError, ZeroDivisionError):  # A complex number is no mpf.
        return None
    return found if mpmath.isfinite(found) else None


def holds(enclosure, value, slack=0):
    return float(enclosure.lo) - slack <= value <= float(enclosure.hi) + slack


def random_form(rng, graph, inputs, depth, smooth=False):
    """A function that is defined everywhere: each operation's argument is first bent into its domain."""

    def line(form):
        return graph.add([scale(form, float(rng.normal())), constant(float(rng.normal()))])

    def inner():
        return random_form(rng, graph, inputs, depth - 1, smooth)

    if not depth:
        return graph.add([line({node: 1.0}) for node in inputs])
    name = rng.choice(
        [
            n
            for n in [*UNARY, *["mul", "add", "pow"] * 4, "basis", "where"]
            if not smooth or n not in (*ROUGH, "where")
        ]
    )
    x = inner()
    if name in ("asin", "acos", "atanh", "tan", "exp", "sinh", "cosh", "basis"):
        x = scale(graph.apply("sin", x), 0.9)
    if name in ("log", "sqrt", "acosh", "pow"):
        x = graph.add([graph.power(x, 2.0), constant(1.1)])
    match name:
        case "mul":
            return graph.multiply(x, inner())
        case "add":
            return graph.add([x, inner()])
        case "pow":
            return graph.power(x, float(rng.choice([-2, -1, 1 / 3, 1.5, 3])))
        case "where":
            return graph.where(x, "<=", inner(), inner())
        case "basis":
            return graph.output(
                graph.call(Polynomials(str(rng.choice(["chebyshev", "legendre"])), 7), [x]), 7
            )
    return line(graph.apply(str(name), x))


def setting(seed, d, count=1, smooth=False):
    rng, graph, inputs = np.random.default_rng(seed), Graph(), tuple(Node("input") for _ in range(d))
    forms = [random_form(rng, graph, inputs, 3, smooth) for _ in range(count)]
    lo = rng.normal(size=(5, d))
    return rng, inputs, forms, Enclosure(lo, lo + np.array([0, 1e-9, 1e-3, 0.1, 2])[:, None])


def inside(rng, box, count):
    corners = list(itertools.product(*zip(box.lo, box.hi, strict=True)))
    return [*corners, *np.clip(rng.uniform(box.lo, box.hi, (count, len(box.lo))), box.lo, box.hi)]


ENDS = [
    -1e300,
    -710,
    -30,
    -np.pi,
    -1,
    -0.5,
    -1e-200,
    0,
    1e-310,
    1e-8,
    1 - 1e-16,
    1,
    np.pi / 2,
    2 * np.pi,
    745,
    1e22,
]


@pytest.mark.parametrize("operation", [*UNARY, -3, -2, -1, -0.5, 1 / 3, 1.5, 2, 3, 20])
def test_each_operation_on_awkward_intervals(operation):
    graph, t = Graph(), Node("input")
    form = graph.apply(operation, {t: 1.0}) if operation in UNARY else graph.power({t: 1.0}, operation)
    basis, pairs = Basis(form, [t]), np.array(list(itertools.combinations_with_replacement(ENDS, 2)))
    found = basis.jets(Enclosure(pairs[:, :1], pairs[:, 1:]), 1, 0)[1, 0]
    truths = {end: exact(form, [t], [end]) for end in ENDS}
    assert any(truth is not None for truth in truths.values())
    for k, (lo, hi) in enumerate(pairs):
        for end, truth in truths.items():
            assert truth is None or not lo <= end <= hi or holds(found[k], truth), (lo, hi, end)


@pytest.mark.parametrize("seed", range(60))
def test_values(seed):
    rng, inputs, (form,), boxes = setting(seed, 1 + seed % 3)
    found = Field.of(*span([form], inputs)).jets(boxes, 0)[0, 0]
    assert found.hi[0] - found.lo[0] <= 1e-9 * (1 + abs(found.hi[0]))
    for k in range(5):
        for point in inside(rng, boxes[k], 3):
            assert holds(found[k], exact(form, inputs, point))


@pytest.mark.parametrize("seed", range(30))
def test_gradients_and_hessians(seed):
    d = 1 + seed % 2
    rng, inputs, (form,), boxes = setting(100 + seed, d)
    field = Field.of(*span([form], inputs))
    found = field.jets(boxes, 2)[0]
    unit = np.eye(d, dtype=int)
    orders = [*unit, *(unit[i] + unit[j] for i, j in zip(*np.triu_indices(d), strict=True))]
    for k in (0, 2, 4):
        point = inside(rng, boxes[k], 1)[-1]
        floats = field.jets(point[None], 2)[0, :, 0]
        for j, order in enumerate(orders, 1):
            truth = mpmath.diff(lambda *u: exact(form, inputs, u), tuple(point), tuple(order.tolist()))
            assert holds(found[j, k], truth, 1e-30)
            assert floats[j] == pytest.approx(float(truth), rel=1e-8, abs=1e-8)


@pytest.mark.parametrize("seed", range(20))
def test_taylor_series(seed):
    rng, inputs, (form,), boxes = setting(200 + seed, 1, smooth=True)
    basis, weights = span([form], inputs)
    for k in (0, 3):
        found = (weights @ taylor(basis, boxes[k, 0], 5))[0]
        truths = mpmath.taylor(lambda t: exact(form, inputs, [t]), float(inside(rng, boxes[k], 1)[-1][0]), 5)
        assert all(holds(found[j], truth, 1e-30) for j, truth in enumerate(truths))
        assert k or np.isfinite(found.magnitude()).all()


@pytest.mark.parametrize("name", ["sin", "exp", "tan", "atan"])
@pytest.mark.parametrize(("point", "order"), [(0.0, 1), (0.3, 2), (0.3, 5)])
def test_quotients_by_a_forced_zero(name, point, order):
    t = Node("input")
    basis = Basis(Graph().apply(name, {t: 1.0}), [t])
    field = Field.of(*span(quotients(basis, point, order, 1, 0.5)[1:], [t]))
    with mpmath.workdps(120):
        start = mpmath.taylor(EXACT[name], point, order - 1)[::-1]
        for where in point + np.array([1e-12, 1e-4, 0.01, 0.05, 0.2, 0.7]):
            step = mpmath.mpf(float(where)) - point
            truth = (EXACT[name](step + point) - mpmath.polyval(start, step)) / step**order
            found = field.jets(Enclosure(np.array([[where]]), np.array([[where]])), 0)[0, 0, 0]
            assert holds(found, truth), where
            assert found.hi - found.lo <= 1e-6


@pytest.mark.parametrize("seed", range(6))
def test_collapsed_polynomials(seed):
    rng, graph, t = np.random.default_rng(seed), Graph(), Node("input")
    lo = float(rng.normal() * 3)
    hi = lo + float(rng.uniform(0.5, 3))
    s = graph.add([{t: 2 / (hi - lo)}, constant(-(hi + lo) / (hi - lo))])
    terms = [constant(1.0), s]
    for k in range(1, 25):
        terms.append(
            graph.subtract(
                scale(graph.multiply(s, terms[-1]), (2 * k + 1) / (k + 1)), scale(terms[-2], k / (k + 1))
            )
        )
    form = graph.add([graph.apply("sin", s), *(scale(term, float(rng.normal())) for term in terms)])
    basis, weights = span([form], [t])
    points = np.append(rng.uniform(lo, hi, 20), [lo, hi])[:, None]
    found = Field.of(*collapse(basis, weights, 0 * weights, lo, hi)).jets(Enclosure(points, points), 0)[0, 0]
    assert (found.hi - found.lo).max() <= 1e-8
    assert all(holds(found[k], exact(form, [t], point)) for k, point in enumerate(points))


@pytest.mark.parametrize("name", ["tan", "atan of a pole"])
def test_a_lower_bound_across_a_pole(name):
    graph, t = Graph(), Node("input")
    form = (
        graph.apply("tan", {t: 2.0})
        if name == "tan"
        else graph.apply("atan", graph.power({t: 1.0, ONE: 1.0}, -1.0))
    )
    field, box = Field.of(*span([form], [t])), Enclosure(np.full((2, 1), -1.5), np.full((2, 1), -0.5))
    ends = np.array([[-1.5], [-0.5]])
    over, at = (field.jets(region, 2) for region in (box, Enclosure(ends, ends)))
    over, at = (Enclosure(jets.lo.transpose(2, 0, 1), jets.hi.transpose(2, 0, 1)) for jets in (over, at))
    least = min(exact(form, [t], [point]) for point in np.linspace(-1.5, -0.5, 200))
    assert lower_bound(NONNEGATIVE, over, at, box - ends).max() <= least


def exact_margin(cone, v):
    if cone.linear:
        return v[0] if cone == NONNEGATIVE else -abs(v[0])
    if isinstance(cone, SecondOrder):
        return v[0] - mpmath.hypot(v[1], v[2])
    return (v[0] + v[2]) / 2 - mpmath.hypot((v[0] - v[2]) / 2, v[1] / mpmath.sqrt(2))


@pytest.mark.parametrize("seed", range(48))
def test_lower_bounds_over_boxes(seed):
    cone = [NONNEGATIVE, ZERO, NONNEGATIVE, SecondOrder(3), NONNEGATIVE, Semidefinite(3)][seed % 6]
    d = 1 + seed // 6 % 3
    rng, inputs, forms, boxes = setting(300 + seed, d, cone.size)
    field, centres = Field.of(*span(forms, inputs)), (boxes.lo + boxes.hi) / 2
    over, at = (field.jets(region, 2) for region in (boxes, Enclosure(centres, centres)))
    over, at = (Enclosure(jets.lo.transpose(2, 0, 1), jets.hi.transpose(2, 0, 1)) for jets in (over, at))
    bounds = lower_bound(cone, over, at, boxes - centres)
    for k in range(5):
        points = np.array(inside(rng, boxes[k], 300))
        point = points[cone.margin(field.values(points).T).argmin()]
        least = exact_margin(cone, [exact(form, inputs, point) for form in forms])
        assert bounds[k] <= least
        assert k > 1 or least - bounds[k] <= 1e-5 * (1 + abs(least))
