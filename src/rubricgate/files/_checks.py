"""The `check` of a criterion, from a file."""

import difflib
from collections.abc import Mapping
from typing import Any

from .._base import suggest
from .._scoring import Check
from ..checks import Ref
from ..checks._internal import CATALOGUE
from ._nodes import Node, require_known
from ._signatures import Parameter, Signature, signature_of


def read_check(node: Node, own: Mapping[str, Check]) -> Check:
    """`own` checks come first, so that a new built-in never changes what a file means."""
    name, given = _name_and_arguments(node)
    if name in own:
        if given is not None:
            given.place.fail(f"{name!r} is your own check, and takes no arguments from the file")
        return own[name]
    if name not in CATALOGUE:
        (given or node).place.fail(
            f"unknown check {name!r}; {suggest(name.lower(), [*own, *CATALOGUE])} "
            f"(a check of your own is handed in by name, as in checks={{{name!r}: function}}; "
            "on the command line, pass --checks module, or name the rubric as module:attribute)"
        )
    signature = signature_of(name)
    stated = {} if given is None else _by_parameter(name, given, signature)
    rest, keywords = [], {}
    for parameter in signature.parameters.values():
        if parameter.name not in stated:
            if parameter.required:
                node.place.fail(f"{name} needs `{parameter.name}`, as in {{{name}: ...}}")
        elif parameter.variadic:
            rest = _checks(stated[parameter.name], own)
        else:
            keywords[parameter.name] = _argument(stated[parameter.name], parameter, own)
    with node.place.blamed():
        return CATALOGUE[name](*rest, **keywords)


def _name_and_arguments(node: Node) -> tuple[str, Node | None]:
    if isinstance(node.content, str) and node.content:
        return node.content, None
    if not isinstance(node.content, dict) or len(node.content) != 1:
        node.place.fail(
            "expected one check, such as no_pii or {word_count: {max: 80}}, with its arguments "
            "nested under its name; join several with {all_of: [...]}"
        )
    [(name, given)] = node.content.items()
    return name, None if given.says_nothing else given


def _by_parameter(name: str, given: Node, signature: Signature) -> Mapping[str, Node]:
    parameters, main = signature
    if not parameters:
        given.place.fail(f"{name} takes no arguments; write just `{name}`")
    if main is not None and _stands_alone(given, main, parameters):
        return {main.name: given}
    entries = given.entries(f"arguments by name ({', '.join(parameters)})")
    require_known(entries, parameters, "argument")
    return entries


def _stands_alone(given: Node, main: Parameter, parameters: Mapping[str, Parameter]) -> bool:
    """Whether `given` is the main argument itself, rather than arguments by name."""
    if not isinstance(given.content, dict) or _is_ref(given):
        return True
    if main.kind is None:
        return main.name not in given.content
    # Taken for part of a JSON Schema, a misspelt argument would be ignored and check nothing.
    keys = (key for key in given.content if not key.startswith("$"))
    named = any(difflib.get_close_matches(key, parameters, cutoff=0.8) for key in keys)
    return main.takes_mapping and not named


def _is_ref(node: Node) -> bool:
    return isinstance(node.content, dict) and list(node.content) == ["ref"]


def _argument(node: Node, parameter: Parameter, own: Mapping[str, Check]) -> Any:
    if parameter.kind is None:
        return read_check(node, own)
    node.refuse_bare_commas(parameter.kind)
    value = node.read(parameter.kind)
    if isinstance(node.content, list):
        return list(map(_or_ref, node.content, value))
    return _or_ref(node, value)


def _or_ref(node: Node, value: Any) -> Any:
    if not _is_ref(node):
        return value
    key = node.entries("a ref")["ref"].read(str)
    with node.place.blamed():
        return Ref(key)


def _checks(node: Node, own: Mapping[str, Check]) -> list[Check]:
    if not isinstance(node.content, list):
        node.place.fail(f"expected a list of checks, not {node.shown()}")
    return [read_check(item, own) for item in node.content]
