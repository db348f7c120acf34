"""The gate among other capabilities and instrumentation."""

import pytest
from pydantic_ai import (
    Agent,
    AgentRunResult,
    InstrumentationSettings,
    ModelAPIError,
    ModelRequest,
    ModelResponse,
    RunContext,
    TextOutput,
    TextPart,
    ToolCallPart,
    UserPromptPart,
)
from pydantic_ai.capabilities import (
    AbstractCapability,
    CombinedCapability,
    DynamicCapability,
    Instrumentation,
    WrapperCapability,
)
from pydantic_ai.durable_exec import BaseDurabilityCapability, DurabilityEngineSpec
from pydantic_ai.exceptions import SkipModelRequest, UserError
from pydantic_ai.realtime import RealtimeModel

from rubricgate import (
    Accept,
    Anchored,
    Criterion,
    Escalate,
    Fallback,
    Gate,
    Rejected,
    Retry,
    Rubric,
    RubricError,
    capture,
)
from rubricgate.integrations.pydantic_ai import GateCapability

from .models import Script
from .support import BAD, GOOD, Answer, Traces, agent_of, events_of, gate_of

pytestmark = pytest.mark.anyio


class CachedResponse(AbstractCapability):
    async def wrap_model_request(self, ctx, *, request_context, handler):
        return ModelResponse([TextPart(BAD)])


class SkippedRequest(AbstractCapability):
    async def before_model_request(self, ctx, request_context):
        raise SkipModelRequest(ModelResponse([TextPart(BAD)]))


class CachedRun(AbstractCapability):
    async def wrap_run(self, ctx, *, handler):
        return AgentRunResult(BAD)


class RewrittenResponse(AbstractCapability):
    async def after_model_request(self, ctx, *, request_context, response):
        return ModelResponse([TextPart(BAD)])


class RewrittenOutput(AbstractCapability):
    async def after_output_process(self, ctx, *, output_context, output):
        return BAD


class SubmittedOutput(AbstractCapability):
    async def before_model_request(self, ctx, request_context):
        await ctx.submit_output("final_result", {"response": BAD})
        return request_context


class RecoveredError(AbstractCapability):
    async def on_model_request_error(self, ctx, *, request_context, error):
        return ModelResponse([TextPart(BAD)])


@pytest.mark.parametrize(
    "other",
    [
        CachedResponse,
        SkippedRequest,
        CachedRun,
        RewrittenResponse,
        RewrittenOutput,
        SubmittedOutput,
    ],
)
async def test_an_output_from_another_capability_is_gated(other):
    assert (
        await agent_of(Script(GOOD), Fallback("n/a"), beside=[other()]).run("?")
    ).output == "n/a"
    with pytest.raises(Rejected):
        await agent_of(Script(GOOD), Retry(), beside=[other()]).run("?")


@pytest.mark.parametrize("other", [CachedResponse, SkippedRequest, CachedRun])
async def test_a_cached_answer_is_held_back_from_a_stream(other):
    agent = agent_of(Script(GOOD), Fallback("n/a"), beside=[other()])

    async with agent.run_stream("Well?") as result:
        assert [text async for text in result.stream_text()] == ["n/a"]


async def test_a_response_that_recovers_from_an_error_is_gated():
    script = Script(ModelAPIError("scripted", "down"))

    with pytest.raises(Rejected):
        await agent_of(script, beside=[RecoveredError()]).run("Well?")


async def test_recovering_from_the_gates_own_exception_does_not_get_past_it():
    with pytest.raises(Rejected):
        await agent_of(Script(BAD), beside=[RecoveredError()]).run("Well?")


async def test_an_output_that_a_tool_submits_is_gated():
    async def finish(ctx: RunContext) -> str:
        await ctx.submit_output("final_result", {"text": BAD})
        return "submitted"

    script = Script([ToolCallPart("finish")])
    agent = agent_of(script, Fallback({"text": "n/a"}), output_type=Answer, tools=[finish])

    assert (await agent.run("Well?")).output == Answer(text="n/a")


async def test_an_answer_already_in_the_history_is_gated():
    history = [ModelRequest([UserPromptPart("Well?")]), ModelResponse([TextPart(BAD)])]

    with pytest.raises(Rejected):
        await agent_of(Script(BAD)).run(message_history=history)


def traced(script, otherwise, **options):
    traces = Traces()
    tracing = Instrumentation(settings=InstrumentationSettings(tracer_provider=traces.provider))
    return agent_of(script, otherwise, beside=[tracing], **options), traces


@pytest.mark.parametrize("as_capability", [False, True])
async def test_traces_with_content_hold_no_draft(as_capability):
    if as_capability:
        agent, traces = traced(Script(BAD, GOOD), Retry())
    else:
        agent, traces = agent_of(Script(BAD, GOOD), Retry()), Traces()
        agent.instrument = InstrumentationSettings(tracer_provider=traces.provider)

    await agent.run("Well?")

    assert GOOD in str(traces)
    assert "DRAFT" not in str(traces)


async def test_an_output_function_is_traced_once_an_attempt_and_not_as_an_error():
    def same(text: str) -> str:
        return text

    agent, traces = traced(Script(BAD, GOOD), Retry(), output_type=TextOutput(same))

    await agent.run("Well?")

    spans = [span for span in traces.spans() if "same" in span.name]
    assert [span.status.is_ok for span in spans] == [True, True]


async def test_a_judge_runs_once_on_a_stream_and_its_words_stay_out_of_it():
    judging = Script("JUDGE-NOTE")

    async def judge(request):
        return {"good": (5, (await Agent(judging.model).run(request.output)).output)}

    rubric = Rubric([Criterion("good", 1, Anchored({1: "bad", 5: "good"}))], judge=judge)
    agent = Agent(Script(GOOD).model, capabilities=[GateCapability(Gate(rubric, {1: Accept()}))])

    assert "JUDGE-NOTE" not in repr(await events_of(agent))
    assert len(judging.requests) == 1


async def test_a_shadow_gate_leaves_the_stream_and_the_agents_own_retries_alone():
    async def seen(*capabilities):
        script = Script([TextPart("first"), ToolCallPart("final_result", "{")], Answer(text=BAD))
        events = await events_of(Agent(script.model, output_type=Answer, capabilities=capabilities))
        return [type(event) for event in events], events[-1].result.output

    with capture() as decisions:
        assert await seen(GateCapability(gate_of(Retry(), shadow=True))) == await seen()
    assert [decision.action for decision in decisions] == ["retry"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("shadow", [False, True])
async def test_two_gates_each_decide_once_on_the_answer(order, shadow):
    gates = [gate_of(Retry(), name="a"), gate_of(Retry(), name="b", shadow=shadow)][::order]
    script = Script(Answer(text=BAD), Answer(text=GOOD))
    agent = Agent(script.model, output_type=Answer, capabilities=[*map(GateCapability, gates)])

    with capture() as decisions:
        result = await agent.run("Well?")

    assert result.output == Answer(text=GOOD)
    assert sorted((d.gate, d.output.text) for d in decisions) == [("a", GOOD), ("b", GOOD)]


def test_a_durable_agent_is_refused_when_built():
    class Durability(BaseDurabilityCapability):
        engine_spec = DurabilityEngineSpec(
            engine_name="Journal", durable_unit_noun="step", durable_container_noun="workflow"
        )
        in_durable_context = False

        def get_durable_operation_backend(self):
            raise AssertionError("the refusal comes first")

    with pytest.raises(UserError, match=r"GateCapability.*would score, log and escalate"):
        agent_of(Script(GOOD), beside=[Durability()], name="desk")


async def test_a_realtime_session_is_refused_before_it_connects():
    class Voice(RealtimeModel):
        model_name = system = "voice"

        def connect(self, **options):
            raise AssertionError("the refusal comes first")

    with pytest.raises(RubricError, match="speaks before a gate can score"):
        async with agent_of(Script(GOOD)).realtime(Voice()).session():
            pass


async def test_a_gate_can_be_given_to_a_single_run():
    agent = Agent(Script(BAD).model)
    gated = GateCapability(gate_of(Fallback("n/a")), id="quality")

    assert (await agent.run("Well?", capabilities=[gated])).output == "n/a"
    assert (await agent.run("Well?")).output == BAD


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: GateCapability(gate_of().rubric), "expected a Gate, not Rubric"),
        (lambda: GateCapability(gate_of(Escalate())), "nobody would get the ticket"),
        (lambda: GateCapability(gate_of(), defer_loading=True), "drop defer_loading"),
    ],
)
def test_a_capability_that_could_not_gate_is_refused_when_built(build, message):
    with pytest.raises(RubricError, match=message):
        build()


DEFERRED = {"id": "billing", "description": "Refunds.", "defer_loading": True}


@pytest.mark.parametrize("stage", ["input", "output", "tool_call", "tool_result"])
@pytest.mark.parametrize(
    "hide",
    [
        lambda gate: CombinedCapability([gate], **DEFERRED),
        lambda gate: WrapperCapability(gate, **DEFERRED),
        lambda gate: CombinedCapability([gate.prefix_tools("own")], **DEFERRED),
        lambda gate: CombinedCapability([DynamicCapability(lambda ctx: gate)], **DEFERRED),
        lambda gate: lambda ctx: CombinedCapability([gate], **DEFERRED),
    ],
    ids=["group", "wrapper", "nested", "factory in a group", "group from a factory"],
)
async def test_a_gate_that_the_model_would_have_to_load_is_refused(hide, stage):
    hidden = hide(GateCapability(gate_of(), stage=stage))
    with pytest.raises(RubricError, match="move the gate out"):
        await Agent(Script(BAD).model, capabilities=[hidden]).run("Hi")
    with pytest.raises(RubricError, match="move the gate out"):
        await Agent(Script(BAD).model).run("Hi", capabilities=[hidden])


async def test_a_gate_works_in_a_group_and_beside_a_deferred_one():
    group = CombinedCapability([GateCapability(gate_of(Fallback(GOOD))).prefix_tools("own")])
    beside = CombinedCapability([CachedResponse()], **DEFERRED)
    assert (await Agent(Script(BAD).model, capabilities=[group, beside]).run("Hi")).output == GOOD
