"""The JSON Schema that is stored with a ticket, so that any process can check an edit."""

import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from ..._base import to_plain
from ..._gating import Attempt
from ..._scoring import Rubric

RULES = "x-rubricgate"
"""A keyword for the rules of a pydantic type that JSON Schema cannot state. At a schema's root,
it says that all such rules are marked."""

_TYPE_NAME = "x-rubricgate-type"
_TEXT = {"type": "string"}
_RULE_NAMES = ("type", "gt", "ge", "lt", "le", "multiple_of", "max_digits", "decimal_places")
_OTHER_RULE_NAMES = ("allow_inf_nan", "tz_constraint", "now_op", "allowed_schemes")
_MARKED_TYPES = ("decimal", "date", "time", "datetime", "timedelta", "url")

_types: WeakValueDictionary[str, type] = WeakValueDictionary()


def output_schema(attempt: Attempt, rubric: Rubric) -> dict[str, Any] | None:
    """The JSON Schema that an edit must fit, if one can be told."""
    if attempt.error is not None and rubric.output_type is not None:
        return _schema_of(rubric.output_type)
    scored = attempt.result.response
    # If a part of a dict or list was scored, the gate takes an edit of the part or of the whole.
    if scored is None or (scored is not attempt.output and type(attempt.output) in (dict, list)):
        return None
    if rubric.output_type is None and isinstance(scored, str):
        return _TEXT
    kind: Any = rubric.output_type or type(scored)
    return _schema_of(kind)


@lru_cache(maxsize=128)
def _schema_of(kind: Any) -> dict[str, Any] | None:
    from pydantic import TypeAdapter
    from pydantic.json_schema import GenerateJsonSchema

    class WithRules(GenerateJsonSchema):
        def generate_inner(self, schema: Any) -> dict[str, Any]:
            generated = super().generate_inner(schema)
            if generated.get("format") == "uri":  # A URL class wraps the schema with its rules.
                schema = schema.get("schema", schema)
            if schema["type"] not in _MARKED_TYPES:
                return generated
            names = (*_RULE_NAMES, *_OTHER_RULE_NAMES)
            rules = {name: schema[name] for name in names if schema.get(name) is not None}
            return generated | {RULES: _plain_rules(rules)}

    try:
        schema = TypeAdapter(kind).json_schema(by_alias=False, schema_generator=WithRules)
    except Exception:  # Not every type has one.
        return None
    plain: dict[str, Any] = to_plain(schema)
    if not isinstance(kind, type):
        return {RULES: {}} | plain
    _types[name := f"{kind.__module__}:{kind.__qualname__}"] = kind
    return {RULES: {}, _TYPE_NAME: name} | plain


def type_behind(schema: Mapping[str, Any]) -> type | None:
    """The class that a schema was made from, if this process has it. Nothing is imported."""
    name = schema.get(_TYPE_NAME, "")
    module, _, attribute = name.partition(":")
    kind = _types.get(name) or getattr(sys.modules.get(module), "__dict__", {}).get(attribute)
    return kind if isinstance(kind, type) and _schema_of(kind) == schema else None


def _plain_rules(rules: dict[str, Any]) -> Any:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(rules)
