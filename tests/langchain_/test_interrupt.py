"""GateMiddleware(interrupt=True): a review applies to the text that the reviewer saw."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from rubricgate import Escalate, Rejected, Retry, Review, RubricError, capture
from rubricgate.integrations.langchain import GateMiddleware, _tools
from rubricgate.store import Store

from .models import calls, scripted
from .support import (
    BAD,
    GOOD,
    PROMPT,
    QUESTION,
    SORRY,
    THREAD,
    Answer,
    gate_with,
    lookup_tool,
    texts,
)

APPROVE = Command(resume={"action": "approve"})


def agent_of(model, gate=None, tools=(), **options):
    middleware = [GateMiddleware(gate or gate_with(Escalate()), interrupt=True)]
    options.setdefault("checkpointer", InMemorySaver())
    return create_agent(model, tools, middleware=middleware, **options)


def question_in(state):
    [pause] = state["__interrupt__"]
    return pause.value


@pytest.mark.parametrize(
    ("review", "answer"),
    [
        (Review.approve(), BAD),
        ({"action": "approve"}, BAD),
        (Review.edit(SORRY), SORRY),
        ({"action": "edit", "output": SORRY}, SORRY),
    ],
)
def test_resuming_neither_asks_nor_scores_nor_escalates_again(run, review, answer):
    ran, seen, tickets = [], [], []
    model = scripted(calls("lookup", order="A1"), BAD, "DRAFT two", "DRAFT three")
    gate = gate_with(Retry(1, then=Escalate(tickets.append)), seen=seen)
    agent = agent_of(model, gate, [lookup_tool(ran)])

    paused = run(agent, QUESTION, THREAD)
    state = run(agent, Command(resume=review), THREAD)

    assert "DRAFT" not in repr(paused["messages"])
    question = json.loads(json.dumps(question_in(paused)))
    assert question.keys() == {"ticket", "gate", "reason", "output", "score", "criteria", "context"}
    assert (question["output"], question["context"]["prompt"]) == (BAD, PROMPT)
    assert texts(state["messages"]) == [PROMPT, "", "A1 left on Monday", answer]
    assert (len(model.requests), len(seen), len(tickets), len(ran)) == (3, 2, 1, 1)


def test_an_accepted_answer_does_not_pause(run):
    state = run(agent_of(scripted(GOOD)), QUESTION, THREAD)

    assert (texts(state["messages"]), "__interrupt__" in state) == ([PROMPT, GOOD], False)


def test_a_rejection_stands_and_the_thread_goes_on(run):
    agent = agent_of(scripted(BAD, GOOD))
    run(agent, QUESTION, THREAD)

    for command in Command(resume={"action": "reject"}), APPROVE:
        with pytest.raises(Rejected, match="a reviewer rejected it"):
            run(agent, command, THREAD)
    state = run(agent, {"messages": [("user", "Hello?")]}, THREAD)
    assert texts(state["messages"]) == [PROMPT, "Hello?", GOOD]


@pytest.mark.parametrize("mistake", ["yes", {"action": "aprove"}, {"action": "edit", "output": 3}])
def test_a_review_that_cannot_be_used_pauses_again(run, mistake):
    agent = agent_of(scripted(Answer(text=BAD)), response_format=ToolStrategy(Answer))
    run(agent, QUESTION, THREAD)

    again = question_in(run(agent, Command(resume=mistake), THREAD))
    state = run(agent, Command(resume={"action": "edit", "output": {"text": SORRY}}), THREAD)

    assert again["output"] == {"text": BAD}
    assert "resume with a Review" in again["error"]
    assert state["structured_response"] == Answer(text=SORRY)


def test_only_the_question_to_the_reviewer_shows_the_draft():
    agent = agent_of(scripted(BAD))

    chunks = list(agent.stream(QUESTION, THREAD, stream_mode=["messages", "updates", "values"]))

    showing = [chunk for _, chunk in chunks if "DRAFT" in repr(chunk)]
    assert showing
    assert all("DRAFT" not in repr(chunk | {"__interrupt__": None}) for chunk in showing)
    assert all("__interrupt__" in chunk for chunk in showing)


def test_a_direct_tool_result_can_be_approved(run):
    ran = []
    tools = [lookup_tool(ran, return_direct=True)]
    agent = agent_of(scripted(calls("lookup", order="A1")), tools=tools)

    shown = question_in(run(agent, QUESTION, THREAD))["output"]

    assert run(agent, APPROVE, THREAD)["messages"][-1].text == shown == "A1 left on Monday"
    assert ran == ["A1"]


def test_a_review_made_in_the_store_comes_first(tmp_path):
    store = Store(tmp_path / "gate.db")
    agent = agent_of(scripted(BAD), gate_with(Escalate(), store=store))
    ticket = question_in(agent.invoke(QUESTION, THREAD))["ticket"]

    store.resolve(ticket, Review.edit(SORRY))

    assert agent.invoke(APPROVE, THREAD)["messages"][-1].text == SORRY
    store.close()


def test_it_needs_a_checkpointer_before_the_model_is_called(run):
    model = scripted(BAD)

    with pytest.raises(RubricError, match="checkpointer"):
        run(agent_of(model, checkpointer=None), QUESTION)
    assert not model.requests


def test_a_case_paused_in_the_first_format_still_resumes(monkeypatch):
    frozen = Path(__file__).with_name("paused_format_1.txt").read_text("ascii").strip()
    monkeypatch.setattr(_tools, "_serialize", lambda decision, step: frozen)
    agent = agent_of(scripted(Answer(text="another")), response_format=ToolStrategy(Answer))

    assert question_in(agent.invoke(QUESTION, THREAD))["output"] == {"text": BAD}
    assert agent.invoke(APPROVE, THREAD)["structured_response"] == Answer(text=BAD)


def resume_both(path):
    """Runs in the second process, whose model would say something else."""
    with SqliteSaver.from_conn_string(path) as saver, capture() as decisions:
        model = scripted("DRAFT unseen")
        text = agent_of(model, checkpointer=saver).invoke(APPROVE, THREAD)
        typed = agent_of(model, checkpointer=saver, response_format=ToolStrategy(Answer))
        state = typed.invoke(APPROVE, {"configurable": {"thread_id": "typed"}})
    print(text["messages"][-1].text, repr(state["structured_response"]), model.requests, decisions)


def test_a_new_process_resumes_from_sqlite(tmp_path, pytestconfig):
    path, wanted = str(tmp_path / "threads.db"), ToolStrategy(Answer)
    with SqliteSaver.from_conn_string(path) as saver:
        agent_of(scripted(BAD), checkpointer=saver).invoke(QUESTION, THREAD)
        typed = agent_of(scripted(Answer(text=BAD)), checkpointer=saver, response_format=wanted)
        typed.invoke(QUESTION, {"configurable": {"thread_id": "typed"}})

    code = f"from {__name__} import resume_both; resume_both({path!r})"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=pytestconfig.rootpath)

    assert printed.decode().strip() == f"{BAD} {Answer(text=BAD)!r} [] []"


def test_when_no_reply_parses_the_graph_pauses_for_an_edit(run):
    agent = agent_of(scripted("{oops"), response_format=ProviderStrategy(Answer))

    assert question_in(run(agent, QUESTION, THREAD))["output"] is None
    assert "no answer to approve" in question_in(run(agent, APPROVE, THREAD))["error"]
    state = run(agent, Command(resume=Review.edit({"text": SORRY})), THREAD)

    assert state["structured_response"] == Answer(text=SORRY)
