"""Checks that compare an output with a reference, exactly or by likeness."""

import json
from collections.abc import Callable, Sequence
from decimal import Decimal
from enum import Enum
from typing import Any

from .._base import (
    RubricError,
    delaying_forks,
    fields_of,
    require_fraction,
    to_plain,
)
from .._scoring import Check, Outcome, Unscorable
from ._arguments import (
    as_list,
    as_text,
    known,
    quoted,
    require_some,
)
from ._catalogue import Ref, factory
from ._detectors.terms import dotted, form_for, may_be_dotless
from ._text import Form, answer_of, parsed_json, prose_of

# Edit distance costs the product of the two lengths.
_MOST_COMPARISONS = 10**10


@factory
def equals(value: Any, *, ignore_case: bool = True) -> Check:
    """The output is this value, apart from white space around a text.

    Args:
        value: A text, a number or a structure. JSON text equals the structure that it spells out.
        ignore_case: Whether upper and lower case count as the same.

    Raises:
        RubricError: An argument is not valid.
    """
    return _among([known(value)], ignore_case, "must be exactly")


@factory
def one_of(values: Sequence[str | float | bool | Ref] | Ref, *, ignore_case: bool = True) -> Check:
    """The output is one of these values, apart from white space around a text.

    Args:
        values: The values that pass.
        ignore_case: Whether upper and lower case count as the same.

    Raises:
        RubricError: An argument is not valid.
    """
    if isinstance(values, str):
        raise RubricError('values must be a list, such as ["yes", "no"]')
    allowed = list(values) if isinstance(values, dict) else as_list(values)
    require_some("values", allowed)
    return _among(allowed, ignore_case, "must be, with nothing added, one of")


@factory
def fuzzy_contains(
    keyword: str | Ref, threshold: float = 0.8, *, ignore_case: bool = True
) -> Check:
    """Some stretch of the text is at least `threshold` alike to the keyword.

    Args:
        keyword: The word or phrase to look for.
        threshold: The likeness that is needed, from 0 to 1.
        ignore_case: Whether upper and lower case count as the same.

    Raises:
        RubricError: An argument is not valid.
    """
    with delaying_forks():
        from rapidfuzz import fuzz

    cutoff = round(100 * require_fraction("threshold", threshold), 6) - 1e-6
    form = form_for(ignore_case)
    written = as_text("keyword", keyword)
    squeezed = _squeezer(written, form)
    wanted = squeezed(written)
    absent = Outcome(False, f"mention {quoted([written])}")

    def check(output: object, context: object) -> bool | Outcome:
        text = squeezed(prose_of(output))
        _require_comparable(len(text) * len(wanted) ** 2 // 16)
        # partial_ratio looks for the shorter in the longer, so "o" would contain "Oslo".
        compare = fuzz.partial_ratio if len(text) > len(wanted) else fuzz.ratio
        return compare(wanted, text, score_cutoff=max(cutoff, 0)) >= cutoff or absent

    return check


@factory
def similar_to(text: str | Ref, *, ignore_case: bool = True) -> Check:
    """Scores from 0 to 1 how few characters must be added or removed to reach this text.

    Args:
        text: The text to compare with. JSON is compared without its layout and key order.
        ignore_case: Whether upper and lower case count as the same.

    Raises:
        RubricError: An argument is not valid.
    """
    with delaying_forks():
        from rapidfuzz.distance import Indel
        from rapidfuzz.process import extractOne

    form = form_for(ignore_case)
    structure = _structure_in(known(text))
    is_data = structure is not None
    written = _as_json(structure) if is_data else as_text("text", text)
    squeezed = _squeezer(written, form)
    reference = squeezed(written)

    def check(output: object, context: object) -> bool | Outcome:
        data = _structure_in(output) if is_data else None
        given = squeezed(answer_of(output) if data is None else _as_json(data))
        _require_comparable(len(given) * len(reference))
        # This indexes the shorter text. A direct call indexes the longer, and outgrows the cache.
        shorter, longer = sorted((reference, given), key=len)
        _, share, _ = extractOne(shorter, [longer], scorer=Indel.normalized_similarity)
        return share == 1 or Outcome(
            share, f"{int(share * 100)}% alike; keep closer to {quoted([written])}"
        )

    return check


def _among(values: list[Any], ignore_case: bool, demand: str) -> Check:
    form = form_for(ignore_case)
    plain = [_comparable(value) for value in values]
    written = [str(value) for value in plain if isinstance(value, str | int | float)]
    texts = {form.of(text).strip() for text in written}
    dotless = {dotted(form.of(text)).strip() for text in written if may_be_dotless(text, form)}
    structures = [data for data in map(_structure_in, plain) if data is not None]
    others = [value for value in plain if not isinstance(value, str)] + structures
    differs = Outcome(False, f"{demand} {quoted(plain, limit=100)}")

    def check(output: object, context: object) -> bool | Outcome:
        if not others or isinstance(output := _comparable(output), str):
            text = form.of(answer_of(output)).strip()
            if text in texts or (dotless and dotted(text) in dotless):
                return True
            return bool(structures and _structure_in(output) in structures) or differs
        is_bool = isinstance(output, bool)  # To Python, True equals 1.
        return any(output == v and isinstance(v, bool) == is_bool for v in others) or differs

    return check


def _structure_in(value: object) -> Any:
    """The plain data of a structure or of its JSON text, as in a table's cell; else `None`."""
    if isinstance(value, str):
        return parsed_json(answer_of(value))
    is_structure = isinstance(value, list | tuple) or fields_of(value) is not None
    return to_plain(value) if is_structure else None


def _as_json(data: object) -> str:
    return json.dumps(data, ensure_ascii=False, sort_keys=True)


def _comparable(value: object) -> Any:
    value = value.value if isinstance(value, Enum) else value
    return float(value) if isinstance(value, Decimal) else to_plain(value)


def _squeezer(reference: str, form: Form) -> Callable[[str], str]:
    """A function that prepares a text for a comparison with `reference`."""
    if may_be_dotless(reference, form):
        return lambda text: " ".join(dotted(form.of(text)).split())
    return lambda text: " ".join(form.of(text).split())


def _require_comparable(comparisons: int) -> None:
    if comparisons > _MOST_COMPARISONS:
        raise Unscorable("the two texts are too long to compare; compare a part, with field=")
