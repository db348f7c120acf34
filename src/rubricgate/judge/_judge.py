"""Puts one question to every model and sample at once, and combines their answers."""

import asyncio
import contextvars
import os
import statistics
import time
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

from .._base import (
    BackgroundLoop,
    ForkSafeLock,
    RubricError,
    after_fork,
    is_number,
    threads_can_wake_loop,
)
from .._extras import needs_extra
from .._gating import SCOPE, Scope
from .._scoring import (
    DEFAULT_TIMEOUT,
    Answer,
    JudgeRequest,
    JudgeUsage,
    KeepsOwnTimeout,
    NoVerdict,
    Verdicts,
    digest,
)
from ._backend import IN_JUDGE_REQUEST, Reply
from ._panelist import Connection, Panelist
from ._question import CRITERION, INSTRUCTIONS, MATERIAL, Question, pose
from ._sample import Inquiry, describe_fault


class _Connections(NamedTuple):
    models: list[Connection]
    slots: asyncio.Semaphore


@dataclass(frozen=True, eq=False, repr=False)
class Judge(KeepsOwnTimeout):
    """Scores all of a rubric's anchored criteria in one request to a model.

    After five calls in a row fail, a model is not asked again until a probe finds it back.

    Args:
        model: A pydantic-ai model or its name, a LangChain chat model, or a list of them (a
            panel). A name is resolved on first use.
        samples: How many times each model is asked. The median level counts, and more than half
            of all answers must be valid.
        timeout: Seconds for the whole verdict, retries included. Time in the queue does not count.
        retries: Further tries after a 429, a 5xx, a lost connection or an unreadable reply.
        concurrency: The most requests in flight in this process. Others queue. After a 429 the
            judge sends fewer for a while.

    Raises:
        RubricError: An argument is of the wrong kind or out of range.
    """

    model: Any
    _: KW_ONLY
    samples: int = 1
    timeout: float = DEFAULT_TIMEOUT
    retries: int = 2
    concurrency: int = 64
    _panel: tuple[Panelist, ...] = field(init=False)
    # By process, since a forked child cannot use its parent's connections.
    _connections: dict[int, _Connections] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        for name, least in (("samples", 1), ("retries", 0), ("concurrency", 1)):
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
        """Ask for a verdict. A rubric calls this, and turns a failure into `error` criteria.

        Args:
            request: The output, the shared context and the criteria.

        Returns:
            A `(level, rationale)` for each criterion, by name.
        """
        if not threads_can_wake_loop():
            raise RubricError(
                "this event loop cannot wait for a judge; under Temporal, score inside an activity"
            )
        verdicts = self._judge(pose(request), asyncio.get_running_loop())
        return await asyncio.wrap_future(_isolated().run(_judge_loop().spawn, verdicts))

    async def _judge(self, question: Question, caller: asyncio.AbstractEventLoop) -> Verdicts:
        started = time.monotonic()
        models, slots = self._connections_in_this_process()
        inquiry = Inquiry(question, self.retries, self.timeout, caller, slots)
        samples = [model.answer(inquiry) for model in models for _ in range(self.samples)]
        outcomes = await asyncio.gather(*samples, return_exceptions=True)
        usage = _usage(inquiry.replies, time.monotonic() - started)
        answers = _majority(outcomes, usage if inquiry.replies else None)
        marks = {name: [answer[name] for answer in answers] for name in question.names}
        return Verdicts(
            {name: _median(given) for name, given in marks.items()},
            usage,
            {n: max(given)[0] - min(given)[0] for n, given in marks.items() if len(samples) > 1},
        )

    def _connections_in_this_process(self) -> _Connections:
        if (process := os.getpid()) not in self._connections:
            models = [Connection(panelist, self.concurrency) for panelist in self._panel]
            self._connections[process] = _Connections(models, asyncio.Semaphore(self.concurrency))
        return self._connections[process]

    def _spec(self) -> dict[str, Any]:
        return {
            "models": sorted((p.identity for p in self._panel), key=lambda model: model["name"]),
            "samples": self.samples,
            "prompt": digest([INSTRUCTIONS, CRITERION, MATERIAL]),
        }

    def __reduce__(self) -> tuple[Any, ...]:
        names = ("samples", "timeout", "retries", "concurrency")
        settings = {name: getattr(self, name) for name in names}
        return partial(type(self), **settings), (self.model,)

    def __repr__(self) -> str:
        # By name, since a model's own repr can show its URL and headers.
        names = ", ".join(repr(panelist.identity["name"]) for panelist in self._panel)
        return f"Judge({names}, samples={self.samples}, timeout={self.timeout:g})"


_lock = ForkSafeLock()
_loops: list[BackgroundLoop] = []
after_fork(_loops.clear)


def _judge_loop() -> BackgroundLoop:
    """The loop of every judge's queue, timers and connections. No check can block it."""
    with _lock:
        if not _loops:
            _loops.append(BackgroundLoop())
        return _loops[0]


def _isolated() -> contextvars.Context:
    """Frameworks pass callbacks and streams down in context variables. A judge inherits none."""
    context = contextvars.Context()
    context.run(SCOPE.set, Scope(off=True))  # In case the model itself carries a gate's callback.
    context.run(IN_JUDGE_REQUEST.set, True)
    return context


def _majority(outcomes: Sequence[Answer | BaseException], usage: JudgeUsage | None) -> list[Answer]:
    """The valid answers. Raises `NoVerdict` unless they are more than half."""
    answers = [outcome for outcome in outcomes if not isinstance(outcome, BaseException)]
    faults = [describe_fault(error) for error in outcomes if isinstance(error, BaseException)]
    if len(answers) > len(faults):
        return answers
    count = f" ({len(answers)} of {len(outcomes)} answers were valid)" if len(outcomes) > 1 else ""
    raise NoVerdict(f"the judge gave no verdict{count}: {'; '.join(dict.fromkeys(faults))}", usage)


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
