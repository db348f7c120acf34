"""Is B better than A?"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal, TypeAlias, Unpack

from .._base.errors import counted
from .._datasets.data_files import Data
from .._gating.gate import Gate
from .._scoring.rubric import Rubric
from ._baselines import ScoresById, values_of
from ._batches import Batch, Options, rubric_of
from ._estimates import Interval, require_probability, tidy
from ._results import (
    CommandResult,
    ScoreSummary,
    figure,
    listed,
    paragraphs,
    percent,
    table,
    warning_lines,
)

Direction: TypeAlias = Literal["better", "worse", "inconclusive"]


@dataclass(frozen=True, kw_only=True)
class Difference:
    """B's mean minus A's. If inconclusive, about `rows_needed` rows each would settle it."""

    verdict: Direction
    mean_a: float
    mean_b: float
    difference: float
    interval: Interval
    p_value: float
    rows_needed: int | None


@dataclass(frozen=True, kw_only=True)
class Comparison(Difference, CommandResult):
    """The difference in the score, and in each criterion.

    The criteria share the error rate, so their intervals are wider and their p-values adjusted.
    A vetoed row scores 0. `pairs` is 0 for an unpaired comparison. With `errors`, every verdict
    is inconclusive.
    """

    pairs: int
    rows_a: int
    rows_b: int
    errors: int
    confidence: float
    criteria: dict[str, Difference]
    warnings: tuple[str, ...]
    advice: str

    def __str__(self) -> str:
        header = ["criterion", "A", "B", f"B - A [{percent(self.confidence)}]", "p", "B is"]
        rows = [
            [
                name,
                figure(part.mean_a),
                figure(part.mean_b),
                figure(part.difference, part.interval, signed=True),
                f"{part.p_value:.2g}",
                part.verdict,
            ]
            for name, part in [*self.criteria.items(), ("score", self)]
        ]
        return paragraphs(table(header, rows), warning_lines(self.warnings), self.advice)


class _Side:
    def __init__(self, name: str, rubric: Rubric, batch: Batch, data: Data) -> None:
        self.name = name
        self.summary, self.scores = ScoreSummary(rubric), ScoresById(1 + len(rubric.criteria))
        self.conversations: dict[str, str] = {}
        for row, result in batch.run(data):
            self.summary.add(row, result)
            if row.conversation is not None:
                self.conversations[str(row.id)] = row.conversation
            if result.complete:
                score, *marks = values_of(result)
                self.scores.add(row.id, [0.0 if result.vetoed else score, *marks])
        fault = self.summary.fault()
        self.fault = fault and f"Cannot compare: in {name}, {fault}."
        if not self.scores:
            raise ValueError(self.fault)

    def fail_rate(self, criterion: str) -> float:
        return self.summary.criteria[criterion].failed / self.summary.scores.count

    @property
    def veto_rate(self) -> float:
        return self.summary.vetoes / (self.summary.scores.count + self.summary.errors)


def compare(
    rubric: Rubric | Gate,
    a: Data,
    b: Data,
    *,
    paired: bool = True,
    confidence: float = 0.95,
    **options: Unpack[Options],
) -> Comparison:
    """Test whether B's mean score differs from A's.

    A vetoed row scores 0, and B is worse whenever it is shown to fail a required criterion more
    often. The rows of one `conversation` are averaged, since they are not independent.

    Args:
        rubric: The rubric, or a gate whose rubric is used.
        a: The outputs to compare against, as a file or an iterable of rows.
        b: The new outputs.
        paired: Pair the rows by id. Turn it off if A and B answer different inputs.
        confidence: The level of the intervals.
        **options: As for `score`.

    Returns:
        The verdict on the score, and on each criterion.

    Raises:
        ValueError: A side has no scored rows, or paired sides share no id.
    """
    from ._inference import paired_test, unpaired_test

    require_probability("confidence", confidence)
    rubric, batch = rubric_of(rubric), Batch(rubric, options)
    first, second = _Side("A", rubric, batch, a), _Side("B", rubric, batch, b)
    ids_a, ids_b = list(first.scores), list(second.scores)
    if paired:
        ids_a = ids_b = [row_id for row_id in ids_a if row_id in second.scores]
    if not ids_a:
        raise ValueError(
            "A and B share no id; name the field that they share with id_field (--id-field), "
            "or compare them unpaired (--unpaired)"
        )
    fault = first.fault or second.fault
    either = second.conversations | first.conversations
    groups_a = _groups(ids_a, either if paired else first.conversations)
    groups_b = _groups(ids_b, either if paired else second.conversations)
    is_grouped = len(groups_a) < len(ids_a) or len(groups_b) < len(ids_b)

    def differ(index: int, tests: int) -> Difference | None:
        old, new = first.scores.column(index, ids_a), second.scores.column(index, ids_b)
        if paired:
            old, new = _where_known(old, new), _where_known(new, old)
        means_a, means_b = _means(old, groups_a), _means(new, groups_b)
        if not means_a or not means_b:
            return None  # The criterion is about tools that these rows do not call.
        test = (paired_test if paired else unpaired_test)(
            means_a, means_b, 1 - (1 - confidence) / tests
        )
        verdict = "inconclusive" if fault else _verdict(test.interval)
        return Difference(
            verdict=verdict,
            mean_a=tidy(fmean(means_a)),
            mean_b=tidy(fmean(means_b)),
            difference=test.difference,
            interval=test.interval,
            p_value=min(1.0, test.p_value * tests),
            rows_needed=test.rows if verdict == "inconclusive" else None,
        )

    overall = differ(0, 1)
    assert overall is not None
    found = {c.name: differ(i, len(rubric.criteria)) for i, c in enumerate(rubric.criteria, 1)}
    criteria = {name: part for name, part in found.items() if part is not None}
    advice = _advice(
        overall, min(len(groups_a), len(groups_b)), "conversation" if is_grouped else "row"
    )
    required = (c.name for c in rubric.criteria if c.required and c.name in criteria)
    failing_more = [name for name in required if second.fail_rate(name) > first.fail_rate(name)]
    if broken := [name for name in failing_more if criteria[name].verdict == "worse"]:
        overall = replace(overall, verdict="worse", rows_needed=None)
        advice = f"B is worse: it fails the required {listed(broken)} more often; keep A."
    elif failing_more:
        advice = advice.replace("; switch to it", "; read its vetoed rows before you switch")
    return Comparison(
        **vars(overall),
        pairs=len(ids_a) if paired else 0,
        rows_a=len(first.scores),
        rows_b=len(second.scores),
        errors=first.summary.errors + second.summary.errors,
        confidence=confidence,
        criteria=criteria,
        warnings=tuple(_warnings(first, second, len(ids_a) if paired else None, is_grouped)),
        advice=fault or advice,
    )


def _groups(ids: list[str], conversations: dict[str, str]) -> list[list[int]]:
    """The positions of each conversation's rows. A row with no conversation stands alone."""
    groups: defaultdict[str | int, list[int]] = defaultdict(list)
    for position, row_id in enumerate(ids):
        groups[conversations.get(row_id, position)].append(position)
    return list(groups.values())


def _where_known(marks: list[float | None], others: list[float | None]) -> list[float | None]:
    return [None if other is None else mark for mark, other in zip(marks, others, strict=True)]


def _means(marks: list[float | None], groups: list[list[int]]) -> list[float]:
    known = ([mark for row in group if (mark := marks[row]) is not None] for group in groups)
    return [fmean(values) for values in known if values]


def _verdict(interval: Interval) -> Direction:
    return "better" if interval[0] > 0 else "worse" if interval[1] < 0 else "inconclusive"


def _warnings(first: _Side, second: _Side, pairs: int | None, is_grouped: bool) -> Iterator[str]:
    if is_grouped:
        yield "rows that share a conversation were averaged, so each conversation counts once."
    for side in (first, second):
        if pairs is not None and (alone := len(side.scores) - pairs):
            yield f"left out {counted(alone, 'id')} of {side.name} with no partner."
        if side.scores.repeats:
            yield f"rows of {side.name} that share an id were averaged."
    if first.veto_rate or second.veto_rate:
        yield (
            f"a required criterion failed on {percent(first.veto_rate)} of A and "
            f"{percent(second.veto_rate)} of B; those rows score 0."
        )


def _advice(overall: Difference, size: int, unit: str) -> str:
    found = f"{figure(overall.difference, overall.interval, signed=True)} on {counted(size, unit)}"
    if overall.verdict == "better":
        return f"B is better ({found}); switch to it."
    if overall.verdict == "worse":
        return f"B is worse ({found}); keep A."
    if overall.rows_needed is None:
        return f"Inconclusive ({found}): nothing here tells A from B; try more or harder rows."
    gap = f"{max(abs(overall.difference), 0.01):.2g}"
    return (
        f"Inconclusive ({found}); to settle a difference of {gap}, "
        f"compare about {overall.rows_needed:,} fresh {unit}s of each."
    )
