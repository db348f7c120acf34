"""What the lists of decisions and of tickets share."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, exists

from .._reading.history import LIVE
from .._reading.records import StoredDecision
from .._schema import backfills, decisions
from .._store import Store, queries_of
from .._summaries import CALL_COLUMNS
from .filters import CallFilter, Condition, conditions, is_scored
from .revisions import Revision

MOST_COUNTED = 10_000
"""Where matches have to be counted one by one, counting stops past this many."""

_call = decisions.c


class Listing(NamedTuple):
    """One page of a list.

    Attributes:
        total: How many calls match, on all pages. Unless `is_exact`, there are even more.
        hidden: How many of those are left out, since listing them would sway their audit.
    """

    calls: list[StoredDecision]
    has_more: bool
    total: int
    is_exact: bool = True
    hidden: int = 0


def call_conditions(wanted: CallFilter, revisions: Sequence[Revision]) -> Iterator[Condition]:
    """The conditions on a decision, apart from its gate, time, tags and text."""
    yield from conditions(wanted, CALL_COLUMNS, revisions)
    if wanted.backfill is not None:
        rescored = backfills.c
        is_same = (rescored.id == _call.id) & (rescored.revision == wanted.backfill)
        yield exists().where(is_same, is_scored(rescored.first_statuses))


def counted_page(
    connection: Connection, everything: Select[Any], rest: Select[Any] | None, limit: int
) -> tuple[list[str], int, bool]:
    """The first ids of `rest`, or else of `everything`, so that a first page costs one query.

    Then the number of rows in `everything`, up to `MOST_COUNTED`, and whether that is all.
    """
    ids = list(connection.scalars(everything.limit(MOST_COUNTED + 1)))
    page = ids[:limit] if rest is None else list(connection.scalars(rest.limit(limit)))
    return page, min(len(ids), MOST_COUNTED), len(ids) <= MOST_COUNTED


def fetch_calls(store: Store, ids: Sequence[str]) -> list[StoredDecision]:
    """The calls with these ids, in this order."""
    found = {
        call.id: call for call in queries_of(store).reader.fetch(LIVE.where(_call.id.in_(ids)))
    }
    return [found[id] for id in ids if id in found]
