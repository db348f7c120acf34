"""Reads the lists and dicts that pandas writes into a CSV cell as Python, not as JSON."""

import ast
import datetime
import re
import warnings
from typing import Any

_STRING = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_SCALAR = rf"{_STRING}|[\w.+-]++|[\]}})]"
_ITEM_AND_GAP = re.compile(rf"""({_SCALAR})(\s++(?=['"\w.+\-\[{{(]))?""")
_QUOTED_COLLECTION = re.compile(r"[\[{]++'[^'\n]*+'[,:\s].*[\]}]", re.DOTALL)
_MISSING = ("nan", "NaT", "inf")
_WRAPPERS = re.compile(r"np\.\w+|(numpy\.)?array|list|Timestamp|Decimal|UUID")


class _Unreadable(Exception):
    """The text is not a literal."""


def from_python(cell: str, column: str) -> Any:
    """The list or dict that a cell spells in Python or NumPy notation; other text as it is.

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
    except (
        _Unreadable,
        SyntaxError,
        ValueError,
        TypeError,
        OverflowError,
        RecursionError,
        MemoryError,
    ):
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
    with warnings.catch_warnings(action="ignore"):  # Of unknown escapes in the cell.
        node = ast.parse(source, mode="eval").body
    has_strings = "'" in text or '"' in text
    # Without a string, (1, 2) and {1} are as likely to be prose or a template.
    if not isinstance(node, ast.List | ast.Dict | ast.Tuple | ast.Set) or (
        isinstance(node, ast.Tuple | ast.Set) and not has_strings
    ):
        raise _Unreadable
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
    raise _Unreadable
