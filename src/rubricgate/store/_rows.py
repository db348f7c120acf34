"""Turns a decision into rows that share nothing with the caller's objects."""

import hashlib
import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from sqlalchemy import Connection, bindparam, select

from .._base.values import to_plain
from .._gating.decision import Attempt, Decision
from .._gating.policy import Action, Fallback, Retry, chain_of, name_of
from .._gating.publishing import warn
from .._gating.settings import GateSettings
from .._replies.turn import Usage
from .._scoring.result import (
    CriterionResult,
    JudgeUsage,
    RubricResult,
    criterion_results,
    safe_reason,
)
from .._scoring.rubric import Rubric, definition_of, scorer_of
from . import _schema as schema
from ._database import Row, in_chunks, insert
from ._edits import output_schema
from ._schema import conversation_name, dump, dump_tags, escape, key_of, now, tag_key, to_micros
from ._texts import CallText, Scrubber, is_fallback_attempt_delivered, plain_substitute

_STORED_POLICIES = (
    select(schema.policies.c.id)
    .join(schema.revisions, schema.revisions.c.id == schema.policies.c.revision)
    .where(schema.policies.c.id.in_(bindparam("ids", expanding=True)))
)


class RevisionRow:
    """A rubric as the store knows it."""

    def __init__(self, rubric: Rubric) -> None:
        self.stamp = name, version, fingerprint = scorer_of(rubric).stamp
        self.id = key_of(name, version, fingerprint)
        self.row = (self.id, escape(name), dump(version), fingerprint, dump(definition_of(rubric)))
        # Reordering criteria makes no new revision, so results are kept in the order of names.
        names = [criterion.name for criterion in rubric.criteria]
        self.order = sorted(range(len(names)), key=names.__getitem__)


class PolicyRow:
    """What all the decisions of one gate have in common."""

    def __init__(self, settings: GateSettings) -> None:
        self.revision = RevisionRow(settings.rubric)
        self.gate = escape(str(settings.name))
        self.description = _describe_policy(settings)
        description = dump(self.description)
        self.id = key_of(self.gate, self.revision.id, description)
        self.row = (self.id, self.gate, self.revision.id, description)


def missing_policies(connection: Connection, wanted: Iterable[PolicyRow]) -> list[PolicyRow]:
    """Asked at every write, since a restored backup may lack what was stored before."""
    by_id = {policy.id: policy for policy in wanted}
    for ids in in_chunks(list(by_id)):
        for id in connection.scalars(_STORED_POLICIES, {"ids": ids}):
            del by_id[id]
    return list(by_id.values())


def add_policy(connection: Connection, policy: PolicyRow, at: int) -> None:
    add_revision(connection, policy.revision, at)
    insert(connection, schema.policies, [(*policy.row, at)])


def add_revision(connection: Connection, revision: RevisionRow, at: int) -> None:
    name, version, fingerprint = revision.stamp
    column = schema.revisions.c
    namesakes = select(column.fingerprint).where(column.name == name, column.version == version)
    known = connection.scalars(namesakes).all()
    if fingerprint in known:
        return
    insert(connection, schema.revisions, [(*revision.row, at)])
    if known:
        warn(
            "rubricgate.rubric_changed",
            rubric=name,
            rubric_version=version,
            fingerprint=fingerprint,
            remedy="recorded as its own revision; raise the version whenever a rubric changes",
        )


def _describe_policy(settings: GateSettings) -> dict[str, Any]:
    return {
        "bands": [{"floor": float(b.floor), **_describe(b.action)} for b in settings.router.bands],
        "on_fail": {name: _describe(action) for name, action in settings.on_fail.items()},
        "on_error": _describe(settings.on_error),
        "audit": float(settings.audit),
        "lazy_judge": bool(settings.lazy_judge),
    }


def _describe(action: Action) -> dict[str, Any]:
    described: dict[str, Any] = {"action": name_of(action)}
    if isinstance(action, Retry):
        described["retries"] = action.retries
    if isinstance(action, Retry | Fallback) and action.then is not None:
        described["then"] = name_of(action.then)
        if later := [name_of(step) for step in chain_of(action)][2:]:
            described["later"] = later
    return described


KeepText: TypeAlias = Literal["tickets", "all", "none"]


class Escalation(NamedTuple):
    """How many seconds the caller will wait, and the schema that an edit must fit."""

    wait: float = 0
    schema: dict[str, Any] | None = None


@dataclass(slots=True, eq=False)
class Entry:
    """One call's rows.

    Attributes:
        nonce: Set if another writer may store the same id, to tell whose row is there.
        undoes: The nonce of this call's escalation, which may have been committed too late.
    """

    policy: PolicyRow
    id: str
    at: int
    tags: str
    tool: str | None
    decision: Row
    nonce: int | None
    text: CallText | None = None
    ticket: Row | None = None
    tag_keys: Sequence[int] = ()
    is_escalation: bool = False
    waits_until: int | None = None
    undoes: int | None = None
    size: int = 0


class Ending(NamedTuple):
    """How a call ended after its ticket was opened. `meanwhile_value` is JSON."""

    id: str
    action: str
    reason: str
    interrupted: int
    delivered: int
    meanwhile: int
    meanwhile_value: str | None
    is_reviewed: bool

    @property
    def size(self) -> int:
        return len(self.meanwhile_value or "")


class Collection(NamedTuple):
    """A ticket's review reached a caller."""

    id: str
    at: int
    size: int = 0


Record: TypeAlias = Entry | Ending | Collection


class RowBuilder:
    """Makes the rows of one gate's decisions."""

    def __init__(
        self, settings: GateSettings, keep_text: KeepText, scrubber: Scrubber | None
    ) -> None:
        self._settings, self._keep_text, self._scrubber = settings, keep_text, scrubber
        self._policy = PolicyRow(settings)

    def entry(
        self,
        decision: Decision,
        at: int,
        escalation: Escalation | None = None,
        *,
        ticket_failed: bool = False,
        transcript: Mapping[str, Any] | None = None,
    ) -> Entry:
        policy, revision, attempt = self._policy, self._policy.revision, decision.attempt
        may_conflict = decision.key is not None or escalation is not None or ticket_failed
        nonce = secrets.randbits(63) if may_conflict else None
        tags = dump_tags(decision.tags) if decision.tags else "{}"
        conversation = decision.tags.get("conversation")
        id = self._replayed_id(decision) if decision.replayed and decision.key else decision.id
        costs, cache_tokens = _cost_columns(decision.attempts)
        cache_tokens += _cached(_judge_usages(decision.attempts, decision.fallback_result))
        row = (
            id,
            at,
            policy.gate,
            revision.id,
            policy.id,
            decision.action,
            int(decision.shadow),
            int(decision.audited),
            escape(decision.reason),
            tags,
            *score_columns(decision.attempts, attempt.number, revision, decision.fallback_result),
            decision.stage,
            int(decision.interrupted),
            decision.tool and escape(decision.tool),
            decision.key and escape(decision.key),
            nonce,
            int(ticket_failed),
            None if escalation else int(decision.delivered),
            0,  # `meanwhile`, which only an `Ending` sets.
            int(is_fallback_attempt_delivered(decision)),
            statuses_of(attempt, revision),
            int(attempt.result.vetoed),
            *costs,
            int(decision.replayed),
            None if conversation is None else escape(conversation_name(conversation)),
            *cache_tokens,
        )
        entry = Entry(policy, id, at, tags, decision.tool, row, nonce)
        if escalation or decision.audited:
            self._add_ticket(entry, decision, escalation)
        is_read_later = entry.ticket is not None or decision.replayed
        if self._keep_text == "all" or (self._keep_text == "tickets" and is_read_later):
            entry.text = CallText(
                decision,
                self._settings,
                self._scrubber,
                is_escalation=entry.is_escalation,
                transcript=transcript,
            )
            entry.size = entry.text.size
        return entry

    def _replayed_id(self, decision: Decision) -> str:
        """An id that a repeated replay gets again, and that no live call has."""
        parts = (self._policy.id, to_plain(decision.tags), output_digest(decision), decision.id)
        return hashlib.sha256(dump(parts).encode()).hexdigest()[:32]

    def _add_ticket(self, entry: Entry, decision: Decision, escalation: Escalation | None) -> None:
        wait, schema = escalation or Escalation()
        if not schema:
            schema = output_schema(
                decision,
                self._settings.rubric,
                keeps_text=self._keep_text != "none",
                scrubs=self._scrubber is not None,
            )
        expiry = decision.ticket.expires_at if escalation and decision.ticket else None
        expires_at = None if expiry is None else to_micros(expiry)
        entry.is_escalation = escalation is not None
        if wait > 0:
            entry.waits_until = now() + int(min(wait, 1e10) * 1e6)
        entry.tag_keys = list({tag_key(name, value) for name, value in decision.tags.items()})
        entry.ticket = (
            entry.id,
            entry.at,
            self._policy.gate,
            "escalation" if escalation else "audit",
            dump(to_plain(schema)) if schema else None,
            *[None] * 7,  # The review.
            entry.waits_until,
            None,
            output_digest(decision),
            None,
            expires_at,
            expires_at,
            entry.waits_until and now(),
            "fallback" if not escalation and _got_unscored_answer(decision) else "draft",
        )

    def ending(self, decision: Decision) -> Ending:
        is_reviewed = decision.ticket is not None and decision.ticket.review is not None
        is_meanwhile, value = decision.delivered and not is_reviewed, None
        if is_meanwhile and self._keep_text != "none":
            with suppress(RecursionError):
                value = dump(plain_substitute(decision, self._settings))
        return Ending(
            decision.id,
            decision.action,
            decision.reason,
            int(decision.interrupted),
            int(decision.delivered),
            int(is_meanwhile),
            value,
            is_reviewed,
        )


def _got_unscored_answer(decision: Decision) -> bool:
    """Whether the caller got a fallback function's answer, which an audit must then show."""
    is_answer = decision.stage in ("output", "tool_result") and decision.delivered
    return is_answer and decision.from_fallback_function and not decision.shadow


def output_digest(decision: Decision) -> int | None:
    """Identifies the output of a call that has a key, and so can be repeated."""
    if decision.key is None:
        return None
    try:
        output = json.dumps(to_plain(decision.result.response), sort_keys=True)
    except RecursionError:
        return None
    return key_of(decision.id, decision.tool, output)


def score_columns(
    attempts: Sequence[Attempt],
    chosen: int,
    revision: RevisionRow,
    fallback: RubricResult | None = None,
) -> Row:
    """The columns that decisions and backfills share. `chosen` is an attempt's number."""
    first, result = attempts[0].result, attempts[chosen - 1].result
    ordered = [_in_stored_order(attempt, revision) for attempt in attempts]
    described = list(map(_describe_attempt, attempts, ordered))
    if fallback is not None:
        described[-1]["fallback_result"] = _describe_fallback(fallback)
    judged = _judge_usages(attempts, fallback)
    return (
        result.score,
        int(result.complete),
        chosen,
        len(attempts),
        first.score,
        int(first.complete),
        int(first.vetoed),
        statuses_of(attempts[0], revision),
        dump([None if part.value is None else float(part.value) for part in ordered[0]]),
        sum([usage.seconds for usage in judged], 0.0),
        sum([usage.input_tokens or 0 for usage in judged]),
        sum([usage.output_tokens or 0 for usage in judged]),
        dump(described),
    )


def _judge_usages(attempts: Sequence[Attempt], fallback: RubricResult | None) -> list[JudgeUsage]:
    usages = [usage for attempt in attempts if (usage := attempt.result.judge) is not None]
    return usages if fallback is None or fallback.judge is None else [*usages, fallback.judge]


def statuses_of(attempt: Attempt, revision: RevisionRow) -> str:
    return "".join([part.status[0] for part in _in_stored_order(attempt, revision)])


def _cost_columns(attempts: Sequence[Attempt]) -> tuple[Row, Row]:
    """The columns of a decision from `seconds` to its tokens, and those of its cached tokens."""
    first: list[Usage] = []
    retry: list[Usage] = []
    fallback: list[Usage] = []
    for attempt in attempts:
        if attempt.usage is not None:
            kind = fallback if attempt.from_fallback else first if attempt.number == 1 else retry
            kind.append(attempt.usage)
    judges = {usage.model for usage in _judge_usages(attempts, None) if usage.model is not None}
    fallback_seconds = [attempt.seconds for attempt in attempts if attempt.from_fallback]
    costs = (
        sum([attempt.seconds for attempt in attempts], 0.0),
        attempts[0].seconds,
        sum(fallback_seconds, 0.0),
        len(fallback_seconds),
        len(first) + len(retry) + len(fallback),
        escape(judges.pop()) if len(judges) == 1 else None,
        *_summed(first),
        *_summed(retry),
        *_summed(fallback),
    )
    return costs, (*_cached(first), *_cached(retry), *_cached(fallback))


def _cached(usages: Sequence[Usage | JudgeUsage]) -> Row:
    if not usages:
        return None, None
    return sum(u.cache_read_tokens for u in usages), sum(u.cache_write_tokens for u in usages)


def _summed(usages: list[Usage]) -> Row:
    if not usages:
        return None, None, None
    model, *others = {f"local:{u.model or ''}" if u.local else u.model for u in usages}
    return (
        escape(model) if model and not others else None,
        sum(usage.input_tokens or 0 for usage in usages),
        sum(usage.output_tokens or 0 for usage in usages),
    )


def _in_stored_order(attempt: Attempt, revision: RevisionRow) -> list[CriterionResult]:
    results = criterion_results(attempt.result)
    return [results[index] for index in revision.order]


def _describe_attempt(attempt: Attempt, parts: list[CriterionResult]) -> dict[str, Any]:
    described: dict[str, Any] = {
        "micros": int(attempt.seconds * 1e6),
        "criteria": list(map(_describe_criterion, parts)),
    }
    if attempt.error is not None:
        described["error"] = attempt.error
    if (judge := attempt.result.judge) is not None:
        described["judge"] = _describe_judge(judge)
    if (usage := attempt.usage) is not None:
        described["usage"] = [usage.input_tokens, usage.output_tokens, usage.model]
        if usage.cache_read_tokens or usage.cache_write_tokens or usage.local:
            described["cache"] = [usage.cache_read_tokens, usage.cache_write_tokens, usage.local]
    if attempt.from_fallback:
        described["from_fallback"] = True
    if attempt.truncated:
        described["truncated"] = True
    return described


def _describe_fallback(result: RubricResult) -> dict[str, Any]:
    """A fallback is scored on some of the criteria only, so they are stored by name."""
    parts = criterion_results(result)
    described: dict[str, Any] = {
        "criteria": [[part.name, part.weight, _describe_criterion(part)] for part in parts]
    }
    if result.judge is not None:
        described["judge"] = _describe_judge(result.judge)
    return described


def _describe_judge(usage: JudgeUsage) -> dict[str, Any]:
    names = ["seconds", "model", "input_tokens", "output_tokens"]
    if usage.cache_read_tokens or usage.cache_write_tokens:
        names += ["cache_read_tokens", "cache_write_tokens"]
    return {name: getattr(usage, name) for name in names}


def _describe_criterion(part: CriterionResult) -> dict[str, Any] | bool:
    if part.value is True and not part.reason and not part.spans:
        return True  # The commonest result, a plain pass.
    reason = safe_reason(part)
    described: dict[str, Any] = {"status": part.status, "value": part.value}
    if reason:
        described["reason"] = reason
    if part.level is not None:
        described |= {"level": part.level, "spread": part.spread}
    if part.spans:
        described["spans"] = part.spans
    return described
