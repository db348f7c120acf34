"""What a gate would have done with a recorded call, at every accept threshold."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Self, TypeAlias

from ..._gating import Accept, Action, Attempt, Gate, Reject, Retry, Router, settings_of
from ..._scoring import Rubric, RubricResult, stamp_of

Ending: TypeAlias = Literal["good", "bad", "unlabelled", "withheld", "unrecorded"]
"""How an accepted output is labelled; or none is accepted; or the recording ends too soon."""


class Labelled(NamedTuple):
    result: RubricResult
    good: bool | None


class FirstLook:
    """Whether a policy accepts an output as it is, with no retry, fallback or person."""

    def __init__(self, names: Sequence[str], router: Router, on_fail: Collection[str]) -> None:
        self._names, self._router, self.on_fail = names, router, on_fail

    @classmethod
    def of(cls, gate: Gate) -> Self:
        """A gate's own policy."""
        settings = settings_of(gate)
        return cls([c.name for c in gate.rubric.criteria], settings.router, settings.on_fail)

    @classmethod
    def stored(cls, definition: Mapping[str, Any], policy: Mapping[str, Any]) -> Self:
        """A policy as a store describes it. Routing needs only the names of the criteria."""
        names = [criterion["name"] for criterion in definition["criteria"]]
        rubric = Rubric([(name, 1, True) for name in names], normalize=True)
        bands = {
            b["floor"]: Accept() if b["action"] == "accept" else Reject() for b in policy["bands"]
        }
        on_fail = dict.fromkeys(policy["on_fail"], Reject())
        return cls(names, Router(rubric, bands, on_fail, Reject()), on_fail)

    def accepts(self, result: RubricResult) -> bool:
        """`result` may come from a version that lists its criteria in another order."""
        ordered = tuple(map(result.criteria.__getitem__, self._names))
        attempt = Attempt(1, None, RubricResult(None, ordered, stamp_of(result)))
        return isinstance(self._router.route([attempt])[0], Accept)


class Replay:
    """The subject's own routing, with the floor of its Accept band set free."""

    def __init__(self, subject: Rubric | Gate) -> None:
        self._gate = subject if isinstance(subject, Gate) else None
        self.rubric = subject.rubric if isinstance(subject, Gate) else subject
        bands = settings_of(self._gate).router.bands if self._gate else []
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
