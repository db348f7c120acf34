"""What a file may say for each argument of a built-in check, read from the check's signature."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from pydantic import Field

from ..checks import Ref
from ..checks._internal import CATALOGUE

_REF = Annotated[dict[Literal["ref"], str], Field(min_length=1)]


class Parameter(NamedTuple):
    name: str
    kind: Any
    """The part of its annotation that a file can hold; `None` if it takes a check."""
    required: bool
    takes_mapping: bool
    variadic: bool


class Signature(NamedTuple):
    parameters: dict[str, Parameter]
    main: Parameter | None
    """The argument that may stand alone."""


@cache
def signature_of(name: str) -> Signature:
    factory = CATALOGUE[name]
    hints = get_type_hints(factory)
    declared = list(inspect.signature(factory).parameters.values())
    parameters = {p.name: _parameter(p, hints[p.name]) for p in declared}
    # `{length: 80}` reads as a most, and would be taken as a least.
    alone = [p for p in declared[:1] if p.kind is not p.KEYWORD_ONLY and p.name != "min"]
    return Signature(parameters, parameters[alone[0].name] if alone else None)


def _parameter(declared: inspect.Parameter, hint: Any) -> Parameter:
    kind = None if get_origin(hint) is Callable else _in_file(hint)
    return Parameter(
        declared.name,
        kind,
        required=declared.default is declared.empty,
        takes_mapping=kind is Any or dict[str, Any] in _members(kind),
        variadic=declared.kind is declared.VAR_POSITIONAL,
    )


def _members(hint: Any) -> Iterator[Any]:
    yield from get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]


def _in_file(hint: Any) -> Any:
    """An annotation less what only Python can give, such as a type or a compiled pattern."""
    kinds = tuple(filter(None, map(_plain, _members(hint))))
    return Any if Any in kinds else Union[kinds]  # noqa: UP007 (built from a tuple)


def _plain(hint: Any) -> Any:
    origin = get_origin(hint)
    if hint in (Any, object):
        return Any
    if hint is Ref:
        return _REF
    if hint in (str, int, float, bool, NoneType) or origin is Literal:
        return hint
    if isinstance(origin, type) and issubclass(origin, Mapping):
        return dict[str, Any]
    if isinstance(origin, type) and issubclass(origin, Iterable):
        return list[_in_file(get_args(hint)[0])]  # type: ignore[misc]
    return None
