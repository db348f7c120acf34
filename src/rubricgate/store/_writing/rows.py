"""Turns a decision into rows. This runs on every recorded call.

The rows share nothing with the caller's objects.
"""

import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from ..._base import delaying_forks, to_plain
from ..._gating import Decision, GateSettings
from .._encoding import dump, dump_tags, escape, key_of, now, tag_key
from .._review.schemas import output_schema
from .inserts import Row
from .policies import Policy
from .scores import cost_cells, score_cells, statuses_of
from .texts import Scrub, Text, is_fallback_attempt_delivered, plain_substitute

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
        withdraws: The nonce of this call's escalation, which may have been committed too late.
    """

    policy: Policy
    id: str
    at: int
    tags: str
    decision: Row
    nonce: int | None
    text: Text | None = None
    ticket: Row | None = None
    tag_keys: Sequence[int] = ()
    is_escalation: bool = False
    waits_until: int | None = None
    withdraws: int | None = None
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

    @property
    def size(self) -> int:
        return len(self.meanwhile_value or "")


class RowBuilder:
    """Makes the rows of one gate's decisions."""

    def __init__(self, settings: GateSettings, keep_text: KeepText, scrub: Scrub | None) -> None:
        self._settings, self._keep_text, self._scrub = settings, keep_text, scrub
        self._policy = Policy(settings)

    def entry(
        self,
        decision: Decision,
        at: int,
        escalation: Escalation | None = None,
        *,
        ticket_failed: bool = False,
    ) -> Entry:
        policy, revision, attempt = self._policy, self._policy.revision, decision.attempt
        may_conflict = decision.key is not None or escalation is not None or ticket_failed
        nonce = secrets.randbits(63) if may_conflict else None
        tags = dump_tags(decision.tags) if decision.tags else "{}"
        row = (
            decision.id,
            at,
            policy.gate,
            revision.id,
            policy.id,
            decision.action,
            int(decision.shadow),
            int(decision.audited),
            escape(decision.reason),
            tags,
            *score_cells(decision.attempts, attempt.number, revision, decision.fallback_result),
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
            *cost_cells(decision.attempts),
        )
        entry = Entry(policy, decision.id, at, tags, row, nonce)
        if escalation or decision.audited:
            self._add_ticket(entry, decision, escalation)
        if self._keep_text == "all" or (self._keep_text == "tickets" and entry.ticket):
            entry.text = Text(decision, self._settings, self._scrub)
            entry.size = entry.text.size
        return entry

    def _add_ticket(self, entry: Entry, decision: Decision, escalation: Escalation | None) -> None:
        wait, schema = escalation or Escalation()
        if not schema:
            with delaying_forks():  # pydantic imports its parts on first use.
                schema = output_schema(decision.attempt, self._settings.rubric)
        entry.is_escalation = escalation is not None
        if wait > 0:
            entry.waits_until = now() + int(min(wait, 1e10) * 1e6)
        entry.tag_keys = list({tag_key(name, value) for name, value in decision.tags.items()})
        entry.ticket = (
            decision.id,
            entry.at,
            self._policy.gate,
            "escalation" if escalation else "audit",
            dump(to_plain(schema)) if schema else None,
            *[None] * 7,  # The review.
            entry.waits_until,
            None,
            output_digest(decision),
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
        )


def output_digest(decision: Decision) -> int | None:
    """Identifies the output of a call that has a key, and so can be repeated."""
    if decision.key is None:
        return None
    try:
        output = json.dumps(to_plain(decision.result.response), sort_keys=True)
    except RecursionError:
        return None
    return key_of(decision.id, decision.tool, output)
