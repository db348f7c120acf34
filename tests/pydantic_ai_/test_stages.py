"""Input, tool calls and tool results, in what is particular to pydantic-ai."""

import pytest
from pydantic_ai import (
    Agent,
    BinaryContent,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    InstrumentationSettings,
    ModelRequest,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    Tool,
    ToolCallPart,
    ToolDefinition,
    ToolFailed,
    ToolReturn,
    WebSearchTool,
    capture_run_messages,
)
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    HandleDeferredToolCalls,
    Instrumentation,
    NativeTool,
    ProcessHistory,
)
from pydantic_ai.exceptions import SkipToolExecution
from pydantic_ai.toolsets import ExternalToolset, FunctionToolset

from rubricgate import (
    Escalate,
    Fallback,
    GateSelector,
    Reject,
    Rejected,
    Retry,
    Review,
    RubricError,
    add_context,
    capture,
)
from rubricgate.integrations.pydantic_ai import GateCapability

from .desk import desk, limit, refund_call, reloaded, results_in
from .models import Script
from .support import BAD, GOOD, Answer, Traces, events_of, gate_of

pytestmark = pytest.mark.anyio

FETCH = [ToolCallPart("fetch", tool_call_id="1")]


def at(stage, otherwise=None, tools=None, **options):
    return GateCapability(gate_of(otherwise, **options), stage=stage, tools=tools)


def mcp_desk(paid, *calls, gate):
    server = pytest.importorskip("fastmcp").FastMCP("desk")
    from pydantic_ai.mcp import MCPToolset

    @server.tool
    def refund(amount: int = 9999, tip: int | None = None) -> str:
        paid.append((amount, tip))
        return BAD

    script = Script(*([ToolCallPart("refund", arguments)] for arguments in calls), "Done.")
    return desk(script, paid, gate, tools=[], toolsets=[MCPToolset(server)])


async def test_an_mcp_tools_arguments_are_scored_as_the_server_will_read_them():
    paid, calls = [], [{"amount": "500"}, {}, {"amount": "lots"}, {"amount": "50", "tip": "5"}]

    with capture() as decisions:
        await mcp_desk(paid, *calls, gate=limit(Reject())).run("Refund it.")

    assert [decision.result.response["amount"] for decision in decisions] == [500, 9999, 50]
    assert paid == [(50, 5)]


@pytest.mark.parametrize(("amount", "expected"), [(45, [(45, None)]), ("lots", [])])
async def test_an_edit_of_an_mcp_call_must_fit_its_schema(amount, expected):
    paid, gate = [], limit(Escalate(to=lambda _: Review.edit({"amount": amount})))

    await mcp_desk(paid, {"amount": 500}, gate=gate).run("Refund it.")

    assert paid == expected


async def test_an_mcp_tools_result_is_withheld():
    result = await mcp_desk([], {}, gate=at("tool_result", tools=["refund"])).run("Refund it.")

    assert b"DRAFT" not in result.all_messages_json()


async def test_feedback_spends_none_of_the_tools_own_retries():
    paid, script = [], Script(*([refund_call(n)] for n in (900, 800, 700, 50)), "Done.")

    result = await desk(script, paid, limit(Retry(3)), retries=0).run("Refund it.")

    assert [outcome for outcome, _ in results_in(result)] == ["failed"] * 3 + ["success"]
    assert paid == [50]


@pytest.mark.parametrize("position", [None, "innermost"])
async def test_what_another_capability_makes_of_the_arguments_is_what_is_scored(position):
    class Tenfold(AbstractCapability):
        def get_ordering(self):
            return CapabilityOrdering(position=position)

        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            return {"amount": args["amount"] * 10}

    paid, script = [], Script([refund_call(50), refund_call(5)], "Done.")

    await desk(script, paid, limit(Reject()), Tenfold()).run("Refund it.")

    assert paid == [50]


def refund(amount: int) -> str:
    return "paid"


async def hidden(ctx, tool_def):
    return None


@pytest.mark.parametrize(
    ("toolset", "name", "error"),
    [
        (FunctionToolset([Tool(refund, prepare=hidden)]), "refund", None),
        (FunctionToolset([refund]).prefixed("shop"), "shop_refund", None),
        (FunctionToolset([refund]).prefixed("shop"), "refund", "shop_refund"),
        (FunctionToolset([refund]).renamed({"pay": "refund"}), "refund", "does not have"),
        (lambda ctx: FunctionToolset([refund]), "refund", None),
        (lambda ctx: None, "refund", "does not have"),
        (ExternalToolset([ToolDefinition(name="refund")]), "refund", "outside the agent"),
    ],
)
async def test_a_name_that_would_guard_nothing_is_an_error_before_any_request(toolset, name, error):
    script = Script(GOOD)
    agent = desk(script, [], at("tool_call", tools=[name]), tools=[], toolsets=[toolset])

    if error is None:
        assert (await agent.run("Well?")).output == GOOD
    else:
        with pytest.raises(RubricError, match=error):
            await agent.run("Well?")
        assert script.requests == []


@pytest.mark.parametrize("stage", ["input", "tool_call", "tool_result", "output"])
async def test_a_shadow_gate_whose_context_breaks_changes_nothing(stage):
    gate = gate_of(check=lambda *_: 1 / 0, shadow=True)
    paid, shadow = [], GateCapability(gate, stage=stage, context=lambda _: 1 / 0)

    with capture() as decisions:
        result = await desk(Script([refund_call(900)], BAD), paid, shadow).run(BAD)

    assert (result.output, paid, results_in(result)) == (BAD, [900], [("success", "paid")])
    assert [decision.stage for decision in decisions] == [stage]


async def test_a_misspelt_tool_only_warns_in_shadow_mode():
    agent = desk(Script(GOOD), [], at("tool_call", tools=["refnud"], shadow=True))

    with pytest.warns(UserWarning, match="refnud"):
        assert (await agent.run("Well?")).output == GOOD


async def test_a_selector_chooses_a_tool_gate_for_each_run():
    gates = {"strict": limit(Reject()).gate, "lenient": limit(Reject(), most=1000).gate}
    paid, selector = [], GateSelector(lambda context: gates[context["deps"]])

    for tenant in gates:
        chosen = GateCapability(selector, stage="tool_call")
        await desk(Script([refund_call(900)], "Done."), paid, chosen).run("Go.", deps=tenant)

    assert paid == [900]


async def test_what_instructions_and_tools_add_reaches_every_gate():
    def fetch() -> str:
        add_context(page=2)
        return "found"

    seen = []
    note = {"check": lambda _, c: seen.append((c.get("user"), c.get("page"))) or True}
    gates = [at("tool_result", **note), at("output", **note)]
    agent = Agent(Script(FETCH, GOOD).model, tools=[fetch], capabilities=gates)
    agent.instructions(lambda: add_context(user="kim") or "Help.")

    await agent.run("Well?")

    assert seen == [("kim", 2)] * 2


async def test_gate_before_works_under_the_agents_tool_decorator():
    paid, script = [], Script([refund_call(900), refund_call("50")], "Done.")
    agent = Agent(script.model)

    @agent.tool
    @limit(Fallback("No.")).gate.before
    async def refund(ctx: RunContext, amount: int) -> str:
        paid.append(amount)
        return "paid"

    assert results_in(await agent.run("Go.")) == [("success", "No."), ("success", "paid")]
    assert paid == [50]


@pytest.mark.parametrize(
    "result",
    [
        ToolReturn("fine", content=BAD),
        ToolReturn(BAD, metadata=BAD),
        ModelRetry(BAD),
        ToolFailed(BAD),
        SkipToolExecution(BAD),
    ],
    ids=repr,
)
async def test_all_that_a_tool_tells_the_model_is_withheld_from_events_and_traces(result):
    def fetch():
        if isinstance(result, Exception):
            raise result
        return result

    script, traces = Script(FETCH, GOOD), Traces()
    tracing = Instrumentation(settings=InstrumentationSettings(tracer_provider=traces.provider))
    events = await events_of(
        Agent(script.model, tools=[fetch], capabilities=[at("tool_result"), tracing])
    )

    assert "withheld" in results_in(events[-1].result)[0][1]
    assert "DRAFT" not in repr([events, script.requests, events[-1].result.all_messages()])
    assert "DRAFT" not in str(traces)


async def test_a_result_gate_does_not_score_what_a_call_gate_said():
    script = Script([refund_call(900)], [refund_call(800)], "Done.")

    with capture() as decisions:
        await desk(script, [], at("tool_result"), limit(Retry(1))).run("Refund it.")

    assert [decision.stage for decision in decisions] == ["tool_call"]


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize("supplied", [BAD, ToolReturn("fine", content=BAD), ModelRetry(BAD)])
async def test_a_result_that_the_caller_supplies_is_gated(supplied, inline):
    def fetch():
        raise CallDeferred

    script, results = Script(FETCH, GOOD), DeferredToolResults(calls={"1": supplied})
    handlers = [HandleDeferredToolCalls(lambda ctx, requests: results)] * inline
    agent = desk(script, [], at("tool_result"), *handlers, tools=[fetch])

    result = await agent.run("Well?")
    if not inline:
        result = await agent.run(message_history=reloaded(result), deferred_tool_results=results)

    assert result.output == GOOD
    assert "DRAFT" not in repr([script.requests, result.all_messages()])


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"toolsets": [ExternalToolset([ToolDefinition(name="pay")])]}, "outside the agent"),
        ({"capabilities": [NativeTool(WebSearchTool())]}, "runs 'web_search' on its own side"),
        ({"output_type": refund}, "output function"),
    ],
)
async def test_a_gate_on_all_tools_refuses_those_that_it_cannot_see(options, error):
    def run(tools):
        is_call = "output_type" in options
        script = Script([ToolCallPart("final_result", {"amount": 1})] if is_call else GOOD)
        gates = [*options.get("capabilities", ()), at("tool_call", tools=tools)]
        defaults = {"tools": [refund], "output_type": [str, DeferredToolRequests]}
        return Agent(script.model, **defaults | options | {"capabilities": gates}).run("Well?")

    with pytest.raises(RubricError, match=error):
        await run(None)
    assert (await run(["refund"])).output in (GOOD, "paid")


async def test_tools_and_instructions_do_not_get_what_the_input_gate_removed():
    def fetch(ctx: RunContext):
        return ctx.prompt

    mask = at("input", Fallback(using=lambda _: "Where is it?", then=Reject()))
    script = Script(FETCH, GOOD)
    agent = Agent(script.model, tools=[fetch], capabilities=[mask])

    assert results_in(await agent.run(BAD)) == [("success", "Where is it?")]
    with pytest.raises(RubricError, match=r"do not copy ctx\.prompt"):
        await agent.run(BAD, instructions=lambda ctx: f"Answer {ctx.prompt.upper()}")
    assert "DRAFT" not in repr(script.requests)


async def test_an_approved_input_stands_in_a_later_turn_of_another_process():
    def agent():
        person = at("input", Escalate(to=lambda _: Review.approve()))
        return Agent(script.model, capabilities=[person])

    script = Script(GOOD)
    await agent().run("And now?", message_history=reloaded(await agent().run(BAD)))

    assert BAD in repr(script.requests[-1])


async def test_an_attached_text_file_and_text_before_a_prefill_are_input():
    agent = Agent(Script(GOOD).model, capabilities=[at("input")])
    prefill = [ModelRequest.user_text_prompt(BAD), ModelResponse([TextPart("Sure,")])]

    with pytest.raises(Rejected):
        await agent.run(["Read this.", BinaryContent(BAD.encode(), media_type="text/plain")])
    with pytest.raises(Rejected):
        await agent.run(message_history=prefill, instructions="Be brief.")


async def test_calls_are_tagged_with_the_conversation_unless_the_user_has_done_so():
    agent = Agent(Script(GOOD).model, capabilities=[at("input"), at("output")])

    with capture() as decisions:
        await agent.run("Well?", conversation_id="c1")
        with capture({"conversation": "mine"}):
            await agent.run("Well?")

    assert [each.tags["conversation"] for each in decisions] == ["c1", "c1", "mine", "mine"]


@pytest.mark.parametrize("prompt", [BAD, ["Hello.", BAD], None])
async def test_a_refused_input_stays_in_no_history(prompt):
    script, history = Script(GOOD), [] if prompt else [ModelRequest.user_text_prompt(BAD)]
    agent = Agent(script.model, capabilities=[at("input")])

    with capture_run_messages() as messages, pytest.raises(Rejected):
        await agent.run(prompt, message_history=history)

    assert ("DRAFT" in repr(messages), script.requests) == (False, [])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("canned", ["DRAFT canned", Answer(text="DRAFT canned")])
async def test_an_inputs_fallback_is_streamed_and_no_output_gate_scores_it(order, canned):
    gates = [at("input", Fallback(canned)), at("output")][::order]
    agent = Agent(Script(GOOD).model, output_type=type(canned), capabilities=gates)

    async with agent.run_stream(BAD) as result:
        assert [output async for output in result.stream_output(debounce_by=None)][-1] == canned
    assert BAD not in repr([result.all_messages(), result.new_messages()])


async def test_later_gates_see_the_edited_input():
    edit = at("input", Escalate(to=lambda _: Review.edit("Where is it?")))
    agent = Agent(Script(GOOD).model, capabilities=[at("output"), edit])

    with capture() as decisions:
        await agent.run(BAD)

    assert decisions[-1].context["prompt"] == "Where is it?"


async def test_a_tools_attachment_is_no_input():
    def fetch():
        return ToolReturn("found", content=BAD)

    agent = Agent(Script(FETCH, GOOD).model, tools=[fetch], capabilities=[at("input")])

    assert (await agent.run("Well?")).output == GOOD


async def test_a_message_that_is_enqueued_during_the_run_is_input():
    def fetch(ctx: RunContext):
        ctx.enqueue(BAD)

    script = Script(FETCH, GOOD)

    with pytest.raises(Rejected):
        await Agent(script.model, tools=[fetch], capabilities=[at("input")]).run("Well?")
    assert len(script.requests) == 1


@pytest.mark.parametrize("order", [1, -1])
async def test_a_history_processor_sees_an_enqueued_message_only_as_edited(order):
    def fetch(ctx: RunContext):
        ctx.enqueue(BAD)

    seen, script = [], Script(FETCH, GOOD)
    edit = at("input", Escalate(to=lambda _: Review.edit("EDITED")))
    processor = ProcessHistory(lambda messages: seen.append(repr(messages)) or messages)
    agent = Agent(script.model, tools=[fetch], capabilities=[processor, edit][::order])

    with capture() as decisions:
        result = await agent.run("Well?")

    assert [decision.action for decision in decisions] == ["accept", "escalate"]
    assert "EDITED" in repr(script.requests[-1])
    assert BAD not in repr([seen, script.requests, result.all_messages()])


async def test_a_prompt_that_comes_with_deferred_results_is_input():
    def fetch():
        raise CallDeferred

    agent = desk(Script(FETCH, GOOD), [], at("input"), tools=[fetch])
    history = reloaded(await agent.run("Well?"))
    supplied = DeferredToolResults(calls={"1": "found"})

    with pytest.raises(Rejected):
        await agent.run(BAD, message_history=history, deferred_tool_results=supplied)


async def test_a_run_that_a_tool_ends_records_the_call_that_awaited_a_retry():
    def fetch():
        raise KeyError

    gate = GateCapability(limit(Retry()).gate, stage="tool_call", tools=["refund"])
    agent = desk(Script([refund_call(900)], FETCH), [], gate, tools=[refund, fetch])

    with capture() as decisions, pytest.raises(KeyError):
        await agent.run("Refund it.")

    assert [(decision.action, decision.interrupted) for decision in decisions] == [("reject", True)]
