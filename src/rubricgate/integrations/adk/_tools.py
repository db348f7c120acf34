"""The two tool stages, and pausing for a review with ADK's tool confirmation."""

from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from google.adk.agents import InvocationContext
from google.adk.events import Event
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.tool_context import ToolContext
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model

from rubricgate import RubricError
from rubricgate.integrations.adk import _internals
from rubricgate.integrations.adk._history import SET_RESPONSE, standard_context, text_of
from rubricgate.integrations.adk._model import faults_in
from rubricgate.integrations.kit import GatedRun, GateHook, Verdict, to_plain, to_type

TRANSFER = "transfer_to_agent"
_CANCELLED = "The call was cancelled while it waited for a review. Do not make it again."
_LOST = "The tool ran, but its result is no longer available."

Response = dict[str, Any] | None


class _Arguments:
    """Validates a call. By default ADK does not, so a check could see "900" for a number."""

    def __init__(self, tool: BaseTool) -> None:
        self._parameters, self.schema = _internals.parameters_of(tool), None
        if self._parameters is None:
            self.schema = _internals.declared_schema(tool)
            return
        # By alias, since a parameter may have a name that pydantic keeps for itself.
        fields: dict[str, Any] = {
            f"field_{index}": (Annotated[kind, Field(alias=name)], default)
            for index, (name, (kind, default)) in enumerate(self._parameters.items())
        }
        config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)
        self._model = create_model(tool.name, __config__=config, **fields)
        with suppress(PydanticUserError):
            self.schema = self._model.model_json_schema()

    def from_model(self, args: dict[str, Any]) -> dict[str, Any]:
        """ADK drops the arguments that a function does not take."""
        known = args if self._parameters is None else self._parameters
        return self.validate({name: value for name, value in args.items() if name in known})

    def validate(self, args: Any) -> dict[str, Any]:
        if self._parameters is None:
            return dict(to_type(args, dict))
        values = dict(self._model.model_validate(args)).values()
        return dict(zip(self._parameters, values, strict=True))


class _Call:
    """One call of a tool, and what the session says about it."""

    def __init__(self, ctx: InvocationContext, tool: BaseTool, context: ToolContext) -> None:
        self.tool, self.context, self.id = tool, context, context.function_call_id or ""
        self.paused_by: str | None = None
        for event in reversed(ctx.session.events):
            asked = event.actions.requested_tool_confirmations.get(self.id)
            if asked and isinstance(asked.payload, dict) and event.author != "user":
                self.paused_by = self.paused_by or asked.payload.get("rubricgate")
            if any(call.id == self.id for call in event.get_function_calls()):
                break
        self.event = event
        self.key = f"{event.id}:{self.id}"  # Some providers use the same ids in every reply.
        self.about: dict[str, Any] = {
            "context": partial(standard_context, ctx),
            "tool": tool.name,
            "key": self.key,
            "turn": event.id,
        }


class ToolGates:
    def __init__(self, ctx: InvocationContext) -> None:
        self.gates: list[tuple[str, GateHook, GatedRun]] = []
        self._ctx = ctx
        self._answered: set[str | None] = set()
        self._cleared: set[str | None] = set()
        self._paused_again: list[_Call] = []

    def _covering(self, name: str | None, stage: str) -> dict[str, GatedRun]:
        return {
            label: run
            for label, hook, run in self.gates
            if hook.stage == stage
            and hook.covers(name or "")
            and (hook.tools or name not in (TRANSFER, SET_RESPONSE))
        }

    async def before(
        self, tool: BaseTool, args: dict[str, Any], tool_context: ToolContext
    ) -> Response:
        """The result to give in place of the tool's, or `None` to run it with `args`."""
        on_call = self._covering(tool.name, "tool_call")
        on_result = self._covering(tool.name, "tool_result")
        if not (on_call or on_result) or type(tool) is BaseTool:  # The latter is an unknown tool.
            self._cleared.add(tool_context.function_call_id)
            return None
        call, answer = _Call(self._ctx, tool, tool_context), tool_context.tool_confirmation
        response: Response
        if call.paused_by and answer and not answer.confirmed:
            response = {"error": _CANCELLED}
        elif call.paused_by in on_result:
            response = await self._resume_result(call, on_result)
        else:
            response = await self._rule_on_call(call, args, on_call)
        if response is not None or await _awaits_own_confirmation(call, args):
            self._answered.add(call.id)
        return response

    async def after(self, tool: BaseTool, result: Any, tool_context: ToolContext) -> Response:
        """The result to give in place of `result`, or `None` to keep it."""
        self._cleared.add(tool_context.function_call_id)
        runs = self._covering(tool.name, "tool_result")
        if not runs or tool_context.function_call_id in self._answered:
            return None
        if tool.is_long_running and not result:
            return None
        return await self._rule_on_result(_Call(self._ctx, tool, tool_context), result, runs)

    def to_emit(self, event: Event, answers_are_gated: bool) -> list[Event]:
        """An event of results, with the confirmation requests that ADK omits on a second pause."""
        actions = event.actions
        is_paused = actions.requested_tool_confirmations or actions.requested_auth_configs
        exits_loop = actions.escalate and not text_of(event)
        is_final = actions.skip_summarization and not (is_paused or exits_loop)
        for result in event.get_function_responses():
            runs = self._covering(result.name, "tool_result").values()
            if any(run.is_enforcing for run in runs):
                if result.id not in self._cleared | self._answered:
                    raise RubricError(
                        f"a plugin's after_tool_callback replaced the result of {result.name!r}, "
                        "so ADK skipped the gate; have it return None, or move it to the agent"
                    )
            elif answers_are_gated and is_final and any((result.response or {}).values()):
                raise RubricError(
                    f"skip_summarization made the result of {result.name!r} an unscored answer; "
                    "turn it off, or add a gate with stage='tool_result' on that tool"
                )
            self._answered.discard(result.id)
            self._cleared.discard(result.id)
        if not self._paused_again:
            return [event]
        origins = {call.event.id: call.event for call in self._paused_again}.values()
        self._paused_again = []
        ask = _internals.generate_request_confirmation_event
        return [*filter(None, (ask(self._ctx, origin, event) for origin in origins)), event]

    async def _rule_on_call(
        self, call: _Call, args: dict[str, Any], runs: dict[str, GatedRun]
    ) -> Response:
        if not runs:
            return None
        is_enforcing = any(run.is_enforcing for run in runs.values())
        arguments = _Arguments(call.tool)
        try:
            value = arguments.from_model(args)
        except ValidationError as error:
            message = f"The tool did not run. Fix its arguments: {faults_in(error)}"
            return {"error": message} if is_enforcing else None
        passed: dict[str, Verdict] = {}
        keys = dict.fromkeys(runs, call.key)
        while label := next((label for label in runs if label not in passed), None):
            about = {**call.about, "key": keys[label], "schema": arguments.schema}
            verdict = await runs[label].rule(value, **about, conform_edit=arguments.validate)
            if verdict.action != "proceed":
                return self._instead(call, label, runs[label], verdict)
            if verdict.is_edited and to_plain(verdict.value) != to_plain(value):
                value = verdict.value
                # The gates that accepted the old arguments have not seen these.
                for stale in [other for other in passed if passed[other].ticket is None]:
                    del passed[stale]
                    keys[stale] += "+"
            passed[label] = verdict
        if is_enforcing:
            args.clear()
            args.update(value)
        # An approval is spent only once nothing else can hold the call back.
        for label in () if await _awaits_own_confirmation(call, args) else passed:
            run = runs[label]
            if run.is_enforcing and (claimed := await run.claim(passed[label])).action != "proceed":
                return self._instead(call, label, run, claimed)
        return None

    async def _rule_on_result(
        self, call: _Call, result: Any, runs: dict[str, GatedRun]
    ) -> Response:
        response = None
        for label, run in runs.items():
            verdict = await run.rule(result, **call.about)
            if verdict.action in ("refuse", "wait"):
                return self._instead(call, label, run, verdict)
            if verdict.action == "substitute" or verdict.is_edited:
                result, response = verdict.value, _as_response(verdict.value)
        return response

    async def _resume_result(self, call: _Call, runs: dict[str, GatedRun]) -> Response:
        """The tool has run, and its result is on the ticket."""
        gates = list(runs.items())
        (label, run), *later = gates[list(runs).index(call.paused_by or "") :]
        verdict = await run.recall(call.key, tool=call.tool.name)
        if verdict is None:
            return {"error": _LOST}
        if verdict.action in ("refuse", "wait"):
            return self._instead(call, label, run, verdict)
        ruled = await self._rule_on_result(call, verdict.value, dict(later))
        return _as_response(verdict.value) if ruled is None else ruled

    def _instead(self, call: _Call, label: str, run: GatedRun, verdict: Verdict) -> Response:
        if verdict.action == "substitute":
            return _as_response(verdict.value)
        if verdict.action == "wait" and verdict.ticket and run.gate.store is not None:
            payload = {"rubricgate": label, "ticket": verdict.ticket.id}
            call.context.request_confirmation(hint=verdict.message, payload=payload)
            call.context.actions.skip_summarization = True
            if call.context.tool_confirmation is not None:
                self._paused_again.append(call)
        return {"error": verdict.message}


async def _awaits_own_confirmation(call: _Call, args: dict[str, Any]) -> bool:
    answer = call.context.tool_confirmation
    if answer and answer.confirmed:
        return False
    return await call.tool.check_require_confirmation(args, call.context) is True


def _as_response(value: Any) -> dict[str, Any]:
    plain = to_plain(value)
    return plain if isinstance(plain, dict) else {"result": plain}
