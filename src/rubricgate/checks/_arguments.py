"""Validates a factory's arguments. A factory reads those that may be a `Ref` last."""

import math
from collections.abc import Collection, Sequence
from decimal import Decimal
from enum import Enum
from typing import Any, TypeAlias
from uuid import UUID

from .._base import RubricError, is_number
from ._catalogue import Ref, Unresolved, is_collection

Texts: TypeAlias = str | Ref | Sequence[str | Ref]


def known(value: Any) -> Any:
    """The value itself, unless it has to wait for a context."""
    if isinstance(value, Ref):
        raise Unresolved
    return value


def as_list(value: object) -> list[Any]:
    """A collection as a list, or one value as a list of one."""
    items = value if is_collection(value) else [value]
    return [known(item) for item in items]


def as_text(what: str, value: object) -> str:
    """A text that is not blank. `what` names the argument in the error."""
    value = value.value if isinstance(value, Enum) else known(value)
    if is_number(value) or isinstance(value, Decimal | UUID):
        return str(value)
    if not isinstance(value, str):
        raise RubricError(f"{what} must be text, not {type(value).__name__}")
    if not value.strip():
        raise RubricError(f"{what} must not be blank")
    return value


def as_texts(what: str, value: object) -> list[str]:
    """One text or several, none of them blank."""
    return [as_text(what, item) for item in as_list(value)]


def as_keys(key: object) -> list[str]:
    """One or more context keys. A `Ref` names a key too, so it means the same as its key."""
    keys = [Ref(name).key for name in as_list(key.key if isinstance(key, Ref) else key)]
    require_some("key", keys)
    return keys


def require_some(what: str, items: Collection[object]) -> None:
    """Refuse an empty collection."""
    if not items:
        raise RubricError(f"{what} is empty; give at least one")


def as_count(what: str, value: object, *, least: int = 0) -> int:
    """A whole number that is `least` or more."""
    number = _as_number(what, value)
    if number < least or number != int(number):
        raise RubricError(f"{what} must be a whole number, {least} or more, not {value!r}")
    return int(number)


def as_bounds(low: object, high: object, *, counts: bool = True) -> tuple[float, float]:
    """Inclusive limits, with infinity for one that is not given."""
    if low is None and high is None:
        raise RubricError("give min=, max= or both")
    read = as_count if counts else _as_number
    lowest = -math.inf if low is None else read("min", low)
    highest = math.inf if high is None else read("max", high)
    if lowest > highest:
        raise RubricError(f"min ({low}) is above max ({high})")
    return lowest, highest


def quoted(items: Sequence[object], limit: int = 10) -> str:
    """A list for a reason, kept short."""
    shown = ", ".join(f'"{str(item)[:120]}"' for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def _as_number(what: str, value: object) -> float:
    number = float(value) if isinstance(value, Decimal) else known(value)
    if not is_number(number):
        raise RubricError(f"{what} must be a number, not {value!r}")
    return number
