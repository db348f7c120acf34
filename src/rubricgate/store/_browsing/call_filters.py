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
    Subquery,
    Text,
    and_,
    cast,
    false,
    func,
    literal,
    or_,
    select,
    type_coerce,
)
from sqlalchemy.dialects.postgresql import TSQUERY

from .._database import in_chunks
from .._schema import decisions, from_micros, policies, revisions, search, search_words, to_micros
from .._search import Term, tag_word, terms_in
from .._store import Store, queries_of
from .._summaries import DAY, facts

STATUSES = ("passed", "failed", "error", "skipped")
"""A stored string of statuses has the initial of one of these for each criterion."""

Condition = ColumnElement[bool]

_ID_PREFIX = re.compile("[0-9a-f]{8,32}")
_TAG = re.compile(r"(?<!\S)([\w.-]+)=(\S+)")
_MOST_TERMS = 64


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
    name: str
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


def definitions_of(store: Store, ids: Collection[str]) -> dict[str, dict[str, Any]]:
    """The rubric that scored each of these calls, by the call's id."""
    used = select(decisions.c.id, decisions.c.revision)
    with queries_of(store).read() as connection:
        calls = {
            id: revision
            for chunk in in_chunks(list(ids))
            for id, revision in connection.execute(used.where(decisions.c.id.in_(chunk)))
        }
        query = select(revisions).where(revisions.c.id.in_(set(calls.values())))
        known = {row.id: row.definition for row in connection.execute(query)}
    return {id: known[revision] for id, revision in calls.items() if revision in known}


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
    versions = Counter((row.name, row.version) for row in rows)
    found = []
    for row in rows:
        label = f"v{row.version}" if isinstance(row.version, int) else row.version
        if versions[row.name, row.version] > 1:  # The rubric changed, and its version did not.
            label += f" ({row.fingerprint[:6]})"
        criteria = row.definition["criteria"]
        found.append(Revision(row.id, row.name, label, row.fingerprint, criteria, used[row.id]))
    return found


class Columns(Protocol):
    """The columns of the summaries by name, or a single decision's values for them."""

    def __getitem__(self, name: str, /) -> ColumnElement[Any]: ...


@dataclass(frozen=True, kw_only=True)
class CallFilter:
    """Conditions that a call must all meet. `None` allows any value.

    Attributes:
        since: The earliest time. `until` is the first time that is too late.
        mode: `live`, `shadow` or `replayed`.
        stopped: Whether the action was any but `accept`.
        scored: Whether scoring gave a verdict, with no error in any criterion.
        vetoed: Whether a required criterion failed.
        criterion: A criterion that must have `status`.
        first_attempt: `scored`, `vetoed` and `criterion` are about the first attempt, instead of
            the one that was acted on.
        bin: The score in twentieths, rounded down.
        backfill: The id of a revision that has scored the call again. `scored`, `vetoed` and
            `criterion` are then about its scores of the first attempt.
        text: Words to find in the tags, input and answers, a tag as `name=value`, the caller's
            own id for the call, or the start of the call's id.
        reviewer: Who reviewed a ticket. `ruling` is their action, or `bad` for any but approval.
        by_call_time: The period of closed tickets is that of their calls, and not of their reviews.
        counted_by_risk: Among closed tickets, keep the audits behind the risk bound.
    """

    gate: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    action: str | None = None
    stopped: bool | None = None
    revision: int | None = None
    stage: str | None = None
    mode: str | None = None
    tool: str | None = None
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
    reviewer: str | None = None
    ruling: str | None = None
    by_call_time: bool = False
    counted_by_risk: bool = False

    @property
    def period(self) -> tuple[int | None, int | None]:
        """`since` and `until`, as the store spells times."""
        since, until = (None if end is None else to_micros(end) for end in (self.since, self.until))
        return since, until

    @property
    def reveals_scoring(self) -> bool:
        """Whether a match says what the machine thought, which an auditor must not know yet."""
        scoring = (self.scored, self.vetoed, self.criterion, self.bin, self.backfill)
        return any(value is not None for value in (self.action, self.stopped, *scoring))


def conditions(
    wanted: CallFilter, columns: Columns, revisions: Sequence[Revision]
) -> Iterator[Condition]:
    """The conditions that the summaries can answer, apart from the gate and the period."""
    for name in ("action", "revision", "stage", "tool", "bin", "retried"):
        if (value := getattr(wanted, name)) is not None:
            yield columns[name] == (int(value) if isinstance(value, bool) else value)
    if wanted.mode is not None:  # PostgreSQL plans better with a plain column than with `mode`.
        yield columns["shadow"] == 0 if wanted.mode == "live" else columns["mode"] == wanted.mode
    if wanted.stopped is not None:
        is_accepted = columns["action"] == "accept"
        yield ~is_accepted if wanted.stopped else is_accepted
    if wanted.backfill is None:
        yield from score_conditions(wanted, columns, revisions)


def score_conditions(
    wanted: CallFilter, columns: Columns, revisions: Sequence[Revision]
) -> Iterator[Condition]:
    """The conditions on how scoring went, for the summaries, a decision or its backfill."""
    prefix = "first_" if wanted.first_attempt or wanted.backfill is not None else ""
    statuses = columns[f"{prefix}statuses"]
    if wanted.scored is not None:
        yield is_scored(statuses) if wanted.scored else ~is_scored(statuses)
    if wanted.vetoed is not None:
        yield columns[f"{prefix}vetoed"] == int(wanted.vetoed)
    if (name := wanted.criterion) is not None:
        by_place = defaultdict(list)
        for each in revisions:
            if name in each.places:
                by_place[each.places[name]].append(each.id)
        initial = wanted.status[0]
        tests = (
            columns["revision"].in_(ids) & (func.substr(statuses, place + 1, 1) == initial)
            for place, ids in by_place.items()
        )
        yield or_(false(), *tests)


def summed(connection: Connection, wanted: CallFilter, step: int = DAY) -> Subquery:
    """The rows of `facts` that add up to the calls that pass a filter with no text or tags."""
    rows = facts(connection, wanted.gate, *wanted.period, step=step)
    known = read_revisions(connection, wanted.gate) if wanted.criterion else []
    return select(rows).where(*conditions(wanted, rows.c, known)).subquery()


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
    has_no_error = func.replace(statuses, "e", "") == statuses
    ran = func.replace(func.replace(statuses, "s", ""), "n", "")
    return has_no_error & ((ran != "") | (func.replace(statuses, "s", "") == statuses))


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
    """Read the filter's text as an id if some call has it, and otherwise as tags and words."""

    def any_row(source: FromClause, condition: Condition) -> bool:
        return connection.scalar(select(1).select_from(source).where(condition).limit(1)) == 1

    tags = [Term(tag_word(name, value)) for name, value in wanted.tags.items()]
    if not (text := (wanted.text or "").strip()):
        return Search([], tags)
    is_id = _id_starts(text.lower()) if _ID_PREFIX.fullmatch(text.lower()) else false()
    for condition in (decisions.c.call_key == text, is_id):
        if any_row(decisions, condition):
            return Search([condition], tags)
    if "=" in text:  # A tag's value may have spaces in it.
        whole = [Term(tag_word(*text.split("=", 1)))]
        if any_row(*matches(connection, whole)[:2]):
            return Search([], tags + whole)
    typed = [Term(tag_word(name, value)) for name, value in _TAG.findall(text)]
    typed = [*typed, *terms_in(_TAG.sub(" ", text))][:_MOST_TERMS]
    return Search([] if typed else [false()], tags + typed)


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
