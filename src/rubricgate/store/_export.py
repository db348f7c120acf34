"""Tickets as data for other programs: JSON, and calibration sets in JSON Lines or CSV."""

import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

from .._base.values import to_plain
from .._gating.decision import Attempt, Ticket
from ._reader import PAGE
from ._store import Store, backend_of


def as_text(output: Any) -> str:
    return output if isinstance(output, str) else json.dumps(output, indent=2, ensure_ascii=False)


def is_blind(ticket: Ticket | None) -> bool:
    """An open audit's scores are hidden, since they would sway its reviewer."""
    return ticket is not None and ticket.kind == "audit" and ticket.status == "open"


def checked_output(ticket: Ticket) -> Any:
    """`final_output` for another program, which gets none while an edit is unchecked."""
    return None if ticket.unchecked else ticket.final_output


def as_data(ticket: Ticket) -> dict[str, Any]:
    """A ticket as JSON-ready data, without the scores of an open audit."""
    call = ("id", "gate", "kind", "audited", "reason", "created_at", "tags", "context", "output")
    source = ("stage", "tool", "key", "about")
    outcome = ("status", "resolved_at", "cursor", "expires_at", "reopened")
    data = {
        **{name: to_plain(getattr(ticket, name)) for name in (*call, *source, *outcome)},
        "final_output": to_plain(checked_output(ticket)),
        "review": None if ticket.review is None else ticket.review.to_dict(),
        "score": ticket.attempt.result.score,
        "attempt": ticket.attempt.number,
        "attempts": [_attempt_data(attempt) for attempt in ticket.attempts],
    }
    if is_blind(ticket):
        data |= {"reason": None, "score": None, "attempt": None, "attempts": []}
    return data


def _attempt_data(attempt: Attempt) -> dict[str, Any]:
    fields = ("status", "value", "weight", "reason", "level", "spans")
    return {
        "number": attempt.number,
        "output": attempt.output,
        "error": attempt.error,
        "usage": to_plain(attempt.usage),
        "from_fallback": attempt.from_fallback,
        "score": attempt.result.score,
        "criteria": {
            name: {field: to_plain(getattr(part, field)) for field in fields}
            for name, part in attempt.result.criteria.items()
        },
    }


_RESERVED = ("id", "output", "human", "good", "review_kind", "tags")


def calibration_row(ticket: Ticket) -> dict[str, Any]:
    """A resolved ticket as a row of data: the model's output, and its review."""
    assert ticket.review is not None
    context = {
        f"context.{name}" if name.strip().lower() in _RESERVED else name: value
        for name, value in ticket.context.items()
    }
    return {
        "id": ticket.id,
        "output": ticket.output,
        **context,
        **({} if ticket.stage == "output" else {"stage": ticket.stage}),
        **({} if ticket.tool is None else {"tool": ticket.tool}),
        **({"tags": dict(ticket.tags)} if ticket.tags else {}),
        "human": dict(ticket.review.scores),
        "good": ticket.review.action == "approve",
        "review_kind": "audit" if ticket.audited else "escalation",
    }


def calibration_set(store: Store, *, gate: str | None = None) -> Iterator[dict[str, Any]]:
    """A row for each reviewed ticket that still has its text, in order of resolution.

    Args:
        store: The store to read.
        gate: Only this gate's reviews.

    Returns:
        Rows with `id`, `output`, the context's keys, `human`, `good` and `review_kind`, and
        any `stage`, `tool` and `tags`.
    """
    return _rows(store, gate, Counter())


class Exported(NamedTuple):
    audits: int
    escalations: int
    without_text: int
    of_fallbacks: int


def export_format(path: Path | None, given: str | None) -> str:
    """The format that was asked for, or else the one that the file's suffix implies."""
    suffix = path.suffix.lower() if path else ""
    if given is None and suffix not in ("", ".csv", ".jsonl"):
        raise ValueError(
            "an export is CSV, or has one JSON object a line; "
            "name the file *.csv or *.jsonl, or give --format"
        )
    return given or suffix[1:] or "jsonl"


def export_reviews(
    store: Store,
    gate: str | None,
    form: str,
    path: Path | None,
    open_output: Callable[[], AbstractContextManager[IO[str]]],
) -> Exported:
    """Write reviewed tickets to what `open_output` opens, which is the file at `path` if any."""
    if path and path.resolve() == Path(backend_of(store).database.name).resolve():
        raise ValueError("--output is the store itself; name another file")
    counts: Counter[str] = Counter()
    with TemporaryFile("w+", encoding="utf-8") as draft:
        rows = _rows(store, gate, counts)
        if form == "csv":
            write_csv(rows, draft)
        else:
            draft.writelines(f"{json.dumps(row)}\n" for row in rows)
        is_empty = not counts["audit"] + counts["escalation"]
        if is_empty and path and path.is_file() and path.stat().st_size:
            raise ValueError(f"found no reviewed ticket with its text, so {path} is left as it was")
        if path and not path.exists():
            path.touch(0o600)  # An export holds what the store does.
        draft.seek(0)
        with open_output() as file:
            copyfileobj(draft, file)
    return Exported(counts["audit"], counts["escalation"], counts["no text"], counts["fallback"])


def _rows(store: Store, gate: str | None, counts: Counter[str]) -> Iterator[dict[str, Any]]:
    """The rows to export. `counts` tallies them by kind, and the skipped tickets by cause."""
    cursor = None
    while page := store.tickets("resolved", after=cursor, limit=PAGE, gate=gate):
        cursor = page[-1].cursor
        for ticket in page:
            if ticket.output is None:
                counts["no text"] += 1
            elif ticket.about == "fallback":  # The gate did not score what its reviewer saw.
                counts["fallback"] += 1
            else:
                row = calibration_row(ticket)
                counts[row["review_kind"]] += 1
                yield row


_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\n]")
_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def write_csv(rows: Iterable[dict[str, Any]], file: IO[str]) -> None:
    columns = dict.fromkeys(["id", "output", "good", "review_kind"])
    # The header depends on every row, so they wait on disk instead of in memory.
    with TemporaryFile("w+", encoding="ascii") as spool:
        for row in map(_flat, rows):
            columns |= dict.fromkeys(row)
            spool.write(f"{json.dumps(row)}\n")
        spool.seek(0)
        # Quoted, or a spreadsheet that splits on semicolons would start a cell inside the text.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerow(map(_cell, columns))
        for row in map(json.loads, spool):
            writer.writerow([_cell(row.get(column)) for column in columns])


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    marks = {f"human.{name}": mark for name, mark in row["human"].items()}
    return {name: value for name, value in row.items() if name != "human"} | marks


def _cell(value: Any) -> Any:
    if value is None or type(value) in (int, float):
        return value
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))
    return f"'{text}" if _FORMULA.match(text) else text
