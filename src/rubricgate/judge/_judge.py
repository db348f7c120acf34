"""The judge: asks each of its models, `samples` times each, and combines the answers."""

import asyncio
import contextvars
import os
import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from importlib import import_module
from typing import Any

from anyio import to_thread

from .._base.concurrency import delaying_forks, shared_loop, threads_can_wake_loop
from .._base.errors import RubricError, Unscorable, is_number
from .._base.values import is_a
from .._gating.call import SCOPE, Scope
from .._scoring.fingerprint import digest
from .._scoring.judging import (
    DEFAULT_TIMEOUT,
    Answer,
    JudgeRequest,
    KeepsOwnTimeout,
    NoVerdict,
    Verdicts,
)
from .._scoring.result import JudgeUsage, total_usage
from ._prompt import CRITERION, INSTRUCTIONS, MATERIAL, Question, build_question
from ._requests import IN_JUDGE_REQUEST, Backend, JudgeCall, RateLimiter, Sample, describe_error

_SECONDS_FOR_LAZY_IMPORTS = 3.0


class _PanelModel:
    """One of a judge's models, as the user gave it.

    Attributes:
        identity: Its name and the settings that can change a verdict, for the fingerprint.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._is_langchain = is_a(model, "langchain_core", "BaseChatModel")
        self._built_in_process = os.getpid()
        if isinstance(model, str) and "://" in model:
            raise RubricError('name a model as "provider:model", not by its URL')
        if isinstance(model, str) and model.strip():
            self.identity: dict[str, Any] = {"name": model}
        elif self._is_langchain or is_a(model, "pydantic_ai", "Model"):
            backend = "._langchain" if self._is_langchain else "._pydantic_ai"
            self.identity = import_module(backend, __package__).identity(model)
        else:
            raise RubricError(
                'a judge\'s model is a name such as "openai:gpt-6.1-sol", a pydantic-ai model or a '
                f"LangChain chat model (not bound or wrapped); got {type(model).__name__}"
            )

    def connect(self) -> Backend:
        """Make a client for this process. Raises `Unscorable`."""
        try:
            with delaying_forks():  # Resolving a name imports its provider's SDK.
                if self._is_langchain:
                    from ._langchain import LangChain

                    return LangChain(self._model, is_forked=os.getpid() != self._built_in_process)
                from ._pydantic_ai import PydanticAI

                return PydanticAI(self._model)
        except Exception as error:
            # Nothing was sent yet, so the message cannot quote an output.
            raise Unscorable(f"it could not be set up: {error}") from error


class _Connection:
    """A model's client and rate limiter in one process. Used on the judge's event loop only."""

    def __init__(self, model: _PanelModel, concurrency: int) -> None:
        self._model = model
        self._limiter = RateLimiter(concurrency)
        self._backend: Backend | None = None
        self._connecting = asyncio.Lock()
        self._is_used = False

    async def answer(self, call: JudgeCall) -> Answer:
        """One verdict from the model."""
        sample = Sample(call, self._backend or await self._connect(), self._limiter)
        if self._is_used:
            return await sample.answer()
        self._is_used = True
        # SDKs import much of themselves during their first request, which a fork would corrupt.
        with ExitStack() as first_request:
            first_request.enter_context(delaying_forks())
            asyncio.get_running_loop().call_later(_SECONDS_FOR_LAZY_IMPORTS, first_request.close)
            return await sample.answer()

    async def _connect(self) -> Backend:
        async with self._connecting, asyncio.timeout(DEFAULT_TIMEOUT):
            if self._backend is None:
                # In a thread, as importing an SDK takes long enough to stall an event loop.
                connect = self._model.connect
                self._backend = await to_thread.run_sync(connect, abandon_on_cancel=True)
            return self._backend


_Pool = tuple[list[_Connection], asyncio.Semaphore]
"""A judge's connections in one process, and the bound on their requests in flight."""


@dataclass(frozen=True, eq=False, repr=False)
class Judge(KeepsOwnTimeout):
    """Scores all of a rubric's anchored criteria in one request to a model.

    After five calls in a row fail, a model is not asked again until a probe succeeds.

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
    _panel: tuple[_PanelModel, ...] = field(init=False)
    # By process, since a forked child cannot use its parent's connections.
    _connections: dict[int, _Pool] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        for name, least in (("samples", 1), ("retries", 0), ("concurrency", 1)):
            if type(value := getattr(self, name)) is not int or value < least:
                raise RubricError(f"{name} must be a whole number, {least} or more, not {value!r}")
        if not is_number(self.timeout) or self.timeout <= 0:
            raise RubricError(f"timeout must be a number of seconds above 0, not {self.timeout!r}")
        models = self.model if isinstance(self.model, list | tuple) else [self.model]
        if not models:
            raise RubricError("a panel needs at least one model")
        object.__setattr__(self, "_panel", tuple(map(_PanelModel, models)))
        if any(isinstance(model, str) for model in models):
            self._require_extra()

    def _require_extra(self) -> None:
        """Import pydantic-ai now, not in the first call. A rubric file's judge defers this."""
        import_module("._pydantic_ai", __package__)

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
        verdicts = self._judge(build_question(request), asyncio.get_running_loop())
        # Judges have a loop of their own, so that no user's check can block their timers.
        started = _isolated().run(shared_loop("rubricgate-judge").spawn, verdicts)
        return await asyncio.wrap_future(started)

    async def _judge(self, question: Question, caller: asyncio.AbstractEventLoop) -> Verdicts:
        started = time.monotonic()
        if (process := os.getpid()) not in self._connections:
            connections = [_Connection(model, self.concurrency) for model in self._panel]
            self._connections[process] = connections, asyncio.Semaphore(self.concurrency)
        models, slots = self._connections[process]
        call = JudgeCall(question, self.retries, self.timeout, caller, slots)
        samples = [model.answer(call) for model in models for _ in range(self.samples)]
        outcomes = await asyncio.gather(*samples, return_exceptions=True)
        usage = replace(total_usage(call.costs), seconds=time.monotonic() - started)
        answers = _majority(outcomes, usage if call.costs else None)
        marks = {name: [answer[name] for answer in answers] for name in question.names}
        return Verdicts(
            {name: _median(given) for name, given in marks.items()},
            usage,
            {n: max(given)[0] - min(given)[0] for n, given in marks.items() if len(samples) > 1},
        )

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
        names = ", ".join(repr(model.identity["name"]) for model in self._panel)
        return f"Judge({names}, samples={self.samples}, timeout={self.timeout:g})"


def _isolated() -> contextvars.Context:
    """Frameworks pass callbacks and streams down in context variables. A judge inherits none."""
    context = contextvars.Context()
    context.run(SCOPE.set, Scope(off=True))  # In case the model itself carries a gate's callback.
    context.run(IN_JUDGE_REQUEST.set, True)
    return context


def _majority(outcomes: Sequence[Answer | BaseException], usage: JudgeUsage | None) -> list[Answer]:
    """The valid answers. Raises `NoVerdict` unless they are more than half."""
    answers = [outcome for outcome in outcomes if not isinstance(outcome, BaseException)]
    errors = [describe_error(error) for error in outcomes if isinstance(error, BaseException)]
    if len(answers) > len(errors):
        return answers
    count = f" ({len(answers)} of {len(outcomes)} answers were valid)" if len(outcomes) > 1 else ""
    raise NoVerdict(f"the judge gave no verdict{count}: {'; '.join(dict.fromkeys(errors))}", usage)


def _median(marks: Sequence[tuple[float, str]]) -> tuple[float, str]:
    """The median level, with the rationale of the answer at it or else just below it."""
    levels = [level for level, _ in marks]
    nearest = marks[levels.index(statistics.median_low(levels))]
    return statistics.median(levels), nearest[1]
