"""What a rubric is made of."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

from .errors import RubricError, is_number, require_fraction

Check: TypeAlias = Callable[[Any, Any], object]
"""Any sync or async `check(output, context)`."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """A check's bool or number from 0 to 1, with a reason that a model can act on.

    The reason is logged, so it should not quote private text.
    """

    value: bool | float
    reason: str = ""
    # For a built-in check whose reason quotes the output: the wording for logs.
    _safe_reason: str | None = dataclasses.field(default=None, repr=False, kw_only=True)

    def __bool__(self) -> bool:
        # Otherwise `check_a(...) and check_b(...)` would take a failure for a pass.
        return bool(self.value == 1)


@dataclass(frozen=True)
class Anchored:
    """A scale for a judge: whole-number levels, each pinned to a description."""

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
        return min(self.anchors)

    @property
    def highest(self) -> int:
        return max(self.anchors)

    def _holds(self, level: object) -> bool:
        return is_number(level) and self.lowest <= level <= self.highest

    def _fraction(self, level: float) -> float:
        return (level - self.lowest) / (self.highest - self.lowest)


@dataclass(frozen=True)
class Criterion:
    """One weighted quality of an output.

    It passes on full marks, or from `pass_at` (a level, if the check is `Anchored`). Failing a
    `required` criterion vetoes the output. `field` picks a part of a structured output, as in
    `"items.0.sku"`.
    """

    name: str
    weight: float
    check: Check | Anchored | bool
    description: str = ""
    _: KW_ONLY
    required: bool = False
    pass_at: float | None = None
    field: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise RubricError(f"a criterion's name must be non-empty text, not {self.name!r}")
        where = f"criterion {self.name!r}"
        if not is_number(self.weight) or self.weight < 0:
            raise RubricError(f"{where}: weight must be a number, 0 or more, not {self.weight!r}")
        if self.field is not None and not (isinstance(self.field, str) and self.field):
            raise RubricError(f'{where}: field must be a path such as "items.0.sku"')
        if isinstance(self.check, Anchored):
            self._validate_level(self.check, where)
            return
        if self.pass_at is not None:
            require_fraction(f"{where}: pass_at", self.pass_at)
        if not isinstance(self.check, bool):
            require_check(self.check, where)

    def _validate_level(self, scale: Anchored, where: str) -> None:
        levels = f"a level from {scale.lowest} to {scale.highest}"
        if self.pass_at is None and self.required:
            raise RubricError(f"{where} is judged and required, so it needs pass_at: {levels}")
        if self.pass_at is not None and not scale._holds(self.pass_at):
            raise RubricError(f"{where}: pass_at must be {levels}, not {self.pass_at!r}")


def require_check(check: object, where: str) -> None:
    if not callable(check):
        raise RubricError(
            f"{where}: a check is a function of (output, context), not {type(check).__name__}; "
            "for a judged scale use Anchored({...})"
        )
    if inspect.isfunction(check) and check.__module__.startswith("rubricgate.checks"):
        raise RubricError(f"{where}: call the factory, as in checks.{check.__name__}(...)")
    try:
        inspect.signature(check, follow_wrapped=False).bind(None, None)
    except ValueError:
        return  # Some built-ins publish no signature.
    except TypeError:
        raise RubricError(f"{where}: a check must take two arguments, (output, context)") from None
