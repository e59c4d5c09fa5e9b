"""The solver "sip" in both of Pyomo's factories."""

import io
import math

import pyomo.environ as pyo
import pytest
from layer.small_models import (
    TAN,
    assert_atoms,
    close,
    minimax,
    moment_model,
    tan_model,
    tangent_model,
    tube,
)
from pyomo.contrib.solver.common.factory import SolverFactory
from pyomo.contrib.solver.common.results import SolutionStatus, TerminationCondition
from pyomo.contrib.solver.common.util import NoOptimalSolutionError

import pyomo_sip as sip

FACTORIES = pytest.mark.parametrize("factory", [pyo.SolverFactory, SolverFactory], ids=["legacy", "new"])
LENIENT = {"raise_exception_on_nonoptimal_result": False}


@FACTORIES
def test_it_solves_and_loads(factory):
    m, solver = tan_model(), factory("sip")
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    assert solver.available()
    results = solver.solve(m)
    pyo.assert_optimal_termination(results)
    assert pyo.value(m.cost) == close(TAN)
    assert not m.x[0].stale
    assert_atoms(m.dual[m.above], [1 / 3, 1], [3 / 4, 1 / 4])


@FACTORIES
def test_it_is_a_context_manager_and_loads_measures(factory):
    m = moment_model(sip.Interval(0, 1), lambda t: t**2, [1, 0.3])
    with factory("sip") as solver:
        solver.solve(m)
    assert_atoms(m.mu.atoms, [0, 1], [0.7, 0.3])


@pytest.mark.parametrize(("build", "value"), [(tan_model, TAN), (tangent_model, math.exp(0.5))])
def test_legacy_results_carry_the_bracket_and_print(build, value):
    results = pyo.SolverFactory("sip").solve(build())
    assert results.solver.status == pyo.SolverStatus.ok
    assert (results.problem.lower_bound, results.problem.upper_bound) == close((value, value))
    assert results.objective == close(value)
    stream = io.StringIO()
    results.write(ostream=stream)
    assert "optimal" in stream.getvalue()
    assert "optimal" in str(results)


@pytest.mark.parametrize(
    ("build", "options", "legacy", "new"),
    [
        (lambda: tube(0.1), {}, "infeasible", "provenInfeasible"),
        (lambda: tangent_model(3), {}, "unbounded", "unbounded"),
        (tan_model, {"method": "grid", "points": 5}, "maxIterations", "iterationLimit"),
        (tan_model, {"time_limit": 0}, "maxTimeLimit", "maxTimeLimit"),
    ],
)
@pytest.mark.parametrize("load", [False, True])
def test_other_outcomes_are_not_optimal(build, options, legacy, new, load):
    results = pyo.SolverFactory("sip").solve(build(), load_solutions=load, **options)
    assert results.solver.termination_condition == getattr(pyo.TerminationCondition, legacy)
    assert not pyo.check_optimal_termination(results)
    results = SolverFactory("sip").solve(build(), load_solutions=load, **options, **LENIENT)
    assert results.termination_condition == getattr(TerminationCondition, new)
    with pytest.raises(RuntimeError):
        pyo.assert_optimal_termination(results)
    with pytest.raises(NoOptimalSolutionError):
        SolverFactory("sip").solve(build(), **options)


def test_legacy_solutions_are_loaded_on_request():
    m = tan_model()
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    results = pyo.SolverFactory("sip").solve(m, load_solutions=False)
    assert m.x[0].value is None
    assert not m.dual
    m.solutions.load_from(results)
    assert pyo.value(m.cost) == close(TAN)
    assert_atoms(m.dual[m.above], [1 / 3, 1], [3 / 4, 1 / 4])


def test_legacy_measures_are_loaded_on_request():
    m = moment_model(sip.Interval(0, 1), lambda t: t**2, [1, 0.3])
    results = pyo.SolverFactory("sip").solve(m, load_solutions=False)
    assert m.mu.atoms is None
    m.solutions.load_from(results)
    assert pyo.value(m.cost) == close(0.3)


def test_the_new_solution_loader():
    m = tangent_model()
    results = SolverFactory("sip").solve(m, load_solutions=False)
    assert results.solution_status == SolutionStatus.optimal
    assert (results.incumbent_objective, results.objective_bound) == close((math.exp(0.5),) * 2)
    assert m.b.value is None
    loader = results.solution_loader
    assert loader.get_vars([m.b])[m.b] == close(math.exp(0.5))
    assert_atoms(loader.get_duals()[m.below], [0.5], [1])
    assert loader.get_reduced_costs()[m.b] == close(0)
    loader.load_vars()
    assert m.b.value == close(math.exp(0.5))


def test_options_by_every_legacy_route():
    coarse = {"method": "grid", "points": 5}
    kept = pyo.SolverFactory("sip")
    kept.options.update(coarse)
    for results in (
        pyo.SolverFactory("sip").solve(tan_model(), options=coarse),
        pyo.SolverFactory("sip").solve(tan_model(), **coarse),
        pyo.SolverFactory("sip", options=coarse).solve(tan_model()),
        kept.solve(tan_model()),
        kept.solve(tan_model()),
    ):
        assert results.status == "limit"
    assert kept.solve(tan_model(), options={"method": "exchange", "points": None}).status == "optimal"


def test_options_by_every_new_route():
    coarse = {"method": "grid", "points": 5}
    kept = SolverFactory("sip")
    kept.config.method, kept.config.points = "grid", 5
    for results in (
        SolverFactory("sip").solve(tan_model(), solver_options=coarse, **LENIENT),
        SolverFactory("sip", **coarse).solve(tan_model(), **LENIENT),
        kept.solve(tan_model(), **LENIENT),
    ):
        assert results.extra_info.result.status == "limit"


def test_one_calls_options_do_not_reach_the_next():
    solver = pyo.SolverFactory("sip")
    assert solver.solve(tan_model(), timelimit=0, options={"method": "grid", "points": 5}).status == "limit"
    pyo.assert_optimal_termination(solver.solve(tan_model()))


def test_pyomos_usual_keywords_are_accepted():
    keywords = {"symbolic_solver_labels": True, "keepfiles": False, "logfile": None, "solnfile": None}
    pyo.assert_optimal_termination(pyo.SolverFactory("sip").solve(tan_model(), **keywords))


@FACTORIES
def test_an_unknown_option_is_named(factory):
    with pytest.raises(sip.SipError, match="tolerance"):
        factory("sip").solve(tan_model(), solver_options={"tolerance": 1e-3})


SOLVES = pytest.mark.parametrize(
    "solve",
    [sip.solve, pyo.SolverFactory("sip").solve, SolverFactory("sip").solve],
    ids=["function", "legacy", "new"],
)


@SOLVES
@pytest.mark.parametrize("backend", ["highs", "clarabel", "appsi_highs"])
def test_silence_without_tee(solve, backend, capfd, caplog):
    solve(tan_model(), backend=backend)
    assert capfd.readouterr() == ("", "")
    assert not caplog.records


@SOLVES
def test_tee_prints_a_line_per_round(solve, capfd):
    rounds = len(sip.solve(tan_model()).history)
    solve(tan_model(), tee=True)
    numbers = [line.split()[0] for line in capfd.readouterr().out.splitlines() if line.split()[0].isdigit()]
    assert numbers == [str(k + 1) for k in range(rounds)]


def test_tee_prints_each_round_as_it_happens():
    stream, seen = io.StringIO(), set()

    def runge(t):
        seen.add(stream.getvalue().count("\n"))
        return 1 / (1 + 25 * t**2)

    m = minimax(sip.Interval(-1, 1), sip.Function(runge), 10)
    rounds = len(sip.solve(m, tee=stream).history)
    assert rounds >= 1
    assert set(range(1, rounds + 2)) <= seen  # The function was called again after each line.
