"""Writes the calibration set to a file, without costing an earlier export if it fails."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

from .._store import Store, queries_of
from .csv_export import write_csv
from .export import calibration_row, reviewed_tickets


class Exported(NamedTuple):
    audits: int
    escalations: int
    without_text: int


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
    if path and path.resolve() == Path(queries_of(store).name).resolve():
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
    return Exported(counts["audit"], counts["escalation"], counts["no text"])


def _rows(store: Store, gate: str | None, counts: Counter[str]) -> Iterator[dict[str, Any]]:
    for ticket in reviewed_tickets(store, gate=gate):
        if ticket.output is None:
            counts["no text"] += 1
        else:
            row = calibration_row(ticket)
            counts[row["review_kind"]] += 1
            yield row
