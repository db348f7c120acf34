"""Checks that the numbers, dates, times and codes of an output are in its sources."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

from .._base.errors import counted
from .._scoring.criterion import Check, Outcome
from ._arithmetic import Arithmetic, SourceRecord, records_in
from ._factory import as_keys, factory, failure, look_up, quoted
from ._text.figures import (
    MONTHS,
    NUMERAL,
    Figure,
    Value,
    code_key,
    figures_in,
    spelled_values,
    stated_powers,
)
from ._text.markdown import blank_references
from ._text.outputs import Excerpt, answer_excerpt, source_data, source_values, values_in
from ._text.words import FUNCTION_WORDS, PLAIN, Span, lazy

_SHORT, _MAX_CACHED_LENGTH = 4000, 200_000
_EARLIER_MESSAGES = 6
_ANOTHER_DAY = lazy(
    r"(?:next|following|previous|one) day|day (?:after|before|later|earlier)|tomorrow|yesterday"
    r"|\d\+1\b"
)
_DIGIT = lazy(r"\d")
_MAY_HOLD_FIGURE = lazy(r"[\d@]|[A-Z]{5}|\.[A-Za-z]{2}")
_DIGITS = lazy(r"\d++")
_LETTER_BEFORE = lazy(r"[A-Za-z][_-]?\Z")
_DIALLED = lazy(r"\d(?:[ ().-]{0,2}\d){6,20}")
_ID_FIELD = lazy(r"(?i:(?:^|[_ -])(?:ids?|code|ref|reference|sku|pnr))$|[a-z]Ids?$")
_MONEY_FIELD = lazy(r"(?i)amount|price|total|cost|fee|refund|balance")

_BETWEEN = r"(?:[\s*_`\"':=#(]|\b(?:is|was)\b){1,9}\Z"
_ID_LABEL = lazy(
    r"(?i)(?:(?<![a-z])(?:ids?|code|ref|reference|pnr|sku|locator)"
    rf"|(?:[a-z]\s(?<!phone\s)(?:number|no\.))){_BETWEEN}|(?<![\w#&])#\Z"
)
_ID_NOUN = lazy(
    r"(?i)(?<![a-z])(?:order|booking|reservation|confirmation|ticket|invoice|flight|account|item"
    rf"|case|card|certificate|voucher|tracking|transaction|policy|claim|customer|user)s?"
    rf"(?: (?-i:[A-Z]{{2,3}}))?{_BETWEEN}"
)
_LAST_DIGITS = lazy(
    r"(?i)(?:\bend(?:ing|s)(?: in| with)?|last (?:four|4)(?: digits)?|[*x•.]{3}-?)[\s*:]{0,4}\Z"
)
_LETTER_AND_NUMBER = lazy(r"[A-Z]\d\d")
_ABBREVIATED_AMOUNT = lazy(r"\d+[KMBT]")
_NOUN_BEFORE = lazy(r"([a-z]{3,}+)[ :*]{1,4}\Z")
_NOUN_AND_TOKEN = lazy(r"(?<![a-z])([a-z]{3,}+)[ :*\0]{1,4}(?=[a-z]{0,2}\d)([a-z\d]{2,3})\b")
_UNPRONOUNCEABLE = lazy(r"[^AEIOUY]{4}|Q[^U]|[JVX][^AEIOUYCPT]|^[^AEIOUYS][^AEIOUYHLRWS]|[JQV]$")
_COUNTED = lazy(r"[.,]\d|%| ?(?!(?:is|was|has|and|or|to|for|on|in|from|with|will)\b)[a-z]+s\b")
# Where a bare number may be a day or an hour: "the 20th", "5/20", "from 9 to 5".
_DAY_OR_HOUR_BEFORE = lazy(r"(?i)(?:\b(?:at|from|to|until|till|by|on|the|and|between) |\d[/-])\Z")
_DAY_OR_HOUR_AFTER = lazy(r"(?:st|nd|rd|th)\b|[/-]\d")
_WORD_AFTER = lazy(r"%|[ -]?(?!(?:to|and|or|on|in|until|of)\b)[a-z]")

_PAIR = lazy(r"(\d\d?)-(\d\d?)(?!\d)")
# How far, as a multiple of a round figure, the true amount may lie.
_HEDGES = {
    **dict.fromkeys(("more than", "over"), ("1", "1.25")),
    **dict.fromkeys(("nearly", "almost"), ("0.9", "1")),
    **dict.fromkeys(("about", "around", "roughly", "approximately"), ("0.95", "1.05")),
}
_HEDGE = lazy(rf"(?ai)\b({'|'.join(_HEDGES)}) [$£€]? ?\Z")
_ROUND = lazy(r"[1-9]00|[1-9]\d00+")


@factory
def numbers_grounded(key: str | Sequence[str], arithmetic: bool = False) -> Check:
    """Every number, date and time in the output is under this context key, or one of these keys.

    Args:
        key: A context key, a path such as `"results.search"`, or a list of them.
        arithmetic: Whether a sum, a difference or a small multiple of related amounts counts.
    """
    keys = as_keys(key)

    def missing_in(text: str, values: list[Any], context: Mapping[str, Any]) -> list[Figure]:
        if not _DIGIT.search(text):
            return []
        return KnownFigures(values, arithmetic).missing(text, context)

    return _grounding(keys, "number", missing_in)


@factory
def ids_grounded(keys: str | Sequence[str]) -> Check:
    """Every code in the output, such as an order id, an email address or a link, is in the sources.

    Args:
        keys: A context key, a path such as `"results.search"`, or a list of them.
    """
    return _grounding(
        as_keys(keys), "code", lambda text, values, _: KnownFigures(values).missing_codes(text)
    )


def ungrounded(missing: list[str], noun: str, keys: list[str], spans: list[Span]) -> Outcome:
    """The failure that lists what an output states and its sources lack."""
    missing = list(dict.fromkeys(missing))
    count = f"{counted(len(missing), noun)} not found in {', '.join(keys)}"
    return failure(f"{count}: {quoted(missing)}; use only those given there", count, spans=spans)


def _grounding(
    keys: list[str],
    noun: str,
    missing_in: Callable[[str, list[Any], Mapping[str, Any]], list[Figure]],
) -> Check:
    def check(output: object, context: Mapping[str, Any]) -> bool | Outcome:
        if isinstance(output, str):
            excerpt = answer_excerpt(output)
        else:
            excerpt = Excerpt("\n".join(map(_labelled, values_in(output))), None)
        text = PLAIN.of(excerpt.text)
        figures = missing_in(text, [look_up(context, key) for key in keys], context)
        spans = [(figure.start, figure.end) for figure in figures]
        missing = [text[start:end] for start, end in spans]
        return not missing or ungrounded(missing, noun, keys, excerpt.locate(spans, PLAIN))

    return check


def _labelled(field: tuple[str, str]) -> str:
    """A field's value as text, labelled as an id or an amount if the field's name says so."""
    name, value = field
    if _ID_FIELD.search(name):
        return f"id: {value}"
    return f"total: ${value}" if _MONEY_FIELD.search(name) and value[:1].isdigit() else f": {value}"


# A `part` is a number that is not an amount, such as a year or the 10 of "top-10". `digits` are the
# runs of digits in codes, and a `shape` is a code's pattern of letters and digits.
_KINDS = ("number", "part", "date", "time", "code", "digits", "shape")
_USUAL_SPELLING = {"date": "-{0[1]:02}-{0[2]:02}", "time": "{0[0]:02}:{0[1]:02}"}


class _Source:
    """One document, message or tool result. It is read when its figures are first needed."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self.raw = value if isinstance(value, str) else ""
        self.contents: tuple[str, dict[str, set[Any]]] | None = None

    @property
    def text(self) -> str:
        return (self.contents or self._read())[0]

    @property
    def figures(self) -> dict[str, set[Any]]:
        return (self.contents or self._read())[1]

    @cached_property
    def records(self) -> list[SourceRecord]:
        return list(records_in(source_data([self._value])[0]))

    @cached_property
    def spelled(self) -> set[Value]:
        return set(spelled_values(self._without_numerals))

    @cached_property
    def powers(self) -> set[int]:
        return stated_powers(self._without_numerals)

    @cached_property
    def lower(self) -> str:
        return self.text.lower()

    @cached_property
    def labelled_shapes(self) -> set[tuple[str, str]]:
        """The shape of each short token with a digit, and the word or field name before it."""
        return {(noun, _shape(token)) for noun, token in _NOUN_AND_TOKEN.findall(self.lower)}

    def has_word(self, word: str) -> bool:
        whole = rf"(?<![a-z\d_])(?<!\d-){re.escape(word)}(?![a-z\d_]|-\d)"
        return word in self.lower and re.search(whole, self.lower) is not None

    def has_digits(self, digits: str, *, as_ending: bool) -> bool:
        """Whether the digits are a number or part of a code, or else may end a longer number."""
        if digits in self.figures["digits"]:
            return True
        if not digits.startswith("0") and Decimal(digits) in self.figures["number"]:
            return True
        runs = self._digit_runs if as_ending else ()
        return any(run.endswith(digits) or run == digits[1:] for run in runs) or self.has_word(
            digits
        )

    @cached_property
    def _digit_runs(self) -> set[str]:
        """Long numbers without their spaces and hyphens, and the digits of codes."""
        dialled = {"".join(_DIGITS.findall(run)) for run in _DIALLED.findall(self.text)}
        long = {f"{n:f}" for n in self.figures["number"] if isinstance(n, Decimal) and n > 9999}
        return dialled | long | self.figures["digits"]

    @cached_property
    def _without_numerals(self) -> str:
        """Their magnitudes go too, since "4 million" does not say "a million"."""
        return NUMERAL.sub("\0", self.text).lower()

    def _read(self) -> tuple[str, dict[str, set[Any]]]:
        parts = dict.fromkeys(source_values([self._value]))
        text = PLAIN.of("\0".join(part for part in parts if isinstance(part, str)))
        figures = _figures_by_kind(text)
        numbers = (Decimal(str(part)) for part in parts if not isinstance(part, str))
        figures["number"].update(number.copy_abs() for number in numbers if number.is_finite())
        # A tool's floating-point arithmetic leaves noise, as in 54.040000000000006.
        small = [n for n in figures["number"] if isinstance(n, Decimal) and n < 10**9]
        figures["number"].update(round(number, 7) for number in small if number % 1)
        self.contents = text, figures
        return self.contents


def _figures_by_kind(text: str) -> dict[str, set[Any]]:
    found: dict[str, set[Any]] = {kind: set() for kind in _KINDS}

    def note_possible_code(token: re.Match[str]) -> bool:
        if not token[0].isdigit():
            found["code"].add(code_key(token[0]))
        found["shape"].add(_shape(token[0]))
        return False

    # Most lines and values hold no figure, and are quicker to drop than to read.
    text = "\0".join(filter(_MAY_HOLD_FIGURE.search, text.replace("\n", "\0").split("\0")))
    for figure in figures_in(text, note_possible_code):
        kind: str = "number" if figure.kind == "amount" else figure.kind
        start, written = figure.start, text[figure.start : figure.end]
        if figure.kind == "number" and _LETTER_BEFORE.search(text, max(start - 2, 0), start):
            kind = "part"
        found[kind].update(value for way in figure.readings for value in way)
        if kind == "code":
            found["digits"].update(_DIGITS.findall(written))  # "ORD-1042" is also "order 1042".
            if "." in written:  # The host of a link is known with it.
                found["code"].add(code_key(written.rpartition("@")[2]).partition("/")[0])
            else:
                found["shape"].update((_shape(written), _shape(written, roughly=True)))
    found["part"].update(Decimal(year) for year, _, _ in found["date"] if year)
    return found


# Two caches, so that long sources cannot make either large.
_short_source = lru_cache(maxsize=1024)(_Source)
_long_source = lru_cache(maxsize=32)(_Source)


def _sources_in(values: Iterable[Any]) -> Iterator[_Source]:
    """Every turn of a conversation brings the same sources again, so each is read only once."""
    for value in values:
        for part in value if isinstance(value, list | tuple) and len(value) < 400 else [value]:
            try:
                text = json.dumps(part) if isinstance(part, dict | list) else part
            except (TypeError, ValueError, RecursionError):
                text = None
            if not isinstance(text, str) or len(text) > _MAX_CACHED_LENGTH:
                yield _Source(part)
            else:
                yield (_short_source if len(text) <= _SHORT else _long_source)(text)


class KnownFigures:
    """The figures of some sources, read once, against which any number of texts can be checked.

    Args:
        values: Texts, data, messages or documents, or lists of them.
        arithmetic: Whether a sum, a difference or a small multiple of related amounts is known.
    """

    def __init__(self, values: Iterable[Any], arithmetic: bool = False) -> None:
        self._sources = list(_sources_in(values))
        self._arithmetic = arithmetic

    def missing(self, text: str, context: Mapping[str, Any] | None = None) -> list[Figure]:
        """The numbers, dates, times and codes with digits that a plain text has and no source.

        Arithmetic may build on the `messages` and the `tool_history` of the context.
        """
        figures, missing = self._read(text)
        if not (missing and self._arithmetic):
            return missing
        context = context or {}
        missing = [f for f in missing if not self._is_worked_out_date(f, text, context)]
        missing = self._unexplained(text, figures, missing)
        # An amount may have been worked out in an earlier answer, and be repeated in this one.
        if any(f.kind == "amount" for f in missing) and (earlier := _recent_text(context)):
            whole = f"{earlier}\n{text}"
            left = self._unexplained(whole, *self._read(whole))
            starts = {figure.start - len(earlier) - 1 for figure in left}
            return [f for f in missing if f.start in starts or f.kind != "amount"]
        return missing

    def missing_codes(self, text: str) -> list[Figure]:
        """The codes of a text in the plain form that the sources lack."""
        figures = figures_in(text, self._is_code)
        return [f for f in figures if f.kind == "code" and not self._has_code(f, text)]

    def _likeliest_first(self, hint: str) -> Iterator[_Source]:
        """Parsing is slow, so parsed sources come first, and then those that contain the hint."""
        unread = []
        for source in self._sources:
            if source.contents:
                yield source
            else:
                unread.append(source)
        upper = hint.upper()
        yield from sorted(
            unread, key=lambda s: (hint not in s.raw and upper not in s.raw, len(s.raw))
        )

    def _knows(self, kind: str, value: Any) -> bool:
        hint = _USUAL_SPELLING.get(kind, "{}").format(value)
        return any(value in source.figures[kind] for source in self._likeliest_first(hint))

    def _knows_a_reading(self, kind: str, figure: Figure) -> bool:
        return any(all(self._knows(kind, value) for value in way) for way in figure.readings)

    def _all(self, kind: str) -> set[Any]:
        return set().union(*(source.figures[kind] for source in self._sources))

    def _read(self, text: str) -> tuple[list[Figure], list[Figure]]:
        """The figures of a text, and those of them that no source states."""
        figures = [
            figure
            for figure in figures_in(blank_references(text), self._is_code_with_digits)
            if figure.kind != "code" or _is_numbered(text[figure.start : figure.end])
        ]
        verdicts: dict[tuple[str, ...], bool] = {}
        missing = []
        for figure in figures:  # A figure that recurs in the same words is looked up once.
            _, start, end, _ = figure
            setting = text[max(start - 30, 0) : start], text[start:end], text[end : end + 24]
            if setting not in verdicts:
                verdicts[setting] = self._has(figure, text)
            if not verdicts[setting]:
                missing.append(figure)
        return figures, missing

    def _unexplained(self, text: str, figures: list[Figure], missing: list[Figure]) -> list[Figure]:
        if not any(figure.kind in ("number", "amount") for figure in missing):
            return missing
        return Arithmetic(text, figures, self._amounts, self._records).unexplained(missing)

    def _is_worked_out_date(self, figure: Figure, text: str, context: Mapping[str, Any]) -> bool:
        """Whether it is the day that a tool was asked about, or a "next day" of a known one."""
        if figure.kind != "date":
            return False
        asked = KnownFigures(past_arguments(context))
        if any(
            asked._years_by_day.keys() >= {day[1:] for day in way} and asked._has(figure, text)
            for way in figure.readings
        ):
            return True
        if not any(map(_ANOTHER_DAY.search, [text, *(source.lower for source in self._sources)])):
            return False
        return any(map(self._has_date, _neighbours(*figure.readings[0][0])))

    def _is_code(self, token: re.Match[str]) -> bool:
        """Whether an ambiguous token is meant as a code, and not as a word, a name or a number."""
        word, text, start = token[0], token.string, token.start()
        before = text[max(start - 40, 0) : start]
        if word.replace("-", "").isdigit():
            return _is_numeric_code(token, before)
        if word.isalpha():
            return self._is_letter_code(word, before)
        if _ID_LABEL.search(before) or _ID_NOUN.search(before):
            return True
        if self._resembles_a_code(word):
            return True
        # A short token is more often a name, such as "Q3" or "MP3", so its shape is not enough.
        is_distinctive = len(word) > 3 or _LETTER_AND_NUMBER.fullmatch(word)
        if is_distinctive or before.lower().endswith(("seat ", "gate ")):
            return self._knows("shape", _shape(word))
        return self._is_labelled_as_in_sources(word, before)

    def _is_labelled_as_in_sources(self, word: str, before: str) -> bool:
        """Whether a source has the same noun before the same shape: "bay C4" for "bay C5"."""
        noun = _NOUN_BEFORE.search(before.lower())
        if noun is None or noun[1] in FUNCTION_WORDS or _ABBREVIATED_AMOUNT.fullmatch(word):
            return False
        shape = _shape(word.lower())
        return any((noun[1], shape) in source.labelled_shapes for source in self._sources)

    def _is_letter_code(self, word: str, before: str) -> bool:
        is_named = _ID_NOUN.search(before)
        if _UNPRONOUNCEABLE.search(word) and (
            is_named or (len(word) > 5 and self._resembles_a_code(word))
        ):
            return True
        if word.endswith(("ED", "ING")) or before[-12:].isupper():
            return False  # "Booking CONFIRMED", or text in capitals.
        if _ID_LABEL.search(before) or (is_named and self._resembles_a_code(word)):
            return True
        return any(_differs_by_one(word.lower(), code) for code in self._codes)

    def _resembles_a_code(self, word: str) -> bool:
        return self._knows("shape", _shape(word, roughly=True))

    def _is_code_with_digits(self, token: re.Match[str]) -> bool:
        word = token[0]
        if word.replace("-", "").isdigit() or word.isalpha():
            return False
        return self._knows("code", code_key(word)) or self._is_code(token)

    def _has(self, figure: Figure, text: str) -> bool:
        match figure.kind:
            case "code":
                return self._has_code(figure, text)
            case "date":
                return any(all(map(self._has_date, way)) for way in figure.readings)
            case "time":
                return any(all(map(self._has_time, way)) for way in figure.readings)
        if self._knows_a_reading("number", figure):
            return True
        if figure.kind == "number" and self._is_part(figure, text):
            return True
        is_restated = any(map(self._restated.issuperset, figure.readings))
        return (is_restated and not _is_score(figure, text)) or self._is_rounded(figure, text)

    def _has_code(self, figure: Figure, text: str) -> bool:
        code, key = text[figure.start : figure.end], figure.readings[0][0]
        if not code.isdigit() and self._knows("code", key):
            return True
        if "." in key or "@" in key:
            return False
        if (digits := code.replace("-", "")).isdigit():
            return self._has_digits(digits, text[max(figure.start - 30, 0) : figure.start])
        if key == key.lower() and self._has_word(key):
            return True
        # Codes that a hyphen joins, as in "HAT017-HAT018".
        parts = [code_key(part) for part in code.split("-")]
        is_known = (
            self._has_word(part) if part.isalpha() else len(part) > 4 and self._knows("code", part)
            for part in parts
        )
        return len(parts) > 1 and all(is_known)

    def _has_digits(self, digits: str, before: str) -> bool:
        as_ending = len(digits) > 6 or _LAST_DIGITS.search(before) is not None
        return any(s.has_digits(digits, as_ending=as_ending) for s in self._likeliest_first(digits))

    def _has_word(self, word: str) -> bool:
        return any(source.has_word(word) for source in self._likeliest_first(word))

    def _has_date(self, stated: tuple[int | None, int, int]) -> bool:
        year, month, day = stated
        if self._knows("date", stated):
            return True
        years = self._years_by_day.get((month, day), set())
        has_year = year is None or self._knows("part", year) or self._knows("number", year)
        if years:
            return year is None or (None in years and has_year)
        # The sources may give it in pieces: "the 20th", "5/20", "from 3 to 5 in May".
        pieces = rf"(?<![\d/])(?:{day}(?:st|nd|rd|th)|0?{month}/0?{day}|0?{day}[/.]0?{month})(?!\d)"
        if any(re.search(pieces, source.lower) for source in self._sources):
            return has_year
        if any(known[0] == month for known in self._years_by_day):
            return False
        is_named = any(self._has_word(name) for name in MONTHS if MONTHS[name] == month)
        return has_year and day in self._restated and (is_named or self._knows("number", month))

    def _has_time(self, time: tuple[int, int, int]) -> bool:
        hour, minute, second = time
        if self._knows("time", time) or (not second and (hour, minute) in self._minutes):
            return True
        if not (minute or hour % 12) and self._has_word("noon" if hour else "midnight"):
            return True
        # Sources with no times may have "at seven", or a ratio that only looks like a time.
        has_hour = not self._restated.isdisjoint([hour, hour % 12 or 12])
        return not self._minutes and has_hour and (not minute or minute in self._restated)

    def _is_part(self, figure: Figure, text: str) -> bool:
        """Whether a number is a part of a known code, date or time, and is used as one."""
        written = text[figure.start : figure.end]
        before = text[max(figure.start - 30, 0) : figure.start]
        if self._knows_a_reading("part", figure):
            return True
        if not written.isdigit():
            return False
        if (_announces_id(before) or len(written) > 4) and self._has_digits(written, before):
            return True
        word = "".join(before.split()[-1:]).lstrip("*(")
        if word and any(code_key(word + joint + written) in self._codes for joint in ("", "-")):
            return True
        is_day_or_hour = _DAY_OR_HOUR_AFTER.match(text, figure.end) or (
            _DAY_OR_HOUR_BEFORE.search(before) and not _WORD_AFTER.match(text, figure.end)
        )
        return bool(is_day_or_hour) and len(written) < 3 and int(written) in self._days_and_hours

    def _is_rounded(self, figure: Figure, text: str) -> bool:
        """Whether it is an approximation, such as "more than 100", of an amount in the sources."""
        if (hedge := _HEDGE.search(text, max(figure.start - 20, 0), figure.start)) is None:
            return False
        low, high = map(Decimal, _HEDGES[hedge[1].lower()])
        for value, *others in figure.readings:
            if isinstance(value, Decimal) and not others and _ROUND.fullmatch(f"{value:f}"):
                nearest = bisect_left(self._amounts, value * low)
                if nearest < len(self._amounts) and self._amounts[nearest] <= value * high:
                    return True
        return False

    @cached_property
    def _codes(self) -> set[str]:
        return self._all("code")

    @cached_property
    def _amounts(self) -> list[Decimal]:
        return sorted(value for value in self._all("number") if isinstance(value, Decimal))

    @cached_property
    def _records(self) -> list[SourceRecord]:
        return [record for source in self._sources for record in source.records]

    @cached_property
    def _restated(self) -> set[Any]:
        """The numbers, with those that are spelled out or under a heading such as "in millions"."""
        powers = {power for source in self._sources for power in source.powers}
        scaled = {value.scaleb(power) for power in powers for value in self._amounts}
        return self._all("number").union(scaled, *(source.spelled for source in self._sources))

    @cached_property
    def _years_by_day(self) -> dict[tuple[int, int], set[int | None]]:
        years: dict[tuple[int, int], set[int | None]] = {}
        for year, month, day in self._all("date"):
            years.setdefault((month, day), set()).add(year)
        return years

    @cached_property
    def _minutes(self) -> set[tuple[int, int]]:
        return {time[:2] for time in self._all("time")}

    @cached_property
    def _days_and_hours(self) -> set[int]:
        hours = {each for hour, _ in self._minutes for each in (hour, hour % 12 or 12)}
        return hours.union(*self._years_by_day)


def past_arguments(context: Mapping[str, Any]) -> list[Any]:
    """The arguments of each tool call that ran."""
    history = context.get("tool_history")
    calls = history if isinstance(history, list) else []
    return [c.get("args") for c in calls if isinstance(c, Mapping) and c.get("status") == "ran"]


def _recent_text(context: Mapping[str, Any]) -> str:
    messages = context.get("messages")
    recent = messages[-8 * _EARLIER_MESSAGES :] if isinstance(messages, list) else []
    answers = (
        m.get("content") for m in recent if isinstance(m, Mapping) and m.get("role") == "assistant"
    )
    texts = [text[-4000:] for text in answers if isinstance(text, str) and _DIGIT.search(text)]
    return PLAIN.of("\n".join(texts[-_EARLIER_MESSAGES:]))


def _neighbours(year: int | None, month: int, day: int) -> Iterator[tuple[int | None, int, int]]:
    first = date(year or 2000, month, 1)
    for other in (first + timedelta(day - 2), first + timedelta(day)):
        yield year and other.year, other.month, other.day


def _shape(code: str, *, roughly: bool = False) -> str:
    """ "AB-12" has the shape "AA-99". A rough shape also treats capitals and digits as alike."""
    if roughly:
        return (
            "X" * len(code) if len(code) > 4 and code.isalnum() and code.isupper() else "?" + code
        )
    return code.translate(_SHAPES)


_SHAPES = str.maketrans(
    "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz", "9" * 10 + "A" * 26 + "a" * 26
)


def _differs_by_one(one: str, other: str) -> bool:
    return len(one) == len(other) and sum(map(str.__ne__, one, other)) == 1


def _is_numbered(code: str) -> bool:
    """Links and email addresses are left to `ids_grounded`."""
    return "." not in code and bool(_DIGIT.search(code))


def _is_numeric_code(token: re.Match[str], before: str) -> bool:
    digits, text = token[0], token.string
    if _COUNTED.match(text, token.end()) or before.endswith((*"$€£¥", ".", ",")):
        return False
    if "-" in digits:  # As in "112-4455667-8899001", and unlike a range.
        return digits.count("-") > 1 and len(digits) > 9
    if _announces_id(before):
        return len(digits) > 2
    return len(digits) > 6 and not digits.endswith("000")


def _announces_id(before: str) -> bool:
    return any(cue.search(before) for cue in (_ID_LABEL, _ID_NOUN, _LAST_DIGITS))


def _is_score(figure: Figure, text: str) -> bool:
    """As in "3-1", which a stray "three" does not support. A range such as "3-5" rises."""
    pair = _PAIR.match(text, figure.start)
    return pair is not None and int(pair[1]) > int(pair[2])
