"""`tune`: which accept threshold is safe? Fixed-sequence binomial tests, as in Learn then Test."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import dropwhile, takewhile, zip_longest
from typing import Literal, NamedTuple, TypeAlias, Unpack, overload

from .._base.errors import counted, require_fraction
from .._datasets.cells import as_number
from .._datasets.data_files import Data
from .._datasets.rows import DataRow
from .._gating.decision import Attempt
from .._gating.gate import Gate, settings_of
from .._gating.policy import Accept, Action, CallState, Fallback, Reject, Retry, Router, chain_of
from .._scoring.result import RubricResult, criterion_results, stamp_of
from .._scoring.rubric import Rubric
from ._batches import Batch, Options, rubric_of
from ._estimates import require_probability, require_scipy, round_off
from ._results import CommandResult, ScoreSummary, exact_percent, percent, table
from ._stops import PassMark, find_pass_mark

CallLabel: TypeAlias = Literal["good", "bad", "unlabelled", "withheld", "unrecorded", "substituted"]
"""How the output that was let through is labelled, or that none was, or that the recording ends
too soon. "substituted" is the unrecorded answer of a `Fallback(using=)` that has no `then`."""


class LabelledAttempt(NamedTuple):
    """One attempt, and whether a person called it good."""

    result: RubricResult
    good: bool | None
    from_fallback: bool = False


class _ThresholdSweep:
    """A gate's own routing, with an adjustable accept threshold.

    Attributes:
        retries: The policy can ask the agent again.
        has_fallback: It can deliver the answer of a `Fallback(using=)`.
        has_chain: Such a fallback has a `then`, and so its answer meets the threshold too.
        has_several_fallbacks: Which function answers depends on what failed.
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
        fallbacks = [[a for a in chain if isinstance(a, Fallback) and a.using] for chain in chains]
        # The first fallback function of every chain, then the second, and so on.
        steps = [list(filter(None, step)) for step in zip_longest(*fallbacks)]
        self.has_fallback = bool(steps)
        self.has_chain = bool(steps) and any(fallback.then for fallback in steps[0])
        self.has_several_fallbacks = any(f.using != step[0].using for step in steps for f in step)

    def _router_at(self, threshold: float) -> Router:
        policy: dict[float, Action] = {f: a for f, a in self._others.items() if f < threshold}
        policy[threshold] = Accept()
        # Rows with errors are refused before this, so on_error has no part to play.
        return Router(self.rubric, policy, self._on_fail, Reject())

    def endings(self, call: Sequence[LabelledAttempt]) -> Iterator[tuple[float, CallLabel]]:
        """From the top down: a threshold, and the ending from there until the next one given.

        Routing sees a threshold only by comparing scores with it, so nothing changes in between.
        """
        attempts = [
            Attempt(number, None, each.result, from_fallback=each.from_fallback)
            for number, each in enumerate(call, 1)
        ]
        for threshold in sorted({0.0, 1.0, *(each.result.score for each in call)}, reverse=True):
            ending = _route_recorded(
                CallState(self._router(threshold), self._latest_only), attempts
            )
            if isinstance(ending, Attempt):
                good = call[ending.number - 1].good
                ending = "unlabelled" if good is None else "good" if good else "bad"
            yield threshold, ending


def _route_recorded(state: CallState, attempts: Sequence[Attempt]) -> Attempt | CallLabel:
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
        action, attempt, _ = state.route()
        if isinstance(action, Accept):
            return attempt


class _ThresholdCounts(NamedTuple):
    """The sample at one threshold. `accepted` and `bad` count labelled calls only.

    `unrecorded` counts the calls whose recording ends before the gate would have. `size` is
    the effective sample size of the accepted ones.
    """

    threshold: float
    acceptance: float
    accepted: int
    bad: int
    unrecorded: int
    size: float

    @property
    def good(self) -> int:
        return self.accepted - self.bad


class _LabelledCalls:
    """Counts how the calls' endings change as the threshold comes down."""

    def __init__(self, sweep: _ThresholdSweep) -> None:
        self.calls = self.labels = 0
        self._sweep, self._summary = sweep, ScoreSummary(sweep.rubric)
        self._escalations = self._partly_labelled = self._fallback_rows = 0
        self.is_replayed = False
        self._conversation_changes: defaultdict[float, Counter[str]] = defaultdict(Counter)
        self._scores: set[float] = set()
        self._ending_changes: defaultdict[float, Counter[str]] = defaultdict(Counter)
        self._episodes: dict[tuple[str, str | None], dict[float, LabelledAttempt]] = {}

    def add(self, row: DataRow, result: RubricResult) -> None:
        """Take a single output, or one attempt of an episode."""
        fields = row.context
        if row.is_escalation:
            self._escalations += 1
            return
        self._summary.add(row, result)
        from_fallback = bool(as_number(fields.get("from_fallback"), f"{row.where}: from_fallback"))
        self._fallback_rows += from_fallback
        textless = RubricResult(None, criterion_results(result), stamp_of(result))
        attempt = LabelledAttempt(textless, row.good, from_fallback)
        if fields.get("episode") in (None, ""):
            self.is_replayed = self.is_replayed or row.gate is not None
            self._add_call([attempt], row.conversation, is_first_only=row.gate is not None)
            return
        episode = self._episodes.setdefault((str(fields["episode"]), row.conversation), {})
        number = as_number(fields.get("attempt"), f"{row.where}: attempt")
        if episode.setdefault(len(episode) if number is None else number, attempt) is not attempt:
            raise ValueError(f"{row.where}: its episode has an attempt with this number already")

    def close_episodes(self) -> None:
        """Count the episodes, once every row is in."""
        for (_, conversation), episode in self._episodes.items():
            self._add_call([episode[number] for number in sorted(episode)], conversation)

    def _add_call(
        self,
        call: Sequence[LabelledAttempt],
        conversation: str | None,
        *,
        is_first_only: bool = False,
    ) -> None:
        is_labelled = any(attempt.good is not None for attempt in call)
        self.calls += 1
        self.labels += is_labelled
        self._scores.update(attempt.result.score for attempt in call)
        endings = list(self._sweep.endings(call))
        self._partly_labelled += is_labelled and any(end == "unlabelled" for _, end in endings)
        previous = ""
        for threshold, ending in endings:
            current = "bad" if ending == "unlabelled" and is_labelled else ending
            if is_first_only and ending in ("unrecorded", "substituted"):
                current = "withheld"
            if conversation is not None:
                change = (current in _LABELS) - (previous in _LABELS)
                self._conversation_changes[threshold][conversation] += change
            self._ending_changes[threshold][previous] -= 1
            self._ending_changes[threshold][current] += 1
            previous = current

    def levels(self) -> Iterator[_ThresholdCounts]:
        """From the strictest threshold down."""
        ends: Counter[str] = Counter()
        sizes: Counter[str] = Counter()
        pairs = 0  # Ordered pairs of accepted calls from one conversation, for `effective_size`.
        for threshold in sorted(self._ending_changes, reverse=True):
            ends.update(self._ending_changes[threshold])
            for conversation, change in self._conversation_changes[threshold].items():
                old, new = sizes[conversation], sizes[conversation] + change
                sizes[conversation], pairs = new, pairs + new * (new - 1) - old * (old - 1)
            accepted = ends["good"] + ends["bad"]
            unrecorded = ends["unrecorded"] + ends["substituted"] * bool(self._fallback_rows)
            if threshold in self._scores:
                acceptance = round_off((accepted + ends["unlabelled"]) / self.calls)
                size = accepted**2 / (accepted + pairs or 1)
                yield _ThresholdCounts(
                    threshold, acceptance, accepted, ends["bad"], unrecorded, size
                )

    def fault(self) -> str | None:
        """Why this sample can certify nothing, if so."""
        if self._escalations and not self.labels:
            return (
                "the labels are all on escalations, which are not a random sample; "
                "label audits, as drawn by Gate(audit=0.02)"
            )
        if fault := self._summary.fault():
            return fault
        if not self.labels:
            return "no row has a label; give a random sample the field `good`, true or false"
        if self.is_replayed:
            return None  # A log has first attempts only, and the guarantee says so.
        if self._sweep.retries and not self._episodes:
            return (
                "the policy retries, which voids a guarantee made on single outputs; record whole "
                "calls with `rubricgate run --attempts`, which adds the fields `episode` and "
                "`attempt`. For a gate that does not retry, the rubric without its policy can be "
                "tuned on single outputs"
            )
        if self._sweep.has_chain and not (self._episodes and self._fallback_rows):
            return (
                "the policy lets a fallback's answers through, and the data has none of them; "
                "record whole calls with `rubricgate run --attempts`, which marks those rows "
                "with `from_fallback`, or serve the gate and use `rubricgate risk`"
            )
        if self._fallback_rows and self._sweep.has_several_fallbacks:
            return (
                "the policy has different fallbacks for different faults, and the data does not "
                "say which one answered; serve the gate and use `rubricgate risk`"
            )
        return None

    def warnings(self) -> Iterator[str]:
        """What the guarantee leaves out."""
        sweep = self._sweep
        if self._escalations and self.labels:
            yield f"left out {counted(self._escalations, 'escalation')}, as they are not random."
        if self._episodes and not (sweep.retries or sweep.has_fallback):
            yield "no policy that retries was given, so only each episode's first attempt counts."
        if self.is_replayed:
            if sweep.retries or sweep.has_fallback:
                yield (
                    "logs do not show what a retry or a fallback would have given, so the "
                    "guarantee is about first attempts; once live, `risk` covers the rest."
                )
        elif sweep.has_fallback and not sweep.has_chain and not self._fallback_rows:
            yield (
                "the data has no answers of Fallback(using=), so the guarantee does not cover "
                "them; give the fallback a `then`, and record whole calls."
            )
        if self._partly_labelled:
            calls = counted(self._partly_labelled, "call")
            yield f"in {calls}, an attempt with no label could be accepted, and counts as bad."


_STRICTER_SHOWN = 4
_LABELS = ("good", "bad")


@dataclass(frozen=True, kw_only=True)
class TradeOff:
    """What one threshold does with the sample.

    Attributes:
        acceptance: The share of the calls that it lets through.
        good: The labelled good outputs among those, and `bad` the bad ones.
        risk_bound: The upper bound on the true bad share, for this threshold taken alone.
        certified: It keeps the guarantee. You may pick any threshold that does.
    """

    threshold: float
    acceptance: float
    good: int
    bad: int
    risk_bound: float
    certified: bool


@dataclass(frozen=True, kw_only=True)
class Tuning(CommandResult):
    """A threshold that keeps the guarantee, or `None`. `reason` says why, and what to do.

    Attributes:
        threshold: Of those that keep it, the one that lets the most good outputs through, and
            on a tie the fewest bad ones.
        lowest_threshold: The lowest that keeps it.
        acceptance: The share of the sample's calls that `threshold` accepts.
        usable: The sample can be tested. If not, more labels would not help.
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

    def _sections(self) -> Iterator[str]:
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
        yield table(header, rows)


@overload
def tune(
    rubric: Rubric | Gate,
    data: Data,
    *,
    risk: float | None = None,
    confidence: float = 0.9,
    min_acceptance: float | None = None,
    **options: Unpack[Options],
) -> Tuning: ...


@overload
def tune(
    rubric: Rubric | Gate,
    data: Data,
    *,
    criterion: str,
    max_stopped: float,
    confidence: float = 0.9,
    **options: Unpack[Options],
) -> PassMark: ...


def tune(
    rubric: Rubric | Gate,
    data: Data,
    *,
    risk: float | None = None,
    confidence: float = 0.9,
    min_acceptance: float | None = None,
    criterion: str | None = None,
    max_stopped: float | None = None,
    **options: Unpack[Options],
) -> Tuning | PassMark:
    """Find an accept threshold at which at most `risk` of what is let through is bad.

    With `criterion`, find instead the strictest pass mark for that criterion at which at most
    `max_stopped` of the good outputs fail. The rows of one `conversation` count as one.

    Args:
        rubric: What scores the rows. A gate's own routing is replayed, with its retries and
            fallbacks.
        data: A random sample of calls with a boolean `good`. Rows that share an `episode` are
            one call's attempts, as `run(attempts=True)` records them.
        risk: The share that may be bad. By default, 0.1.
        confidence: The chance, over the draw of the sample, that the guarantee holds.
        min_acceptance: The search starts at the strictest threshold that accepts this share of
            the calls, and comes down until a test fails. By default, 0.5.
        criterion: The name of the criterion whose pass mark to find.
        max_stopped: With `criterion`, the share of good outputs that may fail it.
        **options: How to read and score the rows, as for `score`.

    Returns:
        The threshold or the pass mark, with its neighbours, or the reason why there is none.

    Raises:
        ValueError: If a share is out of range, or a row cannot be read.
    """
    require_scipy()
    require_probability("confidence", confidence)
    if criterion is not None or max_stopped is not None:
        if criterion is None or max_stopped is None or (risk, min_acceptance) != (None, None):
            raise ValueError(
                "to find a pass mark, give both --criterion and --max-stopped, and neither --risk "
                "nor --min-acceptance, which are for the accept threshold"
            )
        return find_pass_mark(rubric, data, criterion, max_stopped, confidence, options)
    risk = 0.1 if risk is None else risk
    min_acceptance = 0.5 if min_acceptance is None else min_acceptance
    require_probability("risk", risk)
    require_fraction("min_acceptance", min_acceptance)
    sample = _LabelledCalls(_ThresholdSweep(rubric))
    for row, scored in Batch(rubric, options, labelled=True).run(data):
        sample.add(row, scored)
    sample.close_episodes()
    result = Tuning(
        reason="",
        risk=risk,
        confidence=confidence,
        labels=sample.labels,
        warnings=tuple(sample.warnings()),
    )
    if fault := sample.fault():
        return replace(result, usable=False, reason=f"Cannot certify: {fault}.")
    # The candidates and their order come from the scores alone, never from the labels.
    replayable = [level for level in sample.levels() if not level.unrecorded]
    if not replayable:
        advice = "some episodes end where the policy would go on; record every attempt"
        return replace(result, usable=False, reason=f"Cannot certify: {advice}.")
    levels = list(dropwhile(lambda level: level.acceptance < min_acceptance, replayable))
    if not levels:
        return replace(
            result,
            reason=f"No threshold accepts {exact_percent(min_acceptance)} of the calls, since too "
            "many fail a required criterion; move its pass mark (--criterion), improve the "
            "outputs, or lower --min-acceptance.",
        )
    return _search(result, levels)


def _search(result: Tuning, levels: list[_ThresholdCounts]) -> Tuning:
    from ._inference import upper_bounds

    bad, accepted, sizes = zip(*((x.bad, x.accepted, x.size) for x in levels), strict=True)
    bounds = upper_bounds(bad, accepted, sizes, result.confidence).tolist()
    # Going on after the first failure would need a correction for multiple tests.
    passed = len(list(takewhile(lambda bound: bound <= result.risk, bounds)))
    # The guarantee holds for all that passed at once, so the labels may choose among them.
    chosen = max(range(passed), key=lambda i: (levels[i].good, -levels[i].bad, i), default=0)
    level, lowest = levels[chosen], levels[max(passed - 1, 0)]
    rows = {
        i: _trade_off(levels[i], i < passed, bounds[i])
        for i in _levels_to_show(levels, chosen, passed)
    }
    found = replace(
        result,
        accepted=level.accepted,
        bad=level.bad,
        risk_bound=rows[chosen].risk_bound,
        trade_off=tuple(rows.values()),
    )
    if not passed:
        return _explain_refusal(found, level)
    reason = (
        f"Accept from {level.threshold}: that takes {percent(level.acceptance)} of the calls, and "
        f"with {exact_percent(result.confidence)} confidence at most "
        f"{exact_percent(result.risk)} of those are bad."
    )
    if (more := lowest.bad - level.bad) > 0:
        reason += (
            f" Going down to {lowest.threshold} would keep the guarantee too, but adds "
            f"{counted(more, 'bad output')} and no good one."
        )
    return replace(
        found,
        threshold=level.threshold,
        lowest_threshold=lowest.threshold,
        acceptance=level.acceptance,
        reason=reason,
    )


def _levels_to_show(levels: list[_ThresholdCounts], chosen: int, passed: int) -> list[int]:
    """The chosen level, the lowest to pass, the first to fail, and some stricter ones."""
    # A level is worth showing only if the next one accepts more bad outputs.
    stops = [index for index in range(chosen) if levels[index + 1].bad > levels[index].bad]
    stricter = stops[:: math.ceil(len(stops) / _STRICTER_SHOWN) or 1]
    return sorted({*stricter, chosen, max(passed - 1, 0), min(passed, len(levels) - 1)})


def _trade_off(level: _ThresholdCounts, certified: bool, bound: float) -> TradeOff:
    return TradeOff(
        threshold=level.threshold,
        acceptance=level.acceptance,
        good=level.good,
        bad=level.bad,
        risk_bound=round_off(bound),
        certified=certified,
    )


def _explain_refusal(found: Tuning, level: _ThresholdCounts) -> Tuning:
    from ._inference import labels_needed

    seen = f"at {level.threshold:g}, {level.bad:,} of {level.accepted:,} accepted outputs are bad"
    weight = level.size / level.accepted if level.accepted else 1
    needed = labels_needed(level.bad * weight, int(level.size), found.risk, found.confidence)
    if needed is None:
        return replace(
            found,
            reason=f"No threshold: {seen}, too many for a risk of {exact_percent(found.risk)}; "
            "improve the rubric or the outputs, or try a lower --min-acceptance on fresh labels.",
        )
    missing = math.ceil((needed - int(level.size)) / weight / (level.acceptance or 1))
    return replace(
        found,
        labels_missing=missing,
        reason=f"No threshold: {seen}, too few labels to show a risk of at most "
        f"{exact_percent(found.risk)}; label about {missing:,} more calls drawn at random.",
    )
