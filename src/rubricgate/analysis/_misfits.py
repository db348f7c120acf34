"""Where a rubric or its policy disagrees with the rubric's `output_type`."""

from collections.abc import Iterator, Sequence
from dataclasses import is_dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from .._gating.actions import UNSET, Escalate, Fallback, last_resort
from .._gating.gate import Gate
from .._scoring.errors import suggest
from .._scoring.rubric import Rubric
from .._scoring.values import to_type
from ._text import clip


def lacking_fields(rubric: Rubric) -> Iterator[str]:
    kind = rubric.output_type
    for criterion in rubric.criteria:
        if criterion.field and (remedy := _remedy(kind, criterion.field.split("."))):
            yield (
                f"{criterion.name!r} reads the field {criterion.field!r}, which {_name(kind)} "
                f"lacks, so it always fails; {remedy}"
            )


def unfit_substitutes(gate: Gate) -> Iterator[str]:
    if gate.extract is not None:  # A substitute then stands for more than what is scored.
        return
    kind, messages = gate.rubric.output_type, []
    for action in map(last_resort, gate._router.actions):
        if isinstance(action, Fallback):
            what, value = "fallback", action.value
        elif isinstance(action, Escalate):
            what, value = "meanwhile value", action.meanwhile
        else:
            continue
        try:
            if value is not UNSET:
                to_type(gate._answer_in(value), kind)
        except ValueError:
            messages.append(
                f"the {what} {clip(repr(value), 60)} is not a valid {_name(kind)}; "
                "write one that is, with all its fields"
            )
    yield from dict.fromkeys(messages)


def _name(kind: Any) -> str:
    return kind.__name__ if isinstance(kind, type) else str(kind)


def _remedy(kind: Any, steps: Sequence[str]) -> str | None:
    """What to do if no value of this type has this path; `None` if one may have it."""
    if not steps:
        return None
    step, origin, arguments = steps[0], get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _remedy(arguments[0], steps)
    if origin in (Union, UnionType):
        remedies = [_remedy(each, steps) for each in arguments if each is not NoneType]
        return remedies[0] if all(remedies) else None
    if origin in (list, Sequence) and arguments:
        if step.removeprefix("-").isdecimal():
            return _remedy(arguments[0], steps[1:])
        return f"put an item's number before {step!r}, as in 0.{step}"
    if kind in (str, int, float, bool):
        return f"remove {step!r}, since a {kind.__name__} has no parts"
    if (fields := _declared_fields(kind)) is None:
        return None
    if step in fields:
        return _remedy(fields[step], steps[1:])
    return None if hasattr(kind, step) else suggest(step, fields)  # It may be a property.


def _declared_fields(kind: Any) -> dict[str, Any] | None:
    """The types of a model's, a dataclass's or a TypedDict's fields, if it can have no others."""
    if hasattr(kind, "model_fields"):
        if kind.model_config.get("extra") == "allow":
            return None
        return {name: field.annotation for name, field in kind.model_fields.items()}
    if isinstance(kind, type) and (is_dataclass(kind) or hasattr(kind, "__required_keys__")):
        try:
            return get_type_hints(kind)
        except NameError:
            return None
    return None
