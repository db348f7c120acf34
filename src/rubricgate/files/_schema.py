"""The JSON Schema of rubric files, for editors."""

import inspect
from collections.abc import Mapping
from typing import Any

from ..checks._internal import CATALOGUE
from . import _keys
from ._nodes import adapter
from ._policies import BARE_ACTIONS
from ._signatures import Parameter, signature_of

_FLOOR = r"^(0(\.[0-9]*)?|\.[0-9]+|1(\.0*)?|[0-9](\.[0-9]+)?[eE]-[0-9]+)$"


def json_schema() -> dict[str, Any]:
    """A JSON Schema for rubric files. It knows their shape; only loading checks their sense."""
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "rubricgate rubric",
        "if": {"required": ["criteria"]},
        "then": _closed(_top_level()),
        "else": _use("criteria"),
        "definitions": {
            "criteria": {
                "type": "object",
                "minProperties": 1,
                "additionalProperties": _criterion(),
            },
            "check": _check(),
            "action": {"anyOf": [_use("final_action"), {"const": "retry"}, _retry()]},
            "final_action": _final_action(),
        },
    }


def _top_level() -> dict[str, Any]:
    judge = _properties(_keys.JUDGE)
    return {
        "$schema": {"type": "string"},
        "criteria": _use("criteria"),
        "agent": _properties(_keys.RUBRIC)["name"],
        "scale": {"type": "string", "pattern": _keys.SCALE, "description": "Such as 1-5."},
        "judge": {"anyOf": [judge["model"], _closed(judge, "model")]},
        "policy": {
            **_closed({}),
            "description": "Score floors from 0 to 1, each with its action.",
            "patternProperties": {_FLOOR: _use("action")},
            "minProperties": 1,
        },
        "on_fail": {
            "type": "object",
            "description": "Criteria, each with the action to take if it fails.",
            "additionalProperties": _use("action"),
        },
        "on_error": _use("action"),
        **_properties(_keys.RUBRIC | _keys.GATE),
    }


def _criterion() -> dict[str, Any]:
    anchor = {"type": "string", "description": "What an output at this level is like."}
    keys = _properties(_keys.CRITERION) | {"check": _use("check")}
    return _closed(keys, "weight") | {"patternProperties": {_keys.LEVEL: anchor}}


def _check() -> dict[str, Any]:
    with_arguments = _closed({name: _arguments(name) for name in CATALOGUE})
    bare = [
        name
        for name in CATALOGUE
        if not any(p.required for p in signature_of(name).parameters.values())
    ]
    own = {"type": "string", "description": "A check of your own, handed in by name."}
    return {
        "anyOf": [{"enum": bare}, own, with_arguments | {"minProperties": 1, "maxProperties": 1}]
    }


def _arguments(name: str) -> dict[str, Any]:
    parameters, main = signature_of(name)
    required = [p.name for p in parameters.values() if p.required]
    forms = [_closed({p.name: _argument(p) for p in parameters.values()}, *required)]
    if main is not None:
        forms.append(_argument(main))
    if not required:
        forms.append({"type": "null"})
    summary = (inspect.getdoc(CATALOGUE[name]) or "").partition("\n\n")[0]
    return {"description": summary, "anyOf": forms}


def _argument(parameter: Parameter) -> dict[str, Any]:
    if parameter.variadic:
        return {"type": "array", "items": _use("check")}
    if parameter.kind is None:
        return _use("check")
    return adapter(parameter.kind).json_schema()


def _final_action() -> dict[str, Any]:
    return {
        "anyOf": [
            {"enum": [name for name in BARE_ACTIONS if name != "retry"]},
            _closed({"fallback": {"description": "What the caller gets instead."}}, "fallback"),
            _closed({"escalate": _closed(_properties(_keys.ESCALATE))}, "escalate"),
        ]
    }


def _retry() -> dict[str, Any]:
    count = {"type": "integer", "minimum": 0, "description": "How many more times to call."}
    keys = {"retry": count, "then": _use("final_action"), **_properties(_keys.RETRY)}
    return _closed(keys, "retry")


def _properties(table: Mapping[str, _keys.Key]) -> dict[str, Any]:
    return {
        name: adapter(key.kind).json_schema() | {"description": key.help}
        for name, key in table.items()
    }


def _closed(properties: dict[str, Any], *required: str) -> dict[str, Any]:
    closed = {"type": "object", "properties": properties, "additionalProperties": False}
    return closed | {"required": list(required)} if required else closed


def _use(definition: str) -> dict[str, Any]:
    return {"$ref": f"#/definitions/{definition}"}
