"""Making an attempt out of an output: holding its stream, reading it and scoring it."""

import copy
import inspect
import math
import time
import warnings
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from .._base import SYNC, Mode, RubricError, seconds_until, to_plain
from .._scoring import (
    MissingContext,
    RubricResult,
    Scorer,
    StageContext,
    criterion_results,
    is_control_flow,
    stamp_of,
    without_credentials,
)
from .actions import Fallback
from .call import CURRENT, Call, Conform
from .decision import Attempt, Decision
from .publishing import warn
from .readers import (
    TOOL_TURN,
    Reply,
    StreamText,
    Turn,
    is_users_own,
    read_into,
    read_reply,
    tool_arguments,
    tool_result_text,
    usage_in,
)
from .routing import clears_vetoes
from .settings import GateSettings
from .tool_turns import answer_with_calls


class Held(StreamText):
    """A stream's whole text, which remembers its chunks.

    Attributes:
        is_cut: It was too long to hold.
        is_partial: The gate or the reader stopped it, so the provider did not end it early.
    """

    chunks: list[Any]
    is_async: bool
    is_cut: bool
    is_partial: bool


class Collector:
    """Gathers chunks and their text.

    Attributes:
        must_hold: The text that `add` returns no longer shows all that the chunks carry, as with
            a second choice, audio or a failure. From then on, a live stream may
            release nothing until the whole has been scored. It is never unset.
    """

    def __init__(self, settings: GateSettings) -> None:
        extract = settings.extract
        self._extract = extract if is_users_own(extract) else None
        self._scores_calls = extract is tool_arguments
        self._room = settings.rubric.max_chars
        self._chunks: list[Any] = []
        self._is_plain = True
        self._turn = Turn()
        self._turn.is_stream = True
        self.must_hold = False

    @property
    def is_full(self) -> bool:
        """Whether the text is longer than a rubric will score."""
        return self._room < 0

    @property
    def ends_in_call(self) -> bool:
        """Whether the latest chunks are a tool call, which may turn out to be the answer."""
        return self._turn.ends_in_call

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
        held.is_async, held.is_cut, held.is_partial = is_async, self.is_full, self.is_full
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


async def hold(stream: Any, into: Collector, mode: Mode) -> Held:
    """Read a stream to its end, or until it is too long, and close it."""
    if _reads_async(stream, mode):
        return await mode.wait(_hold_async(stream, into))
    return _hold_sync(stream, into)


def _reads_async(stream: object, mode: Mode) -> bool:
    # LiteLLM's streams are both sync and async, and are read as the caller would read them.
    return isinstance(stream, AsyncIterator) and not (mode is SYNC and isinstance(stream, Iterator))


def _hold_sync(stream: Iterator[Any], into: Collector, deadline: float | None = None) -> Held:
    try:
        for chunk in stream:
            into.add(chunk)
            if into.is_full:
                break
            if seconds_until(deadline) == 0:
                raise TimeoutError
    finally:
        if close := getattr(stream, "close", None):
            close()
    return into.held()


async def _hold_async(stream: Any, into: Collector) -> Held:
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
_UNSCORED_TURNS_BEFORE_WARNING = 3


class Truncated(Exception):
    """Names the error of an attempt whose tool call was cut off, and so has nothing to approve."""


async def make_attempt(
    call: Call,
    output: Any,
    mode: Mode,
    ending: Reply | None = None,
    *,
    scorer: Scorer | None = None,
    is_fallback: bool = False,
) -> Attempt | None:
    """Read and score an output. `None` for a reply that only calls tools, and is no attempt.

    `ending` tells how the reply ended and what it cost, where the output does not show that.
    """
    settings = call.settings
    scorer = scorer or settings.scorer
    try:
        reply = _read(call, output, ending)
        if reply.has_calls:
            deadline = call.scoring_deadline()
            answer = await answer_with_calls(
                settings, output, reply.answer, call.context, mode, deadline
            )
            reply = reply._replace(answer=answer)
    except Exception as error:
        cost = Reply(None, usage=(ending and ending.usage) or usage_in(output))
        return call.new_attempt(output, scorer.broken(error, "reading the output"), None, cost)
    if (answer := reply.answer) is TOOL_TURN:
        if not reply.is_truncated or settings.accept_truncated:
            _note_unscored_turn(settings)
            return None
        unscored = scorer.unscored(None, "skipped", "the reply was cut off")
        return call.new_attempt(
            None if output is TOOL_TURN else output, unscored, Truncated(), reply
        )
    settings.unscored_turns = -1
    call.set_finish_reason(reply.finish_reason)
    result = None
    if call.may_repeat and scorer is settings.scorer:
        result = await _result_on_ticket(call, answer, mode)
    if result is None:
        is_settled = settings.router.is_settled if settings.lazy_judge and not is_fallback else None
        context = call.context
        if call.stage != "output":
            context = StageContext(context, call.stage, call.tool)
        deadline = settings.deadline and call.scoring_deadline()
        result = await scorer.score(answer, context, mode, is_settled, deadline=deadline)
        if call.stage == "tool_call":
            result = visible_result(call, result)
    return call.new_attempt(output, result, None, reply)


def visible_result(call: Call, result: RubricResult) -> RubricResult:
    """The result with `as_visible` applied to what it scored."""
    if (visible := as_visible(call, result.response)) is result.response:
        return result
    return RubricResult(visible, criterion_results(result), stamp_of(result), result.judge)


def as_visible(call: Call, answer: Any) -> Any:
    """What tickets and records hold of an answer. A tool's arguments lose their credentials."""
    settings = call.settings
    is_kept = settings.recorder is not None or settings.can_escalate or settings.log_text
    if call.stage == "tool_call" and is_kept:
        with suppress(RecursionError):  # What holds itself has no plain form, and is never kept.
            return without_credentials(answer, settings.rubric.share)
    return answer


def _read(call: Call, output: Any, ending: Reply | None) -> Reply:
    extract = call.settings.extract
    if call.stage != "output":
        if call.tool is None and call.stage != "input" and call.settings.needs_tool:
            raise MissingContext("tool")
        # Arguments and results are data, however much they may look like an SDK's reply.
        if extract is not None:
            return Reply(extract(output))
        return Reply(tool_result_text(output) if call.stage == "tool_result" else output)
    if output is TOOL_TURN and ending is not None:
        return ending
    reply = read_reply(output, extract)
    if type(output) is Held and output.is_partial:
        reply = reply._replace(is_truncated=False)
    if ending is None:
        return reply
    return Reply(
        reply.answer,
        ending.finish_reason or reply.finish_reason,
        ending.usage or reply.usage,
        ending.id or reply.id,
        ending.is_truncated or reply.is_truncated,
        reply.answer is TOOL_TURN,
    )


def _note_unscored_turn(settings: GateSettings) -> None:
    if settings.unscored_turns >= 0:
        settings.unscored_turns += 1
        if settings.unscored_turns == _UNSCORED_TURNS_BEFORE_WARNING:
            warnings.warn(
                f"gate {settings.name!r} has scored nothing, since every reply only called tools. "
                "If the tool call is the answer, write Gate(extract=rubricgate.tool_arguments)",
                stacklevel=1,
            )


async def _result_on_ticket(call: Call, answer: Any, mode: Mode) -> RubricResult | None:
    """How the same answer scored when this key escalated. Sets the call's `earlier_ticket`.

    A judge that changed its mind, or a new rubric, would otherwise overrule the person.
    """
    settings = call.settings
    if settings.recorder is None or settings.shadow or not settings.can_escalate:
        return None
    visible = as_visible(call, answer)
    unscored = call.new_attempt(answer, settings.scorer.unscored(visible, "skipped", ""))
    # Half of the time is left for scoring, so that a store's outage does not stop good answers.
    timeout = min(_LOOKUP_SECONDS, (call.time_left() or math.inf) / 2)
    try:
        recalled = settings.recorder.recall(call.decision("escalate", unscored, ""))
        ticket = await mode.result(recalled, timeout)
    except Exception as error:
        warn("rubricgate.poll_failed", id=call.id, error=type(error).__name__)
        if call.stage == "tool_call":  # A person may have said no, and a tool cannot be undone.
            return settings.scorer.broken(error, "the store")
        ticket = None
    call.may_repeat = ticket is not None
    if ticket is None or ticket.tool != call.tool or ticket.output != to_plain(visible):
        return None
    call.earlier_ticket, stored = ticket, ticket.attempt.result
    return RubricResult(visible, criterion_results(stored), stamp_of(stored))


async def fall_back(call: Call, decision: Decision, action: Fallback, mode: Mode) -> Decision:
    """Deliver a fallback that has no `then`."""
    is_made, scorer, attempt = action.using is not None, call.settings.required_scorer, None
    try:
        output, ending = await _make_fallback(call, decision, action, mode)
        # At the other stages a fallback is an answer or a result, which the rubric is not about.
        if is_made and scorer is not None and call.stage in ("output", "tool_result"):
            attempt = await make_attempt(
                call, output, mode, ending, scorer=scorer, is_fallback=True
            )
    except Exception as error:
        return replace(without_output(decision, "the fallback", error), action="reject")
    result = None if attempt is None else attempt.result
    decision = replace(decision, fallback_result=result)
    if ending is not None and ending.is_truncated and not call.settings.accept_truncated:
        return replace(decision, action="reject", reason="the fallback's reply was cut off")
    if result is not None and not clears_vetoes(result):
        return replace(decision, action="reject", reason="the fallback failed a required criterion")
    return replace(decision, output=output, delivered=True, from_fallback_function=is_made)


async def attempt_by_fallback(
    call: Call, decision: Decision, action: Fallback, mode: Mode
) -> Attempt:
    """The further attempt that a fallback with a `then` makes."""
    scorer = call.settings.scorer
    call.attempt_began = time.monotonic()
    try:
        output, ending = await _make_fallback(call, decision, action, mode)
    except Exception as error:
        _report(decision, error)
        attempt = call.new_attempt(None, scorer.broken(error, "the fallback"), error)
    else:
        made = await make_attempt(call, output, mode, ending, is_fallback=True)
        attempt = made or call.new_attempt(
            output, scorer.unscored(None, "error", "the fallback only called tools")
        )
    return replace(attempt, from_fallback=True)


async def _make_fallback(
    call: Call, decision: Decision, action: Fallback, mode: Mode
) -> tuple[Any, Reply | None]:
    """What the fallback gives, in the caller's type, and how it ended if it is a model's reply."""
    deadline, token = call.scoring_deadline(), CURRENT.set(call)
    try:
        if action.using is None:
            output = own_copy(action.value)
        else:
            output = await mode.call(action.using, decision, timeout=seconds_until(deadline))
        if isinstance(output, Iterator | AsyncIterator):
            into, timeout = Collector(call.settings), seconds_until(deadline)
            if _reads_async(output, mode):
                output = await mode.wait(_hold_async(output, into), timeout)
            else:
                output = await mode.call(_hold_sync, output, into, deadline, timeout=timeout)
    finally:
        CURRENT.reset(token)
    ending = None
    if action.using is not None and call.stage == "output":
        try:  # Conforming leaves only the answer, so the rest of an SDK's reply is read first.
            ending = read_reply(output)
        except Exception:
            if call.conform is not None:
                raise
    # With a `then`, a fallback stands for what was scored, as a reviewer's edit does.
    conform = call.conform if action.then is None else call.conform_edit or call.conform
    return await conformed(output, conform, mode), ending


def own_copy(value: Any) -> Any:
    """A value that no other caller holds, so that one caller's changes never reach the next."""
    kind: Any = type(value)
    if kind.__eq__ is object.__eq__ and not getattr(value, "__dict__", None):  # A sentinel.
        return value
    try:
        return copy.deepcopy(value)
    except Exception:  # It holds a lock, a socket or the like, and is meant to be shared.
        return value


async def conformed(output: Any, conform: Conform | None, mode: Mode) -> Any:
    """A substitute in the caller's type."""
    output = output if conform is None else conform(output)
    return await mode.wait(output) if inspect.isawaitable(output) else output


def without_output(decision: Decision, what: str, error: Exception) -> Decision:
    """The decision for a substitute that raised `error`."""
    _report(decision, error)
    return replace(decision, reason=f"{what} could not be used: it raised {type(error).__name__}")


def _report(decision: Decision, error: Exception) -> None:
    if is_control_flow(error):
        raise error
    warn("rubricgate.substitute_failed", id=decision.id, error=type(error).__name__)
