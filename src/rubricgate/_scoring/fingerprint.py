"""Describes everything that can change a score, the same way in every process and Python version.

An object can describe itself with a `_spec()` method, as the built-in checks and judge do.
"""

import ast
import dis
import hashlib
import inspect
import json
import linecache
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from .._base.values import fields_of
from .sharing import holds_credential, is_credential

_MAX_DEPTH = 120


def digest(description: Any) -> str:
    """A short hash of JSON-ready data."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:16]


def describe(value: Any) -> Any:
    """JSON-ready data. Code appears as a hash, so the result can be stored and shown."""
    return _describe(value, {}, 0)


def _describe(value: Any, seen: dict[int, tuple[Any, Any]], depth: int) -> Any:
    if isinstance(value, Enum | Decimal | date | time | timedelta | bytes | range):
        return str(value)
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if value is None or isinstance(value, str | int):
        return value
    if id(value) not in seen:
        # A value that contains itself, or cannot be inspected, is described by its type.
        seen[id(value)] = value, {"type": type(value).__qualname__}
        if depth < _MAX_DEPTH:
            with suppress(Exception):
                inner = partial(_describe, seen=seen, depth=depth + 1)
                seen[id(value)] = value, _describe_parts(value, inner)
    return seen[id(value)][1]


def _describe_parts(value: Any, inner: Any) -> Any:
    if hasattr(type(value), "_spec"):
        return inner(value._spec())
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(inner, value), key=digest)
    if type(value).__name__ == "Pattern":
        return {"pattern": inner(value.pattern), "flags": int(value.flags)}
    if isinstance(value, type):
        schema = getattr(value, "model_json_schema", None)
        return {"type": value.__qualname__, "schema": schema and inner(schema())}
    if callable(value):
        return {"python": digest(inner(_ingredients(value)))}
    if isinstance(value, Mapping):
        return {str(inner(key)): inner(part) for key, part in value.items()}
    if (fields := fields_of(value)) is not None:
        return inner(_settings(fields))
    return {"type": type(value).__qualname__}


def _ingredients(fn: Any) -> Any:
    """What decides a callable's behaviour, as far as it can be seen."""
    if isinstance(fn, partial):
        return [fn.func, fn.args, _settings(fn.keywords)]
    if isinstance(fn, MethodType):
        return [fn.__func__, _settings(getattr(fn.__self__, "__dict__", {}))]
    if isinstance(fn, FunctionType):
        defaults = [fn.__defaults__, _settings(fn.__kwdefaults__ or {})]
        return [_source(fn), defaults, _settings(dict(_captured(fn)))]
    if isinstance(call := type(fn).__call__, FunctionType):
        return [call, _settings(getattr(fn, "__dict__", {}))]
    # A built-in, a method of one such as `pattern.search`, or a wrapper such as `lru_cache`.
    return [getattr(fn, name, None) for name in ("__qualname__", "__self__", "__wrapped__")]


def _settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out credentials, which get rotated. A look-alike such as `SECRET_WORDS` is hashed."""
    return {
        name: _Hashed(value) if is_credential(name) else value
        for name, value in values.items()
        if not holds_credential(name, value)
    }


@dataclass
class _Hashed:
    """Keeps a value out of a definition, which is stored and shown."""

    value: Any

    def _spec(self) -> str:
        return digest(describe(self.value))


def _captured(fn: FunctionType) -> Iterator[tuple[str, Any]]:
    """A function's closure, and the constants and helpers that it reads from its own module."""
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:
            continue  # Not assigned yet.
    for name in sorted(_global_names(fn.__code__) & fn.__globals__.keys()):
        value = fn.__globals__[name]
        if isinstance(value, FunctionType | type):
            if value.__module__ == fn.__module__:
                yield name, value
        # Lower-case containers are mostly caches and counters, which differ between processes.
        elif name.isupper() or not isinstance(value, list | dict | set):
            yield name, value


def _global_names(code: CodeType) -> set[str]:
    names = {op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"}
    nested = (_global_names(const) for const in code.co_consts if isinstance(const, CodeType))
    return names.union(*nested)


def _source(fn: FunctionType) -> str:
    code = fn.__code__
    text = "".join(linecache.getlines(code.co_filename, fn.__globals__))
    candidates = _functions_by_line(text).get((code.co_firstlineno, code.co_name), [])
    if len(candidates) > 1:
        candidates = [node for node in candidates if _encloses(node, code)]
    # Nested lambdas are listed outermost first, and all the outer ones enclose the code too.
    return digest(_syntax(candidates[-1]) if candidates else _bytecode(code))


@lru_cache(maxsize=16)
def _functions_by_line(text: str) -> dict[tuple[int, str], list[Any]]:
    found: dict[tuple[int, str], list[Any]] = {}
    try:
        tree = ast.parse(text)
    except SyntaxError:
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            found.setdefault((node.lineno, "<lambda>"), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first = node.decorator_list[0] if node.decorator_list else node
            found.setdefault((first.lineno, node.name), []).append(node)
    return found


def _encloses(node: ast.Lambda, code: CodeType) -> bool:
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return all(
        start <= (line, column) and (end_line, end_column) <= end
        for line, end_line, column, end_column in code.co_positions()
        if end_column
    )


def _syntax(node: Any) -> Any:
    """A syntax tree without layout, comments or docstrings. `ast.dump` differs between versions."""
    if isinstance(node, list):
        return [_syntax(item) for item in node if not _is_inert(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return node
    if isinstance(node, ast.JoinedStr):  # Some versions pad an f-string with empty parts.
        return [_syntax(part) for part in node.values if getattr(part, "value", None) != ""]
    fields = {name: _syntax(part) for name, part in ast.iter_fields(node) if part not in (None, [])}
    return [type(node).__name__, fields]


def _is_inert(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _bytecode(code: CodeType) -> Any:
    """For functions typed at a prompt, which have no source. It differs between versions."""
    constants = [_bytecode(c) if inspect.iscode(c) else describe(c) for c in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]
