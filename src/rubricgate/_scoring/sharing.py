"""What may leave the process: plain copies of a context or of arguments, with no credentials."""

import re
from collections import deque
from collections.abc import Callable, Collection, Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple
from uuid import UUID

from .._base import fields_of, to_plain
from .._conversation import Sources, sources_in
from .context import StageName

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")
_CREDENTIAL = re.compile(
    r"pass(word|wd|phrase)|secret(?!ar)|credential|authori[sz]ation|"
    r"(api|access|private|signing|encryption|session|license|master|ssh|openai|anthropic)_?key(?!word)|"
    r"(^|_)(pwd|auth|bearer|jwt|cookies?|dsn|otp)($|_)|token(_?(value|\d+))?$|"
    r"(access|refresh|api)_?tokens?|connection_?string|(database|db)_?(url|uri|pass)"
)


@lru_cache(maxsize=4096)
def is_credential(key: str) -> bool:
    """Whether a key or a variable is named like a password, a token or an API key."""
    return _CREDENTIAL.search(_WORD_BREAK.sub("_", key).lower()) is not None


__all__ = ["FinishReason", "Sources", "as_said", "sources_in"]


class FinishReason(str):
    """The standard `finish_reason`. The type tells it from a user's key of that name."""

    __slots__ = ()


def as_said(value: Any) -> dict[str, Any] | None:
    """A framework's message or document, reduced to what was said; `None` for anything else."""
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


_SCALARS = (str, int, float, type(None), Decimal, date, time, UUID, Enum)
_STANDARD_TYPES: dict[str, Callable[[Any], Any]] = {
    "sources": Sources,
    "finish_reason": FinishReason,
    "stage": StageName,
}
_MAX_DEPTH = 51
_WITHHELD = object()


def shared(context: Mapping[str, Any], share: Collection[str] | None) -> dict[str, Any]:
    """What a judge sees: as `kept`, but `sources` and `finish_reason` only if `share` says."""
    if share is None:
        context = {k: v for k, v in context.items() if not _is_standard(k, v)}
    return kept(context, share)


def kept(context: Mapping[str, Any], share: Collection[str] | None) -> dict[str, Any]:
    """What tickets keep: the keys in `share`, or else all plain data but secrets and `deps`."""
    if share is None:
        chosen = {
            str(k): v for k, v in context.items() if k != "deps" and not is_credential(str(k))
        }
    else:
        chosen = {key: context[key] for key in share if key in context}
    copied = _Copier(objects=share is not None).copy(chosen)
    for key, kind in _STANDARD_TYPES.items():  # A store tells them from the user's own by type.
        if key in copied and _is_standard(key, chosen.get(key)):
            copied[key] = kind(copied[key])
    return copied


def _is_standard(key: str, value: object) -> bool:
    return type(value) is _STANDARD_TYPES.get(key)


class _Container(NamedTuple):
    value: object  # Held so that its id is not used again.
    is_list: bool
    parts: dict[Any, Any]
    size: int  # Roughly its characters as JSON, without those of the containers in it.


class _Copier:
    """Copies values that may refer to each other, at a cost in line with their number.

    Each container is copied where it is nearest to the top. Further references to it are copied
    too while an allowance lasts, and one from inside itself never is.

    Args:
        objects: Copy objects other than messages and documents too, by their fields or as text.
    """

    def __init__(self, *, objects: bool) -> None:
        self._objects = objects
        self._containers: dict[int, _Container] = {}
        self._texts: dict[int, object] = {}
        self._has_repeats = False

    def copy(self, root: dict[str, Any]) -> dict[str, Any]:
        self._read(root)
        allowance = self._allowance_for_repeats()
        top: dict[Any, Any] = {}
        queue: deque[tuple[Any, dict[Any, Any], Any, tuple[int, ...]]]
        queue = deque([(root, top, None, ())])
        copied: set[int] = set()
        copies = []
        while queue:
            value, parent, key, ancestors = queue.popleft()
            container = self._containers[id(value)]
            if id(value) in copied:
                if id(value) in ancestors or container.size > allowance:
                    continue
                allowance -= container.size
            copied.add(id(value))
            ancestors = (*ancestors, id(value))
            parts: dict[Any, Any] = {}
            copies.append((container, parts, parent, key))
            for name, part in container.parts.items():
                if isinstance(part, _SCALARS):
                    parts[name] = to_plain(part)
                    continue
                parts[name] = self._texts.get(id(part), _WITHHELD)
                if id(part) in self._containers and len(ancestors) < _MAX_DEPTH:
                    queue.append((part, parts, name, ancestors))
        for container, parts, parent, key in reversed(copies):
            parent[key] = self._without_withheld(container, parts)
        result: dict[str, Any] = top[None]
        return result

    def _without_withheld(self, container: _Container, parts: dict[Any, Any]) -> object:
        if not container.is_list:
            return {name: part for name, part in parts.items() if part is not _WITHHELD}
        items = [item for item in parts.values() if item is not _WITHHELD]
        return items if items or not parts or self._objects else _WITHHELD

    def _read(self, root: dict[str, Any]) -> None:
        """Look into every value once, nearest first."""
        queue: deque[tuple[Any, int]] = deque([(root, 0)])
        while queue:
            value, depth = queue.popleft()
            if id(value) in self._containers or id(value) in self._texts:
                self._has_repeats = True
                continue
            is_list = isinstance(value, list | tuple | set | frozenset)
            parts = (
                root
                if value is root
                else dict(enumerate(value))
                if is_list
                else self._fields(value)
            )
            if parts is None:
                self._texts[id(value)] = str(value) if self._objects else _WITHHELD
                continue
            size = sum(8 + (len(part) if isinstance(part, str) else 0) for part in parts.values())
            self._containers[id(value)] = _Container(value, is_list, parts, size)
            if depth < _MAX_DEPTH:
                queue += ((p, depth + 1) for p in parts.values() if not isinstance(p, _SCALARS))

    def _fields(self, value: Any) -> dict[Any, Any] | None:
        fields = value if isinstance(value, Mapping) else as_said(value)
        if fields is None and self._objects:
            fields = fields_of(value)
        if fields is None:
            return None
        return {str(key): part for key, part in fields.items() if not is_credential(str(key))}

    def _allowance_for_repeats(self) -> int:
        """Ample for data that merely shares parts, and small where there are back references."""
        if not self._has_repeats:
            return 0
        size = sum(container.size for container in self._containers.values())
        references = {
            identity: [
                id(part) for part in container.parts.values() if id(part) in self._containers
            ]
            for identity, container in self._containers.items()
        }
        try:
            TopologicalSorter(references).prepare()
        except CycleError:
            return 2_000 + size
        return 100_000 + 20 * size
