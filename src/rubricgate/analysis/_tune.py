"""`tune`: which accept threshold is safe? Fixed-sequence binomial tests, as in Learn then Test."""

import math
from dataclasses import dataclass, replace
from itertools import dropwhile, takewhile
from typing import Unpack

from .._base import counted, require_fraction
from .._datasets import Data
from .._gating import Gate
from .._scoring import Rubric
from ._batches import Batch, Options
from ._statistics import require_probability, require_scipy, tidy
from ._statistics.replay import Replay
from ._statistics.thresholds import Level, Sample
from ._text import Finding, paragraphs, percent, table, warning_lines

_STRICTER_SHOWN = 4


@dataclass(frozen=True, kw_only=True)
class TradeOff:
    """What one threshold does with the sample.

    Attributes:
        acceptance: The share of the calls that it lets through.
        good: The labelled good outputs among those, and `bad` the bad ones.
        risk_bound: The upper bound on the true bad share, for this threshold taken alone.
        certified: It keeps the promise. You may pick any threshold that does.
    """

    threshold: float
    acceptance: float
    good: int
    bad: int
    risk_bound: float
    certified: bool


@dataclass(frozen=True, kw_only=True)
class Tuning(Finding):
    """A threshold that keeps the promise, or `None`. `reason` says why, and what to do.

    Attributes:
        threshold: Of those that keep it, the one that lets the most good outputs through, and
            among equals the fewest bad ones.
        lowest_threshold: The lowest that keeps it.
        acceptance: The share of the sample's calls that `threshold` accepts.
        usable: The sample was fit to test. If not, more labels would not help.
        labels: How many calls have a label.
        accepted: Labelled outputs accepted at the threshold, or else at the first one tried.
        bad: How many of those are bad. `risk_bound` is the upper bound on their true share.
        labels_missing: About how many more labelled calls it would take to find a threshold.
        trade_off: A few thresholds around it, from the strictest down.
    """

    threshold: float | None = None
    lowest_threshold: float | None = None
    acceptance: float = 0.0
    reason: str
    usable: bool = True
    risk: float
    confidence: float
    labels: int
    accepted: int = 0
    bad: int = 0
    risk_bound: float | None = None
    labels_missing: int | None = None
    trade_off: tuple[TradeOff, ...] = ()
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        header = ["threshold", "accepts", "good", "bad", "bad share at most", "certified"]
        rows = [
            [
                row.threshold,
                percent(row.acceptance),
                f"{row.good:,}",
                f"{row.bad:,}",
                percent(row.risk_bound),
                "chosen" if row.threshold == self.threshold else "yes" if row.certified else "no",
            ]
            for row in self.trade_off
        ]
        return paragraphs(table(header, rows), warning_lines(self.warnings), self.reason)


def tune(
    rubric: Rubric | Gate,
    data: Data,
    *,
    risk: float = 0.1,
    confidence: float = 0.9,
    min_acceptance: float = 0.5,
    **options: Unpack[Options],
) -> Tuning:
    """Find an accept threshold at which at most `risk` of what is let through is bad.

    Args:
        rubric: What scores the rows. A gate's own routing is replayed, with its retries and
            fallbacks.
        data: A random sample of calls with a boolean `good`. Rows that share an `episode` are
            one call's attempts, as `run(attempts=True)` records them.
        risk: The share that may be bad.
        confidence: The chance, over the draw of the sample, that the promise holds.
        min_acceptance: The search starts at the strictest threshold that accepts this share of
            the calls, and comes down until a test fails.
        **options: How to read and score the rows, as for `score`.

    Returns:
        The threshold and its neighbours, or the reason why there is none.

    Raises:
        ValueError: If a share is out of range, or a row cannot be read.
    """
    require_scipy()
    require_probability("risk", risk)
    require_probability("confidence", confidence)
    require_fraction("min_acceptance", min_acceptance)
    sample = Sample(Replay(rubric))
    for row, result in Batch(rubric, options, labelled=True).run(data):
        sample.add(row, result)
    sample.close_episodes()
    asked = Tuning(
        reason="",
        risk=risk,
        confidence=confidence,
        labels=sample.labels,
        warnings=tuple(sample.warnings()),
    )
    if fault := sample.fault():
        return replace(asked, usable=False, reason=f"Cannot certify: {fault}.")
    # The candidates and their order come from the scores alone, never from the labels.
    replayable = [level for level in sample.levels() if not level.unrecorded]
    if not replayable:
        advice = "some episodes end where the policy would go on; record every attempt"
        return replace(asked, usable=False, reason=f"Cannot certify: {advice}.")
    levels = list(dropwhile(lambda level: level.acceptance < min_acceptance, replayable))
    if not levels:
        return replace(
            asked,
            reason=f"No threshold accepts {percent(min_acceptance)} of the calls, since too many "
            "fail a required criterion; improve the outputs, or lower --min-acceptance.",
        )
    return _search(asked, levels)


def _search(asked: Tuning, levels: list[Level]) -> Tuning:
    from ._statistics.binomial import is_within

    bad, accepted = [level.bad for level in levels], [level.accepted for level in levels]
    # Looking past the first failure would be many tests at the price of one.
    passed = len(list(takewhile(bool, is_within(bad, accepted, asked.risk, asked.confidence))))
    # The promise holds for all that passed at once, so the labels may choose among them.
    chosen = max(range(passed), key=lambda i: (levels[i].good, -levels[i].bad, i), default=0)
    level, lowest = levels[chosen], levels[max(passed - 1, 0)]
    rows = {i: _trade_off(levels[i], i < passed, asked) for i in _shown(levels, chosen, passed)}
    found = replace(
        asked,
        accepted=level.accepted,
        bad=level.bad,
        risk_bound=rows[chosen].risk_bound,
        trade_off=tuple(rows.values()),
    )
    if not passed:
        return _explain_refusal(found, level)
    reason = (
        f"Accept from {level.threshold}: that takes {percent(level.acceptance)} of the calls, and "
        f"with {percent(asked.confidence)} confidence at most {percent(asked.risk)} of those are "
        "bad."
    )
    if (more := lowest.bad - level.bad) > 0:
        reason += (
            f" Going down to {lowest.threshold} would keep the promise too, but adds "
            f"{counted(more, 'bad output')} and no good one."
        )
    return replace(
        found,
        threshold=level.threshold,
        lowest_threshold=lowest.threshold,
        acceptance=level.acceptance,
        reason=reason,
    )


def _shown(levels: list[Level], chosen: int, passed: int) -> list[int]:
    """The chosen level, the lowest to pass, the first to fail, and some stricter ones."""
    # Only a level after which a bad output comes in is worth stopping at.
    stops = [index for index in range(chosen) if levels[index + 1].bad > levels[index].bad]
    stricter = stops[:: math.ceil(len(stops) / _STRICTER_SHOWN) or 1]
    return sorted({*stricter, chosen, max(passed - 1, 0), min(passed, len(levels) - 1)})


def _trade_off(level: Level, certified: bool, asked: Tuning) -> TradeOff:
    from ._statistics.binomial import highest_share

    return TradeOff(
        threshold=level.threshold,
        acceptance=level.acceptance,
        good=level.good,
        bad=level.bad,
        risk_bound=tidy(highest_share(level.bad, level.accepted, asked.confidence)),
        certified=certified,
    )


def _explain_refusal(found: Tuning, level: Level) -> Tuning:
    from ._statistics.binomial import labels_needed

    seen = f"at {level.threshold:g}, {level.bad:,} of {level.accepted:,} accepted outputs are bad"
    needed = labels_needed(level.bad, level.accepted, found.risk, found.confidence)
    if needed is None:
        return replace(
            found,
            reason=f"No threshold: {seen}, too many for a risk of {percent(found.risk)}; improve "
            "the rubric or the outputs, or try a lower --min-acceptance on fresh labels.",
        )
    missing = math.ceil((needed - level.accepted) / (level.acceptance or 1))
    return replace(
        found,
        labels_missing=missing,
        reason=f"No threshold: {seen}, too few labels to show a risk of at most "
        f"{percent(found.risk)}; label about {missing:,} more calls drawn at random.",
    )
