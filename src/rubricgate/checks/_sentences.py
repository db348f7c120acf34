"""Counts the sentences of Markdown prose."""

from collections.abc import Iterator

from ._outputs import without_code
from ._unicode import encodable, lazy

# A list item ends a sentence even without a full stop.
_BREAK = lazy(r"(?m)\n[^\S\n]*+\n|^#{1,6} .*|^[ \t]*+[-*+•][ \t]")
_ITEM_NUMBER = lazy(r"[\s*]*+\d{1,3}[.)]++[\s*]*+")
_LETTER = lazy(r"[^\W_]")
# The splitter takes quadratic time on unclosed quotes, so it is given bounded pieces.
_PIECE = 1500


def count_sentences(text: str) -> int:
    blocks = _BREAK.split(encodable(without_code(text)))
    parts = [part for block in blocks for part in _split(block) if _LETTER.search(part)]
    # As the last part, "42." is an answer and not the number of an item.
    return sum(not _ITEM_NUMBER.fullmatch(part) for part in parts[:-1]) + bool(parts)


def _split(block: str) -> Iterator[str]:
    from sentencex import segment  # type: ignore[import-untyped]

    unfinished = ""
    for start in range(0, len(block), _PIECE):
        piece = unfinished[-_PIECE // 3 :] + block[start : start + _PIECE]
        *finished, unfinished = segment("en", piece) or [""]
        yield from finished
    yield unfinished
