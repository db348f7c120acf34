"""Which calls to list or count. A figure and the list that it opens use the same filter."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    case,
    cast,
    false,
    func,
    literal_column,
    or_,
    select,
)

from .._reader import criterion_names
from .._schema import (
    COUNTS,
    MAX_NAME_LENGTH,
    MODELS,
    decisions,
    from_micros,
    revisions,
    summaries,
    tickets,
    to_micros,
)

Condition: TypeAlias = ColumnElement[bool]

MODES = ("live", "shadow", "replayed")

CRITERION_STATUSES = ("passed", "failed", "error", "skipped")
"""A stored string of statuses has the initial of one of these for each criterion."""

BINS = 20
"""Scores fall in this many equal bins, and full marks in one more."""


@dataclass(frozen=True, kw_only=True)
class CallFilter:
    """Conditions that a call must all meet. `None` allows any value, and a tuple any of several.

    Attributes:
        since: The earliest time. `until` is the first time that is too late.
        rubric: The name of the rubric that scored the call.
        stopped: Whether the action was any but `accept`.
        scored: Whether the call has a score, with no error in any criterion.
        vetoed: Whether a required criterion failed.
        criterion: A criterion that must have `status`.
        first_attempt: `scored`, `vetoed` and `criterion` are about the first attempt, instead of
            the one that was acted on.
        bin: The score in twentieths, rounded down.
        backfill: The id of a revision that has scored the call again. `scored`, `vetoed` and
            `criterion` are then about its scores of the first attempt.
        text: Words to find in the tags, input and answers, a tag as `name=value`, the caller's
            own id for the call, or the start of the call's id.
        kind: The kind of ticket. This and the rest apply only to lists of tickets.
        reviewer: Who reviewed it. `ruling` is their action, or `bad` for any but approval.
        by_call_time: The period of closed tickets is that of their calls, and not of their reviews.
        counted_by_risk: Among closed tickets, keep the audits behind the risk bound.
    """

    gate: str | None = None
    stage: str | None = None
    mode: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    rubric: str | None = None
    revision: int | tuple[int, ...] | None = None
    policy: int | tuple[int, ...] | None = None
    tool: str | None = None
    action: str | None = None
    stopped: bool | None = None
    retried: bool | None = None
    scored: bool | None = None
    vetoed: bool | None = None
    criterion: str | None = None
    status: str = "failed"
    first_attempt: bool = False
    bin: int | None = None
    backfill: int | None = None
    tags: Mapping[str, Any] = field(default_factory=dict)
    text: str | None = None
    kind: str | None = None
    reviewer: str | None = None
    ruling: str | None = None
    by_call_time: bool = False
    counted_by_risk: bool = False

    @property
    def reveals_scoring(self) -> bool:
        """Whether a match gives away the gate's scores, which an auditor must not know yet."""
        scoring = (self.scored, self.vetoed, self.criterion, self.bin, self.backfill)
        return any(value is not None for value in (self.action, self.stopped, *scoring))

    def clipped(self, start: int | None = None, end: int | None = None) -> Self:
        """The part of the period from `start` to just before `end`, in microseconds."""
        since, until = self.since, self.until
        if start is not None and (since is None or to_micros(since) < start):
            since = from_micros(start)
        if end is not None and (until is None or end < to_micros(until)):
            until = from_micros(end)
        return replace(self, since=since, until=until)


class Deployment(NamedTuple):
    """One gate at one stage, in the mode `live`, `shadow` or `replayed`."""

    gate: str
    stage: str
    mode: str

    def calls(self, **more: Any) -> CallFilter:
        """The filter for its calls, with any further conditions."""
        return CallFilter(gate=self.gate, stage=self.stage, mode=self.mode, **more)

    def __str__(self) -> str:
        notes = [part for part in (self.stage, self.mode) if part not in ("output", "live")]
        return f"{self.gate} ({', '.join(notes)})" if notes else self.gate


class Columns(Protocol):
    """A table's columns by name."""

    def __getitem__(self, name: str, /) -> ColumnElement[Any]: ...


def as_flag(condition: Condition) -> ColumnElement[int]:
    return case((condition, 1), else_=0)


def has_score(statuses: ColumnElement[str]) -> Condition:
    """No criterion had an error. One that was skipped is fine, unless all were."""
    has_no_error = func.replace(statuses, "e", "") == statuses
    ran = func.replace(func.replace(statuses, "s", ""), "n", "")
    return has_no_error & ((ran != "") | (func.replace(statuses, "s", "") == statuses))


def _with_derived(row: Mapping[str, ColumnElement[Any]]) -> dict[str, ColumnElement[Any]]:
    # Format 1 has no column `delivered`, but the action tells in all cases except an escalation.
    is_answered = or_(row["shadow"] == 1, row["action"].in_(["accept", "fallback"]))
    return {
        **row,
        "score": row["score"] * (1 - row["vetoed"]),  # A vetoed attempt counts as 0.
        "first_score": row["first_score"] * (1 - row["first_vetoed"]),
        "scored": as_flag(has_score(row["statuses"])),
        "first_scored": as_flag(has_score(row["first_statuses"])),
        "partly_skipped": as_flag(row["first_statuses"].contains("s")),
        "delivered": case((is_answered, row["calls"]), else_=row["delivered"]),
    }


_WHOLE = 10**12  # In whole numbers, a score on an edge is in the same bin in both databases.
_call = decisions.c

SUMMARY = _with_derived(dict(summaries.c.items()))
"""The columns of the summaries, and those that follow from them."""

CALL = _with_derived(
    {
        **dict(_call.items()),
        "mode": case(
            (_call.replayed == 1, "replayed"), (_call.shadow == 1, "shadow"), else_="live"
        ),
        "tool": func.substr(
            func.coalesce(_call.tool, ""), 1, MAX_NAME_LENGTH, type_=_call.tool.type
        ),
        # Format 1 recorded a veto for the first attempt only.
        "vetoed": func.coalesce(_call.vetoed, as_flag(_call.attempt == 1) * _call.first_vetoed),
        "retried": as_flag(_call.attempt_count > 1),
        "statuses": func.coalesce(_call.statuses, _call.first_statuses),
        "bin": cast(func.round(_call.score * _WHOLE), BigInteger) // (_WHOLE // BINS),
        "calls": literal_column("1", BigInteger),
        **{name: func.coalesce(_call[name], "") for name in MODELS},
        **{name: func.coalesce(_call[name], 0) for name in COUNTS},
    }
)
"""The same columns for one call, as the triggers that keep the summaries compute them."""

IS_AUDITED = _call.audited == literal_column("1")  # Spelled as in its partial index.
IS_DELIVERED = or_(
    _call.action == "accept", _call.from_fallback == 1, tickets.c.about == "fallback"
)
"""The call's ticket shows an output that the gate let through with no person's review."""


def within(wanted: CallFilter, row: Columns) -> Iterator[Condition]:
    """The conditions on the gate and the period, which most tables can answer."""
    if wanted.gate is not None:
        yield row["gate"] == wanted.gate
    if wanted.since is not None:
        yield row["at"] >= to_micros(wanted.since)
    if wanted.until is not None:
        yield row["at"] < to_micros(wanted.until)


def conditions(wanted: CallFilter, row: Columns = CALL) -> Iterator[Condition]:
    """The conditions on a call or a summary, except those of `within` and `score_conditions`."""
    for name in ("stage", "revision", "policy", "tool", "action", "retried", "bin"):
        if isinstance(value := getattr(wanted, name), tuple):
            yield row[name].in_(value)
        elif value is not None:
            yield row[name] == (int(value) if isinstance(value, bool) else value)
    if wanted.mode is not None:  # PostgreSQL guesses that few rows match the CASE of `mode`.
        yield row["shadow"] == 0 if wanted.mode == "live" else row["mode"] == wanted.mode
    if wanted.rubric is not None:
        yield row["revision"].in_(select(revisions.c.id).where(revisions.c.name == wanted.rubric))
    if wanted.stopped is not None:
        yield row["action"] != "accept" if wanted.stopped else row["action"] == "accept"


def matching(wanted: CallFilter) -> list[Condition]:
    """All the conditions on the decisions table, for a filter with none on scores or text."""
    return [*within(wanted, CALL), *conditions(wanted)]


def score_conditions(
    connection: Connection, wanted: CallFilter, row: Columns
) -> Iterator[Condition]:
    """The conditions on how scoring went, for a call, a summary or a backfill."""
    prefix = "first_" if wanted.first_attempt or wanted.backfill is not None else ""
    statuses = row[f"{prefix}statuses"]
    if wanted.scored is not None:
        yield has_score(statuses) if wanted.scored else ~has_score(statuses)
    if wanted.vetoed is not None:
        yield row[f"{prefix}vetoed"] == int(wanted.vetoed)
    if wanted.criterion is not None:
        by_place = defaultdict(list)
        for id, definition in connection.execute(select(revisions.c.id, revisions.c.definition)):
            if wanted.criterion in (names := criterion_names(definition)):
                by_place[names.index(wanted.criterion)].append(id)
        tests = (
            row["revision"].in_(ids) & (func.substr(statuses, place + 1, 1) == wanted.status[0])
            for place, ids in by_place.items()
        )
        yield or_(false(), *tests)
