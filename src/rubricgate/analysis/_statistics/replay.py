"""What a gate would have done with recorded results. It drives the state that live calls do."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Self, TypeAlias

from ..._gating import (
    Accept,
    Action,
    Attempt,
    CallState,
    Fallback,
    Gate,
    Reject,
    Retry,
    Router,
    chain_of,
    settings_of,
)
from ..._scoring import Rubric, RubricResult, stamp_of
from .._batches import rubric_of

Ending: TypeAlias = Literal["good", "bad", "unlabelled", "withheld", "unrecorded", "substituted"]
"""How the output that was let through is labelled, or that none was, or that the recording ends
too soon. "substituted" is the unrecorded answer of a `Fallback(using=)` that has no `then`."""


class Recorded(NamedTuple):
    """One attempt, and whether a person called it good."""

    result: RubricResult
    good: bool | None
    from_fallback: bool = False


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
        state = CallState(self._router)
        state.add(Attempt(1, None, RubricResult(None, ordered, stamp_of(result))))
        return isinstance(state.rule()[0], Accept)


class Replay:
    """A gate's own routing, with the floor of its Accept band set free.

    Attributes:
        retries: The policy can ask the agent again.
        has_fallback: It can deliver the answer of a `Fallback(using=)`.
        has_chain: Such a fallback has a `then`, and so its answer meets the threshold too.
        has_rival_fallbacks: Which function answers depends on the fault.
    """

    def __init__(self, subject: Rubric | Gate) -> None:
        self.rubric = rubric_of(subject)
        settings = settings_of(subject) if isinstance(subject, Gate) else None
        bands = settings.router.bands if settings else []
        self._on_fail = settings.on_fail if settings else {}
        self._latest_only = settings is not None and settings.stage == "tool_call"
        self._others = {b.floor: b.action for b in bands if not isinstance(b.action, Accept)}
        self._router = lru_cache(maxsize=1024)(self._router_at)
        chains = [chain_of(each) for each in (*self._others.values(), *self._on_fail.values())]
        self.retries = any(isinstance(a, Retry) and a.retries for chain in chains for a in chain)
        by_step: defaultdict[int, list[Fallback]] = defaultdict(list)
        for chain in chains:
            for step, fallback in enumerate(
                a for a in chain if isinstance(a, Fallback) and a.using
            ):
                by_step[step].append(fallback)
        self.has_fallback = bool(by_step)
        self.has_chain = any(fallback.then for fallback in by_step[0])
        self.has_rival_fallbacks = any(
            f.using != fs[0].using for fs in by_step.values() for f in fs
        )

    def _router_at(self, threshold: float) -> Router:
        policy: dict[float, Action] = {f: a for f, a in self._others.items() if f < threshold}
        policy[threshold] = Accept()
        # Rows with errors are refused before this, so on_error has no part to play.
        return Router(self.rubric, policy, self._on_fail, Reject())

    def endings(self, call: Sequence[Recorded]) -> Iterator[tuple[float, Ending]]:
        """From the top down: a threshold, and the ending from there until the next one given.

        Routing sees a threshold only by comparing scores with it, so nothing changes in between.
        """
        attempts = [
            Attempt(number, None, each.result, from_fallback=each.from_fallback)
            for number, each in enumerate(call, 1)
        ]
        for threshold in sorted({0.0, 1.0, *(each.result.score for each in call)}, reverse=True):
            ending = _play(CallState(self._router(threshold), self._latest_only), attempts)
            if isinstance(ending, Attempt):
                good = call[ending.number - 1].good
                ending = "unlabelled" if good is None else "good" if good else "bad"
            yield threshold, ending


def _play(state: CallState, attempts: Sequence[Attempt]) -> Attempt | Ending:
    """The attempt that the gate lets through, or else why there is none."""
    own = (attempt for attempt in attempts if not attempt.from_fallback)
    fallbacks = (attempt for attempt in attempts if attempt.from_fallback)
    action: Action = Retry()
    while True:
        if isinstance(action, Retry):
            if (following := next(own, None)) is None:
                return "unrecorded"
            state.add(following)
        elif isinstance(action, Fallback) and action.using is not None:
            if (following := next(fallbacks, None)) is None:
                return "substituted" if action.then is None else "unrecorded"
            if action.then is None:
                return "withheld" if following.result.vetoed else following
            state.add_fallback(following, action)
        else:
            return "withheld"
        action, attempt, _ = state.rule()
        if isinstance(action, Accept):
            return attempt
