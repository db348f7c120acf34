"""What is scored in the real objects of each framework and SDK."""

import pytest
from anthropic import types as anthropic
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from openai.types import responses
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

from rubricgate import Accept, Gate, Rubric

gate = Gate(Rubric([("ok", 1, lambda output, context: output == "ok")]), {1: Accept()})
CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
TEXT, THOUGHT = {"type": "text", "text": "ok"}, {"type": "thinking", "thinking": "hm"}
USE = {"type": "tool_use", "id": "1", "name": "f", "input": {}}


def completion(**message):
    return ChatCompletion.construct(object="chat.completion", choices=[{"message": message}])


def chunk(*deltas):
    choices = [{"delta": delta} for delta in deltas]
    return ChatCompletionChunk.construct(object="chat.completion.chunk", choices=choices)


def response(item):
    return responses.Response.construct(object="response", output=[item])


def claude(*content):
    return anthropic.Message.construct(type="message", content=list(content), stop_reason=None)


@pytest.mark.parametrize(
    "returned",
    [
        AIMessage([THOUGHT, TEXT]),
        {"messages": [HumanMessage("q"), AIMessage("ok")]},
        {"messages": [AIMessage("other")], "structured_response": "ok"},
        completion(content="ok"),
        completion(content="ok", tool_calls=[CALL]),
        completion(content=None, refusal="ok"),
        response({"type": "message", "content": [{"type": "output_text", "text": "ok"}]}),
        claude(THOUGHT, TEXT),
    ],
)
def test_the_answer_is_scored_and_the_object_returned(returned):
    decision = gate.decide(returned)
    assert decision.result.response == "ok"
    assert decision.output is returned


def test_a_pydantic_ai_run_is_scored_by_its_output():
    assert gate(Agent(TestModel(custom_output_text="ok")).run_sync)("q").output == "ok"


@pytest.mark.parametrize(
    "returned",
    [
        AIMessage("", tool_calls=[{"name": "f", "args": {}, "id": "1"}]),
        completion(content=None, tool_calls=[CALL]),
        response({"type": "function_call", "name": "f", "arguments": "{}", "call_id": "1"}),
        claude(USE),
    ],
)
def test_a_turn_that_only_calls_tools_passes_unscored(returned, logs):
    assert gate.decide(returned).output is returned
    assert logs == []


@pytest.mark.parametrize(
    "returned",
    [AIMessage(""), completion(content=None), claude(), response({"type": "web_search_call"})],
)
def test_an_empty_answer_is_scored(returned):
    assert gate.decide(returned).action == "reject"


@pytest.mark.parametrize(
    "chunks",
    [
        [AIMessageChunk("o"), AIMessageChunk("k")],
        [chunk({"role": "assistant"}), chunk({"content": "o"}), chunk({"content": "k"}), chunk()],
        [chunk({"tool_calls": [CALL]}), chunk()],
        [
            responses.ResponseCreatedEvent.construct(type="response.created"),
            responses.ResponseTextDeltaEvent.construct(
                type="response.output_text.delta", delta="ok"
            ),
        ],
        [
            anthropic.RawContentBlockDeltaEvent.construct(
                type="content_block_delta", delta={"type": "text_delta", "text": "ok"}
            ),
            anthropic.RawMessageStopEvent(type="message_stop"),
        ],
    ],
)
def test_a_stream_of_sdk_chunks_is_scored_as_text_and_replayed_as_it_came(chunks):
    assert list(gate(lambda: iter(chunks))()) == chunks


class Reply(BaseModel):
    type: str = "message"
    content: str = "ok"
    output: str = "ok"


@pytest.mark.parametrize(
    "value", [Reply(), Reply(type="message_stop"), {"messages": ["ok"]}, {"content": "ok"}]
)
def test_a_structured_output_that_looks_alike_is_scored_as_it_is(value):
    assert gate.decide(value).result.response is value
