"""`score` and `check`, and the assertions built on them: may these outputs ship?"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from .._base.errors import counted, require_fraction
from .._datasets.data_files import Data, replacing
from .._datasets.rows import DataRow
from .._gating.decision import Attempt
from .._gating.gate import Gate, settings_of
from .._gating.policy import name_of
from .._scoring.result import DIGITS, RubricResult
from .._scoring.rubric import Rubric
from ._baselines import (
    SAVE,
    Baseline,
    Changes,
    ScoredRow,
    ScoresById,
    Slip,
    baseline_line,
    read_baseline,
    values_of,
)
from ._batches import Batch, Options, rubric_of
from ._estimates import Interval, round_off
from ._results import (
    ACTIONS,
    CommandResult,
    CriterionSummary,
    RowNote,
    ScoreSummary,
    criteria_table,
    exact_percent,
    figure,
    listed,
    percent,
    points_lost,
    table,
)


def score(rubric: Rubric | Gate, data: Data, **options: Unpack[Options]) -> Iterator[ScoredRow]:
    """Score each row of a data set.

    Args:
        rubric: The rubric, or a gate whose rubric is used.
        data: A JSON Lines, JSON or CSV file, or an iterable of rows.
        **options: `output_field`, `id_field`, `human_field` and `good_field` name the fields, and
            `encoding` the file's encoding. `concurrency` bounds the judge calls in flight,
            `executor` says where to score, `cache` is a file that keeps finished rows, and
            `progress` is called once a row.

    Returns:
        The results, in the order of the rows. Rows are read as results are asked for.

    Raises:
        ValueError: A row cannot be read. The message names its line.
    """
    scored = Batch(rubric, options).run(data)
    return (ScoredRow(row.id, result, row.where) for row, result in scored)


@dataclass(frozen=True, kw_only=True)
class CheckResult(CommandResult):
    """Whether a data set meets the requirements. It is true only if it passed.

    Attributes:
        complete: There were rows, all were scored, and none of the baseline's is missing.
        mean: Of the scored rows. `interval` is its 95% interval.
        change: The mean change from the baseline, over the ids that both have.
        actions: Given a gate, the share of the scored rows for which it would take each action,
            as first attempts. `None` for a rubric with no policy.
        errored: The first ten such rows. `vetoed`, `lowest` and `slipped` also stop at ten.
    """

    passed: bool
    complete: bool
    mean: float | None
    interval: Interval | None
    scored: int
    errors: int
    vetoes: int
    change: float | None
    change_interval: Interval | None
    criteria: dict[str, CriterionSummary]
    errored: tuple[RowNote, ...]
    vetoed: tuple[RowNote, ...]
    lowest: tuple[RowNote, ...]
    slipped: tuple[Slip, ...]
    fingerprint: str
    warnings: tuple[str, ...]
    advice: str
    actions: dict[str, float] | None = None

    def __bool__(self) -> bool:
        return self.passed

    def _sections(self) -> Iterator[str]:
        lowest = () if self.passed or self.slipped else self.lowest
        slips = [
            (s.id, figure(s.before), figure(s.after), listed(s.criteria)) for s in self.slipped
        ]
        overall = CriterionSummary(0, self.mean, self.interval, 0, self.errors)
        overall = replace(overall, change=self.change, change_interval=self.change_interval)
        yield criteria_table(self.criteria, overall)
        yield _notes("not scored", self.errored)
        yield _notes("vetoed", self.vetoed)
        yield _notes("lowest", lowest)
        yield table(["slipped", "before", "after", "criteria"], slips)
        yield _actions_sentence(self.actions)


def _actions_sentence(actions: dict[str, float] | None) -> str:
    if not actions:
        return ""
    shares = ", ".join(f"{name} {percent(share)}" for name, share in actions.items() if share)
    return f"Of the scored rows, the gate would {shares}."


def _notes(title: str, notes: tuple[RowNote, ...]) -> str:
    rows = [(note.id, figure(note.score), note.reason) for note in notes]
    return table([title, "score", "why"], rows)


def check(
    rubric: Rubric | Gate,
    data: Data,
    *,
    min_mean: float | None = None,
    baseline: Baseline | None = None,
    max_drop: float | None = None,
    min_accepted: float | None = None,
    **options: Unpack[Options],
) -> CheckResult:
    """Say whether a data set's outputs may ship.

    No rows, or a row that could not be scored, never passes. Neither does a vetoed row, unless
    `min_accepted` is the only limit: then it counts as a row that the gate does not accept.

    Args:
        rubric: The rubric, or a gate. A gate's policy is applied, and none of its actions is run.
        data: A JSON Lines, JSON or CSV file, or an iterable of rows.
        min_mean: The lowest mean score that passes.
        baseline: A file of `score --json` output, or what `score` gave.
        max_drop: How far the mean may fall below the baseline's; by default, 0. The drop is
            measured over the ids that the baseline has, and again over all of them.
        min_accepted: The lowest share of the rows that the gate must accept as they stand.
        **options: As for `score`.

    Returns:
        The result, which is true if it passed.

    Raises:
        ValueError: No limit is given, the baseline is stale, or a row cannot be read.
    """
    if baseline is None and max_drop is not None:
        raise ValueError(f"max_drop (--max-drop) needs a baseline to drop from; {SAVE}")
    if baseline is None and min_mean is None and min_accepted is None:
        raise ValueError(
            "nothing could fail this check; give --min-mean or --baseline, or --min-accepted "
            "(in Python, min_mean, baseline or min_accepted)"
        )
    limits = Requirements(min_mean, baseline, max_drop or 0, min_accepted)
    return check_scored(rubric, Batch(rubric, options).run(data), limits)


@dataclass(frozen=True)
class Requirements:
    """What a data set must reach. `check` explains each attribute."""

    min_mean: float | None = None
    baseline: Baseline | None = None
    max_drop: float = 0
    min_accepted: float | None = None

    def __post_init__(self) -> None:
        for name in ("min_mean", "max_drop", "min_accepted"):
            if (value := getattr(self, name)) is not None:
                require_fraction(name, value)

    @property
    def allows_vetoes(self) -> bool:
        """Whether only `min_accepted` is set, which already counts the vetoed rows."""
        return self.min_accepted is not None and self.min_mean is None and self.baseline is None


def check_scored(
    subject: Rubric | Gate, scored: Iterable[tuple[DataRow, RubricResult]], limits: Requirements
) -> CheckResult:
    """`check`, on rows as they are scored."""
    rubric, baseline = rubric_of(subject), limits.baseline
    router = settings_of(subject).router if isinstance(subject, Gate) else None
    if router is None and limits.min_accepted is not None:
        raise ValueError(
            "min_accepted (--min-accepted) needs a policy; add one to the rubric file, such as "
            "`policy: {0.8: accept, 0: reject}`, or pass a Gate"
        )
    counts = Counter(dict.fromkeys(ACTIONS, 0))
    summary, now = ScoreSummary(rubric), ScoresById()
    before = ScoresById() if baseline is None else read_baseline(rubric, baseline)
    for row, result in scored:
        summary.add(row, result)
        if baseline is not None and result.complete:
            now.add(row.id, values_of(result))
        if router is not None and result.complete:
            counts[name_of(router.route([Attempt(1, None, result)])[0])] += 1
    changes = Changes(rubric, before, now)
    total = counts.total()
    actions = {name: round_off(count / total) for name, count in counts.items()} if total else None
    fault = summary.fault() or changes.fault()
    criteria = {
        name: replace(part, change=change.mean, change_interval=change.interval)
        for (name, part), change in zip(summary.criteria.items(), changes.criteria, strict=True)
    }
    shortfalls = list(_shortfalls(summary, changes, actions, limits))
    advice = _advice(summary, shortfalls, criteria, actions, limits)
    return CheckResult(
        passed=not fault and not shortfalls,
        complete=not fault,
        mean=summary.scores.mean,
        interval=summary.scores.interval,
        scored=summary.scores.count,
        errors=summary.errors,
        vetoes=summary.vetoes,
        change=changes.overall.mean,
        change_interval=changes.overall.interval,
        criteria=criteria,
        errored=tuple(summary.errored),
        vetoed=tuple(summary.vetoed),
        lowest=tuple(summary.lowest),
        slipped=changes.slipped(),
        fingerprint=rubric.fingerprint,
        warnings=tuple(changes.warnings()),
        advice=f"Cannot pass: {fault}." if fault else advice,
        actions=actions,
    )


def _shortfalls(
    summary: ScoreSummary, changes: Changes, actions: dict[str, float] | None, limits: Requirements
) -> Iterator[str]:
    mean = summary.scores.mean
    if summary.vetoes and not limits.allows_vetoes:
        yield f"a required criterion failed on {counted(summary.vetoes, 'row')}"
    if mean is not None and limits.min_mean is not None and mean < round_off(limits.min_mean):
        yield f"the mean of {mean:.4g} is below {limits.min_mean:g}"
    if (
        actions
        and limits.min_accepted is not None
        and actions["accept"] < round_off(limits.min_accepted)
    ):
        yield (
            f"the gate would accept {actions['accept'] * 100:.4g}% of the rows, "
            f"which is below {exact_percent(limits.min_accepted)}"
        )
    if drop := changes.shortfall(limits.max_drop):
        yield drop


def _advice(
    summary: ScoreSummary,
    shortfalls: list[str],
    criteria: dict[str, CriterionSummary],
    actions: dict[str, float] | None,
    limits: Requirements,
) -> str:
    scores = summary.scores
    if not shortfalls:
        mean = figure(scores.mean, scores.interval)
        passed = f"Passed: {counted(scores.count, 'row')} with a mean of {mean} may ship"
        if not actions or actions["accept"] == 1:
            return f"{passed}."
        held_back = f"the gate would not accept {percent(1 - actions['accept'])} of them"
        hint = "; --min-accepted sets a limit on that" if limits.min_accepted is None else ""
        return f"{passed}, though {held_back}{hint}."
    fell = {name: -part.weight * (part.change or 0) for name, part in criteria.items()}
    costs = fell if max(fell.values()) > 0 else points_lost(criteria)
    worst = sorted((name for name in costs if costs[name] > 0), key=lambda name: -costs[name])
    worst = worst or [name for name, part in criteria.items() if part.failed]  # With no weight.
    start = "the vetoed rows" if summary.vetoes else listed(worst) or "the policy"
    return f"Failed: {', and '.join(shortfalls)}; do not ship, and look first at {start}."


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
    limits: dict[str, Any] = {"min_mean": min_mean, "baseline": baseline, "max_drop": max_drop}
    return _assert_passed(check(rubric, data, **limits, min_accepted=min_accepted, **options))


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
    """Like `assert_quality`, but writes the baseline. A run that fails leaves the old one."""
    __tracebackhide__ = True
    with replacing(Path(baseline)) as file:

        def scored_and_saved() -> Iterator[tuple[DataRow, RubricResult]]:
            for row, result in Batch(rubric, options).run(data):
                file.write(baseline_line(row, result).encode())
                yield row, result

        limits = Requirements(min_mean, min_accepted=min_accepted)
        result = _assert_passed(check_scored(rubric, scored_and_saved(), limits))
    return replace(result, advice=f"Saved {counted(result.scored, 'row')} to {baseline}.")


def _assert_passed(result: CheckResult) -> CheckResult:
    __tracebackhide__ = True
    if not result.passed:
        details = str(result).removesuffix(result.advice).rstrip()
        raise AssertionError(f"{result.advice}\n\n{details}")
    return result
