"""Format 3. It keeps every column of format 2, so running 0.2 processes can go on writing.

Like every released migration, it is frozen and imports nothing from the package.
"""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

BIG, FLAG, TEXT = sa.BigInteger, sa.SmallInteger, sa.Text
PARTS = ("first", "retry", "fallback", "judge")
CACHE_TOKENS = [f"{part}_{kind}_tokens" for part in PARTS for kind in ("cache_read", "cache_write")]
TOKENS = [f"{part}_{side}_tokens" for part in PARTS for side in ("input", "output")]
COUNTS = ["delivered", "attempt_count", "metered_attempts", *TOKENS, *CACHE_TOKENS]
SPANS = "(SELECT CAST(3600000000 AS BIGINT) AS span UNION ALL SELECT 86400000000) AS spans"
SUMMARY_LOCKS = 1919246951
EVENT_LOCK = 7_306_086_969_016_214_898

# Each column of the summaries: its type, and how it follows from a decision `{row}`.
KEYS = {
    "gate": ("TEXT", "{row}.gate"),
    "span": ("BIGINT", "span"),
    "at": ("BIGINT", "{row}.at / span * span"),
    "policy": ("BIGINT", "{row}.policy"),
    "revision": ("BIGINT", "{row}.revision"),
    "stage": ("TEXT", "{row}.stage"),
    "mode": (
        "TEXT",
        "CASE WHEN {row}.replayed = 1 THEN 'replayed' WHEN {row}.shadow = 1 THEN 'shadow' "
        "ELSE 'live' END",
    ),
    "tool": ("TEXT", "substr(coalesce({row}.tool, ''), 1, 200)"),
    "action": ("TEXT", "{row}.action"),
    "shadow": ("INTEGER", "{row}.shadow"),
    "retried": ("INTEGER", "CASE WHEN {row}.attempt_count > 1 THEN 1 ELSE 0 END"),
    "statuses": ("TEXT", "coalesce({row}.statuses, {row}.first_statuses)"),
    "first_statuses": ("TEXT", "{row}.first_statuses"),
    "vetoed": (
        "INTEGER",
        "coalesce({row}.vetoed, CASE WHEN {row}.attempt = 1 THEN {row}.first_vetoed ELSE 0 END)",
    ),
    "first_vetoed": ("INTEGER", "{row}.first_vetoed"),
    "bin": ("INTEGER", "CAST(round({row}.score * 1000000000000) AS BIGINT) / 50000000000"),
    **{f"{part}_model": ("TEXT", f"coalesce({{row}}.{part}_model, '')") for part in PARTS},
}
SUMS = {
    "calls": ("BIGINT", "1"),
    "score": ("DOUBLE PRECISION", "{row}.score"),
    "first_score": ("DOUBLE PRECISION", "{row}.first_score"),
    **{name: ("BIGINT", f"coalesce({{row}}.{name}, 0)") for name in COUNTS},
}

TICKET_EVENT = (
    "CASE WHEN new.resolution IS NULL THEN 'opened' ELSE coalesce(new.closed_as, 'resolved') END"
)
TICKET_CHANGED = (
    "(old.resolution IS NULL) <> (new.resolution IS NULL) "
    "OR (old.closed_as IS NULL AND new.closed_as IS NOT NULL)"
)


def upgrade() -> None:
    is_postgres = op.get_bind().dialect.name == "postgresql"
    if is_postgres:
        op.execute("LOCK TABLE rubricgate_decisions, rubricgate_tickets, rubricgate_summaries")
        # The planner expects as many sums as decisions, and would sort them all on disk.
        op.execute("SET LOCAL enable_sort = off")
    for event in ("insert", "delete", "update"):
        _drop_trigger(f"summaries_{event}", "decisions", is_postgres)
    _widen_decisions()
    _widen_tickets()
    _add("backfills", statuses=TEXT, vetoed=FLAG)
    _create_list_tables()
    _create_baselines()
    _rebuild_summaries(is_postgres)
    _log_more_ticket_events(is_postgres)


def _add(table: str, **columns: Any) -> None:
    for name, kind in columns.items():
        op.add_column(f"rubricgate_{table}", sa.Column(name, kind))


def _index(table: str, name: str, columns: list[str], where: str = "") -> None:
    condition = sa.text(where) if where else None
    op.create_index(
        f"rubricgate_{table}_{name}",
        f"rubricgate_{table}",
        columns,
        sqlite_where=condition,
        postgresql_where=condition,
    )


def _drop_trigger(name: str, table: str, is_postgres: bool) -> None:
    op.execute(f"DROP TRIGGER rubricgate_{name}" + (f" ON rubricgate_{table}" * is_postgres))


def _widen_decisions() -> None:
    replayed: Any = sa.Column("replayed", FLAG, nullable=False, server_default=sa.text("0"))
    op.add_column("rubricgate_decisions", replayed)
    _add("decisions", conversation=TEXT, **dict.fromkeys(CACHE_TOKENS, BIG))
    connection = op.get_bind()
    tagged = sa.text("""SELECT id, tags FROM rubricgate_decisions WHERE tags LIKE :pattern""")
    fill = sa.text("UPDATE rubricgate_decisions SET conversation = :name WHERE id = :id")
    found = connection.execute(
        tagged.execution_options(yield_per=5000), {"pattern": '%"conversation":%'}
    )
    for rows in found.partitions():
        connection.execute(fill, [{"id": id, "name": _conversation(tags)} for id, tags in rows])
    _index("decisions", "conversation", ["conversation", "gate"], "conversation IS NOT NULL")
    _index("decisions", "gate", ["gate", "at"])
    _index("decisions", "audited", ["gate", "at"], "audited = 1")


def _conversation(tags: str) -> str | None:
    try:
        value = json.loads(tags)["conversation"]
    except (ValueError, LookupError, TypeError):  # A damaged row must not stop the upgrade.
        return None
    if value is None:
        return None
    name = (value if isinstance(value, str) else json.dumps(value, separators=(",", ":")))[:200]
    is_storable = not any(c in "\0\x1a" or "\ud800" <= c <= "\udfff" for c in name)
    return name if is_storable else "\x1a" + name.encode("unicode_escape").decode()


def _widen_tickets() -> None:
    _add("tickets", expires_at=BIG, closes_at=BIG, seen_at=BIG, about=TEXT, message=TEXT)
    _add("tickets", closed_as=TEXT, closed_at=BIG, gave_up_at=BIG, collected_at=BIG)
    _add("tickets", reopenings=TEXT, unscrubbed=TEXT)
    op.execute(
        "UPDATE rubricgate_tickets SET collected_at = resolved_at WHERE kind = 'escalation' AND "
        "EXISTS (SELECT 1 FROM rubricgate_decisions d WHERE d.id = rubricgate_tickets.id "
        "AND d.delivered = 1 AND d.meanwhile = 0)"
    )
    _index("tickets", "closes_at", ["closes_at"], "closes_at IS NOT NULL")
    _index("tickets", "resolved_at", ["resolved_at"], "resolved_at IS NOT NULL")
    _index("tickets", "gate", ["gate", "at"])


def _create_list_tables() -> None:
    op.create_table(
        "rubricgate_list_items",
        sa.Column("node", TEXT, primary_key=True),
        sa.Column("parent", TEXT),
        sa.Column("item", TEXT, nullable=False),
    )
    _index("list_items", "parent", ["parent"])
    op.create_table(
        "rubricgate_list_uses",
        sa.Column("id", TEXT, primary_key=True),
        sa.Column("node", TEXT, primary_key=True),
    )
    _index("list_uses", "node", ["node"])


def _create_baselines() -> None:
    op.create_table(
        "rubricgate_baselines",
        *(sa.Column(name, TEXT, primary_key=True) for name in ("gate", "stage", "mode")),
        sa.Column("revision", BIG, primary_key=True, autoincrement=False),
        sa.Column("calls", TEXT),
        sa.Column("rulings", TEXT),
    )


def _rebuild_summaries(is_postgres: bool) -> None:
    # The whole key comes first, or the integrity check of some SQLite versions finds false faults.
    columns = KEYS | {"writer": ("INTEGER", "")} | SUMS
    declared = ", ".join(f"{name} {kind} NOT NULL" for name, (kind, _) in columns.items())
    statements = [
        "DROP TABLE rubricgate_summaries",
        f"CREATE TABLE rubricgate_summaries ({declared}, PRIMARY KEY ({', '.join(KEYS)}, writer))"
        + ("" if is_postgres else " WITHOUT ROWID"),
        _add_rows("rubricgate_decisions", "+", writer="0"),
        *(_postgres_triggers() if is_postgres else _sqlite_triggers()),
    ]
    for statement in statements:
        op.get_bind().exec_driver_sql(statement)


def _upsert(query: str) -> str:
    sums = ", ".join(f"{name} = rubricgate_summaries.{name} + excluded.{name}" for name in SUMS)
    return (
        f"INSERT INTO rubricgate_summaries ({', '.join([*KEYS, *SUMS])}, writer) "
        f"{query} ON CONFLICT ({', '.join(KEYS)}, writer) DO UPDATE SET {sums}"
    )


def _cells(columns: dict[str, tuple[str, str]], row: str) -> list[str]:
    return [expression.format(row=row) for _, expression in columns.values()]


def _add_rows(table: str, sign: str, writer: str) -> str:
    cells = [*_cells(KEYS, "d"), *(f"{sign}sum({cell})" for cell in _cells(SUMS, "d")), writer]
    groups = ", ".join(str(place) for place in range(1, len(KEYS) + 1))
    return _upsert(f"SELECT {', '.join(cells)} FROM {table} d, {SPANS} GROUP BY {groups}")


def _add_row(row: str, sign: str) -> str:
    cells = [*_cells(KEYS, row), *(f"{sign}({cell})" for cell in _cells(SUMS, row)), "0"]
    return _upsert(f"SELECT {', '.join(cells)} FROM {SPANS} WHERE 1")


def _sqlite_triggers() -> list[str]:
    add, subtract = _add_row("new", "+"), _add_row("old", "-")
    bodies = {"insert": add, "delete": subtract, "update": f"{subtract}; {add}"}
    return [
        f"CREATE TRIGGER rubricgate_summaries_{event} AFTER {event} ON rubricgate_decisions "
        f"BEGIN {body}; END"
        for event, body in bodies.items()
    ]


def _postgres_triggers() -> list[str]:
    # Concurrent transactions each take a writer number of their own, and so never wait for, or
    # deadlock on, the row of the current hour.
    function = f"""
    CREATE OR REPLACE FUNCTION rubricgate_summarise() RETURNS trigger LANGUAGE plpgsql AS $$
    DECLARE free_writer INTEGER := 0;
    BEGIN
        WHILE NOT pg_try_advisory_xact_lock({SUMMARY_LOCKS}, free_writer) LOOP
            free_writer := free_writer + 1;
        END LOOP;
        IF TG_OP <> 'INSERT' THEN {_add_rows("removed", "-", "free_writer")}; END IF;
        IF TG_OP <> 'DELETE' THEN {_add_rows("added", "+", "free_writer")}; END IF;
        RETURN NULL;
    END $$
    """
    added, removed = "NEW TABLE AS added", "OLD TABLE AS removed"
    tables = {"insert": added, "delete": removed, "update": f"{removed} {added}"}
    return [
        function,
        *(
            f"CREATE TRIGGER rubricgate_summaries_{event} AFTER {event} ON rubricgate_decisions "
            f"REFERENCING {names} FOR EACH STATEMENT EXECUTE FUNCTION rubricgate_summarise()"
            for event, names in tables.items()
        ),
    ]


def _log_more_ticket_events(is_postgres: bool) -> None:
    """A ticket can now also expire, be withdrawn or open again."""
    _drop_trigger("ticket_resolved", "tickets", is_postgres)
    log = f"INSERT INTO rubricgate_events (id, kind) VALUES (new.id, {TICKET_EVENT})"
    trigger = "rubricgate_ticket_changed AFTER UPDATE OF resolution ON rubricgate_tickets"
    if not is_postgres:
        op.execute(f"CREATE TRIGGER {trigger} WHEN {TICKET_CHANGED} BEGIN {log}; END")
        return
    op.execute(
        "CREATE FUNCTION rubricgate_log_change() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
        f"PERFORM pg_advisory_xact_lock({EVENT_LOCK}); {log}; RETURN NULL; END $$"
    )
    op.execute(
        f"CREATE CONSTRAINT TRIGGER {trigger} DEFERRABLE INITIALLY DEFERRED FOR EACH ROW "
        f"WHEN ({TICKET_CHANGED}) EXECUTE FUNCTION rubricgate_log_change()"
    )
