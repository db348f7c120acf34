"""The two tool stages, and pausing for a review with ADK's tool confirmation."""

from collections.abc import Sequence
from typing import Annotated, Any

from google.adk.agents import InvocationContext
from google.adk.events import Event
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.tool_context import ToolContext
from pydantic import BaseModel, ConfigDict, Field, create_model

from rubricgate import RubricError
from rubricgate.integrations import kit

from . import _private_api
from ._messages import NOTE, Session, text_of
from ._output import SET_RESPONSE

TRANSFER = "transfer_to_agent"
_CANCELLED = "The tool did not run. The call was cancelled while it waited for a review."
_CANNOT_PAUSE = "It needs a person's review, and this run cannot wait for one."
_RESULT_IS_LOST = "The tool ran, but its result is no longer available."

Response = dict[str, Any] | None


class ToolStages:
    """The tool calls of one run of one agent."""

    def __init__(self, ctx: InvocationContext, gates: kit.AgentGates) -> None:
        self._ctx, self._gates = ctx, gates
        self._answered: set[str | None] = set()
        self._seen_after: set[str | None] = set()
        self._resumed: dict[str | None, Event] = {}
        self._statuses: dict[str | None, str] = {}
        self._edit_notes: dict[str | None, str] = {}

    async def before(self, tool: BaseTool, args: dict[str, Any], context: ToolContext) -> Response:
        """The result to give in place of the tool's, or `None` to run it with `args`."""
        id = context.function_call_id
        if type(tool) is BaseTool:  # The model made it up, and ADK will say so.
            self._seen_after.add(id)
            return None
        event, paused_at = self._find(id)
        if (answer := context.tool_confirmation) is not None:
            self._resumed[id] = event
        if paused_at is not None:
            context.tool_confirmation = None  # It answers our pause, and not the tool's own.
        call = self._call(tool, args, id, event)
        if paused_at is not None and answer is not None and not answer.confirmed:
            await self._gates.withdraw(_key(event, id))
            verdict = kit.Verdict("refuse", message=_CANCELLED)
        elif paused_at is not None and (reviewed := await self._gates.reviewed_result(call)):
            verdict = reviewed
        elif paused_at == "tool_result":
            verdict = kit.Verdict("refuse", message=_RESULT_IS_LOST, tool_ran=True)
        else:
            verdict = await self._rule_on_call(call, tool, args, context)
        if verdict.action == "proceed":
            return None
        self._answered.add(id)
        return await self._instead(verdict, call, context)

    async def _rule_on_call(
        self, call: kit.PendingCall, tool: BaseTool, args: dict[str, Any], context: ToolContext
    ) -> kit.Verdict:
        hooks = self._hooks_for(tool.name)
        verdict = await self._gates.before_tool(call, claim=False, hooks=hooks)
        if verdict.action != "proceed" or not any(hook.covers(tool.name) for hook in hooks):
            return verdict
        if self._acts(tool.name, "tool_call"):
            args.clear()
            args.update(verdict.value)
        answer = context.tool_confirmation
        is_confirmed = answer is not None and answer.confirmed
        if not is_confirmed and await tool.check_require_confirmation(args, context) is True:
            self._answered.add(call.id)  # An approval is spent only when nothing else can hold it.
            return verdict
        self._edit_notes[call.id] = verdict.note
        return await self._gates.before_tool(call, hooks=hooks)

    async def after(self, tool: BaseTool, result: Any, context: ToolContext) -> Response:
        """The result to give in place of `result`, or `None` to keep it."""
        self._seen_after.add(id := context.function_call_id)
        note, hooks = self._edit_notes.pop(id, ""), self._hooks_for(tool.name)
        if id in self._answered or (tool.is_long_running and not result):
            return None
        if not any(hook.covers(tool.name) for hook in hooks):
            return None
        call = _as_made(self._find(id)[0], id, tool.name)
        verdict = await self._gates.after_tool(call, result, hooks=hooks)
        # With `skip_summarization` the result is the answer, and no model will read of an edit.
        if not note or context.actions.skip_summarization or verdict.action in ("refuse", "wait"):
            is_kept = verdict.action == "proceed"
            return None if is_kept else await self._instead(verdict, call, context)
        response = {"function_response": {"response": _as_response(verdict.value)}}
        [read] = kit.read_messages([{"role": "user", "parts": [response]}])[0].results
        text = "\n".join([note, *(read.texts or [kit.as_text(read.value)])])
        return {"result" if read.status == "ran" else "error": text}

    def on_error(self, context: ToolContext) -> None:
        """A callback may turn the exception into what reads like a result."""
        self._statuses[context.function_call_id] = "failed"

    async def rule_on_supplied_results(self, session: Session, labels: Sequence[str]) -> None:
        """A client sends a long-running tool's result in a message, which no callback sees."""
        message = session.latest_from_user() if labels else None
        if message is None or session.has_passed(message, labels):
            return
        supplied = [r for r in message.get_function_responses() if not _is_adks(r.name)]
        replaced = {}
        for result in supplied:
            call = _as_made(self._find(result.id)[0], result.id, result.name or "", message)
            response = result.response or {}
            value = response["result"] if list(response) == ["result"] else response
            verdict = await self._gates.after_tool(call, value)
            if verdict.action != "proceed":
                replaced[result.id] = await self._instead(verdict, call, None)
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
            asked = event.actions.requested_tool_confirmations
            is_earlier = is_before and event.invocation_id != self._ctx.invocation_id
            for result in event.get_function_responses() if is_earlier else ():
                if result.id not in asked:
                    settled.add(result.id)
                elif result.id not in settled:
                    settled.add(result.id)
                    await self._gates.withdraw(_key(self._find(result.id)[0], result.id))

    def to_emit(self, event: Event) -> list[Event]:
        """An event of results, with the confirmation requests that ADK omits on a second pause."""
        actions, results = event.actions, event.get_function_responses()
        is_paused = actions.requested_tool_confirmations or actions.requested_auth_configs
        exits_loop = actions.escalate and not text_of(event)
        is_final = actions.skip_summarization and not (is_paused or exits_loop)
        for result in results:
            if self._acts(result.name or "", "tool_result"):
                if result.id not in self._seen_after | self._answered:
                    raise RubricError(
                        f"a plugin's after_tool_callback replaced the result of {result.name!r}, "
                        "so ADK skipped the gate; have it return None, or move it to the agent"
                    )
            elif is_final and self._gates.enforces("output") and _says_something(result.response):
                raise RubricError(
                    f"skip_summarization made the result of {result.name!r} an unscored answer; "
                    "turn it off, or add a gate with stage='tool_result' on that tool"
                )
            self._answered.discard(result.id)
            self._seen_after.discard(result.id)
        if statuses := {r.id: s for r in results if (s := self._statuses.pop(r.id, None))}:
            event.custom_metadata = {**(event.custom_metadata or {}), NOTE: {"statuses": statuses}}
        resumed = (self._resumed.pop(result.id, None) for result in results)
        origins = {origin.id: origin for origin in resumed if origin is not None}.values()
        ask = _private_api.generate_request_confirmation_event
        requests = (ask(self._ctx, origin, event) for origin in origins)
        return [
            *(request for request in requests if request and request.get_function_calls()),
            event,
        ]

    def _hooks_for(self, name: str) -> list[kit.GateHook]:
        """ADK's own tools are gated only if `tools=` names them."""
        return [h for h in self._gates.hooks if h.tools or name not in (TRANSFER, SET_RESPONSE)]

    def _acts(self, name: str, stage: str) -> bool:
        hooks = (h for h in self._hooks_for(name) if h.stage == stage and h.covers(name))
        return any(self._gates.run_of(hook).is_enforcing for hook in hooks)

    def _find(self, id: str | None) -> tuple[Event, str | None]:
        """The event that made a call; and, if its latest pause was a gate's, at which stage."""
        pauses: list[Any] = []
        for event in reversed(self._ctx.session.events):
            if event.author != "user":
                pauses += filter(None, [event.actions.requested_tool_confirmations.get(id or "")])
            if any(call.id == id for call in event.get_function_calls()):
                break
        payload = pauses[0].payload if pauses else None
        return event, payload.get("rubricgate") if isinstance(payload, dict) else None

    def _call(
        self, tool: BaseTool, args: dict[str, Any], id: str | None, event: Event
    ) -> kit.PendingCall:
        schema: Any = None
        if any(hook.stage == "tool_call" and hook.covers(tool.name) for hook in self._gates.hooks):
            if (parameters := _private_api.parameters_of(tool)) is None:
                schema = _private_api.declared_schema(tool)
            else:  # ADK drops the arguments that a function does not take, and validates none.
                schema = _model_for(tool.name, parameters)
                args = {name: value for name, value in args.items() if name in parameters}
        key = _key(event, id)
        return kit.PendingCall(tool.name, dict(args), id=id, key=key, turn=event.id, schema=schema)

    async def _instead(
        self, verdict: kit.Verdict, call: kit.PendingCall, context: ToolContext | None
    ) -> Response:
        """What the model reads in place of the tool's own result. It may pause the run."""
        if verdict.action == "substitute":
            if not verdict.tool_ran:
                self._statuses[call.id] = "refused"
            return _as_response(verdict.value)
        if not verdict.can_resume or verdict.ticket is None:
            return {"error": verdict.message}
        if context is None or not _private_api.can_pause(self._ctx):
            await self._gates.withdraw(call.key or "")
            start = "The tool ran, but its result is withheld."
            return {
                "error": f"{start if verdict.tool_ran else 'The tool did not run.'} {_CANNOT_PAUSE}"
            }
        stage = "tool_result" if verdict.tool_ran else "tool_call"
        payload = {"rubricgate": stage, "ticket": verdict.ticket.id}
        context.request_confirmation(hint=verdict.message, payload=payload)
        context.actions.skip_summarization = True
        return {"error": verdict.message}


def _key(event: Event, id: str | None) -> str:
    return f"{event.id}:{id}"  # Some providers use the same ids in every reply.


def _as_made(
    event: Event, id: str | None, name: str, supplied_in: Event | None = None
) -> kit.PendingCall:
    """A call as the model wrote it, for the gates on its result."""
    args = next((call.args for call in event.get_function_calls() if call.id == id), None)
    key = _key(supplied_in or event, id)
    return kit.PendingCall(name, args or {}, id=id, key=key, turn=event.id)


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
