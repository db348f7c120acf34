"""Plain-text tables and figures, which read alike in a terminal, a CI log and a test failure."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len

from .._base.errors import printable
from .._base.values import to_plain
from ._estimates import Interval

ACTIONS = ("accept", "retry", "fallback", "escalate", "reject")

SUBJECTS = {
    "input": "user message",
    "tool_call": "tool call",
    "tool_result": "tool result",
    "output": "answer",
}
"""What a gate scores at each stage."""


class Finding:
    """The base of every command's result."""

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
    """The first faults that pydantic found, each with its field."""
    found: list[Any] = getattr(error, "errors", list)()
    faults = [": ".join(filter(None, [".".join(map(str, f["loc"])), f["msg"]])) for f in found]
    more = f"; and {len(faults) - 3:,} more" if faults[3:] else ""
    return "; ".join(faults[:3]) + more or str(error)


def paragraphs(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part)


def warning_lines(warnings: Iterable[str]) -> str:
    return "\n".join(f"Warning: {printable(warning)}" for warning in warnings)


def figure(value: float | None, interval: Interval | None = None, *, signed: bool = False) -> str:
    """A number to three decimals, with its interval if it has one."""
    if value is None:
        return "-"
    form = "+z.3f" if signed else "z.3f"
    span = "" if interval is None else f" [{interval[0]:{form}}, {interval[1]:{form}}]"
    return f"{value:{form}}{span}"


def percent(share: float) -> str:
    return f"{round(share * 100, 1):g}%"


def listed(names: Iterable[object], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    shown = [clip(name, 40) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if shown[most:] else "")
