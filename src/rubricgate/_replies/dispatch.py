"""Finds the reader that knows a returned value, and gives what a gate scores of it."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from .._base.errors import Unscorable
from .._base.values import class_names, is_a
from .anthropic_replies import read_anthropic, read_anthropic_message, read_bedrock, read_strands
from .framework_replies import read_langchain, read_llama_index, read_mcp, read_pydantic_ai
from .gemini_replies import read_gemini
from .openai_replies import (
    read_agents_sdk,
    read_chat,
    read_mistral,
    read_ollama,
    read_openai,
    read_responses,
)
from .turn import TOOL_TURN, HeldStream, Turn, Usage

Extract = Callable[[Any], Any] | None

Reader = Callable[[Any, Turn], bool]
"""Adds what a value says to a turn, or returns `False` if it does not know the value."""

_BY_PACKAGE: dict[str, Reader] = {
    "agents": read_agents_sdk,
    "fastmcp": read_mcp,
    "google": read_gemini,
    "langchain_core": read_langchain,
    "llama_index": read_llama_index,
    "mcp": read_mcp,
    "mcp_types": read_mcp,
    "mistralai": read_mistral,
    "ollama": read_ollama,
    "pydantic_ai": read_pydantic_ai,
    "strands": read_strands,
}
# Other clients copy these shapes, so they are tried on an object of any package.
_BY_SHAPE = (read_chat, read_responses, read_anthropic, read_pydantic_ai, read_langchain)
_WHOLE_REPLIES = (read_openai, read_anthropic_message)
# What has to be opened or read before it holds an answer: a package, its classes and the remedy.
_NOT_OPEN = "the stream is not open; gate a generator that yields inside its `with`"
_NOT_READ = "the stream is not read; gate a generator that yields its"
_UNFINISHED = (
    ("openai", "(ChatCompletion|Response)StreamManager", _NOT_OPEN),
    ("anthropic", "MessageStreamManager", _NOT_OPEN),
    ("botocore", "EventStream", f"{_NOT_READ} events"),
    (
        "botocore",
        "StreamingBody",
        "the body is not read; return the text in it, or call `converse`",
    ),
    ("llama_index", "AsyncStreamingResponse|StreamingAgentChatResponse", f"{_NOT_READ} text"),
)
# An object from one of these modules wraps an answer, and is never the answer itself.
_SDKS = (
    "agents.items agents.result agents.stream_events anthropic autogen_agentchat autogen_core"
    " cerebras.cloud claude_agent_sdk cohere crewai.crews crewai.tasks fastmcp fireworks"
    " google.adk google.genai google.generativeai groq huggingface_hub.inference"
    " langchain_core.messages langchain_core.outputs langgraph litellm llama_index.core.base"
    " mcp mcp_types mistralai ollama openai pydantic_ai strands together vertexai xai_sdk"
)
_SDK_MODULES = tuple(f"{module}." for module in _SDKS.split())
# Files and documents are data, whichever SDK's class holds them.
_DATA = re.compile(r"Binary\w+|\w*(Audio|Blob|Document|File|Image|Node|NodeWithScore|Url|Video)")
_PART_MODULES = ("anthropic.types.", "openai.types.responses.", "google.genai.types")


class Reply(NamedTuple):
    """What a gate needs of a returned value.

    Attributes:
        answer: What to score, or `TOOL_TURN`.
        finish_reason: `stop`, `length`, `content_filter`, `refusal` or `tool_call`, if known.
        usage: The tokens, if the reply has them.
        id: The provider's id of the reply.
        is_truncated: A token limit, a filter or the early end of its stream cut the reply off.
        has_calls: It calls tools, and `answer` is only its text, or `TOOL_TURN`.
    """

    answer: Any
    finish_reason: str | None = None
    usage: Usage | None = None
    id: str | None = None
    is_truncated: bool = False
    has_calls: bool = False


def read_reply(returned: Any, extract: Extract = None) -> Reply:
    """Read a returned value or a held stream.

    Raises:
        Unscorable: The reply failed, is not finished, or is of a type that cannot be read.
    """
    if extract is None and type(returned) is str:
        return Reply(returned)
    has_extract = is_custom(extract)
    turn = _turn_despite_errors(returned) if has_extract else _turn_in(returned)
    if turn is None:
        if extract and has_extract:
            return Reply(extract(returned))
        _refuse_unknown(returned)
        return Reply(returned)
    turn.require_answer()
    has_calls = False
    if not (extract and has_extract):
        answer = turn.answer(with_calls=extract is tool_arguments)
        has_calls = turn.ends_in_call if turn.is_stream else bool(turn.calls)
        has_calls &= not (turn.values or turn.is_paused or extract is tool_arguments)
    elif not isinstance(returned, HeldStream):
        answer = extract(returned)
    else:  # Chunks that are not strings have been through `extract` one by one.
        answer = extract(str(returned)) if returned.is_plain else str(returned)
    is_truncated = turn.is_truncated() and not (
        isinstance(returned, HeldStream) and returned.is_partial
    )
    return Reply(answer, turn.finish_reason(), turn.usage(), turn.id, is_truncated, has_calls)


def usage_in(returned: Any) -> Usage | None:
    """The tokens of any value, even of a reply that `read_reply` refuses. Never raises."""
    turn = _turn_despite_errors(returned)
    return None if turn is None else turn.usage()


def answer_in(returned: Any) -> Any:
    """The text or parsed output of a reply, even of a failed one; any other value as it is.

    This is for showing and storing. What is scored comes from `read_reply`.
    """
    turn = None if isinstance(returned, str) else _turn_in(returned)
    return returned if turn is None else turn.answer()


def reply_text(reply: Any) -> Any:
    """The answer in an SDK's reply, as a gate's checks get it.

    Args:
        reply: What an SDK or a framework returned.

    Returns:
        Its text, or its parsed output if it has one. A value of an unknown type is returned as
        it is.
    """
    answer = answer_in(reply)
    return "" if answer is TOOL_TURN else answer


def tool_arguments(reply: Any) -> Any:
    """As `Gate(extract=tool_arguments)`, scores a tool call that stands for the answer.

    Args:
        reply: What an SDK or a framework returned.

    Returns:
        The parsed arguments of its tool call, or its text if it calls no tool. If it has several
        calls, or text beside a call, a list of them all. A value of an unknown type is returned
        as it is.
    """
    turn = _turn_in(reply)
    answer = reply if turn is None else turn.answer(with_calls=True)
    return "" if answer is TOOL_TURN else answer


def is_custom(extract: Extract) -> bool:
    """Whether `extract` is a user's function. Ours need the whole turn, so are never called."""
    return extract is not None and extract is not reply_text and extract is not tool_arguments


def _turn_in(returned: Any) -> Turn | None:
    if isinstance(returned, HeldStream):
        return returned.turn
    turn = Turn()
    if type(returned) in (list, tuple) and returned and all(map(_is_part_of_reply, returned)):
        return turn if all(read_into(turn, part) for part in returned) else None
    return turn if read_into(turn, returned) else None


def _turn_despite_errors(returned: Any) -> Turn | None:
    """A user's `extract` may know how to read what no reader can."""
    with suppress(Exception):
        return _turn_in(returned)
    return None


def read_into(turn: Turn, value: Any) -> bool:
    """Add a reply or a chunk to `turn`. Says whether any reader knew it."""
    readers = _readers_for(type(value))  # type: ignore[arg-type]
    return any(read(value, turn) for read in readers)


@lru_cache(maxsize=512)
def _readers_for(kind: type) -> tuple[Reader, ...]:
    if issubclass(kind, Mapping):
        return read_langchain, read_bedrock, _refuse_unread_body, *_WHOLE_REPLIES
    if kind in (list, tuple, int, float, bool, type(None)) or issubclass(kind, str):
        return ()
    packages = class_names(kind)  # type: ignore[arg-type]
    for package, classes, remedy in _UNFINISHED:
        if any(re.search(f"({classes})$", name) for name in packages.get(package, ())):
            raise Unscorable(remedy)
    own = [_BY_PACKAGE[package] for package in packages if package in _BY_PACKAGE]
    last = [_refuse_unfinished] if issubclass(kind, Iterator | AsyncIterator | Awaitable) else []
    return (*own, *_WHOLE_REPLIES, *_BY_SHAPE, *last)


def _refuse_unread_body(value: Any, turn: Turn) -> bool:
    """boto3 returns a stream inside a dict."""
    body = "ResponseMetadata" in value and (value.get("stream") or value.get("body"))
    return is_a(body, "botocore", "EventStream", "StreamingBody") and read_into(turn, body)


def _refuse_unfinished(value: Any, turn: Turn) -> bool:
    raise Unscorable("the output is not finished; await it, or gate the function that makes it")


def _is_part_of_reply(value: Any) -> bool:
    """Whether it is an item of a list such as `message.content` or `response.output`."""
    kind = type(value)
    is_whole = kind.__name__.endswith(("Response", "Message")) and "Output" not in kind.__name__
    return str(kind.__module__).startswith(_PART_MODULES) and not is_whole


def _refuse_unknown(returned: Any) -> None:
    """A check such as `"secret" not in output` would pass any SDK object, so refuse them."""
    is_list = type(returned) in (list, tuple)
    for kind in set(map(type, returned)) if is_list else [type(returned)]:
        # LangChain's text and LangGraph's state are subclasses of `str` and `dict`.
        is_data = issubclass(kind, str | Mapping) or _DATA.fullmatch(kind.__name__)
        if not is_data and f"{kind.__module__}.".startswith(_SDK_MODULES):
            name = f"{str(kind.__module__).partition('.')[0]}'s {kind.__name__}"
            raise Unscorable(
                f"cannot find the answer in {'a list of ' * is_list}{name}; return its text, or "
                "give the Gate an extract= that does"
            )
