"""Stand-ins for an agent and a judge."""

from collections.abc import Mapping
from typing import Any

from .._base.concurrency import ForkSafeLock
from .._gating.call import current_attempt
from .._scoring.judging import JudgeRequest

_lock = ForkSafeLock()


class _Script:
    """Gives its entries in turn and then repeats the last. Exceptions among them are raised."""

    def __init__(self, entries: tuple[Any, ...]) -> None:
        if not entries:
            raise ValueError("a script needs at least one entry")
        self._entries = entries

    def next(self, calls: list[Any], call: Any) -> Any:
        with _lock:
            entry = self._entries[min(len(calls), len(self._entries) - 1)]
            calls.append(call)
        if isinstance(entry, BaseException):
            raise entry
        return entry


class ScriptedAgent:
    """A stand-in for an agent, which takes any arguments.

    Args:
        *outputs: What it returns, in turn. The last repeats, and an exception is raised.

    Attributes:
        feedback: What each call was told.
    """

    def __init__(self, *outputs: Any) -> None:
        self._script = _Script(outputs)
        self.feedback: list[str | None] = []

    @property
    def calls(self) -> int:
        """How many times it has been called."""
        return len(self.feedback)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        attempt = current_attempt()
        return self._script.next(self.feedback, attempt and attempt.feedback)

    async def acall(self, *args: Any, **kwargs: Any) -> Any:
        """The same script, as an async function. It ignores `args` and `kwargs`."""
        return self(*args, **kwargs)


class ScriptedJudge:
    """A stand-in for a judge.

    Args:
        *verdicts: What it answers, in turn. The last repeats, and an exception is raised. A
            verdict is one level for every criterion, or a mapping of names to a level or to
            `(level, rationale)`.

    Attributes:
        requests: What it was asked.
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
