import asyncio
import itertools
import sys
from pathlib import Path

import pytest
from agents import (
    FunctionTool,
    RunConfig,
    RunState,
    ToolExecutionConfig,
    function_tool,
    tool_namespace,
)
from agents.mcp import MCPServerStdio
from pydantic import BaseModel, Field

from rubricgate import Escalate, Fallback, Reject, Retry, Review, RubricError, capture
from rubricgate.integrations.openai_agents import gated

from .support import Call, Provider, gate_with, is_small, lookup, refund_tool, saved, summary

pytestmark = pytest.mark.anyio

LARGE, SMALL = Call("refund", {"amount": 900}), Call("refund", {"amount": 9})


@pytest.fixture
def paid():
    return []


@pytest.fixture
def desk(provider, store, paid):
    """Makes an agent whose large refunds wait for a person."""

    def make(**options):
        agent = provider.agent(tools=[refund_tool(paid, **options)])
        return gated(agent, gate_with(Escalate(), is_small, store=store), stage="tool_call")

    provider.script(LARGE, "Done.")
    return make


async def test_approving_in_the_sdks_state_resolves_the_ticket_and_runs_once(
    desk, run, store, paid
):
    paused = await run(agent := desk(), "Hi")
    [ticket], [item] = store.tickets(), paused.interruptions
    assert ticket.key.startswith(item.call_id)

    async def resume():
        state = await saved(agent, paused)
        state.approve(*state.get_interruptions())
        return (await run(agent, state)).final_output

    assert await asyncio.gather(*(resume() for _ in range(8))) == ["Done."] * 8
    assert (paid, store.ticket(ticket.id).review.action) == ([900], "approve")


async def test_a_state_that_was_never_saved_resumes_too(desk, run, store, paid):
    paused = await run(agent := desk(), "Hi")
    paused = await run(agent, paused.to_state())
    [ticket] = store.tickets()
    store.resolve(ticket.id, Review.approve())
    assert ((await run(agent, paused.to_state())).final_output, paid) == ("Done.", [900])


async def test_a_refusal_stands_wherever_it_was_made_first(desk, provider, run, store, paid):
    paused = await run(agent := desk(), "Hi")
    for decide in (RunState.reject, RunState.approve):
        state = await saved(agent, paused)
        decide(state, *state.get_interruptions())
        assert (await run(agent, state)).final_output == "Done."
    assert ("was refused" in provider.sent(), paid) == (True, [])
    assert not list(store.tickets(status="open"))


async def test_always_approve_does_not_approve_a_later_call(desk, provider, run, paid):
    provider.script(LARGE, Call("refund", {"amount": 800}), "Done.")
    state = await saved(agent := desk(), await run(agent, "Hi"))
    state.approve(*state.get_interruptions(), always_approve=True)
    await run(agent, state)
    assert ("waiting for a person" in provider.sent(), paid) == (True, [900])


async def test_the_same_call_id_and_prompt_in_another_run_gets_its_own_ticket(
    desk, provider, run, store, paid
):
    first = await run(agent := desk(), "Yes")
    store.resolve(next(iter(store.tickets())).id, Review.approve())
    provider.script(LARGE, "Done.")
    second = await run(agent, "Yes")
    assert second.interruptions[0].call_id == first.interruptions[0].call_id
    assert (len(list(store.tickets(status="open"))), paid) == (1, [])


async def test_a_call_beside_a_paused_one_runs_once(desk, provider, run, store, paid):
    provider.script([SMALL, LARGE], "Done.")
    paused = await run(agent := desk(), "Hi")
    store.resolve(next(iter(store.tickets())).id, Review.approve())
    await run(agent, await saved(agent, paused))
    assert paid == [9, 900]
    assert "rubricgate" not in repr(provider.requests)


@pytest.mark.parametrize("early", [False, True])
async def test_a_review_does_not_stand_for_the_tools_own_approval(desk, run, store, paid, early):
    execution = ToolExecutionConfig(pre_approval_tool_input_guardrails=early)
    config = RunConfig(tool_execution=execution, tracing_disabled=True)
    paused = await run(agent := desk(needs_approval=True), "Hi", run_config=config)
    store.resolve(next(iter(store.tickets())).id, Review.edit({"amount": 90}))
    state = await saved(agent, await run(agent, await saved(agent, paused), run_config=config))
    assert paid == []
    state.approve(*state.get_interruptions())
    await run(agent, state, run_config=config)
    assert paid == [90]


@pytest.mark.parametrize("stage", ["output", "tool_call"])
async def test_a_tools_own_rule_for_approval_still_works(provider, run, paid, stage):
    async def is_large(context, arguments, call_id):
        return arguments["amount"] > 100

    provider.script([SMALL, LARGE])
    agent = provider.agent(tools=[refund_tool(paid, needs_approval=is_large)])
    paused = await run(gated(agent, gate_with(Reject()), stage=stage), "Hi")
    assert (paid, len(paused.interruptions)) == ([9], 1)


async def test_two_gates_pause_in_turn(desk, run, store, paid):
    second = gate_with(Escalate(), is_small, name="second", store=store)
    result = await run(agent := gated(desk(), second, stage="tool_call"), "Hi")
    for name in ("gate", "second"):
        [ticket] = store.tickets(status="open")
        assert (ticket.gate, paid) == (name, [])
        store.resolve(ticket.id, Review.approve())
        result = await run(agent, await saved(agent, result))
    assert (result.final_output, paid) == ("Done.", [900])


@pytest.mark.parametrize(("edit", "wanted"), [(50, [50]), (-50, [])])
async def test_an_edit_goes_back_to_a_gate_that_had_accepted(provider, run, paid, edit, wanted):
    positive = gate_with(Reject(), lambda call, _: call["amount"] > 0, name="positive")
    editor = gate_with(Escalate(to=lambda _: Review.edit({"amount": edit})), is_small)
    agent = provider.agent(tools=[refund_tool(paid)])
    provider.script(LARGE, "Done.")
    await run(gated(gated(agent, positive, stage="tool_call"), editor, stage="tool_call"), "Hi")
    assert paid == wanted


async def test_a_run_that_is_cancelled_in_an_approved_tool_does_not_repeat_it(provider, run, store):
    started, runs = asyncio.Event(), []

    @function_tool
    async def refund(amount: int) -> None:
        runs.append(amount)
        started.set()
        await asyncio.Event().wait()

    gate = gate_with(Escalate(), is_small, store=store)
    agent = gated(provider.agent(tools=[refund]), gate, stage="tool_call")
    provider.script(LARGE, "Done.")
    paused = await run(agent, "Hi")
    store.resolve(next(iter(store.tickets())).id, Review.approve())
    task = asyncio.create_task(run(agent, await saved(agent, paused)))
    await started.wait()
    task.cancel()
    await asyncio.wait([task])
    await run(agent, await saved(agent, paused))
    assert (runs, "may have run already" in provider.sent()) == ([900], True)


async def test_the_values_that_were_scored_are_the_ones_that_run(provider, run):
    numbers, seen = itertools.count(), []

    class Request(BaseModel):
        amount: int
        serial: int = Field(default_factory=lambda: next(numbers))

    @function_tool(strict_mode=False)
    def refund(request: Request) -> None:
        seen.append(request)

    gate = gate_with(Reject(), lambda call, _: not seen.append(call["request"]))
    provider.script(Call("refund", {"request": {"amount": "9"}}), "Done.")
    await run(gated(provider.agent(tools=[refund]), gate, stage="tool_call"), "Hi")
    assert seen == [Request(amount=9, serial=0)] * 2


@pytest.mark.parametrize("arguments", ['{"amount": ', "[9]", '{"amount": NaN}', "{}", ""])
async def test_arguments_that_do_not_fit_run_nothing_and_do_not_pause(
    desk, provider, run, paid, arguments
):
    provider.script(Call("refund", arguments), SMALL, "Done.")
    assert ((await run(desk(), "Hi")).final_output, paid) == ("Done.", [9])
    assert "[gate] The arguments" in provider.sent()


async def test_a_tool_made_by_hand_is_held_to_its_schema(provider, run, paid):
    async def invoke(context, arguments):
        paid.append(arguments)

    schema = {"type": "object", "properties": {"amount": {"type": "integer"}}}
    agent = provider.agent(tools=[FunctionTool("refund", "Pay.", schema, invoke)])
    gate = gate_with(Escalate(to=lambda _: Review.edit({"amount": 90})), is_small)
    provider.script(Call("refund", {"amount": "9"}), LARGE, "Done.")
    await run(gated(agent, gate, stage="tool_call"), "Hi")
    assert paid == ['{"amount": 90}']


async def test_a_tool_that_is_added_afterwards_is_gated(provider, run, paid):
    agent = gated(provider.agent(), gate_with(Reject(), is_small), stage="tool_call")
    agent.tools.append(refund_tool(paid))
    provider.script(LARGE, SMALL, "Done.")
    await run(agent, "Hi")
    assert paid == [9]


async def test_feedback_and_refusals_are_no_sources(provider, run, paid):
    sources = []
    agent = provider.agent(tools=[refund_tool(paid)])
    agent = gated(agent, gate_with(Retry(1), is_small), stage="tool_call")
    agent = gated(agent, gate_with(Reject(), lambda _, keys: not sources.extend(keys["sources"])))
    provider.script(LARGE, SMALL, "Done.")
    await run(agent, "Hi")
    assert sources == ["Paid 9."]


async def test_the_text_of_a_tools_error_is_a_result(provider, run):
    @function_tool(failure_error_function=lambda context, error: str(error))
    def fetch() -> str:
        raise OSError("BAD page")

    provider.script(Call("fetch"), "Done.")
    await run(gated(provider.agent(tools=[fetch]), gate_with(Reject()), stage="tool_result"), "Hi")
    assert "withheld" in provider.sent()
    assert "BAD" not in provider.sent()


@pytest.mark.parametrize("decide", [RunState.approve, RunState.reject])
async def test_a_result_under_review_follows_the_sdks_state(provider, run, store, decide):
    gate = gate_with(Escalate(), lambda *_: False, store=store)
    agent = gated(provider.agent(tools=[lookup]), gate, stage="tool_result")
    provider.script(Call("lookup"), "Done.")
    state = await saved(agent, await run(agent, "Hi"))
    decide(state, *state.get_interruptions())
    assert (await run(agent, state)).final_output == "Done."
    assert ("left on Monday" in provider.sent()) == (decide is RunState.approve)
    assert not list(store.tickets(status="open"))


async def test_a_result_stays_withheld_if_its_turn_pauses_for_a_call(provider, run, store, paid):
    gate = gate_with(Escalate(), lambda *_: False, store=store)
    agent = provider.agent(tools=[lookup, refund_tool(paid, needs_approval=True)])
    agent = gated(agent, gate, stage="tool_result", tools=["lookup"])
    provider.script([Call("lookup"), SMALL], "Done.")
    state = await saved(agent, await run(agent, "Hi"))
    state.approve(*state.get_interruptions())
    assert ((await run(agent, state)).final_output, paid) == ("Done.", [9])
    assert "left on Monday" not in provider.sent()
    assert len(list(store.tickets(status="open"))) == 1


async def test_one_approval_in_the_state_answers_one_gate(desk, provider, run, store, paid):
    second = gate_with(Escalate(), is_small, name="second", store=store)
    agent = gated(desk(), second, stage="tool_call")
    state = await saved(agent, await run(agent, "Hi"))
    state.approve(*state.get_interruptions())
    await run(agent, state)
    assert ([ticket.gate for ticket in store.tickets(status="open")], paid) == (["second"], [])
    assert "waiting for a person" in provider.sent()


@pytest.mark.parametrize("name", ["refund", "billing.refund"])
async def test_a_tool_in_a_namespace_is_gated_under_either_name(run, store, paid, name):
    provider, gate = Provider("responses"), gate_with(Escalate(), is_small, store=store)
    provider.script(LARGE, "Done.")
    provider.alter = lambda whole, events: whole["output"][0].update(namespace="billing")
    tools = tool_namespace(name="billing", description="Money.", tools=[refund_tool(paid)])
    agent = gated(provider.agent(tools=tools), gate, stage="tool_call", tools=[name])
    paused = await run(agent, "Hi")
    store.resolve(next(iter(store.tickets())).id, Review.edit({"amount": 90}))
    await run(agent, await saved(agent, paused))
    assert paid == [90]


async def test_the_tools_of_an_mcp_server(run, store, tmp_path):
    provider, ledger = Provider("responses"), tmp_path / "ledger"
    script = str(Path(__file__).with_name("mcp_server.py"))
    command = {"command": sys.executable, "args": [script, str(ledger)]}
    async with MCPServerStdio(command, client_session_timeout_seconds=120) as server:
        plain = provider.agent(mcp_servers=[server])
        calls = gate_with(Escalate(), is_small, store=store)
        with pytest.raises(RubricError, match=r"'refnd'.*refund"):
            await run(gated(plain, calls, stage="tool_call", tools=["refnd"]), "Hi")

        agent = gated(plain, calls, stage="tool_call", tools=["refund"])
        agent = gated(agent, gate_with(Fallback("Paid."), name="results"), stage="tool_result")
        provider.script(Call("refund", {"amount": "900"}), SMALL, LARGE, "Done.")
        with capture() as decisions:
            paused = await run(agent, "Hi")
        assert summary(decisions) == [("accept", 1), ("fallback", 1), ("escalate", 1)]
        store.resolve(next(iter(store.tickets())).id, Review.edit({"amount": 90}))
        for _ in range(2):
            assert (await run(agent, await saved(agent, paused))).final_output == "Done."
    assert ledger.read_text().split() == ["9", "90"]
    assert "BAD" not in repr(provider.requests)
