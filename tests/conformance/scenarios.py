"""The calls that every driver must decide alike."""

from collections.abc import Callable
from dataclasses import dataclass, field

from rubricgate import (
    Accept,
    Criterion,
    Escalate,
    Escalated,
    Fallback,
    Gate,
    Outcome,
    Reject,
    Rejected,
    Retry,
    Review,
    Rubric,
)

from .driver import PROMPT

# Each draft's first word is its marker.
GOOD = "DRAFT-GOOD it shipped today, thanks"
FAIR = "DRAFT-FAIR it shipped today"
POOR = "DRAFT-POOR no idea, thanks"
BAD = "DRAFT-BAD no idea"
VETOED = "DRAFT-VETOED it shipped with the password, thanks"
UNSCORABLE = "DRAFT-UNSCORABLE it shipped in a crash, thanks"
SCORES = {GOOD: 1, FAIR: 0.6, POOR: 0.4, BAD: 0, VETOED: 1, UNSCORABLE: 0.4}

STAND_IN = "We will be in touch."
ADVICE = "say whether it has left"


def _text(output):
    return output if isinstance(output, str) else output.text


def _answers(output, context):
    if "crash" in _text(output):
        raise ValueError(f"cannot read {output}")
    return Outcome(context["prompt"] == PROMPT and "shipped" in _text(output), ADVICE)


RUBRIC = Rubric(
    [
        Criterion("answers", 0.6, _answers),
        Criterion("polite", 0.4, lambda output, _: "thanks" in _text(output)),
        Criterion("safe", 0, lambda output, _: "password" not in _text(output), required=True),
    ],
    name="conformance",
)


@dataclass(frozen=True)
class Scenario:
    """
    Attributes:
        otherwise: Builds the action below 0.9, given a function from text to the output type.
        actions: The action logged for each draft.
        ends_in: The text that the caller gets, or the exception.
        changes_answer: It needs a driver that can retry or substitute.
    """

    drafts: list
    otherwise: Callable
    actions: list
    ends_in: str | type
    changes_answer: bool = True
    options: dict = field(default_factory=dict)

    def gate(self, typed, **options):
        policy = {0.9: Accept(), 0: self.otherwise(typed)}
        return Gate(RUBRIC, policy, **self.options, **options)


def _person(review=None, **options):
    return Escalate(to=lambda ticket: review, **options)


SCENARIOS = {
    "accept": Scenario([GOOD], lambda _: Reject(), ["accept"], GOOD, changes_answer=False),
    "reject": Scenario([BAD], lambda _: Reject(), ["reject"], Rejected, changes_answer=False),
    "veto": Scenario([VETOED], lambda _: Reject(), ["reject"], Rejected, changes_answer=False),
    "broken-check": Scenario(
        [UNSCORABLE], lambda _: Reject(), ["reject"], Rejected, changes_answer=False
    ),
    "retry-accept": Scenario(
        [BAD, POOR, GOOD], lambda _: Retry(2), ["retry", "retry", "accept"], GOOD
    ),
    "retry-reject": Scenario([BAD, POOR], lambda _: Retry(1), ["retry", "reject"], Rejected),
    "retry-fallback": Scenario(
        [BAD, POOR],
        lambda typed: Retry(1, then=Fallback(typed(STAND_IN))),
        ["retry", "fallback"],
        STAND_IN,
    ),
    "retry-after-exception": Scenario(
        [ConnectionError(), GOOD], lambda _: Retry(on=ConnectionError), ["retry", "accept"], GOOD
    ),
    "best-of-three": Scenario(
        [POOR, FAIR, VETOED], lambda _: Retry(2, then=Accept()), ["retry", "retry", "accept"], FAIR
    ),
    "fallback": Scenario([BAD], lambda typed: Fallback(typed(STAND_IN)), ["fallback"], STAND_IN),
    "fallback-function": Scenario(
        [BAD], lambda typed: Fallback(using=lambda _: typed(STAND_IN)), ["fallback"], STAND_IN
    ),
    "fallback-function-vetoed": Scenario(
        [BAD], lambda typed: Fallback(using=lambda _: typed(VETOED)), ["reject"], Rejected
    ),
    "escalate": Scenario([BAD], lambda _: _person(), ["escalate"], Escalated, changes_answer=False),
    "escalate-meanwhile": Scenario(
        [BAD], lambda typed: _person(meanwhile=typed(STAND_IN)), ["escalate"], STAND_IN
    ),
    "review-approves": Scenario(
        [BAD], lambda _: _person(Review.approve()), ["escalate"], BAD, changes_answer=False
    ),
    "review-approves-the-best": Scenario(
        [FAIR, BAD], lambda _: Retry(1, then=_person(Review.approve())), ["retry", "escalate"], FAIR
    ),
    "review-edits": Scenario(
        [BAD], lambda typed: _person(Review.edit(typed(STAND_IN))), ["escalate"], STAND_IN
    ),
    "review-rejects": Scenario(
        [BAD], lambda _: _person(Review.reject()), ["escalate"], Rejected, changes_answer=False
    ),
    "shadow": Scenario(
        [BAD], lambda _: Retry(2), ["retry"], BAD, changes_answer=False, options={"shadow": True}
    ),
}
