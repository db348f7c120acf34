"""The part of the loop that an adapter writes: asking the model, and reading its reply."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..._base import to_plain
from ..._gating import Usage, read_reply
from ..._gating._internal import usage_in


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


class ModelStep(ABC):
    """One request of the agent, which the gate may make of the model several times.

    In a sync run the methods are still `async def`, but must not suspend.

    Attributes:
        can_retry: `False` if there is only one reply to be had. A `Retry` then gives its `then`.
        may_resume: The framework may catch an exception from `GatedRun.answer` and call it again,
            as when another model takes over. The call then keeps its feedback and its count of
            retries, and is recorded as interrupted only when the run is closed.
    """

    can_retry: bool = True
    may_resume: bool = False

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
    def context(self, reply: Any) -> Mapping[str, Any]:
        """Gather `prompt`, `messages`, `tool_calls`, `tool_results` and `sources`.

        Args:
            reply: What `ask` returned, or `None` if it raised.
        """

    @abstractmethod
    def conform(self, substitute: Any) -> Any:
        """Fit a substitute to the agent's output type, or raise. It may be `async def`.

        Args:
            substitute: A fallback, a `meanwhile` value or a reviewer's edit.
        """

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
    return (
        str(answer) if isinstance(answer, str) else json.dumps(to_plain(answer), ensure_ascii=False)
    )
