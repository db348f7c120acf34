"""Where decisions go: the log, `capture` blocks, the store and the hooks."""

import asyncio
import inspect
import json
import logging
import sys
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from types import ModuleType
from typing import Any, TypeVar

from .._base import ASYNC, SYNC, Adaptive, Mode, Started, run_sync, to_plain
from .._scoring import RubricResult, criterion_results, safe_reason, stamp_of
from .call import Call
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


T = TypeVar("T")

# An event loop keeps only weak references to its tasks.
_unfinished: set[asyncio.Task[Any]] = set()


def start_task(coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """A task that runs to its end whether or not anything waits for it."""
    task = asyncio.ensure_future(coroutine)
    _unfinished.add(task)
    task.add_done_callback(_unfinished.discard)
    return task


def is_loop_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def uncancellable(coroutine: Coroutine[Any, Any, T], mode: Mode) -> Awaitable[T]:
    """Cancelling the caller stops only its wait for `coroutine`."""
    return asyncio.shield(start_task(coroutine)) if mode is ASYNC else coroutine


class Hook:
    """One of a gate's hooks. A fault in it is logged, and changes nothing."""

    def __init__(self, fn: Callable[[Decision], Any]) -> None:
        self._fn = fn
        self._adaptive = Adaptive(fn)

    def start(self, decision: Decision, mode: Mode) -> Awaitable[None] | None:
        """Begin at once. Gives something to await if an async caller's hook has not finished."""
        try:
            returned = self._fn(decision) if mode is SYNC else self._adaptive.start(decision)
        except Exception as error:
            self._warn(decision, error)
            return None
        if returned is None or not (isinstance(returned, Started) or inspect.isawaitable(returned)):
            return None
        finishing = self._finish(returned, decision, mode)
        return run_sync(finishing) if mode is SYNC else uncancellable(finishing, mode)

    async def _finish(self, returned: Any, decision: Decision, mode: Mode) -> None:
        try:
            if isinstance(returned, Started):
                returned = await mode.result(returned)
            if inspect.isawaitable(returned):
                await mode.wait(returned)
        except Exception as error:
            self._warn(decision, error)

    def _warn(self, decision: Decision, error: Exception) -> None:
        hook = getattr(self._fn, "__qualname__", type(self._fn).__qualname__)
        warn("rubricgate.hook_failed", id=decision.id, hook=hook, error=type(error).__name__)


def log_final(call: Call, decision: Decision) -> None:
    """An escalation is logged before its wait for a review, and not again after it."""
    if not (call.is_logged or decision.replayed):
        call.is_logged = True
        log_decision(decision, call.settings.log_text)


async def publish(call: Call, decision: Decision, mode: Mode) -> None:
    """Tell everyone. A caller that is cancelled meanwhile only stops waiting."""
    hooks = iter(call.settings.hooks)
    stored = _record(call, decision)
    try:
        if stored is not None:
            await _wait_until_stored(stored, decision, mode)
        for hook in hooks:
            if (running := hook.start(decision, mode)) is not None:
                await running
    finally:
        for hook in hooks:
            hook.start(decision, mode)


def publish_interrupted(call: Call, error: BaseException | None) -> None:
    """Put on record a call that ends by an exception or a cancellation. No loop waits for it."""
    call.is_over = True
    if call.is_published or not call.state.attempts:
        return
    if call.handing_over is not None and not call.handing_over.done():
        call.handing_over.add_done_callback(lambda _: publish_interrupted(call, error))
        return
    # Once there is a ticket the call has escalated, whether or not its caller is still there.
    decision = call.final
    if decision is None:
        cause = "its caller" if error is None else type(error).__name__
        reason = f"the call was interrupted by {cause}"
        decision = call.decision("reject", call.state.rule(True)[1], reason)
    decision = replace(decision, interrupted=True, output=None, delivered=False)
    _record(call, decision)
    mode = ASYNC if is_loop_running() else SYNC
    for hook in call.settings.hooks:
        hook.start(decision, mode)


def _record(call: Call, decision: Decision) -> Future[None] | None:
    call.final, call.is_published = decision, True
    log_final(call, decision)
    for collected in call.scope.collectors:
        collected.append(decision)
    if (recorder := call.settings.recorder) is None:
        return None
    try:
        return recorder.record(decision)
    except Exception as error:
        _warn_not_stored(decision, error)
        return None


async def _wait_until_stored(stored: Future[None], decision: Decision, mode: Mode) -> None:
    try:
        await mode.result(stored)
    except Exception as error:
        _warn_not_stored(decision, error)


def _warn_not_stored(decision: Decision, error: Exception) -> None:
    warn("rubricgate.hook_failed", id=decision.id, hook="store", error=type(error).__name__)
