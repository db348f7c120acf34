"""What is known of one call, and the ruling that follows from it. Nothing here does I/O."""

from typing import NamedTuple

from .actions import Accept, Action, Escalate, Fallback, Reject, Retry, name_of
from .attempt import Attempt
from .routing import Router, Ruling


class LiveText(NamedTuple):
    """What became of a live stream before it was scored.

    Attributes:
        is_cut: It was stopped at a match.
        is_sent: The reader has it.
        watched: The criteria that would have cut it.
    """

    is_cut: bool
    is_sent: bool
    watched: tuple[str, ...]

    def was_sent_and_passed(self, attempt: Attempt) -> bool:
        results = attempt.result.criteria
        return self.is_sent and all(results[name].status == "passed" for name in self.watched)

    def limit(self, ruling: Ruling) -> Ruling:
        """Text that is out cannot be replaced, and text that was cut cannot be accepted."""
        action, attempt, reason = ruling
        if attempt.from_fallback:
            return ruling
        if isinstance(action, Accept):
            return (Reject(), attempt, "the stream was cut") if self.is_cut else ruling
        if not self.was_sent_and_passed(attempt):
            return ruling
        if isinstance(action, Escalate):
            return Escalate(action.to), attempt, reason
        return Accept(), attempt, f"{reason}, but the text was already out: no {name_of(action)}"


class CallState:
    """A call's attempts so far. Add one, and then ask for the ruling.

    A ruling of `Retry`, or of a `Fallback` that has a `then`, asks for a further attempt. Any
    other is final.

    Args:
        latest_only: Rule on the latest attempt and never an earlier, better one, as a tool call
            needs, since only the latest is about to run.
    """

    __slots__ = (
        "_answered",
        "_failure",
        "_latest_only",
        "_made",
        "_router",
        "_then",
        "accepts_or_rejects",
        "attempts",
        "live",
    )

    def __init__(self, router: Router, latest_only: bool = False) -> None:
        self._router, self._latest_only = router, latest_only
        self.attempts: tuple[Attempt, ...] = ()
        self.live: LiveText | None = None
        self._answered: tuple[Attempt, ...] = ()
        self._made = 0
        self.accepts_or_rejects = False
        self._failure: tuple[Retry, bool] | None = None
        self._then: Action | None = None

    def add(self, attempt: Attempt) -> None:
        """The agent gave an output."""
        self.attempts += (attempt,)
        self._answered = (attempt,) if self._latest_only else (*self._answered, attempt)
        self._made += 1
        self._then = None

    def add_failure(self, attempt: Attempt, retry: Retry, is_malformed: bool) -> None:
        """The agent's reply was malformed, or it raised an exception that `retry` covers."""
        self.attempts += (attempt,)
        self._made += 1
        self._failure, self._then = (retry, is_malformed), None
        if self._latest_only:
            self._answered = ()

    def add_fallback(self, attempt: Attempt, fallback: Fallback) -> None:
        """A fallback that has a `then` gave an output, or raised. It spends no retry."""
        self.attempts += (attempt,)
        self._then = fallback.then

    def rule(self, last: bool = False) -> Ruling:
        """What to do now. `last` means that the agent cannot be asked again."""
        router, made = self._router, self._made
        if self.accepts_or_rejects:
            action, attempt, reason = router.route(self._answered, made, True)
            reason = reason.removesuffix(", and no retry is left")
            return action if isinstance(action, Accept) else Reject(), attempt, reason
        if self._then is not None:
            attempts = self.attempts
            if self._latest_only:
                attempts = attempts[max(a.number for a in attempts if not a.from_fallback) - 1 :]
            ruling = router.route_fallback(self._then, attempts, made, last)
        elif self._answered or self._failure is None:
            ruling = router.route(self._answered, made, last)
        else:
            ruling = router.route_failure(*self._failure, self.attempts[-1], made, last)
        return ruling if self.live is None else self.live.limit(ruling)
