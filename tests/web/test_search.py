from datetime import timedelta
from pathlib import Path

import pytest
from sqlalchemy import select

from rubricgate import Accept, Criterion, Reject, Retry, Review, Rubric, capture, checks
from rubricgate.store._queries import listings
from rubricgate.store._schema import search
from rubricgate.store._store import read
from rubricgate.testing import ScriptedAgent
from tests.web.helpers import (
    NOON,
    Backdated,
    audit,
    escalate,
    gate_on,
    links,
    listed,
    on_both_databases,
    record,
    rubric,
    total,
    words,
)


def found(client, text, **filters):
    return listed(client.get("/decisions", params={"q": text, **filters}), "decisions")


def index_of(store):
    with read(store) as connection:
        return " ".join(connection.scalars(select(search.c.words)))


@on_both_databases
def test_a_ticket_is_found_by_its_input_answer_tags_or_id(store, client):
    question = {"question": "Where is my order A-48211?"}
    wanted = escalate(store, "It shipped to Zürich.", question, {"tenant": "Acme Ltd"})
    other = escalate(store, "It shipped.", {"question": "Where is my order A-48212?"})
    for text in ("A-48211", "48211", "ZURICH ship", "acme", "tenant=Acme Ltd", wanted):
        response = client.get("/inbox", params={"q": text})
        assert (listed(response), total(response)) == ([wanted], 1), text
        assert found(client, text) == [wanted], text
    assert found(client, wanted[:-4].upper()) == [wanted]
    assert found(client, "shipped") == [other, wanted]
    shown = words(client.get("/inbox?q=48211"))
    assert "1 matching open ticket of 2" in shown
    assert "It shipped to Zürich. reply Did not pass tone, good" in shown


@on_both_databases
def test_any_text_can_be_searched_for(store, client):
    texts = {"注文番号": "私の注文番号はどこですか", "заказ": "Где мой ЗАКАЗ?", "طلب": "أين طَلَبي"}
    texts |= {"हिन्दी": "यह हिन्दी है", "ana@shop.example": "Mail ana@shop.example.", "39.8": 39.8}
    ids = {query: escalate(store, "bad", {"question": text}) for query, text in texts.items()}
    for query, id in ids.items():
        assert found(client, query) == listed(client.get("/inbox", params={"q": query})) == [id], (
            query
        )
    for query in ('"', "a' OR *:* -- \\", "NEAR(x y)", "%", "_", "\0", "x" * 900, "文注"):
        response = client.get("/decisions", params={"q": query})
        assert (response.status_code, total(response)) == (200, 0), query
    assert client.get("/inbox", params={"q": "x" * 1001}).status_code == 400


def test_an_id_finds_its_call_in_any_gate(store, client):
    escalate(store, name="first")
    id = escalate(store, name="second")
    assert found(client, id) == [id]


@on_both_databases
@pytest.mark.parametrize("few_calls", [0, listings.FEW_CALLS], ids=["many", "few"])
def test_matches_are_counted_and_paged(store, client, monkeypatch, few_calls):
    monkeypatch.setattr(listings, "FEW_CALLS", few_calls)
    record(store, 3, ["good kettle"])
    record(store, 1, ["good kettle"], name="zebra")
    made = record(store, 1, ["good kettle"] * 55 + ["good lamp"])[:55]
    first = client.get(
        f"/decisions?gate=reply&q=kettle&only=accept&since={NOON - timedelta(days=2):%Y-%m-%d}"
    )
    second = client.get(links(first, "before=")[0])
    assert total(first) == total(second) == 55
    assert listed(first, "decisions") + listed(second, "decisions") == made[::-1]
    monkeypatch.setattr(listings, "MAX_COUNTED", 52)
    assert "More than 52 calls" in words(client.get("/decisions?q=kettle"))


@on_both_databases
def test_withheld_text_does_not_reach_the_index(url, client):
    def scrub(text):
        return text.replace("hunter22", "[removed]")

    with Backdated(url, scrub=scrub) as store, Backdated(url, keep_text="none") as textless:
        with capture(tags={"tenant": "acme"}):
            accepted = gate_on(store).decide("good marmalade", {"question": "quince"}).id
        scrubbed = escalate(store, "bad", {"question": "login hunter22"})
        escalate(textless, "bad gooseberry", {"question": "rhubarb"})
        store.flush()
        for word in ("marmalade", "quince", "hunter22", "gooseberry", "rhubarb"):
            assert word not in index_of(store)
        assert (found(client, "acme"), found(client, "login")) == ([accepted], [scrubbed])


@on_both_databases
def test_pruning_removes_text_from_the_index(store, url, client):
    with capture(tags={"tenant": "acme"}):
        [tagged] = record(store, 9, ["good marmalade"])
    record(store, 9, ["good marmalade"])
    [recent] = record(store, 1, ["good quince"])
    store.prune(NOON - timedelta(days=5))
    assert [found(client, q) for q in ("marmalade", "acme", "quince")] == [[], [tagged], [recent]]
    if not url.startswith("postgres"):
        assert not any(b"marmalade" in file.read_bytes() for file in Path(url).parent.iterdir())
    store.prune(NOON - timedelta(days=5), text_only=False)
    assert "acme" not in index_of(store)


@on_both_databases
def test_decisions_are_filtered(store, client):
    [old] = record(store, 12, ["good"])
    [shadow] = record(store, 3, ["bad"], shadow=True)
    [revised] = record(store, 2, ["good"], rubric(2))
    with capture(tags={"tenant": 7}):
        policy = {0.8: Accept(), 0: Retry(1)}
        store.clock = NOON - timedelta(days=1)
        retried = gate_on(store, policy=policy).run(ScriptedAgent("bad", "good")).id
    day = f"{NOON - timedelta(days=12):%Y-%m-%d}"
    revision = links(client.get("/dashboard"), "#revision")[1].split("revision=")[1].split("&")[0]
    for query, expected in {
        f"since={day}&until={day}": [old],
        f"since={NOON - timedelta(days=2):%Y-%m-%dT%H:%MZ}": [retried, revised],
        "criterion=good": [shadow],
        "criterion=good&attempt=first": [retried, shadow],
        "criterion=gone": [],
        f"revision={revision}": [revised],
        "tag=tenant%3D7": [retried],
        "retried=yes": [retried],
        "mode=shadow": [shadow],
        "mode=live&retried=no&stage=output&q=good": [revised, old],
        "stage=tool_call": [],
    }.items():
        response = client.get(f"/decisions?{query}")
        assert (listed(response, "decisions"), total(response)) == (expected, len(expected)), query


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("since=31/01/2026", "like 2026-01-31"),
        ("until=9999-12-31", "like 2026-01-31"),
        ("since=2026-02-01&until=2026-01-01", "swap its two dates"),
        ("stage=outptu", "'output'"),
        ("revision=99999999999999999999", "follow a link"),
        ("retried=maybe", "yes"),
    ],
)
def test_a_bad_filter_is_explained(store, client, query, message):
    escalate(store)
    for path in ("/inbox", "/decisions"):
        response = client.get(f"{path}?{query}")
        assert response.status_code == 400
        assert message in words(response)


def test_no_filter_tells_an_auditor_what_the_machine_thought(store, client):
    blind = audit(store)
    for query in ("criterion=good&result=passed", "bin=17", "only=accept"):
        assert blind not in client.get(f"/inbox?{query}").text
        response = client.get(f"/decisions?{query}")
        assert blind not in response.text
        assert "1 of them cannot be listed here" in words(response)


@on_both_databases
def test_resolved_tickets_are_found_by_reviewer_and_by_the_time_of_the_review(store, client):
    store.clock = NOON - timedelta(days=9)
    hers, other = escalate(store, "bad kettle"), escalate(store)
    store.resolve(hers, Review.reject(reviewer="Lena Ortiz"))
    store.resolve(other, Review.approve(reviewer="Magdalena"))
    for query, expected in {
        "reviewer=Lena+Ortiz": [hers],
        "q=lena": [hers],
        "ruling=approve": [other],
        f"since={NOON - timedelta(days=1):%Y-%m-%d}": [other, hers],
        f"until={NOON - timedelta(days=2):%Y-%m-%d}": [],
    }.items():
        assert listed(client.get(f"/inbox?status=resolved&{query}")) == expected, query
    assert "No open ticket matches 1 resolved ticket does" in words(client.get("/inbox?q=kettle"))


@on_both_databases
def test_resolved_tickets_are_listed_with_ruling_reviewer_and_time(store, client):
    strict = Rubric([Criterion("brief", 1, checks.length(max=1))], name="reply")
    made = [escalate(store, f"answer {number}", scored_by=strict) for number in range(27)]
    gate_on(store, strict, {1: Accept(), 0: Reject()}).decide("answer with no ticket")
    for id in reversed(made[1:]):
        store.resolve(id, Review.reject(reviewer="lead"))
    last = store.resolve(made[0], Review.edit("Fixed.", reviewer="night shift"))
    first = client.get("/inbox?status=resolved&q=answer")
    assert listed(first) + listed(client.get(links(first, "after=")[0])) == made
    assert "27 matching resolved tickets, latest first" in words(first)
    assert "Fixed. edited by night shift Not yet collected reply brief" in words(first)
    assert last.resolved_at.isoformat() in first.text
