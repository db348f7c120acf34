"""Finds where JSON data does not fit a JSON Schema."""

import json
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache, lru_cache
from itertools import islice
from typing import Any, NamedTuple

from ..._base import RubricError, delaying_forks, is_number
from ..._scoring import Unscorable
from .patterns import TimedPattern

MOST_FAULTS = 5
_PATTERN_SECONDS = 1.0


class Fault(NamedTuple):
    """A place in the data, what is asked of it, and the name of the broken rule."""

    place: str
    demand: str
    rule: str


@delaying_forks()
def schema_validator(schema: dict[str, Any]) -> Callable[[Any], list[Fault]]:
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
                for e in islice(causes, MOST_FAULTS)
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
