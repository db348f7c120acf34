"""Finds the answer inside what an SDK or a framework returned, without importing either."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..usage import Usage
from .shapes import TOOL_TURN, answer_in

__all__ = ["TOOL_TURN", "Reply", "answer_in", "read_reply"]


class Reply(NamedTuple):
    """What a gate needs of a returned value."""

    answer: Any
    finish_reason: str | None = None
    usage: Usage | None = None
    raw: Any = None


def read_reply(returned: Any, extract: Callable[[Any], Any] | None = None) -> Reply:
    """Read a returned value or a held stream. Raises `Unscorable` if it holds no answer."""
    if isinstance(returned, str) and hasattr(returned, "chunks"):
        return Reply(returned.answer(extract))  # type: ignore[attr-defined]
    return Reply(answer_in(returned) if extract is None else extract(returned))
