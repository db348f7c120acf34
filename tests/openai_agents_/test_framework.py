"""What the adapter assumes of the Agents SDK, shown with no gate. Read on an upgrade."""

import json

import pytest
from agents import (
    Agent,
    ModelBehaviorError,
    RunHooks,
    SQLiteSession,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolOutputGuardrail,
    function_tool,
    handoff,
)

from rubricgate.integrations.openai_agents import _private_api

from .support import Call, Provider, lookup, refund_tool, saved

pytestmark = pytest.mark.anyio


def watched(provider, on_turn, **options):
    class Watched(Agent):
        async def get_all_tools(self, run_context):
            on_turn()
            return await super().get_all_tools(run_context)

    return Watched("support", model=provider.models.get_model("scripted"), **options)


async def test_each_turn_and_each_resume_asks_for_the_tools_from_a_frame_that_we_can_read(run):
    provider, turns = Provider("chat"), []
    tools = [refund_tool([], needs_approval=True)]
    agent = watched(provider, lambda: turns.append(_private_api.calling_turn()), tools=tools)
    provider.script(Call("refund", {"amount": 9}), "Done.")
    session, handlers = SQLiteSession("chat"), {"max_turns": repr}
    state = await saved(agent, await run(agent, "Hi", session=session, error_handlers=handlers))
    state.approve(*state.get_interruptions())
    await run(agent, state, session=session)
    session.close()
    first, resumed, last = filter(None, turns)
    assert [turn.is_resuming for turn in (first, resumed, last)] == [False, True, False]
    assert (first.session, first.has_error_handlers) == (session, True)
    assert [item.get("type") for item in resumed.items][:2] == [None, "function_call"]


async def test_the_turns_of_a_run_share_storage_and_two_runs_do_not(run):
    provider, seen = Provider("chat"), []
    agent = watched(provider, lambda: seen.append(_private_api.run_storage()), tools=[lookup])
    provider.script(Call("lookup"), "Done.")
    await run(agent, "Hi")
    first, second = seen[0], seen[-1]
    await run(agent, "Hi")
    assert first is second is not seen[-1]


async def test_a_call_meets_approval_then_the_input_guardrail_the_tool_and_the_output_one(run):
    provider, order = Provider("chat"), []

    async def needs_approval(context, arguments, call_id):
        return bool(order.append("approval"))

    def guardrail(name):
        return lambda data: order.append(name) or ToolGuardrailFunctionOutput.allow()

    tool = refund_tool(
        order,
        needs_approval=needs_approval,
        tool_input_guardrails=[ToolInputGuardrail(guardrail("input"))],
        tool_output_guardrails=[ToolOutputGuardrail(guardrail("output"))],
    )
    provider.script(Call("refund", {"amount": 9}), "Done.")
    await run(provider.agent(tools=[tool]), "Hi")
    assert order == ["approval", "input", 9, "output"]


async def test_a_result_is_sent_as_it_prints(run):
    class Customer:
        def __str__(self):
            return "Kim"

    provider = Provider("chat")
    provider.script(Call("find"), "Done.")
    await run(provider.agent(tools=[function_tool(lambda: Customer(), name_override="find")]), "Hi")
    assert json.loads(provider.sent())[-1]["content"] == "Kim"


async def test_a_note_on_a_call_is_kept_in_the_session_and_sent_to_no_provider(provider, run):
    class Noting(RunHooks):
        async def on_tool_end(self, context, agent, tool, result):
            _private_api.add_note(context.tool_call, {"failed": True})

    provider.script(Call("lookup"), "Done.")
    session = SQLiteSession("chat")
    await run(provider.agent(tools=[lookup]), "Hi", session=session, hooks=Noting())
    notes = list(map(_private_api.note_on, await session.get_items()))
    session.close()
    assert notes == [{}, {"failed": True}, {}, {}]
    assert "rubricgate" not in repr(provider.requests)


async def test_the_input_is_saved_before_the_model_is_asked(run):
    class Watched(SQLiteSession):
        async def add_items(self, items):
            order.append(items[0]["role"])

    provider, session, order = Provider("chat"), Watched("chat"), []
    provider.script(lambda request: order.append("request") or "Fine.")
    await run(provider.agent(), "Hi", session=session)
    session.close()
    assert order == ["user", "request", "assistant"]


async def test_a_handoffs_error_function_keeps_the_run_with_its_agent(run):
    def refuse(context):
        raise ValueError

    provider = Provider("chat")
    way = handoff(provider.agent("billing"), on_handoff=refuse)
    way.failure_error_function = lambda context, error: "Not now."
    provider.script(Call("transfer_to_billing"), "Done.")
    result = await run(provider.agent(handoffs=[way]), "Hi")
    assert (result.last_agent.name, "Not now." in provider.sent()) == ("support", True)


async def test_a_response_that_is_incomplete_raises(run):
    def cut_short(whole, events):
        whole.update(status="incomplete", incomplete_details={"reason": "max_output_tokens"})
        events[-1]["type"] = "response.incomplete"

    provider = Provider("responses")
    provider.script("Half")
    provider.alter = cut_short
    with pytest.raises(ModelBehaviorError, match="incomplete"):
        await run(provider.agent(), "Hi")


def test_a_function_tool_and_an_agent_tool_give_up_what_is_inside_them():
    assert list(_private_api.ToolSignature(lookup).model.model_fields) == ["order"]
    inner, other = Agent("inner"), Agent("other")
    tool = inner.as_tool("ask", "Ask.")
    assert _private_api.target_of(tool) is _private_api.target_of(handoff(inner)) is inner
    assert _private_api.target_of(_private_api.retargeted_tool(tool, other)) is other
