"""Streams the rows of a table as spreadsheets save it, each with the line it starts on."""

import csv
from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial
from io import StringIO
from itertools import chain
from typing import TextIO

from .._base import suggest
from .json_files import Malformed, too_long

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # In a table of one column, commas are text.
_TITLE_LINES = 20


def fold(name: str) -> str:
    """A name as it is matched: in any case, and without padding."""
    return name.strip().casefold()


def csv_records(
    head: str, file: TextIO, limit: int, header_names: Collection[str], remedy: str
) -> Iterator[tuple[int, dict[str, str]]]:
    """The header is the first line with a column named in `header_names`, if any are given."""
    opening = StringIO(head + file.readline(limit), newline="").readlines()
    skipped, separator = _find_header(opening[:_TITLE_LINES], header_names, remedy)
    lines = chain(opening[skipped:], iter(partial(file.readline, limit + 1), ""))
    rows = _rows(lines, separator, skipped, limit, padded=f"{separator} " in opening[skipped])
    line, header = next(rows)
    names = [name.strip() for name in header]
    name, count = Counter(fold(name) for name in names if name).most_common(1)[0]
    if count > 1:
        raise Malformed(line, f"{count} columns are named {name!r}; rename or remove one")
    width = max(index for index, name in enumerate(names) if name) + 1
    for line, cells in rows:
        if cells == header:  # Joined files repeat it.
            continue
        if len(cells) < width or any(cell.strip() for cell in cells[len(names) :]):
            raise Malformed(
                line,
                f"the row has {len(cells)} cell{'s' * (len(cells) != 1)} and the header {width}; "
                "fill it in or remove it, "
                f"and put quotes around text that holds {separator!r} or a line break",
            )
        yield line, {name: cell for name, cell in zip(names, cells, strict=False) if name}


def _find_header(lines: list[str], header_names: Collection[str], remedy: str) -> tuple[int, str]:
    wanted = set(map(fold, header_names))
    widest: list[str] = []
    for index, line in enumerate(lines):
        splits = {separator: _names(line, separator) for separator in _SEPARATORS}
        fitting = [
            separator
            for separator, names in splits.items()
            if any(name in wanted or name.partition(".")[0] in wanted for name in names)
            or (any(names) and not wanted)
        ]
        if fitting:
            separator = max(fitting, key=lambda separator: len(splits[separator]))
            return index, separator if len(splits[separator]) > 1 else _NO_SEPARATOR
        widest = widest if len(widest) > 1 else max(widest, *splits.values(), key=len)
    name = next(iter(header_names), "id")
    raise Malformed(
        1,
        f"found no header with a column {name!r}; {suggest(name, (n[:40] for n in widest[:20]))}"
        f" {remedy}",
    )


def _names(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
    return list(map(fold, cells))


def _rows(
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
                raise too_long(line, limit) from None
            raise Malformed(
                line, f'a quote is out of place ({error}); inside quoted text, write it as ""'
            ) from None
        finally:
            csv.field_size_limit(usual_limit)
        if cells is None:
            return
        if any(cell.strip() for cell in cells):
            yield line, cells
