"""Indexes the sources, and chooses the few passages that bear on a claim."""

import heapq
import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice, pairwise
from typing import NamedTuple

from ..._scoring.sharing import is_credential
from .._numbers_and_ids import KnownFigures
from .._text.figures import number_from_text, with_dates_spelled
from .._text.markdown import MAX_SENTENCE_LENGTH, sentences_in
from .._text.outputs import DataField, fields_in, source_data
from .._text.words import FUNCTION_WORDS, content_stems, stem, stems_in, words_in
from .claims import starts_with_pronoun, with_antecedent

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

_CANDIDATES = 40
_MAX_POSTINGS = 2000
_PASSAGES_IN_A_STEP = 1000
_MAX_MENTIONS = 4
_MAX_ALIKE = 3
_PAIR_WEIGHT = 0.5

IndexKey = str | tuple[str, str]


class Passage(NamedTuple):
    """A sentence of a source, or a field written as one.

    Attributes:
        section: Passages of one section are read together, under `heading`.
        field: The field that it states, unless it is prose.
    """

    text: str
    section: int
    heading: str = ""
    field: DataField | None = None


class BooleanField(NamedTuple):
    """The fields of one name whose values are all booleans or null.

    Attributes:
        words: The words of the name that tell it from its neighbours.
        values: The values that they have, with `None` for a null.
        mentions: How many sentences of prose have the words.
    """

    words: tuple[str, ...]
    values: set[bool | None]
    mentions: int


class Evidence:
    """An index of the sources by word and by pair of words.

    The model's cost then depends on the number of claims, and not on the size of the sources.

    Attributes:
        postings: The positions of the passages that contain each stem, and each pair of stems.
        prose_stems: How many sentences of prose, as opposed to fields, hold each stem.
        words: All the words, in lower case.
        indexing: Builds the index, a step for each item that is taken from it.
    """

    def __init__(self, sources: Sequence[object]) -> None:
        self._data = source_data(list(sources))
        self.passages: list[Passage] = []
        self.postings: dict[IndexKey, list[int]] = defaultdict(list)
        self.prose_stems: Counter[str] = Counter()
        self.words: set[str] = set()
        self.indexing = self._index()

    def complete(self) -> "Evidence":
        """Finish the index, which must come before any other use."""
        for _ in self.indexing:
            pass
        return self

    def _index(self) -> Iterator[None]:
        for position, passage in enumerate(_passages_in(self._data)):
            self.passages.append(passage)
            words = words_in(passage.text)
            stems = list(map(stem, words))
            terms: set[IndexKey] = {*stems, *pairwise(stems), *stems_in(passage.heading)}
            if passage.field:
                terms.update(map(stem, _joined_pairs(passage.field.name.split())))
            else:
                self.prose_stems.update(set(stems))
            self.words.update(words)
            for term in terms:
                self.postings[term].append(position)
            if len(self.passages) % _PASSAGES_IN_A_STEP == 0:
                yield

    def contains(self, position: int, term: IndexKey) -> bool:
        postings = self.postings.get(term, ())
        at = bisect_left(postings, position)
        return at < len(postings) and postings[at] == position

    @cached_property
    def figures(self) -> KnownFigures:
        return KnownFigures(self._data)

    @cached_property
    def figures_with_sums(self) -> KnownFigures:
        return KnownFigures(self._data, arithmetic=True)

    @cached_property
    def boolean_fields(self) -> list[BooleanField]:
        """Word overlap cannot show that a claim contradicts one of these, so they are listed."""
        fields = [passage.field for passage in self.passages if passage.field]
        names = {field.name for field in fields}
        prefixes = Counter(name.partition(" ")[0] for name in names if " " in name)
        found: dict[tuple[str, ...], set[bool | None]] = defaultdict(set)
        filled = set()
        for field in fields:
            words = words_in(field.name)
            if words[1:] and prefixes[words[0]] > 1:
                del words[0]  # As in "shipping_insured" beside "shipping_tracked".
            own = tuple(word for word in words if word not in FUNCTION_WORDS)
            if field.value is None or field.flag is not None:
                found[own].add(field.flag)
            else:
                filled.add(own)
        boolean_fields = (
            BooleanField(words, values, min(self.prose_stems[stem(word)] for word in words))
            for words, values in found.items()
            if words and words not in filled
        )
        # Where prose has much to say on the subject, a claim need not be about the field.
        return [each for each in boolean_fields if each.mentions <= _MAX_MENTIONS]

    @cached_property
    def weekly_hours(self) -> dict[str, set[str]]:
        """The times of each day, where the sources have fields named for the days of the week."""
        hours: dict[str, set[str]] = defaultdict(set)
        for passage in self.passages:
            if passage.field and passage.field.name in WEEKDAYS:
                hours[passage.field.name].add(passage.text)
        return hours

    @cached_property
    def results(self) -> KnownFigures:
        """The figures that are a whole source, as a calculator's result is."""
        texts = (passage.text for passage in self.passages)
        return KnownFigures([text for text in texts if number_from_text(text) is not None])

    def has_verbatim(self, text: str) -> bool:
        """Whether a text is a whole sentence of the sources. Part of one may mislead."""
        return _comparable(text) in self._verbatim

    @cached_property
    def _verbatim(self) -> set[str]:
        found = {
            _comparable(
                f"{each.heading}: {each.text}" if each.field and each.heading else each.text
            )
            for each in self.passages
        }
        return found | {
            _comparable(with_antecedent(second.text, first.text))
            for first, second in pairwise(self.passages)
            if first.section == second.section and starts_with_pronoun(second.text)
        }

    def ranked(self, claim: str, keep: float = 1) -> Iterator[int]:
        """Passages, best first, by their rare terms. Each use multiplies a weight by `keep`."""
        terms: list[IndexKey] = [*content_stems(claim), *pairwise(stems_in(claim))]
        weights = {term: self._weight(term) for term in terms if term in self.postings}
        totals: dict[int, float] = defaultdict(float)
        for term, weight in weights.items():
            for position in islice(self.postings[term], _MAX_POSTINGS):
                totals[position] += weight
        best = heapq.nlargest(_CANDIDATES, sorted(totals), key=totals.__getitem__)
        held = {at: [term for term in weights if self.contains(at, term)] for at in best}
        while held:
            gains = {at: sum(map(weights.__getitem__, own)) for at, own in held.items()}
            position = max(gains, key=gains.__getitem__)
            if not gains[position]:
                return
            yield position
            for term in held.pop(position):
                weights[term] *= keep

    def closest(self, claim: str, size: int) -> set[int]:
        """The passages that cover a claim's words, in about `size` characters at most.

        Those most like the claim come too, since one of them may hold the true name or number.
        Sources that fit are given whole.
        """
        if self._size <= size:
            return set(range(len(self.passages)))
        most_alike = list(islice(self.ranked(claim), _MAX_ALIKE))
        return self._within((*most_alike[:1], *self.ranked(claim, keep=0), *most_alike), size)

    def broad(self, claim: str, size: int) -> set[int]:
        """About `size` characters: the passages most like a claim, then those around them."""
        ranked = list(self.ranked(claim, keep=0.3))
        everything = range(len(self.passages))
        nearby = [at + step for step in (1, -1, 2, -2) for at in ranked if at + step in everything]
        return self._within((*ranked, *nearby, *everything[: size // 20]), size)

    def share_seen(self, claim: str, chosen: set[int]) -> float:
        """The share of the occurrences of a claim's words that fall in the chosen passages.

        If it is low, the model may doubt the claim only because it was shown the wrong passages.
        """
        weights = {
            each: self._weight(each) for each in content_stems(claim) if each in self.postings
        }
        seen = sum(
            weight * sum(self.contains(at, each) for at in chosen) / len(self.postings[each])
            for each, weight in weights.items()
        )
        return seen / sum(weights.values()) if weights else 1.0

    def text_of(self, positions: Iterable[int]) -> str:
        """These passages in their order, each run of them under its heading."""
        parts, heading = [], ""
        for position in sorted(positions):
            passage = self.passages[position]
            if passage.heading and passage.heading != heading:
                parts.append(f"{passage.heading}:")
            heading = passage.heading
            parts.append(passage.text if passage.text[-1] in ".!?。" else f"{passage.text}.")
        return " ".join(parts)

    @cached_property
    def _size(self) -> int:
        return sum(len(passage.text) for passage in self.passages)

    def _weight(self, term: IndexKey) -> float:
        rarity = math.log(1 + len(self.passages) / len(self.postings[term]))
        return rarity if isinstance(term, str) else rarity * _PAIR_WEIGHT

    def _within(self, order: Iterable[int], size: int) -> set[int]:
        chosen: set[int] = set()
        for position in order:
            for added in ({position, *self._antecedents(position)} - chosen, {position} - chosen):
                length = sum(len(self.passages[at].text) for at in added)
                if length <= size or not chosen:
                    chosen |= added
                    size -= length
                    break
        return chosen

    def _antecedents(self, position: int) -> Iterator[int]:
        """The passages before, as far back as the one that says what "it" is."""
        section = self.passages[position].section
        for at in range(position, max(position - 2, 0), -1):
            if self.passages[at - 1].section != section:
                return
            if not starts_with_pronoun(self.passages[at].text):
                return
            yield at - 1


def _passages_in(data: list[object]) -> Iterator[Passage]:
    section = 0  # Sections of prose count upwards. A record's section is its number, negated.
    for field in fields_in(data):
        if field.name and is_credential(field.name.replace(" ", "_")):
            continue
        value = field.value or ""
        if not field.is_prose and len(value) <= MAX_SENTENCE_LENGTH:
            yield Passage(field.sentence, -field.record, field.owner, field)
            continue
        named = f"{field.owner} {field.subject} {'' if field.is_text else field.name}"
        label = " ".join(dict.fromkeys(named.split()))
        section += 1
        for sentence in sentences_in(value):
            section += sentence.kind == "heading"
            text = with_dates_spelled(f"{sentence.lead_in} {sentence.text}".lstrip())
            if sentence.kind not in ("heading", "lead_in") or len(text.split()) > 3:
                yield Passage(text, section, sentence.heading or label)


def _joined_pairs(words: list[str]) -> list[str]:
    """The field "take_out" is written "takeout" too."""
    return [first + second for first, second in pairwise(words) if len(first) < 6]


def _comparable(text: str) -> str:
    """Signs stay, since "$5" is not "€5" and a question is not its answer."""
    return "".join(text.lower().split()).rstrip(".!")
