"""A paused tool call runs as it was reviewed, at most once, whoever resumes it and however."""

import asyncio
import os
import random
import runpy
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessagesTypeAdapter,
    ModelRetry,
    TextPart,
    Tool,
    ToolApproved,
    ToolCallPart,
)

from rubricgate import (
    Escalate,
    Escalated,
    Fallback,
    NotAccepted,
    Reject,
    Retry,
    Review,
    RubricError,
    capture,
)
from rubricgate.integrations.pydantic_ai import GateCapability
from rubricgate.store import Store

from .desk import desk, limit, refund_call, reloaded, results_in
from .models import Script
from .support import gate_of

pytestmark = pytest.mark.anyio

ROOT = Path(__file__).parents[2]


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "gate.db") as store:
        yield store


@pytest.fixture
def paid():
    return []


@pytest.fixture
def agent(store, paid):
    return desk(Script([refund_call(900)], "Done."), paid, limit(Escalate(), store=store))


def review_all(store, review):
    for ticket in store.tickets():
        if ticket.review is None:
            store.resolve(ticket.id, review)


async def test_the_pause_names_its_ticket_and_concurrent_resumes_pay_once(agent, store, paid):
    paused = await agent.run("Refund it.")
    store.resolve(paused.output.metadata["call-900"]["ticket"], Review.approve())

    await asyncio.gather(*(agent.run(message_history=reloaded(paused)) for _ in range(4)))

    assert paid == [900]


@pytest.mark.parametrize("approval", [True, ToolApproved(override_args={"amount": 5})])
@pytest.mark.parametrize(
    ("review", "expected"), [(None, []), (Review.reject(), []), (Review.approve(), [900])]
)
async def test_the_frameworks_own_approval_never_overrules_the_ticket(
    agent, store, paid, approval, review, expected
):
    paused = await agent.run("Refund it.")
    if review:
        review_all(store, review)

    results = DeferredToolResults(approvals={"call-900": approval})
    resumed = await agent.run(message_history=reloaded(paused), deferred_tool_results=results)

    assert paid == expected
    assert isinstance(resumed.output, DeferredToolRequests) is (review is None)


async def test_a_changed_history_runs_what_was_reviewed(agent, store, paid):
    history = reloaded(await agent.run("Refund it."))
    review_all(store, Review.approve())
    history[1].parts[0].args = {"amount": 9999}

    await agent.run(message_history=history)

    assert paid == [900]


async def test_a_refusal_stands_though_the_rubric_would_now_accept(agent, store, paid):
    paused = await agent.run("Refund it.")
    review_all(store, Review.reject())
    lenient = desk(Script("Done."), paid, limit(Escalate(), most=5000, store=store))

    resumed = await lenient.run(message_history=reloaded(paused))

    assert (paid, results_in(resumed)[0][0]) == ([], "denied")


async def test_a_history_that_has_lost_its_run_ids_is_refused(agent, paid):
    history = [replace(message, run_id=None) for message in reloaded(await agent.run("Refund."))]

    with pytest.raises(RubricError, match="all_messages_json"):
        await agent.run(message_history=history)
    assert paid == []


async def test_a_provider_that_reuses_ids_gets_a_ticket_for_each_call(store, paid):
    calls = [[refund_call(amount, "call_0")] for amount in (900, 800, 10, 700)]
    agent = desk(Script(*calls[:3], "Done.", calls[3]), paid, limit(Escalate(), store=store))

    result = await agent.run("Refund them.")
    for _ in range(2):
        review_all(store, Review.approve())
        result = await agent.run(message_history=reloaded(result))
    again = await agent.run("Refund them.")

    assert paid == [900, 800, 10]
    assert store.ticket(again.output.metadata["call_0"]["ticket"]).output == {"amount": 700}


@pytest.mark.parametrize("second", ["refund", "another name"])
async def test_an_approval_is_not_spent_while_another_gate_waits(store, paid, second):
    gates = limit(Escalate(), store=store), limit(Escalate(), name=second, store=store)
    agent = desk(Script([refund_call(900)], "Done."), paid, *gates)

    result = await agent.run("Refund it.")
    for _ in gates:
        assert paid == []
        review_all(store, Review.approve())
        result = await agent.run(message_history=reloaded(result))

    assert (paid, len(store.tickets(status="resolved"))) == ([900], 2)


async def test_an_edit_must_pass_the_tools_own_validator(paid):
    def refund(amount: int) -> None:
        paid.append(amount)

    def even(ctx, amount):
        if amount % 2:
            raise ModelRetry("odd")

    person = limit(Escalate(to=lambda _: Review.edit({"amount": 45})))
    tools = [Tool(refund, args_validator=even)]

    await desk(Script([refund_call(900)], "Done."), paid, person, tools=tools).run("Refund it.")

    assert paid == []


class Refund(BaseModel):
    amount: int
    note: str = ""


async def test_a_lone_model_parameter_is_scored_and_edited_under_its_name(store, paid):
    def refund(request: Refund) -> None:
        paid.append(request)

    gate = limit(Escalate(), field="request.amount", store=store)
    agent = desk(Script([refund_call(900)], "Done."), paid, gate, tools=[refund])
    paused = await agent.run("Refund it.")

    with pytest.raises(ValueError, match="amount"):
        review_all(store, Review.edit({"request": {"amount": "lots"}}))
    review_all(store, Review.edit({"request": {"amount": 45}}))
    await agent.run(message_history=reloaded(paused))

    assert paid == [Refund(amount=45)]


async def test_a_run_that_cannot_pause_raises_with_its_ticket(store, paid):
    script = Script([refund_call(900)], "Done.")
    agent = desk(script, paid, limit(Escalate(), store=store), output_type=str)

    with pytest.raises(Escalated) as raised:
        await agent.run("Go.")

    assert ([raised.value.decision.id], paid) == ([ticket.id for ticket in store.tickets()], [])


async def test_a_tool_may_not_ask_for_approval_after_the_gates_is_spent(paid):
    def refund(amount: int) -> None:
        raise ApprovalRequired

    person = limit(Escalate(to=lambda _: Review.approve()))

    with pytest.raises(RubricError, match="requires_approval=True"):
        await desk(Script([refund_call(900)]), paid, person, tools=[refund]).run("Go.")


async def test_a_call_that_the_caller_denies_is_withdrawn(agent, store, paid):
    paused = await agent.run("Refund it.")
    [ticket] = store.tickets()

    no = DeferredToolResults(approvals={"call-900": False})
    await agent.run("Never mind.", message_history=reloaded(paused), deferred_tool_results=no)
    await agent.run(message_history=reloaded(paused))

    assert (store.ticket(ticket.id).status, paid) == ("withdrawn", [])


async def test_a_new_prompt_during_a_pause_is_the_frameworks_error(agent):
    paused = await agent.run("Refund it.")

    with pytest.raises(Exception, match="unprocessed tool calls"):
        await agent.run("Hello?", message_history=reloaded(paused))


async def test_a_tool_that_requires_approval_is_gated_after_it_gets_it(store, paid):
    def refund(amount: int) -> None:
        paid.append(amount)

    tools = [Tool(refund, requires_approval=True)]
    agent = desk(
        Script([refund_call(900)], "Done."), paid, limit(Escalate(), store=store), tools=tools
    )
    yes = {"deferred_tool_results": DeferredToolResults(approvals={"call-900": True})}

    result = await agent.run("Refund it.")
    assert store.tickets() == []
    result = await agent.run(message_history=reloaded(result), **yes)
    review_all(store, Review.approve())
    assert paid == []
    await agent.run(message_history=reloaded(result), **yes)

    assert paid == [900]


async def test_under_run_stream_a_call_after_text_pauses_or_raises(store, paid):
    async def output_with(*gates):
        script = Script([TextPart("One moment."), refund_call(900)])
        agent = desk(script, paid, limit(Escalate(), store=store), *gates)
        async with agent.run_stream("Refund it.") as result:
            return await result.get_output()

    assert isinstance(await output_with(GateCapability(gate_of())), DeferredToolRequests)
    with pytest.raises(Escalated):
        await output_with()
    assert paid == []


async def test_other_processes_pay_once_though_one_is_killed(agent, store, tmp_path):
    (tmp_path / "case.json").write_bytes((await agent.run("Refund it.")).all_messages_json())
    review_all(store, Review.edit({"amount": 450}))
    command = [sys.executable, "-m", "tests.pydantic_ai_.desk", "--die-in-the-tool"]
    path = os.pathsep.join([str(ROOT), *sys.path])

    racing = [
        subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path})
        for _ in range(2)
    ]

    assert sorted(process.wait(120) for process in racing) == [0, 9]
    history = ModelMessagesTypeAdapter.validate_json((tmp_path / "case.json").read_bytes())
    resumed = await agent.run(message_history=history)
    assert (tmp_path / "paid.txt").read_text() == "450\n"
    assert "may have run already" in results_in(resumed)[0][1]


@pytest.mark.parametrize("seed", range(25))
async def test_no_tool_runs_with_arguments_that_were_neither_accepted_nor_approved(store, seed):
    rng, paid, approved = random.Random(seed), [], []
    small, large = iter(range(1, 101)), iter(range(101, 9999))  # No amount is used twice.

    def person(ticket):
        edit = {"amount": next(large)}
        review = rng.choice([Review.approve(), Review.reject(), Review.edit(edit), None])
        if review and review.action != "reject":
            approved.append((review.output or ticket.output)["amount"])
        return review

    def turn():
        amounts = [next(rng.choice([small, large])) for _ in range(rng.randint(1, 3))]
        return [refund_call(rng.choice([a, str(a)]), f"call_{i}") for i, a in enumerate(amounts)]

    last = rng.choice([Escalate(), Escalate(), Escalate(to=person), Reject(), Fallback("No.")])
    gate = limit(rng.choice([last, Retry(rng.randint(1, 2), then=last)]), store=store)
    agent = desk(Script(*(turn() for _ in range(4)), "Done."), paid, gate)

    with suppress(NotAccepted):
        result = await agent.run("Refund them.")
        while isinstance(result.output, DeferredToolRequests):
            for pause in result.output.metadata.values():
                if review := person(store.ticket(pause["ticket"])):
                    store.resolve(pause["ticket"], review)
            histories = [reloaded(result) for _ in range(rng.randint(1, 2))]
            for history in histories:
                [latest] = [message for message in history if message.kind == "response"][-1:]
                rng.choice(latest.tool_calls).args = {"amount": next(large)}
            result, *_ = await asyncio.gather(*(agent.run(message_history=h) for h in histories))

    assert {amount for amount in paid if amount > 100} <= set(approved)
    assert len(paid) == len(set(paid))


def test_the_example_pays_small_refunds_and_holds_large_ones(monkeypatch, tmp_path, capsys):
    def call(name, **arguments):
        return [ToolCallPart(name, arguments)]

    script = Script(
        call("refund", order=1042, amount=99),
        call("find_order", order=1042),
        call("refund", order=1042, amount=35),
        call("find_order", order=2077),
        call("refund", order=2077, amount=900),
        "Done.",
    )
    main = runpy.run_path(str(ROOT / "examples" / "refund_pydantic_ai.py"))["main"]
    monkeypatch.setitem(main.__globals__, "Agent", lambda _, **rest: Agent(script.model, **rest))
    monkeypatch.chdir(tmp_path)

    with capture() as decisions:
        main("case", "Refund both.")
    with Store("refunds.db") as store:
        review_all(store, Review.approve())
    main("case")

    assert capsys.readouterr().out.splitlines() == [
        "Refunded 35 dollars of order 1042.",
        f"Ticket {decisions[-1].id} waits for a review.",
        "Refunded 900 dollars of order 2077.",
        "Done.",
    ]
