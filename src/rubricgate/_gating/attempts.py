"""Making an attempt out of an output: holding its stream, reading it and scoring it."""

import copy
import inspect
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from .._base import SYNC, Mode, RubricError, to_plain, to_type
from .._scoring import RubricResult, Scorer, is_control_flow
from .actions import UNSET, Escalate, Fallback
from .call import CURRENT, Call, Conform
from .decision import Attempt, Decision
from .publishing import warn
from .readers import (
    TOOL_TURN,
    Extract,
    Reply,
    StreamText,
    Turn,
    is_users_own,
    read_into,
    read_reply,
    tool_arguments,
    usage_in,
)
from .routing import clears_vetoes


class Held(StreamText):
    """A stream's whole text, which remembers its chunks."""

    chunks: list[Any]
    is_async: bool
    is_cut: bool


class Collector:
    """Gathers chunks and their text.

    Attributes:
        must_hold: The text that `add` returns no longer shows all that the chunks carry, as with
            a second choice, audio or a failure. From the chunk that set it, a live stream may
            release nothing until the whole has been scored. It is never unset.
    """

    def __init__(self, extract: Extract, max_chars: int) -> None:
        self._extract = extract if is_users_own(extract) else None
        self._scores_calls = extract is tool_arguments
        self._room = max_chars
        self._chunks: list[Any] = []
        self._is_plain = True
        self._turn = Turn()
        self._turn.is_stream = True
        self.must_hold = False

    @property
    def is_full(self) -> bool:
        """Whether the text is longer than a rubric will score."""
        return self._room < 0

    def add(self, chunk: Any) -> str:
        """Keep a chunk, and return its text."""
        if isinstance(chunk, str):
            self._turn.add_text(text := chunk)
        else:
            text = self._read(chunk)
        self._chunks.append(chunk)
        self._room -= len(text)
        return text

    def held(self, *, is_async: bool = False) -> Held:
        """The stream so far."""
        held = Held(self._turn.text())
        held.chunks, held.turn, held.is_plain = self._chunks, self._turn, self._is_plain
        held.is_async, held.is_cut = is_async, self.is_full
        return held

    def _read(self, chunk: Any) -> str:
        turn = self._turn
        start, self._is_plain = len(turn.pieces), False
        if self._extract is not None:
            self._read_extracted(chunk, self._extract(chunk))
        elif not read_into(turn, chunk) or turn.values:
            raise _not_text(chunk)
        added = turn.pieces[start:]
        if (
            turn.failure
            or turn.has_audio
            or (self._scores_calls and turn.calls)
            or any(track != turn.pieces[0][0] for track, _ in added)
        ):
            self.must_hold = True
        return "".join([text for _, text in added])

    def _read_extracted(self, chunk: Any, text: Any) -> None:
        """The user says what a chunk's text is. Its reader, if it has one, says the rest."""
        if not isinstance(text, str):
            raise _not_text(chunk)
        turn = self._turn
        start = len(turn.pieces)
        with suppress(Exception):
            read_into(turn, chunk)
        choice, track = turn.pieces[start][0] if len(turn.pieces) > start else (0, "")
        del turn.pieces[start:]
        turn.add_text(text, choice, track)


def _not_text(chunk: Any) -> TypeError:
    return TypeError(
        f"a gated stream must yield text, not {type(chunk).__name__}; "
        "give the Gate an extract= that returns a chunk's text"
    )


async def hold(stream: Iterator[Any] | AsyncIterator[Any], into: Collector, mode: Mode) -> Held:
    """Read a stream to its end, or until it is too long, and close it."""
    # LiteLLM's streams are both sync and async, and are read as the caller would read them.
    if isinstance(stream, AsyncIterator) and not (mode is SYNC and isinstance(stream, Iterator)):
        return await mode.wait(_hold_async(stream, into))
    try:
        for chunk in stream:
            into.add(chunk)
            if into.is_full:
                break
    finally:
        if close := getattr(stream, "close", None):
            close()
    return into.held()


async def _hold_async(stream: AsyncIterator[Any], into: Collector) -> Held:
    try:
        async for chunk in stream:
            into.add(chunk)
            if into.is_full:
                break
    finally:
        close = getattr(stream, "aclose", None) or getattr(stream, "close", None)
        if close and inspect.isawaitable(closing := close()):
            await closing
    return into.held(is_async=True)


def replay(output: Any) -> Iterator[Any]:
    """An accepted stream's own chunks; a fallback or an edit as one chunk."""
    if not isinstance(output, Held):
        return iter([output])
    if output.is_cut:
        raise RubricError("the stream is too long to hold; raise Rubric(max_chars=)")
    return iter(output.chunks)


async def areplay(output: Any) -> AsyncIterator[Any]:
    """`replay`, for an async caller."""
    for chunk in replay(output):
        yield chunk


_LOOKUP_SECONDS = 5.0


async def score(call: Call, output: Any, mode: Mode, scorer: Scorer) -> RubricResult | None:
    """`None` for a reply that only calls tools, and so has no answer to score."""
    settings = call.settings
    try:
        reply = _read(call, output)
    except Exception as error:
        call.usage = call.usage or usage_in(output)
        return scorer.broken(error, "reading the output")
    if (answer := reply.answer) is TOOL_TURN:
        return None
    settings.notices.has_scored = True
    call.usage = call.usage or reply.usage
    call.set_finish_reason(reply.finish_reason)
    if (
        call.may_repeat
        and scorer is settings.scorer
        and (known := await _scores_on_ticket(call, answer, mode))
    ):
        return known
    is_lazy = settings.lazy_judge and not call.is_falling_back
    return await scorer.score(
        answer,
        call.scoring_context(),
        mode,
        settings.router.is_settled if is_lazy else None,
        deadline=call.scoring_deadline(),
    )


async def _scores_on_ticket(call: Call, answer: Any, mode: Mode) -> RubricResult | None:
    """How the same answer scored when this key escalated.

    A judge that changed its mind on the repeat would otherwise overrule the person.
    """
    settings = call.settings
    if (
        call.key is None
        or settings.recorder is None
        or settings.shadow
        or not settings.can_escalate
    ):
        return None
    try:
        ticket = await mode.result(settings.recorder.find(call.stage, call.key), _LOOKUP_SECONDS)
    except Exception as error:
        warn("rubricgate.poll_failed", id=call.id, error=type(error).__name__)
        return None  # A store's outage does not stop good answers.
    if ticket is None or ticket.output != to_plain(answer):
        return None
    stored = ticket.attempt.result
    if stored.fingerprint != settings.rubric.fingerprint:
        return None
    results = tuple(stored.criteria[criterion.name] for criterion in settings.rubric.criteria)
    return RubricResult(answer, results, settings.scorer.stamp)


def _read(call: Call, output: Any) -> Reply:
    extract = call.settings.extract
    if call.stage == "output":
        return read_reply(output, extract)
    # Arguments and results are data, however much they may look like an SDK's reply.
    return Reply(output if extract is None else extract(output))


async def fall_back(call: Call, decision: Decision, action: Fallback, mode: Mode) -> Decision:
    """Deliver a fallback that has no `then`."""
    # At the other stages a fallback is an answer or a result, which the rubric is not about.
    is_scored = action.using is not None and call.stage in ("output", "tool_result")
    scorer, result = call.settings.required_scorer, None
    try:
        output = await _make(call, decision, action, mode)
        if is_scored and scorer is not None:
            result = await score(call, output, mode, scorer)
    except Exception as error:
        return replace(_without_output(decision, "the fallback", error), action="reject")
    is_made = action.using is not None
    decision = replace(decision, fallback_result=result, from_fallback_function=is_made)
    if result is not None and not clears_vetoes(result):
        return replace(decision, action="reject", reason="the fallback failed a required criterion")
    return replace(decision, output=output, delivered=True)


async def attempt_by_fallback(
    call: Call, decision: Decision, action: Fallback, mode: Mode
) -> Attempt:
    """The further attempt that a fallback with a `then` makes."""
    scorer = call.settings.scorer
    call.attempt_began = time.monotonic()
    try:
        output = await _make(call, decision, action, mode)
    except Exception as error:
        _report(decision, error)
        return call.new_attempt(None, scorer.broken(error, "the fallback"), error, True)
    result = await score(call, output, mode, scorer)
    if result is None:
        result = scorer.unscored(None, "error", "the fallback only called tools")
    return call.new_attempt(output, result, from_fallback=True)


async def _make(call: Call, decision: Decision, action: Fallback, mode: Mode) -> Any:
    settings = call.settings
    call.is_falling_back = True
    token = CURRENT.set(call)
    try:
        if action.using is None:
            output = own_copy(action.value)
        else:
            output = await mode.call(action.using, decision, timeout=call.time_left())
        if isinstance(output, Iterator | AsyncIterator):
            collector = Collector(settings.extract, settings.rubric.max_chars)
            output = await hold(output, collector, mode)
    finally:
        CURRENT.reset(token)
    if call.conform is not None and call.stage == "output":
        # Conforming leaves only the answer, so the rest of an SDK's reply is read first.
        reply = read_reply(output)
        call.finish_reason, call.usage = reply.finish_reason, reply.usage
    # With a `then`, a fallback stands for what was scored, as a reviewer's edit does.
    conform = call.conform if action.then is None else call.conform_edit or call.conform
    return await conformed(output, conform, mode)


async def after_review(call: Call, decision: Decision, action: Escalate, mode: Mode) -> Decision:
    """Deliver what follows from the review of the decision's ticket, or from the lack of one."""
    assert decision.ticket is not None
    review = decision.ticket.review
    try:
        if review is None:
            if action.meanwhile is UNSET:
                return decision
            output = await conformed(own_copy(action.meanwhile), call.conform, mode)
        elif review.action == "reject":
            return replace(decision, reason="a reviewer rejected it")
        elif review.action == "approve":
            if decision.attempt.error is not None:
                return replace(decision, reason="a reviewer approved it, but there was no output")
            output = decision.attempt.output
        else:
            conform = call.conform_edit or call.conform
            edit = review.output if conform else _typed_edit(call, review.output, decision)
            output = await conformed(edit, conform, mode)
            ticket = replace(decision.ticket, review=replace(review, output=output))
            decision = replace(decision, ticket=ticket)
    except Exception as error:
        return _without_output(decision, "meanwhile" if review is None else "the edit", error)
    return replace(decision, output=output, delivered=True)


def own_copy(value: Any) -> Any:
    """A value that no other caller holds, so that one caller's changes never reach the next."""
    kind: Any = type(value)
    if kind.__eq__ is object.__eq__ and not getattr(value, "__dict__", None):  # A sentinel.
        return value
    try:
        return copy.deepcopy(value)
    except Exception:  # It holds a lock, a socket or the like, and is meant to be shared.
        return value


def _typed_edit(call: Call, edit: Any, decision: Decision) -> Any:
    scored = decision.result.response
    if scored is None or type(edit) is type(decision.attempt.output):
        return edit
    kind = call.settings.rubric.output_type or (str if isinstance(scored, str) else type(scored))
    return to_type(edit, kind)


async def conformed(output: Any, conform: Conform | None, mode: Mode) -> Any:
    output = output if conform is None else conform(output)
    return await mode.wait(output) if inspect.isawaitable(output) else output


def _without_output(decision: Decision, what: str, error: Exception) -> Decision:
    _report(decision, error)
    return replace(decision, reason=f"{what} could not be used: it raised {type(error).__name__}")


def _report(decision: Decision, error: Exception) -> None:
    if is_control_flow(error):
        raise error
    warn("rubricgate.substitute_failed", id=decision.id, error=type(error).__name__)
