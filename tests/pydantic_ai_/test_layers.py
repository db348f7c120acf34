"""The framework's own retry, fallback and timeout layers around a gate."""

import asyncio

import pytest
from pydantic_ai import Agent, FallbackExceptionGroup, ModelAPIError, RunContext, ToolCallPart
from pydantic_ai.capabilities import ModelFallback, ProcessHistory, RetryOnModelErrors
from pydantic_ai.exceptions import ModelRequestTimeout
from pydantic_ai.models.fallback import FallbackModel

from rubricgate import Accept, Escalate, NotAccepted, Rejected, Retry, Review, capture
from rubricgate.integrations.pydantic_ai import GateCapability

from .models import Script, model_of
from .support import ADVICE, BAD, GOOD, agent_of, events_of, gate_of

pytestmark = pytest.mark.anyio

DOWN = ModelAPIError("scripted", "down")


@pytest.mark.parametrize("as_capability", [False, True])
async def test_a_model_that_takes_over_after_an_error_gets_the_feedback(as_capability):
    first, second = Script(BAD, DOWN), Script(GOOD)
    gated = GateCapability(gate_of(Retry(1)))
    if as_capability:
        agent = Agent(first.model, capabilities=[ModelFallback(second.model), gated])
    else:
        agent = Agent(FallbackModel(first.model, second.model), capabilities=[gated])

    with capture() as decisions:
        result = await agent.run("Well?")

    assert [attempt.output for attempt in decisions[0].attempts] == [BAD, GOOD]
    assert ADVICE in repr(second.requests[0])
    assert (result.usage.requests, result.usage.input_tokens) == (2, 20)


async def test_a_model_can_take_over_after_the_gate_has_given_up_on_errors():
    layer = ModelFallback(Script(GOOD).model)
    agent = agent_of(Script(DOWN), Retry(1, on=ModelAPIError), beside=[layer])

    with capture() as decisions:
        assert (await agent.run("Well?")).output == GOOD
    assert [decision.action for decision in decisions] == ["reject", "accept"]


async def test_a_takeover_during_a_retrys_wait_does_not_mix_up_the_drafts():
    def cut_short(state):
        raise DOWN

    retry = Retry(1, then=Accept(), wait=cut_short)
    layer = ModelFallback(Script(BAD).model)
    agent = agent_of(Script("better"), retry, check=lambda o, _: (o != BAD) / 2, beside=[layer])

    result = await agent.run("Well?")

    assert result.output == result.response.text == "better"


async def test_by_default_no_layer_catches_the_gates_exception():
    first, second = Script(BAD), Script(GOOD)

    with pytest.raises(Rejected):
        await agent_of(first, beside=[ModelFallback(second.model), RetryOnModelErrors()]).run("?")
    assert (len(first.requests), second.requests) == (1, [])


async def test_a_fallback_model_is_inside_the_gate_and_never_sees_its_exception():
    second = Script(GOOD)
    model = FallbackModel(Script(BAD).model, second.model, fallback_on=(Exception,))

    with pytest.raises(Rejected):
        await Agent(model, capabilities=[GateCapability(gate_of())]).run("Well?")
    assert second.requests == []


async def test_a_fallback_layer_that_catches_the_rejection_leads_to_another_gated_call():
    def agent(second):
        layer = ModelFallback(Script(second).model, fallback_on=(Exception,))
        return agent_of(Script(BAD), beside=[layer])

    with capture() as decisions:
        events = await events_of(agent(GOOD))
    with pytest.raises(FallbackExceptionGroup) as raised:
        await agent(BAD).run("Well?")

    assert [decision.action for decision in decisions] == ["reject", "accept"]
    assert "DRAFT" not in repr([events, events[-1].result.all_messages()])
    assert [type(error) for error in raised.value.exceptions] == [Rejected, Rejected]


async def test_a_retry_layer_that_catches_an_escalation_opens_no_more_tickets():
    tickets = []
    layer = RetryOnModelErrors(retry_on=(Exception,), max_attempts=3, initial_delay=0)

    with pytest.raises(NotAccepted):
        await agent_of(Script(BAD), Escalate(to=tickets.append), beside=[layer]).run("Well?")
    assert len(tickets) == 1


async def slowly(output, context):
    await asyncio.sleep(2.1)
    return True


@pytest.mark.parametrize("setting", ["request_timeout", "first_event_timeout"])
async def test_the_agents_deadlines_cover_scoring_too(setting):
    with pytest.raises(ModelRequestTimeout):
        await events_of(agent_of(Script(GOOD), check=slowly), model_settings={setting: 0.01})


async def test_in_a_fallback_model_the_deadlines_cover_each_attempt_alone():
    gated = GateCapability(gate_of(check=slowly))
    agent = Agent(FallbackModel(Script(GOOD).model), capabilities=[gated])

    events = await events_of(agent, model_settings={"request_timeout": 2, "first_event_timeout": 2})

    assert events[-1].result.output == GOOD


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("takes_over", [False, True])
async def test_a_request_that_is_tried_again_has_the_edited_inputs(takes_over, order):
    def fetch(ctx: RunContext):
        ctx.enqueue(BAD)

    script = Script(DOWN, [ToolCallPart("fetch", {})], DOWN, GOOD)
    again = RetryOnModelErrors(retry_on=(ModelAPIError,), initial_delay=0)
    layer = ModelFallback(model_of(script._next)) if takes_over else again
    edit = GateCapability(gate_of(Escalate(to=lambda _: Review.edit("EDITED"))), stage="input")
    agent = Agent(script.model, tools=[fetch], capabilities=[layer, edit][::order])

    assert (await agent.run(BAD)).output == GOOD
    assert [repr(sent).count("EDITED") for sent in script.requests] == [1, 1, 2, 2]
    assert BAD not in repr(script.requests)


async def test_a_request_that_is_tried_again_has_the_edit_of_what_a_processor_enqueued():
    def remind(ctx: RunContext, messages):
        ctx.enqueue(BAD)
        return messages

    first, second = Script(DOWN), Script(GOOD)
    edit = GateCapability(gate_of(Escalate(to=lambda _: Review.edit("EDITED"))), stage="input")
    layers = [edit, ProcessHistory(remind), ModelFallback(second.model)]
    agent = Agent(first.model, capabilities=layers)

    assert (await agent.run("Well?")).output == GOOD
    assert "EDITED" in repr(second.requests[0])
    assert BAD not in repr([first.requests, second.requests])
