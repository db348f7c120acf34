"""Compares each claim with the sources, and makes one calibrated mark for the whole answer.

Two logistic regressions give a claim's chance of being unsupported: one from its words alone, and
one from its words and the model's doubt. `benchmarks/fit_grounding.py` fits and prints them.
"""

import heapq
import math
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, groupby, islice, pairwise
from typing import NamedTuple

from ..._base.errors import counted
from ..._scoring.criterion import Outcome
from .._arithmetic import TOTAL_WORDS
from .._numbers_and_ids import KnownFigures
from .._text.figures import Figure
from .._text.words import FUNCTION_WORDS, NEGATIONS, PLAIN, lazy, stem, stems_in, words_in
from .claims import LINKING_STEMS, Claim, admits_not_knowing, without_greeting
from .evidence import WEEKDAYS, BooleanField, Evidence, Passage
from .worker import PASS_MARK, sigmoid

_HYPHENATED = lazy(r"\b(\w+)-(\w+)\b")
_CAPITALISED = lazy(r"(?<=[a-z,;] )[A-Z][a-z]{2,}(?: [A-Z][a-z]{2,})*")
_TITLED_NAME = lazy(r"\b(?:Dr|Mr|Mrs|Ms|Mx|Prof)\.? (?:[A-Z]\. )*([A-Z][a-z]+(?: [A-Z][a-z]+)?)")
_LABEL = lazy(r"^[^:.]{1,60}:")  # It is often in title case.
_NOT_NAMES = frozenset(
    stems_in("English Spanish French German Portuguese Chinese Celsius Fahrenheit")
)
_CLAUSE_END = lazy(
    r"(?i)[;.]\s|\b(?:but|however|although|though|while|whereas|yet|except)\b"
    r"|,? and (?=(?:it|they|the|there|is|are|has|have|does|do|offers?|provides?)\b)"
    r"|, (?=(?:it|they|the|there)\b)"
)
_MAY_HOLD_A_FIGURE = lazy(r"[\d@]|\w\.\w|[A-Z]{5}")
_CALCULATES = lazy(
    rf"(?i){TOTAL_WORDS}|balance|sav(?:e|ing)|\beach\b|\bfor (?:\d|two|three|all)|[=×+]"
)
_NO_FIGURES = KnownFigures([])
_YES_OR_NO_QUESTION = lazy(
    r"(?i)(?:^|[.,!?:] )(?:is|are|was|were|do|does|did|will|has|have|should|can(?! you))\b"
    r"|, (?:right|correct)\?"
)
_COUNT = lazy(r"\d (?!(?:percent|minute|hour|day|week|month|year)s?\b)[a-z]")
_TOP_OF_A_SCALE = lazy(r"(?: out of |(?<=\.\d)/)(?:5|10)(?:\.0)?\b")
_DAY = r"(?:mon|tues|wednes|thurs|fri|satur|sun)day"
_CLOCK = r"(\d\d?)(?::(\d\d))? ?(?:[ap]\.?m\.?)?"
_DAYS_OR_HOURS = lazy(
    rf"(?P<first>{_DAY})s?(?: ?(?:to|through|-|–) ?(?P<last>{_DAY}))?|(?P<some>weekday|weekend)"
    rf"|(?:seven|7) days a week|every ?day|daily|(?P<hours>{_CLOCK} ?(?:to|until|-|–) ?{_CLOCK})"
)
_HOURS = lazy(rf"{_CLOCK} ?(?:to|until|-|–) ?{_CLOCK}")
_OTHER_TIME = lazy(r"\d ?[ap]\.?m\b|\d:\d|midnight|noon|happy hour")
_EXCEPTION = lazy(r"\b(?:closed|except|not)\b")
_DENIED_AFTER = lazy(r"\b(?:(?:is|are|was|were) (?:\w+ )?(?:not|unavailable)|(?:no|false|none)$)\b")
_NAME_OR_IDIOM = lazy(r"\b[A-Z\d]\w* Street\b|\b[Ll]ots? of\b")
_REPEATS_THE_USER = lazy(
    r"(?i)\byou(?:'d| would|'ve| have)? (?:like|want|wish|said|mention|ask|request|prefer|cho)"
)


class Signals(NamedTuple):
    """What counts against a claim. Each is 0 for a claim that is copied from the sources.

    Attributes:
        new_share: The share of its content words that the sources lack.
        new_words: The logarithm of one more than their number.
        new_pairs: The share of its pairs of neighbouring words that the sources lack.
        scattered: The share of its content words that the sources have, but not in the closest
            passage or record.
        new_names: How many capitalised names the sources lack, up to two.
        new_number: Whether they lack one of its plain numbers or times.
        flipped: Whether it negates a word that the closest passage affirms, or the reverse.
        against_field: Whether it goes against a yes-or-no field, or fills in a null one.
        only_in_field: Whether no prose in the sources has the words of such a field.
        wrong_hours: Whether it gives a day of the week other times than that day's field does.
    """

    new_share: float = 0
    new_words: float = 0
    new_pairs: float = 0
    scattered: float = 0
    new_names: float = 0
    new_number: float = 0
    flipped: float = 0
    against_field: float = 0
    only_in_field: float = 0
    wrong_hours: float = 0

    @property
    def is_mostly_new(self) -> bool:
        return self.new_share > 0.6 and self.new_words > math.log1p(1)


class ClaimComparison(NamedTuple):
    """How a claim compares with the sources.

    Attributes:
        length: How many content words it has.
        verdict: Whether it is supported, where its words settle that.
        is_calculated: Whether it gives a sum that has been checked, which a model cannot do.
    """

    claim: Claim
    signals: Signals = Signals()
    length: int = 0
    verdict: bool | None = None
    is_calculated: bool = False


class Comparer:
    """Compares claims with one call's sources.

    Args:
        question: The user's last message.
        user_text: All the user's messages. They support no claim, but an answer may repeat
            their names, codes and dates, and the words of an open question.
    """

    def __init__(self, evidence: Evidence, question: str, user_text: str) -> None:
        self.evidence = evidence
        self._user_texts = [question, user_text]
        # The words of a yes-or-no question are exactly what the sources must support.
        self._asked = set() if _YES_OR_NO_QUESTION.search(question) else set(stems_in(question))
        self._user_stems = set(stems_in(" ".join(self._user_texts)))

    def compare(self, claims: Sequence[Claim]) -> list[ClaimComparison]:
        return list(map(self._compare, claims, self._new_figures(claims)))

    def _compare(self, claim: Claim, kinds: set[str]) -> ClaimComparison:
        figures = kinds - {"sum", "users_number"}
        if claim.text and not figures and self.evidence.has_verbatim(claim.standalone):
            return ClaimComparison(claim, verdict=True)
        if figures - ({"count", "number", "time"} if claim.text else {"count"}):
            return ClaimComparison(claim, verdict=False)
        if not claim.is_title and self._names_a_new_person(claim.quote):
            return ClaimComparison(claim, verdict=False)
        if not claim.text:
            return self._compare_small_talk(claim, has_new_number=bool(figures))
        if not (self.evidence.passages and claim.standalone):
            return ClaimComparison(claim, verdict=False)
        found = self._by_words(
            claim, has_new_number=bool(figures), has_users_number="users_number" in kinds
        )
        return found._replace(is_calculated="sum" in kinds or self._gives_a_result(claim.text))

    def _gives_a_result(self, text: str) -> bool:
        if not _CALCULATES.search(text):
            return False
        plain = PLAIN.of(text)
        return len(self.evidence.results.missing(plain)) < len(_NO_FIGURES.missing(plain))

    def _compare_small_talk(self, claim: Claim, *, has_new_number: bool) -> ClaimComparison:
        """Small talk counts as a claim if it has a new name or count, or is a new lead-in."""
        text = claim.standalone or claim.quote
        has_new_name = not (claim.is_title or admits_not_knowing(text)) and self._new_names(text)
        if has_new_number or has_new_name or claim.standalone:
            as_claim = claim._replace(text=text, standalone=text)
            found = self._by_words(as_claim, has_new_number=has_new_number)
            if has_new_number or has_new_name or found.signals.is_mostly_new:
                return found if self.evidence.passages else ClaimComparison(as_claim, verdict=False)
        return ClaimComparison(claim, verdict=True)

    def _by_words(
        self, claim: Claim, *, has_new_number: bool, has_users_number: bool = False
    ) -> ClaimComparison:
        postings = self.evidence.postings
        text = _HYPHENATED.sub(self._as_in_sources, claim.text)
        words = words_in(text)
        stems = list(map(stem, words))
        content = {stem(w) for w in words if w not in FUNCTION_WORDS and w not in NEGATIONS}
        content = {each for each in content if each in postings or not each[0].isdigit()}
        content = content - LINKING_STEMS or content
        known = {each for each in content if each in postings}
        new = content - known - self._asked
        pairs = set(pairwise(stems))
        closest = next(self.evidence.ranked(claim.standalone), None)
        if has_users_number and content <= known and closest is not None:
            has_new_number |= _swaps_a_number(words, self.evidence.passages[closest])
        fields = [each for each in self.evidence.boolean_fields if _contradicts(text, each)]
        length = max(len(content), 1)
        signals = Signals(
            new_share=len(new) / length,
            new_words=math.log1p(len(new)),
            new_pairs=sum(pair not in postings for pair in pairs) / max(len(pairs), 1),
            scattered=(len(known) - self._most_together(known, claim.standalone)) / length,
            new_names=min(self._new_names(text), 2),
            new_number=has_new_number,
            flipped=closest is not None and _is_flipped(claim, self.evidence.passages[closest]),
            against_field=bool(fields),
            only_in_field=any(not each.mentions for each in fields),
            wrong_hours=_has_wrong_hours(text, self.evidence.weekly_hours),
        )
        return ClaimComparison(claim, signals, length)

    def _as_in_sources(self, hyphenated: re.Match[str]) -> str:
        joined = hyphenated[1] + hyphenated[2]
        return joined if joined.lower() in self.evidence.words else hyphenated[0]

    def _most_together(self, stems: set[str], text: str) -> int:
        """The most of these stems that one sentence or one record holds."""
        passages, contains = self.evidence.passages, self.evidence.contains
        together: dict[int, set[str]] = {}
        for position in islice(self.evidence.ranked(text), 12):
            unit = passages[position].section if passages[position].field else position + 1
            together.setdefault(unit, set()).update(s for s in stems if contains(position, s))
        return max(map(len, together.values()), default=0)

    def _new_names(self, text: str) -> int:
        names = _CAPITALISED.findall(_LABEL.sub("", without_greeting(text)))
        return sum(map(self._is_new_name, names))

    def _names_a_new_person(self, text: str) -> bool:
        """Other new names are only a signal, since "California" may be inferred from "CA"."""
        names = _TITLED_NAME.findall(without_greeting(text))
        return any(map(self._is_new_name, names)) and not admits_not_knowing(text)

    def _is_new_name(self, name: str) -> bool:
        stems = set(stems_in(name)) - _NOT_NAMES - LINKING_STEMS - self._user_stems
        return any(each not in self.evidence.postings for each in stems)

    def _new_figures(self, claims: Sequence[Claim]) -> list[set[str]]:
        """For each claim, the kinds of its figures that no source states.

        The claims are read together, since a total may be the sum of amounts in the others.
        """
        lines = [PLAIN.of(claim.text if claim.is_bare else claim.quote) + "\n" for claim in claims]
        lines = [_TOP_OF_A_SCALE.sub("", line) for line in lines]
        text, ends = "".join(lines), list(accumulate(map(len, lines)))
        kinds: list[set[str]] = [set() for _ in claims]
        if not (
            _MAY_HOLD_A_FIGURE.search(text) and (missing := _missing(self.evidence.figures, text))
        ):
            return kinds
        not_from_user = {figure.start for figure in _missing(self._user_figures, text)}
        no_sums = {figure.start for figure in _missing(self.evidence.figures_with_sums, text)}
        for figure in missing:
            claim, kind = claims[at := bisect_right(ends, figure.start)], str(figure.kind)
            repeats = not claim.text or _REPEATS_THE_USER.search(claim.quote)
            if figure.start not in not_from_user and (
                repeats or not (claim.is_bare or kind == "amount")
            ):
                if kind == "number" and not repeats:
                    kinds[at].add("users_number")
                continue
            if figure.start not in no_sums:
                # With no word of a sum, it may be twice some figure by chance.
                kind = "sum" if _CALCULATES.search(claim.quote) else "number"
            is_count = kind == "number" and _COUNT.match(text, figure.start)
            kinds[at].add("count" if is_count else kind)
        return kinds

    @cached_property
    def _user_figures(self) -> KnownFigures:
        return KnownFigures(self._user_texts)


def _missing(known: KnownFigures, text: str) -> list[Figure]:
    return [*known.missing(text), *known.missing_codes(text)]


def _contradicts(text: str, field: BooleanField) -> bool:
    """Whether a clause affirms a field that is never true, or denies one that is never false."""
    wanted = set(map(stem, field.words))
    names = {*wanted, stem("".join(field.words))}
    for clause in _CLAUSE_END.split(text):
        # Neither "Main Street" nor "a lot of" names a field.
        words = words_in(_NAME_OR_IDIOM.sub(" ", clause))
        stems = set(map(stem, words))
        is_named = wanted <= stems or (field.words[1:] and "".join(field.words) in words)
        if is_named and not admits_not_knowing(text):
            named_at = next((at for at, word in enumerate(words) if stem(word) in names), 0)
            # A negation reaches forward, and back only as in "WiFi is not available".
            after = " ".join(words[named_at:])
            is_denied = not NEGATIONS.isdisjoint(words[:named_at]) or _DENIED_AFTER.search(after)
            if (not is_denied) not in field.values:
                return True
    return False


def _has_wrong_hours(text: str, week: Mapping[str, set[str]]) -> bool:
    """Pairs each run of days in a text with the hours beside it, and looks those days up."""
    if not week or _OTHER_TIME.search(_HOURS.sub("", text.lower())):
        return False
    main, *exception = _EXCEPTION.split(text.lower(), maxsplit=1)
    excepted = _days_in(list(_DAYS_OR_HOURS.finditer("".join(exception))))
    found = _DAYS_OR_HOURS.finditer(main)
    runs = [list(run) for _, run in groupby(found, key=lambda each: bool(each["hours"]))]
    if len(runs) == 1 and "open" in main:
        return not _days_in(runs[0]) - excepted <= week.keys()
    if len(runs) % 2:
        return False
    stated: dict[str, set[object]] = {}
    for pair in zip(runs[::2], runs[1::2], strict=False):
        hours, days = pair if pair[0][0]["hours"] else pair[::-1]
        # A later mention of a day overrides "every day".
        stated |= dict.fromkeys(_days_in(days) - excepted, _hours_in(hours[0][0]))
    return any(
        not hours <= _hours_in(" ".join(week.get(day, ())).lower()) for day, hours in stated.items()
    )


def _days_in(mentions: list[re.Match[str]]) -> set[str]:
    days: set[str] = set()
    for each in mentions:
        if each["first"]:
            first, last = map(WEEKDAYS.index, (each["first"], each["last"] or each["first"]))
            days.update((WEEKDAYS * 2)[first : first + (last - first) % 7 + 1])
        elif not each["hours"]:
            days.update(
                {"weekday": WEEKDAYS[:5], "weekend": WEEKDAYS[5:]}.get(each["some"], WEEKDAYS)
            )
    return days


def _hours_in(text: str) -> set[object]:
    """Each range of times, on a 12-hour clock."""
    return {
        (int(hour) % 12, int(minute or 0), int(last_hour) % 12, int(last_minute or 0))
        for hour, minute, last_hour, last_minute in _HOURS.findall(text)
    }


def _swaps_a_number(words: Sequence[str], passage: Passage) -> bool:
    """Whether a claim affirms a number in the place of the passage's: "take 60" for "take 30"."""
    ours, theirs = (
        {stem(word) for word, following in pairwise(each) if following[0].isdigit()}
        for each in (words, words_in(passage.text))
    )
    return NEGATIONS.isdisjoint(words) and not ours.isdisjoint(theirs)


def _is_flipped(claim: Claim, passage: Passage) -> bool:
    """Whether only one of two texts is negated, and it negates a word that they share."""
    ours, theirs = words_in(claim.text), words_in(passage.text)
    if NEGATIONS.isdisjoint(ours) == NEGATIONS.isdisjoint(theirs):
        return False
    if claim.is_bare or passage.field:  # `_contradicts` reads fields better.
        return claim.is_bare
    negated, plain = (theirs, ours) if NEGATIONS.isdisjoint(ours) else (ours, theirs)
    content = [word for word in negated if word not in FUNCTION_WORDS]
    affirmed = set(map(stem, plain))
    return any(
        word in NEGATIONS and stem(following) in affirmed for word, following in pairwise(content)
    )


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
_MAX_CLAIMS = 10
_RULED_OUT = 0.97  # The chance for a claim with an amount, date, code or person in no source.
_WORTH_THE_MODEL = 0.04
_STRONGEST_DOUBT = 8.0

# One plainly wrong claim fails a short answer.
_CLAIMS_OF_A_SHORT_ANSWER = 6
_WORDS_OF_A_PLAIN_CLAIM = 7
_CLEAR_DOUBT = 2.5
_MOSTLY_SEEN = 0.7
_PLAINLY_WRONG = 0.6

_COMFORTABLE_MARK = 0.65
_MAX_NAMED = 10


class Entailment(NamedTuple):
    """The entailment model's result for a claim.

    Attributes:
        doubt: Its log-odds that the evidence does not entail the claim.
        seen: How much of the relevant evidence it was shown; see `Evidence.share_seen`.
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
        """The worst claims, at least one, without which the answer would reach this mark."""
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
        named = ", ".join(f'"{claim.quote}"' for claim in faulty[:_MAX_NAMED])
        if len(faulty) > _MAX_NAMED:
            named += f" and {len(faulty) - _MAX_NAMED} more"
        verdict = "not supported" if mark < PASS_MARK else "least supported"
        summary = f"{counted(len(faulty), 'statement')} {verdict} by {', '.join(keys)}"
        advice = "; state only what is given there, or say that you do not know"
        reason = f"{summary}: {named}{advice if mark < PASS_MARK else ''}"
        spans = [claim.span for claim in faulty if claim.span]
        return Outcome(mark, reason, spans, summary=summary)

    def _all_supported(self, chances: Iterable[float]) -> float:
        return math.prod(1.0 - chance for chance in heapq.nlargest(self.combined, chances))


def estimate(
    comparisons: Sequence[ClaimComparison], readings: Mapping[str, Entailment] | None = None
) -> Assessment:
    """Assess an answer, with the model's reading of each claim that it has read."""
    count = count_unsettled(comparisons)
    read = [(each, (readings or {}).get(each.claim.standalone)) for each in comparisons]
    chances = [_chance(each, count, reading) for each, reading in read]
    least = [
        # What follows a bare "Yes" may say what it means.
        0.0 if each.claim.is_bare else min(chance, _chance(each, _MAX_CLAIMS, reading))
        for (each, reading), chance in zip(read, chances, strict=True)
    ]
    return Assessment([each.claim for each in comparisons], chances, least)


def claims_worth_the_model(comparisons: Sequence[ClaimComparison]) -> Iterator[str]:
    """The claims for the model to read. In a long answer, the least doubtful are skipped."""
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


def count_unsettled(comparisons: Sequence[ClaimComparison]) -> int:
    """Small talk and copied sentences do not count, so padding cannot dilute a false claim."""
    return sum(each.verdict is None for each in comparisons)


def features(
    comparison: ClaimComparison, count: int, reading: Entailment | None
) -> dict[str, float]:
    """The inputs of a regression, for one of `count` unsettled claims."""
    claims, length = math.log(min(count, _MAX_CLAIMS)), math.log(comparison.length)
    found = {"base": 1.0, **comparison.signals._asdict(), "claims": claims, "length": length}
    if reading:
        doubt = max(-_STRONGEST_DOUBT, min(reading.doubt, _STRONGEST_DOUBT))
        found["doubt"] = doubt * reading.seen**2
    return found


def _chance(comparison: ClaimComparison, count: int, reading: Entailment | None) -> float:
    if comparison.verdict is not None:
        return 0.0 if comparison.verdict else _RULED_OUT
    weights = WITH_MODEL if reading else BY_WORDS
    values = features(comparison, count, reading)
    chance = sigmoid(sum(weight * values[name] for name, weight in weights.items()))
    if count <= _CLAIMS_OF_A_SHORT_ANSWER and _is_plainly_wrong(comparison, reading):
        return max(chance, _PLAINLY_WRONG)
    return chance


def _is_plainly_wrong(comparison: ClaimComparison, reading: Entailment | None) -> bool:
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
