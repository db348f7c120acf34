"""Conversations that stay valid, and free of drafts, through the providers' real clients."""

import hashlib
import json

import pytest
from anthropic import AsyncAnthropic
from pydantic_ai import Agent
from pydantic_ai.exceptions import ContentFilterError
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from rubricgate import (
    Accept,
    Criterion,
    Fallback,
    Gate,
    Retry,
    Rubric,
    RubricError,
    capture,
    checks,
)
from rubricgate.integrations.pydantic_ai import GateCapability
from tests.readers import wire

from .drivers import openai_provider
from .server import serving
from .support import BAD, GOOD, gate_of

pytestmark = pytest.mark.anyio

THINK, CALL = "think", "call"


def lookup() -> str:
    return "A17"


async def two_turns(model, otherwise, **settings):
    gated = GateCapability(gate_of(otherwise))
    agent = Agent(model, tools=[lookup], capabilities=[gated], model_settings=settings)
    first = await agent.run("Where?")
    await agent.run("Thanks.", message_history=first.all_messages())


class Claude:
    """Signs each thinking block over all that comes before it, and notes those that do not fit."""

    def __init__(self, turns):
        self.turns, self.misfits = list(turns), []

    def __call__(self, request):
        before, blocks = [], []
        for message in request["messages"]:
            for block in message["content"]:
                if block["type"] != "thinking":
                    before.append(block.get("text") or block["type"])
                elif block["signature"] != self.sign(before):
                    self.misfits.append(block)
        for item in self.turns.pop(0):
            if item == THINK:
                blocks.append(
                    {"type": "thinking", "thinking": "hm", "signature": self.sign(before)}
                )
            elif item == CALL:
                id = f"toolu_{len(self.turns)}"
                blocks.append({"type": "tool_use", "id": id, "name": "lookup", "input": {}})
                before.append("tool_use")
            else:
                blocks.append({"type": "text", "text": item})
                before.append(item)
        return wire.claude_message(*blocks, stop="tool_use" if item == CALL else "end_turn")

    @staticmethod
    def sign(before):
        return hashlib.sha256(json.dumps(before).encode()).hexdigest()


@pytest.mark.parametrize("show_draft", [True, False])
@pytest.mark.parametrize(
    "turns",
    [
        [[THINK, BAD], [THINK, GOOD]],
        [[THINK, BAD], [THINK, BAD], [THINK, GOOD]],
        [[THINK, BAD], [THINK, CALL], [THINK, GOOD]],
        [[THINK, BAD], [THINK, CALL], [THINK, BAD], [THINK, BAD]],
        [[THINK, "Let me look.", THINK, CALL], [THINK, GOOD]],
    ],
    ids=["a retry", "two", "feedback leads to a tool", "the first is best", "dropped text"],
)
async def test_claude_is_never_sent_a_thinking_block_that_it_would_refuse(turns, show_draft):
    claude = Claude([*turns, [THINK, GOOD]])

    with serving(claude) as (url, _):
        async with AsyncAnthropic(base_url=url, api_key="none", max_retries=0) as client:
            provider = AnthropicProvider(anthropic_client=client)
            model = AnthropicModel("claude-sonnet-5-5", provider=provider)
            await two_turns(model, Retry(2, then=Accept(), show_draft=show_draft), max_tokens=500)

    assert (claude.misfits, claude.turns) == ([], [])


class Responses:
    """Keeps each response with all that led to it, as `previous_response_id` recalls it."""

    def __init__(self, turns):
        self.turns, self.kept, self.read = list(turns), {None: ""}, []

    def __call__(self, request):
        id = f"resp_{len(self.kept)}"
        self.read.append(self.kept[request.get("previous_response_id")] + str(request["input"]))
        call = {"type": "function_call", "call_id": id, "name": "lookup", "arguments": "{}"}
        items = [call if item == CALL else wire.message_item(item) for item in self.turns.pop(0)]
        self.kept[id] = self.read[-1] + str(items)
        return wire.response(*items, id=id)


@pytest.mark.parametrize(
    "turns",
    [
        [[BAD], [GOOD]],
        [[BAD], [BAD]],
        [[BAD], [CALL], [GOOD]],
        [[BAD, CALL], [GOOD]],
    ],
    ids=["a retry", "a fallback", "feedback leads to a tool", "dropped text"],
)
async def test_no_draft_reaches_the_next_turn_through_previous_response_id(turns):
    server = Responses([*turns, [GOOD]])

    with serving(server) as (url, _):
        async with openai_provider(url) as provider:
            model = OpenAIResponsesModel("gpt-6.1-terra", provider=provider)
            retry = Retry(1, then=Fallback("Soon."))
            await two_turns(model, retry, openai_previous_response_id="auto")

    assert "Where?" in server.read[-1]
    assert "DRAFT" not in server.read[-1]


@pytest.mark.parametrize("on_the_model", [False, True])
async def test_a_conversation_that_the_server_keeps_is_refused(on_the_model):
    settings = {"openai_conversation_id": "conv_1"}

    with serving(Responses([[GOOD]])) as (url, requests):
        async with openai_provider(url) as provider:
            own = settings if on_the_model else None
            model = FallbackModel(OpenAIResponsesModel("m", provider=provider, settings=own))
            with pytest.raises(RubricError, match="openai_previous_response_id='auto'"):
                await two_turns(model, Retry(), **({} if own else settings))

    assert requests == []


async def answer_to(replies, gate):
    with serving(lambda _: replies.pop(0)) as (url, _):
        async with openai_provider(url) as provider:
            model = OpenAIChatModel("m", provider=provider)
            return (await Agent(model, capabilities=[GateCapability(gate)]).run("Well?")).output


@pytest.mark.parametrize(
    ("ending", "check"), [("refusal", checks.no_refusal()), ("length", checks.not_truncated())]
)
async def test_a_refusal_or_a_cut_reply_can_be_retried(ending, check):
    gate = Gate(Rubric([Criterion("whole", 1, check)]), {1: Accept(), 0: Retry(1)})
    replies = [wire.chat(["Take", " five"], ending, False), wire.chat([GOOD], "stop", False)]

    assert await answer_to(replies, gate) == GOOD


async def test_a_filtered_reply_could_not_be_scored():
    def filtered():
        return [wire.completion({"content": None}, finish="content_filter")]

    assert await answer_to(filtered(), gate_of(on_error=Fallback("n/a"))) == "n/a"
    with capture() as decisions, pytest.raises(ContentFilterError):
        await answer_to(filtered(), gate_of())
    assert [(d.action, d.result.complete) for d in decisions] == [("reject", False)]
