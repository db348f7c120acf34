"""Reads a rubric file into a `Rubric` or a `Gate`."""

import difflib
import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from .._base.errors import RubricError, WeightSumError, is_number, require_fraction, suggest
from .._gating.gate import Gate
from .._gating.policy import Action, Escalate, Fallback, Reject, Retry, Router
from .._gating.settings import DecisionStore
from .._scoring.criterion import Anchored, Check, Criterion, needs_judge
from .._scoring.judging import JudgeFunction
from .._scoring.rubric import Rubric
from ..checks import Ref
from ..checks._factory import CATALOGUE, spelt_as
from ..judge import Judge
from . import _schema
from ._parsing import Limits, Node, parse, require_known, scalar
from ._schema import BARE_ACTIONS, Parameter, Signature, signature_of

_MAX_BYTES = 1_000_000
_MAX_DEPTH = 50
_ROUTING = (*_schema.ROUTING, "stage", "tools")

CUSTOM_CHECKS: WeakKeyDictionary[Rubric, Mapping[str, Check]] = WeakKeyDictionary()
"""The checks that each rubric was loaded with, so that it can be saved under the same names."""


class _NamedJudge(Judge):
    """A judge that reports a missing extra only when it is asked, so that any file loads."""

    def _require_extra(self) -> None:
        return


def load_rubric(
    path: str | PathLike[str],
    *,
    checks: Mapping[str, Check] | None = None,
    judge: JudgeFunction | str | None = None,
    output_type: Any = None,
    max_bytes: int = _MAX_BYTES,
    max_depth: int = _MAX_DEPTH,
) -> Rubric:
    """Read a YAML or JSON rubric file. Nothing that it names is imported, run or contacted.

    Args:
        path: The file.
        checks: Your own checks, by the names that the file uses for them.
        judge: A judge or a model's name, to use in place of the file's.
        output_type: As for `Rubric`.
        max_bytes: The largest file to read, with its aliases expanded.
        max_depth: The deepest nesting to read.

    Returns:
        The rubric, without the file's policy.

    Raises:
        RubricError: With the file, the line and the remedy.
    """
    root = _read(Path(path), Limits(max_bytes, max_depth))
    return build(root, Path(path).parent, checks or {}, judge, output_type)[0]


def load_gate(
    path: str | PathLike[str],
    *,
    checks: Mapping[str, Check] | None = None,
    judge: JudgeFunction | str | None = None,
    store: DecisionStore | None = None,
    output_type: Any = None,
    max_bytes: int = _MAX_BYTES,
    max_depth: int = _MAX_DEPTH,
    **options: Any,
) -> Gate:
    """Read a rubric file and its policy.

    Args:
        path: The file.
        checks: Your own checks, by the names that the file uses for them.
        judge: A judge or a model's name, to use in place of the file's.
        store: Keeps the gate's decisions and tickets.
        output_type: As for `Rubric`.
        max_bytes: The largest file to read, with its aliases expanded.
        max_depth: The deepest nesting to read.
        **options: Arguments of `Gate`, which override the file's.

    Returns:
        The gate.

    Raises:
        RubricError: The file has a mistake or no policy. The message gives the line and the remedy.
    """
    root = _read(Path(path), Limits(max_bytes, max_depth))
    rubric, in_file = build(root, Path(path).parent, checks or {}, judge, output_type)
    if "policy" not in in_file | options:
        raise RubricError(
            f"{path} has no policy; add one such as `policy: {{0.8: accept, 0: reject}}`"
        )
    try:
        return Gate(rubric, store=store, **in_file | options)
    except RubricError as error:
        raise RubricError(f"{path}: {error}") from None


def load_as_written(
    path: str | PathLike[str], *, checks: Mapping[str, Check] | None = None, output_type: Any = None
) -> Rubric | Gate:
    """Load a gate with only the file's routing, or the rubric if it has no policy or judge."""
    root = _read(Path(path), Limits(_MAX_BYTES, _MAX_DEPTH))
    rubric, in_file = build(root, Path(path).parent, checks or {}, None, output_type)
    is_judged = any(map(needs_judge, rubric.criteria))
    if "policy" not in in_file or (is_judged and rubric.judge is None):
        return rubric
    return Gate(rubric, **{name: in_file[name] for name in _ROUTING if name in in_file})


def _read(path: Path, limits: Limits) -> Node:
    with path.open("rb") as file:
        return parse(file.read(limits.max_bytes + 1), str(path), limits)


def build(
    root: Node,
    folder: Path,
    checks: Mapping[str, Check],
    judge: JudgeFunction | str | None,
    output_type: Any = None,
) -> tuple[Rubric, dict[str, Any]]:
    """The rubric, and the keyword arguments of its gate."""
    if not isinstance(checks, Mapping):
        raise RubricError('checks maps names to functions, as in checks={"polite": is_polite}')
    top = _top_level(root)
    scale = _scale(top["scale"]) if "scale" in top else None
    listed = top["criteria"].entries("criteria by name, such as `brief: {weight: 1, check: ...}`")
    criteria = [_criterion(name, node, scale, checks) for name, node in listed.items()]
    options = _rubric_options(top, folder)
    if judge is not None:
        options["judge"] = Judge(judge) if isinstance(judge, str) else judge
    with top["criteria"].place.in_errors():
        try:
            rubric = Rubric(criteria, output_type=output_type, **options)
        except WeightSumError as error:
            message = str(error).replace("pass normalize=True", "write `normalize: true`")
            raise WeightSumError(message) from None
    CUSTOM_CHECKS[rubric] = dict(checks)
    return rubric, _gate_options(top, rubric)


def _top_level(root: Node) -> dict[str, Node]:
    top = root.entries("a mapping with the key `criteria`")
    loose = [key for key, node in top.items() if _looks_like_criterion(key, node)]
    if loose and not (top.keys() - loose) & set(_schema.TOP_LEVEL):
        return {"criteria": root}
    if loose:
        top[loose[0]].place.fail(f"unknown key {loose[0]!r}; indent it under `criteria`")
    if "store" in top:
        top["store"].place.fail(
            "a file names no store; pass store=Store(...) to load_gate, or --store to a command"
        )
    require_known(top, _schema.TOP_LEVEL)
    if "criteria" not in top:
        root.place.fail("the key `criteria` is missing; a rubric with none would pass everything")
    return top


def _looks_like_criterion(key: str, node: Node) -> bool:
    if key in ("criteria", "policy", "on_fail") or not isinstance(node.content, dict):
        return False
    return any(k in ("weight", "check") or re.match(_schema.LEVEL, k) for k in node.content)


def _rubric_options(top: Mapping[str, Node], folder: Path) -> dict[str, Any]:
    options = _schema.read_keys(top, _schema.RUBRIC)
    if "agent" in top:
        if "name" in top:
            top["name"].place.fail("`agent` and `name` mean the same; keep one")
        options["name"] = top["agent"].read(str)
    if "calibration_set" in options:
        options["calibration_set"] = (folder / options["calibration_set"]).absolute()
    if "judge" in top:
        options["judge"] = _judge(top["judge"])
    return options


def _judge(node: Node) -> Judge:
    entries = node.content if isinstance(node.content, dict) else {"model": node}
    require_known(entries, _schema.JUDGE)
    if "model" not in entries:
        node.place.fail("the judge needs a `model`, such as openai:gpt-6.1-sol")
    options = _schema.read_keys(entries, _schema.JUDGE)
    with node.place.in_errors():
        return _NamedJudge(**options)


def _scale(node: Node) -> tuple[int, int]:
    ends = re.match(_schema.SCALE, node.content) if isinstance(node.content, str) else None
    if not ends or int(ends[1]) >= int(ends[2]):
        node.place.fail(f"expected the lowest and highest level, such as 1-5, not {node.shown()}")
    return int(ends[1]), int(ends[2])


def _criterion(
    name: str, node: Node, scale: tuple[int, int] | None, checks: Mapping[str, Check]
) -> Criterion:
    entries = node.entries("a mapping with `weight`, and a `check` or anchors")
    anchors = {key: entry for key, entry in entries.items() if re.match(_schema.LEVEL, key)}
    others = {key: entry for key, entry in entries.items() if key not in anchors}
    require_known(others, [*_schema.CRITERION, "check"])
    if "weight" not in entries:
        node.place.fail("the key `weight` is missing; write `weight: 0` to only observe or veto")
    if bool(anchors) == ("check" in entries):
        node.place.fail('write either a `check`, or anchors such as `1: "Wrong."`, `5: "Right."`')
    check = _anchored(node, anchors, scale) if anchors else _read_check(entries["check"], checks)
    options = _schema.read_keys(entries, _schema.CRITERION)
    with node.place.in_errors():
        return Criterion(name, check=check, **options)


def _anchored(node: Node, entries: Mapping[str, Node], scale: tuple[int, int] | None) -> Anchored:
    anchors: dict[int, str] = {}
    for key, entry in entries.items():
        level = int(key)
        if level in anchors:
            entry.place.fail(f"level {level} is repeated; keep one")
        if scale and not scale[0] <= level <= scale[1]:
            entry.place.fail(
                f"anchor {level} is off the scale {scale[0]}-{scale[1]}; change it or `scale`"
            )
        anchors[level] = entry.read(str)
    for end in scale or ():
        # Otherwise the criterion would be scored on a shorter scale than the one people rate on.
        if end not in anchors:
            node.place.fail(
                f"the scale ends at {end}, which has no anchor; add one or drop `scale`"
            )
    with node.place.in_errors():
        return Anchored(anchors)


def _read_check(node: Node, own: Mapping[str, Check]) -> Check:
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
    arguments = {} if given is None else _by_parameter(name, given, signature)
    rest, keywords = [], {}
    for parameter in signature.parameters.values():
        if parameter.name not in arguments:
            if parameter.required:
                node.place.fail(f"{name} needs `{parameter.name}`, as in {{{name}: ...}}")
        elif parameter.variadic:
            rest = _checks(arguments[parameter.name], own)
        else:
            keywords[parameter.name] = _argument(arguments[parameter.name], parameter, own)
    with node.place.in_errors():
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
    return name, None if given.is_empty else given


def _by_parameter(name: str, given: Node, signature: Signature) -> Mapping[str, Node]:
    parameters, main = signature
    if not parameters:
        given.place.fail(f"{name} takes no arguments; write just `{name}`")
    if main is not None and _stands_alone(given, main, parameters):
        return {main.name: given}
    written = given.entries(f"arguments by name ({', '.join(parameters)})")
    entries = {spelt_as(key, parameters): entry for key, entry in written.items()}
    require_known(entries, parameters, "argument")
    return entries


def _stands_alone(given: Node, main: Parameter, parameters: Mapping[str, Parameter]) -> bool:
    """Whether `given` is the main argument itself, rather than arguments by name."""
    if not isinstance(given.content, dict) or _is_ref(given):
        return True
    if main.kind is None or (main.takes_mapping and len(parameters) == 1):
        return main.name not in given.content
    # Taken for part of a JSON Schema, a misspelt argument would be ignored and check nothing.
    keys = (key for key in given.content if not key.startswith("$"))
    named = any(difflib.get_close_matches(key, parameters, cutoff=0.8) for key in keys)
    return main.takes_mapping and not named


def _is_ref(node: Node) -> bool:
    return isinstance(node.content, dict) and list(node.content) == ["ref"]


def _argument(node: Node, parameter: Parameter, own: Mapping[str, Check]) -> Any:
    if parameter.kind is None:
        return _read_check(node, own)
    node.refuse_bare_commas(parameter.kind)
    value = node.read(parameter.kind)
    if isinstance(node.content, list):
        return list(map(_or_ref, node.content, value))
    return _or_ref(node, value)


def _or_ref(node: Node, value: Any) -> Any:
    if not _is_ref(node):
        return value
    key = node.entries("a ref")["ref"].read(str)
    with node.place.in_errors():
        return Ref(key)


def _checks(node: Node, own: Mapping[str, Check]) -> list[Check]:
    if not isinstance(node.content, list):
        node.place.fail(f"expected a list of checks, not {node.shown()}")
    return [_read_check(item, own) for item in node.content]


_ACTION_NAMES = (*BARE_ACTIONS, "fallback")


def _gate_options(top: Mapping[str, Node], rubric: Rubric) -> dict[str, Any]:
    """The keyword arguments of `Gate` that the file states."""
    options = _schema.read_keys(top, _schema.GATE)
    if "gate_name" in options:
        options["name"] = options.pop("gate_name")
    if "audit" in options:
        with top["audit"].place.in_errors():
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
        if key.lower() in _ACTION_NAMES:
            written = entry.data()
            example = written if is_number(written) else 0.8
            entry.place.fail(f"the score comes before its action; write `{example}: {key}`")
        with entry.place.in_errors():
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
        with entry.place.in_errors():
            Router(rubric, {0: Reject()}, {name: on_fail[name]}, Reject())
    return on_fail


def _action(node: Node) -> Action:
    if isinstance(node.content, str):
        return _bare_action(node, node.content.lower())
    entries = node.entries("an action, such as accept or {retry: 2}")
    if "retry" in entries:
        return _retry(node, entries)
    require_known(entries, _ACTION_NAMES, "action")
    if len(entries) != 1:
        node.place.fail("write exactly one action; to chain two, write {retry: 2, then: escalate}")
    [(name, argument)] = entries.items()
    if name == "fallback":
        if argument.is_blank:
            return _bare_action(argument, name)
        return Fallback(argument.read(Any))
    if argument.is_empty:
        return BARE_ACTIONS[name]
    if name != "escalate":
        argument.place.fail(f"{name} takes no value; write just `{name}`")
    settings = argument.entries("settings, as in {escalate: {timeout: 30}}")
    require_known(settings, _schema.ESCALATE)
    options = _schema.read_keys(settings, _schema.ESCALATE)
    with argument.place.in_errors():
        return Escalate(**options)


def _bare_action(node: Node, name: str) -> Action:
    if name == "fallback":
        node.place.fail('a fallback needs its value, as in {fallback: "We will be in touch."}')
    if name not in BARE_ACTIONS:
        node.place.fail(f"unknown action {node.shown()}; {suggest(name, _ACTION_NAMES)}")
    return BARE_ACTIONS[name]


def _retry(node: Node, entries: Mapping[str, Node]) -> Retry:
    require_known(entries, ["retry", "then", *_schema.RETRY])
    retries, options = entries["retry"].read(int), _schema.read_keys(entries, _schema.RETRY)
    if "then" in entries:
        options["then"] = _action(entries["then"])
    with node.place.in_errors():
        return Retry(retries, **options)
