"""All the gates of one run of an agent. An adapter asks this, and decides nothing itself."""

import asyncio
import threading
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from cachetools import FIFOCache

from ..._base import ForkSafeLock, RubricError, to_plain, to_type
from ..._conversation import (
    DID_NOT_RUN,
    RAN_WITH,
    Conversation,
    Entries,
    Instructions,
    Message,
    ToolCall,
    read_messages,
    result_context,
)
from ..._gating import UNSET, Gate, Review, Stage, settings_of
from ..._gating.readers import tool_result_text
from ._arguments import PendingCall, faults_in, json_schema, validated
from ._history import WITHHELD, History, split_at_reply, unanswered
from ._hook import GateHook
from ._layers import FinishedStep, Layer
from ._run import Conform, GatedRun, GatherContext
from ._step import Correction, ModelStep, Verdict, as_text

Hooks: TypeAlias = Iterable[GateHook] | None
Resume: TypeAlias = Callable[[Mapping[str, Any], Review | None], Awaitable[Verdict]]
Around: TypeAlias = Callable[
    [GatedRun, Callable[[], Awaitable[Verdict]], Resume], Awaitable[Verdict]
]
"""Wraps one gate's ruling, for a framework that saves a paused case in its own checkpoints.

It is given the gate's run, a function that rules, and one that goes on from a
`Verdict.checkpoint` and a review.
"""

MAX_RULINGS = 5
"""How often one gate rules on one call or input, while the other gates keep changing it."""

_REMEMBERED_INPUTS = 100_000
_as_input = partial(to_type, kind=str)
_lock = ForkSafeLock()
# By gate, the hash of each recent input and whether it passed, so a history is not scored again.
_inputs_seen: WeakKeyDictionary[Gate, FIFOCache[int, bool]] = WeakKeyDictionary()


@dataclass(eq=False)
class _Progress:
    """How far one input or tool call has come through the gates.

    Attributes:
        given: The value as the adapter first gave it, as plain data.
        value: The value now, after validation and edits.
        passed: The gates that have accepted or approved `value`.
        rulings: How many earlier values each gate has passed.
        approvals: Every verdict that rests on a ticket, also one about an earlier value.
        stopped: The verdict that ended it.
        would_stop: The shadow gates that did not accept it.
    """

    given: Any
    value: Any
    is_edited: bool = False
    passed: dict[GateHook, Verdict] = field(default_factory=dict)
    rulings: dict[GateHook, int] = field(default_factory=dict)
    approvals: list[tuple[GatedRun, Verdict]] = field(default_factory=list)
    stopped: Verdict | None = None
    shadowed: set[GateHook] = field(default_factory=set)
    would_stop: set[GateHook] = field(default_factory=set)

    def change(self, value: Any) -> None:
        """No gate has seen the new value, and an approval covers only what the reviewer saw."""
        for hook in self.passed:
            self.rulings[hook] = self.rulings.get(hook, 0) + 1
        self.value, self.passed = value, {}


class AgentGates:
    """Every gate of one run of an agent. Make one for each run, and `close` it at the end.

    Each method gives a `Verdict` for all the gates of its stage together. With `hooks=`, it asks
    only those, for a framework that calls its gates one by one.

    Args:
        hooks: The gates, in the order in which they rule. Output gates nest, the first outermost.
        history: A function that gives the conversation as it is now, in any format that
            `chat_context` reads.
        keys: A function that gives the framework's own context keys, such as `deps`, and
            `instructions` that are not among the messages.
        conversation: The framework's thread, session or conversation id, for the tag.
        sync: The coroutines will be passed to `run_sync`.

    Attributes:
        hooks: As given. Assign it when another agent takes over the run. A gate that both agents
            have keeps its count of retries.
        history: As given. It may be assigned at each step.
        keys: Likewise.
        sync: Likewise.
    """

    def __init__(
        self,
        hooks: Iterable[GateHook],
        history: Callable[[], Iterable[Any]],
        *,
        keys: Callable[[], Mapping[str, Any]] = dict,
        conversation: object = None,
        sync: bool = False,
    ) -> None:
        self.hooks, self.history, self.keys, self.sync = list(hooks), history, keys, sync
        self._tags = {} if conversation is None else {"conversation": str(conversation)}
        self._runs: dict[GateHook, GatedRun] = {}
        self._history = History()
        self._inputs_done: set[tuple[GateHook, str]] = set()
        self._after_feedback: list[Any] = []
        self._escalated: Verdict | None = None
        self._calls: dict[Hashable, _Progress] = {}
        self._siblings: dict[Hashable, dict[_Progress, PendingCall]] = {}
        self._thread_lock, self._task_lock = threading.Lock(), asyncio.Lock()

    def add(self, hook: GateHook) -> None:
        """Add a `hook` to the run, unless it is there already."""
        with _lock:
            if hook not in self.hooks:
                self.hooks = [*self.hooks, hook]

    def run_of(self, hook: GateHook) -> GatedRun:
        """The state of one `hook` in this run. A `GateSelector` chooses on the first call."""
        if (run := self._runs.get(hook)) is None:
            run = self._runs.setdefault(hook, hook.start(self.context))
            run.tags = self._tags
        run.sync = self.sync
        return run

    def enforces(self, stage: Stage, tool: str | None = None) -> bool:
        """Whether a gate acts, rather than only watches, at a `stage`, and on a `tool` if given."""
        hooks = (hook for hook in self._at(stage, None) if tool is None or hook.covers(tool))
        return any(self.run_of(hook).is_enforcing for hook in hooks)

    def context(self) -> dict[str, Any]:
        """The standard context keys for the conversation as it is now."""
        return self._context(self._messages())

    async def input(
        self,
        *,
        conform: Conform = None,
        key: str | None = None,
        is_cleared: Callable[[Message], bool] | None = None,
        hooks: Hooks = None,
        around: Around | None = None,
    ) -> Verdict:
        """Rule on the users' messages that the model has yet to answer. Call it before any request.

        Earlier messages that this process has not seen pass are checked again, since a client
        that keeps the history sends refused ones back. Afterwards, even after an exception, apply
        `replacements` to the request and to the history.

        Args:
            conform: Fits a fallback to the agent's output type, or raises.
            key: Names this input in every process, if a run can pause on it.
            is_cleared: Whether the adapter's own record says that the gates have passed a message.
            hooks: The gates to ask. By default, all.
            around: Wraps each gate's ruling.

        Returns:
            `proceed`, or else what the run ends with: `unwrap` gives the answer or raises.
        """
        if not (hooks := self._at("input", hooks)):
            return Verdict("proceed")
        messages, acting = self._messages(), self._acting(hooks)
        new, replaced = unanswered(messages), self._history.replaced
        todo = [
            (at, message)
            for at, message in enumerate(messages)
            if message.role == "user" and message.full_text != WITHHELD
            if any((hook, message.full_text) not in self._inputs_done for hook in hooks)
            if not (is_cleared and is_cleared(message))
        ]
        # The new ones stay withheld if the run ends before the gates have ruled.
        replaced |= {m.full_text: WITHHELD for at, m in todo if at in new and acting}
        for count, (at, message) in enumerate(todo, 1):
            text, context = message.full_text, partial(self._input_context, messages, at)
            is_resent = count < len(todo) and any(self._seen(h, text) is False for h in acting)
            if at in new and not is_resent:
                named = key if key is None or count == len(todo) else f"{key}/{at}"
                verdict = await self._rule_on_input(text, hooks, context, named, conform, around)
                if verdict.action != "proceed":
                    return verdict
                ruled = verdict.value
            else:
                ruled = await self._recheck(text, acting, context)
            if ruled == text:
                replaced.pop(text, None)
            else:
                replaced[text] = ruled
            self._inputs_done |= {(hook, each) for hook in hooks for each in (text, ruled)}
        return Verdict("proceed")

    def replacements(self) -> list[tuple[Message, str]]:
        """The users' messages that the model must not read as they are, each with its new text.

        The new text stands for the message's text and its attached text files together.
        """
        replaced = self._history.replaced
        said = (each for each in (self._messages() if replaced else ()) if each.role == "user")
        return [(each, replaced[each.full_text]) for each in said if each.full_text in replaced]

    async def answer(
        self, step: ModelStep, *, hooks: Hooks = None, around: Around | None = None
    ) -> Verdict:
        """Make one model request through the output gates, asking again as their policies say.

        Args:
            step: How to ask the model and read its reply.
            hooks: The gates to ask. By default, all.
            around: Wraps each gate's ruling.

        Returns:
            The verdict. An exception from the model propagates, unless a policy covers it.
        """
        hooks = self._at("output", hooks)
        if not hooks:
            return Verdict("proceed", reply=await step.ask(None))
        # A shadow gate goes outside, or it would record each draft of another gate as a call.
        nested = sorted(hooks, key=lambda hook: self.run_of(hook).is_enforcing)
        if self._escalated is not None and around is None:
            return self._escalated  # A layer that retries on errors must not open more tickets.
        verdict = await self._answer(step, nested, around, None)
        reply = verdict.reply
        if verdict.decision is None and reply is not None:
            said = read_messages(step.messages(reply))
            text = "".join(each.text for each in said if each.role == "assistant")
            is_tool_turn = verdict.action == "tool_turn" or any(each.calls for each in said)
            if is_tool_turn and await self.text_beside_calls(text, hooks=hooks):
                verdict = replace(verdict, value=text)
        return replace(verdict, follows_feedback=any(reply is r for r in self._after_feedback))

    async def final_answer(self, value: Any, conform: Conform, *, hooks: Hooks = None) -> Verdict:
        """Rule on an answer that the model cannot be asked for again, such as a callback's.

        Args:
            value: The answer.
            conform: Fits a fallback or an edit to the agent's output type, or raises.
            hooks: The gates to ask. By default, all.
        """
        if not (hooks := self._at("output", hooks)):
            return Verdict("proceed", value)
        return await self.answer(FinishedStep(value, conform), hooks=hooks)

    async def text_beside_calls(self, text: str, *, hooks: Hooks = None) -> bool:
        """Score what the model said beside its tool calls. `answer` does this itself.

        Args:
            text: What it said.
            hooks: The gates to ask. By default, all.

        Returns:
            Whether the text may stay.
        """
        if not text.strip():
            return False
        context, runs = cache(self.context), map(self.run_of, self._at("output", hooks))
        return all([await run.accepts_aside(text, context) for run in runs])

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
        acting, identity = self._acting(covering), (call.turn, call.key, call.id, call.name)
        try:
            progress = self._progress(identity, call, covering)
        except Exception as error:
            if acting:
                message = f"{DID_NOT_RUN}, since its arguments do not fit: {faults_in(error)}"
                return Verdict("refuse", message=message)
            progress = _Progress(None, call.arguments)  # Shadow gates score them as they are.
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
        note = RAN_WITH + as_text(verdict.value) if verdict.is_edited else ""
        return replace(verdict, value=verdict.value if acting else call.arguments, note=note)

    async def reviewed_result(
        self, call: PendingCall, *, review: Review | None = None, hooks: Hooks = None
    ) -> Verdict | None:
        """Find a result that went to a reviewer before a pause. Call it before `before_tool`.

        Args:
            call: The call.
            review: As for `before_tool`.
            hooks: The gates to ask. By default, all.

        Returns:
            `None` if there is none. Otherwise the tool has run, and must not run again: the
            verdict is never `proceed`, and `substitute` has the result.
        """
        hooks = [hook for hook in self._at("tool_result", hooks) if _name_in(hook, call)]
        for at, hook in reversed(list(enumerate(hooks))):
            run, about = self.run_of(hook), {"context": partial(self._result_context, call)}
            about["conform_edit"] = call.conform_result
            key = self._key(hook, call.key)
            if (verdict := await run.recall(key, tool=_name_in(hook, call), **about)) is None:
                continue
            if verdict.action == "wait" and review is not None:
                verdict = await run.resume(verdict.checkpoint(), review, **about)
            if verdict.action == "proceed":
                verdict = await self.after_tool(call, verdict.value, hooks=hooks[at + 1 :])
            action = "substitute" if verdict.action == "proceed" else verdict.action
            return replace(verdict, action=action, tool_ran=True)
        return None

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
                return replace(verdict, tool_ran=True, can_resume=verdict.can_resume and bool(key))
            if verdict.action == "substitute" or verdict.is_edited:
                outcome = replace(verdict, action="substitute")
        return replace(outcome, tool_ran=True)

    async def withdraw(self, key: str) -> None:
        """Close the tickets of a paused call that will never be resumed.

        Args:
            key: The `PendingCall.key` of a call that the conversation has moved on without.
        """
        for hook in self._acting([*self._at("tool_call", None), *self._at("tool_result", None)]):
            for earlier in range(MAX_RULINGS if hook.stage == "tool_call" else 1):
                await self.run_of(hook).withdraw(str(self._key(hook, key, earlier)))

    def require_progress(self) -> None:
        """Call this before each model request, to end a run that is stuck on a refused tool.

        Raises:
            NotAccepted: In five turns in a row, one tool's call was refused or left unreviewed.
        """
        for run in list(self._runs.values()):
            run.require_progress()

    @contextmanager
    def collecting_context(self) -> Iterator[None]:
        """Put this around a tool, or the whole run, so that `add_context` reaches the gates."""
        with ExitStack() as stack:
            for hook in self.hooks:
                stack.enter_context(self.run_of(hook).collecting_context())
            yield

    async def close(self, error: BaseException | None = None) -> None:
        """End the run. Calls that were still waiting for a retry are recorded as rejected.

        Args:
            error: The exception or cancellation that ended the run, if one did.
        """
        self._escalated = None
        for hook in list(self._runs):
            try:
                await self.run_of(hook).close(error)
            except BaseException as raised:
                for run in self._runs.values():  # With an error, closing waits for nothing.
                    await run.close(raised)
                raise

    def _at(self, stage: Stage, hooks: Hooks) -> list[GateHook]:
        return [hook for hook in (self.hooks if hooks is None else hooks) if hook.stage == stage]

    def _acting(self, hooks: Iterable[GateHook]) -> list[GateHook]:
        return [hook for hook in hooks if self.run_of(hook).is_enforcing]

    def _key(self, hook: GateHook, key: str | None, earlier_rulings: int = 0) -> str | None:
        """A gate's own key for a case. Two gates of one name must not share their tickets."""
        if key is None:
            return None
        before = self.hooks[: self.hooks.index(hook)] if hook in self.hooks else []
        names = [
            self.run_of(other).gate.name for other in self._acting(self._at(hook.stage, before))
        ]
        namesakes = names.count(self.run_of(hook).gate.name)
        return (
            key + f"#{namesakes}" * bool(namesakes) + f"-{earlier_rulings}" * bool(earlier_rulings)
        )

    def _messages(self) -> list[Message]:
        return self._history.read(self.history())

    def _context(
        self,
        messages: Sequence[Message],
        keys: Callable[[Conversation], dict[str, Any]] = Conversation.context,
    ) -> dict[str, Any]:
        context, own = self._history.context(messages, keys), dict(self.keys())
        given, said = own.pop("instructions", None) or "", context["instructions"]
        if given not in said:
            context["instructions"] = Instructions("\n\n".join(filter(None, (given, said))))
        return context | own

    def _input_context(self, messages: Sequence[Message], at: int) -> dict[str, Any]:
        keys = partial(Conversation.input_context, message=messages[at])
        return self._context(messages[:at], keys) | {"prompt": messages[at].text}

    def _reply_context(self, step: ModelStep, reply: Any) -> Mapping[str, Any]:
        """Of the reply itself, only what the provider's own tools found came before the answer."""
        found = []
        for message in read_messages(() if reply is None else step.messages(reply)):
            if message.results or message.documents:
                ids = {result.id for result in message.results}
                calls = tuple(call for call in message.calls if call.id in ids)
                found.append(replace(message, text="", calls=calls))
        return {**self._context([*self._messages(), *found]), **step.context(reply)}

    def _call_context(self, call: PendingCall, own: _Progress, hook: GateHook) -> dict[str, Any]:
        before, reply = split_at_reply(self._messages(), call.name)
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
        before, _ = split_at_reply(self._messages(), call.name)
        return result_context(
            self._context(before), ToolCall(call.name, to_plain(call.arguments), call.id)
        )

    async def _rule(
        self,
        hook: GateHook,
        value: Any,
        context: GatherContext,
        around: Around | None,
        reviews: list[Review | None],
        **options: Any,
    ) -> Verdict:
        """One gate's ruling. A review in `reviews` is used up by a ticket that is already open."""
        run = self.run_of(hook)
        about = {"value": value, "context": context, "conform_edit": options["conform_edit"]}
        resume = partial(run.resume, **about)
        if reviews and reviews[0] is not None:
            known = await run.recall(options["key"], tool=options["tool"], **about)
            if known is not None and known.action == "wait":
                return await resume(known.checkpoint(), reviews.pop())
        rule = partial(run.rule, value, context, **options)
        return await (rule() if around is None else around(run, rule, resume))

    async def _clear(
        self,
        progress: _Progress,
        hooks: Sequence[GateHook],
        key: str | None,
        rule: Callable[[GateHook, str | None], Awaitable[Verdict]],
    ) -> Verdict:
        """Ask the gates in turn until one objects, or all have passed the same value."""
        acting = self._acting(hooks)
        for hook in hooks:
            if hook not in acting and hook not in progress.shadowed:
                progress.shadowed.add(hook)
                decision = (await rule(hook, None)).decision
                if decision is not None and decision.action != "accept":
                    progress.would_stop.add(hook)
        while progress.stopped is None and (
            left := [h for h in acting if h not in progress.passed]
        ):
            hook, earlier = left[0], progress.rulings.get(left[0], 0)
            if earlier >= MAX_RULINGS:
                raise RubricError(
                    "the gates keep changing each other's edits; have each Fallback(using=) give "
                    "a value that the other gates accept"
                )
            verdict = await rule(hook, self._key(hook, key, earlier))
            if verdict.action != "proceed":
                progress.stopped = None if verdict.can_resume else verdict
                return verdict
            if verdict.is_edited and to_plain(verdict.value) != to_plain(progress.value):
                progress.change(verdict.value)
                progress.is_edited = True
            progress.passed[hook] = verdict
            if verdict.ticket is not None:
                progress.approvals.append((self.run_of(hook), verdict))
        passed = [*progress.passed.values(), *(verdict for _, verdict in progress.approvals)]
        last = passed[-1] if passed else Verdict("proceed")
        return progress.stopped or replace(last, value=progress.value, is_edited=progress.is_edited)

    async def _rule_on_input(
        self,
        text: str,
        hooks: Sequence[GateHook],
        context: GatherContext,
        key: str | None,
        conform: Conform,
        around: Around | None,
    ) -> Verdict:
        progress = _Progress(text, self._history.replaced.get(text, text))
        progress.value = text if progress.value == WITHHELD else progress.value

        async def rule(hook: GateHook, key: str | None) -> Verdict:
            value = progress.value
            gather = context if value == text else partial(_with_prompt, context, value)
            verdict = await self._rule(
                hook, value, gather, around, [], key=key, conform=conform, conform_edit=_as_input
            )
            if self.run_of(hook).is_enforcing:
                self._remember(hook, value, False)
                if verdict.action == "proceed":
                    self._remember(hook, verdict.value, True)
            return verdict

        return await self._clear(progress, hooks, key, rule)

    async def _recheck(self, text: str, hooks: Sequence[GateHook], context: GatherContext) -> str:
        """What the model may read of an earlier input."""
        for _ in range(MAX_RULINGS):
            hook = next((hook for hook in hooks if not self._seen(hook, text)), None)
            if hook is None:
                return text
            passed = await self.run_of(hook).recheck(text, partial(_with_prompt, context, text))
            if passed is None:
                break
            self._remember(hook, text := passed, True)
        return WITHHELD

    def _seen(self, hook: GateHook, text: str) -> bool | None:
        gate = self.run_of(hook).gate
        with _lock:
            return _inputs_seen[gate].get(hash(text)) if gate in _inputs_seen else None

    def _remember(self, hook: GateHook, text: str, has_passed: bool) -> None:
        gate = self.run_of(hook).gate
        with _lock:
            if gate not in _inputs_seen:
                _inputs_seen[gate] = FIFOCache(_REMEMBERED_INPUTS)
            _inputs_seen[gate][hash(text)] = has_passed

    async def _answer(
        self,
        step: ModelStep,
        hooks: Sequence[GateHook],
        around: Around | None,
        outer: Correction | None,
    ) -> Verdict:
        """The first gate's verdict on what the others make of the model's reply."""
        if not hooks:
            reply = await step.ask(outer)
            if outer is not None and outer.feedback:
                self._after_feedback.append(reply)
            return Verdict("proceed", UNSET, reply)
        run, context = self.run_of(hooks[0]), partial(self._reply_context, step)
        layer = Layer(step, partial(self._answer, step, hooks[1:], around), outer, context)

        async def rule() -> Verdict:
            verdict = layer.release(await run.answer(layer))
            if verdict.action in ("refuse", "wait") and verdict.ticket is not None:
                self._escalated = verdict
            return verdict

        resume = partial(run.resume, conform_edit=step.conform, context=partial(context, None))
        return await (rule() if around is None else around(run, rule, resume))

    def _progress(
        self, identity: Hashable, call: PendingCall, hooks: Sequence[GateHook]
    ) -> _Progress:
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
            return self._calls.setdefault(identity, _Progress(given, value))
        if to_plain(value) != to_plain(progress.value):  # Other code has changed them since.
            progress.change(value)
        progress.given, progress.value, progress.stopped = given, value, None
        return progress

    async def _rule_on_call(
        self,
        call: PendingCall,
        progress: _Progress,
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

    async def _claim(self, progress: _Progress, verdict: Verdict) -> Verdict:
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


def _name_in(hook: GateHook, call: PendingCall) -> str | None:
    """The name by which a hook covers a call's tool, if it does."""
    return next((name for name in (call.name, *call.aliases) if hook.covers(name)), None)


def _with_prompt(context: GatherContext, text: str) -> Mapping[str, Any]:
    """An input's context with the text as it is now, after an edit or a mask."""
    keys = context()
    if text.startswith(keys["prompt"]):
        return keys
    said = [*keys["messages"][:-1], {"role": "user", "content": text}]
    return {**keys, "prompt": text, "messages": said}
