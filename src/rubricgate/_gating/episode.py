"""One gated call: it is handed attempts, and answers each with a decision.

The episode never calls the agent. Decorators and framework hooks do, and so all share this loop.
"""

import inspect
import os
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from .._scoring.context import Context, shared
from .._scoring.errors import is_control_flow
from .._scoring.modes import ASYNC, SYNC, Mode, finish
from .._scoring.result import RubricResult, assemble
from .._scoring.scorer import Checked
from .actions import ActionName, Escalate, Fallback, Reject, Retry
from .decision import Attempt, Decision
from .delivery import Conform, after_review, fall_back
from .escalation import hand_over, ticket_for, wait_for_review
from .feedback import clip, feedback_for
from .log import log_decision, warn
from .pacing import pause_before
from .routing import Ruling
from .scope import CURRENT, SCOPE, CurrentAttempt
from .shapes import TOOL_TURN

if TYPE_CHECKING:
    from .gate import Gate

# Our own generator: an application's random.seed() must not repeat ids or skew audits.
_random = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


def new_id() -> str:
    # The time comes first, so that a store's index grows at one end.
    return (time.time_ns() << 64 | _random.getrandbits(64)).to_bytes(16).hex()


class Malformed(Exception):
    """A reply that does not parse into the output type. Its message is the feedback.

    It is a failed attempt whatever `Retry(on=)` lists, and is never raised to the caller.
    """


class Episode:
    """Submit outputs until a decision's action is not `retry`. Get one from `Gate.begin`."""

    def __init__(
        self, gate: "Gate", context: Context, conform: Conform = None, began: float | None = None
    ) -> None:
        self._gate = gate
        self._context = context
        self._conform = conform
        self._scope = SCOPE.get()
        self._id = new_id()
        self._audited = gate.audit > 0 and _random.random() < gate.audit
        self._attempts: tuple[Attempt, ...] = ()
        self._is_over = False
        self._began = self._attempt_began = began or time.monotonic()

    def submit(self, output: Any) -> Decision:
        """Score an attempt and act on it. A `retry` is returned once its wait is over."""
        return finish(self._submit(output, SYNC))

    async def asubmit(self, output: Any) -> Decision:
        return await self._submit(output, ASYNC)

    def fail(self, error: Exception) -> Decision:
        """Report that an attempt raised. Raises `error` again unless the policy handles it."""
        return finish(self._fail(error, SYNC))

    async def afail(self, error: Exception) -> Decision:
        return await self._fail(error, ASYNC)

    async def _drive(
        self,
        produce: Callable[[CurrentAttempt], Awaitable[Any]],
        mode: Mode,
        decision: Decision | None = None,
    ) -> Decision:
        """The whole loop, or the rest of it after `decision`. `produce` makes each attempt."""
        while decision is None or not self._is_over:
            current = CurrentAttempt(len(self._attempts) + 1)
            if decision is not None:
                current.feedback, current.previous = decision.feedback, decision.attempt
            token = CURRENT.set(current)
            try:
                try:
                    output = await produce(current)
                finally:
                    CURRENT.reset(token)
            except Exception as error:
                decision = await self._fail(error, mode)
            else:
                decision = await self._submit(output, mode)
        return decision

    async def _submit(
        self, output: Any, mode: Mode, *, last: bool = False, checked: Checked | None = None
    ) -> Decision:
        """`last` says that the output cannot be asked for again."""
        gate = self._gate
        scorer = gate.rubric._scorer
        if self._is_over:
            raise RuntimeError("this call is decided; start the next one with gate.begin()")
        if self._scope.off:
            return self._pass_unscored(output, "gates are switched off")
        try:
            answer = gate._answer_in(output)
        except Exception as error:
            result = scorer.broken(error, "reading the output")
        else:
            if answer is TOOL_TURN:
                return self._pass_unscored(output, "the turn only calls tools")
            skip_judge = gate._router.is_settled if gate.lazy_judge else None
            result = await scorer.score(answer, self._context, mode, skip_judge, checked)
        self._add(output, result)
        return await self._act(gate._router.route, mode, last=last)

    async def _fail(self, error: Exception, mode: Mode) -> Decision:
        gate = self._gate
        if self._is_over or self._scope.off or gate.shadow or is_control_flow(error):
            raise error
        is_malformed = isinstance(error, Malformed)
        retry = gate._router.most_patient if is_malformed else gate._router.retry_on(error)
        if retry is None:
            raise error
        self._add(None, gate.rubric._scorer.broken(error, "the call"), type(error).__name__)
        route = partial(gate._router.route_failure, retry, is_malformed)
        decision = await self._act(route, mode, error=error)
        if (
            decision.action == "reject"
            and not is_malformed
            and all(a.error for a in self._attempts)
        ):
            raise error
        return decision

    def _add(self, output: Any, result: RubricResult, error: str | None = None) -> None:
        fields = {
            "number": len(self._attempts) + 1,
            "output": output,
            "result": result,
            "seconds": time.monotonic() - self._attempt_began,
            "error": error,
        }
        self._attempts += (assemble(Attempt, fields),)

    async def _act(
        self,
        route: Callable[..., Ruling],
        mode: Mode,
        *,
        last: bool = False,
        error: Exception | None = None,
    ) -> Decision:
        gate = self._gate
        action, attempt, reason = route(self._attempts, last=last and not gate.shadow)
        if isinstance(action, Retry) and not gate.shadow:
            elapsed = time.monotonic() - self._began
            if (pause := pause_before(action, len(self._attempts), elapsed, error)) is not None:
                return await self._retry(action, reason, pause, error, mode)
            action, attempt, reason = route(self._attempts, last=True)
        self._is_over = True
        decision = self._decision(action._name, attempt, reason)
        if isinstance(action, Escalate) and not gate.shadow:
            decision = await self._escalate(decision, action, mode)
        else:
            if isinstance(action, Fallback) and not gate.shadow:
                decision = await fall_back(
                    decision, action, gate, self._context, self._conform, mode
                )
            log_decision(decision, gate.log_text)
        for collected in self._scope.collectors:
            collected.append(decision)
        if gate.store is not None or gate.hooks:
            await self._publish(decision, mode)
        return decision

    async def _retry(
        self, action: Retry, reason: str, pause: float, error: Exception | None, mode: Mode
    ) -> Decision:
        decision = self._decision("retry", self._attempts[-1], reason)
        if not action.feedback:
            decision = replace(decision, feedback=None)
        elif isinstance(error, Malformed):
            decision = replace(decision, feedback=clip(str(error)))
        log_decision(decision, self._gate.log_text)
        if pause:
            await mode.sleep(pause)
        self._attempt_began = time.monotonic()
        return decision

    async def _escalate(self, decision: Decision, action: Escalate, mode: Mode) -> Decision:
        gate = self._gate
        deadline = time.monotonic() + (action.timeout or 0)
        decision = replace(decision, ticket=ticket_for(decision))
        ticket = await hand_over(decision, action, gate, mode)
        if ticket is None:
            reason = "the ticket could not be handed to anyone"
            decision = replace(decision, action=Reject._name, reason=reason, ticket=None)
        log_decision(decision, gate.log_text)
        if ticket is None:
            return decision
        if gate.store is not None:
            ticket = await wait_for_review(ticket, gate.store, deadline, mode)
        return await after_review(
            replace(decision, ticket=ticket), action, gate, self._conform, mode
        )

    async def _publish(self, decision: Decision, mode: Mode) -> None:
        gate = self._gate
        listeners = list(gate.hooks)
        if gate.store is not None and decision.ticket is None:
            listeners.insert(0, partial(gate.store._record, gate=gate))
        for listener in listeners:
            try:
                if inspect.isawaitable(returned := listener(decision)):
                    await mode.wait(returned)
            except Exception as error:
                hook = getattr(listener, "__qualname__", type(listener).__qualname__)
                warn("rubricgate.hook_failed", id=self._id, hook=hook, error=type(error).__name__)

    def _pass_unscored(self, output: Any, reason: str) -> Decision:
        """Nothing was judged, so nothing is logged or recorded."""
        self._is_over = True
        self._add(output, self._gate.rubric._scorer.unscored(None, "skipped", reason))
        return self._decision("accept", self._attempts[-1], reason)

    def _decision(self, action: ActionName, attempt: Attempt, reason: str) -> Decision:
        gate = self._gate
        fields = {
            "id": self._id,
            "gate": gate.name,
            "action": action,
            "reason": reason,
            "attempt": attempt,
            "attempts": self._attempts,
            "tags": self._scope.tags,
            "_share": self._shared,
            "shadow": gate.shadow,
            "audited": self._audited,
        }
        if action == "accept" or gate.shadow:
            fields["output"], fields["delivered"] = attempt.output, True
        if action != "accept" and attempt.error is None:
            fields["feedback"] = feedback_for(attempt.result, gate.rubric)
        return assemble(Decision, fields)

    def _shared(self) -> dict[str, Any]:
        return shared(self._context, self._gate.rubric.share)
