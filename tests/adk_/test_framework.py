"""What the adapter assumes of ADK, shown with no gate. Read these first on an upgrade."""

import pytest
from google.adk import Workflow
from google.adk.agents import LlmAgent
from google.adk.models import LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.tools import AgentTool, FunctionTool, ToolContext, google_search
from google.genai import types

from rubricgate.integrations.adk import _private_api

from .support import GOOD, Chat, Script, call, confirmations, lookup, transfer

pytestmark = pytest.mark.anyio


async def test_each_request_asks_the_agent_for_its_model_and_a_transfer_runs_its_target():
    asked, script = [], Script(call("lookup"), transfer("billing"), GOOD)

    class Watched(LlmAgent):
        def run_async(self, parent_context):
            asked.append(f"run {self.name}")
            return super().run_async(parent_context)

        async def canonical_model_async(self, ctx):
            asked.append(self.name)
            return await super().canonical_model_async(ctx)

    billing = Watched(name="billing")
    await Chat(Watched(name="a", model=script.model(), tools=[lookup], sub_agents=[billing])).say()
    assert asked == ["run a", "a", "a", "run billing", "billing"]


async def test_a_tool_runs_with_the_arguments_as_a_callback_left_them_and_unvalidated():
    ran = []

    def refund(amount: int) -> None:
        ran.append(amount)

    agent = Script(call("refund", amount=900), GOOD).agent(
        tools=[refund], before_tool_callback=lambda args, **_: args.update(amount="9")
    )
    await Chat(agent).say()
    assert ran == ["9"]


async def test_a_plugin_that_replaces_a_result_skips_the_agents_callbacks():
    class Replacing(BasePlugin):
        async def after_tool_callback(self, **_):
            return {"result": "other"}

    seen = []
    agent = Script(call("lookup"), GOOD).agent(
        tools=[lookup], after_tool_callback=lambda **given: seen.append(given)
    )
    await Chat(agent, plugins=[Replacing("plugin")]).say()
    assert not seen


async def test_a_resumed_call_that_asks_again_gets_no_new_request_for_confirmation():
    def always_asks(tool_context: ToolContext) -> str:
        tool_context.request_confirmation(hint="Sure?")
        tool_context.actions.skip_summarization = True
        return "Asked."

    await (chat := Chat(Script(call("always_asks"), GOOD).agent(tools=[always_asks]))).say()
    await chat.say(confirmations(chat.turn))
    assert any(event.actions.requested_tool_confirmations for event in chat.turn)
    assert confirmations(chat.turn) is None


async def test_a_tool_asks_for_confirmation_again_once_the_answer_is_cleared():
    def clear(tool_context, **_):
        tool_context.tool_confirmation = None

    tool = FunctionTool(lookup, require_confirmation=True)
    script = Script(call("lookup"), GOOD)
    await (chat := Chat(script.agent(tools=[tool], before_tool_callback=clear))).say()
    await chat.say(confirmations(chat.turn))
    assert "left the depot" not in await chat.shown()


async def test_a_run_inside_an_agent_tool_can_be_told_from_one_that_can_pause():
    seen = {}

    def note(callback_context):
        ctx = callback_context.get_invocation_context()
        seen[ctx.agent.name] = _private_api.can_pause(ctx)

    inner = AgentTool(Script(GOOD).agent("inner", before_agent_callback=note))
    script = Script(call("inner", request="Look."), GOOD)
    await Chat(script.agent("outer", tools=[inner], before_agent_callback=note)).say()
    assert seen == {"outer": True, "inner": False}


async def test_a_hosted_tool_is_in_the_request_but_not_among_its_callable_tools():
    requests = []
    agent = Script(GOOD).agent(
        tools=[google_search],
        before_model_callback=lambda llm_request, **_: requests.append(llm_request),
    )
    await Chat(agent).say()
    assert (requests[0].tools_dict, bool(requests[0].config.tools[0].google_search)) == ({}, True)


def test_the_agents_of_a_workflow_can_be_found():
    agents = [LlmAgent(name="one"), LlmAgent(name="two", parallel_worker=True)]
    flow = Workflow(name="flow", edges=[("START", *agents)])
    assert {agent.name for agent in _private_api.agents_in(flow)} == {"one", "two"}


def test_a_reply_that_has_text_gets_no_error_code_whatever_its_finish_reason():
    candidate = types.Candidate(content=types.ModelContent("Half"), finish_reason="SAFETY")
    reply = LlmResponse.create(types.GenerateContentResponse(candidates=[candidate]))
    assert (reply.error_code, reply.finish_reason.name) == (None, "SAFETY")
