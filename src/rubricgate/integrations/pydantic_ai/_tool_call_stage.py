"""The hooks that rule on a tool's arguments before it runs."""

from abc import ABC
from contextlib import suppress
from typing import Any, cast

from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.capabilities import CapabilityOrdering, WrapToolExecuteHandler
from pydantic_ai.messages import ToolCallPart

from rubricgate.integrations.kit import Verdict, to_plain

from ._arguments import ToolArguments
from ._history import context_of
from ._tool_stage import ToolHooks, gates_on


class _OtherCapability(ABC):  # noqa: B024
    """In an ordering, this matches every capability that is not a gate on tool calls."""

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        return ToolCallHooks not in other.__mro__


class ToolCallHooks(ToolHooks):
    def get_ordering(self) -> CapabilityOrdering:
        # Last, so that no other hook changes the arguments once they are scored.
        return CapabilityOrdering(position="innermost", wrapped_by=[cast("Any", _OtherCapability)])

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        self._check_names(ctx)
        if not self._hook.covers(call.tool_name):
            return await handler(args)
        with self._guarding(call):
            return await handler(args)

    async def before_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
    ) -> dict[str, Any]:
        gates = [gate for gate in gates_on(call) if isinstance(gate, ToolCallHooks)]
        if not self._hook.covers(call.tool_name):
            return args
        if gates[-1] is not self:
            return args  # The last gate asks them all, so that no approval is claimed in vain.
        return await _cleared_by_all(gates, ToolArguments(ctx, call, tool_def), args)

    @property
    def is_enforcing(self) -> bool:
        return self._run.is_enforcing

    async def rule(self, pending: ToolArguments, args: dict[str, Any], edits: int) -> Verdict:
        """Returns only a verdict to proceed."""
        ctx, call = pending.ctx, pending.call
        key = self._key(ctx, call)
        verdict = await self._run.rule(
            args,
            lambda: context_of(ctx, ctx.messages),
            tool=call.tool_name,
            key=f"{key}-{edits}" if key and edits else key,
            turn=ctx.run_step,
            schema=pending.edit_schema(args),
            conform_edit=pending.conform_edit,
        )
        if verdict.action != "proceed":
            self._stop(verdict, ctx)
        return verdict

    async def claim(self, verdict: Verdict, ctx: RunContext[Any]) -> None:
        if (verdict := await self._run.claim(verdict)).action != "proceed":
            self._stop(verdict, ctx)


async def _cleared_by_all(
    gates: list[ToolCallHooks], pending: ToolArguments, args: dict[str, Any]
) -> dict[str, Any]:
    """The arguments to run with: each gate has accepted them, or a person has ruled for it."""
    for shadow in (gate for gate in gates if not gate.is_enforcing):
        scored = args
        with suppress(Exception):  # Arguments that do not fit are scored as they are.
            scored = pending.validated(args)
        await shadow.rule(pending, scored, 0)
    enforcing = [gate for gate in gates if gate.is_enforcing]
    args = pending.validated(args) if enforcing else args
    verdicts: dict[int, Verdict] = {}
    edits_seen = [0] * len(enforcing)
    while unruled := [index for index in range(len(enforcing)) if index not in verdicts]:
        index = unruled[0]
        verdict = await enforcing[index].rule(pending, args, edits_seen[index])
        if verdict.is_edited and to_plain(verdict.value) != to_plain(args):
            # The gates that accepted the old arguments have not seen these.
            for stale in [other for other, earlier in verdicts.items() if earlier.ticket is None]:
                del verdicts[stale]
                edits_seen[stale] += 1
        verdicts[index], args = verdict, verdict.value
    for index, verdict in verdicts.items():
        await enforcing[index].claim(verdict, pending.ctx)
    return args
