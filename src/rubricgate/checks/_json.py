"""The check that an output is JSON, and fits a JSON Schema or a pydantic type."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from functools import cache, lru_cache
from itertools import islice
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

from .._base.concurrency import delaying_forks, load_once
from .._base.errors import RubricError, Unscorable, is_number
from .._base.values import fields_of
from .._scoring.criterion import Check, Outcome
from ._factory import Ref, factory, failure, known
from ._matching import TimedPattern
from ._text.words import encodable, lazy

_MAX_FAULTS = 5
_PATTERN_SECONDS = 1.0


class Fault(NamedTuple):
    """A place in the data, what is asked of it, and the name of the broken rule."""

    place: str
    demand: str
    rule: str


@delaying_forks()
def _schema_validator(schema: dict[str, Any]) -> Callable[[Any], list[Fault]]:
    """A function that gives the first faults of some data. Raises `RubricError` on a bad schema."""
    from jsonschema import Draft202012Validator, FormatChecker, SchemaError, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    draft: Any = validators.validator_for(schema, default=Draft202012Validator)
    formats = FormatChecker(())
    formats.checks("regex", raises=RubricError)(_is_pattern)
    try:
        draft.check_schema(schema, format_checker=formats)
    except SchemaError as error:
        raise RubricError(f"the schema is wrong at {error.json_path}: {error.message}") from None
    # With `$schema` left in, a reference to the root would bring back the stock keywords.
    schema.pop("$schema", None)
    # An empty registry, because the default one fetches remote references.
    validator = _with_own_keywords(draft)(schema, registry=Registry())

    def faults_in(data: Any) -> list[Fault]:
        try:
            causes = (cause for error in validator.iter_errors(data) for cause in _causes(error))
            return [
                Fault(e.json_path, _demand(e), str(e.validator))
                for e in islice(causes, _MAX_FAULTS)
            ]
        except Unresolvable as error:
            raise Unscorable(
                f"the schema refers to {error.ref!r}, and nothing is fetched; put it under $defs"
            ) from None
        except RecursionError:
            raise Unscorable("the JSON is nested too deeply to check against the schema") from None
        except re.error:
            raise Unscorable(
                "unevaluatedProperties cannot be used beside this patternProperties; "
                "use additionalProperties"
            ) from None

    return faults_in


@cache
def _with_own_keywords(draft: Any) -> Any:
    """Replaces keywords whose stock versions fall short.

    Their patterns have no time limit and no Unicode classes, `uniqueItems` is quadratic on
    objects, and `multipleOf` divides binary fractions.
    """
    from jsonschema import ValidationError, validators

    def pattern(validator: Any, source: str, value: Any, schema: Any) -> Iterator[Exception]:
        if isinstance(value, str) and not _matches(source, value):
            yield ValidationError("no match")

    def unique(validator: Any, wanted: bool, value: Any, schema: Any) -> Iterator[Exception]:
        if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
            yield ValidationError("repeated items")

    def multiple(validator: Any, step: float, value: Any, schema: Any) -> Iterator[Exception]:
        if validator.is_type(value, "number") and not _is_multiple(value, step):
            yield ValidationError("not a multiple")

    def additional(validator: Any, rule: Any, value: Any, schema: Any) -> Iterator[Exception]:
        if (sources := schema.get("patternProperties")) and isinstance(value, dict):
            value = {k: v for k, v in value.items() if not any(_matches(s, k) for s in sources)}
            schema = {"properties": schema.get("properties", {})}
        yield from draft.VALIDATORS["additionalProperties"](validator, rule, value, schema)

    extend: Any = validators.extend
    return extend(
        draft,
        {
            "pattern": pattern,
            "patternProperties": _pattern_properties,
            "additionalProperties": additional,
            "uniqueItems": unique,
            "multipleOf": multiple,
        },
    )


def _pattern_properties(validator: Any, rules: Any, value: Any, schema: Any) -> Iterator[Exception]:
    for source, rule in rules.items() if isinstance(value, dict) else ():
        for key, part in value.items():
            if _matches(source, key):
                yield from validator.descend(part, rule, path=key, schema_path=source)


def _is_multiple(value: float, step: float) -> bool:
    is_finite = isinstance(value, int) or is_number(value)
    return is_finite and Fraction(str(value)) % Fraction(str(step)) == 0


def _is_pattern(source: object) -> bool:
    return not (source and isinstance(source, str)) or bool(_timed(source))


def _matches(source: str, text: str) -> bool:
    return not source or _timed(source).is_in(text)


@lru_cache(maxsize=256)
def _timed(source: str) -> TimedPattern:
    return TimedPattern(source, _PATTERN_SECONDS)


def _hashable(value: Any) -> object:
    if isinstance(value, dict):
        return frozenset((key, _hashable(part)) for key, part in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return (bool, value) if isinstance(value, bool) else value


def _causes(error: Any) -> Iterator[Any]:
    """For `anyOf` and `oneOf`, the errors of the alternative that the data comes closest to."""
    branches: dict[int, list[Any]] = {}
    for inner in error.context or ():
        if inner.relative_schema_path:
            branches.setdefault(inner.relative_schema_path[0], []).append(inner)
    of_its_type = [errors for errors in branches.values() if not any(map(_is_other_type, errors))]
    if not of_its_type:
        yield error
        return
    for inner in min(
        of_its_type, key=lambda errors: (sum(map(_is_other_tag, errors)), len(errors))
    ):
        yield from _causes(inner)


def _is_other_type(error: Any) -> bool:
    return error.validator in ("type", "const") and not error.relative_path


def _is_other_tag(error: Any) -> bool:
    return error.validator in ("const", "enum") and len(error.relative_path) == 1


def _demand(error: Any) -> str:
    """What the schema asks for. Most of the library's own messages repeat the whole value."""
    if error.validator in ("required", "additionalProperties", "dependentRequired"):
        return str(error.message)
    return f"must satisfy {error.validator} {json.dumps(error.validator_value, default=str)}"


_FENCE = lazy(r"(?is)(```++|~~~++)[ \t]*+(?:json)?(.*)")


@factory
def is_json(
    schema: Mapping[str, Any] | type | Ref | None = None, allow_fence: bool = False
) -> Check:
    """The output is strict JSON, and fits `schema`: a JSON Schema or a type that pydantic reads.

    Args:
        schema: A JSON Schema as a mapping, or a type. Without one, any JSON passes.
        allow_fence: Whether a Markdown code fence may surround the JSON. It is not removed.
    """
    validate = _validator(known(schema))

    def check(output: object, context: object) -> bool | Outcome:
        try:
            text = _unfenced(output, allow_fence) if isinstance(output, str) else _dumped(output)
            data = json.loads(text, parse_constant=_refuse_constant)
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            reason = f"not valid JSON ({error.msg}: {place}); reply with JSON alone"
            return Outcome(False, reason, _span_of(error, str(output)))
        except _NotJson as error:
            return Outcome(False, str(error))
        except (RecursionError, ValueError):
            return Outcome(False, "the JSON is nested too deeply, or has too long a number")
        faults = validate(output, text, data)
        return not faults or _misfit(faults)

    return check


class _NotJson(Exception):
    pass


def _span_of(error: json.JSONDecodeError, output: str) -> list[tuple[int, int]]:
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
        against_schema = _schema_validator(dict(schema))
        return lambda output, text, data: against_schema(data)
    if isinstance(schema, str | int | float | list):
        raise RubricError(
            f"schema must be a JSON Schema as a mapping, or a type, not {type(schema).__name__}"
        )
    against_type = _type_validator(schema)
    return lambda output, text, data: against_type(text, output)


def _misfit(faults: list[Fault]) -> Outcome:
    shown = faults[:_MAX_FAULTS]
    return failure(
        "; ".join(f"{fault.place[:100]}: {fault.demand[:200]}" for fault in shown),
        f"does not fit the schema ({', '.join(dict.fromkeys(fault.rule for fault in shown))})",
    )


@delaying_forks()
def _type_validator(kind: Any) -> Callable[[str, object], list[Fault]]:
    """A function that gives the faults of an output, which it takes as JSON text and as it is."""
    from pydantic import PydanticUserError, TypeAdapter, ValidationError

    try:
        adapter = TypeAdapter(kind)
    except PydanticUserError:
        raise RubricError(f"pydantic cannot validate {kind!r}; use a model or a schema") from None

    def faults_in(text: str, output: object) -> list[Fault]:
        try:
            adapter.validate_json(encodable(text))
        except ValidationError as error:
            # A model's JSON need not read back: it has other aliases, and computed fields.
            if (fields := _as_given(output)) != output:
                with suppress(ValidationError):
                    adapter.validate_python(fields, by_name=True)
                    return []
            return [
                Fault(".".join(map(str, ("$", *each["loc"]))), each["msg"], each["type"])
                for each in error.errors()
            ]
        return []

    return faults_in


def _as_given(value: Any) -> Any:
    """The value with each model in it as a dict of its fields, so that they are validated anew."""
    if isinstance(value, list | tuple):
        items = [_as_given(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if getattr(type(value), "__pydantic_root_model__", False):
        return _as_given(value.root)
    is_model = hasattr(type(value), "__pydantic_fields_set__")
    fields = dict(value) if is_model or isinstance(value, Mapping) else fields_of(value)
    return value if fields is None else {key: _as_given(part) for key, part in fields.items()}
