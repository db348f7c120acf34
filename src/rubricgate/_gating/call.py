"""One gated call: its identity, context and progress, and what code around and inside it sees."""

import asyncio
import copy
import hashlib
import inspect
import json
import random
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType
from typing import Any, Protocol, TypeAlias

from .._base.concurrency import Mode
from .._base.errors import RubricError
from .._base.process import after_fork
from .._base.values import to_plain
from .._conversation.context import Context, FinishReason
from .._replies.dispatch import Reply
from .._scoring.result import RubricResult
from .._scoring.sharing import ticket_context, without_credentials
from .decision import ActionName, Attempt, Decision, Stage, Ticket
from .feedback import feedback_for
from .policy import CallState
from .settings import GateSettings, SettingsSource

_MAX_KEY_LENGTH = 500

# Our own generator: an application's random.seed() must not repeat ids or skew audits.
_random = random.Random()
after_fork(_random.seed)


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
    """What the `capture` and `gates_off` blocks around a call have set."""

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
        receives_inner_context: What is added to the context of a call directly inside it is added
            to its own too, since both are about the same work, as under two stacked gates.
    """

    receives_inner_context: bool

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


def _check_workflow(settings: GateSettings, key: str | None) -> None:
    """Workflow code runs again on recovery. Refuse a gate there that would hang or ask twice."""
    if "temporalio" in sys.modules and _in_temporal_workflow():
        engine, place = "Temporal", "an activity"
    elif "dbos" in sys.modules and _in_dbos_workflow():
        engine, place = "DBOS", "a @DBOS.step"
    else:
        return
    where = f"gate {settings.name!r} runs in {engine} workflow code"
    remedy = f"call gate.decide(output, context, id=...) inside {place}"
    if engine == "Temporal" and settings.recorder is not None:
        raise RubricError(f"{where}, which cannot wait for its store; {remedy}")
    finds_its_ticket = key is not None and settings.recorder is not None
    if settings.can_escalate and not (settings.shadow or finds_its_ticket):
        raise RubricError(f"{where}, so a recovery would open a second ticket; {remedy}")
    warnings.warn(f"{where}, so a recovery scores the call again; {remedy}", stacklevel=1)


def _in_temporal_workflow() -> bool:
    workflow = sys.modules.get("temporalio.workflow")
    return workflow is not None and bool(workflow.in_workflow())


def _in_dbos_workflow() -> bool:
    dbos = getattr(sys.modules["dbos"], "DBOS", None)
    return dbos is not None and dbos.workflow_id is not None and dbos.step_id is None


Conform: TypeAlias = Callable[[Any], Any]
"""A sync or async function that gives a substitute in the caller's type, or raises."""

# Work that starts at or after the deadline gets this long, so that a late but good answer can
# still pass instant checks, and a ticket can still be announced.
_GRACE_SECONDS = 0.2


# How far a call has come. An escalation is logged before its wait, and published after it.
RUNNING, DECIDED, LOGGED, PUBLISHED = range(4)


class Call:
    """One use of a gate, which the runner moves from attempt to attempt until it is decided.

    The decorators and the kit may set these:

    Attributes:
        conform: Fits a fallback or a `meanwhile` value to what the caller expects.
        conform_edit: Does the same for a reviewer's edit, if that takes another shape.
        schema: The JSON schema that an edit must fit, if the output's own will not do.
        function: The gated function, whose return annotation gives an edit's type.
        on_escalate: Is called just before the case is handed to a person.
        may_be_repeat: Its key is the caller's own, so an earlier call may have had it.
        may_resume: The framework may go on after an exception, and ends the call itself if not.
        receives_inner_context: See `RunningCall`.
    """

    conform: Conform | None = None
    conform_edit: Conform | None = None
    schema: dict[str, Any] | None = None
    function: Callable[..., Any] | None = None
    on_escalate: Callable[[], object] | None = None
    may_be_repeat = may_resume = receives_inner_context = False

    progress = RUNNING
    retry: Decision | None = None  # The latest decision that asked for another attempt.
    show_draft = False  # Whether its `Retry` shows the model the failed draft.
    feedback_was_read = False
    earlier_ticket: Ticket | None = None  # About the same output, under the same key.
    ticket_task: asyncio.Future[Any] | None = None  # Commits the ticket and tells the handler.
    final: Decision | None = None
    inner: "Call | None" = None  # The latest call of a gate that is stacked inside this one.
    _added: Mapping[str, Any] = MappingProxyType({})

    def __init__(
        self,
        settings: SettingsSource,
        context: Context,
        stage: Stage = "output",
        tool: str | None = None,
        key: object = None,
    ) -> None:
        if not isinstance(settings, GateSettings):
            settings = settings(context)
        self.settings: GateSettings = settings
        self.context, self.stage, self.tool = context, stage, tool
        self.scope = SCOPE.get()
        self.key = None if key is None else as_key(key)
        self.id = new_id() if self.key is None else id_for_key(settings.name, stage, self.key)
        self.state = CallState(settings.router, stage == "tool_call")
        self.began = self.attempt_began = time.monotonic()
        outer = CURRENT.get()
        self._outer = outer if outer is not None and outer.receives_inner_context else None
        if isinstance(self._outer, Call) and self._outer.stage == stage:
            self._outer.inner = self
        if "temporalio" in sys.modules or "dbos" in sys.modules:
            _check_workflow(settings, self.key)

    @property
    def is_over(self) -> bool:
        return self.progress != RUNNING

    def end(self) -> None:
        """Take no more attempts."""
        if self.progress == RUNNING:
            self.progress = DECIDED

    def binding_inner_calls(self) -> list["Call"]:
        """The calls of the gates stacked inside this one that enforce binding criteria."""
        if (inner := self.inner) is None:
            return []
        binds = inner.settings.binding_scorer is not None and not inner.settings.shadow
        return [inner] * binds + inner.binding_inner_calls()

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
        if reason is None and "finish_reason" not in self.context:
            return
        if isinstance(self.context.get("finish_reason", FinishReason()), FinishReason):
            self.context = Context(self.context)
            self.context.pop("finish_reason", None)
            if reason is not None:
                self.context["finish_reason"] = FinishReason(reason)

    def time_left(self) -> float | None:
        """How many seconds a check, a judge, a fallback or a handler that starts now may take."""
        if (deadline := self.settings.deadline) is None:
            return None
        return max(self.began + deadline - time.monotonic(), _GRACE_SECONDS)

    def scoring_deadline(self) -> float | None:
        left = self.time_left()
        return None if left is None else time.monotonic() + left

    def recordable(self, answer: Any) -> Any:
        """What tickets and records hold of an answer. A tool's arguments lose their credentials."""
        settings = self.settings
        is_kept = settings.recorder is not None or settings.can_escalate or settings.log_text
        if self.stage == "tool_call" and is_kept:
            with suppress(RecursionError):  # What holds itself has no plain form, and is not kept.
                return without_credentials(answer, settings.rubric.share)
        return answer

    def new_attempt(
        self,
        output: Any,
        result: RubricResult,
        error: BaseException | None = None,
        reply: Reply | None = None,
    ) -> Attempt:
        """The next attempt, which is not yet added to the call's state."""
        number, seconds = len(self.state.attempts) + 1, time.monotonic() - self.attempt_began
        name = None if error is None else type(error).__name__
        if reply is None:
            return Attempt(number, output, result, seconds, name)
        truncated = reply.is_truncated and not self.settings.accept_truncated
        return Attempt(
            number, output, result, seconds, name, reply.usage, False, reply.id, truncated
        )

    def decision(self, action: ActionName, attempt: Attempt, reason: str) -> Decision:
        settings = self.settings
        delivered = action == "accept" or settings.shadow
        has_feedback = action != "accept" and (attempt.error is None or attempt.truncated)
        return Decision(
            id=self.id,
            gate=settings.name,
            action="fallback" if delivered and attempt.from_fallback else action,
            reason=reason,
            attempt=attempt,
            attempts=self.state.attempts,
            tags=self.scope.tags,
            _share=partial(ticket_context, self.context, settings.rubric.share),
            output=attempt.output if delivered else None,
            delivered=delivered,
            feedback=(
                feedback_for(attempt, settings.rubric, self.stage, action == "retry")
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


def private_copy(value: Any) -> Any:
    """A value that no other caller holds, so that one caller's changes never reach the next."""
    kind: Any = type(value)
    if kind.__eq__ is object.__eq__ and not getattr(value, "__dict__", None):  # A sentinel.
        return value
    try:
        return copy.deepcopy(value)
    except Exception:  # It holds a lock, a socket or the like, and is meant to be shared.
        return value


async def conformed(output: Any, conform: Conform | None, mode: Mode) -> Any:
    """A fallback, a `meanwhile` value or an edit, in the type that the caller expects."""
    output = output if conform is None else conform(output)
    return await mode.wait(output) if inspect.isawaitable(output) else output
