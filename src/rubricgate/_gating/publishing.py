"""A call's one final decision goes to the log, `capture` blocks, the store and the hooks."""

from concurrent.futures import Future
from dataclasses import replace

from .._base import ASYNC, SYNC, Mode
from .call import Call
from .decision import Decision
from .hooks import is_loop_running
from .log import log_decision, warn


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
