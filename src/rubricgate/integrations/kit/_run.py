"""One gate: its options, its state in one run of an agent, and its verdict on one value."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, TypeAlias

from ..._base.concurrency import ASYNC, SYNC, ForkSafeLock, Mode
from ..._base.errors import RubricError, Unscorable, flag, suggest
from ..._base.values import json_text, to_plain
from ..._conversation.context import Context, as_context
from ..._conversation.message import DID_NOT_RUN
from ..._conversation.tool_results import tool_result_text
from ..._gating import runner
from ..._gating.call import (
    CURRENT,
    SCOPE,
    Call,
    Caller,
    CurrentAttempt,
    RunningCall,
    conformed,
    with_default_tags,
)
from ..._gating.decision import (
    Attempt,
    Decision,
    Review,
    Stage,
    Ticket,
    is_rewritten,
    require_usable,
)
from ..._gating.escalation import (
    STORE_TIMEOUT,
    after_review,
    claim,
    from_checkpoint,
    from_ticket,
    resolve,
    ticket_for,
    to_checkpoint,
    with_stored_review,
    withdraw,
)
from ..._gating.feedback import refusal_message
from ..._gating.gate import Gate, GateSelector, chosen_gate, settings_of
from ..._gating.policy import UNSET, Escalate
from ..._gating.publishing import publish_interrupted, warn
from ..._gating.runner import Unreadable
from ..._gating.settings import GateSettings, Recorder, as_stage, as_tool_names
from ..._replies.dispatch import answer_in
from ..._scoring.result import with_response
from ..._scoring.sharing import with_credentials

ExtraContext: TypeAlias = Mapping[str, Any] | Callable[[dict[str, Any]], Mapping[str, Any]] | None
"""A hook's `context=`: more keys for the checks, or a function of the standard keys."""

GatherContext: TypeAlias = Callable[[], Mapping[str, Any]]
Conform: TypeAlias = Callable[[Any], Any] | None

MAX_REFUSED_TURNS = 5
"""A run ends once a tool's call has been refused in this many turns in a row."""

_ALREADY_RUN = f"{DID_NOT_RUN} now. The call was approved, and may have run already."
_lock = ForkSafeLock()


class GateHook:
    """A gate with the options that a user attached it with. It serves every run of the agent.

    Args:
        gate: A `Gate` or a `GateSelector`.
        stage: `output`, `input`, `tool_call` or `tool_result`. By default the gate's own, or else
            `output`.
        tools: At the two tool stages, the names of the tools to gate. By default the gate's own,
            or else all.
        context: The user's keys for the checks: a mapping, or a function of the standard keys.
        asks_for_review: The framework's own pause asks a person, so the gate needs neither a
            store nor a handler.

    Attributes:
        stage: The stage in effect.
        tools: The names in effect, or `None` for all tools.

    Raises:
        RubricError: The options do not fit each other, or the gate's policy.
    """

    def __init__(
        self,
        gate: Gate | GateSelector,
        *,
        stage: Stage | None = None,
        tools: Iterable[str] | None = None,
        context: ExtraContext = None,
        asks_for_review: bool = False,
    ) -> None:
        if not isinstance(gate, Gate | GateSelector):
            raise RubricError(
                f"expected a Gate, not {type(gate).__name__}; "
                "write Gate(rubric, policy), or load_gate(path) for a file"
            )
        if isinstance(gate, Gate):
            stage, tools = stage or gate.stage, gate.tools if tools is None else tools
        self.gate, self.context = gate, context
        self.stage: Stage = as_stage("output" if stage is None else stage)
        self.tools = as_tool_names(tools, self.stage)
        self.asks_for_review = flag("asks_for_review", asks_for_review)
        self._settings = _checked_settings(gate, self) if isinstance(gate, Gate) else None

    def covers(self, tool: str) -> bool:
        """Whether the hook gates the `tool` of this name."""
        return self.stage.startswith("tool") and (self.tools is None or tool in self.tools)

    def require_tools(self, known: Iterable[str]) -> None:
        """Refuse a name in `tools` that is not `known`, since a typo leaves a tool unguarded."""
        names = list(known)
        for name in self.tools or ():
            if name not in names:
                remedy = suggest(name, names) if names else "it has no tools at all"
                raise RubricError(f"tools= names {name!r}, which the agent does not have; {remedy}")

    def refuse_hosted(self, tool: str) -> None:
        """Refuse to cover a `tool` that the provider runs, since no hook sees its calls."""
        if self.covers(tool):
            raise RubricError(
                f"the provider runs {tool!r} on its own side, where a gate cannot see it; name the "
                "other tools in tools=, or replace it with a function tool"
            )


def _checked_settings(gate: Gate, hook: GateHook) -> GateSettings:
    settings = settings_of(gate)
    settings.require_stage(hook.stage)
    if gate is hook.gate and gate.tools and (others := {*(hook.tools or ())} - {*gate.tools}):
        raise RubricError(
            f"tools= names {min(others)!r}, which the gate's own tools= leaves out, so it "
            "would run unscored; list the tools in one place"
        )
    if not hook.asks_for_review:
        settings.require_reviewer()
    return settings


def _with_extra(standard: Mapping[str, Any], extra: ExtraContext) -> Context:
    """The user's keys on top of the standard ones. A function is given a copy of those."""
    added = extra(Context(standard)) if callable(extra) else extra
    return Context({**standard, **as_context(added)})


def as_text(answer: Any) -> str:
    """Text as it is, and any other `answer` as its JSON."""
    if isinstance(answer, str):
        return str(answer)
    return json_text(answer)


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
        reply: The framework's own reply, for the attempt that the gate chose.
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
            text = self.message
        else:
            text = as_text(tool_result_text(self.value))
        return f"{self.note}\n{text}" if self.note else text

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


class GatedRun:
    """One gate's state in one run. It is for a framework that calls its gates one by one.

    Get it from `AgentGates.run_of`.

    Attributes:
        hook: The gate's options.
        gate: The gate, which a `GateSelector` has chosen for this run.
        sync: Whether the caller is sync.
    """

    def __init__(self, hook: GateHook, context: GatherContext, tags: Mapping[str, Any]) -> None:
        gate = hook.gate
        if isinstance(gate, GateSelector):
            gate = chosen_gate(gate, _with_extra(context(), hook.context))
        self.hook, self.gate, self.sync, self.tags = hook, gate, False, tags
        self.settings = hook._settings or _checked_settings(gate, hook)  # noqa: SLF001
        self.is_off = SCOPE.get().off
        self.added_context: dict[str, Any] = {}
        self.answer_call: Call | None = None
        self.refused = RefusedCalls()

    @property
    def is_enforcing(self) -> bool:
        """`False` in shadow mode and under `gates_off`, where an adapter must change nothing."""
        return not (self.settings.shadow or self.is_off)

    @property
    def feedback_was_read(self) -> bool:
        """Whether the user's own code has called `current_attempt` during this attempt."""
        call = self.answer_call
        return call is not None and call.retry is not None and call.retry.was_read

    async def resume(
        self,
        checkpoint: Mapping[str, Any],
        review: Review | Mapping[str, Any] | None = None,
        *,
        value: Any = UNSET,
        conform_edit: Conform = None,
        context: GatherContext | None = None,
    ) -> Verdict:
        """Continue a paused case from what the framework saved of it.

        Args:
            checkpoint: What `Verdict.checkpoint` gave.
            review: The person's review, or its dict. By default, the store's. If the store has an
                earlier one, that wins.
            value: What the framework holds now. If it is not what the reviewer saw, the verdict
                has the reviewed value, and `is_edited`.
            conform_edit: Converts an edit to the type of `value`, or raises.
            context: A function that gives the context for binding criteria. By default they read
                the ticket's.

        Returns:
            The verdict, which is `wait` again while there is no review. It has no `reply`.

        Raises:
            ValueError: The review cannot be used. The case is still open, so ask again.
        """
        if review is not None and not isinstance(review, Review):
            review = Review.from_dict(review)
        decision = from_checkpoint(checkpoint)
        case = Case(self, value, context, tool=decision.tool, conform_edit=conform_edit)
        return await case.resume(decision, review)

    def require_progress(self) -> None:
        """`AgentGates.require_progress`, for this gate alone."""
        self.refused.raise_if_stuck()

    @contextmanager
    def collecting_context(self) -> Iterator[None]:
        """`AgentGates.collecting_context`, for this gate alone."""
        token = CURRENT.set(ContextCollector(self.added_context, CURRENT.get()))
        try:
            yield
        finally:
            CURRENT.reset(token)

    async def close(self, error: BaseException | None = None) -> None:
        """`AgentGates.close` with the same `error`, for this gate alone."""
        calls = self.refused.take_all() + ([self.answer_call] if self.answer_call else [])
        try:
            for call in calls if error is None else ():
                await runner.abandon(call, None, SYNC if self.sync else ASYNC)
        finally:
            for call in calls:
                publish_interrupted(call, error)


@dataclass
class Case:
    """One input, tool call or result before one gate, with any review of it.

    Attributes:
        value: What is scored, or an `Unscorable` for something that cannot be read.
        context: A function that gives the standard context keys.
        key: Names the case in every process. If a stored ticket has it, that ticket decides.
        turn: The same for the parallel calls of one model reply, and for no others.
        schema: The JSON Schema that a reviewer's edit must fit.
        conform: Converts a fallback or a `meanwhile` value for the framework, or raises.
        conform_edit: Converts an edit to the type of `value`, or raises.
        on_escalate: Called just before the case goes to a person, who may take long.
        reviews: At most one review that came through the framework. An open ticket consumes it.
    """

    run: GatedRun
    value: Any = UNSET
    context: GatherContext | None = None
    _: KW_ONLY
    tool: str | None = None
    key: str | None = None
    turn: Hashable = field(default_factory=object)
    schema: dict[str, Any] | None = None
    conform: Conform = None
    conform_edit: Conform = None
    on_escalate: Callable[[], None] | None = None
    reviews: list[Review] = field(default_factory=list)

    @property
    def mode(self) -> Mode:
        return SYNC if self.run.sync else ASYNC

    async def decide(self) -> Verdict:
        """The verdict of the stored ticket if there is one, or else of the rubric."""
        run = self.run
        if run.is_off:
            return Verdict("proceed", self.value)
        run.refused.raise_if_stuck(besides=self.turn)
        verdict = await self.recall() or await self._score()
        if not run.is_enforcing:
            return Verdict("proceed", self.value, decision=verdict.decision)
        if run.hook.stage == "tool_call":
            run.refused.count(verdict, self.turn)
        return verdict

    async def recall(self) -> Verdict | None:
        """The verdict of the stored ticket, which another process may have opened."""
        if (recorder := self._ticket_store()) is None or self.key is None:
            return None
        call = self.new_call()
        timeout = min(STORE_TIMEOUT, call.time_left() or STORE_TIMEOUT)
        try:
            ticket = await self.mode.result(recorder.find(call.stage, self.key), timeout)
        except Exception as error:  # Refuse, since a person may have said no.
            warn("rubricgate.poll_failed", id=call.id, error=type(error).__name__)
            call.state.add(call.new_attempt(None, call.settings.scorer.broken(error, "the store")))
            await runner.abandon(call, "the store could not be read", self.mode)
            assert call.final is not None
            return verdict_for(call.final, self.run.gate)
        if ticket is None:
            return None
        if ticket.tool != self.tool:
            return refusal(from_ticket(ticket), "this key's ticket is about another tool")
        verdict = await self._after_review(from_ticket(ticket))
        if verdict.action == "wait" and self.reviews:
            paused = from_checkpoint(verdict.checkpoint())
            return await self.resume(paused, self.reviews.pop())
        return verdict

    async def resume(self, paused: Decision, review: Review | None) -> Verdict:
        """Apply a review, or else the stored one. Raises `ValueError` if it cannot be used."""
        ticket, recorder = ticket_for(paused), self.run.settings.recorder
        if review is not None:
            require_usable(review, ticket.attempt)
            if review.action == "edit":
                try:
                    await self._restore(review.output)
                except Exception as error:
                    raise ValueError(f"the edit does not fit: {error}") from error
            ticket = await resolve(ticket, review, recorder, self.mode)
        elif recorder is not None:
            stored = await self.mode.result(recorder.ticket(ticket.id), STORE_TIMEOUT)
            ticket = with_stored_review(ticket, stored)
        return await self._after_review(replace(paused, ticket=ticket))

    async def claim(self, approval: Verdict) -> Verdict:
        """Claim an approval. Every caller but the first gets a refusal."""
        decision = approval.decision
        assert decision is not None
        if await claim(decision.id, self.run.settings.recorder, self.mode):
            return approval
        return replace(refusal(decision, "the approval could not be claimed"), message=_ALREADY_RUN)

    async def withdraw(self) -> None:
        """Close the stored ticket, if there is one, so that nothing runs on it."""
        if (recorder := self._ticket_store()) is None or self.key is None:
            return
        run = self.run
        try:
            ticket = await self.mode.result(recorder.find(run.hook.stage, self.key), STORE_TIMEOUT)
        except Exception as error:
            warn("rubricgate.poll_failed", gate=run.gate.name, error=type(error).__name__)
            return
        if ticket is not None:
            await withdraw(ticket.id, recorder, self.mode)

    async def accepts_side_text(self) -> bool:
        """Score the text beside a tool call. It is accepted or rejected, and never retried."""
        if self.run.is_off:
            return True
        call = self._with_context(self.new_call())
        return (await runner.submit_side_text(call, self.value, self.mode)).delivered

    async def recheck(self) -> str | None:
        """What the model may read of an earlier turn's input. It leaves no record or ticket."""
        decision = await runner.recheck(self._with_context(self.new_call()), self.value, self.mode)
        return str(decision.output) if decision.delivered else None

    def new_call(self) -> Call:
        run = self.run
        stage, caller = run.hook.stage, self._caller()
        call = Call(run.settings, Context(), caller, stage=stage, tool=self.tool, key=self.key)
        if run.tags:
            call.scope = with_default_tags(run.tags)
        return call

    def full_context(self, gather: GatherContext) -> Context:
        """The standard keys, the hook's `context=`, and what tools gave to `add_context`."""
        run = self.run
        standard: Mapping[str, Any] = {}
        try:
            standard = gather() if self.tool is None else {**gather(), "tool": self.tool}
            return Context({**_with_extra(standard, run.hook.context), **run.added_context})
        except Exception as error:
            if run.is_enforcing:
                raise
            warn("rubricgate.context_failed", gate=run.gate.name, error=type(error).__name__)
            return Context({**standard, **run.added_context})

    def _caller(self) -> Caller:
        return Caller(
            conform=self.conform,
            conform_edit=self.conform_edit,
            schema=self.schema,
            on_escalate=self.on_escalate,
        )

    def _with_context(self, call: Call) -> Call:
        if self.context is not None:
            call.replace_context(self.full_context(self.context))
        return call

    def _ticket_store(self) -> Recorder | None:
        settings = self.run.settings
        return settings.recorder if settings.can_escalate and self.run.is_enforcing else None

    async def _score(self) -> Verdict:
        refused = self.run.refused
        call = refused.take_retried(self.tool, self.turn) or self.new_call()
        call.key, call.caller = self.key, self._caller()
        try:
            self._with_context(call)
        except BaseException as error:
            publish_interrupted(call, error)
            raise
        is_unreadable = isinstance(self.value, Unscorable)
        value = Unreadable(self.value) if is_unreadable else self.value
        decision = await runner.submit(call, value, self.mode, call.stage != "tool_call")
        if not call.is_over:
            refused.expect_retry(call, self.turn)
        if is_unreadable and decision.delivered and decision.action != "fallback":
            return refusal(decision, "it could not be read, so there is nothing to pass on")
        return verdict_for(decision, self.run.gate)

    async def _after_review(self, decision: Decision) -> Verdict:
        """Apply a stored review. An approval delivers what the reviewer saw, not a later value."""
        call = self._with_context(self.new_call())
        ticket, attempt, is_edited = decision.ticket, decision.attempt, False
        assert ticket is not None
        action = None if ticket.review is None or ticket.is_void else ticket.review.action
        if action == "edit" and self.value is not UNSET:
            attempt = replace(attempt, output=self.value)  # The ticket has no credentials.
        elif action == "approve" and attempt.error is None:
            try:
                attempt, is_edited = await self._approved_attempt(call, attempt, ticket.output)
            except Exception as error:
                cause = error if isinstance(error, Unscorable) else type(error).__name__
                return refusal(decision, f"what was approved cannot be used: {cause}")
        decision = replace(decision, attempt=attempt)
        decision = await after_review(call, decision, Escalate(), self.mode)
        verdict = verdict_for(decision, self.run.gate)
        return replace(verdict, is_edited=True) if is_edited and decision.delivered else verdict

    async def _approved_attempt(
        self, call: Call, attempt: Attempt, approved: Any
    ) -> tuple[Attempt, bool]:
        """A stored attempt with the framework's own objects, and whether `value` differs."""
        extract, result = call.settings.extract, attempt.result
        if call.stage == "output" and not attempt.from_fallback:  # The adapter kept the reply.
            if call.settings.binding_scorer is not None and isinstance(approved, dict | list):
                with suppress(Exception):
                    result = with_response(result, answer_in(await self._restore(approved)))
            return replace(attempt, result=result), False
        if self.value is not UNSET:
            scored = extract(self.value) if extract else self.value
            # Tickets from older releases include the credentials.
            if approved in (to_plain(call.recordable(scored)), to_plain(scored)):
                return replace(attempt, output=self.value), False
        if approved is None or (extract is not None and call.stage == "tool_call"):
            raise Unscorable("the ticket does not hold the whole of it")
        return replace(attempt, output=await self._restore(approved)), True

    async def _restore(self, reviewed: Any) -> Any:
        """A reviewed value in the framework's type, with the credentials that tickets leave out."""
        if self.run.hook.stage == "tool_call" and self.value is not UNSET:
            reviewed = with_credentials(reviewed, self.value, self.run.gate.rubric.share)
        return await conformed(reviewed, self.conform_edit, self.mode)


class RefusedCalls:
    """One gate's refused tool calls. Only a call in a later turn can be the retry of one."""

    def __init__(self) -> None:
        self._awaiting_retry: list[tuple[Hashable, Call]] = []
        self._refusals: dict[str | None, dict[Hashable, Decision]] = defaultdict(dict)

    def expect_retry(self, call: Call, turn: Hashable) -> None:
        with _lock:
            self._awaiting_retry.append((turn, call))

    def take_retried(self, tool: str | None, turn: Hashable) -> Call | None:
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

    def count(self, verdict: Verdict, turn: Hashable) -> None:
        decision = verdict.decision
        assert decision is not None
        with _lock:
            if verdict.action == "proceed":
                self._refusals.pop(decision.tool, None)
            elif not decision.delivered and decision.action != "retry":
                self._refusals[decision.tool][turn] = decision

    def raise_if_stuck(self, besides: Hashable = None) -> None:
        """Raise the latest refusal of a tool that the model keeps calling."""
        with _lock:
            for refusals in self._refusals.values():
                if len(refusals) - (besides in refusals) >= MAX_REFUSED_TURNS:
                    next(reversed(refusals.values())).unwrap()


class ContextCollector:
    """Catches `add_context` in a run's tools, and passes it on to the other gates around them."""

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
    is_unchanged = decision.shadow or decision.action == "accept" or is_approved
    if is_unchanged and not decision.attempt.from_fallback:
        return Verdict("proceed", decision.output, reply, decision=decision)
    if decision.stage != "output" and (review is not None or is_rewritten(decision)):
        return Verdict("proceed", decision.output, is_edited=True, decision=decision)
    return Verdict("substitute", decision.output, decision=decision)


def refusal(decision: Decision, reason: str) -> Verdict:
    refused = replace(
        decision, action="reject", reason=reason, output=None, delivered=False, ticket=None
    )
    return Verdict("refuse", message=refusal_message(refused), decision=refused)
