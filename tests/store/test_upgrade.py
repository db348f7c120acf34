"""From format 1 to format 2, with processes of the first release still at work."""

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

from rubricgate import Review
from rubricgate.cli import main
from rubricgate.store import Store

from .helpers import escalate, followed, gate_on, judged, sql

ROOT = Path(__file__).parents[2]
FIRST_RELEASE = "486520d"
REPLICA = """
import sys
from rubricgate import *
from rubricgate.store import Store

store = Store(sys.argv[1])
rubric = Rubric([("good", 1, lambda output, context: output == "good")], name="old")
gate = Gate(rubric, {1: Accept(), 0: Escalate()}, store=store)
for line in sys.stdin:
    print(eval(line), flush=True)
"""


def migrate(url):
    assert CliRunner().invoke(main, ["migrate", "--store", url]).exit_code == 0


@pytest.fixture
def format_1(url):
    if url.startswith("postgresql"):
        import psycopg

        with psycopg.connect(url) as connection:
            connection.execute((ROOT / "tests/fixtures/store_format_1.sql").read_bytes())
    else:
        shutil.copy(ROOT / "tests/fixtures/store_format_1.sqlite", url)
    return url


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    command = ["git", "archive", FIRST_RELEASE, "src"]
    archive = shutil.which("git") and subprocess.run(command, cwd=ROOT, capture_output=True)
    if not archive or archive.returncode:
        pytest.skip("needs git and the project's history")
    folder = tmp_path_factory.mktemp("first_release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder / "src"


@contextmanager
def old_replica(source, url):
    """Gives a function that evaluates an expression in a process of the first release."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTHONPATH": str(source)}
    with subprocess.Popen([sys.executable, "-c", REPLICA, url], env=environment, **pipes) as child:

        def ask(expression):
            print(expression, file=child.stdin, flush=True)
            return child.stdout.readline().strip()

        assert ask("hasattr(store, 'follow')") == "False"
        yield ask
    assert child.returncode == 0


def test_format_1_rows_read_with_defaults_and_open_tickets_are_announced(format_1):
    migrate(format_1)
    with Store(format_1, create=False) as store:
        found = {
            (d.stage, d.tool, d.key, d.interrupted, d.attempt.usage) for d in store.decisions()
        }
        assert found == {("output", None, None, False, None)}
        waiting = [ticket.id for ticket in store.tickets()]
        assert followed(store) == [("opened", id) for id in waiting]
        assert [store.claim(waiting[0]), store.claim(waiting[0])] == [True, False]
        retried = "SELECT first_statuses, statuses FROM rubricgate_decisions WHERE attempt > 1"
        assert ("ff", "pp") in sql(store, retried)


def test_the_first_release_serves_and_restarts_through_an_upgrade(format_1, first_release):
    with old_replica(first_release, format_1) as old:
        before = old("gate.decide('bad').ticket.id")
        migrate(format_1)
        with Store(format_1, create=False) as store:
            assert followed(store)[-1] == ("opened", before)
            after, new = old("gate.decide('bad').ticket.id"), escalate(store, rubric=judged(1)).id
            gate_on(store).decide("good")
            store.resolve(after, Review.edit("better"))
            assert old(f"store.resolve({new!r}, Review.approve()).final_output") == "bad"
            assert old(f"store.ticket({after!r}).final_output") == "better"
            assert old("gate.decide('good').action, store.flush()") == "('accept', True)"
            assert followed(store) == [
                ("opened", after),
                ("opened", new),
                ("resolved", after),
                ("resolved", new),
            ]
            count = len(list(store.decisions()))
    with old_replica(first_release, format_1) as restarted:
        assert restarted("len(list(store.decisions())), store.dropped") == f"({count}, 0)"
        assert restarted("gate.decide('bad').action") == "escalate"
