import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.web.helpers import audit, escalate, on_both_databases


def ids(response):
    return [ticket["id"] for ticket in response.json()]


def review(client, id, **body):
    return client.post(f"/api/tickets/{id}/review", json=body)


@on_both_databases
def test_a_ticket_is_read_and_reviewed(store, client):
    id = escalate(store, "bad", {"question": "Why?"}, {"tenant": "acme"})
    ticket = client.get(f"/api/tickets/{id}").json()
    assert client.get("/api/tickets").json() == [ticket]
    assert ticket.pop("created_at") == store.ticket(id).created_at.isoformat()
    tone = {"status": "failed", "value": 0.25, "weight": 0.2, "reason": "Rather curt.", "level": 2}
    good = {"status": "failed", "value": False, "weight": 0.8, "reason": "it is not good"}
    criteria = {"tone": tone, "good": good | {"level": None}}
    assert ticket == {
        "id": id,
        "gate": "reply",
        "kind": "escalation",
        "audited": False,
        "reason": store.ticket(id).reason,
        "tags": {"tenant": "acme"},
        "context": {"question": "Why?"},
        "output": "bad",
        "score": 0.05,
        "attempt": 1,
        "attempts": [
            {"number": 1, "output": "bad", "error": None, "score": 0.05, "criteria": criteria}
        ],
        "status": "open",
        **dict.fromkeys(["review", "final_output", "resolved_at", "cursor"]),
    }

    given = {
        "action": "edit",
        "output": "ok",
        "reviewer": "bot",
        "note": "n",
        "scores": {"tone": 4},
    }
    resolved = review(client, id, **given).json()
    assert (resolved["status"], resolved["review"], resolved["cursor"]) == ("resolved", given, 1)
    assert resolved["outcome"] == "not_collected"
    assert resolved["final_output"] == store.ticket(id).final_output == "ok"
    assert client.get("/api/tickets").json() == []


@on_both_databases
def test_pages_follow_the_link_header_and_keep_their_filters(store, client):
    made = [escalate(store, tags={"tenant": "a&b" if n % 2 else "c"}) for n in range(10)]
    pages = [client.get("/api/tickets", params={"limit": 2, "tag": "tenant=a&b"})]
    while "next" in pages[-1].links:
        pages.append(client.get(pages[-1].links["next"]["url"]))
    assert list(map(ids, pages)) == [made[1:4:2], made[5:8:2], made[9:]]


def test_resolved_tickets_come_in_order_of_resolution(store, client):
    first, second = escalate(store), escalate(store)
    cursor = review(client, second, action="reject").json()["cursor"]
    review(client, first, action="approve")
    assert ids(client.get("/api/tickets?status=resolved")) == [second, first]
    assert ids(client.get(f"/api/tickets?status=resolved&after={cursor}")) == [first]


@on_both_databases
def test_one_of_many_reviews_wins_and_the_others_are_told_which(store, client):
    id = escalate(store)
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda n: review(client, id, action="edit", output=n), "abcdef"))
    assert sorted(answer.status_code for answer in answers) == [200] + [409] * 5
    told = {answer.json().get("ticket", answer.json())["final_output"] for answer in answers}
    assert told == {store.ticket(id).final_output}


def test_an_audit_has_no_score_until_it_is_reviewed(store, client):
    id = audit(store)
    for response in (client.get("/api/tickets"), client.get(f"/api/tickets/{id}")):
        assert id in response.text
        assert not any(text in response.text for text in ("0.85", "curt", "at least"))
    assert review(client, id, action="approve").json()["score"] == 0.85


def test_bad_reviews_leave_the_ticket_open(store, client):
    id = escalate(store)
    for body, status, message in [
        (b"", 400, "not JSON"),
        (b"\xff", 400, "not JSON"),
        (b"[" * 100_000, 400, "not JSON"),
        (b"[]", 422, '"action"'),
        (b'{"action": "aprove"}', 422, "approve"),
        (b'{"action": ["approve"]}', 422, "unknown review action"),
        (b'{"action": "edit"}', 422, "needs an output"),
        (b'{"action": "edit", "output": {"a": 1}}', 422, "does not fit"),
        (b'{"action": "edit", "output": " "}', 422, ""),
        (b'{"action": "approve", "scores": {"overall": true}}', 422, "number"),
        (b'{"action": "approve", "notes": ""}', 422, "note"),
        (b'{"action": "approve", "scores": {"tone": 6}}', 422, "from 1 to 5"),
        (b'{"action": "approve", "scores": {"tone": 1%s}}' % (b"0" * 400), 422, ""),
        (b'{"action": "approve", "scores": {"tome": 3}}', 422, "tone"),
    ]:
        response = client.post(f"/api/tickets/{id}/review", content=body)
        assert response.status_code == status, body[:60]
        assert message in response.json()["error"]
    assert store.ticket(id).status == "open"


@on_both_databases
def test_bad_queries_are_explained(client):
    for path, status, message in [
        ("?status=closed", 400, "resolved"),
        ("?kind=audits", 400, "audit"),
        ("?q=refund", 400, "no parameter 'q'"),
        ("?limit=0", 400, "1 to 1000"),
        ("?limit=1001", 400, "1 to 1000"),
        ("?tag=acme", 400, "name=value"),
        ("?after=3", 400, "resolved"),
        ("?after=nothing", 404, "no ticket 'nothing'"),
        ("/%00", 404, "no ticket"),
    ]:
        response = client.get(f"/api/tickets{path}")
        assert response.status_code == status, path
        assert message in response.json()["error"]
    assert review(client, "nothing", action="approve").status_code == 404
    assert client.get("/api/tickets?gate=%00&tag=%00=%ff").json() == []


@on_both_databases
def test_any_text_survives(store, client):
    text = "nul \0, half \ud800, whole \U0001f600"
    id = escalate(store, text, {text: text})
    assert client.get(f"/api/tickets/{id}").json()["context"] == {text: text}
    body = json.dumps({"action": "edit", "output": text * 2, "note": text})
    assert client.post(f"/api/tickets/{id}/review", content=body).json()["final_output"] == text * 2


def test_numbers_that_json_lacks_do_not_break_it(store, client):
    escalate(store, {"total": float("nan")}, {"limit": float("inf")})
    assert len(json.loads(client.get("/api/tickets").text, parse_constant=pytest.fail)) == 1
