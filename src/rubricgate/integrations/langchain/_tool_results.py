"""The `tool_result` stage: what a tool returns is scored before anybody sees it."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import BaseMessage

from rubricgate import Review
from rubricgate.integrations.kit import GatedRun, Verdict

from ._hiding import hidden_in, without_stream_or_context_callbacks
from ._messages import as_text, messages_from_tool
from ._pause import decide
from ._step import Handler, call
from ._tool_step import FROM_GATE, ToolStep, as_result

_MEDIA = ("image", "image_url", "audio", "input_audio", "video", "file")


class ToolResult(ToolStep):
    stage = "tool_result"

    def __init__(self, run: GatedRun, request: ToolCallRequest, handler: Handler) -> None:
        super().__init__(run, request)
        self._handler = handler

    async def gated(self, can_pause: bool) -> Any:
        """The tool's result, or what the model gets in its place."""
        verdict = await decide(self, can_pause)
        if _lets_through(verdict) and verdict.reply is not None:
            return verdict.reply
        return self.in_place_of_result(verdict)

    async def decide(self) -> Verdict:
        run = self.run
        if known := await run.recall(self.key, tool=self.name, conform_edit=as_result):
            return known  # The tool has run before, and its result went to a reviewer.
        with hidden_in(self.request.runtime.config) if run.is_enforcing else nullcontext():
            result = await call(run, self._handler, self.request)
        messages = messages_from_tool(result)
        if messages and all(m.response_metadata.get(FROM_GATE) == "tool_call" for m in messages):
            return Verdict("proceed", reply=result)
        with without_stream_or_context_callbacks():
            verdict = await run.rule(
                _text_of(messages), self.context, tool=self.name, key=self.key, conform=as_result
            )
        is_kept = _lets_through(verdict) or verdict.action == "wait"
        return replace(verdict, reply=result if is_kept else None)

    async def resume(self, case: dict[str, Any], review: Review | None) -> Verdict:
        if case["reply"] is None:
            return await self.run.resume(case, review, conform_edit=as_result)
        text = _text_of(messages_from_tool(case["reply"]))
        return await self.run.resume(case, review, value=text, conform_edit=as_result)


def _lets_through(verdict: Verdict) -> bool:
    return verdict.action == "proceed" and not verdict.is_edited


def _text_of(messages: list[BaseMessage]) -> str:
    """All that a model can read in a result. `message.text` leaves out blocks of data."""
    contents = [m.content if isinstance(m.content, list) else [m.content] for m in messages]
    return "\n\n".join(
        as_text(block["text"] if isinstance(block, dict) and block.get("type") == "text" else block)
        for content in contents
        for block in content
        if not (isinstance(block, dict) and block.get("type") in _MEDIA)
    )
