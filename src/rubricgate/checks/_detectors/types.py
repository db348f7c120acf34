"""Finds where an output does not fit a type that pydantic reads."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from ..._base import RubricError, delaying_forks, fields_of
from .._text import encodable
from .schemas import Fault


@delaying_forks()
def type_validator(kind: Any) -> Callable[[str, object], list[Fault]]:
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
