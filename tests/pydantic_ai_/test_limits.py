"""Where text that the caller did not get can still be seen. The docs list each of these."""

import pytest
from pydantic_ai import (
    Agent,
    InstrumentationSettings,
    ModelResponse,
    RunContext,
    TextOutput,
    TextPart,
    ThinkingPart,
    ToolCallPart,
)
from pydantic_ai.capabilities import AbstractCapability, Instrumentation
from pydantic_ai.models.instrumented import InstrumentedModel

from rubricgate import Fallback, Retry
from rubricgate.integrations.pydantic_ai import GateCapability

from .models import Script
from .support import BAD, GOOD, Answer, Traces, agent_of, gate_of

pytestmark = pytest.mark.anyio


def same(text: str) -> str:
    return text


async def test_validators_and_a_wrapper_around_the_model_get_every_draft():
    traces, validated = Traces(), []
    model = InstrumentedModel(
        Script(BAD, GOOD).model, InstrumentationSettings(tracer_provider=traces.provider)
    )
    agent = Agent(model, capabilities=[GateCapability(gate_of(Retry()))])
    agent.output_validator(lambda output: validated.append(output) or output)

    await agent.run("Well?")

    assert validated == [BAD, GOOD]
    assert BAD in str(traces)


@pytest.mark.parametrize("include_content", [True, False])
async def test_the_span_of_an_output_function_holds_its_arguments(include_content):
    traces = Traces()
    settings = InstrumentationSettings(
        tracer_provider=traces.provider, include_content=include_content
    )
    tracing = Instrumentation(settings=settings)

    await agent_of(Script(BAD, GOOD), Retry(), beside=[tracing], output_type=TextOutput(same)).run(
        "Well?"
    )

    assert (BAD in str(traces)) is include_content


async def test_a_tool_turn_after_feedback_keeps_its_arguments_but_not_its_reasoning():
    turn = [ThinkingPart("DRAFT-1"), ToolCallPart("same", {"text": "DRAFT-2"})]

    result = await agent_of(Script(BAD, turn, GOOD), Retry(), tools=[same]).run("Well?")

    assert result.all_messages()[1].parts == turn[1:]


async def test_the_call_of_a_tool_that_submits_the_output_stays_in_history():
    async def finish(ctx: RunContext, text: str) -> None:
        await ctx.submit_output("final_result", {"text": text})

    script = Script([ToolCallPart("finish", {"text": BAD})])
    agent = agent_of(script, Fallback({"text": "n/a"}), output_type=Answer, tools=[finish])

    result = await agent.run("Well?")

    assert result.output == Answer(text="n/a")
    assert BAD in repr(result.all_messages())


async def test_the_input_of_an_output_function_stays_once_its_result_is_accepted():
    def count(text: str) -> int:
        return len(text.split())

    result = await agent_of(Script(BAD), output_type=TextOutput(count)).run("Well?")

    assert (result.output, result.response.parts) == (3, [TextPart(BAD)])


async def test_a_response_that_another_capability_rewrote_is_gated_in_history_too():
    class Rewriting(AbstractCapability):
        async def after_model_request(self, ctx, *, request_context, response):
            return ModelResponse([TextPart(BAD)])

    result = await agent_of(Script(GOOD), Fallback("n/a"), beside=[Rewriting()]).run("Well?")

    assert (result.output, result.response.text) == ("n/a", "n/a")
