"""All the gates of one run of an agent. An adapter asks this, and decides nothing itself."""

import asyncio
import threading
import warnings
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any, TypeAlias

from ..._base.concurrency import ForkSafeLock
from ..._base.errors import RubricError
from ..._base.values import to_plain
from ..._conversation.context import (
    Conversation,
    Entries,
    History,
    Instructions,
    result_context,
    split_at_reply,
)
from ..._conversation.formats import read_messages
from ..._conversation.message import DID_NOT_RUN, RAN_BUT, RAN_WITH, Message, ToolCall
from ..._conversation.tool_results import tool_result_text
from ..._gating.decision import Review, Stage
from ._answers import AnswerLoop, Correction, FinishedStep, ModelStep, ask_model
from ._inputs import InputStage
from ._pending import MAX_ROUNDS, PendingCall, Progress, faults_in, json_schema, validated
from ._run import Case, Conform, GatedRun, GateHook, Verdict, as_text

Hooks: TypeAlias = Iterable[GateHook] | None
Resume: TypeAlias = Callable[[Mapping[str, Any], Review | None], Awaitable[Verdict]]
Around: TypeAlias = Callable[
    [GatedRun, Callable[[], Awaitable[Verdict]], Resume], Awaitable[Verdict]
]

# A context key that keeps edited arguments on the ticket while the result awaits review.
_EDITED = "edited_arguments"
_lock = ForkSafeLock()


class AgentGates:
    """Every gate of one run of an agent. Make one for each run, and `close` it at the end.

    Each method gives one `Verdict` for all the gates of its stage. A framework that calls its gates
    one by one passes `hooks`, to ask only those.

    A framework that saves paused cases in its own checkpoints passes `around`, which wraps each
    gate's turn. It is given the gate's `GatedRun`, a function that decides, and one that continues
    from a `Verdict.checkpoint` and a review.

    All arguments but `conversation` are also attributes, which may be assigned at each step. When
    another agent takes over the run, a gate that both have keeps its count of retries.

    Args:
        hooks: The gates, in the order in which they decide. Output gates nest, the first outermost.
        history: A function that gives the conversation as it is now, in any format that
            `chat_context` reads.
        keys: A function that gives the framework's own context keys, such as `deps`, and
            `instructions` that are not among the messages.
        sync: The coroutines will be passed to `run_sync`.
        conversation: The framework's thread, session or conversation id, for the tag.
        caller: The gates of the agent that runs this one as a tool. A model then wrote the input,
            so `user_messages` is the caller's, and so by default is `conversation`.
    """

    def __init__(
        self,
        hooks: Iterable[GateHook],
        history: Callable[[], Iterable[Any]],
        *,
        keys: Callable[[], Mapping[str, Any]] = dict,
        sync: bool = False,
        conversation: object = None,
        caller: "AgentGates | None" = None,
    ) -> None:
        self.hooks, self.history, self.keys, self.sync = list(hooks), history, keys, sync
        self.caller = caller
        self._tags: dict[str, str] = {} if caller is None else caller._tags  # noqa: SLF001
        if conversation is not None:
            self._tags = {"conversation": str(conversation)}
        self._runs: dict[GateHook, GatedRun] = {}
        self._history = History(None if conversation is None else str(conversation))
        self._answer_loops: dict[GatedRun, AnswerLoop] = {}
        self._escalated: Verdict | None = None
        self._unclaimed: dict[Hashable, Progress] = {}
        self._edits: dict[Hashable, dict[str, Any] | None] = {}
        self._siblings: dict[Hashable, dict[Progress, PendingCall]] = {}
        self._thread_lock, self._task_lock = threading.Lock(), asyncio.Lock()

    def add(self, hook: GateHook) -> None:
        """Add a `hook` to the run, unless it is there already."""
        with _lock:
            if hook not in self.hooks:
                self.hooks = [*self.hooks, hook]

    def run_of(self, hook: GateHook) -> GatedRun:
        """The state of one `hook` in this run. A `GateSelector` chooses on the first call."""
        if (run := self._runs.get(hook)) is None:
            run = self._runs.setdefault(hook, GatedRun(hook, self.context, self._tags))
        run.sync = self.sync
        return run

    def enforcing(self, *stages: Stage, tool: str | None = None) -> list[GateHook]:
        """The gates that act rather than watch: at any `stages`, and on a `tool`, if given."""
        hooks = (hook for hook in self.hooks if not stages or hook.stage in stages)
        covering = (hook for hook in hooks if tool is None or hook.covers(tool))
        return [hook for hook in covering if self.run_of(hook).is_enforcing]

    def can_pause(self, *stages: Stage) -> bool:
        """Whether a gate that acts at one of the `stages` has a store to keep a paused case in."""
        return any(self.run_of(hook).gate.store is not None for hook in self.enforcing(*stages))

    def context(self) -> dict[str, Any]:
        """The standard context keys for the conversation as it is now."""
        return self._context(self._messages())

    def require_tools(self, hook: GateHook, known: Iterable[str]) -> None:
        """Refuse a name in a `hook`'s tools that is not `known`. A shadow gate only warns."""
        try:
            hook.require_tools(known)
        except RubricError as error:
            if self.run_of(hook).is_enforcing:
                raise
            warnings.warn(str(error), stacklevel=1)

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
        self._history.keep()
        for hook in list(self._runs):
            try:
                await self.run_of(hook).close(error)
            except BaseException as raised:
                for run in self._runs.values():  # With an error, closing waits for nothing.
                    await run.close(raised)
                raise

    async def input(
        self,
        *,
        conform: Conform = None,
        key: str | None = None,
        is_cleared: Callable[[Message], bool] | None = None,
        hooks: Hooks = None,
        around: Around | None = None,
    ) -> Verdict:
        """Gate the user messages that the model has yet to answer. Call it before any request.

        Earlier messages that this process has not seen pass are checked again, since a client
        that keeps the history sends refused ones back. Afterwards, even after an exception, apply
        `replacements` to the request and to the history.

        Args:
            conform: Converts a fallback to the agent's output type, or raises.
            key: Names this input in every process, if a run can pause on it.
            is_cleared: Whether the adapter's own record says that the gates have passed a message.
            hooks, around: See the class.

        Returns:
            `proceed`, or else what the run ends with: `unwrap` gives the answer or raises.
        """
        if not (runs := tuple(self._runs_at("input", hooks))):
            return Verdict("proceed")

        async def ask(case: Case, position: int | None, round_number: int) -> Verdict:
            own_key = key if key is None or position is None else f"{key}/{position}"
            own_key = self._key(case.run, own_key, round_number)
            return await _decide(replace(case, key=own_key, conform=conform), around)

        return await self._inputs.check(self._messages(), runs, ask, is_cleared)

    def replacements(self) -> list[tuple[Message, str]]:
        """The users' messages that the model must not read as they are, each with its new text.

        The new text replaces both the message's text and its attached text files.
        """
        replaced = self._history.replaced
        inputs = (each for each in (self._messages() if replaced else ()) if each.role == "user")
        return [(each, replaced[each.full_text]) for each in inputs if each.full_text in replaced]

    @cached_property
    def _inputs(self) -> InputStage:
        return InputStage(self._history.replaced, self._input_context)

    def _input_context(self, messages: Sequence[Message], at: int, text: str) -> dict[str, Any]:
        """The context of one input, whose `text` may have been edited or masked."""
        message = messages[at]
        if not text.startswith(message.text):
            message = replace(message, text=text)
        keys = partial(Conversation.input_context, message=message)
        return self._context(messages[:at], keys) | {"prompt": message.text}

    async def answer(self, step: ModelStep, *, hooks: Hooks = None) -> Verdict:
        """Make one model request through the output gates, asking again as their policies say.

        The count of retries carries over from one step to the next until there is an answer.

        Args:
            step: How to ask the model and read its reply.
            hooks: See the class.

        Returns:
            The verdict. An exception from the model propagates, unless a policy covers it.
        """
        if not (runs := self._runs_at("output", hooks)):
            return Verdict("proceed", reply=await step.ask(None))
        if self._escalated is not None:
            return self._escalated  # A layer that retries on errors must not open more tickets.
        # A shadow gate goes outside, or it would record each draft of another gate as a call.
        verdict = await self._answer(step, sorted(runs, key=lambda run: run.is_enforcing), None)
        if verdict.decision is None and verdict.reply is not None:
            messages = read_messages(step.messages(verdict.reply))
            text = "".join(each.text for each in messages if each.role == "assistant")
            is_tool_turn = verdict.action == "tool_turn" or any(each.calls for each in messages)
            if is_tool_turn and await self.text_beside_calls(text, hooks=[r.hook for r in runs]):
                return replace(verdict, value=text)
        return verdict

    async def final_answer(
        self,
        value: Any,
        conform: Conform,
        reply: Any = None,
        *,
        schema: Any = None,
        hooks: Hooks = None,
    ) -> Verdict:
        """Gate an answer that the model cannot be asked for again, such as a callback's.

        Args:
            value: The answer, or an `Unscorable` for one that cannot be read.
            conform: Converts a fallback or an edit to the agent's output type, or raises.
            reply: The model's message that had it, for its tokens and its finish reason.
            schema: As for a `ModelStep`.
            hooks: See the class.
        """
        if not (runs := self._runs_at("output", hooks)):
            return Verdict("proceed", value)
        step = FinishedStep(value, conform, reply, schema)
        return await self.answer(step, hooks=[run.hook for run in runs])

    async def text_beside_calls(self, text: str, *, hooks: Hooks = None) -> bool:
        """Whether `hooks` accept the `text` beside a reply's tool calls. `answer` asks this."""
        if not text.strip():
            return False
        context, runs = cache(self.context), self._runs_at("output", hooks)
        return all([await Case(run, text, context).accepts_side_text() for run in runs])

    async def _answer(
        self, step: ModelStep, runs: Sequence[GatedRun], outer: Correction | None
    ) -> Verdict:
        """The first gate's verdict on the reply that has come through the other gates."""
        if not runs:
            return await ask_model(step, outer)
        loop = self._answer_loops.get(runs[0])
        if loop is None or loop.call.is_over:
            loop = self._answer_loops[runs[0]] = AnswerLoop(runs[0])
        ask_inside = partial(self._answer, step, runs[1:])
        verdict = await loop.run(step, ask_inside, partial(self._reply_context, step), outer)
        if verdict.action in ("refuse", "wait") and verdict.ticket is not None:
            self._escalated = verdict
        return verdict

    def _reply_context(self, step: ModelStep, reply: Any) -> Mapping[str, Any]:
        """The context of an answer, with the results of hosted tools in the same reply."""
        found = []
        for message in read_messages(() if reply is None else step.messages(reply)):
            if message.results or message.documents:
                ids = {result.id for result in message.results}
                calls = tuple(call for call in message.calls if call.id in ids)
                found.append(replace(message, text="", calls=calls))
        return {**self._context([*self._messages(), *found]), **step.context(reply)}

    async def before_tool(
        self,
        call: PendingCall,
        *,
        claim: bool = True,
        review: Review | None = None,
        hooks: Hooks = None,
        around: Around | None = None,
    ) -> Verdict:
        """Validate a call's arguments, and score them until every gate has passed the same ones.

        Args:
            call: The call. Pass ungated calls too, so that rules can count parallel ones.
            claim: Use up its approvals, so that it runs at most once. Pass `False` while something
                else can still hold the call back, and call again just before the tool runs. A gate
                does not score the same arguments twice.
            review: A person's review that came through the framework, for the open ticket.
            hooks, around: See the class.

        Returns:
            On `proceed`, run the tool with the arguments in `value`.
        """
        if not (runs := self._runs_at("tool_call", hooks)):
            return Verdict("proceed", call.arguments)
        runs = [run for run in runs if _gated_name(run, call)]
        is_enforced = any(run.is_enforcing for run in runs)
        # Removed while it is in use, since a parallel call may have the same id.
        progress = self._unclaimed.pop(identity := (call.key, _identity(call)), None)
        try:
            progress = _with_arguments(progress, call) if runs else progress
        except Exception as error:
            if is_enforced:
                message = f"{DID_NOT_RUN}, since its arguments do not fit: {faults_in(error)}"
                return Verdict("refuse", message=message)
        progress = progress or Progress(call.arguments)
        verdict = await self._decide_on_call(call, progress, runs, review, around)
        if claim and verdict.action == "proceed":
            verdict = await progress.claim() or verdict
        verdict = replace(verdict, can_resume=verdict.can_resume and call.key is not None)
        if verdict.can_resume or not claim:
            self._unclaimed[identity] = progress
        if verdict.action != "proceed":
            if not verdict.can_resume:
                del self._siblings[call.turn][progress]
            return verdict
        self._edits[_identity(call)] = to_plain(verdict.value) if verdict.is_edited else None
        value = verdict.value if is_enforced else call.arguments
        return replace(verdict, value=value, note=self._note(call))

    async def _decide_on_call(
        self,
        call: PendingCall,
        progress: Progress,
        runs: Sequence[GatedRun],
        review: Review | None,
        around: Around | None,
    ) -> Verdict:
        """Parallel calls take turns, so that each decision knows which siblings were accepted."""
        reviews = [review] if review else []

        async def decide(run: GatedRun, round_number: int) -> Verdict:
            case = Case(
                run,
                progress.value,
                partial(self._call_context, call, progress, run),
                tool=_gated_name(run, call),
                key=self._key(run, call.key, round_number),
                turn=call.turn,
                schema=json_schema(call.schema, run),
                conform=call.conform_result,
                conform_edit=call.conform_edit or partial(validated, call),
                on_escalate=lock.close,  # A call that waits for a person holds up no other.
                reviews=reviews,
            )
            return await _decide(case, around)

        with ExitStack() as lock:
            if runs and self.sync:
                lock.enter_context(self._thread_lock)
            elif runs:
                await self._task_lock.acquire()
                lock.callback(self._task_lock.release)
            self._siblings.setdefault(call.turn, {})[progress] = call
            return await progress.ask_in_turn(runs, decide)

    def _call_context(self, call: PendingCall, own: Progress, run: GatedRun) -> dict[str, Any]:
        before, reply = split_at_reply(self._messages())
        pending = [
            {"name": other.name, "args": to_plain(progress.value), "id": other.id}
            for progress, other in list(self._siblings[call.turn].items())
            if progress is not own and progress.shadows.get(run, True)
        ]
        known = {(each["name"], each["id"]) for each in pending}
        for done in Conversation(reply).context()["tool_history"]:  # They ran before a pause.
            if done["status"] == "ran" and (done["name"], done["id"]) not in known:
                pending.append({name: done[name] for name in ("name", "args", "id")})
        return self._context(before) | {"pending_calls": Entries(pending)}

    async def after_tool(self, call: PendingCall, result: Any, *, hooks: Hooks = None) -> Verdict:
        """Gate what a tool returned.

        Args:
            call: The call.
            result: What the model would read, an error's text included, or an `Unscorable`.
            hooks: See the class.

        Returns:
            On `proceed`, the tool's own result goes on. On `substitute`, `value` replaces it.
        """
        outcome = Verdict("proceed", result)
        for case in self._result_cases(call, hooks):
            verdict = await replace(case, value=tool_result_text(outcome.value)).decide()
            if verdict.action in ("refuse", "wait"):
                outcome = replace(verdict, can_resume=verdict.can_resume and call.key is not None)
                break
            if verdict.action == "substitute" or verdict.is_edited:
                outcome = replace(verdict, action="substitute")
        return replace(outcome, tool_ran=True, note=self._note(call))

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
            hooks: See the class.

        Returns:
            `None` if there is none. Otherwise the tool has run, and must not run again: the
            verdict is never `proceed`, and `substitute` has the result.
        """
        cases = self._result_cases(call, hooks)
        for at, case in reversed(list(enumerate(cases))):
            if (verdict := await case.recall()) is None:
                continue
            if verdict.ticket is not None and _EDITED in verdict.ticket.context:
                self._edits[_identity(call)] = verdict.ticket.context[_EDITED]
            if verdict.action == "wait" and review is not None:
                verdict = await replace(case, reviews=[review]).recall() or verdict
            if verdict.action == "proceed":
                later = [each.run.hook for each in cases[at + 1 :]]
                verdict = await self.after_tool(call, verdict.value, hooks=later)
            action = "substitute" if verdict.action == "proceed" else verdict.action
            return replace(verdict, action=action, tool_ran=True, note=self._note(call))
        message = f"{RAN_BUT} is no longer available."
        return Verdict("refuse", message=message, tool_ran=True) if expected else None

    def _result_cases(self, call: PendingCall, hooks: Hooks) -> list[Case]:
        convert = call.conform_result
        case = partial(Case, context=partial(self._result_context, call), conform=convert)
        return [
            case(run, tool=tool, key=self._key(run, call.key), conform_edit=convert)
            for run in self._runs_at("tool_result", hooks)
            if (tool := _gated_name(run, call))
        ]

    def _result_context(self, call: PendingCall) -> dict[str, Any]:
        before, _ = split_at_reply(self._messages())
        edited = self._edits.get(_identity(call))
        made = ToolCall(call.name, to_plain(call.arguments) if edited is None else edited, call.id)
        context = result_context(self._context(before), made)
        return context if edited is None else context | {_EDITED: edited}

    def _note(self, call: PendingCall) -> str:
        edited = self._edits.get(_identity(call))
        return "" if edited is None else RAN_WITH + as_text(edited)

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
        for run, key in self._ticket_keys(call.key):
            if tool := _gated_name(run, call):
                case = Case(run, tool=tool, key=key, reviews=[Review.reject()])
                await case.recall()
                await case.withdraw()

    async def withdraw(self, key: str) -> None:
        """Close the tickets of a paused call that will never be resumed, given its `key`."""
        for run, own_key in self._ticket_keys(key):
            await Case(run, key=own_key).withdraw()

    def _ticket_keys(self, key: str | None) -> Iterator[tuple[GatedRun, str | None]]:
        """Every key under which a gate may have opened a ticket for one call."""
        for run in map(self.run_of, self.enforcing("tool_call", "tool_result")):
            for round_number in range(MAX_ROUNDS if run.hook.stage == "tool_call" else 1):
                yield run, self._key(run, key, round_number)

    def _key(self, run: GatedRun, key: str | None, round_number: int = 0) -> str | None:
        """A gate's own key for a case. Stored tickets are found by it, so it may not change."""
        if key is None or not run.is_enforcing:
            return None
        peers = self.enforcing(run.hook.stage)
        before = peers[: peers.index(run.hook)] if run.hook in peers else []
        if same_name := sum(self.run_of(hook).gate.name == run.gate.name for hook in before):
            key += f"#{same_name}"
        return f"{key}-{round_number}" if round_number else key

    def _runs_at(self, stage: Stage, hooks: Hooks) -> list[GatedRun]:
        hooks = self.hooks if hooks is None else hooks
        return [self.run_of(hook) for hook in hooks if hook.stage == stage]

    def _messages(self) -> list[Message]:
        return self._history.read(self.history())

    def _context(
        self,
        messages: Sequence[Message],
        keys: Callable[[Conversation], dict[str, Any]] = Conversation.context,
    ) -> dict[str, Any]:
        context, own = self._history.context(messages, keys), dict(self.keys())
        given, found = own.pop("instructions", None) or "", context["instructions"]
        if given not in found:
            context["instructions"] = Instructions("\n\n".join(filter(None, (given, found))))
        if self.caller is not None:
            context["user_messages"] = self.caller.context()["user_messages"]
        return context | own


async def _decide(case: Case, around: Around | None) -> Verdict:
    if around is None:
        return await case.decide()
    run, convert = case.run, case.conform_edit
    resume = partial(run.resume, value=case.value, conform_edit=convert, context=case.context)
    return await around(run, case.decide, resume)


def _with_arguments(progress: Progress | None, call: PendingCall) -> Progress:
    """A call's progress with its latest arguments, which other code may have changed."""
    given = to_plain(call.arguments)
    if progress is None:
        return Progress(validated(call, call.arguments), given)
    was_decided = progress.passed or progress.stopped
    if not (was_decided and given in (progress.given, to_plain(progress.value))):
        progress.change(value := validated(call, call.arguments), to_plain(progress.value))
        progress.given, progress.value, progress.stopped = given, value, None
    return progress


def _identity(call: PendingCall) -> Hashable:
    return call.turn, call.id, call.name


def _gated_name(run: GatedRun, call: PendingCall) -> str | None:
    """The name by which a gate covers a call's tool, if it does."""
    return next((name for name in (call.name, *call.aliases) if run.hook.covers(name)), None)
