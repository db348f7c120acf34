"""One gate in one run of an agent."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ..._base import ASYNC, SYNC, Mode
from ..._gating import SCOPE, UNSET, Gate, Review, Stage, settings_of, warn
from ..._gating._internal import (
    CURRENT,
    STORE_TIMEOUT,
    Call,
    Unreadable,
    claim,
    publish_interrupted,
    runner,
)
from ..._scoring import Context, Unscorable
from ._answering import Answering
from ._context import AddedContext, ExtraContext, GatherContext, with_extra
from ._model_step import ModelStep
from ._reviews import refusal, verdict_on_checkpoint, verdict_on_ticket
from ._tool_calls import RefusedCalls
from ._verdict import Verdict, verdict_for

Conform = Callable[[Any], Any] | None

_ALREADY_RUN = "This call was approved, but was not run now, since it may have run already."


class GatedRun:
    """One gate in one run of an agent. Get one from `GateHook.start`, and `close` it at the end.

    Its coroutines serve both kinds of caller: await them, or in a run started with `sync=True`
    pass them to `run_sync`.

    Attributes:
        gate: The gate, which a `GateSelector` has chosen for this run.
        sync: Whether the caller is sync.
    """

    def __init__(
        self, gate: Gate, stage: Stage, extra: ExtraContext, on_close: Callable[[], object]
    ) -> None:
        self.gate, self.sync = gate, False
        self._settings, self._stage, self._extra = settings_of(gate), stage, extra
        self._on_close = on_close
        self._is_off = SCOPE.get().off
        self._added: dict[str, Any] = {}
        self._answering: Answering | None = None
        self._refused = RefusedCalls()

    @property
    def is_enforcing(self) -> bool:
        """`False` in shadow mode and under `gates_off`, where an adapter must change nothing."""
        return not (self._settings.shadow or self._is_off)

    @property
    def feedback_was_read(self) -> bool:
        """Whether the user's own code has called `current_attempt` during this attempt."""
        return self._answering is not None and self._answering.call.feedback_was_read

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
        if self._answering is None or self._answering.call.is_over:
            self._answering = Answering(Call(self._settings, Context()), self._context)
        return await self._answering.take(step, self._mode)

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
            key, value=value, tool=tool, conform_edit=conform_edit or conform
        )
        if verdict is None:
            call = self._refused.take_retried(tool, turn) or self._call(tool, key)
            call.key, call.schema = key, schema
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
    ) -> Verdict | None:
        """Find what became of a case that was escalated earlier, perhaps by another process.

        `rule` does this itself. Call it before running a tool whose result may be under review.

        Args:
            key: The key that `rule` was given.
            value: What the framework holds now. If it is not what the reviewer saw, the verdict
                has the reviewed value, and `is_edited`.
            tool: The tool's name.
            conform_edit: As for `rule`.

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
        try:
            ticket = await self._mode.result(recorder.find(self._stage, key), STORE_TIMEOUT)
        except Exception as error:
            warn("rubricgate.poll_failed", id=call.id, error=type(error).__name__)
            unknown = self._settings.scorer.broken(error, "the store")
            call.state.add(call.new_attempt(None, unknown))
            await runner.abandon(call, "the store could not be read", self._mode)
            assert call.final is not None
            return verdict_for(call.final)
        return None if ticket is None else await verdict_on_ticket(call, ticket, value, self._mode)

    async def resume(
        self,
        checkpoint: Mapping[str, Any],
        review: Review | Mapping[str, Any] | None = None,
        *,
        value: Any = UNSET,
        conform_edit: Conform = None,
    ) -> Verdict:
        """Go on with a paused case, from what the framework saved of it.

        Args:
            checkpoint: What `Verdict.checkpoint` gave.
            review: The person's ruling, or its dict. By default, the store's. If the store has an
                earlier one, that stands.
            value: As for `recall`.
            conform_edit: As for `rule`.

        Returns:
            The verdict, which is `wait` again while there is no review. It has no `reply`.

        Raises:
            ValueError: The review cannot be used. The case is still open, so ask again.
        """
        call = self._call(None, None)
        call.conform_edit = conform_edit
        return await verdict_on_checkpoint(call, checkpoint, review, value, self._mode)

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
        calls = self._refused.take_all() + ([self._answering.call] if self._answering else [])
        try:
            for call in calls if error is None else ():
                await runner.abandon(call, "the model did not try again", self._mode)
        finally:
            for call in calls:
                publish_interrupted(call, error)

    def _call(self, tool: str | None, key: str | None) -> Call:
        return Call(self._settings, Context(), self._stage, tool, key)

    async def _submit(
        self, call: Call, value: Any, gather: GatherContext, turn: Hashable
    ) -> Verdict:
        named = {} if call.tool is None else {"tool": call.tool}
        try:
            call.replace_context(self._context(lambda: {**gather(), **named}))
        except BaseException as error:
            publish_interrupted(call, error)
            raise
        submitted = Unreadable(value) if isinstance(value, Unscorable) else value
        decision = await runner.submit(call, submitted, self._mode, self._stage != "tool_call")
        if not call.is_over:
            self._refused.expect_retry(call, turn)
        if decision.delivered and submitted is not value and decision.action != "fallback":
            return refusal(decision, "it could not be read, so there is nothing to pass on")
        return verdict_for(decision)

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
