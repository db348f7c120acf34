"""Rebuilds a conversation from the calls that gates recorded, with each verdict where it happened.

A call holds the messages before it and the thing that it scored. The next call's messages usually
hold that thing again, unless it was stopped, so the two have to be recognised as one step.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import partial
from itertools import takewhile
from json import loads
from typing import Any

from ..store import StoredDecision
from ._wording import input_of, is_conversation, question_in

_ROLES = {"input": "user", "tool_call": "tool", "tool_result": "tool", "output": "assistant"}


@dataclass(eq=False)
class TranscriptStep:
    """A message, or a tool call with its result.

    Attributes:
        value: What was said, or the tool's result. `None` if that is not known.
        status: `ran`, `failed` or `refused`, if a later call's history says.
        calls: The gated calls that scored it, oldest first.
    """

    role: str
    value: Any = None
    tool: str | None = None
    args: Any = None
    status: str | None = None
    calls: list[StoredDecision] = field(default_factory=list)

    @property
    def is_blank(self) -> bool:
        """Whether the store kept none of its text."""
        return self.value is None and self.args is None


def steps_in(context: Mapping[str, Any]) -> list[TranscriptStep]:
    """The messages of one call's context."""
    return _steps(_messages_in(context), context)


def transcript(calls: Iterable[StoredDecision]) -> list[TranscriptStep]:
    """The steps of the conversation that these calls, oldest first, belong to."""
    builder = _Builder()
    whole: Mapping[str, Any] = {}  # A replay also keeps what came after its last call.
    for call in calls:
        builder.add(call)
        whole = call.transcript or whole
    if len(messages := _messages_in(whole)) > len(builder.messages):
        builder.extend(messages, whole)
    return [*builder.steps, *builder.pending]


def _messages_in(context: Mapping[str, Any]) -> Sequence[Mapping[str, Any]]:
    messages = context.get("messages")
    # Only the ends are tested, or a long conversation would be read in full for each call.
    if isinstance(messages, list) and messages and is_conversation([messages[0], messages[-1]]):
        return messages
    question = question_in(context)
    return [] if question is None else [{"role": "user", "content": question}]


def _steps(messages: Sequence[Any], context: Mapping[str, Any]) -> list[TranscriptStep]:
    """`messages` are the context's last ones, so their tool calls are the history's last too."""
    history = context.get("tool_history")
    answered = (
        entry
        for entry in reversed(history if isinstance(history, list) else [])
        if isinstance(entry, dict)
        if entry.get("status") != "failed" or entry.get("result") is not None
    )
    steps = []
    for message in reversed(messages):
        if not is_conversation([message]):
            steps.append(TranscriptStep("other", message))
        elif message["role"] == "tool":
            entry = next(answered, {"name": message.get("name"), "result": message["content"]})
            result, name, args, status = map(entry.get, ("result", "name", "args", "status"))
            steps.append(TranscriptStep("tool", result, name, args, status))
        else:
            steps.append(TranscriptStep(str(message["role"]), message["content"]))
    return steps[::-1]


class _Builder:
    """`steps` are in their final order. `pending` were scored, and are in no history yet."""

    def __init__(self) -> None:
        self.steps: list[TranscriptStep] = []
        self.pending: list[TranscriptStep] = []
        self.messages: Sequence[Any] = []
        self._placed: list[TranscriptStep] = []  # The step of each of `messages`.

    def add(self, call: StoredDecision) -> None:
        """Add the messages before a call, and put the call on the step that it scored."""
        messages = _messages_in(input_of(call))
        is_earlier = len(messages) <= len(self.messages) and _starts(self.messages, messages)
        if not is_earlier:
            self.extend(messages, call.context)
        subject = _subject_of(call)
        start = len(messages) - (call.stage == "input") if messages else len(self._placed)
        recorded = [] if subject.is_blank else self._placed[start:]
        for step in [*_one_turn(recorded), *self.pending]:
            if _is_scored_by(step, call, subject):
                break
        else:
            self.pending.append(step := subject)
        step.calls.append(call)
        if call.stage == "tool_result" and subject.value is not None:
            step.value = subject.value

    def extend(self, messages: Sequence[Any], context: Mapping[str, Any]) -> None:
        """Add those of a context's messages that are new."""
        known = self._known(messages)
        new = _steps(messages[len(known) :], context)
        self._recognise_blanks(new)
        self.messages, self._placed = messages, [*known, *self._merge(new)]

    def _known(self, messages: Sequence[Any]) -> list[TranscriptStep]:
        """The steps of the messages, up to the last one that has been seen before."""
        if _starts(messages, self.messages):
            return self._placed
        # The application has trimmed or rewritten the history.
        old, new = ([repr(message) for message in each] for each in (self.messages, messages))
        *blocks, _ = SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
        if not blocks:
            return []
        known = [TranscriptStep("other")] * (blocks[-1].b + blocks[-1].size)
        for start, place, size in blocks:
            known[place : place + size] = self._placed[start : start + size]
        return known

    def _recognise_blanks(self, new: list[TranscriptStep]) -> None:
        """Calls with no text are matched by order, if there is exactly one for each message."""
        counts = Counter((step.role, step.tool) for step in new)
        for kind, count in counts.items():
            blanks = [s for s in self.pending if s.is_blank and (s.role, s.tool) == kind]
            if len(blanks) == count:
                messages = (step for step in new if (step.role, step.tool) == kind)
                for blank, message in zip(blanks, messages, strict=True):
                    blank.value, blank.args = message.value, message.args

    def _merge(self, new: list[TranscriptStep]) -> list[TranscriptStep]:
        """Add new messages among the pending steps, and give the step of each."""
        merged, free = [], self.pending
        for message in new:
            own = next((at for at, step in enumerate(free) if _is_same(step, message)), None)
            merged.append(message if own is None else _completed(free[own], message))
            free = free if own is None else free[own + 1 :]
        for step in merged:
            if step in self.pending:
                earlier = self.pending[: self.pending.index(step)]
                del self.pending[: len(earlier) + 1]
            else:
                earlier = list(takewhile(partial(_comes_before, step, merged), self.pending))
                del self.pending[: len(earlier)]
            self.steps += [*earlier, step]
        return merged


def _completed(step: TranscriptStep, message: TranscriptStep) -> TranscriptStep:
    if step.role == "tool":
        step.status, step.args = message.status, step.args or message.args
        step.value = message.value if step.value is None else step.value
    return step


def _comes_before(
    message: TranscriptStep, merged: list[TranscriptStep], pending: TranscriptStep
) -> bool:
    """Text beside a tool call comes before that call, and a user's message after all else."""
    if pending in merged or message.role not in _ROLES.values():
        return False
    return pending.role != "tool" or message.role == "user"


def _starts(longer: Sequence[Any], start: Sequence[Any]) -> bool:
    last = len(start) - 1
    return last < len(longer) and (last < 0 or (longer[0], longer[last]) == (start[0], start[last]))


def _one_turn(steps: Sequence[TranscriptStep]) -> Iterable[TranscriptStep]:
    for place, step in enumerate(steps):
        if place and step.role == "user":
            return
        yield step


def _subject_of(call: StoredDecision) -> TranscriptStep:
    if call.stage == "tool_call":
        return TranscriptStep("tool", tool=call.tool, args=call.attempts[0].output)
    if call.stage == "input":  # A later attempt is the message as a fallback has masked it.
        return TranscriptStep("user", call.attempts[0].output)
    if call.stage == "output":
        return TranscriptStep("assistant", call.attempt.output)
    made = call.context.get("tool_calls")  # A result's own call is the last of these.
    own = made[-1] if isinstance(made, list) and made and isinstance(made[-1], dict) else {}
    args = own.get("args") if own.get("name") == call.tool else None
    return TranscriptStep("tool", _data(call.attempt.output), call.tool, args)


def _is_scored_by(step: TranscriptStep, call: StoredDecision, subject: TranscriptStep) -> bool:
    """Whether a call is about this step. A gate that has scored it has moved on to the next."""
    if (step.role, step.tool) != (subject.role, subject.tool):
        return False
    alike = (call.gate, call.stage, call.mode)
    earlier = [each for each in step.calls if (each.gate, each.stage, each.mode) == alike]
    # A second replay scores the same place again, under the same key.
    if any(not call.replayed or each.key != call.key for each in earlier):
        return False
    if call.stage == "tool_result" and step.value is None:
        has_run = all(each.delivered or not is_stopped(each) for each in step.calls)
        return has_run and (None in (step.args, subject.args) or _is_same(step, subject))
    return (subject.is_blank and step.is_blank) or _is_same(step, subject)


def _is_same(step: TranscriptStep, other: TranscriptStep) -> bool:
    if (step.role, step.tool) != (other.role, other.tool) or step.is_blank or other.is_blank:
        return False
    # The history has the delivered value, which a reviewer or a fallback may have changed.
    outputs = [call.output for call in step.calls if call.delivered]
    if step.args is not None and other.args is not None:
        return any(_same_arguments(args, other.args) for args in (step.args, *outputs))
    return any(_data(value) == _data(other.value) for value in (step.value, *outputs))


def _same_arguments(scored: Any, made: Any) -> bool:
    """Validation adds defaults and converts types, so those do not count."""
    if not (isinstance(scored, dict) and isinstance(made, dict)):
        return bool(scored == made)
    return all(_data(scored[name]) == _data(made[name]) for name in scored.keys() & made.keys())


def _data(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    with suppress(ValueError, RecursionError):
        return loads(value)
    return value.strip()


def is_stopped(call: StoredDecision) -> bool:
    """Whether a live gate blocked or changed what it scored."""
    if call.shadow or (call.action == "accept" and not call.interrupted):
        return False
    ticket = call.ticket
    is_approved = ticket is not None and ticket.review and ticket.review.action == "approve"
    return not (is_approved and call.action == "escalate" and call.delivered)
