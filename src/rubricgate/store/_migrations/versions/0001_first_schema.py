"""The first schema. Like every migration, it is frozen and imports nothing from the package."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0001"
down_revision = None

BIG, FLAG, TEXT = sa.BigInteger, sa.SmallInteger, sa.Text
SCORES = {
    "score": sa.Double,
    "complete": FLAG,
    "attempt": sa.Integer,
    "attempt_count": sa.Integer,
    "first_score": sa.Double,
    "first_complete": FLAG,
    "first_vetoed": FLAG,
    "first_statuses": TEXT,
    "first_values": sa.JSON().with_variant(JSONB, "postgresql"),
    "judge_seconds": sa.Double,
    "judge_input_tokens": BIG,
    "judge_output_tokens": BIG,
    "attempts": TEXT,
}


def upgrade() -> None:
    _create_history()
    _create_queue()


def _create_history() -> None:
    _table(
        "revisions",
        {"id": BIG},
        {"name": TEXT, "version": TEXT, "fingerprint": TEXT, "definition": TEXT, "first_seen": BIG},
    )
    _table(
        "policies",
        {"id": BIG},
        {"gate": TEXT, "revision": BIG, "description": TEXT, "first_seen": BIG},
    )
    call = {"at": BIG, "gate": TEXT, "revision": BIG, "policy": BIG, "action": TEXT}
    ruling = {"shadow": FLAG, "audited": FLAG, "reason": TEXT, "tags": TEXT}
    _table("decisions", {"id": TEXT}, call | ruling | SCORES)
    scoring = {"id": TEXT, "revision": BIG}
    _table("backfills", scoring, {"at": BIG, "gate": TEXT, "scored_at": BIG} | SCORES)
    _table("texts", scoring, {"at": BIG}, reasons=TEXT, content=TEXT)
    for name in ("decisions", "backfills", "texts"):
        _index(name, "at", ["at"])


def _create_queue() -> None:
    _table(
        "tickets",
        {"id": TEXT},
        {"at": BIG, "gate": TEXT, "kind": TEXT},
        output_schema=TEXT,
        resolution=BIG,
        resolved_at=BIG,
        review_action=TEXT,
        reviewer=TEXT,
        scores=TEXT,
        note=TEXT,
        edit=TEXT,
    )
    _index("tickets", "resolved", ["resolution"], "resolution IS NOT NULL", unique=True)
    _index("tickets", "open", ["at", "id"], "resolution IS NULL")
    _index("tickets", "open_gate", ["gate", "at", "id"], "resolution IS NULL")
    _index("tickets", "open_kind", ["kind", "at", "id"], "resolution IS NULL")
    _table("open_tags", {"id": TEXT, "tag": BIG}, {"at": BIG})
    _index("open_tags", "tag", ["tag", "at", "id"])
    op.bulk_insert(_table("resolutions", {}, {"latest": BIG}), [{"latest": 0}])


def _table(name: str, key: dict[str, Any], required: dict[str, Any], **optional: Any) -> sa.Table:
    return op.create_table(
        f"rubricgate_{name}",
        *(sa.Column(*column, primary_key=True, autoincrement=False) for column in key.items()),
        *(sa.Column(*column, nullable=False) for column in required.items()),
        *(sa.Column(*column) for column in optional.items()),
    )


def _index(
    table: str, name: str, columns: list[str], where: str = "", unique: bool = False
) -> None:
    condition = sa.text(where) if where else None
    op.create_index(
        f"rubricgate_{table}_{name}",
        f"rubricgate_{table}",
        columns,
        unique=unique,
        sqlite_where=condition,
        postgresql_where=condition,
    )
