"""The names of the tools that a gate can guard."""

from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.toolsets import (
    AbstractToolset,
    CombinedToolset,
    FunctionToolset,
    PrefixedToolset,
    RenamedToolset,
    WrapperToolset,
)

from rubricgate import RubricError
from rubricgate.integrations.kit import GateHook


def require_known_tools(hook: GateHook, ctx: RunContext[Any]) -> None:
    """Each name must be a function tool, even a hidden one, or a tool that is on offer now."""
    if hook.tools is None or ctx.tool_manager is None:
        return
    offered = ctx.tool_manager.tool_defs
    for tool in offered:
        if tool.kind == "external" and hook.covers(tool.name):
            raise RubricError(
                f"tools= names {tool.name!r}, which runs outside the agent and reaches no hook; "
                "put @gate.before on the function that runs it"
            )
    names = {tool.name for tool in offered if tool.kind != "output"}
    hook.require_tools(sorted(names | _function_names(ctx.tool_manager.toolset)))


def _function_names(toolset: AbstractToolset[Any]) -> set[str]:
    if isinstance(toolset, FunctionToolset):
        return set(toolset.tools)
    if isinstance(toolset, CombinedToolset):
        return {name for each in toolset.toolsets for name in _function_names(each)}
    if not isinstance(toolset, WrapperToolset):
        return set()
    names = _function_names(toolset.wrapped)
    if isinstance(toolset, PrefixedToolset):
        return {f"{toolset.prefix}_{name}" for name in names}
    if isinstance(toolset, RenamedToolset):
        renamed = {old: new for new, old in toolset.name_map.items()}
        return {renamed.get(name, name) for name in names}
    return names
