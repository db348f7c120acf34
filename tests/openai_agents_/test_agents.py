"""Handoffs, agents as tools, and the ways round a gate."""

import pytest
from agents import (
    Agent,
    OpenAIResponsesCompactionSession,
    RunConfig,
    RunInputQueue,
    Runner,
    SQLiteSession,
    WebSearchTool,
    handoff,
)

from rubricgate import (
    Accept,
    Criterion,
    Escalate,
    Fallback,
    Gate,
    Reject,
    Review,
    Rubric,
    RubricError,
    capture,
    checks,
)
from rubricgate.integrations.openai_agents import gated

from .drivers import CONFIG
from .support import Call, Provider, gate_with, is_small, lookup, refund_tool, saved, summary

pytestmark = pytest.mark.anyio

SORRY = gate_with(Fallback("Sorry."))
TO_BILLING, ASK_BILLING = Call("transfer_to_billing"), Call("billing", {"input": "Well?"})


@pytest.mark.parametrize("wrap", [lambda agent: agent, handoff], ids=["agent", "handoff"])
async def test_handoffs_are_gated_round_a_circle(provider, run, wrap):
    support, billing = provider.agent(), provider.agent("billing")
    support.handoffs, billing.handoffs = [wrap(billing)], [wrap(support)]
    agent = gated(support, SORRY)
    for way in ([TO_BILLING], [TO_BILLING, Call("transfer_to_support")]):
        provider.script(*way, "BAD")
        result = await run(agent, "Hi")
        assert result.final_output == "Sorry."
        assert (await run(result.last_agent, "Hi")).final_output == "Sorry."
    assert result.last_agent is agent
    assert (await run(billing, "Hi")).final_output == "BAD"


async def test_a_target_that_is_chosen_during_the_run_is_gated(provider, run):
    async def choose(context, arguments):
        return provider.agent("new")

    way = handoff(provider.agent("billing"))
    way.on_invoke_handoff = choose
    provider.script(TO_BILLING, "BAD")
    result = await run(gated(provider.agent(handoffs=[way]), SORRY), "Hi")
    assert (result.last_agent.name, result.final_output) == ("new", "Sorry.")


async def test_a_target_keeps_its_own_gate_and_none_rules_twice(provider, run):
    own = gate_with(Reject(), name="own")
    billing = gated(gated(provider.agent("billing"), own), SORRY)
    provider.script(TO_BILLING, "Fine.")
    with capture() as decisions:
        await run(gated(provider.agent(handoffs=[handoff(billing)]), SORRY), "Hi")
    assert [decision.gate for decision in decisions] == ["own", "gate"]


@pytest.mark.parametrize(("gate", "told"), [(SORRY, "Sorry."), (gate_with(Reject()), "An error")])
async def test_an_agent_as_a_tool_is_gated_and_keeps_its_options(provider, run, gate, told):
    events = []
    tool = provider.agent("billing").as_tool("billing", "Ask.", on_stream=events.append)
    agent = provider.agent(tools=[tool])
    provider.script(ASK_BILLING, "BAD", "Done.")
    assert (await run(gated(agent, gate), "Hi")).final_output == "Done."
    assert told in provider.sent()
    assert events
    assert "BAD" not in provider.sent() + repr([getattr(e["event"], "data", 0) for e in events])

    provider.script(ASK_BILLING, "BAD", "Done.")
    await run(agent, "Hi")
    assert "BAD" in provider.sent()


async def test_what_a_model_asks_of_an_agent_is_not_the_users_word(provider, run):
    expert = provider.agent("expert", tools=[lookup]).as_tool("expert", "Ask.")
    named = Rubric([Criterion("named", 1, checks.comes_from("user_messages"), field="order")])
    gate = Gate(named, {1: Accept()}, stage="tool_call", tools=["lookup"])
    calls = [Call("lookup", {"order": order}) for order in ("B22", "A17")]
    provider.script(Call("expert", {"input": "Find B22."}), *calls, "Done.")
    config = RunConfig(group_id="chat", tracing_disabled=True)
    with capture() as decisions:
        await run(gated(provider.agent(tools=[expert]), gate), "A17?", run_config=config)
    assert [(d.action, d.tags) for d in decisions] == [
        (action, {"conversation": "chat"}) for action in ("reject", "accept")
    ]


async def test_a_call_of_a_handoffs_target_pauses_and_runs_once(provider, run, store):
    paid, gate = [], gate_with(Escalate(), is_small, store=store)
    agent = provider.agent(handoffs=[handoff(provider.agent("billing", tools=[refund_tool(paid)]))])
    agent = gated(agent, gate, stage="tool_call", tools=["refund"])
    provider.script(TO_BILLING, Call("refund", {"amount": 900}), "Done.")
    paused = await run(agent, "Hi")
    [ticket] = store.tickets()
    store.resolve(ticket.id, Review.edit({"amount": 90}))
    for _ in range(2):
        assert (await run(agent, await saved(agent, paused))).final_output == "Done."
    assert paid == [90]


@pytest.mark.parametrize(
    ("review", "wanted"), [(Review.edit({"amount": 90}), [90]), (Review.reject(), [])]
)
async def test_a_call_inside_an_agent_tool_resumes_on_approve_and_its_ticket_decides(
    provider, run, store, review, wanted
):
    paid, gate = [], gate_with(Escalate(), is_small, store=store)
    tool = provider.agent("billing", tools=[refund_tool(paid)]).as_tool("billing", "Ask.")
    agent = gated(provider.agent(tools=[tool]), gate, stage="tool_call", tools=["refund"])
    provider.script(ASK_BILLING, Call("refund", {"amount": 900}), "Done.")
    paused = await run(agent, "Hi")
    [ticket] = store.tickets()
    store.resolve(ticket.id, review)
    assert (await run(agent, await saved(agent, paused))).interruptions
    for _ in range(2):
        state = await saved(agent, paused)
        state.approve(*state.get_interruptions())
        assert (await run(agent, state)).final_output == "Done."
    assert paid == wanted


async def test_input_is_ruled_on_once_across_agents(provider, run):
    tool = provider.agent("helper").as_tool("billing", "Ask.")
    agent = provider.agent(tools=[tool], handoffs=[provider.agent("billing")])
    provider.script(ASK_BILLING, "Fine.", TO_BILLING, "Done.")
    with capture() as decisions:
        await run(gated(agent, SORRY, stage="input"), "Hi")
    assert summary(decisions) == [("accept", 1)]


async def test_a_clone_or_a_new_model_keeps_the_gate(provider, run):
    provider.script("BAD")
    agent = gated(provider.agent(), SORRY)
    clone = agent.clone(model=provider.models.get_model("other"))
    agent.model = provider.models.get_model("third")
    assert [(await run(each, "Hi")).final_output for each in (clone, agent)] == ["Sorry."] * 2
    assert [request["model"] for request in provider.requests] == ["other", "third"]


@pytest.mark.parametrize("stage", ["output", "input", "tool_call", "tool_result"])
async def test_a_model_in_the_run_config_is_refused(provider, run, stage):
    config = RunConfig(model=provider.models.get_model("other"), tracing_disabled=True)
    with pytest.raises(RubricError, match=r"agent\.clone\(model="):
        await run(gated(provider.agent(), SORRY, stage=stage), "Hi", run_config=config)
    assert not provider.requests


@pytest.mark.parametrize("is_first_gated", [True, False])
async def test_live_input_is_refused(provider, run, is_first_gated):
    """With a message in the queue, the runner prepares a turn where the gates cannot follow it."""
    queue, desk = RunInputQueue(), Agent("desk", model="scripted")
    desk.handoffs = [gated(Agent("billing", model="scripted"), SORRY)]
    desk = gated(desk, gate_with(Reject()), stage="input") if is_first_gated else desk
    provider.script(lambda _: queue.add_input("And?") or Call("transfer_to_billing"), "BAD")
    config = RunConfig(model_provider=provider.models, input_queue=queue, tracing_disabled=True)
    with pytest.raises(RubricError, match="input_queue"):
        await run(desk, "Hi", run_config=config)
    assert len(provider.requests) == (0 if is_first_gated else 1)


@pytest.mark.parametrize(
    "behaviour", ["stop_on_first_tool", {"stop_at_tool_names": ["lookup"]}, lambda *_: None]
)
async def test_a_tools_result_as_the_answer_is_refused(run, behaviour):
    provider = Provider("chat")
    stopping = provider.agent(tools=[lookup], tool_use_behavior=behaviour)
    for agent in (stopping, provider.agent("front", handoffs=[stopping])):
        with pytest.raises(RubricError, match='stage="tool_result"'):
            gated(agent, SORRY)
    with pytest.raises(RubricError, match='stage="tool_result"'):
        await run(gated(provider.agent(), SORRY).clone(tool_use_behavior=behaviour), "Hi")


async def test_a_result_gate_guards_an_agent_that_stops_at_its_tool(provider, run):
    agent = provider.agent(tools=[lookup], tool_use_behavior="stop_on_first_tool")
    provider.script(Call("lookup", {"order": "BAD"}))
    assert (await run(gated(agent, SORRY, stage="tool_result"), "Hi")).final_output == "Sorry."


@pytest.mark.parametrize(
    "options",
    [{"conversation_id": "c"}, {"previous_response_id": "r"}, {"auto_previous_response_id": True}],
)
async def test_history_that_the_provider_keeps_is_refused_outside_shadow_mode(run, options):
    provider = Provider("responses")
    with pytest.raises(RubricError, match="pass session= instead"):
        await run(gated(provider.agent(), SORRY), "Hi", **options)
    assert not provider.requests

    provider.script("BAD")
    watched = gated(provider.agent(), gate_with(Reject(), shadow=True))
    assert (await run(watched, "Hi", **options)).final_output == "BAD"


async def test_a_session_may_compact_only_from_its_own_items(run):
    provider, kept = Provider("responses"), SQLiteSession("chat")
    provider.script("BAD")
    agent = gated(provider.agent(), SORRY)

    def session(**mode):
        return OpenAIResponsesCompactionSession("chat", kept, client=provider.client, **mode)

    with pytest.raises(RubricError, match='compaction_mode="input"'):
        await run(agent, "Hi", session=session())
    result = await run(agent, "Hi", session=session(compaction_mode="input"))
    kept.close()
    assert result.final_output == "Sorry."


async def test_an_agent_that_is_connected_afterwards_is_refused(run):
    provider = Provider("chat")
    agent, other = gated(provider.agent(), SORRY), provider.agent("other")
    for late in ({"handoffs": [other]}, {"tools": [other.as_tool("other", "Ask.")]}):
        with pytest.raises(RubricError, match=r"call gated\(\) last"):
            await run(agent.clone(**late), "Hi")


async def test_a_gated_model_on_another_agent_is_refused():
    model = gated(Provider("chat").agent(), SORRY).model
    with pytest.raises(RubricError, match=r"the agent that gated\(\) returned"):
        await Runner.run(Agent("other", model=model), "Hi", run_config=CONFIG)


def test_a_hosted_tool_is_refused_unless_the_gate_leaves_it_out():
    agent = Agent("support", tools=[lookup, WebSearchTool()])
    with pytest.raises(RubricError, match="WebSearchTool; name the other tools"):
        gated(agent, SORRY, stage="tool_result")
    assert gated(agent, SORRY, stage="tool_result", tools=["lookup"]).tools == agent.tools


def test_swapped_arguments_are_named():
    with pytest.raises(RubricError, match="and then a gate, not Gate"):
        gated(SORRY, Agent("support"))
