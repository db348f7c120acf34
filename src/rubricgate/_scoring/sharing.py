"""What judges, tickets and logs may see of a context or of a tool's arguments: no credentials."""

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

from .._base.values import fields_of, leaves, to_plain
from .._conversation.context import DERIVED_KEYS, FinishReason, StageName, is_standard

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")
_ALWAYS = (
    r"credentials?|authori[sz]ation|connection_?string|(database|db)_?(url|uri|pass(word)?)|"
    r"(api|access|private|signing|encryption|session|license|master|ssh|openai|anthropic)_?keys?"
    r"(?!word)|(access|refresh|api)_?tokens?|(^|_)(pwd|auth|bearer|jwt|cookies?|dsn|otp)(?=$|_)"
)
# These words also name things that are no credentials: a secret word, a currency's token.
_SOMETIMES = r"pass(word|wd|phrase)|secret(?!ar)(_?key)?|token(_?(value|\d+))?$"
_CREDENTIAL = re.compile(f"{_ALWAYS}|{_SOMETIMES}")
_ENDS_ALWAYS, _ENDS_SOMETIMES = (re.compile(f"({words})$") for words in (_ALWAYS, _SOMETIMES))
_SHORTEST_KEY = 16
# These are kept from judges and tickets too. They are apart, as the words above move fingerprints.
_PASSWORD = re.compile(
    r"(pass(words?|wd|phrase|code)|secret|(^|_)(otp|pin|cv[cv]2?))"
    r"(_?(again|confirm|confirmation|hash|repeat))?$"
)
_MAY_BE_KEY = re.compile(r"(^|_)(key|pass|pat|session(_id)?|sid|sig|signature|token)$")
_RANDOM = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[\w+=-]{12,}")
_REDACTED = "[redacted secret]"
_LONGEST_NAME = 60
_SHORTEST_SECRET = 10  # With its label or its URL's scheme.

_SCALARS = (str, int, float, type(None), Decimal, date, time, UUID, Enum)
_MAX_DEPTH = 51
_WITHHELD = object()

_redact_secrets: Callable[[str], str] = str


def redact_secrets_with(redact: Callable[[str], str]) -> None:
    """Take the detector of `no_secrets`, which this layer cannot import."""
    global _redact_secrets
    _redact_secrets = redact


def _redacted(text: str) -> str:
    return text if len(text) < _SHORTEST_SECRET else _redact_secrets(text)


@lru_cache(maxsize=4096)
def _words(name: str) -> str:
    return _WORD_BREAK.sub("_", name).lower()


@lru_cache(maxsize=4096)
def is_credential(name: str) -> bool:
    """Whether a key or a variable is named like a password, a token or an API key."""
    return _CREDENTIAL.search(_words(name)) is not None


def holds_credential(name: str, value: object) -> bool:
    """Whether a variable's name and value leave no doubt that it is one."""
    if _ENDS_ALWAYS.search(_words(name)):
        return True
    if not is_credential(name):
        return False
    if isinstance(value, str | bytes) and value:
        is_key = len(value) >= _SHORTEST_KEY and len(value.split()) == 1
        return is_key and _ENDS_SOMETIMES.search(_words(name)) is not None
    return value is None or value == "" or hasattr(value, "get_secret_value")


def _is_secret(name: str, value: object) -> bool:
    return is_credential(name) or is_hidden_argument(name, value)


def judge_context(context: Mapping[str, Any], share: Collection[str] | None) -> dict[str, Any]:
    """What a judge sees: as a ticket, but the newer standard keys only if `share` names them."""
    if share is None:
        context = {k: v for k, v in context.items() if not _is_standard(k, v)}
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
    copied = _Copier(objects=share is not None).copy(chosen)
    for key, value in chosen.items():  # A store tells these from the user's own by their type.
        if key in copied and _is_standard(key, value):
            copied[key] = type(value)(copied[key])
    return copied


def _is_standard(key: str, value: object) -> bool:
    return isinstance(value, FinishReason | StageName) or is_standard(key, value)


def _is_derivable(key: str, context: Mapping[str, Any]) -> bool:
    if not is_standard(key, context[key]) or not {"messages", "tool_history"} <= context.keys():
        return False
    if key != "instructions" or not context[key]:
        return True
    # Some frameworks give the instructions beside the messages.
    return {"role": "system", "content": context[key]} in context["messages"][:1]


def without_credentials(arguments: Any, share: Collection[str] | None = None) -> Any:
    """A tool's arguments as judges, reviewers and records get them. Mostly the object itself."""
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
    """A reviewer must see what decides the call, such as `token="ETH"` or `reset_password=True`."""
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
    is_named = _ENDS_ALWAYS.search(words) or _ENDS_SOMETIMES.search(words)
    return bool(is_named or _PASSWORD.search(words) or _MAY_BE_KEY.search(words))


def _without_labelled_secret(pair: Any) -> Any:
    """Headers and environments also come as `(name, value)` or `{"name": ..., "value": ...}`."""
    if isinstance(pair, dict):
        name, value = pair.get("name", pair.get("key")), pair.get("value")
    elif isinstance(pair, list | tuple) and len(pair) == 2:
        name, value = pair
    else:
        return pair
    if not (isinstance(name, str) and isinstance(value, str) and len(value) >= _SHORTEST_SECRET):
        return pair
    if len(name) > _LONGEST_NAME or " " in name or not is_hidden_argument(name, value):
        return pair
    return pair | {"value": _REDACTED} if isinstance(pair, dict) else [name, _REDACTED]


def with_credentials(reviewed: Any, arguments: Any, share: Collection[str] | None = None) -> Any:
    """Arguments that a reviewer saw or edited, with what was kept from them put back.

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


def _as_said(value: Any) -> dict[str, Any] | None:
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
        self._redactions: dict[str, str] = {}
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
                    parts[name] = self._plain(part)
                    continue
                parts[name] = self._texts.get(id(part), _WITHHELD)
                if id(part) in self._containers and len(ancestors) < _MAX_DEPTH:
                    queue.append((part, parts, name, ancestors))
        for container, parts, parent, key in reversed(copies):
            parent[key] = self._without_withheld(container, parts)
        result: dict[str, Any] = top[None]
        return result

    def _plain(self, scalar: object) -> object:
        if not isinstance(plain := to_plain(scalar), str):
            return plain
        if plain not in self._redactions:  # A conversation has each tool's result several times.
            self._redactions[plain] = _redacted(plain)
        return self._redactions[plain]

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
            parts: dict[Any, Any] | None
            if is_list:
                parts = dict(enumerate(_without_labelled_secret(value)))
            else:
                parts = root if value is root else self._fields(value)
            if parts is None:
                self._texts[id(value)] = _redacted(str(value)) if self._objects else _WITHHELD
                continue
            size = sum(8 + (len(part) if isinstance(part, str) else 0) for part in parts.values())
            self._containers[id(value)] = _Container(value, is_list, parts, size)
            if depth < _MAX_DEPTH:
                queue += ((p, depth + 1) for p in parts.values() if not isinstance(p, _SCALARS))

    def _fields(self, value: Any) -> dict[Any, Any] | None:
        fields = value if isinstance(value, Mapping) else _as_said(value)
        if fields is None and self._objects:
            fields = fields_of(value)
        if fields is None:
            return None
        named = {str(key): part for key, part in fields.items() if not _is_secret(str(key), part)}
        safe: dict[str, Any] = _without_labelled_secret(named)
        return safe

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
