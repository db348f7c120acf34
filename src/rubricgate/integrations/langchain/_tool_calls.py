"""The `tool_call` stage: a tool runs only with arguments that were accepted or approved."""

from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool

from rubricgate import Review
from rubricgate.integrations.kit import GatedRun, Verdict, run_sync, to_plain

from ._arguments import Arguments
from ._hiding import without_stream_or_context_callbacks
from ._internals import with_methods
from ._messages import as_text, stamped
from ._pause import decide
from ._step import Handler, call
from ._tool_step import RAN_WITH, ToolStep, as_result, key_for

_CHANGED = "The tool did not run, since its arguments changed after they were reviewed."


class ToolCall(ToolStep):
    stage = "tool_call"

    def __init__(self, run: GatedRun, request: ToolCallRequest, can_pause: bool) -> None:
        super().__init__(run, request)
        self._can_pause, self._arguments = can_pause, Arguments(request.tool)
        self._validated: dict[str, Any] = {}
        self._permitted: dict[str, Any] = {}
        self._verdict = Verdict("refuse")

    async def gated(self, handler: Handler) -> Any:
        """The tool's result, or what the model gets in its place."""
        request, tool = self.request, self.request.tool
        refusal = await self._rule_on(request.tool_call["args"])
        if not self.run.is_enforcing:
            return await call(self.run, handler, request)
        if refusal is None and tool is None:  # Later middleware may supply it, unguarded.
            refusal = await self.claim()
        if refusal is not None:
            return refusal
        permitted: Any = {**request.tool_call, "args": self._permitted}
        request = request.override(tool_call=permitted)
        if tool is not None:
            request = request.override(tool=_guarded(tool, self))
        is_edited = self._verdict.is_edited
        result = await call(self.run, handler, request)
        if is_edited and isinstance(result, ToolMessage) and result.status != "error":
            return stamped(result, RAN_WITH, as_text(self._permitted))
        return result

    async def decide(self) -> Verdict:
        with without_stream_or_context_callbacks():
            return await self.run.rule(
                self._validated,
                self.context,
                tool=self.name,
                key=self.key,
                turn=self.turn,
                schema=self._arguments.schema(),
                conform=as_result,
                conform_edit=self._arguments.edited,
            )

    async def resume(self, case: dict[str, Any], review: Review | None) -> Verdict:
        edited = self._arguments.edited
        return await self.run.resume(case, review, value=self._validated, conform_edit=edited)

    async def confirm(self, arrived: dict[str, Any]) -> ToolMessage | None:
        """Rule again if later middleware has changed the arguments. Gives the refusal, if any."""
        if self._arguments.are_same(self._permitted, arrived):
            return None
        self.key = key_for(self.request.runtime, self.key, "changed")
        refusal = await self._rule_on(arrived)
        if (
            refusal is None and self._verdict.is_edited
        ):  # The gates before this one have not seen it.
            return self.message(_CHANGED, is_error=True)
        return refusal

    async def claim(self) -> ToolMessage | None:
        """Spend the approval, if the call rests on one. Gives the refusal, if any."""
        verdict = await self.run.claim(self._verdict)
        return None if verdict.action == "proceed" else self.in_place_of_result(verdict)

    async def _rule_on(self, given: dict[str, Any]) -> ToolMessage | None:
        try:
            self._validated = self._arguments.validated(given)
        except Exception as error:
            text = f"The tool did not run. Fix its arguments and call it again. {error}"
            return self.message(text, is_error=True)
        verdict = await decide(self, self._can_pause)
        if verdict.action == "proceed" and verdict.decision is None:
            verdict = await self._as_first_ruled(verdict)
        if verdict.action != "proceed":
            return self.in_place_of_result(verdict)
        as_given = self._arguments.to_send(given, self._validated)
        self._verdict, self._permitted = verdict, verdict.value if verdict.is_edited else as_given
        return None

    async def _as_first_ruled(self, saved: Verdict) -> Verdict:
        """A verdict from a checkpoint has lost its ticket, and may be about other arguments."""
        edited = self._arguments.edited
        stored = await self.run.recall(
            self.key, value=self._validated, tool=self.name, conform_edit=edited
        )
        if stored is not None:
            return stored
        is_edited = to_plain(saved.value) != to_plain(self._validated)
        return Verdict("proceed", saved.value, is_edited=is_edited)


@dataclass(frozen=True)
class _Guard:
    """Stands in for a tool's `invoke`, which comes after every middleware, whatever their order.

    No approval is spent until each gate has let the final arguments through.
    """

    tool: BaseTool
    gates: tuple[ToolCall, ...]

    def __call__(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return run_sync(self._refusal(input)) or self.tool.invoke(input, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self._refusal(input) or await self.tool.ainvoke(input, config, **kwargs)

    async def _refusal(self, input: Any) -> ToolMessage | None:
        arguments = input["args"] if input.get("type") == "tool_call" else input
        for gate in self.gates:
            if refusal := await gate.confirm(arguments):
                return refusal
        for gate in self.gates:
            if refusal := await gate.claim():
                return refusal
        return None


def _guarded(tool: BaseTool, gate: ToolCall) -> BaseTool:
    outer: object = tool.invoke
    guard = (
        _Guard(outer.tool, (*outer.gates, gate))
        if isinstance(outer, _Guard)
        else _Guard(tool, (gate,))
    )
    return with_methods(tool, invoke=guard, ainvoke=guard.ainvoke)
