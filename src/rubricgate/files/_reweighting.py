"""Writes a rubric with new weights and a new version, keeping all else that its file says."""

import io
import os
from collections.abc import MutableMapping
from os import PathLike
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from .._base import RubricError
from .._gating import Gate
from .._scoring import Rubric
from ._loading import HANDED_IN, build
from ._parsing import Limits, parse
from ._saving import _json, _replace, save_rubric


def save_reweighted(
    old: Rubric, new: Rubric | Gate, path: Path, source: str | PathLike[str] | None
) -> None:
    """Save `new`, which differs from `old` in weights and version alone.

    With `source`, the file that `old` came from, the result is a copy of that file, so that its
    comments and its gate's settings stay.
    """
    checks = HANDED_IN.get(old, {})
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
