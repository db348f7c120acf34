"""What a gate would have done with a recorded call, at every accept threshold."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from ..._gating.actions import Accept, Action, Reject, Retry
from ..._gating.decision import Attempt
from ..._gating.gate import Gate
from ..._gating.routing import Router
from ..._scoring.result import RubricResult
from ..._scoring.rubric import Rubric

Ending: TypeAlias = Literal["good", "bad", "unlabelled", "withheld", "unrecorded"]
"""How an accepted output is labelled; or none is accepted; or the recording ends too soon."""


class Labelled(NamedTuple):
    result: RubricResult
    good: bool | None


class Replay:
    """The subject's own routing, with the floor of its Accept band set free."""

    def __init__(self, subject: Rubric | Gate) -> None:
        self._gate = subject if isinstance(subject, Gate) else None
        self.rubric = subject.rubric if isinstance(subject, Gate) else subject
        bands = self._gate._router.bands if self._gate else []
        self._others = {b.floor: b.action for b in bands if not isinstance(b.action, Accept)}
        self._router = lru_cache(maxsize=1024)(self._router_at)
        actions = self._router(1.0).actions
        self.retries = any(isinstance(action, Retry) and action.retries for action in actions)

    def _router_at(self, threshold: float) -> Router:
        policy: dict[float, Action] = {f: a for f, a in self._others.items() if f < threshold}
        policy[threshold] = Accept()
        if self._gate is None:
            return Router(self.rubric, policy, {}, Reject())
        # Rows with errors are refused before this, so on_error has no part to play.
        return Router(self.rubric, policy, self._gate.on_fail or {}, Reject())

    def endings(self, call: Sequence[Labelled]) -> Iterator[tuple[float, Ending]]:
        """From the top down: a threshold, and the ending from there until the next one given.

        Routing sees a threshold only by comparing scores with it, so nothing changes in between.
        """
        attempts = [Attempt(number, None, each.result) for number, each in enumerate(call, 1)]
        for threshold in sorted({0.0, 1.0, *(each.result.score for each in call)}, reverse=True):
            yield threshold, self._ending(self._router(threshold), attempts, call)

    @staticmethod
    def _ending(router: Router, attempts: list[Attempt], call: Sequence[Labelled]) -> Ending:
        for made in range(1, len(attempts) + 1):
            action, attempt, _ = router.route(attempts[:made])
            if isinstance(action, Accept):
                good = call[attempt.number - 1].good
                return "unlabelled" if good is None else "good" if good else "bad"
            if not isinstance(action, Retry):
                return "withheld"
        return "unrecorded"
