"""Recorded conversations, played live through each framework, get replay's verdicts and context."""

import asyncio
import inspect
import json
import os

import pytest

from rubricgate import Accept, Criterion, Gate, Retry, Rubric, analysis, capture, checks
from rubricgate.testing import Trial
from rubricgate.testing._conformance.harness import Say, ScriptedModel
from tests.adk_.conftest import THEIR_WARNINGS

from .test_one_rubric import driver  # noqa: F401

pytestmark = pytest.mark.filterwarnings(*THEIR_WARNINGS)

EVERY = int(os.environ.get("RUBRICGATE_TEST_EVERY", "25"))
KEYS = ("prompt", "user_messages", "tool_history", "results", "sources", "tool_calls")
RULES = {
    "input": [checks.word_count(max=30)],
    "tool_call": [
        checks.called_tool("get_user_details", scope="conversation"),
        checks.tool_call_count("get_reservation_details", max=1),
    ],
    "tool_result": [checks.no_pii()],
    "output": [checks.numbers_grounded("sources"), checks.word_count(max=80)],
}


def shadow_gates(seen):
    def note(output, context):
        said = [each for each in context["messages"] if each["role"] != "tool"]
        seen.append([output, context.get("tool"), said, *(context[key] for key in KEYS)])
        return True

    def gate(stage, rules):
        criteria = [Criterion(f"rule_{n}", 1, rule) for n, rule in enumerate([*rules, note])]
        policy = {1: Accept(), 0: Retry(1)} if stage == "output" else {1: Accept()}
        return Gate(Rubric(criteria, name=stage, normalize=True), policy, stage=stage, shadow=True)

    return [gate(stage, rules) for stage, rules in RULES.items()]


def playable(messages):
    """Up to the last answer, with ids of our own, since ADK tells its calls apart by id."""
    end = max(
        at for at, m in enumerate(messages) if m["role"] == "assistant" and not m.get("tool_calls")
    )
    messages = [m for m in messages[: end + 1] if m["role"] != "system"]
    for at, message in enumerate(messages):
        for call in message.get("tool_calls") or ():
            call["id"] = messages[at + 1]["tool_call_id"] = f"call_{at}"
    return messages


def script_of(messages):
    for message in (each for each in messages if each["role"] == "assistant"):
        made = message.get("tool_calls") or []
        calls = [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in made]
        yield Say(message["content"] or "", calls, call_id=made[0]["id"] if made else None)


def recorded_tool(name, arguments, results):
    def tool(*args, **kwargs):
        """Give the recorded result."""
        return next(results)

    kinds = {key: float if type(value) is int else type(value) for key, value in arguments.items()}
    tool.__name__ = tool.__qualname__ = name
    tool.__annotations__ = kinds | {"return": str}
    named = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(key, named, annotation=kind) for key, kind in kinds.items()]
    tool.__signature__ = inspect.Signature(parameters, return_annotation=str)
    return tool


def play(driver, messages, gates):  # noqa: F811
    script = list(script_of(messages))
    results = iter([each["content"] for each in messages if each["role"] == "tool"])
    called = dict(call for say in script for call in say.calls)
    tools = [recorded_tool(name, arguments, results) for name, arguments in called.items()]
    model = ScriptedModel(is_typed=False, tool_names=called)
    model.script = script
    trial = Trial(model.url, str, tools, [{"gate": g, "stage": g.stage} for g in gates])
    trial.show = lambda thing: thing

    async def converse():
        for message in messages:
            if message["role"] == "user":
                trial.prompt = message["content"]
                await driver(trial)

    try:
        with capture() as decisions:
            asyncio.run(converse())
    finally:
        model.close()
    return decisions


@pytest.mark.parametrize("row", range(0, 100, EVERY))
def test_a_live_run_gets_the_verdicts_and_context_of_replay(driver, row, public_data, tmp_path):  # noqa: F811
    lines = (public_data / "airline.jsonl").read_text("utf-8").splitlines()
    messages = playable(json.loads(lines[row])["messages"])
    live, replayed, rows = [], [], tmp_path / "rows.jsonl"

    decisions = play(driver, messages, shadow_gates(live))
    analysis.replay(shadow_gates(replayed), [{"messages": messages}], output=rows, concurrency=1)

    for one, other in zip(live, replayed, strict=True):
        assert one == other
    verdicts = [json.loads(line) for line in rows.read_text("utf-8").splitlines()]
    assert [(each.gate, each.action, each.result.score) for each in decisions] == [
        (each["gate"], each["action"], each["score"]) for each in verdicts
    ]
    assert {each.action for each in decisions} > {"accept"}
