"""The tables as queries see them, and how Python's values are encoded in them.

Only a migration creates or changes a table. Times are microseconds since 1970 and flags are 0 or 1,
so that both databases bucket and sum them alike. A plain call is one row of `decisions`; all else
is written only where there is need.
"""

import hashlib
import json
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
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

from .._base.values import to_plain

MAX_NAME_LENGTH = 200
"""An index holds this many characters of a conversation's or a tool's name."""

MICROSECOND = timedelta(microseconds=1)
HOUR = 3_600_000_000
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ESCAPED = "\x1a"
_UNSTORABLE = re.compile("[\0\x1a\ud800-\udfff]")
_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_ascii_json = json.JSONEncoder(separators=(",", ":")).encode


def escape(text: str) -> str:
    """Ordinary text as it is. Databases refuse NUL and surrogates, so such text is escaped."""
    if text.isascii() and "\0" not in text and _ESCAPED not in text:
        return text
    return _ESCAPED + text.encode("unicode_escape").decode() if _UNSTORABLE.search(text) else text


def unescape(stored: str) -> str:
    return stored[1:].encode().decode("unicode_escape") if stored[:1] == _ESCAPED else stored


def dump(plain: Any) -> str:
    return escape(_json(plain))


def load(stored: str) -> Any:
    return json.loads(unescape(stored))


def key_of(*parts: Any) -> int:
    """A 63-bit key that is the same in every process, without asking the database."""
    return int.from_bytes(hashlib.sha256(_ascii_json(parts).encode()).digest()[:8]) >> 1


def dump_tags(tags: Mapping[str, Any]) -> str:
    """A JSON object with each tag on a line of its own, so that a substring finds it exactly."""
    lines = [_tag_line(name, _ascii_json(to_plain(value))) for name, value in tags.items()]
    return "{" + ",".join(lines) + "}"


def tag_text(value: Any) -> str:
    """Tags are compared as text, since a command line or a URL cannot tell 7 from "7"."""
    plain = to_plain(value)
    return plain if isinstance(plain, str) else _ascii_json(plain)


def tag_spellings(name: str, value: Any) -> list[str]:
    """The lines of `dump_tags` that count as this tag."""
    text = tag_text(value)
    is_bare = text.isascii() and text.isprintable() and not text.startswith('"')
    return [_tag_line(name, form) for form in [_ascii_json(text), *([text] if is_bare else [])]]


def _tag_line(name: str, value: str) -> str:
    return f"\n{_ascii_json(str(name))}:{value}\n"


def to_micros(moment: datetime) -> int:
    """Microseconds since 1970. A time without a zone is local, as elsewhere in Python."""
    if not isinstance(moment, datetime):
        raise TypeError(f"a time must be a datetime, not {type(moment).__name__}")
    return (moment.astimezone(UTC) - _EPOCH) // MICROSECOND


def from_micros(micros: int) -> datetime:
    return _EPOCH + micros * MICROSECOND


def now() -> int:
    return time.time_ns() // 1000


def as_key(id: str) -> str:
    """Text that no id has, such as NUL, would be an error to the database instead of a miss."""
    if not isinstance(id, str):
        raise TypeError(f"an id is text, as in ticket.id, not {type(id).__name__}")
    return id if id.isascii() and id.isprintable() else ""


def tag_key(name: str, value: Any) -> int:
    return key_of(str(name), tag_text(value))


def conversation_name(tag: Any) -> str:
    """The tag `conversation` as the column of that name has it."""
    return tag_text(tag)[:MAX_NAME_LENGTH]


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


def _partial_index(name: str, where: str, *columns: str, unique: bool = False) -> Index:
    only = text(where)
    return Index(
        f"rubricgate_{name}", *columns, unique=unique, sqlite_where=only, postgresql_where=only
    )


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
        _required("first_statuses", Text),  # Each status by its initial: p, f, e, s or n.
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


# What a call spends tokens on, each with its model. In summaries an unknown model is "".
_PARTS = ("first", "retry", "fallback", "judge")
MODELS = [f"{part}_model" for part in _PARTS]
TOKENS = [f"{part}_{side}_tokens" for part in _PARTS for side in ("input", "output")]
# The input tokens that were read from, or written to, a provider's prompt cache.
CACHE_TOKENS = [
    f"{part}_{kind}_tokens" for part in _PARTS for kind in ("cache_read", "cache_write")
]
COUNTS = ["delivered", "attempt_count", "metered_attempts", *TOKENS, *CACHE_TOKENS]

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
    # From here on, format 3. A replayed call has `shadow` set too.
    Column("replayed", SmallInteger, nullable=False, server_default=text("0")),
    Column("conversation", AnyText),  # The tag of that name, as text.
    *(Column(name, BigInteger) for name in CACHE_TOKENS),
    Index("rubricgate_decisions_at", "at"),
    Index("rubricgate_decisions_gate", "gate", "at"),
    _partial_index("decisions_audited", "audited = 1", "gate", "at"),
    # With `gate`, so that SQLite prefers it to the gate's own index.
    _partial_index("decisions_conversation", "conversation IS NOT NULL", "conversation", "gate"),
    _partial_index("decisions_key", "call_key IS NOT NULL", "call_key", "gate", "stage"),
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
    Column("statuses", Text),  # Null before format 3, as is `vetoed`.
    Column("vetoed", SmallInteger),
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

# The long lists of a context, such as its messages. Each item points to the one before, so the
# calls of a conversation share what they have in common. `node` is a hash of the list so far.
list_items = Table(
    "rubricgate_list_items",
    metadata,
    _key("node", Text),
    Column("parent", Text),
    _required("item", Text),
    Index("rubricgate_list_items_parent", "parent"),
)

# The last node of each list of a call. A prune deletes the items that no call reaches.
list_uses = Table(
    "rubricgate_list_uses",
    metadata,
    _key("id", Text),
    _key("node", Text),
    Index("rubricgate_list_uses_node", "node"),
)

tickets = Table(
    "rubricgate_tickets",
    metadata,
    _key("id", Text),
    _required("at", BigInteger),
    _required("gate", AnyText),
    _required("kind", Text),
    Column("output_schema", AnyJson),
    Column("resolution", BigInteger),  # The cursor. Null while the ticket is open.
    Column("resolved_at", BigInteger),
    Column("review_action", Text),  # Null too if the ticket was closed without a review.
    Column("reviewer", AnyText),
    Column("scores", AnyJson),
    Column("note", AnyText),
    Column("edit", AnyJson),
    Column("waits_until", BigInteger),  # Null or past if no caller is waiting for the review.
    Column("claimed_at", BigInteger),
    Column("output_digest", BigInteger),  # Recognises a repeated call, even with no text kept.
    Column("meanwhile", AnyJson),  # What the caller got while the ticket was open.
    # From here on, format 3.
    Column("expires_at", BigInteger),
    Column("closes_at", BigInteger),  # The same, but null once the ticket can no longer expire.
    Column("seen_at", BigInteger),  # The waiting caller's last heartbeat.
    Column("about", Text),  # "fallback" if an audit shows a fallback's answer, and not the draft.
    # The output as it was, if `scrub` changed it. Erased once no approval can deliver it.
    Column("unscrubbed", AnyJson),
    Column("message", AnyText),  # The reviewer's words for the model.
    Column("closed_as", Text),  # "expired" or "withdrawn".
    Column("closed_at", BigInteger),
    Column("gave_up_at", BigInteger),  # When the caller stopped waiting, with no review.
    Column("collected_at", BigInteger),  # When a gate handed the review to a caller.
    Column("reopenings", AnyJson),  # Each review that the application refused, and why.
    _partial_index("tickets_resolved", "resolution IS NOT NULL", "resolution", unique=True),
    _partial_index("tickets_resolved_at", "resolved_at IS NOT NULL", "resolved_at"),
    _partial_index("tickets_open", "resolution IS NULL", "at", "id"),
    _partial_index("tickets_open_gate", "resolution IS NULL", "gate", "at", "id"),
    _partial_index("tickets_open_kind", "resolution IS NULL", "kind", "at", "id"),
    _partial_index("tickets_closes_at", "closes_at IS NOT NULL", "closes_at"),
    Index("rubricgate_tickets_gate", "gate", "at"),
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

# Days that have lost calls to a prune. What is left of such a day is a biased sample.
pruned_days = Table(
    "rubricgate_pruned_days",
    metadata,
    _key("gate", AnyText),
    _key("day", BigInteger),  # Its start, in UTC.
    _required("calls", BigInteger),
    _required("pruned_before", BigInteger),
)


# What drift alarms compare with, saved before a prune deletes the calls that it came from.
baselines = Table(
    "rubricgate_baselines",
    metadata,
    _key("gate", AnyText),
    _key("stage", Text),
    _key("mode", Text),
    _key("revision", BigInteger),
    Column("calls", AnyJson),
    Column("rulings", AnyJson),
)

# The tables below are created with each database's own SQL, so only their columns are described.
_metadata = MetaData()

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
    Column("mode", Text),
    Column("tool", AnyText),  # "" at the stages that have none.
    Column("action", Text),
    Column("shadow", Integer),
    Column("retried", Integer),
    Column("statuses", Text),
    Column("first_statuses", Text),
    Column("vetoed", Integer),
    Column("first_vetoed", Integer),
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
