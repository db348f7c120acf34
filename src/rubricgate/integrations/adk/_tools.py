"""The two tool stages, and pausing for a review with ADK's tool confirmation."""

from collections.abc import Sequence
from dataclasses import dataclass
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
from ._messages import NOTE, Session, note_on, paused_calls, text_of
from ._output import SET_RESPONSE

TRANSFER = "transfer_to_agent"
_CANCELLED = "The tool did not run. The call was cancelled while it waited for a review."
_CANNOT_PAUSE = "It needs a person's review, and this run cannot wait for one."
_RESULT_IS_LOST = "The tool ran, but its result is no longer available."

Response = dict[str, Any] | None


@dataclass
class _Call:
    """One tool call: what the session says of it, and what has become of it in this run.

    Attributes:
        event: The model's reply that made it.
        pause: If a gate paused it last, the payload of that request for confirmation.
        interruptions: How often the tool has started, and then paused itself.
        is_resumed: It goes on after a pause.
        status: `refused` until the tool starts, then `ran`, `failed` or `interrupted`.
        is_answered: Its result is a gate's notice or ADK's, and is not scored.
        edit_note: What to tell the model, if its arguments were edited.
    """

    id: str | None
    event: Event
    pause: dict[str, Any] | None
    interruptions: int
    is_resumed: bool = False
    status: str = "refused"
    is_answered: bool = False
    edit_note: str = ""

    @property
    def key(self) -> str:
        """Some providers use the same ids in every reply. Each start needs its own approval."""
        return f"{self.event.id}:{self.id}" + "+" * self.interruptions

    def as_made(self, name: str, key: str | None = None) -> kit.PendingCall:
        """The call as the model wrote it, for the gates on its result."""
        args = next((c.args for c in self.event.get_function_calls() if c.id == self.id), None)
        key = key or self.key
        return kit.PendingCall(name, args or {}, id=self.id, key=key, turn=self.event.id)


class ToolStages:
    """The tool calls of one run of one agent."""

    def __init__(self, ctx: InvocationContext, gates: kit.AgentGates) -> None:
        self._ctx, self._gates = ctx, gates
        self._running: dict[str | None, _Call] = {}

    async def before(self, tool: BaseTool, args: dict[str, Any], context: ToolContext) -> Response:
        """The result to give in place of the tool's, or `None` to run it with `args`."""
        call = self._state_of(context)
        if type(tool) is BaseTool:  # The model made it up, and ADK will say so.
            return None
        answer = context.tool_confirmation
        call.is_resumed = answer is not None or call.interruptions > 0
        if call.pause is not None:  # The answer is to the gate's pause, and not to the tool's own.
            own = call.pause.get("confirmation")
            context.tool_confirmation = own and ToolConfirmation.model_validate(own)
        pending = self._pending(tool, args, call)
        if call.pause is not None and answer is not None and not answer.confirmed:
            await self._gates.withdraw(call.key)
            verdict = kit.Verdict("refuse", message=_CANCELLED)
        elif call.pause is not None and (reviewed := await self._gates.reviewed_result(pending)):
            verdict = reviewed
        elif call.pause is not None and call.pause["rubricgate"] == "tool_result":
            verdict = kit.Verdict("refuse", message=_RESULT_IS_LOST, tool_ran=True)
        else:
            verdict = await self._rule_on_call(pending, tool, args, context)
        if verdict.action == "proceed":
            call.status = "refused" if call.is_answered else "ran"
            return None
        call.is_answered, call.status = True, "ran" if verdict.tool_ran else "refused"
        return await self._instead(verdict, call.key, context)

    async def _rule_on_call(
        self, pending: kit.PendingCall, tool: BaseTool, args: dict[str, Any], context: ToolContext
    ) -> kit.Verdict:
        hooks, call = self._hooks_for(tool.name), self._state_of(context)
        verdict = await self._gates.before_tool(pending, claim=False, hooks=hooks)
        if verdict.action != "proceed" or not any(hook.covers(tool.name) for hook in hooks):
            return verdict
        if self._acts(tool.name, "tool_call"):
            args.clear()
            args.update(verdict.value)
        answer = context.tool_confirmation
        is_confirmed = answer is not None and answer.confirmed
        if not is_confirmed and await tool.check_require_confirmation(args, context) is True:
            call.is_answered = True  # An approval is spent only when nothing else can hold it.
            return verdict
        call.edit_note = verdict.note
        return await self._gates.before_tool(pending, hooks=hooks)

    async def after(self, tool: BaseTool, result: Any, context: ToolContext) -> Response:
        """The result to give in place of `result`, or `None` to keep it."""
        call, hooks = self._state_of(context), self._hooks_for(tool.name)
        if call.is_answered or (tool.is_long_running and not result):
            return None
        if not any(hook.covers(tool.name) for hook in hooks):
            return None
        if context.actions.requested_tool_confirmations or context.actions.requested_auth_configs:
            call.status = "interrupted"
            call.interruptions += 1
        verdict = await self._gates.after_tool(call.as_made(tool.name), result, hooks=hooks)
        # With `skip_summarization` the result is the answer, and no model will read of an edit.
        note = "" if context.actions.skip_summarization else call.edit_note
        if not note or verdict.action in ("refuse", "wait"):
            is_kept = verdict.action == "proceed"
            return None if is_kept else await self._instead(verdict, call.key, context)
        response = {"function_response": {"response": _as_response(verdict.value)}}
        [read] = kit.read_messages([{"role": "user", "parts": [response]}])[0].results
        text = "\n".join([note, *(read.texts or [kit.as_text(read.value)])])
        return {"result" if read.status == "ran" else "error": text}

    def on_error(self, context: ToolContext) -> None:
        """A callback or a plugin may turn the exception into what reads like a result."""
        self._state_of(context).status = "failed"

    async def rule_on_supplied_results(self, session: Session, labels: Sequence[str]) -> None:
        """A client sends a long-running tool's result in a message, which no callback sees."""
        message = session.latest_from_user() if labels else None
        if message is None or session.has_passed(message, labels):
            return
        supplied = [r for r in message.get_function_responses() if not _is_adks(r.name)]
        replaced = {}
        for result in supplied:
            key = f"{message.id}:{result.id}"
            call = self._find(result.id).as_made(result.name or "", key)
            response = result.response or {}
            value = response["result"] if list(response) == ["result"] else response
            verdict = await self._gates.after_tool(call, value)
            if verdict.action != "proceed":
                replaced[result.id] = await self._instead(verdict, key, None)
        if supplied:
            await session.note(message, labels, results=replaced)

    async def withdraw_abandoned_calls(self, session: Session) -> None:
        """If the user has spoken in place of resuming, close the tickets of the last pause."""
        message = session.latest_from_user()
        if message is None or message.get_function_responses():
            return
        settled, is_before = set(), False
        for event in reversed(_private_api.visible_events(self._ctx)):
            if is_before and event.author == "user" and not event.get_function_responses():
                break
            is_before |= event is message
            asked = paused_calls(event)
            is_earlier = is_before and event.invocation_id != self._ctx.invocation_id
            for result in event.get_function_responses() if is_earlier else ():
                if result.id not in asked:
                    settled.add(result.id)
                elif result.id not in settled:
                    settled.add(result.id)
                    await self._gates.withdraw(self._find(result.id).key)

    def to_emit(self, event: Event) -> list[Event]:
        """An event of results, after any request that a resumed call makes of the client."""
        actions, results = event.actions, event.get_function_responses()
        is_paused = actions.requested_tool_confirmations or actions.requested_auth_configs
        exits_loop = actions.escalate and not text_of(event)
        is_final = actions.skip_summarization and not (is_paused or exits_loop)
        for result in results if is_final and self._gates.enforces("output") else ():
            if _says_something(result.response) and not self._acts(result.name, "tool_result"):
                raise RubricError(
                    f"skip_summarization made the result of {result.name!r} an unscored answer; "
                    "turn it off, or add a gate with stage='tool_result' on that tool"
                )
        calls = [self._running.pop(result.id) for result in results if result.id in self._running]
        if statuses := {call.id: call.status for call in calls if call.status != "ran"}:
            event.custom_metadata = {**(event.custom_metadata or {}), NOTE: {"statuses": statuses}}
        resumed = {call.event.id: call.event for call in calls if call.is_resumed}.values()
        return (
            [*_private_api.pause_requests(self._ctx, resumed, event), event] if resumed else [event]
        )

    def require_unchanged(self, original: Event, changed: Event) -> None:
        """Refuse a result that a plugin has rewritten after the gates passed it."""
        passed = original.get_function_responses()
        for result in changed.get_function_responses():
            if result not in passed and self._acts(result.name, "tool_result"):
                raise RubricError(
                    f"a plugin's on_event_callback changed the result of {result.name!r} after "
                    "the gate had scored it; make the change in after_tool_callback"
                )

    def _hooks_for(self, name: str) -> list[kit.GateHook]:
        """ADK's own tools are gated only if `tools=` names them."""
        return [h for h in self._gates.hooks if h.tools or name not in (TRANSFER, SET_RESPONSE)]

    def _acts(self, name: str | None, stage: str) -> bool:
        name = name or ""
        hooks = (h for h in self._hooks_for(name) if h.stage == stage and h.covers(name))
        return any(self._gates.run_of(hook).is_enforcing for hook in hooks)

    def _state_of(self, context: ToolContext) -> _Call:
        id = context.function_call_id
        return self._running.get(id) or self._running.setdefault(id, self._find(id))

    def _find(self, id: str | None) -> _Call:
        """Read the session back to the reply that made a call."""
        payloads, interruptions = [], 0
        for event in reversed(self._ctx.session.events):
            if event.author != "user" and id in paused_calls(event):
                request = event.actions.requested_tool_confirmations.get(id)
                payloads.append(request and request.payload)
                interruptions += note_on(event).get("statuses", {}).get(id) == "interrupted"
            if any(call.id == id for call in event.get_function_calls()):
                break
        pause = payloads[0] if payloads else None
        is_ours = isinstance(pause, dict) and "rubricgate" in pause
        return _Call(id, event, pause if is_ours else None, interruptions)

    def _pending(self, tool: BaseTool, args: dict[str, Any], call: _Call) -> kit.PendingCall:
        schema: Any = None
        if any(hook.stage == "tool_call" and hook.covers(tool.name) for hook in self._gates.hooks):
            if (parameters := _private_api.parameters_of(tool)) is None:
                schema = _private_api.declared_schema(tool)
            else:  # ADK drops the arguments that a function does not take, and validates none.
                schema = _model_for(tool.name, parameters)
                args = {name: value for name, value in args.items() if name in parameters}
        return kit.PendingCall(
            tool.name, dict(args), id=call.id, key=call.key, turn=call.event.id, schema=schema
        )

    async def _instead(
        self, verdict: kit.Verdict, key: str, context: ToolContext | None
    ) -> Response:
        """What the model reads in place of the tool's own result. It may pause the run."""
        if verdict.action == "substitute":
            return _as_response(verdict.value)
        if not verdict.can_resume or verdict.ticket is None:
            return {"error": verdict.message}
        if context is None or not _private_api.can_pause(self._ctx):
            await self._gates.withdraw(key)
            start = "The tool ran, but its result is withheld."
            return {
                "error": f"{start if verdict.tool_ran else 'The tool did not run.'} {_CANNOT_PAUSE}"
            }
        stage = "tool_result" if verdict.tool_ran else "tool_call"
        payload: dict[str, Any] = {"rubricgate": stage, "ticket": verdict.ticket.id}
        if context.tool_confirmation is not None:  # Kept for the tool, which asked for it.
            payload["confirmation"] = context.tool_confirmation.model_dump(mode="json")
        context.request_confirmation(hint=verdict.message, payload=payload)
        context.actions.skip_summarization = True
        return {"error": verdict.message}


def _model_for(name: str, parameters: dict[str, tuple[Any, Any]]) -> type[BaseModel]:
    # By alias, since a parameter may have a name that pydantic keeps for itself.
    fields: dict[str, Any] = {
        f"field_{index}": (Annotated[kind, Field(alias=parameter)], default)
        for index, (parameter, (kind, default)) in enumerate(parameters.items())
    }
    config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)
    return create_model(name, __config__=config, **fields)


def _as_response(value: Any) -> dict[str, Any]:
    plain = kit.to_plain(value)
    return plain if isinstance(plain, dict) else {"result": plain}


def _is_adks(name: str | None) -> bool:
    return (name or "").startswith("adk_request_")


def _says_something(response: Response) -> bool:
    return any((response or {}).values())
