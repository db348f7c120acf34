import asyncio
import json

import pytest

from rubricgate import Criterion, Outcome, Rubric
from rubricgate._conversation.context import Sources, sources_in
from rubricgate._scoring.sharing import judge_context, ticket_context


@pytest.mark.parametrize(
    ("field", "output", "status", "value"),
    [
        ("items.*.mark", {"items": [{"mark": 1}, {"mark": 0.25}]}, "failed", 0.25),
        ("items.*.mark", {"items": []}, "passed", True),
        ("items.*.mark", {"items": [{"mark": 1}, {}]}, "failed", False),
        ("refund?.mark", {"refund": None}, "passed", True),
        ("refund?.mark", {}, "passed", True),
        ("refund?.mark", {"refund": {}}, "failed", False),
        ("refund?.mark", "unparsed text", "failed", False),
    ],
)
def test_wildcard_and_optional_steps(field, output, status, value):
    rubric = Rubric([Criterion("c", 1, lambda part, context: part, field=field)])
    result = rubric.score(output).criteria["c"]
    assert (result.status, result.value) == (status, value)


def test_an_async_check_of_every_element_gives_the_lowest_mark():
    async def as_given(part, context):
        return 1 / part

    rubric = Rubric([Criterion("c", 1, as_given, field="*")])
    assert asyncio.run(rubric.ascore([1, 4, 2])).score == rubric.score([1, 4, 2]).score == 0.25
    assert rubric.score([1, 0, 2]).criteria["c"].status == "error"


def test_spans_and_a_default_pass_mark_reach_the_result():
    def check(output, context):
        return Outcome(0.6, "weak", spans=[[0, 2]])

    check.default_pass_at = 0.5
    result = Rubric([("c", 1, check)]).score("text").criteria["c"]
    assert (result.status, result.spans) == ("passed", ((0, 2),))


def test_a_context_with_back_references_stays_small_and_whole():
    team, site = {"members": []}, {"staff": []}
    people = [{"name": f"person {n}", "team": team, "site": site} for n in range(300)]
    team["members"] += people
    site["staff"] += people
    copied = ticket_context({"people": people}, None)
    assert [person["name"] for person in copied["people"]] == [p["name"] for p in people]
    assert len(json.dumps(copied)) < 100_000


def test_a_judge_sees_the_standard_sources_only_on_request():
    context = {"sources": Sources(["a"])}
    assert judge_context(context, None) == {}
    assert (
        judge_context(context, ["sources"])
        == judge_context({"sources": ["a"]}, None)
        == {"sources": ["a"]}
    )
    assert type(ticket_context(context, None)["sources"]) is Sources


def test_sources_hold_tool_results_and_nothing_that_the_model_wrote():
    block = {"type": "tool_result", "tool_use_id": "t7", "content": [{"type": "text", "text": "b"}]}
    messages = [
        {"role": "assistant", "content": "invented"},
        {"role": "tool", "tool_call_id": "call_x7Q", "content": "a"},
        {"role": "user", "content": [block, block | {"is_error": True, "content": "echo"}]},
    ]
    assert sources_in(messages) == ["a", "b"]
