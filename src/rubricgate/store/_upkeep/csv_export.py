"""Writes a calibration set for spreadsheets, in which no text acts as a formula."""

import csv
import json
import re
from collections.abc import Iterable
from tempfile import TemporaryFile
from typing import IO, Any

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
