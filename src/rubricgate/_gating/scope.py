"""What the code around a gated call, and the code inside it, can see of it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from .._base import to_plain
from .attempt import Attempt
from .decision import Decision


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
