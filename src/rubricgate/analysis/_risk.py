"""`risk`: what share of the answers that a gate let through is bad?"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from .._base.errors import counted
from .._gating.gate import Gate
from ._estimates import effective_size, require_probability, round_off
from ._results import SUBJECTS, CommandResult, clip, exact_percent, percent, table

if TYPE_CHECKING:
    from ..store import Store
    from ..store._queries.audits import Audit, Audits
    from ..store._queries.deployments import Setup


@dataclass(frozen=True, kw_only=True)
class Risk(CommandResult):
    """The bad share of what one gate let through, under one rubric, judge, policy and model.

    Attributes:
        subject: What the gate scores at its stage, such as "answers" or "tool calls".
        models: The agent's models that the count is about, where its replies name them.
        fallbacks: How many of the audits are of a fallback function's answer.
        reviewed: Audits of such answers that have a review.
        unreviewed: Audits of such answers that have none.
        skipped: How many of the unreviewed ones `upper` counts as bad.
        bad: Reviewed answers that were rejected or edited.
        rate: `bad` as a share of `reviewed`. It is not a bound, and is `None` with no reviews.
        upper: With `confidence`, the true bad share is at most this, however often you look.
        stopped_upper: Likewise, the most that the share of good answers which the gate stops can
            be. It is `None` if retries or fallback functions left drafts that nobody reviewed.
        certified: Whether `upper` is within `max`. It is `None` if no `max` was given.
        reviews_needed: How many more approvals, of the oldest audits first, would certify `max`.
        shadow: The gate is in shadow mode, so these are the answers that it would have accepted.
        since: When the first of these audits was drawn.
    """

    gate: str
    stage: str
    mode: str
    subject: str
    models: tuple[str, ...]
    rubric: str
    version: int | str
    fingerprint: str
    shadow: bool
    since: datetime | None
    reviewed: int
    unreviewed: int
    skipped: int
    bad: int
    fallbacks: int
    rate: float | None
    upper: float
    stopped_upper: float | None
    confidence: float
    max: float | None
    certified: bool | None
    reviews_needed: int | None
    warnings: tuple[str, ...]
    advice: str

    def _sections(self) -> Iterator[str]:
        header = ["gate", "revision", "reviewed", "unreviewed", "bad", "rate", "at most"]
        counts = [f"{count:,}" for count in (self.reviewed, self.unreviewed, self.bad)]
        rate = "-" if self.rate is None else percent(self.rate)
        revision = f"v{self.version} {self.fingerprint[:8]}"
        row = [self.gate, revision, *counts, rate, _rounded_up(self.upper)]
        yield table(header, [row])


def risk(
    store: "Store",
    gate: str | Gate | None = None,
    *,
    stage: str | None = None,
    mode: str | None = None,
    max: float | None = None,
    confidence: float = 0.95,
    since: datetime | None = None,
) -> Risk:
    """Bound the bad share of the answers that a gate let through, from its reviewed audits.

    It covers all that callers got with no person's review, the answers of fallback functions
    included. The bound stays valid if you look after every review, and if reviewers skip the hard
    audits. The audits of one conversation count as one. A new rubric, judge, policy or model
    starts the count again.

    Args:
        store: Holds the gate's calls and reviews.
        gate: A gate's name, for the rubric and policy that it now runs, or a `Gate`, for its own.
            It may be left out if the store has only one.
        stage: Its stage, if it has several. By default, `output`.
        mode: `live` or `shadow`. By default, `live` if it has such calls.
        max: The bad share to certify, such as 0.05.
        confidence: The chance that the bound never falls below the truth.
        since: Count only calls from then on, as after a change to the agent. Choose it without
            looking at the reviews.

    Returns:
        The counts and the bound. With no reviews, `upper` is 1.

    Raises:
        ValueError: If a share is not between 0 and 1, or the store has no calls of the gate.
    """
    from ..store._queries.audits import audits
    from ..store._queries.deployments import choose_deployment, latest_setup, setup_of
    from ..store._schema import from_micros

    require_probability("confidence", confidence)
    if max is not None:
        require_probability("max", max)
    if isinstance(gate, Gate):
        setup = setup_of(store, gate, stage, mode)
    else:
        setup = latest_setup(store, choose_deployment(store, gate, stage, mode))
    found, deployment = audits(store, setup, since), setup.deployment
    delivered = [audit for audit in found.counted if audit.is_delivered or audit.hides_fallback]
    labels = [audit.is_good if audit.is_delivered else None for audit in delivered]
    bad, unreviewed = labels.count(False), labels.count(None)
    reviewed = len(labels) - unreviewed
    conversations = [audit.conversation for audit in delivered]
    upper, prefix = lowest_bound(labels, confidence, conversations)
    needed = None if max is None else _clean_reviews_needed(labels, max, confidence, conversations)
    result = Risk(
        **deployment._asdict(),
        subject=f"{SUBJECTS[deployment.stage]}s",
        models=tuple(found.models),
        rubric=setup.stamp.name,
        version=setup.stamp.version,
        fingerprint=setup.stamp.fingerprint,
        shadow=deployment.mode != "live",
        since=from_micros(delivered[0].at) if delivered else None,
        fallbacks=sum(audit.is_fallback for audit in delivered),
        stopped_upper=_stopped_upper(found.counted, confidence),
        reviewed=reviewed,
        unreviewed=unreviewed,
        skipped=prefix.bad - bad,
        bad=bad,
        rate=round_off(bad / reviewed) if reviewed else None,
        upper=upper,
        confidence=confidence,
        max=max,
        certified=None if max is None else needed == 0,
        reviews_needed=needed,
        warnings=tuple(_warnings(setup, found, prefix, labels)),
        advice="",
    )
    return replace(result, advice=_advice(result, setup.is_one_of_several))


def _stopped_upper(audits: Sequence["Audit"], confidence: float) -> float | None:
    """The same bound, on the share of good answers that the gate stops.

    An unreviewed audit takes the worst case: good if it was stopped, and otherwise bad.
    """
    if not all(audit.is_first and not audit.hides_fallback for audit in audits):
        return None
    good = [a for a in audits if a.is_good or (a.is_good is None and not a.is_delivered)]
    got_through = [audit.is_delivered if audit.is_good else None for audit in good]
    if not any(got_through):
        return None
    return lowest_bound(got_through, confidence, [audit.conversation for audit in good])[0]


def _warnings(
    setup: "Setup", found: "Audits", prefix: "Prefix", labels: Sequence["Label"]
) -> Iterator[str]:
    if hidden := sum(audit.hides_fallback for audit in found.counted):
        yield (
            f"{counted(hidden, 'older audit')} showed the reviewer a draft and not the fallback "
            "that the caller got, and count as unreviewed; count from after the upgrade."
        )
    if skipped := prefix.bad - labels.count(False):
        yield f"{counted(skipped, 'skipped audit')} had to count as bad; review the oldest first."
    if later := labels[prefix.size :].count(True):
        yield (
            f"the bound leaves out {counted(later, 'approval')} that came after skipped audits; "
            "review the oldest first."
        )
    if prefix.weight < 0.5:
        yield (
            f"many audits share a conversation, so {prefix.size:,} of them count as about "
            f"{round(prefix.size * prefix.weight):,}; review calls from more conversations."
        )
    if setup.is_one_of_several:
        yield (
            "several rubrics or policies run under this name, and the bound covers only the "
            "newest; give each gate a name of its own."
        )
    if found.others:
        yield f"left out {counted(found.others, 'audit')} from another rubric, policy or model."
    if not setup.policy["audit"]:
        yield "the gate draws no audits; give it an audit rate, such as 0.02."


def _advice(found: Risk, is_one_of_several: bool) -> str:
    verb = "would let" if found.shadow else "lets"
    answers = f"{found.subject} that {clip(found.gate)} {verb} through"
    answers += " under its newest rubric and policy" if is_one_of_several else ""
    bound = (
        f"with {exact_percent(found.confidence)} confidence, at most "
        f"{_rounded_up(found.upper)} of the {answers} are bad"
        if found.reviewed
        else f"no audit of the {answers} has a review yet"
    )
    if found.reviewed and found.stopped_upper is not None:
        stopped = "would be stopped" if found.shadow else "are stopped"
        bound += f", and at most {_rounded_up(found.stopped_upper)} of the good ones {stopped}"
    if found.max is None:
        return f"{bound[0].upper()}{bound[1:]}."
    limit = exact_percent(found.max)
    if found.certified:
        return f"Certified within {limit}: {bound}."
    if found.reviews_needed is None:
        return f"Not certified within {limit}: {bound}. No number of reviews would show it."
    step = f"It would take {counted(found.reviews_needed, 'more clean review')}"
    if found.rate is not None and found.rate >= found.max:
        step += f", but {percent(found.rate)} were bad so far; improve the agent or the rubric"
    return f"Not certified within {limit}: {bound}. {step}."


def _rounded_up(share: float) -> str:
    """A bound must not look tighter than it is."""
    scale = 1000 if share >= 0.01 else 10_000
    return f"{math.ceil(round_off(share * scale)) * 100 / scale:g}%"


# An upper bound on a bad share that holds after every review at once (a confidence sequence).
#
# A share `p` is ruled out once the labels are 1 / (1 - confidence) times as likely under a mixture
# of lower shares as under `p`. If `p` is the truth, that ratio is a martingale, and by Ville's
# inequality it ever gets so high with a chance of at most 1 - confidence (Howard et al., 2021).


Label: TypeAlias = bool | None
"""Whether an audited answer is good, or `None` if nobody has reviewed it."""

# The lower shares, as fractions of `p`. They are dense near 0, for gates that are seldom wrong,
# and near 1, so that the bound converges on the true share.
_FRACTIONS = [math.sin(math.pi * (step + 0.5) / 96) ** 2 for step in range(48)]
_STEPS = 1_000_000
_MAX_REVIEWS = 1_000_000_000


class Prefix(NamedTuple):
    """The first `size` audits, of which `bad` are bad or unreviewed.

    Each counts as `weight` independent audits, which is below 1 if some share a conversation.
    """

    size: int
    bad: int
    weight: float = 1.0


def rules_out(share: float, prefix: Prefix, confidence: float) -> bool:
    """Whether these audits show that the true bad share is below `share`."""
    bad, good = prefix.bad * prefix.weight, (prefix.size - prefix.bad) * prefix.weight
    logs = [
        bad * math.log(fraction) + good * math.log((1 - share * fraction) / (1 - share))
        for fraction in _FRACTIONS
    ]
    top = max(logs)
    mixture = top + math.log(sum(math.exp(log - top) for log in logs) / len(logs))
    return mixture >= -math.log(1 - confidence)


def _upper_bound(prefix: Prefix, confidence: float) -> float:
    """The lowest share that these audits rule out, rounded up to a millionth."""
    steps = range(_STEPS)
    return (
        bisect_left(steps, True, key=lambda s: rules_out(s / _STEPS, prefix, confidence)) / _STEPS
    )


def _prefixes(labels: Sequence[Label], conversations: Sequence[str | None]) -> list[Prefix]:
    """The places where the count may stop, given the labels in the order that audits were drawn.

    An unreviewed audit before the stop counts as bad, which can only raise the bound. The bound
    holds at every length at once, so the stop may be chosen freely. It is never put before an
    answer that is known to be bad.
    """
    found: list[Prefix] = []
    sizes: Counter[str | None] = Counter()
    bad = squares = 0
    for size, (label, conversation) in enumerate(zip_longest(labels, conversations), 1):
        bad += not label
        squares += 2 * sizes[conversation] + 1  # A running form of `effective_size`.
        sizes[conversation] += conversation is not None
        if label is False:
            found.clear()
        if label is not None:
            if found and found[-1].bad == bad:
                found.pop()
            found.append(Prefix(size, bad, size / squares))
    return found


def lowest_bound(
    labels: Sequence[Label], confidence: float, conversations: Sequence[str | None] = ()
) -> tuple[float, Prefix]:
    """The lowest bound that the labels allow, and the audits that it rests on."""
    *shorter, best = _prefixes(labels, conversations) or [Prefix(0, 0)]
    upper = _upper_bound(best, confidence)
    # The lowest observed shares first, so that few of the others need their bound worked out.
    for prefix in sorted(shorter, key=lambda prefix: (prefix.bad + 1) / prefix.size):
        lower = upper - 1 / _STEPS
        if prefix.bad < lower * prefix.size and rules_out(lower, prefix, confidence):
            upper, best = _upper_bound(prefix, confidence), prefix
    return upper, best


def _clean_reviews_needed(
    labels: Sequence[Label], share: float, confidence: float, conversations: Sequence[str | None]
) -> int | None:
    """How many more approvals, of the oldest open audits first, would rule out `share`."""
    waiting = [index for index, label in enumerate(labels) if label is None]
    known_bad = labels.count(False)
    weight = effective_size(conversations) / len(labels) if labels else 1.0

    def is_enough(more: int) -> bool:
        if more >= len(waiting):
            stops = [Prefix(len(labels) + more - len(waiting), known_bad, weight)]
        else:
            approved = [label is not False for label in labels[: waiting[more]]]
            stops = _prefixes([*approved, *labels[waiting[more] :]], conversations)
        return any(p.bad < share * p.size and rules_out(share, p, confidence) for p in stops)

    if is_enough(0):
        return 0
    needed = bisect_left(range(_MAX_REVIEWS), True, key=is_enough)
    return needed if needed < _MAX_REVIEWS else None
