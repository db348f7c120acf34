"""What a ticket shows, and reviews that could go wrong."""

import json
import re
import shutil
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import datetime, time
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest
from click.testing import CliRunner
from pydantic import BaseModel, Field, field_validator
from starlette.testclient import TestClient

from rubricgate import Accept, Criterion, Escalate, Escalated, Outcome, Review, Rubric, checks
from rubricgate.cli._review_commands import review
from rubricgate.store import Store
from rubricgate.web import create_app
from tests.web.helpers import (
    BEARER,
    TOKEN,
    escalate,
    field,
    gate_on,
    on_both_databases,
    words,
)


class Refund(BaseModel):
    amount: Decimal = Field(ge=0)
    call_at: time
    due: datetime
    order: UUID
    comment: str | None = None


REFUND = Refund(amount="39.80", call_at="14:30", due="2026-01-31T09:00", order=UUID(int=7))


def terminal(url, *arguments, typed=None):
    return CliRunner().invoke(review, [*arguments, "--store", url], input=typed)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("amount", "39,80"),
        ("amount", "-17.50"),
        ("call_at", "2:30 PM"),
        ("due", "2026-01-32T09:00:00"),
        ("order", str(REFUND.order)[:-1]),
        ("coment", "A misspelt optional key."),
    ],
)
def test_an_edit_that_the_caller_could_not_use_is_refused_everywhere(
    store, url, client, key, value
):
    id = escalate(store, REFUND)
    edit = REFUND.model_dump(mode="json") | {key: value}
    page = client.post(f"/tickets/{id}", data={"action": "edit", "output": json.dumps(edit)})
    assert page.status_code == 422
    assert key.replace("_", " ") in re.search('data-mistake="output">(.*)', page.text)[1].lower()
    assert json.loads(field(page, "output")) == edit
    api = client.post(f"/api/tickets/{id}/review", json={"action": "edit", "output": edit})
    assert api.status_code == 422
    assert key in api.json()["error"]
    session = terminal(url, typed=f"e\n{json.dumps(edit)}\nq\n")
    assert key in re.search("Not saved: (.*)", session.output)[1]
    assert store.ticket(id).status == "open"


@on_both_databases
def test_a_review_that_is_sent_twice_succeeds_twice(store, client):
    id = escalate(store, REFUND)
    edit = REFUND.model_dump_json().replace("39.80", "20")
    form = {"action": "edit", "output": edit, "reviewer": "lead", "score.tone": "3"}
    with ThreadPoolExecutor(2) as pool:
        answers = list(pool.map(lambda _: client.post(f"/tickets/{id}", data=form), range(2)))
    for response in (*answers, client.post(f"/tickets/{id}", data=form)):
        assert "The last ticket was edited by lead" in words(response)
    assert client.post(f"/tickets/{id}", data=form | {"reviewer": "other"}).status_code == 409


@on_both_databases
def test_two_reviewers_are_sent_to_different_tickets(store, url, client):
    first, second, third, fourth, fifth = (escalate(store) for _ in range(5))
    colleague = TestClient(create_app(store, token=TOKEN), headers=BEARER)
    client.get(f"/tickets/{first}")
    assert "Someone else has this ticket open" in words(colleague.get(f"/tickets/{first}"))
    assert words(colleague.get("/inbox")).count("Being reviewed") == 1
    colleague.get(f"/tickets/{second}")
    approve = {"action": "approve"}
    assert client.post(f"/tickets/{first}", data=approve).url.path == f"/tickets/{third}"
    assert colleague.post(f"/tickets/{second}", data=approve).url.path == f"/tickets/{fourth}"
    assert f"Ticket {fifth}" in terminal(url, typed="q\n").output
    client.get("/inbox")
    assert f"Ticket {third}" in terminal(url, typed="q\n").output


@pytest.mark.parametrize(
    ("answer", "direction"),
    [("iPhone 15 متوفر الآن في جميع المتاجر", "rtl"), ("مرحبا is how we say hello", "ltr")],
)
def test_text_runs_in_its_main_direction(store, client, answer, direction):
    id = escalate(store, answer)
    for path, places in ((f"/tickets/{id}", 2), ("/inbox", 1), (f"/decisions/{id}", 1)):
        found = re.findall(rf'dir="(\w+)"[^<]*>\s*{answer}', client.get(path).text)
        assert found == [direction] * places


@on_both_databases
def test_a_ticket_says_whether_its_caller_waits(store, url, client):
    assert "Nobody is waiting" in words(client.get(f"/tickets/{escalate(store)}"))
    with ThreadPoolExecutor(2) as pool:
        opened = Future()
        waits = {0.8: Accept(), 0: Escalate(to=lambda t: opened.set_result(t.id), timeout=60)}
        call = pool.submit(gate_on(store, policy=waits).decide, "bad")
        id = opened.result(30)
        try:
            assert "The caller is waiting" in words(client.get(f"/tickets/{id}"))
            assert words(client.get("/inbox")).count("Caller waiting") == 1
            assert "The caller is waiting" in terminal(url, "show", id).output
        finally:
            store.resolve(id, Review.approve())
        assert call.result(30).delivered
    assert "The caller got this answer on" in words(client.get(f"/decisions/{id}"))


def held_tool(store, action):
    gate = gate_on(store, policy={0.8: Accept(), 0: action}, stage="tool_call")
    return gate.decide({"amount": 489}, {"tool": "refund"}).id


def test_a_review_that_comes_too_late_says_so(store, client):
    id = held_tool(store, Escalate(timeout=0.05))
    assert "The caller has gone" in words(client.get(f"/tickets/{id}"))
    saved = client.post(f"/tickets/{id}", data={"action": "approve"})
    for page in (saved, client.get(f"/tickets/{id}"), client.get(f"/decisions/{id}")):
        assert "The caller had gone by then. The tool did not run." in words(page)
    assert "Too late" in words(client.get("/inbox?status=resolved"))


@on_both_databases
def test_each_end_of_a_ticket_has_its_own_words(store, client):
    ran, uncollected, withdrawn = (held_tool(store, Escalate()) for _ in range(3))
    expired = held_tool(store, Escalate(expires=0.001))
    for id in (ran, uncollected):
        store.resolve(id, Review.approve())
    store.claim(ran)
    store.withdraw(withdrawn)
    listing = words(client.get("/inbox?status=resolved"))
    for id, word, text in [
        (ran, "Ran", "went on to run this tool call"),
        (uncollected, "Not yet collected", "The tool has not run yet"),
        (withdrawn, "Withdrawn", "The tool did not run"),
        (expired, "Expired", "The tool did not run"),
    ]:
        assert word in listing
        assert text in words(client.get(f"/tickets/{id}"))
    late = client.post(f"/tickets/{expired}", data={"action": "approve"})
    assert "This ticket is expired, so your review was not saved" in words(late)


def test_an_edit_that_the_application_refuses_comes_back_to_be_corrected(store, client):
    class Reply(BaseModel):
        order: str

        @field_validator("order")
        @classmethod
        def is_known(cls, order):
            # As a validator that needs the application's own data, which the web app lacks.
            if threading.current_thread().name.startswith("caller") and order == "ORD2":
                raise ValueError("there is no such order")
            return order

    opened = Future()
    waits = {0.8: Accept(), 0: Escalate(to=lambda t: opened.set_result(t.id), timeout=60)}
    with ThreadPoolExecutor(1, "caller") as pool:
        call = pool.submit(gate_on(store, policy=waits).decide, Reply(order="ORD-1"))
        id = opened.result(30)
        client.post(f"/tickets/{id}", data={"action": "edit", "output.order": "ORD2"})
        next(event for event in store.follow("test", timeout=30) if event.ticket.reopened)
        page = client.get(f"/tickets/{id}")
        client.post(f"/tickets/{id}", data={"action": "edit", "output.order": "ORD-2"})
        assert call.result(30).output == Reply(order="ORD-2")
    assert re.search("This ticket is open again.*no such order", words(page))
    assert 'value="ORD2"' in page.text


def test_the_timeline_shows_what_the_customer_got_meanwhile(store, client):
    policy = {0.8: Accept(), 0: Escalate(meanwhile="A colleague will reply.")}
    id = gate_on(store, policy=policy).decide("A bad draft.").id
    store.resolve(id, Review.edit("The real reply."))
    shown = words(client.get(f"/decisions/{id}"))
    places = [shown.index(text) for text in ("bad draft", "A colleague will", "The real reply")]
    assert places == sorted(places)


def test_a_pending_tool_call_shows_its_tool_and_arguments(store, url, client):
    small = Rubric([Criterion("small", 1, checks.in_range(max=100), field="amount")])

    @gate_on(store, small, {1: Accept(), 0: Escalate()}).before
    def refund(order, amount):
        raise AssertionError("the tool ran")

    with pytest.raises(Escalated) as raised:
        refund("A-48211", 500)
    id = raised.value.ticket.id
    shown = words(client.get(f"/tickets/{id}"))
    assert "The tool has not run" in shown
    assert "order A-48211 amount 500" in shown
    data = client.get(f"/api/tickets/{id}").json()
    assert (data["stage"], data["tool"]) == ("tool_call", "refund")
    assert "refund order: A-48211, amount: 500" in words(client.get("/inbox?stage=tool_call"))
    for output in (terminal(url, "show", id).output, terminal(url, typed="q\n").output):
        assert "Pending call of refund, with the arguments:" in output
        assert '"amount": 500' in output


def test_spans_are_marked_in_the_answer(store, client):
    def finds(*spans):
        return lambda output, context: Outcome(False, "found", spans=spans)

    def marks(output, *criteria):
        page = client.get(
            f"/tickets/{escalate(store, output, scored_by=Rubric(criteria, normalize=True))}"
        )
        return re.findall(r'<mark title="(.*?)"[^>]*>(.*?)</mark>', page.text)

    assert marks("😀 <b> costs $12", ("a", 1, finds((2, 11))), ("b", 1, finds((6, 99)))) == [
        ("a", "&lt;b&gt; "),
        ("a, b", "costs"),
        ("b", " $12"),
    ]
    of_field = Criterion("c", 1, finds((0, 4)), field="parts.0")
    assert marks({"parts": ["Sure thing"]}, of_field) == [("c", "Sure")]


def test_sources_are_numbered_documents(store, client):
    sources = [f'Policy {name}: "returns" are free.\nLine two. ' * 100 for name in "ABCD"]
    sources.append({"content": "Shipping takes a week.", "metadata": {"page": 7}})
    response = client.get(f"/tickets/{escalate(store, 'bad', {'sources': sources})}")
    assert "\\n" not in response.text
    assert re.findall(r"<summary><b>(\d)</b>", response.text) == list("12345")
    assert "page: 7 Shipping takes a week." in words(response)


@pytest.mark.parametrize("format", [1, 2])
def test_the_pages_of_an_older_store_open(tmp_path, format):
    fixture = Path(__file__).parents[1] / "fixtures" / f"store_format_{format}.sqlite"
    with Store(shutil.copy(fixture, tmp_path)) as store:
        client, calls = (
            TestClient(create_app(store, token=TOKEN), headers=BEARER),
            store.decisions(),
        )
        paths = {"/?days=all", "/inbox", "/inbox?status=resolved", "/decisions"}
        paths |= {f"/{'tickets' if call.ticket else 'decisions'}/{call.id}" for call in calls}
        for page in ("dashboard", "calibration"):
            paths |= {f"/{page}?days=all&gate={call.gate}" for call in calls}
        assert {client.get(path).status_code for path in paths} == {200}


def test_review_list_gives_the_ruling_reviewer_and_time(store, url):
    ticket = store.resolve(escalate(store), Review.reject(reviewer="night shift"))
    line = terminal(url, "list", "--status", "resolved").output
    assert f"{ticket.resolved_at:%Y-%m-%d %H:%M}  rejected by night shift" in line
