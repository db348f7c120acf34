"""The check that an output is JSON, and of a given shape."""

import json
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NoReturn

from .._base import RubricError, fields_of, load_once
from .._scoring import Check, Outcome, Unscorable
from ._arguments import known
from ._catalogue import Ref, factory, failure
from ._detectors.schemas import MOST_FAULTS, Fault, schema_validator
from ._detectors.types import type_validator
from ._text import lazy

_FENCE = lazy(r"(?is)(```++|~~~++)[ \t]*+(?:json)?(.*)")


@factory
def is_json(
    schema: Mapping[str, Any] | type | Ref | None = None, allow_fence: bool = False
) -> Check:
    """The output is strict JSON, and fits `schema`: a JSON Schema or a type that pydantic reads.

    Args:
        schema: A JSON Schema as a mapping, or a type. Without one, any JSON passes.
        allow_fence: Whether a Markdown code fence may surround the JSON. It is not removed.

    Raises:
        RubricError: An argument is not valid.
    """
    validate = _validator(known(schema))

    def check(output: object, context: object) -> bool | Outcome:
        try:
            text = _unfenced(output, allow_fence) if isinstance(output, str) else _dumped(output)
            data = json.loads(text, parse_constant=_refuse_constant)
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            reason = f"not valid JSON ({error.msg}: {place}); reply with JSON alone"
            return Outcome(False, reason, _place_of(error, str(output)))
        except _NotJson as error:
            return Outcome(False, str(error))
        except (RecursionError, ValueError):
            return Outcome(False, "the JSON is nested too deeply, or has too long a number")
        faults = validate(output, text, data)
        return not faults or _misfit(faults)

    return check


class _NotJson(Exception):
    pass


def _place_of(error: json.JSONDecodeError, output: str) -> list[tuple[int, int]]:
    """The character at which parsing stopped, or the last one if the JSON is unfinished."""
    offset = output.find(error.doc)
    end = offset + min(error.pos + 1, len(error.doc))
    return [(end - 1, end)] if error.doc and offset >= 0 else []


def _refuse_constant(name: str) -> NoReturn:
    raise _NotJson(f"{name} is not valid JSON; use a number or null")


def _unfenced(text: str, allow_fence: bool) -> str:
    text = text.removeprefix("\ufeff")
    # No JSON starts like a fence, so valid JSON is never touched.
    fenced = _FENCE.fullmatch(text.strip())
    if fenced is None or not fenced[2].endswith(fenced[1]):
        return text
    if not allow_fence:
        raise _NotJson("reply with the JSON alone, without a code fence")
    return fenced[2].removesuffix(fenced[1])


def _dumped(output: object) -> str:
    if fields_of(output) is None and not isinstance(output, list | tuple):
        raise Unscorable(
            f"is_json reads text or a structured output, not {type(output).__name__}; "
            "pick a part with field="
        )
    try:
        return str(_pydantic_core().to_json(output, by_alias=True), "utf-8")
    except _pydantic_core().PydanticSerializationError:
        raise _NotJson("holds a value that has no JSON form") from None


@load_once
def _pydantic_core() -> ModuleType:
    import pydantic_core

    return pydantic_core


def _validator(schema: object) -> Callable[[object, str, Any], list[Fault]]:
    """A function that gives the faults of an output, given it with its JSON text and data."""
    if schema is None:
        return lambda output, text, data: []
    if isinstance(schema, Mapping):
        against_schema = schema_validator(dict(schema))
        return lambda output, text, data: against_schema(data)
    if isinstance(schema, str | int | float | list):
        raise RubricError(
            f"schema must be a JSON Schema as a mapping, or a type, not {type(schema).__name__}"
        )
    against_type = type_validator(schema)
    return lambda output, text, data: against_type(text, output)


def _misfit(faults: list[Fault]) -> Outcome:
    shown = faults[:MOST_FAULTS]
    return failure(
        "; ".join(f"{fault.place[:100]}: {fault.demand[:200]}" for fault in shown),
        f"does not fit the schema ({', '.join(dict.fromkeys(fault.rule for fault in shown))})",
    )
