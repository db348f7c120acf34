"""Asks a LangChain chat model."""

from contextlib import suppress
from typing import Any

from .._extras import needs_extra
from .._scoring.errors import RubricError
from .._scoring.modes import ASYNC
from ._backend import SAMPLING, Reply
from ._question import Question

with needs_extra("langchain"):
    from langchain_core.exceptions import ModelError
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import HumanMessage, SystemMessage


def identity(model: BaseChatModel) -> dict[str, Any]:
    settings = {name: getattr(model, name, None) for name in SAMPLING}
    stated = {name: value for name, value in settings.items() if value is not None}
    return {"name": f"{model._llm_type}:{_name(model)}", **stated}


def _name(model: BaseChatModel) -> str:
    names = (getattr(model, key, None) for key in ("model_name", "model", "model_id"))
    deployment = getattr(model, "deployment_name", None)
    return next((name for name in (*names, deployment) if isinstance(name, str)), model.get_name())


class LangChain:
    """Calls the model's sync client in a thread: unlike its async one, it serves any event loop."""

    def __init__(self, model: BaseChatModel) -> None:
        # A cache would give every sample, and every second try, the same reply.
        self._model = model.model_copy(update={"cache": False, "disable_streaming": True})
        self._openai_client = getattr(model, "root_client", None)
        # Other SDKs fix their retries when the model is built. Ours would multiply them.
        self._retries_itself = not self._openai_client and bool(getattr(model, "max_retries", 0))
        profile = model.profile or {}
        self._method = {"method": "json_schema"} if profile.get("structured_output") else {}
        if type(model).with_structured_output is BaseChatModel.with_structured_output and (
            type(model).bind_tools is BaseChatModel.bind_tools
        ):
            raise RubricError(f"{model.get_name()} has no structured output; use a model that has")

    async def ask(self, question: Question, timeout: float) -> Reply:
        reply: Reply = await ASYNC.call(self._invoke, question, timeout)
        return reply

    def _invoke(self, question: Question, timeout: float) -> Reply:
        model = self._model
        options: dict[str, Any] = self._method
        if self._openai_client:
            # The timeout ends this thread, which cancelling cannot.
            client = self._openai_client.with_options(max_retries=0, timeout=timeout)
            clients = {"root_client": client, "client": client.chat.completions}
            model = model.model_copy(update=clients)
            # Fine-tuned models refuse a strict schema that limits a length.
            options = {"strict": not _name(model).startswith("ft:")}
        structured = model.with_structured_output(question.schema, include_raw=True, **options)
        messages = [SystemMessage(question.instructions), HumanMessage(question.material)]
        result: Any = structured.invoke(messages)
        message = result["raw"]
        calls, usage = message.tool_calls, message.usage_metadata or {}
        return Reply(
            calls[0]["args"] if len(calls) == 1 else str(message.text),
            message.response_metadata.get("model_name") or _name(model),
            usage.get("input_tokens", 0),
            usage.get("output_tokens", 0),
        )

    def retry_after(self, error: BaseException) -> float | None:
        if type(error).__name__ == "LengthFinishReasonError":  # OpenAI's, for a truncated reply.
            return 0.0
        passing = isinstance(error, ModelError) and error.is_retryable
        if self._retries_itself or not (passing or isinstance(error, ConnectionError)):
            return None
        with suppress(AttributeError, KeyError, ValueError):
            return float(error.response.headers["retry-after"])  # type: ignore[attr-defined]
        return 0.0
