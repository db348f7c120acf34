"""The gate's loop: make an attempt, score it, and take the action that the policy chooses.

Every decorator, episode and framework hook comes through here. `run` asks for attempts, `submit`
scores one, and `_act` then retries, falls back, escalates or publishes the final decision.
"""

import copy
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent import futures
from dataclasses import replace
from typing import Any, NamedTuple

from .._base.concurrency import ASYNC, Mode, after_fork, seconds_until, spawn
from .._base.errors import MissingContext, is_control_flow
from .._base.shutdown import finish_before_exit
from .._conversation.context import Context, StageContext
from .._conversation.tool_results import tool_result_text
from .._replies.dispatch import Reply, read_reply, usage_in
from .._replies.streams import hold_until
from .._replies.turn import TOOL_TURN
from .._scoring.result import with_response
from .._scoring.scorer import Scorer
from .call import CURRENT, PUBLISHED, Call, RetryRequest, conformed, private_copy
from .decision import Attempt, Decision
from .escalation import escalate, result_on_ticket
from .feedback import clip
from .policy import (
    Accept,
    Escalate,
    Fallback,
    Retry,
    Route,
    chain_of,
    name_of,
    passes_required,
    pause_before,
)
from .publishing import (
    log_decision,
    publish,
    publish_interrupted,
    report_substitute,
    warn,
    with_failed_substitute,
)
from .tool_turns import answer_with_calls, note_unscored_turn


class Malformed(Exception):
    """A reply that does not parse into the output type. Its message is the feedback.

    It is a failed attempt whatever `Retry(on=)` lists, and is never raised to the caller.
    """


class Truncated(Exception):
    """The error of an attempt whose tool call was cut off, and so has nothing to approve."""


class Unscored(NamedTuple):
    """Wraps a reply that does not count as an attempt, such as a turn that calls tools."""

    reply: Any


class Unreadable(NamedTuple):
    """Replaces an output in which no answer could be found."""

    error: Exception


class Raised(NamedTuple):
    """Replaces the output of an attempt that raised, so that its tokens are still recorded."""

    error: Exception


async def run(
    call: Call, produce: Callable[[], Awaitable[Any]], mode: Mode, is_last: bool = False
) -> Decision | Unscored:
    """Call `produce` for attempts until the call is decided, or only once if `is_last`.

    `produce` may wrap its output in a `Reply`, to report the finish reason and the tokens.
    """
    while True:
        token = CURRENT.set(call)
        try:
            try:
                output = await produce()
            finally:
                CURRENT.reset(token)
        except BaseException as error:
            decision = await fail(call, error, mode, is_last)
        else:
            if type(output) is Unscored:
                return output
            if type(output) is Reply and type(output.answer) is Raised:
                decision = await fail(call, output.answer.error, mode, is_last, output)
            else:
                decision = await submit(call, output, mode, is_last)
        if call.is_over:
            return decision


async def submit(call: Call, output: Any, mode: Mode, is_last: bool = False) -> Decision:
    """Score an attempt and act on it. `is_last` says that the agent cannot be asked again."""
    if call.is_over:
        raise RuntimeError("this call is decided; start the next one with gate.begin()")
    metadata = None
    if type(output) is Reply:
        metadata, output = output, output.answer
    if call.scope.off:
        return _pass_unscored(call, output, "gates are switched off")
    if (tools := call.settings.tools) and call.tool is not None and call.tool not in tools:
        return _pass_unscored(call, output, "the gate is for other tools")
    if call.settings.background and _score_later(call, output, metadata):
        return _pass_unscored(call, output, "it is being scored in the background")
    return await _score_and_act(call, output, metadata, mode, is_last)


async def _score_and_act(
    call: Call, output: Any, metadata: Reply | None, mode: Mode, is_last: bool
) -> Decision:
    try:
        if type(output) is Unreadable:
            broken = call.settings.scorer.broken(output.error, "reading the output")
            call.state.add(call.new_attempt(None, broken, None, metadata))
        elif (attempt := await make_attempt(call, output, mode, metadata)) is not None:
            call.state.add(attempt)
        else:
            await abandon(call, "the retry called a tool in place of answering", mode)
            return _pass_unscored(call, output, "the turn only calls tools")
        return await _act(call, mode, is_last, None)
    except BaseException as error:
        _interrupt(call, error)
        raise


async def submit_side_text(call: Call, text: Any, mode: Mode) -> Decision:
    """Score the text beside a tool call. It can only be accepted or rejected."""
    call.state.accepts_or_rejects = True
    return await submit(call, text, mode, is_last=True)


async def recheck(call: Call, value: Any, mode: Mode) -> Decision:
    """Decide again on an earlier turn's input, with no record, ticket or fixed fallback."""
    call.phase = PUBLISHED
    first = await make_attempt(call, value, mode)
    assert first is not None
    call.state.add(first)
    action, attempt, reason = call.state.route(is_last=True)
    while isinstance(action, Fallback) and action.then is not None:
        decision = call.decision("fallback", attempt, reason)
        call.state.add_fallback(await _fallback_attempt(call, decision, action, mode), action)
        action, attempt, reason = call.state.route(is_last=True)
    return call.decision("accept" if isinstance(action, Accept) else "reject", attempt, reason)


async def fail(
    call: Call,
    error: BaseException,
    mode: Mode,
    is_last: bool = False,
    metadata: Reply | None = None,
) -> Decision:
    """Act on an attempt that raised. Raises `error` again unless the policy covers it."""
    try:
        retry = _retry_covering(call, error)
        if retry is None or not isinstance(error, Exception):
            raise error
        is_malformed = isinstance(error, Malformed)
        result = call.settings.scorer.broken(error, "the call")
        call.state.add_failure(call.new_attempt(None, result, error, metadata), retry, is_malformed)
        decision = await _act(call, mode, is_last, error)
    except BaseException as raised:
        _interrupt(call, raised)
        raise
    is_outage = not is_malformed and all(attempt.error for attempt in decision.attempts)
    if decision.action == "reject" and is_outage:
        raise error
    return decision


async def abandon(call: Call, reason: str | None, mode: Mode) -> None:
    """Reject a call whose retry never came. The default `reason` depends on the stage."""
    if not call.is_over and call.state.attempts:
        call.end()
        if reason is None and call.stage == "tool_call" and call.retry is not None:
            reason = f"{call.retry.reason}; the model was told why, and went on without the call"
        reason = reason or "the model did not try again"
        await publish(call, call.decision("reject", call.state.best_attempt(), reason), mode)


async def make_attempt(
    call: Call,
    output: Any,
    mode: Mode,
    metadata: Reply | None = None,
    *,
    scorer: Scorer | None = None,
    is_fallback: bool = False,
) -> Attempt | None:
    """Read and score an output. Returns `None` for a reply that only calls tools.

    `metadata` has the reply's finish reason and tokens, if the output itself does not.
    """
    settings = call.settings
    scorer = scorer or settings.scorer
    try:
        reply = _read(call, output, metadata)
        if reply.has_calls:
            deadline = call.scoring_deadline()
            answer = await answer_with_calls(
                settings, output, reply.answer, call.context, mode, deadline
            )
            reply = reply._replace(answer=answer)
    except Exception as error:
        cost = Reply(None, usage=(metadata and metadata.usage) or usage_in(output))
        return call.new_attempt(output, scorer.broken(error, "reading the output"), None, cost)
    if (answer := reply.answer) is TOOL_TURN:
        if not reply.is_truncated or settings.accept_truncated:
            note_unscored_turn(settings)
            return None
        unscored = scorer.unscored(None, "skipped", "the reply was cut off")
        return call.new_attempt(
            None if output is TOOL_TURN else output, unscored, Truncated(), reply
        )
    settings.unscored_turns.count = -1
    call.set_finish_reason(reply.finish_reason)
    result = None
    if call.may_be_repeat and scorer is settings.scorer:
        result = await result_on_ticket(call, answer, mode)
    if result is None:
        is_settled = settings.router.is_settled if settings.lazy_judge and not is_fallback else None
        context = call.context
        if call.stage != "output":
            context = StageContext(context, call.stage, call.tool)
        deadline = settings.deadline and call.scoring_deadline()
        result = await scorer.score(answer, context, mode, is_settled, deadline=deadline)
        if call.stage == "tool_call":
            result = with_response(result, call.recordable(answer))
    return call.new_attempt(output, result, None, reply)


def _read(call: Call, output: Any, metadata: Reply | None) -> Reply:
    extract = call.settings.extract
    if call.stage != "output":
        if call.tool is None and call.stage != "input" and call.settings.needs_tool:
            raise MissingContext("tool")
        # Arguments and results are data, however much they may look like an SDK's reply.
        if extract is not None:
            return Reply(extract(output))
        return Reply(tool_result_text(output) if call.stage == "tool_result" else output)
    if type(output) is str and extract is None and metadata is None:
        return Reply(output)
    if output is TOOL_TURN and metadata is not None:
        return metadata
    reply = read_reply(output, extract)
    if metadata is None:
        return reply
    return Reply(
        reply.answer,
        metadata.finish_reason or reply.finish_reason,
        metadata.usage or reply.usage,
        metadata.id or reply.id,
        metadata.is_truncated or reply.is_truncated,
        reply.has_calls and reply.answer is TOOL_TURN,
    )


def _interrupt(call: Call, error: BaseException) -> None:
    may_go_on = call.caller.may_resume and not call.is_over and isinstance(error, Exception)
    if not may_go_on:
        publish_interrupted(call, error)


def _retry_covering(call: Call, error: BaseException) -> Retry | None:
    settings = call.settings
    if call.is_over or call.scope.off or settings.shadow:
        return None
    if not isinstance(error, Exception) or is_control_flow(error):
        return None
    if isinstance(error, Malformed):
        return settings.router.retry_with_highest_limit
    return settings.router.retry_on(error)


async def _act(call: Call, mode: Mode, is_last: bool, error: Exception | None) -> Decision:
    """Take the policy's action. Any decision but `retry` ends the call."""
    is_shadow = call.settings.shadow
    action, attempt, reason = route = _route(call, is_last and not is_shadow)
    while not is_shadow:
        if isinstance(action, Retry):
            count, elapsed = len(call.state.attempts), time.monotonic() - call.began
            pause = pause_before(action, count, elapsed, call.settings.deadline, error)
            if pause is not None:
                return await _ask_for_retry(call, action, reason, pause, error, mode)
            is_last = True
        elif isinstance(action, Fallback) and action.then is not None:
            await _try_fallback(call, action, route, mode)
        else:
            break
        action, attempt, reason = route = _route(call, is_last)
    call.end()
    decision = call.decision(name_of(action), attempt, reason)
    if isinstance(action, Fallback) and not is_shadow:
        decision = await _final_fallback(call, decision, action, mode)
    elif isinstance(action, Escalate) and not is_shadow:
        decision = await escalate(call, decision, action, mode)
        if call.state.live is not None and call.state.live.was_sent_and_passed(attempt):
            decision = replace(decision, output=attempt.output, delivered=True)
    await publish(call, decision, mode)
    return decision


def _route(call: Call, is_last: bool) -> Route:
    if (ticket := call.earlier_ticket) is None:
        return call.state.route(is_last)
    # A person has the case already, and their review stands whatever the rubric now says.
    router, attempt = call.settings.router, call.state.attempts[-1]
    action = None
    if attempt.result.fingerprint == call.settings.rubric.fingerprint:
        action = chain_of(call.state.route(is_last=True)[0])[-1]
    return action if isinstance(action, Escalate) else router.escalations[0], attempt, ticket.reason


async def _ask_for_retry(
    call: Call, action: Retry, reason: str, pause: float, error: Exception | None, mode: Mode
) -> Decision:
    decision = call.decision("retry", call.state.attempts[-1], reason)
    if not action.feedback:
        decision = replace(decision, feedback=None)
    elif isinstance(error, Malformed):
        decision = replace(decision, feedback=clip(str(error)))
    call.retry = RetryRequest(reason, decision.feedback, action.show_draft)
    log_decision(decision, call.settings.log_text)
    if pause:
        await mode.sleep(pause)
    call.attempt_began = time.monotonic()
    return decision


async def _try_fallback(call: Call, action: Fallback, route: Route, mode: Mode) -> None:
    _, attempt, reason = route
    decision = call.decision("fallback", attempt, reason)
    call.retry = RetryRequest(reason, decision.feedback)
    # In the log, every action but `retry` is final, and another attempt follows this one.
    log_decision(replace(decision, action="retry"), call.settings.log_text)
    call.state.add_fallback(await _fallback_attempt(call, decision, action, mode), action)


async def _final_fallback(call: Call, decision: Decision, action: Fallback, mode: Mode) -> Decision:
    """Deliver a fallback that has no `then`."""
    is_computed, scorer, attempt = action.using is not None, call.settings.required_scorer, None
    try:
        output, metadata = await _make_fallback(call, decision, action, mode)
        # At the other stages, the rubric scores the input or the arguments, and not the fallback.
        if is_computed and scorer is not None and call.stage in ("output", "tool_result"):
            attempt = await make_attempt(
                call, output, mode, metadata, scorer=scorer, is_fallback=True
            )
    except Exception as error:
        return replace(with_failed_substitute(decision, "the fallback", error), action="reject")
    result = None if attempt is None else attempt.result
    decision = replace(decision, fallback_result=result)
    if metadata is not None and metadata.is_truncated and not call.settings.accept_truncated:
        return replace(decision, action="reject", reason="the fallback's reply was cut off")
    if result is not None and not passes_required(result):
        return replace(decision, action="reject", reason="the fallback failed a required criterion")
    return replace(decision, output=output, delivered=True, from_fallback_function=is_computed)


async def _fallback_attempt(
    call: Call, decision: Decision, action: Fallback, mode: Mode
) -> Attempt:
    """The further attempt that a fallback with a `then` makes."""
    scorer = call.settings.scorer
    call.attempt_began = time.monotonic()
    try:
        output, metadata = await _make_fallback(call, decision, action, mode)
    except Exception as error:
        report_substitute(decision, error)
        attempt = call.new_attempt(None, scorer.broken(error, "the fallback"), error)
    else:
        made = await make_attempt(call, output, mode, metadata, is_fallback=True)
        attempt = made or call.new_attempt(
            output, scorer.unscored(None, "error", "the fallback only called tools")
        )
    return replace(attempt, from_fallback=True)


async def _make_fallback(
    call: Call, decision: Decision, action: Fallback, mode: Mode
) -> tuple[Any, Reply | None]:
    """The fallback's value in the caller's type, and its metadata if it is a model's reply."""
    if call.stage == "tool_call" and type(arguments := decision.attempt.output) is dict:
        # The function may edit them in place, and the record must keep what the model wrote.
        attempt = replace(decision.attempt, output=_copy_containers(arguments))
        decision = replace(decision, attempt=attempt)
    deadline, token = call.scoring_deadline(), CURRENT.set(call)
    try:
        if action.using is None:
            output = private_copy(action.value)
        else:
            output = await mode.call(action.using, decision, timeout=seconds_until(deadline))
        if isinstance(output, Iterator | AsyncIterator):
            output = await hold_until(deadline, output, call.settings.new_collector(), mode)
    finally:
        CURRENT.reset(token)
    metadata = None
    if action.using is not None and call.stage == "output":
        try:  # Conforming leaves only the answer, so the rest of an SDK's reply is read first.
            metadata = read_reply(output)
        except Exception:
            if call.caller.conform is not None:
                raise
    # A fallback that is scored again is converted like a reviewer's edit.
    conform = (
        call.caller.conform
        if action.then is None
        else call.caller.conform_edit or call.caller.conform
    )
    return await conformed(output, conform, mode), metadata


def _copy_containers(value: Any) -> Any:
    """Copies nested dicts and lists. Other objects, such as a connection, must stay the same."""
    if type(value) is dict:
        return {key: _copy_containers(part) for key, part in value.items()}
    return list(map(_copy_containers, value)) if type(value) is list else value


def _pass_unscored(call: Call, output: Any, reason: str) -> Decision:
    """Let an output through with no score, log event or record."""
    call.end()
    attempt = call.new_attempt(output, call.settings.scorer.unscored(None, "skipped", reason))
    decision = call.decision("accept", attempt, reason)
    return replace(decision, attempts=(*decision.attempts, attempt))


MAX_WAITING = 1000
"""The most calls of background shadow gates that wait to be scored in one process."""

_EXIT_TIMEOUT = 30.0

_waiting: set[futures.Future[Any]] = set()
after_fork(_waiting.clear)


def _score_later(call: Call, output: Any, metadata: Reply | None) -> bool:
    """Queue the call, or drop it if the queue is full. `False` means to score it now."""
    if not threading.main_thread().is_alive():
        return False  # The process may end at any moment.
    if len(_waiting) >= MAX_WAITING:
        warn("rubricgate.background_dropped", id=call.id, gate=call.settings.name)
        return True
    # The caller goes on with its own objects, and may change them before they are scored.
    later = copy.copy(call)
    later.state = copy.copy(call.state)
    later.context = Context({key: _shallow_copy(value) for key, value in call.context.items()})
    release = finish_before_exit(finish_waiting)
    output = output if isinstance(output, str) else private_copy(output)
    scoring = spawn(_score_and_act(later, output, metadata, ASYNC, is_last=False))
    _waiting.add(scoring)
    scoring.add_done_callback(_waiting.discard)
    scoring.add_done_callback(lambda _: release())
    return True


def _shallow_copy(value: Any) -> Any:
    # Shallow: a history is appended to, and a deep copy of every argument would cost too much.
    return copy.copy(value) if isinstance(value, list | dict | set) else value


def finish_waiting() -> None:
    """Wait for the queued calls, for as long as they keep finishing."""
    while waiting := {scoring for scoring in _waiting.copy() if not scoring.done()}:
        if not futures.wait(waiting, _EXIT_TIMEOUT, futures.FIRST_COMPLETED).done:
            _waiting.difference_update(waiting)
            warn("rubricgate.background_dropped", count=len(waiting))
