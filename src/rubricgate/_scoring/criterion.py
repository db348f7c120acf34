"""Criteria, the scales of judged ones, and what a check may return."""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias

from .._base.errors import RubricError, flag, is_number, require_fraction

Check: TypeAlias = Callable[[Any, Any], object]
"""Any sync or async `check(output, context)`."""


Remedy: TypeAlias = Literal["fix", "do_first", "not_allowed"]
"""What the model should do about a failed check. See `Outcome`."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """A check's bool or number from 0 to 1, with a reason that a model can act on.

    Args:
        value: The mark.
        reason: What falls short. It may quote the output, so it is kept only where text is.
        spans: The parts at fault, as `(start, end)` offsets into the text that the check was given.
        summary: A wording of the reason that quotes nothing private, for logs and notifications.
        remedy: What the model is told to do about a failed tool call: `fix` its arguments,
            `do_first` what the reason says, such as ask the user, or stop, as it is `not_allowed`.
    """

    value: bool | float
    reason: str = ""
    spans: Sequence[tuple[int, int]] = dataclasses.field(default=(), repr=False, hash=False)
    _: KW_ONLY
    summary: str | None = dataclasses.field(default=None, repr=False)
    remedy: Remedy = dataclasses.field(default="fix", repr=False)

    def __bool__(self) -> bool:
        # Otherwise `check_a(...) and check_b(...)` would take a failure for a pass.
        return bool(self.value == 1)

    def _spec(self) -> dict[str, Any]:
        # Listed, so that a new field changes no existing fingerprint.
        released = {"value": self.value, "reason": self.reason, "_safe_reason": self.summary}
        return released | ({"spans": self.spans} if self.spans else {})


@dataclass(frozen=True)
class Anchored:
    """A scale for a judge: whole-number levels, each pinned to a description.

    Args:
        anchors: Two or more levels, each with a description of an output at that level.

    Raises:
        RubricError: A level is not a whole number, or has no description.
    """

    anchors: Mapping[int, str]

    def __post_init__(self) -> None:
        if not isinstance(self.anchors, Mapping) or len(self.anchors) < 2:
            raise RubricError(
                'Anchored needs two or more anchors, such as {1: "Wrong.", 5: "Right."}'
            )
        for level, text in self.anchors.items():
            if type(level) is not int:
                raise RubricError(f"an anchor's level must be a whole number, not {level!r}")
            if not isinstance(text, str) or not text.strip():
                raise RubricError(f"anchor {level} needs a description of an output at that level")
        object.__setattr__(self, "anchors", dict(sorted(self.anchors.items())))

    def __hash__(self) -> int:
        return hash(tuple(self.anchors.items()))

    @property
    def lowest(self) -> int:
        """The worst level, which earns 0."""
        return min(self.anchors)

    @property
    def highest(self) -> int:
        """The best level, which earns 1."""
        return max(self.anchors)


def is_on_scale(scale: Anchored, level: object) -> bool:
    """Whether `level` is a number from the scale's lowest level to its highest."""
    return is_number(level) and scale.lowest <= level <= scale.highest


def level_as_mark(scale: Anchored, level: float) -> float:
    """A level as a mark from 0 to 1."""
    return (level - scale.lowest) / (scale.highest - scale.lowest)


@dataclass(frozen=True)
class Criterion:
    """One weighted quality of an output.

    Args:
        name: Names it in results, feedback and logs.
        weight: Its share of the score.
        check: A sync or async `check(output, context)`, an `Anchored` scale to judge, or a bool.
        description: What it asks for, in words for the judge and for feedback.
        required: Failing it vetoes the output, whatever the score.
        pass_at: The lowest mark that passes, or the lowest level of an `Anchored` scale. By
            default, the check's own pass mark, or else full marks.
        field: The part of a structured output to check, as in `"items.0.sku"`.
            `"citations.*.doc"` checks every element and gives the lowest mark.
            `"refund?.amount"` passes when `refund` is `None` or absent.
        tools: The tools that it applies to. Elsewhere its status is `not_applicable`.
        binding: It is required, and reviewers cannot overrule it: no approval or edit that fails
            it is delivered or run.

    Raises:
        RubricError: An argument is of the wrong kind or out of range.
    """

    name: str
    weight: float
    check: Check | Anchored | bool
    description: str = ""
    _: KW_ONLY
    required: bool = False
    pass_at: float | None = None
    field: str | None = None
    tools: Collection[str] | None = None
    binding: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise RubricError(f"a criterion's name must be non-empty text, not {self.name!r}")
        where = f"criterion {self.name!r}"
        if not is_number(self.weight) or self.weight < 0:
            raise RubricError(f"{where}: weight must be a number, 0 or more, not {self.weight!r}")
        flag(f"{where}: required", self.required)  # Kept as given, since it is fingerprinted so.
        if flag(f"{where}: binding", self.binding):
            vars(self).update(binding=True, required=True)
        if self.tools is not None:
            vars(self)["tools"] = tool_names(f"{where}: tools", self.tools)
        if self.field is not None and not (isinstance(self.field, str) and self.field):
            raise RubricError(f'{where}: field must be a path such as "items.0.sku"')
        if isinstance(self.check, Anchored):
            self._validate_level(self.check, where)
            return
        if self.pass_at is not None:
            require_fraction(f"{where}: pass_at", self.pass_at)
        if not isinstance(self.check, bool):
            require_check(self.check, where)
        if (mark := pass_at_of(self)) is not None:
            require_fraction(f"{where}: its check's default_pass_at", mark)

    def _spec(self) -> dict[str, Any]:
        return fingerprinted_fields(self)

    def _validate_level(self, scale: Anchored, where: str) -> None:
        levels = f"a level from {scale.lowest} to {scale.highest}"
        if self.pass_at is None and self.required:
            raise RubricError(f"{where} is judged and required, so it needs pass_at: {levels}")
        if self.pass_at is not None and not is_on_scale(scale, self.pass_at):
            raise RubricError(f"{where}: pass_at must be {levels}, not {self.pass_at!r}")


def pass_at_of(criterion: Criterion) -> float | None:
    """The criterion's `pass_at`, or else its check's default; `None` means full marks."""
    if criterion.pass_at is not None:
        return criterion.pass_at
    default = getattr(criterion.check, "default_pass_at", None)
    return default if is_number(default) else None


def fingerprinted_fields(criterion: Criterion) -> dict[str, Any]:
    """Leave a new field out when it has its default, or every fingerprint will change."""
    fields = {
        "name": criterion.name,
        "weight": criterion.weight,
        "check": criterion.check,
        "description": criterion.description,
        "required": criterion.required,
        "pass_at": pass_at_of(criterion),
        "field": criterion.field,
    }
    if criterion.tools is not None:
        fields["tools"] = sorted(criterion.tools)
    if criterion.binding:
        fields["binding"] = True
    return fields


def tool_names(where: str, tools: object) -> tuple[str, ...]:
    """Read a `tools=` option. Raises `RubricError` unless it lists one or more names."""
    names = tuple(tools) if isinstance(tools, Iterable) and not isinstance(tools, str) else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise RubricError(
            f'{where} is a list of one or more names, as in tools=["refund"]; '
            "leave it out to cover every tool"
        )
    return names


def is_built_in(check: object) -> bool:
    """Whether a check comes from `rubricgate.checks`."""
    return getattr(check, "is_built_in", False) is True


def needs_judge(criterion: Criterion) -> bool:
    """Whether the criterion is an `Anchored` scale, or has a check that may ask the judge."""
    check = criterion.check
    return isinstance(check, Anchored) or getattr(check, "uses_judge", False) is True


def needs_model(criterion: Criterion) -> bool:
    """Whether the criterion is too slow to run freely, since it runs a model or the judge."""
    return needs_judge(criterion) or getattr(criterion.check, "uses_model", False) is True


def require_check(check: object, where: str) -> None:
    """Raises `RubricError` unless `check` can be called with an output and a context."""
    if not callable(check):
        raise RubricError(
            f"{where}: a check is a function of (output, context), not {type(check).__name__}; "
            "for a judged scale use Anchored({...})"
        )
    if inspect.isfunction(check) and str(check.__module__).startswith("rubricgate.checks"):
        raise RubricError(f"{where}: call the factory, as in checks.{check.__name__}(...)")
    try:
        inspect.signature(check, follow_wrapped=False).bind(None, None)
    except ValueError:
        return  # Some built-ins publish no signature.
    except TypeError:
        raise RubricError(f"{where}: a check must take two arguments, (output, context)") from None


def verdict_fault(criterion: Criterion, verdict: Any) -> str | None:
    """Why a judge's `(level, rationale)` cannot be used; `None` if it can."""
    scale = criterion.check
    assert isinstance(scale, Anchored)
    if not isinstance(verdict, tuple | list) or len(verdict) != 2:
        return "the judge gave no (level, rationale) for this criterion"
    if not is_on_scale(scale, verdict[0]):
        return f"the judge's level is not a number from {scale.lowest} to {scale.highest}"
    return None
