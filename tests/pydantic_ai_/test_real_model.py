"""The capability over HTTP with a real model. Nothing here depends on what the model says."""

import json
import runpy
from pathlib import Path
from typing import Literal

import pytest
from openai import AsyncOpenAI, DefaultAsyncHttpxClient
from pydantic import BaseModel
from pydantic_ai import Agent, NativeOutput
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from rubricgate import Fallback, Outcome, Retry, capture
from rubricgate.integrations.pydantic_ai import GateCapability

from .support import ADVICE, gate_of


class Colour(BaseModel):
    name: Literal["red", "blue"]


@pytest.fixture
def sent():
    return []


@pytest.fixture
async def model(model_url, sent):
    async def note(request):
        sent.append(json.loads(request.content))

    http = DefaultAsyncHttpxClient(event_hooks={"request": [note]})
    async with AsyncOpenAI(base_url=model_url, api_key="none", http_client=http) as client:
        settings = {"max_tokens": 24, "temperature": 0}
        yield OpenAIChatModel(
            "tiny", provider=OpenAIProvider(openai_client=client), settings=settings
        )


async def outputs_and_result(agent, streamed):
    prompt = "What colour is the sky?"
    if not streamed:
        result = await agent.run(prompt)
        return [result.output], result
    async with agent.run_stream(prompt) as result:
        return [output async for output in result.stream_output(debounce_by=None)], result


@pytest.mark.anyio
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("output_type", [str, NativeOutput(Colour)], ids=["text", "typed"])
async def test_a_retry_reaches_the_model_and_only_its_answer_gets_out(
    model, sent, output_type, streamed
):
    gate = gate_of(Retry(1), lambda *_: Outcome(len(sent) == 2, ADVICE), accept_truncated=True)
    agent = Agent(
        model,
        output_type=output_type,
        instructions="Be brief.",
        capabilities=[GateCapability(gate)],
    )

    with capture() as decisions:
        outputs, result = await outputs_and_result(agent, streamed)

    [decision] = decisions
    assert (decision.action, decision.attempt.number) == ("accept", 2)
    assert outputs
    assert all(output == decision.output for output in outputs)
    assert (len(result.all_messages()), result.usage.requests) == (2, 2)
    assert result.usage.input_tokens > result.response.usage.input_tokens > 0
    first, second = sent
    instructions, prompt, draft, *_, feedback = second["messages"]
    assert [instructions, prompt] == first["messages"]
    assert (draft["role"], feedback["role"]) == ("assistant", "user")
    assert ADVICE in str(feedback["content"])
    assert first.get("stream", False) is second.get("stream", False) is streamed


@pytest.mark.anyio
@pytest.mark.parametrize("streamed", [False, True])
async def test_a_fallback_replaces_the_answer_in_the_stream_and_the_history(model, streamed):
    gate = gate_of(Fallback("n/a"), check=lambda *_: False)
    agent = Agent(model, capabilities=[GateCapability(gate)])

    outputs, result = await outputs_and_result(agent, streamed)

    assert {*outputs, result.all_messages()[-1].text} == {"n/a"}


def test_the_example_prints_only_what_its_gate_released(model_url, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_BASE_URL", model_url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.setenv("RUBRICGATE_MODEL", "tiny")

    with capture() as decisions:
        example = Path(__file__).parents[2] / "examples" / "pydantic_ai_agent.py"
        runpy.run_path(str(example), run_name="__main__")

    [decision] = decisions
    assert all(attempt.result.complete for attempt in decision.attempts)
    assert capsys.readouterr().out.startswith(f"{decision.output}\n\n{decision.action} on attempt")
    assert "postnord" in decision.output.lower() or decision.action == "fallback"


def test_the_refund_example_pays_only_what_its_gate_cleared(
    model_url, monkeypatch, capsys, tmp_path
):
    monkeypatch.setenv("OPENAI_BASE_URL", model_url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.setenv("RUBRICGATE_MODEL", "tiny")
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "refund_pydantic_ai.py"))

    with capture() as decisions:
        example["main"]("case-1", "Please refund order 1042.")

    printed = capsys.readouterr().out
    assert printed.strip()
    assert printed.count("Refunded ") == sum(d.action == "accept" for d in decisions)
