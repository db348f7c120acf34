"""The two tool stages, and pausing for a review with ADK's tool confirmation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from google.adk.agents import InvocationContext
from google.adk.events import Event
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.tool_confirmation import ToolConfirmation
from google.adk.tools.tool_context import ToolContext
from pydantic import BaseModel, ConfigDict, Field, create_model

from rubricgate import RubricError
from rubricgate.integrations import kit

from . import _private_api
from ._messages import NOTE, SessionView, gate_pause, note_on, paused_calls, text_of
from ._output import SET_RESPONSE

TRANSFER = "transfer_to_agent"
_CANCELLED = "The tool did not run. The call was cancelled while it waited for a review."

Response = dict[str, Any] | None


@dataclass
class _ToolCallState:
    """One tool call: its record in the session, and its status in this run.

    Attributes:
        event: The model's reply that made it.
        pause: If a gate paused it last, the payload of that request for confirmation.
        interruptions: How often the tool has started, and then paused itself.
        is_resumed: It continues after a pause.
        status: `refused` until the tool starts, then `ran`, `failed` or `interrupted`.
        is_answered: A gate or ADK has answered in the tool's place, so there is nothing to score.
    """

    id: str | None
    event: Event
    pause: dict[str, Any] | None
    interruptions: int
    is_resumed: bool = False
    status: str = "refused"
    is_answered: bool = False

    @property
    def key(self) -> str:
        """Names its tickets. Providers repeat ids, and each start needs an approval of its own."""
        return f"{self.event.id}:{self.id}" + "+" * self.interruptions

    def pending(self, name: str, args: Any = None, schema: Any = None) -> kit.PendingCall:
        """The call for the gates. By default it has the arguments that the model wrote."""
        if args is None:
            args = next((c.args for c in self.event.get_function_calls() if c.id == self.id), None)
        return kit.PendingCall(
            name, dict(args or {}), id=self.id, key=self.key, turn=self.event.id, schema=schema
        )


class ToolStages:
    """The tool calls of one run of one agent."""

    def __init__(self, ctx: InvocationContext, gates: kit.AgentGates) -> None:
        self._ctx, self._gates = ctx, gates
        self._running: dict[str | None, _ToolCallState] = {}

    async def before(self, tool: BaseTool, args: dict[str, Any], context: ToolContext) -> Response:
        """The result to give in place of the tool's, or `None` to run it with `args`."""
        call = self._state_of(context)
        if type(tool) is BaseTool:  # The tool does not exist, which ADK tells the model.
            return None
        answer, pause = context.tool_confirmation, call.pause
        call.is_resumed = answer is not None or call.interruptions > 0
        pending, verdict = self._pending(tool, args, call), None
        if pause is not None:  # The answer is to the gate's pause, and not to the tool's own.
            own = pause.get("confirmation")
            context.tool_confirmation = own and ToolConfirmation.model_validate(own)
            if answer is not None and not answer.confirmed:
                await self._gates.withdraw(call.key)
                verdict = kit.Verdict("refuse", message=_CANCELLED)
            else:
                has_run = pause["rubricgate"] == "tool_result"
                verdict = await self._gates.reviewed_result(pending, expected=has_run)
        verdict = verdict or await self._gate_call(pending, tool, args, context)
        if verdict.action == "proceed":
            call.status = "refused" if call.is_answered else "ran"
            return None
        call.is_answered, call.status = True, "ran" if verdict.tool_ran else "refused"
        return await self._replacement(verdict, pending, context)

    async def _gate_call(
        self, pending: kit.PendingCall, tool: BaseTool, args: dict[str, Any], context: ToolContext
    ) -> kit.Verdict:
        hooks = self._hooks_for(tool.name)
        verdict = await self._gates.before_tool(pending, claim=False, hooks=hooks)
        if verdict.action != "proceed" or not any(hook.covers(tool.name) for hook in hooks):
            return verdict
        if self._is_gated(tool.name, "tool_call"):
            args.clear()
            args.update(verdict.value)
        is_confirmed = context.tool_confirmation and context.tool_confirmation.confirmed
        if not is_confirmed and await tool.check_require_confirmation(args, context) is True:
            # ADK holds the call back, so its approval is not spent yet.
            self._state_of(context).is_answered = True
            return verdict
        return await self._gates.before_tool(pending, hooks=hooks)

    async def after(self, tool: BaseTool, result: Any, context: ToolContext) -> Response:
        """The result to give in place of `result`, or `None` to keep it."""
        call, hooks = self._state_of(context), self._hooks_for(tool.name)
        is_covered = any(hook.covers(tool.name) for hook in hooks)
        if call.is_answered or not is_covered or (tool.is_long_running and not result):
            return None
        if context.actions.requested_auth_configs and call.pause is not None:
            # ADK keeps new credentials for one run, and a second review would end that run.
            raise RubricError(
                f"{tool.name!r} asked for credentials after its approval was spent; have the user "
                "sign in through another tool first, or wait for reviews with Escalate(timeout=)"
            )
        if context.actions.requested_tool_confirmations or context.actions.requested_auth_configs:
            call.status = "interrupted"
            call.interruptions += 1
        pending = call.pending(tool.name)
        verdict = await self._gates.after_tool(pending, result, hooks=hooks)
        if context.actions.skip_summarization:  # The result is the answer, and no model reads it.
            verdict = replace(verdict, note="")
        if verdict.action == "proceed" and not verdict.note:
            return None
        return await self._replacement(verdict, pending, context)

    def on_error(self, context: ToolContext) -> None:
        """A callback or a plugin may turn the exception into what reads like a result."""
        self._state_of(context).status = "failed"

    async def gate_supplied_results(self, session: SessionView, labels: Sequence[str]) -> None:
        """A client sends a long-running tool's result in a message, which no callback sees."""
        message = session.latest_from_user() if labels else None
        if message is None or session.has_passed(message, labels):
            return
        results = message.get_function_responses()
        supplied = [each for each in results if not (each.name or "").startswith("adk_request_")]
        replaced = {}
        for result in supplied:
            call = self._find(result.id).pending(result.name or "")
            call = replace(call, key=f"{message.id}:{result.id}")
            response = result.response or {}
            value = response["result"] if list(response) == ["result"] else response
            verdict = await self._gates.after_tool(call, value)
            if verdict.action != "proceed":
                replaced[result.id] = _response(await self._gates.give_up(call, verdict))
        if supplied:
            await session.note(message, labels, results=replaced)

    async def withdraw_abandoned_calls(self, session: SessionView) -> None:
        """Close the last pause's tickets, if the user sent a new message instead of resuming."""
        can_pause = self._gates.can_pause("tool_call", "tool_result")
        message = session.latest_from_user() if can_pause else None
        if message is None or message.get_function_responses():
            return
        settled: set[str | None] = set()
        for event in reversed(session.previous_turn(message)):
            for result in event.get_function_responses():
                if result.id in paused_calls(event) - settled:
                    await self._gates.withdraw(self._find(result.id).key)
                settled.add(result.id)

    def to_emit(self, event: Event) -> list[Event]:
        """An event of results, after any request that a resumed call makes of the client."""
        actions, results = event.actions, event.get_function_responses()
        is_paused = actions.requested_tool_confirmations or actions.requested_auth_configs
        exits_loop = actions.escalate and not text_of(event)
        is_final = actions.skip_summarization and not (is_paused or exits_loop)
        for result in results if is_final and self._gates.enforcing("output") else ():
            has_content = any((result.response or {}).values())
            if has_content and not self._is_gated(result.name, "tool_result"):
                raise RubricError(
                    f"skip_summarization made the result of {result.name!r} an unscored answer; "
                    "turn it off, or add a gate with stage='tool_result' on that tool"
                )
        calls = [self._running.pop(result.id) for result in results if result.id in self._running]
        if statuses := {call.id: call.status for call in calls if call.status != "ran"}:
            event.custom_metadata = {**(event.custom_metadata or {}), NOTE: {"statuses": statuses}}
        resumed = {call.event.id: call.event for call in calls if call.is_resumed}.values()
        return [*_private_api.pause_requests(self._ctx, resumed, event), event]

    def require_unchanged(self, original: Event, changed: Event) -> None:
        """Refuse a result that a plugin has rewritten after the gates passed it."""
        passed = original.get_function_responses()
        for result in changed.get_function_responses():
            if result not in passed and self._is_gated(result.name, "tool_result"):
                raise RubricError(
                    f"a plugin's on_event_callback changed the result of {result.name!r} after "
                    "the gate had scored it; make the change in after_tool_callback"
                )

    def _hooks_for(self, name: str) -> list[kit.GateHook]:
        """ADK's own tools are gated only if `tools=` names them."""
        return [h for h in self._gates.hooks if h.tools or name not in (TRANSFER, SET_RESPONSE)]

    def _is_gated(self, name: str | None, stage: kit.Stage) -> bool:
        hooks = self._hooks_for(name or "")
        return any(hook in hooks for hook in self._gates.enforcing(stage, tool=name or ""))

    def _state_of(self, context: ToolContext) -> _ToolCallState:
        id = context.function_call_id
        return self._running.get(id) or self._running.setdefault(id, self._find(id))

    def _find(self, id: str | None) -> _ToolCallState:
        """Read the session back to the reply that made a call."""
        pauses, interruptions = [], 0
        for event in reversed(self._ctx.session.events):
            if event.author != "user" and id in paused_calls(event):
                pauses.append(gate_pause(event, id))
                interruptions += note_on(event).get("statuses", {}).get(id) == "interrupted"
            if any(call.id == id for call in event.get_function_calls()):
                break
        return _ToolCallState(id, event, pauses[0] if pauses else None, interruptions)

    def _pending(
        self, tool: BaseTool, args: dict[str, Any], call: _ToolCallState
    ) -> kit.PendingCall:
        schema: Any = None
        if any(hook.stage == "tool_call" and hook.covers(tool.name) for hook in self._gates.hooks):
            if (parameters := _private_api.parameters_of(tool)) is None:
                schema = _private_api.declared_schema(tool)
            else:  # ADK drops the arguments that a function does not take, and validates none.
                schema = _model_for(tool.name, parameters)
                args = {name: value for name, value in args.items() if name in parameters}
        return call.pending(tool.name, args, schema)

    async def _replacement(
        self, verdict: kit.Verdict, call: kit.PendingCall, context: ToolContext
    ) -> Response:
        """What the model reads in place of the tool's own result. It may pause the run."""
        if not _private_api.can_pause(self._ctx):
            verdict = await self._gates.give_up(call, verdict)
        if verdict.can_resume and verdict.ticket is not None:
            stage = "tool_result" if verdict.tool_ran else "tool_call"
            payload: dict[str, Any] = {"rubricgate": stage, "ticket": verdict.ticket.id}
            if context.tool_confirmation is not None:  # Kept for the tool, which asked for it.
                payload["confirmation"] = context.tool_confirmation.model_dump(mode="json")
            context.request_confirmation(hint=verdict.message, payload=payload)
            context.actions.skip_summarization = True
        return _response(verdict)


def _response(verdict: kit.Verdict) -> dict[str, Any]:
    """A verdict as a tool's result in ADK, where an error has the key `error`."""
    if verdict.action in ("refuse", "wait"):
        return {"error": verdict.text}
    plain = kit.to_plain(verdict.value)
    response = plain if isinstance(plain, dict) else {"result": plain}
    if not verdict.note:
        return response
    return {"error" if response.get("error") or response.get("isError") else "result": verdict.text}


def _model_for(name: str, parameters: dict[str, tuple[Any, Any]]) -> type[BaseModel]:
    # By alias, since a parameter may have a name that pydantic keeps for itself.
    fields: dict[str, Any] = {
        f"field_{index}": (Annotated[kind, Field(alias=parameter)], default)
        for index, (parameter, (kind, default)) in enumerate(parameters.items())
    }
    config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)
    return create_model(name, __config__=config, **fields)
