"""Validating a fallback or an edit against whatever LangChain takes as a schema."""

import json
from collections.abc import Mapping
from typing import Any, get_args

from rubricgate.integrations.kit import TOOL_TURN, answer_in, to_plain, to_type


def as_schema(substitute: Any, schema: Any) -> Any:
    """The answer in `substitute` as a type, a union of types, or a JSON Schema asks."""
    answer = answer_in(substitute)
    if answer is TOOL_TURN:
        raise ValueError("a call to a tool is not an answer")
    if not isinstance(schema, Mapping):
        return answer if type(answer) in get_args(schema) else to_type(answer, schema)
    data = json.loads(answer) if isinstance(answer, str) else to_plain(answer)
    require_fit(data, schema)
    return data


def require_fit(data: Any, schema: Mapping[str, Any]) -> None:
    """Raise `ValueError` unless `data` fits a JSON Schema. No `$ref` is ever fetched."""
    import jsonschema  # Slow to import, and seldom needed.
    from referencing import Registry

    try:
        jsonschema.validate(data, dict(schema), registry=Registry())
    except jsonschema.ValidationError as error:
        raise ValueError(f"{error.json_path}: {error.message}") from None
