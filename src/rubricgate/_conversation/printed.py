"""Reads a tool's data back from its text: JSON, or what Python prints.

The OpenAI Agents SDK and LangChain send `str(result)` for a model, a dataclass, or a dict that
holds a date, and that text is all that a history keeps. Nothing here is evaluated.
"""

import ast
import datetime
import json
import re
from contextlib import suppress
from typing import Any

_LONGEST = 100_000
_START = re.compile(r"[{\[(]|\w+[(=]")
_STRING = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
# A string, an enum's member with its value, or the space between the fields of a pydantic model.
_TOKEN = re.compile(rf"({_STRING})|<[\w.]++: ({_STRING}|-?[\d.]++)>|(?<!,) (?=\w++=)")
_TIMES = {"date": datetime.date, "time": datetime.time, "datetime": datetime.datetime}


def parse_json(text: str) -> Any:
    """The dict or list that a text spells, in JSON or as Python prints it; or else the text."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    if len(text) > _LONGEST or not _START.match(text):
        return text
    if not set(re.findall(r"\\(.)", text)) <= set("\\'nrtxuU"):  # The parser would warn.
        return text
    source = _TOKEN.sub(lambda found: found[1] or found[2] or ", ", text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        source = f"model({source})" if re.match(r"\w+=", source) else source
        if isinstance(data := _data(ast.parse(source, mode="eval").body), dict | list):
            return data
    return text


def printed_documents(text: str) -> list[str]:
    """The contents of documents that a LangChain tool returned, which it prints with metadata."""
    if not text.startswith("[Document("):
        return []
    try:
        nodes = ast.walk(ast.parse(text, mode="eval"))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    values = (n.value for n in nodes if isinstance(n, ast.keyword) and n.arg == "page_content")
    return [str(value.value) for value in values if isinstance(value, ast.Constant)]


def _data(node: Any) -> Any:
    match node:
        case ast.Dict(keys, values):
            return {str(_data(key)): _data(value) for key, value in zip(keys, values, strict=True)}
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return [_data(item) for item in items]
        case ast.Call(_, [], [_, *_] as fields):  # A model or a dataclass.
            return {field.arg: _data(field.value) for field in fields}
        case ast.Call(ast.Attribute(ast.Name("datetime"), kind), parts) if kind in _TIMES:
            return _TIMES[kind](*map(_data, parts)).isoformat()
        case ast.Call(_, [value], []):  # Such as a Decimal or a UUID.
            return _data(value)
        case ast.Call() | ast.Constant(bytes() | complex()):
            return ast.unparse(node)
    return ast.literal_eval(node)
