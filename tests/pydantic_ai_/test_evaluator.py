"""A rubric in a pydantic-evals data set."""

import pytest
from pydantic_ai import Agent
from pydantic_evals import Case, Dataset
from pydantic_evals.reporting import EvaluationReportAdapter

from rubricgate import Anchored, Criterion, Rubric, RubricError, checks
from rubricgate.integrations.pydantic_ai import RubricEvaluator

from .models import Script
from .support import GOOD, Answer, gate_of

pytestmark = pytest.mark.anyio

RUBRIC = Rubric(
    [
        Criterion("brief", 0.75, checks.word_count(max=3)),
        Criterion("covers", 0.25, checks.contains(["shipped", "today"], partial=True)),
        Criterion("private", 0, checks.no_pii(), required=True),
    ],
    name="reply",
)


async def report_on(rubric, *cases, task=lambda inputs: inputs, **options):
    data = Dataset(name="desk", cases=cases, evaluators=[RubricEvaluator(rubric, **options)])
    return await data.evaluate(task, progress=False)


def values(results):
    return {name: result.value for name, result in results.items()}


async def test_it_reports_the_rubrics_own_score_and_each_criterion():
    [case] = (await report_on(RUBRIC, Case(inputs=GOOD))).cases

    assert values(case.scores) == {
        "reply": RUBRIC.score(GOOD).score,
        "reply.brief": 1,
        "reply.covers": 0.5,
    }
    assert "today" in case.scores["reply.covers"].reason
    assert values(case.assertions) == {"reply.private": True}


async def test_a_veto_is_a_failed_assertion():
    [case] = (await report_on(RUBRIC, Case(inputs="ask kim@example.org"))).cases

    assert values(case.assertions) == {"reply.private": False}
    assert case.scores["reply"].reason == "vetoed"


async def test_an_output_that_could_not_be_scored_is_a_failure_and_moves_no_average():
    rubric = Rubric([Criterion("inverse", 1, lambda output, _: 1 / output)])

    report = await report_on(rubric, Case(inputs=2), Case(inputs=0))

    [failure] = report.cases[1].evaluator_failures
    assert "'inverse' could not be scored" in failure.error_message
    assert report.averages().scores["rubric"] == 0.5


async def test_checks_get_the_case_as_context():
    seen = []
    rubric = Rubric([Criterion("sees", 1, lambda _, context: seen.append(dict(context)) or True)])
    case = Case(inputs=Answer(text="Well?"), expected_output=GOOD, metadata={"order": "A17"})

    await report_on(rubric, case, context=lambda keys: {"prompt": keys["text"]})

    assert seen == [
        {
            "inputs": Answer(text="Well?"),
            "metadata": {"order": "A17"},
            "expected": GOOD,
            "expected_output": GOOD,
            "text": "Well?",
            "order": "A17",
            "prompt": "Well?",
        }
    ]


async def test_a_task_may_return_a_run_result_and_the_rubric_may_have_a_judge():
    async def judge(request):
        return {"kind": (3, f"{request.context['prompt']} {request.output}")}

    async def task(prompt):
        return await Agent(Script(GOOD).model).run(prompt)

    rubric = Rubric([Criterion("kind", 1, Anchored({1: "rude", 5: "warm"}))], judge=judge)
    [case] = (await report_on(rubric, Case(inputs="Well?"), task=task)).cases

    kind = case.scores["rubric.kind"]
    assert (kind.value, kind.reason) == (0.5, f"Well? {GOOD}")


async def test_a_report_can_be_saved_and_names_the_rubrics_fingerprint():
    report = await report_on(RUBRIC, Case(inputs=GOOD))

    assert RUBRIC.fingerprint in EvaluationReportAdapter.dump_json(report).decode()


def test_a_gate_in_place_of_a_rubric_is_refused():
    with pytest.raises(RubricError, match=r"write gate\.rubric"):
        RubricEvaluator(gate_of())
