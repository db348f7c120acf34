"""What a rubric's definition tells about its checks. A store keeps the same definition."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from ..._scoring import Rubric, definition_of

Definition: TypeAlias = Mapping[str, Any]
Scale: TypeAlias = tuple[float, float]

UNIT: Scale = (0, 1)


def leaf_checks(check: Any) -> Iterator[tuple[str | None, Mapping[str, Any]]]:
    """The name and arguments of each check inside a composed one. Your own have no name."""
    if not isinstance(check, Mapping) or "args" not in check:
        yield None, {}
    elif check["check"] == "not_":
        yield from leaf_checks(check["args"]["check"])
    elif check["check"] in ("all_of", "any_of"):
        for inner in check["args"]["checks"]:
            yield from leaf_checks(inner)
    else:
        yield check["check"], check["args"]


def _leaves(rubric: Rubric) -> list[tuple[str | None, Mapping[str, Any]]]:
    criteria = definition_of(rubric)["criteria"]
    return [leaf for criterion in criteria for leaf in leaf_checks(criterion.get("check"))]


def reads_output(rubric: Rubric) -> bool:
    return any(name != "from_context" for name, _ in _leaves(rubric))


def scores_in_context(rubric: Rubric) -> dict[str, float]:
    """The paths that `from_context` reads, each with the top of its scale."""
    found = (args for name, args in _leaves(rubric) if name == "from_context")
    return {args["path"]: max(args.get("scale", UNIT)) for args in found}


def levels_of(criterion: Definition) -> Scale | None:
    """A judged criterion's lowest and highest level."""
    levels = [int(level) for level in criterion.get("anchors", ())]
    return (min(levels), max(levels)) if levels else None


def borrowed_scale(criterion: Definition) -> Scale | None:
    """The scale of a criterion that is a plain `from_context`."""
    check = criterion.get("check")
    if not isinstance(check, Mapping) or check.get("check") != "from_context":
        return None
    worst, best = check["args"].get("scale", UNIT)
    return (worst, best) if worst < best else None
