"""Between response parts and values of the agent's output type, in both directions.

A draft is parsed by a dry run of the agent's own pipeline: `RunContext.submit_output` applies the
schema, output functions, validators and other capabilities' hooks. Our outermost hook keeps what
comes out and raises `ModelRetry`, which makes pydantic-ai drop the submission and spends none of
the agent's retries.
"""

import json
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_ai import ModelRetry, RunContext, ToolDefinition
from pydantic_ai.messages import FilePart, SpeechPart, TextPart, ToolCallPart
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputContext
from pydantic_core import to_jsonable_python

from rubricgate.integrations.kit import GateHook, Malformed, to_plain, to_type

from ._messages import Parts
from ._private_api import outside_output_pipeline
from ._run import StageHooks

Handler = Callable[[Any], Awaitable[Any]]


@dataclass
class OutputDryRun:
    """One submission, and what became of it.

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
        try:
            with outside_output_pipeline():
                await ctx.submit_output(self.name, self.args)
        except ModelRetry as retry:
            if self._error is None:
                if self.context is None:
                    raise Malformed(retry.message) from None
                return
        raise self._error or RuntimeError(
            "another capability's wrap_output_process caught the ModelRetry that holds a draft "
            "back; list GateCapability before it"
        )

    async def validate(self, output: Any, handler: Handler) -> Any:
        return await self._contained(handler, output if self.raw is None else self.raw)

    async def process(self, context: OutputContext, output: Any, handler: Handler) -> None:
        self.value = output
        if not self.parse_only:
            written = to_plain(output)  # A copy, since a validator may change it in place.
            self.value = await self._contained(handler, output)
            self.is_rewritten = to_plain(self.value) != written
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


class Output(NamedTuple):
    """A value of the output type, and the parts that stand for it in streams and history."""

    value: Any
    parts: Parts

    @property
    def raw(self) -> str | dict[str, Any] | None:
        return _raw(self.parts)

    def matches(self, output: Any) -> bool:
        """Whether this is what an output hook was handed: it has not been swapped since."""
        raw = self.raw
        return raw is not None and (output is self.value or output == raw)


class Outputs:
    """One run's converter. The capability's output hooks serve its `dry_run`, if any."""

    def __init__(self, output_type: Any) -> None:
        self.dry_run: OutputDryRun | None = None
        self._output_type = output_type
        self._latest: OutputDryRun | None = None

    async def read(
        self, parts: Parts, ctx: RunContext[Any], parameters: ModelRequestParameters
    ) -> Output:
        """What the agent would return for these parts. Raises `Malformed` if nothing."""
        if not parts:
            if _allows_none(ctx):
                return Output(None, parts)
            raise Malformed("The reply was empty. Answer again.")
        if isinstance(parts[0], FilePart):
            return Output(parts[0].content, parts)
        done = self._latest = await self._run_dry(_submission(parts, ctx, parameters), ctx)
        assert done.context is not None
        is_text = done.context.object_def is None
        if done.is_rewritten and is_text and isinstance(done.value, str):
            parts = [TextPart(done.value)]
        elif done.is_rewritten and not is_text and not done.context.has_function:
            is_call = isinstance(parts[0], ToolCallPart)
            parts = _parts_for(done.value, ctx.output_tools[done.name], as_call=is_call)
        return Output(done.value, parts)

    async def write(
        self, value: Any, ctx: RunContext[Any], output_tools: Sequence[ToolDefinition]
    ) -> Output:
        """A fallback or an edit as the agent's output. Raises `ValueError` on a misfit."""
        if value is None and _allows_none(ctx):
            return Output(None, [])
        fits = await self._parse_as_each_type(value, ctx)
        exact = next((fit for fit in fits if type(fit.value) is type(value)), None)
        if exact is not None:
            name = exact.name
        elif fits:
            name, value = fits[0].name, fits[0].value
        else:
            name, value = self._as_latest_type(value, ctx)
        is_call = any(tool.name == name for tool in output_tools)
        return Output(value, _parts_for(value, ctx.output_tools[name], as_call=is_call))

    async def _parse_as_each_type(self, value: Any, ctx: RunContext[Any]) -> list[OutputDryRun]:
        """The value parsed as each output type that takes it."""
        fits = []
        for name, tool in ctx.output_tools.items():
            with suppress(Malformed):
                args = _arguments(value, tool)
                raw = json.dumps(args) if name in ctx.tools else None
                fit = await self._run_dry(OutputDryRun(name, args, raw, parse_only=True), ctx)
                assert fit.context is not None
                if not fit.context.has_function:
                    fits.append(fit)
        return fits

    def _as_latest_type(self, value: Any, ctx: RunContext[Any]) -> tuple[str, Any]:
        """No schema describes what an output function returns, so its last result is the guide."""
        latest = self._latest
        if latest is not None and latest.context is not None:
            if latest.context.has_function or type(value) is latest.context.output_type:
                return latest.name, to_type(value, self._output_type or type(latest.value))
        elif self._output_type is not None:
            return next(iter(ctx.output_tools)), to_type(value, self._output_type)
        raise ValueError(f"a {type(value).__name__} is not of the agent's output type")

    async def _run_dry(self, dry_run: OutputDryRun, ctx: RunContext[Any]) -> OutputDryRun:
        self.dry_run = dry_run
        try:
            await dry_run.run(ctx)
        finally:
            self.dry_run = None
        return dry_run


class AnsweringHooks(StageHooks):
    """Parses the output during the model request, and reuses it in the output hooks."""

    def __init__(self, hook: GateHook, id: str | None, output_type: Any = None) -> None:
        super().__init__(hook, id)
        self._outputs = Outputs(output_type)
        self._released: Output | None = None

    async def wrap_output_validate(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Handler
    ) -> Any:
        if dry_run := self._outputs.dry_run:
            return await dry_run.validate(output, handler)
        if self._released is not None and self._released.matches(output):
            return self._released.value
        return await handler(output)

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Handler
    ) -> Any:
        if dry_run := self._outputs.dry_run:
            await dry_run.process(output_context, output, handler)
        if self._released is not None and self._released.matches(output):
            return self._released.value  # Its output function and validators have run already.
        return await super().wrap_output_process(
            ctx, output_context=output_context, output=output, handler=handler
        )

    async def _submit_if_empty(self, ctx: RunContext[Any]) -> None:
        """The agent would take an empty text for no answer, and ask again."""
        if self._released is not None and self._released.raw == "":
            await ctx.submit_output(list(ctx.output_tools)[-1], {"response": ""})


def _raw(parts: Parts) -> str | dict[str, Any] | None:
    """What pydantic-ai hands its output hooks for these parts, if it is text or arguments."""
    if not parts or isinstance(parts[0], FilePart):
        return None
    if isinstance(parts[0], ToolCallPart):
        args = parts[0].args or {}
        return args if isinstance(args, str) else dict(args)
    return "".join(part.content for part in parts if isinstance(part, TextPart | SpeechPart))


def _submission(
    parts: Parts, ctx: RunContext[Any], parameters: ModelRequestParameters
) -> OutputDryRun:
    raw = _raw(parts)
    if isinstance(parts[0], ToolCallPart):
        return OutputDryRun(parts[0].tool_name, {}, raw)
    names = list(ctx.output_tools)
    if parameters.output_object is not None:
        return (
            OutputDryRun(names[0], {}, raw) if len(names) == 1 else _union_member(str(raw), names)
        )
    if parameters.allow_text_output:
        return OutputDryRun(names[-1], {"response": raw})
    if not parameters.output_tools:
        raise Malformed("Reply with an image.")
    raise Malformed(f"Give the answer by calling {' or '.join(names)}, not as text.")


def _union_member(text: str, names: list[str]) -> OutputDryRun:
    """A choice between types comes in an envelope, perhaps inside a Markdown fence."""
    with suppress(ValueError, LookupError, TypeError):
        result = json.JSONDecoder().raw_decode(text, text.index("{"))[0]["result"]
        name = "final_result_" + re.sub(r"[^a-zA-Z0-9_-]", "", result["kind"])
        if name in names and isinstance(result["data"], dict):
            return OutputDryRun(name, result["data"])
    raise Malformed('Reply with JSON that fits the schema: {"result": {"kind": ..., "data": ...}}.')


def _arguments(value: Any, tool: ToolDefinition) -> dict[str, Any]:
    plain = to_jsonable_python(value, by_alias=True, round_trip=True, serialize_unknown=True)
    if tool.outer_typed_dict_key is None and isinstance(plain, dict):
        return plain
    return {tool.outer_typed_dict_key or "response": plain}


def _parts_for(value: Any, tool: ToolDefinition, *, as_call: bool) -> Parts:
    if as_call:
        return [ToolCallPart(tool.name, _arguments(value, tool))]
    if isinstance(value, str) and tool.outer_typed_dict_key is None:
        return [TextPart(str(value))]
    return [TextPart(json.dumps(_arguments(value, tool), ensure_ascii=False))]


def _allows_none(ctx: RunContext[Any]) -> bool:
    choices = ctx.agent.output_json_schema().get("anyOf", ()) if ctx.agent else ()
    return any(choice.get("type") == "null" for choice in choices)
