"""The one loop: make an attempt, score it, and do what the call's state rules.

The decorator, `@gate.live`, episodes and every framework hook come through here.
"""

import atexit
import copy
import os
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from .._base import ASYNC, Mode, spawn
from .._scoring import Context, is_control_flow
from .actions import Accept, Escalate, Fallback, Retry, name_of, pause_before
from .attempts import attempt_by_fallback, fall_back, own_copy, score
from .call import CURRENT, Call
from .decision import Decision
from .escalation import escalate
from .feedback import clip
from .publishing import log_decision, publish, publish_interrupted, warn
from .routing import Ruling


class Malformed(Exception):
    """A reply that does not parse into the output type. Its message is the feedback.

    It is a failed attempt whatever `Retry(on=)` lists, and is never raised to the caller.
    """


class Unscored(NamedTuple):
    """What `produce` gives for a reply that is no attempt, such as a turn that calls tools."""

    reply: Any


class Unreadable(NamedTuple):
    """What `produce` gives for a reply that holds no answer that could be scored."""

    error: Exception


async def run(
    call: Call, produce: Callable[[], Awaitable[Any]], mode: Mode, last: bool = False
) -> Decision | Unscored:
    """Have `produce` make attempts until the call is decided. `last` says it has only one."""
    while True:
        token = CURRENT.set(call)
        try:
            try:
                output = await produce()
            finally:
                CURRENT.reset(token)
        except BaseException as error:
            decision = await fail(call, error, mode, last)
        else:
            if type(output) is Unscored:
                return output
            decision = await submit(call, output, mode, last)
        if call.is_over:
            return decision


async def submit(call: Call, output: Any, mode: Mode, last: bool = False) -> Decision:
    """Score an attempt and act on it. `last` says that the agent cannot be asked again."""
    if call.is_over:
        raise RuntimeError("this call is decided; start the next one with gate.begin()")
    if call.scope.off:
        return _pass_unscored(call, output, "gates are switched off")
    if (tools := call.settings.tools) and call.tool is not None and call.tool not in tools:
        return _pass_unscored(call, output, "the gate is for other tools")
    if call.settings.background and not call.is_in_background:
        score_later(call, output, submit)
        return _pass_unscored(call, output, "it is being scored in the background")
    try:
        if type(output) is Unreadable:
            output, result = None, call.settings.scorer.broken(output.error, "reading the output")
        elif (scored := await score(call, output, mode, call.settings.scorer)) is None:
            call.settings.notices.skipped_tool_turn()
            await abandon(call, "the retry called a tool in place of answering", mode)
            return _pass_unscored(call, output, "the turn only calls tools")
        else:
            result = scored
        call.state.add(call.new_attempt(output, result))
        return await _act(call, mode, last, None)
    except BaseException as error:
        _interrupt(call, error)
        raise


async def screen(call: Call, text: Any, mode: Mode) -> Decision:
    """Rule on text beside a tool call. It is accepted or rejected, and nothing else is done."""
    call.state.accepts_or_rejects = True
    return await submit(call, text, mode, True)


async def recheck(call: Call, value: Any, mode: Mode) -> Decision:
    """Rule again on an input of an earlier turn, with no record, ticket or fixed fallback."""
    call.is_over = call.is_logged = call.is_published = True
    result = await score(call, value, mode, call.settings.scorer)
    assert result is not None
    call.state.add(call.new_attempt(value, result))
    action, attempt, reason = call.state.rule(True)
    while isinstance(action, Fallback) and action.then is not None:
        decision = call.decision("fallback", attempt, reason)
        call.state.add_fallback(await attempt_by_fallback(call, decision, action, mode), action)
        action, attempt, reason = call.state.rule(True)
    return call.decision("accept" if isinstance(action, Accept) else "reject", attempt, reason)


async def fail(call: Call, error: BaseException, mode: Mode, last: bool = False) -> Decision:
    """Act on an attempt that raised. Raises `error` again unless the policy covers it."""
    try:
        retry = _retry_covering(call, error)
        if retry is None or not isinstance(error, Exception):
            raise error
        is_malformed = isinstance(error, Malformed)
        result = call.settings.scorer.broken(error, "the call")
        call.state.add_failure(call.new_attempt(None, result, error), retry, is_malformed)
        decision = await _act(call, mode, last, error)
    except BaseException as raised:
        _interrupt(call, raised)
        raise
    is_outage = not is_malformed and all(attempt.error for attempt in decision.attempts)
    if decision.action == "reject" and is_outage:
        raise error
    return decision


async def abandon(call: Call, reason: str | None, mode: Mode) -> None:
    """End a call whose retry never came. With no `reason`, the one that fits the stage."""
    if not call.is_over and call.state.attempts:
        call.is_over = True
        if reason is None and call.stage == "tool_call" and call.retry is not None:
            reason = f"{call.retry.reason}; the model was told why, and went on without the call"
        reason = reason or "the model did not try again"
        await publish(call, call.decision("reject", call.state.rule(True)[1], reason), mode)


def _interrupt(call: Call, error: BaseException) -> None:
    may_go_on = call.may_resume and not call.is_over and isinstance(error, Exception)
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


async def _act(call: Call, mode: Mode, last: bool, error: Exception | None) -> Decision:
    is_shadow = call.settings.shadow
    action, attempt, reason = ruling = call.state.rule(last and not is_shadow)
    while not is_shadow:
        if isinstance(action, Retry):
            if (pause := _pause(call, action, error)) is not None:
                return await _ask_for_retry(call, action, reason, pause, error, mode)
            last = True
        elif isinstance(action, Fallback) and action.then is not None:
            await _try_fallback(call, action, ruling, mode)
        else:
            break
        action, attempt, reason = ruling = call.state.rule(last)
    call.is_over = True
    decision = call.decision(name_of(action), attempt, reason)
    if isinstance(action, Fallback) and not is_shadow:
        decision = await fall_back(call, decision, action, mode)
    elif isinstance(action, Escalate) and not is_shadow:
        decision = await escalate(call, decision, action, mode)
        if call.state.live is not None and call.state.live.was_sent_and_passed(attempt):
            decision = replace(decision, output=attempt.output, delivered=True)
    await publish(call, decision, mode)
    return decision


def _pause(call: Call, action: Retry, error: Exception | None) -> float | None:
    elapsed = time.monotonic() - call.began
    return pause_before(action, len(call.state.attempts), elapsed, call.settings.deadline, error)


async def _ask_for_retry(
    call: Call, action: Retry, reason: str, pause: float, error: Exception | None, mode: Mode
) -> Decision:
    decision = call.decision("retry", call.state.attempts[-1], reason)
    if not action.feedback:
        decision = replace(decision, feedback=None)
    elif isinstance(error, Malformed):
        decision = replace(decision, feedback=clip(str(error)))
    call.retry, call.show_draft, call.feedback_was_read = decision, action.show_draft, False
    log_decision(decision, call.settings.log_text)
    if pause:
        await mode.sleep(pause)
    call.attempt_began = time.monotonic()
    return decision


async def _try_fallback(call: Call, action: Fallback, ruling: Ruling, mode: Mode) -> None:
    _, attempt, reason = ruling
    call.retry = decision = call.decision("fallback", attempt, reason)
    # In the log, every action but `retry` is final, and this attempt is not the last.
    log_decision(replace(decision, action="retry"), call.settings.log_text)
    call.state.add_fallback(await attempt_by_fallback(call, decision, action, mode), action)


def _pass_unscored(call: Call, output: Any, reason: str) -> Decision:
    """Nothing was judged, so nothing is logged or recorded."""
    call.is_over = True
    attempt = call.new_attempt(output, call.settings.scorer.unscored(None, "skipped", reason))
    decision = call.decision("accept", attempt, reason)
    return replace(decision, attempts=(*decision.attempts, attempt))


MAX_WAITING = 1000
_EXIT_WAIT_SECONDS = 10

Submit = Callable[[Call, Any, Mode], Coroutine[Any, Any, Any]]

_waiting: set[Future[Any]] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_waiting.clear)


def score_later(call: Call, output: Any, submit: Submit) -> None:
    """Queue the call, or drop it with a warning if too many are waiting."""
    if len(_waiting) >= MAX_WAITING:
        warn("rubricgate.background_dropped", id=call.id, gate=call.settings.name)
        return
    _finish_at_exit()
    # The caller goes on with its own objects, and may change them before they are scored.
    later = copy.copy(call)
    later.is_in_background, later.state = True, copy.copy(call.state)
    later.context = Context({key: _snapshot(value) for key, value in call.context.items()})
    scoring = spawn(submit(later, output if isinstance(output, str) else own_copy(output), ASYNC))
    _waiting.add(scoring)
    scoring.add_done_callback(_waiting.discard)


def _snapshot(value: Any) -> Any:
    # Shallow: a history is appended to, and a deep copy of every argument would cost too much.
    return copy.copy(value) if isinstance(value, list | dict | set) else value


def finish_waiting(timeout: float = _EXIT_WAIT_SECONDS) -> None:
    if unfinished := wait(_waiting.copy(), timeout).not_done:
        warn("rubricgate.background_dropped", count=len(unfinished))


@cache
def _finish_at_exit() -> None:
    # Registered after the gate's store, and so run before that store is flushed.
    atexit.register(finish_waiting)
