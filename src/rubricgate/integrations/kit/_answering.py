"""The attempts at one answer. They span several steps if feedback sends the model to a tool."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ..._base import Mode
from ..._gating import TOOL_TURN, answer_in
from ..._gating._internal import Call, Unreadable, Unscored, runner
from ..._scoring import FinishReason, Unscorable, is_control_flow
from ._context import GatherContext
from ._model_step import Correction, ModelStep, as_text
from ._verdict import Verdict, verdict_for


class Answering:
    def __init__(self, call: Call, complete: Callable[[GatherContext], Mapping[str, Any]]) -> None:
        self.call, self._complete = call, complete
        self._is_enforcing = not (call.settings.shadow or call.scope.off)
        self._replies: dict[int, Any] = {}
        self._tool_turns = 0
        # Another gate on the same agent asks the model from inside this one's attempt.
        call.is_shared_inward = True

    async def take(self, step: ModelStep, mode: Mode) -> Verdict:
        """Run the loop until there is an answer or a turn of tool calls."""
        self.call.conform, self.call.may_resume = step.conform, step.may_resume
        outcome = await runner.run(
            self.call, partial(self._attempt, step), mode, not step.can_retry
        )
        if isinstance(outcome, Unscored):
            self._tool_turns += 1
            return Verdict("tool_turn" if self._is_enforcing else "proceed", reply=outcome.reply)
        return verdict_for(outcome, self._replies.get(outcome.attempt.number))

    async def _attempt(self, step: ModelStep) -> Any:
        call, reply = self.call, None
        try:
            reply = await step.ask(self._correction())
            self._replies[len(call.state.attempts) + 1] = reply
            answer = await self._read(step, reply)
        except Exception as error:
            if self._is_enforcing and not is_control_flow(error):
                self._note(step, reply)
            raise
        if answer is TOOL_TURN:
            return Unscored(reply)
        self._note(step, reply)
        return answer

    async def _read(self, step: ModelStep, reply: Any) -> Any:
        if self.call.scope.off:
            return TOOL_TURN
        try:
            return await step.read(reply)
        except Unscorable as error:
            return Unreadable(error)
        except Exception:
            if self._is_enforcing:
                raise
            return TOOL_TURN  # The framework deals with it as it would with no gate.

    def _note(self, step: ModelStep, reply: Any) -> None:
        call = self.call
        if reply is not None:
            self._tool_turns = 0
            call.usage, call.finish_reason = step.usage(reply), step.finish_reason(reply)
        ended = {"finish_reason": FinishReason(call.finish_reason)} if call.finish_reason else {}
        call.replace_context(self._complete(lambda: {**ended, **step.context(reply)}))

    def _correction(self) -> Correction | None:
        call = self.call
        if call.retry is None:
            return None
        failed, draft, reply = call.state.attempts[-1], None, None
        if call.retry.feedback is not None and call.show_draft:
            reply = self._replies.get(failed.number)
            if failed.output is not None:
                draft = as_text(answer_in(failed.output))
        return Correction(call.retry.feedback, draft, reply, self._tool_turns)
