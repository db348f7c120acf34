"""Which accept threshold is safe? Fixed-sequence binomial tests, as in Learn then Test."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, takewhile
from typing import NamedTuple, Unpack

from .._gating.gate import Gate
from .._scoring.errors import require_fraction
from .._scoring.result import RubricResult
from .._scoring.rubric import Rubric
from ..files._data import Data, Row
from ..files._data_cells import as_number
from ._batch import Batch, Options
from ._statistics import require_probability, require_scipy, tidy
from ._statistics.replay import Labelled, Replay
from ._summary import Summary
from ._text import Finding, counted, paragraphs, percent, table, warning_lines


@dataclass(frozen=True, kw_only=True)
class Tuning(Finding):
    """The lowest threshold that keeps the promise, or `None`. `reason` says why, and what to do.

    Attributes:
        acceptance: The share of the sample's calls that the threshold accepts.
        usable: The sample was fit to test. If not, more labels would not help.
        accepted: Labelled outputs accepted at the threshold, or else at the first one tried.
        bad: How many of those are bad. `risk_bound` is the upper bound on their true share.
        labels_missing: About how many more labelled calls it would take to find a threshold.
    """

    threshold: float | None = None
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
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        header = ["threshold", "labels", "accepted", "bad", "bad share at most"]
        threshold = "none" if self.threshold is None else self.threshold
        row = [threshold, self.labels, self.accepted, self.bad, percent(self.risk_bound or 1)]
        counts = table(header, [row] if self.accepted else [])
        return paragraphs(counts, warning_lines(self.warnings), self.reason)


class _Level(NamedTuple):
    """The sample at one threshold. `accepted` and `bad` count labelled calls only."""

    threshold: float
    acceptance: float
    accepted: int
    bad: int
    unrecorded: int


class _Sample:
    """Counts how the calls' endings change as the threshold comes down."""

    def __init__(self, replay: Replay) -> None:
        self.replay = replay
        self.summary = Summary(replay.rubric)
        self.calls = self.labels = self.escalations = self.partly_labelled = 0
        self._scores: set[float] = set()
        self._steps: defaultdict[float, Counter[str]] = defaultdict(Counter)
        self.episodes: defaultdict[str, dict[float, Labelled]] = defaultdict(dict)

    def add(self, row: Row, result: RubricResult) -> None:
        fields = row.context
        if row.is_escalation:
            self.escalations += 1
            return
        self.summary.add(row, result)
        attempt = Labelled(RubricResult(None, result._results, result._stamp), row.good)
        if fields.get("episode") in (None, ""):
            self._add_call([attempt])
            return
        episode = self.episodes[str(fields["episode"])]
        number = as_number(fields.get("attempt"), f"{row.where}: attempt")
        if episode.setdefault(len(episode) if number is None else number, attempt) is not attempt:
            raise ValueError(f"{row.where}: its episode has an attempt with this number already")

    def close_episodes(self) -> None:
        for episode in self.episodes.values():
            self._add_call([episode[number] for number in sorted(episode)])

    def _add_call(self, call: Sequence[Labelled]) -> None:
        is_labelled = any(attempt.good is not None for attempt in call)
        self.calls += 1
        self.labels += is_labelled
        self._scores.update(attempt.result.score for attempt in call)
        endings = list(self.replay.endings(call))
        self.partly_labelled += is_labelled and any(end == "unlabelled" for _, end in endings)
        previous = ""
        for threshold, ending in endings:
            current = "bad" if ending == "unlabelled" and is_labelled else ending
            self._steps[threshold][previous] -= 1
            self._steps[threshold][current] += 1
            previous = current

    def levels(self) -> Iterator[_Level]:
        """From the strictest threshold down."""
        ends: Counter[str] = Counter()
        for threshold in sorted(self._steps, reverse=True):
            ends.update(self._steps[threshold])
            accepted = ends["good"] + ends["bad"]
            if threshold in self._scores:
                acceptance = tidy((accepted + ends["unlabelled"]) / self.calls)
                yield _Level(threshold, acceptance, accepted, ends["bad"], ends["unrecorded"])

    def fault(self) -> str | None:
        if self.escalations and not self.labels:
            return (
                "the labels are all on escalations, which are no random sample; "
                "label audits, as drawn by Gate(audit=0.02)"
            )
        if fault := self.summary.fault():
            return fault
        if not self.labels:
            return "no row has a label; give a random sample the field `good`, true or false"
        if self.replay.retries and not self.episodes:
            return (
                "the policy retries, which voids a guarantee made on single outputs; record whole "
                "calls with the fields `episode` and `attempt`, as docs/ci.md shows. For a gate "
                "that does not retry, the rubric without its policy can be tuned on single outputs"
            )
        return None

    def warnings(self) -> Iterator[str]:
        if self.escalations and self.labels:
            yield f"left out {counted(self.escalations, 'escalation')}, as no random sample."
        if self.episodes and not self.replay.retries:
            yield "no policy that retries was given, so only each episode's first attempt counts."
        if self.partly_labelled:
            calls = counted(self.partly_labelled, "call")
            yield f"in {calls}, an attempt with no label could be accepted, and counts as bad."


def tune(
    rubric: Rubric | Gate,
    data: Data,
    *,
    risk: float = 0.1,
    confidence: float = 0.9,
    min_acceptance: float = 0.5,
    **options: Unpack[Options],
) -> Tuning:
    """Find the lowest threshold at which at most `risk` of the accepted outputs are bad.

    `data` must be a random sample with a boolean `good`. Given a gate, it replays the gate's own
    routing; rows that share an `episode` are one call's attempts. The search starts at the
    strictest threshold that accepts `min_acceptance` of the calls.
    """
    require_scipy()
    require_probability("risk", risk)
    require_probability("confidence", confidence)
    require_fraction("min_acceptance", min_acceptance)
    sample = _Sample(Replay(rubric))
    for row, result in Batch(sample.replay.rubric, options, labelled=True).run(data):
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
        advice = "some episodes end where the policy would retry; record every attempt"
        return replace(asked, usable=False, reason=f"Cannot certify: {advice}.")
    levels = list(dropwhile(lambda level: level.acceptance < min_acceptance, replayable))
    if not levels:
        return replace(
            asked,
            reason=f"No threshold accepts {percent(min_acceptance)} of the calls, since too many "
            "fail a required criterion; improve the outputs, or lower --min-acceptance.",
        )
    return _search(asked, levels)


def _search(asked: Tuning, levels: list[_Level]) -> Tuning:
    from ._statistics.binomial import highest_share, is_within

    bad, accepted = [level.bad for level in levels], [level.accepted for level in levels]
    # Looking past the first failure would be many tests at the price of one.
    passed = len(list(takewhile(bool, is_within(bad, accepted, asked.risk, asked.confidence))))
    level = levels[max(passed - 1, 0)]
    bound = tidy(highest_share(level.bad, level.accepted, asked.confidence))
    found = replace(asked, accepted=level.accepted, bad=level.bad, risk_bound=bound)
    if not passed:
        return _explain_refusal(found, level)
    return replace(
        found,
        threshold=level.threshold,
        acceptance=level.acceptance,
        reason=f"Accept from {level.threshold}: that takes {percent(level.acceptance)} of the "
        f"calls, and with {percent(asked.confidence)} confidence at most {percent(asked.risk)} "
        "of those are bad.",
    )


def _explain_refusal(found: Tuning, level: _Level) -> Tuning:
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
