"""One of a judge's models: identified when the judge is built, and connected on first use."""

import asyncio
import os
from contextlib import ExitStack
from typing import Any

from tenacity.wait import wait_random_exponential

from .._base import ASYNC, RubricError, delaying_forks
from .._scoring import DEFAULT_TIMEOUT, Answer, Unscorable
from ._backend import Backend
from ._sample import Inquiry, Sample
from ._throttle import Throttle

_BACKOFF = wait_random_exponential(multiplier=0.5, max=8)
_SECONDS_FOR_LAZY_IMPORTS = 3.0


class Panelist:
    """A model as the user gave it.

    Attributes:
        identity: Its name and the settings that can move a verdict, for the fingerprint.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._is_langchain = _descends_from(model, "langchain_core", "BaseChatModel")
        self._built_in_process = os.getpid()
        with delaying_forks():
            self.identity = self._identify()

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

    def connect(self) -> Backend:
        """Import the framework and make a client for this process. Raises `Unscorable`."""
        try:
            with delaying_forks():
                return self._new_backend()
        except Exception as error:
            # Nothing was sent yet, so the message cannot quote an output.
            raise Unscorable(f"it could not be set up: {error}") from error

    def _new_backend(self) -> Backend:
        if self._is_langchain:
            from ._langchain import LangChain

            return LangChain(self._model, is_forked=os.getpid() != self._built_in_process)
        from ._pydantic_ai import PydanticAI

        return PydanticAI(self._model)


class Connection:
    """A panelist's client and queue in one process. Used on the judge's event loop only."""

    def __init__(self, panelist: Panelist, concurrency: int) -> None:
        self._panelist = panelist
        self._throttle = Throttle(concurrency)
        self._backend: Backend | None = None
        self._connecting = asyncio.Lock()
        self._is_used = False

    async def answer(self, inquiry: Inquiry) -> Answer:
        """One verdict from the model."""
        sample = Sample(inquiry, self._backend or await self._connect(), self._throttle, _BACKOFF)
        if self._is_used:
            return await sample.answer()
        self._is_used = True
        # SDKs import much of themselves during their first request.
        with ExitStack() as first_request:
            first_request.enter_context(delaying_forks())
            asyncio.get_running_loop().call_later(_SECONDS_FOR_LAZY_IMPORTS, first_request.close)
            return await sample.answer()

    async def _connect(self) -> Backend:
        async with self._connecting:
            if self._backend is None:
                # In a thread, as importing a framework takes long enough to stall an event loop.
                self._backend = await ASYNC.call(self._panelist.connect, timeout=DEFAULT_TIMEOUT)
            return self._backend


def _descends_from(value: object, package: str, name: str) -> bool:
    """`isinstance`, without importing a framework that the user may not have."""
    return any(
        kind.__name__ == name and kind.__module__.partition(".")[0] == package
        for kind in type(value).__mro__
    )
