"""Format 2. It only adds, so processes that know format 1 can go on reading and writing."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

from rubricgate.store._migrations.format2_dashboard import create_dashboard_tables

revision = "0002"
down_revision = "0001"

BIG, FLAG, TEXT = sa.BigInteger, sa.SmallInteger, sa.Text
EVENT_LOCK = 7_306_086_969_016_214_898

SQLITE_TRIGGERS = [
    """CREATE TRIGGER rubricgate_ticket_opened AFTER INSERT ON rubricgate_tickets BEGIN
        INSERT INTO rubricgate_events (id, kind) VALUES (new.id, 'opened');
    END""",
    """CREATE TRIGGER rubricgate_ticket_resolved AFTER UPDATE OF resolution ON rubricgate_tickets
    WHEN old.resolution IS NULL AND new.resolution IS NOT NULL BEGIN
        INSERT INTO rubricgate_events (id, kind) VALUES (new.id, 'resolved');
    END""",
]

# An event takes its position under a lock that lasts until its commit is visible, so a reader
# never sees a later position before an earlier one. The triggers are deferred to the commit, so
# the lock is the last one taken, and a client that freezes cannot hold it.
POSTGRES_TRIGGERS = [
    f"""CREATE FUNCTION rubricgate_log_event() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        PERFORM pg_advisory_xact_lock({EVENT_LOCK});
        INSERT INTO rubricgate_events (id, kind) VALUES (new.id, TG_ARGV[0]);
        RETURN NULL;
    END $$""",
    """CREATE CONSTRAINT TRIGGER rubricgate_ticket_opened AFTER INSERT ON rubricgate_tickets
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION rubricgate_log_event('opened')""",
    """CREATE CONSTRAINT TRIGGER rubricgate_ticket_resolved
    AFTER UPDATE OF resolution ON rubricgate_tickets DEFERRABLE INITIALLY DEFERRED FOR EACH ROW
    WHEN (old.resolution IS NULL AND new.resolution IS NOT NULL)
    EXECUTE FUNCTION rubricgate_log_event('resolved')""",
]


def upgrade() -> None:
    is_postgres = op.get_bind().dialect.name == "postgresql"
    if is_postgres:
        op.execute("LOCK TABLE rubricgate_decisions, rubricgate_tickets")
    _widen_decisions()
    _fill_statuses()
    _add("tickets", waits_until=BIG, claimed_at=BIG, output_digest=BIG, meanwhile=TEXT)
    _create_event_log(POSTGRES_TRIGGERS if is_postgres else SQLITE_TRIGGERS)
    _create_pruned_days()
    _admit_format_1()
    create_dashboard_tables(op.get_bind())


def _add(table: str, **columns: Any) -> None:
    for name, kind in columns.items():
        op.add_column(f"rubricgate_{table}", sa.Column(name, kind))


def _widen_decisions() -> None:
    for name, kind, default in [("stage", TEXT, "output"), ("interrupted", FLAG, sa.text("0"))]:
        column: Any = sa.Column(name, kind, nullable=False, server_default=default)  # type: ignore[arg-type]
        op.add_column("rubricgate_decisions", column)
    _add("decisions", tool=TEXT, call_key=TEXT, nonce=BIG, ticket_failed=FLAG)
    _add("decisions", delivered=FLAG, meanwhile=FLAG, from_fallback=FLAG)
    _add("decisions", statuses=TEXT, vetoed=FLAG)
    _add("decisions", seconds=sa.Double, first_seconds=sa.Double, fallback_seconds=sa.Double)
    _add("decisions", fallback_attempts=sa.Integer, metered_attempts=sa.Integer, judge_model=TEXT)
    for part in ("first", "retry", "fallback"):
        usage = {f"{part}_model": TEXT, f"{part}_input_tokens": BIG, f"{part}_output_tokens": BIG}
        _add("decisions", **usage)
    has_key = sa.text("call_key IS NOT NULL")
    op.create_index(
        "rubricgate_decisions_key",
        "rubricgate_decisions",
        ["call_key", "gate", "stage"],
        sqlite_where=has_key,
        postgresql_where=has_key,
    )


def _fill_statuses() -> None:
    """Only where they differ from the first attempt's, so that most rows are not rewritten."""
    connection = op.get_bind()
    query = sa.text("SELECT id, attempt, attempts FROM rubricgate_decisions WHERE attempt > 1")
    fill = sa.text("UPDATE rubricgate_decisions SET statuses = :statuses WHERE id = :id")
    for rows in connection.execute(query.execution_options(yield_per=5000)).partitions():
        connection.execute(fill, [{"id": row.id, "statuses": _statuses(row)} for row in rows])


def _statuses(row: Any) -> str | None:
    stored = row.attempts
    try:
        text = stored[1:].encode().decode("unicode_escape") if stored[:1] == "\x1a" else stored
        criteria = json.loads(text)[row.attempt - 1]["criteria"]
        return "".join("p" if part is True else part["status"][0] for part in criteria)
    except (ValueError, LookupError, TypeError):  # A damaged row must not stop the upgrade.
        return None


def _create_event_log(triggers: list[str]) -> None:
    """Triggers fill it, so that it also has the tickets and reviews of format 1 processes."""
    op.create_table(
        "rubricgate_events",
        sa.Column("position", BIG().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("id", TEXT, nullable=False),
        sa.Column("kind", TEXT, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("rubricgate_events_id", "rubricgate_events", ["id"])
    op.create_table(
        "rubricgate_followers",
        sa.Column("name", TEXT, primary_key=True),
        sa.Column("position", BIG, nullable=False),
    )
    op.execute(
        "INSERT INTO rubricgate_events (id, kind) "
        "SELECT id, 'opened' FROM rubricgate_tickets WHERE resolution IS NULL ORDER BY at, id"
    )
    for statement in triggers:
        op.execute(statement)


def _create_pruned_days() -> None:
    op.create_table(
        "rubricgate_pruned_days",
        sa.Column("gate", TEXT, primary_key=True),
        sa.Column("day", BIG, primary_key=True, autoincrement=False),
        sa.Column("calls", BIG, nullable=False),
        sa.Column("pruned_before", BIG, nullable=False),
    )


def _admit_format_1() -> None:
    """Format 1 code starts only if this table says 0001. An upgraded store has it already."""
    if not sa.inspect(op.get_bind()).has_table("rubricgate_alembic_version"):
        number = sa.Column("version_num", sa.String(32), primary_key=True)
        table = op.create_table("rubricgate_alembic_version", number)
        op.bulk_insert(table, [{"version_num": "0001"}])
