"""What passes between an adapter and the kit: a model request, its correction, and a verdict."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from ..._base.values import to_plain
from ..._conversation.formats import read_messages
from ..._conversation.tool_results import tool_result_text
from ..._gating.decision import Decision, Ticket
from ..._gating.escalation import to_checkpoint
from ..._replies.dispatch import read_reply, usage_in
from ..._replies.turn import Usage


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

    def position(self, messages: Iterable[Any]) -> int:
        """Where the draft and the feedback belong in a request.

        Args:
            messages: The request's messages, in the framework's own format.

        Returns:
            The index to insert them at.
        """
        messages = list(messages)
        read = read_messages(messages) if self.tool_turns else ()
        replies = [message.position for message in read if message.role == "assistant"]
        return replies[-self.tool_turns] if 0 < self.tool_turns <= len(replies) else len(messages)


class ModelStep(ABC):
    """One request of the agent, which the gate may make of the model several times.

    In a sync run the methods are still `async def`, but must not suspend.

    Attributes:
        can_retry: `False` if there is only one reply to be had. A `Retry` then gives its `then`.
        may_resume: The framework may catch an exception from `GatedRun.answer` and call it again,
            as when another model takes over. The call then keeps its feedback and its count of
            retries, and is recorded as interrupted only when the run is closed.
        schema: The JSON Schema of the agent's output type, which a reviewer's edit must fit.
    """

    can_retry: bool = True
    may_resume: bool = False
    schema: dict[str, Any] | None = None

    @abstractmethod
    async def ask(self, correction: Correction | None) -> Any:
        """Ask the model, showing nothing of the reply to anyone.

        Args:
            correction: What to add to the request; `None` on the first attempt.

        Returns:
            The whole reply, in the framework's own type.
        """

    @abstractmethod
    async def read(self, reply: Any) -> Any:
        """Find the answer in a reply.

        Args:
            reply: What `ask` returned.

        Returns:
            The text or the typed output to score, or `TOOL_TURN` if the reply calls tools.

        Raises:
            Malformed: It does not fit the output type. The message is the feedback.
            Unscorable: It failed or was filtered, so `on_error` acts. The message is logged.
        """

    @abstractmethod
    def conform(self, substitute: Any) -> Any:
        """Fit a substitute to the agent's output type, or raise. It may be `async def`.

        Args:
            substitute: A fallback, a `meanwhile` value or a reviewer's edit.
        """

    def messages(self, reply: Any) -> Iterable[Any]:
        """The reply as it would join the history, in any format that `chat_context` reads.

        The kit finds in it the text beside tool calls, and the results of the provider's own
        tools. By default there are none, so such text is dropped.

        Args:
            reply: What `ask` returned.
        """
        return ()

    def context(self, reply: Any) -> Mapping[str, Any]:
        """Context keys to add for this reply. Under a bare `GatedRun`, all the standard keys.

        Args:
            reply: What `ask` returned, or `None` if it raised.
        """
        return {}

    def finish_reason(self, reply: Any) -> str | None:
        """Why a reply ended. By default, what the gate's own readers find.

        Args:
            reply: What `ask` returned.

        Returns:
            `stop`, `length`, `content_filter`, `refusal`, `tool_call` or `None`.
        """
        with suppress(Exception):
            return read_reply(reply).finish_reason
        return None

    def usage(self, reply: Any) -> Usage | None:
        """The tokens that a reply took. By default, what the gate's own readers find.

        Args:
            reply: What `ask` returned.
        """
        return usage_in(reply)

    def response_id(self, reply: Any) -> str | None:
        """The provider's id for a reply. By default, what the gate's own readers find.

        Args:
            reply: What `ask` returned.
        """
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


def as_text(answer: Any) -> str:
    """Text as it is, and any other `answer` as its JSON."""
    return (
        str(answer) if isinstance(answer, str) else json.dumps(to_plain(answer), ensure_ascii=False)
    )


@dataclass(frozen=True)
class Verdict:
    """What to do with a reply, an input, a tool call or a tool's result.

    Attributes:
        action: One of:

            - `proceed`: go on with `value`, or for an answer with `reply`.
            - `substitute`: `value` is the answer or the tool's result. Nothing else goes on.
            - `refuse`: tell the model `message`, or for an answer or an input call `unwrap`.
            - `wait`: a person has the case. Pause the run if you can, or else treat it as `refuse`.
            - `tool_turn`: `reply` calls tools. Let it out with its text only if that is `value`.
        value: What may be used, in the shape that `conform` gave it.
        reply: The framework's own reply, for the attempt that the gate ruled on.
        is_edited: `value` is not what was submitted, so the framework's copy must be replaced.
        message: What to tell the model in place of a tool's result.
        decision: The gate's decision; `None` if nothing was scored.
        follows_feedback: `reply` answered feedback, so its reasoning may quote a draft. Drop that.
        tool_ran: At the tool stages, whether the tool has run. If not, mark what the model gets
            in place of its result as refused.
        note: For edited arguments, a line to put before the tool's result, which tells the model.
        can_resume: The action is `wait` and the ticket is stored, so a later run can go on.
    """

    action: Literal["proceed", "substitute", "refuse", "wait", "tool_turn"]
    value: Any = field(default=None, repr=False)
    reply: Any = field(default=None, repr=False)
    is_edited: bool = False
    message: str = field(default="", repr=False)
    decision: Decision | None = None
    follows_feedback: bool = False
    tool_ran: bool = False
    note: str = field(default="", repr=False)
    can_resume: bool = False

    @property
    def ticket(self) -> Ticket | None:
        """The ticket, if the gate escalated."""
        return None if self.decision is None else self.decision.ticket

    @property
    def text(self) -> str:
        """At the tool stages, what the model is to read: the `note`, then the message or result."""
        if self.action in ("refuse", "wait"):
            said = self.message
        else:
            said = as_text(tool_result_text(self.value))
        return f"{self.note}\n{said}" if self.note else said

    def unwrap(self) -> Any:
        """Return `value`.

        Raises:
            Rejected: The action is `refuse`.
            Escalated: The action is `wait`.
        """
        if self.action in ("refuse", "wait") and self.decision is not None:
            self.decision.unwrap()
        return self.value

    def checkpoint(self) -> dict[str, Any]:
        """JSON-ready data for `GatedRun.resume`. It holds the unreviewed text: show it to nobody.

        Raises:
            ValueError: The action is not `wait`.
        """
        if self.action != "wait" or self.decision is None:
            raise ValueError(f"only a verdict of 'wait' can be resumed, not {self.action!r}")
        return to_checkpoint(self.decision)
