"""The check that an output is JSON, and of a given shape."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any, NoReturn

from .._scoring.criterion import Check, Outcome
from .._scoring.errors import RubricError, Unscorable
from .._scoring.values import fields_of
from ._arguments import known
from ._catalogue import Ref, factory, failure
from ._detectors.patterns import TimedPattern
from ._reading import encodable, lazy

_FENCE = lazy(r"(?is)(```++|~~~++)[ \t]*+(?:json)?(.*)")
_MOST_FAULTS = 5
_PATTERN_SECONDS = 1.0

Validate = Callable[[str, Any], Outcome | None]
"""Takes JSON as text and as data."""


@factory
def is_json(
    schema: Mapping[str, Any] | type | Ref | None = None, allow_fence: bool = False
) -> Check:
    """The output is strict JSON, and fits `schema`: a JSON Schema or a type that pydantic reads."""
    validate = _validator(known(schema))

    def check(output: object, context: object) -> bool | Outcome:
        try:
            text = _unfenced(output, allow_fence) if isinstance(output, str) else _dumped(output)
            data = json.loads(text, parse_constant=_refuse_constant)
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            return Outcome(False, f"not valid JSON ({error.msg}: {place}); reply with JSON alone")
        except _NotJson as error:
            return Outcome(False, str(error))
        except (RecursionError, ValueError):
            return Outcome(False, "the JSON is nested too deeply, or has too long a number")
        fault = validate(text, data)
        return True if fault is None else fault

    return check


class _NotJson(Exception):
    pass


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
    from pydantic_core import PydanticSerializationError, to_json

    if fields_of(output) is None and not isinstance(output, list | tuple):
        raise Unscorable(
            f"is_json reads text or a structured output, not {type(output).__name__}; "
            "pick a part with field="
        )
    try:
        return to_json(output, by_alias=True).decode()
    except PydanticSerializationError:
        raise _NotJson("holds a value that has no JSON form") from None


def _validator(schema: object) -> Validate:
    if schema is None:
        return lambda text, data: None
    if isinstance(schema, Mapping):
        return _schema_validator(dict(schema))
    if isinstance(schema, str | int | float | list):
        raise RubricError(
            f"schema must be a JSON Schema as a mapping, or a type, not {type(schema).__name__}"
        )
    return _type_validator(schema)


def _type_validator(kind: Any) -> Validate:
    from pydantic import PydanticUserError, TypeAdapter, ValidationError

    try:
        adapter = TypeAdapter(kind)
    except PydanticUserError:
        raise RubricError(f"pydantic cannot validate {kind!r}; use a model or a schema") from None

    def validate(text: str, data: Any) -> Outcome | None:
        try:
            adapter.validate_json(encodable(text))
        except ValidationError as error:
            return _misfit(
                [
                    (".".join(map(str, ("$", *e["loc"]))), e["msg"], e["type"])
                    for e in error.errors()
                ]
            )
        return None

    return validate


def _schema_validator(schema: dict[str, Any]) -> Validate:
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    draft = validators.validator_for(schema, default=Draft202012Validator)
    try:
        draft.check_schema(schema)
    except SchemaError as error:
        raise RubricError(f"the schema is wrong at {error.json_path}: {error.message}") from None
    # With `$schema` left in, a reference to the root would bring back the stock keywords.
    schema.pop("$schema", None)
    # An empty registry, because the default one fetches remote references.
    validator = _with_bounded_keywords(draft)(schema, registry=Registry())

    def validate(text: str, data: Any) -> Outcome | None:
        try:
            errors = zip(range(_MOST_FAULTS), validator.iter_errors(data), strict=False)
            faults = [(e.json_path, _demand(e), str(e.validator)) for _, e in errors]
        except Unresolvable as error:
            raise Unscorable(
                f"the schema refers to {error.ref!r}, and nothing is fetched; put it under $defs"
            ) from None
        except RecursionError:
            raise Unscorable("the JSON is nested too deeply to check against the schema") from None
        return _misfit(faults) if faults else None

    return validate


@cache
def _with_bounded_keywords(draft: Any) -> Any:
    """The stock `pattern` has no time limit, and `uniqueItems` is quadratic on objects."""
    from jsonschema import ValidationError, validators

    def pattern(validator: Any, source: str, value: Any, schema: Any) -> Iterator[Exception]:
        if source and isinstance(value, str) and not _timed(source).is_in(value):
            yield ValidationError("no match")

    def unique(validator: Any, wanted: bool, value: Any, schema: Any) -> Iterator[Exception]:
        if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
            yield ValidationError("repeated items")

    extend: Any = validators.extend
    return extend(draft, {"pattern": pattern, "uniqueItems": unique})


@lru_cache(maxsize=256)
def _timed(source: str) -> TimedPattern:
    return TimedPattern(source, _PATTERN_SECONDS)


def _hashable(value: Any) -> object:
    if isinstance(value, dict):
        return frozenset((key, _hashable(part)) for key, part in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return (bool, value) if isinstance(value, bool) else value


def _demand(error: Any) -> str:
    """What the schema asks for. Most of the library's own messages repeat the whole value."""
    if error.validator in ("required", "additionalProperties", "dependentRequired"):
        return str(error.message)
    return f"must satisfy {error.validator} {json.dumps(error.validator_value, default=str)}"


def _misfit(faults: list[tuple[str, str, str]]) -> Outcome:
    """From the place, the message and the name of the broken rule of each fault."""
    shown = faults[:_MOST_FAULTS]
    return failure(
        "; ".join(f"{place[:100]}: {message[:200]}" for place, message, _ in shown),
        f"does not fit the schema ({', '.join(dict.fromkeys(rule for *_, rule in shown))})",
    )
