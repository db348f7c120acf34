"""The `input` stage: which user messages the gates must check, and what the model reads instead."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from cachetools import FIFOCache

from ..._base.concurrency import ForkSafeLock
from ..._base.values import to_type
from ..._conversation.message import Message
from ..._gating.gate import Gate
from ._pending import MAX_ROUNDS, Progress
from ._run import Case, GatedRun, Verdict

WITHHELD = "[withheld]"
"""Replaces a refused input, since some providers need the turns to alternate."""

Ask: TypeAlias = Callable[[Case, int | None, int], Awaitable[Verdict]]
"""Decides a case, given its message's position (`None` for the last) and the gate's round."""

ContextOf: TypeAlias = Callable[[str], Mapping[str, Any]]

_MAX_REMEMBERED = 100_000
_as_text = partial(to_type, kind=str)

_lock = ForkSafeLock()
# Which recent inputs each gate has passed, so that a history is not scored again on each turn.
_remembered: WeakKeyDictionary[Gate, FIFOCache[int, bool]] = WeakKeyDictionary()


class InputStage:
    """The input gates' state in one run.

    Args:
        replaced: Is filled in with each message's text that the model must not read, and the
            text that replaces it.
        context: Gives the context of the message at a position, given its current text.
    """

    def __init__(
        self,
        replaced: dict[str, str],
        context: Callable[[Sequence[Message], int, str], Mapping[str, Any]],
    ) -> None:
        self._replaced, self._context = replaced, context
        self._checked: set[tuple[GatedRun, str]] = set()
        self._read: dict[tuple[GatedRun, ...], list[Message]] = {}

    async def check(
        self,
        messages: list[Message],
        runs: tuple[GatedRun, ...],
        ask: Ask,
        is_cleared: Callable[[Message], bool] | None,
    ) -> Verdict:
        """Decide on each new message, and silently check earlier ones again."""
        gates, new = [run.gate for run in runs if run.is_enforcing], _unanswered(messages)
        unchecked = list(self._unchecked(messages, runs, is_cleared))
        # The new ones stay withheld if the run ends before the gates have decided.
        self._replaced |= {text: WITHHELD for at, text in unchecked if at in new and gates}
        for at, text in unchecked:
            is_last, context = at == unchecked[-1][0], partial(self._context, messages, at)
            is_resent = not is_last and any(_has_passed(gate, text) is False for gate in gates)
            if at in new and not is_resent:
                verdict = await self._decide(text, runs, context, ask, None if is_last else at)
                if verdict.action != "proceed":
                    return verdict
                allowed = verdict.value
            else:
                allowed = await _recheck(text, runs, context)
            if allowed == text:
                self._replaced.pop(text, None)
            else:
                self._replaced[text] = allowed
            self._checked |= {(run, each) for run in runs for each in (text, allowed)}
        self._read[runs] = messages
        return Verdict("proceed")

    def _unchecked(
        self,
        messages: list[Message],
        runs: tuple[GatedRun, ...],
        is_cleared: Callable[[Message], bool] | None,
    ) -> Iterator[tuple[int, str]]:
        """The position and text of each user message that one of the gates has yet to check."""
        gates, new = [run.gate for run in runs if run.is_enforcing], _unanswered(messages)
        read = self._read.get(runs, [])
        start = len(read) if messages[: len(read)] == read else 0
        for at, message in enumerate(messages[start:], start):
            if message.role != "user" or (text := message.full_text) == WITHHELD:
                continue
            if is_cleared and is_cleared(message):
                continue
            is_known_good = at not in new and all(_has_passed(gate, text) for gate in gates)
            if not is_known_good and any((run, text) not in self._checked for run in runs):
                yield at, text

    async def _decide(
        self, text: str, runs: Sequence[GatedRun], context: ContextOf, ask: Ask, at: int | None
    ) -> Verdict:
        masked = self._replaced.get(text, text)
        progress = Progress(text if masked == WITHHELD else masked)

        async def ask_gate(run: GatedRun, round_number: int) -> Verdict:
            value = progress.value
            case = Case(run, value, partial(context, value), conform_edit=_as_text)
            verdict = await ask(case, at, round_number)
            if run.is_enforcing:
                _remember(run.gate, value, False)
                if verdict.action == "proceed":
                    _remember(run.gate, verdict.value, True)
            return verdict

        return await progress.ask_in_turn(runs, ask_gate)


async def _recheck(text: str, runs: Sequence[GatedRun], context: ContextOf) -> str:
    """What the model may read of an earlier input."""
    for _ in range(MAX_ROUNDS):
        run = next((r for r in runs if r.is_enforcing and not _has_passed(r.gate, text)), None)
        if run is None:
            return text
        allowed = await Case(run, text, partial(context, text), conform_edit=_as_text).recheck()
        if allowed is None:
            break
        _remember(run.gate, text := allowed, True)
    return WITHHELD


def _remember(gate: Gate, text: str, has_passed: bool) -> None:
    with _lock:
        if gate not in _remembered:
            _remembered[gate] = FIFOCache(_MAX_REMEMBERED)
        _remembered[gate][hash(text)] = has_passed


def _has_passed(gate: Gate, text: str) -> bool | None:
    """Whether the gate passed this input in this process; `None` if it has not seen it."""
    with _lock:
        return _remembered[gate].get(hash(text)) if gate in _remembered else None


def _unanswered(messages: Sequence[Message]) -> range:
    """The positions of the user messages that the model is about to answer."""
    end = len(messages)
    while end and messages[end - 1].role == "system":
        end -= 1
    if end and messages[end - 1].role == "assistant" and not messages[end - 1].calls:
        end -= 1  # A prefill: the caller has begun the answer.
    start = end
    while start and messages[start - 1].role in ("user", "system"):
        start -= 1
    return range(start, end)
