import re
import threading
from datetime import UTC, datetime, timedelta

import pytest
from starlette.testclient import TestClient

from rubricgate import Accept, Criterion, Escalate, Retry, Review, Rubric, chat_context, checks
from rubricgate.store import Store
from rubricgate.testing import ScriptedAgent
from rubricgate.web import _app, create_app
from tests.web.helpers import (
    BEARER,
    TOKEN,
    audit,
    escalate,
    field,
    gate_on,
    links,
    listed,
    on_both_databases,
    words,
)


@on_both_databases
def test_the_inbox_is_oldest_first_and_paged(store, client):
    assert "Nothing is waiting" in words(client.get("/inbox"))
    made = []
    for hours in range(27):
        store.clock = datetime.now(UTC) - timedelta(hours=hours)
        made.insert(0, escalate(store))
    first = client.get("/inbox")
    assert listed(first) == made[:25]
    assert "27 open tickets" in words(first)
    store.resolve(made[24], Review.approve())
    assert listed(client.get(links(first, "after=")[0])) == made[25:]


@on_both_databases
def test_filters(store, client):
    plain, tagged = escalate(store), escalate(store, tags={"tenant": 7, "plan": "a=b"})
    other, audited = escalate(store, name="other"), audit(store)
    for query, expected in {
        "gate=&kind=&tag=": [plain, tagged, other, audited],
        "gate=other": [other],
        "kind=audit": [audited],
        "gate=reply&kind=escalation": [plain, tagged],
        "tag=tenant%3D7&tag=plan%3Da%3Db": [tagged],
    }.items():
        assert listed(client.get(f"/inbox?{query}")) == expected
    assert "No open ticket matches" in words(client.get("/inbox?tag=tenant%3D8"))


def test_a_ticket_shows_the_input_each_attempt_and_the_anchors(store, client):
    policy = {0.8: Accept(), 0: Retry(2, then=Escalate(), on=OSError)}
    agent = ScriptedAgent("First try.", OSError("down"), "Third try.")
    decision = gate_on(store, policy=policy).run(agent, question="Where is it?")
    shown = words(client.get(f"/tickets/{decision.id}"))
    for text in ("Where is it?", "First try.", "OSError", "Third try.", "Rather curt.", "5 Kind."):
        assert text in shown
    assert decision.reason[1:] in shown
    assert "Why it was stopped Rule tone: Rather curt. Rule good: it is not good" in shown
    assert "level 2 · weight 0.2" in shown


def test_a_tool_ticket_opens_with_the_call_the_reason_and_the_request(store, client):
    small = Criterion("small", 1, checks.in_range(max=100), "Refunds are limited", field="amount")
    texts = ["Hello.", "Hi.", "The jug is cracked.", "Oh no.", "Just the jug.", "Shall I?", "Yes."]
    roles = ["user", "assistant"] * 4
    context = chat_context({"role": r, "content": t} for r, t in zip(roles, texts, strict=False))
    context["tool"] = "refund"
    id = escalate(store, {"amount": 489.0}, context, scored_by=Rubric([small]), stage="tool_call")
    assert re.search(
        r"The agent wants to run refund .* amount 489 Why it was stopped "
        r"Rule small: Refunds are limited\. ?"
        r"amount: too high; at most 100 What the user last said "
        r"Yes\. In reply to the agent Shall I\? "
        r"Before that, latest first Just the jug\. The jug is cracked\. ",
        words(client.get(f"/tickets/{id}")),
    )
    assert "refund amount: 489 Yes." in words(client.get("/inbox"))


@on_both_databases
def test_a_review_is_saved_and_the_next_ticket_of_the_filter_opens(store, client):
    skipped, id = escalate(store), escalate(store)
    escalate(store, name="other")
    last = escalate(store)
    form = {"action": "edit", "output": "One.\r\nTwo.", "reviewer": " lead ", "note": "Why"}
    scores = {"score.tone": "4", "score.overall": "0.25", "score.good": ""}
    response = client.post(f"/tickets/{id}?gate=reply", data=form | scores)
    assert store.ticket(id).review == Review.edit(
        "One.\nTwo.", reviewer="lead", note="Why", scores={"tone": 4, "overall": 0.25}
    )
    assert response.url.path == f"/tickets/{last}"
    assert "The last ticket was edited by lead" in words(response)

    response = client.post(f"/tickets/{last}?gate=reply", data={"action": "reject"})
    assert response.url.path == f"/tickets/{skipped}"
    response = client.post(f"/tickets/{skipped}?gate=reply", data={"action": "approve"})
    assert response.url.path == "/inbox"
    assert [t.final_output for t in store.tickets("resolved")] == ["One.\nTwo.", None, "bad"]


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"action": "approve", "output": "changed"}, "You made a change"),
        ({"action": "edit", "output": "bad"}, "Nothing has changed"),
        ({"action": "edit", "output": " "}, "empty"),
        ({"action": "edit", "output": "changed", "score.tone": "9"}, "from 1 to 5"),
        ({"action": "edit", "output": "changed", "score.tone": "nan"}, "numbers"),
        ({"output": "changed"}, "Unknown review action"),
    ],
)
def test_a_refused_review_comes_back_as_typed(store, client, form, message):
    id = escalate(store)
    response = client.post(f"/tickets/{id}", data=form | {"note": "my note"})
    assert response.status_code == 422
    assert message in words(response)
    assert (field(response, "output"), field(response, "note")) == (form["output"], "my note")
    assert store.ticket(id).status == "open"


@on_both_databases
def test_a_lost_race_says_so_and_keeps_the_edit(store, client):
    id = escalate(store)
    store.resolve(id, Review.edit("Theirs.", reviewer="night shift"))
    response = client.post(f"/tickets/{id}", data={"action": "edit", "output": "\nMine <b>."})
    assert response.status_code == 409
    assert "already edited by night shift" in words(response)
    assert field(response, "typed") == "\nMine <b>."
    assert store.ticket(id).final_output == "Theirs."


def test_an_audit_hides_the_machine_everywhere_until_it_is_reviewed(store, client):
    id = audit(store)
    for path in ("/inbox", f"/tickets/{id}", "/decisions", f"/decisions/{id}"):
        response = client.get(path)
        assert id in response.text
        assert not any(text in response.text for text in ("0.85", "curt", "at least", "Passed"))
    assert listed(client.get("/decisions?only=accept"), "decisions") == []

    response = client.post(f"/tickets/{id}", data={"action": "approve", "score.tone": "3"})
    assert "The machine had scored it 0.85" in words(response)
    assert "Rather curt." in words(client.get(f"/tickets/{id}"))


def test_an_answer_that_a_form_cannot_carry_is_approved_unchanged(store, client):
    output = "\nnul \0, half \ud800\r\nend\r"
    id = escalate(store, output)
    draft = field(client.get(f"/tickets/{id}"), "output")
    client.post(f"/tickets/{id}", data={"action": "approve", "output": draft.replace("\n", "\r\n")})
    assert store.ticket(id).final_output == output


def test_a_ticket_with_no_text_can_be_reviewed(url, client):
    with Store(url, keep_text="none") as textless:
        id = escalate(textless)
        for path in ("/inbox", f"/tickets/{id}", f"/decisions/{id}"):
            assert "The text was not kept" in words(client.get(path))
        client.post(f"/tickets/{id}", data={"action": "edit", "output": "New."})
        assert textless.ticket(id).final_output == "New."


def test_a_frozen_database_gets_a_message(store, client, monkeypatch):
    id, thawed, resolve = escalate(store), threading.Event(), store.resolve
    monkeypatch.setattr(_app, "STORE_TIMEOUT", 0.2)
    monkeypatch.setattr(store, "resolve", lambda *given: thawed.wait(60) and resolve(*given))
    response = client.post(f"/tickets/{id}", data={"action": "reject", "note": "Long work."})
    thawed.set()
    assert (response.status_code, field(response, "note")) == (503, "Long work.")
    assert "Send the rejection again" in words(response)
    monkeypatch.undo()
    client.post(f"/tickets/{id}", data={"action": "reject", "note": "Long work."})
    assert store.ticket(id).review == Review.reject(note="Long work.")


def test_an_outage_hands_the_review_back(postgres, caplog):
    with Store(postgres.new_database()) as store:
        id = escalate(store)
        client = TestClient(create_app(store, token=TOKEN), headers=BEARER)
        form = {"action": "edit", "output": "Long work."}
        postgres.stop("fast")
        try:
            response = client.post(f"/tickets/{id}", data=form)
            assert client.get("/api/tickets").status_code == 503
        finally:
            postgres.start()
        assert (response.status_code, field(response, "output")) == (503, "Long work.")
        assert "postgres" not in response.text
        assert "postgres" in caplog.text
        client.post(f"/tickets/{id}", data=form)
        assert store.ticket(id).final_output == "Long work."
