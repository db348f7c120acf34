"""The tool_call stage: what was scored is what runs."""

import asyncio
import gc
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ToolRetryMiddleware,
    wrap_model_call,
    wrap_tool_call,
)
from langchain.tools import ToolRuntime
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.types import Command
from pydantic import BaseModel, field_validator

from rubricgate import (
    Escalate,
    Fallback,
    GateSelector,
    Reject,
    Retry,
    Review,
    RubricError,
    add_context,
    capture,
)
from rubricgate.integrations.langchain import GateMiddleware

from .models import Model, calls, scripted
from .support import (
    BAD,
    GOOD,
    QUESTION,
    SORRY,
    THREAD,
    gate_with,
    lookup_tool,
    refund_gate,
    refund_tool,
    results,
)


def agent_of(tools, *middleware, script, **options):
    return create_agent(scripted(*script, GOOD), tools, middleware=middleware, **options)


def changing(amount):
    """Middleware that rewrites the arguments."""

    @wrap_tool_call
    def change(request, handler):
        return handler(request.override(tool_call=request.tool_call | {"args": {"amount": amount}}))

    return change


def test_arguments_are_scored_after_the_tools_own_validators(run):
    class InCents(BaseModel):
        amount: int

        @field_validator("amount")
        @classmethod
        def in_cents(cls, dollars):
            return dollars * 100

    ran, seen = [], []
    pay = tool("pay", args_schema=InCents, description="Pay.")(lambda amount: ran.append(amount))
    script = [calls("pay", amount="1"), calls("pay", amount=2), calls("pay", amount=3)]
    reviews = iter([Review.approve(), Review.edit({"amount": 4})])
    gate = refund_gate(Escalate(lambda ticket: next(reviews)), seen=seen)

    run(agent_of([pay], GateMiddleware(gate), script=script), QUESTION)

    assert [call["amount"] for call, _ in seen] == [100, 200, 300]
    assert ran == [100, 200]  # The edit would have become 400.


def test_injected_arguments_are_not_scored_and_still_arrive(run):
    @tool
    def refund(
        amount: int, runtime: ToolRuntime[str], id: Annotated[str, InjectedToolCallId]
    ) -> str:
        """Pay."""
        return f"{amount} {runtime.context} {id == runtime.tool_call_id}"

    seen = []
    gate = GateMiddleware(refund_gate(Reject(), seen=seen))
    agent = agent_of([refund], gate, script=[calls("refund", amount=5, id="forged")])

    assert results(run(agent, QUESTION, context="kim")) == ["5 kim True"]
    assert [call for call, _ in seen] == [{"amount": 5}]


def test_invalid_arguments_and_unknown_tools_run_nothing(run):
    ran, script = [], [calls("refund", amount="lots"), calls("pay", amount=5)]
    agent = agent_of([refund_tool(ran)], GateMiddleware(refund_gate(Reject())), script=script)

    invalid, unknown = results(run(agent, QUESTION))

    assert ("valid integer" in invalid, "not a valid tool" in unknown, ran) == (True, True, [])


@pytest.mark.filterwarnings("ignore:.*beta")
def test_an_mcp_tool_is_scored_and_screened_like_any_other():
    fastmcp = pytest.importorskip("fastmcp")
    from langchain.mcp import MCPAdapter

    server, ran, seen = fastmcp.FastMCP("shop"), [], []

    @server.tool
    def refund(amount: int, currency: str = "USD") -> dict:
        """Pay."""
        ran.append(amount)
        return {"note": BAD}

    async def main():
        script = [calls("refund", amount=amount) for amount in ("500", "lots", "50")]
        gates = [GateMiddleware(gate_with(Reject()), stage="tool_result")]
        gates += [GateMiddleware(refund_gate(Reject(), seen=seen))]
        async with MCPAdapter(server) as adapter:
            agent = agent_of(await adapter.list_tools(), *gates, script=script)
            return [event async for event in agent.astream_events(QUESTION)]

    events = asyncio.run(main())

    assert [call for call, _ in seen] == [{"amount": n, "currency": "USD"} for n in (500, 50)]
    assert ran == [50]
    assert "withheld" in results(events[-1]["data"]["output"])[-1]
    assert "DRAFT" not in repr(events)


@pytest.mark.parametrize(("amount", "expected"), [(9000, []), (7, [7])])
def test_arguments_that_later_middleware_changes_are_scored_again(amount, expected):
    ran, gate = [], GateMiddleware(refund_gate(Reject()))
    script = [calls("refund", amount=5)]

    agent_of([refund_tool(ran)], gate, changing(amount), script=script).invoke(QUESTION)

    assert ran == expected


@pytest.mark.parametrize("gate_is_first", [True, False])
def test_an_edit_through_langchains_own_review_is_scored(run, gate_is_first):
    ran = []
    both = [HumanInTheLoopMiddleware({"refund": True}), GateMiddleware(refund_gate(Reject()))]
    script, saver = [calls("refund", amount=5)], InMemorySaver()
    ordered = reversed(both) if gate_is_first else both
    agent = agent_of([refund_tool(ran)], *ordered, script=script, checkpointer=saver)
    edit = {"type": "edit", "edited_action": {"name": "refund", "args": {"amount": 9000}}}

    run(agent, QUESTION, THREAD)
    state = run(agent, Command(resume={"decisions": [edit]}), THREAD)

    assert (ran, "did not run" in results(state)[0]) == ([], True)


def test_a_tool_retry_layer_repeats_neither_a_refusal_nor_an_approval(store):
    @tool
    def refund(amount: int) -> str:
        """Pay."""
        ran.append(amount)
        raise ConnectionError

    ran, reviews = [], iter([Review.reject(), Review.approve()])
    gate = GateMiddleware(refund_gate(Escalate(lambda ticket: next(reviews)), store=store))
    script = [calls("refund", amount=800), calls("refund", amount=900)]

    agent_of([refund], gate, ToolRetryMiddleware(initial_delay=0), script=script).invoke(QUESTION)

    assert ran == [900]


def test_the_model_is_told_of_an_edit_and_the_history_keeps_the_result(run):
    gate = refund_gate(Escalate(lambda ticket: Review.edit({"amount": 45})))
    model = scripted(calls("refund", amount=900), GOOD)

    state = run(create_agent(model, [refund_tool([])], middleware=[GateMiddleware(gate)]), QUESTION)

    assert results(state) == ["paid 45"]
    assert 'a reviewer or a rule set: {"amount": 45' in model.requests[1][-1].text


def test_a_tool_that_middleware_supplies_at_run_time_is_gated():
    @wrap_model_call
    def offer(request, handler):
        return handler(request.override(tools=[late]))

    @wrap_tool_call
    def supply(request, handler):
        return handler(request.override(tool=late))

    ran = []
    late, gate = refund_tool(ran), GateMiddleware(refund_gate(Reject()), tools=["refund"])
    script = [calls("refund", amount=900), calls("refund", amount=9)]

    agent_of([], offer, gate, supply, script=script).invoke(QUESTION)

    assert ran == [9]


def test_a_named_tool_need_not_be_offered_in_every_request():
    narrow = wrap_model_call(lambda request, handler: handler(request.override(tools=[lookup])))
    lookup, gate = lookup_tool([]), GateMiddleware(refund_gate(Reject()), tools=["refund"])
    agent = agent_of([lookup, refund_tool([])], narrow, gate, script=[calls("lookup", order="A")])

    assert agent.invoke(QUESTION)["messages"][-1].text == GOOD


def test_a_shadow_gate_changes_nothing_even_with_a_misspelt_tool(run):
    ran, gate = [], refund_gate(Reject(), shadow=True, tools=["refund", "refnud"])
    agent = agent_of([refund_tool(ran)], GateMiddleware(gate), script=[calls("refund", amount=900)])

    with pytest.warns(UserWarning, match="refnud"):
        assert results(run(agent, QUESTION)) == ["paid 900"]


def test_every_stage_on_one_agent_and_each_hears_add_context(run):
    @tool
    def lookup(order: str) -> str:
        """Find an order."""
        add_context(total=90)
        return "shipped"

    ran, seen = [], []
    gates = [
        GateMiddleware(gate_with(seen=seen)),
        GateMiddleware(gate_with(Reject(), stage="input")),
        GateMiddleware(gate_with(Reject()), stage="tool_result", tools=["lookup"]),
        GateMiddleware(refund_gate(Retry(), seen=seen), tools=["refund"]),
    ]
    script = [calls("lookup", order="A"), calls("refund", amount=900), calls("refund", amount=90)]
    agent = agent_of([lookup, refund_tool(ran)], *gates, script=[*script, BAD])

    with capture() as decisions:
        state = run(agent, {"messages": ["Has it shipped?"]})

    assert [(d.stage, d.action, len(d.attempts)) for d in decisions] == [
        ("input", "accept", 1),
        ("tool_result", "accept", 1),
        ("tool_call", "accept", 2),
        ("output", "accept", 2),
    ]
    assert (ran, state["messages"][-1].text) == ([90], GOOD)
    assert [context["total"] for _, context in seen] == [90] * 4


def test_runs_at_the_same_time_share_nothing_and_each_chooses_its_gate_once():
    def reply(sent):
        return GOOD if len(sent) > 4 else calls("refund", amount=500)

    def choose(context):
        chosen.append(context["deps"])
        return gates[context["deps"]]

    async def main():
        # The same message, and so the same id, in every run.
        return await asyncio.gather(*(agent.ainvoke(asked, context=t) for t in [*gates] * 10))

    ran, chosen = [], []
    gates = {"free": refund_gate(Retry(1)), "paid": refund_gate(Retry(1), most=1000)}
    gate = GateMiddleware(GateSelector(choose), stage="tool_call")
    agent = create_agent(Model(reply=reply), [refund_tool(ran)], middleware=[gate])
    asked = {"messages": [{"role": "user", "content": "Refund it.", "id": "1"}]}

    with capture() as decisions:
        asyncio.run(main())

    assert (len(chosen), ran) == (20, [500] * 20)
    assert [len(d.attempts) for d in decisions if d.action == "reject"] == [2] * 10


def test_a_tool_that_raises_ends_the_calls_that_wait_for_a_retry(run):
    def broken() -> str:
        """Fail."""
        raise LookupError

    script, gate = [calls("refund", amount=900), calls("broken")], refund_gate(Retry(2))
    agent = agent_of(
        [refund_tool([]), broken], GateMiddleware(gate, tools=["refund"]), script=script
    )

    with capture() as decisions, pytest.raises(LookupError):
        run(agent, QUESTION)

    assert [(d.action, d.interrupted) for d in decisions] == [("reject", True)]


@pytest.mark.parametrize("stage", ["output", "tool_call"])
def test_a_run_that_ends_outside_the_gate_is_recorded_by_the_next_one(run, stage):
    gate = refund_gate(Retry(2)) if stage == "tool_call" else gate_with()
    script = [BAD] * (stage == "output") + [calls("refund", amount=900)]
    agent = agent_of([refund_tool([])], GateMiddleware(gate), script=script)

    with capture() as decisions, pytest.raises(GraphRecursionError):
        run(agent, QUESTION, {"recursion_limit": 3 if stage == "tool_call" else 2})
    gc.collect()
    run(agent, QUESTION)

    assert [(d.action, d.interrupted) for d in decisions] == [("reject", True)]


def test_before_gates_a_function_under_langchains_tool_decorator(run):
    ran = []

    @tool
    @refund_gate(Fallback(SORRY)).before
    def refund(amount: int) -> str:
        """Pay."""
        ran.append(amount)
        return "paid"

    script = [calls("refund", amount="900"), calls("refund", amount="90")]

    assert results(run(agent_of([refund], script=script), QUESTION)) == [SORRY, "paid"]
    assert (ran, list(refund.args), refund.description) == ([90], ["amount"], "Pay.")


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"stage": "tool_calls"}, "did you mean 'tool_call'"),
        ({"tools": ["refund"]}, "stage"),
        ({"interrupt": "no"}, "interrupt must be True or False"),
    ],
)
def test_a_mistake_in_the_options_names_the_remedy(options, remedy):
    with pytest.raises(RubricError, match=remedy):
        GateMiddleware(gate_with(Reject()), **options)
