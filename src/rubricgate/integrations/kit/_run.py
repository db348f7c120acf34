"""One gate in one run of an agent: its calls, their retries, and their reviews."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from ..._base.concurrency import ASYNC, SYNC, Mode
from ..._base.errors import Unscorable, is_control_flow
from ..._base.process import ForkSafeLock
from ..._base.values import to_plain, to_type
from ..._conversation.context import Context, FinishReason, as_context
from ..._conversation.message import DID_NOT_RUN
from ..._gating import runner
from ..._gating.call import (
    CURRENT,
    SCOPE,
    Call,
    CurrentAttempt,
    RunningCall,
    conformed,
    with_default_tags,
)
from ..._gating.decision import Attempt, Decision, Review, Stage, is_rewritten, require_usable
from ..._gating.escalation import (
    STORE_TIMEOUT,
    after_review,
    claim,
    from_checkpoint,
    from_ticket,
    resolve,
    ticket_for,
    with_stored_review,
    withdraw,
)
from ..._gating.feedback import refusal_message
from ..._gating.gate import Gate, settings_of
from ..._gating.policy import UNSET, Escalate
from ..._gating.publishing import publish_interrupted, warn
from ..._gating.runner import Raised, Unreadable, Unscored
from ..._replies.dispatch import Reply, answer_in
from ..._replies.turn import TOOL_TURN
from ..._scoring.result import with_response
from ..._scoring.sharing import with_credentials
from ._step import Correction, ModelStep, Verdict, as_text

ExtraContext: TypeAlias = Mapping[str, Any] | Callable[[dict[str, Any]], Mapping[str, Any]] | None
"""A hook's `context=`: more keys for the checks, or a function of the standard keys."""

GatherContext: TypeAlias = Callable[[], Mapping[str, Any]]


MAX_REFUSED_TURNS = 5
"""A run ends once this many turns in a row have each had a call of one tool refused for good."""

_lock = ForkSafeLock()


Conform = Callable[[Any], Any] | None

_CUT_OFF = ("length", "content_filter")
_ALREADY_RUN = f"{DID_NOT_RUN} now. The call was approved, and may have run already."


class GatedRun:
    """One gate in one run of an agent. Get one from `GateHook.start`, and `close` it at the end.

    Its coroutines serve both kinds of caller: await them, or in a run started with `sync=True`
    pass them to `run_sync`.

    Attributes:
        gate: The gate, which a `GateSelector` has chosen for this run.
        sync: Whether the caller is sync.
        tags: Tags for its calls, unless the user has set the same.
    """

    def __init__(
        self, gate: Gate, stage: Stage, extra: ExtraContext, on_close: Callable[[], object]
    ) -> None:
        self.gate, self.sync = gate, False
        self.tags: Mapping[str, Any] = {}
        self._settings, self._stage, self._extra = settings_of(gate), stage, extra
        self._on_close = on_close
        self._is_off = SCOPE.get().off
        self._added: dict[str, Any] = {}
        self._answer_loop: AnswerLoop | None = None
        self._refused = RefusedCalls()

    @property
    def is_enforcing(self) -> bool:
        """`False` in shadow mode and under `gates_off`, where an adapter must change nothing."""
        return not (self._settings.shadow or self._is_off)

    @property
    def feedback_was_read(self) -> bool:
        """Whether the user's own code has called `current_attempt` during this attempt."""
        return self._answer_loop is not None and self._answer_loop.call.feedback_was_read

    @property
    def _mode(self) -> Mode:
        return SYNC if self.sync else ASYNC

    async def answer(self, step: ModelStep) -> Verdict:
        """Gate one model step at the `output` stage, asking again as the policy says.

        The count of retries carries over from one step to the next until there is an answer.

        Args:
            step: How to ask the model and read its reply.

        Returns:
            The verdict. An exception from the model propagates, unless the policy covers it.
        """
        if self._answer_loop is None or self._answer_loop.call.is_over:
            self._answer_loop = AnswerLoop(self.gate, self._call(None, None), self._context)
        return await self._answer_loop.take(step, self._mode)

    async def rule(
        self,
        value: Any,
        context: GatherContext,
        *,
        tool: str | None = None,
        key: str | None = None,
        turn: Hashable = None,
        schema: dict[str, Any] | None = None,
        conform: Conform = None,
        conform_edit: Conform = None,
        on_escalate: Callable[[], None] | None = None,
    ) -> Verdict:
        """Gate an input, a tool call, a tool's result, or an answer that cannot be asked again.

        Args:
            value: The user's text, the validated arguments as a dict, the result or the answer.
                Pass an `Unscorable` for one that cannot be read.
            context: A function that gathers the standard context keys.
            tool: The tool's name, which checks find under `tool`.
            key: Names this one call in every process, and no other call. If a stored ticket has
                the key, its review decides, and nothing is scored again. A provider's call id
                alone is not enough, since some providers repeat them.
            turn: The same for the parallel calls of one model reply, and for no others.
            schema: The JSON schema that a reviewer's edit must fit.
            conform: Fits a fallback or a `meanwhile` value to the framework, or raises.
            conform_edit: Fits an edit to the type of `value`, or raises. By default, `conform`.
            on_escalate: Called just before the case goes to a person, who may take long.

        Returns:
            The verdict. For a tool call, pass it to `claim` just before the tool runs.

        Raises:
            Rejected: The model keeps making a refused call; see `require_progress`.
        """
        if self._is_off:
            return Verdict("proceed", value)
        turn = object() if turn is None else turn
        if (stuck := self._refused.over_limit(besides=turn)) is not None:
            stuck.unwrap()
        verdict = await self.recall(
            key, value=value, tool=tool, conform_edit=conform_edit or conform, context=context
        )
        if verdict is None:
            call = self._refused.take_retried(tool, turn) or self._call(tool, key)
            call.key, call.schema, call.on_escalate = key, schema, on_escalate
            call.conform, call.conform_edit = conform, conform_edit
            verdict = await self._submit(call, value, context, turn)
        self._count(verdict, tool, turn)
        return (
            verdict if self.is_enforcing else Verdict("proceed", value, decision=verdict.decision)
        )

    async def recall(
        self,
        key: str | None,
        *,
        value: Any = UNSET,
        tool: str | None = None,
        conform_edit: Conform = None,
        context: GatherContext | None = None,
    ) -> Verdict | None:
        """Find what became of a case that was escalated earlier, perhaps by another process.

        `rule` does this itself. Call it before running a tool whose result may be under review.

        Args:
            key: The key that `rule` was given.
            value: What the framework holds now. If it is not what the reviewer saw, the verdict
                has the reviewed value, and `is_edited`.
            tool: The tool's name.
            conform_edit: As for `rule`.
            context: As for `rule`. Binding criteria read it; by default they read the ticket's.

        Returns:
            The verdict, or `None` if no ticket has the key. If the store cannot be read, a
            refusal, since a person may have said no.
        """
        recorder = self._settings.recorder
        if (
            key is None
            or recorder is None
            or not (self.is_enforcing and self._settings.can_escalate)
        ):
            return None
        call = self._call(tool, key)
        call.conform_edit = conform_edit
        timeout = min(STORE_TIMEOUT, call.time_left() or STORE_TIMEOUT)
        try:
            ticket = await self._mode.result(recorder.find(self._stage, key), timeout)
        except Exception as error:
            warn("rubricgate.poll_failed", id=call.id, error=type(error).__name__)
            unknown = self._settings.scorer.broken(error, "the store")
            call.state.add(call.new_attempt(None, unknown))
            await runner.abandon(call, "the store could not be read", self._mode)
            assert call.final is not None
            return verdict_for(call.final, self.gate)
        if ticket is None:
            return None
        if ticket.tool != tool:
            return refusal(from_ticket(ticket), "this key's ticket is about another tool")
        self._fill_context(call, context)
        return await self._after_review(call, from_ticket(ticket), value)

    async def resume(
        self,
        checkpoint: Mapping[str, Any],
        review: Review | Mapping[str, Any] | None = None,
        *,
        value: Any = UNSET,
        conform_edit: Conform = None,
        context: GatherContext | None = None,
    ) -> Verdict:
        """Go on with a paused case, from what the framework saved of it.

        Args:
            checkpoint: What `Verdict.checkpoint` gave.
            review: The person's ruling, or its dict. By default, the store's. If the store has an
                earlier one, that stands.
            value: As for `recall`.
            conform_edit: As for `rule`.
            context: As for `rule`. Binding criteria read it; by default they read the ticket's.

        Returns:
            The verdict, which is `wait` again while there is no review. It has no `reply`.

        Raises:
            ValueError: The review cannot be used. The case is still open, so ask again.
        """
        decision, recorder, mode = from_checkpoint(checkpoint), self._settings.recorder, self._mode
        call, ticket = self._call(decision.tool, None), ticket_for(decision)
        call.conform_edit = conform_edit
        if review is not None:
            review = review if isinstance(review, Review) else Review.from_dict(review)
            require_usable(review, ticket.attempt)
            if review.action == "edit":
                try:
                    await conformed(self._whole(review.output, value), conform_edit, mode)
                except Exception as error:
                    raise ValueError(f"the edit does not fit: {error}") from error
            ticket = await resolve(ticket, review, recorder, mode)
        elif recorder is not None:
            stored = await mode.result(recorder.ticket(ticket.id), STORE_TIMEOUT)
            ticket = with_stored_review(ticket, stored)
        self._fill_context(call, context)
        return await self._after_review(call, replace(decision, ticket=ticket), value)

    async def withdraw(self, key: str) -> None:
        """Close the ticket of a call that will never be resumed, so that nothing runs on it.

        Args:
            key: The key that `rule` was given.
        """
        recorder = self._settings.recorder
        if recorder is None or not (self.is_enforcing and self._settings.can_escalate):
            return
        try:
            ticket = await self._mode.result(recorder.find(self._stage, key), STORE_TIMEOUT)
        except Exception as error:
            warn("rubricgate.poll_failed", gate=self._settings.name, error=type(error).__name__)
            return
        if ticket is not None:
            await withdraw(ticket.id, recorder, self._mode)

    async def accepts_aside(self, text: str, context: GatherContext) -> bool:
        """Score the text beside a tool call, as a call that is either accepted or rejected.

        Args:
            text: What the model said.
            context: As for `rule`.

        Returns:
            Whether the text may stay.
        """
        if self._is_off:
            return True
        call = self._call(None, None)
        self._fill_context(call, context)
        return (await runner.rule_on_side_text(call, text, self._mode)).delivered

    async def recheck(self, text: str, context: GatherContext) -> str | None:
        """Rule again on an input of an earlier turn, with no record and no ticket.

        Args:
            text: What the user said.
            context: As for `rule`.

        Returns:
            The text that the model may read, which a fallback may have masked, or `None`.
        """
        call = self._call(None, None)
        call.conform_edit = partial(to_type, kind=str)
        self._fill_context(call, context)
        decision = await runner.recheck(call, text, self._mode)
        return str(decision.output) if decision.delivered else None

    async def claim(self, verdict: Verdict) -> Verdict:
        """Spend a tool call's approval, so that it runs at most once. Run the tool straight after.

        Args:
            verdict: Any verdict. One that rests on no approval is returned as it is.

        Returns:
            The same verdict for the one caller that may run the tool, and a refusal for the rest.
        """
        decision = verdict.decision
        if verdict.action != "proceed" or decision is None or decision.ticket is None:
            return verdict
        if await claim(decision.ticket.id, self._settings.recorder, self._mode):
            return verdict
        return replace(refusal(decision, "the approval could not be claimed"), message=_ALREADY_RUN)

    def require_progress(self) -> None:
        """Call this before each model request, to end a run that is stuck on a refused tool.

        Raises:
            NotAccepted: In five turns in a row, one tool's call was refused or left unreviewed.
        """
        if (stuck := self._refused.over_limit()) is not None:
            stuck.unwrap()

    @contextmanager
    def collecting_context(self) -> Iterator[None]:
        """Put this around a tool, or the whole run, so that `add_context` reaches the gate."""
        token = CURRENT.set(AddedContext(self._added, CURRENT.get()))
        try:
            yield
        finally:
            CURRENT.reset(token)

    async def close(self, error: BaseException | None = None) -> None:
        """End the run. Calls that were still waiting for a retry are recorded as rejected.

        Args:
            error: The exception or cancellation that ended the run, if one did.
        """
        self._on_close()
        calls = self._refused.take_all() + ([self._answer_loop.call] if self._answer_loop else [])
        try:
            for call in calls if error is None else ():
                await runner.abandon(call, None, self._mode)
        finally:
            for call in calls:
                publish_interrupted(call, error)

    def _call(self, tool: str | None, key: str | None) -> Call:
        call = Call(self._settings, Context(), self._stage, tool, key)
        if self.tags:
            call.scope = with_default_tags(self.tags)
        return call

    def _fill_context(self, call: Call, gather: GatherContext | None) -> None:
        if gather is not None:
            named = {} if call.tool is None else {"tool": call.tool}
            call.replace_context(self._context(lambda: {**gather(), **named}))

    async def _submit(
        self, call: Call, value: Any, gather: GatherContext, turn: Hashable
    ) -> Verdict:
        try:
            self._fill_context(call, gather)
        except BaseException as error:
            publish_interrupted(call, error)
            raise
        submitted = Unreadable(value) if isinstance(value, Unscorable) else value
        decision = await runner.submit(call, submitted, self._mode, self._stage != "tool_call")
        if not call.is_over:
            self._refused.expect_retry(call, turn)
        if decision.delivered and submitted is not value and decision.action != "fallback":
            return refusal(decision, "it could not be read, so there is nothing to pass on")
        return verdict_for(decision, self.gate)

    async def _after_review(self, call: Call, decision: Decision, pending: Any) -> Verdict:
        """An approval covers what the reviewer saw, whatever the framework now says is pending."""
        ticket, attempt, is_edited = decision.ticket, decision.attempt, False
        assert ticket is not None
        action = None if ticket.review is None or ticket.is_void else ticket.review.action
        if action == "edit" and pending is not UNSET:
            attempt = replace(attempt, output=pending)  # It has the credentials.
        elif action == "approve" and attempt.error is None:
            try:
                attempt, is_edited = await self._as_approved(call, attempt, ticket.output, pending)
            except Exception as error:
                cause = error if isinstance(error, Unscorable) else type(error).__name__
                return refusal(decision, f"what was approved cannot be used: {cause}")
        decision = replace(decision, attempt=attempt)
        decision = await after_review(call, decision, Escalate(), self._mode)
        verdict = verdict_for(decision, self.gate)
        return replace(verdict, is_edited=True) if is_edited and decision.delivered else verdict

    async def _as_approved(
        self, call: Call, attempt: Attempt, seen: Any, pending: Any
    ) -> tuple[Attempt, bool]:
        """A stored attempt with the framework's own objects, and whether `pending` is not it."""
        extract, result = self._settings.extract, attempt.result
        if call.stage == "output" and not attempt.from_fallback:  # The adapter kept the reply.
            if self._settings.binding_scorer is not None and isinstance(seen, dict | list):
                with suppress(Exception):
                    typed = answer_in(await conformed(seen, call.conform_edit, self._mode))
                    result = with_response(result, typed)
            return replace(attempt, result=result), False
        if pending is not UNSET:
            # A ticket of an older release has the credentials too.
            scored = extract(pending) if extract else pending
            if seen in (to_plain(call.recordable(scored)), to_plain(scored)):
                return replace(attempt, output=pending), False
        if seen is None or (extract is not None and call.stage == "tool_call"):
            raise Unscorable("the ticket does not hold the whole of it")
        approved = await conformed(self._whole(seen, pending), call.conform_edit, self._mode)
        return replace(attempt, output=approved), True

    def _whole(self, reviewed: Any, pending: Any) -> Any:
        if self._stage != "tool_call" or pending is UNSET:
            return reviewed
        return with_credentials(reviewed, pending, self._settings.rubric.share)

    def _count(self, verdict: Verdict, tool: str | None, turn: Hashable) -> None:
        decision = verdict.decision
        if self._stage != "tool_call" or not self.is_enforcing or decision is None:
            return
        if verdict.action == "proceed":
            self._refused.note_success(tool)
        elif not decision.delivered and decision.action != "retry":
            self._refused.note_refusal(decision, turn)

    def _context(self, gather: GatherContext) -> Context:
        standard: Mapping[str, Any] = {}
        try:
            standard = gather()
            return Context({**with_extra(standard, self._extra), **self._added})
        except Exception as error:
            if self.is_enforcing:
                raise
            warn("rubricgate.context_failed", gate=self._settings.name, error=type(error).__name__)
            return Context({**standard, **self._added})


class AnswerLoop:
    """The attempts at one answer. They span several steps if feedback sends the model to a tool."""

    def __init__(
        self, gate: Gate, call: Call, complete: Callable[[GatherContext], Mapping[str, Any]]
    ) -> None:
        self._gate, self.call, self._complete = gate, call, complete
        self._is_enforcing = not (call.settings.shadow or call.scope.off)
        self._replies: dict[int, Any] = {}
        self._tool_turns = 0
        # Another gate on the same agent asks the model from inside this one's attempt.
        call.receives_inner_context = True

    async def take(self, step: ModelStep, mode: Mode) -> Verdict:
        """Run the loop until there is an answer or a turn of tool calls."""
        self.call.conform, self.call.may_resume = step.conform, step.may_resume
        self.call.schema = step.schema
        outcome = await runner.run(
            self.call, partial(self._attempt, step), mode, not step.can_retry
        )
        if isinstance(outcome, Unscored):
            self._tool_turns += 1
            return Verdict("tool_turn" if self._is_enforcing else "proceed", reply=outcome.reply)
        return verdict_for(outcome, self._gate, self._replies.get(outcome.attempt.number))

    async def _attempt(self, step: ModelStep) -> Any:
        call, reply = self.call, None
        try:
            reply = await step.ask(self._correction())
            self._replies[len(call.state.attempts) + 1] = reply
            answer = await self._read(step, reply)
        except Exception as error:
            if not self._is_enforcing or is_control_flow(error):
                raise
            answer = Raised(error)
        # A tool call that was cut off may still parse, with half of its arguments.
        refuses_truncated = self._is_enforcing and not call.settings.accept_truncated
        if answer is TOOL_TURN and not (
            refuses_truncated and step.finish_reason(reply) in _CUT_OFF
        ):
            return Unscored(reply)
        ending = Reply(answer)
        if reply is not None:
            self._tool_turns, reason = 0, step.finish_reason(reply)
            usage, response_id = step.usage(reply), step.response_id(reply)
            ending = Reply(answer, reason, usage, response_id, reason in _CUT_OFF)
        ended = {"finish_reason": FinishReason(reason)} if (reason := ending.finish_reason) else {}
        call.replace_context(self._complete(lambda: {**ended, **step.context(reply)}))
        return ending

    async def _read(self, step: ModelStep, reply: Any) -> Any:
        if self.call.scope.off:
            return TOOL_TURN
        try:
            return await step.read(reply)
        except Unscorable as error:
            return Unreadable(error)
        except Exception:
            if self._is_enforcing:
                raise
            return TOOL_TURN  # The framework deals with it as it would with no gate.

    def _correction(self) -> Correction | None:
        call = self.call
        if call.retry is None:
            return None
        failed, draft, reply = call.state.attempts[-1], None, None
        if call.retry.feedback is not None and call.show_draft:
            reply = self._replies.get(failed.number)
            if failed.output is not None:
                draft = as_text(answer_in(failed.output))
        return Correction(call.retry.feedback, draft, reply, self._tool_turns)


class RefusedCalls:
    """Parallel calls share a turn. Only a call in a later turn can be the retry of one of them."""

    def __init__(self) -> None:
        self._awaiting_retry: list[tuple[Hashable, Call]] = []
        self._refusals: dict[str | None, dict[Hashable, Decision]] = defaultdict(dict)

    def expect_retry(self, call: Call, turn: Hashable) -> None:
        with _lock:
            self._awaiting_retry.append((turn, call))

    def take_retried(self, tool: str | None, turn: Hashable) -> Call | None:
        """The call that this one tries again, if there is one."""
        with _lock:
            for index, (refused_in, call) in enumerate(self._awaiting_retry):
                if call.tool == tool and refused_in != turn:
                    del self._awaiting_retry[index]
                    return call
        return None

    def take_all(self) -> list[Call]:
        with _lock:
            waiting, self._awaiting_retry = self._awaiting_retry, []
        return [call for _, call in waiting]

    def note_refusal(self, decision: Decision, turn: Hashable) -> None:
        with _lock:
            self._refusals[decision.tool][turn] = decision

    def note_success(self, tool: str | None) -> None:
        with _lock:
            self._refusals.pop(tool, None)

    def over_limit(self, besides: Hashable = None) -> Decision | None:
        """The latest refusal of a tool that the model keeps calling."""
        with _lock:
            for refusals in self._refusals.values():
                if len(refusals) - (besides in refusals) >= MAX_REFUSED_TURNS:
                    return next(reversed(refusals.values()))
        return None


def with_extra(standard: Mapping[str, Any], extra: ExtraContext) -> Context:
    """The user's keys on top of the standard ones. A function is given a copy of those."""
    added = extra(Context(standard)) if callable(extra) else extra
    return Context({**standard, **as_context(added)})


class AddedContext:
    """Catches `add_context` in a run's tools, and passes it on to the other gates around them."""

    receives_inner_context = False

    def __init__(self, values: dict[str, Any], outer: RunningCall | None) -> None:
        self._values, self._outer = values, outer

    def current_attempt(self) -> CurrentAttempt | None:
        return None if self._outer is None else self._outer.current_attempt()

    def add_context(self, values: Mapping[str, Any]) -> None:
        self._values.update(values)
        if self._outer is not None:
            self._outer.add_context(values)


def verdict_for(decision: Decision, gate: Gate, reply: Any = None) -> Verdict:
    ticket = decision.ticket
    review = None if ticket is None else ticket.review
    if not decision.delivered:
        message = refusal_message(decision, gate.rubric)
        if ticket is None or ticket.status != "open":
            return Verdict("refuse", message=message, decision=decision)
        is_stored = gate.store is not None
        return Verdict("wait", None, reply, False, message, decision, can_resume=is_stored)
    is_approved = review is not None and review.action == "approve"
    is_as_made = decision.shadow or decision.action == "accept" or is_approved
    if is_as_made and not decision.attempt.from_fallback:
        return Verdict("proceed", decision.output, reply, decision=decision)
    if decision.stage != "output" and (review is not None or is_rewritten(decision)):
        return Verdict("proceed", decision.output, is_edited=True, decision=decision)
    return Verdict("substitute", decision.output, decision=decision)


def refusal(decision: Decision, reason: str) -> Verdict:
    refused = replace(
        decision, action="reject", reason=reason, output=None, delivered=False, ticket=None
    )
    return Verdict("refuse", message=refusal_message(refused), decision=refused)
