"""Reads numbers, lists and nested objects from a table's cells, as people and pandas write them."""

import ast
import datetime
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any
from unicodedata import normalize

from .._base.errors import is_number
from .._base.values import to_type
from .._conversation.context import Context
from .data_files import DECODER, fold

_BLANKS = {"", "-", "na", "n/a", "#n/a", "nan", "none", "null"}
_BOOLEANS = {"true": True, "yes": True, "y": True, "false": False, "no": False, "n": False}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@lru_cache(maxsize=256)  # The rows of a file have the same names.
def _by_folded_name(names: tuple[str, ...]) -> dict[str, str]:
    return {fold(str(name)): name for name in reversed(names)}


class CaseInsensitiveFields(Context):
    """A row's fields, looked up in any case. An exact match wins."""

    __slots__ = ()

    def _spelling(self, key: object) -> str | None:
        return _by_folded_name(tuple(self)).get(fold(str(key)))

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
        """Remove and return a field, which may be nested, as `outputs.answer` is."""
        name = key if super().__contains__(key) else self._spelling(key)
        if name is not None:
            return self.pop(name)
        if "." not in key:
            return default
        outer, _, rest = key.partition(".")
        holder = from_json(self.get(outer))
        if isinstance(holder, list):
            inner = CaseInsensitiveFields({str(index): item for index, item in enumerate(holder)})
        elif isinstance(holder, Mapping):
            inner = CaseInsensitiveFields(
                holder
            )  # A copy: the caller's own rows stay as they were.
        else:
            return default
        if (value := inner.take(rest, default)) is not default:
            self.put(outer, list(inner.values()) if isinstance(holder, list) else inner)
        return value


def as_number(value: Any, name: str) -> float | None:
    """A score, or `None` for a blank."""
    if value is None or isinstance(value, bool) or is_number(value):
        return value
    text = fold(normalize("NFKC", str(value))).replace("\N{MINUS SIGN}", "-")
    if text in _BLANKS:
        return None
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"{name} is {str(value)[:40]!r}; write a plain number, or leave it empty")
    return float(text.replace(",", "."))


def as_score(text: str, name: str, largest: float) -> float | str | None:
    """A score on a scale up to `largest`. Other text is kept, for the check to report."""
    if largest >= 1000 and _THOUSANDS.fullmatch(text.strip()):
        raise ValueError(
            f"{name} is {text!r}, which could be a decimal or thousands; write it without the comma"
        )
    try:
        return as_number(text, name)
    except ValueError:
        return text


def as_bool(value: Any, name: str) -> bool | None:
    try:
        number = as_number(value, name)
    except ValueError:
        number = -1
    if number not in (None, 0, 1):
        raise ValueError(f"{name} is {str(value)[:40]!r}; write true or false, or leave it empty")
    return None if number is None else bool(number)


def from_json(cell: Any) -> Any:
    """Parse a cell that holds a JSON object or array. Any other cell is unchanged."""
    if isinstance(cell, str) and cell.lstrip().startswith(("{", "[")):
        try:
            return DECODER.decode(cell)
        except (ValueError, RecursionError):
            return cell
    return cell


def from_cell(cell: Any, column: str) -> Any:
    """Parse a cell that holds an object or a list, as JSON or as pandas writes it."""
    value = from_json(cell)
    return from_python(value, column) if isinstance(value, str) else value


_STRING = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_SCALAR = rf"{_STRING}|[\w.+-]++|[\]}})]"
_ITEM_AND_GAP = re.compile(rf"""({_SCALAR})(\s++(?=['"\w.+\-\[{{(]))?""")
_QUOTED_COLLECTION = re.compile(r"[\[{]++'[^'\n]*+'[,:\s].*[\]}]", re.DOTALL)
_MISSING = ("nan", "NaT", "inf")
_WRAPPERS = re.compile(r"np\.\w+|(numpy\.)?array|list|Timestamp|Decimal|UUID")


def from_python(cell: str, column: str) -> Any:
    """Parse a list or dict in Python or NumPy notation. Other text is unchanged.

    Nothing is evaluated. Tuples and sets become lists.

    Raises:
        ValueError: The cell starts like a collection of strings, and cannot be read as one.
    """
    text = cell.strip()
    if text == "set()":
        return []
    if text[:1] + text[-1:] not in ("[]", "{}", "()"):
        return cell
    try:
        return _parse(text)
    except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError):
        if not _QUOTED_COLLECTION.fullmatch(text):
            return cell
    raise ValueError(
        f"the column {column!r} holds a Python list or dict that cannot be read whole "
        f"({text[:40]!r}); write it as JSON, or save the table with "
        'to_json(path, orient="records", lines=True)'
    )


def _parse(text: str) -> Any:
    # NumPy writes ['a' 'b'], which Python would read as the one string 'ab'.
    source = _ITEM_AND_GAP.sub(lambda item: item[1] + ("," if item[2] else ""), text)
    with warnings.catch_warnings(action="ignore"):  # The cell may have unknown escapes.
        node = ast.parse(source, mode="eval").body
    has_strings = "'" in text or '"' in text
    # Without a string, (1, 2) and {1} are as likely to be prose or a template.
    if not isinstance(node, ast.List | ast.Dict | ast.Tuple | ast.Set) or (
        isinstance(node, ast.Tuple | ast.Set) and not has_strings
    ):
        raise ValueError("not a collection")
    return _value(node)


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {str(_value(k)): _value(v) for k, v in zip(keys, values, strict=True)}
        case ast.Name(id=name) if name in _MISSING:
            return None
        case ast.Attribute(value=ast.Name(id="np"), attr="True_" | "False_" as name):
            return name == "True_"
        case ast.Call(func=func, args=[inner]) if _WRAPPERS.fullmatch(ast.unparse(func)):
            return _value(inner)
        case ast.Call(func=ast.Attribute(attr="date" | "datetime" as name), args=args, keywords=[]):
            moment: Any = getattr(datetime, name)(*map(_value, args))
            return moment.isoformat()
    raise ValueError("not a literal")


def is_empty(value: Any) -> bool:
    """Whether a cell is empty, or an object was built from empty cells only."""
    if isinstance(value, dict):
        return bool(value) and all(map(is_empty, value.values()))
    return value is None or (isinstance(value, str) and not value)


def nest_columns(
    fields: CaseInsensitiveFields,
    name: str,
    kind: Callable[[], dict[str, Any]] = CaseInsensitiveFields,
) -> bool:
    """Nest fields such as `name.a.b` under `name`, and say whether there were any.

    An optional object has a column of its own, `name.a`, beside those of its parts. In a row
    where all of them are empty, the object is `None`.
    """
    prefix = f"{fold(name)}."
    dotted = [key for key in fields if fold(key).startswith(prefix)]
    if not dotted or not isinstance(fields.get(name) or {}, Mapping):
        return False
    nested = kind()
    nested.update(fields.get(name) or {})
    for key in _parts_first(tuple(dotted)):
        *parents, last = (step.strip() for step in key.split(".")[name.count(".") + 1 :])
        holder, cell = nested, fields.pop(key)
        for step in parents:
            if not isinstance(holder.setdefault(step, kind()), dict):
                raise _overlap(key)
            holder = holder[step]
        if not isinstance(parts := holder.get(last), dict):
            holder[last] = cell
        elif is_empty(parts):
            holder[last] = None if is_empty(cell) else cell
        elif not is_empty(cell):
            raise _overlap(next((each for each in dotted if each.startswith(f"{key}.")), key))
    fields.put(name, nested)
    return True


@lru_cache(maxsize=64)
def _parts_first(keys: tuple[str, ...]) -> list[str]:
    """The keys in their order, except that an object's own column follows those of its parts."""
    objects = {key[:end] for key in keys for end, char in enumerate(key) if char == "."}
    own = sorted((key for key in keys if key in objects), key=len, reverse=True)
    return [key for key in keys if key not in objects] + own


def _overlap(key: str) -> ValueError:
    return ValueError(f"the column {key!r} lies inside another column; remove one")


def clear_optional(output: Any, field: str) -> None:
    """Set to `None` each part of a nested output that is empty, and that `field` marks with ?."""
    for step in field.split("."):
        name = step.removesuffix("?")
        if not isinstance(output, dict) or name not in output:
            return
        if name != step and is_empty(output[name]):
            output[name] = None
        output = output[name]


def fit_empty_cells(output: dict[str, Any], output_type: Any) -> None:
    """Read each empty cell of a nested output as the type allows: "", `None`, or left out."""
    while True:
        try:
            to_type(output, output_type)
        except ValueError as error:
            places = {tuple(each["loc"]) for each in getattr(error, "errors", list)()}
        else:
            return
        found = filter(None, (_first_empty(output, place) for place in places))
        empty = {(id(holder), key): (holder, key) for holder, key in found}
        if not empty:
            return
        for holder, key in empty.values():
            if holder[key] is None:
                del holder[key]
            else:
                holder[key] = None


def _first_empty(output: Any, place: Sequence[Any]) -> tuple[dict[str, Any], str] | None:
    for step in place:
        if isinstance(output, dict) and step in output:  # Other steps name a union's member.
            if is_empty(output[step]):
                return output, step
            output = output[step]
    return None
