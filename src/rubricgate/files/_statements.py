"""A rubric or a gate as the plain data of its file. Defaults are left unsaid."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from pathlib import Path
from typing import Any

from .._base import RubricError
from .._gating import Action, Escalate, Fallback, Gate, Reject, Retry, name_of
from .._scoring import Anchored, Check, Criterion, Rubric
from ..checks import Ref
from ..checks._internal import BuiltIn
from ..judge import Judge
from . import _keys
from ._signatures import signature_of


def state_rubric(rubric: Rubric, folder: Path, own: Mapping[str, Check]) -> dict[str, Any]:
    stated = {"name": rubric.name, "version": rubric.version}
    stated |= _changed(rubric, Rubric, _keys.RUBRIC)
    if rubric.calibration_set is not None:
        stated["calibration_set"] = Path(os.path.relpath(rubric.calibration_set, folder)).as_posix()
    scales = [c.check for c in rubric.criteria if isinstance(c.check, Anchored)]
    if len(ends := {f"{scale.lowest}-{scale.highest}" for scale in scales}) == 1:
        stated["scale"] = ends.pop()
    if is_nameable(rubric.judge):
        judge = _changed(rubric.judge, Judge, _keys.JUDGE)
        stated["judge"] = _plain(judge if len(judge) > 1 else judge["model"], "the judge")
    return stated | {"criteria": {c.name: _criterion(c, own) for c in rubric.criteria}}


def state_gate(gate: Gate) -> dict[str, Any]:
    stated: dict[str, Any] = {
        "policy": {floor: _action(action) for floor, action in gate.policy.items()}
    }
    if gate.on_fail:
        stated["on_fail"] = {name: _action(action) for name, action in gate.on_fail.items()}
    if gate.on_error != Reject():
        stated["on_error"] = _action(gate.on_error)
    if gate.name != gate.rubric.name:
        stated["gate_name"] = gate.name
    options = _changed(gate, Gate, [name for name in _keys.GATE if name != "gate_name"])
    return stated | {name: _plain(value, name) for name, value in options.items()}


def is_nameable(judge: object) -> bool:
    if not isinstance(judge, Judge):
        return False
    models = judge.model if isinstance(judge.model, list | tuple) else [judge.model]
    return all(isinstance(model, str) for model in models)


def _changed(value: object, maker: Callable[..., Any], names: Iterable[str]) -> dict[str, Any]:
    """Those of the named attributes that differ from the constructor's defaults."""
    parameters = inspect.signature(maker).parameters
    found = {name: getattr(value, name) for name in parameters if name in names}
    return {name: part for name, part in found.items() if part != parameters[name].default}


def _criterion(criterion: Criterion, own: Mapping[str, Check]) -> dict[Any, Any]:
    stated: dict[Any, Any] = _changed(criterion, Criterion, _keys.CRITERION)
    if isinstance(criterion.check, Anchored):
        return stated | dict(criterion.check.anchors)
    return stated | {"check": _check(criterion.check, own, f"criterion {criterion.name!r}")}


def _check(check: Any, own: Mapping[str, Check], where: str) -> Any:
    for name, candidate in own.items():
        if candidate == check:
            return name
    if not isinstance(check, BuiltIn):
        raise RubricError(
            f"{where} holds a Python function, which a file can only name; "
            'pass checks={"a_name": the_check} when you save it and when you load it'
        )
    parameters, main = signature_of(check.name)
    arguments = {
        key: _plain(value, where) if parameters[key].kind else _nested(value, own, where)
        for key, value in check.arguments.items()
    }
    if main and list(arguments) == [main.name]:
        alone = arguments[main.name]
        # Standing alone, a mapping could be read back as arguments by name, and null as none.
        if not isinstance(alone, dict | None) or not main.kind or list(alone or ()) == ["ref"]:
            return {check.name: alone}
    return {check.name: arguments} if arguments else check.name


def _nested(checks: Any, own: Mapping[str, Check], where: str) -> Any:
    if isinstance(checks, list):
        return [_check(check, own, where) for check in checks]
    return _check(checks, own, where)


def _action(action: Action) -> Any:
    if isinstance(action, Retry):
        _refuse_code(action.on or callable(action.wait), "Retry(on=) or a wait strategy")
        stated = {"retry": action.retries, **_changed(action, Retry, _keys.RETRY)}
        return stated if action.then == Reject() else stated | {"then": _action(action.then)}
    if isinstance(action, Fallback):
        _refuse_code(action.using, "Fallback(using=)")
        return {"fallback": _plain(action.value, "a fallback")}
    if isinstance(action, Escalate):
        _refuse_code(action.to, "Escalate(to=)")
        if settings := _changed(action, Escalate, _keys.ESCALATE):
            return {"escalate": _plain(settings, "an escalation")}
    return name_of(action)


def _refuse_code(code: object, what: str) -> None:
    if code:
        raise RubricError(
            f"a file cannot hold the Python function or class in {what}; "
            "save gate.rubric alone, and keep this policy in code"
        )


def _plain(value: Any, where: str) -> Any:
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Ref):
        return {"ref": value.key}
    if isinstance(value, Enum):
        return _plain(value.value, where)
    if isinstance(value, Mapping):
        return {_plain(key, where): _plain(part, where) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part, where) for part in value]
    name = value.__name__ if isinstance(value, type) else type(value).__name__
    raise RubricError(
        f"{where} holds a Python {name}, which a file cannot; use plain data, "
        'or name the whole check with checks={"a_name": the_check}'
    )
