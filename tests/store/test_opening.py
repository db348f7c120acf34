import shutil
import traceback
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from click.testing import CliRunner

from rubricgate import Review
from rubricgate.cli import main
from rubricgate.store import Store, StoreError, _migrations, _schema
from rubricgate.store._store import backend_of, read

from .helpers import escalate, everything_in

FIXTURES = Path(__file__).parents[1] / "fixtures"


def set_schema(store, number):
    with backend_of(store).database.write() as connection:
        connection.exec_driver_sql(f"UPDATE {_migrations.VERSION_TABLE} SET version_num='{number}'")


def test_the_migrations_build_the_tables_that_queries_expect(store):
    with read(store) as connection:
        options = {
            "version_table": _migrations.VERSION_TABLE,
            # The dashboard's tables are made with SQL, and have tests of their own.
            "include_name": lambda name, kind, _: (
                kind != "table" or name in _schema.metadata.tables
            ),
        }
        context = MigrationContext.configure(connection, opts=options)
        assert context.get_current_revision() == _migrations.HEAD
        assert compare_metadata(context, _schema.metadata) == []


def test_a_newer_schema_is_refused_untouched(store, url):
    escalate(store)
    set_schema(store, "9999")
    before = everything_in(store)
    with pytest.raises(StoreError, match=r"newer.*upgrade rubricgate"):
        Store(url)
    assert CliRunner().invoke(main, ["migrate", "--store", url]).exit_code == 2
    assert everything_in(store) == before


def test_an_older_schema_is_upgraded_but_on_postgres_only_on_request(store, url, monkeypatch):
    upgrades = []
    monkeypatch.setattr(_migrations, "HEAD", "0004")
    monkeypatch.setattr(_migrations, "upgrade", upgrades.append)
    if url.startswith("postgresql"):
        with pytest.raises(StoreError, match="rubricgate migrate"):
            Store(url)
        assert not upgrades
        assert "schema 0004" in CliRunner().invoke(main, ["migrate", "--store", url]).output
    else:
        Store(url).close()
    assert len(upgrades) == 1


def test_a_store_of_the_first_format_still_opens(url):
    if url.startswith("postgresql"):
        import psycopg

        with psycopg.connect(url) as connection:
            connection.execute((FIXTURES / "store_format_1.sql").read_bytes())
        assert CliRunner().invoke(main, ["migrate", "--store", url]).exit_code == 0
    else:
        shutil.copy(FIXTURES / "store_format_1.sqlite", url)
    with Store(url, create=False) as store:
        retried, fallback, edited, waiting, audit = store.decisions()
        assert [(a.output, a.result.score) for a in retried.attempts] == [("bad", 0), ("good", 1)]
        assert (retried.tags, retried.result.criteria["tone"].reason) == ({"user": 7}, "warm")
        assert (fallback.output, fallback.attempts[0].error) == ("sorry", "TimeoutError")
        assert (edited.ticket.final_output, edited.ticket.review.scores) == ("better", {"tone": 2})
        assert (waiting.ticket.output, audit.ticket.kind) == ("bad \0\ud800 é", "audit")
        assert [ticket.id for ticket in store.tickets(tags={"user": 7})] == [waiting.id, audit.id]
        assert [d.result.rubric_version for d in store.decisions(backfilled=True)] == [2] * 5
        assert store.resolve(waiting.id, Review.approve()).cursor == 2


def test_a_new_file_and_its_side_files_are_the_owners_alone(tmp_path):
    with Store(tmp_path / "a ?#%20.db") as store:
        escalate(store)
        assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600] * 3


def test_a_bad_path_is_explained_and_nothing_is_made_or_changed(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("not a database, " * 20)
    for path, why in [(notes, "not a database"), (tmp_path, "folder"), (notes / "a", "folder")]:
        with pytest.raises(StoreError, match=why):
            Store(path)
    with pytest.raises(StoreError, match="no store at"):
        Store(tmp_path / "typo.db", create=False)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["not a database, " * 20]


def test_a_store_can_live_in_memory():
    store = Store(":memory:")
    assert store.ticket(escalate(store).id).output == "bad"


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://gate:hunter2@{}/postgres",
        "postgres://gate@{}/postgres?password=hunter2",
        "postgresql://gate:a@hunter2@{}/postgres",
        "postgresql:/gate:hunter2@{}/postgres",
        "postgresql://gate:hunter2@{}x/postgres",
        "mysql://gate:hunter2@{}/postgres",
        "gate:hunter2@{}",
        "host={} password=hunter2",
    ],
)
def test_no_error_shows_a_password(postgres, form):
    with pytest.raises((ValueError, StoreError)) as raised:
        Store(form.format(f"127.0.0.1:{postgres.port}"), create=False)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_a_connection_in_use_during_close_is_closed_afterwards(postgres):
    store = Store(postgres.new_database())
    with read(store) as connection:
        driver = connection.connection.driver_connection
        store.close()
    assert driver.closed
