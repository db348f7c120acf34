"""What is scored in the real objects of each framework and SDK."""

from types import SimpleNamespace

import pytest
from anthropic import types as anthropic
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from openai.types import responses
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

from rubricgate import Accept, Criterion, Fallback, Gate, Retry, Rubric, checks
from rubricgate.testing import ScriptedAgent

gate = Gate(Rubric([("ok", 1, lambda output, context: output == "ok")]), {1: Accept()})
CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
TEXT, THOUGHT = {"type": "text", "text": "ok"}, {"type": "thinking", "thinking": "hm"}
USE = {"type": "tool_use", "id": "1", "name": "f", "input": {}}


def completion(**message):
    return ChatCompletion.construct(object="chat.completion", choices=[{"message": message}])


def chunk(*deltas, ending=None):
    choices = [{"delta": delta, "finish_reason": ending} for delta in deltas]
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
        [
            chunk({"role": "assistant"}),
            chunk({"content": "o"}),
            chunk({"content": "k"}, ending="stop"),
        ],
        [chunk({"tool_calls": [CALL]}, ending="tool_calls"), chunk()],
        [
            responses.ResponseCreatedEvent.construct(type="response.created"),
            responses.ResponseTextDeltaEvent.construct(
                type="response.output_text.delta", delta="ok"
            ),
            responses.ResponseCompletedEvent.construct(
                type="response.completed", response={"status": "completed"}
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


def ended(reason, **message):
    choice = {"message": message, "finish_reason": reason}
    return ChatCompletion.construct(object="chat.completion", choices=[choice])


HALVES = [
    ended("length", content="ok"),
    ended("content_filter", content="ok"),
    ended("length", content=None, tool_calls=[CALL]),
]


@pytest.mark.parametrize("half", HALVES)
def test_a_reply_that_was_cut_off_is_a_failed_attempt(half):
    agent = ScriptedAgent(half, ended("stop", content="ok"))
    retrying = Gate(gate.rubric, {1: Accept(), 0.5: Retry(1)})
    assert retrying.run(agent).attempt.number == 2
    assert "cut off" in agent.feedback[1]
    assert Gate(gate.rubric, {0: Accept()}).decide(half).reason == "the reply was cut off"
    assert Gate(gate.rubric, {1: Accept()}, accept_truncated=True).decide(half).output is half


def test_neither_best_of_n_nor_a_fallback_delivers_half_a_reply():
    best = Gate(gate.rubric, {1: Accept(), 0: Retry(1, then=Accept())})
    assert best.run(ScriptedAgent("poor", HALVES[0])).output == "poor"
    second_model = Gate(gate.rubric, {1: Accept(), 0: Fallback(using=lambda _: HALVES[0])})
    assert second_model.decide("poor").action == "reject"


def test_a_stream_that_ends_before_its_last_event_is_a_failed_attempt():
    assert gate.run(lambda: iter([chunk({"content": "ok"})])).reason == "the reply was cut off"


HISTORY = {"messages": [{"role": "user", "content": "I am Kim@example.org"}]}
STRANGER = {"messages": [{"role": "user", "content": "Who runs the shop?"}]}
LOOP = {"messages": [*STRANGER["messages"], {"role": "assistant", "tool_calls": [CALL]}]}
FORCED = HISTORY | {"request": {"tool_choice": {"type": "tool", "name": "f"}}}
LEAKING = USE | {"input": {"text": "Ask kim@example.org"}}


@pytest.mark.parametrize(
    ("field", "context", "action"),
    [
        ("text", HISTORY, "reject"),
        ("reply", {}, "reject"),
        (None, FORCED, "reject"),
        (None, {"question": "Who?"}, "reject"),
        (None, {"question": "Who?", "passages": ["Kim is kim@example.org."]}, "reject"),
        (None, STRANGER, "reject"),
        ("reply", HISTORY, "accept"),
        (None, LOOP, "accept"),
        (None, {"ids": [1, None], "tools": [print], **HISTORY}, "accept"),
        (None, HISTORY | {"tools": [{}, {}], "tool_choice": "required"}, "accept"),
        (None, {"self": SimpleNamespace(history=HISTORY["messages"])}, "accept"),
    ],
)
def test_a_tool_call_is_scored_where_it_stands_for_the_answer(field, context, action):
    private = Gate(Rubric([Criterion("p", 1, checks.no_pii(), field=field)]), {1: Accept()})
    assert private.decide(claude(LEAKING), context).action == action


def test_text_beside_a_call_does_not_hide_its_arguments():
    private = Gate(Rubric([("p", 1, checks.no_pii())]), {1: Accept()})
    assert private.decide(claude(TEXT, LEAKING), STRANGER).action == "reject"
    assert private.decide(claude(TEXT, LEAKING), HISTORY).result.response == "ok"


@pytest.mark.parametrize(
    ("check", "action"),
    [
        (lambda output, context: "kim" not in output, "reject"),
        (lambda output, context: "Dear" in output, "accept"),
        (checks.word_count(min=9), "accept"),
    ],
)
def test_a_step_is_stopped_for_what_it_holds_and_not_for_what_it_lacks(check, action):
    strict = Gate(Rubric([Criterion("it", 1, check, required=True)]), {1: Accept()})
    assert strict.decide(claude(LEAKING)).action == action


def test_a_response_that_says_its_call_was_forced_is_scored():
    reply = response({"type": "function_call", "name": "f", "arguments": "{}", "call_id": "1"})
    assert gate.decide(reply, HISTORY).action == "accept"
    reply.tool_choice, reply.tools = "required", [{"type": "function", "name": "f"}]
    assert gate.decide(reply, HISTORY).action == "reject"


def test_a_live_stream_holds_a_call_until_it_is_scored():
    call = CALL | {"index": 0, "function": {"name": "f", "arguments": '{"to": "kim@example.org"}'}}

    @Gate(Rubric([("p", 1, checks.no_pii())]), {1: Accept(), 0: Fallback("no")}).live
    def reply():
        yield chunk({"tool_calls": [call]})
        yield chunk({}, ending="tool_calls")

    assert list(reply()) == ["no"]


def test_an_agents_live_stream_goes_on_after_a_call():
    read = []

    @Gate(Rubric([("p", 1, checks.no_pii())]), {1: Accept()}).live
    def reply():
        yield chunk({"tool_calls": [CALL | {"index": 0}]}, ending="tool_calls")
        for word in ["It ", "ships ", "on ", "Friday."]:
            read.append(word)
            yield chunk({"content": word})

    next(reply())
    assert read == ["It "]


@pytest.mark.parametrize(
    "reply",
    [
        completion(content="ok"),
        response({"type": "message", "content": [{"type": "output_text", "text": "ok"}]}),
        claude(TEXT),
    ],
)
def test_a_reply_as_json_is_read_like_its_object(reply):
    assert gate.decide(reply.model_dump(warnings=False)).result.response == "ok"
