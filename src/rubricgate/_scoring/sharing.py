"""What judges, tickets and logs may see of a context or of a tool's arguments: no credentials."""

import re
from collections import deque
from collections.abc import Callable, Collection, Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from functools import cache, lru_cache
from typing import Any, NamedTuple, cast
from uuid import UUID

from .._base.values import fields_of, leaves, to_plain
from .._conversation.context import DERIVED_KEYS, is_standard

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")
_SURE_WORDS = (
    r"credentials?|authori[sz]ation|connection_?string|(database|db)_?(url|uri|pass(word)?)|"
    r"(api|access|private|signing|encryption|session|license|master|ssh|openai|anthropic)_?keys?"
    r"(?!word)|(access|refresh|api)_?tokens?|(^|_)(pwd|auth|bearer|jwt|cookies?|dsn|otp)(?=$|_)"
)
# These words can also name harmless things: a secret word in a game, a currency's token.
_AMBIGUOUS_WORDS = r"pass(word|wd|phrase)|secret(?!ar)(_?key)?|token(_?(value|\d+))?$"
_CREDENTIAL = re.compile(f"{_SURE_WORDS}|{_AMBIGUOUS_WORDS}")
_ENDS_SURE = re.compile(f"({_SURE_WORDS})$")
_ENDS_AMBIGUOUS = re.compile(f"({_AMBIGUOUS_WORDS})$")
_MIN_KEY_LENGTH = 16
# Also hidden from judges and tickets. Adding them to the words above would change fingerprints.
_PASSWORD = re.compile(
    r"(pass(words?|wd|phrase|code)|secret|(^|_)(otp|pin|cv[cv]2?))"
    r"(_?(again|confirm|confirmation|hash|repeat))?$"
)
_MAY_BE_KEY = re.compile(r"(^|_)(key|pass|pat|session(_id)?|sid|sig|signature|token)$")
_RANDOM = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[\w+=-]{12,}")
_REDACTED = "[redacted secret]"
_MAX_NAME_LENGTH = 60
_MIN_SECRET_LENGTH = 10  # With its label or its URL's scheme.

_SCALARS = (str, int, float, type(None), Decimal, date, time, UUID, Enum)
_COLLECTIONS = (list, tuple, set, frozenset)
_MAX_DEPTH = 51
_WITHHELD = object()

_redact_secrets: Callable[[str], str] = str


def redact_secrets_with(redact: Callable[[str], str]) -> None:
    """Register the detector of `no_secrets`, which this layer cannot import."""
    global _redact_secrets
    _redact_secrets = redact


def _redacted(text: str) -> str:
    return text if len(text) < _MIN_SECRET_LENGTH else _redact_secrets(text)


@lru_cache(maxsize=4096)
def _words(name: str) -> str:
    return _WORD_BREAK.sub("_", name).lower()


@lru_cache(maxsize=4096)
def is_credential(name: str) -> bool:
    """Whether a key or a variable is named like a password, a token or an API key."""
    return _CREDENTIAL.search(_words(name)) is not None


def holds_credential(name: str, value: object) -> bool:
    """Whether a variable's name and value leave no doubt that it is a credential."""
    if _ENDS_SURE.search(_words(name)):
        return True
    if not is_credential(name):
        return False
    if isinstance(value, str | bytes) and value:
        is_key = len(value) >= _MIN_KEY_LENGTH and len(value.split()) == 1
        return is_key and _ENDS_AMBIGUOUS.search(_words(name)) is not None
    return value is None or value == "" or hasattr(value, "get_secret_value")


def _is_secret(name: str, value: object) -> bool:
    return is_credential(name) or is_hidden_argument(name, value)


def judge_context(context: Mapping[str, Any], share: Collection[str] | None) -> dict[str, Any]:
    """What a judge sees: as a ticket, but the newer standard keys only if `share` names them."""
    if share is None:
        context = {k: v for k, v in context.items() if not is_standard(v)}
    return ticket_context(context, share)


def ticket_context(context: Mapping[str, Any], share: Collection[str] | None) -> dict[str, Any]:
    """What tickets keep: the keys in `share`, or else all plain data but secrets and `deps`."""
    if share is None:
        chosen = {
            str(key): value
            for key, value in context.items()
            if key != "deps"
            and not _is_secret(str(key), value)
            and not (key in DERIVED_KEYS and _is_derivable(key, context))
        }
    else:
        chosen = {key: context[key] for key in share if key in context}
    copied = _ContextCopier(objects=share is not None).copy(chosen)
    for key, value in chosen.items():  # A store recognises the standard keys by their types.
        if key in copied and is_standard(value):
            copied[key] = type(value)(copied[key])
    return copied


def _is_derivable(key: str, context: Mapping[str, Any]) -> bool:
    if not is_standard(context[key]) or not {"messages", "tool_history"} <= context.keys():
        return False
    if key != "instructions" or not context[key]:
        return True
    # Some frameworks give the instructions beside the messages.
    return {"role": "system", "content": context[key]} in context["messages"][:1]


def without_credentials(arguments: Any, share: Collection[str] | None = None) -> Any:
    """A tool's arguments for judges, reviewers and records: the same object if none is secret."""
    plain = to_plain(arguments)
    visible = _visible(plain, share or ())
    return arguments if visible == plain else visible


def _visible(plain: Any, share: Collection[str]) -> Any:
    if isinstance(plain, dict):
        return {
            name: _visible(part, ())
            for name, part in _without_labelled_secret(plain).items()
            if name in share or not is_hidden_argument(name, part)
        }
    if isinstance(plain, list):
        return [_visible(part, ()) for part in _without_labelled_secret(plain)]
    return _redacted(plain) if isinstance(plain, str) else plain


def is_hidden_argument(name: str, value: object) -> bool:
    """Whether it is a secret. A reviewer must still see `token="ETH"` or `reset_password=True`."""
    if isinstance(value, bool) or not _may_be_secret(name):
        return False
    if _PASSWORD.search(_words(name)):
        return True
    if isinstance(value, str) and _RANDOM.fullmatch(value):
        return True
    is_address = isinstance(value, str) and "://" in value  # Only its password is redacted.
    is_number = isinstance(value, int | float | None)
    return is_credential(name) and not (is_address or is_number) and holds_credential(name, value)


@lru_cache(maxsize=4096)
def _may_be_secret(name: str) -> bool:
    words = _words(name)
    is_named = _ENDS_SURE.search(words) or _ENDS_AMBIGUOUS.search(words)
    return bool(is_named or _PASSWORD.search(words) or _MAY_BE_KEY.search(words))


def _without_labelled_secret(pair: Any) -> Any:
    """Headers and environments also come as `(name, value)` or `{"name": ..., "value": ...}`."""
    if isinstance(pair, dict):
        name, value = pair.get("name", pair.get("key")), pair.get("value")
    elif isinstance(pair, list | tuple) and len(pair) == 2:
        name, value = pair
    else:
        return pair
    if not (isinstance(name, str) and isinstance(value, str) and len(value) >= _MIN_SECRET_LENGTH):
        return pair
    if len(name) > _MAX_NAME_LENGTH or " " in name or not is_hidden_argument(name, value):
        return pair
    return pair | {"value": _REDACTED} if isinstance(pair, dict) else [name, _REDACTED]


def with_credentials(reviewed: Any, arguments: Any, share: Collection[str] | None = None) -> Any:
    """Arguments that a reviewer saw or edited, with the hidden credentials put back.

    Raises:
        ValueError: A text was changed around a secret that the reviewer could not see.
    """
    return _restored(reviewed, arguments, without_credentials(arguments, share))


def _restored(reviewed: Any, original: Any, visible: Any) -> Any:
    if visible is original or visible == to_plain(original):
        return reviewed
    if reviewed == visible:
        return original
    if isinstance(reviewed, Mapping) and isinstance(visible, dict):
        parts = {str(name): part for name, part in (fields_of(original) or {}).items()}
        return {name: part for name, part in parts.items() if name not in visible} | {
            name: _restored(part, parts[name], visible[name]) if name in visible else part
            for name, part in reviewed.items()
        }
    if isinstance(reviewed, list) and isinstance(visible, list) and len(reviewed) == len(visible):
        return list(map(_restored, reviewed, original, visible))
    if any(isinstance(leaf, str) and "[redacted " in leaf for leaf in leaves(reviewed)):
        raise ValueError("a value that holds a redacted secret must be kept or replaced whole")
    return reviewed


def _message_fields(value: Any) -> dict[str, Any] | None:
    """The role and content of a framework's message or document, or `None` if it is neither."""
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


class _Container(NamedTuple):
    value: object  # Held so that its id is not used again.
    parts: dict[Any, Any]
    size: int  # Roughly its characters as JSON, without those of the containers in it.


_Job = tuple[_Container, dict[Any, Any], Any, tuple[int, ...]]
"""A container to copy, its parent's copy, its key there, and the ids of its ancestors."""


class _ContextCopier:
    """Copies a context to plain data without its secrets, in time proportional to its size.

    Values may refer to each other. Each container is copied where it is nearest to the top, and
    then at its other places until a size budget is spent. It is never copied inside itself.

    Args:
        objects: Copy objects other than messages and documents too, by their fields or as text.
    """

    def __init__(self, *, objects: bool) -> None:
        self._objects = objects
        self._redacted = cache(_redacted)  # A conversation has each tool's result several times.
        self._containers: dict[int, _Container] = {}
        self._new: deque[_Job] = deque()
        self._repeated: deque[_Job] = deque()
        self._size = self._repeated_size = 0
        self._has_cycle = False

    def copy(self, root: dict[str, Any]) -> dict[str, Any]:
        top: dict[Any, Any] = {}
        self._new.append((self._register(root, root), top, None, ()))
        copies = []
        while self._new or self._repeated:
            is_repeat = not self._new
            container, parent, key, ancestors = (self._new or self._repeated).popleft()
            if is_repeat and not self._spend(container.size):
                continue
            parts = dict.fromkeys(container.parts, _WITHHELD)
            for name, part in container.parts.items():
                self._copy_part(part, parts, name, (*ancestors, id(container.value)))
            copies.append((container, parts, parent, key))
        for container, parts, parent, key in reversed(copies):
            visible = {name: part for name, part in parts.items() if part is not _WITHHELD}
            if not isinstance(container.value, _COLLECTIONS):
                parent[key] = visible
            elif visible or not parts or self._objects:
                parent[key] = list(visible.values())
        return cast(dict[str, Any], top[None])

    def _copy_part(
        self, value: Any, parent: dict[Any, Any], key: Any, ancestors: tuple[int, ...]
    ) -> None:
        """Put a scalar in its parent, or queue a container."""
        if isinstance(value, _SCALARS):
            plain = to_plain(value)
            parent[key] = self._redacted(plain) if isinstance(plain, str) else plain
        elif id(value) in ancestors:
            self._has_cycle = True
        elif len(ancestors) >= _MAX_DEPTH:
            return
        elif id(value) in self._containers:
            self._repeated.append((self._containers[id(value)], parent, key, ancestors))
        elif (parts := self._parts_of(value)) is not None:
            self._new.append((self._register(value, parts), parent, key, ancestors))
        elif self._objects:
            parent[key] = self._redacted(str(value))

    def _parts_of(self, value: Any) -> dict[Any, Any] | None:
        if isinstance(value, _COLLECTIONS):
            return dict(enumerate(_without_labelled_secret(value)))
        fields = value if isinstance(value, Mapping) else _message_fields(value)
        if fields is None and (not self._objects or (fields := fields_of(value)) is None):
            return None
        named = {str(key): part for key, part in fields.items() if not _is_secret(str(key), part)}
        return dict(_without_labelled_secret(named))

    def _register(self, value: object, parts: dict[Any, Any]) -> _Container:
        size = sum(8 + (len(part) if isinstance(part, str) else 0) for part in parts.values())
        self._size += size
        self._containers[id(value)] = container = _Container(value, parts, size)
        return container

    def _spend(self, size: int) -> bool:
        """The budget is ample for data that only shares parts, and small if there is a cycle."""
        budget = 2_000 + self._size if self._has_cycle else 100_000 + 20 * self._size
        if fits := self._repeated_size + size <= budget:
            self._repeated_size += size
        return fits
