"""Tells whether a figure that is in no source was calculated from figures that are.

Sums of arbitrary numbers can reach any value, so operands must be related to the figure: stated
near it, or part of a record that the text names. And a set of results counts only where it is
sparse, so that a wrong figure seldom lands on one by chance.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import accumulate, chain, combinations, product
from math import ceil, floor
from typing import Any, NamedTuple

from ._text.figures import Figure, number_from_text
from ._text.words import NUMBER_WORDS, lazy

_CHANCE = Decimal("0.05")  # The share of the values near a figure that a set of results may cover.
_FACTORS = range(2, 6)
_MAX_COUNT = 20
_MAX_OPERANDS = 16
_MAX_RELATED = 8
_MAX_FIGURES = 200
_MAX_FAILURES = 25  # Each is slow to rule out, and the text has failed by then.
_MAX_DEPTH = 20

_NAME_FIELDS = ("name", "title", "product", "merchant", "description", "type")
_CODE = lazy(r"(?=.*[A-Z_])(?=.*\d|[A-Z]{5})(?!.*\d:\d)[\w#-]{4,40}|\d{6,20}")
_WORD = lazy(r"[\w#-]++")
_COUNT_WORDS = {word: value for word, value in NUMBER_WORDS.items() if 2 <= value <= 10}
_COUNT_WORDS |= {"both": 2, "twice": 2, "double": 2}
_NOT_AN_AMOUNT = lazy(r"(?i)seats?|stock|(?<![a-z])(?:id|zip|year|count|quantity|qty|number)s?$")
_LISTED = lazy(r"[\s*•-]*+(?:\d\d?\. )?[^:.]{1,40}:[\s*]*+[$€£¥]?\Z")
_WORKED_OUT = lazy(
    r"(?i)total|sum\b|differ|remain|balance|refund|extra|addition|combined|altogether|in all"
    r"|\bdue\b|owe|sav(?:e|ing)|charge|pa(?:y|id)|left|\bnet\b|cost|fee|card|insurance|[=×+]"
)
TOTAL_WORDS = (
    r"total|\bsum\b|differ|remain|refund|extra|addition|combined|altogether|in all|\bboth\b"
    r"|comes to"
)
_TOTAL = lazy(rf"(?i){TOTAL_WORDS}")
_DURATION = lazy(r"(?i)[ -]?(?:h\b|hours?|hrs?|min)")


class SourceRecord(NamedTuple):
    """An object in a source's data.

    Attributes:
        codes: The codes among its own values, and those of the objects that it lists.
        noun: The last word of its name, in lower case: "kettle" for an "Electric Kettle".
        amounts: Its numbers, with those of the objects directly in it.
        totals: The sum of each field over the objects that it lists.
        counts: The lengths of its lists.
    """

    codes: frozenset[str]
    noun: str
    amounts: list[Decimal]
    totals: list[Decimal]
    counts: list[int]
    is_list: bool

    def is_named_by(self, words: set[str]) -> bool:
        """A list, such as the legs of a journey, is named only by all of its codes."""
        return not self.codes.isdisjoint(words) and (not self.is_list or self.codes <= words)


def records_in(data: Any, depth: int = 0) -> Iterator[SourceRecord]:
    """Every object and list in some data."""
    if not isinstance(data, dict | list) or depth > _MAX_DEPTH:
        return
    parts = list(data.values()) if isinstance(data, dict) else data
    groups = [part for part in parts if isinstance(part, dict | list)]
    # A list in an object belongs to that object: the flights of a booking.
    lists = [data, *groups] if isinstance(data, dict) else [data]
    items = [list(each.values()) if isinstance(each, dict) else each for each in lists]
    named = [parts, *(item.values() for each in items for item in each if isinstance(item, dict))]
    # The values of an object are like items of a list only if all of them are objects.
    is_uniform = isinstance(data, list) or len(groups) in (0, len(parts))
    name = isinstance(data, dict) and next(filter(None, map(data.get, _NAME_FIELDS)), None)
    yield SourceRecord(
        frozenset(v for each in named for v in each if isinstance(v, str) and _CODE.fullmatch(v)),
        name.lower().rpartition(" ")[2] if isinstance(name, str) else "",
        [amount for _, amount in _amounts_of(data)] if isinstance(data, dict) else [],
        [total for each in items[not is_uniform :] for total in _totals_of(each)],
        [len(each) for each in items[isinstance(data, dict) :]],
        isinstance(data, list),
    )
    for group in groups:
        yield from records_in(group, depth + 1)


def _amounts_of(item: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Decimal]]:
    if isinstance(item, str) and len(item) < 16 and (item[:1].isdigit() or item[:1] in "$€£"):
        item = number_from_text(item.lstrip("$€£"))
    if isinstance(item, dict) and depth < 2:
        for key, part in item.items():
            if not _NOT_AN_AMOUNT.search(key):
                yield from _amounts_of(part, f"{name}.{key}", depth + 1)
    elif type(item) in (int, float) and 0 < abs(item) < 10**15:
        yield name, abs(Decimal(str(item)))


def _totals_of(items: list[Any]) -> list[Decimal]:
    """Each field's sum, also times the quantities, and for each kind of item apart."""
    if len(items) < 2 and not (items and isinstance(items[0], dict)):
        return []
    fields: dict[tuple[str, str], list[Decimal]] = defaultdict(list)
    for item in items:
        details = item if isinstance(item, dict) else {}
        kind = details.get("type") or details.get("source") or details.get("kind")
        quantity = details.get("quantity") or details.get("qty")
        for name, amount in _amounts_of(item):
            fields[name, ""].append(amount)
            if isinstance(kind, str):
                fields[name, kind].append(amount)
            if type(quantity) is int:
                fields[name, "*"].append(amount * quantity)
    return [sum(amounts, Decimal()) for amounts in fields.values()]


class Arithmetic:
    """Explains the figures of one text as results of other figures.

    Args:
        text: The text, after any earlier messages whose amounts it may build on.
        figures: Its figures.
        numbers: All the numbers of the sources, in order.
        records: The records of the sources.
    """

    def __init__(
        self,
        text: str,
        figures: Sequence[Figure],
        numbers: Sequence[Decimal],
        records: Sequence[SourceRecord],
    ) -> None:
        self._text, self._figures, self._numbers = text, figures, numbers
        words = set(_WORD.findall(text))
        self._named = [record for record in records if record.is_named_by(words)]
        nouns = {word.lower().removesuffix("s") for word in words}
        self._mentioned = [r for r in records if r.noun and r.noun.removesuffix("s") in nouns]
        self._rates = {_value(f) for f in figures if text.startswith("%", f.end)}
        self._totals = {total for record in records for total in record.totals}
        self._lengths = {count for record in records for count in record.counts}
        stated = (_value(figure) for figure in figures if figure.kind == "number")
        self._counts = {int(n) for n in stated if 1 < n <= _MAX_COUNT and n == int(n)}
        self._counts.update(_COUNT_WORDS[w] for w in map(str.lower, words) if w in _COUNT_WORDS)

    def unexplained(self, missing: Sequence[Figure]) -> list[Figure]:
        """Those of the missing figures that are not worked out from the others or the sources."""
        starts = {figure.start for figure in missing}
        known = [f for f in self._figures if f.start not in starts and _value(f)]
        worked_out: set[Decimal] = set()
        for _ in range(2):  # A total may come before its parts.
            failures = 0
            for figure in [f for f in missing if _value(f)][:_MAX_FIGURES]:
                place = bisect_left(known, figure.start, key=lambda each: each.start)
                if _value(figure) in worked_out or self._follows(figure, known, place):
                    known.insert(place, figure)
                    worked_out.add(_value(figure))
                    starts.remove(figure.start)
                elif (failures := failures + 1) == _MAX_FAILURES:
                    break
            before, missing = missing, [f for f in missing if f.start in starts]
            if len(before) == len(missing):
                break
        return list(missing)

    def _follows(self, figure: Figure, known: list[Figure], place: int) -> bool:
        value = _value(figure)
        line = self._text[max(figure.start - 120, 0) : figure.start].rpartition("\n")[2]
        rest = self._text[figure.end : figure.end + 60].partition("\n")[0]
        is_announced = bool(_WORKED_OUT.search(f"{line} {rest}"))
        if figure.kind == "number" and _DURATION.match(rest) and value in self._durations():
            return True
        if figure.kind == "number" and value <= _MAX_COUNT:
            return self._is_count(value, is_announced)
        totals = {total for record in self._named for total in record.totals}
        if _is_significant(value, totals):
            return True
        has_few = len(self._numbers) <= _MAX_OPERANDS
        if _LISTED.match(line) and not (is_announced or has_few):
            return False  # As in "Price: $121", which is presented as copied, not calculated.
        before, after = (
            [_value(f) for f in part if figure.kind in ("number", f.kind)][:_MAX_OPERANDS]
            for part in (known[max(place - 60, 0) : place][::-1], known[place : place + 60])
        )
        # Among many numbers, one that is not stated nearby needs the text to call it a total.
        reaches_far = has_few or _TOTAL.search(f"{line} {rest}")
        results = self._results(before, after, totals, reaches_far=bool(reaches_far))
        if value % 1:
            results = chain(results, self._results_in_cents(before, after, totals))
        return any(_is_significant(value, each) for each in results)

    def _results(
        self, before: list[Decimal], after: list[Decimal], totals: set[Decimal], reaches_far: bool
    ) -> Iterator[set[Decimal]]:
        """Sets of results, from the operands that are most closely related to the least."""
        for side in (before, after):
            yield {total for skip in range(3) for total in accumulate(side[skip : skip + 8])}
        nearest = list(dict.fromkeys([*before[:2], *after[:2], *before[2:], *after[2:]]))
        counts = self._counts.union(*(record.counts for record in self._named)) - {0, 1}
        for size in (2, 4, 8):
            yield _sums_and_differences(nearest[:size])
        yield _multiples([*nearest[:4], *accumulate(before[:4])], counts)
        yield _percentages(nearest[:4], self._rates)
        if not reaches_far:
            return
        yield self._totals
        yield _multiples(totals, counts)
        yield _multiples(nearest[:2], self._counts or _FACTORS)
        named = {amount for record in self._named for amount in record.amounts}
        yield _multiples(named, self._counts or counts)
        if len(totals) <= _MAX_OPERANDS:
            changes = _sums_and_differences([*nearest[:2], *totals, sum(before[:2], Decimal())])
            yield changes
            yield _multiples(changes, counts)
        if len(named) <= _MAX_OPERANDS:
            yield _sums_and_differences([*nearest[:1], *named])
        if len(few := self._numbers) <= _MAX_OPERANDS:
            yield _sums_and_differences([*nearest[:2], *few]) | {sum(few, Decimal())}
            yield _multiples(few, _FACTORS)
            yield _multiples(few, [*counts, *(n for n in few if n <= _MAX_COUNT)])
        # A stated charge for each person or item: "$50 times the number of passengers".
        yield _multiples([n for n in self._numbers if n <= 500 and not n % 10], self._counts)

    def _results_in_cents(
        self, before: list[Decimal], after: list[Decimal], totals: set[Decimal]
    ) -> Iterator[set[Decimal]]:
        """Cents seldom agree by chance, so these sets take more operands, and from further away."""
        stated = [*before[:4], *after[:2]]
        named = [a for record in (*self._mentioned, *self._named) for a in record.amounts]
        related = list(dict.fromkeys([*stated, *named, *totals]))[:_MAX_RELATED]
        for size in (2, 3, 4):
            yield _signed_sums(related, size)
        yield _signed_sums(related[:6], 6)  # Three items, each exchanged for another.
        others = self._numbers[:_MAX_FIGURES]
        for operand in related[:4]:
            yield {abs(operand + sign * other) for other in others for sign in (1, -1)}

    def _is_count(self, value: Decimal, is_announced: bool) -> bool:
        """Small numbers are too close together to rule out chance, so this test is looser."""
        if value in self._lengths:
            return True
        stated = [Decimal(count) for count in self._counts - {value}]
        if value in _sums_and_differences(stated) | _multiples(stated, stated):
            return True
        small = self._numbers[: bisect_left(self._numbers, 2 * _MAX_COUNT)][:_MAX_FIGURES]
        is_related = is_announced or len(self._numbers) <= 4
        return is_related and value in _multiples(small, _FACTORS) | _sums_and_differences(small)

    def _durations(self) -> set[int]:
        """The hours and the minutes between the times of the text."""
        times = [f.readings[0][0] for f in self._figures if f.kind == "time"][-_MAX_OPERANDS:]
        gaps = {(60 * (b[0] - a[0]) + b[1] - a[1]) % 1440 for a, b in combinations(times, 2)}
        return {part for gap in gaps for part in (gap, *divmod(gap, 60))}


def _value(figure: Figure) -> Decimal:
    """A number's value by its first reading, or 0 for any other figure."""
    value = figure.readings[0][-1]
    return value if isinstance(value, Decimal) else Decimal()


def _sums_and_differences(operands: Iterable[Decimal]) -> set[Decimal]:
    return {result for a, b in combinations(operands, 2) for result in (a + b, abs(a - b))}


def _signed_sums(operands: Sequence[Decimal], size: int) -> set[Decimal]:
    """The results of adding or subtracting any `size` of the operands."""
    return {
        abs(sum(rest, first))
        for first, *others in combinations(operands, size)
        for rest in product(*((other, -other) for other in others))
    }


def _percentages(operands: Iterable[Decimal], rates: Collection[Decimal]) -> set[Decimal]:
    """A tax, a fee or a discount, and the amount with it or without it, to the cent."""
    factors = [factor for rate in rates for factor in (rate, 1 + rate, 1 - rate)]
    cents = (100 * result for result in _multiples(operands, factors))
    return {Decimal(rounded(each)) / 100 for each in cents for rounded in (floor, ceil)}


def _multiples(operands: Iterable[Decimal], factors: Collection[int | Decimal]) -> set[Decimal]:
    return {operand * factor for operand in operands for factor in factors}


def _is_significant(value: Decimal, results: set[Decimal]) -> bool:
    """Whether a value is among the results, and they are too sparse near it to be by chance."""
    if value not in results:
        return False
    reach = max(value / 2, Decimal(50))
    gaps = (abs(result - value) for result in results)
    # Twice as many are allowed with cents, since a wrong figure must match those too.
    allowed = 2 * reach * _CHANCE * (2 if value % 1 else 1)
    return sum(gap <= reach and gap == int(gap) for gap in gaps) <= allowed
