"""A tool's arguments as the tool will see them. Middleware gets them as the model wrote them."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from langchain_core.tools import BaseTool
from langchain_core.utils.pydantic import get_fields
from pydantic import BaseModel, create_model

from rubricgate.integrations.kit import to_plain

from ._schemas import require_fit

_FROM_TEXT = ("integer", "number", "boolean")


class Arguments:
    """The part of a tool's arguments that the model writes, and so not the injected ones."""

    def __init__(self, tool: BaseTool | None) -> None:
        # With no schema, LangChain hands the arguments to the tool as they are.
        self._full: Any = None if tool is None else tool.args_schema
        self._visible: Any = None if tool is None or self._full is None else tool.tool_call_schema

    def schema(self) -> dict[str, Any]:
        """The JSON Schema that a reviewer's edit must fit."""
        if self._visible is None or isinstance(self._visible, dict):
            return self._visible or {"type": "object"}
        is_current = issubclass(self._visible, BaseModel)
        return dict(self._visible.model_json_schema() if is_current else self._visible.schema())

    def validated(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Coerced, and with defaults. Raises `ValueError` if they do not fit."""
        if self._visible is None:
            return dict(given)
        if isinstance(self._visible, dict):
            return _fitted(given, self._visible)
        names = tuple(get_fields(self._visible))
        if issubclass(self._full, BaseModel):
            # The visible schema lacks the validators, which can change what the tool gets.
            parsed = _without_injected(self._full, names).model_validate(given)
            extras = parsed.model_extra or {}
        else:
            parsed, extras = self._visible.parse_obj(given), {}
        return {name: getattr(parsed, name) for name in names} | extras

    def to_send(self, given: dict[str, Any], validated: dict[str, Any]) -> dict[str, Any]:
        """What makes the tool run with `validated`. LangChain applies a model's schema itself."""
        return validated if isinstance(self._visible, dict) else given

    def edited(self, edit: Any) -> dict[str, Any]:
        """A reviewer's arguments. They are validated again on their way into the tool."""
        if not isinstance(edit, Mapping):
            raise ValueError("a tool's arguments must be a mapping of names to values")
        plain: dict[str, Any] = to_plain(self.validated(edit))
        if to_plain(self.validated(plain)) != plain:
            raise ValueError("the tool's own validators would change these arguments")
        return plain

    def are_same(self, sent: Mapping[str, Any], arrived: Mapping[str, Any]) -> bool:
        """Whether the arguments reached the tool unchanged, apart from the injected ones."""
        names = {*self.schema().get("properties", ()), *sent} - self._injected()
        return all(sent.get(name, ...) == arrived.get(name, ...) for name in names)

    def _injected(self) -> set[str]:
        if self._visible is None or isinstance(self._visible, dict):
            return set()
        return set(get_fields(self._full)) - set(get_fields(self._visible))


@lru_cache(maxsize=1024)
def _without_injected(schema: type[BaseModel], visible: tuple[str, ...]) -> type[BaseModel]:
    unchecked: dict[str, Any] = {n: (Any, None) for n in schema.model_fields if n not in visible}
    return create_model(schema.__name__, __base__=schema, **unchecked) if unchecked else schema


def _fitted(given: Mapping[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    """For an MCP tool, whose server would read "500" as 500 and fill in the defaults."""
    fitted = dict(given)
    for name, wanted in schema.get("properties", {}).items():
        if not isinstance(wanted, dict):
            continue
        if name not in fitted and wanted.get("default") is not None:
            fitted[name] = wanted["default"]
        elif isinstance(fitted.get(name), str) and wanted.get("type") in _FROM_TEXT:
            with suppress(ValueError):
                fitted[name] = json.loads(fitted[name])
    require_fit(fitted, schema)
    return fitted
