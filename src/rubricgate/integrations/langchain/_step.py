"""What every way of getting an answer out of LangChain has in common."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config

from rubricgate import Usage
from rubricgate.integrations.kit import Correction, GatedRun, ModelStep, Verdict, answer_in

from ._evidence import Evidence
from ._hiding import inherited, with_handler, without_stream_or_context_callbacks, without_streams
from ._providers import RefuseServerHistory

Handler = Callable[[Any], Any]
"""The rest of an agent's middleware. In an async run it returns an awaitable."""


async def call(run: GatedRun, handler: Handler, request: Any) -> Any:
    return handler(request) if run.sync else await handler(request)


class AnswerStep(ModelStep):
    """Asks with the caller's streams switched off, and scores likewise.

    Attributes:
        evidence: What led to the latest reply.
        is_retry: The latest request came after a failed attempt.
        follows_feedback: It also had messages that the history will not have.
    """

    def __init__(self, run: GatedRun, evidence: Evidence) -> None:
        self.run, self.evidence = run, evidence
        self.is_retry = self.follows_feedback = False
        self._config: RunnableConfig = {}

    @abstractmethod
    async def request(self, correction: Correction | None) -> Any:
        """Make an attempt, and give the reply as it would go out if it were accepted."""

    async def decide(self) -> Verdict:
        self._config = ensure_config()
        if self.run.is_enforcing:
            self._config = without_streams(with_handler(None, RefuseServerHistory()))
        try:
            with without_stream_or_context_callbacks():
                return await self.run.answer(self)
        finally:
            self._config = {}  # The run may outlive this step, and must not keep the graph alive.

    async def ask(self, correction: Correction | None) -> Any:
        self.is_retry = correction is not None
        self.follows_feedback = correction is not None and correction.feedback is not None
        with inherited(self._config):
            return await self.request(correction)

    def require_readable(self, reply: Any) -> None:
        """Raise `Unscorable` if a parser has made empty text of a filtered or invalid reply."""
        if isinstance(reply, str) and not reply and self.evidence.replies:
            answer_in(self.evidence.replies[-1])

    def context(self, reply: Any) -> Mapping[str, Any]:
        return self.evidence.context()

    def finish_reason(self, reply: Any) -> str | None:
        # A parser's output no longer says why the model stopped.
        replies = self.evidence.replies
        return super().finish_reason(reply) or super().finish_reason(replies and replies[-1])

    def usage(self, reply: Any) -> Usage | None:
        replies = self.evidence.replies
        return super().usage(replies[0] if len(replies) == 1 else reply)
