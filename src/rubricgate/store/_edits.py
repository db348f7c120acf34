"""Refuses an edit that the application could not use, while its ticket is still open.

A JSON Schema is stored with the ticket, so that any process can check an edit. A schema alone lets
much through: a Decimal is any string, a format is only a hint, and a key that is not listed is
ignored. pydantic's own parsers close those gaps.
"""

import datetime
import decimal
import ipaddress
import json
import re
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any
from weakref import WeakValueDictionary

import pydantic
from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.exceptions import best_match
from pydantic_core import SchemaValidator
from referencing import Registry
from referencing.exceptions import Unresolvable

from .._base import delaying_forks, suggest, to_plain, to_type
from .._gating import Attempt
from .._scoring import Rubric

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
@delaying_forks()  # pydantic imports its parts on first use.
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


_FORMATS: dict[str, Any] = {
    "date": datetime.date,
    "time": datetime.time,
    "date-time": datetime.datetime,
    "duration": datetime.timedelta,
    "uuid": uuid.UUID,
    **{f"uuid{version}": getattr(pydantic, f"UUID{version}") for version in (1, 3, 4, 5, 6, 7, 8)},
    "uri": pydantic.AnyUrl,
    "email": pydantic.EmailStr,
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "ipv4network": ipaddress.IPv4Network,
    "ipv6network": ipaddress.IPv6Network,
    "ipvanyaddress": pydantic.IPvAnyAddress,
    "ipvanynetwork": pydantic.IPvAnyNetwork,
}
_BOUNDED: dict[str, Any] = {
    "decimal": decimal.Decimal,
    "date": datetime.date,
    "time": datetime.time,
    "datetime": datetime.datetime,
    "timedelta": datetime.timedelta,
}
_BOUNDS = {
    "minimum": "ge",
    "maximum": "le",
    "exclusiveMinimum": "gt",
    "exclusiveMaximum": "lt",
    "multipleOf": "multiple_of",
}
_STANDARD = Draft202012Validator.VALIDATORS
_OPENS_AN_OBJECT = ("additionalProperties", "patternProperties", "unevaluatedProperties")
_COMBINES = ("allOf", "anyOf", "oneOf", "if", "$ref", "dependentSchemas")

Errors = Iterator[ValidationError]


def find_misfit(value: Any, schema: Mapping[str, Any], original: Any) -> str | None:
    """Why `value`, an edit of `original`, does not fit, naming the field; `None` if it fits."""
    pairs = list(_pairs_in(original))
    keywords: dict[str, Callable[..., Errors]] = {RULES: _check_rules, "format": _check_format}
    if "allOf" not in json.dumps(schema):  # There, each part lists only some of an object's keys.
        keywords["properties"] = partial(_check_keys, {key for key, _ in pairs})
    if RULES not in schema:
        keywords["anyOf"] = partial(_check_unmarked_decimal, _holds_words(schema, pairs))
    # The empty registry keeps a `$ref` from being fetched.
    kind = validators.extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]
    validator = kind({k: v for k, v in schema.items() if k != "$schema"}, registry=Registry())
    with suppress(re.error, Unresolvable):  # What cannot be checked here, the gate still checks.
        if (error := best_match(validator.iter_errors(value))) is not None:
            # Of an optional value's two errors, the one that is not "it should be null".
            causes = [cause for cause in error.context or () if cause.validator != "type"]
            error = best_match(causes) or error
            return _described(error.absolute_path, error.message)
    return _misfit_of_type(value, type_behind(schema))


def _misfit_of_type(value: Any, kind: type | None) -> str | None:
    """A type's own validators are in no schema, so they run only where the type is loaded."""
    with suppress(Exception):  # A validator may need what only the application can give it.
        try:
            to_type(value, kind)
        except pydantic.ValidationError as error:
            return _described(error.errors()[0]["loc"], error.errors()[0]["msg"])
    return None


def _described(steps: Iterable[str | int], message: str) -> str:
    path = ".".join(map(str, steps))
    message = message if len(message) < 200 else f"…{message[-200:]}"
    return f"{path}: {message}" if path else message


def _pairs_in(plain: Any) -> Iterator[tuple[str, Any]]:
    """Every key in a value, at any depth, with what it holds."""
    if isinstance(plain, dict):
        yield from plain.items()
    if isinstance(plain, dict | list):
        for part in plain.values() if isinstance(plain, dict) else plain:
            yield from _pairs_in(part)


def _check_keys(known: set[str], validator: Any, listed: Any, value: Any, schema: Any) -> Errors:
    """An unlisted key is a misspelling, unless the output had it, as it has computed fields."""
    yield from _STANDARD["properties"](validator, listed, value, schema)
    is_closed = listed and not any(word in schema for word in (*_OPENS_AN_OBJECT, *_COMBINES))
    if isinstance(value, dict) and is_closed and schema.get("type") == "object":
        for key in value:
            if key not in listed and key not in known:
                yield ValidationError(f"there is no field {key!r}; {suggest(key, listed)}")


def _check_format(validator: Any, name: Any, value: Any, schema: Any) -> Errors:
    if isinstance(value, str) and name in _FORMATS and not schema.get(RULES):
        with suppress(ImportError):  # Email addresses need a package that may be missing.
            yield from _parse(_adapter(_FORMATS[name]), value)


def _check_rules(validator: Any, rules: Any, value: Any, schema: Any) -> Errors:
    if rules and value is not None:
        yield from _parse(_parser(json.dumps(rules)), value)


def _holds_words(schema: Any, pairs: list[tuple[str, Any]]) -> list[Any]:
    """The parts of a schema for fields in which the original output had text that is no number."""
    decimals = _adapter(decimal.Decimal)
    names = {key for key, part in pairs if isinstance(part, str) and any(_parse(decimals, part))}
    return [part for key, part in _pairs_in(schema) if key in names]


def _check_unmarked_decimal(
    holds_words: list[Any], validator: Any, options: Any, value: Any, schema: Any
) -> Errors:
    """In a tool's schema or an older ticket's, a Decimal is "a number, or else a string"."""
    kinds = [option.get("type") if isinstance(option, dict) else None for option in options]
    is_decimal = kinds in (["number", "string"], ["number", "string", "null"])
    if is_decimal and isinstance(value, str) and not any(part is schema for part in holds_words):
        bounds = {rule: options[0][word] for word, rule in _BOUNDS.items() if word in options[0]}
        if errors := list(_check_rules(validator, {"type": "decimal", **bounds}, value, schema)):
            yield from errors
            return
    yield from _STANDARD["anyOf"](validator, options, value, schema)


def _parse(parser: Any, value: Any) -> Errors:
    try:
        parser.validate_json(json.dumps(value))
    except pydantic.ValidationError as error:
        yield ValidationError(f"{value!r} cannot be used. {error.errors()[0]['msg']}")


@lru_cache(maxsize=64)
def _adapter(kind: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(kind)


@lru_cache(maxsize=256)
def _parser(rules_as_json: str) -> SchemaValidator:
    rules = json.loads(rules_as_json)
    for name in _BOUNDS.values():
        if name in rules:
            rules[name] = _adapter(_BOUNDED[rules["type"]]).validate_python(rules[name])
    return SchemaValidator(rules)


@delaying_forks()  # It imports libraries on first use.
def fitted_edit(edit: Any, schema: Mapping[str, Any] | None, original: Any) -> Any:
    """The edit as plain data; for a structured output, JSON text is parsed. Or `ValueError`."""
    plain = to_plain(edit)
    # An object of the application's own making has been through its own validation.
    if schema is None or not isinstance(edit, str | int | float | list | dict):
        return plain

    if (misfit := find_misfit(plain, schema, original)) is None:
        return plain
    if isinstance(plain, str):
        try:
            plain = json.loads(plain)
        except json.JSONDecodeError as error:
            misfit = f"{misfit}, nor is it JSON ({error})"
        else:
            is_null = plain is None
            misfit = "an edit cannot be null" if is_null else find_misfit(plain, schema, original)
    if misfit is not None:
        raise ValueError(f"the edit does not fit the output's type: {misfit}")
    return plain
