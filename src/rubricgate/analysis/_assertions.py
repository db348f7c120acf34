"""`score` and `check` as assertions, for any test runner."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from .._base import counted, require_fraction
from .._datasets import Data, Row
from .._gating import Gate
from .._scoring import DIGITS, Rubric, RubricResult
from ._batches import Baseline, Batch, Options, ScoredRow, rubric_of
from ._check import Bar, CheckResult, check, check_scored


def assert_score(
    rubric: Rubric | Gate,
    output: Any,
    context: Mapping[str, Any] | None = None,
    *,
    at_least: float = 1.0,
) -> RubricResult:
    """Fail unless one output is fully scored, is not vetoed, and scores high enough.

    Args:
        rubric: The rubric, or a gate whose rubric is used.
        output: What to score.
        context: The values that checks and the judge may read.
        at_least: The lowest score that passes.

    Returns:
        The output's result.

    Raises:
        AssertionError: With the table of criteria.
    """
    __tracebackhide__ = True
    floor = round(require_fraction("at_least", at_least), DIGITS)
    result = rubric_of(rubric).score(output, context)
    if not result.complete:
        raise AssertionError(f"the output could not be scored\n{result}")
    if result.vetoed:
        raise AssertionError(f"a required criterion failed\n{result}")
    if result.score < floor:
        raise AssertionError(f"the score of {result.score:.4g} is below {at_least:g}\n{result}")
    return result


def assert_quality(
    rubric: Rubric | Gate,
    data: Data,
    *,
    min_mean: float | None = None,
    baseline: Baseline | None = None,
    max_drop: float | None = None,
    min_accepted: float | None = None,
    **options: Unpack[Options],
) -> CheckResult:
    """Fail unless `rubricgate.analysis.check` passes.

    Args:
        rubric: The rubric, or a gate.
        data: A JSON Lines, JSON or CSV file, or an iterable of rows.
        min_mean: The lowest mean score that passes.
        baseline: A file of `score --json` output, or what `score` gave.
        max_drop: How far the mean may fall below the baseline's.
        min_accepted: The lowest share of the rows that the gate must accept.
        **options: As for `rubricgate.analysis.score`.

    Returns:
        The result of `check`.

    Raises:
        AssertionError: With the table of criteria.
    """
    __tracebackhide__ = True
    bar: dict[str, Any] = {"min_mean": min_mean, "baseline": baseline, "max_drop": max_drop}
    return _require(check(rubric, data, **bar, min_accepted=min_accepted, **options))


def save_baseline(
    rubric: Rubric | Gate,
    data: Data,
    *,
    baseline: str | PathLike[str],
    min_mean: float | None = None,
    max_drop: float | None = None,
    min_accepted: float | None = None,
    **options: Unpack[Options],
) -> CheckResult:
    """Stands in for `assert_quality`. A run that fails leaves the old baseline as it was."""
    __tracebackhide__ = True
    lines: list[str] = []

    def scored_and_saved() -> Iterator[tuple[Row, RubricResult]]:
        for row, result in Batch(rubric, options).run(data):
            lines.append(f"{json.dumps(ScoredRow(row.id, result, row.where).to_dict())}\n")
            yield row, result

    result = _require(
        check_scored(rubric, scored_and_saved(), Bar(min_mean, min_accepted=min_accepted))
    )
    Path(baseline).write_text("".join(lines), encoding="utf-8")
    return replace(result, advice=f"Saved {counted(len(lines), 'row')} to {baseline}.")


def _require(result: CheckResult) -> CheckResult:
    __tracebackhide__ = True
    if not result.passed:
        details = str(result).removesuffix(result.advice).rstrip()
        raise AssertionError(f"{result.advice}\n\n{details}")
    return result
