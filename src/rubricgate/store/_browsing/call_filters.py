"""Which calls to list or count: by gate, revision, outcome, tag or words.

The dashboard's figures and the lists that they open share these conditions.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    Text,
    and_,
    cast,
    exists,
    false,
    func,
    literal,
    or_,
    select,
    type_coerce,
)
from sqlalchemy.dialects.postgresql import TSQUERY

from .._encoding import as_key, from_micros, to_micros
from .._errors import NotFound
from .._schema import decisions, policies, revisions, search, search_words
from .._search import Term, tag_word, terms_in
from .._store import Store, queries_of


class Policy(NamedTuple):
    """How a gate acted on scores, from the first call that it did so."""

    id: int
    since: datetime
    description: dict[str, Any]

    @property
    def routing(self) -> list[Any]:
        """The parts that decide what happens to an answer."""
        return [self.description[name] for name in ("bands", "on_fail", "on_error")]


class Revision(NamedTuple):
    """A rubric as it was at one time. It has no `policies` if only a backfill has used it."""

    id: int
    version: int | str
    label: str
    fingerprint: str
    criteria: list[dict[str, Any]]
    policies: list[Policy]

    @property
    def places(self) -> dict[str, int]:
        """Each criterion's place in a string of statuses, counted from 0."""
        names = sorted(criterion["name"] for criterion in self.criteria)
        return {name: place for place, name in enumerate(names)}

    @property
    def required(self) -> list[str]:
        """The names of the criteria whose failure vetoes an answer."""
        return [criterion["name"] for criterion in self.criteria if criterion["required"]]


def gate_revisions(store: Store, gate: str | None, others: Collection[int] = ()) -> list[Revision]:
    """The revisions that a gate (or any) has used, oldest first, and then those of `others`."""
    with queries_of(store).read() as connection:
        return read_revisions(connection, gate, others)


def definition_of_call(store: Store, id: str) -> dict[str, Any]:
    """The rubric that scored a stored call."""
    query = select(revisions.c.definition).where(decisions.c.revision == revisions.c.id)
    with queries_of(store).read() as connection:
        definition: dict[str, Any] | None = connection.scalar(query.where(decisions.c.id == id))
    if definition is None:
        raise NotFound("decision", id)
    return definition


def read_revisions(
    connection: Connection, gate: str | None, others: Collection[int] = ()
) -> list[Revision]:
    """Like `gate_revisions`, on an open connection."""
    query = select(policies).order_by(policies.c.first_seen)
    used = defaultdict(list)
    for row in connection.execute(query if gate is None else query.where(policies.c.gate == gate)):
        used[row.revision].append(Policy(row.id, from_micros(row.first_seen), row.description))
    ids = [*used, *sorted(set(others) - used.keys())]
    stored = {row.id: row for row in connection.execute(select(revisions))}
    rows = [stored[id] for id in ids if id in stored]
    versions = Counter(row.version for row in rows)
    found = []
    for row in rows:
        label = f"v{row.version}" if isinstance(row.version, int) else row.version
        if versions[row.version] > 1:  # The rubric changed, and its version did not.
            label += f" ({row.fingerprint[:6]})"
        criteria = row.definition["criteria"]
        found.append(Revision(row.id, row.version, label, row.fingerprint, criteria, used[row.id]))
    return found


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


_ID_PREFIX = re.compile("[0-9a-f]{8,32}")
_MOST_TERMS = 64


class Search(NamedTuple):
    """A filter's text and tags, as the database is asked for them.

    Attributes:
        on_decisions: Conditions on the decisions table.
        terms: What the call's row in the index must hold. With none, the index is not needed.
    """

    on_decisions: list[Condition]
    terms: list[Term]


class Matches(NamedTuple):
    """The rows of `search` that hold some terms.

    Attributes:
        source: What to select from, with `condition`, to go through the matches.
        number: Orders the matches without a sort.
        of_one_row: The test of a row of `search` that a query has reached some other way.
    """

    source: FromClause
    condition: Condition
    number: ColumnElement[Any]
    of_one_row: Condition


def search_for(connection: Connection, wanted: CallFilter) -> Search:
    """Read the filter's text as an id if some call's id starts so, and otherwise as words."""
    tags = [Term(tag_word(name, value)) for name, value in wanted.tags.items()]
    if not (text := (wanted.text or "").strip().lower()):
        return Search([], tags)
    if _ID_PREFIX.fullmatch(text) and connection.scalar(select(exists().where(_id_starts(text)))):
        return Search([_id_starts(text)], tags)
    words = terms_in(text)[:_MOST_TERMS]
    return Search([] if words else [false()], tags + words)


def gate_of_call(store: Store, id: str) -> str | None:
    """The gate of the call with exactly this id, if there is one."""
    with queries_of(store).read() as connection:
        query = select(decisions.c.gate).where(decisions.c.id == as_key(id.lower()))
        gate: str | None = connection.scalar(query)
    return gate


def _id_starts(prefix: str) -> Condition:
    return and_(decisions.c.id >= prefix, decisions.c.id < f"{prefix}g")


def matches(connection: Connection, terms: list[Term]) -> Matches:
    """Terms hold only letters, digits and underscores, so they need no escaping."""
    if connection.dialect.name == "sqlite":
        query = " ".join(f'"{term.word}"{"*" * term.is_prefix}' for term in terms)
        source = search_words.join(search, search.c.number == search_words.c.rowid)
        condition, number = search_words.c.index.match(query), search_words.c.rowid
        # SQLite's index cannot test one row without listing every match, so its words are read.
        words = literal(" ") + type_coerce(search.c.words, Text) + " "
        spelled = (f" {term.word}{'' if term.is_prefix else ' '}" for term in terms)
        of_one_row = and_(*(func.instr(words, word) > 0 for word in spelled))
        return Matches(source, condition, number, of_one_row)
    query = " & ".join(f"'{term.word}'{':*' * term.is_prefix}" for term in terms)
    condition = search.c.words.bool_op("@@")(cast(query, TSQUERY))
    return Matches(search, condition, search.c.number, condition)
