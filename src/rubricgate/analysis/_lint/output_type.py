"""Where a rubric or its policy disagrees with the rubric's `output_type`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from ..._base import suggest, to_type
from ..._gating import (
    UNSET,
    Escalate,
    Fallback,
    Gate,
    chain_of,
    read_reply,
    settings_of,
)
from ..._scoring import Rubric, Unscorable
from .._text import clip


def unknown_fields(rubric: Rubric) -> Iterator[str]:
    """A message for each criterion whose `field` is not in the output type."""
    kind = rubric.output_type
    for criterion in rubric.criteria:
        if criterion.field and (remedy := _remedy(kind, criterion.field.split("."))):
            effect = "never checks that part" if "?" in criterion.field else "always fails"
            yield (
                f"{criterion.name!r} reads the field {criterion.field!r}, which {_name(kind)} "
                f"lacks, so it {effect}; {remedy}"
            )


def unfit_substitutes(gate: Gate) -> Iterator[str]:
    """A message for each fixed fallback or `meanwhile` value that is not of the output type."""
    if gate.extract is not None:  # A substitute then stands for more than what is scored.
        return
    kind, messages = gate.rubric.output_type, []
    for action in (chain_of(first)[-1] for first in settings_of(gate).router.actions):
        if isinstance(action, Fallback):
            what, value = "fallback", action.value
        elif isinstance(action, Escalate):
            what, value = "meanwhile value", action.meanwhile
        else:
            continue
        try:
            if value is not UNSET:
                to_type(read_reply(value, None).answer, kind)
        except (ValueError, Unscorable):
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
    step, origin, arguments = steps[0].removesuffix("?"), get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _remedy(arguments[0], steps)
    if origin in (Union, UnionType):
        remedies = [_remedy(each, steps) for each in arguments if each is not NoneType]
        return remedies[0] if all(remedies) else None
    if origin in (dict, Mapping) and arguments:
        return _remedy(arguments[-1], steps[1:])
    if arguments and (origin in (list, Sequence, set, frozenset) or arguments[-1] is ...):
        if step == "*" or step.removeprefix("-").isdecimal():
            return _remedy(arguments[0], steps[1:])
        return f"write *.{step} for every item, or put an item's number first, as in 0.{step}"
    return _remedy_in_object(kind, step, steps[1:])


def _remedy_in_object(kind: Any, step: str, rest: Sequence[str]) -> str | None:
    if kind in (str, int, float, bool):
        return f"remove {step!r}, since a {kind.__name__} has no parts"
    if (fields := _declared_fields(kind)) is None:
        return None
    if step == "*" and not hasattr(kind, "__required_keys__"):
        return f"remove '*', since {_name(kind)} is not a list"
    if step == "*":
        return None
    if step in fields:
        return _remedy(fields[step], rest)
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
