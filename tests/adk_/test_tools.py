import asyncio
import copy
import sys
from pathlib import Path

import pytest
from fastapi.openapi.models import APIKey
from google.adk.apps import ResumabilityConfig
from google.adk.auth import AuthConfig
from google.adk.sessions import DatabaseSessionService
from google.adk.tools import FunctionTool, LongRunningFunctionTool, ToolContext
from google.genai import types
from pydantic import BaseModel

from rubricgate import Escalate, Fallback, Review, RubricError
from rubricgate.integrations.adk import gated

from .support import BAD, GOOD, SMALL, Chat, Script, call, confirmations, gate, lookup
from .test_outputs import spy

pytestmark = pytest.mark.anyio


class Desk:
    """An agent that asks to refund 900, under a gate that escalates it."""

    def __init__(self, store, *replies, wrap=FunctionTool):
        self.paid, self.store = [], store

        def refund(amount: int) -> str:
            self.paid.append(amount)
            return "Paid."

        self.script = Script(*replies or (call("refund", amount=900), GOOD))
        self.ungated = self.script.agent(tools=[wrap(refund), lookup])
        self.agent = self.gate(self.ungated)

    def gate(self, agent, rubric=SMALL):
        refunds = gate(Escalate(), rubric, store=self.store)
        return gated(agent, refunds, stage="tool_call", tools=["refund"])

    def review(self, review):
        [ticket] = [ticket for ticket in self.store.tickets() if ticket.review is None]
        self.store.resolve(ticket.id, review)


@pytest.mark.parametrize("is_resumable", [False, True])
async def test_a_pause_lasts_until_the_review_and_resumes_from_a_database(
    is_resumable, store, tmp_path
):
    desk = Desk(store)
    sessions = DatabaseSessionService(f"sqlite+aiosqlite:///{tmp_path}/sessions.db")

    async def fresh_run(message):
        config = ResumabilityConfig(is_resumable=is_resumable)
        agent = gated(desk.gate(desk.ungated), gate())
        chat = Chat(agent, sessions=sessions, resumability_config=config)
        return await chat.say(message), confirmations(chat.turn)

    try:
        _, first = await fresh_run("Refund me.")
        answer, second = await fresh_run(first)
        assert (answer, desk.paid, len(desk.script.requests)) == (None, [], 1)
        desk.review(Review.approve())
        assert await fresh_run(second) == (GOOD, None)
        await fresh_run(second)
        assert desk.paid == [900]
    finally:
        await sessions.close()


async def test_a_burst_of_resumes_runs_the_tool_once(store):
    desk = Desk(store)
    await (paused := Chat(desk.agent)).say()
    desk.review(Review.approve())
    chats = [Chat(desk.agent) for _ in range(10)]
    for chat in chats:
        chat.sessions.sessions = copy.deepcopy(paused.sessions.sessions)
    await asyncio.gather(*(chat.say(confirmations(paused.turn)) for chat in chats))
    assert desk.paid == [900]


async def test_a_client_may_cancel_an_approved_call(store):
    desk = Desk(store)
    await (chat := Chat(desk.agent)).say()
    desk.review(Review.approve())
    assert await chat.say(confirmations(chat.turn, confirmed=False)) == GOOD
    assert desk.paid == []
    assert "cancelled" in desk.script.sent()
    assert [ticket.status for ticket in store.tickets("withdrawn")] == ["withdrawn"]


async def test_a_conversation_that_moves_on_withdraws_its_paused_call(store):
    desk = Desk(store)
    await (chat := Chat(desk.agent)).say()
    resume = confirmations(chat.turn)
    assert await chat.say("Never mind.") == GOOD
    assert [ticket.status for ticket in store.tickets("withdrawn")] == ["withdrawn"]
    await chat.say(resume)
    assert desk.paid == []


@pytest.mark.parametrize("moves_on", [False, True])
async def test_a_tool_whose_result_paused_has_run_once_in_later_turns(store, moves_on):
    seen, agent = [], Script(call("lookup", order=BAD), GOOD).agent(tools=[lookup])
    agent = gated(agent, gate(Escalate(), store=store), stage="tool_result")
    await (chat := Chat(gated(agent, spy(seen)))).say()
    if not moves_on:
        store.resolve(next(iter(store.tickets())).id, Review.approve())
        await chat.say(confirmations(chat.turn))
    await chat.say("Never mind.")
    context = seen[-1][1]
    assert [each["status"] for each in context["tool_history"]] == ["ran"]
    assert len(context["sources"]) == (not moves_on)


async def test_a_clients_payload_is_no_review(store):
    desk = Desk(store)
    await (chat := Chat(desk.agent)).say()
    message = confirmations(chat.turn)
    message.parts[0].function_response.response["payload"] = {"action": "approve", "amount": 5}
    assert await chat.say(message) is None
    assert desk.paid == []


async def test_the_other_calls_of_the_reply_do_not_run_again(store):
    desk = Desk(store, [call("refund", amount=5), call("refund", amount=900), call("lookup")], GOOD)
    chat = Chat(gated(desk.agent, gate()))
    assert await chat.say() is None
    desk.review(Review.approve())
    assert await chat.say(confirmations(chat.turn)) == GOOD
    assert desk.paid == [5, 900]


async def test_an_approval_does_not_cover_the_same_call_in_the_next_turn(store):
    same = {"functionCall": {"id": "call_1", "name": "refund", "args": {"amount": 900}}}
    desk = Desk(store, same, GOOD, same, GOOD)
    await (chat := Chat(desk.agent)).say()
    desk.review(Review.approve())
    await chat.say(confirmations(chat.turn))
    assert await chat.say("Again.") is None
    assert desk.paid == [900]
    desk.review(Review.edit({"amount": 9}))
    await chat.say(confirmations(chat.turn))
    assert desk.paid == [900, 9]


async def test_with_no_store_the_model_is_told_that_the_call_waits():
    script, tickets = Script(call("lookup", order=BAD), GOOD), []
    held = gate(Escalate(tickets.append))
    chat = Chat(gated(script.agent(tools=[lookup]), held, stage="tool_call"))
    assert await chat.say() == GOOD
    assert len(tickets) == 1
    assert "did not run" in script.sent()


async def test_a_tools_own_confirmation_follows_an_acceptance(store):
    def wrap(function):
        return FunctionTool(function, require_confirmation=True)

    desk = Desk(store, call("refund", amount=5), GOOD, wrap=wrap)
    await (chat := Chat(gated(gated(desk.agent, gate(), stage="tool_result"), gate()))).say()
    assert desk.paid == []
    assert await chat.say(confirmations(chat.turn)) == GOOD
    assert desk.paid == [5]


async def test_what_a_callback_changed_is_what_is_scored(store):
    desk = Desk(store, call("refund", amount=5), GOOD)
    raising = {"before_tool_callback": lambda args, **_: args.update(amount=900)}
    await Chat(desk.agent.clone(raising)).say()
    assert desk.paid == []
    assert [ticket.output for ticket in store.tickets()] == [{"amount": 900}]


@pytest.mark.filterwarnings('ignore:Field name "schema" in "orderParams"')  # ADK's own model.
async def test_arguments_are_validated_before_they_are_scored():
    class Item(BaseModel):
        count: int

    seen, ran = [], []

    def order(item: Item, tool_context: ToolContext, schema: int = 2) -> None:
        ran.append({"item": item, "schema": schema})

    script = Script(call("order", item="all"), call("order", item={"count": "3"}, x=1), GOOD)
    await Chat(gated(script.agent(tools=[order]), spy(seen), stage="tool_call")).say()
    assert [output for output, _ in seen] == ran == [{"item": Item(count=3), "schema": 2}]
    assert "do not fit: item" in script.sent(1)


@pytest.mark.parametrize("stage", ["tool_call", "tool_result"])
async def test_a_tool_that_the_model_made_up_is_left_to_adk(stage, decisions):
    script = Script(call("invented"), GOOD)
    assert await Chat(gated(script.agent(tools=[lookup]), gate(), stage=stage)).say() == GOOD
    assert not decisions


async def test_a_failing_tool_raises_its_own_error():
    def broken() -> str:
        raise ConnectionError

    agent = Script([call("lookup"), call("broken")]).agent(tools=[lookup, broken])
    with pytest.raises(ConnectionError):
        await Chat(gated(agent, gate(), stage="tool_result")).say()


async def test_a_result_that_the_client_supplies_is_scored_once(decisions):
    def job() -> None: ...

    script = Script(call("job"), GOOD)
    agent = script.agent(tools=[LongRunningFunctionTool(job)])
    await (chat := Chat(gated(agent, gate(), stage="tool_result"))).say()
    [pending] = chat.events[0].get_function_calls()
    result = types.FunctionResponse(id=pending.id, name="job", response={"result": BAD})
    await chat.say(types.UserContent(types.Part(function_response=result)))
    await chat.say("Well?")
    assert "withheld" in script.sent()
    assert "SECRET" not in repr(script.requests)
    assert [decision.action for decision in decisions] == ["reject"]


async def test_failed_and_refused_calls_stay_so_in_later_turns():
    def verify() -> str:
        raise ValueError

    script, seen = Script([call("verify"), call("lookup", order=BAD)], GOOD), []
    agent = script.agent(tools=[verify, lookup], on_tool_error_callback=lambda **_: {"try": 1234})
    chat = Chat(gated(gated(agent, gate(Fallback("No such order.")), stage="tool_call"), spy(seen)))
    await chat.say()
    await chat.say("Well?")
    context = seen[-1][1]
    assert [each["status"] for each in context["tool_history"]] == ["failed", "refused"]
    assert (context["sources"], "rubricgate" in script.sent()) == ([], False)


@pytest.fixture
def shop():
    pytest.importorskip("mcp")
    from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
    from mcp import StdioServerParameters

    server = Path(__file__).with_name("mcp_server.py")
    command = StdioServerParameters(command=sys.executable, args=[str(server)])
    return McpToolset(
        connection_params=StdioConnectionParams(server_params=command, timeout=120),
        tool_name_prefix="shop",
    )


async def test_mcp_tools(shop, store):
    script, seen = Script([call("shop_refund"), call("shop_notes")], GOOD), []
    agent = script.agent(tools=[shop])
    refunds = gate(Escalate(), SMALL, store=store)
    try:
        with pytest.raises(RubricError, match="shop_refund"):
            await Chat(gated(agent, refunds, stage="tool_call", tools=["refund"])).say()
        agent = gated(agent, refunds, stage="tool_call", tools=["shop_refund"])
        chat = Chat(gated(gated(agent, gate(), stage="tool_result"), spy(seen)))
        await chat.say()
        [ticket] = store.tickets()
        with pytest.raises(ValueError, match="amount"):
            store.resolve(ticket.id, Review.edit({"amount": "some"}))
        store.resolve(ticket.id, Review.edit({"amount": 90}))
        assert await chat.say(confirmations(chat.turn)) == GOOD
    finally:
        await shop.close()
    assert "Paid so far: [90]" in seen[0][1]["sources"][0]
    assert ticket.output == {"amount": 900}
    assert "SECRET" not in script.sent() + await chat.shown()


async def test_a_review_leaves_the_tools_own_confirmation_to_be_asked(store):
    desk = Desk(store, wrap=lambda function: FunctionTool(function, require_confirmation=True))
    await (chat := Chat(desk.agent)).say()
    desk.review(Review.edit({"amount": 90}))
    assert (await chat.say(confirmations(chat.turn)), desk.paid) == (None, [])
    assert (await chat.say(confirmations(chat.turn)), desk.paid) == (GOOD, [90])


async def test_a_tool_that_asks_for_confirmation_as_it_runs_goes_on_after_a_second_review(store):
    desk = Desk(store)

    def refund(amount: int, tool_context: ToolContext) -> None:
        if tool_context.tool_confirmation is not None:
            return desk.paid.append(amount)
        tool_context.actions.skip_summarization = True
        return tool_context.request_confirmation(hint="Sure?")

    await (chat := Chat(desk.gate(desk.script.agent(tools=[refund])))).say()
    desk.review(Review.approve())
    await chat.say(confirmations(chat.turn))
    await chat.say(confirmations(chat.turn))
    desk.review(Review.approve())
    last = confirmations(chat.turn)
    assert (await chat.say(last), desk.paid) == (GOOD, [900])
    await chat.say(last)
    assert desk.paid == [900]


def signs_in(paid):
    auth = AuthConfig(auth_scheme=APIKey(name="key", **{"in": "header"}), credential_key="bank")

    def refund(amount: int, tool_context: ToolContext) -> str:
        if tool_context.get_auth_response(auth) is None:
            tool_context.request_credential(auth)
            return "Signing in."
        paid.append(amount)
        return "Paid."

    return refund


async def test_a_tool_that_asks_for_credentials_after_a_pause_is_refused(store):
    desk = Desk(store)
    await (chat := Chat(desk.gate(desk.script.agent(tools=[signs_in(desk.paid)])))).say()
    desk.review(Review.approve())
    with pytest.raises(RubricError, match="sign in through another tool first"):
        await chat.say(confirmations(chat.turn))


async def test_a_tool_that_asks_for_credentials_runs_if_the_gate_waits_for_reviews(store):
    paid, seen = [], []
    agent = Script(call("refund", amount=900), GOOD).agent(tools=[signs_in(paid)])
    waits = gate(Escalate(lambda _: Review.approve()), SMALL, store=store)
    await (chat := Chat(gated(gated(agent, waits, stage="tool_call"), spy(seen)))).say()
    [asked] = chat.turn[-2].get_function_calls()
    key = {"exchangedAuthCredential": {"authType": "apiKey", "apiKey": "none"}}
    given = {"id": asked.id, "name": asked.name, "response": asked.args["authConfig"] | key}
    await chat.say(types.UserContent(types.Part(function_response=given)))
    assert ([c["result"] for c in seen[0][1]["tool_history"]], paid) == (["Paid."], [900])
