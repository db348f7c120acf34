"""Counts sentences."""

from ._outputs import without_code
from ._unicode import encodable, lazy

_LETTER = lazy(r"[^\W_]")


def count_sentences(text: str) -> int:
    from sentencex import segment

    return sum(1 for part in segment("en", encodable(without_code(text))) if _LETTER.search(part))
