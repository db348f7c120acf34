"""Puts one question to every model and sample at once, and combines their answers."""

import asyncio
import contextvars
import statistics
import time
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any

from .._extras import needs_extra
from .._gating.scope import SCOPE, Scope
from .._scoring.errors import RubricError, Unscorable, is_number
from .._scoring.fingerprint import digest
from .._scoring.judging import DEFAULT_TIMEOUT, Answer, JudgeRequest, Verdicts
from .._scoring.result import JudgeUsage
from ._backend import Reply
from ._panelist import Panelist
from ._question import CRITERION, INSTRUCTIONS, MATERIAL, pose


@dataclass(frozen=True, eq=False, repr=False)
class Judge:
    """Scores all of a rubric's anchored criteria in one request to a model.

    Args:
        model: A pydantic-ai model or its name, a LangChain chat model, or a list of them (a
            panel). A name is resolved on first use.
        samples: How many times each model is asked. The median level counts, and more than half
            of all answers must be valid.
        timeout: Seconds for the whole verdict, retries included.
        retries: Further tries after a 429, a 5xx, a lost connection or an unreadable reply.
    """

    model: Any
    _: KW_ONLY
    samples: int = 1
    timeout: float = DEFAULT_TIMEOUT
    retries: int = 2
    _panel: tuple[Panelist, ...] = field(init=False)

    def __post_init__(self) -> None:
        for name, least in (("samples", 1), ("retries", 0)):
            if type(value := getattr(self, name)) is not int or value < least:
                raise RubricError(f"{name} must be a whole number, {least} or more, not {value!r}")
        if not is_number(self.timeout) or self.timeout <= 0:
            raise RubricError(f"timeout must be a number of seconds above 0, not {self.timeout!r}")
        if not self._models:
            raise RubricError("a panel needs at least one model")
        object.__setattr__(self, "_panel", tuple(map(Panelist, self._models)))
        self._require_extra()

    @property
    def _models(self) -> list[Any]:
        return list(self.model) if isinstance(self.model, list | tuple) else [self.model]

    def _require_extra(self) -> None:
        if any(isinstance(model, str) for model in self._models) and not find_spec("pydantic_ai"):
            with needs_extra("pydantic-ai"):
                raise ModuleNotFoundError(name="pydantic_ai")

    async def __call__(self, request: JudgeRequest) -> Verdicts:
        started = time.monotonic()
        question = pose(request)
        replies: list[Reply] = []
        tasks = [
            asyncio.create_task(
                panelist.answer(question, self.retries, started + self.timeout, replies),
                context=_isolated(),
            )
            for panelist in self._panel
            for _ in range(self.samples)
        ]
        try:
            await asyncio.wait(tasks, timeout=self.timeout)
        finally:
            for task in tasks:
                task.cancel()
        answers = self._majority(tasks)
        marks = {name: [answer[name] for answer in answers] for name in question.names}
        return Verdicts(
            {name: _median(given) for name, given in marks.items()},
            _usage(replies, time.monotonic() - started),
            {n: max(given)[0] - min(given)[0] for n, given in marks.items() if len(tasks) > 1},
        )

    def _majority(self, tasks: Sequence[asyncio.Task[Answer]]) -> list[Answer]:
        answers, faults = [], []
        for task in tasks:
            if not task.done() or task.cancelled():
                faults.append(f"it timed out; its timeout is {self.timeout:g} seconds")
            elif error := task.exception():
                faults.append(_fault(error))
            else:
                answers.append(task.result())
        if len(answers) > len(faults):
            return answers
        count = f" ({len(answers)} of {len(tasks)} answers were valid)" if len(tasks) > 1 else ""
        raise Unscorable(f"the judge gave no verdict{count}: {'; '.join(dict.fromkeys(faults))}")

    def _spec(self) -> dict[str, Any]:
        return {
            "models": sorted((p.identity for p in self._panel), key=lambda model: model["name"]),
            "samples": self.samples,
            "prompt": digest([INSTRUCTIONS, CRITERION, MATERIAL]),
        }

    def __reduce__(self) -> tuple[Any, ...]:
        settings = {name: getattr(self, name) for name in ("samples", "timeout", "retries")}
        return partial(type(self), **settings), (self.model,)

    def __repr__(self) -> str:
        # By name, since a model's own repr can show its URL and headers.
        names = ", ".join(repr(panelist.identity["name"]) for panelist in self._panel)
        return f"Judge({names}, samples={self.samples}, timeout={self.timeout:g})"


def _isolated() -> contextvars.Context:
    """Frameworks pass callbacks and streams down in context variables. A judge inherits none."""
    context = contextvars.Context()
    context.run(SCOPE.set, Scope(off=True))  # In case the model itself carries a gate's callback.
    return context


def _fault(error: BaseException) -> str:
    """Why a model gave no answer. A provider's message may quote the output, so it is left out."""
    if isinstance(error, Unscorable):
        return str(error)
    status = getattr(error, "status_code", None)
    return f"its model raised {type(error).__name__}" + (f" (HTTP {status})" if status else "")


def _median(marks: Sequence[tuple[float, str]]) -> tuple[float, str]:
    """The median level, with the rationale of the answer at it or else just below it."""
    levels = [level for level, _ in marks]
    nearest = marks[levels.index(statistics.median_low(levels))]
    return statistics.median(levels), nearest[1]


def _usage(replies: Sequence[Reply], seconds: float) -> JudgeUsage:
    return JudgeUsage(
        seconds,
        ", ".join(sorted({reply.model for reply in replies})),
        sum(reply.input_tokens for reply in replies),
        sum(reply.output_tokens for reply in replies),
    )
