"""The model that the agent talks to in place of its own."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from ._step import Request

Respond = Callable[[Request], Awaitable[ModelResponse]]


class HoldingModel(WrapperModel):
    """Gives out a response, or its stream, only once the gate has ruled on it."""

    def __init__(self, wrapped: Model, respond: Respond) -> None:
        super().__init__(wrapped)
        self._respond = respond

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        async def send(messages: list[ModelMessage]) -> ModelResponse:
            return await self.wrapped.request(messages, model_settings, model_request_parameters)

        return await self._respond(
            Request(self.wrapped, messages, model_settings, model_request_parameters, send)
        )

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        async def send(messages: list[ModelMessage]) -> ModelResponse:
            # Still a streamed request: some endpoints take no other kind.
            async with self.wrapped.request_stream(
                messages, model_settings, model_request_parameters, run_context
            ) as stream:
                async for _ in stream:
                    pass
            return stream.get()

        request = Request(self.wrapped, messages, model_settings, model_request_parameters, send)
        yield CompletedStreamedResponse(
            await self._respond(request),
            model_request_parameters=model_request_parameters,
            replay_events=True,
        )
