"""What each criterion stops of good and of bad outputs, and the search for a pass mark."""

import heapq
import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from .._base.errors import counted, suggest
from .._datasets.cells import as_number
from .._datasets.data_files import Data
from .._datasets.rows import DataRow
from .._gating.gate import Gate
from .._scoring.criterion import Anchored, Criterion, pass_at_of
from .._scoring.rubric import Rubric
from ._batches import Batch, Options, rubric_of
from ._estimates import Interval, Proportion, effective_size, require_probability, round_off
from ._labels import LabelledRow
from ._results import CommandResult, clip, exact_percent, is_unscored, paragraphs, percent, table

_EXAMPLES = 5


@dataclass(frozen=True, kw_only=True)
class Stops:
    """How often one criterion fails, on the outputs that it gave a mark.

    Attributes:
        good: The share of good outputs that it fails, which is `good_stopped` of `good_total`.
            It is `None` if there are none.
        bad: Likewise, the share of bad outputs that it fails.
        good_interval: The 95% interval of `good`, and `bad_interval` that of `bad`. The rows of
            one conversation count as one.
        examples: The ids of the good outputs that it failed worst.
        reasons: Its reason for each of those.
    """

    good: float | None
    bad: float | None
    good_interval: Interval | None
    bad_interval: Interval | None
    good_stopped: int
    good_total: int
    bad_stopped: int
    bad_total: int
    examples: tuple[str | int, ...]
    reasons: tuple[str, ...]


def stops_in(sample: Sequence[tuple[LabelledRow, bool]]) -> dict[str, Stops]:
    """Each criterion's stops. `sample` pairs each row with whether it is good."""
    return {name: _stops(name, sample) for name in (sample[0][0].values if sample else ())}


def stops_by_tool(sample: Sequence[tuple[LabelledRow, bool]]) -> dict[str, dict[str, Stops]]:
    """For each tool, the stops of the criteria that apply to it."""
    found = {}
    for tool in sorted({row.tool for row, _ in sample if row.tool}):
        stops = stops_in([each for each in sample if each[0].tool == tool])
        found[tool] = {name: s for name, s in stops.items() if s.good_total or s.bad_total}
    return found


def _stops(name: str, sample: Sequence[tuple[LabelledRow, bool]]) -> Stops:
    marked = [(r, r.result.criteria[name], g) for r, g in sample if r.values[name] is not None]
    good = Proportion.of([(p.status == "failed", r.conversation) for r, p, g in marked if g])
    bad = Proportion.of([(p.status == "failed", r.conversation) for r, p, g in marked if not g])
    stopped = [(row, part) for row, part, is_good in marked if is_good and part.status == "failed"]
    worst = heapq.nsmallest(_EXAMPLES, stopped, key=lambda each: each[1].value or 0)
    return Stops(
        good=good.value,
        bad=bad.value,
        good_interval=good.interval,
        bad_interval=bad.interval,
        good_stopped=good.hits,
        good_total=good.total,
        bad_stopped=bad.hits,
        bad_total=bad.total,
        examples=tuple(row.id for row, _ in worst),
        reasons=tuple(part.reason for _, part in worst),
    )


def stops_tables(stops: Mapping[str, Stops], by_tool: Mapping[str, Mapping[str, Stops]]) -> str:
    """The stops, those of each tool that has any, and some good outputs that were stopped."""

    def cells(part: Stops) -> list[str]:
        return [
            _count_and_share(part.good_stopped, part.good_total, part.good_interval),
            _count_and_share(part.bad_stopped, part.bad_total, part.bad_interval),
        ]

    header = ["good stopped [95%]", "bad stopped [95%]"]
    tools = [
        [tool, name, *cells(part)]
        for tool, parts in by_tool.items()
        for name, part in parts.items()
        if part.good_stopped or part.bad_stopped
    ]
    examples = [
        (name, id, reason)
        for name, part in stops.items()
        for id, reason in zip(part.examples[:2], part.reasons, strict=False)
    ]
    return paragraphs(
        table(["criterion", *header], ([name, *cells(part)] for name, part in stops.items())),
        table(["tool", "criterion", *header], tools),
        table(["good but stopped by", "id", "why"], examples),
    )


def _count_and_share(count: int, total: int, interval: Interval | None) -> str:
    if interval is None:
        return "-"
    low, high = map(percent, interval)
    return f"{count:,} of {total:,}, {percent(count / total)} [{low}, {high}]"


@dataclass(frozen=True, kw_only=True)
class MarkTradeOff:
    """What one pass mark does with the sample.

    Attributes:
        good_stopped: The share of the good outputs that fail it, and `bad_stopped` of the bad.
        stopped_bound: The upper bound on the true share of good outputs that fail it.
    """

    pass_at: float
    good_stopped: float
    stopped_bound: float
    bad_stopped: float | None


@dataclass(frozen=True, kw_only=True)
class PassMark(CommandResult):
    """The strictest pass mark that stops few enough good outputs. `reason` says what to do.

    Attributes:
        pass_at: For the criterion's `pass_at`, so a level if it is judged. `None` if there is none.
        good_stopped: The share of the sample's good outputs that fail at that mark.
        stopped_bound: With `confidence`, the true share is at most this.
        bad_stopped: The share of the sample's bad outputs that fail at that mark.
        bad_interval: Its 95% interval.
        current: The criterion's pass mark as it is.
        good: How many good outputs the criterion marked, and `bad` how many bad ones.
        usable: The sample can be tested. If not, more labels would not help.
        trade_off: The current mark and the chosen one, from the strictest down.
    """

    criterion: str
    pass_at: float | None = None
    good_stopped: float | None = None
    stopped_bound: float | None = None
    bad_stopped: float | None = None
    bad_interval: Interval | None = None
    current: float
    max_stopped: float
    confidence: float
    good: int
    bad: int
    usable: bool = True
    trade_off: tuple[MarkTradeOff, ...] = ()
    warnings: tuple[str, ...]
    reason: str

    def _sections(self) -> Iterator[str]:
        rows = [
            [
                row.pass_at,
                percent(row.good_stopped),
                percent(row.stopped_bound),
                "-" if row.bad_stopped is None else percent(row.bad_stopped),
                "chosen" if row.pass_at == self.pass_at else "current",
            ]
            for row in self.trade_off
        ]
        header = ["pass_at", "good stopped", "at most", "bad stopped", ""]
        yield table(header, rows)


class _LabelledMarks:
    """One criterion's marks on a labelled sample, each with its conversation."""

    def __init__(
        self, criterion: Criterion, subject: Rubric | Gate, data: Data, options: Options
    ) -> None:
        self.good: list[tuple[float, str | None]] = []
        self.bad: list[tuple[float, str | None]] = []
        self.escalations = 0
        self.errors: list[str] = []
        for row, result in Batch(subject, options, labelled=True).run(data, self._is_wanted):
            part = result.criteria[criterion.name]
            if is_unscored(part):
                self.errors.append(f"{row.where} ({clip(part.reason, 200)})")
            elif part.value is not None:
                mark = float(part.value if part.level is None else part.level)
                (self.good if row.good else self.bad).append((mark, row.conversation))

    def _is_wanted(self, row: DataRow) -> bool:
        self.escalations += row.is_escalation
        attempt = row.context.get("attempt") if "episode" in row.context else None
        is_first = as_number(attempt, f"{row.where}: attempt") in (None, 0, 1)
        return row.good is not None and not row.is_escalation and is_first

    def stopped_bad(self, mark: float) -> Proportion:
        return Proportion.of([(value < mark, conversation) for value, conversation in self.bad])


def find_pass_mark(
    subject: Rubric | Gate,
    data: Data,
    name: str,
    max_stopped: float,
    confidence: float,
    options: Options,
) -> PassMark:
    """`tune` for one criterion."""
    require_probability("max_stopped", max_stopped)
    criteria = {criterion.name: criterion for criterion in rubric_of(subject).criteria}
    if name not in criteria:
        raise ValueError(f"the rubric has no criterion {name!r}; {suggest(name, criteria)}")
    check = criteria[name].check
    lowest, highest = (check.lowest, check.highest) if isinstance(check, Anchored) else (0, 1)
    marks, current = (
        _LabelledMarks(criteria[name], subject, data, options),
        pass_at_of(criteria[name]),
    )
    result = PassMark(
        criterion=name,
        current=highest if current is None else current,
        max_stopped=max_stopped,
        confidence=confidence,
        good=len(marks.good),
        bad=len(marks.bad),
        warnings=tuple(_warnings(marks)),
        reason="",
    )
    if marks.errors:
        fault = f"{counted(len(marks.errors), 'row')} could not be scored, as in {marks.errors[0]}"
    elif not marks.good:
        fault = f"no row that {clip(name)} applies to is labelled good; label a random sample"
    else:
        return _search(result, marks, lowest)
    return replace(result, usable=False, reason=f"Cannot certify: {fault}.")


def _search(result: PassMark, marks: _LabelledMarks, lowest: float) -> PassMark:
    """The share that fails only grows with the mark, so one test covers every looser mark too."""
    from ._inference import labels_needed, upper_bounds

    good = sorted(mark for mark, _ in marks.good)
    size = effective_size([conversation for _, conversation in marks.good])
    bounds = upper_bounds(range(len(good) + 1), len(good), size, result.confidence).tolist()

    def at(mark: float) -> MarkTradeOff:
        failed = bisect_left(good, mark)
        return MarkTradeOff(
            pass_at=mark,
            good_stopped=round_off(failed / len(good)),
            stopped_bound=round_off(bounds[failed]),
            bad_stopped=marks.stopped_bad(mark).value,
        )

    name, limit = clip(result.criterion), exact_percent(result.max_stopped)
    result = replace(result, trade_off=(at(result.current),))
    may_fail = sum(bound <= result.max_stopped for bound in bounds) - 1
    if may_fail < 0:
        needed = labels_needed(0, 0, result.max_stopped, result.confidence)
        unit = "good outputs" if size == len(good) else "conversations with good outputs"
        remedy = f"; label about {needed - int(size):,} more {unit}" if needed else ""
        return replace(result, reason=f"No pass mark: too few labels to show {limit}{remedy}.")
    if good[may_fail] <= lowest:
        return replace(
            result,
            reason=f"No pass mark: {name} gives its lowest mark to {good.count(good[0]):,} of "
            f"{counted(len(good), 'good output')}, too many to show {limit}; read those in "
            "`calibrate`, and change the check.",
        )
    chosen = at(_shortest(good[may_fail], [lowest, *good, *(mark for mark, _ in marks.bad)]))
    confidence, caught = exact_percent(result.confidence), ""
    if chosen.bad_stopped is not None:
        caught = f" It stops {percent(chosen.bad_stopped)} of the bad ones."
    return replace(
        result,
        **vars(chosen),
        bad_interval=marks.stopped_bad(chosen.pass_at).interval,
        trade_off=tuple(sorted({chosen, *result.trade_off}, key=lambda row: -row.pass_at)),
        reason=f"Pass {name} from {chosen.pass_at}: with {confidence} confidence, "
        f"it stops at most {limit} of the good outputs.{caught}",
    )


def _shortest(mark: float, others: Sequence[float]) -> float:
    """The mark with as few digits as still separate it from the sample's next lower mark."""
    below = max(other for other in others if other < mark)
    for digits in range(3, 13):
        if below < (rounded := math.floor(round_off(mark * 10**digits)) / 10**digits) <= mark:
            return float(rounded)
    return mark


def _warnings(marks: _LabelledMarks) -> Iterator[str]:
    if marks.escalations:
        yield f"left out {counted(marks.escalations, 'escalation')}, as they are not random."
    if marks.good and not marks.bad:
        yield "no output is labelled bad, so nothing shows what the criterion catches."
