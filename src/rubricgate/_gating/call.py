"""One gated call: who it is, its context and its progress. The runner moves it along."""

import asyncio
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

from .._scoring import Context, FinishReason, RubricResult, StageContext, kept
from .attempt import Attempt, Stage
from .decision import ActionName, Decision
from .durable import check_not_replayed
from .feedback import feedback_for
from .ids import as_key, id_for_key, is_audited, new_id
from .scope import CURRENT, SCOPE, CurrentAttempt
from .settings import GateSettings
from .state import CallState
from .usage import Usage

Conform: TypeAlias = Callable[[Any], Any]
"""A sync or async function that gives a substitute in the caller's type, or raises."""

# Work that starts at or after the deadline gets this long, so that a late but good answer can
# still pass instant checks, and a ticket can still be announced.
_GRACE_SECONDS = 0.2


class Call:
    """
    Attributes:
        conform: Fits a fallback or a `meanwhile` value to what the caller expects.
        conform_edit: Does the same for a reviewer's edit, if that takes another shape.
        schema: The JSON schema that an edit must fit, if the output's own will not do.
        usage: The tokens of the attempt being made, if its output does not show them.
        finish_reason: Likewise, why its reply ended.
        may_repeat: Its key is the caller's own, so an earlier call may have had it.
        may_resume: Its driver may go on after an exception, and ends the call itself if not.
        retry: The latest decision that asked for another attempt.
        show_draft: Whether its `Retry` shows the model the failed draft.
        final: The final decision, from the moment that it is known.
        on_escalate: Is called just before the case is handed to a person.
        handing_over: The task that commits the ticket and tells the handler.
    """

    def __init__(
        self,
        settings: GateSettings,
        context: Context,
        stage: Stage = "output",
        tool: str | None = None,
        key: object = None,
    ) -> None:
        self.settings, self.context, self.stage, self.tool = settings, context, stage, tool
        self.scope = SCOPE.get()
        self.key = None if key is None else as_key(key)
        self.id = new_id() if self.key is None else id_for_key(settings.name, stage, self.key)
        self.state = CallState(settings.router, stage == "tool_call")
        self.began = self.attempt_began = time.monotonic()
        self.conform: Conform | None = None
        self.conform_edit: Conform | None = None
        self.schema: dict[str, Any] | None = None
        self.usage: Usage | None = None
        self.finish_reason: str | None = None
        self.retry: Decision | None = None
        self.final: Decision | None = None
        self.handing_over: asyncio.Task[Any] | None = None
        self.on_escalate: Callable[[], object] | None = None
        self.is_over = self.is_logged = self.is_published = False
        self.is_falling_back = self.is_in_background = self.is_shared_inward = False
        self.may_resume = self.may_repeat = self.show_draft = self.feedback_was_read = False
        self._added: Mapping[str, Any] = {}
        outer = CURRENT.get()
        self._outer = outer if outer is not None and outer.is_shared_inward else None
        check_not_replayed(settings)

    def current_attempt(self) -> CurrentAttempt:
        self.feedback_was_read = True
        attempts = self.state.attempts
        feedback = None if self.retry is None else self.retry.feedback
        return CurrentAttempt(len(attempts) + 1, feedback, attempts[-1] if attempts else None)

    def add_context(self, values: Mapping[str, Any]) -> None:
        # A new object each time, since earlier decisions hold on to theirs.
        self._added = {**self._added, **values}
        self.context = Context({**self.context, **values})
        if self._outer is not None:
            self._outer.add_context(values)

    def replace_context(self, context: Mapping[str, Any]) -> None:
        """Take a framework's latest context. What `add_context` gave stays on top."""
        self.context = Context({**context, **self._added})

    def set_finish_reason(self, reason: str | None) -> None:
        """Note why the latest reply ended, unless the key is the user's own."""
        reason, self.finish_reason = self.finish_reason or reason, None
        if reason is None and "finish_reason" not in self.context:
            return
        if isinstance(self.context.get("finish_reason", FinishReason()), FinishReason):
            self.context = Context(self.context)
            self.context.pop("finish_reason", None)
            if reason is not None:
                self.context["finish_reason"] = FinishReason(reason)

    def scoring_context(self) -> Context:
        if self.stage == "output":
            return self.context
        return StageContext(self.context, self.stage, self.tool)

    def time_left(self) -> float | None:
        """How many seconds a check, a judge, a fallback or a handler that starts now may take."""
        if (deadline := self.settings.deadline) is None:
            return None
        return max(self.began + deadline - time.monotonic(), _GRACE_SECONDS)

    def scoring_deadline(self) -> float | None:
        left = self.time_left()
        return None if left is None else time.monotonic() + left

    def new_attempt(
        self,
        output: Any,
        result: RubricResult,
        error: BaseException | None = None,
        from_fallback: bool = False,
    ) -> Attempt:
        usage, self.usage, self.is_falling_back = self.usage, None, False
        return Attempt(
            len(self.state.attempts) + 1,
            output,
            result,
            time.monotonic() - self.attempt_began,
            None if error is None else type(error).__name__,
            usage,
            from_fallback,
        )

    def decision(self, action: ActionName, attempt: Attempt, reason: str) -> Decision:
        settings = self.settings
        delivered = action == "accept" or settings.shadow
        has_feedback = action != "accept" and attempt.error is None
        return Decision(
            id=self.id,
            gate=settings.name,
            action="fallback" if delivered and attempt.from_fallback else action,
            reason=reason,
            attempt=attempt,
            attempts=self.state.attempts,
            tags=self.scope.tags,
            _share=partial(kept, self.context, settings.rubric.share),
            output=attempt.output if delivered else None,
            delivered=delivered,
            feedback=(
                feedback_for(attempt.result, settings.rubric, self.stage, action == "retry")
                if has_feedback
                else None
            ),
            shadow=settings.shadow,
            replayed=settings.replayed,
            audited=settings.audit > 0 and is_audited(self.id, settings.audit),
            stage=self.stage,
            tool=self.tool,
            key=self.key,
        )


def current_context() -> Context | None:
    """The context of the innermost call that is making an attempt. It is never changed in place."""
    call = CURRENT.get()
    return call.context if isinstance(call, Call) else None
