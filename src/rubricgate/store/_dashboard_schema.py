"""The tables behind search and the dashboard, as queries see them.

`_migrations/format2_dashboard.py` creates them. They hold nothing that the other tables lack,
except for who is looking at a ticket.
"""

from sqlalchemy import BigInteger, Column, Double, Integer, MetaData, Table, Text
from sqlalchemy.dialects.postgresql import TSVECTOR

from ._schema import AnyText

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
