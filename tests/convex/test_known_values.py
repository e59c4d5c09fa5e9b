"""Each term, and each kind of for-all, against a closed form: in any units, and through every door."""

import pyomo.environ as pyo
import pytest
from convex.problems import FOR_ALLS, PROBLEMS

import pyomo_sip as sip

each_problem = pytest.mark.parametrize("name", PROBLEMS)
each_conic = pytest.mark.parametrize("name", [name for name, problem in PROBLEMS.items() if problem.conic])


def assert_proved(result, value, worth=1.0):
    """The bracket holds the value, to the rounding of that, and is as narrow as the default `tol` asks."""
    size = max(abs(value), 0.0 if value else worth)
    assert (result.status, result.proved) == ("optimal", True), result
    assert result.lower - 2e-14 * size <= value <= result.upper + 2e-14 * size, result
    assert result.upper - result.lower <= 1.01e-9 * max(size, worth), result


@each_problem
def test_the_value_is_proved_and_the_point_is_feasible(name):
    m = PROBLEMS[name].model()
    result = sip.solve(m)
    assert_proved(result, PROBLEMS[name].value)
    assert pyo.value(m.cost) == pytest.approx(result.objective, rel=1e-9, abs=1e-12)
    check = sip.verify(m)
    assert check.proved
    assert check.violation <= 1e-13
    assert check.objective == pytest.approx(result.objective, rel=1e-9, abs=1e-12)


@each_problem
def test_units_do_not_matter(name):
    units, worth = ([1e6, 1e-6], 1e-6) if len(name) % 2 else ([1e-6, 1e3], 1e6)
    assert_proved(sip.solve(PROBLEMS[name].model(units, worth)), worth * PROBLEMS[name].value, worth)


@each_conic
def test_the_dual_model_has_the_same_value(name):
    assert_proved(sip.solve(sip.dualize(PROBLEMS[name].model())), PROBLEMS[name].value)


@pytest.mark.parametrize("name", [name for name, problem in PROBLEMS.items() if not problem.conic])
@pytest.mark.parametrize("action", [sip.dualize, sip.check_duality])
def test_a_for_all_that_is_no_cone_has_no_dual_model(name, action):
    with pytest.raises(sip.SipError, match=r"rows\[0\].*no single cone"):
        action(PROBLEMS[name].model())


@pytest.mark.parametrize("name", ["squares", "exp", "norm 3", "log det", "moving power", "two exps"])
@pytest.mark.parametrize("options", [{"backend": "highs"}, {"method": "cutting_plane"}], ids=str)
def test_other_back_ends_and_methods_agree(name, options):
    assert_proved(sip.solve(PROBLEMS[name].model(), **options), PROBLEMS[name].value)


@pytest.mark.parametrize("name", FOR_ALLS)
def test_a_grid_gives_a_finite_model_of_nearly_the_same_value(name):
    """A grid only relaxes, and 25 points miss a smooth contact by about the square of their spacing."""
    finite = pyo.TransformationFactory("sip.discretize").create_using(FOR_ALLS[name].model(), points=25)
    assert not any(
        isinstance(c.parent_component(), sip.ForAll)
        for c in finite.component_data_objects(pyo.Constraint, True)
    )
    result, value = sip.solve(finite, tol=1e-6), FOR_ALLS[name].value
    assert result.status == "optimal", result
    assert value - 5e-3 * abs(value) <= result.objective <= value + 2e-6 * abs(value)
