"""How Python's strings, values, tags and times are spelled in a database."""

import hashlib
import json
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from .._base import to_plain

LONGEST_NAME = 200
"""An index holds this many characters of a conversation's or a tool's name."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_ESCAPED = "\x1a"
_UNSTORABLE = re.compile("[\0\x1a\ud800-\udfff]")
_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_ascii_json = json.JSONEncoder(separators=(",", ":")).encode


def escape(text: str) -> str:
    """Ordinary text as it is. Databases refuse NUL and surrogates, so such text is spelled out."""
    if text.isascii() and "\0" not in text and _ESCAPED not in text:
        return text
    return _ESCAPED + text.encode("unicode_escape").decode() if _UNSTORABLE.search(text) else text


def unescape(stored: str) -> str:
    return stored[1:].encode().decode("unicode_escape") if stored[:1] == _ESCAPED else stored


def dump(plain: Any) -> str:
    return escape(_json(plain))


def load(stored: str) -> Any:
    return json.loads(unescape(stored))


def key_of(*parts: Any) -> int:
    """A 63-bit key that every process derives alike, without asking the database."""
    return int.from_bytes(hashlib.sha256(_ascii_json(parts).encode()).digest()[:8]) >> 1


def dump_tags(tags: Mapping[str, Any]) -> str:
    """A JSON object with each tag on a line of its own, so that a substring finds it exactly."""
    lines = [_tag_line(name, _ascii_json(to_plain(value))) for name, value in tags.items()]
    return "{" + ",".join(lines) + "}"


def tag_text(value: Any) -> str:
    """Tags are compared as text, since a command line or a URL cannot tell 7 from "7"."""
    plain = to_plain(value)
    return plain if isinstance(plain, str) else _ascii_json(plain)


def tag_spellings(name: str, value: Any) -> list[str]:
    """The lines of `dump_tags` that count as this tag."""
    text = tag_text(value)
    is_bare = text.isascii() and text.isprintable() and not text.startswith('"')
    return [_tag_line(name, form) for form in [_ascii_json(text), *([text] if is_bare else [])]]


def _tag_line(name: str, value: str) -> str:
    return f"\n{_ascii_json(str(name))}:{value}\n"


def to_micros(moment: datetime) -> int:
    """Microseconds since 1970. A time without a zone is local, as elsewhere in Python."""
    if not isinstance(moment, datetime):
        raise TypeError(f"a time must be a datetime, not {type(moment).__name__}")
    return (moment.astimezone(UTC) - _EPOCH) // _MICROSECOND


def from_micros(micros: int) -> datetime:
    return _EPOCH + micros * _MICROSECOND


def now() -> int:
    return time.time_ns() // 1000


def as_key(id: str) -> str:
    """Text that no id has, such as NUL, would be an error to the database instead of a miss."""
    if not isinstance(id, str):
        raise TypeError(f"an id is text, as in ticket.id, not {type(id).__name__}")
    return id if id.isascii() and id.isprintable() else ""


def tag_key(name: str, value: Any) -> int:
    return key_of(str(name), tag_text(value))


def conversation_name(tag: Any) -> str:
    """The tag `conversation` as the column of that name has it."""
    return tag_text(tag)[:LONGEST_NAME]
