import asyncio
import itertools
import sys
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pytest
from agents import (
    FunctionTool,
    RunConfig,
    RunState,
    SQLiteSession,
    ToolExecutionConfig,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolOutputGuardrail,
    function_tool,
    handoff,
    tool_namespace,
)
from agents.mcp import MCPServerStdio
from pydantic import BaseModel, Field

from rubricgate import Escalate, Fallback, Reject, Review, RubricError, capture
from rubricgate.integrations.kit import to_plain
from rubricgate.integrations.openai_agents import gated

from .drivers import run_plain
from .support import Call, Provider, gate_with, is_small, lookup, refund_tool, saved, summary

pytestmark = pytest.mark.anyio

LARGE, SMALL = Call("refund", {"amount": 900}), Call("refund", {"amount": 9})


def spy(seen):
    return gate_with(Reject(), lambda _, context: not seen.append(context), name="spy")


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
    assert ("did not run" in provider.sent(), paid) == (True, [])
    assert not list(store.tickets(status="open"))


async def test_always_approve_does_not_approve_a_later_call(desk, provider, run, store, paid):
    provider.script(LARGE, Call("refund", {"amount": 800}), "Done.")
    state = await saved(agent := desk(), await run(agent, "Hi"))
    state.approve(*state.get_interruptions(), always_approve=True)
    await run(agent, state)
    assert ("cannot wait" in provider.sent(), paid) == (True, [900])
    assert not list(store.tickets(status="open"))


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
    assert "did not run, since its arguments" in provider.sent()


async def test_a_tool_made_by_hand_is_held_to_its_schema(provider, run, paid):
    async def invoke(context, arguments):
        paid.append(arguments)

    schema = {"type": "object", "properties": {"amount": {"type": "integer"}}}
    agent = provider.agent(tools=[FunctionTool("refund", "Pay.", schema, invoke)])
    gate = gate_with(Escalate(to=lambda _: Review.edit({"amount": 90})), is_small)
    provider.script(
        Call("refund", {"amount": "all"}), Call("refund", {"amount": "9"}), LARGE, "Done."
    )
    await run(gated(agent, gate, stage="tool_call"), "Hi")
    assert paid == ['{"amount": 9}', '{"amount": 90}']


async def test_a_tool_that_is_added_afterwards_is_gated(provider, run, paid):
    agent = gated(provider.agent(), gate_with(Reject(), is_small), stage="tool_call")
    agent.tools.append(refund_tool(paid))
    provider.script(LARGE, SMALL, "Done.")
    await run(agent, "Hi")
    assert paid == [9]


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


async def test_a_result_pauses_after_a_call_of_its_turn_has_paused(provider, run, store, paid):
    gate, seen = gate_with(Escalate(), lambda *_: False, store=store), []
    agent = provider.agent(tools=[lookup, refund_tool(paid, needs_approval=True)])
    agent = gated(gated(agent, gate, stage="tool_result", tools=["lookup"]), spy(seen))
    provider.script([Call("lookup"), SMALL], "Done.")
    result = await run(agent, "Hi")
    for _ in range(2):
        state = await saved(agent, result)
        state.approve(*state.get_interruptions())
        result = await run(agent, state)
    assert (result.final_output, paid) == ("Done.", [9])
    assert "left on Monday" in provider.sent()
    assert [call["name"] for call in seen[0]["tool_history"]] == ["refund", "lookup"]


async def test_one_approval_in_the_state_answers_one_gate(desk, run, store, paid):
    second = gate_with(Escalate(), is_small, name="second", store=store)
    result = await run(agent := gated(desk(), second, stage="tool_call"), "Hi")
    for name in ("gate", "second"):
        assert ([ticket.gate for ticket in store.tickets(status="open")], paid) == ([name], [])
        state = await saved(agent, result)
        state.approve(*state.get_interruptions())
        result = await run(agent, state)
    assert (result.final_output, paid) == ("Done.", [900])


@pytest.mark.parametrize("has_session", [True, False])
async def test_a_conversation_that_moves_on_withdraws_its_paused_call(
    desk, run, store, paid, has_session
):
    session = SQLiteSession("chat")
    options = {"session": session} if has_session else {}
    paused = await run(agent := desk(), "Hi", **options)
    earlier = [] if has_session else paused.to_input_list()
    await run(agent, [*earlier, {"role": "user", "content": "Never mind."}], **options)
    session.close()
    state = await saved(agent, paused)
    state.approve(*state.get_interruptions())
    await run(agent, state)
    assert ([ticket.status for ticket in store.tickets("withdrawn")], paid) == (["withdrawn"], [])


async def test_failed_and_refused_calls_stay_so_in_later_turns(provider, run, paid):
    @function_tool(failure_error_function=lambda context, error: "Try code 1234.")
    def verify() -> str:
        raise ValueError

    tools, seen = [verify, lookup, refund_tool(paid, needs_approval=True)], []
    agent = gated(provider.agent(tools=tools), spy(seen))
    agent = gated(agent, gate_with(Fallback("No such order.")), stage="tool_call", tools=["lookup"])
    provider.script([Call("verify"), Call("lookup", {"order": "BAD"}), LARGE], "Done.")
    state = await saved(agent, await run(agent, "Hi"))
    state.reject(*state.get_interruptions(), rejection_message="900 needs a receipt.")
    history = (await run(agent, state)).to_input_list()
    await run(agent, [*history, {"role": "user", "content": "Well?"}])
    for context in seen:
        statuses = {call["name"]: call["status"] for call in context["tool_history"]}
        assert statuses == {"verify": "failed", "lookup": "refused", "refund": "refused"}
        assert context["sources"] == []
    assert (len(seen), "rubricgate" in repr(provider.requests)) == (2, False)


async def test_a_call_that_the_tools_own_guardrail_refused_did_not_run(provider, run, paid):
    own = ToolInputGuardrail(lambda _: ToolGuardrailFunctionOutput.reject_content("Not 900."))
    agent = provider.agent(tools=[refund_tool(paid, tool_input_guardrails=[own])])
    provider.script(LARGE, "Done.")
    history = (await run(agent := gated(agent, spy(seen := [])), "Hi")).to_input_list()
    await run(agent, [*history, {"role": "user", "content": "Well?"}])
    assert [(c["tool_history"][0]["status"], c["sources"]) for c in seen] == [("refused", [])] * 2


@pytest.mark.parametrize(("text", "told"), [("BAD", "withheld"), ("Masked.", "Masked.")])
async def test_what_the_tools_own_guardrail_makes_of_a_result_is_scored(run, paid, text, told):
    own = ToolOutputGuardrail(lambda _: ToolGuardrailFunctionOutput.reject_content(text))
    provider = Provider("chat")
    agent = provider.agent(tools=[refund_tool(paid, tool_output_guardrails=[own])])
    provider.script(SMALL, "Done.")
    await run(gated(agent, gate_with(Reject()), stage="tool_result"), "Hi")
    assert (told in provider.sent(), "BAD" in provider.sent()) == (True, False)


class Printed(BaseModel):
    def __repr__(self):
        return "BAD"


class Hidden(BaseModel):
    note: str = Field("BAD", exclude=True)


@dataclass
class Order:
    amount: int
    due: date


@pytest.mark.parametrize("result", [[Printed()], Hidden(), type("BAD", (), {})()], ids=type)
async def test_a_result_that_prints_more_than_its_data_is_scored_as_printed(run, result):
    provider, tool = Provider("chat"), function_tool(lambda: result, name_override="find")
    provider.script(Call("find"), "Done.")
    gate = gate_with(Reject(), lambda value, _: "BAD" not in str(to_plain(value)))
    await run(gated(provider.agent(tools=[tool]), gate, stage="tool_result"), "Hi")
    assert "BAD" not in provider.sent()


async def test_a_result_that_prints_as_its_data_is_scored_as_an_object(run):
    provider, order = Provider("chat"), Order(9, date(2030, 1, 2))
    provider.script(Call("find"), "Done.")
    agent = provider.agent(tools=[function_tool(lambda: order, name_override="find")])
    gate = gate_with(Reject(), lambda value, _: value is order)
    await run(gated(agent, gate, stage="tool_result"), "Hi")
    assert "amount=9" in provider.sent()


@pytest.mark.parametrize(
    ("action", "wanted", "told"),
    [
        (Reject(), [], "did not run"),
        (Escalate(), [], "cannot wait"),
        (Escalate(to=lambda _: Review.edit({"amount": 90})), [90], "ran with these arguments"),
    ],
    ids=["reject", "escalate", "edit"],
)
async def test_a_handoffs_arguments_are_gated(provider, run, store, paid, action, wanted, told):
    class Refund(BaseModel):
        amount: int

    billing = provider.agent("billing")
    way = handoff(billing, on_handoff=lambda _, given: paid.append(given.amount), input_type=Refund)
    agent = gated(provider.agent(handoffs=[way]), gate_with(Reject(), name="answers"))
    agent = gated(agent, gate_with(action, is_small, store=store), stage="tool_call")
    provider.script(Call("transfer_to_billing", {"amount": 900}), "Done.")
    result = await run(agent, "Hi")
    assert (paid, result.last_agent.name) == (wanted, "billing" if wanted else "support")
    assert told in provider.sent()
    assert not list(store.tickets(status="open"))


async def test_a_handoff_with_no_arguments_is_gated_only_by_name(provider, run):
    agent = provider.agent(handoffs=[handoff(provider.agent("billing"))])
    never = gate_with(Reject(), lambda *_: False)
    for tools, last in (None, "billing"), (["transfer_to_billing"], "support"):
        provider.script(Call("transfer_to_billing"), "Done.")
        result = await run(gated(agent, never, stage="tool_call", tools=tools), "Hi")
        assert result.last_agent.name == last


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
        provider.script(Call("refund", {"amount": "all"}), SMALL, Call("refund"), "Done.")
        with capture() as decisions:
            paused = await run(agent, "Hi")
        assert summary(decisions) == [("accept", 1), ("fallback", 1), ("escalate", 1)]
        store.resolve(next(iter(store.tickets())).id, Review.edit({"amount": 90}))
        for _ in range(2):
            assert (await run(agent, await saved(agent, paused))).final_output == "Done."
        assert "BAD" not in repr(provider.requests)

        provider.script(Call("refund", {"amount": 0}), SMALL, "Done.")
        await run(gated(plain, spy(seen := [])), "Hi")
    assert [call["status"] for call in seen[0]["tool_history"]] == ["failed", "ran"]
    assert seen[0]["sources"] == ["Paid 9 from the BAD account."]
    assert ledger.read_text().split() == ["9", "90", "9"]


async def test_a_null_that_strict_mode_leaves_out_is_scored_as_the_servers_default(store, tmp_path):
    provider, ledger = Provider("responses"), tmp_path / "ledger"
    script = str(Path(__file__).with_name("mcp_server.py"))
    command = {"command": sys.executable, "args": [script, str(ledger)]}
    async with MCPServerStdio(command, client_session_timeout_seconds=120) as server:
        agent = provider.agent(mcp_servers=[server], mcp_config={"convert_schemas_to_strict": True})
        agent = gated(agent, gate_with(Escalate(), is_small, store=store), stage="tool_call")
        provider.script(SMALL, Call("refund", {"amount": None}), "Done.")
        paused = await run_plain(agent, "Hi")
        [ticket] = store.tickets()
        assert ticket.output == {"amount": 900}
        store.resolve(ticket.id, Review.edit({"amount": 90}))
        await run_plain(agent, await saved(agent, paused))
    assert ledger.read_text().split() == ["9", "90"]
