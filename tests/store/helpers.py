import multiprocessing
import time
from contextlib import contextmanager
from dataclasses import replace

from sqlalchemy import select

from rubricgate import Accept, Anchored, Criterion, Escalate, Gate, Outcome, Rubric
from rubricgate._gating.gate import settings_of
from rubricgate.store import Store, _schema
from rubricgate.store._rows import Escalation
from rubricgate.store._store import backend_of, read
from rubricgate.testing import ScriptedJudge

# Workers start in milliseconds, from a process that has done the imports and has no threads.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["rubricgate.store", "alembic.command", "psycopg", "pytest"])

POLICY = {0.8: Accept(), 0: Escalate()}


def is_good(output, context):
    return "good" in str(output) or Outcome(False, "not good")


RUBRIC = Rubric([Criterion("good", 1, is_good)], name="reply")


class Judge(ScriptedJudge):
    """Its script stays out of the rubric's definition, as a real judge's answers do."""

    def _spec(self):
        return "scripted"


def judged(*verdicts, version=1):
    tone = Criterion("tone", 0.5, Anchored({1: "Rude.", 5: "Kind."}))
    criteria = [tone, Criterion("good", 0.5, is_good)]
    return Rubric(criteria, name="reply", version=version, judge=Judge(*verdicts))


def gate_on(store, rubric=RUBRIC, policy=POLICY, **options):
    return Gate(rubric, policy, store=store, **options)


def escalate(store, output="bad", context=None, **options):
    return gate_on(store, **options).decide(output, context).ticket


def record_at(store, decision, gate, at):
    """Store a decision, and any ticket, as if made at another time."""
    backend, at = backend_of(store), _schema.to_micros(at)
    rows = backend.rows_for(settings_of(gate))
    if decision.ticket is not None:
        backend.writer.add(rows.entry(decision, at, Escalation()))
    record = rows.ending(decision) if decision.ticket else rows.entry(decision, at)
    if room := backend.writer.add(record):
        room.result()


def everything_in(store):
    with read(store) as connection:
        return repr([connection.execute(select(t)).all() for t in _schema.metadata.sorted_tables])


@contextmanager
def stopped(postgres, mode="fast"):
    postgres.stop(mode)
    try:
        yield
    finally:
        postgres.start()


@contextmanager
def locked(url):
    with Store(url) as other, backend_of(other).database.write() as connection:
        if url.startswith("postgresql"):
            connection.exec_driver_sql("LOCK TABLE rubricgate_decisions IN EXCLUSIVE MODE")
        yield


def until(condition, seconds=30):
    """Wait for a condition to hold, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def sql(store, statement):
    with backend_of(store).database.write() as connection:
        result = connection.exec_driver_sql(statement)
        return result.all() if result.returns_rows else None


def followed(store, name="test"):
    return [(event.kind, event.ticket.id) for event in store.follow(name, timeout=0)]


def recorder_on(store):
    return store._recorder_for(settings_of(gate_on(store)))


def escalation(output="bad", **fields):
    """An escalated decision that no store has seen."""
    decision = Gate(RUBRIC, {0: Escalate(to=lambda ticket: None)}).decide(output, {"q": "why"})
    ticket = replace(decision.ticket, **fields)
    return replace(decision, ticket=ticket, **fields)


def events(logs, name):
    return [entry for entry in logs if entry["event"] == f"rubricgate.{name}"]


def run_all(target, arguments, context=PROCESSES):
    workers = [context.Process(target=target, args=args) for args in arguments]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(60)
    assert [worker.exitcode for worker in workers] == [0] * len(workers)
