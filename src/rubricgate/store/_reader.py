"""Reads stored decisions back as the objects that a gate made, a page at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, overload

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Select,
    Text,
    and_,
    func,
    null,
    or_,
    select,
    tuple_,
    type_coerce,
)

from .._conversation.context import FinishReason, Sources
from .._gating.decision import Attempt, Decision, Review, Ticket
from .._gating.publishing import warn
from .._replies.turn import Usage
from .._scoring.result import CriterionResult, JudgeUsage, RubricResult, Stamp
from ._database import Database, NotFound, StoreError, in_chunks
from ._schema import (
    backfills,
    conversation_name,
    decisions,
    from_micros,
    load,
    now,
    revisions,
    tag_spellings,
    texts,
    tickets,
)
from ._texts import Lists

T = TypeVar("T")

ReviewOutcome: TypeAlias = Literal[
    "delivered", "ran", "rejected", "not_collected", "too_late", "expired", "withdrawn"
]

HEARTBEAT = 5.0
"""Seconds between a waiting caller's heartbeats. After three are missed it counts as gone."""

_PLAIN_PASS: dict[str, Any] = {"status": "passed", "value": True}


@dataclass(frozen=True, kw_only=True, eq=False)
class StoredDecision(Decision):
    """A `Decision` read from a store. Outputs are what was scored, as plain data.

    Attributes:
        created_at: When the decision was made.
        has_text: Whether outputs and context were kept. If not, they are `None` and empty.
        backfilled_at: When a backfill made these scores; `None` if the gate did. The action
            and its reason are always those of the live call.
        got_meanwhile: The caller was given the `meanwhile` value of an `Escalate`.
        meanwhile: That value, if text was kept. It is also the `output`, until a reviewer
            approves or edits.
        outcome: What came of an escalation; `None` while its ticket is open. An approval or
            edit was `delivered` to a caller, `ran` (it was claimed, for a tool call), is
            `not_collected` yet, or came `too_late` for a caller that had waited and gone.
            Otherwise the ticket was `rejected`, `expired` or `withdrawn`.
        outcome_at: When that happened.
        waits_until: When the caller will stop waiting for a review; `None` if none is waiting.
        caller_left: A caller waited for the review and has gone, and no repeat can collect it.
        transcript: On the last call of a replayed conversation, the `messages` and
            `tool_history` of the whole conversation.
    """

    created_at: datetime
    has_text: bool = field(default=False, repr=False)
    backfilled_at: datetime | None = field(default=None, repr=False)
    got_meanwhile: bool = field(default=False, repr=False)
    meanwhile: Any = field(default=None, repr=False)
    outcome: ReviewOutcome | None = field(default=None, repr=False)
    outcome_at: datetime | None = field(default=None, repr=False)
    waits_until: datetime | None = field(default=None, repr=False)
    caller_left: bool = field(default=False, repr=False)
    transcript: dict[str, Any] | None = field(default=None, repr=False)


class StoredRubric(NamedTuple):
    stamp: Stamp
    definition: dict[str, Any]
    names: list[str]


def criterion_names(definition: Mapping[str, Any]) -> list[str]:
    """Sorted, which is the order in which their results are stored."""
    return sorted(criterion["name"] for criterion in definition["criteria"])


def _decision(row: Row[Any], content: dict[str, Any], rubric: StoredRubric) -> StoredDecision:
    stored = load(row.attempts)
    for number in content.get("scrubbed", ()):  # The spans would point at the wrong words.
        for part in stored[number - 1]["criteria"]:
            if part is not True:
                part.pop("spans", None)
    outputs = content.get("outputs") or [None] * len(stored)
    reasons = _parsed(row.reasons) or [{}] * len(stored)
    attempts = tuple(
        _attempt(number, *parts, rubric)
        for number, parts in enumerate(zip(stored, outputs, reasons, strict=True), 1)
    )
    attempt, tags = attempts[row.attempt - 1], load(row.tags)
    context = _context(content)
    ticket = None if row.kind is None else _ticket(row, attempts, content, tags)
    meanwhile = _parsed(row.meanwhile_value)
    delivered, output = _delivery(row, attempt, ticket, content.get("fallback", meanwhile))
    return StoredDecision(
        id=row.id,
        gate=row.gate,
        action=row.action,
        reason=row.reason,
        attempt=attempt,
        attempts=attempts,
        tags=tags,
        _share=context.copy,
        output=output,
        delivered=delivered,
        ticket=ticket,
        shadow=bool(row.shadow),
        replayed=bool(row.replayed),
        transcript=content.get("transcript"),
        audited=bool(row.audited),
        stage=row.stage,
        tool=row.tool,
        key=row.call_key,
        interrupted=bool(row.interrupted),
        fallback_result=_fallback_result(stored[-1].get("fallback_result"), content, rubric),
        got_meanwhile=bool(row.meanwhile),
        meanwhile=meanwhile,
        created_at=from_micros(row.at),
        has_text=bool(content),
        backfilled_at=row.scored_at and from_micros(row.scored_at),
        **(_review_outcome(row, ticket) if ticket and ticket.kind == "escalation" else {}),
    )


def _review_outcome(row: Row[Any], ticket: Ticket) -> dict[str, Any]:
    """Whether an escalation's caller is still there, and what came of the review."""
    is_alive = row.seen_at is None or now() - row.seen_at < 3 * HEARTBEAT * 1e6
    is_waiting = (row.waits_until or 0) > now() and is_alive and not ticket.is_void
    has_waited = row.waits_until is not None or row.gave_up_at is not None
    caller_left = has_waited and not is_waiting and not row.collected_at and ticket.key is None
    outcome: ReviewOutcome | None
    if ticket.status == "expired" or ticket.status == "withdrawn":
        outcome, at = ticket.status, row.closed_at or row.expires_at
    elif ticket.review is None:
        outcome, at = None, None
    elif ticket.review.action == "reject":
        outcome, at = "rejected", row.resolved_at
    elif row.claimed_at and ticket.stage == "tool_call":
        outcome, at = "ran", row.claimed_at
    elif at := row.collected_at or row.claimed_at:
        outcome = "delivered"
    else:
        outcome, at = "too_late" if caller_left else "not_collected", row.resolved_at
    return {
        "outcome": outcome,
        "outcome_at": at and from_micros(at),
        "waits_until": from_micros(row.waits_until) if is_waiting else None,
        "caller_left": caller_left,
    }


def _parsed(stored: str | None) -> Any:
    return None if stored is None else load(stored)


def _context(content: dict[str, Any]) -> dict[str, Any]:
    """Standard values get their types back, so that a backfill's judge is not shown them."""
    context: dict[str, Any] = content.get("context", {})
    for key in context.keys() & content.get("standard_keys", ()):
        context[key] = (FinishReason if isinstance(context[key], str) else Sources)(context[key])
    return context


def _fallback_result(
    stored: dict[str, Any] | None, content: dict[str, Any], rubric: StoredRubric
) -> RubricResult | None:
    if stored is None:
        return None
    results = tuple(
        _criterion({"name": name, "weight": weight, "required": True}, part, {})
        for name, weight, part in stored["criteria"]
    )
    judge = JudgeUsage(**stored["judge"]) if "judge" in stored else None
    return RubricResult(content.get("fallback_scored"), results, rubric.stamp, judge)


def _delivery(
    row: Row[Any], attempt: Attempt, ticket: Ticket | None, substitute: Any
) -> tuple[bool, Any]:
    """Whether there is an output that the application may use, and which."""
    if (row.shadow or row.action == "accept") and not row.interrupted:
        return True, attempt.output
    is_escalation = row.action == "escalate"
    if is_escalation and ticket and row.review_action in ("approve", "edit") and not ticket.is_void:
        return True, ticket.final_output
    if row.action == "fallback" or row.meanwhile:
        return True, substitute
    return False, None


def _attempt(
    number: int, stored: dict[str, Any], output: Any, reasons: dict[str, str], rubric: StoredRubric
) -> Attempt:
    parts = dict(zip(rubric.names, stored["criteria"], strict=True))
    results = tuple(
        _criterion(defined, parts[defined["name"]], reasons)
        for defined in rubric.definition["criteria"]
    )
    judge = JudgeUsage(**stored["judge"]) if "judge" in stored else None
    return Attempt(
        number,
        output,
        RubricResult(output, results, rubric.stamp, judge),
        stored["micros"] / 1e6,
        stored.get("error"),
        usage=Usage(*stored["usage"], *stored.get("cache", ())) if "usage" in stored else None,
        from_fallback=stored.get("from_fallback", False),
        truncated=stored.get("truncated", False),
    )


def _criterion(defined: Mapping[str, Any], stored: Any, reasons: dict[str, str]) -> CriterionResult:
    part = _PLAIN_PASS if stored is True else stored
    name, safe_reason = defined["name"], part.get("reason", "")
    return CriterionResult(
        name,
        part["status"],
        part["value"],
        defined["weight"],
        defined["required"],
        reasons.get(name, safe_reason),
        part.get("level"),
        part.get("spread"),
        safe_reason,
        spans=tuple((start, end) for start, end in part.get("spans", ())),
        binding=defined.get("binding", False),
    )


def _ticket(
    row: Row[Any], attempts: tuple[Attempt, ...], content: dict[str, Any], tags: dict[str, Any]
) -> Ticket:
    attempt, reopenings = attempts[row.attempt - 1], _parsed(row.reopenings)
    is_overdue = row.closes_at is not None and row.closes_at <= now()  # And not yet closed.
    return Ticket(
        id=row.id,
        gate=row.gate,
        reason=row.reason,
        output=content.get("fallback") if row.about == "fallback" else attempt.output,
        context=content.get("context", {}),
        attempt=attempt,
        attempts=attempts,
        created_at=from_micros(row.at),
        tags=tags,
        kind=row.kind,
        audited=bool(row.audited),
        review=None if row.review_action is None else _review(row),
        resolved_at=row.resolved_at and from_micros(row.resolved_at),
        cursor=row.resolution,
        stage=row.stage,
        tool=row.tool,
        key=row.call_key,
        expires_at=row.expires_at and from_micros(row.expires_at),
        closed="expired" if is_overdue else row.closed_as,
        about=row.about or "draft",
        reopened=reopenings[-1]["reason"] if reopenings else None,
    )


def _review(row: Row[Any]) -> Review:
    review = Review.reject(
        reviewer=row.reviewer, note=row.note, scores=_parsed(row.scores), message=row.message
    )
    # Bypasses the constructor, which would refuse an edit whose text has been pruned.
    vars(review).update(action=row.review_action, output=_parsed(row.edit))
    return review


PAGE = 200


def _unparsed(column: Any, name: str | None = None) -> Any:
    return type_coerce(column, Text).label(name or column.name)


_CALL = (
    *decisions.c["id", "at", "gate", "action", "reason", "shadow", "audited", "attempt"],
    *decisions.c["stage", "tool", "call_key", "interrupted", "meanwhile", "replayed"],
    _unparsed(decisions.c.tags),
)
_TICKET = (
    *tickets.c["kind", "resolution", "resolved_at", "review_action", "reviewer", "note"],
    *tickets.c["message", "about", "expires_at", "closed_as", "closed_at", "collected_at"],
    *tickets.c["claimed_at", "waits_until", "seen_at", "gave_up_at", "closes_at"],
    *map(_unparsed, tickets.c["scores", "edit", "reopenings", "unscrubbed"]),
    _unparsed(tickets.c.meanwhile, "meanwhile_value"),
)


def _same_scoring(one: Any, other: Any) -> ColumnElement[bool]:
    return and_(one.c.id == other.c.id, one.c.revision == other.c.revision)


def select_calls(source: Any) -> Select[Any]:
    """The columns that make a `StoredDecision`. `source` joins decisions and tickets."""
    scores = (decisions.c.revision, _unparsed(decisions.c.attempts), null().label("scored_at"))
    return select(
        *_CALL, *scores, *_TICKET, *map(_unparsed, texts.c["content", "reasons"])
    ).select_from(source.outerjoin(texts, _same_scoring(texts, decisions)))


LIVE = select_calls(decisions.outerjoin(tickets, tickets.c.id == decisions.c.id))

_rescored = texts.alias("rescored")
BACKFILLED = select(
    *_CALL,
    *backfills.c["revision", "scored_at"],
    *(null().label(name) for name in ("kind", "meanwhile_value", "unscrubbed")),
    *map(_unparsed, (backfills.c.attempts, texts.c.content, _rescored.c.reasons)),
).select_from(
    backfills.join(decisions, decisions.c.id == backfills.c.id)
    .outerjoin(texts, _same_scoring(texts, decisions))
    .outerjoin(_rescored, _same_scoring(_rescored, backfills))
)


def has_tags(tags: Mapping[str, Any] | None) -> list[ColumnElement[bool]]:
    if not isinstance(tags, Mapping | None):
        raise TypeError('tags must be a mapping, as in tags={"tenant": "acme"}')
    stored = type_coerce(decisions.c.tags, Text)
    # The only case-sensitive substring test that both databases have.
    return [
        or_(*(func.replace(stored, line, "") != stored for line in tag_spellings(*tag)))
        for tag in (tags or {}).items()
    ]


def in_conversation(tag: Any) -> ColumnElement[bool]:
    """Matches the calls whose tag `conversation` has this value. It uses an index."""
    return decisions.c.conversation == conversation_name(tag)


def _content(row: Row[Any]) -> dict[str, Any]:
    content = {**(_parsed(row.content) or {})}
    if content and row.unscrubbed is not None:
        content["outputs"][row.attempt - 1] = load(row.unscrubbed)
        content["scrubbed"].remove(row.attempt)
    return content


def _unless_damaged(row: Row[Any], read: Callable[[], T]) -> T | None:
    try:
        return read()
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        warn("rubricgate.row_unreadable", id=row.id, error=type(error).__name__)
        return None


class CallReader:
    """Runs queries for decisions, and decodes their rows."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._rubrics: dict[int, StoredRubric] = {}
        self._definitions: dict[Stamp, dict[str, Any]] = {}

    def _rubric(self, connection: Connection, id: int) -> StoredRubric:
        """A stored revision. It never changes, so it is read once."""
        if id not in self._rubrics:
            row = connection.execute(select(revisions).where(revisions.c.id == id)).first()
            if row is None:
                raise NotFound("rubric revision", id)
            stamp = Stamp(row.name, row.version, row.fingerprint)
            self._definitions[stamp] = row.definition
            self._rubrics[id] = StoredRubric(stamp, row.definition, criterion_names(row.definition))
        return self._rubrics[id]

    def definition(self, result: RubricResult) -> dict[str, Any]:
        """The rubric behind a result that this reader has read."""
        return self._definitions[
            Stamp(result.rubric_name, result.rubric_version, result.fingerprint)
        ]

    def by_ids(self, ids: Sequence[str], query: Select[Any] = LIVE) -> list[StoredDecision]:
        """The decisions with these ids, in this order, without any that are gone."""
        chunks = (self.fetch(query.where(decisions.c.id.in_(chunk))) for chunk in in_chunks(ids))
        found = {decision.id: decision for chunk in chunks for decision in chunk}
        return [found[id] for id in ids if id in found]

    def fetch(self, query: Select[Any]) -> list[StoredDecision]:
        """The decisions that a query finds, without any that cannot be read."""
        return [decision for _, decision in self.rows(query) if decision is not None]

    def fetch_up_to(self, query: Select[Any], limit: int | None) -> list[StoredDecision]:
        """Like `fetch`, but reads on past unreadable rows, so that a short page is the last."""
        if limit is None:
            return self.fetch(query)
        found: list[StoredDecision] = []
        seen = 0
        while wanted := limit - len(found):
            rows = self.rows(query.offset(seen or None).limit(wanted))
            found += [decision for _, decision in rows if decision is not None]
            seen += len(rows)
            if len(rows) < wanted:
                break
        return found

    def first(self, query: Select[Any]) -> StoredDecision | None:
        """The one decision that is asked for. Raises `StoreError` if it cannot be read."""
        for row, decision in self.rows(query):
            if decision is None:
                raise StoreError(f"call {row.id} cannot be read: it is damaged or lacks its rubric")
            return decision
        return None

    def rows(self, query: Select[Any]) -> list[tuple[Row[Any], StoredDecision | None]]:
        with self.database.read() as connection:
            rows = connection.execute(query).all()
            # JSON is parsed here and not by the query, so that a damaged row fails alone.
            contents = [_unless_damaged(row, partial(_content, row)) for row in rows]
            ends = {
                end for content in contents if content for _, _, end in content.get("lists", ())
            }
            decode = partial(self._decode, connection, Lists(connection, ends))
            return [
                (
                    row,
                    None
                    if content is None
                    else _unless_damaged(row, partial(decode, row, content)),
                )
                for row, content in zip(rows, contents, strict=True)
            ]

    def _decode(
        self, connection: Connection, lists: Lists, row: Row[Any], content: dict[str, Any]
    ) -> StoredDecision:
        for part, key, end in content.get("lists", ()):
            content[part][key] = lists.ending_at(end)
        return _decision(row, content, self._rubric(connection, row.revision))

    def scalar(self, query: Select[Any]) -> Any:
        with self.database.read() as connection:
            return connection.scalar(query)


class Decisions(Sequence[StoredDecision]):
    """A list of decisions, oldest first, that stays in the database until it is read."""

    def __init__(
        self,
        reader: CallReader,
        conditions: Iterable[ColumnElement[bool]],
        *,
        backfilled: bool = False,
    ) -> None:
        self._reader = reader
        self._table = table = backfills if backfilled else decisions
        self._order = table.c["at", "id", "revision"]
        newest = reader.scalar(select(func.max(table.c.at))) or 0
        self._conditions = [*conditions, table.c.at <= newest]
        self._query = (BACKFILLED if backfilled else LIVE).where(*self._conditions)

    def __iter__(self) -> Iterator[StoredDecision]:
        # No connection is held between pages, so a slow reader holds up nobody.
        rest = query = self._query.order_by(*self._order).limit(PAGE)
        while True:
            page = self._reader.rows(rest)
            yield from (decision for _, decision in page if decision is not None)
            if len(page) < PAGE:
                return
            last, _ = page[-1]
            later = tuple_(*self._order) > (last.at, last.id, last.revision)
            rest = query.where(self._table.c.at >= last.at, later)

    def __len__(self) -> int:
        count = select(func.count()).select_from(self._table).where(*self._conditions)
        if self._table is backfills:
            count = count.join(decisions, decisions.c.id == backfills.c.id)
        return int(self._reader.scalar(count))

    def __bool__(self) -> bool:
        return bool(self._reader.fetch_up_to(self._query.order_by(*self._order), 1))

    @overload
    def __getitem__(self, index: int) -> StoredDecision: ...

    @overload
    def __getitem__(self, index: slice) -> list[StoredDecision]: ...

    def __getitem__(self, index: int | slice) -> StoredDecision | list[StoredDecision]:
        if isinstance(index, slice):
            return self._slice(index)
        order = self._order if index >= 0 else [column.desc() for column in self._order]
        skipped = index if index >= 0 else ~index
        if found := self._reader.first(self._query.order_by(*order).offset(skipped).limit(1)):
            return found
        raise IndexError("there are not that many decisions")

    def _slice(self, wanted: slice) -> list[StoredDecision]:
        is_from_start = wanted.step is None and 0 <= (wanted.start or 0) <= (wanted.stop or -1)
        places = range(wanted.stop if is_from_start else len(self))[wanted]
        if not places:
            return []
        low, high = sorted((places[0], places[-1]))
        query = self._query.order_by(*self._order).offset(low).limit(high - low + 1)
        return self._reader.fetch(query)[:: places.step]

    def __eq__(self, other: object) -> bool:
        return list(self) == other if isinstance(other, list) else self is other

    def __repr__(self) -> str:
        return f"<{len(self):,} decisions in {self._reader.database.name}>"
