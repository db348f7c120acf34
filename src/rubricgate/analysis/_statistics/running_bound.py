"""An upper bound on a bad share that holds after every review at once (a confidence sequence).

A share `p` is ruled out once the labels are 1 / (1 - confidence) times as likely under a mixture
of lower shares as under `p`. If `p` is the truth, that ratio is a martingale, and by Ville's
inequality it ever gets so high with a chance of at most 1 - confidence (Howard et al., 2021).
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

Label: TypeAlias = bool | None
"""Whether an audited answer is good, or `None` if nobody has reviewed it."""

# The lower shares, as fractions of `p`. They crowd towards 0, for gates that are seldom wrong,
# and towards 1, so that the bound keeps closing in on the truth.
_FRACTIONS = [math.sin(math.pi * (step + 0.5) / 96) ** 2 for step in range(48)]
_STEPS = 1_000_000
_MOST_REVIEWS = 1_000_000_000


class Prefix(NamedTuple):
    """The first `size` audits, of which `bad` are bad or unreviewed."""

    size: int
    bad: int


def rules_out(share: float, prefix: Prefix, confidence: float) -> bool:
    """Whether these audits show that the true bad share is below `share`."""
    bad, good = prefix.bad, prefix.size - prefix.bad
    logs = [
        bad * math.log(fraction) + good * math.log((1 - share * fraction) / (1 - share))
        for fraction in _FRACTIONS
    ]
    top = max(logs)
    mixture = top + math.log(sum(math.exp(log - top) for log in logs) / len(logs))
    return mixture >= -math.log(1 - confidence)


def upper_bound(prefix: Prefix, confidence: float) -> float:
    """The lowest share that these audits rule out, rounded up to a millionth."""
    steps = range(_STEPS)
    return (
        bisect_left(steps, True, key=lambda s: rules_out(s / _STEPS, prefix, confidence)) / _STEPS
    )


def prefixes(labels: Sequence[Label]) -> list[Prefix]:
    """The places where the count may stop, given the labels in the order that audits were drawn.

    An unreviewed audit before the stop counts as bad, which can only raise the bound. The bound
    holds at every length at once, so the stop may be chosen freely. It is never put before an
    answer that is known to be bad.
    """
    found: list[Prefix] = []
    bad = 0
    for size, label in enumerate(labels, 1):
        bad += not label
        if label is False:
            found.clear()
        if label is not None:
            if found and found[-1].bad == bad:
                found.pop()
            found.append(Prefix(size, bad))
    return found


def tightest(labels: Sequence[Label], confidence: float) -> tuple[float, Prefix]:
    """The lowest bound that the labels allow, and the audits that it rests on."""
    *shorter, best = prefixes(labels) or [Prefix(0, 0)]
    upper = upper_bound(best, confidence)
    # The lowest observed shares first, so that few of the others need their bound worked out.
    for prefix in sorted(shorter, key=lambda prefix: (prefix.bad + 1) / prefix.size):
        lower = upper - 1 / _STEPS
        if prefix.bad < lower * prefix.size and rules_out(lower, prefix, confidence):
            upper, best = upper_bound(prefix, confidence), prefix
    return upper, best


def clean_reviews_needed(labels: Sequence[Label], share: float, confidence: float) -> int | None:
    """How many more approvals, of the oldest open audits first, would rule out `share`."""
    waiting = [index for index, label in enumerate(labels) if label is None]
    known_bad = labels.count(False)

    def is_enough(more: int) -> bool:
        if more >= len(waiting):
            stops = [Prefix(len(labels) + more - len(waiting), known_bad)]
        else:
            approved = [label is not False for label in labels[: waiting[more]]]
            stops = prefixes([*approved, *labels[waiting[more] :]])
        return any(p.bad < share * p.size and rules_out(share, p, confidence) for p in stops)

    needed = bisect_left(range(_MOST_REVIEWS), True, key=is_enough)
    return needed if needed < _MOST_REVIEWS else None
