"""Writes a rubric file, once it is known to load back as the same thing."""

import io
import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import RoundTripRepresenter

from .._base import RubricError
from .._gating import Gate, Reject
from .._scoring import Check, Rubric
from ._loading import HANDED_IN, build
from ._nodes import needs_quotes
from ._parsing import Limits, parse
from ._statements import is_nameable, state_gate, state_rubric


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
    own = {**HANDED_IN.get(rubric, {}), **(checks or {})}
    stated = state_rubric(rubric, path.parent, own) | (state_gate(gate) if gate else {})
    source = _json(stated) if path.suffix.lower() == ".json" else _yaml(stated)
    _require_same(source, path, rubric, gate, own)
    _replace(path.resolve(), source)


def _json(stated: Mapping[str, Any]) -> bytes:
    text = json.dumps(stated, indent=2, ensure_ascii=False)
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


def _yaml(stated: Mapping[str, Any]) -> bytes:
    yaml, stream = YAML(), io.BytesIO()
    yaml.Representer = _Representer
    yaml.width = 2**31  # Folded lines make noisy diffs.
    yaml.dump(stated, stream)
    return stream.getvalue()


def _require_same(
    source: bytes, path: Path, rubric: Rubric, gate: Gate | None, own: Mapping[str, Check]
) -> None:
    root = parse(source, f"{path} (not saved)", Limits(len(source), 200))
    judge = None if is_nameable(rubric.judge) else rubric.judge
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
    """All or nothing: a full disk or a crash leaves the old file whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(source)
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)
