"""Sub-agents, agents as tools, and workflows."""

import pytest
from google.adk import Workflow
from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.tools import AgentTool, exit_loop, google_search
from google.adk.tools.base_toolset import BaseToolset
from pydantic import BaseModel

from rubricgate import (
    Criterion,
    Escalate,
    Fallback,
    Rejected,
    Retry,
    Review,
    Rubric,
    RubricError,
    checks,
)
from rubricgate.integrations.adk import gated

from .support import BAD, GOOD, SMALL, Chat, Script, call, confirmations, gate, lookup, transfer

pytestmark = pytest.mark.anyio


def team(script, is_nested=False, **billing):
    """Under a `SequentialAgent`, ADK runs a transfer's target inside the agent that transfers."""
    root = script.agent(sub_agents=[LlmAgent(name="billing", **billing)])
    return SequentialAgent(name="steps", sub_agents=[root]) if is_nested else root


async def test_a_transfers_target_is_gated_in_this_turn_and_the_next(stream):
    chat = Chat(
        gated(team(Script(transfer("billing"), BAD, GOOD, BAD, GOOD)), gate(Retry(1))),
        stream=stream,
    )
    for _ in range(2):
        assert await chat.say() == GOOD
        assert chat.events[-1].author == "billing"
    assert "SECRET" not in await chat.shown()


@pytest.mark.parametrize("is_nested", [False, True])
async def test_the_retry_count_holds_across_a_transfer(is_nested, decisions):
    script = Script(BAD, transfer("billing"), BAD, GOOD)
    with pytest.raises(Rejected):
        await Chat(gated(team(script, is_nested), gate(Retry(1)))).say()
    assert [len(decision.attempts) for decision in decisions] == [2]
    assert "SECRET" in script.sent(2)


@pytest.mark.parametrize("is_nested", [False, True])
async def test_an_answer_after_a_transfer_back_is_scored_once(is_nested, stream, decisions):
    script = Script(transfer("billing"), transfer("support"), GOOD)
    chat = Chat(gated(team(script, is_nested), gate()), stream=stream)
    assert await chat.say() == GOOD
    assert len(decisions) == 1
    assert repr(chat.events).count(GOOD) == 1 + stream


@pytest.mark.parametrize("group", [SequentialAgent, ParallelAgent])
async def test_each_agent_of_a_group_has_its_own_retries(group, decisions):
    members = [Script(BAD, GOOD).agent(name) for name in ("one", "two")]
    chat = Chat(gated(group(name="group", sub_agents=members), gate(Retry(1))))
    await chat.say()
    assert [(d.action, len(d.attempts)) for d in decisions] == [("accept", 2)] * 2
    assert "SECRET" not in await chat.shown()


async def test_leaving_a_loop_is_no_answer(decisions):
    worker = Script(BAD, GOOD, [call("lookup"), call("exit_loop")]).agent(tools=[lookup, exit_loop])
    loop = LoopAgent(name="loop", sub_agents=[worker], max_iterations=5)
    assert await Chat(gated(loop, gate(Retry(1)))).say() == GOOD
    assert len(decisions) == 1


async def test_a_single_turn_sub_agent_is_gated():
    script = Script(call("billing", request="Look."), BAD, "It left.", GOOD)
    chat = Chat(gated(team(script, mode="single_turn"), gate(Retry(1))))
    assert await chat.say() == GOOD
    assert "It left." in script.sent()
    assert "SECRET" not in await chat.shown()


@pytest.mark.parametrize(
    ("first", "mode"), [(transfer("billing"), None), (call("billing", request=BAD), "single_turn")]
)
async def test_a_team_scores_the_users_input_once(first, mode, decisions):
    assert (
        await Chat(gated(team(Script(first, GOOD), mode=mode), gate(), stage="input")).say() == GOOD
    )
    assert [decision.output for decision in decisions] == ["Where is my order?"]


async def test_an_agent_tools_answer_is_a_result_and_not_an_output(decisions):
    script = Script(call("expert", request="Look."), GOOD)
    agent = gated(script.agent(tools=[AgentTool(Script(BAD).agent("expert"))]), gate())
    assert await Chat(gated(agent, gate(), stage="tool_result")).say() == GOOD
    assert [(d.stage, d.action) for d in decisions] == [
        ("tool_result", "reject"),
        ("output", "accept"),
    ]
    assert "SECRET" not in script.sent()


@pytest.mark.parametrize("kind", ["tool", "single_turn"])
async def test_what_a_model_asks_of_an_agent_is_not_the_users_word(kind, decisions):
    inner = Script(call("lookup", order="B22"), call("lookup", order="A17"), "Done.")
    outer = Script(call("expert", request="Find B22."), GOOD)
    if kind == "tool":
        agent = outer.agent(tools=[AgentTool(inner.agent("expert", tools=[lookup]))])
    else:
        agent = outer.agent(sub_agents=[inner.agent("expert", tools=[lookup], mode=kind)])
    named = Rubric([Criterion("named", 1, checks.comes_from("user_messages"), field="order")])
    await Chat(gated(agent, gate(rubric=named), stage="tool_call", tools=["lookup"])).say("A17?")
    assert [decision.action for decision in decisions] == ["reject", "accept"]


async def test_a_gated_agent_serves_as_a_tool():
    expert = gated(Script(BAD, "It left.").agent("expert"), gate(Retry(1)))
    script = Script(call("expert", request="Look."), GOOD)
    await Chat(script.agent(tools=[AgentTool(expert)])).say()
    assert "It left." in script.sent()


@pytest.mark.parametrize("otherwise", [Fallback("No."), Escalate()], ids=["fallback", "escalate"])
async def test_the_tools_inside_an_agent_tool_are_gated(otherwise, store, decisions):
    paid = []

    def refund(amount: int) -> None:
        paid.append(amount)

    inner = Script(call("refund", amount=5), call("refund", amount=900), "Done.")
    tool = AgentTool(expert := inner.agent("expert", tools=[refund]))
    agent = Script(call("expert", request="Pay."), GOOD).agent(tools=[tool])
    agent = gated(agent, gate(otherwise, SMALL, store=store), stage="tool_call", tools=["refund"])
    assert await Chat(agent).say() == GOOD
    assert (paid, len(decisions)) == ([5], 2)
    assert tool.agent is expert
    assert {decision.tags["conversation"] for decision in decisions} == {"session"}
    assert not list(store.tickets(status="open"))


class Custom(BaseAgent):
    async def _run_async_impl(self, ctx):
        async for event in self.sub_agents[0].run_async(ctx):
            yield event


class Request(BaseModel):
    request: str


def in_toolset(agent):
    class Toolset(BaseToolset):
        async def get_tools(self, readonly_context=None):
            return [AgentTool(agent.clone({"name": "wrapper"}))]

    return Toolset()


def in_workflow(agent):
    return Workflow(name="wrapper", description=".", input_schema=Request, edges=[("START", agent)])


def in_custom_agent(agent):
    return AgentTool(Custom(name="wrapper", sub_agents=[agent]))


@pytest.mark.parametrize("wrap", [in_toolset, in_workflow, in_custom_agent])
async def test_an_agent_inside_another_wrapper_is_refused_until_it_is_gated(wrap):
    paid, small = [], gate(rubric=SMALL, stage="tool_call", tools=["refund"])

    def refund(amount: int) -> None:
        paid.append(amount)

    def chat(prepare):
        script = Script(call("refund", amount=900), call("refund", amount=5), "Done.")
        tool = wrap(prepare(script.agent("inner", tools=[refund])))
        return Chat(gated(Script(call("wrapper", request="Pay."), GOOD).agent(tools=[tool]), small))

    with pytest.raises(RubricError, match="on each LlmAgent in it"):
        await chat(lambda inner: inner).say()
    assert await chat(lambda inner: gated(inner, small)).say() == GOOD
    assert paid == [5]


async def test_a_wrapped_agent_that_has_none_of_the_gated_tools_needs_no_gate():
    tools = [in_workflow(Script("Found.").agent("inner", tools=[google_search, exit_loop])), lookup]
    agent = Script(call("wrapper", request="Look."), GOOD).agent(tools=tools)
    assert await Chat(gated(agent, gate(), stage="tool_call", tools=["lookup"])).say() == GOOD


async def test_a_custom_agent_that_shows_no_agents_is_refused_as_a_tool():
    agent = Script(call("opaque", request="Pay.")).agent(tools=[AgentTool(Custom(name="opaque"))])
    with pytest.raises(RubricError, match="make it a function tool"):
        await Chat(gated(agent, gate(), stage="tool_call")).say()


async def test_a_sub_agent_that_is_added_afterwards_is_refused_until_it_is_gated():
    clean, billing = gate(Fallback(GOOD)), Script(BAD).agent("billing")
    desk = gated(Script(transfer("billing")).agent(), clean)
    with pytest.raises(RubricError, match=r"call gated\(\) last"):
        await Chat(desk.clone({"sub_agents": [billing.clone()]})).say()
    assert await Chat(desk.clone({"sub_agents": [gated(billing, clean)]})).say() == GOOD


async def test_a_hosted_tool_is_refused_unless_the_gate_leaves_it_out():
    agent = Script(GOOD).agent(tools=[google_search, lookup])
    for tools in None, ["google_search"]:
        with pytest.raises(RubricError, match="the provider runs 'google_search'"):
            await Chat(gated(agent, gate(), stage="tool_call", tools=tools)).say()
    assert await Chat(gated(agent, gate(), stage="tool_call", tools=["lookup"])).say() == GOOD


@pytest.mark.parametrize("mode", [None, "single_turn"])
async def test_a_sub_agents_call_pauses_and_resumes(mode, store):
    paid = []

    def refund(amount: int) -> None:
        paid.append(amount)

    first = call("billing", request="Pay.") if mode else transfer("billing")
    agent = team(Script(first, call("refund", amount=900), GOOD), tools=[refund], mode=mode)
    refunds = gate(Escalate(), SMALL, store=store)
    chat = Chat(gated(gated(agent, refunds, stage="tool_call", tools=["refund"]), gate()))
    assert await chat.say() is None
    [ticket] = store.tickets()
    store.resolve(ticket.id, Review.edit({"amount": 90}))
    assert await chat.say(confirmations(chat.turn)) == GOOD
    assert paid == [90]


async def test_a_workflow_is_built_from_gated_agents():
    first = gated(Script(BAD, "It left.").agent("first"), gate(Retry(1)))
    last = gated((script := Script(GOOD)).agent("last"), gate(), stage="input")
    workflow = Workflow(name="flow", edges=[("START", first, last)])
    chat = Chat(workflow)
    assert await chat.say() == GOOD
    assert "It left." in script.sent()
    assert "SECRET" not in await chat.shown()
    with pytest.raises(RubricError, match="on each LlmAgent in it"):
        gated(workflow, gate())
