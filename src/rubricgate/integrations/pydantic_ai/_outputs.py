"""Between response parts and values of the agent's output type, in both directions."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.messages import FilePart, SpeechPart, TextPart, ToolCallPart
from pydantic_ai.models import ModelRequestParameters
from pydantic_core import to_jsonable_python

from rubricgate.integrations.kit import Malformed, to_type

from ._dry_run import OutputDryRun
from ._responses import Parts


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
