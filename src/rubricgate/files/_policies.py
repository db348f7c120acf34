"""The part of a rubric file that makes a gate."""

from collections.abc import Mapping
from typing import Any

from .._base import is_number, require_fraction, suggest
from .._gating import Accept, Action, Escalate, Fallback, Reject, Retry, Router
from .._scoring import Rubric
from . import _keys
from ._nodes import Node, require_known, scalar

BARE_ACTIONS: dict[str, Action] = {
    "accept": Accept(),
    "retry": Retry(),
    "escalate": Escalate(),
    "reject": Reject(),
}
_NAMES = (*BARE_ACTIONS, "fallback")


def read_gate_options(top: Mapping[str, Node], rubric: Rubric) -> dict[str, Any]:
    """The keyword arguments of `Gate` that the file states."""
    options = _keys.read_keys(top, _keys.GATE)
    if "gate_name" in options:
        options["name"] = options.pop("gate_name")
    if "audit" in options:
        with top["audit"].place.blamed():
            require_fraction("audit", options["audit"])
    if "policy" in top:
        options["policy"] = _policy(top["policy"])
    if "on_fail" in top:
        options["on_fail"] = _on_fail(top["on_fail"], rubric)
    if "on_error" in top:
        options["on_error"] = _action(top["on_error"])
    return options


def _policy(node: Node) -> dict[float, Action]:
    wanted = "score floors with their actions, such as `0.8: accept`"
    policy: dict[float, Action] = {}
    for key, entry in node.entries(wanted).items():
        if key.lower() in _NAMES:
            written = entry.data()
            example = written if is_number(written) else 0.8
            entry.place.fail(f"the score comes before its action; write `{example}: {key}`")
        with entry.place.blamed():
            floor = require_fraction("a floor", scalar(key))
        if floor in policy:
            entry.place.fail(f"the floor {floor:g} is repeated; keep one")
        policy[floor] = _action(entry)
    if not policy:
        node.place.fail(f"the policy is empty; list {wanted}")
    return policy


def _on_fail(node: Node, rubric: Rubric) -> dict[str, Action]:
    on_fail = {}
    for name, entry in node.entries("criteria with actions, such as `private: escalate`").items():
        on_fail[name] = _action(entry)
        with entry.place.blamed():
            Router(rubric, {0: Reject()}, {name: on_fail[name]}, Reject())
    return on_fail


def _action(node: Node) -> Action:
    if isinstance(node.content, str):
        return _bare_action(node, node.content.lower())
    entries = node.entries("an action, such as accept or {retry: 2}")
    if "retry" in entries:
        return _retry(node, entries)
    require_known(entries, _NAMES, "action")
    if len(entries) != 1:
        node.place.fail("write exactly one action; to chain two, write {retry: 2, then: escalate}")
    [(name, argument)] = entries.items()
    if name == "fallback":
        if argument.is_blank:
            return _bare_action(argument, name)
        return Fallback(argument.read(Any))
    if argument.says_nothing:
        return BARE_ACTIONS[name]
    if name != "escalate":
        argument.place.fail(f"{name} takes no value; write just `{name}`")
    settings = argument.entries("settings, as in {escalate: {timeout: 30}}")
    require_known(settings, _keys.ESCALATE)
    options = _keys.read_keys(settings, _keys.ESCALATE)
    with argument.place.blamed():
        return Escalate(**options)


def _bare_action(node: Node, name: str) -> Action:
    if name == "fallback":
        node.place.fail('a fallback needs its value, as in {fallback: "We will be in touch."}')
    if name not in BARE_ACTIONS:
        node.place.fail(f"unknown action {node.shown()}; {suggest(name, _NAMES)}")
    return BARE_ACTIONS[name]


def _retry(node: Node, entries: Mapping[str, Node]) -> Retry:
    require_known(entries, ["retry", "then", *_keys.RETRY])
    retries, options = entries["retry"].read(int), _keys.read_keys(entries, _keys.RETRY)
    if "then" in entries:
        options["then"] = _action(entries["then"])
    with node.place.blamed():
        return Retry(retries, **options)
