"""Opens a data file and streams its records, whatever their fields mean."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from .cells import from_data_frame
from .csv_files import csv_records
from .json_files import Malformed, json_records

Data: TypeAlias = str | PathLike[str] | Iterable[Mapping[str, Any] | str]
"""A JSON Lines, JSON or CSV file, or its rows. A row that is only text is an output."""

MAX_ROW_CHARS = 20_000_000


class Record(NamedTuple):
    """One record as it was written, and the place that it came from."""

    where: str
    fields: Any
    is_text: bool = False
    """It comes from a table, where every cell is text."""


def records(
    data: Data,
    header_names: Collection[str],
    encoding: str = "utf-8",
    limit: int = MAX_ROW_CHARS,
    remedy: str = "",
) -> Iterator[Record]:
    """Stream the records of a file or an iterable.

    Args:
        data: A path, or rows in memory.
        header_names: Column names. A table's header is the first line that has one of them.
        encoding: The file's encoding.
        limit: The most characters that one record may have.
        remedy: Ends the error for a table with no such header.
    """
    if isinstance(data, str | PathLike):
        return _file_records(Path(data), header_names, encoding, limit, remedy)
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        raise TypeError(
            'data must be a path or a list of rows, as in [{"output": "..."}] '
            'or frame.to_dict("records")'
        )
    return (Record(f"row {number}", _cleaned(fields)) for number, fields in enumerate(data, 1))


def _cleaned(fields: Any) -> Any:
    if not isinstance(fields, Mapping):
        return fields
    return {name: from_data_frame(value) for name, value in fields.items()}


def _file_records(
    path: Path, header_names: Collection[str], encoding: str, limit: int, remedy: str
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
                for number, (line, fields) in enumerate(json_records(head, file, limit)):
                    if not number and _is_whole_table(fields):
                        raise Malformed(
                            line,
                            "this object holds a whole table, not a row; "
                            'save it with to_json(path, orient="records", lines=True)',
                        )
                    yield Record(f"{source}, line {line}", fields)
            else:
                for line, fields in csv_records(head, file, limit, header_names, remedy):
                    yield Record(f"{source}, line {line}", fields, is_text=True)
    except Malformed as error:
        raise ValueError(f"{source}, line {error.line}: {error}") from None
    except UnicodeError:
        raise ValueError(
            f"{source} is not {encoding} text; save it as CSV or JSON in UTF-8, "
            "or name its encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None


def _is_whole_table(fields: Any) -> bool:
    """Whether this is what `DataFrame.to_json` writes with an `orient` other than "records"."""
    if not isinstance(fields, dict) or not fields:
        return False
    if fields.keys() in ({"columns", "index", "data"}, {"columns", "data"}, {"schema", "data"}):
        return True
    first, *others = fields.values()
    if not all(isinstance(part, dict) and part.keys() == first.keys() for part in fields.values()):
        return False
    is_numbered = any(names and all(map(str.isdecimal, names)) for names in (fields, first))
    return is_numbered or (bool(others) and len(first) > 1 and "id" in fields)


def _is_json(path: Path, head: str) -> bool:
    suffix, start = path.suffix.lower(), head.lstrip()[:1]
    if not start or suffix in (".json", ".jsonl", ".ndjson"):
        return True
    return suffix not in (".csv", ".tsv") and start in "{["
