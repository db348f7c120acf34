"""OpenAI's replies that are more than one text."""

import pytest
from openai import AsyncOpenAI
from pydantic import BaseModel

from rubricgate import Accept, Gate, Rejected, Retry, Rubric, checks, tool_arguments

from . import wire
from .gates import CLEAN, LEAK, gate_of, private, status_of
from .sdks import ASK, openai, opened
from .wire import Events, chunk, completion, message_item, response

ADDRESS = "".join(LEAK)


class Answer(BaseModel):
    text: str


@pytest.fixture
def client(provider):
    return openai(provider.url)


@pytest.fixture
def chat(provider, client):
    def script(reply):
        provider.say(reply)
        return lambda: client.chat.completions.create(**ASK, stream=isinstance(reply, Events))

    return script


@pytest.fixture
def responses(provider, client):
    def script(reply):
        provider.say(reply)
        return lambda: client.responses.create(model="m", stream=isinstance(reply, Events))

    return script


def live(gate, ask):
    """The chunks that got out before a live stream was rejected."""
    got = []

    @gate.live
    def stream():
        yield from ask()

    with pytest.raises(Rejected):
        got.extend(stream())
    return got


def two_choices(first, second):
    pairs = zip(first, second, strict=True)
    chunks = [chunk(i, content=text) for pair in pairs for i, text in enumerate(pair)]
    return Events([*chunks, chunk(0, "stop"), chunk(1, "stop")])


@pytest.mark.parametrize("extract", [None, lambda chunk: chunk.choices[0].delta.content or ""])
@pytest.mark.parametrize("order", [1, -1])
def test_each_choice_of_a_stream_is_read_whole(chat, order, extract):
    ask = chat(two_choices(*[LEAK, ["Hello ", " there ", " friend"]][::order]))
    assert status_of(private(extract=extract).run(ask)) == "failed"
    assert "kim@" not in repr(live(private(extract=extract), ask))


def test_clean_choices_all_get_out_of_a_live_stream(chat):
    ask = chat(two_choices(CLEAN, ["Mail kim@", " or call."]))

    @private().live
    def stream():
        yield from ask()

    assert list(stream()) == list(ask())


def test_the_most_serious_finish_reason_of_several_choices_counts(chat):
    reply = completion({"content": "a"}, {"content": "b"})
    reply["choices"][1]["finish_reason"] = "length"
    assert status_of(gate_of(checks.not_truncated()).run(chat(reply))) == "failed"


def test_audio_is_scored_by_its_transcript(chat):
    audio = {"id": "a", "data": "AAAA", "expires_at": 1, "transcript": ADDRESS}
    assert status_of(private().run(chat(completion({"audio": audio})))) == "failed"
    silent = completion({"audio": audio | {"transcript": ""}})
    assert status_of(private().run(chat(silent))) == "error"


def test_sound_is_held_until_all_its_transcript_is_read(chat, responses):
    words = [chunk(audio={"transcript": piece}) for piece in LEAK]
    ask = chat(Events([chunk(audio={"data": "AAAA"}), *words]))
    assert status_of(private().run(ask)) == "failed"
    assert live(private(), ask) == []
    words = [wire.text_delta(piece, "audio.transcript") for piece in LEAK]
    ask = responses(wire.response_events(wire.text_delta("AAAA", "audio"), *words))
    assert [event.type for event in live(private(), ask)] == ["response.created"]


def test_a_message_taken_out_of_its_completion_is_read(chat):
    ask = chat(completion({"content": ADDRESS}))
    assert private().run(lambda: ask().choices[0].message).result.response == ADDRESS


def test_every_parsed_message_is_scored(provider, client):
    def parse(*texts):
        items = [message_item(Answer(text=text).model_dump_json()) for text in texts]
        provider.say(response(*items))
        return private().run(client.responses.parse, model="m", input="q", text_format=Answer)

    assert parse("Fine.").result.response == Answer(text="Fine.")
    assert parse("Checking.", "Fine.").action == "accept"
    assert status_of(parse("Checking.", ADDRESS)) == "failed"


@pytest.mark.parametrize("extract", [None, lambda reply: reply.output_text])
@pytest.mark.parametrize("status", ["failed", "queued", "in_progress", "cancelled"])
def test_a_response_that_is_not_finished_cannot_be_scored(responses, status, extract):
    decision = private(extract=extract).run(
        responses(response(message_item("Take"), status=status))
    )
    assert (decision.action, status_of(decision)) == ("reject", "error")
    assert status in decision.result.criteria["it"].reason


@pytest.mark.parametrize(
    "last",
    [
        {"type": "response.failed", "response": response(status="failed")},
        {"type": "error", "code": "server_error", "message": "x", "param": None},
    ],
)
def test_a_stream_that_ends_in_failure_cannot_be_scored(responses, last):
    ask = responses(wire.response_events(wire.text_delta("Write to kim@"), last))
    assert status_of(private().run(ask)) == "error"
    assert "kim@" not in repr(live(private(), ask))


def test_an_error_in_place_of_choices_cannot_be_scored(chat):
    assert status_of(private().run(chat({"error": {"code": 502}}))) == "error"


def test_text_that_only_the_last_event_has_is_read(responses):
    last = {"type": "response.completed", "response": response(message_item(ADDRESS))}
    assert status_of(private().run(responses(wire.response_events(last)))) == "failed"


@pytest.mark.parametrize("kind", ["content.delta", "content.done"])
def test_one_kind_of_the_helpers_events_is_enough(provider, client, kind):
    provider.say(wire.chat(LEAK, "stop", stream=True))
    events = (e for e in opened(client.chat.completions.stream(**ASK)) if e.type == kind)
    assert private().run(lambda: events).result.response == ADDRESS


def test_the_helpers_deltas_alone_cannot_be_scored_if_they_mix_choices(provider, client):
    provider.say(two_choices(LEAK, ["Hello ", " there ", " friend"]))
    events = opened(client.chat.completions.stream(**ASK))
    deltas = (event for event in events if event.type == "content.delta")
    assert status_of(private().run(lambda: deltas)) == "error"


def test_a_stream_that_was_never_opened_is_refused_with_the_remedy(client):
    for manager in (
        client.chat.completions.stream(**ASK),
        client.responses.stream(model="m", input="q"),
    ):
        decision = gate_of(lambda output, _: True).decide(manager)
        assert "inside its `with`" in decision.result.criteria["it"].reason


@pytest.mark.parametrize(
    ("item", "arguments"),
    [
        ({"type": "custom_tool_call", "call_id": "c", "input": "ls"}, "ls"),
        ({"type": "mcp_approval_request", "arguments": '{"a": 1}', "server_label": "s"}, {"a": 1}),
    ],
)
def test_other_kinds_of_call_are_tool_turns(responses, item, arguments):
    item = item | {"id": "i", "name": "f"}
    streamed = wire.response_events(wire.item_event("added", item), wire.item_event("done", item))
    for reply in response(item), streamed:
        assert status_of(gate_of(checks.word_count(min=1)).run(responses(reply))) == "skipped"
        assert private(extract=tool_arguments).run(responses(reply)).result.response == arguments


def test_all_calls_and_the_text_beside_them_are_scored_as_arguments(chat):
    calls = [wire.chat_call('{"a": 1}'), wire.chat_call('{"b": 2}', id="call_2")]
    whole = completion({"content": ADDRESS, "tool_calls": calls})
    streamed = Events([chunk(content=ADDRESS), *(chunk(tool_calls=[call]) for call in calls)])
    for reply in whole, streamed:
        decision = private(extract=tool_arguments).run(chat(reply))
        assert decision.result.response == [{"a": 1}, {"b": 2}, ADDRESS]


def test_arguments_that_do_not_parse_cannot_be_scored(chat):
    ask = chat(completion({"tool_calls": [wire.chat_call('{"text": "kim@')]}))
    assert status_of(private(extract=tool_arguments).run(ask)) == "error"


def test_a_scored_call_is_held_in_a_live_stream(chat):
    got = live(private(extract=tool_arguments), chat(wire.chat([], "tool_call", stream=True)))
    assert "kim@" not in repr(got)


def test_a_stream_of_two_requests_has_the_tokens_of_both_and_the_ending_of_the_last(
    provider, client
):
    second = wire.chat(CLEAN, "length", stream=True)
    second[-2] = second[-2] | {"id": "c2"}
    provider.say(wire.chat([], "tool_call", stream=True), second)

    def loop():
        for _ in range(2):
            yield from client.chat.completions.create(**ASK, stream=True)

    decision = gate_of(checks.not_truncated()).run(loop)
    assert (status_of(decision), decision.attempt.usage.output_tokens) == ("failed", 14)


def test_a_retry_is_not_scored_with_the_last_attempts_finish_reason(provider, client):
    provider.say(
        completion({"content": "a"}, finish="length"), completion({"content": "b"}, finish=None)
    )
    gate = Gate(
        Rubric([("it", 1, checks.not_truncated())]), {1: Accept(), 0: Retry(1, feedback=False)}
    )
    decision = gate.run(client.chat.completions.create, **ASK)
    assert (decision.action, len(decision.attempts)) == ("accept", 2)


@pytest.mark.anyio
async def test_an_async_stream_is_held_and_closed(provider):
    provider.say(wire.chat(CLEAN, "stop", stream=True))
    streams = []
    async with AsyncOpenAI(base_url=provider.url, api_key="x") as client:

        @private()
        async def ask():
            streams.append(await client.chat.completions.create(**ASK, stream=True))
            return streams[0]

        assert len([chunk async for chunk in await ask()]) == 5
    assert streams[0].response.is_closed
