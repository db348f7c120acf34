"""One step of a run under a gate: the loop that the runnable and the middleware share."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage

from ..._gating.decision import Decision
from ..._gating.episode import Episode, Malformed
from ..._gating.gate import Gate
from ..._gating.log import warn
from ..._gating.scope import CURRENT, SCOPE, CurrentAttempt
from ..._gating.shapes import TOOL_TURN, answer_in
from ..._scoring.context import Context
from ..._scoring.errors import RubricError, is_control_flow
from ..._scoring.modes import ASYNC, Mode
from .._context import ExtraContext, build_context
from ._hiding import backstage, hidden
from ._messages import as_text, private_turns, stamped, turn_start, without_text
from ._recent import Recent


def require_gate(gate: Gate) -> Gate:
    if not isinstance(gate, Gate):
        raise RubricError(f"expected a Gate, as in Gate(rubric, policy), not {type(gate).__name__}")
    return gate


def is_enforcing(gate: Gate) -> bool:
    return not (gate.shadow or SCOPE.get().off)


def is_misfit(error: Exception) -> bool:
    """Whether a structured reply did not parse, or was cut off at the token limit."""
    # By name, since neither an agent's error nor the OpenAI SDK's is in langchain-core.
    names = {kind.__name__ for kind in type(error).__mro__}
    return not names.isdisjoint({"StructuredOutputError", "LengthFinishReasonError"})


class Unscored(NamedTuple):
    """A reply that goes out with no decision, since it is not an answer."""

    reply: Any


@dataclass
class _Call:
    """A gated call. It outlasts its step if a retry goes back to the tools."""

    episode: Episode
    attempt: CurrentAttempt = field(default_factory=lambda: CurrentAttempt(1))
    replies: dict[int, Any] = field(default_factory=dict)

    @property
    def stamp(self) -> str:
        return f"{self.episode._id}-{self.attempt.number}"


# Without this, each tool turn would renew the retry budget.
_AT_THE_TOOLS: Recent[_Call] = Recent(2000)


class Step(ABC):
    """Subclasses say how their part of LangChain is asked, read and answered."""

    can_retry = True

    def __init__(
        self, gate: Gate, extra: ExtraContext, mode: Mode, messages: list[BaseMessage]
    ) -> None:
        self.gate, self.mode = gate, mode
        self.is_enforcing = is_enforcing(gate)
        self._extra = extra
        self._stamp_key = f"rubricgate_{gate.name}"
        self._call = self._continued(messages) or _Call(Episode(gate, Context()))
        self._call.episode._conform = self.conform

    @abstractmethod
    async def ask(self) -> Any:
        """Make an attempt, and give the reply as LangChain made it."""

    @abstractmethod
    def read(self, reply: Any) -> Any:
        """What the gate is to score in a reply, or `TOOL_TURN`. May raise `Malformed`."""

    @abstractmethod
    def context(self) -> dict[str, Any]:
        """The context of the latest attempt."""

    @abstractmethod
    def conform(self, substitute: Any) -> Any:
        """A fallback or an edit as the output type. Raises if it does not fit."""

    @abstractmethod
    def release(self, reply: Any) -> Any:
        """A reply that may go out, with `tool_turn` applied to each message that calls tools."""

    def stand_in(self, substitute: Any) -> Any:
        """The reply that carries a conformed substitute."""
        return substitute

    @property
    def attempt(self) -> CurrentAttempt:
        return self._call.attempt

    @property
    def replies(self) -> dict[int, Any]:
        """By attempt number."""
        return self._call.replies

    async def run(self) -> Any:
        return self.deliver(await self.decide())

    async def decide(self) -> Decision | Unscored:
        while True:
            outcome = await self._attempt()
            if isinstance(outcome, Unscored) or self._call.episode._is_over:
                return outcome
            number = self.attempt.number + 1
            self._call.attempt = CurrentAttempt(number, outcome.feedback, outcome.attempts[-1])

    def deliver(self, outcome: Decision | Unscored) -> Any:
        """What LangChain gets. Raises `NotAccepted` if there is nothing."""
        if isinstance(outcome, Unscored):
            reply = outcome.reply
        else:
            output, review = outcome.unwrap(), outcome.ticket.review if outcome.ticket else None
            is_approved = review is not None and review.action == "approve"
            if not (outcome.action == "accept" or is_approved or outcome.shadow):
                return self.stand_in(output)
            reply = self.replies[outcome.attempt.number]
        return self.release(reply) if self.is_enforcing else reply

    def for_retry(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        """What the model is sent after a failed attempt."""
        attempt, messages = self.attempt, list(messages)
        if attempt.feedback is not None and attempt.previous is not None:
            draft = "" if attempt.previous.error else as_text(answer_in(attempt.previous.output))
            # Ahead of any tool turns that this feedback has already led to.
            stamps = [message.response_metadata.get(self._stamp_key) for message in messages]
            at = stamps.index(self._call.stamp) if self._call.stamp in stamps else len(messages)
            messages[at:at] = private_turns(draft, attempt.feedback)
        # Model caches key on this metadata, so no retry is served a draft from before.
        return [*messages[:-1], *(stamped(m, "rubricgate", uuid4().hex) for m in messages[-1:])]

    def tool_turn(self, message: AIMessage) -> AIMessage:
        """A message that calls tools, less the text beside them, which nothing has scored."""
        message = without_text(message)
        if self.attempt.number == 1 or self._call.episode._is_over:
            return message
        _AT_THE_TOOLS[self.gate, self._call.stamp] = self._call
        return stamped(message, self._stamp_key, self._call.stamp)

    async def call(
        self, sync: Callable[..., Any], awaited: Callable[..., Awaitable[Any]], *args: Any
    ) -> Any:
        return await awaited(*args) if self.mode is ASYNC else sync(*args)

    def _continued(self, messages: list[BaseMessage]) -> _Call | None:
        turns = [m for m in messages[turn_start(messages) :] if isinstance(m, AIMessage)]
        stamp = turns[-1].response_metadata.get(self._stamp_key) if turns else None
        return _AT_THE_TOOLS.pop((self.gate, stamp), None) if isinstance(stamp, str) else None

    async def _attempt(self) -> Decision | Unscored:
        episode, reply = self._call.episode, None
        try:
            reply = self.replies[self.attempt.number] = await self._ask_unseen()
            answer = self.read(reply)
        except Exception as error:
            if self.is_enforcing and not is_control_flow(error):
                self._update_context()
                with backstage():
                    return await episode._fail(error, self.mode)
            if isinstance(error, Malformed):
                return Unscored(reply)
            raise
        if answer is TOOL_TURN or SCOPE.get().off:
            return Unscored(reply)
        self._update_context()
        with backstage():
            return await episode._submit(answer, self.mode, last=not self.can_retry)

    async def _ask_unseen(self) -> Any:
        token = CURRENT.set(self.attempt)
        try:
            with hidden() if self.is_enforcing else nullcontext():
                return await self.ask()
        finally:
            CURRENT.reset(token)

    def _update_context(self) -> None:
        episode = self._call.episode
        try:
            episode._context = build_context(self.context(), self._extra)
        except Exception as error:
            if self.is_enforcing:
                raise
            warn("rubricgate.context_failed", id=episode._id, error=type(error).__name__)
