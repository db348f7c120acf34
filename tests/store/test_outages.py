import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rubricgate.store import Store, StoreError, _database, _writer
from tests.postgres import PASSWORD

from .helpers import escalate, escalation, events, gate_on, locked, recorder_on, stopped, until


def test_a_healthy_database_drops_nothing_from_threads_or_tasks(url):
    with Store(url, buffer=50) as store:
        gate = gate_on(store)

        @gate
        async def reply():
            return "good"

        async def burst():
            for _ in range(500):
                await reply()
                assert store.pending <= 55

        with ThreadPoolExecutor(4) as pool:
            tasks = pool.submit(asyncio.run, burst())
            list(pool.map(gate.decide, ["good"] * 1000))
        tasks.result()
        assert (len(store.decisions()), store.dropped) == (1500, 0)


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_a_restart_under_load_hangs_no_call_and_loses_no_record_uncounted(postgres, logs, mode):
    store, is_over = Store(postgres.new_database(), buffer=200), threading.Event()
    gate = gate_on(store)

    def load():
        seconds = []
        while not is_over.wait(0.001):
            began = time.monotonic()
            assert gate.decide("good").output == "good"
            seconds.append(time.monotonic() - began)
        return seconds

    with ThreadPoolExecutor(3) as pool:
        loads = [pool.submit(load) for _ in range(3)]
        try:
            time.sleep(0.3)
            with stopped(postgres, mode):
                until(lambda: store.dropped)
                assert gate.decide("bad").action == "reject"
            assert store.flush()
            time.sleep(0.2)
        finally:
            is_over.set()
    seconds = [each for done in loads for each in done.result()]
    store.close()
    assert max(seconds) < 6
    assert len(store.decisions()) + store.dropped == len(seconds) + 1
    assert sum(event["count"] for event in events(logs, "records_dropped")) == store.dropped
    assert PASSWORD not in repr(logs)


def test_a_service_can_start_during_an_outage(postgres, logs):
    url = postgres.new_database()
    with stopped(postgres):
        store, abandoned = Store(url), Store(url)
        for each in (store, abandoned):
            assert gate_on(each).decide("good").output == "good"
        assert (store.flush(), store.pending) == (False, 1)
        with pytest.raises(StoreError, match="cannot use the store"):
            store.tickets()
        abandoned.close()
    assert (len(store.decisions()), store.dropped, abandoned.dropped) == (1, 0, 1)
    assert events(logs, "store_unavailable")


def test_a_write_that_is_stuck_holds_up_no_call_for_long(url, monkeypatch):
    monkeypatch.setattr(_writer, "_OUTAGE_AFTER", 0.2)
    monkeypatch.setattr(_writer, "COMMIT_TIMEOUT", 0.2)
    with Store(url, buffer=5) as store:
        gate = gate_on(store)
        with locked(url):
            assert [gate.decide("good").output for _ in range(20)] == ["good"] * 20
            assert store.dropped == 14
            assert gate.decide("bad").action == "reject"
        assert len(store.decisions(action="accept")) == 6


def test_a_ticket_that_cannot_be_committed_rejects_the_call(url, monkeypatch):
    monkeypatch.setattr(_database, "LOCK_TIMEOUT", 0.1)
    with Store(url) as store:
        with locked(url):
            assert escalate(store) is None
        assert [decision.action for decision in store.decisions()] == ["reject"]
        assert store.tickets() == []


def test_a_record_that_the_database_refuses_does_not_block_the_others(postgres):
    url = postgres.new_database("ENCODING 'LATIN1' TEMPLATE template0")
    with Store(url, keep_text="all") as store:
        gate = gate_on(store)
        for number in range(20):
            gate.decide("good 😀" if number == 7 else "good")
        assert (len(store.decisions()), store.dropped) == (19, 1)


def test_long_texts_are_written_in_small_batches(monkeypatch):
    monkeypatch.setattr(_writer, "_BATCH_CHARACTERS", 10_000)
    with Store(":memory:", keep_text="all") as store:
        held, sizes = store._backend.writer, []
        held._save = lambda batch, _, save=held._save: (sizes.append(len(batch)), save(batch))
        gate = gate_on(store)
        for _ in range(30):
            gate.decide("good " * 800)
        assert (len(store.decisions()), max(sizes)) == (30, 3)


def test_a_ticket_does_not_wait_for_the_buffer_to_be_scrubbed(tmp_path):
    has_begun, may_go_on, seen = threading.Event(), threading.Event(), []

    def scrub(text):
        has_begun.set()
        may_go_on.wait(30)
        seen.append(text)
        return text

    with Store(tmp_path / "gate.db", keep_text="all", scrub=scrub) as store:
        gate = gate_on(store)
        for number in range(50):
            gate.decide(f"good {number}")
        assert has_begun.wait(30)
        opened = recorder_on(store).open_ticket(escalation(), wait=0, schema=None)
        may_go_on.set()
        opened.result(30)
    assert seen.index("why") < seen.index("good 1")
