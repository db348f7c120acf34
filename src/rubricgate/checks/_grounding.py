"""Checks that what an output states is also in its sources."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .._scoring.context import shared
from .._scoring.criterion import Check, Outcome
from .._scoring.errors import Unscorable
from ._arguments import as_list, counted, quoted, require_some
from ._catalogue import Ref, factory, failure, look_up
from ._detectors.numbers import numbers_missing
from ._reading import FOLDED, IDEOGRAPHS, lazy, strings_in, text_of, without_code

# A straight quote right after a digit is an inch mark.
_QUOTATION = lazy(
    r"“([^“”]++)”|„([^„“”]++)[“”]|«([^«»]++)»|「([^「」]++)」|(?<![0-9])\"([^\"\n]*+)\""
    r"|(?<!\w)‘((?>(?:[^‘’\n]|’(?=\w))+))’|(?m:^ {0,3}> ?([^\n\"“]++)$)"
)
_OMISSION = lazy(r"\.\.\.|…|\[[^\[\]]{0,80}\]")
_WORD = lazy(rf"[{IDEOGRAPHS}]|(?:[^\W_{IDEOGRAPHS}]|[\u0300-\u036f])+")
# Each quotation is sought in the whole of the sources.
_MOST_COMPARISONS = 2 * 10**9


@factory
def numbers_grounded(key: str | Sequence[str]) -> Check:
    """Every number in the text is also under this context key, or under one of these keys."""
    keys = _as_keys(key)

    def check(output: object, context: Mapping[str, Any]) -> bool | Outcome:
        missing = numbers_missing(text_of(output), _sources(context, keys))
        return not missing or _ungrounded(missing, "number", keys)

    return check


@factory
def quotes_grounded(key: str | Sequence[str]) -> Check:
    """Every quotation in the text is, word for word, under this context key or one of these."""
    keys = _as_keys(key)

    def check(output: object, context: Mapping[str, Any]) -> bool | Outcome:
        sources = _sources(context, keys)
        if not (quotations := dict.fromkeys(_quotations(text_of(output)))):
            return True
        source = "\0".join(map(_words, sources))
        if len(quotations) * len(source) > _MOST_COMPARISONS:
            raise Unscorable("there are too many quotations to look up in sources of this size")
        missing = [quotation for quotation in quotations if not _is_quoted(quotation, source)]
        return not missing or _ungrounded(missing, "quotation", keys)

    return check


def _as_keys(key: object) -> list[str]:
    """A `Ref` names a key too, so it means the same here as its key does."""
    keys = [Ref(name).key for name in as_list(key.key if isinstance(key, Ref) else key)]
    require_some("key", keys)
    return keys


def _sources(context: Mapping[str, Any], keys: list[str]) -> list[str]:
    values = [look_up(context, key) for key in keys]
    if all(isinstance(value, str) for value in values):
        return values
    # Reduces messages and documents to what they say: a token count grounds nothing.
    return strings_in(shared({"": values}, [""]))


def _ungrounded(missing: list[str], noun: str, keys: list[str]) -> Outcome:
    count = f"{counted(len(missing), noun)} not found in {', '.join(keys)}"
    return failure(f"{count}: {quoted(missing)}; use only those given there", count)


def _quotations(text: str) -> Iterator[str]:
    for found in _QUOTATION.finditer(without_code(text)):
        yield found[found.lastindex or 0]


def _words(text: str) -> str:
    return f" {' '.join(_WORD.findall(FOLDED.of(text)))} "


def _is_quoted(quotation: str, source: str) -> bool:
    """Whether its parts, around any omissions and [insertions], are in the source in order."""
    position = 0
    for part in map(_words, _OMISSION.split(quotation)):
        if not part.isspace():
            if (position := source.find(part, position)) < 0:
                return False
            position += len(part) - 1
    return True
