"""Counts sentences."""

from ._outputs import without_code
from ._unicode import encodable, lazy

_LETTER = lazy(r"[^\W_]")
_HEADING = lazy(r"(?m)^#{1,6} .*")
_MARKER = lazy(r"(?m)^[ \t]*+[-*+•][ \t]")
_INLINE_MARKER = lazy(r"[\s*]*+\d{1,3}[.)]++[\s*]*+")


def count_sentences(text: str) -> int:
    from sentencex import segment

    # A list item ends a sentence even without a full stop; its marker is not one.
    prose = _MARKER.sub("\n\n", _HEADING.sub("", encodable(without_code(text))))
    parts = [part for part in segment("en", prose) if _LETTER.search(part)]
    return sum(1 for part in parts[:-1] if not _INLINE_MARKER.fullmatch(part)) + bool(parts)
