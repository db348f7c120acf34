"""One gated call: its identity, context and progress, and what code around and inside it sees."""

import asyncio
import copy
import hashlib
import inspect
import json
import random
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType
from typing import Any, Protocol, TypeAlias

from .._base.concurrency import Mode, after_fork
from .._base.errors import RubricError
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

# Work that starts at or after the deadline gets this long, so that a late but good answer can
# still pass instant checks, and an escalation's handler can still be called.
_GRACE_SECONDS = 0.2

# Our own generator: an application's random.seed() must not repeat ids or skew audits.
_random = random.Random()
after_fork(_random.seed)


def new_id() -> str:
    # The time comes first, so that a store's index grows at one end.
    return (time.time_ns() << 64 | _random.getrandbits(64)).to_bytes(16).hex()


def id_for_key(gate: str, stage: str, key: str) -> str:
    """The id for a caller's key. Stored ids depend on this, so it may never change."""
    return hashlib.sha256(json.dumps([gate, stage, key]).encode()).hexdigest()[:32]


def is_audited(id: str, share: float) -> bool:
    """Draw from the id's last 64 bits, which are uniform. A repeated key draws the same."""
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
    """What `current_attempt` and `add_context` need from the call that they are used in."""

    def current_attempt(self) -> CurrentAttempt | None: ...

    def add_context(self, values: Mapping[str, Any]) -> None: ...


CURRENT = ContextVar[RunningCall | None]("rubricgate.call", default=None)


def current_attempt() -> CurrentAttempt | None:
    """The attempt that the innermost gated call is making; `None` outside one."""
    call = CURRENT.get()
    return None if call is None else call.current_attempt()


def add_context(**values: Any) -> None:
    """Pass values to the checks from anywhere inside a gated call. Outside one, it does nothing.

    Args:
        **values: Context keys, such as `sources=passages`. This attempt and later ones are scored
            with them. A key that is there already is replaced.
    """
    if (call := CURRENT.get()) is not None:
        call.add_context(values)


Conform: TypeAlias = Callable[[Any], Any]
"""A sync or async function that converts a fallback or an edit to the caller's type, or raises."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Caller:
    """What a decorator or the kit tells the runner about the code that makes a call.

    Attributes:
        conform: Converts a fallback or a `meanwhile` value to the type that the caller expects.
        conform_edit: Does the same for a reviewer's edit, if that has another type.
        schema: The JSON Schema that an edit must fit. By default it comes from the output's type.
        function: The gated function, whose return annotation gives an edit's type.
        on_escalate: Called just before the call is handed to a person.
        may_resume: The framework may continue after an exception, and otherwise ends the call.
        wraps_a_gate: A gated call directly inside this one scores the same output, as with two
            stacked gates. Context that is added to the inner call is added to this one too.
    """

    conform: Conform | None = None
    conform_edit: Conform | None = None
    schema: dict[str, Any] | None = None
    function: Callable[..., Any] | None = None
    on_escalate: Callable[[], object] | None = None
    may_resume: bool = False
    wraps_a_gate: bool = False


@dataclass(slots=True)
class RetryRequest:
    """Why the gate asked for another attempt, and what that attempt is to be told."""

    reason: str
    feedback: str | None
    show_draft: bool = False
    was_read: bool = False


# A call's `phase`. An escalation is logged before its wait for a review, and published after.
RUNNING, DECIDED, LOGGED, PUBLISHED = range(4)

_PLAIN_CALLER = Caller()


class Call:
    """One use of a gate, which the runner moves from attempt to attempt until it is decided."""

    phase = RUNNING
    retry: RetryRequest | None = None
    final: Decision | None = None

    # For escalations.
    may_be_repeat = False  # The caller chose the key, so it may have a ticket already.
    earlier_ticket: Ticket | None = None  # That ticket, if it is about the same output.
    ticket_task: asyncio.Future[Any] | None = None  # Stores a new ticket and calls the handler.

    _inner: "Call | None" = None
    _outer: "Call | None" = None
    _added: Mapping[str, Any] = MappingProxyType({})

    def __init__(
        self,
        settings: SettingsSource,
        context: Context,
        caller: Caller = _PLAIN_CALLER,
        *,
        stage: Stage = "output",
        tool: str | None = None,
        key: object = None,
    ) -> None:
        if not isinstance(settings, GateSettings):
            settings = settings(context)
        self.settings: GateSettings = settings
        self.context, self.caller, self.stage, self.tool = context, caller, stage, tool
        self.scope = SCOPE.get()
        self.key = None if key is None else as_key(key)
        self.id = new_id() if self.key is None else id_for_key(settings.name, stage, self.key)
        self.state = CallState(settings.router, stage == "tool_call")
        self.began = self.attempt_began = time.monotonic()
        if isinstance(outer := CURRENT.get(), Call) and outer.caller.wraps_a_gate:
            self._outer = outer
            if outer.stage == stage:
                outer._inner = self  # noqa: SLF001
        if "temporalio" in sys.modules or "dbos" in sys.modules:
            settings.check_workflow(has_key=key is not None)

    @property
    def is_over(self) -> bool:
        return self.phase != RUNNING

    def end(self) -> None:
        """Take no more attempts."""
        if self.phase == RUNNING:
            self.phase = DECIDED

    def binding_inner_calls(self) -> list["Call"]:
        """The calls of the gates stacked inside this one that enforce binding criteria."""
        if (inner := self._inner) is None:
            return []
        binds = inner.settings.binding_scorer is not None and not inner.settings.shadow
        return [inner] * binds + inner.binding_inner_calls()

    def current_attempt(self) -> CurrentAttempt:
        attempts, feedback = self.state.attempts, None
        if self.retry is not None:
            feedback, self.retry.was_read = self.retry.feedback, True
        return CurrentAttempt(len(attempts) + 1, feedback, attempts[-1] if attempts else None)

    def add_context(self, values: Mapping[str, Any]) -> None:
        # A new object each time, since earlier decisions hold on to theirs.
        self._added = {**self._added, **values}
        self.context = Context({**self.context, **values})
        if self._outer is not None:
            self._outer.add_context(values)

    def replace_context(self, context: Mapping[str, Any]) -> None:
        """Switch to a framework's latest context. Keys from `add_context` override it."""
        self.context = Context({**context, **self._added})

    def set_finish_reason(self, reason: str | None) -> None:
        """Put the latest reply's finish reason in the context, unless the user has set that key."""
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
        """The answer for tickets and records, which is a tool's arguments without credentials."""
        settings = self.settings
        is_kept = settings.recorder is not None or settings.can_escalate or settings.log_text
        if self.stage == "tool_call" and is_kept:
            with suppress(RecursionError):  # A cyclic value has no JSON form, and is not stored.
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
    """A deep copy where possible, so that one caller's changes never reach the next caller."""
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
