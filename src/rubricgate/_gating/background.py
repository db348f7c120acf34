"""Scoring a shadow gate's calls after they have returned."""

import atexit
import copy
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from functools import cache
from typing import Any

from .._base import ASYNC, Mode, spawn
from .._scoring import Context
from .call import Call
from .delivery import own_copy
from .log import warn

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
