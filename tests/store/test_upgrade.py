"""Stores that earlier releases wrote open whole, even with their processes still at work."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner

from rubricgate import Review, Usage
from rubricgate._gating.call import id_for_key
from rubricgate.cli import main
from rubricgate.store import Store, _migrations
from rubricgate.store._queries.listings import conversation_calls

from .helpers import escalate, followed, sql

ROOT = Path(__file__).parents[2]
RELEASES = {1: "486520d", 2: "1e3a7ab"}
REPLICA = """
import sys
from rubricgate import *
from rubricgate.store import Store

store = Store(sys.argv[1])
rubric = Rubric([("good", 1, lambda output, context: output == "good")], name="old")
gate = Gate(rubric, {1: Accept(), 0: Escalate()}, store=store)

def tagged(conversation):
    with capture(tags={"conversation": conversation}):
        return gate.decide("bad").id

for line in sys.stdin:
    print(eval(line), flush=True)
"""


def restore(url, number):
    fixture = ROOT / f"tests/fixtures/store_format_{number}"
    if url.startswith("postgresql"):
        import psycopg

        with psycopg.connect(url) as connection:
            connection.execute(fixture.with_suffix(".sql").read_bytes())
    else:
        shutil.copy(fixture.with_suffix(".sqlite"), url)


def migrate(url):
    return CliRunner().invoke(main, ["migrate", "--store", url]).exit_code


def migrated(url, number):
    restore(url, number)
    assert migrate(url) == 0
    return Store(url, create=False)


def source_of(release, folder):
    command = ["git", "archive", release, "src"]
    archive = shutil.which("git") and subprocess.run(command, cwd=ROOT, capture_output=True)
    if not archive or archive.returncode:
        pytest.skip("needs git and the project's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return os.environ | {"PYTHONPATH": str(folder / "src")}


@contextmanager
def replica(environment, url):
    """Gives a function that evaluates an expression in a process of an earlier release."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", REPLICA, url], env=environment, **pipes) as child:

        def ask(expression):
            print(expression, file=child.stdin, flush=True)
            return child.stdout.readline().strip()

        assert ask("hasattr(store, 'withdraw')") == "False"
        yield ask
    assert child.returncode == 0


def assert_summaries_add_up(store):
    sums = "SELECT sum(calls), sum(calls * first_vetoed) FROM rubricgate_summaries GROUP BY span"
    [exact] = sql(store, "SELECT count(*), sum(first_vetoed) FROM rubricgate_decisions")
    assert sql(store, sums) == [exact] * 2


def test_format_1_rows_read_with_defaults_and_open_tickets_are_announced(url):
    with migrated(url, 1) as store:
        found = {
            (d.stage, d.tool, d.key, d.interrupted, d.attempt.usage) for d in store.decisions()
        }
        assert found == {("output", None, None, False, None)}
        waiting = [ticket.id for ticket in store.tickets()]
        assert followed(store) == [("opened", id) for id in waiting]
        assert store.withdraw(store.tickets(kind="escalation")[0].id).status == "withdrawn"
        retried = "SELECT first_statuses, statuses FROM rubricgate_decisions WHERE attempt > 1"
        assert ("ff", "pp") in sql(store, retried)
        assert_summaries_add_up(store)


def test_format_2_keeps_its_calls_its_claims_and_its_consumers(url):
    with migrated(url, 2) as store:
        keyed, cascaded, waiting, interrupted, refund, _ = store.decisions()
        assert (keyed.key, keyed.id) == ("order-1", id_for_key("reply", "output", "order-1"))
        assert keyed.attempts[0].usage == Usage(11, 7, "gpt-4o-mini")
        assert [attempt.from_fallback for attempt in cascaded.attempts] == [False, True]
        assert (waiting.meanwhile, waiting.ticket.output) == ("soon", "bad \0\ud800 é")
        assert waiting.ticket.context["sources"] == ["a passage"]
        assert waiting.ticket.attempt.result.criteria["good"].spans == ((0, 3),)
        assert (interrupted.action, interrupted.interrupted) == ("reject", True)
        assert (refund.stage, refund.tool, refund.outcome) == ("tool_call", "refund", "ran")
        claims = {t.output["amount"]: store.claim(t.id) for t in store.tickets("resolved")}
        assert claims == {900: False, 800: True}
        store.resolve(waiting.id, Review.reject())
        kinds = [kind for kind, _ in followed(store, "pager")]
        assert kinds == ["resolved", "opened", "resolved", "resolved"]
        assert_summaries_add_up(store)


def test_format_3_keeps_its_conversations_and_what_came_of_each_ticket(url):
    with migrated(url, 3) as store:
        first, second, *refunds = conversation_calls(store, "c1")
        assert first.attempt.usage == Usage(100, 7, "gpt-4o-mini", 60, 20)
        assert second.context["messages"][:3] == first.context["messages"]
        assert second.context["messages"][4]["content"].startswith("Message 4.")
        assert [call.outcome for call in refunds] == ["expired", "withdrawn", "rejected", "ran"]
        assert refunds[2].ticket.review.message == "Offer a voucher."
        assert refunds[0].result.criteria["named"].status == "not_applicable"
        assert not any(store.claim(refunds[place].id) for place in (0, 1, 3))
        reopened, audit = store.tickets()
        assert (reopened.output, reopened.reopened) == ("bad \0\ud800 é", "It is too short.")
        assert (audit.about, audit.output) == ("fallback", "From the backup.")
        [replayed] = conversation_calls(store, "old")
        assert (replayed.mode, len(replayed.transcript["messages"])) == ("replayed", 6)
        store.resolve(reopened.id, Review.approve())
        kinds = [kind for kind, _ in followed(store, "pager")]
        assert kinds == ["opened", "opened", "resolved"]
        assert_summaries_add_up(store)


@pytest.mark.parametrize("number", RELEASES)
def test_a_migration_that_fails_changes_nothing(url, number, monkeypatch):
    restore(url, number)
    with monkeypatch.context() as patch:
        patch.setattr(_migrations, "upgrade", lambda c, run=_migrations.upgrade: (run(c), 1 / 0))
        assert migrate(url) != 0
    done = CliRunner().invoke(main, ["migrate", "--store", url, "--json"])
    assert f'"from": "000{number}"' in done.stdout


def test_a_running_process_of_format_2_serves_through_the_upgrade(url, tmp_path):
    restore(url, 2)
    with replica(source_of(RELEASES[2], tmp_path), url) as old:
        names = ["c1", 7, "\0" + "long " * 100]
        before = [old(f"tagged({name!r})") for name in names]
        assert migrate(url) == 0
        with Store(url, create=False) as store:
            assert [conversation_calls(store, name)[0].id for name in names] == before
            followed(store)
            after, new = old("gate.decide('bad').ticket.id"), escalate(store).id
            store.resolve(after, Review.edit("better"))
            assert old(f"store.resolve({new!r}, Review.approve()).final_output") == "bad"
            assert old(f"store.ticket({after!r}).final_output") == "better"
            assert old("gate.decide('good').action, store.flush()") == "('accept', True)"
            kinds = [kind for kind, _ in followed(store)]
            assert kinds == ["opened", "opened", "resolved", "resolved"]
            assert_summaries_add_up(store)


@pytest.mark.parametrize("number", RELEASES)
def test_an_earlier_release_refuses_to_start_on_a_migrated_store(tmp_path, number):
    url = str(tmp_path / "gate.db")
    migrated(url, number).close()
    command, environment = (
        [sys.executable, "-c", REPLICA, url],
        source_of(RELEASES[number], tmp_path),
    )
    done = subprocess.run(command, env=environment, input="", capture_output=True, text=True)
    assert "upgrade rubricgate" in done.stderr
