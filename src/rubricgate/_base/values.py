"""Reading values: structured outputs, users' options, and wording for messages."""

import dataclasses
import difflib
import json
import math
import sys
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from functools import lru_cache
from types import UnionType
from typing import Any, TypeGuard

from .process import delaying_forks

_COLLECTIONS = (list, tuple, set, frozenset)


def fields_of(value: object) -> Mapping[Any, Any] | None:
    """The named parts of a mapping, a dataclass or a pydantic model; `None` for anything else."""
    if isinstance(value, Mapping):
        return value
    if hasattr(type(value), "__pydantic_fields_set__"):
        computed = getattr(type(value), "model_computed_fields", ())
        return {**dict(value), **{name: getattr(value, name) for name in computed}}  # type: ignore[call-overload]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def pick(value: Any, path: str) -> Any:
    """Follow a path such as `items.0.sku`. Raises `LookupError` if there is no such part."""
    for step in path.split("."):
        is_index = step.removeprefix("-").isdecimal()
        if isinstance(value, Mapping):
            value = value[int(step) if is_index and step not in value else step]
        elif value is None or isinstance(value, str | bytes | int | float):
            raise LookupError(path)
        elif isinstance(value, Sequence) and is_index:
            value = value[int(step)]
        else:
            try:
                value = getattr(value, step)
            except AttributeError:
                raise LookupError(path) from None
            if callable(value):
                raise LookupError(path)
    return value


def leaves(value: object) -> Iterator[Any]:
    """Every string, number and other scalar in a value, at any depth, mapping keys included."""
    stack = [value]
    visited: dict[int, object] = {}
    while stack:
        part = stack.pop()
        if isinstance(part, str | int | float):
            yield part
        elif id(part) not in visited:
            visited[id(part)] = part
            if isinstance(part, Mapping):
                stack += reversed([*part, *part.values()])
            elif (fields := fields_of(part)) is not None:
                stack += reversed([*fields.values()])
            elif isinstance(part, _COLLECTIONS):
                stack += reversed([*part])
            else:
                yield part


def to_plain(value: Any) -> Any:
    """A copy of `value` made only of JSON's types. What has no JSON form becomes its text."""
    if isinstance(value, Enum):
        return to_plain(value.value)
    if isinstance(value, str):
        return value if type(value) is str else str.__str__(value)
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if hasattr(type(value), "model_dump"):
        return to_plain(value.model_dump())
    if (fields := fields_of(value)) is not None:
        return {str(to_plain(key)): to_plain(part) for key, part in fields.items()}
    if isinstance(value, set | frozenset):  # A set's order differs between processes.
        return sorted(map(to_plain, value), key=lambda part: json.dumps(part, sort_keys=True))
    if isinstance(value, list | tuple):
        return [to_plain(part) for part in value]
    return value.isoformat() if hasattr(type(value), "isoformat") else str(value)


def to_type(value: Any, kind: Any) -> Any:
    """Validate `value`, plain data or its JSON text, into `kind`. A misfit is a `ValueError`."""
    if kind is None or type(value) is kind:
        return value
    adapter = _adapter(kind)
    # Through JSON, so that strict models take the text form of their dates and enums.
    try:
        return adapter.validate_json(json.dumps(to_plain(value)), by_name=True)
    except ValueError:
        if not isinstance(value, str) or kind is str:
            raise
        return adapter.validate_json(value, by_name=True)


@lru_cache(maxsize=128)
def _adapter(kind: Any) -> Any:
    with delaying_forks():
        from pydantic import TypeAdapter

        return TypeAdapter(_with_portable_dicts(kind))


@lru_cache(maxsize=128)
def adaptable(kind: Any) -> Any:
    """An annotation in a form that pydantic can validate and describe; `None` if it cannot."""
    try:
        _adapter(kind).json_schema()
    except Exception:
        return None
    return _with_portable_dicts(kind)


def _with_portable_dicts(kind: Any) -> Any:
    """Before Python 3.12, pydantic takes only the `TypedDict` of `typing_extensions`."""
    if sys.version_info >= (3, 12):
        return kind
    if typing.is_typeddict(kind):
        from typing_extensions import TypedDict

        hints = typing.get_type_hints(kind, include_extras=True)
        fields = {name: _with_portable_dicts(hint) for name, hint in hints.items()}
        optional = {name: typing.NotRequired[fields[name]] for name in kind.__optional_keys__}
        return TypedDict(kind.__name__, fields | optional)  # type: ignore[operator]
    arguments = typing.get_args(kind)
    if (portable := tuple(map(_with_portable_dicts, arguments))) == arguments:
        return kind
    origin: Any = typing.Union if isinstance(kind, UnionType) else typing.get_origin(kind)
    return origin[portable[0] if len(portable) == 1 else portable]


def printable(text: str) -> str:
    """Text on one line, with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split()))


class RubricError(ValueError):
    """A rubric, a check or a policy is wrongly put together."""


def flag(name: str, value: object) -> bool:
    """Read a yes-or-no option. Text is refused, since `"false"` would count as true."""
    if value is None or (isinstance(value, int) and value in (0, 1)):
        return bool(value)
    if type(value).__module__ == "numpy" and type(value).__name__ in ("bool", "bool_"):
        return bool(value)
    remedy = '; compare text first, as in value == "true"' if isinstance(value, str) else ""
    raise RubricError(f"{name} must be True or False, not {value!r}{remedy}")


def suggest(name: object, valid: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest valid one, or else all of them."""
    names = list(valid)
    nearest = difflib.get_close_matches(str(name), names, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from: {', '.join(names)}"


def is_number(value: object) -> TypeGuard[float]:
    """Whether a float can hold it: not a bool, NaN, infinity or a vast integer."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return abs(value) <= sys.float_info.max


def require_fraction(what: str, value: object) -> float:
    """Return `value` if it is a number from 0 to 1. Raises `RubricError` otherwise."""
    if is_number(value) and 0 <= value <= 1:
        return value
    remedy = (
        f"; for {value:g}% write {value / 100:g}" if is_number(value) and 1 < value <= 100 else ""
    )
    raise RubricError(f"{what} must be a number from 0 to 1, not {value!r}{remedy}")


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
