"""A model request with streams off, as the middleware, the runnable and the callback make it."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig, ensure_config

from rubricgate import Gate, RubricError, Usage
from rubricgate.integrations.kit import (
    AgentGates,
    Correction,
    GateHook,
    ModelStep,
    Verdict,
    answer_in,
)

from ._messages import (
    RunRecord,
    scoring,
)
from ._private_api import (
    OnStart,
    not_retried,
    using_config,
    with_handler,
    without_streams,
)

WRONG_FORMAT = "The reply was not in the required format. Answer again, using it."


def deliverable(verdict: Verdict) -> Any:
    """`verdict.unwrap()`. In a graph's node, retry policies and middleware let its error pass."""
    is_accepted = verdict.action not in ("refuse", "wait")
    # A tool's error is the tool's own to handle.
    if is_accepted or ensure_config()["metadata"].get("langgraph_node") in (None, "tools"):
        return verdict.unwrap()
    with not_retried():
        return verdict.unwrap()


def actions_of(gate: Gate) -> list[Any]:
    return [*gate.policy.values(), *(gate.on_fail or {}).values(), gate.on_error]


def arguments_of(calls: Sequence[Mapping[str, Any]]) -> Any:
    """The answer that forced tool calls give: one call's arguments, or a list for several."""
    return calls[0]["args"] if len(calls) == 1 else [call["args"] for call in calls]


def _refuse_server_history(run: Mapping[str, Any]) -> None:
    options = run.get("invocation_params") or {}
    if options.get("conversation") or (options.get("extra_body") or {}).get("conversation"):
        raise RubricError(
            "with conversation=, OpenAI stores each draft before the gate has scored it, and "
            "shows it to later turns; keep the history in a checkpointer, with or without "
            "use_previous_response_id=True"
        )


class AnswerStep(ModelStep):
    """One gate's request for an answer.

    Attributes:
        record: What led to the latest reply.
        is_retry: The latest request came after a failed attempt.
        follows_feedback: It also had messages that the history will not have.
    """

    def __init__(self, gates: AgentGates, hook: GateHook, record: RunRecord) -> None:
        self.gates, self.hook, self.run, self.record = gates, hook, gates.run_of(hook), record
        self.is_retry = self.follows_feedback = False
        self._config: RunnableConfig = {}

    @abstractmethod
    async def request(self, correction: Correction | None) -> Any:
        """Make an attempt, and return its reply."""

    async def decide(self) -> Verdict:
        self._config = ensure_config()
        if self.run.is_enforcing:
            self._config = without_streams(with_handler(None, OnStart(_refuse_server_history)))
        try:
            with scoring():
                return await self.gates.answer(self, hooks=[self.hook])
        finally:
            self._config = {}  # The run may outlive this step, and must not keep the graph alive.

    async def ask(self, correction: Correction | None) -> Any:
        self.is_retry = correction is not None
        self.follows_feedback = correction is not None and correction.feedback is not None
        with using_config(self._config):
            return await self.request(correction)

    def require_readable(self, reply: Any) -> None:
        """Raise `Unscorable` if a parser has made empty text of a filtered or invalid reply."""
        if isinstance(reply, str) and not reply and self.record.replies:
            answer_in(self.record.replies[-1])

    def messages(self, reply: Any) -> list[BaseMessage]:
        return [reply] if isinstance(reply, AIMessage) else []

    def context(self, reply: Any) -> Mapping[str, Any]:
        variables = self.record.input if isinstance(self.record.input, Mapping) else {}
        return {name: variables[name] for name in variables.keys() & {"instructions"}}

    def finish_reason(self, reply: Any) -> str | None:
        # A parser's output no longer says why the model stopped.
        replies = self.record.replies
        return super().finish_reason(reply) or super().finish_reason(replies and replies[-1])

    def usage(self, reply: Any) -> Usage | None:
        replies = self.record.replies
        return super().usage(replies[0] if len(replies) == 1 else reply)

    def response_id(self, reply: Any) -> str | None:
        replies = self.record.replies
        return super().response_id(replies[-1] if replies else reply)
