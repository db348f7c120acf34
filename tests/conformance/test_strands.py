"""The public suite on the guide's Strands adapter, through Strands' own OpenAI model class."""

import asyncio
import re
import runpy
import textwrap
from pathlib import Path
from types import SimpleNamespace

import openai
import pytest

from rubricgate import (
    Accept,
    Criterion,
    Escalate,
    Fallback,
    Gate,
    Reject,
    Retry,
    Review,
    Rubric,
    RubricError,
    capture,
    checks,
)
from rubricgate.integrations.kit import GateHook
from rubricgate.store import Store
from rubricgate.testing import Paused, Trial, conformance_cases
from rubricgate.testing._conformance import harness as scripted
from rubricgate.testing._conformance.harness import Say

strands = pytest.importorskip("strands")

from strands.models.openai import OpenAIModel  # noqa: E402
from strands.models.openai_responses import OpenAIResponsesModel  # noqa: E402
from strands.types.agent import ConcurrentInvocationMode  # noqa: E402
from strands.types.exceptions import EventLoopException  # noqa: E402

ADAPTER = Path(__file__).parents[2] / "examples" / "strands_adapter.py"
GUIDE = ADAPTER.parents[1] / "docs" / "add-a-framework.md"
add_gates = runpy.run_path(str(ADAPTER))["add_gates"]


def agent_for(trial, client):
    # Always name the model: Strands' default is Bedrock, which looks for AWS credentials.
    agent = strands.Agent(
        OpenAIModel(client=client, model_id="scripted"),
        tools=[strands.tool(tool) for tool in trial.tools],
        structured_output_model=None if trial.output_type is str else trial.output_type,
        callback_handler=None,
    )
    add_gates(agent, *(GateHook(**hook) for hook in trial.hooks))
    return agent


def client_for(trial):
    http = openai.DefaultAsyncHttpxClient(verify=False)  # Loading certificates is slow.
    return openai.AsyncOpenAI(
        base_url=trial.base_url, api_key="none", max_retries=0, http_client=http
    )


async def drive(trial, prompt, saved):
    async with client_for(trial) as client:
        agent = agent_for(trial, client)
        if saved:
            agent.load_snapshot(saved)
        try:
            result = [trial.show(event) async for event in agent.stream_async(prompt)][-1]["result"]
        except EventLoopException as error:
            raise error.original_exception from None
        finally:
            trial.state["saved"] = saved = trial.show(agent.take_snapshot(preset="session"))
    if result.interrupts:
        go_on = [
            {"interruptResponse": {"interruptId": each.id, "response": "go on"}}
            for each in result.interrupts
        ]
        return Paused(lambda: drive(trial, go_on, saved))
    return result.structured_output or str(result).removesuffix("\n")


async def streamed(trial):
    return await drive(trial, trial.prompt, trial.state.get("saved"))


@pytest.mark.parametrize("case", conformance_cases(streamed), ids=str)
def test_the_strands_adapter_conforms(case):
    case.run()


def test_the_guide_quotes_the_adapter_as_it_is():
    source = ADAPTER.read_text("utf-8")
    excerpts = re.findall(r"```py\n(.*?)```", GUIDE.read_text("utf-8"), re.S)
    assert excerpts
    for excerpt in excerpts:
        assert any(textwrap.indent(excerpt, " " * n) in source for n in (0, 4, 8)), excerpt


def test_the_guides_driver_passes_its_cases(monkeypatch):
    monkeypatch.syspath_prepend(ADAPTER.parent)
    [code] = re.findall(r'```py title=".*?"\n(.*?)```', GUIDE.read_text("utf-8"), re.S)
    exec(code, page := {})
    assert page["CASES"]
    for case in page["CASES"]:
        case.run()


LOOKUP = Say(calls=[("lookup", {"order": "A17"})])


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(scripted.ThreadingHTTPServer, "request_queue_size", 64)  # For a burst.
    served = scripted.ScriptedModel(is_typed=False, tool_names=["lookup"])
    yield served
    served.close()


def gate_of(check, otherwise, **options):
    return Gate(Rubric([Criterion("good", 1, check)]), {1: Accept(), 0: otherwise}, **options)


def plain_agent(url, **options):
    client = {"base_url": url, "api_key": "none", "max_retries": 0}
    model = OpenAIModel(client_args=client, model_id="any", params={"max_tokens": 20})
    return strands.Agent(model, callback_handler=None, **options)


def lookup(order: str) -> str:
    """Look up an order."""
    return f"{order} has left."


def test_a_sync_call_gives_checks_this_turns_tool_calls(model):
    model.script, seen = [LOOKUP, Say("It left."), Say("Bye.")], []
    agent = plain_agent(model.url, tools=[strands.tool(lookup)])
    add_gates(agent, GateHook(gate_of(lambda _, context: not seen.append(context), Reject())))

    assert [str(agent(prompt)) for prompt in ("Where?", "Thanks.")] == ["It left.\n", "Bye.\n"]
    [call] = seen[0]["tool_calls"]
    assert (call["name"], call["args"]) == ("lookup", {"order": "A17"})
    assert seen[0]["tool_results"] == [
        {"name": "lookup", "content": "A17 has left.", "id": call["id"]}
    ]
    assert [each["role"] for each in seen[0]["messages"]] == ["user", "tool"]
    assert (seen[1]["prompt"], seen[1]["tool_calls"]) == ("Thanks.", [])


def test_a_repeated_call_id_does_not_find_another_conversations_review(
    model, monkeypatch, tmp_path
):
    monkeypatch.setattr(scripted, "uuid4", lambda: SimpleNamespace(hex="0"))
    model.script = [LOOKUP]
    with Store(tmp_path / "gate.db") as store:
        gate = gate_of(checks.excludes(["left"]), Escalate(), store=store)
        for _ in range(2):
            trial = Trial(model.url, str, [lookup], [{"gate": gate, "stage": "tool_result"}], "Hi")
            assert isinstance(asyncio.run(streamed(trial)), Paused)
            [ticket] = store.tickets()
            store.resolve(ticket.id, Review.reject())


def test_a_direct_tool_call_is_gated_and_does_not_pause(model, tmp_path):
    with Store(tmp_path / "gate.db") as store:
        gate = gate_of(lambda arguments, _: arguments["order"] == "A17", Escalate(), store=store)
        agent = plain_agent(model.url, tools=[strands.tool(lookup)])
        add_gates(agent, GateHook(gate, stage="tool_call"))

        assert agent.tool.lookup(order="A17")["content"] == [{"text": "A17 has left."}]
        assert "did not run" in agent.tool.lookup(order="B2")["content"][0]["text"]
        assert [ticket.output for ticket in store.tickets()] == [{"order": "B2"}]


def test_agents_that_share_a_gate_keep_their_own_retry_counts(model):
    model.script = [Say("No idea.")]
    hook = {"gate": gate_of(checks.contains("left"), Retry(1, then=Fallback("Soon.")))}

    async def burst():
        trials = [Trial(model.url, str, [], [hook], "Where?") for _ in range(20)]
        return await asyncio.gather(*map(streamed, trials))

    assert asyncio.run(burst()) == ["Soon."] * 20
    assert len(model.requests) == 40


def test_agents_that_would_slip_past_the_gate_are_refused(model):
    hook = GateHook(gate_of(checks.not_blank(), Reject()))
    overlapping = ConcurrentInvocationMode.UNSAFE_REENTRANT
    with pytest.raises(RubricError, match="an agent for each run"):
        add_gates(plain_agent(model.url, concurrent_invocation_mode=overlapping), hook)

    client = {"base_url": model.url, "api_key": "none"}
    stateful = OpenAIResponsesModel(client_args=client, model_id="any", stateful=True)
    with pytest.raises(RubricError, match="stateful=False"):
        add_gates(strands.Agent(stateful), hook)


def test_a_real_models_answer_meets_the_rubric_or_is_replaced(model_url):
    agent = plain_agent(model_url)
    add_gates(
        agent, GateHook(gate_of(checks.contains("Paris"), Retry(1, then=Fallback("Ask me later."))))
    )

    with capture() as decisions:
        answer = str(agent("What is the capital of France?")).removesuffix("\n")

    [decision] = decisions
    assert answer == decision.output
    assert "paris" in answer.lower() if decision.action == "accept" else answer == "Ask me later."
    assert [message["content"] for message in agent.messages[1:]] == [[{"text": answer}]]
