"""Tickets that expire, are withdrawn or open again, and what came of a review."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from rubricgate import (
    Accept,
    AlreadyResolved,
    Criterion,
    Escalate,
    Fallback,
    Gate,
    Rejected,
    Review,
    Rubric,
    RubricError,
    capture,
    checks,
)
from rubricgate.store import Store, _reader, _tickets, calibration_set
from rubricgate.store._export import as_data
from rubricgate.store._store import backend_of

from .helpers import escalate, escalation, everything_in, followed, gate_on, recorder_on, sql, until

EXPIRING = {0: Escalate(expires=3600)}


def an_hour_passes(store):
    earlier = "expires_at = expires_at - 3600000000, closes_at = closes_at - 3600000000"
    sql(store, f"UPDATE rubricgate_tickets SET {earlier}")


def tool_ticket(store, **options):
    return escalate(store, {"amount": 900}, {"tool": "refund"}, stage="tool_call", **options)


def outcome(store, ticket):
    return store.decision(ticket.id).outcome


@pytest.mark.parametrize("status", ["expired", "withdrawn"])
def test_a_closed_ticket_leaves_the_queue_and_takes_nothing_more(store, status):
    with capture(tags={"tenant": "acme"}):
        ticket, other = tool_ticket(store, policy=EXPIRING), escalate(store)
    store.withdraw(ticket.id) if status == "withdrawn" else an_hour_passes(store)
    assert [t.id for t in store.tickets(tags={"tenant": "acme"})] == [other.id]
    [closed] = store.tickets(status)
    assert (closed.id, closed.status, closed.review) == (ticket.id, status, None)
    with pytest.raises(AlreadyResolved, match=status):
        store.resolve(ticket.id, Review.approve())
    assert not store.claim(ticket.id)
    assert (store.withdraw(ticket.id).status, outcome(store, ticket)) == (status, status)
    assert (store.tickets("resolved"), list(calibration_set(store))) == ([], [])
    assert followed(store)[2:] == [(status, ticket.id)]
    assert store.prune(datetime.now(UTC), text_only=False) == 1


@pytest.mark.parametrize("status", ["expired", "withdrawn"])
def test_an_approval_closes_too_until_its_tool_has_run(store, status):
    unused, used = (tool_ticket(store, policy=EXPIRING) for _ in range(2))
    for ticket in (unused, used):
        store.resolve(ticket.id, Review.approve())
    assert store.claim(used.id)
    if status == "withdrawn":
        store.withdraw(unused.id), store.withdraw(used.id)
    else:
        an_hour_passes(store)
    assert not store.claim(unused.id)
    assert store.ticket(unused.id).final_output is None
    assert not store.decision(unused.id).delivered
    assert [outcome(store, unused), outcome(store, used)] == [status, "ran"]
    assert followed(store)[-1] == (status, unused.id)


def test_an_answer_that_was_reviewed_in_time_does_not_expire(store):
    ticket = escalate(store, policy=EXPIRING)
    store.resolve(ticket.id, Review.edit("better"))
    an_hour_passes(store)
    assert store.ticket(ticket.id).final_output == "better"
    assert outcome(store, ticket) == "not_collected"
    assert store.claim(ticket.id)
    assert outcome(store, ticket) == "delivered"


def test_of_a_claim_and_a_withdrawal_exactly_one_wins(store):
    ids = [store.resolve(tool_ticket(store).id, Review.approve()).id for _ in range(20)]
    with ThreadPoolExecutor(4) as pool:
        races = [(pool.submit(store.claim, id), pool.submit(store.withdraw, id)) for id in ids]
    assert all(claim.result() != closed.result().is_void for claim, closed in races)


def test_a_review_that_races_with_a_withdrawal_leaves_nothing_to_run(store):
    ids = [tool_ticket(store, policy=EXPIRING).id for _ in range(10)]
    with ThreadPoolExecutor(4) as pool:
        races = [
            (pool.submit(store.resolve, id, Review.approve()), pool.submit(store.withdraw, id))
            for id in ids
        ]
    for id, (review, withdrawal) in zip(ids, races, strict=True):
        assert isinstance(review.exception(), AlreadyResolved | None)
        assert (withdrawal.result().is_void, store.claim(id)) == (True, False)
    assert sorted(id for kind, id in followed(store) if kind == "withdrawn") == sorted(ids)


@pytest.mark.parametrize("status", ["expired", "withdrawn"])
def test_a_waiting_caller_is_released_by_another_process(store, url, status):
    gate = gate_on(store, policy={0: Escalate(timeout=60, expires=3600)})
    with ThreadPoolExecutor() as pool, Store(url) as other:
        waiting = pool.submit(gate.decide, "bad")
        [ticket] = until(other.tickets)
        other.withdraw(ticket.id) if status == "withdrawn" else an_hour_passes(other)
        decision = waiting.result(30)
    assert decision.ticket.status == status
    with pytest.raises(Rejected):
        decision.unwrap()


@pytest.mark.anyio
async def test_an_audit_is_neither_claimed_nor_withdrawn(store):
    id = (await gate_on(store, audit=1).adecide("good")).id
    assert (await store.awithdraw(id)).status == "open"
    await store.aresolve(id, Review.approve())
    assert not await store.aclaim(id)


def test_a_review_that_cannot_be_used_is_kept_and_its_ticket_opens_again(store):
    with capture(tags={"tenant": "acme"}):
        id = escalate(store).id
    first = store.resolve(id, Review.edit("ORD2", reviewer="lena"))
    recorder = recorder_on(store)
    again = recorder.reopen(id, first.cursor, "it must start with ORD-").result(30)
    assert (again.status, again.reopened) == ("open", "it must start with ORD-")
    assert [ticket.id for ticket in store.tickets(tags={"tenant": "acme"})] == [id]
    assert followed(store) == [("opened", id)] * 2
    second = store.resolve(id, Review.reject(message="Ask for the id.", note="private"))
    assert recorder.reopen(id, first.cursor, "too late").result(30) == second
    assert (second.cursor > first.cursor, second.review.message) == (True, "Ask for the id.")
    [refused] = backend_of(store).queue.row(id).reopenings
    assert (refused["review"]["output"], refused["review"]["reviewer"]) == ("ORD2", "lena")


@pytest.mark.parametrize("options", [{"keep_text": "none"}, {"scrub": checks.redact}])
def test_the_reason_for_reopening_counts_as_text(options):
    with Store(":memory:", **options) as store:
        ticket = store.resolve(escalate(store).id, Review.edit("ana@acme.com"))
        again = recorder_on(store).reopen(ticket.id, ticket.cursor, "not ana@acme.com").result(30)
        assert (again.status, "ana@" in everything_in(store)) == ("open", False)


@pytest.mark.parametrize("ending", ["rejected", "expired", "withdrawn", "edited"])
def test_an_output_is_scrubbed_once_no_approval_can_deliver_it(store, url, ending):
    with Store(url, scrub=checks.redact) as service:
        id = escalate(service, "Ask ana@acme.com", policy=EXPIRING).id
    assert store.ticket(id).output == "Ask ana@acme.com"  # The reviewer's store has no `scrub`.
    if ending == "rejected":
        store.resolve(id, Review.reject())
    elif ending == "edited":
        store.claim(store.resolve(id, Review.edit("Ask us")).id)
    else:
        store.withdraw(id) if ending == "withdrawn" else an_hour_passes(store)
    assert store.ticket(id).output == "Ask [redacted email]"
    assert "acme" not in everything_in(store) + str(sql(store, "SELECT * FROM rubricgate_search"))


def test_under_scrub_a_repeat_gets_its_review_and_an_approval_delivers_the_original(url):
    with Store(url, scrub=checks.redact) as store:
        gate, output = gate_on(store), "Ask ana@acme.com"
        rejected, approved, edited = (gate.decide(output, id=key).id for key in "abc")
        store.resolve(rejected, Review.reject())
        store.claim(store.resolve(approved, Review.approve()).id)
        store.resolve(edited, Review.edit("Ask us"))
        assert gate.decide(output, id="a").reason == "a reviewer rejected it"
        assert store.ticket(approved).final_output == output
        assert gate.decide(output, id="c").output == "Ask us"
        assert store.decision(edited).ticket.output == "Ask [redacted email]"
        assert gate.decide(output, id="c").output == "Ask us"


def test_an_approval_that_was_just_delivered_is_not_withdrawn(store):
    gate = gate_on(store)
    id = store.resolve(gate.decide("bad", id="a").id, Review.approve()).id
    assert gate.decide("bad", id="a").delivered
    assert store.withdraw(id).status == "resolved"


def capped_refund(store, cap):
    """Escalates a refund whose amount may not pass 1,000, whatever a reviewer says."""
    capped = Criterion("capped", 0, cap, field="amount", binding=True)
    small = Criterion("small", 1, checks.in_range(max=100), field="amount")
    gate = Gate(
        Rubric([capped, small]), {1: Accept(), 0: Escalate()}, stage="tool_call", store=store
    )
    return gate.decide({"amount": 900}, {"tool": "refund", "limit": 1000}).id


def own_cap(amount, context):
    return amount <= 1000


def test_an_edit_that_fails_a_binding_criterion_cannot_be_claimed(store, url):
    id = capped_refund(store, own_cap)
    with pytest.raises(ValueError, match="capped"):
        store.resolve(id, Review.edit({"amount": 9000}))
    with Store(url) as inbox:  # It has no gate to ask.
        inbox.resolve(id, Review.edit({"amount": 9000}))
    assert [store.claim(id), store.claim(id)] == [False, False]  # Two workers saw the edit.
    assert "capped" in store.ticket(id).reopened
    store.resolve(id, Review.edit({"amount": 90}))
    assert store.claim(id)


@pytest.mark.parametrize(
    ("limit", "scrub"), [(1000, None), (checks.Ref("limit"), None), (1000, checks.redact)]
)
def test_a_built_in_binding_rule_holds_in_a_process_without_the_gate(store, url, limit, scrub):
    id = capped_refund(store, checks.in_range(max=limit))
    with Store(url, scrub=scrub) as inbox:
        with pytest.raises(ValueError, match="binding criterion 'capped'"):
            inbox.resolve(id, Review.edit({"amount": 9000}))
        assert inbox.resolve(id, Review.edit({"amount": 950})).final_output == {"amount": 950}


@pytest.mark.parametrize(
    "read",
    [
        lambda store, id: [store.ticket(id)],
        lambda store, id: store.tickets("resolved"),
        lambda store, id: [event.ticket for event in store.follow("delivery", timeout=0)],
    ],
    ids=["ticket", "tickets", "follow"],
)
def test_an_edit_that_fails_an_own_binding_check_is_never_a_final_output(store, url, read):
    id = capped_refund(store, own_cap)
    with Store(url) as inbox:
        inbox.resolve(id, Review.edit({"amount": 9000}))
        assert not any(ticket.final_output for ticket in read(store, id))
        assert "capped" in inbox.ticket(id).reopened
        inbox.resolve(id, Review.edit({"amount": 90}))
    assert read(store, id)[-1].final_output == {"amount": 90}


def test_a_process_without_the_gate_delivers_no_edit_that_it_cannot_check(store, url):
    id = capped_refund(store, own_cap)
    with Store(url) as worker:
        worker.resolve(id, Review.edit({"amount": 90}))
        *_, resolved = worker.follow("delivery", timeout=0)
        for deliver in (lambda: resolved.ticket.final_output, lambda: worker.claim(id)):
            with pytest.raises(RubricError, match=r"only the gate can check .* 'capped'"):
                deliver()
        assert as_data(resolved.ticket)["final_output"] is None
        assert store.claim(id)
        assert (worker.ticket(id).final_output, worker.claim(id)) == ({"amount": 90}, False)


def test_an_approval_delivers_nothing_while_a_binding_check_is_broken(store):
    broken = Criterion("capped", 1, lambda output, context: context["limit"], binding=True)
    gate = Gate(Rubric([broken]), {1: Accept()}, on_error=Escalate(), store=store)
    ticket = store.resolve(gate.decide("Refund 900.").id, Review.approve())
    with pytest.raises(RubricError, match="could not be checked"):
        print(ticket.final_output)
    assert not store.claim(ticket.id)


def test_a_binding_criterion_that_was_added_later_holds_for_an_open_ticket(store, url):
    small = Criterion("small", 1, checks.in_range(max=100), field="amount")
    before = Gate(Rubric([small]), {1: Accept(), 0: Escalate()}, stage="tool_call", store=store)
    id = before.decide({"amount": 900}, {"tool": "refund"}).id
    capped_refund(store, own_cap)
    with pytest.raises(ValueError, match="capped"):
        store.resolve(id, Review.edit({"amount": 9000}))
    with Store(url) as inbox:
        inbox.resolve(id, Review.edit({"amount": 9000}))
    assert not store.claim(id)


def test_resolving_runs_a_binding_check_once(store):
    seen = []
    id = capped_refund(store, lambda amount, context: not seen.append(amount))
    assert store.resolve(id, Review.edit({"amount": 90})).final_output == {"amount": 90}
    assert seen == [900, 90]


def test_a_stricter_rubric_does_not_reopen_an_earlier_review(store):
    id = capped_refund(store, own_cap)
    store.resolve(id, Review.edit({"amount": 950}))
    capped_refund(store, lambda amount, context: amount <= 900)
    ticket = store.ticket(id)
    assert (ticket.status, "capped" in ticket.unchecked) == ("resolved", True)


def test_a_review_in_time_is_delivered_and_a_late_one_says_so(store):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(gate_on(store, policy={0: Escalate(timeout=60)}).decide, "bad")
        [in_time] = until(store.tickets)
        store.resolve(in_time.id, Review.approve())
        assert waiting.result(30).delivered
    late = escalate(store, policy={0: Escalate(timeout=0.01)})
    assert (store.decision(late.id).caller_left, outcome(store, late)) == (True, None)
    store.resolve(late.id, Review.approve())
    assert [outcome(store, in_time), outcome(store, late)] == ["delivered", "too_late"]


def test_a_caller_counts_as_waiting_only_while_it_shows_signs_of_life(store, monkeypatch):
    monkeypatch.setattr(_tickets, "HEARTBEAT", 0)
    recorder, decision = recorder_on(store), escalation()
    recorder.open_ticket(decision, wait=600, schema=None).result(30)
    missed = int(4 * _reader.HEARTBEAT * 1e6)
    sql(store, f"UPDATE rubricgate_tickets SET seen_at = seen_at - {missed}")
    gone = store.decision(decision.id)
    assert (gone.waits_until, gone.caller_left) == (None, True)
    watch = recorder.watch(decision.id)
    assert until(lambda: store.decision(decision.id).waits_until)
    watch.cancel()


def test_an_audit_shows_the_answer_of_a_fallback_function(store):
    gate = gate_on(store, policy={0: Fallback(using=lambda decision: "backup")}, audit=1)
    ticket = store.resolve(gate.decide("draft").id, Review.reject())
    assert (ticket.output, ticket.attempt.output, ticket.about) == ("backup", "draft", "fallback")
    assert list(calibration_set(store)) == []
