"""What is special to each SDK other than OpenAI's."""

import subprocess
import sys

import pytest
from pydantic import BaseModel

from rubricgate import checks, reply_text, tool_arguments
from rubricgate._conversation.tool_results import tool_result_text

from . import sdks, wire
from .gates import CLEAN, LEAK, gate_of, private, status_of
from .sdks import ASK

pytestmark = sdks.SDK_WARNINGS
ADDRESS = "".join(LEAK)


class Answer(BaseModel):
    text: str


def reason_of(decision):
    return decision.result.criteria["it"].reason


def claude(provider, reply):
    provider.say(reply)
    create = sdks.anthropic(provider.url).messages.create
    return lambda: create(**ASK, max_tokens=9, stream=isinstance(reply, wire.Events))


def gemini(provider, reply, **config):
    provider.say(reply)
    models = sdks.gemini(provider.url).models
    ask = models.generate_content_stream if isinstance(reply, list) else models.generate_content
    return lambda: ask(model="m", contents="q", config=config)


def test_a_paused_turn_passes_unscored(provider):
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    streamed = wire.claude_events(
        [search, {"type": "input_json_delta", "partial_json": "{}"}], stop="pause_turn"
    )
    for reply in wire.claude_message(search, stop="pause_turn"), streamed:
        decision = gate_of(checks.word_count(min=1)).run(claude(provider, reply))
        assert status_of(decision) == "skipped"


def test_a_refusal_with_no_text_fails(provider):
    ask = claude(provider, wire.claude_message(stop="refusal"))
    assert status_of(gate_of(checks.no_refusal()).run(ask)) == "failed"


def test_a_forced_call_is_scored_by_field(provider):
    gate = gate_of(checks.no_pii(), field="text", extract=tool_arguments)
    assert status_of(gate.run(claude(provider, wire.claude([], "tool_call", False)))) == "failed"


def test_a_gate_that_skips_every_call_warns_once(provider):
    ask = gate_of(checks.word_count(min=1))(claude(provider, wire.claude([], "tool_call", False)))
    with pytest.warns(UserWarning, match="tool_arguments") as caught:
        replies = [ask() for _ in range(6)]
    assert (len(caught), replies[-1].stop_reason) == (1, "tool_use")


def test_claudes_text_events_are_enough(provider):
    provider.say(wire.claude(LEAK, "stop", stream=True))
    manager = sdks.anthropic(provider.url).messages.stream(**ASK, max_tokens=9)
    assert "inside its `with`" in reason_of(private().decide(manager))
    events = (event for event in sdks.opened(manager) if event.type == "text")
    assert private().run(lambda: events).result.response == ADDRESS


def test_every_gemini_candidate_is_read_whole(provider):
    clean, leak = ([{"text": text} for text in texts] for texts in (["a ", "b ", "c"], LEAK))
    streamed = wire.Events(wire.gemini_reply([a], [b]) for a, b in zip(clean, leak, strict=True))
    for reply in wire.gemini_reply(clean, leak), streamed:
        assert private().run(gemini(provider, reply)).result.response == f"a b c\n\n{ADDRESS}"


@pytest.mark.parametrize(
    "reply",
    [
        {"promptFeedback": {"blockReason": "SAFETY"}},
        wire.gemini_reply([], finish="MALFORMED_FUNCTION_CALL"),
        wire.gemini_reply([], finish="OTHER"),
    ],
)
def test_a_blocked_or_broken_gemini_reply_cannot_be_scored(provider, reply):
    assert status_of(private().run(gemini(provider, reply))) == "error"


def test_geminis_parsed_output_is_scored(provider):
    reply = wire.gemini_reply([{"text": '{"text": "ok"}'}], finish="STOP")
    ask = gemini(provider, reply, response_schema=Answer, response_mime_type="application/json")
    assert private().run(ask).result.response == Answer(text="ok")


def test_extract_gives_checks_the_envelope(provider):
    ask = gemini(provider, wire.gemini(CLEAN, "stop", stream=False))
    gate = gate_of(lambda reply, _: reply.model_version == "m", extract=lambda reply: reply)
    assert gate.run(ask).action == "accept"


def test_what_a_providers_code_printed_is_scored(provider):
    printed = {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": ADDRESS}}
    reply = wire.gemini_reply([printed, {"text": "See above."}], finish="STOP")
    assert status_of(private().run(gemini(provider, reply))) == "failed"
    result = {"type": "bash_code_execution_result", "stdout": ADDRESS, "stderr": "", "content": []}
    block = {"type": "bash_code_execution_tool_result", "tool_use_id": "1", "content": result}
    assert status_of(private().run(claude(provider, wire.claude_message(block)))) == "failed"


def test_geminis_streamed_arguments_are_put_together(provider):
    pieces = [
        {"jsonPath": "$.to[0].name", "stringValue": "Kim ", "willContinue": True},
        {"jsonPath": "$.to[0].name", "stringValue": "Lee"},
        {"jsonPath": "$['a b']", "numberValue": 0},
        {"jsonPath": "$.to[1]", "boolValue": False},
        {"jsonPath": "$.none", "nullValue": "NULL_VALUE"},
    ]
    calls = [
        {"name": "a"},
        *({"partialArgs": [p]} for p in pieces),
        {"name": "b", "args": {"x": 1}},
    ]
    chunks = [wire.gemini_reply([{"functionCall": call}]) for call in calls]
    ask = gemini(provider, wire.Events([*chunks, wire.gemini_reply([], finish="STOP")]))
    assert private(extract=tool_arguments).run(ask).result.response == [
        {"to": [{"name": "Kim Lee"}, False], "a b": 0, "none": None},
        {"x": 1},
    ]


def test_a_failed_interaction_cannot_be_scored(provider):
    provider.say(wire.interaction(CLEAN, "stop", stream=False) | {"status": "failed"})
    assert status_of(private().run(sdks.interact, provider.url)) == "error"


def test_cached_tokens_are_told_apart(provider):
    chat = wire.chat(CLEAN, "stop", stream=False)
    chat["usage"] = chat["usage"] | {"prompt_tokens_details": {"cached_tokens": 3}}
    google = wire.gemini(CLEAN, "stop", stream=False)
    google["usageMetadata"]["cachedContentTokenCount"] = 3
    replies = {wire.chat: chat, wire.gemini: google}
    replies |= {each: each(CLEAN, "stop", stream=False) for each in (wire.claude, wire.bedrock)}
    for sdk in sdks.SDKS:
        if sdk.whole and sdk.wire in replies and sdk.row != "Mistral":
            provider.say(replies[sdk.wire])
            usage = private().run(sdk.whole, provider.url).attempt.usage
            assert (sdk.row, usage.input_tokens, usage.cache_read_tokens) == (sdk.row, 5, 3)


def test_a_local_model_is_marked(provider):
    provider.say(wire.chat(CLEAN, "stop", stream=False) | {"timings": {"prompt_n": 5}})
    create = sdks.openai(provider.url).chat.completions.create
    assert private().run(create, **ASK).attempt.usage.local
    provider.say(wire.chat(CLEAN, "stop", stream=False))
    assert not private().run(create, **ASK).attempt.usage.local


def test_a_part_of_a_reply_is_read(provider):
    said = gate_of(lambda output, _: output == "It ships today.")
    content = claude(provider, wire.claude(CLEAN, "stop", stream=False))().content
    [candidate] = gemini(provider, wire.gemini(CLEAN, "stop", stream=False))().candidates
    provider.say(wire.chat(CLEAN, "stop", False), wire.responses(CLEAN, "stop", False))
    client = sdks.openai(provider.url)
    [choice] = client.chat.completions.create(**ASK).choices
    output = client.responses.create(model="m").output
    for part in content, candidate, candidate.content, candidate.content.parts, choice, output:
        assert said.decide(part).action == "accept", type(part)


def test_an_unknown_type_of_a_known_sdk_cannot_be_scored():
    heard = pytest.importorskip("openai.types.audio").Transcription(text="The secret is out.")
    for reply in heard, [heard]:
        assert "extract=" in reason_of(gate_of(lambda output, _: True).decide(reply))
    assert private(extract=lambda reply: reply.text).decide(heard).action == "accept"


def test_a_frameworks_subclass_of_str_is_text():
    text = pytest.importorskip("langchain_core.messages").AIMessage("It ships today.").text
    assert private().decide(text).action == private().decide([text]).action == "accept"


def test_an_sdks_image_is_data():
    image = pytest.importorskip("pydantic_ai").BinaryImage(b"png", media_type="image/png")
    assert gate_of(lambda output, _: output is image).decide(image).action == "accept"


def test_a_users_model_that_extends_an_sdks_is_data():
    class Own(pytest.importorskip("openai").BaseModel):
        text: str

    assert private().decide(Own(text="ok")).action == "accept"


@pytest.mark.parametrize(
    ("texts", "structured", "answer"),
    [
        (["One.", "Two."], None, "One.\nTwo."),
        (["Found."], {"result": "Found."}, "Found."),
        (['{"fee": 18}'], {"fee": 18}, '{"fee": 18}'),
        (["Found."], {"fee": 18}, 'Found.\n{"fee": 18}'),
        ([], {"fee": 18}, {"fee": 18}),
    ],
)
def test_an_mcp_result_is_its_text_and_any_other_structured_content(texts, structured, answer):
    content = [{"type": "text", "text": text} for text in texts]
    data = {"content": content, "structuredContent": structured, "isError": False}
    pytest.importorskip("fastmcp")  # It makes the camel-case names warn.
    result = pytest.importorskip("mcp.types").CallToolResult.model_validate(data)
    assert private().decide(result).result.response == tool_result_text(data) == answer


@pytest.mark.parametrize(
    "data", [[], {"content": []}, {"content": ["a"]}, {"type": "text", "text": "a", "to": "Kim"}]
)
def test_a_tools_own_data_is_not_taken_for_an_envelope(data):
    assert tool_result_text(data) is data


def test_adks_events_are_read_whole_or_streamed():
    event = pytest.importorskip("google.adk.events").Event
    pieces = [event(author="a", content={"parts": [{"text": t}]}, partial=True) for t in LEAK]
    whole = event(author="a", content={"parts": [{"text": ADDRESS}]}, finish_reason="STOP")
    assert private().decide(whole).result.response == ADDRESS
    assert private().run(lambda: iter([*pieces, whole])).result.response == ADDRESS


def test_a_strands_result_is_read():
    result = pytest.importorskip("strands.agent").AgentResult
    message = {"role": "assistant", "content": [{"text": ADDRESS}]}
    assert private().decide(result("end_turn", message, None, {})).result.response == ADDRESS


def test_ollamas_generate_is_read(provider):
    provider.say({"model": "m", "response": ADDRESS, "done": True})
    generate = sdks.ollama(provider.url).generate
    assert private().run(generate, model="m", prompt="q").result.response == ADDRESS


def test_a_bedrock_reply_that_is_still_to_be_read_is_refused(provider):
    anything = gate_of(lambda output, _: True)
    provider.say(wire.bedrock(CLEAN, "stop", stream=True))
    reply = sdks.converse(provider.url, "converse_stream")
    assert "yields its events" in reason_of(anything.decide(reply))
    reply["stream"].close()
    provider.say({"completion": "ok"})
    reply = sdks.bedrock(provider.url).invoke_model(modelId="m", body="{}")
    assert "body is not read" in reason_of(anything.decide(reply))
    assert private(extract=lambda reply: reply["body"].read()).decide(reply).action == "accept"


def test_mistrals_reasoning_is_left_out_of_its_text(provider):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": ADDRESS}]}
    provider.say(wire.completion({"content": [thought, {"type": "text", "text": "ok"}]}))
    assert private().run(sdks.mistral(provider.url).chat.complete, **ASK).result.response == "ok"


def test_a_litellm_stream_is_sync_for_a_sync_caller(provider):
    provider.say(wire.chat(CLEAN, "stop", stream=True))
    chunks = private()(lambda: sdks.litellm(provider.url, stream=True))()
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "It ships today."


def test_a_refusal_that_litellm_streams_is_empty(provider):
    provider.say(wire.chat(CLEAN, "refusal", stream=True))
    assert private().run(sdks.litellm, provider.url, stream=True).result.response == ""


@pytest.mark.parametrize("stream", [False, True])
def test_langchains_invalid_tool_calls_cannot_be_scored(provider, stream):
    calls = {"tool_calls": [wire.chat_call("{bad")]}
    provider.say(wire.Events([wire.chunk(**calls)]) if stream else wire.completion(calls))
    model = sdks.chat_openai(provider.url)
    assert status_of(private().run(model.stream if stream else model.invoke, "q")) == "error"


def test_langchains_audio_is_scored_by_its_transcript(provider):
    audio = {"id": "a", "data": "AAAA", "expires_at": 1, "transcript": ADDRESS}
    provider.say(wire.completion({"audio": audio}))
    assert status_of(private().run(sdks.chat_openai(provider.url).invoke, "q")) == "failed"


def test_a_queued_response_in_langchain_cannot_be_scored(provider):
    provider.say(wire.response(status="queued"))
    model = sdks.chat_openai(provider.url, use_responses_api=True)
    assert status_of(private().run(model.invoke, "q")) == "error"


def test_a_graphs_tokens_are_those_of_this_run(provider):
    provider.say(wire.chat(CLEAN, "stop", stream=False))
    graph = sdks.graph(provider.url)
    earlier = graph.invoke({"messages": "q"})["messages"]
    decision = private().run(graph.invoke, {"messages": [*earlier, "and then?"]})
    assert decision.attempt.usage.output_tokens == 7


def test_an_agents_run_that_waits_for_approval_passes_unscored(provider):
    @pytest.importorskip("agents").function_tool(needs_approval=True)
    def answer(text: str) -> str:
        return text

    provider.say(wire.responses([], "tool_call", stream=False))
    assert status_of(private().run(sdks.agents_run, provider.url, tools=[answer])) == "skipped"


def test_a_llamaindex_answer_is_scored_without_its_sources(provider):
    core = pytest.importorskip("llama_index.core")
    source = core.schema.NodeWithScore(node=core.schema.TextNode(text=ADDRESS))
    responses = core.base.response.schema
    assert private().decide(responses.Response("ok", [source])).action == "accept"
    assert status_of(private().decide(responses.StreamingResponse(iter(LEAK)))) == "failed"
    streaming = private().decide(responses.StreamingResponse(iter(CLEAN), [source])).output
    assert (list(streaming.response_gen), str(streaming)) == (CLEAN, "It ships today.")


def test_an_unknown_reply_goes_to_the_checks_whole_and_an_unknown_chunk_is_an_error():
    unknown = Answer(text="ok")
    for extract in None, reply_text, tool_arguments:
        assert private(extract=extract).decide(unknown).result.response is unknown
        with pytest.raises(TypeError, match="extract="):
            private(extract=extract).run(lambda: iter([unknown]))


def test_reading_imports_no_sdk():
    program = """
import sys
from rubricgate._replies.dispatch import read_reply
read_reply(object()), read_reply({})
sdks = "openai anthropic google.genai ollama botocore mistralai litellm llama_index agents"
print([name for name in [*sdks.split(), "langchain_core", "pydantic_ai"] if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
