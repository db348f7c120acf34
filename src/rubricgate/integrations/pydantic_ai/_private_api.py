"""Every use of a name that pydantic-ai does not make public. Tests pin each."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from operator import attrgetter
from typing import Any

from pydantic_ai import RunContext, _output
from pydantic_ai.toolsets import ToolsetTool

# pydantic-ai takes no submission while this flag is set, and an agent that another agent's output
# function runs inherits it. Were it renamed, only such a hand-off would fail, and loudly.
_IN_PIPELINE = getattr(_output, "_IN_OUTPUT_PIPELINE", ContextVar[bool]("unused"))
_RUN_STATE_OF = attrgetter("_output_submitter.ctx.deps")


@contextmanager
def outside_output_pipeline() -> Iterator[None]:
    token = _IN_PIPELINE.set(False)
    try:
        yield
    finally:
        _IN_PIPELINE.reset(token)


def can_pause(ctx: RunContext[Any]) -> bool:
    """Whether this run's `output_type` has `DeferredToolRequests`."""
    try:
        return bool(_RUN_STATE_OF(ctx).output_schema.allows_deferred_tools)
    except AttributeError:
        return True  # If it cannot, pydantic-ai raises an error that names the remedy.


def set_prompt(ctx: RunContext[Any], prompt: Any) -> None:
    """Change the `ctx.prompt` that tools and instructions get for the rest of the run."""
    ctx.prompt = _RUN_STATE_OF(ctx).prompt = prompt
    if ctx.tool_manager is not None and ctx.tool_manager.ctx is not None:
        ctx.tool_manager.ctx.prompt = prompt  # It was copied for this step already.


def accepts_any_arguments(tool: ToolsetTool[Any]) -> bool:
    """Whether the tool's validator ignores its schema, as that of an MCP tool does."""
    return getattr(tool.args_validator, "title", None) in ("any", "dict[str,any]")
