"""Validating a fallback or an edit against whatever LangChain takes as a schema."""

import json
from collections.abc import Mapping
from typing import Any, get_args

from ..._gating.shapes import TOOL_TURN, answer_in
from ..._scoring.values import to_plain, to_type


def as_schema(substitute: Any, schema: Any) -> Any:
    """The answer in `substitute` as a type, a union of types, or a JSON Schema asks."""
    answer = answer_in(substitute)
    if answer is TOOL_TURN:
        raise ValueError("a call to a tool is not an answer")
    if not isinstance(schema, Mapping):
        return answer if type(answer) in get_args(schema) else to_type(answer, schema)
    import jsonschema  # Slow to import, and seldom needed.

    data = json.loads(answer) if isinstance(answer, str) else to_plain(answer)
    jsonschema.validate(data, dict(schema))
    return data
