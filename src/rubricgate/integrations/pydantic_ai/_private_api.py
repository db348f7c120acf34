"""Every use of what pydantic-ai does not make public. Tests pin each.

A draft is parsed by a dry run of the agent's own pipeline: `RunContext.submit_output` applies the
schema, output functions, validators and other capabilities' hooks. Our outermost hook keeps what
comes out and raises `ModelRetry`, which makes pydantic-ai drop the submission and spends none of
the agent's retries.
"""

import json
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from pydantic import ValidationError
from pydantic_ai import ModelRetry, RunContext, _output
from pydantic_ai.capabilities import AbstractCapability, CombinedCapability, WrapperCapability
from pydantic_ai.output import OutputContext

from rubricgate import RubricError
from rubricgate.integrations import kit

Handler = Callable[[Any], Awaitable[Any]]

# pydantic-ai takes no submission while this flag is set, and an agent that another agent's output
# function runs inherits it. Were it renamed, only such a hand-off would fail, and loudly.
_IN_PIPELINE = getattr(_output, "_IN_OUTPUT_PIPELINE", ContextVar[bool]("unused"))
_RUN_STATE_OF = attrgetter("_output_submitter.ctx.deps")


NOT_DEFERRABLE = (
    "a gate cannot wait for the model to load it; drop defer_loading, "
    "or move the gate out of the capability that has it"
)


class AlwaysLoaded(AbstractCapability[Any]):
    """Refuses to run inside a deferred capability, which calls no public hook until it loads."""

    def _prepare_run_context(self, ctx: RunContext[Any]) -> None:
        if any(each is self for each in _deferred_in(ctx.root_capability, is_deferred=False)):
            raise RubricError(NOT_DEFERRABLE)


def _deferred_in(capability: Any, *, is_deferred: bool) -> Iterator[Any]:
    is_deferred = is_deferred or bool(capability.defer_loading)
    if isinstance(capability, CombinedCapability):
        for member in capability.capabilities:
            yield from _deferred_in(member, is_deferred=is_deferred)
    elif isinstance(capability, WrapperCapability):
        yield from _deferred_in(capability.wrapped, is_deferred=is_deferred)
    elif is_deferred:
        yield capability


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


@dataclass
class OutputDryRun:
    """One submission of an output, and its outcome.

    Attributes:
        raw: The model's own JSON, to be parsed in place of `args`.
        parse_only: Stop short of output functions and validators.
        is_rewritten: `value` is not what the model wrote.
    """

    name: str
    args: dict[str, Any]
    raw: str | dict[str, Any] | None = None
    parse_only: bool = False
    value: Any = None
    is_rewritten: bool = False
    context: OutputContext | None = None
    _error: Exception | None = None

    async def run(self, ctx: RunContext[Any]) -> None:
        """Raises `Malformed` if the agent would have asked the model again."""
        token = _IN_PIPELINE.set(False)
        try:
            await ctx.submit_output(self.name, self.args)
        except ModelRetry as retry:
            if self._error is None:
                if self.context is None:
                    raise kit.Malformed(retry.message) from None
                return
        finally:
            _IN_PIPELINE.reset(token)
        raise self._error or RuntimeError(
            "another capability's wrap_output_process caught the ModelRetry that holds a draft "
            "back; list GateCapability before it"
        )

    async def validate(self, output: Any, handler: Handler) -> Any:
        return await self._contained(handler, output if self.raw is None else self.raw)

    async def process(self, context: OutputContext, output: Any, handler: Handler) -> None:
        self.value = output
        if not self.parse_only:
            written = kit.to_plain(output)  # A copy, since a validator may change it in place.
            self.value = await self._contained(handler, output)
            self.is_rewritten = kit.to_plain(self.value) != written
        self.context = context
        raise ModelRetry("held until it is scored")

    async def _contained(self, handler: Handler, output: Any) -> Any:
        # Any other exception would leave the submission pending, and bar the next one.
        try:
            return await handler(output)
        except (ModelRetry, ValidationError):
            raise
        except Exception as error:
            self._error = error
            raise ModelRetry("the output could not be processed") from None


def union_member(text: str, names: list[str]) -> OutputDryRun:
    """A choice between types comes in an envelope, perhaps inside a Markdown fence."""
    with suppress(ValueError, LookupError, TypeError):
        result = json.JSONDecoder().raw_decode(text, text.index("{"))[0]["result"]
        name = "final_result_" + re.sub(r"[^a-zA-Z0-9_-]", "", result["kind"])
        if name in names and isinstance(result["data"], dict):
            return OutputDryRun(name, result["data"])
    envelope = '{"result": {"kind": ..., "data": ...}}'
    raise kit.Malformed(f"Reply with JSON that fits the schema: {envelope}.")
