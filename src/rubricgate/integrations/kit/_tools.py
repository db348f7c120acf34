"""The two tool stages: a call's arguments before it runs, and its result before it is read."""

from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any

from ..._base.values import to_plain
from ..._conversation.context import Conversation, Entries, result_context
from ..._conversation.message import DID_NOT_RUN, RAN_BUT, RAN_WITH, ToolCall
from ..._conversation.tool_results import tool_result_text
from ..._gating.decision import Review, Stage
from ..._gating.gate import settings_of
from ._arguments import PendingCall, faults_in, json_schema, validated
from ._gates import MAX_RULINGS, Around, Hooks, Progress, RunGates
from ._history import split_at_reply
from ._hook import GateHook
from ._step import Verdict, as_text

_EDITED = "edited_arguments"
"""A context key at `tool_result`, by which the edit outlasts a pause on the result's ticket."""

_RESULT_IS_LOST = f"{RAN_BUT} is no longer available."


class ToolGates(RunGates):
    async def before_tool(
        self,
        call: PendingCall,
        *,
        claim: bool = True,
        review: Review | None = None,
        hooks: Hooks = None,
        around: Around | None = None,
    ) -> Verdict:
        """Validate a call's arguments, and rule on them until every gate has passed the same ones.

        Give it every call of a gated agent, so that rules can count a call's siblings.

        Args:
            call: The call.
            claim: Spend its approvals, so that it runs at most once. Pass `False` while something
                else can still hold the call back, and call again just before the tool runs. A gate
                does not rule twice on the same arguments.
            review: An answer that came through the framework. It goes to the ticket that is open.
            hooks: The gates to ask. By default, all.
            around: Wraps each gate's ruling.

        Returns:
            On `proceed`, run the tool. If a gate acts on it, use the arguments in `value`.
        """
        watching = self._at("tool_call", hooks)
        if not watching:
            return Verdict("proceed", call.arguments)
        covering = [hook for hook in watching if _name_in(hook, call)]
        acting, identity = self._acting(covering), (call.key, _identity(call))
        try:
            progress = self._progress(identity, call, covering)
        except Exception as error:
            if acting:
                message = f"{DID_NOT_RUN}, since its arguments do not fit: {faults_in(error)}"
                return Verdict("refuse", message=message)
            progress = Progress(None, call.arguments)  # Shadow gates score them as they are.
        async with self._one_call_at_a_time(bool(covering)) as let_next_call_in:
            siblings = self._siblings.setdefault(call.turn, {})
            siblings[progress] = call
            rule = partial(self._rule_on_call, call, progress, [review], around, let_next_call_in)
            verdict = await self._clear(progress, covering, call.key, rule)
        if claim:
            self._calls.pop(identity, None)
            verdict = await self._claim(progress, verdict)
        if verdict.action in ("refuse", "substitute"):
            siblings.pop(progress, None)
        if verdict.action != "proceed":
            return replace(verdict, can_resume=verdict.can_resume and call.key is not None)
        self._edits[_identity(call)] = to_plain(verdict.value) if verdict.is_edited else None
        value = verdict.value if acting else call.arguments
        return replace(verdict, value=value, note=self._note(call))

    async def reviewed_result(
        self,
        call: PendingCall,
        *,
        review: Review | None = None,
        expected: bool = False,
        hooks: Hooks = None,
    ) -> Verdict | None:
        """Find a result that went to a reviewer before a pause. Call it before `before_tool`.

        Args:
            call: The call.
            review: As for `before_tool`.
            expected: The run paused on this result, so the tool has run even if no ticket is found.
            hooks: The gates to ask. By default, all.

        Returns:
            `None` if there is none. Otherwise the tool has run, and must not run again: the
            verdict is never `proceed`, and `substitute` has the result.
        """
        hooks = [hook for hook in self._at("tool_result", hooks) if _name_in(hook, call)]
        context = partial(self._result_context, call)
        about: dict[str, Any] = {"context": context, "conform_edit": call.conform_result}
        for at, hook in reversed(list(enumerate(hooks))):
            run, key = self.run_of(hook), self._key(hook, call.key)
            if (verdict := await run.recall(key, tool=_name_in(hook, call), **about)) is None:
                continue
            if verdict.ticket is not None and _EDITED in verdict.ticket.context:
                self._edits[_identity(call)] = verdict.ticket.context[_EDITED]
            if verdict.action == "wait" and review is not None:
                verdict = await run.resume(verdict.checkpoint(), review, **about)
            if verdict.action == "proceed":
                verdict = await self.after_tool(call, verdict.value, hooks=hooks[at + 1 :])
            action = "substitute" if verdict.action == "proceed" else verdict.action
            return replace(verdict, action=action, tool_ran=True, note=self._note(call))
        return Verdict("refuse", message=_RESULT_IS_LOST, tool_ran=True) if expected else None

    async def after_tool(
        self, call: PendingCall, result: Any, *, hooks: Hooks = None, around: Around | None = None
    ) -> Verdict:
        """Rule on what a tool gave back.

        Args:
            call: The call.
            result: What the model would read, an error's text included, or an `Unscorable`.
            hooks: The gates to ask. By default, all.
            around: Wraps each gate's ruling.

        Returns:
            On `proceed`, the tool's own result goes on. On `substitute`, `value` replaces it.
        """
        context, outcome = cache(partial(self._result_context, call)), Verdict("proceed", result)
        for hook in self._at("tool_result", hooks):
            if (tool := _name_in(hook, call)) is None:
                continue
            fit, key = call.conform_result, self._key(hook, call.key)
            verdict = await self._rule(
                hook,
                tool_result_text(outcome.value),
                context,
                around,
                [],
                tool=tool,
                key=key,
                conform=fit,
                conform_edit=fit,
            )
            if verdict.action in ("refuse", "wait"):
                outcome = replace(verdict, can_resume=verdict.can_resume and bool(key))
                break
            if verdict.action == "substitute" or verdict.is_edited:
                outcome = replace(verdict, action="substitute")
        return replace(outcome, tool_ran=True, note=self._note(call))

    def can_pause(self, *stages: Stage) -> bool:
        """Whether a gate that acts at one of the `stages` has a store to keep a paused case in."""
        hooks = self._acting(hook for stage in stages for hook in self._at(stage, None))
        return any(self.run_of(hook).gate.store is not None for hook in hooks)

    async def give_up(self, call: PendingCall, verdict: Verdict) -> Verdict:
        """Turn a `verdict` to wait into a refusal, where the run cannot pause for the `call`.

        Its ticket is withdrawn, since no review of it could have an effect.
        """
        if not verdict.can_resume or call.key is None:
            return verdict
        await self.withdraw(call.key)
        start = f"{RAN_BUT} is withheld" if verdict.tool_ran else DID_NOT_RUN
        message = f"{start}. It needs a person's review, and this run cannot wait for one."
        return replace(verdict, action="refuse", message=message, can_resume=False)

    async def reject(self, call: PendingCall) -> None:
        """Record a person's refusal of a paused `call` that came through the framework."""
        if call.key is None:
            return
        for hook, key in self._ticket_keys(call.key):
            run, tool = self.run_of(hook), _name_in(hook, call)
            verdict = None if tool is None else await run.recall(key, tool=tool)
            if verdict is not None and verdict.action == "wait":
                await run.resume(verdict.checkpoint(), Review.reject())
        await self.withdraw(call.key)

    async def withdraw(self, key: str) -> None:
        """Close the tickets of a paused call that will never be resumed.

        Args:
            key: The `PendingCall.key` of a call that the conversation has moved on without.
        """
        for hook, own_key in self._ticket_keys(key):
            await self.run_of(hook).withdraw(own_key)

    def _ticket_keys(self, key: str) -> Iterator[tuple[GateHook, str]]:
        """Every key under which a gate may have opened a ticket for one call."""
        for hook in self._acting([*self._at("tool_call", None), *self._at("tool_result", None)]):
            for earlier in range(MAX_RULINGS if hook.stage == "tool_call" else 1):
                yield hook, str(self._key(hook, key, earlier))

    def _note(self, call: PendingCall) -> str:
        edited = self._edits.get(_identity(call))
        return "" if edited is None else RAN_WITH + as_text(edited)

    def _progress(
        self, identity: Hashable, call: PendingCall, hooks: Sequence[GateHook]
    ) -> Progress:
        """Where a call stands. Raises if its arguments do not fit."""
        progress, given = self._calls.get(identity), to_plain(call.arguments)
        is_known = progress is not None and (progress.passed or progress.stopped)
        if (
            progress is not None
            and is_known
            and given in (progress.given, to_plain(progress.value))
        ):
            return progress
        value = validated(call, call.arguments) if hooks else call.arguments
        if progress is None:
            return self._calls.setdefault(identity, Progress(given, value))
        if to_plain(value) != to_plain(progress.value):  # Other code has changed them since.
            progress.change(value)
        progress.given, progress.value, progress.stopped = given, value, None
        return progress

    async def _rule_on_call(
        self,
        call: PendingCall,
        progress: Progress,
        reviews: list[Review | None],
        around: Around | None,
        on_escalate: Callable[[], None],
        hook: GateHook,
        key: str | None,
    ) -> Verdict:
        return await self._rule(
            hook,
            progress.value,
            partial(self._call_context, call, progress, hook),
            around,
            reviews,
            tool=_name_in(hook, call),
            key=key,
            turn=call.turn,
            schema=json_schema(call) if settings_of(self.run_of(hook).gate).can_escalate else None,
            conform=call.conform_result,
            conform_edit=call.conform_edit or partial(validated, call),
            on_escalate=on_escalate,
        )

    async def _claim(self, progress: Progress, verdict: Verdict) -> Verdict:
        """An approval of earlier arguments is spent too, so that nobody else acts on it."""
        for run, approval in progress.approvals if verdict.action == "proceed" else ():
            if (claimed := await run.claim(approval)).action != "proceed":
                return claimed
        return verdict

    @asynccontextmanager
    async def _one_call_at_a_time(self, is_needed: bool) -> AsyncIterator[Callable[[], None]]:
        """Parallel calls take turns, so that each ruling knows which siblings were accepted.

        Yields a function that ends the turn early, for a call that waits for a person.
        """
        with ExitStack() as held:
            if is_needed and self.sync:
                held.enter_context(self._thread_lock)
            elif is_needed:
                await self._task_lock.acquire()
                held.callback(self._task_lock.release)
            yield held.close

    def _call_context(self, call: PendingCall, own: Progress, hook: GateHook) -> dict[str, Any]:
        before, reply = split_at_reply(self._messages())
        pending = [
            {"name": other.name, "args": to_plain(progress.value), "id": other.id}
            for progress, other in list(self._siblings[call.turn].items())
            if progress is not own and hook not in progress.would_stop
        ]
        known = {(each["name"], each["id"]) for each in pending}
        for done in Conversation(reply).context()["tool_history"]:  # They ran before a pause.
            if done["status"] == "ran" and (done["name"], done["id"]) not in known:
                pending.append({name: done[name] for name in ("name", "args", "id")})
        return self._context(before) | {"pending_calls": Entries(pending)}

    def _result_context(self, call: PendingCall) -> dict[str, Any]:
        before, _ = split_at_reply(self._messages())
        edited = self._edits.get(_identity(call))
        made = ToolCall(call.name, to_plain(call.arguments) if edited is None else edited, call.id)
        context = result_context(self._context(before), made)
        return context if edited is None else context | {_EDITED: edited}


def _identity(call: PendingCall) -> Hashable:
    return call.turn, call.id, call.name


def _name_in(hook: GateHook, call: PendingCall) -> str | None:
    """The name by which a hook covers a call's tool, if it does."""
    return next((name for name in (call.name, *call.aliases) if hook.covers(name)), None)
