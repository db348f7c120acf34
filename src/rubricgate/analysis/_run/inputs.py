"""Turns rows of inputs into the arguments of an agent."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_type_hints

from ..._base import suggest, to_type
from ..._datasets import Data, Reader, Row, as_score, fold
from .._text import clip, why_invalid

_NUMBER_TYPES = (int, float, int | None, float | None)


@dataclass(frozen=True)
class Call:
    """One call to make.

    Attributes:
        id: The row's id.
        name: The id, made unique where several rows share one.
        fields: The row's other fields, which are saved beside the output.
        arguments: What the agent is called with.
    """

    id: str | int
    name: str | int
    fields: Mapping[str, Any]
    arguments: Mapping[str, Any]


class Parameters:
    """The keyword parameters of an agent. `unused` gathers the fields that none of them takes."""

    def __init__(self, agent: Callable[..., Any]) -> None:
        every = inspect.signature(agent).parameters.values()
        if any(p.kind is p.POSITIONAL_ONLY and p.default is p.empty for p in every):
            raise ValueError(
                "the agent has a positional-only parameter, and rows are keyword arguments; "
                "wrap it in a function with named parameters"
            )
        self._named = {
            p.name: p for p in every if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        }
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in every)
        self._types: dict[str, Any] = {}
        with suppress(NameError, TypeError):
            self._types = get_type_hints(agent)
        self.unused: dict[str, None] = {}

    def read(self, inputs: Data, id_field: str, encoding: str) -> Iterator[Call]:
        """The call for each row. Old outputs and their labels are left out."""
        required = [name for name, p in self._named.items() if p.default is p.empty]
        reader = Reader(
            id_field=id_field, encoding=encoding, needs_output=False, header_names=required
        )
        seen = Counter[str]()
        for row in reader.rows(inputs):
            fields = self._fields(row)
            seen[str(row.id)] += 1
            repeat = seen[str(row.id)]
            name = row.id if repeat == 1 else f"{row.id}#{repeat}"
            yield Call(row.id, name, fields, self._arguments(row, fields, id_field))

    def _fields(self, row: Row) -> dict[str, Any]:
        if not row.context and isinstance(row.output, str) and self._named:
            return {next(iter(self._named)): row.output}  # A row that is only text.
        spellings = {fold(name): name for name in self._named}
        return {
            name if name in self._named else spellings.get(fold(name), name): value
            for name, value in row.context.items()
        }

    def _arguments(self, row: Row, fields: dict[str, Any], id_field: str) -> dict[str, Any]:
        others = {name: value for name, value in fields.items() if name not in self._named}
        arguments = others if self._takes_any else {}
        self.unused |= dict.fromkeys(() if self._takes_any else others)
        given = {id_field: row.id} | ({} if row.output is None else {"output": row.output}) | fields
        for name, parameter in self._named.items():
            is_required = parameter.default is parameter.empty
            if is_required and name not in given:
                raise ValueError(
                    f"{row.where}: the agent needs {name!r}, and the row has no such field; "
                    f"{suggest(name, fields) if fields else 'add it'}"
                )
            # An empty cell leaves a parameter at its default.
            if is_required or (name in given and not (row.is_text and given[name] == "")):
                arguments[name] = self._converted(name, given[name], row.where)
        return arguments

    def _converted(self, name: str, value: Any, where: str) -> Any:
        """The value as the parameter's annotated type, since a table holds only text."""
        kind = self._types.get(name, Any)
        if kind in (Any, str) or value is None:
            return value
        parsed = value
        if kind in _NUMBER_TYPES and isinstance(value, str):
            parsed = as_score(value, f"{where}: {name}", math.inf)
        try:
            return to_type(parsed, kind)
        except ValueError as error:
            why = (
                "not a valid number"
                if kind in _NUMBER_TYPES and isinstance(parsed, str)
                else why_invalid(error)
            )
            raise ValueError(
                f"{where}: {name} is {clip(value, 40)!r}, which does not fit the agent's "
                f"annotation ({why}); correct it"
            ) from None
        except (TypeError, RuntimeError):  # An annotation need not be a type that pydantic knows.
            return value
