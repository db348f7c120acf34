"""Writes a rubric file: a first one from a template, or one that loads back as a given rubric."""

import inspect
import io
import json
import os
import shutil
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from contextlib import suppress
from enum import Enum
from importlib.resources import files
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.representer import RoundTripRepresenter

from .._base.errors import RubricError, suggest
from .._gating.gate import Gate
from .._gating.policy import Action, Escalate, Fallback, Reject, Retry, name_of
from .._scoring.criterion import Anchored, Check, Criterion
from .._scoring.rubric import Rubric
from ..checks import Ref
from ..checks._factory import BuiltIn
from ..judge import Judge
from . import _schema
from ._loading import CUSTOM_CHECKS, build
from ._parsing import Limits, needs_quotes, parse
from ._schema import signature_of


def save_rubric(
    rubric: Rubric | Gate, path: str | PathLike[str], *, checks: Mapping[str, Check] | None = None
) -> None:
    """Write a rubric, or a gate's rubric and policy: as JSON to a `.json` path, else as YAML.

    What `load_rubric` and `load_gate` take as arguments is left out: a store, hooks, `extract`,
    `output_type`, and a judge other than a `Judge` of named models.

    Args:
        rubric: The `Rubric` or `Gate` to write.
        path: The file, which is replaced if it exists.
        checks: Names for your own checks. Those that a rubric was loaded with are remembered.

    Raises:
        RubricError: If a file cannot hold it. An existing file is then left as it was.
    """
    gate = rubric if isinstance(rubric, Gate) else None
    rubric = rubric.rubric if isinstance(rubric, Gate) else rubric
    if not isinstance(rubric, Rubric):
        raise TypeError(f"save_rubric takes a Rubric or a Gate first, not {type(rubric).__name__}")
    path = Path(path)
    own = {**CUSTOM_CHECKS.get(rubric, {}), **(checks or {})}
    data = _rubric_data(rubric, path.parent, own) | (_gate_data(gate) if gate else {})
    source = _json(data) if path.suffix.lower() == ".json" else _yaml(data)
    _require_same(source, path, rubric, gate, own)
    _replace(path.resolve(), source)


def _json(data: Mapping[str, Any]) -> bytes:
    text = json.dumps(data, indent=2, ensure_ascii=False)
    # JSON allows raw control characters above U+007E, but the YAML parser that reads it does not.
    visible = (c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)
    return "".join([*visible, "\n"]).encode()


class _Representer(RoundTripRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: Any) -> Any:
        style = '"' if needs_quotes(data) else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style=style)


_Representer.add_representer(str, _Representer.represent_str)


def _yaml(data: Mapping[str, Any]) -> bytes:
    yaml, stream = YAML(), io.BytesIO()
    yaml.Representer = _Representer
    yaml.width = 2**31  # Folded lines make noisy diffs.
    yaml.dump(data, stream)
    return stream.getvalue()


def _require_same(
    source: bytes, path: Path, rubric: Rubric, gate: Gate | None, own: Mapping[str, Check]
) -> None:
    root = parse(source, f"{path} (not saved)", Limits(len(source), 200))
    judge = None if _is_named_judge(rubric.judge) else rubric.judge
    loaded, options = build(root, path.parent, own, judge)
    routing = (options.get("policy"), options.get("on_fail", {}), options.get("on_error", Reject()))
    if loaded.fingerprint != rubric.fingerprint or (
        gate and routing != (gate.policy, gate.on_fail, gate.on_error)
    ):
        raise RubricError(
            f"{path} was not saved, since it would load as something else; in arguments and "
            "fallbacks use only text, finite numbers, lists, and mappings whose keys are text"
        )


def _replace(path: Path, source: bytes) -> None:
    """Replace the file atomically, so that a full disk or a crash leaves the old one intact."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(source)
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)


def save_reweighted(
    old: Rubric, new: Rubric | Gate, path: Path, source: str | PathLike[str] | None
) -> None:
    """Save `new`, which differs from `old` in weights and version alone.

    With `source`, the file that `old` came from, the result is a copy of that file, so that its
    comments and its gate's settings stay.
    """
    checks = CUSTOM_CHECKS.get(old, {})
    if source is None:
        save_rubric(new, path, checks=checks)
        return
    rubric = new.rubric if isinstance(new, Gate) else new
    yaml, stream = YAML(), io.BytesIO()
    yaml.preserve_quotes, yaml.width = True, 2**31
    document = _reweighted(yaml.load(Path(source).read_bytes()), rubric)
    if rubric.calibration_set and Path(source).resolve().parent != path.resolve().parent:
        document["calibration_set"] = os.path.relpath(rubric.calibration_set, path.parent)
    yaml.dump(document, stream)
    text = _json(document) if path.suffix.lower() == ".json" else stream.getvalue()
    root = parse(text, f"{path} (not saved)", Limits(len(text), 200))
    loaded, _ = build(root, path.parent, checks, rubric.judge, rubric.output_type)
    if loaded.fingerprint != rubric.fingerprint:
        raise RubricError(f"{path} was not saved, since {source} is not the file of this rubric")
    _replace(path.resolve(), text)


def _reweighted(document: Any, rubric: Rubric) -> MutableMapping[str, Any]:
    if "criteria" not in document:  # The short form, which has no place for a version.
        document = CommentedMap(criteria=document)
    weights = {criterion.name: criterion.weight for criterion in rubric.criteria}
    criteria, seen = document["criteria"], set()
    for name, entry in list(criteria.items()):
        if id(entry) in seen:  # An alias of another criterion, which gets another weight.
            criteria[name] = CommentedMap(entry)
        seen.add(id(entry))
        criteria[name]["weight"] = weights.get(str(name))
    if "version" in document:
        document["version"] = rubric.version
    else:
        document.insert(list(document).index("criteria"), "version", rubric.version)
    result: MutableMapping[str, Any] = document
    return result


def _rubric_data(rubric: Rubric, folder: Path, own: Mapping[str, Check]) -> dict[str, Any]:
    data = {"name": rubric.name, "version": rubric.version}
    data |= _changed(rubric, Rubric, _schema.RUBRIC)
    if rubric.calibration_set is not None:
        data["calibration_set"] = Path(os.path.relpath(rubric.calibration_set, folder)).as_posix()
    scales = [c.check for c in rubric.criteria if isinstance(c.check, Anchored)]
    if len(ends := {f"{scale.lowest}-{scale.highest}" for scale in scales}) == 1:
        data["scale"] = ends.pop()
    if _is_named_judge(rubric.judge):
        judge = _changed(rubric.judge, Judge, _schema.JUDGE)
        data["judge"] = _plain(judge if len(judge) > 1 else judge["model"], "the judge")
    return data | {"criteria": {c.name: _criterion(c, own) for c in rubric.criteria}}


def _gate_data(gate: Gate) -> dict[str, Any]:
    data: dict[str, Any] = {
        "policy": {floor: _action(action) for floor, action in gate.policy.items()}
    }
    if gate.on_fail:
        data["on_fail"] = {name: _action(action) for name, action in gate.on_fail.items()}
    if gate.on_error != Reject():
        data["on_error"] = _action(gate.on_error)
    if gate.name != gate.rubric.name:
        data["gate_name"] = gate.name
    options = _changed(gate, Gate, [name for name in _schema.GATE if name != "gate_name"])
    return data | {name: _plain(value, name) for name, value in options.items()}


def _is_named_judge(judge: object) -> bool:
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
    changed = _changed(criterion, Criterion, _schema.CRITERION)
    data: dict[Any, Any] = _plain(changed, f"criterion {criterion.name!r}")
    if isinstance(criterion.check, Anchored):
        return data | dict(criterion.check.anchors)
    return data | {"check": _check(criterion.check, own, f"criterion {criterion.name!r}")}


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
        data = {"retry": action.retries, **_changed(action, Retry, _schema.RETRY)}
        return data if action.then == Reject() else data | {"then": _action(action.then)}
    if isinstance(action, Fallback):
        _refuse_code(action.using, "Fallback(using=)")
        return {"fallback": _plain(action.value, "a fallback")}
    if isinstance(action, Escalate):
        _refuse_code(action.to, "Escalate(to=)")
        if settings := _changed(action, Escalate, _schema.ESCALATE):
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


TEMPLATES = ("starter", "rag", "support", "tools", "agent")


def init(path: str | PathLike[str] = "rubric.yaml", *, template: str = "starter") -> Path:
    """Write a rubric file that works as it stands.

    Args:
        path: Where to write it. It must end in `.yaml` or `.yml`.
        template: `"starter"` for any text, `"rag"` for answers from retrieved sources (it needs the
            `local` extra), `"support"` for replies to customers, or `"tools"` for tool calls.
            `"agent"` writes two gates, `answers.yaml` and `tools.yaml`. For it, `path` may be a
            folder, and a file name such as `shop.yaml` gives `shop-answers.yaml` and so on.

    Returns:
        The path of the file, or for `"agent"` of the folder.

    Raises:
        ValueError: The template is unknown, or the path is not that of a YAML file.
        FileExistsError: A file exists. None is ever overwritten.
    """
    written = write_template(Path(path), template)
    return written[0].parent if template == "agent" else written[0]


def write_template(path: Path, template: str) -> list[Path]:
    """As `init`, and returns the path of each file."""
    if template not in TEMPLATES:
        raise ValueError(f"there is no template {template!r}; {suggest(template, TEMPLATES)}")
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    if template == "agent":
        folder = path.parent if is_yaml else path
        prefix = f"{path.stem}-" if is_yaml and path.name != "rubric.yaml" else ""
        targets = {f"agent-{n}": folder / f"{prefix}{n}.yaml" for n in ("answers", "tools")}
        folder.mkdir(parents=True, exist_ok=True)
    elif is_yaml:
        targets = {template: path}
    else:
        raise ValueError("the templates are YAML; name a file such as rubric.yaml")
    for target in targets.values():
        if target.exists():
            raise FileExistsError(f"{target} exists already; name another file")
    for name, target in targets.items():
        text = files(__package__).joinpath("_templates", f"{name}.yaml").read_text("utf-8")
        with target.open("x", encoding="utf-8") as file:
            file.write(text)
    return list(targets.values())
