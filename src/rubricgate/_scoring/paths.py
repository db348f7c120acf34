"""The paths of `Criterion(field=)`: `items.0.sku`, `citations.*.doc` and `refund?.amount`."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from .._base import pick

_SCALARS = (str, bytes, int, float, type(None))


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
