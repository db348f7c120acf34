"""Reading the output that a check is given."""

from collections import deque
from collections.abc import Iterator, Mapping, Set
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from pathlib import PurePath
from uuid import UUID

from .._scoring.errors import Unscorable
from .._scoring.values import fields_of
from ._unicode import lazy

# Types whose `str` shows all that they hold. Some go by name, to spare their imports.
_PRINTED = (Number, date, time, timedelta, UUID, PurePath)
_PRINTED_NAMES = {"AnyUrl", "Url", "NameEmail", "_IPAddressBase"}
_FENCED = lazy(r"(?ms)^[ \t]*+(`{3,}+(?![^\n`]*+`)|~{3,}+).*?(?:^[ \t]*+\1[`~]*+[ \t\r]*+$|\Z)")


def text_of(output: object) -> str:
    if isinstance(output, str):
        return output
    if isinstance(output, Enum):
        return text_of(output.value)
    raise Unscorable(
        f"this check reads text, not {type(output).__name__}; "
        "pick a text part of the output with field="
    )


def strings_in(output: object, *, labelled: bool = False) -> list[str]:
    """All that an output says, as text. `labelled` puts a field's name before its value."""
    if isinstance(output, str):
        return [output]
    return [f"{name}: {text}" if labelled and name else text for name, text in _walk(output)]


def without_code(text: str, instead: str = "") -> str:
    """Markdown with its fenced code blocks taken out."""
    return _FENCED.sub(instead, text) if "```" in text or "~~~" in text else text


def _walk(output: object) -> Iterator[tuple[str, str]]:
    queue: deque[tuple[str, object]] = deque([("", output)])
    visited: dict[int, object] = {}
    while queue:
        name, part = queue.popleft()
        if isinstance(part, Enum):
            queue.append((name, part.value))
        elif part is None or isinstance(part, bool):
            continue
        elif (text := _printed(part)) is not None:
            yield name, text
        elif id(part) not in visited:
            visited[id(part)] = part
            queue += _parts(name, part)


def _printed(part: object) -> str | None:
    if isinstance(part, str):
        return part
    if isinstance(part, bytes | bytearray):
        return part.decode(errors="replace")
    is_printed = isinstance(part, _PRINTED) or any(
        kind.__name__ in _PRINTED_NAMES for kind in type(part).__mro__
    )
    return str(part) if is_printed else None


def _parts(name: str, whole: object) -> list[tuple[str, object]]:
    if (fields := fields_of(whole)) is not None:
        keys = [("", key) for key in whole] if isinstance(whole, Mapping) else []
        return [*keys, *((str(key)[-40:], part) for key, part in fields.items())]
    if isinstance(whole, list | tuple | deque | Set):
        return [(name, item) for item in whole]
    raise Unscorable(
        f"this check cannot look inside {type(whole).__name__}; pick a part with field=, "
        "or give the gate an extract="
    )
