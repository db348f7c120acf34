"""Which calls to list or count. The dashboard's figures and the lists they open share these."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol

from sqlalchemy import ColumnElement, and_, false, func, or_

from .._encoding import to_micros
from .revisions import Revision

STATUSES = ("passed", "failed", "error", "skipped")
"""A stored string of statuses has the initial of one of these for each criterion."""

Condition = ColumnElement[bool]


class Columns(Protocol):
    """The columns of the summaries by name, or a single decision's values for them."""

    def __getitem__(self, name: str, /) -> ColumnElement[Any]: ...


@dataclass(frozen=True, kw_only=True)
class CallFilter:
    """Conditions that a call must all meet. `None` allows any value.

    Attributes:
        since: The earliest time. `until` is the first time that is too late.
        scored: Whether scoring gave a verdict, with no error in any criterion.
        vetoed: Whether a required criterion failed.
        criterion: A criterion that must have `status`.
        first_attempt: `scored`, `vetoed` and `criterion` are about the first attempt, instead of
            the one that was acted on.
        bin: The score in twentieths, rounded down.
        backfill: The id of a revision that has scored the call again.
        counted_by_risk: Among resolved tickets, keep the audits behind the gate's risk bound.
        text: Words to find in the tags, input and answers, or the start of the call's id.
    """

    gate: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    action: str | None = None
    revision: int | None = None
    stage: str | None = None
    retried: bool | None = None
    shadow: bool | None = None
    scored: bool | None = None
    vetoed: bool | None = None
    criterion: str | None = None
    status: str = "failed"
    first_attempt: bool = False
    bin: int | None = None
    backfill: int | None = None
    counted_by_risk: bool = False
    tags: Mapping[str, Any] = field(default_factory=dict)
    text: str | None = None

    @property
    def period(self) -> tuple[int | None, int | None]:
        """`since` and `until`, as the store spells times."""
        since, until = (None if end is None else to_micros(end) for end in (self.since, self.until))
        return since, until

    @property
    def reveals_scoring(self) -> bool:
        """Whether a match says what the machine thought, which an auditor must not know yet."""
        about_scoring = (self.action, self.scored, self.vetoed, self.criterion, self.bin)
        return any(value is not None for value in about_scoring)


def conditions(
    wanted: CallFilter, columns: Columns, revisions: Sequence[Revision]
) -> Iterator[Condition]:
    """The conditions that the summaries can answer, apart from the gate and the period."""
    for name in ("action", "revision", "stage", "bin", "retried", "shadow"):
        if (value := getattr(wanted, name)) is not None:
            yield columns[name] == (int(value) if isinstance(value, bool) else value)
    statuses = columns["first_statuses" if wanted.first_attempt else "statuses"]
    if wanted.scored is not None:
        yield is_scored(statuses) if wanted.scored else ~is_scored(statuses)
    if wanted.vetoed is not None:
        vetoed = is_vetoed(columns["revision"], statuses, revisions)
        yield vetoed if wanted.vetoed else ~vetoed
    if (criterion := wanted.criterion) is not None:
        places = [(each, criterion) for each in revisions if criterion in each.places]
        yield _has_status(columns["revision"], statuses, places, wanted.status)


def within(wanted: CallFilter, columns: Columns) -> Iterator[Condition]:
    """The conditions on the gate and the period."""
    since, until = wanted.period
    if wanted.gate is not None:
        yield columns["gate"] == wanted.gate
    if since is not None:
        yield columns["at"] >= since
    if until is not None:
        yield columns["at"] < until


def is_scored(statuses: ColumnElement[str]) -> Condition:
    """A criterion that was skipped because the outcome was settled leaves a call scored."""
    return and_(func.replace(statuses, "e", "") == statuses, func.replace(statuses, "s", "") != "")


def is_vetoed(
    revision: ColumnElement[int], statuses: ColumnElement[str], revisions: Sequence[Revision]
) -> Condition:
    """Whether a criterion that the call's own revision requires has failed."""
    required = [(each, name) for each in revisions for name in each.required]
    return _has_status(revision, statuses, required, "failed")


def _has_status(
    revision: ColumnElement[int],
    statuses: ColumnElement[str],
    criteria: Sequence[tuple[Revision, str]],
    status: str,
) -> Condition:
    by_place: dict[int, list[int]] = {}
    for each, name in criteria:
        by_place.setdefault(each.places[name], []).append(each.id)
    tests = (
        and_(revision.in_(ids), func.substr(statuses, place + 1, 1) == status[0])
        for place, ids in by_place.items()
    )
    return or_(false(), *tests)
