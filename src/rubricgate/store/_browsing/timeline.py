"""The stretch of time that a gate's charts cover, and its slots."""

from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from .._encoding import from_micros, to_micros
from .._schema import decisions, policies, pruned_days
from .._store import Store, queries_of
from .._summaries import HOUR, facts

MICROSECOND = timedelta(microseconds=1)

_MOST_SHORT_SLOTS = 32
_MOST_SLOTS = 120
_MOST_CALLS_READ = 20_000  # For slots under an hour, which the summaries cannot give.
_STEPS = [
    *(timedelta(seconds=count) for count in (1, 5, 15)),
    *(timedelta(minutes=count) for count in (1, 5, 15)),
    *(timedelta(hours=count) for count in (1, 3, 6)),
    *(timedelta(days=count) for count in (1, 7, 30, 365)),
]


class Timeline(NamedTuple):
    """A period of one gate.

    Attributes:
        start: Where the charts begin: the period's start, or else the gate's first call.
        since: Where the figures begin. It is later than `start` if calls have been pruned.
        until: The first moment past the period.
        step: The width of a slot. Slots start at multiples of it since 1970.
        pruned_before: Calls older than this have been deleted, apart from some with tickets.
        went_live: When live calls followed calls in shadow mode.
    """

    gate: str
    start: datetime
    since: datetime
    until: datetime
    step: timedelta
    pruned_before: datetime | None
    went_live: list[datetime]

    def bounds(self, slot: datetime) -> tuple[datetime, datetime]:
        """The part of a slot that lies in the period."""
        return max(slot, self.since), min(slot + self.step, self.until)


def timeline_of(store: Store, gate: str, since: datetime | None, until: datetime) -> Timeline:
    """The timeline from `since`, or from the gate's first call, to just before `until`."""
    with queries_of(store).read() as connection:
        cut = select(func.max(pruned_days.c.pruned_before)).where(pruned_days.c.gate == gate)
        pruned = connection.scalar(cut)
        pruned_before = None if pruned is None else from_micros(pruned)
        first = _first_call(connection, gate) or until
        start = min(first if since is None else max(since, first), until)
        since = min(max(start, pruned_before or start), until)
        period = to_micros(since), to_micros(until)
        step = _step(until - start, is_busy=_calls(connection, gate, *period) > _MOST_CALLS_READ)
        went_live = _went_live(connection, gate, *period)
    return Timeline(gate, start, since, until, step, pruned_before, went_live)


def _first_call(connection: Connection, gate: str) -> datetime | None:
    seen = connection.scalar(select(func.min(policies.c.first_seen)).where(policies.c.gate == gate))
    if seen is None:
        return None
    # Another process may have written an earlier call later.
    earlier = facts(connection, gate, None, seen).c
    return from_micros(connection.scalar(select(func.min(earlier.at))) or seen)


def _calls(connection: Connection, gate: str, since: int, until: int) -> int:
    rows = facts(connection, gate, since, until).c
    return int(connection.scalar(select(func.sum(rows.calls))) or 0)


def _step(length: timedelta, *, is_busy: bool) -> timedelta:
    for step in _STEPS:
        most = _MOST_SHORT_SLOTS if step < timedelta(days=1) else _MOST_SLOTS
        if length <= step * most and not (is_busy and step < timedelta(hours=1)):
            break
    return step


def _went_live(connection: Connection, gate: str, since: int, until: int) -> list[datetime]:
    """Each first live call after a spell of shadow calls."""
    days = facts(connection, gate, since, until).c
    if not connection.scalar(select(func.sum(days.calls)).where(days.shadow == 1)):
        return []
    rows = facts(connection, gate, since, until, step=HOUR).c
    hour = (rows.at - rows.at % HOUR).label("hour")
    query = select(hour, func.min(rows.shadow), func.max(rows.shadow)).where(rows.calls > 0)
    found, was_shadow = [], None
    for start, all_shadow, any_shadow in connection.execute(
        query.group_by(hour).order_by(hour)
    ).all():
        if not all_shadow and (was_shadow or (was_shadow is None and any_shadow)):
            period = max(start, since), min(start + HOUR, until)
            live = _first_in_mode(connection, gate, *period, shadow=0)
            if was_shadow or _first_in_mode(connection, gate, *period, shadow=1) < live:
                found.append(from_micros(live))
        was_shadow = bool(all_shadow)
    return found


def _first_in_mode(connection: Connection, gate: str, since: int, until: int, shadow: int) -> int:
    call = decisions.c
    query = select(call.at).where(call.gate == gate, call.shadow == shadow)
    query = query.where(call.at >= since, call.at < until).order_by(call.at).limit(1)
    return connection.scalar(query) or until
