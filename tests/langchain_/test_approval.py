"""A tool call that waits for a person runs as reviewed, and at most once."""

import os
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from rubricgate import Escalate, Reject, Review, RubricError
from rubricgate.integrations.langchain import GateMiddleware
from rubricgate.store import Store

from .models import Model, calls, scripted
from .support import GOOD, QUESTION, THREAD, gate_with, refund_gate, refund_tool, results

APPROVE = Command(resume={"action": "approve"})


def refunding(*amounts):
    """Its ids are the same in every turn and thread, as some providers' are."""

    def reply(sent):
        made = [{"name": "refund", "args": {"amount": amount}, "id": "0"} for amount in amounts]
        return GOOD if sent[-1].type == "tool" else AIMessage("", tool_calls=made)

    return Model(reply=reply)


def pausing(store, **options):
    return GateMiddleware(refund_gate(Escalate(), store=store, **options), interrupt=True)


def agent_of(ran, *middleware, model=None, saver=None):
    tools, saver = [refund_tool(ran)], saver or InMemorySaver()
    return create_agent(model or refunding(900), tools, middleware=middleware, checkpointer=saver)


def tickets_in(state):
    return [pause.value["ticket"] for pause in state.get("__interrupt__", ())]


def change_amount(agent, amount):
    asked = agent.get_state(THREAD).values["messages"][-1]
    changed = [asked.tool_calls[0] | {"args": {"amount": amount}}]
    update = {"messages": [AIMessage("", tool_calls=changed, id=asked.id)]}
    agent.update_state(THREAD, update, as_node="model")


def test_the_pause_shows_the_pending_call_and_takes_a_review(run, store):
    ran = []
    agent = agent_of(ran, pausing(store))

    [pause] = run(agent, QUESTION, THREAD)["__interrupt__"]
    unfit = Command(resume=Review.edit({"amount": "lots"}).to_dict())
    [again] = run(agent, unfit, THREAD)["__interrupt__"]
    run(agent, Command(resume=Review.edit({"amount": 45}).to_dict()), THREAD)

    assert (pause.value["stage"], pause.value["tool"]) == ("tool_call", "refund")
    assert pause.value["output"] == {"amount": 900, "currency": "USD"}
    assert ("does not fit" in again.value["error"], ran) == (True, [45])


def test_an_approval_serves_a_gate_that_scores_part_of_the_call(run, store):
    ran = []
    agent = agent_of(ran, pausing(store, extract=lambda call: {"amount": call["amount"]}))
    run(agent, QUESTION, THREAD)

    run(agent, APPROVE, THREAD)

    assert ran == [900]


@pytest.mark.parametrize(("review", "expected"), [(Review.approve(), [900]), (Review.reject(), [])])
@pytest.mark.parametrize("amount", [9999, 5])
def test_a_changed_history_changes_nothing(run, store, review, expected, amount):
    ran = []
    agent = agent_of(ran, pausing(store))
    [ticket] = tickets_in(run(agent, QUESTION, THREAD))
    store.resolve(ticket, review)

    change_amount(agent, amount)
    run(agent, None, THREAD)

    assert ran == expected


def test_pausing_a_call_needs_a_store():
    with pytest.raises(RubricError, match="has no store"):
        pausing(None)
    assert GateMiddleware(refund_gate(Reject()), interrupt=True)


def test_more_parallel_calls_than_the_graph_has_threads_all_pause(run, store):
    agent = agent_of([], pausing(store), model=refunding(*range(101, 141)))

    assert len(set(tickets_in(run(agent, QUESTION, THREAD)))) == 40


def test_a_refusal_stands_although_the_gate_would_now_accept(run, store):
    ran, saver = [], InMemorySaver()
    run(agent_of(ran, pausing(store), saver=saver), QUESTION, THREAD)

    lenient = agent_of(ran, pausing(store, most=1000), saver=saver)
    state = run(lenient, Command(resume={"action": "reject"}), THREAD)

    assert (ran, "did not run" in results(state)[0]) == ([], True)


def test_two_resumes_at_once_run_it_once(store):
    @wrap_tool_call
    def together(request, handler):
        both.wait(10)
        return handler(request)

    ran, both = [], threading.Barrier(2)
    agent = agent_of(ran, pausing(store), together)
    store.resolve(*tickets_in(agent.invoke(QUESTION, THREAD)), Review.approve())

    with ThreadPoolExecutor() as pool:
        states = list(pool.map(lambda _: agent.invoke(None, THREAD), range(2)))

    assert ran == [900]
    assert sorted("may have run already" in results(s)[0] for s in states) == [False, True]


def test_going_back_to_an_old_checkpoint_does_not_run_it_again(run, store):
    ran = []
    agent = agent_of(ran, pausing(store))
    store.resolve(*tickets_in(run(agent, QUESTION, THREAD)), Review.approve())
    paused = agent.get_state(THREAD).config

    for _ in range(3):
        run(agent, None, paused)

    assert ran == [900]


def test_one_gates_approval_is_kept_while_another_gate_waits(run, store):
    ran = []
    lenient = pausing(store, name="lenient", most=1000)
    agent = agent_of(ran, lenient, pausing(store, name="first"), pausing(store, name="second"))
    [first] = tickets_in(run(agent, QUESTION, THREAD))
    store.resolve(first, Review.approve())

    # This answers the first gate again. It must not pass for an answer to the second.
    [second] = tickets_in(run(agent, APPROVE, THREAD))
    assert (ran, store.ticket(second).gate) == ([], "second")
    store.resolve(second, Review.approve())
    run(agent, None, THREAD)

    assert ran == [900]


@pytest.mark.parametrize("order", [1, -1])
def test_an_approved_call_whose_result_waits_too_runs_once(run, store, order):
    ran = []
    screen = GateMiddleware(gate_with(Escalate(), store=store), stage="tool_result", interrupt=True)
    agent = agent_of(ran, *[screen, pausing(store)][::order])

    state = run(agent, QUESTION, THREAD)
    for _ in range(2):
        store.resolve(*tickets_in(state), Review.approve())
        state = run(agent, None, THREAD)

    assert (ran, results(state)) == ([900], ["paid 900"])


def test_reused_call_ids_share_no_ticket(run, store):
    ran, tickets = [], []
    agent = agent_of(ran, pausing(store), model=refunding(800, 900))

    for thread in THREAD, THREAD, {"configurable": {"thread_id": "2"}}:
        waiting = tickets_in(run(agent, QUESTION, thread))
        tickets += waiting
        for ticket in waiting:  # One at a time, while the other stays paused.
            store.resolve(ticket, Review.approve())
            run(agent, None, thread)

    assert (len(set(tickets)), sorted(ran)) == (6, [800] * 3 + [900] * 3)


def test_a_new_prompt_during_a_pause_leaves_a_valid_request_and_withdraws_the_call(run, store):
    ran, model = [], scripted(calls("refund", amount=900), GOOD)
    agent = agent_of(ran, pausing(store), model=model)
    [ticket] = tickets_in(run(agent, QUESTION, THREAD))

    run(agent, {"messages": ["Never mind."]}, THREAD)

    assert [message.type for message in model.requests[1]] == ["human", "ai", "tool", "human"]
    assert (ran, store.ticket(ticket).status) == ([], "withdrawn")


def test_with_no_pause_the_model_is_told_that_the_call_waits(run, store):
    ran = []
    agent = agent_of(ran, GateMiddleware(refund_gate(Escalate(), store=store)))

    assert "waiting for a person" in results(run(agent, QUESTION, THREAD))[0]
    assert (ran, len(store.tickets())) == ([], 1)


def test_it_needs_a_checkpointer_before_the_model_is_called(store):
    model = refunding(900)

    with pytest.raises(RubricError, match="checkpointer"):
        create_agent(model, [refund_tool([])], middleware=[pausing(store)]).invoke(QUESTION)
    assert not model.requests


def serve(folder, input, dies=False):
    @tool
    def refund(amount: int) -> str:
        """Pay."""
        with Path(folder, "paid").open("a") as paid:
            paid.write(f"{amount}\n")
        if dies:
            os._exit(9)
        return "paid"

    with (
        Store(Path(folder, "gate.db")) as store,
        SqliteSaver.from_conn_string(f"{folder}/threads.db") as saver,
    ):
        gates = [pausing(store)]
        agent = create_agent(refunding(900), [refund], middleware=gates, checkpointer=saver)
        return agent.invoke(input, THREAD)


def test_another_process_runs_the_edit_and_its_death_does_not_repeat_it(
    store, tmp_path, pytestconfig
):
    store.resolve(*tickets_in(serve(tmp_path, QUESTION)), Review.edit({"amount": 450}))

    code = f"from {__name__} import serve; serve({str(tmp_path)!r}, None, dies=True)"
    killed = subprocess.run([sys.executable, "-c", code], cwd=pytestconfig.rootpath)
    state = serve(tmp_path, None)

    assert (killed.returncode, (tmp_path / "paid").read_text()) == (9, "450\n")
    assert "may have run already" in results(state)[0]


def test_an_answer_resumes_from_the_store_too(run, store):
    gate = GateMiddleware(gate_with(Escalate(), store=store), interrupt=True)
    agent = agent_of([], gate, model=scripted("No idea."))
    store.resolve(*tickets_in(run(agent, QUESTION, THREAD)), Review.edit(GOOD))

    assert run(agent, None, THREAD)["messages"][-1].text == GOOD


def test_a_subagents_call_pauses_its_parent_even_under_a_result_gate(run, store):
    def consult() -> str:
        """Ask the clerk."""
        return clerk.invoke(QUESTION)["messages"][-1].text

    ran, screen = [], GateMiddleware(gate_with(Escalate()), stage="tool_result", interrupt=True)
    clerk = create_agent(refunding(900), [refund_tool(ran)], middleware=[pausing(store)])
    model, saver = scripted(calls("consult"), "Done."), InMemorySaver()
    parent = create_agent(model, [consult], middleware=[screen], checkpointer=saver)

    store.resolve(*set(tickets_in(run(parent, QUESTION, THREAD))), Review.approve())

    assert (results(run(parent, None, THREAD)), ran) == ([GOOD], [900])


def test_a_broken_store_runs_nothing_and_the_approval_outlasts_it(store, tmp_path):
    ran = []
    agent = agent_of(ran, pausing(store))
    store.resolve(*tickets_in(agent.invoke(QUESTION, THREAD)), Review.approve())

    with closing(sqlite3.connect(tmp_path / "gate.db", isolation_level=None)) as database:
        database.execute("ALTER TABLE rubricgate_tickets RENAME TO mislaid")
        with pytest.raises(Exception, match="no such table"):
            agent.invoke(None, THREAD)
        assert ran == []
        database.execute("ALTER TABLE mislaid RENAME TO rubricgate_tickets")
    agent.invoke(None, THREAD)

    assert ran == [900]


def test_a_call_that_paused_before_its_gate_had_a_store_still_resumes(run, store, monkeypatch):
    ran, saver = [], InMemorySaver()
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(GateMiddleware, "_require_store", lambda self, gate: None)
        run(agent_of(ran, pausing(None), saver=saver), QUESTION, THREAD)

    run(agent_of(ran, pausing(store), saver=saver), Command(resume={"action": "approve"}), THREAD)

    assert (ran, store.tickets()) == ([900], [])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("review", [Review.approve(), Review.edit("paid")], ids=["approve", "edit"])
def test_the_model_is_told_of_an_edit_after_a_pause_on_the_result(store, order, review):
    ran, model = [], refunding(900)
    calls_gate = refund_gate(Escalate(lambda ticket: Review.edit({"amount": 45})), store=store)
    results_gate = gate_with(Escalate(), store=store, stage="tool_result")
    gates = [GateMiddleware(calls_gate), GateMiddleware(results_gate, interrupt=True)]
    agent = agent_of(ran, *gates[::order], model=model)

    [ticket] = tickets_in(agent.invoke(QUESTION, THREAD))
    store.resolve(ticket, review)
    agent.invoke(None, THREAD)

    assert (ran, '"amount": 45' in model.requests[-1][-1].text) == ([45], True)
