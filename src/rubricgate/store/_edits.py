"""Refuses an edit that the application could not use, while its ticket is still open.

A JSON Schema is stored with the ticket, so that any process can check an edit. A schema alone lets
much through: a Decimal is any string, a format is only a hint, and a key that is not listed is
ignored. pydantic's own parsers close those gaps. The rubric's built-in rules are stored too, and
are run again on the edit.
"""

import datetime
import decimal
import difflib
import inspect
import ipaddress
import json
import re
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import pydantic
from jsonschema import Draft202012Validator, ValidationError, validators
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaValidator, to_jsonable_python
from referencing import Registry
from referencing.exceptions import Unresolvable

from .. import checks
from .._base.concurrency import delaying_forks
from .._base.errors import suggest
from .._base.values import fields_of, to_plain, to_type
from .._gating.decision import Decision, Ticket
from .._gating.escalation import UnusableReview
from .._scoring.criterion import Criterion
from .._scoring.result import CriterionResult
from .._scoring.rubric import Rubric

RULES = "x-rubricgate"
"""A keyword for the rules of a pydantic type that JSON Schema cannot state. At a schema's root,
it says that all such rules are marked."""

_TYPE_NAME = "x-rubricgate-type"
_TEXT = {"type": "string"}
_RULE_NAMES = (
    *("type", "gt", "ge", "lt", "le", "multiple_of", "max_digits", "decimal_places"),
    *("allow_inf_nan", "tz_constraint", "now_op", "allowed_schemes"),
)
_MARKED_TYPES = ("decimal", "date", "time", "datetime", "timedelta", "url")

_VALUE_TYPES = (
    bool,
    float,
    decimal.Decimal,
    datetime.datetime,
    datetime.date,
    datetime.time,
    uuid.UUID,
)
_EXAMPLES = {
    "number": "a number, such as 45.50",
    "decimal": "a number, such as 45.50",
    "integer": "a whole number, such as 12",
    "boolean": "true or false",
    "string": "text",
    "array": "a list",
    "object": "a set of fields",
    "null": "empty",
    "date": "a date, such as 2026-01-31",
    "time": "a time, such as 14:30",
    "datetime": "a date and time, such as 2026-01-31T14:30",
}

_types: WeakValueDictionary[str, type] = WeakValueDictionary()


class Problem(NamedTuple):
    """What is wrong with one field of an edit. An empty `path` stands for the whole edit."""

    path: tuple[str | int, ...]
    message: str

    def __str__(self) -> str:
        message = self.message if len(self.message) < 200 else f"…{self.message[-200:]}"
        return f"{'.'.join(map(str, self.path))}: {message}" if self.path else message


class UnfitEdit(ValueError):
    """An edit that the application could not use. `problems` names each field at fault."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(problems)
        self.problems = list(problems)

    def __str__(self) -> str:
        return f"the edit does not fit the output's type: {'; '.join(map(str, self.problems[:10]))}"


def output_schema(
    decision: Decision, rubric: Rubric, *, keeps_text: bool, scrubs: bool
) -> dict[str, Any] | None:
    """The JSON Schema that an edit must fit, if one can be inferred."""
    attempt, declared = decision.attempt, decision.output_type or rubric.output_type
    if attempt.error is not None and declared is not None:
        return _schema_of(declared)
    scored = attempt.result.response
    # If a part of a dict or list was scored, the gate takes an edit of the part or of the whole.
    if scored is None or (scored is not attempt.output and type(attempt.output) in (dict, list)):
        return None
    if declared is None and isinstance(scored, str):
        return _TEXT
    kind = declared or _type_of(scored)
    if kind in (dict, list) and keeps_text:  # A dict's keys may be text of the call.
        with suppress(RecursionError):
            if not scrubs or all(str(key).isidentifier() for key, _ in _pairs_in(scored)):
                return {RULES: {}} | _schema_like(scored)
    return _schema_of(kind)


def _type_of(value: Any) -> Any:
    kinds = set(map(type, value)) if type(value) is list else ()
    if len(kinds) == 1 and not isinstance(value[0], Mapping) and fields_of(value[0]) is not None:
        return list[type(value[0])]  # type: ignore[misc]
    return type(value)


def _schema_like(value: Any) -> dict[str, Any]:
    """For data with no declared type: fields may come and go, but a number stays a number."""
    if isinstance(value, dict):
        fields = {key: _or_null(part) for key, part in value.items() if isinstance(key, str)}
        return {"type": "object", "properties": fields, "additionalProperties": True}
    if isinstance(value, list):
        first, *rest = map(_schema_like, value or [None])
        return {"type": "array", "items": first if all(each == first for each in rest) else {}}
    if isinstance(value, str):
        return _TEXT
    kind: Any = float if type(value) is int else type(value)
    schema = _schema_of(kind) if kind in _VALUE_TYPES else None
    return {word: rule for word, rule in (schema or {}).items() if word != _TYPE_NAME}


def _or_null(value: Any) -> dict[str, Any]:
    schema = _schema_like(value)
    return {"anyOf": [schema, {"type": "null"}]} if schema else schema


class _SchemaWithRules(GenerateJsonSchema):
    def generate_inner(self, schema: Any) -> dict[str, Any]:
        generated = super().generate_inner(schema)
        if generated.get("format") == "uri":  # A URL class wraps the schema with its rules.
            schema = schema.get("schema", schema)
        if schema["type"] not in _MARKED_TYPES:
            return generated
        rules = {name: schema[name] for name in _RULE_NAMES if schema.get(name) is not None}
        return generated | {RULES: to_jsonable_python(rules)}


@lru_cache(maxsize=128)
@delaying_forks()  # pydantic imports its parts on first use.
def _schema_of(kind: Any) -> dict[str, Any] | None:
    try:
        schema = _adapter(kind).json_schema(by_alias=False, schema_generator=_SchemaWithRules)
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

_NUMBER = re.compile(r"\s*[+-]?[\d.]+\s*")
_UNKNOWN = object()

Errors = Iterator[ValidationError]


@delaying_forks()  # pydantic imports its parts on first use.
def validated_edit(edit: Any, schema: Mapping[str, Any] | None, original: Any) -> Any:
    """The edit as plain data, parsed if it is a structured output's JSON. Raises `UnfitEdit`."""
    plain = to_plain(edit)
    # An object that the application built has already passed its own validation.
    if schema is None or not isinstance(edit, str | int | float | list | dict):
        return plain
    if (problems := _problems(plain, schema, original)) and isinstance(plain, str):
        try:
            plain = json.loads(plain, object_pairs_hook=without_repeats, parse_constant=str)
        except json.JSONDecodeError as error:
            if isinstance(original, dict | list | None):
                problems = [Problem((), f"{problems[0].message}, and it is not JSON ({error})")]
        else:
            if plain is None:
                raise UnfitEdit([Problem((), "it cannot be null")])
            problems = _problems(plain, schema, original)
    if problems:
        raise UnfitEdit(problems)
    return plain


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON's parser would keep the last of two values for a key, and say nothing."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise UnfitEdit([Problem((key,), "is given twice")])
        fields[key] = value
    return fields


def _problems(value: Any, schema: Mapping[str, Any], original: Any) -> list[Problem]:
    """Each field in which `value`, an edit of `original`, does not fit."""
    keywords: dict[str, Callable[..., Errors]] = {
        RULES: _check_rules,
        "format": _check_format,
        "required": _check_required,
    }
    if "allOf" not in json.dumps(schema):  # There, each part lists only some of an object's keys.
        keywords["properties"] = partial(_check_keys, dict(_counterparts(value, original)))
    if RULES not in schema:
        holds_words = _holds_words(schema, list(_pairs_in(original)))
        keywords["anyOf"] = partial(_check_unmarked_decimal, holds_words)
    # The empty registry keeps a `$ref` from being fetched.
    kind = validators.extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]
    validator = kind({k: v for k, v in schema.items() if k != "$schema"}, registry=Registry())
    found: dict[tuple[str | int, ...], Problem] = {}
    with suppress(re.error, Unresolvable):  # What cannot be checked here, the gate still checks.
        for error in validator.iter_errors(value):
            for problem in _explained(error):
                found.setdefault(problem.path, problem)
    return list(found.values()) or _problems_of_type(value, type_behind(schema))


def _explained(error: ValidationError) -> Iterator[Problem]:
    """The problems behind an error, in words for someone who does not know JSON Schema."""
    path, options = tuple(error.absolute_path), error.context or [error]
    wrong_types = [
        each
        for each in options
        if each.validator == "type" and each.absolute_path == error.absolute_path
    ]
    # For a union, report only the errors of the branch that has the value's type.
    ruled_out = {each.relative_schema_path[0] for each in wrong_types}
    causes = [each for each in error.context or () if each.relative_schema_path[0] not in ruled_out]
    if causes:
        faults = Counter(cause.relative_schema_path[0] for cause in causes)
        nearest = min(faults, key=faults.__getitem__)
        for cause in causes:
            if cause.relative_schema_path[0] == nearest:
                yield from _explained(cause)
    elif wrong_types:
        wanted: list[Any] = [each.validator_value for each in wrong_types]
        names = [name for each in wanted for name in ([each] if isinstance(each, str) else each)]
        words = [_EXAMPLES[name] for name in names if name != "null"] or [_EXAMPLES["null"]]
        yield Problem(path, f"must be {' or '.join(dict.fromkeys(words))}")
    elif error.validator == "pattern" and _may_be_number(error.parent):
        yield Problem(path, f"must be {_EXAMPLES['decimal']}")  # Some pydantic releases' Decimal.
    elif error.validator == "enum":
        yield Problem(path, f"must be one of {', '.join(map(str, error.validator_value))}")  # type: ignore[arg-type]
    else:
        yield Problem(path, error.message)


def _may_be_number(union: Any) -> bool:
    options = union.validator_value if union is not None and union.validator == "anyOf" else ()
    return any(isinstance(each, dict) and each.get("type") == "number" for each in options)


def _problems_of_type(value: Any, kind: type | None) -> list[Problem]:
    """A type's own validators are in no schema, so they run only where the type is loaded."""
    with suppress(Exception):  # A validator may need what only the application can give it.
        try:
            to_type(value, kind)
        except pydantic.ValidationError as error:
            faults = error.errors()
            return [
                Problem(each["loc"], each["msg"].removeprefix("Value error, ")) for each in faults
            ]
    return []


def _counterparts(edited: Any, original: Any) -> Iterator[tuple[int, dict[str, Any]]]:
    """The `id` of each object in an edit, and the object at the same place in the original."""
    if isinstance(edited, dict) and isinstance(original, dict):
        yield id(edited), original
        for key, part in edited.items():
            yield from _counterparts(part, original.get(key))
    elif isinstance(edited, list) and isinstance(original, list) and original:
        # Once items were added or removed, only the names of an item's fields can be compared.
        names = dict.fromkeys(original[0], _UNKNOWN) if isinstance(original[0], dict) else None
        items = original if len(original) == len(edited) else [names] * len(edited)
        for part, item in zip(edited, items, strict=True):
            yield from _counterparts(part, item)


def _pairs_in(plain: Any) -> Iterator[tuple[str, Any]]:
    """Every key in a value, at any depth, with what it holds."""
    if isinstance(plain, dict):
        yield from plain.items()
    if isinstance(plain, dict | list):
        for part in plain.values() if isinstance(plain, dict) else plain:
            yield from _pairs_in(part)


def _check_required(validator: Any, names: Any, value: Any, schema: Any) -> Errors:
    if isinstance(value, dict):
        yield from (
            ValidationError("is missing", path=[name]) for name in names if name not in value
        )


def _check_keys(
    originals: dict[int, dict[str, Any]], validator: Any, listed: Any, value: Any, schema: Any
) -> Errors:
    """Finds the mistakes that a schema allows: a key that is misspelt, misplaced or left out."""
    yield from _STANDARD["properties"](validator, listed, value, schema)
    if not isinstance(value, dict) or schema.get("type") != "object":
        return
    original = originals.get(id(value), {})
    removed = [key for key in original if key not in value]
    is_closed = listed and not any(word in schema for word in (*_OPENS_AN_OBJECT, *_COMBINES))
    # The original may have keys that are not listed, such as computed fields.
    for key in [key for key in value if key not in listed and key not in original]:
        if is_closed or difflib.get_close_matches(key, removed, cutoff=0.8):
            yield ValidationError(f"there is no field {key!r}; {suggest(key, listed)}", path=[key])
    for key in removed:
        field = listed.get(key)
        default = field.get("default") if isinstance(field, dict) else None
        if default is not None and original[key] not in (default, _UNKNOWN):
            message = f"is missing, which would change it from {original[key]!r} to {default!r}"
            yield ValidationError(message, path=[key])


def _check_format(validator: Any, name: Any, value: Any, schema: Any) -> Errors:
    if isinstance(value, str) and name in _FORMATS and not schema.get(RULES):
        with suppress(ImportError):  # Email addresses need a package that may be missing.
            yield from _parse(_adapter(_FORMATS[name]), value, name.replace("-", ""))


def _check_rules(validator: Any, rules: Any, value: Any, schema: Any) -> Errors:
    if rules and value is not None:
        yield from _parse(_parser(json.dumps(rules)), value, rules["type"])


def _holds_words(schema: Any, pairs: list[tuple[str, Any]]) -> list[Any]:
    """The parts of a schema for fields in which the original output had non-numeric text."""
    decimals = _adapter(decimal.Decimal)
    names = {
        key
        for key, part in pairs
        if isinstance(part, str) and any(_parse(decimals, part, "decimal"))
    }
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


def _parse(parser: Any, value: Any, kind: str) -> Errors:
    # pydantic would read 20270106 as seconds since 1970.
    if kind in ("date", "time", "datetime") and _NUMBER.fullmatch(str(value)):
        yield ValidationError(f"must be {_EXAMPLES[kind]}")
        return
    try:
        parser.validate_json(json.dumps(value))
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        if kind in _EXAMPLES and fault["type"].endswith(("_parsing", "_type", "finite_number")):
            yield ValidationError(f"must be {_EXAMPLES[kind]}")
        else:
            yield ValidationError(fault["msg"].replace("Input should ", "must "))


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


class RuleResults(NamedTuple):
    """The rules that an edit fails, and the names of those that only the application can run."""

    failed: list[CriterionResult]
    unchecked: list[str]


def rerun_rules(ticket: Ticket, definition: Mapping[str, Any], edit: Any) -> RuleResults:
    """Score an edit by the built-in rules, rebuilt from the stored rubric.

    The store has no user's code, and may have only a scrubbed part of the context. So a rule is
    used only if it gives the original output the same result that the gate recorded.
    """
    found = RuleResults([], [])
    for stated in definition["criteria"]:
        recorded = ticket.attempt.result.criteria[name := stated["name"]]
        if recorded.status == "not_applicable":
            continue
        result = _rerun(ticket, stated, edit)
        if result is not None and result.status == "failed":
            found.failed.append(result)
        elif recorded.status != "passed" and (result is None or result.status != "passed"):
            found.unchecked.append(name)
    return found


def stored_binding_fault(ticket: Ticket, definition: Mapping[str, Any]) -> UnusableReview | None:
    """`binding_fault` for a process that lacks the gate, and so has only the built-in rules."""
    edit, unchecked = ticket.final_output, None
    for stated in definition["criteria"]:
        recorded = ticket.attempt.result.criteria[name := stated["name"]]
        if not stated.get("binding") or recorded.status == "not_applicable":
            continue
        # Only the gate can extract the scored part from an edit of another type.
        result = _rerun(ticket, stated, edit) if type(edit) is type(ticket.output) else None
        if result is not None and result.status == "failed":
            fault = f"fails the binding criterion {name!r}"
            return UnusableReview(f"it {fault}", f"It {fault}: {result.reason}", is_failure=True)
        if result is None or result.status != "passed":
            fault = f"only the gate can check the binding criterion {name!r}"
            unchecked = UnusableReview(fault, fault)
    return unchecked


def _rerun(ticket: Ticket, stated: Mapping[str, Any], edit: Any) -> CriterionResult | None:
    """An edit's result by one stored criterion, unless that differs from the gate's own."""
    recorded, context = ticket.attempt.result.criteria[stated["name"]], dict(ticket.context)
    try:
        options = {key: stated[key] for key in ("field", "pass_at")}
        rubric = Rubric([Criterion(recorded.name, 1, _rebuilt(stated["check"]), **options)])
        again = rubric.score(ticket.output, context).criteria[recorded.name]
    except (LookupError, TypeError, ValueError, AttributeError):
        return None
    if (again.status, again.value) != (recorded.status, recorded.value):
        return None
    if ticket.stage == "tool_call" and isinstance(edit, dict):  # They are in the context too.
        context |= {key: edit.get(key) for key in context if key in (ticket.output or ())}
    return rubric.score(edit, context).criteria[recorded.name]


def _rebuilt(stated: Mapping[str, Any]) -> Any:
    """A built-in check from its description. Raises `LookupError` for any other."""
    if stated["check"] not in checks.__all__ or stated["args"].keys() & {"model", "judge"}:
        raise LookupError("it needs a model")
    factory = getattr(checks, stated["check"])
    arguments = {name: _argument(value) for name, value in stated["args"].items()}
    parameters = inspect.signature(factory).parameters.values()
    variadic = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), "")
    return factory(*arguments.pop(variadic, ()), **arguments)


def _argument(value: Any) -> Any:
    if isinstance(value, list):
        return [_argument(item) for item in value]
    if isinstance(value, dict) and value.keys() == {"ref"}:
        return checks.Ref(value["ref"])
    is_check = isinstance(value, dict) and ("python" in value or value.keys() >= {"check", "args"})
    return _rebuilt(value) if is_check else value
