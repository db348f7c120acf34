"""The tables, as queries see them. Only a migration creates or changes them.

Times are microseconds since 1970 and flags are 0 or 1, so that both databases bucket and sum them
alike. A plain call is one row of `decisions`; all else is written only where there is need.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    MetaData,
    SmallInteger,
    Table,
    Text,
    TypeDecorator,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB, TSVECTOR

from ._encoding import dump, escape, load, unescape


class AnyText(TypeDecorator[str]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and escape(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and unescape(value)


class AnyJson(TypeDecorator[Any]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else dump(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else load(value)


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _key(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _score_columns() -> list[Column[Any]]:
    """What decisions and backfills share. Criteria are always in the order of their names."""
    return [
        _required("score", Double),  # Of the attempt that the action is about.
        _required("complete", SmallInteger),
        _required("attempt", Integer),
        _required("attempt_count", Integer),
        _required("first_score", Double),
        _required("first_complete", SmallInteger),
        _required("first_vetoed", SmallInteger),
        _required("first_statuses", Text),  # Each status by its initial: p, f, e or s.
        _required("first_values", JSON().with_variant(JSONB, "postgresql")),
        _required("judge_seconds", Double),  # Judge usage is summed over the attempts.
        _required("judge_input_tokens", BigInteger),
        _required("judge_output_tokens", BigInteger),
        _required("attempts", AnyJson),  # Every attempt's results, with no text of the call.
    ]


def _usage_columns(part: str) -> list[Column[Any]]:
    """Tokens summed over one kind of attempt. The model is null if unknown, or if they differ."""
    return [
        Column(f"{part}_model", AnyText),
        Column(f"{part}_input_tokens", BigInteger),
        Column(f"{part}_output_tokens", BigInteger),
    ]


metadata = MetaData()

revisions = Table(
    "rubricgate_revisions",
    metadata,
    _key("id", BigInteger),
    _required("name", AnyText),
    _required("version", AnyJson),
    _required("fingerprint", Text),
    _required("definition", AnyJson),
    _required("first_seen", BigInteger),
)

policies = Table(
    "rubricgate_policies",
    metadata,
    _key("id", BigInteger),
    _required("gate", AnyText),
    _required("revision", BigInteger),
    _required("description", AnyJson),
    _required("first_seen", BigInteger),
)

decisions = Table(
    "rubricgate_decisions",
    metadata,
    _key("id", Text),
    _required("at", BigInteger),
    _required("gate", AnyText),
    _required("revision", BigInteger),
    _required("policy", BigInteger),
    _required("action", Text),
    _required("shadow", SmallInteger),
    _required("audited", SmallInteger),
    _required("reason", AnyText),
    _required("tags", AnyJson),
    *_score_columns(),
    Column("stage", Text, nullable=False, server_default="output"),
    Column("interrupted", SmallInteger, nullable=False, server_default=text("0")),
    # From here on, all is null in rows that format 1 code wrote.
    Column("tool", AnyText),
    Column("call_key", AnyText),
    Column("nonce", BigInteger),  # Tells which of several writers of one id stored the row.
    Column("ticket_failed", SmallInteger),  # Rejected because its ticket could not be stored.
    Column("delivered", SmallInteger),  # Null until an escalated call has ended.
    Column("meanwhile", SmallInteger),  # What was delivered is the `meanwhile` value.
    Column("from_fallback", SmallInteger),  # What was delivered is a fallback's scored attempt.
    Column("statuses", Text),  # Of the attempt that the action is about, as is `vetoed`.
    Column("vetoed", SmallInteger),
    Column("seconds", Double),  # Summed over the attempts.
    Column("first_seconds", Double),
    Column("fallback_seconds", Double),
    Column("fallback_attempts", Integer),
    Column("metered_attempts", Integer),  # How many attempts stated their usage.
    Column("judge_model", AnyText),
    *_usage_columns("first"),
    *_usage_columns("retry"),
    *_usage_columns("fallback"),
    Index("rubricgate_decisions_at", "at"),
    Index(
        "rubricgate_decisions_key",
        "call_key",
        "gate",
        "stage",
        sqlite_where=text("call_key IS NOT NULL"),
        postgresql_where=text("call_key IS NOT NULL"),
    ),
)

backfills = Table(
    "rubricgate_backfills",
    metadata,
    _key("id", Text),
    _key("revision", BigInteger),
    _required("at", BigInteger),  # When the call was made.
    _required("gate", AnyText),
    _required("scored_at", BigInteger),
    *_score_columns(),
    Index("rubricgate_backfills_at", "at"),
)

# All that may quote a call, kept apart so that dropping it touches no score.
texts = Table(
    "rubricgate_texts",
    metadata,
    _key("id", Text),
    _key("revision", BigInteger),
    _required("at", BigInteger),
    Column("reasons", AnyJson),  # For each attempt, criterion names to rationales.
    Column("content", AnyJson),  # The context, each attempt's output, and any fallback.
    Index("rubricgate_texts_at", "at"),
)


def _among_open(name: str, *columns: str) -> Index:
    is_open = text("resolution IS NULL")
    return Index(name, *columns, "at", "id", sqlite_where=is_open, postgresql_where=is_open)


tickets = Table(
    "rubricgate_tickets",
    metadata,
    _key("id", Text),
    _required("at", BigInteger),
    _required("gate", AnyText),
    _required("kind", Text),
    Column("output_schema", AnyJson),
    Column("resolution", BigInteger),  # The ticket's cursor.
    Column("resolved_at", BigInteger),
    Column("review_action", Text),
    Column("reviewer", AnyText),
    Column("scores", AnyJson),
    Column("note", AnyText),
    Column("edit", AnyJson),
    Column("waits_until", BigInteger),  # Null or past if no caller is waiting for the review.
    Column("claimed_at", BigInteger),
    Column("output_digest", BigInteger),  # Recognises a repeated call, even with no text kept.
    Column("meanwhile", AnyJson),  # What the caller got while the ticket was open.
    Index(
        "rubricgate_tickets_resolved",
        "resolution",
        unique=True,
        sqlite_where=text("resolution IS NOT NULL"),
        postgresql_where=text("resolution IS NOT NULL"),
    ),
    _among_open("rubricgate_tickets_open"),
    _among_open("rubricgate_tickets_open_gate", "gate"),
    _among_open("rubricgate_tickets_open_kind", "kind"),
)

# Finds the open tickets with a tag, however many others wait. Resolving removes a ticket's rows.
open_tags = Table(
    "rubricgate_open_tags",
    metadata,
    _key("id", Text),
    _key("tag", BigInteger),
    _required("at", BigInteger),
    Index("rubricgate_open_tags_tag", "tag", "at", "id"),
)

# One row. Reviews take their cursor under its lock, so they commit in cursor order.
resolutions = Table("rubricgate_resolutions", metadata, _required("latest", BigInteger))

# Filled by triggers on `tickets`. Positions only grow, in the order of commits.
events = Table(
    "rubricgate_events",
    metadata,
    Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    _required("id", Text),
    _required("kind", Text),
    Index("rubricgate_events_id", "id"),
    sqlite_autoincrement=True,
)

# The position of the last event that each follower has handled.
followers = Table(
    "rubricgate_followers", metadata, _key("name", AnyText), _required("position", BigInteger)
)

# Days that have lost calls to a prune. What is left of such a day is no fair sample.
pruned_days = Table(
    "rubricgate_pruned_days",
    metadata,
    _key("gate", AnyText),
    _key("day", BigInteger),  # Its start, in UTC.
    _required("calls", BigInteger),
    _required("pruned_before", BigInteger),
)


_metadata = MetaData()

# What a call spends tokens on, each with its model. An unknown model is "", and its tokens 0.
_PARTS = ("first", "retry", "fallback", "judge")
MODELS = [f"{part}_model" for part in _PARTS]
TOKENS = [f"{part}_{side}_tokens" for part in _PARTS for side in ("input", "output")]
COUNTS = ["delivered", "attempt_count", "metered_attempts", *TOKENS]

# One row for each call that has tags or text, numbered in the order of recording.
search = Table(
    "rubricgate_search",
    _metadata,
    Column("number", BigInteger, primary_key=True),
    Column("id", Text),
    Column("at", BigInteger),
    Column("gate", AnyText),
    Column("words", Text().with_variant(TSVECTOR, "postgresql")),
)

# SQLite's full-text index of `search.words`. PostgreSQL indexes the column itself.
search_words = Table(
    "rubricgate_search_words",
    _metadata,
    Column("rowid", Integer),
    Column("rubricgate_search_words", Text, key="index"),  # What MATCH is applied to.
)

# Sums over the decisions of each UTC hour and day, which triggers keep exact.
summaries = Table(
    "rubricgate_summaries",
    _metadata,
    Column("gate", AnyText),
    Column("span", BigInteger),  # An hour or a day, in microseconds.
    Column("at", BigInteger),  # When the span starts.
    Column("policy", BigInteger),
    Column("revision", BigInteger),
    Column("stage", Text),
    Column("action", Text),
    Column("shadow", Integer),
    Column("retried", Integer),
    Column("statuses", Text),
    Column("first_statuses", Text),
    Column("bin", Integer),  # The score in twentieths, rounded down.
    *(Column(name, AnyText) for name in MODELS),
    Column("calls", BigInteger),
    Column("score", Double),
    Column("first_score", Double),
    *(Column(name, BigInteger) for name in COUNTS),
)

# Who has a ticket open, so that the next reviewer is sent to another.
viewings = Table(
    "rubricgate_viewings",
    _metadata,
    Column("id", Text, primary_key=True),
    Column("viewer", Text),
    Column("until", BigInteger),
)
