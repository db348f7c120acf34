"""The context that checks read, and the errors that stop a criterion from being scored."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NoReturn

from .._base import RubricError
from .._conversation import Entries, Instructions, Results


class WeightSumError(RubricError):
    """A rubric's weights do not sum to 1."""


class Unscorable(Exception):
    """Why a criterion could not be scored, in words that quote no output and so may be logged."""


class MissingContext(Unscorable, KeyError):
    """A check asked for a key that the context lacks."""

    def __str__(self) -> str:
        return (
            f"the context has no key {self.args[0]!r}; "
            "pass it as an argument, in the context, or as a field of the data row"
        )


def is_control_flow(error: BaseException) -> bool:
    """Whether `error` is how LangGraph pauses or redirects a run."""
    return any(kind.__name__ == "GraphBubbleUp" for kind in type(error).__mro__)


class Context(dict[str, Any]):
    """A call's context. A missing key says so, which a bare `KeyError` does not."""

    __slots__ = ()

    def __missing__(self, key: str) -> NoReturn:
        raise MissingContext(key)


class FinishReason(str):
    """The standard `finish_reason`. The type tells it from a user's key of that name."""

    __slots__ = ()


class StageName(str):
    """The standard `stage` of a context. The type tells it from a user's key of that name."""

    __slots__ = ()


class StageContext(Context):
    """The context at a stage other than `output`.

    The stage and the tool are attributes too, since a tool's own argument may have either name.
    """

    __slots__ = ("stage", "tool")

    def __init__(self, context: Mapping[str, Any], stage: str, tool: str | None) -> None:
        super().__init__(context)
        self.setdefault("stage", StageName(stage))
        self.stage, self.tool = stage, tool


def tool_of(context: Mapping[str, Any]) -> str | None:
    """The name of the tool whose call or result is being scored."""
    tool = context.tool if isinstance(context, StageContext) else context.get("tool")
    return None if tool is None else str(tool)


def stage_of(context: Mapping[str, Any]) -> str:
    """The stage being scored. A data row that names a `tool` and no stage is a tool call."""
    if isinstance(context, StageContext):
        return context.stage
    if (stage := context.get("stage")) in ("output", "input", "tool_call", "tool_result"):
        return str(stage)
    return "output" if context.get("tool") is None else "tool_call"


def as_context(context: Mapping[str, Any] | None) -> Context:
    """A copy of a user's or a ticket's context. Raises `TypeError` for what is no mapping."""
    if context is None:
        return Context()
    if not isinstance(context, Mapping):
        raise TypeError(
            f"context must be a mapping of names to values, not {type(context).__name__}; "
            'write {"name": value}'
        )
    copy = Context(context)
    if "tool_history" in copy and "results" not in copy:
        with suppress(KeyError, TypeError):  # The key is the user's own, and has another shape.
            copy.update(_derived_keys(copy) | copy)
    return copy


DERIVED_KEYS = ("instructions", "user_messages", "results")
"""The standard keys that a ticket leaves out, since `messages` and `tool_history` hold them."""


def _derived_keys(kept: Mapping[str, Any]) -> dict[str, Any]:
    results = Results()
    for call in kept["tool_history"]:
        if call["status"] == "ran":
            results.setdefault(call["name"], []).append(call["result"])
    said = [(message["role"], message["content"]) for message in kept["messages"]]
    return {
        "instructions": Instructions("\n\n".join(text for role, text in said if role == "system")),
        "user_messages": Entries(text for role, text in said if role == "user"),
        "results": results,
    }
