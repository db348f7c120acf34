"""`words_grounded`: marks each claim by how much of its wording the sources have."""

from collections.abc import Mapping
from concurrent.futures import Future
from itertools import pairwise
from typing import Any

from ..._scoring import Outcome
from .._catalogue import look_up
from .._detectors.numbers import numbers_missing
from .claims import PASS_MARK, Claim, claims_in, outcome_of
from .sources import rough_passages
from .stream import SentenceWatch
from .words import content_stems, stems_in

# What is lost if every word is new, if every word comes from a different passage, and if every
# pair of words is new. New words alone fail a claim; the other two only add doubt.
_NEW_WORDS = 1.25
_SCATTERED_WORDS = 0.9
_NEW_PAIRS = 0.15
_KEPT_WITH_A_NEW_NUMBER = 0.25


class WordsGrounded:
    default_pass_at = PASS_MARK

    def __init__(self, keys: list[str]) -> None:
        self._keys = keys

    def __call__(self, output: object, context: Mapping[str, Any]) -> Outcome:
        sources = [look_up(context, key) for key in self._keys]
        claims = claims_in(output)
        return outcome_of(claims, _marks(claims, sources), self._keys)

    def watch_sentences(self, context: Mapping[str, Any], pass_at: float) -> SentenceWatch:
        """Enforce this check on a stream."""
        sources = [look_up(context, key) for key in self._keys]

        def mark_claims(claims: list[Claim]) -> Future[list[float]]:
            future: Future[list[float]] = Future()
            future.set_result(_marks(claims, sources))
            return future

        return SentenceWatch(mark_claims, pass_at)


def _marks(claims: list[Claim], sources: list[object]) -> list[float]:
    texts = [claim.text for claim in claims]
    wording = _Wording(rough_passages(sources) if claims else [], stems_in(" ".join(texts)))
    return list(map(wording.mark, texts))


class _Wording:
    """Which passages hold each of an output's words, and which of its pairs of words they hold."""

    def __init__(self, passages: list[str], output_stems: list[str]) -> None:
        self._passages = passages
        self._pairs: set[tuple[str, str]] = set()
        self._holders: dict[str, int] = {}  # A bit for each passage.
        words, pairs = set(output_stems), set(pairwise(output_stems))
        for position, stems in enumerate(map(stems_in, passages)):
            self._pairs |= pairs.intersection(pairwise(stems))
            for stem in words.intersection(stems):
                self._holders[stem] = self._holders.get(stem, 0) | 1 << position

    def mark(self, claim: str) -> float:
        if not (words := set(content_stems(claim))):
            return 1.0
        known = [self._holders[word] for word in words if word in self._holders]
        pairs = set(pairwise(stems_in(claim)))
        mark = (
            max(0.0, 1 - _NEW_WORDS * (1 - len(known) / len(words)))
            * (1 - _SCATTERED_WORDS * (len(known) - _most_in_one_passage(known)) / len(words))
            * (1 - _NEW_PAIRS * len(pairs - self._pairs) / max(len(pairs), 1))
        )
        has_new_digits = any(word[0].isdigit() and word not in self._holders for word in words)
        if has_new_digits and numbers_missing(claim, self._passages):
            return mark * _KEPT_WITH_A_NEW_NUMBER
        return mark


def _most_in_one_passage(holders: list[int]) -> int:
    """`at_least[n]` has the bits of the passages that hold n or more of the words."""
    at_least = [-1]
    for bits in holders:
        grown = [above | (below & bits) for below, above in pairwise([*at_least, 0])]
        at_least = [-1, *filter(None, grown)]
    return len(at_least) - 1
