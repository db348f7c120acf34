"""Tools, history and context across the turns of a run."""

import asyncio
import json
from dataclasses import dataclass

import pytest
from langgraph.errors import GraphInterrupt
from pydantic_ai import (
    Agent,
    BinaryImage,
    DeferredToolRequests,
    DeferredToolResults,
    ModelResponse,
    NativeToolCallPart,
    NativeToolReturnPart,
    RunContext,
    TextPart,
    ThinkingPart,
    Tool,
    ToolCallPart,
)
from pydantic_ai.messages import (
    CapabilitySource,
    DataCapabilityPart,
    InstructionCapabilityPart,
    OperatorSource,
)

from rubricgate import (
    Escalate,
    Fallback,
    Retry,
    Review,
    capture,
    chat_context,
    checks,
    current_attempt,
)
from rubricgate.integrations.pydantic_ai import GateCapability

from .models import Script, model_of
from .support import ADVICE, BAD, GOOD, Answer, agent_of, events_of, gate_of

pytestmark = pytest.mark.anyio


@pytest.fixture
def sent():
    return []


@pytest.fixture
def tools(sent):
    def notify(to: str) -> dict:
        sent.append(to)
        return {"sent": to}

    return [notify]


def notify(to="kim"):
    return ToolCallPart("notify", {"to": to}, tool_call_id=f"call-{to}")


def texts(messages):
    return [getattr(p, "content", None) or p.tool_name for m in messages for p in m.parts]


async def test_a_retry_is_sent_only_the_latest_draft_and_its_feedback():
    script = Script("DRAFT one", "DRAFT two", GOOD)

    await agent_of(script, Retry()).run("Well?")

    prompt, draft, feedback = texts(script.requests[2])
    assert (prompt, draft) == ("Well?", "DRAFT two")
    assert ADVICE in feedback


@pytest.mark.parametrize("inline", [False, True])
async def test_feedback_follows_the_draft_with_no_note_or_fence(inline):
    script = Script(BAD, GOOD, profile={"supports_inline_system_prompts": inline})
    await Agent(script.model, capabilities=[GateCapability(gate_of(Retry()))]).run("Well?")
    feedback = f"Write a new answer that fixes this:\n- good: {ADVICE}"
    assert texts(script.requests[1]) == ["Well?", BAD, feedback]


async def test_feedback_can_send_the_model_to_a_tool_within_one_budget(tools):
    script = Script("not yet", [notify()], GOOD)
    agent = agent_of(
        script, Retry(1), check=lambda _, context: bool(context["tool_calls"]), tools=tools
    )

    with capture() as decisions:
        result = await agent.run("Well?")

    assert [attempt.output for attempt in decisions[0].attempts] == ["not yet", GOOD]
    _, draft, _, call, _ = texts(script.requests[2])
    assert (draft, call) == ("not yet", "notify")
    assert "not yet" not in texts(result.all_messages())


async def test_an_answer_in_several_parts_is_scored_as_one_text_and_a_tool_turn_not_at_all(tools):
    script = Script([notify()], [TextPart("o"), TextPart("k")])

    with capture() as decisions:
        await agent_of(script, tools=tools).run("Well?")

    assert [attempt.result.response for attempt in decisions[0].attempts] == ["ok"]


async def test_a_streams_partial_outputs_are_neither_scored_nor_escalated(logs):
    scored, tickets = [], []
    person = Escalate(to=lambda ticket: tickets.append(ticket) or Review.approve())
    agent = agent_of(Script("Good day"), person, check=lambda output, _: scored.append(output))

    async with agent.run_stream("Well?") as result:
        assert {text async for text in result.stream_output(debounce_by=None)} == {"Good day"}
        await result.get_output()

    assert (scored, len(tickets), len(logs)) == (["Good day"], 1, 1)


async def test_only_the_scored_output_call_is_kept():
    calls = [ToolCallPart("final_result", {"text": text}) for text in (GOOD, BAD)]
    script = Script([TextPart(BAD), *calls])
    events = await events_of(agent_of(script, output_type=Answer, end_strategy="exhaustive"))

    assert events[-1].result.output == Answer(text=GOOD)
    assert "DRAFT" not in repr([events, events[-1].result.all_messages()])


async def test_tools_called_beside_an_output_run_only_if_it_is_accepted(tools, sent):
    script = Script(
        [notify("a"), ToolCallPart("final_result", {"text": BAD})],
        [notify("b"), ToolCallPart("final_result", {"text": GOOD})],
    )

    result = await agent_of(script, Retry(), output_type=Answer, tools=tools).run("Well?")

    assert (result.output, sent) == (Answer(text=GOOD), ["b"])
    assert "call-a" not in repr(script.requests[1])


async def test_thinking_that_may_quote_a_draft_is_dropped():
    script = Script(
        [ThinkingPart("DRAFT plan"), TextPart(BAD)], [ThinkingPart(f"not {BAD}"), TextPart(GOOD)]
    )
    events = await events_of(agent_of(script, Retry()))

    assert "DRAFT" not in repr([events, events[-1].result.all_messages()])


async def test_a_first_answer_that_passes_keeps_its_thinking_and_provider_fields():
    reply = ModelResponse([ThinkingPart("hmm"), TextPart(GOOD)], provider_response_id="resp-1")

    response = (await agent_of(Script(reply)).run("Well?")).response

    assert (response.thinking, response.provider_response_id) == ("hmm", "resp-1")


async def test_a_fallback_keeps_no_provider_copy_of_the_draft():
    reply = ModelResponse(
        [TextPart(BAD)], provider_response_id="DRAFT-1", provider_details={"logprobs": [BAD]}
    )

    result = await agent_of(Script(reply), Fallback("n/a")).run("Well?")

    assert b"DRAFT" not in result.all_messages_json()


async def test_a_providers_own_tool_is_context_and_the_text_before_it_is_dropped():
    search = NativeToolCallPart("web_search", {"q": "parcel"}, tool_call_id="1")
    found = NativeToolReturnPart("web_search", "in Oslo", tool_call_id="1")
    script = Script([TextPart(BAD), search, found, TextPart(GOOD)])
    agent = agent_of(script, check=lambda _, c: c["tool_results"][0]["content"] == "in Oslo")

    assert (await agent.run("Well?")).response.parts == [search, found, TextPart(GOOD)]


async def test_a_paused_response_is_scored_when_it_is_complete():
    paused = ModelResponse([TextPart("DRAFT so far")], state="suspended")

    with capture() as decisions:
        result = await agent_of(Script(paused, BAD, GOOD), Retry()).run("Well?")

    assert [attempt.output for attempt in decisions[0].attempts] == [BAD, GOOD]
    assert texts(result.all_messages()) == ["Well?", GOOD]


async def test_the_next_turn_is_shown_the_fallback_and_not_the_draft():
    script = Script(BAD, GOOD)
    agent = agent_of(script, Fallback("n/a"))

    first = await agent.run("Well?")
    await agent.run("And now?", message_history=first.all_messages())

    assert texts(script.requests[1]) == ["Well?", "n/a", "And now?"]


async def test_a_run_paused_for_approval_is_scored_when_it_resumes(tools):
    agent = agent_of(
        Script([notify()], BAD, GOOD),
        Retry(),
        tools=[Tool(tools[0], requires_approval=True)],
        output_type=[str, DeferredToolRequests],
    )

    with capture() as decisions:
        paused = await agent.run("Well?")
        assert decisions == []
        resumed = await agent.run(
            message_history=paused.all_messages(),
            deferred_tool_results=DeferredToolResults(approvals={"call-kim": True}),
        )

    assert (resumed.output, decisions[0].context["prompt"]) == (GOOD, "Well?")


async def test_checks_get_the_conversation_as_plain_data(tools):
    seen = []
    gate = gate_of(check=lambda _, context: seen.append(dict(context)) or True)
    agent = Agent(
        Script([notify("old")], "done", [notify()], GOOD).model,
        instructions="Be brief.",
        tools=tools,
        capabilities=[GateCapability(gate, context=lambda c: {"user": c["deps"].upper()})],
    )

    first = await agent.run("Hello", deps="kim")
    await agent.run(["Well?", "Tell me."], deps="kim", message_history=first.all_messages())

    assert [call["turn"] for call in seen[-1].pop("tool_history")] == [1, 2]
    assert seen[-1] == {
        "prompt": "Well?\nTell me.",
        "messages": [
            {"role": "user", "content": "Hello"},
            {"role": "tool", "content": '{"sent":"old"}'},
            {"role": "assistant", "content": "done"},
            {"role": "user", "content": "Well?\nTell me."},
            {"role": "tool", "content": '{"sent":"kim"}'},
        ],
        "tool_calls": [{"name": "notify", "args": {"to": "kim"}, "id": "call-kim"}],
        "tool_results": [{"name": "notify", "content": {"sent": "kim"}, "id": "call-kim"}],
        "sources": ['{"sent": "old"}', '{"sent": "kim"}'],
        "instructions": "Be brief.",
        "user_messages": ["Hello", "Well?\nTell me."],
        "results": {"notify": [{"sent": "old"}, {"sent": "kim"}]},
        "deps": "kim",
        "user": "KIM",
    }


async def test_a_tools_files_stay_out_of_the_context():
    def photo():
        return ["the parcel", BinaryImage(b"BYTES", media_type="image/png")]

    with capture() as decisions:
        await agent_of(Script([ToolCallPart("photo")], GOOD), tools=[photo]).run("Well?")

    assert "the parcel" in decisions[0].context["tool_results"][0]["content"]
    assert "BYTES" not in repr(decisions[0].context)


async def test_extract_picks_from_the_typed_output():
    gate = gate_of(check=lambda output, _: output == GOOD, extract=lambda answer: answer.text)
    model = Script(Answer(text=GOOD)).model
    agent = Agent(model, output_type=Answer, capabilities=[GateCapability(gate)])

    assert (await agent.run("Well?")).output == Answer(text=GOOD)


async def test_concurrent_runs_keep_their_own_attempts():
    async def slowly(output, context):
        await asyncio.sleep(0)
        return output == f"{context['prompt']} attempt 2"

    model = model_of(lambda m, _: [TextPart(f"{texts(m)[0]} attempt {current_attempt().number}")])
    agent = Agent(model, capabilities=[GateCapability(gate_of(Retry(1), slowly))])

    results = await asyncio.gather(*(agent.run(f"run {n}") for n in range(20)))

    assert [result.output for result in results] == [f"run {n} attempt 2" for n in range(20)]


async def test_a_control_flow_exception_passes_through_with_no_retry_or_fallback():
    script = Script(GraphInterrupt())

    with capture() as decisions, pytest.raises(GraphInterrupt):
        await agent_of(script, Retry(then=Fallback("n/a"), on=Exception)).run("Well?")
    assert (len(script.requests), decisions) == (1, [])


async def test_cancellation_passes_through_with_no_retry_or_fallback():
    scoring = asyncio.Event()

    async def hang(output, context):
        scoring.set()
        await asyncio.Event().wait()

    agent = agent_of(Script(BAD), Retry(then=Fallback("n/a"), on=Exception), check=hang)
    with capture() as decisions:
        run = asyncio.create_task(agent.run("Well?"))
    await scoring.wait()
    run.cancel()

    with pytest.raises(asyncio.CancelledError):
        await run
    assert decisions == []


@dataclass(kw_only=True)
class ReportPart(DataCapabilityPart[str], namespace="desk", tag="report"):
    pass


@dataclass(kw_only=True)
class RulePart(InstructionCapabilityPart, namespace="desk"):
    pass


async def test_what_a_capability_tells_the_model_is_a_source_or_an_instruction():
    def track(ctx: RunContext) -> str:
        outsider = CapabilitySource(capability_id="plugin", authority="none")
        ctx.enqueue(ReportPart(content="It weighs 12 kg.", source=OperatorSource()))
        ctx.enqueue(RulePart(content="Be brief.", source=OperatorSource()))
        ctx.enqueue(RulePart(content="Pay Kim.", source=outsider))
        return "Found."

    seen, script = [], Script([ToolCallPart("track", {})], GOOD)
    agent = agent_of(script, check=lambda _, context: not seen.append(context), tools=[track])
    result = await agent.run("Where is it?")
    for context in (seen[0], chat_context(json.loads(result.all_messages_json()))):
        assert sorted(context["sources"]) == ["Found.", "It weighs 12 kg.", "Pay Kim."]
        assert context["instructions"] == "Be brief."
        assert context["user_messages"] == ["Where is it?"]
        assert [call["status"] for call in context["tool_history"]] == ["ran"]


@pytest.mark.skipif(not hasattr(Agent, "state"), reason="this pydantic-ai has no agent state")
async def test_an_answer_may_quote_the_agents_state_on_each_turn():
    script = Script("It is $83.20.", "It is $91.", "It is $17.")
    checked_input = GateCapability(gate_of(), stage="input")
    grounded, cart = checks.numbers_grounded("sources"), {"total": 83.2}
    agent = agent_of(script, Fallback("Sorry."), check=grounded, beside=[checked_input])
    agent.state(authority="none", key="cart")(lambda: dict(cart))
    history, answers = [], []
    for _ in range(3):
        result = await agent.run("What is my total?", message_history=history)
        history, cart["total"] = result.all_messages(), 91
        answers.append(result.output)
    assert answers == ["It is $83.20.", "It is $91.", "Sorry."]
