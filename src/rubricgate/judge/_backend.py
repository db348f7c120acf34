"""What the judge needs from a framework."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from ._question import Question

SAMPLING = ("temperature", "top_p", "top_k", "seed", "thinking", "reasoning", "reasoning_effort")
"""The settings that can move a verdict. Listed, so that no key or URL reaches a fingerprint."""


class Reply(NamedTuple):
    content: str | Mapping[str, Any]
    model: str
    input_tokens: int
    output_tokens: int


class Backend(Protocol):
    async def ask(self, question: Question, timeout: float) -> Reply:
        """Make one request."""

    def retry_after(self, error: BaseException) -> float | None:
        """The least seconds to wait before asking again; `None` if that would be of no use."""
