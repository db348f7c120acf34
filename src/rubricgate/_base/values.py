"""Structured values: their fields, paths into them, and conversion to and from plain data."""

import dataclasses
import json
import math
import sys
import typing
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from enum import Enum
from functools import lru_cache
from types import UnionType
from typing import Any

from .concurrency import delaying_forks

_SCALARS = (str, bytes, int, float, type(None))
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


def has_wildcard(path: str) -> bool:
    """Whether a path has a `*` step, and so can lead to many parts."""
    return not {"*", "*?"}.isdisjoint(path.split("."))


def select(value: Any, path: str) -> list[tuple[str, Any]]:
    """Every part that a path leads to, with its own path, such as `citations.2.doc`.

    A `*` step leads to each element of a list or each value of a mapping. A step that ends in `?`
    leads nowhere if it is absent or `None`. A key that is spelled just like a step wins.

    Raises:
        LookupError: A part is missing. Its argument is the path to that part.
    """
    found: list[tuple[tuple[str, ...], Any]] = [((), value)]
    steps = path.split(".")
    for position, step in enumerate(steps):
        parents, found = found, []
        for names, parent in parents:
            try:
                found += [((*names, name), part) for name, part in _follow(parent, step)]
            except LookupError:
                raise LookupError(".".join([*names, *steps[position:]])) from None
    return [(".".join(names), part) for names, part in found]


def _follow(parent: Any, step: str) -> Iterator[tuple[str, Any]]:
    if isinstance(parent, _SCALARS):  # Even for `?`: unparsed text must not pass as "no refund".
        raise LookupError(step)
    if isinstance(parent, Mapping) and step in parent:
        yield step, parent[step]
        return
    name, is_optional = step.removesuffix("?"), step.endswith("?")
    if name == "*":
        if not isinstance(parent, Collection):
            raise LookupError(step)
        # By position even in a mapping, whose keys are the model's text and must not be logged.
        elements = parent.values() if isinstance(parent, Mapping) else parent
        parts = [(str(index), element) for index, element in enumerate(elements)]
    else:
        try:
            parts = [(name, pick(parent, name))]
        except LookupError:
            if not is_optional:
                raise
            return
    yield from ((name, part) for name, part in parts if not (is_optional and part is None))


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


def json_text(value: Any) -> str:
    """Any value as JSON for a model or a check to read, so with no letter escaped."""
    return json.dumps(to_plain(value), ensure_ascii=False)


def to_type(value: Any, kind: Any) -> Any:
    """Validate `value`, plain data or its JSON text, into `kind`. Raises `ValueError`."""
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


def get(value: Any, *path: str) -> Any:
    """Follow attributes or keys. `None` if one is missing, as providers leave out many."""
    for name in path:
        if value is None:
            break
        value = _getter_for(type(value))(value, name, None)  # type: ignore[arg-type]
    return value


@lru_cache(maxsize=512)
def _getter_for(kind: type) -> Callable[[Any, str, None], Any]:
    if issubclass(kind, Mapping):
        return kind.get
    if getattr(getattr(kind, "__getattr__", None), "__module__", None) != "pydantic.main":
        return getattr
    of_class = frozenset(dir(kind))

    # Pydantic takes microseconds to say that an attribute is missing, and most of these are.
    def get_if_there(model: Any, name: str, default: None) -> Any:
        is_there = name in model.__dict__ or name in of_class or name in (model.model_extra or ())
        return getattr(model, name, default) if is_there else default

    return get_if_there


def attributes(value: Any) -> Mapping[str, Any]:
    """The fields of a dict or an object, without the cost of asking for each missing attribute."""
    if type(value) is dict or isinstance(value, Mapping):
        return value
    fields: dict[str, Any] = getattr(value, "__dict__", {})
    extra = type(value).__dict__.get("model_config", {}).get("extra") and value.model_extra
    return {**fields, **extra} if extra else fields


def first_of(fields: Mapping[str, Any], *names: str) -> Mapping[str, Any]:
    for name in names:
        if (found := fields.get(name)) is not None:
            return attributes(found)
    return {}


def as_list(value: Any) -> list[Any] | tuple[Any, ...]:
    return value if isinstance(value, list | tuple) else () if value is None else (value,)


def has(value: Any, name: str) -> bool:
    """Whether it has this key or attribute, even as `None`."""
    return name in value if isinstance(value, Mapping) else hasattr(value, name)


def each(value: Any, *path: str) -> Any:
    """The list at a path, or an empty one."""
    return get(value, *path) or ()


def kind_of(value: Any, name: str = "type") -> str:
    """The tag that an SDK's object carries under `name`, or an empty string."""
    kind = get(value, name)
    return kind if isinstance(kind, str) else ""


def is_a(value: Any, package: str, *classes: str) -> bool:
    """Whether `value` is an instance of one of these classes of a top-level package."""
    names = class_names(type(value)).get(package)  # type: ignore[arg-type]
    return names is not None and not names.isdisjoint(classes)


@lru_cache(maxsize=512)
def class_names(kind: type) -> dict[str, set[str]]:
    """The names of a class and its bases, by top-level package."""
    names: dict[str, set[str]] = {}
    for base in kind.__mro__:
        names.setdefault(str(base.__module__).partition(".")[0], set()).add(base.__name__)
    return names


def total(*counts: Any) -> int | None:
    """The sum of those counts that are given, or `None` if none is."""
    given = [count for count in counts if isinstance(count, int)]
    return sum(given) if given else None
