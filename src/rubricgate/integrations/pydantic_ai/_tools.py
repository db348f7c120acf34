"""The hooks that gate a tool's arguments before it runs, and its result before it is read."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn, cast

from pydantic_ai import (
    ApprovalRequired,
    CallDeferred,
    CallToolsNode,
    ModelRetry,
    RunContext,
    ToolApproved,
    ToolDefinition,
    ToolDenied,
    ToolFailed,
)
from pydantic_ai.capabilities import CapabilityOrdering, Instrumentation
from pydantic_ai.exceptions import SkipToolExecution, ToolFailedError, ToolRetryError
from pydantic_ai.messages import (
    ModelResponse,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.output import OutputContext
from pydantic_ai.toolsets import (
    AbstractToolset,
    CombinedToolset,
    FunctionToolset,
    PrefixedToolset,
    RenamedToolset,
    ToolsetTool,
    WrapperToolset,
)

from rubricgate import RubricError
from rubricgate.integrations import kit

from ._messages import StageHooks, parts_in, unanswered
from ._private_api import Handler, can_pause

# The model reads each of these in place of a result.
_TOLD_TO_THE_MODEL = (SkipToolExecution, ToolFailedError, ToolRetryError, ToolFailed, ModelRetry)
_REFUSED = {kit.STATUS_KEY: "refused"}


class GateSkip(SkipToolExecution):
    """A gate's own words in place of a result, which no other gate scores."""


class GateFeedback(ToolFailed):
    """What to fix in a call. Unlike `ModelRetry`, it spends none of the tool's own retries."""


class ToolHooks(StageHooks):
    """What the two tool stages share: the tools that they can guard, a call's key, and pausing."""

    _has_checked_names = _has_asked_model = False

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._check_names(ctx)
        if self.is_enforcing:
            _refuse_unseen_tools(self.hook, request_context)
        if self.is_first and not self._has_asked_model:
            await self._withdraw_abandoned_calls(ctx)
        self.run.gates.require_progress()
        self._has_asked_model = True
        return request_context

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: Handler,
    ) -> Any:
        self._check_names(ctx)
        self.run.executed.add(call.tool_call_id)
        result = await (self._execute(ctx, call, args, handler) if self.is_first else handler(args))
        # The outermost hook adds the note, so that no result gate scores it.
        is_outermost = next(s for s in self.run.stages if isinstance(s, ToolHooks)) is self
        note = self.run.notes.pop(id(call), "") if is_outermost else ""
        return _with_note(note, call, result) if note else result

    @abstractmethod
    async def _execute(
        self, ctx: RunContext[Any], call: ToolCallPart, args: dict[str, Any], handler: Handler
    ) -> Any:
        """Run the tool under the gates of this stage."""

    def _check_names(self, ctx: RunContext[Any]) -> None:
        """Each name must be a function tool, even a hidden one, or a tool that is on offer now."""
        manager = ctx.tool_manager
        if self._has_checked_names or self.hook.tools is None or manager is None:
            return
        offered = {tool.name for tool in manager.tool_defs if tool.kind != "output"}
        self.run.gates.require_tools(self.hook, sorted(offered | _function_names(manager.toolset)))
        self._has_checked_names = True

    async def _withdraw_abandoned_calls(self, ctx: RunContext[Any]) -> None:
        """The caller may have answered a paused call itself, with a denial or a result."""
        response = _last_response(ctx)
        if response is None or response.run_id is None:
            return
        results = parts_in(unanswered(ctx), ToolReturnPart)
        ours = {p.tool_call_id for p in results if p.metadata == _REFUSED} | self.run.executed
        for call in response.tool_calls:
            is_abandoned = call.tool_call_id not in ours and call.tool_name not in ctx.output_tools
            if is_abandoned and (key := self._pending(ctx, call, {}).key):
                await self.run.gates.withdraw(key)

    def _pending(
        self, ctx: RunContext[Any], call: ToolCallPart, args: Any, **more: Any
    ) -> kit.PendingCall:
        gates, key = self.run.gates, None
        hooks = gates.enforcing(self.hook.stage, tool=call.tool_name)
        if any(gates.run_of(hook).gate.store is not None for hook in hooks):
            # Stored tickets are found by this, so its form may not change.
            parts = _reply_identity(ctx, call, self._has_asked_model), call.tool_call_id, 0
            key = hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
        return kit.PendingCall(
            call.tool_name, args, id=call.tool_call_id, key=key, turn=ctx.run_step, **more
        )

    def _stop(self, verdict: kit.Verdict, ctx: RunContext[Any]) -> NoReturn:
        """Pause the run, or give the model something else than the tool's own result."""
        if verdict.action == "substitute":
            raise GateSkip(ToolReturn(verdict.value, metadata=dict(_REFUSED)))
        if verdict.decision is None:
            raise ModelRetry(verdict.message)  # The arguments do not fit an MCP tool's schema.
        if verdict.decision.action == "retry":
            raise GateFeedback(verdict.message)
        if verdict.can_resume:
            assert verdict.ticket is not None
            if can_pause(ctx) and not (self._has_asked_model and _is_ending(ctx)):
                raise ApprovalRequired({"ticket": verdict.ticket.id})
            verdict.unwrap()  # No resumed run will collect the review, so the caller must know.
        raise GateSkip(ToolDenied(verdict.text))


class _OtherCapability(ABC):  # noqa: B024
    """In an ordering, this matches every capability that is not a gate on tool calls."""

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        return ToolCallHooks not in other.__mro__


class ToolCallHooks(ToolHooks):
    def __init__(self, hook: kit.GateHook, id: str | None) -> None:
        super().__init__(hook, id)
        self._verdicts: dict[int, kit.Verdict] = {}

    def get_ordering(self) -> CapabilityOrdering:
        # Last, so that no other hook changes the arguments once they are scored.
        return CapabilityOrdering(position="innermost", wrapped_by=[cast("Any", _OtherCapability)])

    async def before_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
    ) -> dict[str, Any]:
        if not self.is_first:
            return args
        manager, schema = ctx.tool_manager, tool_def.parameters_json_schema
        assert manager is not None
        tool = (manager.tools or {}).get(tool_def.name)
        unchecked = schema if tool is not None and _accepts_any_arguments(tool) else None

        async def conform_edit(edit: Any) -> dict[str, Any]:
            """Validate an edit as the model's own arguments were, the tool's validator included."""
            checked = await manager.validate_tool_call(
                replace(call, args=json.dumps(kit.to_plain(edit))),
                approved=ctx.tool_call_approved,
                wrap_validation_errors=False,
            )
            return kit.validate_arguments(checked.validated_args, unchecked)

        pending = self._pending(
            ctx,
            call,
            args,
            schema=_edit_schema(schema, args),
            validate=lambda given: kit.validate_arguments(given, unchecked),
            conform_edit=conform_edit,
        )
        verdict = await self.gates(ctx).before_tool(pending)
        if verdict.action != "proceed":
            self._stop(verdict, ctx)
        self._verdicts[id(call)], self.run.notes[id(call)] = verdict, verdict.note
        return dict(verdict.value)

    async def _execute(
        self, ctx: RunContext[Any], call: ToolCallPart, args: dict[str, Any], handler: Handler
    ) -> Any:
        try:
            return await handler(args)
        except (ApprovalRequired, CallDeferred) as deferral:
            verdict = self._verdicts.get(id(call), kit.Verdict("proceed"))
            if verdict.is_edited or (verdict.ticket and isinstance(deferral, ApprovalRequired)):
                raise RubricError(
                    f"{call.tool_name!r} deferred a call that a gate had approved or edited, which "
                    "would lose that decision; declare it with requires_approval=True instead"
                ) from None
            raise
        finally:
            self._verdicts.pop(id(call), None)

    async def before_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any
    ) -> Any:
        takes_arguments = output_context.has_function and output_context.object_def is not None
        if takes_arguments and self.hook.tools is None and self.is_enforcing:
            raise RubricError(
                "the model calls this agent's output function as a tool, but no tool hook sees it; "
                "name the gated tools in tools=, and put @gate.before on the output function"
            )
        return output


class ToolResultHooks(ToolHooks):
    _deferred: frozenset[str] = frozenset()

    def get_ordering(self) -> CapabilityOrdering:
        # It scores what every other hook made of the result, and traces get what the model gets.
        return CapabilityOrdering(position="outermost", wrapped_by=[Instrumentation])

    async def _execute(
        self, ctx: RunContext[Any], call: ToolCallPart, args: dict[str, Any], handler: Handler
    ) -> Any:
        pending = self._pending(ctx, call, args)
        if (verdict := await self.gates(ctx).reviewed_result(pending)) is None:
            error, result = None, None
            try:
                result = await handler(args)
            except (GateSkip, GateFeedback):
                raise
            except CallDeferred:
                self._deferred |= {call.tool_call_id}
                raise
            except _TOLD_TO_THE_MODEL as raised:
                error = raised
            seen = _seen_by_model(result if error is None else error)
            verdict = await self.gates(ctx).after_tool(pending, seen)
            if verdict.action == "proceed" and error is not None:
                raise error
            if verdict.action == "proceed":
                return result
            if verdict.action == "substitute" and error is not None:
                return ToolReturn(verdict.value, metadata={kit.STATUS_KEY: "failed"})
        if verdict.action != "substitute":
            self._stop(verdict, ctx)
        self.run.notes[id(call)] = verdict.note
        return verdict.value

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, CallToolsNode):
            supplied = (node.tool_call_results or {}).items()
            not_results = (ToolApproved, ToolDenied)
            self._deferred = frozenset(
                id for id, each in supplied if not isinstance(each, not_results) and each != "skip"
            )
        return node

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Gate the results of deferred and external calls, which pass no tool hook."""
        tools = ctx.tool_manager.tool_defs if ctx.tool_manager else ()
        external = {tool.name for tool in tools if tool.kind == "external"}
        if not (self.is_first and (external or self._deferred)):
            return request_context
        response = _last_response(ctx)
        calls = {
            call.tool_call_id: call
            for call in (response.tool_calls if response else ())
            if call.tool_call_id in self._deferred or call.tool_name in external
        }
        for message in unanswered(ctx):
            for part in message.parts:
                if isinstance(part, ToolReturnPart) and part.tool_call_id in calls:
                    await self._gate_supplied(ctx, calls[part.tool_call_id], part, message.parts)
        return request_context

    async def _gate_supplied(
        self, ctx: RunContext[Any], call: ToolCallPart, part: ToolReturnPart, beside: Sequence[Any]
    ) -> None:
        """The history and the request share their parts, so a change to one is made in both."""
        attached = [p for p in beside if isinstance(p, UserPromptPart) and p.content != ctx.prompt]
        seen = [part.content, *(each.content for each in attached)] if attached else part.content
        pending = kit.PendingCall(call.tool_name, call.args_as_dict(), id=call.tool_call_id)
        verdict = kit.Verdict("refuse", message=kit.WITHHELD)
        try:
            verdict = await self.gates(ctx).after_tool(pending, seen)
        finally:
            if verdict.action != "proceed":
                part.content = verdict.message or verdict.value
                for prompt in attached:
                    prompt.content = kit.WITHHELD
        if verdict.action == "wait":
            verdict.unwrap()


def _refuse_unseen_tools(hook: kit.GateHook, request: ModelRequestContext) -> None:
    parameters = request.model_request_parameters
    for hosted in parameters.native_tools:
        if hosted.kind != "tool_search":
            hook.refuse_hosted(hosted.kind)
    for tool in parameters.function_tools:
        if tool.kind == "external" and hook.stage == "tool_call" and hook.covers(tool.name):
            raise RubricError(
                f"{tool.name!r} runs outside the agent and reaches no hook; leave it out of the "
                "gate's tools=, and put @gate.before on the function that runs it"
            )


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


def _accepts_any_arguments(tool: ToolsetTool[Any]) -> bool:
    """Whether the tool's validator ignores its schema, as that of an MCP tool does."""
    return getattr(tool.args_validator, "title", None) in ("any", "dict[str,any]")


def _edit_schema(schema: dict[str, Any], args: dict[str, Any]) -> dict[str, Any]:
    """The tool's schema, in the shape of `args`."""
    if len(args) != 1 or schema.get("additionalProperties") not in (None, False):
        return schema
    [(name, value)] = args.items()
    if name in schema.get("properties", ()) or not isinstance(kit.to_plain(value), dict):
        return schema
    # A lone model parameter: the schema has its fields, where `args` has it by name.
    return {
        "type": "object",
        "properties": {name: {key: each for key, each in schema.items() if key != "$defs"}},
        "required": [name],
        "additionalProperties": False,
        "$defs": schema.get("$defs", {}),
    }


def _last_response(ctx: RunContext[Any]) -> ModelResponse | None:
    return next((each for each in reversed(ctx.messages) if isinstance(each, ModelResponse)), None)


def _is_ending(ctx: RunContext[Any]) -> bool:
    """`run_stream` runs its final reply's tools before it saves that reply."""
    last = ctx.messages[-1] if ctx.messages else None
    return not isinstance(last, ModelResponse) or not last.run_id


def _reply_identity(ctx: RunContext[Any], call: ToolCallPart, is_new: bool) -> list[Any]:
    """A unique id for the reply that made a call, which survives in a saved history."""
    responses = [message for message in ctx.messages if isinstance(message, ModelResponse)]
    response = responses[-1] if responses else None
    if is_new and _is_ending(ctx):
        return [ctx.run_id, ctx.run_step, call.tool_name, call.args_as_dict()]
    if response is None or response.run_id is None:
        raise RubricError(
            f"the history does not say which run called {call.tool_name!r}, so its review "
            "cannot be found; resume from what all_messages_json() gave at the pause"
        )
    made = response.run_id, response.timestamp
    same_time = sum((each.run_id, each.timestamp) == made for each in responses)
    identity = [response.run_id, response.timestamp.timestamp(), same_time]
    if sum(each.tool_call_id == call.tool_call_id for each in response.tool_calls) > 1:
        return [*identity, call.tool_name, call.args_as_dict()]
    return identity


def _seen_by_model(result: Any) -> Any:
    if isinstance(result, SkipToolExecution):
        result = result.result
    elif isinstance(result, _TOLD_TO_THE_MODEL):
        return str(result)
    if not isinstance(result, ToolReturn):
        return result
    if not (content := result.content):
        return result.return_value
    return [result.return_value, *([content] if isinstance(content, str) else content)]


def _with_note(note: str, call: ToolCallPart, result: Any) -> ToolReturn[Any]:
    """The note goes beside the result, which keeps its type in the history."""
    returned = result if isinstance(result, ToolReturn) else ToolReturn(result)
    content, metadata = returned.content or [], returned.metadata
    text = f"{note}\nThat was call {call.tool_call_id}, of {call.tool_name}."
    if metadata is None or isinstance(metadata, dict):
        metadata = {**(metadata or {}), kit.NOTE_KEY: note}
    own = [content] if isinstance(content, str) else content
    return replace(returned, content=[text, *own] if own else text, metadata=metadata)
