import asyncio
import threading

import pytest

from rubricgate import Review
from rubricgate.store import Store, StoreError

from .helpers import PROCESSES, escalate, followed, gate_on, run_all, sql, stopped


def test_each_name_gets_every_event_and_resumes_at_the_one_it_did_not_finish(store):
    ticket = escalate(store)
    store.resolve(ticket.id, Review.approve())
    audit = gate_on(store, audit=1).decide("good")
    everything = [("opened", ticket.id), ("resolved", ticket.id), ("opened", audit.id)]
    for event in store.follow("mailer"):
        if event.kind == "resolved":
            assert event.ticket.final_output == "bad"
            break
    assert followed(store, "mailer") == everything[1:]
    assert followed(store, "mailer") == []
    assert followed(store, "another") == everything


@pytest.mark.anyio
async def test_afollow_waits_for_events_and_can_be_cancelled(store):
    seen = asyncio.Queue()

    async def consume():
        async for event in store.afollow("mailer"):
            await seen.put(event.ticket.id)

    task = asyncio.create_task(consume())
    decision = await gate_on(store).adecide("bad")
    assert await asyncio.wait_for(seen.get(), 30) == decision.id
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def test_bad_arguments_are_refused_at_once():
    with Store(":memory:") as store:
        for name, timeout in [("", None), (None, None), ("a", -1), ("a", "5")]:
            with pytest.raises(ValueError, match=r"name|timeout"):
                store.follow(name, timeout=timeout)


def open_and_resolve(url, barrier):
    with Store(url) as store:
        barrier.wait()
        for _ in range(15):
            store.resolve(escalate(store).id, Review.approve())


def test_no_event_is_skipped_among_concurrent_writers(store, url):
    arguments = [(url, PROCESSES.Barrier(4))] * 4
    writers = threading.Thread(target=run_all, args=(open_and_resolve, arguments))
    writers.start()
    seen, is_running = [], True
    while is_running:
        is_running = writers.is_alive()
        seen += followed(store)
    assert len(seen) == len(set(seen)) == 4 * 15 * 2


def test_a_slow_commit_is_not_passed_by_a_later_one(postgres):
    import psycopg

    url = postgres.new_database()
    with Store(url) as store, psycopg.connect(url) as slow:
        first = escalate(store)
        followed(store)
        slow.execute("UPDATE rubricgate_tickets SET resolution = 99, review_action = 'reject'")
        second = escalate(store)
        assert followed(store) == [("opened", second.id)]
        slow.commit()
        assert followed(store) == [("resolved", first.id)]


def test_a_position_from_before_a_restore_skips_nothing(store):
    escalate(store), escalate(store)
    events = store.follow("mailer", timeout=0)
    next(events)
    sql(store, "DELETE FROM rubricgate_events")
    new = escalate(store)
    sql(store, "UPDATE rubricgate_events SET position = 1")
    assert [event.ticket.id for event in events] == [new.id]


def test_a_follower_outlasts_an_outage_unless_it_has_a_timeout(postgres):
    with Store(postgres.new_database()) as store:
        ticket, seen = escalate(store), []
        follower = threading.Thread(
            target=lambda: seen.append(next(store.follow("a"))), daemon=True
        )
        with stopped(postgres):
            follower.start()
            with pytest.raises(StoreError):
                followed(store)
        follower.join(30)
        assert [event.ticket.id for event in seen] == [ticket.id]
