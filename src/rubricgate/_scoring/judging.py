"""The protocol between a rubric and its judge."""

import math
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from .._base.concurrency import Mode
from .._base.errors import Unscorable, is_number
from .criterion import Criterion
from .result import JudgeUsage

DEFAULT_TIMEOUT = 60.0
_GRACE = 0.5  # Lets a judge that enforces its own timeout report the error itself.


@dataclass(frozen=True)
class JudgeRequest:
    """What a judge is asked.

    Attributes:
        output: The output to grade.
        context: A plain copy of the context keys that the rubric shares.
        criteria: The `Anchored` criteria that need a level.
    """

    output: Any
    context: Mapping[str, Any]
    criteria: tuple[Criterion, ...]


Answer: TypeAlias = Mapping[str, tuple[float, str]]
JudgeFunction: TypeAlias = Callable[[JudgeRequest], Answer | Awaitable[Answer]]


@dataclass(frozen=True)
class AskJudge:
    """What a check with `uses_judge = True` returns when its mark depends on the rubric's judge.

    Attributes:
        request: Sent as it is, so it holds only what the judge may see.
        conclude: Gets a level and a rationale for every criterion of the request, and
            returns what a check may return, another `AskJudge` included.
    """

    request: JudgeRequest
    conclude: Callable[[Answer], object]

    def then(self, finish: Callable[[Any], object]) -> "AskJudge":
        """The same questions, with `finish` applied to the mark that they lead to."""

        def conclude(answer: Answer) -> object:
            mark = self.conclude(answer)
            return mark.then(finish) if isinstance(mark, AskJudge) else finish(mark)

        return AskJudge(self.request, conclude)


class Verdicts(dict[str, tuple[float, str]]):
    """A judge's answer, with what it cost and how far its samples disagreed."""

    def __init__(self, answer: Answer, usage: JudgeUsage, spread: Mapping[str, float]) -> None:
        super().__init__(answer)
        self.usage = usage
        self.spread = spread


class NoVerdict(Unscorable):
    """A judge gave no verdict, though its requests may have cost something."""

    def __init__(self, reason: str, usage: JudgeUsage | None = None) -> None:
        super().__init__(reason)
        self.usage = usage


class KeepsOwnTimeout:
    """Marks a judge that applies its `timeout` itself, leaving out the time spent in its queue."""


async def ask(
    judge: JudgeFunction, request: JudgeRequest, mode: Mode, time_left: float | None = None
) -> Verdicts:
    """Call a judge, for no longer than its `timeout` attribute or the default.

    Raises:
        TimeoutError: `time_left`, the seconds until the gate's deadline, ran out.
        Unscorable: The judge timed out, or returned no mapping.
    """
    stated = getattr(judge, "timeout", None)
    timeout = stated if is_number(stated) else DEFAULT_TIMEOUT
    started = time.monotonic()
    own_limit = math.inf if isinstance(judge, KeepsOwnTimeout) else timeout + _GRACE
    limit = min(own_limit, math.inf if time_left is None else time_left)
    try:
        answer = await mode.call(judge, request, timeout=None if limit == math.inf else limit)
    except TimeoutError:
        if limit < own_limit:
            raise
        raise Unscorable(f"the judge timed out; its timeout is {timeout:g} seconds") from None
    if isinstance(answer, Verdicts):
        return answer
    if not isinstance(answer, Mapping):
        raise Unscorable(
            f"the judge returned {type(answer).__name__}; return {{name: (level, rationale)}}"
        )
    return Verdicts(answer, JudgeUsage(time.monotonic() - started), {})
