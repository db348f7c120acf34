"""What the code around a gated call, and the code inside it, can see of it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from .._scoring.values import to_plain
from .decision import Attempt, Decision


@dataclass(frozen=True, slots=True)
class Scope:
    collectors: tuple[list[Decision], ...] = ()
    tags: Mapping[str, Any] = field(default_factory=dict)
    off: bool = False


UNSCOPED = Scope()
SCOPE = ContextVar("rubricgate.scope", default=UNSCOPED)


@contextmanager
def scoped(scope: Scope) -> Iterator[None]:
    token = SCOPE.set(scope)
    try:
        yield
    finally:
        SCOPE.reset(token)


@contextmanager
def capture(tags: Mapping[str, Any] | None = None) -> Iterator[list[Decision]]:
    """Collect the final decisions made inside the block, and label them with `tags`.

    Tags reach logs, tickets and the store. Nested blocks all collect, and their tags merge.
    """
    outer = SCOPE.get()
    decisions: list[Decision] = []
    merged = {**outer.tags, **to_plain(dict(tags or {}))}
    with scoped(Scope((*outer.collectors, decisions), merged, outer.off)):
        yield decisions


@dataclass(slots=True)
class CurrentAttempt:
    """The attempt being made. `feedback` and `previous` are `None` on the first."""

    number: int
    feedback: str | None = field(default=None, repr=False)
    previous: Attempt | None = None
    _was_read: bool = field(default=False, repr=False, compare=False)


CURRENT = ContextVar[CurrentAttempt | None]("rubricgate.attempt", default=None)


def current_attempt() -> CurrentAttempt | None:
    """The attempt that the innermost gated call is making; `None` outside one."""
    current = CURRENT.get()
    if current is not None:
        current._was_read = True
    return current
