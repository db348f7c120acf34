"""Recognises an English refusal by how the answer opens."""

from ._unicode import FOLDED, lazy

_DECLINES = lazy(r"\bi (?:cannot|can't|won't|am unable to) (?:help|assist|provide|answer)")


def refusal_in(text: str) -> bool:
    return _DECLINES.search(FOLDED.of(text[:400])) is not None
