"""One of a judge's models: connected on first use, and asked until it gives a valid answer."""

import os
import threading
import time
from typing import Any

from tenacity import AsyncRetrying, RetryCallState, stop_after_attempt, stop_before_delay
from tenacity.wait import wait_random_exponential

from .._scoring.errors import RubricError, Unscorable
from .._scoring.judging import Answer
from .._scoring.modes import ASYNC
from ._backend import Backend, Reply
from ._question import Question

_BACKOFF = wait_random_exponential(multiplier=0.5, max=8)


class Unreadable(Unscorable):
    """The model replied, but not with a verdict."""


class Panelist:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._is_langchain = _descends_from(model, "langchain_core", "BaseChatModel")
        self.identity = self._identify()
        self._lock = threading.Lock()
        # By process, since a forked child cannot use its parent's connections.
        self._backends: dict[int, Backend] = {}

    def _identify(self) -> dict[str, Any]:
        if isinstance(self._model, str) and self._model.strip():
            if "://" in self._model:
                raise RubricError('name a model as "provider:model", not by its URL')
            return {"name": self._model}
        if self._is_langchain:
            from . import _langchain

            return _langchain.identity(self._model)
        if _descends_from(self._model, "pydantic_ai", "Model"):
            from . import _pydantic_ai

            return _pydantic_ai.identity(self._model)
        raise RubricError(
            'a judge\'s model is a name such as "openai:gpt-6.1-sol", a pydantic-ai model or a '
            f"LangChain chat model (not bound or wrapped); got {type(self._model).__name__}"
        )

    async def answer(
        self, question: Question, retries: int, deadline: float, replies: list[Reply]
    ) -> Answer:
        """Every reply, valid or not, is added to `replies`, since each was paid for."""
        # In a thread, as importing a framework takes long enough to stall an event loop.
        backend = self._backends.get(os.getpid()) or await ASYNC.call(self._connect)

        def delay(state: RetryCallState) -> float | None:
            error = state.outcome and state.outcome.exception()
            if isinstance(error, Unreadable):
                return 0.0
            least = backend.retry_after(error) if isinstance(error, Exception) else None
            return None if least is None else max(least, _BACKOFF(state))

        async def attempt() -> Answer:
            reply = await backend.ask(question, deadline - time.monotonic())
            replies.append(reply)
            try:
                return question.read(reply.content)
            except ValueError:
                raise Unreadable(
                    "its reply was not a level on the scale, with a rationale, for every criterion"
                ) from None

        retrying = AsyncRetrying(
            retry=lambda state: delay(state) is not None,
            wait=lambda state: delay(state) or 0.0,
            stop=stop_after_attempt(retries + 1) | stop_before_delay(deadline - time.monotonic()),
            reraise=True,
        )
        return await retrying(attempt)

    def _connect(self) -> Backend:
        with self._lock:
            if os.getpid() not in self._backends:
                try:
                    self._backends[os.getpid()] = self._new_backend()
                except Exception as error:
                    # Nothing was sent yet, so the message cannot quote an output.
                    raise Unscorable(f"it could not be set up: {error}") from error
            return self._backends[os.getpid()]

    def _new_backend(self) -> Backend:
        if self._is_langchain:
            from ._langchain import LangChain

            return LangChain(self._model)
        from ._pydantic_ai import PydanticAI

        return PydanticAI(self._model)


def _descends_from(value: object, package: str, name: str) -> bool:
    """`isinstance`, without importing a framework that the user may not have."""
    return any(
        kind.__name__ == name and kind.__module__.partition(".")[0] == package
        for kind in type(value).__mro__
    )
