"""Checks of what an agent did, read from the context key `tool_calls`."""

from collections.abc import Mapping
from typing import Any

from .._base import counted, pick
from .._scoring import Check, Outcome, Unscorable
from ._catalogue import Ref, as_bounds, as_text, factory, look_up, quoted
from ._size import outside

# Ours and LangChain's, pydantic-ai's, OpenAI's.
_NAME_PATHS = ("name", "tool_name", "function.name")


@factory
def called_tool(name: str | Ref) -> Check:
    """The agent called this tool.

    Args:
        name: The tool's name.

    Raises:
        RubricError: An argument is not valid.
    """
    tool = as_text("name", name)
    uncalled = Outcome(False, f"call the tool {quoted([tool])} before answering")
    return lambda output, context: tool in _tools_called(context) or uncalled


@factory
def tool_call_count(
    name: str | Ref | None = None, *, min: int | Ref | None = None, max: int | Ref | None = None
) -> Check:
    """The number of tool calls, or of calls to the named tool, is within these limits.

    Args:
        name: The tool whose calls are counted; all tools by default.
        min: The lowest that passes; no lower limit by default.
        max: The highest that passes; no upper limit by default.

    Raises:
        RubricError: No limit is given, or an argument is not valid.
    """
    low, high = as_bounds(min, max)
    tool = None if name is None else as_text("name", name)
    target = "" if tool is None else f" to {quoted([tool])}"

    def check(output: object, context: Mapping[str, Any]) -> bool | Outcome:
        called = _tools_called(context)
        count = len(called) if tool is None else called.count(tool)
        return low <= count <= high or outside(counted(count, "tool call") + target, low, high)

    return check


def _tools_called(context: Mapping[str, Any]) -> list[str]:
    calls = look_up(context, "tool_calls")
    if not isinstance(calls, list | tuple):
        raise Unscorable(f"tool_calls in the context must be a list, not {type(calls).__name__}")
    return [call if isinstance(call, str) else _name_of(call) for call in calls]


def _name_of(call: object) -> str:
    for path in _NAME_PATHS:
        try:
            return str(pick(call, path))
        except LookupError:
            continue
    raise Unscorable('a tool call in the context has no name; give each as {"name": ...}')
