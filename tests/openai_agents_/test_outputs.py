import asyncio
import json
import os
from dataclasses import dataclass

import pytest
from agents import (
    Agent,
    ModelRetrySettings,
    ModelSettings,
    RunConfig,
    RunHooks,
    Runner,
    SQLiteSession,
    WebSearchTool,
    function_tool,
)
from pydantic import BaseModel, Field

from rubricgate import (
    Escalate,
    Escalated,
    Fallback,
    Reject,
    Rejected,
    Retry,
    Review,
    RubricError,
    add_context,
    capture,
)
from rubricgate.integrations.openai_agents import gated
from tests.readers.claude import claude

from .drivers import CONFIG, run_streamed
from .support import FAIL, HANG, Call, Provider, gate_with, is_clean, lookup, saved, summary

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["chat", "responses"])
def provider(request):
    return Provider(request.param)


class Aliased(BaseModel):
    order_id: str = Field(alias="orderId")


@dataclass
class Plain:
    text: str


async def test_no_draft_is_shown_kept_or_sent_in_the_next_turn(provider, run):
    shown, session = [], SQLiteSession("chat")

    class Watcher(RunHooks):
        async def on_llm_end(self, context, agent, response):
            shown.append(response)

    provider.script(Call("lookup", text="BAD aside"), "BAD draft", "It left.", "Welcome.")
    agent = gated(provider.agent(tools=[lookup]), gate_with(Retry(1)))
    result = await run(agent, "Where?", shown.append, session=session, hooks=Watcher())
    await run(agent, "Thanks.", shown.append, session=session)
    shown += [result.raw_responses, result.to_input_list(), await session.get_items()]
    session.close()

    assert result.final_output == "It left."
    assert "BAD draft" in provider.sent(2)
    assert "It left." in provider.sent(3)
    assert "BAD" not in repr(shown) + provider.sent(3)


async def test_usage_is_summed_over_attempts(provider, run):
    provider.script("BAD", "BAD", "Fine.")
    with capture() as decisions:
        result = await run(gated(provider.agent(), gate_with(Retry(2))), "Hi")
    usage = result.context_wrapper.usage
    assert (usage.requests, usage.input_tokens, usage.output_tokens) == (3, 33, 21)
    assert [each.total_tokens for each in usage.request_usage_entries] == [18] * 3
    assert [attempt.usage.input_tokens for attempt in decisions[0].attempts] == [11] * 3


async def test_a_rejected_run_still_counts_its_tokens(provider):
    provider.script("BAD")
    result = Runner.run_streamed(
        gated(provider.agent(), gate_with(Retry(1, then=Reject()))), "Hi", run_config=CONFIG
    )
    with pytest.raises(Rejected):
        [event async for event in result.stream_events()]
    assert result.context_wrapper.usage.total_tokens == 36


@pytest.mark.parametrize("said", ["Fine.", "BAD"])
async def test_a_held_stream_gives_the_answer_as_a_text_delta(provider, said):
    provider.script(said)
    agent = gated(provider.agent(), gate_with(Fallback("Fine.")))
    result = Runner.run_streamed(agent, "Hi", run_config=CONFIG)
    raw = [e.data async for e in result.stream_events() if e.type == "raw_response_event"]
    assert [e.delta for e in raw if e.type == "response.output_text.delta"] == ["Fine."]
    assert (raw[0].type, raw[-1].type) == ("response.created", "response.completed")


@pytest.mark.parametrize(
    ("output_type", "said", "fallback", "wanted"),
    [
        (Aliased, {"orderId": "BAD"}, {"orderId": "A17"}, Aliased(orderId="A17")),
        (Plain, {"response": {"text": "BAD"}}, Plain("none"), Plain("none")),
        (list[str], {"response": ["BAD"]}, ["none"], ["none"]),
    ],
)
async def test_a_typed_output_is_scored_and_replaced_as_its_type(
    provider, run, output_type, said, fallback, wanted
):
    provider.script(json.dumps(said))
    agent = gated(provider.agent(output_type=output_type), gate_with(Fallback(fallback)))
    with capture() as decisions:
        assert (await run(agent, "Hi")).final_output == wanted
    assert type(decisions[0].attempts[0].output) is type(wanted)


async def test_a_reviewers_edit_must_fit_the_output_type(run, store):
    provider = Provider("chat")
    provider.script('{"response": ["BAD"]}')
    agent = gated(provider.agent(output_type=list[str]), gate_with(Escalate(), store=store))
    with pytest.raises(Escalated) as raised:
        await run(agent, "Hi")
    with pytest.raises(ValueError, match="does not fit"):
        store.resolve(id := raised.value.decision.ticket.id, Review.edit({"response": ["ok"]}))
    store.resolve(id, Review.edit(["ok"]))


async def test_a_malformed_reply_is_told_which_field_is_wrong(provider, run):
    provider.script("{}", '{"orderId": "A17"}')
    result = await run(gated(provider.agent(output_type=Aliased), gate_with(Retry(1))), "Hi")
    assert result.final_output.order_id == "A17"
    assert "orderId: Field required" in provider.sent()


async def test_the_standard_context_on_a_second_turn(provider, run):
    contexts = []

    @function_tool
    def carrier() -> str:
        """Name the carrier."""
        add_context(desk="returns")
        return "PostNord"

    provider.script(Call("lookup"), "It left.", Call("carrier"), "BAD", "PostNord has it.")
    agent = gated(
        provider.agent(tools=[lookup, carrier], instructions="Be brief."),
        gate_with(Retry(1), lambda text, keys: contexts.append(dict(keys)) or is_clean(text, keys)),
        context=lambda keys: {"tenant": keys["deps"]["tenant"]},
    )
    first = await run(agent, "Where?", context={"tenant": "a"})
    history = [*first.to_input_list(), {"role": "user", "content": "With whom?"}]
    await run(agent, history, context={"tenant": "b"})

    context = contexts[-1]
    assert [(each["role"], each["content"]) for each in context.pop("messages")] == [
        ("user", "Where?"),
        ("tool", "A17 left on Monday."),
        ("assistant", "It left."),
        ("user", "With whom?"),
        ("tool", "PostNord"),
    ]
    assert context.pop("user_messages") == ["Where?", "With whom?"]
    assert [(each["name"], each["turn"]) for each in context.pop("tool_history")] == [
        ("lookup", 1),
        ("carrier", 2),
    ]
    assert context.pop("results")["carrier"] == ["PostNord"]
    assert list(context.pop("sources")) == ["A17 left on Monday.", "PostNord"]
    assert context == {
        "prompt": "With whom?",
        "instructions": "Be brief.",
        "tool_calls": [{"name": "carrier", "args": {}, "id": "call_2_0"}],
        "tool_results": [{"name": "carrier", "content": "PostNord", "id": "call_2_0"}],
        "finish_reason": "stop",
        "deps": {"tenant": "b"},
        "tenant": "b",
        "desk": "returns",
    }


async def test_the_retry_count_holds_across_tool_turns_and_a_handoff(provider, run):
    provider.script("BAD 1", Call("lookup"), "BAD 2", Call("transfer_to_billing"), "BAD 3", "Late.")
    agent = provider.agent(tools=[lookup], handoffs=[provider.agent("billing")])
    with capture() as decisions:
        result = await run(gated(agent, gate_with(Retry(2, then=Fallback("Sorry.")))), "Hi")
    assert (result.final_output, summary(decisions)) == ("Sorry.", [("fallback", 3)])


async def test_the_sdks_own_retries_go_on_with_the_same_call_and_buy_no_attempts(provider, run):
    retry = ModelRetrySettings(
        max_retries=3, backoff={"initial_delay": 0, "jitter": False}, policy=lambda _: True
    )
    provider.script("BAD", FAIL, "BAD", "Late.")
    agent = provider.agent(model_settings=ModelSettings(retry=retry))
    with capture() as decisions, pytest.raises(Rejected):
        await run(gated(agent, gate_with(Retry(1, then=Reject()))), "Hi")
    assert (summary(decisions), len(provider.requests)) == ([("reject", 2)], 3)


@pytest.mark.parametrize("reason", ["length", None])
async def test_a_chat_stream_that_was_cut_off_is_a_failed_attempt(reason):
    def cut_short(whole, events):
        if len(provider.requests) == 1:
            events[0]["choices"][0]["finish_reason"] = reason

    provider = Provider("chat")
    provider.script("Half", "Whole.")
    provider.alter = cut_short
    result = await run_streamed(gated(provider.agent(), gate_with(Retry(1))), "Hi")
    assert result.final_output == "Whole."


async def test_the_attempt_has_its_id_its_cached_tokens_and_the_sessions_tag(provider, run):
    def cached(whole, events):
        usage, details = whole["usage"], {"cached_tokens": 4, "cache_write_tokens": 0}
        usage["input_tokens_details" if "input_tokens" in usage else "prompt_tokens_details"] = (
            details
        )

    provider.script("Fine.")
    provider.alter, session = cached, SQLiteSession("chat-7")
    with capture() as decisions:
        await run(gated(provider.agent(), gate_with(Reject())), "Hi", session=session)
    session.close()
    attempt = decisions[0].attempt
    assert (attempt.response_id[-2:], attempt.usage.cache_read_tokens) == ("_0", 4)
    assert decisions[0].tags["conversation"] == "chat-7"


async def test_reasoning_after_feedback_loses_its_text_and_openai_keeps_its_item(run):
    def think(whole, events):
        summary = [{"type": "summary_text", "text": "Drop the BAD part."}]
        whole["output"].insert(0, {"type": "reasoning", "id": "rs_1", "summary": summary})

    provider, shown = Provider("responses"), []
    provider.script("BAD", Call("lookup"), "Fine.")
    provider.alter = think
    result = await run(
        gated(provider.agent(tools=[lookup]), gate_with(Retry(1))), "Hi", shown.append
    )
    history = result.to_input_list()
    assert "BAD" not in repr((shown, history))
    assert [item.get("type") for item in history].count("reasoning") == 2


@pytest.mark.filterwarnings("ignore::pydantic.warnings.PydanticDeprecationWarning")
@pytest.mark.filterwarnings("ignore:.*(ReadOnly|Pydantic serializer)")
async def test_claude_is_sent_no_thinking_that_was_signed_over_a_draft():
    litellm_model = pytest.importorskip("agents.extensions.models.litellm_model")
    session, settings = SQLiteSession("chat"), ModelSettings(reasoning={"effort": "low"})
    with claude("BAD", "Soon.", "Bye.") as url:
        model = litellm_model.LitellmModel("anthropic/claude-sonnet-4-5", url, "none")
        agent = gated(Agent("a", model=model, model_settings=settings), gate_with(Retry(1)))
        for text in ("When?", "Thanks."):
            result = await Runner.run(agent, text, session=session, run_config=CONFIG)
    session.close()
    assert result.final_output == "Bye."


async def test_error_handlers_are_refused_unless_the_gate_only_watches(run):
    provider, handlers = Provider("chat"), {"max_turns": lambda given: "BAD"}
    provider.script("Fine.")
    with pytest.raises(RubricError, match="catch MaxTurnsExceeded"):
        await run(gated(provider.agent(), gate_with(Reject())), "Hi", error_handlers=handlers)
    watched = gated(provider.agent(), gate_with(Reject(), shadow=True))
    assert (await run(watched, "Hi", error_handlers=handlers)).final_output == "Fine."


async def test_an_answer_beside_a_hosted_search_is_scored_and_other_messages_are_dropped(run):
    def search_first(whole, events):
        [answer] = whole["output"]
        aside = answer | {"id": "aside", "content": [answer["content"][0] | {"text": "BAD aside"}]}
        action = {"type": "search", "query": "A17"}
        search = {"type": "web_search_call", "id": "ws", "status": "completed", "action": action}
        whole["output"][:0] = [aside, search]

    provider, shown = Provider("responses"), []
    provider.script("BAD", "Fine.")
    provider.alter = search_first
    agent = gated(provider.agent(tools=[WebSearchTool()]), gate_with(Retry(1)))
    result = await run(agent, "Hi", shown.append)
    assert [item.raw_item.type for item in result.new_items] == ["web_search_call", "message"]
    assert (result.final_output, "BAD" in repr(shown)) == ("Fine.", False)


@pytest.mark.parametrize("name", [None, "gpt-5", "gpt-4.1", "other/model"])
@pytest.mark.parametrize("settings", [{}, {"model_settings": ModelSettings(temperature=0.5)}])
async def test_a_named_model_gets_the_request_that_it_gets_with_no_gate(provider, name, settings):
    provider.script("Fine.")
    config = RunConfig(
        model_provider=provider.models, model_settings={"max_tokens": 9}, tracing_disabled=True
    )
    plain = Agent("support", model=name, tools=[lookup], **settings)
    for agent in (plain, gated(plain, gate_with(Reject()))):
        await Runner.run(agent, "Hi", run_config=config)
        await Runner.run(agent.clone(model="gpt-4.1-mini"), "Hi", run_config=config)
    assert provider.requests[:2] == provider.requests[2:]


async def test_closing_and_retry_advice_reach_the_model():
    provider, reached = Provider("chat"), []
    model = provider.models.get_model("scripted")

    async def close():
        reached.append("close")

    model.close, model.get_retry_advice = close, lambda request: reached.append("advice")
    retry = ModelRetrySettings(max_retries=1, backoff={"initial_delay": 0}, policy=lambda _: True)
    agent = Agent("support", model=model, model_settings=ModelSettings(retry=retry))
    agent = gated(agent, gate_with(Reject()))
    provider.script(FAIL, "Fine.")
    await Runner.run(agent, "Hi", run_config=CONFIG)
    await agent.model.close()
    assert reached == ["advice", "close"]


async def test_a_burst_keeps_its_runs_apart(provider, run):
    def reply(request):
        messages = request.get("messages") or request["input"]
        return f"{'BAD' if len(messages) == 1 else 'Fine'} {messages[0]['content']}"

    provider.script(reply)
    agent = gated(provider.agent(), gate_with(Retry(1)))
    with capture() as decisions:
        results = await asyncio.gather(*(run(agent, str(n)) for n in range(50)))
    assert [result.final_output for result in results] == [f"Fine {n}" for n in range(50)]
    assert {result.context_wrapper.usage.requests for result in results} == {2}
    assert summary(decisions) == [("accept", 2)] * 50


async def test_cancelling_a_stream_records_the_call_and_keeps_no_draft(provider):
    provider.script("BAD", HANG, "Fine.")
    session, decided, loop = SQLiteSession("chat"), asyncio.Queue(), asyncio.get_running_loop()
    gate = gate_with(Retry(1), hooks=[lambda d: loop.call_soon_threadsafe(decided.put_nowait, d)])
    agent = gated(provider.agent(), gate)
    result = Runner.run_streamed(agent, "Hi", session=session, run_config=CONFIG)
    await provider.is_hanging.wait()
    result.cancel()
    assert "BAD" not in repr([getattr(e, "data", None) async for e in result.stream_events()])
    decision = await decided.get()
    assert (decision.action, decision.interrupted) == ("reject", True)

    await Runner.run(agent, "Again", session=session, run_config=CONFIG)
    session.close()
    assert "BAD" not in provider.sent()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_an_agent_that_has_run_works_in_a_forked_worker():
    provider = Provider("chat")
    agent = gated(provider.agent(), gate_with(Retry(1)))

    def answer():
        provider.script("BAD", "Fine.")
        return asyncio.run(Runner.run(agent, "Hi", run_config=CONFIG)).final_output

    assert answer() == "Fine."
    if (child := os.fork()) == 0:
        status = 1
        try:
            status = int(answer() != "Fine.")
        finally:
            os._exit(status)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


def reasoning_at_length(ending, *replies):
    """An agent whose first reply is not its answer: `ending` says why the runner goes on."""

    def alter(whole, events):
        if whole["id"] == "resp_0":
            whole.update(ending)
            whole["output"][0]["phase"] = "commentary"
            events[-1]["type"] = f"response.{whole['status']}"

    provider = Provider("responses")
    provider.script(*replies)
    provider.alter = alter
    settings = ModelSettings(reasoning={"experimental": {"persistent": {"deadline": "24h"}}})
    return provider, provider.agent(model_settings=settings)


PROGRESS = {"end_turn": False}
DEADLINE = {"status": "incomplete", "incomplete_details": {"reason": "reasoning_deadline_exceeded"}}


@pytest.mark.parametrize("ending", [PROGRESS, DEADLINE], ids=["progress", "checkpoint"])
@pytest.mark.parametrize("note", ["Working.", "BAD"])
async def test_a_progress_message_is_scored_but_is_not_the_answer(run, ending, note):
    provider, agent = reasoning_at_length(ending, note, "Done.")
    agent, shown = gated(agent, gate_with(Fallback("Sorry."))), []
    result = await run(agent, "Hi", shown.append)
    assert bool(result.checkpoint_reason) == (ending is DEADLINE)
    if result.checkpoint_reason:
        result = await run(agent, await saved(agent, result), shown.append)
    assert result.final_output == "Done."
    assert (note in provider.sent()) == (note == "Working.")
    assert "BAD" not in repr([shown, result.raw_responses, result.to_input_list()])


async def test_an_edited_input_stays_hidden_after_a_checkpoint(run):
    provider, agent = reasoning_at_length(DEADLINE, "Working.", "Done.")
    agent = gated(agent, gate_with(Escalate(to=lambda _: Review.edit("EDITED"))), stage="input")
    result = await run(agent, await saved(agent, await run(agent, "BAD")))
    assert (result.final_output, "EDITED" in provider.sent()) == ("Done.", True)
    assert "BAD" not in repr(provider.requests)


async def test_an_end_turn_that_the_runner_ignores_does_not_spare_an_answer(run):
    _, agent = reasoning_at_length(PROGRESS, "BAD")
    agent = gated(agent.clone(model_settings=ModelSettings()), gate_with(Fallback("Sorry.")))
    assert (await run(agent, "Hi")).final_output == "Sorry."


async def test_a_providers_configuration_update_stays_in_the_history(run):
    update = {"type": "configuration_update", "id": "c_1", "text": {"format": {"type": "text"}}}
    provider = Provider("responses")
    provider.script("Fine.")
    provider.alter = lambda whole, events: whole["output"].append(update)
    result = await run(gated(provider.agent(), gate_with(Reject())), "Hi")
    assert result.to_input_list()[-1]["type"] == "configuration_update"
