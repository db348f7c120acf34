"""How long the pages take with a long history in the store.

    python benchmarks/web_pages.py [--postgres] [--decisions 1000000] [--store PATH_OR_URL]

A gate makes 1,000 real decisions under each of two revisions, with tags and all their text. SQL
copies their rows, with new ids, times and order numbers, over 56 days. All calls are one gate's.
All but the last 200 tickets are resolved. Three more gates replay one conversation of 200 turns.
Times include no network, and CPU time includes PostgreSQL's, which must run on this machine.
`--store` keeps the store, and uses it again if it is filled.
"""

import argparse
import json
import os
import random
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from starlette.testclient import TestClient

from rubricgate import (
    Accept,
    Criterion,
    Escalate,
    Fallback,
    Gate,
    Rubric,
    analysis,
    capture,
    checks,
)
from rubricgate.store import Store
from rubricgate.store._store import backend_of, read
from rubricgate.web import create_app

SPAN = 56 * 86_400_000_000
ORIGINALS = 1000
OPEN_TICKETS = 200
CRITERIA = [
    ("names_order", 0.5, checks.contains("A-1042")),
    ("brief", 0.3, checks.word_count(max=8)),
    ("ends", 0.2, checks.ends_with(".")),
    Criterion("private", 0, checks.no_pii(), required=True),
]
ANSWERS = {
    "Order A-1042 ships on Friday.": 800,
    "Order A-1042 ships on Friday": 120,
    "Order A-1042 ships on Friday, and the refund follows it.": 60,
    "I could not find that order in the system at all": 18,
    "Order A-1042 is for ana@shop.example.": 2,
}
PAGES = {
    "Overview": "/",
    "Dashboard, 30 days": "/dashboard?gate=reply",
    "Dashboard, all time": "/dashboard?gate=reply&days=all",
    "Dashboard, 24 hours": "/dashboard?gate=reply&days=1",
    "Calibration": "/calibration?gate=reply",
    "Calls of all gates": "/decisions",
    "Search for a word in one call": "/decisions?q=B-{number}",
    "Search for a word in every call": "/decisions?q=order",
    "The same, among vetoed calls (0.2%)": "/decisions?q=order&only=vetoed",
    "Calls with a tag": "/decisions?tag=tenant%3Dt3",
    "Calls that failed a criterion (0.2%)": "/decisions?criterion=private",
    "Inbox": "/inbox",
    "Inbox, search for a word in every call": "/inbox?q=order",
    "Resolved tickets": "/inbox?status=resolved",
    "Ticket": "/tickets/{ticket}",
    "A conversation of 200 turns": "/conversation?name=long",
}


def decide(store):
    """The ids of real decisions, those of the first revision first."""
    chance, ids = random.Random(0), []
    policy = {0.8: Accept(), 0.5: Fallback("We'll be in touch."), 0: Escalate()}
    for version in (1, 2):
        gate = Gate(
            Rubric(CRITERIA, name="reply", version=version), policy, store=store, audit=0.01
        )
        answers = [answer for answer, count in ANSWERS.items() for _ in range(count)]
        for answer in chance.sample(answers, ORIGINALS):
            with capture(tags={"tenant": f"t{chance.randrange(20)}"}):
                ids.append(gate.decide(answer, {"question": "Where is my order B-NUMBER?"}).id)
    return ids


def copy_rows(run, table, **changed):
    """Insert a changed copy of the original's row for each planned call."""
    columns = run(f"SELECT * FROM {table} LIMIT 0").keys()
    names = [name for name in columns if name != "number"]
    cells = {name: f"t.{name}" for name in names} | {"id": "plan.id", "at": "plan.at"} | changed
    run(
        f"INSERT INTO {table} ({', '.join(cells)}) SELECT {', '.join(cells.values())} "
        f"FROM plan CROSS JOIN originals CROSS JOIN {table} t "
        "WHERE originals.place = plan.place AND t.id = originals.id ORDER BY plan.n"
    )


def fill(store, count):
    ids = decide(store)
    store.flush()
    start = time.time_ns() // 1000 - SPAN
    with backend_of(store).database.write() as connection:
        run, is_sqlite = connection.exec_driver_sql, connection.dialect.name == "sqlite"
        run("CREATE TEMPORARY TABLE originals (place BIGINT PRIMARY KEY, id TEXT)")
        run("INSERT INTO originals VALUES " + ",".join(map(str, enumerate(ids))))
        run("CREATE TEMPORARY TABLE plan (n INTEGER PRIMARY KEY, id TEXT, at BIGINT, place BIGINT)")
        run(
            f"WITH RECURSIVE numbers(n) AS (SELECT CAST(0 AS BIGINT) UNION ALL SELECT n + 1 "
            f"FROM numbers WHERE n < {count - 1}) INSERT INTO plan "
            f"SELECT n, '{'0' * 22}' || (1000000000 + n), {start} + {SPAN // count} * n, "
            f"2 * n / {count} * {ORIGINALS} + n - n / {ORIGINALS} * {ORIGINALS} FROM numbers"
        )
        numbered = "replace(CAST(t.{} AS TEXT), '{}', CAST(plan.n AS TEXT))"
        words = numbered.format("words", "number")
        copy_rows(run, "rubricgate_decisions", conversation="'c' || (plan.n / 10)")
        copy_rows(run, "rubricgate_texts", content=numbered.format("content", "NUMBER"))
        copy_rows(run, "rubricgate_search", words=words if is_sqlite else f"{words}::tsvector")
        copy_rows(run, "rubricgate_tickets")
        for table in ("decisions", "texts", "search", "tickets"):
            run(f"DELETE FROM rubricgate_{table} WHERE id IN (SELECT id FROM originals)")
        began = (
            "(SELECT min(at) FROM rubricgate_decisions d WHERE d.policy = rubricgate_policies.id)"
        )
        run(f"UPDATE rubricgate_policies SET first_seen = {began}")
        run(
            "UPDATE rubricgate_tickets SET resolution = at, resolved_at = at, review_action = "
            "CASE kind WHEN 'audit' THEN 'approve' ELSE 'reject' END WHERE at < (SELECT at FROM "
            f"rubricgate_tickets ORDER BY at DESC LIMIT 1 OFFSET {OPEN_TICKETS - 1})"
        )
    if not is_sqlite:  # As autovacuum would have.
        with backend_of(store).database.read() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql(
                "VACUUM ANALYZE"
            )


def replay_long_conversation(store):
    """Each turn has a question, a tool call with its result, and an answer."""
    messages = []
    for turn in range(200):
        function = {"name": "find_order", "arguments": json.dumps({"order": f"A-{turn}"})}
        call = {"id": f"call-{turn}", "type": "function", "function": function}
        items = [{"item": f"part {number}", "price": turn + number} for number in range(10)]
        messages += [
            {"role": "user", "content": f"Where is my order A-{turn}?"},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(items)},
            {"role": "assistant", "content": f"Order A-{turn} ships on Friday. " * 5},
        ]
    rubric = Rubric([("lucky", 1, checks.excludes(["A-13", "A-113"]))])
    stages = ("input", "tool_call", "output")
    gates = [Gate(rubric, {1: Accept()}, name=stage, stage=stage) for stage in stages]
    analysis.replay(gates, [{"id": "long", "messages": messages}], store=store)


def server_seconds(store):
    """The CPU time so far of a PostgreSQL server on this Linux machine, with its ended workers."""
    with read(store) as connection:
        if connection.dialect.name == "sqlite":
            return 0
        pid = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()

    def status(pid):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()

    server = status(pid)[1]
    ticks = sum(map(int, status(server)[11:15]))
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (fields := status(process.name))[1] == server:
                ticks += sum(map(int, fields[11:13]))
    return ticks / os.sysconf("SC_CLK_TCK")


def measure(store, count):
    values = {"number": count // 3, "ticket": store.tickets(limit=1)[0].id}
    print("| Page | First time | Median of 5 | Mean CPU of 5 |\n|---|---|---|---|")
    with TestClient(create_app(store, token="x"), headers={"Authorization": "Bearer x"}) as client:
        for name, path in PAGES.items():
            seconds, cpu = [], []
            for _ in range(6):
                used = server_seconds(store) + time.process_time()
                began = time.perf_counter()
                client.get(path.format(**values)).raise_for_status()
                seconds.append(time.perf_counter() - began)
                cpu.append(time.process_time() + server_seconds(store) - used)
            times = (seconds[0], statistics.median(seconds[1:]), statistics.mean(cpu[1:]))
            print(f"| {name} |", *(f"{each * 1000:,.0f} ms |" for each in times), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=1_000_000)
    parser.add_argument("--postgres", action="store_true", help="start a throwaway cluster")
    parser.add_argument("--store", help="a store to fill once and keep")
    options = parser.parse_args()
    with ExitStack() as stack:
        location = options.store or f"{stack.enter_context(tempfile.TemporaryDirectory())}/gate.db"
        if options.postgres:
            sys.path.insert(0, str(Path(__file__).parents[1]))
            from tests.postgres import Postgres

            location = stack.enter_context(Postgres.running()).new_database()
        store = stack.enter_context(Store(location, keep_text="all"))
        if not store.decisions():
            fill(store, options.decisions)
            replay_long_conversation(store)
        assert len(store.decisions(gate="reply")) == options.decisions, "it holds something else"
        measure(store, options.decisions)


if __name__ == "__main__":
    main()
