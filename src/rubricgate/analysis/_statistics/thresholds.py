"""A labelled sample of calls, counted at every accept threshold."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._base import counted
from ..._datasets import Row, as_number
from ..._scoring import RubricResult, criterion_results, stamp_of
from .._batches import Summary
from .estimates import tidy
from .replay import Recorded, Replay


class Level(NamedTuple):
    """The sample at one threshold. `accepted` and `bad` count labelled calls only.

    `unrecorded` counts the calls whose recording ends before the gate would have.
    """

    threshold: float
    acceptance: float
    accepted: int
    bad: int
    unrecorded: int

    @property
    def good(self) -> int:
        return self.accepted - self.bad


class Sample:
    """Counts how the calls' endings change as the threshold comes down."""

    def __init__(self, replay: Replay) -> None:
        self.calls = self.labels = 0
        self._replay, self._summary = replay, Summary(replay.rubric)
        self._escalations = self._partly_labelled = self._fallback_rows = 0
        self._scores: set[float] = set()
        self._steps: defaultdict[float, Counter[str]] = defaultdict(Counter)
        self._episodes: defaultdict[str, dict[float, Recorded]] = defaultdict(dict)

    def add(self, row: Row, result: RubricResult) -> None:
        """Take a single output, or one attempt of an episode."""
        fields = row.context
        if row.is_escalation:
            self._escalations += 1
            return
        self._summary.add(row, result)
        from_fallback = bool(as_number(fields.get("from_fallback"), f"{row.where}: from_fallback"))
        self._fallback_rows += from_fallback
        textless = RubricResult(None, criterion_results(result), stamp_of(result))
        attempt = Recorded(textless, row.good, from_fallback)
        if fields.get("episode") in (None, ""):
            self._add_call([attempt])
            return
        episode = self._episodes[str(fields["episode"])]
        number = as_number(fields.get("attempt"), f"{row.where}: attempt")
        if episode.setdefault(len(episode) if number is None else number, attempt) is not attempt:
            raise ValueError(f"{row.where}: its episode has an attempt with this number already")

    def close_episodes(self) -> None:
        """Count the episodes, once every row is in."""
        for episode in self._episodes.values():
            self._add_call([episode[number] for number in sorted(episode)])

    def _add_call(self, call: Sequence[Recorded]) -> None:
        is_labelled = any(attempt.good is not None for attempt in call)
        self.calls += 1
        self.labels += is_labelled
        self._scores.update(attempt.result.score for attempt in call)
        endings = list(self._replay.endings(call))
        self._partly_labelled += is_labelled and any(end == "unlabelled" for _, end in endings)
        previous = ""
        for threshold, ending in endings:
            current = "bad" if ending == "unlabelled" and is_labelled else ending
            self._steps[threshold][previous] -= 1
            self._steps[threshold][current] += 1
            previous = current

    def levels(self) -> Iterator[Level]:
        """From the strictest threshold down."""
        ends: Counter[str] = Counter()
        for threshold in sorted(self._steps, reverse=True):
            ends.update(self._steps[threshold])
            accepted = ends["good"] + ends["bad"]
            unrecorded = ends["unrecorded"] + ends["substituted"] * bool(self._fallback_rows)
            if threshold in self._scores:
                acceptance = tidy((accepted + ends["unlabelled"]) / self.calls)
                yield Level(threshold, acceptance, accepted, ends["bad"], unrecorded)

    def fault(self) -> str | None:
        """Why this sample can certify nothing, if so."""
        if self._escalations and not self.labels:
            return (
                "the labels are all on escalations, which are no random sample; "
                "label audits, as drawn by Gate(audit=0.02)"
            )
        if fault := self._summary.fault():
            return fault
        if not self.labels:
            return "no row has a label; give a random sample the field `good`, true or false"
        if self._replay.retries and not self._episodes:
            return (
                "the policy retries, which voids a guarantee made on single outputs; record whole "
                "calls with `rubricgate run --attempts`, which adds the fields `episode` and "
                "`attempt`. For a gate that does not retry, the rubric without its policy can be "
                "tuned on single outputs"
            )
        if self._replay.has_chain and not (self._episodes and self._fallback_rows):
            return (
                "the policy lets a fallback's answers through, and the data has none of them; "
                "record whole calls with `rubricgate run --attempts`, which marks those rows "
                "with `from_fallback`, or serve the gate and use `rubricgate risk`"
            )
        if self._fallback_rows and self._replay.has_rival_fallbacks:
            return (
                "the policy has different fallbacks for different faults, and the data does not "
                "say which one answered; serve the gate and use `rubricgate risk`"
            )
        return None

    def warnings(self) -> Iterator[str]:
        """What the promise leaves out."""
        replay = self._replay
        if self._escalations and self.labels:
            yield f"left out {counted(self._escalations, 'escalation')}, as no random sample."
        if self._episodes and not (replay.retries or replay.has_fallback):
            yield "no policy that retries was given, so only each episode's first attempt counts."
        if replay.has_fallback and not replay.has_chain and not self._fallback_rows:
            yield (
                "the data has no answers of Fallback(using=), so the promise does not cover them; "
                "give the fallback a `then`, and record whole calls."
            )
        if self._partly_labelled:
            calls = counted(self._partly_labelled, "call")
            yield f"in {calls}, an attempt with no label could be accepted, and counts as bad."
