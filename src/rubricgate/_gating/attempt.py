"""One try at an answer, and the stages at which a gate can score one."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from .._scoring import RubricResult
from .usage import Usage

Stage: TypeAlias = Literal["output", "input", "tool_call", "tool_result"]


@dataclass(frozen=True)
class Attempt:
    """One try at an answer.

    Attributes:
        number: Its place in the call, counted from 1.
        output: What was returned. `result.response` is the part of it that was scored.
        result: How it scored.
        seconds: The time taken to produce and score it.
        error: The name of the exception, if the try raised.
        usage: The tokens that the answer took, if the reply states them.
        from_fallback: It was made by a `Fallback(using=, then=)`.
        response_id: The provider's id of the reply, if the reply states it.
    """

    number: int
    output: Any = field(repr=False)
    result: RubricResult
    seconds: float = 0.0
    error: str | None = None
    usage: Usage | None = field(default=None, repr=False)
    from_fallback: bool = field(default=False, repr=False)
    response_id: str | None = field(default=None, repr=False)
