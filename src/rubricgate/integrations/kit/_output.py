"""The `output` stage: one model request, through several gates that nest."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from ..._base.errors import Unscorable
from ..._conversation.formats import read_messages
from ..._gating.policy import UNSET
from ..._replies.turn import TOOL_TURN, Usage
from ._gates import Around, Hooks, RunGates
from ._hook import GateHook
from ._run import Conform
from ._step import Correction, ModelStep, Verdict


class OutputGates(RunGates):
    async def answer(
        self, step: ModelStep, *, hooks: Hooks = None, around: Around | None = None
    ) -> Verdict:
        """Make one model request through the output gates, asking again as their policies say.

        Args:
            step: How to ask the model and read its reply.
            hooks: The gates to ask. By default, all.
            around: Wraps each gate's ruling.

        Returns:
            The verdict. An exception from the model propagates, unless a policy covers it.
        """
        hooks = self._at("output", hooks)
        if not hooks:
            return Verdict("proceed", reply=await step.ask(None))
        # A shadow gate goes outside, or it would record each draft of another gate as a call.
        nested = sorted(hooks, key=lambda hook: self.run_of(hook).is_enforcing)
        if self._escalated is not None and around is None:
            return self._escalated  # A layer that retries on errors must not open more tickets.
        verdict = await self._answer(step, nested, around, None)
        reply = verdict.reply
        if verdict.decision is None and reply is not None:
            said = read_messages(step.messages(reply))
            text = "".join(each.text for each in said if each.role == "assistant")
            is_tool_turn = verdict.action == "tool_turn" or any(each.calls for each in said)
            if is_tool_turn and await self.text_beside_calls(text, hooks=hooks):
                verdict = replace(verdict, value=text)
        return replace(verdict, follows_feedback=any(reply is r for r in self._after_feedback))

    async def final_answer(self, value: Any, conform: Conform, *, hooks: Hooks = None) -> Verdict:
        """Rule on an answer that the model cannot be asked for again, such as a callback's.

        Args:
            value: The answer, or an `Unscorable` for one that cannot be read.
            conform: Fits a fallback or an edit to the agent's output type, or raises.
            hooks: The gates to ask. By default, all.
        """
        if not (hooks := self._at("output", hooks)):
            return Verdict("proceed", value)
        return await self.answer(FinishedStep(value, conform), hooks=hooks)

    async def text_beside_calls(self, text: str, *, hooks: Hooks = None) -> bool:
        """Score what the model said beside its tool calls. `answer` does this itself.

        Args:
            text: What it said.
            hooks: The gates to ask. By default, all.

        Returns:
            Whether the text may stay.
        """
        if not text.strip():
            return False
        context, runs = cache(self.context), map(self.run_of, self._at("output", hooks))
        return all([await run.accepts_aside(text, context) for run in runs])

    async def _answer(
        self,
        step: ModelStep,
        hooks: Sequence[GateHook],
        around: Around | None,
        outer: Correction | None,
    ) -> Verdict:
        """The first gate's verdict on what the others make of the model's reply."""
        if not hooks:
            reply = await step.ask(outer)
            if outer is not None and outer.feedback:
                self._after_feedback.append(reply)
            return Verdict("proceed", UNSET, reply)
        run, context = self.run_of(hooks[0]), partial(self._reply_context, step)
        layer = Layer(step, partial(self._answer, step, hooks[1:], around), outer, context)

        async def rule() -> Verdict:
            verdict = layer.release(await run.answer(layer))
            if verdict.action in ("refuse", "wait") and verdict.ticket is not None:
                self._escalated = verdict
            return verdict

        resume = partial(run.resume, conform_edit=step.conform, context=partial(context, None))
        return await (rule() if around is None else around(run, rule, resume))

    def _reply_context(self, step: ModelStep, reply: Any) -> Mapping[str, Any]:
        """Of the reply itself, only what the provider's own tools found came before the answer."""
        found = []
        for message in read_messages(() if reply is None else step.messages(reply)):
            if message.results or message.documents:
                ids = {result.id for result in message.results}
                calls = tuple(call for call in message.calls if call.id in ids)
                found.append(replace(message, text="", calls=calls))
        return {**self._context([*self._messages(), *found]), **step.context(reply)}


class Layer(ModelStep):
    """One gate's view of a step. Asking it runs the gates inside, so its reply is their verdict.

    The innermost gate gets a verdict with no value, which holds the model's own reply.
    """

    def __init__(
        self,
        step: ModelStep,
        ask_inside: Callable[[Correction | None], Awaitable[Verdict]],
        outer: Correction | None,
        context: Callable[[Any], Mapping[str, Any]],
    ) -> None:
        self.can_retry, self.may_resume, self.schema = step.can_retry, step.may_resume, step.schema
        self._step, self._ask_inside, self._outer, self._context = step, ask_inside, outer, context

    def release(self, verdict: Verdict) -> Verdict:
        """This gate's verdict in the adapter's terms."""
        inner: Verdict | None = verdict.reply
        if inner is None:
            return verdict
        if inner.value is not UNSET and verdict.action in ("proceed", "tool_turn"):
            return inner
        return replace(verdict, reply=inner.reply)

    async def ask(self, correction: Correction | None) -> Verdict:
        verdict = await self._ask_inside(self._with_outer(correction))
        verdict.unwrap()
        return verdict

    async def read(self, reply: Verdict) -> Any:
        if reply.value is UNSET:
            return await self._step.read(reply.reply)
        return TOOL_TURN if reply.decision is None else reply.value

    def conform(self, substitute: Any) -> Any:
        return self._step.conform(substitute)

    def context(self, reply: Verdict | None) -> Mapping[str, Any]:
        return self._context(None if reply is None else reply.reply)

    def finish_reason(self, reply: Verdict) -> str | None:
        return None if reply.reply is None else self._step.finish_reason(reply.reply)

    def usage(self, reply: Verdict) -> Usage | None:
        return None if reply.reply is None else self._step.usage(reply.reply)

    def response_id(self, reply: Verdict) -> str | None:
        return None if reply.reply is None else self._step.response_id(reply.reply)

    def _with_outer(self, own: Correction | None) -> Correction | None:
        """The next draft must also mend what the gates outside have asked for."""
        outer = self._outer
        if own is None or (own.feedback is None and outer is not None):
            return outer
        feedback = "\n\n".join(e.feedback for e in (outer, own) if e and e.feedback) or None
        return replace(own, feedback=feedback, reply=None if own.reply is None else own.reply.reply)


class FinishedStep(ModelStep):
    """An answer that is there already, so that the model cannot be asked again."""

    can_retry = False

    def __init__(self, value: Any, conform: Conform) -> None:
        self._value, self._conform = value, conform

    async def ask(self, correction: Correction | None) -> None:
        return None

    async def read(self, reply: None) -> Any:
        if isinstance(self._value, Unscorable):
            raise self._value
        return self._value

    def conform(self, substitute: Any) -> Any:
        return substitute if self._conform is None else self._conform(substitute)
