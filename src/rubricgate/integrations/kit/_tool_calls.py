"""What one run remembers of the tool calls that it has turned down."""

from collections import defaultdict
from collections.abc import Hashable

from ..._base import ForkSafeLock
from ..._gating import Decision
from ..._gating._internal import Call

MAX_REFUSED_TURNS = 5
"""A run ends once this many turns in a row have each had a call of one tool refused for good."""

_lock = ForkSafeLock()


class RefusedCalls:
    """Parallel calls share a turn. Only a call in a later turn can be the retry of one of them."""

    def __init__(self) -> None:
        self._awaiting_retry: list[tuple[Hashable, Call]] = []
        self._refusals: dict[str | None, dict[Hashable, Decision]] = defaultdict(dict)

    def expect_retry(self, call: Call, turn: Hashable) -> None:
        with _lock:
            self._awaiting_retry.append((turn, call))

    def take_retried(self, tool: str | None, turn: Hashable) -> Call | None:
        """The call that this one tries again, if there is one."""
        with _lock:
            for index, (refused_in, call) in enumerate(self._awaiting_retry):
                if call.tool == tool and refused_in != turn:
                    del self._awaiting_retry[index]
                    return call
        return None

    def take_all(self) -> list[Call]:
        with _lock:
            waiting, self._awaiting_retry = self._awaiting_retry, []
        return [call for _, call in waiting]

    def note_refusal(self, decision: Decision, turn: Hashable) -> None:
        with _lock:
            self._refusals[decision.tool][turn] = decision

    def note_success(self, tool: str | None) -> None:
        with _lock:
            self._refusals.pop(tool, None)

    def over_limit(self, besides: Hashable = None) -> Decision | None:
        """The latest refusal of a tool that the model will not leave alone."""
        with _lock:
            for refusals in self._refusals.values():
                if len(refusals) - (besides in refusals) >= MAX_REFUSED_TURNS:
                    return next(reversed(refusals.values()))
        return None
