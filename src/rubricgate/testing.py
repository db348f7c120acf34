"""For your own tests: stand-ins for an agent and a judge, an off switch, and assertions."""

import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ._gating.scope import SCOPE, current_attempt, scoped
from ._scoring.judging import JudgeRequest

if TYPE_CHECKING:
    from .analysis._assertions import assert_quality, assert_score

__all__ = ["ScriptedAgent", "ScriptedJudge", "assert_quality", "assert_score", "gates_off"]


def __getattr__(name: str) -> Any:
    # The assertions bring in the file readers, which most tests have no use for.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .analysis import _assertions

    return getattr(_assertions, name)


def gates_off() -> AbstractContextManager[None]:
    """Inside the block, gates return the first output unscored. Other threads are not affected."""
    return scoped(replace(SCOPE.get(), off=True))


class _Script:
    """Gives its entries in turn and then repeats the last. Exceptions among them are raised."""

    def __init__(self, entries: tuple[Any, ...]) -> None:
        if not entries:
            raise ValueError("a script needs at least one entry")
        self._entries = entries
        self._lock = threading.Lock()

    def next(self, calls: list[Any], call: Any) -> Any:
        with self._lock:
            entry = self._entries[min(len(calls), len(self._entries) - 1)]
            calls.append(call)
        if isinstance(entry, BaseException):
            raise entry
        return entry


class ScriptedAgent:
    """Returns the given outputs in turn, and then repeats the last. An exception is raised.

    `feedback` lists what each call was told, so its length is the number of calls.
    """

    def __init__(self, *outputs: Any) -> None:
        self._script = _Script(outputs)
        self.feedback: list[str | None] = []

    @property
    def calls(self) -> int:
        return len(self.feedback)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        attempt = current_attempt()
        return self._script.next(self.feedback, attempt and attempt.feedback)

    async def acall(self, *args: Any, **kwargs: Any) -> Any:
        """The same script, as an async function."""
        return self(*args, **kwargs)


class ScriptedJudge:
    """Gives the given verdicts in turn, and then repeats the last. An exception is raised.

    A verdict is one level for every criterion, or a mapping of names to a level or to
    `(level, rationale)`. `requests` lists what the judge was asked.
    """

    def __init__(self, *verdicts: Any) -> None:
        self._verdicts = verdicts
        self._script = _Script(verdicts)
        self.requests: list[JudgeRequest] = []

    def __call__(self, request: JudgeRequest) -> dict[str, tuple[float, str]]:
        verdict = self._script.next(self.requests, request)
        if not isinstance(verdict, Mapping):
            verdict = {criterion.name: verdict for criterion in request.criteria}
        return {
            name: entry if isinstance(entry, tuple) else (entry, "scripted")
            for name, entry in verdict.items()
        }

    def _spec(self) -> Any:
        return {"scripted": self._verdicts}
