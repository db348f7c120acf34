"""A database that is restored, replaced, damaged or locked under a running store."""

import asyncio
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from sqlalchemy import Engine, event

from rubricgate import Accept, Gate, Review, Usage, capture
from rubricgate.store import Store, StoreError, _database
from tests.postgres import find_binaries

from .helpers import (
    RUBRIC,
    escalate,
    events,
    followed,
    gate_on,
    judged,
    locked,
    record_at,
    sql,
    until,
)

FORMAT_1 = Path(__file__).parents[1] / "fixtures/store_format_1.sqlite"
COUNT = """
import sqlite3, sys
for (value,) in sqlite3.connect(sys.argv[1]).execute(
    "SELECT count(*) FROM rubricgate_tickets UNION ALL SELECT * FROM pragma_integrity_check"
):
    print(value)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "gate.db"


def seen_by_another_process(path):
    command = [sys.executable, "-c", COUNT, path]
    count, health = subprocess.run(command, capture_output=True, check=True).stdout.split()
    assert health == b"ok"
    return int(count)


def test_rows_after_a_restore_have_their_rubric(store, url):
    gate = gate_on(store)
    gate.decide("bad")
    for table in ("revisions", "policies", "decisions", "tickets", "texts"):
        sql(store, f"DELETE FROM rubricgate_{table}")
    new = gate.decide("bad")
    with Store(url) as inbox:
        assert [ticket.id for ticket in inbox.tickets()] == [new.id]


def test_a_postgres_database_can_be_dumped_and_restored_under_a_store(postgres):
    url, tools = postgres.new_database(), find_binaries()
    with Store(url) as store:
        kept = escalate(store)
        store.flush()
        dump = subprocess.run([tools / "pg_dump", url], capture_output=True, check=True).stdout
        escalate(store, rubric=(newer := judged(1, version=2)))
        followed(store)
        sql(store, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        assert [gate_on(store).decide("bad").action for _ in range(2)] == ["reject"] * 2
        restore = [tools / "psql", "-v", "ON_ERROR_STOP=1", "--single-transaction", url]
        subprocess.run(restore, input=dump, capture_output=True, check=True)
        new = escalate(store, rubric=newer)
        assert followed(store) == [("opened", kept.id), ("opened", new.id)]
        assert (len(list(store.decisions())), store.dropped) == (4, 0)


def test_a_bad_row_hides_no_other(store, url, logs):
    lost = escalate(store, rubric=judged(1, version=9)).id
    ids = [escalate(store).id for _ in range(4)]
    store.flush()
    sql(store, "DELETE FROM rubricgate_revisions WHERE version = '9'")
    sql(store, f"UPDATE rubricgate_texts SET content = '{{' WHERE id = '{ids[0]}'")
    with Store(url) as inbox:
        assert [d.id for d in inbox.decisions()] == [t.id for t in inbox.tickets()] == ids[1:]
        assert [ticket.id for ticket in inbox.tickets(limit=2)] == ids[1:3]
        assert followed(inbox) == [("opened", id) for id in ids[1:]]
        with pytest.raises(StoreError, match="cannot be read"):
            inbox.ticket(lost)
    assert {event["id"] for event in events(logs, "row_unreadable")} == {lost, ids[0]}


@pytest.mark.parametrize(("gone", "kept"), [("gate.db", 0), ("gate.db*", 0), ("gate.db-*", 1)])
def test_tickets_can_be_seen_after_files_are_deleted(path, gone, kept, logs):
    with Store(path) as store, Store(path) as neighbour:
        escalate(store), neighbour.tickets()
        store.flush()
        for file in path.parent.glob(gone):
            file.unlink()
        assert all(escalate(store) for _ in range(3))
        assert seen_by_another_process(path) == len(neighbour.tickets()) == 3 + kept
        assert path.stat().st_mode & 0o777 == 0o600
    assert events(logs, "store_replaced")


def test_side_files_deleted_before_the_first_call_are_noticed(path):
    with Store(path) as store:
        for file in path.parent.glob("gate.db-*"):
            file.unlink()
        assert escalate(store)
        assert seen_by_another_process(path) == 1


def test_a_file_replaced_by_an_old_backup_is_upgraded_and_used(path):
    with Store(path) as store:
        escalate(store)
        store.flush()
        Path(shutil.copy(FORMAT_1, path.with_name("backup"))).replace(path)
        assert escalate(store)
        assert seen_by_another_process(path) == 3 + 1


def test_a_deleted_file_that_may_not_be_created_rejects(path):
    Store(path).close()
    with Store(path, create=False) as store:
        path.unlink()
        assert gate_on(store).decide("bad").action == "reject"
    assert (path.exists(), store.dropped) == (False, 1)


def test_an_old_sqlite_with_few_variables_takes_any_burst(path):
    def limit(driver, _):
        driver.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)

    event.listen(Engine, "connect", limit)
    try:
        with Store(path, keep_text="all") as store, capture(tags={"user": 7}):
            gate = gate_on(store, audit=1)
            for _ in range(1100):
                gate.decide("good")
            assert (len(store.decisions()), store.dropped) == (1100, 0)
            sql(store, "UPDATE rubricgate_tickets SET resolved_at = 0")
            assert store.prune(datetime.now(UTC), text_only=False) == 1100
    finally:
        event.remove(Engine, "connect", limit)


def test_a_value_that_a_driver_refuses_blocks_nothing_behind_it(store):
    gate = Gate(RUBRIC, {0: Accept()})
    for tokens in (1, 2**70, 1):
        decision = gate.decide("good")
        attempt = replace(decision.attempt, usage=Usage(tokens, 0))
        record_at(store, replace(decision, attempts=(attempt,)), gate, datetime.now(UTC))
    assert (len(store.decisions()), store.dropped) == (2, 1)


def test_a_prune_beside_a_reader_holds_up_no_ticket(path, monkeypatch):
    with Store(path) as store, closing(sqlite3.connect(path, isolation_level=None)) as reader:
        store.resolve(escalate(store).id, Review.approve())
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM rubricgate_decisions").fetchall()
        monkeypatch.setattr(_database, "LOCK_TIMEOUT", 1)  # A longer wait is a rejection.
        with ThreadPoolExecutor(1) as pool:
            pruning = pool.submit(store.prune, datetime.now(UTC))
            while not pruning.done():
                assert escalate(store)
        assert pruning.result() == 1


def test_a_prune_records_the_days_that_lost_calls(store):
    gate, start = Gate(RUBRIC, {0: Accept()}), datetime(2025, 1, 1, tzinfo=UTC)
    for hours in (1, 2, 25, 40, 60):
        record_at(store, gate.decide("good"), gate, start + timedelta(hours=hours))
    store.prune(start + timedelta(days=9))
    store.prune(start + timedelta(days=9), text_only=False, dry_run=True)
    for hours in (30, 48):
        store.prune(start + timedelta(hours=hours), text_only=False)
    day, first = 86_400_000_000, int(start.timestamp()) * 1_000_000
    assert sql(store, "SELECT * FROM rubricgate_pruned_days ORDER BY day") == [
        ("reply", first, 2, first + day * 5 // 4),
        ("reply", first + day, 2, first + 2 * day),
    ]


def test_a_locked_store_takes_no_thread_of_asyncios_own(store, url):
    class Unusable(ThreadPoolExecutor):
        def submit(self, *arguments):
            raise AssertionError("the default pool was used")

    async def use():
        asyncio.get_running_loop().set_default_executor(Unusable())
        threads = threading.active_count()
        with locked(url):
            await gate_on(store).adecide("good")
            readers = asyncio.gather(*(store.atickets() for _ in range(100)), store.adecisions())
            await asyncio.sleep(0.1)
            assert threading.active_count() - threads < 12
        return await readers

    assert len(asyncio.run(use())[-1]) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_does_not_wait_for_a_locked_file(path, logs):
    with Store(path) as store, closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        gate_on(store).decide("good")
        until(lambda: store._backend.writer._writing_since)
        if (child := os.fork()) == 0:
            os._exit(store.pending)
        assert os.waitpid(child, 0)[1] == 0
        other.close()
        assert len(store.decisions()) == 1
    assert not events(logs, "store_unavailable")  # The fork came before the writer's timeout.
