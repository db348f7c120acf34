"""A function's arguments as the dict that `@gate.before` scores and a reviewer edits."""

import inspect
import re
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from .._base import to_plain, to_type
from .parameters import Args, Kwargs

# What a framework passes to a tool by itself. The model did not write it, and it holds secrets.
_INJECTED = re.compile(
    r"(\w+\.)*(RunContext|RunContextWrapper|ToolContext|ToolRuntime|RunnableConfig)\b"
    r"|.*\bInjected[A-Z]\w+"
)


class Arguments:
    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self._signature = inspect.signature(fn)
        parameters = self._signature.parameters.values()
        self._spread = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)
        self._named = {p.name: p for p in parameters if p.name != self._spread}
        self._injected = {
            p.name
            for position, p in enumerate(parameters)
            if (position == 0 and p.name in ("self", "cls")) or _is_injected(p.annotation)
        }

    def by_name(self, args: Args, kwargs: Kwargs) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments to score, defaults included, and those that are only context."""
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        named = dict(bound.arguments)
        named |= named.pop(self._spread) if self._spread else {}
        injected = {name: named.pop(name) for name in self._injected}
        return named, injected

    def for_call(self, named: Mapping[str, Any]) -> tuple[Args, Kwargs]:
        bound = self._signature.bind_partial()
        bound.arguments.update({name: named[name] for name in self._named if name in named})
        bound.apply_defaults()
        others = {name: value for name, value in named.items() if name not in self._named}
        return bound.args, bound.kwargs | others

    def edited(self, original: Mapping[str, Any], edit: Any) -> dict[str, Any]:
        """A reviewer's edit with each value in its parameter's type. Raises if it does not fit."""
        if not isinstance(edit, Mapping):
            raise ValueError("an edit of arguments is a mapping of their names to values")
        for name in edit:
            if name in self._injected or not (name in self._named or self._spread):
                raise ValueError(f"the function has no argument {name!r}")
        if missing := [name for name in self._required if name not in edit]:
            raise ValueError(f"the argument {missing[0]!r} is missing")
        return {
            name: original[name]
            if name in original and to_plain(original[name]) == value
            else to_type(value, self._types.get(name))
            for name, value in edit.items()
        }

    @cached_property
    def json_schema(self) -> dict[str, Any]:
        """What an edit must fit. A parameter whose type has no JSON form takes anything."""
        from pydantic import ConfigDict, Field, create_model

        fields: dict[str, Any] = {
            # Numbered, since a parameter's name may be one that pydantic keeps for itself.
            f"field_{index}": (
                self._types.get(name, Any),
                Field(... if name in self._required else None, alias=name),
            )
            for index, name in enumerate(self._named)
            if name not in self._injected
        }
        config = ConfigDict(extra="allow" if self._spread else "forbid")
        schema: dict[str, Any] = create_model(
            "Arguments", __config__=config, **fields
        ).model_json_schema()
        return schema

    @cached_property
    def _required(self) -> list[str]:
        return [
            name
            for name, p in self._named.items()
            if p.default is p.empty
            and p.kind is not p.VAR_POSITIONAL
            and name not in self._injected
        ]

    @cached_property
    def _types(self) -> dict[str, Any]:
        from pydantic import TypeAdapter

        hints = {name: p.annotation for name, p in self._named.items()}
        with suppress(Exception):  # A name that exists only for type checkers.
            hints |= typing.get_type_hints(self._fn, include_extras=True)
        types = {}
        for name, p in self._named.items():
            if hints[name] is not p.empty and p.kind is not p.VAR_POSITIONAL:
                with suppress(Exception):
                    TypeAdapter(hints[name]).json_schema()
                    types[name] = hints[name]
        return types


def _is_injected(annotation: Any) -> bool:
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return _INJECTED.match(text) is not None
