"""A quick, seeded sample of the planted problems; and that the judge can tell a false claim."""

from dataclasses import replace

import pyomo.environ as pyo
import pytest
from planted.families import FAMILIES
from planted.judge import build, drawn, false_claims, judge

import pyomo_sip as sip


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("heavy", [False, True])
def test_planted_answers_are_found_however_the_model_is_written(family, heavy):
    records = [judge(*drawn(f"{family}-{heavy}", number, [family], heavy), 60) for number in range(2)]
    assert [record["verdict"] for record in records] == ["right"] * 2, records


def test_the_judge_sees_a_wrong_status_bracket_or_point():
    problem = build("poly", "judged", [])
    result = sip.solve(problem.m)
    assert list(false_claims(problem, result)) == []
    assert "but it is optimal" in next(false_claims(problem, replace(result, status="infeasible")))
    assert "misses" in next(false_claims(problem, replace(result, lower=result.lower + 1e-7)))
    next(problem.m.component_data_objects(pyo.Var)).value -= 1e-6
    assert "violates" in next(false_claims(problem, result))
