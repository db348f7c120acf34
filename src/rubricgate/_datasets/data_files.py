"""Streams the records of a JSON Lines, JSON or CSV file, and writes JSON Lines.

It uses the standard library's parsers, because ijson gives no line numbers and cannot continue
after a bad row, and CSV sniffers mistake a title line for the header.
"""

import csv
import json
import math
import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from io import StringIO
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TextIO, TypeAlias

from .._base.errors import counted, suggest
from .._base.values import to_plain

# NaN is how Python and pandas write a missing number.
DECODER = json.JSONDecoder(parse_constant=lambda _: None)
MAX_ROW_CHARS = 20_000_000

_GAP = re.compile(r"[\s,\ufeff]*")  # Concatenated files keep each one's byte-order mark.
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # In a table of one column, commas are text.
_MAX_TITLE_LINES = 20
_SAMPLE_ROWS = 20
_NOT_JSON = object()

Data: TypeAlias = str | PathLike[str] | Iterable[Mapping[str, Any] | str]
"""A JSON Lines, JSON or CSV file, or its rows. A row that is only text is an output."""


class DataRecord(NamedTuple):
    """One record as it was written, and the place that it came from.

    Attributes:
        is_text: It comes from a table, where every cell is text.
        error: Why it cannot be read. `fields` is then `None`.
        is_fatal: The error also prevents reading the rest of the file.
    """

    where: str
    fields: Any
    is_text: bool = False
    error: str | None = None
    is_fatal: bool = False


def fold(name: str) -> str:
    """A name in the form in which names are compared: lower case, and without padding."""
    return name.strip().casefold()


def records(
    data: Data,
    header_names: Collection[str],
    encoding: str = "utf-8",
    limit: int = MAX_ROW_CHARS,
    remedy: str = "",
) -> Iterator[DataRecord]:
    """Stream the records of a file or an iterable. Callers must check each one's `error`.

    Args:
        data: A path, or rows in memory.
        header_names: Column names. A table's header is the first line that has one of them.
        encoding: The file's encoding.
        limit: The most characters that one record may have.
        remedy: Ends the error for a table with no such header.
    """
    if isinstance(data, str | PathLike):
        found = _file_records(Path(data), header_names, encoding, limit, remedy)
        return _without_double_encoding(found)
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        raise TypeError(
            'data must be a path or a list of rows, as in [{"output": "..."}] '
            'or frame.to_dict("records")'
        )
    return (DataRecord(f"row {number}", _plain_row(row)) for number, row in enumerate(data, 1))


def _plain_row(row: Any) -> Any:
    if not isinstance(row, Mapping):
        return row
    return {name: _plain_value(value) for name, value in row.items()}


def _plain_value(value: Any) -> Any:
    """A value of `DataFrame.to_dict`, with `None` for a missing one and a list for an array."""
    kind = type(value)
    if kind.__name__ in ("NAType", "NaTType") or (isinstance(value, float) and math.isnan(value)):
        return None
    return value.tolist() if kind.__module__ == "numpy" else value


def _file_records(
    path: Path, header_names: Collection[str], encoding: str, limit: int, remedy: str
) -> Iterator[DataRecord]:
    try:
        with path.open(encoding=encoding) as file:
            head = file.read(65_536).removeprefix("\ufeff")
            is_table = not _is_json(path, head)
            if is_table:
                rows = _csv_rows(head, file, limit, header_names, remedy)
            else:
                rows = _json_rows(head, file, limit)
            for line, row in rows:
                if isinstance(row, _BadRow):
                    yield DataRecord(f"{path}, line {line}", None, error=str(row))
                else:
                    yield DataRecord(f"{path}, line {line}", row, is_table)
    except _BadRow as error:
        yield DataRecord(f"{path}, line {error.line}", None, error=str(error), is_fatal=True)
    except UnicodeError:
        problem = (
            f"the file is not {encoding} text; save it as CSV or JSON in UTF-8, "
            "or name its encoding, as in --encoding cp1252 or --encoding utf-16"
        )
        yield DataRecord(str(path), None, error=problem, is_fatal=True)


def _is_json(path: Path, head: str) -> bool:
    suffix, start = path.suffix.lower(), head.lstrip()[:1]
    if not start or suffix in (".json", ".jsonl", ".ndjson"):
        return True
    return suffix not in (".csv", ".tsv") and start in "{["


class _BadRow(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


def _too_long(line: int, limit: int) -> _BadRow:
    return _BadRow(line, f"the row is over {limit:,} characters; raise the rubric's max_chars")


def _json_rows(head: str, file: TextIO, limit: int) -> Iterator[tuple[int, Any]]:
    """`head` was read from `file` already. In JSON Lines, a bad row is given as a `_BadRow`."""
    cursor = _Cursor(head, file, limit)
    in_array, is_first = False, True
    while next_char := cursor.skip_gap():
        if next_char == ("]" if in_array else "["):
            in_array = not in_array
            cursor.move_to(cursor.position + 1)
            continue
        line = cursor.line
        try:
            value = cursor.value()
        except _BadRow as error:
            if in_array:
                raise
            value = error
            cursor.skip_row()
        if is_first and _is_whole_table(value):
            raise _BadRow(
                line,
                "this object holds a whole table, not a row; "
                'save it with to_json(path, orient="records", lines=True)',
            )
        is_first = False
        yield line, value
    if in_array:
        raise _BadRow(cursor.line, "the file ends before its closing ]; was it cut short?")


class _Cursor:
    """A position in a file of JSON values, which is read in pieces."""

    def __init__(self, text: str, file: TextIO, limit: int) -> None:
        self._text, self._file, self._limit = text, file, limit
        self.position, self.line = 0, 1

    def move_to(self, position: int) -> None:
        self.line += self._text.count("\n", self.position, position)
        self.position = position

    def skip_gap(self) -> str:
        """Move to the next character that matters, and return it; "" at the end of the file."""
        while True:
            gap = _GAP.match(self._text, self.position)
            assert gap is not None
            self.move_to(gap.end())
            if self.position < len(self._text) or not self._read_more():
                return self._text[self.position : self.position + 1]

    def skip_row(self) -> None:
        """Move to the next line that opens an object, or to the end of the file."""
        while (found := self._text.find("\n{", self.position)) < 0:
            self.move_to(max(len(self._text) - 1, self.position))
            if not self._read_more():
                found = len(self._text)
                break
        self.move_to(found)

    def value(self) -> Any:
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self.position)
            except json.JSONDecodeError as error:
                # No token spans lines, so only an error on the last line can be a partial read.
                if self._text.find("\n", error.pos) >= 0 or not self._read_more():
                    raise self._invalid(error) from None
            except RecursionError:
                raise _BadRow(self.line, "the row is nested too deeply") from None
            else:
                self.move_to(end)
                return value

    def _invalid(self, error: json.JSONDecodeError) -> _BadRow:
        below = self._text.count("\n", self.position, error.pos)
        place = f", noticed on line {self.line + below}" if below else ""
        fault = error.msg.removesuffix(" at").removesuffix(" starting")
        return _BadRow(self.line, f"the row is not valid JSON ({fault}{place}); fix or remove it")

    def _read_more(self) -> bool:
        held = len(self._text) - self.position
        if held > self._limit:
            raise _too_long(self.line, self._limit)
        # Doubling keeps the time linear in a long row.
        more = self._file.read(max(held, 65_536))
        if more:
            self._text, self.position = self._text[self.position :] + more, 0
        return bool(more)


def _csv_rows(
    head: str, file: TextIO, limit: int, header_names: Collection[str], remedy: str
) -> Iterator[tuple[int, Any]]:
    """The header is the first line with a column named in `header_names`, if any are given."""
    opening = StringIO(head + file.readline(limit), newline="").readlines()
    skipped, separator = _find_header(opening[:_MAX_TITLE_LINES], header_names, remedy)
    lines = chain(opening[skipped:], iter(partial(file.readline, limit + 1), ""))
    rows = _split_lines(
        lines, separator, skipped, limit, padded=f"{separator} " in opening[skipped]
    )
    line, header = next(rows)
    names = [name.strip() for name in header]
    name, count = Counter(fold(name) for name in names if name).most_common(1)[0]
    if count > 1:
        raise _BadRow(line, f"{count} columns are named {name!r}; rename or remove one")
    width = max(index for index, name in enumerate(names) if name) + 1
    for line, cells in rows:
        if cells == header:  # Concatenated files repeat it.
            continue
        if len(cells) < width or any(cell.strip() for cell in cells[len(names) :]):
            raise _BadRow(
                line,
                f"the row has {counted(len(cells), 'cell')} and the header {width}; fill it in or "
                f"remove it, and put quotes around text that holds {separator!r} or a line break",
            )
        yield line, {name: cell for name, cell in zip(names, cells, strict=False) if name}


def _find_header(lines: list[str], header_names: Collection[str], remedy: str) -> tuple[int, str]:
    wanted = set(map(fold, header_names))
    widest: list[str] = []
    for index, line in enumerate(lines):
        splits = {separator: _column_names(line, separator) for separator in _SEPARATORS}
        candidates = [
            separator
            for separator, names in splits.items()
            if any(name in wanted or name.partition(".")[0] in wanted for name in names)
            or (any(names) and not wanted)
        ]
        if candidates:
            separator = max(candidates, key=lambda separator: len(splits[separator]))
            return index, separator if len(splits[separator]) > 1 else _NO_SEPARATOR
        widest = widest if len(widest) > 1 else max(widest, *splits.values(), key=len)
    name = next(iter(header_names), "id")
    raise _BadRow(
        1,
        f"found no header with a column {name!r}; {suggest(name, (n[:40] for n in widest[:20]))}"
        f" {remedy}",
    )


def _column_names(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
    return list(map(fold, cells))


def _split_lines(
    lines: Iterator[str], separator: str, skipped: int, limit: int, *, padded: bool
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=True)
    while True:
        line = skipped + reader.line_num + 1
        # The limit is global to the process, so it is restored after each row.
        usual_limit = csv.field_size_limit(min(limit, 2**31 - 1))
        try:
            cells = next(reader, None)
        except csv.Error as error:
            if "field limit" in str(error):
                raise _too_long(line, limit) from None
            raise _BadRow(
                line, f'a quote is out of place ({error}); inside quoted text, write it as ""'
            ) from None
        finally:
            csv.field_size_limit(usual_limit)
        if cells is None:
            return
        if any(cell.strip() for cell in cells):
            yield line, cells


def _without_double_encoding(found: Iterator[DataRecord]) -> Iterator[DataRecord]:
    """Tracing tools export each value as JSON text, so that `billing` arrives as `"billing"`.

    The first rows show which columns were written that way.
    """
    sample = list(islice(found, 1))
    cells = sample[0].fields.values() if sample and isinstance(sample[0].fields, dict) else ()
    if any(isinstance(cell, str) and cell.startswith(('"', "null")) for cell in cells):
        sample += islice(found, _SAMPLE_ROWS)
    encoded = _encoded_columns([each.fields for each in sample if isinstance(each.fields, dict)])
    for record in chain(sample, found):
        for name in encoded if isinstance(record.fields, dict) else ():
            cell = record.fields.get(name)
            if isinstance(cell, str) and isinstance(text := _decoded(cell), str | None):
                record.fields[name] = text or ""
        yield record


def _encoded_columns(rows: list[dict[str, Any]]) -> list[str]:
    """An answer may really be in quotation marks, so quotes alone do not prove the encoding."""
    columns: dict[str, list[str]] = {}
    for row in rows:
        for name, cell in row.items():
            if isinstance(cell, str) and cell:
                columns.setdefault(name, []).append(cell)
    quoted = {
        name: [cell for cell in cells if cell.startswith('"')]
        for name, cells in columns.items()
        if all(_decoded(cell) is not _NOT_JSON for cell in cells)
    }
    if len(quoted) == len(columns) and sum(map(bool, quoted.values())) > 1:
        return list(quoted)
    return [name for name, cells in quoted.items() if any("\\" in c or c == '""' for c in cells)]


def _decoded(cell: str) -> Any:
    try:
        return DECODER.decode(cell)
    except (ValueError, RecursionError):
        return _NOT_JSON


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


def json_line(row: object) -> bytes:
    # Half a surrogate pair has no UTF-8 form, and its backslash escape is valid JSON.
    text = json.dumps(row, ensure_ascii=False, default=to_plain)
    return f"{text}\n".encode(errors="backslashreplace")


def require_output_path(path: Path, inputs: Iterable[Data]) -> None:
    """Refuse to write JSON Lines under a table's name, or over an input."""
    if path.suffix.lower() in (".csv", ".tsv"):
        raise ValueError(f"the output is JSON Lines; name the file {path.stem}.jsonl")
    if path.exists() and any(path.samefile(i) for i in inputs if isinstance(i, str | PathLike)):
        raise ValueError(f"{path} is an input of this command; name another file for the output")


@contextmanager
def replacing(
    path: Path, should_replace: Callable[[], object] = lambda: True
) -> Iterator[BinaryIO]:
    """Write a temporary file, and move it to `path` only if the block succeeds."""
    if path.exists() and not path.is_file():  # Such as /dev/stdout.
        with path.open("wb") as file:
            yield file
        return
    if not (target := path.resolve()).parent.is_dir():
        raise ValueError(f"cannot write {path}, since its folder does not exist")
    draft = target.with_name(f".{target.name}.tmp")
    try:
        with draft.open("wb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        if should_replace():
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
