"""Refuses a review that the application could not use, while its ticket is still open."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from .._gating.decision import Attempt
from .._scoring.errors import suggest
from .._scoring.rubric import Rubric
from .._scoring.values import to_plain

_TEXT = {"type": "string"}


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

    try:
        schema: dict[str, Any] = to_plain(TypeAdapter(kind).json_schema(by_alias=False))
    except Exception:  # Not every type has one.
        return None
    return schema


def fitted_edit(edit: Any, schema: Mapping[str, Any] | None) -> Any:
    """The edit as plain data; for a structured output, JSON text is parsed. Or `ValueError`."""
    plain = to_plain(edit)
    # An object of the application's own making has been through its own validation.
    is_data = isinstance(edit, str | int | float | list | dict)
    if schema is None or not is_data or (misfit := _misfit(plain, schema)) is None:
        return plain
    if isinstance(plain, str):
        try:
            plain = json.loads(plain)
        except json.JSONDecodeError as error:
            misfit = f"{misfit}, nor is it JSON ({error})"
        else:
            misfit = "an edit cannot be null" if plain is None else _misfit(plain, schema)
    if misfit is not None:
        raise ValueError(f"the edit does not fit the output's type: {misfit}")
    return plain


def _misfit(value: Any, schema: Mapping[str, Any]) -> str | None:
    from jsonschema import Draft202012Validator, FormatChecker
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    # The empty registry keeps a `$ref` from being fetched.
    validator = Draft202012Validator(
        schema, registry=Registry(), format_checker=FormatChecker(["date"])
    )
    with suppress(re.error, Unresolvable):  # What cannot be checked here, the gate still checks.
        if (error := best_match(validator.iter_errors(value))) is not None:
            path = ".".join(map(str, error.absolute_path))
            message = error.message if len(error.message) < 200 else f"…{error.message[-200:]}"
            return f"{path}: {message}" if path else message
    return None


def scales_of(definition: Mapping[str, Any]) -> dict[str, tuple[int, int]]:
    """The names that a reviewer may score, each with its lowest and highest mark."""
    scales = {}
    for criterion in definition["criteria"]:
        levels = [int(level) for level in criterion.get("anchors", (0, 1))]
        scales[criterion["name"]] = (min(levels), max(levels))
    return scales | {"overall": scales.get("overall", (0, 1))}


def require_scores(scores: Mapping[str, float], definition: Mapping[str, Any]) -> None:
    scales = scales_of(definition)
    for name, mark in scores.items():
        if name not in scales:
            raise ValueError(f"the rubric has no criterion {name!r}; {suggest(name, scales)}")
        low, high = scales[name]
        if not low <= mark <= high:
            raise ValueError(f"the score for {name!r} must be from {low} to {high}, not {mark:g}")
