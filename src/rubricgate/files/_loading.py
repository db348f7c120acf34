"""A rubric file to a `Rubric` or a `Gate`."""

import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from .._base import RubricError
from .._gating import DecisionStore, Gate
from .._scoring import Anchored, Check, Criterion, JudgeFunction, Rubric, WeightSumError
from ..judge import Judge
from . import _keys
from ._checks import read_check
from ._nodes import Node, require_known
from ._parsing import Limits, parse
from ._policies import read_gate_options

_MAX_BYTES = 1_000_000
_MAX_DEPTH = 50
_ROUTING = ("policy", "on_fail", "on_error", "stage", "tools")

HANDED_IN: WeakKeyDictionary[Rubric, Mapping[str, Check]] = WeakKeyDictionary()
"""The checks that each rubric was loaded with, so that it can be saved under the same names."""


class _NamedJudge(Judge):
    """A file must load without the extra that its judge needs. Scoring reports the lack."""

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
    rubric, stated = build(root, Path(path).parent, checks or {}, judge, output_type)
    if "policy" not in stated | options:
        raise RubricError(
            f"{path} has no policy; add one such as `policy: {{0.8: accept, 0: reject}}`"
        )
    try:
        return Gate(rubric, store=store, **stated | options)
    except RubricError as error:
        raise RubricError(f"{path}: {error}") from None


def load_as_written(
    path: str | PathLike[str], *, checks: Mapping[str, Check] | None = None, output_type: Any = None
) -> Rubric | Gate:
    """For offline work: a gate with the file's routing, or the rubric if it has none that runs."""
    root = _read(Path(path), Limits(_MAX_BYTES, _MAX_DEPTH))
    rubric, stated = build(root, Path(path).parent, checks or {}, None, output_type)
    is_judged = any(isinstance(criterion.check, Anchored) for criterion in rubric.criteria)
    if "policy" not in stated or (is_judged and rubric.judge is None):
        return rubric
    return Gate(rubric, **{name: stated[name] for name in _ROUTING if name in stated})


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
    with top["criteria"].place.blamed():
        try:
            rubric = Rubric(criteria, output_type=output_type, **options)
        except WeightSumError as error:
            in_file = str(error).replace("pass normalize=True", "write `normalize: true`")
            raise WeightSumError(in_file) from None
    HANDED_IN[rubric] = dict(checks)
    return rubric, read_gate_options(top, rubric)


def _top_level(root: Node) -> dict[str, Node]:
    top = root.entries("a mapping with the key `criteria`")
    loose = [key for key, node in top.items() if _looks_like_criterion(key, node)]
    if loose and not (top.keys() - loose) & set(_keys.TOP_LEVEL):
        return {"criteria": root}
    if loose:
        top[loose[0]].place.fail(f"unknown key {loose[0]!r}; indent it under `criteria`")
    if "store" in top:
        top["store"].place.fail(
            "a file names no store; pass store=Store(...) to load_gate, or --store to a command"
        )
    require_known(top, _keys.TOP_LEVEL)
    if "criteria" not in top:
        root.place.fail("the key `criteria` is missing; a rubric with none would pass everything")
    return top


def _looks_like_criterion(key: str, node: Node) -> bool:
    if key in ("criteria", "policy", "on_fail") or not isinstance(node.content, dict):
        return False
    return any(k in ("weight", "check") or re.match(_keys.LEVEL, k) for k in node.content)


def _rubric_options(top: Mapping[str, Node], folder: Path) -> dict[str, Any]:
    options = _keys.read_keys(top, _keys.RUBRIC)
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
    require_known(entries, _keys.JUDGE)
    if "model" not in entries:
        node.place.fail("the judge needs a `model`, such as openai:gpt-6.1-sol")
    options = _keys.read_keys(entries, _keys.JUDGE)
    with node.place.blamed():
        return _NamedJudge(**options)


def _scale(node: Node) -> tuple[int, int]:
    ends = re.match(_keys.SCALE, node.content) if isinstance(node.content, str) else None
    if not ends or int(ends[1]) >= int(ends[2]):
        node.place.fail(f"expected the lowest and highest level, such as 1-5, not {node.shown()}")
    return int(ends[1]), int(ends[2])


def _criterion(
    name: str, node: Node, scale: tuple[int, int] | None, checks: Mapping[str, Check]
) -> Criterion:
    entries = node.entries("a mapping with `weight`, and a `check` or anchors")
    anchors = {key: entry for key, entry in entries.items() if re.match(_keys.LEVEL, key)}
    others = {key: entry for key, entry in entries.items() if key not in anchors}
    require_known(others, [*_keys.CRITERION, "check"])
    if "weight" not in entries:
        node.place.fail("the key `weight` is missing; write `weight: 0` to only observe or veto")
    if bool(anchors) == ("check" in entries):
        node.place.fail('write either a `check`, or anchors such as `1: "Wrong."`, `5: "Right."`')
    check = _anchored(node, anchors, scale) if anchors else read_check(entries["check"], checks)
    options = _keys.read_keys(entries, _keys.CRITERION)
    with node.place.blamed():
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
    with node.place.blamed():
        return Anchored(anchors)
