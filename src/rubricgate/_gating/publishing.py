"""Where decisions go: the log, `capture` blocks, the store and the hooks."""

import asyncio
import inspect
import json
import logging
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from types import ModuleType
from typing import Any

from .._base.concurrency import (
    ASYNC,
    SYNC,
    Mode,
    in_thread,
    is_kind,
    run_sync,
    start_task,
    threads_can_wake_loop,
)
from .._base.errors import is_control_flow
from .._base.values import to_plain
from .._scoring.result import RubricResult, criterion_results, safe_reason, stamp_of
from .call import LOGGED, PUBLISHED, Call
from .decision import Attempt, Decision

EVENT = "rubricgate.decision"

_standard = logging.getLogger("rubricgate")


def log_decision(decision: Decision, with_text: bool) -> None:
    """Log a decision's latest attempt. A broken logger never fails the call."""
    try:
        if (info := _info_sink()) is not None:
            info(EVENT, **_decision_fields(decision, with_text))
    except Exception as error:
        warn("rubricgate.log_failed", error=type(error).__name__)


def warn(event: str, **fields: Any) -> None:
    """Report a fault that the call survives. Name exceptions by type: messages may quote text."""
    with suppress(Exception):
        if (logger := _structured()) is not None:
            logger.warning(event, **fields)
        else:
            _log_standard(logging.WARNING, event, **fields)


def with_failed_substitute(decision: Decision, what: str, error: Exception) -> Decision:
    """The decision for a fallback, a `meanwhile` value or an edit that raised `error`."""
    report_substitute(decision, error)
    return replace(decision, reason=f"{what} could not be used: it raised {type(error).__name__}")


def report_substitute(decision: Decision, error: Exception) -> None:
    """Log that a fallback, a `meanwhile` value or an edit raised."""
    if is_control_flow(error):
        raise error
    warn("rubricgate.substitute_failed", id=decision.id, error=type(error).__name__)


def _info_sink() -> Callable[..., Any] | None:
    """Where an event goes; `None` if it would be dropped, so that it need not be built."""
    if (logger := _structured()) is None:
        is_enabled = _standard.isEnabledFor(logging.INFO)
        return partial(_log_standard, logging.INFO) if is_enabled else None
    try:
        is_enabled = type(logger).is_enabled_for(logger, logging.INFO)
    except AttributeError:  # It has no levels, or wraps a logger that has none.
        is_enabled = True
    return logger.info if is_enabled else None


def _structured() -> Any:
    """Our structlog logger, or `None` while structlog is unconfigured and would print to stdout."""
    # An application that never imported structlog has not configured it either.
    structlog = sys.modules.get("structlog")
    return _logger_from(structlog).bind() if structlog and structlog.is_configured() else None


@cache
def _logger_from(structlog: ModuleType) -> Any:
    return structlog.get_logger("rubricgate")


def _log_standard(level: int, event: str, /, **fields: Any) -> None:
    _standard.log(level, "%s %s", event, json.dumps(fields, default=str), extra=fields)


def _decision_fields(decision: Decision, with_text: bool) -> dict[str, Any]:
    attempt = decision.attempts[-1]
    result = attempt.result
    rubric, version, fingerprint = stamp_of(result)
    fields = {
        "id": decision.id,
        "gate": decision.gate,
        "attempt": attempt.number,
        "action": decision.action,
        "score": result.score,
        "complete": result.complete,
        "rubric": rubric,
        "rubric_version": version,
        "fingerprint": fingerprint,
        "seconds": int(attempt.seconds * 1e6) / 1e6,
        "criteria": _criteria_fields(result, with_text),
    }
    if result.vetoed:
        fields["vetoed"] = True
    if not result.complete:
        fields["ceiling"] = result.ceiling
    if attempt.from_fallback:
        fields["from_fallback"] = True
    if attempt.truncated:
        fields["truncated"] = True
    _add_unusual_fields(fields, decision, attempt)
    if decision.fallback_result is not None:
        fields["fallback_criteria"] = _criteria_fields(decision.fallback_result, with_text)
    if with_text:
        fields["output"] = to_plain(result.response)
        fields["context"] = decision.context
    return fields


def _add_unusual_fields(fields: dict[str, Any], decision: Decision, attempt: Attempt) -> None:
    """Each of these is left out at its usual value, to keep the commonest event small."""
    if decision.attempt is not attempt:
        fields["chosen_attempt"] = decision.attempt.number
    if decision.ticket is not None:
        fields["ticket"] = decision.ticket.id
    if decision.tags:
        fields["tags"] = dict(decision.tags)
    if decision.stage != "output":
        fields["stage"] = decision.stage
    if decision.tool is not None:
        fields["tool"] = decision.tool
    if decision.key is not None:
        fields["key"] = decision.key
    if decision.shadow:
        fields["shadow"] = True
    if decision.interrupted:
        fields["interrupted"] = True


def _criteria_fields(result: RubricResult, with_text: bool) -> dict[str, Any]:
    criteria = {}
    for part in criterion_results(result):
        fields: dict[str, Any] = {"status": part.status, "value": part.value, "weight": part.weight}
        if part.reason and (reason := part.reason if with_text else safe_reason(part)):
            fields["reason"] = reason
        if part.level is not None:
            fields["level"] = part.level
        if part.spread is not None:
            fields["spread"] = part.spread
        criteria[part.name] = fields
    return criteria


def log_final(call: Call, decision: Decision) -> None:
    """An escalation is logged before its wait for a review, and not again after it."""
    if call.phase < LOGGED:
        call.phase = LOGGED
        if not decision.replayed:
            log_decision(decision, call.settings.log_text)


async def publish(call: Call, decision: Decision, mode: Mode) -> None:
    """Log and store a final decision, and run the hooks.

    A caller that is cancelled meanwhile only stops waiting.
    """
    hooks = iter(call.settings.hooks)
    stored = _record(call, decision)
    try:
        if stored is not None:
            try:
                await mode.result(stored)
            except Exception as error:
                _warn_of_hook(decision, "store", error)
        for hook in hooks:
            if (running := _start_hook(hook, decision, mode)) is not None:
                await asyncio.shield(running)
    finally:
        for hook in hooks:
            _start_hook(hook, decision, mode)


def publish_interrupted(call: Call, error: BaseException | None) -> None:
    """Record a call that ends by an exception or a cancellation, without blocking the loop."""
    call.end()
    if call.phase == PUBLISHED or not call.state.attempts:
        return
    if call.ticket_task is not None and not call.ticket_task.done():
        call.ticket_task.add_done_callback(lambda _: publish_interrupted(call, error))
        return
    # Once there is a ticket the call has escalated, whether or not its caller is still there.
    decision = call.final
    if decision is None:
        cause = "its caller" if error is None else type(error).__name__
        reason = f"the call was interrupted by {cause}"
        decision = call.decision("reject", call.state.best_attempt(), reason)
    decision = replace(decision, interrupted=True, output=None, delivered=False)
    _record(call, decision)
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        mode = SYNC
    else:
        mode = ASYNC
    for hook in call.settings.hooks:
        _start_hook(hook, decision, mode)


def _record(call: Call, decision: Decision) -> Future[None] | None:
    log_final(call, decision)
    call.final, call.phase = decision, PUBLISHED
    for collected in call.scope.collectors:
        collected.append(decision)
    if (recorder := call.settings.recorder) is None:
        return None
    try:
        return recorder.record(decision)
    except Exception as error:
        _warn_of_hook(decision, "store", error)
        return None


def _start_hook(
    hook: Callable[[Decision], Any], decision: Decision, mode: Mode
) -> asyncio.Future[None] | None:
    """Start a hook at once, so that no cancellation can skip it. An async caller gets a task."""
    try:
        if mode is SYNC:
            if (returned := hook(decision)) is not None and inspect.isawaitable(returned):
                run_sync(SYNC.wait(returned))
            return None
        if is_kind(inspect.iscoroutinefunction, hook) or not threads_can_wake_loop():
            (started := Future[Any]()).set_result(hook(decision))
        else:
            started = in_thread(hook, decision)
    except Exception as error:
        _warn_of_hook(decision, hook, error)
        return None
    return start_task(_finish_hook(hook, started, decision))


async def _finish_hook(hook: object, started: Future[Any], decision: Decision) -> None:
    try:
        if inspect.isawaitable(returned := await ASYNC.result(started)):
            await ASYNC.wait(returned)
    except Exception as error:
        _warn_of_hook(decision, hook, error)


def _warn_of_hook(decision: Decision, hook: object, error: Exception) -> None:
    name = hook if isinstance(hook, str) else getattr(hook, "__qualname__", type(hook).__qualname__)
    warn("rubricgate.hook_failed", id=decision.id, hook=name, error=type(error).__name__)
