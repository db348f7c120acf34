import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from time import sleep

import pytest
from pydantic import BaseModel

from rubricgate import AlreadyResolved, Anchored, Criterion, Escalate, Gate, Review, Rubric, capture
from rubricgate._conversation.context import Sources
from rubricgate.integrations.kit import Malformed
from rubricgate.store import Store, calibration_set

from .helpers import escalate, gate_on, judged


class Refund(BaseModel):
    amount: int
    due: date


def ids(tickets):
    return [ticket.id for ticket in tickets]


def test_a_ticket_is_committed_before_the_call_goes_on(store, url):
    ticket = escalate(store, "bad", {"q": "why"})
    with Store(url) as other:
        [seen] = other.tickets()
    assert (seen.id, seen.output, seen.context) == (ticket.id, "bad", {"q": "why"})
    assert (seen.created_at, seen.attempt.result) == (ticket.created_at, ticket.attempt.result)


def test_the_first_review_stands(store):
    ticket = escalate(store)
    assert store.resolve(ticket.id, Review.approve(reviewer="first")).final_output == "bad"
    with pytest.raises(AlreadyResolved) as lost:
        store.resolve(ticket.id, Review.reject())
    assert lost.value.ticket.review.reviewer == "first"
    assert store.decision(ticket.id).unwrap() == "bad"
    for unknown in ("nope", "\0"):
        with pytest.raises(KeyError, match="no ticket"):
            store.resolve(unknown, Review.approve())


def test_a_waiting_call_gets_the_edit_in_its_own_type(store):
    gate = gate_on(store, policy={0: Escalate(timeout=30)})
    with ThreadPoolExecutor() as pool:
        call = pool.submit(gate.decide, Refund(amount=1, due=date(2025, 1, 1)))
        while not (found := store.tickets()):
            sleep(0.01)
        for misfit, why in [
            ({"amount": "lots", "due": "2025-01-02"}, "amount: must be a whole number"),
            ({"amount": 2, "due": "soon"}, "due: must be a date"),
            ('{"amount": 2}', "due: is missing"),
            ("{amount", "it is not JSON"),
        ]:
            with pytest.raises(ValueError, match=why):
                store.resolve(found[0].id, Review.edit(misfit))
        store.resolve(found[0].id, Review.edit('{"amount": 2, "due": "2025-01-02"}'))
        assert call.result().output == Refund(amount=2, due=date(2025, 1, 2))


@pytest.mark.anyio
async def test_waiting_leaves_the_event_loop_free_to_review(store):
    call = asyncio.create_task(gate_on(store, policy={0: Escalate(timeout=30)}).adecide("bad"))
    while not (found := await store.atickets()):
        await asyncio.sleep(0.01)
    await store.aresolve(found[0].id, Review.edit("better"))
    assert (await call).output == "better"
    assert ids(await store.adecisions(action="escalate")) == ids(found)


def test_scores_must_be_on_the_rubrics_scales(store):
    ticket = escalate(store, rubric=judged(1))
    for scores, why in [({"tonne": 3}, "'tone'"), ({"tone": 6}, "1 to 5"), ({"good": 2}, "0 to 1")]:
        with pytest.raises(ValueError, match=why):
            store.resolve(ticket.id, Review.approve(scores=scores))
    assert store.ticket(ticket.id).status == "open"


def test_resolved_tickets_come_in_order_of_resolution(store):
    a, b, c = (escalate(store) for _ in range(3))
    first = store.resolve(c.id, Review.approve())
    store.resolve(a.id, Review.reject())
    assert ids(store.tickets("resolved")) == [c.id, a.id]
    for after in (first.cursor, str(first.cursor), first.id):
        assert ids(store.tickets("resolved", after=after)) == [a.id]
    with pytest.raises(ValueError, match="is open"):
        store.tickets("resolved", after=b.id)
    with pytest.raises(ValueError, match='status="resolved"'):
        store.tickets(after=first.cursor)


def test_open_tickets_are_paged_and_filtered(store):
    made = []
    for number in range(6):
        with capture(tags={"team": number % 2, "third": number % 3}):
            made.append(escalate(store, name="ab"[number // 3]).id)
    store.resolve(made[1], Review.approve())
    assert ids(store.tickets(after=made[1], limit=2)) == made[2:4]
    assert ids(store.tickets(gate="b")) == made[3:]
    assert ids(store.tickets(tags={"team": "0"}, after=made[0])) == [made[2], made[4]]
    assert ids(store.tickets(tags={"team": 1, "third": 2})) == [made[5]]
    assert ids(store.tickets("resolved", tags={"team": 1})) == [made[1]]
    assert store.tickets(kind="audit") == []


def test_the_calibration_set_tells_drawn_calls_from_escalated_ones(store):
    audit = gate_on(store, audit=1).decide("good", {"q": "a", "id": 4})
    both, plain = escalate(store, audit=1), escalate(store)
    assert audit.output == "good"
    assert [(t.kind, t.audited) for t in store.tickets()] == [
        ("audit", True),
        ("escalation", True),
        ("escalation", False),
    ]
    store.resolve(audit.id, Review.approve(scores={"overall": 1}))
    store.resolve(both.id, Review.edit("better"))
    store.resolve(plain.id, Review.reject())
    first, *others = calibration_set(store)
    assert first == {
        "id": audit.id,
        "output": "good",
        "q": "a",
        "context.id": 4,
        "human": {"overall": 1},
        "good": True,
        "review_kind": "audit",
    }
    assert [(r["output"], r["good"], r["review_kind"]) for r in others] == [
        ("bad", False, "audit"),
        ("bad", False, "escalation"),
    ]


def test_a_ticket_with_no_output_takes_only_an_edit_that_fits_or_a_rejection(store):
    rubric = Rubric([("any", 1, lambda output, context: True)], output_type=list[int])
    ticket = Gate(rubric, {0: Escalate()}, store=store).begin().fail(Malformed("cut off")).ticket

    with pytest.raises(ValueError, match="no answer to approve"):
        store.resolve(ticket.id, Review.approve())
    with pytest.raises(ValueError, match="does not fit"):
        store.resolve(ticket.id, Review.edit("one"))
    assert store.resolve(ticket.id, Review.edit("[1]")).final_output == [1]
    assert [found.id for found in store.tickets("resolved", after="")] == [ticket.id]


def test_what_a_caller_got_meanwhile_is_on_record(store):
    decision = gate_on(store, policy={0: Escalate(meanwhile="Hold on.")}).decide("bad")
    stored = store.decision(decision.id)
    assert (stored.output, stored.got_meanwhile, stored.ticket.output) == ("Hold on.", True, "bad")


@pytest.mark.anyio
async def test_a_cancelled_wait_is_on_record_and_its_ticket_stays_open(store):
    told = []
    gate = gate_on(store, policy={0: Escalate(timeout=60)}, hooks=[told.append])
    call = asyncio.create_task(gate.adecide("bad"))
    while not (found := await store.atickets()):
        await asyncio.sleep(0.01)
    assert store.decision(found[0].id).waits_until
    call.cancel()
    await asyncio.wait([call])
    while not (told and (stored := await store.adecision(found[0].id)).interrupted):
        await asyncio.sleep(0.01)
    assert (stored.action, stored.ticket.status) == (told[0].action, "open")
    assert store.decision(stored.id).waits_until is None


@pytest.mark.parametrize("keep_text", ["tickets", "none"])
def test_an_approval_reaches_a_repeat_of_the_same_output_only(url, keep_text):
    with Store(url, keep_text=keep_text) as store:
        gate = gate_on(store)
        first = gate.decide({"a": 1, "b": (2,)}, id="order-7")
        store.resolve(first.id, Review.approve())
        assert not gate.decide({"a": 9, "b": (2,)}, id="order-7").delivered
        assert gate.decide({"b": (2,), "a": 1}, id="order-7").delivered
        [stored] = store.decisions()
        assert (stored.key, stored.action) == ("order-7", "escalate")


def test_a_backfills_judge_is_not_shown_the_standard_sources(full_store):
    gate_on(full_store).decide("good", {"sources": Sources(["a passage"]), "q": "why"})
    gate_on(full_store).decide("good", {"sources": ["the user's own"]})
    seen = []
    tone = Criterion("tone", 1, Anchored({1: "Rude.", 5: "Kind."}))
    rubric = Rubric([tone], name="reply", judge=lambda r: seen.append(r.context) or {"tone": 5})
    full_store.backfill(rubric, concurrency=1)
    assert seen == [{"q": "why"}, {"sources": ["the user's own"]}]
