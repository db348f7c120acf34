"""Turns a decision into rows: tuples in their table's column order, spelled as they are stored.

This runs on every recorded call. The rows share nothing with the caller's objects.
"""

import operator
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Literal, NamedTuple, TypeAlias

from sqlalchemy import Table

from .._gating.actions import Action, Retry
from .._gating.decision import Attempt, Decision
from .._gating.gate import Gate
from .._gating.log import warn
from .._gating.shapes import TOOL_TURN, answer_in
from .._gating.streams import Held
from .._scoring.result import CriterionResult, RubricResult
from .._scoring.rubric import Rubric
from .._scoring.values import to_plain
from . import _schema as schema
from ._encoding import dump, dump_tags, escape, key_of, tag_text
from ._reviews import output_schema

KeepText: TypeAlias = Literal["tickets", "all", "none"]
Row: TypeAlias = tuple[Any, ...]


class Revision:
    """A rubric as the store knows it."""

    def __init__(self, rubric: Rubric) -> None:
        self.stamp = name, version, fingerprint = rubric._scorer.stamp
        self.id = key_of(name, version, fingerprint)
        self.row = (self.id, escape(name), dump(version), fingerprint, dump(rubric._definition))
        # Reordering criteria makes no new revision, so results are kept in the order of names.
        names = [criterion.name for criterion in rubric.criteria]
        self.order = sorted(range(len(names)), key=names.__getitem__)
        self.flawless = rubric._scorer.flawless
        attempt = Attempt(1, None, RubricResult(None, self.flawless, self.stamp))
        *self._cells, described = _score_cells([attempt], 1, self)
        self._head, _, self._tail = described.partition("0")

    def flawless_cells(self, seconds: float) -> Row:
        """The score columns of the commonest call, in which only the duration varies."""
        return (*self._cells, f"{self._head}{int(seconds * 1e6)}{self._tail}")


class Setup:
    """What all the decisions of one gate have in common."""

    def __init__(self, gate: Gate) -> None:
        self.revision = Revision(gate.rubric)
        self.gate = escape(str(gate.name))
        description = dump(_describe_policy(gate))
        self.id = key_of(self.gate, self.revision.id, description)
        self.row = (self.id, self.gate, self.revision.id, description)


class Entry(NamedTuple):
    """One call's rows. `size` is the length of its text."""

    setup: Setup
    decision: Row
    others: Sequence[tuple[Table, Row]] = ()
    size: int = 0


def entry_for(decision: Decision, gate: Gate, setup: Setup, keep_text: KeepText, at: int) -> Entry:
    revision = setup.revision
    row = (
        decision.id,
        at,
        setup.gate,
        revision.id,
        setup.id,
        decision.action,
        int(decision.shadow),
        int(decision.audited),
        escape(decision.reason),
        dump_tags(decision.tags) if decision.tags else "{}",
        *score_cells(decision.attempts, decision.attempt.number, revision),
    )
    has_ticket = decision.audited or decision.ticket is not None
    others = _ticket_rows(decision, gate, setup, at) if has_ticket else []
    if keep_text == "none" or (keep_text == "tickets" and not has_ticket):
        return Entry(setup, row, others)
    content, reasons = _content(decision, gate), private_reasons(decision.attempts)
    if content or reasons:
        others.append((schema.texts, (decision.id, revision.id, at, reasons, content)))
    return Entry(setup, row, others, len(content or "") + len(reasons or ""))


def flawless_entry(setup: Setup, reason: str, id: str, at: int, seconds: float) -> Entry:
    """What `entry_for` gives for a flawless first answer with no tags, ticket or text to keep."""
    revision = setup.revision
    call = (id, at, setup.gate, revision.id, setup.id, "accept", 0, 0, reason, "{}")
    return Entry(setup, call + revision.flawless_cells(seconds))


def score_cells(attempts: Sequence[Attempt], chosen: int, revision: Revision) -> Row:
    results = attempts[0].result._results
    if len(attempts) == 1 and all(map(operator.is_, results, revision.flawless)):
        return revision.flawless_cells(attempts[0].seconds)
    return _score_cells(attempts, chosen, revision)


def _score_cells(attempts: Sequence[Attempt], chosen: int, revision: Revision) -> Row:
    first, result = attempts[0].result, attempts[chosen - 1].result
    parts = [first._results[index] for index in revision.order]
    seconds, tokens_in, tokens_out = 0.0, 0, 0
    for attempt in attempts:
        if (usage := attempt.result.judge) is not None:
            seconds += usage.seconds
            tokens_in += usage.input_tokens or 0
            tokens_out += usage.output_tokens or 0
    return (
        result.score,
        int(result.complete),
        chosen,
        len(attempts),
        first.score,
        int(first.complete),
        int(first.vetoed),
        "".join([part.status[0] for part in parts]),
        f"[{','.join(['1' if part.value is True else _number(part.value) for part in parts])}]",
        seconds,
        tokens_in,
        tokens_out,
        dump([_attempt(attempt, revision) for attempt in attempts]),
    )


def _number(value: float | None) -> str:
    return "null" if value is None else repr(float(value))


def _attempt(attempt: Attempt, revision: Revision) -> dict[str, Any]:
    results = attempt.result._results
    described: dict[str, Any] = {
        "micros": int(attempt.seconds * 1e6),
        # The commonest result, a plain pass, is just `true`.
        "criteria": [
            (part.value is True and not part._safe_reason) or _criterion(part)
            for part in map(results.__getitem__, revision.order)
        ],
    }
    if attempt.error is not None:
        described["error"] = attempt.error
    if attempt.result.judge is not None:
        described["judge"] = asdict(attempt.result.judge)
    return described


def _criterion(part: CriterionResult) -> dict[str, Any]:
    described: dict[str, Any] = {"status": part.status, "value": part.value}
    if part._safe_reason:
        described["reason"] = part._safe_reason
    if part.level is not None:
        described |= {"level": part.level, "spread": part.spread}
    return described


def private_reasons(attempts: Sequence[Attempt]) -> str | None:
    """The reasons that may quote the output, such as rationales and exceptions' messages."""
    found: dict[int, dict[str, str]] = {}
    for attempt in attempts:
        for part in attempt.result._results:
            if part.reason != part._safe_reason:
                found.setdefault(attempt.number, {})[part.name] = part.reason
    return dump([found.get(attempt.number, {}) for attempt in attempts]) if found else None


def _content(decision: Decision, gate: Gate) -> str | None:
    try:
        content = {
            "context": decision.context,
            "outputs": [to_plain(attempt.result.response) for attempt in decision.attempts],
        }
        if decision.action == "fallback" and not decision.shadow:
            content["fallback"] = _plain_fallback(decision.output, gate)
        return dump(content)
    except Exception as error:  # An output that contains itself, say. Its scores still count.
        warn("rubricgate.text_not_kept", id=decision.id, error=type(error).__name__)
        return None


def _plain_fallback(output: Any, gate: Gate) -> Any:
    answer = gate._answer_in(output) if isinstance(output, Held) else answer_in(output)
    return to_plain(output if answer is TOOL_TURN else answer)


def _ticket_rows(decision: Decision, gate: Gate, setup: Setup, at: int) -> list[tuple[Table, Row]]:
    kind = "audit" if decision.ticket is None else "escalation"
    shape = output_schema(decision.attempt, gate.rubric)
    ticket = (decision.id, at, setup.gate, kind, dump(shape) if shape else None)
    tags = {tag_key(name, value) for name, value in decision.tags.items()}
    return [(schema.tickets, ticket), *((schema.open_tags, (decision.id, tag, at)) for tag in tags)]


def tag_key(name: str, value: Any) -> int:
    return key_of(str(name), tag_text(value))


def _describe_policy(gate: Gate) -> dict[str, Any]:
    return {
        "bands": [{"floor": float(b.floor), **_describe(b.action)} for b in gate._router.bands],
        "on_fail": {name: _describe(action) for name, action in (gate.on_fail or {}).items()},
        "on_error": _describe(gate.on_error),
        "audit": float(gate.audit),
        "lazy_judge": bool(gate.lazy_judge),
    }


def _describe(action: Action) -> dict[str, Any]:
    if isinstance(action, Retry):
        return {"action": action._name, "retries": action.retries, "then": action.then._name}
    return {"action": action._name}
