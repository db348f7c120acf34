"""The `output` stage: a model request, and one gate's attempts at getting a good answer to it."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ..._base.errors import Unscorable, is_control_flow
from ..._conversation.context import FinishReason
from ..._conversation.formats import read_messages
from ..._gating import runner
from ..._gating.call import Caller
from ..._gating.policy import UNSET
from ..._gating.runner import Raised, Unreadable, Unscored
from ..._replies.dispatch import Reply, read_reply, usage_in
from ..._replies.dispatch import answer_in as answer_in_envelope
from ..._replies.turn import TOOL_TURN, Usage
from ._pending import json_schema
from ._run import Case, Conform, GatedRun, Verdict, as_text, verdict_for

_CUT_OFF = ("length", "content_filter")


@dataclass(frozen=True)
class Correction:
    """What a retry tells the model. None of it may reach the history or a stream.

    Attributes:
        feedback: What to change, to send as a user's message. `None` asks again with no hint.
        draft: The failed answer as text, to send before the feedback as the model's own message.
            `None` if there was none, or if `Retry(show_draft=False)`.
        reply: The framework's reply that failed, under the same conditions as `draft`, but given
            for a malformed reply too.
        tool_turns: How many turns of tool calls the model has made since this feedback. It
            belongs before them.
    """

    feedback: str | None = field(repr=False)
    draft: str | None = field(default=None, repr=False)
    reply: Any = field(default=None, repr=False)
    tool_turns: int = 0

    def apply(self, messages: Iterable[Any], make: Callable[[str, str], Any]) -> list[Any]:
        """A copy of a request's `messages` with the draft and the feedback in their place.

        `make(role, text)` builds the framework's message, for the role `assistant` or `user`.
        """
        messages = list(messages)
        if self.feedback:
            at = self.position(messages)
            draft = [make("assistant", self.draft)] if self.draft and self.draft.strip() else []
            messages[at:at] = [*draft, make("user", self.feedback)]
        return messages

    def position(self, messages: Iterable[Any]) -> int:
        """The index in a request's `messages` at which the draft and the feedback belong."""
        messages = list(messages)
        read = read_messages(messages) if self.tool_turns else ()
        replies = [message.position for message in read if message.role == "assistant"]
        return replies[-self.tool_turns] if 0 < self.tool_turns <= len(replies) else len(messages)


class ModelStep(ABC):
    """One request of the agent, which the gate may make of the model several times.

    In a sync run the methods are still `async def`, but must not suspend.

    Attributes:
        can_retry: `False` if the model cannot be asked again. A `Retry`'s `then` action runs.
        may_resume: The framework may catch an exception from `AgentGates.answer` and call it
            again, as when another model takes over. The feedback and the count of retries are then
            kept, and the call is recorded as interrupted only when the run is closed.
        schema: The agent's output type, or its JSON Schema. A reviewer's edit must fit it.
    """

    can_retry: bool = True
    may_resume: bool = False
    schema: Any = None

    @abstractmethod
    async def ask(self, correction: Correction | None) -> Any:
        """Ask the model, with any `correction`, and return its whole reply. Show it to nobody."""

    @abstractmethod
    async def read(self, reply: Any) -> Any:
        """Find the answer in a `reply` that `ask` returned.

        Returns:
            The text or the typed output to score, or `TOOL_TURN` if the reply calls tools.

        Raises:
            Malformed: It does not fit the output type. The message is the feedback.
            Unscorable: It failed or was filtered, so `on_error` acts. The message is logged.
        """

    @abstractmethod
    def conform(self, substitute: Any) -> Any:
        """Convert a fallback or an edit, the `substitute`, to the agent's output type, or raise.

        It may be `async def`.
        """

    def messages(self, reply: Any) -> Iterable[Any]:
        """The `reply` as it would join the history, in any format that `chat_context` reads.

        The kit finds in it the text beside tool calls, and the results of the provider's own
        tools. By default there are none, so such text is dropped.
        """
        return ()

    def context(self, reply: Any) -> Mapping[str, Any]:
        """More context keys for a `reply`, which is `None` if `ask` raised."""
        return {}

    def finish_reason(self, reply: Any) -> str | None:
        """Why a `reply` ended: `stop`, `length`, `content_filter`, `refusal` or `tool_call`.

        This and the next two methods are needed only for a reply that rubricgate cannot read.
        """
        with suppress(Exception):
            return read_reply(reply).finish_reason
        return None

    def usage(self, reply: Any) -> Usage | None:
        """The tokens that a `reply` took."""
        return usage_in(reply)

    def response_id(self, reply: Any) -> str | None:
        """The provider's id for a `reply`."""
        with suppress(Exception):
            return read_reply(reply).id
        return None


def answer_in(reply: Any) -> Any:
    """Read a reply of any SDK or framework that rubricgate knows.

    Args:
        reply: A reply, a message or a run's result. A value of another type is returned as it is.

    Returns:
        Its text or its parsed output, or `TOOL_TURN` if it only calls tools.

    Raises:
        Unscorable: It failed, was filtered or is not finished.
    """
    return read_reply(reply).answer


class FinishedStep(ModelStep):
    """An answer that exists already, so the model cannot be asked again."""

    can_retry = False

    def __init__(self, value: Any, conform: Conform, reply: Any, schema: Any) -> None:
        self._value, self._conform, self._reply, self.schema = value, conform, reply, schema

    async def ask(self, correction: Correction | None) -> Any:
        return self._reply

    async def read(self, reply: Any) -> Any:
        if isinstance(self._value, Unscorable):
            raise self._value
        return self._value

    def messages(self, reply: Any) -> Iterable[Any]:
        return [reply]

    def conform(self, substitute: Any) -> Any:
        return substitute if self._conform is None else self._conform(substitute)


Ask = Callable[[Correction | None], Awaitable[Verdict]]
"""Gets a draft: from the next gate inside, or for the innermost gate from `ask_model`."""


async def ask_model(step: ModelStep, correction: Correction | None) -> Verdict:
    """The model's reply, as a verdict whose `value` is yet to be read."""
    follows_feedback = correction is not None and bool(correction.feedback)
    return Verdict("proceed", UNSET, await step.ask(correction), follows_feedback=follows_feedback)


class AnswerLoop:
    """One gate's attempts at an answer. They span several steps if the model calls a tool."""

    def __init__(self, run: GatedRun) -> None:
        self._run, self._case = run, Case(run)
        self.call = run.answer_call = self._case.new_call()
        self._drafts: dict[int, Verdict] = {}
        self._tool_turns = 0

    async def run(
        self,
        step: ModelStep,
        ask: Ask,
        context: Callable[[Any], Mapping[str, Any]],
        outer: Correction | None,
    ) -> Verdict:
        """Ask until there is an answer or a turn of tool calls. `outer` is from outer gates."""
        call = self.call
        call.caller = Caller(
            conform=step.conform,
            schema=json_schema(step.schema, self._run),
            may_resume=step.may_resume,
            wraps_a_gate=True,  # The agent's next gate asks the model inside this one's attempt.
        )
        attempt = partial(self._attempt, step, ask, context, outer)
        outcome = await runner.run(call, attempt, self._case.mode, not step.can_retry)
        if isinstance(outcome, Unscored):
            self._tool_turns += 1
            is_enforcing = self._run.is_enforcing
            verdict = Verdict("tool_turn" if is_enforcing else "proceed", reply=outcome.reply)
        else:
            verdict = verdict_for(outcome, self._run.gate, self._drafts.get(outcome.attempt.number))
        draft: Verdict | None = verdict.reply
        if draft is None:
            return verdict
        if draft.value is not UNSET and verdict.action in ("proceed", "tool_turn"):
            return draft  # An inner gate's verdict, which this one has passed.
        return replace(verdict, reply=draft.reply, follows_feedback=draft.follows_feedback)

    async def _attempt(
        self,
        step: ModelStep,
        ask: Ask,
        context: Callable[[Any], Mapping[str, Any]],
        outer: Correction | None,
    ) -> Any:
        call, draft, reply = self.call, None, None
        try:
            draft = await ask(self._correction(outer))
            draft.unwrap()
            self._drafts[len(call.state.attempts) + 1], reply = draft, draft.reply
            answer = await self._read(step, draft)
        except Exception as error:
            if not self._run.is_enforcing or is_control_flow(error):
                raise
            answer = Raised(error)
        is_off = self._run.is_off
        reason = None if reply is None or is_off else step.finish_reason(reply)
        if answer is TOOL_TURN:
            # A tool call that was cut off may still parse, with half of its arguments.
            is_allowed = call.settings.accept_truncated or not self._run.is_enforcing
            if is_allowed or reason not in _CUT_OFF:
                return Unscored(draft)
        elif reason == "tool_call":  # The call was the way to give a structured answer.
            reason = "stop"
        ended = {"finish_reason": FinishReason(reason)} if reason else {}
        call.replace_context(self._case.full_context(lambda: {**ended, **context(reply)}))
        if draft is not None:
            self._tool_turns = 0
        if reply is None:
            return Reply(answer)
        return Reply(answer, reason, step.usage(reply), step.response_id(reply), reason in _CUT_OFF)

    async def _read(self, step: ModelStep, draft: Verdict) -> Any:
        if self._run.is_off:
            return TOOL_TURN
        if draft.value is not UNSET:
            return TOOL_TURN if draft.decision is None else draft.value
        try:
            return await step.read(draft.reply)
        except Unscorable as error:
            return Unreadable(error)
        except Exception:
            if self._run.is_enforcing:
                raise
            return TOOL_TURN  # The framework deals with it as it would with no gate.

    def _correction(self, outer: Correction | None) -> Correction | None:
        """This gate's feedback, after that of the outer gates, which still applies."""
        call = self.call
        if call.retry is None or (call.retry.feedback is None and outer is not None):
            return outer
        failed, text, reply = call.state.attempts[-1], None, None
        if call.retry.feedback is not None and call.retry.show_draft:
            if draft := self._drafts.get(failed.number):
                reply = draft.reply
            if failed.output is not None:
                text = as_text(answer_in_envelope(failed.output))
        earlier = outer.feedback if outer else None
        feedback = "\n\n".join(filter(None, (earlier, call.retry.feedback)))
        return Correction(feedback or None, text, reply, self._tool_turns)
