"""One gated call: its identity, context and progress, and what code around and inside it sees."""

import asyncio
import hashlib
import json
import os
import random
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, TypeAlias

from .._base import RubricError, to_plain
from .._scoring import Context, FinishReason, RubricResult, StageContext, kept
from .decision import ActionName, Attempt, Decision, Stage, Usage
from .feedback import feedback_for
from .routing import CallState
from .settings import GateSettings

_MAX_KEY_LENGTH = 500

# Our own generator: an application's random.seed() must not repeat ids or skew audits.
_random = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


def new_id() -> str:
    # The time comes first, so that a store's index grows at one end.
    return (time.time_ns() << 64 | _random.getrandbits(64)).to_bytes(16).hex()


def id_for_key(gate: str, stage: str, key: str) -> str:
    """The same in every process. Stored ids depend on this, so it may never change."""
    return hashlib.sha256(json.dumps([gate, stage, key]).encode()).hexdigest()[:32]


def is_audited(id: str, share: float) -> bool:
    """The last 64 bits of either kind of id are uniform, so a repeated key draws the same."""
    return int(id[16:], 16) < share * 2**64


def as_key(key: object) -> str:
    """A caller's `id=` as text."""
    is_usable = isinstance(key, str | int) or type(key).__name__ == "UUID"
    if isinstance(key, bool) or not is_usable or not 0 < len(str(key)) <= _MAX_KEY_LENGTH:
        raise RubricError(
            f"id must be a whole number, a UUID or text of 1 to {_MAX_KEY_LENGTH} characters "
            "that names this call alone"
        )
    return str(key)


@dataclass(frozen=True, slots=True)
class Scope:
    collectors: tuple[list[Decision], ...] = ()
    tags: Mapping[str, Any] = field(default_factory=dict)
    off: bool = False


SCOPE = ContextVar("rubricgate.scope", default=Scope())  # noqa: B039 (it is frozen)


@contextmanager
def scoped(scope: Scope) -> Iterator[None]:
    token = SCOPE.set(scope)
    try:
        yield
    finally:
        SCOPE.reset(token)


@contextmanager
def capture(tags: Mapping[str, Any] | None = None) -> Iterator[list[Decision]]:
    """Collect the final decisions made inside a `with` block. Nested blocks all collect.

    Args:
        tags: Labels for those calls, which reach logs, tickets and the store. The tags of
            nested blocks merge.

    Yields:
        A list that gains each decision as it is made.
    """
    outer = SCOPE.get()
    decisions: list[Decision] = []
    merged = {**outer.tags, **to_plain(dict(tags or {}))}
    with scoped(Scope((*outer.collectors, decisions), merged, outer.off)):
        yield decisions


def with_default_tags(tags: Mapping[str, Any]) -> Scope:
    """The current scope with more tags. Those that the user has set win."""
    outer = SCOPE.get()
    return Scope(outer.collectors, {**to_plain(dict(tags)), **outer.tags}, outer.off)


@dataclass(frozen=True, slots=True)
class CurrentAttempt:
    """The attempt being made.

    Attributes:
        number: Its place in the call, counted from 1.
        feedback: What to change; `None` on the first attempt.
        previous: The attempt before it; `None` on the first.
    """

    number: int
    feedback: str | None = field(default=None, repr=False)
    previous: Attempt | None = None


class RunningCall(Protocol):
    """What code inside a gated call can reach of it.

    Attributes:
        is_shared_inward: A call that begins directly inside it is about the same work, as under
            two stacked gates, so what is added to that call's context is added to this one's.
    """

    is_shared_inward: bool

    def current_attempt(self) -> CurrentAttempt | None: ...

    def add_context(self, values: Mapping[str, Any]) -> None: ...


CURRENT = ContextVar[RunningCall | None]("rubricgate.call", default=None)


def current_attempt() -> CurrentAttempt | None:
    """The attempt that the innermost gated call is making; `None` outside one."""
    call = CURRENT.get()
    return None if call is None else call.current_attempt()


def add_context(**values: Any) -> None:
    """Hand values to the checks from anywhere inside a gated call. Outside one, it does nothing.

    Args:
        **values: Context keys, such as `sources=passages`. This attempt and later ones are scored
            with them. A key that is there already is replaced.
    """
    if (call := CURRENT.get()) is not None:
        call.add_context(values)


def check_not_replayed(settings: GateSettings) -> None:
    """Warn of a gate in workflow code, or refuse it where it would hang."""
    if "temporalio" in sys.modules and _in_temporal_workflow():
        remedy = "call gate.decide(output, context, id=...) inside an activity"
        if settings.recorder is not None:
            raise RubricError(
                f"gate {settings.name!r} has a store, which a Temporal workflow cannot wait for; "
                + remedy
            )
        _warn(settings, "Temporal", remedy)
    if "dbos" in sys.modules and _in_dbos_workflow():
        _warn(settings, "DBOS", "call gate.decide(output, context, id=...) inside a @DBOS.step")


def _in_temporal_workflow() -> bool:
    workflow = sys.modules.get("temporalio.workflow")
    return workflow is not None and bool(workflow.in_workflow())


def _in_dbos_workflow() -> bool:
    dbos = getattr(sys.modules["dbos"], "DBOS", None)
    return dbos is not None and dbos.workflow_id is not None and dbos.step_id is None


def _warn(settings: GateSettings, engine: str, remedy: str) -> None:
    warnings.warn(
        f"gate {settings.name!r} runs in {engine} workflow code, so a recovery scores the call "
        f"again and may open a second ticket; {remedy}",
        stacklevel=1,
    )


Conform: TypeAlias = Callable[[Any], Any]
"""A sync or async function that gives a substitute in the caller's type, or raises."""

# Work that starts at or after the deadline gets this long, so that a late but good answer can
# still pass instant checks, and a ticket can still be announced.
_GRACE_SECONDS = 0.2


class Call:
    """
    Attributes:
        conform: Fits a fallback or a `meanwhile` value to what the caller expects.
        conform_edit: Does the same for a reviewer's edit, if that takes another shape.
        schema: The JSON schema that an edit must fit, if the output's own will not do.
        usage: The tokens of the attempt being made, if its output does not show them.
        finish_reason: Likewise, why its reply ended.
        may_repeat: Its key is the caller's own, so an earlier call may have had it.
        may_resume: Its driver may go on after an exception, and ends the call itself if not.
        retry: The latest decision that asked for another attempt.
        show_draft: Whether its `Retry` shows the model the failed draft.
        final: The final decision, from the moment that it is known.
        on_escalate: Is called just before the case is handed to a person.
        handing_over: The task that commits the ticket and tells the handler.
    """

    def __init__(
        self,
        settings: GateSettings,
        context: Context,
        stage: Stage = "output",
        tool: str | None = None,
        key: object = None,
    ) -> None:
        self.settings, self.context, self.stage, self.tool = settings, context, stage, tool
        self.scope = SCOPE.get()
        self.key = None if key is None else as_key(key)
        self.id = new_id() if self.key is None else id_for_key(settings.name, stage, self.key)
        self.state = CallState(settings.router, stage == "tool_call")
        self.began = self.attempt_began = time.monotonic()
        self.conform: Conform | None = None
        self.conform_edit: Conform | None = None
        self.schema: dict[str, Any] | None = None
        self.usage: Usage | None = None
        self.finish_reason: str | None = None
        self.retry: Decision | None = None
        self.final: Decision | None = None
        self.handing_over: asyncio.Task[Any] | None = None
        self.on_escalate: Callable[[], object] | None = None
        self.is_over = self.is_logged = self.is_published = False
        self.is_falling_back = self.is_in_background = self.is_shared_inward = False
        self.may_resume = self.may_repeat = self.show_draft = self.feedback_was_read = False
        self._added: Mapping[str, Any] = {}
        outer = CURRENT.get()
        self._outer = outer if outer is not None and outer.is_shared_inward else None
        check_not_replayed(settings)

    def current_attempt(self) -> CurrentAttempt:
        self.feedback_was_read = True
        attempts = self.state.attempts
        feedback = None if self.retry is None else self.retry.feedback
        return CurrentAttempt(len(attempts) + 1, feedback, attempts[-1] if attempts else None)

    def add_context(self, values: Mapping[str, Any]) -> None:
        # A new object each time, since earlier decisions hold on to theirs.
        self._added = {**self._added, **values}
        self.context = Context({**self.context, **values})
        if self._outer is not None:
            self._outer.add_context(values)

    def replace_context(self, context: Mapping[str, Any]) -> None:
        """Take a framework's latest context. What `add_context` gave stays on top."""
        self.context = Context({**context, **self._added})

    def set_finish_reason(self, reason: str | None) -> None:
        """Note why the latest reply ended, unless the key is the user's own."""
        reason, self.finish_reason = self.finish_reason or reason, None
        if reason is None and "finish_reason" not in self.context:
            return
        if isinstance(self.context.get("finish_reason", FinishReason()), FinishReason):
            self.context = Context(self.context)
            self.context.pop("finish_reason", None)
            if reason is not None:
                self.context["finish_reason"] = FinishReason(reason)

    def scoring_context(self) -> Context:
        if self.stage == "output":
            return self.context
        return StageContext(self.context, self.stage, self.tool)

    def time_left(self) -> float | None:
        """How many seconds a check, a judge, a fallback or a handler that starts now may take."""
        if (deadline := self.settings.deadline) is None:
            return None
        return max(self.began + deadline - time.monotonic(), _GRACE_SECONDS)

    def scoring_deadline(self) -> float | None:
        left = self.time_left()
        return None if left is None else time.monotonic() + left

    def new_attempt(
        self,
        output: Any,
        result: RubricResult,
        error: BaseException | None = None,
        from_fallback: bool = False,
    ) -> Attempt:
        usage, self.usage, self.is_falling_back = self.usage, None, False
        return Attempt(
            len(self.state.attempts) + 1,
            output,
            result,
            time.monotonic() - self.attempt_began,
            None if error is None else type(error).__name__,
            usage,
            from_fallback,
        )

    def decision(self, action: ActionName, attempt: Attempt, reason: str) -> Decision:
        settings = self.settings
        delivered = action == "accept" or settings.shadow
        has_feedback = action != "accept" and attempt.error is None
        return Decision(
            id=self.id,
            gate=settings.name,
            action="fallback" if delivered and attempt.from_fallback else action,
            reason=reason,
            attempt=attempt,
            attempts=self.state.attempts,
            tags=self.scope.tags,
            _share=partial(kept, self.context, settings.rubric.share),
            output=attempt.output if delivered else None,
            delivered=delivered,
            feedback=(
                feedback_for(attempt.result, settings.rubric, self.stage, action == "retry")
                if has_feedback
                else None
            ),
            shadow=settings.shadow,
            replayed=settings.replayed,
            audited=settings.audit > 0 and is_audited(self.id, settings.audit),
            stage=self.stage,
            tool=self.tool,
            key=self.key,
        )


def current_context() -> Context | None:
    """The context of the innermost call that is making an attempt. It is never changed in place."""
    call = CURRENT.get()
    return call.context if isinstance(call, Call) else None
