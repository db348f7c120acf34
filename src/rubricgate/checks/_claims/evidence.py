"""Chooses the few passages that a model needs to see to judge a claim."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice, pairwise

from .._detectors.numbers import numbers_missing
from .._reading import lazy
from .pronouns import starts_with_pronoun, with_antecedent
from .sources import Passage
from .words import FUNCTION_WORDS, content_stems, stem, stems_in, words_in

_CANDIDATES = 40
_MOST_ALIKE = 3
_PAIR_WEIGHT = 0.5
_ADDRESS = lazy(r"(?<![\w.+-])[\w.+-]++@[\w.-]*\w|(?<=://)[^\s<>\"')]*\w")

Term = str | tuple[str, str]


class Evidence:
    """An index of the sources by word and by pair of words.

    The model's cost then depends on the number of claims, and not on the size of the sources.
    """

    def __init__(self, passages: list[Passage]) -> None:
        self.passages = passages
        self._holders: dict[Term, set[int]] = defaultdict(set)
        for position, passage in enumerate(passages):
            stems = stems_in(passage.text)
            terms: list[Term] = [*stems, *pairwise(stems), *stems_in(passage.heading)]
            for term in terms:
                self._holders[term].add(position)
        self._verbatim = {_comparable(passage.text) for passage in passages}
        self._verbatim |= {
            _comparable(with_antecedent(second.text, first.text))
            for first, second in pairwise(passages)
            if first.section == second.section and starts_with_pronoun(second.text)
        }

    def has_verbatim(self, text: str) -> bool:
        """Whether a text is a whole sentence of the sources, or two. Part of one may mislead."""
        return _comparable(text) in self._verbatim

    def rules_out(self, text: str) -> bool:
        """Whether a text gives a number or an address that no passage has, or there is no passage.

        A model takes one number or address for another too readily.
        """
        if not self.passages:
            return True
        if any(address not in self._lower_case for address in _ADDRESS.findall(text.lower())):
            return True
        has_new_digits = any(s[0].isdigit() and s not in self._holders for s in stems_in(text))
        return has_new_digits and bool(numbers_missing(text, [self._lower_case]))

    def words_to_compare(self, claim: str, size: int) -> tuple[list[str], list[str]]:
        """A claim's words that no passage has, and the passages' words, one of which may mean the
        same. There are none if all the passages fit in `size` characters anyway.
        """
        if len(self._lower_case) <= size:
            return [], []
        unknown = [word for word in _content_words(claim) if stem(word) not in self._holders]
        return unknown, self._vocabulary if unknown else []

    @cached_property
    def _lower_case(self) -> str:
        return "\n".join(f"{each.heading} {each.text}" for each in self.passages).lower()

    @cached_property
    def _vocabulary(self) -> list[str]:
        return _content_words(self._lower_case)

    def closest(self, claim: str, size: int) -> str:
        """The fewest passages that cover a claim's words, in about `size` characters at most.

        Those most like the claim come too, since one of them may hold the true name or number.
        """
        most_alike = islice(self._ranked(claim, keep=1), _MOST_ALIKE)
        return self._joined(self._within((*self._ranked(claim, keep=0), *most_alike), size))

    def broad(self, claim: str, size: int) -> str:
        """About `size` characters: the passages most like a claim, then those around them."""
        ranked = list(self._ranked(claim, keep=0.3))
        nearby = (at + step for step in (1, -1, 2, -2) for at in ranked)
        everything = range(len(self.passages))
        order = (*ranked, *(at for at in nearby if at in everything), *everything[:_CANDIDATES])
        return self._joined(self._within(order, size))

    def _ranked(self, claim: str, keep: float) -> Iterator[int]:
        """Passages by the rare terms that each adds. A covered term keeps `keep` of its weight."""
        terms: list[Term] = [*content_stems(claim), *pairwise(stems_in(claim))]
        weights = {term: self._weight(term) for term in terms if term in self._holders}
        totals: dict[int, float] = defaultdict(float)
        for term, weight in weights.items():
            for position in self._holders[term]:
                totals[position] += weight
        best = heapq.nlargest(_CANDIDATES, sorted(totals), key=totals.__getitem__)
        held = {at: [term for term in weights if at in self._holders[term]] for at in best}
        while held:
            position = max(held, key=lambda at: _total(held[at], weights))
            if not _total(held[position], weights):
                return
            yield position
            for term in held.pop(position):
                weights[term] *= keep

    def _weight(self, term: Term) -> float:
        rarity = math.log(1 + len(self.passages) / len(self._holders[term]))
        return rarity if isinstance(term, str) else rarity * _PAIR_WEIGHT

    def _within(self, order: Iterable[int], size: int) -> set[int]:
        chosen: set[int] = set()
        for position in order:
            added = {position, *self._antecedents(position)} - chosen
            size -= sum(len(self.passages[at].text) for at in added)
            if chosen and size < 0:
                break
            chosen |= added
        return chosen

    def _antecedents(self, position: int) -> Iterator[int]:
        """The passages before, as far back as the one that says what "it" is."""
        section = self.passages[position].section
        for at in range(position, max(position - 3, 0), -1):
            if self.passages[at - 1].section != section:
                return
            if not starts_with_pronoun(self.passages[at].text):
                return
            yield at - 1

    def _joined(self, positions: set[int]) -> str:
        parts, heading = [], ""
        for position in sorted(positions):
            passage = self.passages[position]
            if passage.heading and passage.heading != heading:
                parts.append(f"{passage.heading}:")
            heading = passage.heading
            parts.append(passage.text if passage.text[-1] in ".!?。" else f"{passage.text}.")
        return " ".join(parts)


def _content_words(text: str) -> list[str]:
    words = dict.fromkeys(words_in(text))
    return [word for word in words if word.isalpha() and word not in FUNCTION_WORDS]


def _total(terms: list[Term], weights: Mapping[Term, float]) -> float:
    return sum(weights[term] for term in terms)


def _comparable(text: str) -> str:
    """Signs stay, since "$5" is not "€5" and a question is not its answer."""
    return "".join(text.lower().split()).rstrip(".!")
