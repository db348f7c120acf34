"""The context that checks read, and the part of it that may leave the process."""

import re
from collections.abc import Collection, Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any, NoReturn
from uuid import UUID

from .errors import MissingContext
from .values import fields_of, to_plain

_SCALARS = (str, int, float, type(None), Decimal, date, time, UUID, Enum)
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")
_CREDENTIAL = re.compile(
    r"pass(word|wd|phrase)|secret(?!ar)|credential|authori[sz]ation|"
    r"(api|access|private|signing|encryption|session|license|master|ssh|openai|anthropic)_?key(?!word)|"
    r"(^|_)(pwd|auth|bearer|jwt|cookies?|dsn|otp)($|_)|token(_?(value|\d+))?$|"
    r"(access|refresh|api)_?tokens?|connection_?string|(database|db)_?(url|uri|pass)"
)
_WITHHELD = object()


class Context(dict[str, Any]):
    """A call's context. A missing key says so, which a bare `KeyError` does not."""

    __slots__ = ()

    def __missing__(self, key: str) -> NoReturn:
        raise MissingContext(key)


def as_context(context: Mapping[str, Any] | None) -> Context:
    if context is None:
        return Context()
    if not isinstance(context, Mapping):
        raise TypeError(
            f"context must be a mapping of names to values, not {type(context).__name__}; "
            'write {"name": value}'
        )
    return Context(context)


@lru_cache(maxsize=4096)
def is_credential(key: str) -> bool:
    return _CREDENTIAL.search(_WORD_BREAK.sub("_", key).lower()) is not None


def shared(context: Mapping[str, Any], share: Collection[str] | None) -> dict[str, Any]:
    """A plain copy of what judges, stores and handlers may see."""
    if share is None:
        parts = {key: value for key, value in context.items() if key != "deps"}
        copied: dict[str, Any] = _copy(parts, (), objects=False)
        return copied
    return {key: _copy(context[key], (), objects=True) for key in share if key in context}


def _copy(value: Any, parents: tuple[int, ...], *, objects: bool) -> Any:
    if isinstance(value, _SCALARS):
        return to_plain(value)
    if id(value) in parents or len(parents) > 50:
        return _WITHHELD
    parents = (*parents, id(value))
    if isinstance(value, list | tuple | set | frozenset):
        items = (_copy(item, parents, objects=objects) for item in value)
        kept = [item for item in items if item is not _WITHHELD]
        return kept if kept or not value or objects else _WITHHELD
    fields = value if isinstance(value, Mapping) else _message(value)
    if fields is None and objects:
        fields = fields_of(value)
    if fields is None:
        return str(value) if objects else _WITHHELD
    pairs = (
        (str(key), _copy(part, parents, objects=objects))
        for key, part in fields.items()
        if not is_credential(str(key))
    )
    return {key: part for key, part in pairs if part is not _WITHHELD}


def _message(value: Any) -> dict[str, Any] | None:
    """A framework's message or document, reduced to what was said."""
    if hasattr(value, "page_content"):
        return {"content": value.page_content, "metadata": getattr(value, "metadata", {})}
    if getattr(value, "kind", None) in ("request", "response") and hasattr(value, "parts"):
        role = "user" if value.kind == "request" else "assistant"
        return {"role": role, "content": [p.content for p in value.parts if hasattr(p, "content")]}
    sender = getattr(value, "role", None) or getattr(value, "type", None)
    if isinstance(sender, str) and hasattr(value, "content"):
        role = {"human": "user", "ai": "assistant"}.get(sender, sender)
        known = role in ("user", "assistant", "system", "developer", "tool")
        return {"role": role, "content": value.content} if known else None
    return None
