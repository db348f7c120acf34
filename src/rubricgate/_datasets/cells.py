"""Reads numbers, yes and no, JSON and nested fields from text as people type it."""

import math
import re
from typing import Any
from unicodedata import normalize

from .._base import is_number
from .._scoring import Context
from .csv_files import fold
from .json_files import DECODER
from .literals import from_python

_BLANKS = {"", "-", "na", "n/a", "#n/a", "nan", "none", "null"}
_TRUTHS = {"true": True, "yes": True, "y": True, "false": False, "no": False, "n": False}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


class AnyCase(Context):
    """Fields that answer to their names in any case. An exact match comes first."""

    __slots__ = ()

    def _spelling(self, key: object) -> str | None:
        wanted = fold(str(key))
        return next((name for name in self if fold(str(name)) == wanted), None)

    def __missing__(self, key: str) -> Any:
        name = self._spelling(key)
        return super().__missing__(key) if name is None else self[name]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or self._spelling(key) is not None

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def put(self, key: str, value: Any) -> None:
        self[key if super().__contains__(key) else self._spelling(key) or key] = value

    def take(self, key: str, default: Any = None) -> Any:
        name = key if super().__contains__(key) else self._spelling(key)
        return default if name is None else self.pop(name)


def as_number(value: Any, name: str) -> float | None:
    """A score, or `None` for a blank."""
    if value is None or isinstance(value, bool) or is_number(value):
        return value
    text = fold(normalize("NFKC", str(value))).replace("\N{MINUS SIGN}", "-")
    if text in _BLANKS:
        return None
    if text in _TRUTHS:
        return _TRUTHS[text]
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"{name} is {str(value)[:40]!r}; write a plain number, or leave it empty")
    return float(text.replace(",", "."))


def as_score(text: str, name: str, largest: float) -> float | str | None:
    """A score on a scale up to `largest`. Other text stays, for its check to call an error."""
    if largest >= 1000 and _THOUSANDS.fullmatch(text.strip()):
        raise ValueError(f"{name} is {text!r}, which reads two ways; write it without the comma")
    try:
        return as_number(text, name)
    except ValueError:
        return text


def as_truth(value: Any, name: str) -> bool | None:
    try:
        number = as_number(value, name)
    except ValueError:
        number = -1
    if number not in (None, 0, 1):
        raise ValueError(f"{name} is {str(value)[:40]!r}; write true or false, or leave it empty")
    return None if number is None else bool(number)


def from_json(cell: Any) -> Any:
    """The object or array that a cell spells out; any other cell as it is."""
    if isinstance(cell, str) and cell.lstrip().startswith(("{", "[")):
        try:
            return DECODER.decode(cell)
        except (ValueError, RecursionError):
            return cell
    return cell


def from_cell(cell: Any, column: str) -> Any:
    """The object or list that a table's cell spells out, as JSON or as pandas writes it."""
    value = from_json(cell)
    return from_python(value, column) if isinstance(value, str) else value


def from_data_frame(value: Any) -> Any:
    """A value of `DataFrame.to_dict`, with `None` for a missing one and a list for an array."""
    if isinstance(value, float):
        return None if math.isnan(value) else value
    kind = type(value)
    if kind.__name__ in ("NAType", "NaTType"):
        return None
    return value.tolist() if kind.__module__ == "numpy" else value
