"""What the commands' results share: a summary of scored rows, and plain-text tables and figures."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.cells import cell_len

from .._base.errors import counted, printable
from .._base.values import to_plain
from .._datasets.rows import DataRow
from .._scoring.result import CriterionResult, RubricResult, criterion_results
from .._scoring.rubric import Rubric
from ._estimates import Interval, Tally

SHOWN = 10
"""How many example rows a result lists."""

ACTIONS = ("accept", "retry", "fallback", "escalate", "reject")

SUBJECTS = {
    "input": "user message",
    "tool_call": "tool call",
    "tool_result": "tool result",
    "output": "answer",
}
"""What a gate scores at each stage."""


class CommandResult:
    """The base of every command's result. It prints its sections, warnings and closing advice."""

    def _sections(self) -> Iterable[str]:
        raise NotImplementedError

    def __str__(self) -> str:
        warnings = (f"Warning: {printable(each)}" for each in getattr(self, "warnings", ()))
        advice = getattr(self, "advice", None) or getattr(self, "reason", "")
        return paragraphs(*self._sections(), "\n".join(warnings), advice)

    def to_dict(self) -> dict[str, Any]:
        """Give what the command prints under `--json`.

        Returns:
            The attributes, as JSON's types only.
        """
        plain: dict[str, Any] = to_plain(self)
        return plain


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns; "" if there are no rows."""
    # Not rich.table, which wraps to the terminal's width and cannot print a row at a time.
    cells = [[clip(cell) for cell in row] for row in rows]
    if not cells:
        return ""
    widths = [max(map(cell_len, column)) for column in zip(header, *cells, strict=True)]
    return "\n".join(table_line(row, widths) for row in [header, *cells])


def table_line(cells: Iterable[str], widths: Iterable[int]) -> str:
    """One line of a table, with each cell padded to its column's width."""
    pairs = zip(cells, widths, strict=True)
    return "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in pairs).rstrip()


def clip(value: object, limit: int = 120) -> str:
    """A value as one line of printable text, cut to `limit` characters."""
    text = printable(str(value)[: 2 * limit])
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def why_invalid(error: ValueError) -> str:
    """The first errors that pydantic found, each with its field."""
    found: list[Any] = getattr(error, "errors", list)()
    lines = [": ".join(filter(None, [".".join(map(str, e["loc"])), e["msg"]])) for e in found]
    more = f"; and {len(lines) - 3:,} more" if lines[3:] else ""
    return "; ".join(lines[:3]) + more or str(error)


def paragraphs(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part)


def figure(value: float | None, interval: Interval | None = None, *, signed: bool = False) -> str:
    """A number to three decimals, with its interval if it has one."""
    if value is None:
        return "-"
    form = "+z.3f" if signed else "z.3f"
    span = "" if interval is None else f" [{interval[0]:{form}}, {interval[1]:{form}}]"
    return f"{value:{form}}{span}"


def percent(share: float) -> str:
    """A measured share to one decimal, which is never rounded to 0% or 100%."""
    shown = round(share * 100, 1)
    if shown in (0, 100) and 0 < share < 1:
        return ">99.9%" if shown else "<0.1%"
    return f"{shown:g}%"


def exact_percent(share: float) -> str:
    """A limit or a confidence level that the user gave, which must not be rounded."""
    return f"{share * 100:g}%"


def listed(names: Iterable[object], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    shown = [clip(name, 40) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if shown[most:] else "")


@dataclass(frozen=True)
class RowNote:
    """A row that errored, was vetoed or scored low, and why."""

    id: str | int
    where: str
    score: float
    reason: str


@dataclass(frozen=True)
class CriterionSummary:
    """One criterion over the scored rows. `change` is from the baseline, if there is one."""

    weight: float
    mean: float | None
    interval: Interval | None
    failed: int
    errors: int
    change: float | None = None
    change_interval: Interval | None = None


def points_lost(criteria: Mapping[str, CriterionSummary]) -> dict[str, float]:
    """How much each criterion takes off the mean score."""
    return {name: c.weight * (1 - c.mean) for name, c in criteria.items() if c.mean is not None}


def criteria_table(criteria: Mapping[str, CriterionSummary], score: CriterionSummary) -> str:
    """Each criterion and then the whole score, with their changes if there is a baseline."""
    header = ["criterion", "weight", "mean [95%]", "failed", "errors", "change [95%]"]
    rows = [
        [
            name,
            "" if part is score else f"{part.weight:.2f}",
            figure(part.mean, part.interval),
            "" if part is score else f"{part.failed:,}",
            f"{part.errors:,}",
            figure(part.change, part.change_interval, signed=True),
        ]
        for name, part in [*criteria.items(), ("score", score)]
    ]
    width = len(header) - (score.change is None)
    return table(header[:width], (row[:width] for row in rows))


class ScoreSummary:
    """Means and counts over a run, with the first few rows that errored or were vetoed."""

    def __init__(self, rubric: Rubric) -> None:
        self._weights = {criterion.name: criterion.weight for criterion in rubric.criteria}
        self.scores = Tally()
        self.errors = self.vetoes = 0
        self.errored: list[RowNote] = []
        self.vetoed: list[RowNote] = []
        self._lowest: list[tuple[float, int, RowNote]] = []
        self._marks = {criterion.name: Tally() for criterion in rubric.criteria}
        self._failed, self._errors = Counter[str](), Counter[str]()

    def add(self, row: DataRow, result: RubricResult) -> None:
        parts = criterion_results(result)
        if result.vetoed:
            self.vetoes += 1
            if len(self.vetoed) < SHOWN:
                failed = [part for part in parts if part.required and part.status == "failed"]
                self.vetoed.append(_note(row, result, failed))
        if not result.complete:
            self.errors += 1
            unscored = list(filter(is_unscored, parts))
            self._errors.update(part.name for part in unscored)
            if len(self.errored) < SHOWN:
                self.errored.append(_note(row, result, unscored))
            return
        self.scores.add(result.score)
        for part in parts:
            if part.value is not None:  # Otherwise it is about other tools.
                self._marks[part.name].add(part.value)
            self._failed[part.name] += part.status == "failed"
        if result.score < (-self._lowest[0][0] if len(self._lowest) == SHOWN else 1):
            note = _note(row, result, [part for part in parts if part.value not in (1, None)])
            keep = heapq.heapreplace if len(self._lowest) == SHOWN else heapq.heappush
            keep(self._lowest, (-result.score, -self.scores.count, note))

    @property
    def lowest(self) -> list[RowNote]:
        return [note for _, _, note in sorted(self._lowest, reverse=True)]

    @property
    def criteria(self) -> dict[str, CriterionSummary]:
        return {
            name: CriterionSummary(
                self._weights[name], t.mean, t.interval, self._failed[name], self._errors[name]
            )
            for name, t in self._marks.items()
        }

    def fault(self) -> str | None:
        """Why this run supports no conclusion, or `None` if it does."""
        if self.errors:
            first, rows = self.errored[0], counted(self.scores.count + self.errors, "row")
            return (
                f"{self.scores.count:,} of {rows} scored; fix the errors and run again, "
                f"starting with {first.where} ({first.reason})"
            )
        return None if self.scores.count else "there are no rows to score; check the data file"


def is_unscored(part: CriterionResult) -> bool:
    """Whether a criterion that applies has no mark."""
    return part.value is None and part.status != "not_applicable"


def reasons_of(parts: list[CriterionResult]) -> str:
    return "; ".join(f"{p.name}: {clip(p.reason, 200)}" if p.reason else p.name for p in parts)


def _note(row: DataRow, result: RubricResult, parts: list[CriterionResult]) -> RowNote:
    return RowNote(row.id, row.where, result.score, reasons_of(parts))
