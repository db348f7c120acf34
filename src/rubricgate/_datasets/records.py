"""Opens a data file and streams its records, whatever their fields mean."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from .csv_files import csv_records
from .json_files import Malformed, json_records

Data: TypeAlias = str | PathLike[str] | Iterable[Mapping[str, Any] | str]
"""A JSON Lines, JSON or CSV file, or its rows. A row that is only text is an output."""

MAX_ROW_CHARS = 20_000_000


class Record(NamedTuple):
    where: str
    fields: Any
    is_text: bool = False
    """It comes from a table, where every cell is text."""


def records(
    data: Data,
    landmarks: Collection[str],
    encoding: str = "utf-8",
    limit: int = MAX_ROW_CHARS,
    remedy: str = "",
) -> Iterator[Record]:
    """A table's header is the line with one of the `landmarks`; `remedy` is for one without."""
    if isinstance(data, str | PathLike):
        return _file_records(Path(data), landmarks, encoding, limit, remedy)
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        raise TypeError('data must be a path or a list of rows, as in [{"output": "..."}]')
    return (Record(f"row {number}", fields) for number, fields in enumerate(data, 1))


def _file_records(
    path: Path, landmarks: Collection[str], encoding: str, limit: int, remedy: str
) -> Iterator[Record]:
    source = str(path)
    try:
        with path.open(encoding=encoding) as file:
            head = file.read(65_536).removeprefix("\ufeff")
            if "\0" in head[:4]:  # UTF-16 with no byte-order mark is valid UTF-8.
                raise UnicodeError
            if head.lstrip().startswith("```"):
                raise Malformed(1, "the file is inside a Markdown fence; remove the lines of ```")
            if _is_json(path, head):
                for line, fields in json_records(head, file, limit):
                    yield Record(f"{source}, line {line}", fields)
            else:
                for line, fields in csv_records(head, file, limit, landmarks, remedy):
                    yield Record(f"{source}, line {line}", fields, is_text=True)
    except Malformed as error:
        raise ValueError(f"{source}, line {error.line}: {error}") from None
    except UnicodeError:
        raise ValueError(
            f"{source} is not {encoding} text; save it as CSV or JSON in UTF-8, "
            "or name its encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None


def _is_json(path: Path, head: str) -> bool:
    suffix, start = path.suffix.lower(), head.lstrip()[:1]
    if not start or suffix in (".json", ".jsonl", ".ndjson"):
        return True
    return suffix not in (".csv", ".tsv") and start in "{["
