"""Asks a LangChain chat model."""

import asyncio
import sys
from contextlib import suppress
from typing import Any

from anyio import CapacityLimiter, to_thread

from .._base.errors import RubricError
from .._base.values import get
from .._extras import needs_extra
from ._prompt import Question
from ._requests import (
    SAMPLING,
    Response,
    cost_of,
    disable_boto_retries,
    http_status,
    is_transient_status,
)

with needs_extra("langchain"):
    from langchain_core.exceptions import ModelError
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import HumanMessage, SystemMessage

# By name, so that those of botocore and httpx match too.
_CONNECTION_ERRORS = frozenset({"ConnectionError", "HTTPClientError", "TransportError"})


def identity(model: BaseChatModel) -> dict[str, Any]:
    """The model's name, and its settings that can change a verdict."""
    settings = {name: getattr(model, name, None) for name in SAMPLING}
    if settings["thinking_level"] == settings["reasoning_effort"]:  # Gemini's two names for one.
        del settings["thinking_level"]
    settings["effort"] = (getattr(model, "output_config", None) or {}).get("effort")
    stated = {name: value for name, value in settings.items() if value is not None}
    return {"name": f"{model._llm_type}:{_name(model)}", **stated}


def _name(model: BaseChatModel) -> str:
    names = (getattr(model, key, None) for key in ("model_name", "model", "model_id"))
    deployment = getattr(model, "deployment_name", None)
    return next((name for name in (*names, deployment) if isinstance(name, str)), model.get_name())


class LangChain:
    """Calls the model's sync client in a thread: unlike its async one, it serves any event loop.

    Args:
        model: The user's model, which is copied and not changed.
        is_forked: The model was built in a parent process, whose connections must not be shared.
    """

    uses_callers_loop = False

    def __init__(self, model: BaseChatModel, *, is_forked: bool = False) -> None:
        if type(model).with_structured_output is BaseChatModel.with_structured_output and (
            type(model).bind_tools is BaseChatModel.bind_tools
        ):
            raise RubricError(f"{model.get_name()} has no structured output; use a model that has")
        # A cache would give every sample, and every second try, the same reply.
        changes: dict[str, Any] = {"cache": False, "disable_streaming": True}
        if is_gemini := model._llm_type == "chat-google-generative-ai":
            changes["max_retries"] = 1  # It counts attempts, and takes 0 for its default.
        self._model = model.model_copy(update=changes)
        self._is_openai = bool(getattr(model, "root_client", None))
        self._sdk_client = _sdk_client(self._model, is_forked=is_forked)
        is_boto = disable_boto_retries(getattr(model, "client", None))
        # Other SDKs fix their retries when the model is built. Ours would multiply them.
        retries_are_off = is_gemini or is_boto or self._sdk_client is not None
        self._retries_itself = not retries_are_off and bool(getattr(model, "max_retries", 0))
        profile = model.profile or {}
        self._options: dict[str, Any] = {}
        if self._is_openai:
            # Fine-tuned models refuse a strict schema that limits a length.
            self._options = {"strict": not _name(model).startswith("ft:")}
        elif profile.get("structured_output"):
            self._options = {"method": "json_schema"}

    async def ask(
        self, question: Question, timeout: float, caller: asyncio.AbstractEventLoop
    ) -> Response:
        """Make one request. The judge's `concurrency` bounds the threads, not anyio's limiter."""
        return await to_thread.run_sync(
            self._invoke, question, timeout, abandon_on_cancel=True, limiter=CapacityLimiter(1)
        )

    def _invoke(self, question: Question, timeout: float) -> Response:
        model = self._for_one_request(timeout)
        structured = model.with_structured_output(
            question.schema, include_raw=True, **self._options
        )
        messages = [SystemMessage(question.instructions), HumanMessage(question.material)]
        try:
            result: Any = structured.invoke(messages)
        except Exception as error:
            # OpenAI's SDK raises on a truncated reply, which was paid for all the same.
            if type(error).__name__ != "LengthFinishReasonError":
                raise
            return "", cost_of(get(error, "completion"), _name(model))
        message, calls = result["raw"], result["raw"].tool_calls
        content = calls[0]["args"] if len(calls) == 1 else str(message.text)
        return content, cost_of(message, _name(model))

    def _for_one_request(self, timeout: float) -> BaseChatModel:
        if self._sdk_client is None:
            return self._model
        # The timeout ends this thread, which cancelling cannot.
        client = self._sdk_client.with_options(max_retries=0, timeout=timeout)
        if self._is_openai:
            clients = {"root_client": client, "client": client.chat.completions}
            return self._model.model_copy(update=clients)
        return self._model.model_copy(update={"_client": client})

    def retry_after(self, error: BaseException) -> float | None:
        """The least seconds to wait before asking again; `None` if that would be of no use."""
        if self._retries_itself or not _is_transient(error):
            return None
        for raised in (error, error.__cause__):
            with suppress(AttributeError, KeyError, ValueError):
                return max(0.0, float(raised.response.headers["retry-after"]))  # type: ignore[union-attr]
        return 0.0


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, ModelError):
        return error.is_retryable
    kinds = {kind.__name__ for kind in type(error).__mro__}
    return is_transient_status(http_status(error)) or not kinds.isdisjoint(_CONNECTION_ERRORS)


def _sdk_client(model: BaseChatModel, *, is_forked: bool) -> Any:
    """The model's OpenAI or Anthropic client, or `None` for other SDKs."""
    name = "_client" if model._llm_type == "anthropic-chat" else "root_client"
    if not hasattr(client := getattr(model, name, None), "with_options"):
        return None
    own_transport = ("http_client", "openai_proxy", "anthropic_proxy")
    if not is_forked or any(getattr(model, setting, None) for setting in own_transport):
        return client
    sdk = sys.modules["anthropic" if name == "_client" else "openai"]
    return client.with_options(http_client=sdk.DefaultHttpxClient())  # type: ignore[union-attr]
