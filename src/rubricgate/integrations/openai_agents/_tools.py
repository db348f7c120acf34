"""The `tool_call` and `tool_result` stages.

The runner asks `needs_approval` whether to pause, then the input guardrail whether to run the tool,
and then the output guardrail what the model may read. A call that is resumed skips the first.
"""

import copy
import json
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jsonschema
from agents import (
    FunctionTool,
    RunContextWrapper,
    ToolApprovalItem,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    ToolOutputGuardrail,
    ToolOutputGuardrailData,
)
from agents.models.fake_id import FAKE_RESPONSES_ID
from agents.tool_context import ToolContext
from pydantic import ValidationError
from referencing import Registry

from rubricgate import Review
from rubricgate.integrations import kit

from ._answers import describe
from ._history import NOTICE
from ._internals import Signature, needs_own_approval, parse_arguments
from ._run import Hooks, Run, current_run

_AGAIN = "_review"
"""Ends the id of a call that runs nothing, and stands for a result that is under review."""


@dataclass
class _Ruling:
    verdict: kit.Verdict
    """That of the first gate that objects, or else one to proceed with what all of them passed."""
    passed: dict[kit.GatedRun, kit.Verdict] = field(default_factory=dict)
    can_pause: bool = False
    is_paused: bool = False
    is_edited: bool = False
    is_of_result: bool = False

    @property
    def lets_run(self) -> bool:
        return self.verdict.action == "proceed" and not self.is_of_result


class ToolGates:
    """Makes `tool`, a copy of `original` that consults the gates."""

    def __init__(self, original: FunctionTool, hooks: Hooks) -> None:
        self.original, self.hooks, self.name = original, hooks, original.qualified_name
        self.tool = tool = copy.copy(original)
        self._invoke, tool.on_invoke_tool = tool.on_invoke_tool, self.invoke
        vars(tool)["rubricgate"] = self
        self.is_covered = any(map(self._is_covered_by, hooks.values()))
        if self.is_covered or callable(original.needs_approval):
            tool.needs_approval = self._needs_approval
        if self.is_covered:
            before = ToolInputGuardrail[Any](self._before, "rubricgate")
            after = ToolOutputGuardrail[Any](self._after, "rubricgate")
            tool.tool_input_guardrails = [*(tool.tool_input_guardrails or ()), before]
            tool.tool_output_guardrails = [*(tool.tool_output_guardrails or ()), after]

    @cached_property
    def _signature(self) -> Signature:
        return Signature(self.original)

    def _is_covered_by(self, hook: kit.GateHook) -> bool:
        return hook.covers(self.name) or hook.covers(self.original.name)

    def gates(self, run: Run, stage: kit.Stage) -> list[kit.GatedRun]:
        hooks = {key: hook for key, hook in self.hooks.items() if self._is_covered_by(hook)}
        return run.gates_at(stage, hooks)

    async def _needs_approval(
        self, context: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str
    ) -> bool:
        text = json.dumps(arguments)
        if self.is_covered:
            return await self.must_pause(current_run(), call_id, text)
        return await needs_own_approval(self.original, context, text, call_id)

    async def must_pause(self, run: Run, call_id: str, text: str) -> bool:
        ruling = run.rulings[call_id] = await self._rule(run, call_id, text, None)
        if ruling.lets_run:
            text = json.dumps(kit.to_plain(ruling.verdict.value)) if ruling.is_edited else text
            context = run.turn.context
            ruling.is_paused = await needs_own_approval(self.original, context, text, call_id)
        else:
            ruling.is_paused = ruling.can_pause
        return ruling.is_paused

    async def record_rejection(self, run: Run, call_id: str) -> None:
        key = run.key_for(call_id.removesuffix(_AGAIN))
        for gate in self.gates(run, "tool_result" if call_id.endswith(_AGAIN) else "tool_call"):
            verdict = await gate.recall(key, tool=self.name)
            if verdict is not None and verdict.action == "wait":
                await gate.resume(verdict.checkpoint(), Review.reject())

    async def _before(self, data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        run, call_id, text = current_run(), data.context.tool_call_id, data.context.tool_arguments
        if call_id not in run.rulings:  # The runner did not ask, so `state.approve` was called.
            run.rulings[call_id] = await self._rule(run, call_id, text, Review.approve())
        ruling = run.rulings[call_id]
        if ruling.is_paused:  # With `pre_approval_tool_input_guardrails`, before the pause.
            return ToolGuardrailFunctionOutput.allow()
        verdict = ruling.verdict
        if ruling.lets_run:
            verdict = await _claim(ruling)
            if verdict.action == "proceed":
                return ToolGuardrailFunctionOutput.allow()
        del run.rulings[call_id]
        return ToolGuardrailFunctionOutput.reject_content(_text_for(verdict))

    async def invoke(self, context: ToolContext[Any], arguments: str) -> Any:
        run = current_run()
        # There is no ruling for an ungated tool, or for an agent that goes on after its own pause.
        ruling = run.rulings.pop(context.tool_call_id, None)
        if ruling is not None and ruling.is_paused:
            return f"{NOTICE}The call is waiting for approval, and the tool has not run."
        if ruling is not None and any(gate.is_enforcing for gate in ruling.passed):
            if ruling.is_edited:
                arguments = json.dumps(kit.to_plain(ruling.verdict.value))
                context.tool_arguments = arguments
            self._signature.bind(context, arguments, ruling.verdict.value)
        with ExitStack() as stack:
            for gate in run.gates.values():
                stack.enter_context(gate.collecting_context())
            return await self._invoke(context, arguments)

    async def _after(self, data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
        run, call = current_run(), data.context
        ruling = _Ruling(kit.Verdict("proceed", data.output))
        await self._consult(run, self.gates(run, "tool_result"), ruling, call.tool_call_id, None)
        if ruling.can_pause:
            run.results_in_review.append(call.tool_call)
        if ruling.verdict.action == "proceed" and not ruling.is_edited:
            return ToolGuardrailFunctionOutput.allow()
        return ToolGuardrailFunctionOutput.reject_content(_text_for(ruling.verdict))

    async def _rule(self, run: Run, call_id: str, text: str, review: Review | None) -> _Ruling:
        if call_id.endswith(_AGAIN):
            return await self._reviewed_result(run, call_id.removesuffix(_AGAIN), review)
        gates = self.gates(run, "tool_call")
        try:
            ruling = _Ruling(kit.Verdict("proceed", self._validated(text) if gates else None))
        except ValueError as error:
            if not any(gate.is_enforcing for gate in gates):
                return _Ruling(kit.Verdict("proceed"))
            faults = describe(error) if isinstance(error, ValidationError) else error
            return _Ruling(kit.Verdict("refuse", message=f"The arguments do not fit. {faults}"))
        return await self._consult(run, gates, ruling, call_id, review, is_call=True)

    async def _reviewed_result(self, run: Run, call_id: str, review: Review | None) -> _Ruling:
        gates = self.gates(run, "tool_result")
        for index in reversed(range(len(gates))):
            verdict = await gates[index].recall(run.key_for(call_id), tool=self.name)
            if verdict is not None:
                ruling = _Ruling(kit.Verdict("proceed", verdict.value), is_of_result=True)
                await _note(ruling, gates[index], verdict, review)
                return await self._consult(run, gates[index + 1 :], ruling, call_id, None)
        return _Ruling(kit.Verdict("refuse", message="The tool's result was withheld."))

    async def _consult(
        self,
        run: Run,
        gates: list[kit.GatedRun],
        ruling: _Ruling,
        call_id: str,
        review: Review | None,
        is_call: bool = False,
    ) -> _Ruling:
        """Ask each gate in turn, until one objects."""
        schema = self.original.params_json_schema if is_call else None
        keys = dict.fromkeys(gates, run.key_for(call_id))
        while ruling.verdict.action == "proceed" and len(ruling.passed.keys() & keys) < len(keys):
            gate = next(gate for gate in gates if gate not in ruling.passed)
            about = {
                "value": ruling.verdict.value,
                "conform_edit": self._fitted if is_call else None,
            }
            # An approval in the SDK's state answers a ticket that was open, and never a new one.
            known = await gate.recall(keys[gate], tool=self.name, **about) if review else None
            verdict = known or await gate.rule(
                context=run.context,
                tool=self.name,
                key=keys[gate],
                turn=run.step,
                schema=schema,
                **about,
            )
            await _note(ruling, gate, verdict, review if known else None, **about)
            review = None if known and known.action == "wait" else review
            if is_call and ruling.verdict.is_edited:
                # The gates that accepted the old arguments have not seen these.
                for stale, earlier in list(ruling.passed.items()):
                    if earlier.ticket is None and stale.is_enforcing:
                        del ruling.passed[stale]
                        keys[stale] += "-edited"
        return ruling

    def _validated(self, text: str) -> dict[str, Any]:
        arguments = parse_arguments(text or "{}")
        if arguments is None:
            raise ValueError("They are not a JSON object.")
        model = self._signature.model
        return self._fitted(arguments) if model is None else dict(model(**arguments))

    def _fitted(self, arguments: Any) -> dict[str, Any]:
        if self._signature.model is not None:
            return dict(kit.to_type(arguments, self._signature.model))
        schema = self.original.params_json_schema
        try:  # An empty registry, so that a server's `$ref` fetches nothing.
            jsonschema.validate(arguments, schema, registry=Registry())
        except jsonschema.ValidationError as error:
            raise ValueError(f"{error.json_path} fails {error.validator!r}") from None
        return dict(arguments)


async def _note(
    ruling: _Ruling, gate: kit.GatedRun, verdict: kit.Verdict, review: Review | None, **about: Any
) -> None:
    if verdict.action == "wait" and review is not None:
        verdict = await gate.resume(verdict.checkpoint(), review, **about)
    ruling.verdict, ruling.is_edited = verdict, ruling.is_edited or verdict.is_edited
    ruling.can_pause = verdict.action == "wait" and gate.gate.store is not None
    ruling.passed[gate] = verdict


async def _claim(ruling: _Ruling) -> kit.Verdict:
    for gate, verdict in ruling.passed.items():
        if (claimed := await gate.claim(verdict)).action != "proceed":
            return claimed
    return ruling.verdict


def _text_for(verdict: kit.Verdict) -> str:
    """What the model reads in place of the tool's own result."""
    text = NOTICE + verdict.message if verdict.action in ("refuse", "wait") else verdict.value
    return text if isinstance(text, str) else json.dumps(kit.to_plain(text), ensure_ascii=False)


def _gates_for(call: Any, tools: list[Any]) -> ToolGates | None:
    name = ".".join(filter(None, (getattr(call, "namespace", None), call.name)))
    found = (t.rubricgate for t in tools if hasattr(t, "rubricgate") and t.rubricgate.is_covered)
    return next(
        (gates for gates in found if name in (gates.name, f"{gates.name}.{gates.name}")), None
    )


def calls_for_reviewed_results(run: Run, tools: list[Any]) -> list[Any]:
    """The runner pauses only before a tool, so a result under review gets a call of its own."""
    calls, run.results_in_review = run.results_in_review, []
    return [
        call.model_copy(update={"call_id": call.call_id + _AGAIN, "id": FAKE_RESPONSES_ID})
        for call in calls
        if _gates_for(call, tools)
    ]


def refuse_unreadable_calls(run: Run, tools: list[Any], output: list[Any]) -> None:
    """The runner would pause for these without asking the gates, and no ticket would say why."""
    for call in output:
        if call.type == "function_call" and _gates_for(call, tools):
            call.arguments = call.arguments.strip() or "{}"
            if parse_arguments(call.arguments) is None:
                run.turn.context.reject_tool(
                    ToolApprovalItem(run.agent, call, call.name),
                    rejection_message=f"{NOTICE}The arguments are not a JSON object.",
                )


async def apply_reviews(run: Run, tools: list[Any]) -> None:
    """A resumed run looks only at the SDK's own approvals, so match those and the tickets."""
    context = run.turn.context
    for item in run.turn.state.get_interruptions():
        call: Any = item.raw_item
        is_ours = item.agent is run.agent and getattr(call, "type", "") == "function_call"
        if not is_ours or (gates := _gates_for(call, tools)) is None:
            continue
        status = context.get_approval_status(item.name or "", call.call_id, existing_pending=item)
        if status is False:
            await gates.record_rejection(run, call.call_id)
        elif status is None and not await gates.must_pause(run, call.call_id, call.arguments):
            if (ruling := run.rulings[call.call_id]).lets_run:
                context.approve_tool(item)
            else:  # An approval that stayed in the state could later pass for a person's.
                context.reject_tool(item, rejection_message=_text_for(ruling.verdict))
