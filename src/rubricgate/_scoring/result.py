"""What scoring an output gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, NoReturn, TypeAlias, TypeVar

from .._base.errors import printable
from .._base.values import total
from .criterion import Outcome, Remedy

Status: TypeAlias = Literal["passed", "failed", "error", "skipped", "not_applicable"]
V = TypeVar("V")

DIGITS = 12
"""Scores and thresholds are rounded alike, so that 0.7 + 0.1 meets 0.8."""


@dataclass(frozen=True, slots=True)
class CriterionResult:
    """How one criterion went.

    Attributes:
        name: The criterion's name.
        status: `"passed"`, `"failed"`, `"error"` (it could not be scored), `"skipped"`, or
            `"not_applicable"` (it is about other tools).
        value: Its mark, a bool or a number from 0 to 1; `None` unless it passed or failed.
        weight: The criterion's weight.
        required: Whether failing it vetoes the output.
        reason: The check's reason, the judge's rationale, or what went wrong.
        level: The judge's level, for a judged criterion.
        spread: The highest level minus the lowest, if several verdicts were combined.
        spans: The parts at fault, as `(start, end)` offsets into the text that the check was given.
        remedy: What the model should do about a failure. See `Outcome`.
        binding: Whether reviewers cannot overrule it.
    """

    name: str
    status: Status
    value: bool | float | None
    weight: float
    required: bool = False
    reason: str = ""
    level: float | None = None
    spread: float | None = None
    # Rationales and exception messages may quote the output, so logs get this wording instead.
    _safe_reason: str = field(default="", repr=False, compare=False)
    spans: tuple[tuple[int, int], ...] = field(default=(), repr=False, compare=False)
    remedy: Remedy = field(default="fix", repr=False, compare=False)
    binding: bool = field(default=False, repr=False, compare=False)

    def _spec(self) -> dict[str, Any]:
        # Listed, so that a new field changes no existing fingerprint.
        marks = ["name", "status", "value", "weight", "required", "reason", "level", "spread"]
        return {name: getattr(self, name) for name in [*marks, "_safe_reason"]}


@dataclass(frozen=True, slots=True)
class JudgeUsage:
    """Which model judged an output, and at what cost. A plain callable reports only `seconds`.

    Attributes:
        seconds: How long the verdict took.
        model: The names of the models that replied.
        input_tokens: The tokens sent, over all requests, those that gave no verdict included.
        output_tokens: The tokens received, likewise.
        cache_read_tokens: The part of `input_tokens` that was read from a prompt cache.
        cache_write_tokens: The part of `input_tokens` that was written to one.
    """

    seconds: float
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int = field(default=0, repr=False)
    cache_write_tokens: int = field(default=0, repr=False)


class Stamp(NamedTuple):
    """Identifies the rubric that gave a result."""

    name: str
    version: int | str
    fingerprint: str


@dataclass(frozen=True, init=False)
class RubricResult:
    """An output's score. Printing it gives a table of the criteria.

    Attributes:
        response: The output that was scored.
        score: The weighted mean of the marks. A criterion with no mark counts 0, and one that
            does not apply is left out. With no weight left, the score is 1.
        ceiling: The score if every criterion with no mark had earned 1.
        complete: Whether every criterion that applies has a mark.
        vetoed: Whether a required criterion failed.
        judge: What the judge cost, if it was asked.
    """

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
        weights = earned = unknown = 0.0
        complete, vetoed = True, False
        for result in results:
            weight, value = result.weight, result.value
            if value is True:
                earned += weight
            elif value is not None:
                earned += weight * value
                vetoed = vetoed or (result.required and result.status == "failed")
            elif result.status == "not_applicable":
                continue
            else:
                unknown += weight
                complete = False
            weights += weight
        score = 1.0 if earned == weights else round(earned / weights, DIGITS)
        fields = self.__dict__  # The class is frozen, so plain assignment is refused.
        fields["response"] = response
        fields["score"] = score
        fields["ceiling"] = score if not unknown else round((earned + unknown) / weights, DIGITS)
        fields["complete"] = complete
        fields["vetoed"] = vetoed
        fields["judge"] = judge
        fields["_results"] = results
        fields["_stamp"] = stamp

    @property
    def criteria(self) -> dict[str, CriterionResult]:
        """Each criterion's result, by name."""
        return _ReadOnly({result.name: result for result in self._results})

    @property
    def per_criterion(self) -> dict[str, bool | float | None]:
        """Each criterion's mark, by name; `None` unless it passed or failed."""
        return _ReadOnly({result.name: result.value for result in self._results})

    @property
    def rubric_name(self) -> str:
        """The name of the rubric that scored the output."""
        return self._stamp.name

    @property
    def rubric_version(self) -> int | str:
        """That rubric's version."""
        return self._stamp.version

    @property
    def fingerprint(self) -> str:
        """A hash of everything in that rubric that can change a score."""
        return self._stamp.fingerprint

    def __str__(self) -> str:
        width = max(len(printable(result.name)) for result in self._results)
        lines = [_row(result, width) for result in self._results]
        score = f"score {self.score:.2f}"
        if not self.complete:
            score += f" (incomplete: at most {self.ceiling:.2f})"
        return "\n".join([*lines, score + (" (vetoed)" if self.vetoed else "")])


_LABELS = {
    "passed": "PASS",
    "failed": "FAIL",
    "error": "ERROR",
    "skipped": "SKIP",
    "not_applicable": "N/A",
}


def _row(result: CriterionResult, width: int) -> str:
    notes = ["(binding)" if result.binding else "(required)"] if result.required else []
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


def criterion_results(result: RubricResult) -> tuple[CriterionResult, ...]:
    """Each criterion's result, in the rubric's order."""
    return result._results


def stamp_of(result: RubricResult) -> Stamp:
    """The name, version and fingerprint of the rubric that gave the result."""
    return result._stamp


def with_response(result: RubricResult, response: Any) -> RubricResult:
    """The same marks, for another form of what was scored."""
    if response is result.response:
        return result
    return RubricResult(response, criterion_results(result), stamp_of(result), result.judge)


def safe_reason(graded: CriterionResult | Outcome) -> str:
    """The reason in words that quote no output, and so may be logged."""
    return graded._safe_reason if isinstance(graded, CriterionResult) else graded.summary or ""


def total_usage(costs: Sequence[JudgeUsage]) -> JudgeUsage:
    """The cost of several requests. A count that none of them reports stays `None`."""
    return JudgeUsage(
        sum(cost.seconds for cost in costs),
        ", ".join(sorted({cost.model for cost in costs if cost.model})) or None,
        total(*(cost.input_tokens for cost in costs)),
        total(*(cost.output_tokens for cost in costs)),
        sum(cost.cache_read_tokens for cost in costs),
        sum(cost.cache_write_tokens for cost in costs),
    )
