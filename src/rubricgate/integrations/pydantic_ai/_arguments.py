"""A tool's arguments as a gate scores them, and as a reviewer edits them."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from pydantic import TypeAdapter
from pydantic_ai import ModelRetry, RunContext, ToolDefinition
from pydantic_ai.messages import ToolCallPart
from referencing import Registry

from rubricgate.integrations.kit import to_plain

from ._internals import accepts_any_arguments

_SCALARS: dict[str, TypeAdapter[Any]] = {
    "integer": TypeAdapter(int),
    "number": TypeAdapter(float),
    "boolean": TypeAdapter(bool),
}


@dataclass
class ToolArguments:
    """How one call's arguments are validated."""

    ctx: RunContext[Any]
    call: ToolCallPart
    tool: ToolDefinition

    def validated(self, args: dict[str, Any]) -> dict[str, Any]:
        """Raises `ModelRetry` if they do not fit a schema that pydantic-ai left unchecked."""
        manager = self.ctx.tool_manager
        found = (manager.tools or {}).get(self.tool.name) if manager else None
        if found is None or not accepts_any_arguments(found):
            return args
        # An MCP server would coerce them and add defaults itself, after they had been scored.
        return _Schema(self.tool.parameters_json_schema).validated(args)

    def edit_schema(self, args: dict[str, Any]) -> dict[str, Any]:
        """The tool's schema, in the shape of `args`."""
        schema = self.tool.parameters_json_schema
        if len(args) != 1 or schema.get("additionalProperties") not in (None, False):
            return schema
        [(name, value)] = args.items()
        if name in schema.get("properties", ()) or not isinstance(to_plain(value), dict):
            return schema
        # A lone model parameter: the schema has its fields, where `args` has it by name.
        return {
            "type": "object",
            "properties": {name: {key: each for key, each in schema.items() if key != "$defs"}},
            "required": [name],
            "additionalProperties": False,
            "$defs": schema.get("$defs", {}),
        }

    async def conform_edit(self, edit: Any) -> dict[str, Any]:
        """Validate an edit as the model's own arguments were, the tool's validator included."""
        assert self.ctx.tool_manager is not None
        checked = await self.ctx.tool_manager.validate_tool_call(
            replace(self.call, args=json.dumps(to_plain(edit))),
            approved=self.ctx.tool_call_approved,
            wrap_validation_errors=False,
        )
        assert checked.validated_args is not None
        return self.validated(checked.validated_args)


class _Schema:
    def __init__(self, schema: dict[str, Any]) -> None:
        self._root = schema
        # With an empty registry, a server's `$ref` to a URL is never fetched.
        self._validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())

    def validated(self, args: dict[str, Any]) -> dict[str, Any]:
        coerced: dict[str, Any] = self._coerced(args, self._root)
        if (error := best_match(self._validator.iter_errors(coerced))) is not None:
            raise ModelRetry(f"The arguments do not fit at {error.json_path}: {error.message}")
        return coerced

    def _fits(self, value: Any, schema: Any) -> bool:
        return bool(self._validator.evolve(schema=schema).is_valid(value))

    def _coerced(self, value: Any, schema: Any) -> Any:
        if not isinstance(schema, dict):
            return value
        if name := schema.get("$ref", "").partition("#/$defs/")[2]:
            return self._coerced(value, self._root.get("$defs", {}).get(name))
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            for choice in sorted(choices, key=lambda choice: not self._fits(value, choice)):
                if self._fits(coerced := self._coerced(value, choice), choice):
                    return coerced
        if isinstance(value, dict):
            fields = schema.get("properties", {})
            given = {key: self._coerced(each, fields.get(key)) for key, each in value.items()}
            return {**self._defaults(fields), **given}
        if isinstance(value, list):
            return [self._coerced(each, schema.get("items")) for each in value]
        if isinstance(value, str) and (scalar := _SCALARS.get(str(schema.get("type")))):
            with suppress(ValueError):
                return scalar.validate_python(value)
        return value

    def _defaults(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {
            key: to_plain(field["default"])
            for key, field in fields.items()
            if isinstance(field, dict) and "default" in field
            if self._fits(field["default"], field)
        }
