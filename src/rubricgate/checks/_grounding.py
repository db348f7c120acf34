"""Checks that what an output states is also in its sources."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._base import counted
from .._scoring import Check, Outcome, Unscorable
from ._arguments import as_keys, quoted
from ._catalogue import factory, failure, look_up
from ._detectors.numbers import ungrounded_numbers
from ._detectors.quotations import QuotedSources, quotations_in
from ._text import (
    PLAIN,
    Passage,
    Place,
    answer_of,
    lazy,
    passages_in,
    source_texts,
    source_values,
    text_of,
)

_DIGIT = lazy(r"\d")
# Each quotation is sought in the whole of the sources.
_MOST_COMPARISONS = 2 * 10**9


@factory
def numbers_grounded(key: str | Sequence[str]) -> Check:
    """Every number in the text is also under this context key, or under one of these keys.

    Args:
        key: A context key, a path such as `"order.total"`, or a list of them.

    Raises:
        RubricError: An argument is not valid.
    """
    keys = as_keys(key)

    def check(output: object, context: Mapping[str, Any]) -> bool | Outcome:
        answer = answer_of(output)
        values = [look_up(context, key) for key in keys]
        passage = Passage(answer, len(text_of(output)) - len(answer))
        text = PLAIN.of(passage.text)
        if not (
            _DIGIT.search(text) and (places := ungrounded_numbers(text, source_values(values)))
        ):
            return True
        missing = [text[start:end] for start, end in places]
        return _ungrounded(missing, "number", keys, passage.locate(places, PLAIN))

    return check


@factory
def quotes_grounded(key: str | Sequence[str]) -> Check:
    """Every quotation in the text is, word for word, under this context key or one of these.

    Args:
        key: A context key, a path such as `"order.total"`, or a list of them.

    Raises:
        RubricError: An argument is not valid.
    """
    keys = as_keys(key)

    def check(output: object, context: Mapping[str, Any]) -> bool | Outcome:
        values = [look_up(context, key) for key in keys]
        found = [
            (passage, places)
            for passage in passages_in(text_of(output))
            if (places := quotations_in(passage.text))
        ]
        if not found:
            return True
        quotations = dict.fromkeys(
            p.text[start:end] for p, places in found for start, end in places
        )
        sources = QuotedSources(source_texts(values))
        if len(quotations) * len(sources) > _MOST_COMPARISONS:
            raise Unscorable("there are too many quotations to look up in sources of this size")
        if not (missing := dict.fromkeys(each for each in quotations if each not in sources)):
            return True
        spans: list[Place] = []
        for passage, places in found:
            spans += passage.locate([(a, b) for a, b in places if passage.text[a:b] in missing])
        return _ungrounded(list(missing), "quotation", keys, spans)

    return check


def _ungrounded(missing: list[str], noun: str, keys: list[str], spans: list[Place]) -> Outcome:
    missing = list(dict.fromkeys(missing))
    count = f"{counted(len(missing), noun)} not found in {', '.join(keys)}"
    return failure(f"{count}: {quoted(missing)}; use only those given there", count, spans=spans)
