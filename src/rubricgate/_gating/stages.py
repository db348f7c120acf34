"""Validation of `stage=` and `tools=`."""

from collections.abc import Iterable
from typing import cast, get_args

from .._base import RubricError, suggest
from .attempt import Stage


def as_stage(stage: object) -> Stage:
    if stage not in get_args(Stage):
        raise RubricError(f"unknown stage {stage!r}; {suggest(stage, get_args(Stage))}")
    return cast(Stage, stage)


def as_tool_names(tools: object, stage: Stage | None) -> tuple[str, ...] | None:
    if tools is None:
        return None
    if stage not in ("tool_call", "tool_result"):
        raise RubricError('tools= goes with stage="tool_call" or stage="tool_result"')
    is_collection = isinstance(tools, Iterable) and not isinstance(tools, str)
    names = tuple(cast(Iterable[object], tools)) if is_collection else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise RubricError(
            'tools= is a list of one or more names, as in tools=["refund"]; '
            "leave it out to gate every tool"
        )
    return cast(tuple[str, ...], names)
