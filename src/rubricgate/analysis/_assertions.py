"""`score` and `check` as assertions, for any test runner."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from .._datasets import Data, Row
from .._scoring.errors import require_fraction
from .._scoring.result import DIGITS, RubricResult
from .._scoring.rubric import Rubric
from ._batches import Baseline, Batch, Options, ScoredRow
from ._check import CheckResult, check, hold_to
from ._text import counted


def assert_score(
    rubric: Rubric, output: Any, context: Mapping[str, Any] | None = None, *, at_least: float = 1.0
) -> RubricResult:
    """Fail, with the table of criteria, unless one output is scored, unvetoed and good enough."""
    __tracebackhide__ = True
    floor = round(require_fraction("at_least", at_least), DIGITS)
    result = rubric.score(output, context)
    if not result.complete:
        raise AssertionError(f"the output could not be scored\n{result}")
    if result.vetoed:
        raise AssertionError(f"a required criterion failed\n{result}")
    if result.score < floor:
        raise AssertionError(f"the score of {result.score:.4g} is below {at_least:g}\n{result}")
    return result


def assert_quality(
    rubric: Rubric,
    data: Data,
    *,
    min_mean: float | None = None,
    baseline: Baseline | None = None,
    max_drop: float | None = None,
    **options: Unpack[Options],
) -> CheckResult:
    """Fail, with the table of criteria, unless `rubricgate.analysis.check` passes."""
    __tracebackhide__ = True
    bar: dict[str, Any] = {"min_mean": min_mean, "baseline": baseline, "max_drop": max_drop}
    return _require(check(rubric, data, **bar, **options))


def save_baseline(
    rubric: Rubric,
    data: Data,
    *,
    baseline: str | PathLike[str],
    min_mean: float | None = None,
    max_drop: float | None = None,
    **options: Unpack[Options],
) -> CheckResult:
    """Stands in for `assert_quality`. A run that fails leaves the old baseline as it was."""
    __tracebackhide__ = True
    lines: list[str] = []

    def noted() -> Iterator[tuple[Row, RubricResult]]:
        for row, result in Batch(rubric, options).run(data):
            lines.append(f"{json.dumps(ScoredRow(row.id, result, row.where).to_dict())}\n")
            yield row, result

    result = _require(hold_to(rubric, noted(), min_mean))
    Path(baseline).write_text("".join(lines), encoding="utf-8")
    return replace(result, advice=f"Saved {counted(len(lines), 'row')} to {baseline}.")


def _require(result: CheckResult) -> CheckResult:
    __tracebackhide__ = True
    if not result.passed:
        details = str(result).removesuffix(result.advice).rstrip()
        raise AssertionError(f"{result.advice}\n\n{details}")
    return result
