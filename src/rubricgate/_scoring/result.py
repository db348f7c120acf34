"""What scoring an output gives."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, NoReturn, TypeAlias, TypeVar

from .values import printable

Status: TypeAlias = Literal["passed", "failed", "error", "skipped"]
V = TypeVar("V")

DIGITS = 12
"""Scores and thresholds are rounded alike, so that 0.7 + 0.1 meets 0.8."""

_new, _set = object.__new__, object.__setattr__


def assemble(kind: type[V], fields: dict[str, Any]) -> V:
    """Make a frozen dataclass several times faster than its `__init__`, for the request path."""
    instance = _new(kind)
    _set(instance, "__dict__", fields)
    return instance


@dataclass(frozen=True, slots=True)
class CriterionResult:
    """How one criterion went. `value` is `None` unless it passed or failed.

    A judged criterion has the judge's `level`, its rationale as `reason`, and the `spread`
    (highest level minus lowest) if several answers were combined.
    """

    name: str
    status: Status
    value: bool | float | None
    weight: float
    required: bool = False
    reason: str = ""
    level: float | None = None
    spread: float | None = None
    # Rationales and exception messages may quote the output; this stands in where text may not go.
    _safe_reason: str = field(default="", repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class JudgeUsage:
    """Which model judged an output, and at what cost. A plain callable reports only `seconds`."""

    seconds: float
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None


class Stamp(NamedTuple):
    name: str
    version: int | str
    fingerprint: str


@dataclass(frozen=True, init=False)
class RubricResult:
    """An output's score. Unknown criteria count 0 in `score` and 1 in `ceiling`."""

    response: Any = field(repr=False)
    score: float
    ceiling: float
    complete: bool
    vetoed: bool
    judge: JudgeUsage | None = field(repr=False, compare=False)
    _results: tuple[CriterionResult, ...] = field(repr=False)
    _stamp: Stamp = field(repr=False)

    def __init__(
        self,
        response: Any,
        results: tuple[CriterionResult, ...],
        stamp: Stamp,
        judge: JudgeUsage | None = None,
    ) -> None:
        total = earned = unknown = 0.0
        complete, vetoed = True, False
        for result in results:
            weight, value = result.weight, result.value
            total += weight
            if value is True:
                earned += weight
            elif value is None:
                unknown += weight
                complete = False
            else:
                earned += weight * value
                vetoed = vetoed or (result.required and result.status == "failed")
        score = 1.0 if earned == total else round(earned / total, DIGITS)
        fields = {
            "response": response,
            "score": score,
            "ceiling": score if complete else round((earned + unknown) / total, DIGITS),
            "complete": complete,
            "vetoed": vetoed,
            "judge": judge,
            "_results": results,
            "_stamp": stamp,
        }
        _set(self, "__dict__", fields)

    @property
    def criteria(self) -> dict[str, CriterionResult]:
        return _ReadOnly({result.name: result for result in self._results})

    @property
    def per_criterion(self) -> dict[str, bool | float | None]:
        return _ReadOnly({result.name: result.value for result in self._results})

    @property
    def rubric_name(self) -> str:
        return self._stamp.name

    @property
    def rubric_version(self) -> int | str:
        return self._stamp.version

    @property
    def fingerprint(self) -> str:
        return self._stamp.fingerprint

    def __str__(self) -> str:
        width = max(len(printable(result.name)) for result in self._results)
        lines = [_row(result, width) for result in self._results]
        score = f"score {self.score:.2f}"
        if not self.complete:
            score += f" (incomplete: at most {self.ceiling:.2f})"
        return "\n".join([*lines, score + (" (vetoed)" if self.vetoed else "")])


_LABELS = {"passed": "PASS", "failed": "FAIL", "error": "ERROR", "skipped": "SKIP"}


def _row(result: CriterionResult, width: int) -> str:
    notes = ["(required)"] if result.required else []
    if result.level is not None:
        notes.append(f"level {result.level:g}")
    elif result.value not in (None, 0, 1):
        notes.append(f"earned {result.value:.2f}")
    name = printable(result.name).ljust(width)
    head = f"{_LABELS[result.status]:<5} {name}  weight {result.weight:.2f}"
    return "  ".join([head, *notes, printable(result.reason)]).rstrip()


class _ReadOnly(dict[str, V]):
    """Unlike a mapping proxy, it is still a dict to `json` and `pickle`."""

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("a result cannot be changed; copy it with dict(...)")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
