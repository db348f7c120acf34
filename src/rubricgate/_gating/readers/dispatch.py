"""Finds the reader that knows a value."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from . import (
    anthropic,
    bedrock,
    gemini,
    langchain,
    llama_index,
    mistral,
    ollama,
    openai_agents,
    openai_chat,
    openai_responses,
    pydantic_ai,
)
from .turn import Turn, Unfinished

Reader = Callable[[Any, Turn], bool]
"""Adds what a value says to a turn, or returns `False` if it does not know the value."""

_BY_PACKAGE: dict[str, Reader] = {
    "agents": openai_agents.read,
    "anthropic": anthropic.read,
    "botocore": bedrock.read,
    "google": gemini.read,
    "langchain_core": langchain.read,
    "llama_index": llama_index.read,
    "mistralai": mistral.read,
    "ollama": ollama.read,
    "pydantic_ai": pydantic_ai.read,
}
# Other clients copy these shapes, so they are tried on an object of any package.
_BY_SHAPE: tuple[Reader, ...] = (
    openai_chat.read,
    openai_responses.read,
    anthropic.read,
    pydantic_ai.read,
    langchain.read,
)


def read_into(turn: Turn, value: Any) -> bool:
    """Add a reply or a chunk to `turn`. Says whether any reader knew it."""
    readers = _readers_for(type(value))  # type: ignore[arg-type]
    return any(read(value, turn) for read in readers)


@lru_cache(maxsize=512)
def _readers_for(kind: type) -> tuple[Reader, ...]:
    if issubclass(kind, Mapping):
        return langchain.read, bedrock.read
    if kind in (list, tuple, int, float, bool, type(None)) or issubclass(kind, str):
        return ()
    packages = dict.fromkeys(str(base.__module__).partition(".")[0] for base in kind.__mro__)
    own = [_BY_PACKAGE[package] for package in packages if package in _BY_PACKAGE]
    last = [_refuse_unfinished] if issubclass(kind, Iterator | AsyncIterator | Awaitable) else []
    return (*own, *_BY_SHAPE, *last)


def _refuse_unfinished(value: Any, turn: Turn) -> bool:
    raise Unfinished("the output is not finished; await it, or gate the function that makes it")
