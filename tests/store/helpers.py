import multiprocessing

from sqlalchemy import select

from rubricgate import Accept, Anchored, Criterion, Escalate, Gate, Outcome, Rubric
from rubricgate.store import _schema
from rubricgate.store._internal import queries_of, record_at
from rubricgate.testing import ScriptedJudge

__all__ = ["record_at"]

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


def everything_in(store):
    with queries_of(store).read() as connection:
        return repr([connection.execute(select(t)).all() for t in _schema.metadata.sorted_tables])


def events(logs, name):
    return [entry for entry in logs if entry["event"] == f"rubricgate.{name}"]


def run_all(target, arguments, context=PROCESSES):
    workers = [context.Process(target=target, args=args) for args in arguments]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(60)
    assert [worker.exitcode for worker in workers] == [0] * len(workers)
