"""The `tool_call` and `tool_result` stages.

The runner asks `needs_approval` whether to pause, then the input guardrail whether to run the tool,
and then the output guardrail what the model may read. A call that is resumed skips the first. The
runner can pause only at the first, so a case that is escalated later pauses on a second call.
"""

import copy
import dataclasses
from collections.abc import Callable
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, partial
from typing import Any
from uuid import UUID

from agents import (
    FunctionTool,
    Handoff,
    RunContextWrapper,
    ToolApprovalItem,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    ToolOutputGuardrail,
    ToolOutputGuardrailData,
)
from agents.mcp import MCPServer
from agents.models.fake_id import FAKE_RESPONSES_ID
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall
from pydantic import BaseModel

from rubricgate import Review
from rubricgate.integrations import kit

from . import _private_api
from ._messages import (
    CALLER,
    FOR_CALL,
    FOR_RESULT,
    AgentRun,
    Hooks,
    current_run,
    latest_calls,
    running,
)
from ._private_api import ToolSignature, needs_own_approval, note_on, parse_arguments

_CANNOT_PAUSE = (
    "The tool did not run. It needs a person's review, and this run cannot wait for one."
)
_SCALARS = str | int | float | Enum | date | time | timedelta | Decimal | UUID | None


class GatedTool:
    """Makes `tool`, a copy of `original` that consults the gates."""

    def __init__(self, original: FunctionTool, hooks: Hooks) -> None:
        self.original, self.name = original, original.qualified_name
        self.tool = tool = copy.copy(original)
        _private_api.on_handled_error(tool, _mark_failed)
        self._invoke, tool.on_invoke_tool = tool.on_invoke_tool, self.invoke
        vars(tool)["rubricgate"] = self
        self._paused: set[str] = set()
        self.is_covered = any(h.covers(self.name) or h.covers(tool.name) for h in hooks.values())
        if self.is_covered or callable(original.needs_approval):
            tool.needs_approval = self._needs_approval
        tool.tool_input_guardrails = [
            ToolInputGuardrail(partial(_own_input_guardrail, own), own.get_name())
            for own in original.tool_input_guardrails or ()
        ]
        if self.is_covered:
            tool.tool_input_guardrails.append(ToolInputGuardrail(self._before, "rubricgate"))
            # The runner stops at the first guardrail that replaces a result.
            tool.tool_output_guardrails = [
                ToolOutputGuardrail(partial(self._own_guardrail, own), own.get_name())
                for own in original.tool_output_guardrails or ()
            ] + [ToolOutputGuardrail(self._after, "rubricgate")]

    @cached_property
    def _signature(self) -> ToolSignature:
        return ToolSignature(self.original)

    def pending(self, run: AgentRun, call_id: str, text: str) -> kit.PendingCall:
        arguments, schema = _private_api.arguments_and_schema(self.original, text or "{}")
        return kit.PendingCall(
            self.name,
            arguments,
            id=call_id,
            key=run.key_for(call_id),
            turn=run.step,
            schema=schema,
            validate=self._validated if self._signature.model else None,
            aliases=(self.original.name,),
        )

    def _validated(self, arguments: Any) -> dict[str, Any]:
        return dict(kit.to_type(arguments, self._signature.model))

    async def _decide(
        self,
        run: AgentRun,
        call_id: str,
        text: str,
        review: Review | None = None,
        claim: bool = False,
    ) -> kit.Verdict:
        call = self.pending(run, call_id, text)
        has_run = call_id.endswith(FOR_RESULT)
        reviewed = has_run and await run.gates.reviewed_result(call, review=review, expected=True)
        return reviewed or await run.gates.before_tool(call, claim=claim, review=review)

    async def _needs_approval(
        self, context: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str
    ) -> bool:
        if self.is_covered:
            return await self.must_pause(current_run(), call_id, kit.as_text(arguments))
        return await needs_own_approval(self.original, context, kit.as_text(arguments), call_id)

    async def must_pause(self, run: AgentRun, call_id: str, text: str) -> bool:
        verdict = run.verdicts[call_id] = await self._decide(run, call_id, text)
        is_paused = verdict.can_resume
        if verdict.action == "proceed":
            text = kit.as_text(verdict.value) if verdict.is_edited else text
            is_paused = await needs_own_approval(self.original, run.turn.context, text, call_id)
        if is_paused:
            self._paused.add(call_id)
        return is_paused

    async def _before(self, data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        run, call = current_run(), data.context
        id, text = call.tool_call_id, call.tool_arguments
        if id in self._paused:  # With `pre_approval_tool_input_guardrails`, before the pause.
            return ToolGuardrailFunctionOutput.allow()
        verdict = run.verdicts.pop(id, None)
        if verdict is None or verdict.action == "proceed":
            # With no verdict, the runner skipped `needs_approval`. For a paused call that means
            # `state.approve`. For any other it means `always_approve`, which is not a review.
            review = Review.approve() if verdict is None and id in run.interrupted else None
            verdict = await self._decide(run, id, text, review, claim=True)
        if verdict.action == "proceed":
            run.verdicts[id] = verdict
            return ToolGuardrailFunctionOutput.allow()
        return await self._replacement(run, call, verdict)

    async def invoke(self, context: ToolContext[Any], arguments: str) -> Any:
        run, id = current_run(), context.tool_call_id
        if id in self._paused:
            return _CANNOT_PAUSE
        # There is no verdict for an ungated tool, or for an agent that goes on after its own pause.
        verdict = run.verdicts.get(id)
        names = self.name, self.original.name
        if verdict is not None and any(run.gates.enforcing("tool_call", tool=n) for n in names):
            if verdict.is_edited or self._signature.model is None:
                arguments = context.tool_arguments = kit.as_text(verdict.value)
            self._signature.bind(context, arguments, verdict.value)
        elif not self.is_covered:  # So that rules can count it among the reply's calls.
            await run.gates.before_tool(self.pending(run, id, arguments))
        token = CALLER.set(run.gates)
        try:
            with run.gates.collecting_context():
                return await self._invoke(context, arguments)
        except BaseException:  # The runner turns a timeout's cancellation into a result.
            _mark_failed(context)
            raise
        finally:
            CALLER.reset(token)

    async def _own_guardrail(
        self, own: ToolOutputGuardrail[Any], data: ToolOutputGuardrailData
    ) -> ToolGuardrailFunctionOutput:
        """Run one of the tool's output guardrails, and gate what it puts in the result's place."""
        outcome = await own.run(data)
        if outcome.behavior["type"] != "reject_content":
            return outcome
        gated = await self._after(dataclasses.replace(data, output=outcome.behavior["message"]))
        return outcome if gated.behavior["type"] == "allow" else gated

    async def _after(self, data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
        run, call = current_run(), data.context
        before = run.verdicts.pop(call.tool_call_id, None)
        is_edited = before is not None and before.is_edited
        if not (is_edited or any(hook.stage == "tool_result" for hook in run.gates.hooks)):
            return ToolGuardrailFunctionOutput.allow()
        result = data.output
        if not (self.original.output_json_schema or _prints_as_data(result)):
            result = str(result)
        pending = self.pending(run, call.tool_call_id, call.tool_arguments)
        verdict = await run.gates.after_tool(pending, result)
        if run.agent.tool_use_behavior != "run_llm_again":  # The result may be the run's answer.
            verdict = dataclasses.replace(verdict, note="")
        if verdict.action == "proceed" and not verdict.note:
            return ToolGuardrailFunctionOutput.allow()
        return await self._replacement(run, call, verdict)

    async def _replacement(
        self, run: AgentRun, call: ToolContext[Any], verdict: kit.Verdict
    ) -> ToolGuardrailFunctionOutput:
        """What the model reads in place of the tool's own result."""
        id = call.tool_call_id
        if id.endswith((FOR_CALL, FOR_RESULT)):  # It did not pause, as under `always_approve`.
            verdict = await run.gates.give_up(self.pending(run, id, call.tool_arguments), verdict)
        if verdict.can_resume:
            run.note(call.tool_call, repeat=FOR_RESULT if verdict.tool_ran else FOR_CALL)
        elif verdict.action == "substitute" and not verdict.tool_ran:
            run.note(call.tool_call, status="refused")
        return ToolGuardrailFunctionOutput.reject_content(verdict.text)


async def _own_input_guardrail(
    own: ToolInputGuardrail[Any], data: ToolInputGuardrailData
) -> ToolGuardrailFunctionOutput:
    """Run one of a tool's input guardrails, whose refusal would read like a result."""
    outcome = await own.run(data)
    if outcome.behavior["type"] == "reject_content":
        current_run().note(data.context.tool_call, status="refused")
    return outcome


def _prints_as_data(value: Any) -> bool:
    """The runner sends `str(result)`, so checks get an object only if that shows nothing more."""
    kind = type(value)
    if isinstance(value, _SCALARS) or kind.__module__ == "agents.tool":  # Content blocks.
        return True
    if isinstance(value, dict | list | tuple | set):
        return all(map(_prints_as_data, value.values() if isinstance(value, dict) else value))
    if isinstance(value, BaseModel):
        printers, fields = ("__str__", "__repr__", "__repr_args__"), dict(value)
        is_default = all(getattr(kind, name) is getattr(BaseModel, name) for name in printers)
        if not (is_default and _prints_as_data(fields)):
            return False
        # A field that is excluded or masked in the data is still printed.
        data = value.model_dump(mode="json", by_alias=False)
        return all(name in data and data[name] == kit.to_plain(v) for name, v in fields.items())
    if dataclasses.is_dataclass(value):
        is_default = getattr(kind.__str__, "__objclass__", None) is object and hasattr(
            kind.__repr__, "__wrapped__"
        )
        values = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return is_default and _prints_as_data(values)
    return False


def _mark_failed(context: Any) -> None:
    if (run := running()) is not None and getattr(context, "tool_call", None) is not None:
        run.note(context.tool_call, status="failed")


def watch_errors(server: MCPServer) -> None:
    """The SDK shows an MCP result's `isError` only to the server's `custom_data_extractor`."""
    own = server.custom_data_extractor
    if getattr(own, "func", None) is not _extract:
        server.custom_data_extractor = partial(_extract, own)


def _extract(own: Callable[[Any], Any] | None, result: Any) -> Any:
    if result.is_error:
        _mark_failed(result.run_context)
    return None if own is None else own(result)


class _RefusedHandoff(Exception):
    """Its message is what the model is told."""


async def gate_handoff(handoff: Handoff[Any, Any], text: str) -> str:
    """The arguments that a handoff may act on. One that takes none is gated only by its name."""
    run, name, schema = running(), handoff.tool_name, handoff.input_json_schema
    if run is None:
        return text
    hooks = [hook for hook in run.gates.hooks if schema.get("properties") or hook.tools]
    made = next((call for call in run.calls if getattr(call, "name", None) == name), None)
    id = getattr(made, "call_id", name)
    call = kit.PendingCall(
        name,
        parse_arguments(text or "{}"),
        id=id,
        key=run.key_for(id),
        turn=run.step,
        schema=schema,
    )
    verdict = await run.gates.before_tool(call, hooks=hooks)
    run.handoff_note = verdict.note
    if verdict.action == "proceed":
        return kit.as_text(verdict.value) if text and verdict.value != call.arguments else text
    if made is not None:
        run.note(made, status="refused")
    raise _RefusedHandoff((await run.gates.give_up(call, verdict)).text)  # It cannot pause.


def transfer_message(handoff: Handoff[Any, Any], agent: Any) -> str:
    """The result of a handoff's call, after a line about any edit of its arguments."""
    note = "" if (run := running()) is None else run.handoff_note
    return "\n".join(filter(None, (note, type(handoff).get_transfer_message(handoff, agent))))


def tell_refusal(own: Callable[..., Any] | None, context: Any, error: Exception) -> Any:
    """As a handoff's `failure_error_function`, keeps the run with the agent that was refused."""
    if isinstance(error, _RefusedHandoff):
        return str(error)
    if own is None:
        raise error
    return own(context, error)


def _gated_tool(call: Any, tools: list[Any]) -> GatedTool | None:
    name = ".".join(filter(None, (getattr(call, "namespace", None), call.name)))
    found = (t.rubricgate for t in tools if hasattr(t, "rubricgate") and t.rubricgate.is_covered)
    return next((tool for tool in found if name in (tool.name, f"{tool.name}.{tool.name}")), None)


async def calls_to_repeat(run: AgentRun, tools: list[Any]) -> list[Any]:
    """A second call for each case of the last reply that is under review, and has not paused."""
    repeated = []
    for item in latest_calls(run.items):
        id = item["call_id"]
        if suffix := (note_on(item) | run.notes.get(id, {})).get("repeat"):
            fields = {name: item[name] for name in ("name", "namespace") if name in item}
            call = ResponseFunctionToolCall(
                type="function_call",
                id=FAKE_RESPONSES_ID,
                call_id=id + suffix,
                arguments=item["arguments"],
                **fields,
            )
            if _gated_tool(call, tools):
                repeated.append(call)
            else:  # Another agent has taken over.
                await run.gates.withdraw(run.key_for(id))
    return repeated


def refuse_unreadable_calls(run: AgentRun, tools: list[Any], output: list[Any]) -> None:
    """Refuse arguments that are not JSON. The runner would pause for them, with no ticket."""
    for call in output:
        if call.type == "function_call" and _gated_tool(call, tools):
            call.arguments = call.arguments.strip() or "{}"
            if parse_arguments(call.arguments) is None:
                message = "The tool did not run, since its arguments are not a JSON object."
                item = ToolApprovalItem(run.agent, call, call.name)
                run.turn.context.reject_tool(item, rejection_message=message)


async def apply_reviews(run: AgentRun, tools: list[Any]) -> None:
    """Sync the SDK's approvals with the tickets, since a resumed run reads only approvals."""
    context = run.turn.context
    for item in run.turn.state.get_interruptions():
        call: Any = item.raw_item
        if item.agent is not run.agent or getattr(call, "type", "") != "function_call":
            continue
        tool, id = _gated_tool(call, tools), call.call_id
        is_approved = context.get_approval_status(item.name or "", id, existing_pending=item)
        if is_approved is False:
            if not id.endswith(FOR_RESULT):
                run.note(call, status="refused")
            if tool is not None:
                await run.gates.reject(tool.pending(run, id, call.arguments))
        elif is_approved is None and tool and not await tool.must_pause(run, id, call.arguments):
            if (verdict := run.verdicts[id]).action == "proceed":
                context.approve_tool(item)
                continue
            # An approval that stayed in the state could later be taken for a person's.
            context.reject_tool(item, rejection_message=verdict.text)
            if not verdict.tool_ran:
                run.note(call, status="refused")
