"""Turns what is known about each claim into one calibrated mark for the whole answer.

Two logistic regressions give a claim's chance of being unsupported: one from its words alone, and
one from its words and the model's doubt. `benchmarks/fit_grounding.py` fits and prints them.
"""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..._base import counted
from ..._scoring import Outcome
from .claims import Claim
from .signals import Comparison
from .worker import PASS_MARK, sigmoid

BY_WORDS = {
    "base": -1.01,
    "new_share": 2.54,
    "new_words": 0.46,
    "new_pairs": 0.33,
    "scattered": 0.73,
    "new_names": 1.18,
    "new_number": 2.45,
    "flipped": 0.23,
    "against_field": 1.83,
    "only_in_field": 2.39,
    "wrong_hours": 4.18,
    "claims": -1.14,
    "length": -0.53,
}
WITH_MODEL = {
    "base": -1.55,
    "new_share": 0.77,
    "new_words": 0.29,
    "scattered": 0.8,
    "new_names": 0.81,
    "new_number": 1.76,
    "against_field": 2.29,
    "only_in_field": 1.27,
    "wrong_hours": 3.7,
    "claims": -1.0,
    "length": -0.18,
    "doubt": 0.45,
}

CLAIMS_OF_A_BRIEF_ANSWER = 3
"""The model reads every claim of such an answer, with more evidence than others can afford."""

_COMBINED = 5  # More of the worst claims would fail a long answer for its length alone.
_MOST_CLAIMS = 10
_RULED_OUT = 0.97  # The chance for a claim with an amount, a date or a code that has no source.
_WORTH_THE_MODEL = 0.04
_STRONGEST_DOUBT = 8.0

# One plainly wrong claim fails a short answer.
_CLAIMS_OF_A_SHORT_ANSWER = 6
_WORDS_OF_A_PLAIN_CLAIM = 7
_CLEAR_DOUBT = 2.5
_MOSTLY_SEEN = 0.7
_PLAINLY_WRONG = 0.6

_COMFORTABLE_MARK = 0.65
_MOST_NAMED = 10


class Reading(NamedTuple):
    """What the entailment model made of a claim.

    Attributes:
        doubt: Its log-odds that the evidence does not entail the claim.
        seen: The share that it was shown of what the sources say with the claim's words.
    """

    doubt: float
    seen: float


class Assessment(NamedTuple):
    """An answer's claims, each with its chance of being unsupported.

    Attributes:
        least_chances: What each chance could fall to, if more of the answer were still to come.
        combined: How many of the worst claims count.
    """

    claims: Sequence[Claim]
    chances: Sequence[float]
    least_chances: Sequence[float]
    combined: int = _COMBINED

    @property
    def mark(self) -> float:
        return self._all_supported(self.chances)

    @property
    def best_mark(self) -> float:
        return self._all_supported(self.least_chances)

    def faulty(self, mark: float) -> list[Claim]:
        """In order, the worst claim and as many more as must go for the rest to earn this mark."""
        order = sorted(range(len(self.claims)), key=self.chances.__getitem__, reverse=True)
        chances = [self.chances[at] for at in order]
        count = 1
        while self._all_supported(chances[count : count + self.combined]) < min(mark, 1):
            count += 1
        return [self.claims[at] for at in sorted(order[:count])]

    def outcome(self, keys: Sequence[str]) -> Outcome:
        """The reason names the unsupported claims, and logs only count them."""
        if (mark := self.mark) == 1:
            return Outcome(1.0)
        # A criterion may set a higher pass mark, and its feedback must then name something too.
        faulty = self.faulty(_COMFORTABLE_MARK)
        named = ", ".join(f'"{claim.quote}"' for claim in faulty[:_MOST_NAMED])
        if len(faulty) > _MOST_NAMED:
            named += f" and {len(faulty) - _MOST_NAMED} more"
        verdict = "not supported" if mark < PASS_MARK else "least supported"
        summary = f"{counted(len(faulty), 'statement')} {verdict} by {', '.join(keys)}"
        advice = "; state only what is given there, or say that you do not know"
        reason = f"{summary}: {named}{advice if mark < PASS_MARK else ''}"
        spans = [claim.span for claim in faulty if claim.span]
        return Outcome(mark, reason, spans, summary=summary)

    def _all_supported(self, chances: Iterable[float]) -> float:
        return math.prod(1.0 - chance for chance in heapq.nlargest(self.combined, chances))


def estimate(
    comparisons: Sequence[Comparison], readings: Mapping[str, Reading] | None = None
) -> Assessment:
    """Assess an answer, with the model's reading of each claim that it has read."""
    count = count_unsettled(comparisons)
    read = [(each, (readings or {}).get(each.claim.standalone)) for each in comparisons]
    chances = [_chance(each, count, reading) for each, reading in read]
    least = [
        # What follows a bare "Yes" may say what it means.
        0.0 if each.claim.is_bare else min(chance, _chance(each, _MOST_CLAIMS, reading))
        for (each, reading), chance in zip(read, chances, strict=True)
    ]
    return Assessment([each.claim for each in comparisons], chances, least)


def claims_worth_the_model(comparisons: Sequence[Comparison]) -> Iterator[str]:
    """All but those whose words leave next to no doubt, in an answer too long to read whole."""
    count = count_unsettled(comparisons)
    for each in comparisons:
        if (
            each.verdict is None
            and not each.is_calculated
            and (
                count <= CLAIMS_OF_A_BRIEF_ANSWER
                or (count <= _CLAIMS_OF_A_SHORT_ANSWER and each.length <= _WORDS_OF_A_PLAIN_CLAIM)
                or _chance(each, count, None) >= _WORTH_THE_MODEL
            )
        ):
            yield each.claim.standalone


def count_unsettled(comparisons: Sequence[Comparison]) -> int:
    """Talk and copied sentences do not count, so they make no room for an invention."""
    return sum(each.verdict is None for each in comparisons)


def features(comparison: Comparison, count: int, reading: Reading | None) -> dict[str, float]:
    """The inputs of a regression, for one of `count` unsettled claims."""
    claims, length = math.log(min(count, _MOST_CLAIMS)), math.log(comparison.length)
    found = {"base": 1.0, **comparison.signals._asdict(), "claims": claims, "length": length}
    if reading:
        doubt = max(-_STRONGEST_DOUBT, min(reading.doubt, _STRONGEST_DOUBT))
        found["doubt"] = doubt * reading.seen**2
    return found


def _chance(comparison: Comparison, count: int, reading: Reading | None) -> float:
    if comparison.verdict is not None:
        return 0.0 if comparison.verdict else _RULED_OUT
    weights = WITH_MODEL if reading else BY_WORDS
    values = features(comparison, count, reading)
    chance = sigmoid(sum(weight * values[name] for name, weight in weights.items()))
    if count <= _CLAIMS_OF_A_SHORT_ANSWER and _is_plainly_wrong(comparison, reading):
        return max(chance, _PLAINLY_WRONG)
    return chance


def _is_plainly_wrong(comparison: Comparison, reading: Reading | None) -> bool:
    """The regressions learnt mostly from long answers, and are too forgiving of these."""
    signals, is_plain = comparison.signals, comparison.length <= _WORDS_OF_A_PLAIN_CLAIM
    is_invented = signals.is_mostly_new
    if reading:
        return reading.doubt > _CLEAR_DOUBT and (
            is_invented or (is_plain and reading.seen >= _MOSTLY_SEEN)
        )
    if comparison.claim.is_bare:
        return bool(signals.flipped or signals.new_words or signals.against_field)
    is_reversed = signals.flipped and not signals.new_words and signals.scattered < 0.2
    is_altered = signals.new_number or signals.only_in_field or is_reversed
    return is_invented or bool(is_plain and is_altered)
