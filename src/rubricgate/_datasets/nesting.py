"""Rebuilds the objects that a table, or pandas' `json_normalize`, flattened into dotted names."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from .._base import to_type
from .cells import AnyCase
from .csv_files import fold


def is_empty(value: Any) -> bool:
    """Whether a cell is empty, or an object was gathered from empty cells only."""
    if isinstance(value, dict):
        return bool(value) and all(map(is_empty, value.values()))
    return value is None or (isinstance(value, str) and not value)


def gather(fields: AnyCase, name: str, kind: Callable[[], dict[str, Any]] = AnyCase) -> bool:
    """Nest fields such as `name.a.b` under `name`, and say whether there were any.

    An optional object has a column of its own, `name.a`, beside those of its parts. In a row
    where all of them are empty, the object is `None`.
    """
    prefix = f"{fold(name)}."
    dotted = [key for key in fields if fold(key).startswith(prefix)]
    if not dotted or not isinstance(fields.get(name) or {}, Mapping):
        return False
    nested = kind()
    nested.update(fields.get(name) or {})
    for key in _parts_first(tuple(dotted)):
        *parents, last = (step.strip() for step in key.split(".")[name.count(".") + 1 :])
        holder, cell = nested, fields.pop(key)
        for step in parents:
            if not isinstance(holder.setdefault(step, kind()), dict):
                raise _overlap(key)
            holder = holder[step]
        if not isinstance(parts := holder.get(last), dict):
            holder[last] = cell
        elif is_empty(parts):
            holder[last] = None if is_empty(cell) else cell
        elif not is_empty(cell):
            raise _overlap(next((each for each in dotted if each.startswith(f"{key}.")), key))
    fields.put(name, nested)
    return True


@lru_cache(maxsize=64)
def _parts_first(keys: tuple[str, ...]) -> list[str]:
    """The keys in their order, except that an object's own column follows those of its parts."""
    objects = {key[:end] for key in keys for end, char in enumerate(key) if char == "."}
    own = sorted((key for key in keys if key in objects), key=len, reverse=True)
    return [key for key in keys if key not in objects] + own


def _overlap(key: str) -> ValueError:
    return ValueError(f"the column {key!r} lies inside another column; remove one")


def clear_optional(output: Any, field: str) -> None:
    """Set to `None` each part of a gathered output that is empty, and that `field` marks with ?."""
    for step in field.split("."):
        name = step.removesuffix("?")
        if not isinstance(output, dict) or name not in output:
            return
        if name != step and is_empty(output[name]):
            output[name] = None
        output = output[name]


def fit_empty_cells(output: dict[str, Any], output_type: Any) -> None:
    """Read each empty cell of a gathered output as the type allows: "", `None`, or left out."""
    while True:
        try:
            to_type(output, output_type)
        except ValueError as error:
            places = {tuple(each["loc"]) for each in getattr(error, "errors", list)()}
        else:
            return
        found = filter(None, (_first_empty(output, place) for place in places))
        empty = {(id(holder), key): (holder, key) for holder, key in found}
        if not empty:
            return
        for holder, key in empty.values():
            if holder[key] is None:
                del holder[key]
            else:
                holder[key] = None


def _first_empty(output: Any, place: Sequence[Any]) -> tuple[dict[str, Any], str] | None:
    for step in place:
        if isinstance(output, dict) and step in output:  # Other steps name a union's member.
            if is_empty(output[step]):
                return output, step
            output = output[step]
    return None
