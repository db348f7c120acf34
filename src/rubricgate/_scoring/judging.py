"""The protocol between a rubric and its judge."""

import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from .criterion import Criterion
from .errors import Unscorable, is_number
from .modes import Mode
from .result import JudgeUsage

DEFAULT_TIMEOUT = 60.0
_GRACE = 0.5  # Lets a judge that keeps its own time report what it has.


@dataclass(frozen=True)
class JudgeRequest:
    """What a judge is asked: the output, the shared context and the `Anchored` criteria."""

    output: Any
    context: Mapping[str, Any]
    criteria: tuple[Criterion, ...]


Answer: TypeAlias = Mapping[str, tuple[float, str]]
JudgeFunction: TypeAlias = Callable[[JudgeRequest], Answer | Awaitable[Answer]]


class Verdicts(dict[str, tuple[float, str]]):
    """A judge's answer, with what it cost and how far its samples disagreed."""

    def __init__(self, answer: Answer, usage: JudgeUsage, spread: Mapping[str, float]) -> None:
        super().__init__(answer)
        self.usage = usage
        self.spread = spread


async def ask(judge: JudgeFunction, request: JudgeRequest, mode: Mode) -> Verdicts:
    """Call a judge, for no longer than its `timeout` attribute or the default."""
    stated = getattr(judge, "timeout", None)
    timeout = stated if is_number(stated) else DEFAULT_TIMEOUT
    started = time.monotonic()
    try:
        answer = await mode.call(judge, request, timeout=timeout + _GRACE)
    except TimeoutError:
        raise Unscorable(f"the judge timed out; its timeout is {timeout:g} seconds") from None
    if isinstance(answer, Verdicts):
        return answer
    if not isinstance(answer, Mapping):
        raise Unscorable(
            f"the judge returned {type(answer).__name__}; return {{name: (level, rationale)}}"
        )
    return Verdicts(answer, JudgeUsage(time.monotonic() - started), {})
