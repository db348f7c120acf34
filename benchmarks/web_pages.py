"""How the pages' time and size grow with the history in the store.

    python benchmarks/web_pages.py [--postgres] [--decisions 100000 1000000]

A gate makes 1,000 real decisions under each of two revisions. Their rows are copied, with new ids
and times, over 28 days. All calls are one gate's, so the dashboard has to aggregate every one.
The tickets of all but the last 200 escalations are resolved. Times are medians, with no network.
"""

import argparse
import random
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import timedelta
from itertools import islice
from pathlib import Path

from sqlalchemy import func, select, update
from starlette.testclient import TestClient

from rubricgate import Accept, Escalate, Fallback, Gate, Rubric, checks
from rubricgate.store import Store
from rubricgate.store._schema import texts, tickets
from rubricgate.web import create_app

SPAN = timedelta(days=28) // timedelta(microseconds=1)
OPEN_TICKETS = 200
CRITERIA = [
    ("names_order", 0.5, checks.contains("A-1042")),
    ("brief", 0.3, checks.word_count(max=8)),
    ("ends", 0.2, checks.ends_with(".")),
]
ANSWERS = {
    "Order A-1042 ships on Friday.": 80,
    "Order A-1042 ships on Friday": 12,
    "Order A-1042 ships on Friday, and the refund follows it.": 6,
    "I could not find that order in the system at all": 2,
}


class Rows(Store):
    """Keeps the rows that it would have written."""

    def _recorder(self, gate, reason):
        return None

    def _record(self, decision, gate, at=None):
        self.entries.append(self._entry(decision, gate, at))

    _enqueue = _record


def real_entries(folder, version):
    with Rows(f"{folder}/rows.db") as rows:
        rows.entries = []
        policy = {0.8: Accept(), 0.5: Fallback("We'll be in touch."), 0: Escalate()}
        gate = Gate(Rubric(CRITERIA, name="reply", version=version), policy, store=rows)
        for answer in random.Random(version).choices(list(ANSWERS), ANSWERS.values(), k=1000):
            gate.decide(answer, {"question": "Where is my order?"})
        return rows.entries


def copies(originals, count):
    start, chance = time.time_ns() // 1000 - SPAN, random.Random(0)
    for number in range(count):
        entry = chance.choice(originals[2 * number // count])
        id, at = f"{number:032x}", start + SPAN * number // count
        others = [
            (table, (id, row[1], at, *row[3:]) if table is texts else (id, at, *row[2:]))
            for table, row in entry.others
        ]
        yield entry._replace(decision=(id, at, *entry.decision[2:]), others=others)


def fill(store, originals, count):
    entries = copies(originals, count)
    while batch := list(islice(entries, 20_000)):
        store._inserter.write(batch)
    at = tickets.c.at
    first_open = select(at).order_by(at.desc()).offset(OPEN_TICKETS - 1).limit(1)
    with store._database.write() as connection:
        older = update(tickets).where(at < (connection.scalar(first_open) or 0))
        connection.execute(older.values(resolution=at, resolved_at=at, review_action="reject"))
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("ANALYZE")  # As autovacuum would have.
        return connection.scalar(select(func.count(tickets.c.resolution)))


def timed(client, path, rounds):
    seconds = []
    for _ in range(rounds + 1):
        began = time.perf_counter()
        response = client.get(path).raise_for_status()
        seconds.append(time.perf_counter() - began)
    return f"{statistics.median(seconds[1:]) * 1000:,.0f} ms", len(response.content)


def measure(store):
    with TestClient(create_app(store, token="x"), headers={"Authorization": "Bearer x"}) as client:
        month, size = timed(client, "/dashboard", 3)
        day, _ = timed(client, "/dashboard?days=1", 3)
        ticket = f"/tickets/{store.tickets(limit=1)[0].id}"
        quick = [timed(client, path, 30)[0] for path in ("/", ticket, "/decisions")]
    return [month, f"{size / 1000:.1f} kB", day, *quick]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--postgres", action="store_true", help="start a throwaway cluster")
    options = parser.parse_args()
    print(
        "| Decisions | Resolved tickets | Dashboard, 30 days | Its HTML | Dashboard, 24 hours "
        "| Inbox | Ticket | Decision list |\n" + "|---" * 8 + "|"
    )
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        if options.postgres:
            sys.path.insert(0, str(Path(__file__).parents[1]))
            from tests.postgres import Postgres

            server = stack.enter_context(Postgres.running())
        originals = [real_entries(folder, version) for version in (1, 2)]
        for count in options.decisions:
            location = server.new_database() if options.postgres else f"{folder}/{count}.db"
            with Store(location) as store:
                resolved = fill(store, originals, count)
                assert len(store.decisions()) == count
                print("|", " | ".join([f"{count:,}", f"{resolved:,}", *measure(store)]), "|")


if __name__ == "__main__":
    main()
