"""A model step as each of several output gates sees it."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from ..._gating import TOOL_TURN, UNSET, Usage
from ._run import Conform
from ._step import Correction, ModelStep, Verdict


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
        feedback = "\n\n".join(filter(None, (outer and outer.feedback, own.feedback))) or None
        return replace(own, feedback=feedback, reply=None if own.reply is None else own.reply.reply)


class FinishedStep(ModelStep):
    """An answer that is there already, so that the model cannot be asked again."""

    can_retry = False

    def __init__(self, value: Any, conform: Conform) -> None:
        self._value, self._conform = value, conform

    async def ask(self, correction: Correction | None) -> None:
        return None

    async def read(self, reply: None) -> Any:
        return self._value

    def conform(self, substitute: Any) -> Any:
        return substitute if self._conform is None else self._conform(substitute)
