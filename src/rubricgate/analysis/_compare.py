"""`compare`: is B better than A?"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal, TypeAlias, Unpack

from .._base.errors import counted
from .._datasets.data_files import Data
from .._gating.gate import Gate
from .._scoring.rubric import Rubric
from ._baselines import ScoresById, values_of
from ._batches import Batch, Options, rubric_of
from ._estimates import Interval, require_probability, require_scipy, round_off
from ._results import CommandResult, ScoreSummary, exact_percent, figure, listed, percent, table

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

    def _sections(self) -> Iterator[str]:
        header = ["criterion", "A", "B", f"B - A [{exact_percent(self.confidence)}]", "p", "B is"]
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
        yield table(header, rows)


class _Side:
    """The scores of A or of B. `scores` has the score and then each criterion's mark, by id."""

    def __init__(self, name: str, rubric: Rubric, batch: Batch, data: Data) -> None:
        self.name, self.summary = name, ScoreSummary(rubric)
        self.conversations: dict[str, str] = {}
        by_id = ScoresById()
        for row, result in batch.run(data):
            self.summary.add(row, result)
            if row.conversation is not None:
                self.conversations[str(row.id)] = row.conversation
            if result.complete:
                score, *marks = values_of(result)
                by_id.add(row.id, [0.0 if result.vetoed else score, *marks])
        self.scores, self.has_repeats = by_id.means(), bool(by_id.repeats)
        fault = self.summary.fault()
        self.fault = fault and f"Cannot compare: in {name}, {fault}."
        if not self.scores:
            raise ValueError(self.fault)

    def fail_rate(self, criterion: str) -> float:
        return self.summary.criteria[criterion].failed / self.summary.scores.count

    @property
    def veto_rate(self) -> float:
        return self.summary.vetoes / (self.summary.scores.count + self.summary.errors)


class _Samples:
    """The rows to compare, grouped by conversation."""

    def __init__(self, a: _Side, b: _Side, paired: bool) -> None:
        self._a, self._b, self._paired = a, b, paired
        if paired:
            shared = [row_id for row_id in a.scores if row_id in b.scores]
            if not shared:
                raise ValueError(
                    "A and B share no id; name the field that they share with id_field "
                    "(--id-field), or compare them unpaired (--unpaired)"
                )
            self.pairs = len(shared)
            self._groups = [_groups(shared, b.conversations | a.conversations)] * 2
        else:
            self.pairs = 0
            self._groups = [_groups(side.scores, side.conversations) for side in (a, b)]
        self.size = min(map(len, self._groups))
        self.is_grouped = any(len(group) > 1 for groups in self._groups for group in groups)

    def _means(self, side: _Side, groups: list[list[str]], index: int) -> list[float]:
        """Each group's mean. A paired row counts only if both sides have a mark."""
        sides = (self._a, self._b) if self._paired else (side,)
        means = []
        for group in groups:
            known = [id for id in group if all(s.scores[id][index] is not None for s in sides)]
            if known:
                means.append(fmean(side.scores[id][index] or 0.0 for id in known))
        return means

    def difference(self, index: int, confidence: float, tests: int) -> Difference | None:
        """Test the score (index 0) or a criterion, with a Bonferroni correction for `tests`."""
        from ._inference import paired_test, unpaired_test

        means_a = self._means(self._a, self._groups[0], index)
        means_b = self._means(self._b, self._groups[1], index)
        if not means_a or not means_b:
            return None  # The criterion is about tools that these rows do not call.
        run_test = paired_test if self._paired else unpaired_test
        error_rate = (1 - confidence) / tests
        test = run_test(means_a, means_b, 1 - error_rate)
        if test.interval == (0, 0):
            # No row differed, which bounds only the share of rows that could (the rule of three).
            most = round_off(1 - (error_rate / 2) ** (1 / min(len(means_a), len(means_b))))
            test = test._replace(interval=(-most, most))
        verdict = "inconclusive" if self._a.fault or self._b.fault else _verdict(test.interval)
        return Difference(
            verdict=verdict,
            mean_a=round_off(fmean(means_a)),
            mean_b=round_off(fmean(means_b)),
            difference=test.difference,
            interval=test.interval,
            p_value=min(1.0, test.p_value * tests),
            rows_needed=test.rows if verdict == "inconclusive" else None,
        )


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
    require_scipy()
    require_probability("confidence", confidence)
    rubric, batch = rubric_of(rubric), Batch(rubric, options)
    first, second = _Side("A", rubric, batch, a), _Side("B", rubric, batch, b)
    samples = _Samples(first, second, paired)
    overall = samples.difference(0, confidence, tests=1)
    assert overall is not None
    criteria = {
        criterion.name: found
        for index, criterion in enumerate(rubric.criteria, 1)
        if (found := samples.difference(index, confidence, tests=len(rubric.criteria)))
    }
    advice = _advice(overall, samples.size, "conversation" if samples.is_grouped else "row")
    required = (c.name for c in rubric.criteria if c.required and c.name in criteria)
    failing_more = [name for name in required if second.fail_rate(name) > first.fail_rate(name)]
    if broken := [name for name in failing_more if criteria[name].verdict == "worse"]:
        overall = replace(overall, verdict="worse", rows_needed=None)
        advice = f"B is worse: it fails the required {listed(broken)} more often; keep A."
    elif failing_more:
        advice = advice.replace("; switch to it", "; read its vetoed rows before you switch")
    return Comparison(
        **vars(overall),
        pairs=samples.pairs,
        rows_a=len(first.scores),
        rows_b=len(second.scores),
        errors=first.summary.errors + second.summary.errors,
        confidence=confidence,
        criteria=criteria,
        warnings=tuple(_warnings(first, second, samples)),
        advice=first.fault or second.fault or advice,
    )


def _groups(ids: Iterable[str], conversations: dict[str, str]) -> list[list[str]]:
    """The ids of each conversation's rows. A row with no conversation stands alone."""
    groups: defaultdict[str | int, list[str]] = defaultdict(list)
    for position, row_id in enumerate(ids):
        groups[conversations.get(row_id, position)].append(row_id)
    return list(groups.values())


def _verdict(interval: Interval) -> Direction:
    return "better" if interval[0] > 0 else "worse" if interval[1] < 0 else "inconclusive"


def _warnings(first: _Side, second: _Side, samples: _Samples) -> Iterator[str]:
    if samples.is_grouped:
        yield "rows that share a conversation were averaged, so each conversation counts once."
    for side in (first, second):
        if samples.pairs and (alone := len(side.scores) - samples.pairs):
            yield f"left out {counted(alone, 'id')} of {side.name} with no partner."
        if side.has_repeats:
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
