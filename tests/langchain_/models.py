"""A chat model that follows a script, and streams and calls tools as a provider's does."""

import json
import re
from collections.abc import Callable
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

USAGE = {"input_tokens": 3, "output_tokens": 2, "total_tokens": 5}


def calls(name, text="", /, **args):
    return AIMessage(text, tool_calls=[{"name": name, "args": args, "id": uuid4().hex}])


class Model(BaseChatModel):
    """`reply(messages)` gives text, a message, or a pydantic object for structured output."""

    reply: Callable
    requests: list = []  # noqa: RUF012 (pydantic copies it)

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **kwargs)

    def _message(self, messages, kwargs):
        self.requests.append(messages)
        reply = self.reply(messages)
        if isinstance(reply, BaseModel) and not isinstance(reply, AIMessage):
            is_native = "response_format" in kwargs
            reply = (
                reply.model_dump_json() if is_native else calls(type(reply).__name__, **dict(reply))
            )
        message = AIMessage(reply) if isinstance(reply, str) else reply
        extras = {"usage_metadata": USAGE, "response_metadata": {"model_name": "scripted"}}
        return message.model_copy(update=extras)

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=self._message(messages, kwargs))])

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        message = self._message(messages, kwargs)
        for word in re.findall(r"\s*\S+", message.text):
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        parts = [
            {"name": call["name"], "args": json.dumps(call["args"]), "id": call["id"], "index": i}
            for i, call in enumerate(message.tool_calls)
        ]
        last = AIMessageChunk(
            "",
            tool_call_chunks=parts,
            usage_metadata=USAGE,
            response_metadata=message.response_metadata,
        )
        yield ChatGenerationChunk(message=last)


def scripted(*replies, **options):
    """Gives the replies in turn, and then repeats the last. An exception is raised."""

    def reply(messages):
        entry = replies[min(len(model.requests), len(replies)) - 1]
        if isinstance(entry, BaseException):
            raise entry
        return entry

    model = Model(reply=reply, **options)
    return model
