"""Asks a pydantic-ai model."""

import asyncio
import os
import weakref
from collections.abc import Callable
from copy import copy
from typing import Any, cast

from .._extras import needs_extra
from ._prompt import Question
from ._requests import SAMPLING, Response, cost_of, disable_boto_retries, is_transient_status

with needs_extra("pydantic-ai"):
    from pydantic_ai import exceptions
    from pydantic_ai.direct import model_request
    from pydantic_ai.messages import ModelRequest, ModelResponse, UserPromptPart
    from pydantic_ai.models import Model, ModelRequestParameters, infer_model
    from pydantic_ai.models.fallback import FallbackModel
    from pydantic_ai.models.wrapper import WrapperModel
    from pydantic_ai.output import OutputObjectDefinition
    from pydantic_ai.settings import ModelSettings
    from pydantic_ai.tools import ToolDefinition

_TRANSIENT_FAULTS = (
    exceptions.ModelRateLimitError,
    exceptions.ModelUnavailableError,
    exceptions.ModelServerError,
    exceptions.ModelConnectionError,
    exceptions.UnexpectedModelBehavior,
)


def identity(model: Model) -> dict[str, Any]:
    """The model's name, and its settings that can change a verdict."""
    settings = {
        name: value
        for name, value in (model.settings or {}).items()
        if name.endswith(SAMPLING)  # Each provider's own settings start with its name.
    }
    return {"name": f"{model.system}:{model.model_name}", **settings}


class PydanticAI:
    """A pydantic-ai model, with connections of its own on the judge's event loop.

    Connections belong to the loop that opened them. A model built on the user's HTTP client cannot
    be given its own, so its requests go to the caller's loop, where that client is in use.
    """

    def __init__(self, model: Model | str) -> None:
        detached = infer_model(model) if isinstance(model, str) else _detached(model)
        self._model = detached or infer_model(model)
        self.uses_callers_loop = detached is None
        members = _members(self._model)
        self._clients_to_close = [] if detached is None else _own_http_clients(members)
        self._native = all(m.profile.get("supports_json_schema_output") for m in members)
        self._settings = ModelSettings()
        if not any("max_retries" in member.unsupported_settings for member in members):
            self._settings["max_retries"] = 0
        for member in members:
            disable_boto_retries(getattr(member, "client", None))

    async def ask(
        self, question: Question, timeout: float, caller: asyncio.AbstractEventLoop
    ) -> Response:
        """Make one request. Cancelling ends it, so the timeout is not needed."""
        if clients := self._clients_to_close:
            self._clients_to_close, loop = [], asyncio.get_running_loop()
            weakref.finalize(self, _close, clients, loop, os.getpid()).atexit = False
        request = self._request(question)
        if self.uses_callers_loop:
            response = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(request, caller))
        else:
            response = await request
        calls = response.tool_calls
        content = calls[0].args if len(calls) == 1 else response.text
        if response.finish_reason == "content_filter":
            content = None
        return content or "", cost_of(response, self._model.model_name)

    async def _request(self, question: Question) -> ModelResponse:
        if self._native:
            form = OutputObjectDefinition(question.schema, name="verdicts", strict=True)
            parameters = ModelRequestParameters(output_mode="native", output_object=form)
        else:
            tool = ToolDefinition(
                name="verdicts", parameters_json_schema=question.schema, kind="output"
            )
            parameters = ModelRequestParameters(
                output_mode="tool", output_tools=[tool], allow_text_output=False
            )
        message = ModelRequest(
            [UserPromptPart(question.material)], instructions=question.instructions
        )
        return await model_request(
            self._model,
            [message],
            model_settings=self._settings,
            model_request_parameters=parameters,
        )

    def retry_after(self, error: BaseException) -> float | None:
        """The least seconds to wait before asking again; `None` if that would be of no use."""
        if isinstance(error, exceptions.FallbackExceptionGroup):
            return self.retry_after(error.exceptions[-1])
        status = getattr(error, "status_code", None)
        transient = isinstance(error, _TRANSIENT_FAULTS) or is_transient_status(status)
        if not transient or isinstance(error, exceptions.ModelQuotaExceededError):
            return None
        return getattr(error, "retry_after", None) or 0.0


def _members(model: Model) -> list[Model]:
    if isinstance(model, FallbackModel):
        return [member for part in model.models for member in _members(part)]
    return _members(model.wrapped) if isinstance(model, WrapperModel) else [model]


def _own_http_clients(members: list[Model]) -> list[Any]:
    clients = (getattr(member.provider, "_own_http_client", None) for member in members)
    return [client for client in clients if client is not None]


def _close(clients: list[Any], loop: asyncio.AbstractEventLoop, process: int) -> None:
    """Close a discarded judge's connections, on their loop. A forked child has no such loop."""
    if os.getpid() == process:
        for client in clients:
            asyncio.run_coroutine_threadsafe(client.aclose(), loop)


def _detached(model: Model) -> Model | None:
    """A copy with its own HTTP client, where one like the original's can be made."""
    copied: Any = copy(model)
    if isinstance(model, FallbackModel):
        copied.models = [_detached(member) for member in model.models]
        return copied if all(copied.models) else None
    if isinstance(model, WrapperModel):
        copied.wrapped = _detached(model.wrapped)
        return copied if copied.wrapped else None
    provider: Any = copy(model.provider)
    if (new_http_client := _http_client_factory(provider)) is None:
        return None
    # There is no public way to do this. pydantic-ai swaps a provider's client like this itself.
    provider._client = copy(provider.client)
    provider._own_http_client = new_http_client()
    provider._set_http_client(provider._own_http_client)
    copied._provider = provider
    return cast(Model, copied)


def _http_client_factory(provider: Any) -> Callable[[], Any] | None:
    """For providers on OpenAI's or Anthropic's SDK, unless the user supplied the client."""
    sdk = getattr(provider, "client", None)
    if sdk is None or not hasattr(sdk, "with_options"):
        return None
    kind = type(sdk._client)
    is_sdk_default = kind.__name__ == "AsyncHttpxClientWrapper"
    return kind if is_sdk_default else getattr(provider, "_http_client_factory", None)
