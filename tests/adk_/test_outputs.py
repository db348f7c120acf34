import asyncio
import json
import os

import pytest
from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.invocation_context import LlmCallsLimitExceededError
from google.adk.sessions import DatabaseSessionService
from google.genai import types
from pydantic import BaseModel

from rubricgate import (
    Criterion,
    Escalate,
    Escalated,
    Fallback,
    Rejected,
    Retry,
    Review,
    Rubric,
    RubricError,
    add_context,
    capture,
)
from rubricgate.integrations.adk import gated
from tests.readers.claude import claude

from .support import BAD, GOOD, IDS, Chat, Script, call, gate, lookup, text_of

pytestmark = pytest.mark.anyio


class Reply(BaseModel):
    text: str
    days: int = 1


def spy(seen):
    def check(output, context):
        seen.append((output, dict(context)))
        return True

    return gate(rubric=Rubric([Criterion("spy", 1, check)]))


async def test_the_draft_reaches_only_the_retry_and_usage_is_summed(stream, decisions):
    script = Script(["SECRET", " draft"], ["It ships", " today."])
    chat = Chat(gated(script.agent(output_key="answer"), gate(Retry(1))), stream=stream)
    assert await chat.say() == GOOD
    assert [(text_of(e), bool(e.partial)) for e in chat.events] == (
        [(GOOD, True)] * stream + [(GOOD, False)]
    )
    assert [c["role"] for c in script.requests[1]["contents"]] == ["user", "model", "user"]
    assert "SECRET" in script.sent(1)
    assert "SECRET" not in await chat.shown()
    assert (await chat.session()).state == {"answer": GOOD}
    used = chat.events[-1].usage_metadata
    assert (used.prompt_token_count, used.total_token_count) == (22, 36)
    assert [a.usage.output_tokens for a in decisions[0].attempts] == [7, 7]


async def test_a_database_session_keeps_no_draft_for_the_second_turn(tmp_path):
    sessions = DatabaseSessionService(f"sqlite+aiosqlite:///{tmp_path}/sessions.db")
    script = Script(BAD, GOOD, BAD, BAD, GOOD)
    chat = Chat(gated(script.agent(), gate(Retry(1))), sessions=sessions)
    assert await chat.say() == GOOD
    with pytest.raises(Rejected):
        await chat.say("And the other?")
    assert await chat.say("Well?") == GOOD
    assert "SECRET" not in script.sent(2) + script.sent(4) + await chat.shown()
    await sessions.close()
    assert b"SECRET" not in b"".join(path.read_bytes() for path in tmp_path.iterdir())


async def test_the_original_is_unchanged_and_a_clone_keeps_the_gate():
    original = Script(BAD).agent()
    clone = gated(original, gate(Fallback(GOOD))).clone({"name": "other", "tools": [lookup]})
    assert await Chat(original).say() == BAD
    assert await Chat(clone).say() == GOOD


async def test_the_standard_keys_on_a_second_turn():
    def search(order: str) -> dict:
        add_context(depot="Leeds")
        return {"order": order}

    def broken() -> dict:
        return {"error": "no such order"}

    seen, script = (
        [],
        Script(call("lookup"), GOOD, [call("search", order="B2"), call("broken")], GOOD),
    )
    agent = script.agent(tools=[lookup, search, broken])
    chat = Chat(gated(agent, spy(seen), context=lambda keys: {"loud": keys["prompt"].upper()}))
    await chat.say("first")
    await chat.say("second")
    context = seen[-1][1]
    assert (context["prompt"], context["loud"], context["depot"]) == ("second", "SECOND", "Leeds")
    roles = [message["role"] for message in context["messages"]]
    assert roles == ["user", "tool", "assistant", "user", "tool", "tool"]
    assert [(c["name"], c["args"]) for c in context["tool_calls"]] == [
        ("search", {"order": "B2"}),
        ("broken", {}),
    ]
    assert [r["id"] for r in context["tool_results"]] == [c["id"] for c in context["tool_calls"]]
    assert list(context["sources"]) == ["A17 left the depot.", '{"order": "B2"}']
    assert context["finish_reason"] == "stop"


async def test_retrieved_documents_are_sources():
    seen, chunk = [], {"retrievedContext": {"text": "Orders ship daily."}}
    reply = {
        "content": {"role": "model", "parts": [{"text": GOOD}]},
        "finishReason": "STOP",
        "groundingMetadata": {"groundingChunks": [chunk]},
    }
    await Chat(gated(Script(reply).agent(), spy(seen))).say()
    assert list(seen[0][1]["sources"]) == ["Orders ship daily."]


@pytest.mark.parametrize("reason", ["CONTINUATION", "MALFORMED_FUNCTION_CALL", "SPII", "OTHER"])
async def test_text_with_an_abnormal_finish_reason_is_not_accepted(reason, stream):
    reply = {"content": {"role": "model", "parts": [{"text": "It sh"}]}, "finishReason": reason}
    with pytest.raises(Rejected):
        await Chat(gated(Script(reply).agent(), gate()), stream=stream).say()


async def test_a_stream_that_ends_before_its_finish_reason_is_a_failed_attempt():
    half = {"content": {"role": "model", "parts": [{"text": "It sh"}]}, "finishReason": None}
    assert await Chat(gated(Script(half, GOOD).agent(), gate(Retry(1))), stream=True).say() == GOOD


async def test_what_geminis_code_printed_is_scored():
    printed = {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": BAD}}
    with pytest.raises(Rejected):
        await Chat(gated(Script([printed, GOOD]).agent(), gate())).say()


async def test_only_thoughts_that_followed_feedback_are_dropped(stream):
    first, second = ({"text": text, "thought": True} for text in ("Look it up.", "Drop SECRET."))
    script = Script([first, call("lookup")], BAD, [second, call("lookup")], [second, GOOD])
    chat = Chat(gated(script.agent(tools=[lookup]), gate(Retry(1))), stream=stream)
    assert await chat.say() == GOOD
    assert "Look it up." in (shown := await chat.shown())
    assert "SECRET" not in shown


async def test_claude_is_sent_no_thinking_that_was_signed_over_a_draft(monkeypatch):
    anthropic_llm = pytest.importorskip("google.adk.models.anthropic_llm")
    with claude(BAD, GOOD, "Bye.") as url:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "none")
        model = anthropic_llm.AnthropicLlm(model="claude-sonnet-5-5")
        chat = Chat(gated(LlmAgent(name="support", model=model), gate(Retry(1))))
        assert [await chat.say(), await chat.say("Thanks.")] == [GOOD, "Bye."]


async def test_a_call_has_the_sessions_tag_and_the_agents_own_instructions(decisions):
    agent = Script(GOOD).agent(instruction="Be brief.", description="Helps.")
    await Chat(gated(agent, spy(seen := [])), session_id="chat-7").say()
    assert (decisions[0].tags["conversation"], seen[0][1]["instructions"]) == (
        "chat-7",
        "Be brief.",
    )


async def test_an_instruction_beside_a_static_one_is_among_the_instructions():
    agent, seen = Script(GOOD).agent(static_instruction="Be brief.", instruction="Fee: 18."), []
    await Chat(gated(agent, spy(seen))).say()
    assert seen[0][1]["instructions"].split() == ["Be", "brief.", "Fee:", "18."]


async def test_a_filtered_reply_could_not_be_scored(stream):
    with pytest.raises(Rejected) as raised:
        await Chat(gated(Script({"finishReason": "SAFETY"}).agent(), gate()), stream=stream).say()
    assert not raised.value.decision.result.complete


@pytest.mark.parametrize(
    ("schema", "answer", "scored"),
    [
        (Reply, {"text": GOOD}, Reply(text=GOOD)),
        (list[Reply], [{"text": GOOD}], [Reply(text=GOOD)]),
        ({"type": "object", "properties": {"a": {"type": "integer"}}}, {"a": 1}, {"a": 1}),
    ],
)
async def test_checks_get_the_typed_output(schema, answer, scored):
    seen, script = [], Script(f"```json\n{json.dumps(answer)}\n```")
    await Chat(gated(script.agent(output_schema=schema, output_key="answer"), spy(seen))).say()
    assert [output for output, _ in seen] == [scored]


async def test_a_reviewers_edit_must_fit_the_output_schema(store):
    agent = Script(json.dumps({"text": BAD})).agent(output_schema=Reply)
    with pytest.raises(Escalated) as raised:
        await Chat(gated(agent, gate(Escalate(), store=store))).say()
    with pytest.raises(ValueError, match="text"):
        store.resolve(raised.value.decision.ticket.id, Review.edit({"days": 2}))


async def test_set_model_response_is_scored_as_the_answer(stream, decisions):
    script = Script(
        [call("lookup"), call("set_model_response", text=BAD)],
        call("set_model_response", days=BAD),
        call("set_model_response", text=BAD),
        [BAD, call("set_model_response", text=GOOD)],
    )
    agent = script.agent(tools=[lookup], output_schema=Reply, output_key="answer")
    chat = Chat(gated(agent, gate(Retry(2))), stream=stream)
    assert Reply.model_validate_json(await chat.say()) == Reply(text=GOOD)
    assert "set_model_response" in json.dumps(script.requests[0]["tools"])
    assert (await chat.session()).state == {"answer": {"text": GOOD, "days": 1}}
    assert "SECRET" not in await chat.shown()
    assert [len(decision.attempts) for decision in decisions] == [3]


async def test_set_model_response_with_a_list():
    script = Script(call("set_model_response", items=[{"text": GOOD}]))
    seen, agent = [], script.agent(tools=[lookup], output_schema=list[Reply])
    assert json.loads(await Chat(gated(agent, spy(seen))).say()) == [{"text": GOOD, "days": 1}]
    assert seen[0][0] == [Reply(text=GOOD)]


async def test_feedback_stays_before_the_tool_turn_that_it_led_to(stream):
    signed = {**call("lookup"), "thoughtSignature": "c2lnbmVk"}
    script = Script(BAD, ["SECRET aside", signed], BAD, GOOD)
    chat = Chat(gated(script.agent(tools=[lookup]), gate(Retry(1))), stream=stream)
    with pytest.raises(Rejected):
        await chat.say()
    kinds = [min(content["parts"][0]) for content in script.requests[2]["contents"]]
    assert kinds == ["text", "text", "text", "functionCall", "functionResponse"]
    assert "c2lnbmVk" in script.sent(2)
    assert len(script.requests) == 3
    assert "SECRET" not in await chat.shown()


async def test_retries_count_against_max_llm_calls():
    script = Script(BAD)
    chat = Chat(gated(script.agent(), gate(Retry(5))))
    chat.config = RunConfig(max_llm_calls=2)
    with pytest.raises(LlmCallsLimitExceededError):
        await chat.say()
    assert len(script.requests) == 2


async def test_a_later_gate_scores_an_earlier_gates_fallback(decisions):
    agent = gated(gated(Script(BAD).agent(), gate(Fallback("SECRET too"))), gate(Fallback(GOOD)))
    chat = Chat(agent, stream=True)
    assert await chat.say() == GOOD
    assert [decision.action for decision in decisions] == ["fallback", "fallback"]
    assert "SECRET" not in await chat.shown()


async def test_a_burst_keeps_its_runs_apart(decisions):
    async def echo(request):
        await asyncio.sleep(0)
        first, *rest = (content["parts"][0]["text"] for content in request["contents"])
        return first if rest else f"SECRET {first}"

    agent = gated(Script(echo).agent(), gate(Retry(1)))
    prompts = [f"order {n}" for n in range(40)]
    assert await asyncio.gather(*(Chat(agent).say(prompt) for prompt in prompts)) == prompts
    outputs = sorted([attempt.output for attempt in d.attempts] for d in decisions)
    assert outputs == sorted([f"SECRET {prompt}", prompt] for prompt in prompts)


async def test_cancelling_in_a_tool_records_the_call_and_the_next_turn_starts_afresh(decisions):
    started = asyncio.Event()

    async def slow() -> str:
        started.set()
        await asyncio.Event().wait()

    script = Script(BAD, call("slow"), BAD, GOOD)
    chat = Chat(gated(script.agent(tools=[slow]), gate(Retry(1))))
    task = asyncio.create_task(chat.say())
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert [(d.action, d.interrupted) for d in decisions] == [("reject", True)]
    assert await chat.say() == GOOD
    assert "SECRET" not in await chat.shown()


def test_the_sync_runner():
    chat = Chat(gated(Script(BAD, GOOD).agent(), gate(Retry(1))))
    events = chat.runner.run(**IDS, new_message=types.UserContent("Hello"))
    assert [text_of(event) for event in events] == [GOOD]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker():
    agent = gated(Script(BAD, GOOD, BAD, GOOD).agent(), gate(Retry(1)))
    assert asyncio.run(Chat(agent).say()) == GOOD
    if (pid := os.fork()) == 0:
        status = 1
        try:
            with capture() as made:
                status = (asyncio.run(Chat(agent).say()), len(made[0].attempts)) != (GOOD, 2)
        finally:
            os._exit(status)
    assert os.waitpid(pid, 0)[1] == 0


def test_something_that_is_not_an_agent():
    with pytest.raises(RubricError, match="expected an ADK agent, not str"):
        gated("support", gate())


async def test_shadow_mode_leaves_a_stream_as_it_is(decisions):
    async def events(agent):
        await (chat := Chat(agent, stream=True)).say()
        return [(text_of(event), event.partial) for event in chat.events]

    agent = Script(["SECRET", " draft"]).agent()
    assert await events(gated(agent, gate(Retry(1), shadow=True))) == await events(agent)
    assert [decision.attempt.output for decision in decisions] == [BAD]
